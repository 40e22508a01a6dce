"""Verification and completion of the proposals that the selection picks."""

import logging
from dataclasses import replace

import numpy as np
from scipy.fft import dct

from recurra.arrays import Floats
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.attributes import compute_median
from recurra.methods.elastic.candidates import Alignments, Candidate, ShapeScorer
from recurra.methods.elastic.cycles import cut_cycles
from recurra.methods.elastic.intervals import compute_containment, compute_lengths
from recurra.methods.elastic.null_model import SURROGATE_COUNT, NullModel, are_isolated, compute_gain_ratio
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outline_search import OutlineModel
from recurra.methods.elastic.outlines import (
    compute_nearest_distances,
    create_reader,
    select_exemplars,
    spread_indices,
)
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import split_periods
from recurra.methods.elastic.segmentation import clip_to_runs
from recurra.methods.elastic.warping import read_spans, reparameterize_maps

logger = logging.getLogger(__name__)


def trim_rest(candidate: Candidate, objective: Objective) -> Candidate:
    """Return `candidate` without the ends in which most occurrences are at rest, unless that costs gain."""
    edges = interpolate_maps(candidate.core, fractions := np.linspace(0, 1, 129))
    bins = np.column_stack([edges[:, :-1].ravel(), edges[:, 1:].ravel()])
    weights = objective.sum_activity(
        bins, objective.compute_group_weights(candidate.channels)
    ) / compute_lengths(bins)
    profile = np.median(weights.reshape(len(edges), -1), axis=0)
    first, last = np.flatnonzero(profile >= PARAMETERS.trim_level * profile.max())[[0, -1]]
    # The detail code needs a bin on each side to see an edge.
    start, stop = (
        max(fractions[first] - 1 / candidate.bins, 0.0),
        min(fractions[last + 1] + 1 / candidate.bins, 1.0),
    )
    if stop - start > 0.9:
        return candidate
    maps = reparameterize_maps(
        candidate.maps, start, stop, max(1, round(candidate.segments * (stop - start)))
    )
    bin_count = max(PARAMETERS.min_bins, round(candidate.bins * (stop - start)))
    trimmed = objective.space.scorer.build_candidate(maps, candidate.channels, bin_count, prune=False)
    max_loss = max(PARAMETERS.max_trim_loss * candidate.gain, PARAMETERS.min_score / 2)
    return trimmed if trimmed and candidate.gain - trimmed.gain < max_loss else candidate


def finish_proposal(proposal: Proposal, objective: Objective, null_model: NullModel) -> list[Proposal]:
    """Return the finished versions of `proposal`: none if it is not significant."""
    if isinstance(proposal.model, Candidate):
        proposals = _finish_shape(proposal, proposal.model, objective, null_model)
        if proposal.is_composite:
            proposals += extend_outline(proposal, np.inf, objective)[1:]
    else:
        proposals = _finish_outline(proposal, objective, null_model)
    if proposals and proposal.source != "loose":
        proposals = _split_cycle(proposal, objective) or _cut_at_rest(proposals[0], objective) or proposals
    return [replace(each, is_finished=True) for each in proposals]


def _cut_at_rest(proposal: Proposal, objective: Objective) -> list[Proposal]:
    """Return the events, if a shape runs from one into the next across rests of varying length."""
    if (
        proposal.source != "shape"
        or len(proposal) < 4
        or not proposal.is_cycle
        or np.median(np.abs(np.diff(np.log(np.diff(proposal.intervals.mean(1))))))
        < 1.5 * PARAMETERS.period_tolerance
    ):
        return []
    activity = objective.space.activities[objective.compute_group_weights(proposal.channels).argmax()]
    intervals = cut_cycles(objective.signal, activity, proposal.intervals.mean(1))
    intervals = intervals[compute_lengths(intervals) >= objective.min_length]
    if (
        len(intervals) < PARAMETERS.min_phase_fraction * len(proposal)
        or np.diff(intervals).sum() > (1 - PARAMETERS.max_trim_loss) * np.diff(proposal.intervals).sum()
    ):
        return []
    events = objective.create_proposal("cycles", intervals, proposal.channels)
    # They hold the same detail, even where a drifting rest level makes the rests look active.
    events = replace(events, detail_gains=np.full(len(events), proposal.detail_gains.mean()))
    return extend_outline(events, np.inf, objective)


