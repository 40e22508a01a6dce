"""`Baseline`: all that is needed to judge new data without the healthy logs, and its saved form."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recurra.anomalies.measuring import IntervalTable
from recurra.anomalies.schema import KIND, VERSION, SavedBaseline, SavedModel
from recurra.arrays import Floats, Mask, group_indices
from recurra.errors import InputError
from recurra.formatting import format_count, format_list
from recurra.io.serialization import FilePath, SavedFile, save_text, serialize_document
from recurra.io.stream_columns import ChannelQuery
from recurra.outliers.model import HealthyModel, Scores
from recurra.outliers.significance import compute_p_values
from recurra.results import storage
from recurra.results.patterns import Pattern, Patterns
from recurra.results.schema import serialize_patterns

_MIN_IRREGULAR_WEIGHT = 0.2
"""Irregular intervals get their fraction of the false alarms, or this fraction if they are rarer."""


class PatternModel(NamedTuple):
    """What is healthy for one pattern."""

    model: HealthyModel
    healthy_scores: Floats
    """The cross-validated `Scores.maxima` of the healthy occurrences, with each column ascending."""
    band: Floats
    """(3, channel_count, point_count) the 2.5%, 50% and 97.5% quantiles of the healthy curves."""


class BlockStatistics(NamedTuple):
    """The healthy level of the statistics that `check_logs` follows, from their means in blocks of time."""

    means: Floats
    """(block_count, statistic_count), in the order of the log."""
    interval_count: int
    session_count: int
    """The number of days; without dates, of recordings."""


@dataclass(frozen=True, eq=False, repr=False)
class Baseline:
    """A model of a machine's healthy occurrences: the `baseline` of what `detect_anomalies` returns."""

    patterns: Patterns
    """The catalogue that is matched in new logs."""
    channels: tuple[str, ...]
    """The channels that are compared."""
    units: Mapping[str, str]
    """The unit of each channel that has one."""
    source_channels: tuple[str, ...]
    """All channels of the healthy data, in order. They name the columns of data without names."""
    time_column: str | None
    """The name of the healthy data's time column, if it had one."""
    models: Mapping[int, PatternModel]
    """By the index of each regular pattern."""
    pooled_scores: Floats
    """As `PatternModel.healthy_scores`, for all healthy intervals. Irregular ones are ranked among these."""
    irregular_fraction: float
    """The fraction of those that are not occurrences of regular patterns."""
    blocks: BlockStatistics

    def __repr__(self) -> str:
        intervals = format_count(len(self.pooled_scores), "healthy interval")
        patterns = format_count(len(self.models), "pattern")
        return f"Baseline of {intervals} of {patterns}: {format_list(self.channels)}"

    def save(self, path: FilePath) -> None:
        """Write JSON that `recurra.load` opens, in this release and every later one.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically. It holds the patterns, and none of the recordings.
        """
        save_text(path, serialize_baseline(self))

    @cached_property
    def digest(self) -> str:
        """A hash of the healthy scores, by which a `CheckHistory` recognises its baseline."""
        return hashlib.sha256(self.pooled_scores.astype("<f8").tobytes()).hexdigest()[:16]


def require_baseline(baseline: Any) -> Baseline:
    """Return `baseline` if it is one, and has a model."""
    if not isinstance(baseline, Baseline):
        raise InputError(
            f"baseline is a {type(baseline).__name__}; give detect_anomalies(...).baseline, or a saved one"
        )
    if not baseline.models:
        raise InputError("baseline has no pattern with enough healthy occurrences; make it from more data")
    return baseline


def get_regular_patterns(baseline: Baseline) -> dict[int, Pattern]:
    """Return the patterns that have a model, by index."""
    return {index: baseline.patterns[index] for index in baseline.models}


def get_bands(baseline: Baseline) -> dict[int, Floats]:
    """Return the healthy band of each pattern that has a model, by index."""
    return {index: model.band for index, model in baseline.models.items()}


def build_channel_query(baseline: Baseline) -> ChannelQuery:
    """Return the channels that data needs: those that are compared, then any others that are matched."""
    channels = tuple(dict.fromkeys((*baseline.channels, *baseline.patterns.columns)))
    return ChannelQuery("the baseline", channels, baseline.source_channels, baseline.time_column)


