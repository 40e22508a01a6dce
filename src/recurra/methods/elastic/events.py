"""Proposals from segmentations: events from rest to rest, and whole cycles between anchors."""

from collections.abc import Iterator, Sequence

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.activity import Activity
from recurra.methods.elastic.clustering import cluster_outlines
from recurra.methods.elastic.cycles import close_periodic_gaps, cut_cycles, is_cycle_marker, select_anchors
from recurra.methods.elastic.intervals import compute_lengths
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outlines import (
    compute_cross_distances,
    compute_information,
    spread_indices,
)
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.segmentation import Segmentation


def propose_events(
    objective: Objective,
    activity: Activity,
    segmentations: list[Segmentation],
    length_range: tuple[float, float],
) -> list[Proposal]:
    """Cluster the `segmentations` of a group of channels in all of them, and in the one that defines them."""
    every = [each.intervals for each in segmentations]
    proposals = _cluster_best(objective, "events", every, activity.channels, length_range)
    for channel in activity.channels[:, None] if len(activity.channels) > 1 else ():
        own = [each.intervals for each in segmentations if np.array_equal(each.channels, channel)]
        proposals += _cluster_best(objective, "events", own, channel, length_range, 1)
    return proposals


def propose_transitions(
    objective: Objective,
    activity: Activity,
    transitions: tuple[Floats, Floats],
    length_range: tuple[float, float],
) -> list[Proposal]:
    """Cluster the departures from rest and the returns to it, which recur even if the trips do not."""
    if not activity.has_rest_state():  # Or the half periods of ringing noise would be transitions.
        return []
    return [
        proposal
        for intervals in transitions
        for proposal in _cluster_best(objective, "transitions", [intervals], activity.channels, length_range)
        if len(proposal) >= PARAMETERS.min_transition_count
    ]


def propose_cycles(
    objective: Objective, activity: Activity, proposals: Sequence[Proposal], length_range: tuple[float, float]
) -> list[Proposal]:
    """Cluster the cycles that the best of `proposals` mark once each."""
    segmentations = [
        cut_cycles(objective.signal, activity, anchor.intervals.mean(1))
        for anchor in select_anchors(proposals, activity, 4)
        if is_cycle_marker(anchor, objective)
    ]
    return _cluster_best(objective, "cycles", segmentations, activity.channels, length_range)


def estimate_saving(objective: Objective, intervals: Floats, channels: Ints) -> float:
    """Estimate what the clusters of a segmentation would save, from the nearest neighbors of a sample."""
    reference_rows = spread_indices(len(intervals), min(16 + len(objective.signal) // 1000, 100))
    sample = intervals[reference_rows]
    outlines = objective.read_outlines(sample, channels)
    rows = spread_indices(len(sample), 8)
    distances = compute_cross_distances(outlines.select_rows(rows), outlines)
    distances[np.arange(len(rows)), rows] = np.inf
    savings = compute_information(np.sort(distances)[:, :2]).mean(1)
    capacities = objective.compute_capacities(intervals, channels)
    mean_saving = np.average(savings, weights=capacities[reference_rows[rows]])
    return float(mean_saving * (capacities.sum() - capacities.max()))


def _cluster_best(
    objective: Objective,
    source: str,
    segmentations: list[Floats],
    channels: Ints,
    length_range: tuple[float, float],
    max_count: int = PARAMETERS.segmentation_count,
) -> list[Proposal]:
    """Cluster the `max_count` most promising `segmentations`, and the best at each other time scale."""
    limited = [each[(np.diff(each).clip(*length_range) == np.diff(each))[:, 0]] for each in segmentations]
    segmentations = [each for each in limited if len(each) > 1]
    savings = [estimate_saving(objective, intervals, channels) for intervals in segmentations]
    chosen: list[Floats] = []
    for index in np.argsort(savings, kind="stable")[::-1]:
        intervals = segmentations[index]
        ratios = [
            abs(np.log(_get_typical_length(intervals) / _get_typical_length(other))) for other in chosen
        ]
        is_new_scale = min(ratios, default=np.inf) > np.log(2)
        is_rival = savings[index] >= 0.5 * max(savings) and len(chosen) < max_count
        if savings[index] > 0 and (
            is_new_scale or (is_rival and all(len(intervals) != len(other) for other in chosen))
        ):
            chosen.append(intervals)
    return [
        proposal
        for intervals in chosen
        for proposal in _cluster_intervals(objective, source, intervals, channels)
    ]


def _get_typical_length(intervals: Floats) -> float:
    """Return the mean length of the interval that holds a sample."""
    lengths = compute_lengths(intervals)
    return float(lengths @ lengths / lengths.sum())


def _cluster_intervals(
    objective: Objective, source: str, intervals: Floats, channels: Ints
) -> Iterator[Proposal]:
    outlines = objective.read_outlines(intervals, channels)
    for rows in cluster_outlines(outlines, min(64 + len(objective.signal) // 500, 300)):
        if len(rows) > 2:
            cluster = close_periodic_gaps(intervals[rows], objective.signal.runs)
            yield objective.create_proposal(source, cluster, channels)
