"""Find the activity that regular patterns leave, and align it with the nearest of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices, mark_covered, rank_within_groups
from recurra.catalogue import find_active_samples
from recurra.data.series import Series
from recurra.kernels.intervals import find_true_runs
from recurra.outliers.profiles import POINT_COUNT
from recurra.outliers.variants import correlate_curves, get_pattern_columns, resample_template
from recurra.results.patterns import Pattern

UNMATCHED = -1
"""The pattern index of an interval that matches no pattern."""
_MIN_PRESENT_FRACTION = 0.7
"""An alignment has at least this fraction of the template within one valid segment."""
_END_TOLERANCE, _MIN_COMPLETE_FRACTION, _MAX_SHORT_SEGMENT_LENGTH = 0.04, 0.85, 2.5
"""In template lengths."""
_MAX_PAUSE, _MIN_RUNNING_FRACTION = 0.15, 0.9
_MAX_RIGID_WARP = 1.0
"""In samples."""
_BATCH_SIZE = 256


class Alignments(NamedTuple):
    """For each interval, the uniformly stretched window that correlates best with a regular pattern."""

    pattern_indices: Ints
    windows: Floats
    """(count, 2) on the grid. A window may extend beyond its interval, and beyond its valid segment."""
    correlations: Floats


def get_dominant_index(patterns: Mapping[int, Pattern]) -> int:
    """Return the index of the pattern whose stored occurrences fill the most time."""
    return max(patterns, key=lambda index: len(patterns[index]) * len(patterns[index].template))


def find_unmatched_intervals(series: Series, regular: Mapping[int, Pattern], covered: Ints) -> Ints:
    """Return the active intervals outside the (k, 2) `covered` ones, cut to about the length of a cycle.

    An interval beside a gap is omitted if it may be a truncated occurrence.
    """
    from scipy.ndimage import minimum_filter1d

    patterns = list(regular.values())
    lengths = [len(pattern.template) for pattern in patterns]
    runs = find_true_runs(series.valid & ~mark_covered(covered, len(series)))
    is_free = mark_covered(runs[2 * np.diff(runs)[:, 0] >= min(lengths)], len(series))
    templates = [(pattern.template, pattern.channels) for pattern in patterns]
    # Each free run is filtered alone, so that a rest does not inherit the activity of the cycles beside it.
    is_active = find_active_samples(replace(series, valid=is_free), templates)
    # A moving range extends activity by half its window at each end, most of which is removed here.
    is_active = minimum_filter1d(is_active | ~is_free, max(3 * min(lengths) // 4, 1)) & is_free
    # Among cycles that otherwise follow each other at once, a pause of about one cycle is a stalled cycle.
    cycle_length = len(regular[get_dominant_index(regular)].template)
    is_cycle = np.r_[False, series.valid, False][runs + np.arange(2)].all(1)
    is_cycle &= all(map(is_running_cycle, patterns))
    is_cycle &= np.abs(np.diff(runs)[:, 0] - cycle_length) <= cycle_length / 2
    runs = find_true_runs(is_active | mark_covered(runs[is_cycle], len(series)))
    segments = series.valid_segments[find_segment_indices(series.valid_segments[:, 0], runs[:, 0])]
    run_lengths, margins = np.diff(runs)[:, 0], np.abs(runs - segments)
    is_whole_segment = margins.sum(1) < min(lengths) / 4
    is_truncated = (margins.min(1) < min(lengths) / 4) & (run_lengths < 1.25 * max(lengths))
    is_kept = np.where(
        is_whole_segment,
        run_lengths >= _MIN_PRESENT_FRACTION * min(lengths),
        ~is_truncated & (2 * run_lengths >= min(lengths)),
    )
    runs, run_lengths = runs[is_kept], run_lengths[is_kept]
    counts = (run_lengths / cycle_length + 0.25).astype(np.int64).clip(1)
    fractions = (rank_within_groups(counts)[:, None] + np.arange(2)) / counts.repeat(counts)[:, None]
    return (
        (runs[:, :1].repeat(counts, 0) + fractions * run_lengths.repeat(counts)[:, None]).round().astype(int)
    )


def is_running_cycle(pattern: Pattern) -> bool:
    """Return whether most of the stored occurrences are followed at once by the next."""
    pauses = np.abs(pattern.maps[1:, 0] - pattern.maps[:-1, -1]) / pattern.durations[1:]
    return bool((pauses < _MAX_PAUSE).sum() > _MIN_RUNNING_FRACTION * len(pattern))


def snap_rigid_maps(pattern: Pattern, maps: Floats) -> Floats:
    """Return the grid `maps`, unwarped where they nearly are, if a clock drives the cycles of `pattern`.

    A warp of under a sample would blur such a cycle's edges, and absorb a fault that delays one.
    """
    if not len(pattern) or not is_running_cycle(pattern):
        return maps
    low, median, high = np.quantile(pattern.durations / (pattern.step or 1.0), [0.25, 0.5, 0.75])
    if high - low > _MAX_RIGID_WARP:
        return maps
    offsets = np.linspace(0, median.round(), maps.shape[1])
    rigid = np.median(maps - offsets, axis=1, keepdims=True).round() + offsets
    return np.where(np.abs(maps - rigid).mean(1, keepdims=True) <= _MAX_RIGID_WARP, rigid, maps)


def find_truncated_occurrences(series: Series, pattern: Pattern, spans: Floats) -> Mask:
    """Return which occurrences, at the (k, 2) `spans`, a gap or a recording's end has cut short.

    The matcher warps such a part to fit the whole template, and it would then look like a fault. Any
    occurrence that touches one end of a long valid segment counts. A short segment may begin with its cycle,
    so there the occurrence must also be short, or fit best as a window that extends beyond that end. The
    same holds at the start of any segment, if most stored occurrences are at the start of their recording.
    """
    length = len(pattern.template)
    segments = series.valid_segments[find_segment_indices(series.valid_segments[:, 0], spans.mean(1))]
    tolerance = 1 + _END_TOLERANCE * length
    is_truncated = (np.abs(spans - segments) <= tolerance).sum(1) == 1
    spans, segments = spans[is_truncated], segments[is_truncated]
    windows = align_intervals(series, {0: pattern}, spans).windows
    overhangs = np.maximum(segments[:, 0] - windows[:, 0], windows[:, 1] - segments[:, 1])
    is_in_long_segment = np.diff(segments)[:, 0] > _MAX_SHORT_SEGMENT_LENGTH * length
    if 2 * np.count_nonzero(pattern.maps[:, 0] <= tolerance * (pattern.step or 1.0)) > len(pattern):
        is_in_long_segment &= spans[:, 0] - segments[:, 0] > tolerance
    is_short = np.diff(spans)[:, 0] < _MIN_COMPLETE_FRACTION * length
    is_truncated[is_truncated] = (
        is_in_long_segment | is_short | (overhangs >= max(_END_TOLERANCE * length, 1))
    )
    return is_truncated


def align_intervals(series: Series, patterns: Mapping[int, Pattern], intervals: Floats) -> Alignments:
    """Align each of the (k, 2) `intervals` with one of `patterns`, which are by index.

    A window has the template's length or the interval's, and its centre lies in the interval. The choice of
    the pattern is penalised for the ratio of these lengths.
    """
    count, lengths = len(intervals), np.diff(intervals)[:, 0]
    best = Alignments(np.full(count, next(iter(patterns))), intervals.astype(float), np.full(count, -1.0))
    best_qualities = np.full(count, -np.inf)
    for index, pattern in patterns.items():
        penalties = np.abs(np.log(lengths.clip(1) / len(pattern.template))) / 2
        for window_lengths in (np.full(count, len(pattern.template)), lengths):
            candidates = np.flatnonzero(1 - penalties > best_qualities)
            for start in range(0, len(candidates), _BATCH_SIZE):
                rows = candidates[start : start + _BATCH_SIZE]
                windows, correlations = _search_windows(
                    series, pattern, intervals[rows], window_lengths[rows]
                )
                is_better = correlations - penalties[rows] > best_qualities[rows]
                rows = rows[is_better]
                best.pattern_indices[rows], best.windows[rows] = index, windows[is_better]
                best.correlations[rows] = correlations[is_better]
                best_qualities[rows] = correlations[is_better] - penalties[rows]
    return best


def _search_windows(
    series: Series, pattern: Pattern, intervals: Floats, lengths: Floats
) -> tuple[Floats, Floats]:
    """Return the best window of `lengths` for each interval, and its correlation: coarse, then refined."""
    columns, rows = get_pattern_columns(pattern), np.arange(len(intervals))
    curve = resample_template(pattern, columns)
    segments = series.valid_segments[find_segment_indices(series.valid_segments[:, 0], intervals.mean(1))]
    starts, radii = intervals.mean(1) - lengths / 2, np.diff(intervals)[:, 0] / 2
    offsets = lengths[:, None, None] * (np.arange(POINT_COUNT) + 0.5) / POINT_COUNT
    for shift_count in (12, 4, 4):
        candidates = (starts[:, None] + radii[:, None] * np.linspace(-1, 1, 2 * shift_count + 1)).round()
        samples = (candidates[..., None] + offsets).astype(np.int64)
        is_present = (samples >= segments[:, :1, None]) & (samples < segments[:, 1:, None])
        values = series.values[samples.clip(0, len(series) - 1)[..., None], columns]
        correlations = correlate_curves(values, curve, is_present)
        correlations[is_present.mean(2) < _MIN_PRESENT_FRACTION] = -1.0
        choices = correlations.argmax(1)
        starts, radii = candidates[rows, choices], radii / shift_count
    return np.column_stack([starts, starts + lengths]), correlations[rows, choices]