def score_intervals(models: Mapping[int, PatternModel], table: IntervalTable) -> Scores:
    """Score each row of `table`. One whose pattern has no model gets the score 0."""
    count, channel_count = table.curves.shape[:2]
    scores = Scores(
        np.zeros((count, channel_count + 2)),
        np.zeros(count, np.int64),
        np.zeros(count, bool),
        np.full((count, 2 * channel_count + 1), np.nan),
    )
    for key, rows in group_indices(2 * table.model_indices + table.is_regular):
        index, is_regular = divmod(key, 2)
        if index in models:
            profiles = table.profiles.select(rows)
            scores.assign(rows, models[index].model.score_profiles(profiles, is_warped=bool(is_regular)))
    return scores


def compute_interval_p_values(
    baseline: Baseline, table: IntervalTable, scores: Scores, is_member: Mask
) -> Floats:
    """Return each row's p-value; `is_member` marks the rows whose scores the baseline holds.

    An occurrence of a regular pattern is ranked among that pattern's. Any other interval is ranked among all
    healthy intervals, so that it is significant only on a machine whose activity the patterns explain.
    """
    p_values = np.ones(len(table))
    for index, rows in group_indices(np.where(table.is_regular, table.model_indices, -1)):
        if index in baseline.models:
            healthy_scores = baseline.models[index].healthy_scores
            p_values[rows] = compute_p_values(scores.maxima[rows], healthy_scores, is_member[rows])
        elif index < 0:
            weight = max(baseline.irregular_fraction, _MIN_IRREGULAR_WEIGHT)
            p_values[rows] = (
                compute_p_values(scores.maxima[rows], baseline.pooled_scores, is_member[rows]) / weight
            )
    return p_values.clip(max=1.0)


def serialize_baseline(baseline: Baseline) -> str:
    """Return the text of `baseline.json`."""
    models = [
        {
            "pattern": baseline.patterns[index].number,
            "spreads": each.model.spreads,
            "coefficients": each.model.coefficients,
            "means": each.model.means,
            "scales": each.model.scales,
            "warp_scales": each.model.warp_scales,
            "scores": each.healthy_scores,
            "band": each.band,
        }
        for index, each in baseline.models.items()
    ]
    body = {
        "channels": baseline.channels,
        "units": baseline.units,
        "source_channels": baseline.source_channels,
        "time_column": baseline.time_column,
        "models": models,
        "scores": baseline.pooled_scores,
        "irregular_fraction": baseline.irregular_fraction,
        "block_means": baseline.blocks.means,
        "interval_count": baseline.blocks.interval_count,
        "session_count": baseline.blocks.session_count,
        "patterns": json.loads(serialize_patterns(baseline.patterns)),
    }
    return serialize_document(KIND, VERSION, body)


def deserialize_result(file: SavedFile) -> Baseline:
    """Validate `file` and rebuild its baseline."""
    saved = file.validate_body(KIND, VERSION, SavedBaseline)
    patterns = storage.deserialize_result(SavedFile(file.path, saved.patterns))
    indices = {pattern.number: index for index, pattern in enumerate(patterns)}
    if absent := [each.pattern for each in saved.models if each.pattern not in indices]:
        raise InputError(f"{file.path} is damaged (models: there is no pattern {absent[0]}); save it again")
    block_means = _to_array(saved.block_means).reshape(-1, 2 * len(saved.channels) + 2)
    return Baseline(
        patterns=patterns,
        channels=tuple(saved.channels),
        units=saved.units,
        source_channels=tuple(saved.source_channels),
        time_column=saved.time_column,
        models={indices[each.pattern]: _build_pattern_model(each) for each in saved.models},
        pooled_scores=np.sort(_to_array(saved.scores).reshape(-1, len(saved.channels) + 2), axis=0),
        irregular_fraction=saved.irregular_fraction,
        blocks=BlockStatistics(block_means, saved.interval_count, saved.session_count),
    )


def _build_pattern_model(saved: SavedModel) -> PatternModel:
    arrays = saved.spreads, saved.coefficients, saved.means, saved.scales, saved.warp_scales
    model = HealthyModel(*map(_to_array, arrays))
    return PatternModel(model, np.sort(saved.scores, axis=0), _to_array(saved.band))


def _to_array(values: Any) -> Floats:
    return np.array(values, float)
