"""Label the blocks of a log, and draw from them the bounded sample that candidates are fitted to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask, mark_covered
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.kernels.intervals import find_true_runs
from recurra.rules.forecast_errors import GOLDEN_RATIO, ForecastErrorProfile
from recurra.rules.learning.training import TrainingData
from recurra.rules.precursors.labels import LabelledData
from recurra.rules.targets import find_onset_samples
from recurra.runtime.executor import ExecutionContext

_PERIOD_COUNT = 6
"""The log is cut into this many periods with equal numbers of events, which alternate between two folds."""
_SAMPLE_SIZE = 1 << 19
"""The approximate number of samples drawn around events, and also elsewhere."""
_MIN_TILE_COUNT = 48
"""This many tiles of each kind are drawn, even if they exceed `_SAMPLE_SIZE`."""


class BlockEvents(NamedTuple):
    """The input of one block."""

    table: Ints
    """The result of `TargetEvents.select_block`."""
    next_index: int
    """The index of the first event after the block."""
    block_index: int


@dataclass(frozen=True)
class SamplingPlan:
    """What all blocks share. Lengths are in samples."""

    min_lead: int
    max_lag: int
    max_length: int
    """Of an antecedent."""
    consequent_length: int
    event_count: int
    sample_count: int

    @property
    def context_length(self) -> int:
        """The number of samples before an event that a rule may depend on."""
        return self.max_lag + self.max_length

    def compute_tile_probability(self, tile_count: float) -> float:
        """Return the probability with which to draw each of `tile_count` tiles of one kind."""
        return min(1.0, max(_MIN_TILE_COUNT, _SAMPLE_SIZE / (3 * self.context_length)) / max(tile_count, 1))


def label_block(
    block: Block, series: Series, events: BlockEvents, plan: SamplingPlan
) -> tuple[LabelledData, Mask]:
    """Return the block with weight 1 on its owned samples, and which samples are in the first fold.

    A sample is in the fold of the next event.
    """
    samples = find_onset_samples(series, events.table)
    onsets, first_rows = np.unique(samples, return_index=True)
    event_indices = np.r_[
        events.table[first_rows[onsets >= 0], 2], min(events.next_index, plan.event_count - 1)
    ]
    onsets, valid = onsets[onsets >= 0], np.r_[series.valid, False]
    periods = event_indices * min(_PERIOD_COUNT, plan.event_count) // plan.event_count
    in_first_fold = np.repeat(periods % 2 == 0, np.diff(np.r_[-1, onsets, len(series)]))
    profile = ForecastErrorProfile.from_onsets(onsets, valid, plan.max_lag, plan.min_lead)
    labels = 1 - profile.find_matches(np.arange(len(valid)))[1]
    values = np.full((len(series.channels), len(valid)), np.nan)
    values[:, valid] = series.values[series.valid].T
    weights = mark_covered(block.clip_to_owned_rows(series).valid_segments, len(valid)).astype(float)
    return LabelledData(
        TrainingData(values, plan.max_lag, plan.min_lead), onsets, labels, weights
    ), in_first_fold


def sample_block(
    block: Block, events: BlockEvents, plan: SamplingPlan, _context: ExecutionContext
) -> dict[str, Any] | None:
    """Draw tiles, weighted by the inverse of their probability, with their context.

    Tiles with an event are drawn apart from the others, so that rare events in a long log are all kept.
    """
    if (series := block.load_series()) is None:
        return None
    data, in_first_fold = label_block(block, series, events, plan)
    size, tile_length = len(data.weights), 2 * plan.context_length
    tile_count = -(-size // tile_length)
    probabilities = np.full(tile_count, plan.compute_tile_probability(plan.sample_count / tile_length))
    event_tile_count = min(plan.event_count, plan.sample_count / tile_length)
    probabilities[data.onsets // tile_length] = plan.compute_tile_probability(event_tile_count)
    draws = (np.arange(tile_count) * GOLDEN_RATIO + np.random.default_rng(events.block_index).random()) % 1
    weights = np.repeat((draws < probabilities) / probabilities, tile_length)[:size] * data.weights
    is_kept = mark_covered(find_true_runs(weights > 0) + np.array([-plan.context_length, 1]), size)
    values = data.training.channel_values
    is_onset = np.zeros(size, bool)
    is_onset[data.onsets] = True
    successor_indices = np.minimum(
        data.counted_onsets[:256, None] + np.arange(plan.consequent_length), size - 1
    )
    successors = values[:, successor_indices]
    values[:, find_true_runs(is_kept)[:, 1] - 1] = np.nan
    columns = {
        "labels": data.labels,
        "weights": weights,
        "is_onset": is_onset,
        "in_first_fold": in_first_fold,
    }
    return {name: column[is_kept] for name, column in columns.items()} | {
        "values": values[:, is_kept],
        "successor_sums": np.nansum(successors, axis=1),
        "successor_counts": np.isfinite(successors).sum(1),
    }


def merge_samples(
    block_samples: Iterable[dict[str, Any] | None], plan: SamplingPlan
) -> tuple[LabelledData, Mask, Floats] | None:
    """Return the sample, its first fold, and the (length, channel_count) mean from an event's start on."""
    parts = [part for part in block_samples if part is not None]
    if not any(part["weights"].any() for part in parts):
        return None
    values, labels, weights, is_onset, in_first_fold = (
        np.concatenate([part[name] for part in parts], axis=-1)
        for name in ("values", "labels", "weights", "is_onset", "in_first_fold")
    )
    sums, counts = (sum(part[name] for part in parts) for name in ("successor_sums", "successor_counts"))
    means = np.where(counts > 0, sums / np.maximum(counts, 1), np.nanmean(values, axis=1, keepdims=True))
    training = TrainingData(np.ascontiguousarray(values), plan.max_lag, plan.min_lead)
    return LabelledData(training, np.flatnonzero(is_onset), labels, weights), in_first_fold, means.T
