"""Proposals of wholes around smaller patterns: the cycles that they mark, and their events."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from recurra.arrays import Floats, Ints
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.activity import Activity
from recurra.methods.elastic.intervals import compute_lengths, compute_median_length
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outlines import (
    BIN_COUNT,
    INNER_BINS,
    MARGIN_BINS,
    compute_time_maps,
    create_reader,
    spread_indices,
)
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import has_fixed_period
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.segmentation import Segmentation, clip_to_runs
from recurra.methods.elastic.warping import read_spans


def select_anchors(proposals: Sequence[Proposal], activity: Activity, min_count: int) -> list[Proposal]:
    """Return the best of `proposals` that have `min_count` occurrences in a channel of `activity`."""
    anchors = [
        each
        for each in proposals
        if len(each) >= min_count and np.isin(each.channels, activity.channels).any()
    ]
    anchors.sort(key=lambda anchor: anchor.gains.sum())
    best_by_count = {len(anchor): anchor for anchor in anchors}
    return sorted(best_by_count.values(), key=lambda anchor: -anchor.gains.sum())[: PARAMETERS.anchor_count]


def propose_wholes(
    objective: Objective, activity: Activity, segmentations: list[Segmentation], min_length: float
) -> list[Proposal]:
    """Return the cycles and the events around each of the best `objective.parts`."""
    wholes = []
    for part in select_anchors(objective.parts, activity, 3):
        if len(events := find_containers(part.intervals, segmentations)) > 2:
            wholes.append(objective.create_proposal("events", events, activity.channels))
        cycles = cut_cycles(objective.signal, activity, part.intervals.mean(1))
        if len(cycles := cycles[compute_lengths(cycles) >= min_length]) > 2:
            cycles = close_periodic_gaps(cycles, objective.signal.runs)
            whole = objective.create_proposal("cycles", cycles, activity.channels)
            wholes += [whole] * (whole.is_composite or is_cycle_marker(part, objective))
    return wholes


def find_containers(parts: Floats, segmentations: list[Segmentation]) -> Floats:
    """Return the events that contain the sorted `parts`, from the segmentation that gives them one length."""
    centers, min_length = parts.mean(1), PARAMETERS.max_part_ratio * compute_median_length(parts)
    best_fraction, best = 0.4, np.empty((0, 2))
    for _, intervals in segmentations:
        counts = np.diff(centers.searchsorted(intervals))[:, 0]
        intervals, counts = intervals[counts > 0], counts[counts > 0]
        if len(intervals) < 3:
            continue
        lengths = intervals[:, 1] - intervals[:, 0]
        typical_length = np.sort(np.repeat(lengths, counts))[counts.sum() // 2]
        weights = np.exp(-((np.log(lengths / typical_length) / PARAMETERS.max_overlap) ** 2))
        fraction = weights @ counts / len(centers) * (1 - 1 / max(weights.sum(), 1))
        if typical_length > min_length and fraction > best_fraction:
            best_fraction, best = fraction, intervals[weights > 0.1]
    return best


def is_cycle_marker(anchor: Proposal, objective: Objective) -> bool:
    """Return whether what lies between the occurrences of `anchor` recurs too, or is short."""
    intervals = anchor.intervals
    gaps = np.column_stack([intervals[:-1, 1], intervals[1:, 0]])
    gaps = gaps[compute_lengths(gaps) > np.diff(intervals)[:-1, 0] / 4]
    if 2 * len(gaps) < len(intervals):
        return True
    # The gaps are narrowed, or the margins of their outlines would hold the anchors.
    gaps = gaps + np.diff(gaps) * (MARGIN_BINS + 1) / BIN_COUNT * [1, -1]
    distances = objective.compute_adjacent_distances(gaps, anchor.channels)
    return bool(np.median(distances) < PARAMETERS.max_outline_distance)


def cut_cycles(signal: Signal, activity: Activity, anchors: Floats) -> Floats:
    """Return a cycle around each of the sorted `anchors` that has a neighbor, from rest to rest."""
    periods = np.diff(anchors)
    regular = periods < PARAMETERS.max_period_ratio * median_filter(periods, 7, mode="mirror")
    if regular.sum() < 2:
        return np.empty((0, 2))
    spans = np.column_stack([anchors[:-1], anchors[1:]])[regular]
    maps = compute_time_maps(create_reader(signal, activity.channels, spans), spans)
    first, last = _find_rest_phase(signal, activity, maps[spread_indices(len(maps), 64)])
    # Each anchor's cycle runs from the end of the previous rest to the start of the following one.
    shift = 0.0 if first < 0 else 1.0
    starts, stops = np.full((2, len(anchors)), np.nan)
    rows = np.flatnonzero(regular)
    for boundaries, fraction in ((starts, last - shift), (stops, first + 1 - shift)):
        turn = int(np.floor(fraction))
        valid = (rows - turn >= 0) & (rows - turn < len(anchors))
        boundaries[(rows - turn)[valid]] = interpolate_maps(maps, np.array([fraction - turn]))[valid, 0]
    cycles = np.column_stack([starts, stops]) - anchors[:, None]
    used = np.isfinite(cycles).any(1)
    for offsets in cycles.T:  # The first and last cycle of a series take their open end from a neighbor.
        known = np.flatnonzero(np.isfinite(offsets))
        missing = np.flatnonzero(np.isnan(offsets))
        offsets[missing] = offsets[known[np.abs(anchors[missing, None] - anchors[known]).argmin(1)]]
    return activity.trim_rest(clip_to_runs((cycles + anchors[:, None])[used], signal.runs))


def _find_rest_phase(signal: Signal, activity: Activity, maps: Floats) -> tuple[float, float]:
    """Return the fractions of aligned periods between which they are nearest to rest; may exceed [0, 1]."""
    means = np.empty((len(maps), len(activity.channels), INNER_BINS))
    read_spans(signal.sums, activity.channels, maps, means)
    means -= means.mean(2, keepdims=True)
    template = means.mean(0) / np.sqrt(means.var(2).mean(0) + 1)[:, None]
    motions = np.linalg.norm(np.gradient(template, axis=1), axis=0)
    bins = (
        ((maps[:, :-1] + maps[:, 1:]) / 2 / activity.width)
        .astype(np.int64)
        .clip(0, len(activity.distances) - 1)
    )
    distances = activity.distances[bins].mean(0)
    profile = distances / (distances.mean() + 1e-9) + 0.5 * motions / (motions.mean() + 1e-9)
    center = int(uniform_filter1d(profile, 3, mode="wrap").argmin())
    profile = np.roll(profile, -center)
    active = profile > profile.min() + PARAMETERS.rest_phase_tolerance * (
        np.quantile(profile, 0.9) - profile.min()
    )
    first, last = center - int(active[::-1].argmax()), center + int(active.argmax())
    drift = np.linalg.norm(template[:, (last - 2) % INNER_BINS] - template[:, (first + 1) % INNER_BINS])
    if 4 * (last - first) > INNER_BINS and drift > PARAMETERS.rest_phase_tolerance * np.linalg.norm(
        np.ptp(template, axis=1)
    ):
        # A long, steady ramp is no rest. Such a cycle starts at its largest step.
        first = last = int(np.linalg.norm(template - np.roll(template, 2, 1), axis=0).argmax()) - 1
    return first / INNER_BINS, last / INNER_BINS


def close_periodic_gaps(intervals: Floats, runs: Ints) -> Floats:
    """Extend sorted `intervals` to whole periods if they recur at a fixed period, with only short rests."""
    lengths, period = compute_lengths(intervals), np.median(np.diff(intervals.mean(1)))
    if not has_fixed_period(intervals) or period > PARAMETERS.max_period_ratio * np.median(lengths) + 6:
        return intervals
    gaps = np.minimum(
        intervals[1:, 0] - intervals[:-1, 1], period - lengths[:-1] + PARAMETERS.period_tolerance * period
    ).clip(0)
    stops = intervals[:, 1] + np.r_[gaps, max(period - lengths[-1], 0)]
    return clip_to_runs(np.column_stack([intervals[:, 0], stops]), runs)