def _split_cycle(proposal: Proposal, objective: Objective) -> list[Proposal]:
    """Return the single periods, if `proposal` holds several of a running cycle. They share its significance.

    Those of a burst are not split: they do not continue through the gaps between the occurrences.
    """
    sample = proposal.maps[spread_indices(len(proposal), 32)]
    template = np.empty((len(sample), len(proposal.channels), PARAMETERS.max_bins // 2))
    read_spans(objective.signal.sums, proposal.channels, sample, template)
    template = (template - template.mean(2, keepdims=True)).mean(0)
    edges = split_periods(proposal.maps, template / (template.std(1, keepdims=True) + 1e-9))
    if edges is None or (period := np.median(np.diff(edges))) < objective.min_length:
        return []
    # The occurrences and the gaps between them are both divided into whole periods.
    knots = edges.ravel()[np.r_[True, np.diff(np.maximum.accumulate(edges.ravel())) > period / 2]]
    counts = (np.diff(knots) / period).round().clip(1)
    boundaries = np.interp(np.arange(counts.sum() + 1), np.r_[0, counts.cumsum()], knots)
    intervals = clip_to_runs(np.column_stack([boundaries[:-1], boundaries[1:]]), objective.signal.runs)
    intervals = intervals[compute_lengths(intervals) > period / 2]
    if len(intervals) <= len(proposal):
        return []
    periods = objective.create_proposal("cycles", intervals, proposal.channels)
    densities = periods.outline_gains / compute_lengths(intervals)
    original_density = proposal.outline_gains.sum() / np.diff(proposal.intervals).sum()
    if densities.mean() < original_density / 2 or np.quantile(densities, 0.1) < 0.3 * np.median(densities):
        return []
    return extend_outline(periods, np.inf, objective)


def _finish_shape(
    proposal: Proposal, candidate: Candidate, objective: Objective, null_model: NullModel
) -> list[Proposal]:
    if not verify_shape(proposal, objective, null_model):
        return []
    candidate = add_near_matches(candidate, objective.space.scorer, null_model)
    return [objective.create_proposal(proposal.source, candidate.maps, candidate.channels, candidate)]


def verify_shape(proposal: Proposal, objective: Objective, null_model: NullModel) -> bool:
    """Return whether a shape is significant in the respects that the detail code does not test."""
    candidate = proposal.model
    assert isinstance(candidate, Candidate)
    # A surrogate of the whole signal does not show how alike the noise in its rests can be.
    is_at_rest = objective.compute_active_fraction(proposal.intervals, proposal.channels) < 0.05
    if is_at_rest and candidate.gain < PARAMETERS.min_score:
        logger.debug("Rejected %s: it is weak, and the machine is at rest", proposal)
        return False
    gain_ratio = compute_gain_ratio(candidate)
    if proposal.is_composite or gain_ratio > PARAMETERS.max_inflation:
        return True
    is_machine = (
        null_model.has_decisive_pattern or objective.space.get_activity(proposal.channels).has_rest_state()
    )
    is_marginal = gain_ratio < 2 and not is_machine
    if is_marginal and not all(
        null_model.is_significant_shape(candidate, seed) for seed in range(1, SURROGATE_COUNT)
    ):
        return False
    # The detail code overstates how alike ramps, peaks and oscillations are, so the outline is tested too.
    is_doubtful = is_narrowband(candidate.template)
    if not is_doubtful and not (is_marginal and len(proposal) > 3):
        return True
    model, distances = fit_outline_model(proposal, objective, is_test=True)
    strictness = (
        PARAMETERS.selection_strictness if is_doubtful and not null_model.has_decisive_pattern else 1.0
    )
    return null_model.test_outline(model, distances, proposal, strictness=strictness) is not None


def is_narrowband(template: Floats) -> bool:
    """Return whether the template's steps lie mostly in one band: its lowest frequencies, or an octave."""
    totals = np.r_[0, (dct(np.diff(template), norm="ortho") ** 2).sum(0).cumsum()]
    starts = np.arange(max(1, len(totals) // 4 - PARAMETERS.min_bins // 2))
    band_power = totals[np.minimum(2 * starts + PARAMETERS.min_bins, len(totals) - 1)] - totals[starts]
    return bool(band_power.max() > (1 - PARAMETERS.min_detail_fraction) * totals[-1])


def fit_outline_model(
    proposal: Proposal, objective: Objective, *, is_test: bool = False
) -> tuple[OutlineModel, Floats]:
    """Return a model of `proposal`, and each occurrence's distance from the nearest exemplar but itself.

    The exemplars are the most representative occurrences; for a test, which that would bias, evenly spaced.
    """
    reader = create_reader(
        objective.signal, proposal.channels, proposal.maps, objective.space.scorer.normalize
    )
    outlines, count = reader.read_outlines(proposal.intervals), PARAMETERS.max_exemplars
    rows = spread_indices(len(proposal), count) if is_test else select_exemplars(outlines, count)
    model = OutlineModel(
        proposal.channels,
        reader.scales,
        outlines.select_rows(rows),
        is_transition=proposal.source == "transitions",
    )
    return model, compute_nearest_distances(outlines, model.exemplars, rows)


def _finish_outline(proposal: Proposal, objective: Objective, null_model: NullModel) -> list[Proposal]:
    if proposal.source == "loose":  # Its source has tested the series as a whole.
        model, distances = fit_outline_model(proposal, objective)
        return [replace(proposal, model=replace(model, radius=float(distances.max())))]
    model, distances = fit_outline_model(proposal, objective, is_test=True)
    # A walk that a coarse sensor reads also goes from one level to another and back.
    amplitudes = np.median(model.exemplars.amplitudes) * model.scales
    is_resolved = bool((amplitudes > 2 * objective.signal.quanta[proposal.channels]).any())
    if proposal.is_composite or (
        is_resolved
        and np.median(distances) < PARAMETERS.objective_floor
        and are_isolated(proposal.intervals, objective.space.get_activity(proposal.channels))
    ):
        return extend_outline(proposal, np.inf, objective)
    strictness = PARAMETERS.selection_strictness**2 if model.is_transition else 1.0
    chance_distance = null_model.test_outline(model, distances, proposal, strictness=strictness)
    return [] if chance_distance is None else extend_outline(proposal, chance_distance, objective)


def compute_radius(proposal: Proposal, distances: Floats, chance_distance: float) -> float:
    """Return a distance that holds the occurrences, and beyond them stays below that of chance matches."""
    quartile, extent = np.quantile(distances, [0.75, 0.95]).tolist()
    radius = PARAMETERS.radius_factor * (quartile + PARAMETERS.null_distance_floor)
    radius = max(min(radius, chance_distance, PARAMETERS.max_outline_distance), extent)
    # Whatever fills a gap in a running cycle is that cycle, however it has worn.
    return float(max(radius, proposal.is_cycle * PARAMETERS.max_outline_distance / 2))


def attach_model(proposal: Proposal, chance_distance: float, objective: Objective) -> Proposal:
    """Return `proposal` with the outline model that finds it in other data."""
    model, distances = fit_outline_model(proposal, objective)
    return replace(
        proposal, model=replace(model, radius=compute_radius(proposal, distances, chance_distance))
    )


def extend_outline(proposal: Proposal, chance_distance: float, objective: Objective) -> list[Proposal]:
    """Return `proposal` with its model, and a version with all matches of that if there are more."""
    model, distances = fit_outline_model(proposal, objective)
    model = replace(model, radius=compute_radius(proposal, distances, chance_distance))
    matches = objective.space.search_outline(model, max_count=2 * len(proposal) + 40)
    intervals = np.concatenate([proposal.intervals, matches.intervals[matches.distances < model.radius]])
    priorities = -np.arange(len(intervals), dtype=float)
    kept = objective.space.scorer.select_disjoint(intervals, model.channels, priorities, -np.inf)
    radius = model.radius
    if not proposal.is_cycle:
        # If it is selected without the further matches, `match` must not accept many of them either.
        is_new = compute_containment(matches.intervals, proposal.intervals) < 0.5
        limit = np.r_[matches.distances[is_new][1 + len(proposal) // 8 :], np.inf][0]
        radius = float(min(radius, max(limit, np.quantile(distances, 0.9))))
    proposals = [replace(proposal, model=replace(model, radius=radius))]
    if len(kept) > len(proposal):
        proposals.append(objective.create_proposal(proposal.source, intervals[kept], model.channels, model))
    return proposals


def add_near_matches(candidate: Candidate, scorer: ShapeScorer, null_model: NullModel) -> Candidate:
    """Add matches that correlate nearly as well as the occurrences, at a false discovery rate of 1 in 5.

    A simple shape gains too little for each occurrence to pay for its position, however often it occurs.
    """
    sample = candidate.maps[:: 1 + len(candidate) // 32].copy()
    error = max(1 - compute_median(scorer.align_to_model(sample, candidate, 0.0).correlations), 0)
    threshold = max(
        1 - PARAMETERS.near_match_error_ratio * error - 0.003, PARAMETERS.min_near_match_correlation
    )
    found = scorer.search_with_restarts(candidate, np.inf, candidate.intervals, threshold)
    found = found.select_rows(compute_containment(found.maps, candidate.intervals) < 0.5)
    maps, correlations = _rank_near_matches(scorer, candidate, found, threshold)
    if not len(maps):
        return replace(
            candidate, min_correlation=min(candidate.min_correlation, max(threshold, 1 - 2 * error))
        )
    null_scorer = null_model.get_surrogate().scorer
    null_found = null_scorer.search_with_restarts(candidate, np.inf, min_correlation=threshold)
    null_errors = 1 - _rank_near_matches(null_scorer, candidate, null_found, threshold)[1]
    # Only the part of the signal outside the occurrences can hold a false match.
    free_fraction = max(1 - len(candidate) * candidate.length / len(scorer.signal), 0)
    false_counts = (0.8 * null_errors).searchsorted(1 - correlations) * free_fraction
    count = np.flatnonzero(false_counts < (np.arange(len(maps)) + 3) / 5).max(initial=-1) + 1
    threshold = threshold if count == len(maps) else float(correlations[count])
    maps = np.concatenate([candidate.maps, maps[:count]])
    kept = scorer.select_disjoint(maps, candidate.channels, -np.arange(len(maps), dtype=float), -np.inf)
    extended = (
        scorer.build_candidate(maps[kept], candidate.channels, candidate.bins, prune=False) if count else None
    )
    return replace(extended or candidate, min_correlation=min(candidate.min_correlation, threshold))


def _rank_near_matches(
    scorer: ShapeScorer, candidate: Candidate, found: Alignments, threshold: float
) -> tuple[Floats, Floats]:
    """Return the disjoint maps above `threshold` and their correlations. A high gain halves the error."""
    detailed = found.gains > PARAMETERS.strong_gain / 2
    correlations = np.where(detailed, (1 + found.correlations) / 2, found.correlations * found.is_typical)
    kept = scorer.select_disjoint(found.maps, candidate.channels, correlations, threshold)
    return found.maps[kept], correlations[kept]
