"""Search for loose patterns, and the test that the series holds any.

A single group cannot be told from chance, so the series is tested as a whole: noise holds short groups, but
hardly long ones.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask, mark_covered
from recurra.kernels.intervals import find_true_runs
from recurra.methods.elastic.candidates import NO_INTERVALS, ShapeScorer
from recurra.methods.elastic.intervals import compute_containment, to_sorted_intervals
from recurra.methods.elastic.loose.contrast import (
    MAX_GROUP_BINS,
    MIN_GROUP_BINS,
    Contrast,
    compute_contrast,
    find_bin_width,
    select_smooth_channels,
)
from recurra.methods.elastic.loose.groups import (
    NeighborSets,
    find_best_group,
    find_neighbor_sets,
    refine_group,
)
from recurra.methods.elastic.null_model import SURROGATE_COUNT, NullModel
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.pyramid import BINS
from recurra.runtime.executor import ExecutionContext

logger = logging.getLogger(__name__)

_WIDTH_FACTORS = (2**-0.25, 1.0, 2**0.25)
_MAX_GROUPS = 10
_RANK_WEIGHTS = (1.0, 0.7, 0.4)
"""Of the three best long groups in the test statistic."""

type _Table = tuple[Contrast, NeighborSets]


class _ScoredGroup(NamedTuple):
    maps: Floats
    score: float
    """In standard deviations of the contrast."""


def propose_loose(
    objective: Objective,
    null_model: NullModel,
    selected: list[Proposal],
    length_range: tuple[float, float],
    context: ExecutionContext,
    has_partial_shapes: bool,
) -> list[Proposal]:
    """Return the loose groups outside the exact patterns of `selected`, if the series is significant."""
    signal, (min_length, max_length) = objective.signal, length_range
    strong = [
        proposal.intervals
        for proposal in selected
        if proposal.is_whole
        and 2 * len(proposal.channels) > len(signal.channels) * (proposal.source != "shape")
    ]
    excluded = mark_covered(np.concatenate([NO_INTERVALS, *strong]).astype(np.int64), len(signal))
    channels = select_smooth_channels(signal)
    weights = objective.compute_group_weights(signal.channels)
    explained = objective.sum_activity(find_true_runs(excluded), weights).sum()
    active = objective.sum_activity(signal.runs, weights).sum()
    if not len(channels) or explained > 0.8 * active:
        return []
    width = find_bin_width(signal, channels, excluded)
    if not width or min_length > MAX_GROUP_BINS * width or max_length < MIN_GROUP_BINS * width:
        return []
    widths = [max(width * factor, signal.get_min_bin_width()) for factor in _WIDTH_FACTORS]
    tables = list(filter(None, context.map(_build_table, widths, signal, channels, excluded)))
    scores = _score_long_groups(tables, selected)
    statistic, threshold = scores[:3] @ _RANK_WEIGHTS, PARAMETERS.min_loose_statistic
    null_statistics: list[float] = []
    for seed in range(SURROGATE_COUNT if statistic >= threshold else 0):
        surrogate = null_model.get_surrogate(seed).signal
        null_tables = list(filter(None, context.map(_build_table, widths, surrogate, channels, excluded)))
        null_statistics.append(float(_score_long_groups(null_tables, [])[:3] @ _RANK_WEIGHTS))
        threshold = PARAMETERS.loose_null_ratio * float(np.mean(null_statistics))
        if not 0.8 * threshold < statistic < 1.6 * threshold:  # The outcome is settled.
            break
    if statistic < threshold:
        logger.debug("Rejected all loose groups: their statistic is %.1f, under %.1f", statistic, threshold)
        return []
    # One real group says nothing about the others, unless the series stands out without it too.
    # If the best group may be a known shape, the others must beat the surrogates on their own.
    min_statistic = max(PARAMETERS.min_loose_statistic, 1.06 * threshold * has_partial_shapes)
    is_full = scores[1:] @ _RANK_WEIGHTS >= 0.8 * min_statistic
    groups = [
        group for table in tables for group in islice(_generate_groups(*table, *length_range), _MAX_GROUPS)
    ]
    proposals = []
    for maps, score in _select_consensus(groups, PARAMETERS.min_loose_scores[0 if is_full else 1]):
        if not _is_redundant(maps, selected):
            used_channels = _select_correlated_channels(objective.space.scorer, maps, channels)
            proposal = Objective(objective.space).create_proposal("loose", maps, used_channels)
            # The contrast is a sum of log distance ratios. It stands in for the net detail gain.
            detail_gain = score / len(maps) + np.log(len(signal) / np.diff(proposal.intervals).sum())
            proposals.append(
                replace(
                    proposal, detail_gains=np.full(len(maps), detail_gain), outline_gains=np.zeros(len(maps))
                )
            )
    return proposals


def _is_redundant(maps: Floats, selected: list[Proposal]) -> bool:
    """Return whether a group repeats a `selected` pattern, or is a chance sequence of its events."""
    events = [
        each.intervals
        for each in selected
        if each.boundary_activity < PARAMETERS.max_event_boundary_activity
        and 2 * len(each.channels) > len(np.unique(np.concatenate([other.channels for other in selected])))
    ]
    inside = compute_containment(np.concatenate([NO_INTERVALS, *events]), to_sorted_intervals(maps)) > 0.2
    return int(inside.sum()) > 1.3 * len(maps) or any(
        _compute_agreement(maps, each.maps) > 2 / 3 for each in selected
    )


def _build_table(width: float, signal: Signal, channels: Ints, excluded: Mask) -> _Table | None:
    contrast = compute_contrast(signal, channels, excluded, width)
    return contrast and (contrast, find_neighbor_sets(contrast.scores))


def _select_correlated_channels(scorer: ShapeScorer, maps: Floats, channels: Ints) -> Ints:
    _, total = scorer.align_to_mean(maps.copy(), channels, 24, BINS)
    correlations = (total.var(1) - len(maps)) / (len(maps) * (len(maps) - 1))
    return channels[correlations >= min(0.3, correlations.max())]


def _score_long_groups(tables: list[_Table], selected: list[Proposal]) -> Floats:
    """Return the scores of the best four long groups that repeat none of `selected`, as means over widths."""
    means = np.zeros(4)
    for contrast, neighbor_sets in tables:
        long_sets, used = (
            neighbor_sets.select_lengths(BINS, MAX_GROUP_BINS),
            np.zeros(len(contrast.scores), bool),
        )
        scores: list[float] = []
        while len(scores) < len(means) and (group := find_best_group(long_sets, used)):
            used |= mark_covered(group.spans, len(used))
            spans = contrast.to_samples(group.spans + np.array([0, -1e-9]))
            if not any(_are_same_events(spans, proposal.maps) for proposal in selected):
                scores.append(group.saving / contrast.spread)
        # The best group of noise improves with the number of bins.
        means[: len(scores)] += np.array(scores) * (250 / len(used)) ** 0.2 / len(_WIDTH_FACTORS)
    return means


def _generate_groups(
    contrast: Contrast, neighbor_sets: NeighborSets, min_length: float, max_length: float
) -> Iterator[_ScoredGroup]:
    """Yield groups that hardly overlap, best first."""
    min_bins = max(MIN_GROUP_BINS, int(min_length / contrast.width))
    max_bins = min(MAX_GROUP_BINS, int(max_length / contrast.width))
    neighbor_sets, used = (
        neighbor_sets.select_lengths(min_bins, max_bins),
        np.zeros(len(contrast.scores), bool),
    )
    while group := find_best_group(neighbor_sets, used):
        positions = refine_group(contrast.scores, group, used, min_bins, max_bins)
        spans = group.spans if positions is None else (positions[:, [0, -1]] + [0, 1]).astype(np.int64)
        used |= mark_covered(spans, len(used))
        if positions is not None:
            # Positions are the centers of bins, and a map runs from edge to edge.
            knots = positions[:, np.linspace(0, positions.shape[1] - 1, 5).round().astype(int)]
            maps = contrast.to_samples(knots) + contrast.width * np.linspace(-0.5, 0.5, 5)
            yield _ScoredGroup(maps, group.saving / contrast.spread)


def _select_consensus(groups: list[_ScoredGroup], min_score: float) -> Iterator[_ScoredGroup]:
    """Score each group by the similar groups at all widths, and yield the best that hardly overlap."""
    scores = [
        sum(_compute_agreement(maps, other) ** 2 * score for other, score in groups) / len(_WIDTH_FACTORS)
        for maps, _ in groups
    ]
    selected = NO_INTERVALS
    for index in np.argsort(-np.array(scores), kind="stable"):
        maps = groups[index].maps
        maps = maps[_compute_intersections(maps, selected).sum(1) <= 0.4 * (maps[:, -1] - maps[:, 0])]
        if scores[index] >= min_score and len(maps) >= max(2, 0.6 * len(groups[index].maps)):
            selected = np.concatenate([selected, maps[:, [0, -1]]])
            yield _ScoredGroup(maps, scores[index])


def _compute_intersections(maps: Floats, others: Floats) -> Floats:
    """Return the (len(maps), len(others)) numbers of samples in common."""
    return (np.minimum(maps[:, -1:], others[:, -1]) - np.maximum(maps[:, :1], others[:, 0])).clip(0)


def _compute_agreement(maps: Floats, others: Floats) -> float:
    """Return the F1 score of two sets of occurrences, each pair weighted by its intersection over union."""
    shared = _compute_intersections(maps, others)
    overlaps = (shared / (maps[:, -1:] - maps[:, :1] + others[:, -1] - others[:, 0] - shared)).max(1)
    return 2 * float(overlaps[overlaps > 0.4].sum()) / (len(maps) + len(others))


def _are_same_events(maps: Floats, others: Floats) -> bool:
    """Return whether most occurrences of both sets touch one of the other, wherever their boundaries."""
    pair_count = min(
        np.count_nonzero(compute_containment(inner, to_sorted_intervals(outer)) > 0.2)
        for inner, outer in ((maps, others), (others, maps))
    )
    return bool(3 * pair_count >= len(maps) + len(others))
