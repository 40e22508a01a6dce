"""Moves between types: splitting a pattern that mixes several, and finding the subtypes that overlap it."""

import logging
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from recurra.arrays import Floats, Ints, Mask
from recurra.methods.elastic.clustering import is_regime_change
from recurra.methods.elastic.finishing import attach_model
from recurra.methods.elastic.intervals import compute_median_length, find_overlaps, intersect_intervals
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outlines import compute_cross_distances, compute_distance_matrix, spread_indices
from recurra.methods.elastic.parameters import PARAMETERS

logger = logging.getLogger(__name__)

_MIN_TYPE_SIZE = 3
_SAMPLE_SIZE = 60


def split_pattern(proposal: Proposal, shapes: list[Proposal], objective: Objective) -> list[Proposal]:
    """Return a proposal for each type of event in `proposal`.

    If one of `shapes` has the detail of all, they differ only in their boundaries, and it is returned.
    """
    is_event = proposal.boundary_activity < PARAMETERS.max_event_boundary_activity
    if not is_event or proposal.source == "stretched" or len(types := find_types(proposal, objective)) == 1:
        return [proposal]
    min_gain = max(0.9 * proposal.detail_gains.sum(), 2 * proposal.outline_gains.sum())
    for shape in sorted(shapes, key=lambda each: -each.gains.sum()):
        if (
            shape.detail_gains.sum() > min_gain
            and abs(len(shape) / len(proposal) - 1) < 0.1
            and _count_overlaps(shape.intervals, proposal.intervals) >= len(shape)
        ):
            return [shape]
    logger.debug("Split %s into %d types", proposal, len(types))
    parts = (
        objective.create_proposal("events", proposal.intervals[rows], proposal.channels) for rows in types
    )
    return [replace(attach_model(part, np.inf, objective), is_finished=True) for part in parts]


def find_types(proposal: Proposal, objective: Objective) -> list[Mask]:
    """Return the rows of each type of occurrence in `proposal`: one mask if it has only one."""
    outlines = objective.read_outlines(proposal.intervals, proposal.channels)
    outlines = replace(outlines, lengths=np.ones(len(proposal)))  # A hold may last any time.
    if proposal.detail_gains.mean() > PARAMETERS.strong_gain and outlines.normalize:
        outlines = replace(outlines, amplitudes=outlines.lengths)  # A detailed shape is one at any amplitude.
    sample = outlines.select_rows(spread_indices(len(proposal), _SAMPLE_SIZE))
    max_drift = np.inf if proposal.is_cycle else PARAMETERS.max_outline_distance
    types = split_types(compute_distance_matrix(sample), np.arange(len(sample.shapes)), max_drift)
    if len(types) == 1:
        return [np.ones(len(proposal), bool)]
    distances = compute_cross_distances(outlines, sample)
    # By the second nearest member, since the nearest may be the occurrence itself.
    labels = np.argmin([np.partition(distances[:, rows], 1)[:, 1] for rows in types], axis=0)
    masks = [labels == label for label in range(len(types))]
    return masks if min(map(np.count_nonzero, masks)) > 1 else [np.ones(len(proposal), bool)]


def is_mixed(proposal: Proposal, objective: Objective) -> bool:
    """Return whether the occurrences are far nearer to some others than to those before and after them."""
    if proposal.source in ("stretched", "transitions") or (proposal.source == "shape" and proposal.is_whole):
        return False
    outlines = objective.read_outlines(proposal.intervals[:40], proposal.channels)
    if np.log(outlines.amplitudes).std() < PARAMETERS.max_height_spread / 2:
        return False  # They reach the same set points, and differ in their holds.
    distances = compute_distance_matrix(replace(outlines, lengths=np.ones(len(outlines.lengths))))
    adjacent = np.median(distances.diagonal(1))
    nearest = np.median(np.partition(distances, 1)[:, 1])
    return bool(adjacent + 0.01 > 1.8 * (nearest + 0.01))


def split_types(distances: Floats, rows: Ints, max_drift: float = np.inf) -> list[Ints]:
    """Split `rows`, which are in time order, wherever a branch of their linkage tree is separated.

    Sets that follow each other in time are one type that has changed, up to a mean distance of `max_drift`.
    """
    if len(rows) < 2 * _MIN_TYPE_SIZE:
        return [rows]
    own = distances[np.ix_(rows, rows)]
    branches = list(np.eye(len(rows), dtype=bool))
    for left, right, *_ in linkage(squareform(own, checks=False), "average").astype(int):
        branches.append(branches[left] | branches[right])
    branches = [each for each in branches if _MIN_TYPE_SIZE <= each.sum() <= len(rows) - _MIN_TYPE_SIZE]
    scores = [
        0.0
        if is_regime_change(each) and own[each][:, ~each].mean() < max_drift
        else compute_separation(own, each)
        for each in branches
    ]
    if max(scores, default=0.0) < PARAMETERS.min_type_separation:
        return [rows]
    best = branches[np.argmax(scores)]
    return split_types(distances, rows[best], max_drift) + split_types(distances, rows[~best], max_drift)


def compute_separation(distances: Floats, is_first: Mask) -> float:
    """Return the evidence that two sets are types: how much nearer the neighbors in the own set are."""
    distances = distances + np.diag(np.full(len(distances), np.inf))
    first, second = (np.partition(distances[:, mask], 1)[:, :2].mean(1) for mask in (is_first, ~is_first))
    ratios = np.log((second + 0.004) / (first + 0.004))
    # In a continuum that is cut in two, the ratio is low near the cut.
    ratio = min(np.quantile(ratios[is_first], 0.2), np.quantile(-ratios[~is_first], 0.2))
    size = min(is_first.sum(), (~is_first).sum())
    return float((ratio - 0.4) * size * np.sqrt(2 / len(is_first)))


def propose_subtypes(
    shapes: list[Proposal], mixed: list[Proposal], selected: list[Proposal], objective: Objective
) -> list[Proposal]:
    """Return the `shapes` that lie on a minority of the occurrences of a `mixed` pattern, one on each."""
    subtypes = []
    others = [each for each in selected if each.source != "transitions"]
    for shape in shapes if mixed else ():
        weights = objective.compute_group_weights(shape.channels)
        length = compute_median_length(shape.maps)
        counts = {
            other: _count_overlaps(shape.intervals, other.intervals)
            for other in others
            if weights @ objective.compute_group_weights(other.channels)
        }
        if (
            2
            * sum(counts.get(other, 0) for other in mixed if 1.5 * length > compute_median_length(other.maps))
            >= len(shape)
            and sum(counts.values()) <= 1.3 * len(shape)
            and all(2 * count < len(other) for other, count in counts.items())
        ):
            subtypes.append(replace(shape, outline_gains=np.zeros(len(shape))))
    return subtypes


def _count_overlaps(first: Floats, second: Floats) -> int:
    """Return the number of pairs of intervals that share a third of the shorter one."""
    rows, columns = find_overlaps(first, second)
    shorter = np.minimum(np.diff(first[rows]), np.diff(second[columns]))
    return int(np.count_nonzero(3 * np.diff(intersect_intervals(first[rows], second[columns])) > shorter))
