"""Moves on a selected set of patterns: merging two of them, and dropping the residual of one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from recurra.arrays import Floats
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.clustering import is_regime_change
from recurra.methods.elastic.finishing import attach_model, extend_outline, fit_outline_model
from recurra.methods.elastic.intervals import compute_containment, compute_lengths, compute_median_length
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outline_search import OutlineModel
from recurra.methods.elastic.outlines import compute_nearest_distances, spread_indices
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import has_fixed_period

logger = logging.getLogger(__name__)

_MAX_PATTERNS = 6
"""Merges are tried among this many of the best patterns."""


def propose_merges(selected: Sequence[Proposal], objective: Objective) -> list[Proposal]:
    """Return merged pairs of `selected`, which are best first. They share the significance of their parts."""
    merged = []
    for (rank, first), (other_rank, second) in permutations(enumerate(selected[:_MAX_PATTERNS]), 2):
        if not objective.compute_group_weights(first.channels) @ objective.compute_group_weights(
            second.channels
        ):
            continue
        intervals = concatenate_parts(first.intervals, second.intervals)
        if intervals is None and rank < other_rank and are_variants(first, second, objective):
            intervals = np.concatenate([first.intervals, second.intervals])
        if intervals is not None:
            merged += _merge_patterns([first, second], intervals, objective)
    for rank, first in enumerate(selected[:_MAX_PATTERNS]):
        if copies := [each for each in selected[rank + 1 :] if is_stretched_copy(first, each, objective)]:
            merged += _merge_patterns(
                [first, *copies],
                np.concatenate([each.intervals for each in (first, *copies)]),
                objective,
                "stretched",
            )
    return [replace(proposal, is_finished=True) for proposal in merged]


def _merge_patterns(
    patterns: list[Proposal], intervals: Floats, objective: Objective, source: str = "merged"
) -> list[Proposal]:
    channels = np.unique(np.concatenate([each.channels for each in patterns]))
    priorities = -np.arange(len(intervals), dtype=float)
    intervals = intervals[objective.space.scorer.select_disjoint(intervals, channels, priorities, -np.inf)]
    if len(intervals) < 3:
        return []
    proposal = objective.create_proposal(source, intervals, channels)
    lengths = [compute_median_length(each.intervals) for each in patterns]
    is_appendix = len(intervals) <= max(map(len, patterns)) and max(
        lengths
    ) > PARAMETERS.max_stroke_ratio * min(lengths)
    if source == "stretched" or is_appendix:  # Such a merge keeps the gains of its patterns.
        loss = max(float(sum(each.gains.sum() for each in patterns) - proposal.gains.sum()), 0.0)
        proposal = replace(
            proposal,
            detail_gains=proposal.detail_gains
            + loss * (sizes := compute_lengths(proposal.maps)) / sizes.sum(),
        )
    return extend_outline(proposal, np.inf, objective)


def is_stretched_copy(first: Proposal, second: Proposal, objective: Objective) -> bool:
    """Return whether two shapes are one, at lengths too different for the search of either."""
    shorter, longer = sorted((first, second), key=lambda each: float(compute_median_length(each.intervals)))
    if not isinstance(model := shorter.model, Candidate) or not isinstance(longer.model, Candidate):
        return False
    if not 1.3 < longer.model.length / model.length < PARAMETERS.max_duration_ratio:
        return False
    maps = np.ascontiguousarray(interpolate_maps(longer.model.core, np.linspace(0, 1, model.segments + 1)))
    fits = objective.space.scorer.align_to_model(maps, replace(model, length=longer.model.length), 0.0)
    return bool(
        np.median(fits.correlations) > PARAMETERS.min_match_correlation
        and np.median(fits.shape_gains) > PARAMETERS.min_gain_ratio * model.gain
    )


def concatenate_parts(first: Floats, second: Floats) -> Floats | None:
    """Return the joined intervals, if nearly each of `first` is directly followed by one of `second`."""
    following = second[second[:, 0].searchsorted(first.mean(1)).clip(max=len(second) - 1)]
    shorter, longer = sorted(compute_median_length(each) for each in (first, second))
    max_gap = PARAMETERS.max_overlap * max(shorter, longer / 2)
    is_joined = (np.abs(following[:, 0] - first[:, 1] + max_gap / 2) < 1.5 * max_gap) & (
        following[:, 1] > first[:, 1]
    )
    if is_joined.sum() < max(4, PARAMETERS.min_phase_fraction * np.sqrt(len(first) * len(second))):
        return None
    # An occurrence of the longer pattern stays if it lacks the other.
    joined = np.column_stack([first[:, 0], following[:, 1]])[is_joined]
    return np.concatenate([joined, max(first, second, key=compute_median_length)])


def are_variants(first: Proposal, second: Proposal, objective: Objective) -> bool:
    """Return whether two patterns are one cycle or event under different conditions."""
    intervals = np.concatenate([first.intervals, second.intervals])
    order = np.argsort(intervals[:, 0], kind="stable")
    is_similar_length = (
        abs(np.log(compute_median_length(first.intervals) / compute_median_length(second.intervals))) < 0.25
    )
    if (
        first.is_cycle
        and 4 * len(second) < len(first)
        and is_similar_length
        and has_fixed_period(intervals[order])
    ):
        return True  # It fills the same slot of a fixed period, whatever its shape.
    if first.is_cycle and 12 * len(second) < len(first) and first.source != "shape":
        # A few cycles belong to a frequent one if they resemble its occurrences at their time.
        nearest = np.abs(second.intervals[:40, :1] - first.intervals[:, 0]).argmin(1)
        pairs = np.stack([first.intervals[nearest], second.intervals[:40]], 1).reshape(-1, 2)
        if (
            np.median(objective.compute_adjacent_distances(pairs, first.channels)[::2])
            < PARAMETERS.max_outline_distance
        ):
            return True
    is_regime = (is_similar_length or (first.is_cycle and second.is_cycle)) and is_regime_change(
        order < len(first)
    )
    if not is_regime and (not is_similar_length or "shape" in (first.source, second.source)):
        return False
    model, distances = fit_outline_model(first, objective)
    outlines = objective.space.create_reader(model).read_outlines(
        second.intervals[spread_indices(len(second), 16)]
    )
    max_distance = (
        PARAMETERS.max_regime_distance if is_regime else PARAMETERS.radius_factor * np.median(distances)
    )
    if is_regime and not (first.is_cycle and second.is_cycle):
        max_distance = PARAMETERS.max_outline_distance / 2
    return bool(np.median(compute_nearest_distances(outlines, model.exemplars)) < max_distance)


def is_boundary_residual(proposal: Proposal, selected: Sequence[Proposal]) -> bool:
    """Return whether a pattern is only what far longer and stronger ones leave over at their boundaries."""
    length, gain = compute_median_length(proposal.intervals), proposal.gains.mean()
    ratio = PARAMETERS.max_part_ratio
    stronger = [
        other.intervals
        for other in selected
        if ratio * length < compute_median_length(other.intervals) < PARAMETERS.min_nesting_ratio * 5 * length
        and other.gains.mean() > 2 * ratio * gain
        and np.isin(other.channels, proposal.channels).any()
    ]
    # (side, pattern) the fraction of occurrences that would overlap it after a shift by half their length.
    fractions = np.array(
        [
            [np.mean(compute_containment(proposal.intervals + shift, each) > 0) for each in stronger]
            for shift in (-length / 2, length / 2)
        ]
    )
    is_residual = fractions.max(initial=0) > 0.55 or fractions.sum(1).max() > PARAMETERS.min_phase_fraction
    if is_residual := is_residual and proposal.boundary_activity > PARAMETERS.max_event_boundary_activity:
        logger.debug("Rejected %s: it occurs only at the boundaries of stronger patterns", proposal)
    return bool(is_residual)


def is_coincident(proposal: Proposal, stronger: Sequence[Proposal], sample_count: int) -> bool:
    """Return whether a pattern only accompanies one of the `stronger` patterns, in other channels."""
    for other in stronger:
        is_rare = 3 * compute_lengths(other.maps).sum() < sample_count
        if (
            is_rare
            and not np.isin(proposal.channels, other.channels).all()
            and 2 * len(proposal) > len(other)
        ):
            length_ratio = compute_median_length(proposal.maps) / compute_median_length(other.maps)
            overlaps = compute_containment(proposal.intervals, other.intervals) * max(length_ratio, 1)
            if (
                length_ratio < PARAMETERS.min_nesting_ratio
                and np.mean(overlaps > 0.3) > PARAMETERS.min_phase_fraction
            ):
                logger.debug("Rejected %s: it coincides with %s", proposal, other)
                return True
    return False


def propose_supersets(
    selected: Sequence[Proposal], proposals: Sequence[Proposal], objective: Objective
) -> list[Proposal]:
    """Return the `proposals` that add occurrences to a selected cycle, and gain nearly as much without them.

    A few deformed cycles lower the gains of their neighbors, but belong to the pattern.
    """
    supersets = []
    for cycle in selected[:_MAX_PATTERNS]:
        if not isinstance(cycle.model, OutlineModel) or not cycle.is_cycle:
            continue
        total, length = cycle.gains.sum(), compute_median_length(cycle.maps)
        for each in proposals:
            if (
                len(cycle) < len(each) < 1.3 * len(cycle)
                and each.source == cycle.source
                and each.gains.sum() > 0.95 * total
                and abs(compute_median_length(each.maps) / length - 1) < PARAMETERS.max_overlap
                and np.median(compute_containment(cycle.intervals, each.intervals))
                > PARAMETERS.min_phase_fraction
            ):
                bonus = max(total * (len(each) / len(cycle)) ** 0.2 - each.gains.sum(), 0) / len(each)
                superset = replace(each, detail_gains=each.detail_gains + bonus, is_finished=True)
                supersets.append(attach_model(superset, np.inf, objective))
    return supersets


def is_part_of(shape: Proposal, other: Proposal) -> bool:
    """Return whether `other` has each occurrence of `shape`, in more channels."""
    return bool(
        len(other) >= len(shape)
        and len(other.channels) > len(shape.channels)
        and (compute_containment(shape.intervals, other.intervals) > 0.25).all()
    )
