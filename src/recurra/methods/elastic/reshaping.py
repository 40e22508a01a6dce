"""Optimization of a shape's channels, resolution and boundaries, on a sample of its occurrences."""

import math

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.candidates import Candidate, ShapeScorer, compute_mean_length
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.pyramid import BINS
from recurra.methods.elastic.warping import reparameterize_maps
from recurra.runtime.jit import exact_kernel

MIN_BINS, MAX_BINS = PARAMETERS.min_bins, PARAMETERS.max_bins
_MIN_SEGMENT_BINS = 5
"""The minimum number of bins of a segment, and of an extent before it is resampled more finely."""


def reshape_candidate(
    scorer: ShapeScorer, candidate: Candidate, min_length: float, max_length: float
) -> Candidate | None:
    """Return `candidate` with the channels, resolution and boundaries that score best on its core."""
    channels, maps, bins = select_channels(scorer, candidate), candidate.core, candidate.bins
    maps, bins = _optimize_resolution(scorer, maps, channels, bins)
    bounds, start, stop = _compute_bounds(candidate), 0.0, 1.0
    for _ in range(6):
        maps, bins, a, b, open_ended = _optimize_boundaries(
            scorer, maps, channels, bins, bounds, min_length, max_length
        )
        start, stop = start + a * (stop - start), start + b * (stop - start)
        if not open_ended:
            break
    if len(maps) < len(candidate):
        if not (core := scorer.build_candidate(maps, channels, bins, prune=False)):
            return None
        maps = reparameterize_maps(candidate.maps, start, stop, core.segments)
        scorer.align_to_model(maps, core, 0.0)
    return scorer.build_candidate(maps, channels, bins)


def select_channels(scorer: ShapeScorer, candidate: Candidate) -> Ints:
    """Return the channels whose own gain exceeds the cost of their index."""
    channels = scorer.signal.channels
    if len(channels) == 1:
        return channels
    fits, _ = scorer.align_to_mean(candidate.core, channels, candidate.bins, candidate.bins)
    gains = fits.gains.sum(0) - fits.gains.mean(0)
    return channels[gains >= min(math.log(len(channels)), gains.max())]


def _optimize_resolution(scorer: ShapeScorer, maps: Floats, channels: Ints, bins: int) -> tuple[Floats, int]:
    """Climb to the best number of bins, and then of segments."""
    max_count = int(
        min(
            max(0.9 * compute_mean_length(maps) / scorer.signal.get_min_bin_width(channels), MIN_BINS),
            MAX_BINS,
        )
    )

    def clamp_size(bins: float, segments: float) -> tuple[int, int]:
        bins = min(max(round(bins), MIN_BINS), max_count)
        return bins, min(max(round(segments), 1), bins // _MIN_SEGMENT_BINS)

    def score_size(maps: Floats, bins: int, segments: int) -> tuple[float, Floats]:
        maps = reparameterize_maps(maps, 0.0, 1.0, segments)
        fits, _ = scorer.align_to_mean(maps, channels, bins, max(BINS, bins // 2))
        return float(fits.gains.sum() - fits.costs.sum()) - len(maps) * math.log(bins), maps

    size = clamp_size(bins, maps.shape[1] - 1)
    best, maps = score_size(maps, *size)
    for moves in (((1.6, 1), (1 / 1.6, 1)), ((1, 1 / 1.8), (1, 1.8))):
        before = size
        for bin_factor, segment_factor in moves:
            while (step := clamp_size(size[0] * bin_factor, size[1] * segment_factor)) != size:
                score, moved = score_size(maps, *step)
                if score <= best:
                    break
                size, best, maps = step, score, moved
            if size != before:
                break
    return maps, size[0]


def _compute_bounds(candidate: Candidate) -> Floats:
    """Return (core size, 2) the limits of each core occurrence: half-way to the next on either side."""
    intervals = candidate.intervals
    borders = np.concatenate([[-np.inf], (intervals[:-1, 1] + intervals[1:, 0]) / 2, [np.inf]])
    rows = intervals[:, 0].searchsorted(candidate.core[:, 0], "right") - 1
    return np.column_stack([borders[rows], borders[rows + 1]])


def _optimize_boundaries(
    scorer: ShapeScorer,
    maps: Floats,
    channels: Ints,
    bins: int,
    bounds: Floats,
    min_length: float,
    max_length: float,
) -> tuple[Floats, int, float, float, bool]:
    """Extend both ends, and keep the range of bins that saves most.

    Returns the new maps and bins, their extent as fractions of the old one, and whether to extend again.
    """
    extra, segments, width = max(6, bins // 2), maps.shape[1] - 1, compute_mean_length(maps) / bins
    wide = bins + 2 * extra
    maps = reparameterize_maps(maps, -extra / bins, 1 + extra / bins, round(max(segments, 3) * wide / bins))
    fits, _ = scorer.align_to_mean(maps, channels, wide, max(BINS * wide // bins, wide // 4), extra)
    min_count = min(max(_MIN_SEGMENT_BINS, math.ceil(min_length / width)), wide)
    max_count = max(min_count, int(max_length / width))
    knot_cost = float(fits.costs.mean()) / wide
    first, stop = _find_best_extent(fits.profiles, knot_cost, maps, bounds, min_count, max_count)
    size = stop - first
    maps = reparameterize_maps(
        maps, first / wide, stop / wide, min(max(1, round(segments * size / bins)), MAX_BINS // 8)
    )
    open_ended = size < 0.7 * MIN_BINS or (size < max_count and min(first, wide - stop) < extra / 2)
    return (
        maps,
        min(max(size, MIN_BINS), MAX_BINS),
        (first - extra) / bins,
        (stop - extra) / bins,
        open_ended,
    )


@exact_kernel
def _find_best_extent(
    profiles: Floats, knot_cost: float, maps: Floats, bounds: Floats, min_count: int, max_count: int
) -> tuple[int, int]:
    """Return the range of `min_count` to `max_count` bins that saves most within the maps' `bounds`."""
    bins = profiles.shape[1]
    sums = np.zeros(bins)
    for t in range(bins):
        sums[t] = sums[t - 1] if t else 0.0
        for i in range(len(maps)):
            position = maps[i, 0] + (maps[i, -1] - maps[i, 0]) * (t + 0.5) / bins
            sums[t] += profiles[i, t] - knot_cost if bounds[i, 0] < position < bounds[i, 1] else -0.2
    # A bin's evidence is in the step that leads to it, so the first of a run adds none.
    first, last = find_best_run(sums, min_count - 1, max_count - 1)
    return first, last + 1


@exact_kernel
def find_best_run(sums: Floats, min_count: int, max_count: int) -> tuple[int, int]:
    """The two indices, `min_count` to `max_count` apart, between which the sums rise most."""
    best, first, last = -np.inf, 0, len(sums) - 1
    for a in range(len(sums) - min_count):
        for b in range(a + min_count, min(a + max_count + 1, len(sums))):
            if sums[b] - sums[a] > best:
                best, first, last = sums[b] - sums[a], a, b
    return first, last
