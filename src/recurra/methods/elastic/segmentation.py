"""Segmentations of a signal into events from rest to rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from recurra.arrays import Floats, Ints, find_segment_indices
from recurra.kernels.intervals import find_true_runs
from recurra.methods.elastic.activity import Activity, measure_activity, measure_peak
from recurra.methods.elastic.intervals import compute_lengths
from recurra.methods.elastic.outlines import spread_indices
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal


class Segmentation(NamedTuple):
    channels: Ints
    """Those whose activity defines it."""
    intervals: Floats


def list_segmentations(signal: Signal, activity: Activity) -> list[Segmentation]:
    """Return the segmentations of a group of channels, and those of up to four of its single channels."""
    channels = activity.channels[spread_indices(len(activity.channels), 4 * (len(activity.channels) > 1))]
    activities = [activity, *(measure_activity(signal, channel[None]) for channel in channels)]
    segmentations = [
        Segmentation(each.channels, intervals)
        for each in activities
        for intervals in generate_segmentations(each, signal.runs, each is activity)
    ]
    # A logger may record one cycle in each file, or pause once in each cycle.
    runs = signal.runs[compute_lengths(signal.runs) >= PARAMETERS.min_event_length]
    return segmentations + [Segmentation(activity.channels, runs.astype(float))] * (len(runs) > 2)


def generate_segmentations(activity: Activity, runs: Ints, with_envelopes: bool) -> list[Floats]:
    """Return distinct sets of (count, 2) intervals in samples, for several thresholds and gap lengths.

    An event is an excursion from the rest level or, since that level may drift, a period of motion.
    """
    segmentations: dict[tuple[int, int], Floats] = {}
    profiles = [(activity.distances, activity.distance_noise), (activity.motions, activity.motion_noise)]
    for bin_count in (8, 32) * with_envelopes:
        envelope = uniform_filter1d(activity.distances, bin_count)
        profiles.append((envelope, max(float(np.quantile(envelope, 0.02)) / 1.3, activity.distance_noise)))
    for index, (values, noise) in enumerate(profiles):
        for threshold in _list_thresholds(values, noise):
            for bins in close_gaps(find_excursions(values, threshold)):
                intervals = clip_to_runs(bins * float(activity.width), runs)
                intervals = activity.trim_rest(intervals) if index > 1 else intervals
                lengths = compute_lengths(intervals)
                valid = lengths >= PARAMETERS.min_event_length
                if valid.sum() > 1:
                    key = int(valid.sum()), round(8 * np.log(lengths[valid].sum()))
                    segmentations.setdefault(key, intervals[valid])
    return list(segmentations.values())


def _list_thresholds(values: Floats, noise: float) -> Floats:
    """Return thresholds from just above `noise` to half of the peak, at ratios of about 1.7."""
    peak = float(measure_peak(values))
    lowest = max(1.6 * noise, PARAMETERS.rest_tolerance * peak / 8)
    return (
        np.geomspace(lowest, peak / 2, 1 + int(np.log(peak / 2 / lowest) / 0.5))
        if 0 < lowest < peak / 2
        else np.empty(0)
    )


def find_excursions(values: Floats, threshold: float) -> Ints:
    """Return the runs above `threshold` that reach 1.5 times it."""
    excursions = find_true_runs(values > threshold)
    return (
        excursions[np.maximum.reduceat(values, excursions[:, 0]) > 1.5 * threshold]
        if len(excursions)
        else excursions
    )


def close_gaps(excursions: Ints) -> Iterator[Ints]:
    """Yield `excursions` joined across short gaps, for the three clearest breaks between gap lengths."""
    if len(excursions) < 2:
        return
    gaps = excursions[1:, 0] - excursions[:-1, 1]
    max_gaps = np.r_[0, np.sort(gaps)]
    # A break between frequent gap lengths is narrow by chance, so its width counts by the gaps above it.
    clarities = np.diff(np.log(max_gaps + 2)) * np.sqrt(np.arange(len(gaps), 0, -1))
    for max_gap in sorted({0, *max_gaps[np.argsort(-clarities, kind="stable")[:3]].tolist()}):
        cuts = np.flatnonzero(gaps > max_gap)
        yield np.column_stack([excursions[np.r_[0, cuts + 1], 0], excursions[np.r_[cuts, -1], 1]])


def find_transitions(activity: Activity, runs: Ints) -> tuple[Floats, Floats]:
    """Return the intervals in samples in which excursions leave rest, and those in which they return to it.

    A transition ends where the distance from rest, over the square root of the time taken, is largest.
    """
    distances = activity.distances
    threshold = max(
        PARAMETERS.rest_noise_factor * activity.distance_noise,
        PARAMETERS.rest_tolerance * float(measure_peak(distances)) / 2,
    )
    min_distance = PARAMETERS.rest_phase_tolerance * measure_peak(distances)
    departures, returns = [], []
    for start, stop in find_excursions(distances, threshold).tolist():
        if (half := (stop - start) // 2) >= PARAMETERS.min_event_length:
            weights = 1 / np.sqrt(np.arange(half) + PARAMETERS.min_event_length)
            first_knee = start + (distances[start : start + half] * weights).argmax()
            last_knee = stop - 1 - (distances[stop - half : stop][::-1] * weights).argmax()
            departures += [(start - 1, first_knee + 1)] if distances[first_knee] > min_distance else []
            returns += [(last_knee, stop + 1)] if distances[last_knee] > min_distance else []
    first, second = (np.reshape(bins, (-1, 2)) * float(activity.width) for bins in (departures, returns))
    return clip_to_runs(first, runs), clip_to_runs(second, runs)


def clip_to_runs(intervals: Floats, runs: Ints) -> Floats:
    """Clip each interval to the run of valid samples that holds its center."""
    bounds = runs[find_segment_indices(runs[:, 0], intervals.mean(1))]
    return intervals.clip(bounds[:, :1], bounds[:, 1:])
