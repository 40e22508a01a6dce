"""The contrast table: how much closer two bins are to each other than each is to its nearest neighbors."""

import math
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices, mark_covered
from recurra.kernels.intervals import find_true_runs
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.paths import FORBIDDEN, allocate_paths, fill_paths, find_best_ends
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.warping import read_spans
from recurra.runtime.jit import exact_kernel

MIN_TABLE_BINS, MAX_TABLE_BINS = PARAMETERS.loose_table_bins
MIN_GROUP_BINS, MAX_GROUP_BINS = PARAMETERS.loose_pattern_bins
STEP_PENALTY = PARAMETERS.loose_step_penalty
EXCLUSION_BINS = 4
"""Bins that are closer in time are trivial matches."""
_NORMALIZATION_BINS = MAX_GROUP_BINS + MIN_GROUP_BINS
"""Level and amplitude are relative to this many bins on each side."""
_CONTEXT_BINS = 6
"""Nearest neighbors are found for subsequences of this many bins."""


class Contrast(NamedTuple):
    """A row and a column for each free bin, and a forbidden one after each run of them."""

    scores: Floats
    """(bins, bins) float32 logarithms of the ratio of distances."""
    spread: float
    """The deviation of such a logarithm between unrelated bins."""
    starts: Floats
    """(bins,) the first sample of each."""
    width: float

    def to_samples(self, positions: Floats) -> Floats:
        """Positions in bins, as positions in samples."""
        bins = positions.astype(np.int64)
        return self.starts[bins] + (positions - bins) * self.width


def select_smooth_channels(signal: Signal) -> Ints:
    """Return the channels that are neither white noise, nor constant, nor a counter."""
    if len(signal) < MIN_TABLE_BINS * signal.get_min_bin_width():
        return signal.channels[:0]
    fine, coarse = (
        _measure_roughness(
            values := _read_means(signal, signal.channels, width), np.ones(values.shape[1], bool)
        )
        for width in (
            max(len(signal) / MAX_TABLE_BINS, signal.get_min_bin_width()),
            len(signal) / MIN_TABLE_BINS,
        )
    )
    return signal.channels[(fine < 0.9) & (coarse > 0.1)] if len(fine) > 1 else signal.channels


def find_bin_width(signal: Signal, channels: Ints, excluded: Mask) -> float | None:
    """Return the widest bins that resolve the samples not `excluded`, if their number is within the limits.

    A random walk has no such width, being equally smooth at all; nor has white noise.
    """
    free_count = len(signal) - np.count_nonzero(excluded)
    widest, narrowest = (
        free_count / MIN_TABLE_BINS,
        max(free_count / MAX_TABLE_BINS, signal.get_min_bin_width()),
    )
    probes = np.linspace(0, len(signal) - 1, min(len(signal), 4999)).astype(np.int64)
    variances = _clip_outliers((signal.sums[:, probes + 1] - signal.sums[:, probes])[channels]).var(1) + 1e-9
    roughness = {}
    for width in widest / 1.1 ** np.arange(math.log(max(widest / narrowest, 1), 1.1)):
        values, free = _read_means(signal, channels, width), _classify_bins(signal, excluded, width)[1]
        # Bins in which the signal averages out hold only aliasing.
        is_resolved = np.mean(values.var(1) / variances) > 0.25
        if is_resolved and np.count_nonzero(free) > 0.6 * MIN_TABLE_BINS:
            roughness[width] = _measure_roughness(values, free).mean()
            if roughness[width] < PARAMETERS.loose_roughness[0]:
                return width if len(roughness) > 1 else None
    best = min(roughness, key=roughness.__getitem__, default=None)
    return best if best and roughness[best] < PARAMETERS.loose_roughness[1] else None


def _measure_roughness(values: Floats, free: Mask) -> Floats:
    """Return each channel's mean step, as a fraction of the difference between unrelated values."""
    near, *far = (
        np.abs(values[:, lag:] - values[:, :-lag])[:, free[lag:] & free[:-lag]] for lag in (1, 8, 13, 21)
    )
    return (near.mean(1) + 1e-9) / (np.hstack(far).mean(1) + 1e-9)


def compute_contrast(signal: Signal, channels: Ints, excluded: Mask, width: float) -> Contrast | None:
    """Return the table of the samples that are not `excluded`; None if too few bins are free."""
    is_valid, free = _classify_bins(signal, excluded, width)
    if np.count_nonzero(free) < MIN_TABLE_BINS / 2:
        return None
    kept = np.flatnonzero(free | np.r_[False, free[:-1]])
    closed, bins = ~free[kept], np.arange(len(kept))
    # Similar subsequences seldom have the same phase on the grid, so it is also read with two offsets.
    readings = [
        _compute_features(_read_means(signal, channels, width, shift), is_valid, kept)
        for shift in (0, -1 / 3, 1 / 3)
    ]
    distances = _compute_distances(np.array(readings, np.float32))
    scores = -np.log((distances + distances.T) / 2 + np.float32(PARAMETERS.loose_distance_floor))
    inner = scores[~closed][:, ~closed]
    spread = math.sqrt(max(inner.var(dtype=float) - 2 * inner.mean(0, dtype=float).var(), 1e-4))
    for shift in range(1 - EXCLUSION_BINS, EXCLUSION_BINS):
        scores[bins, (bins + shift).clip(0, len(kept) - 1)] = FORBIDDEN
    scores[closed], scores[:, closed] = FORBIDDEN, FORBIDDEN
    neighbor_scores = _compute_neighbor_scores(scores, 3 + len(kept) // 400) / 2
    return Contrast(scores - neighbor_scores - neighbor_scores[:, None], spread, kept * width, width)


def _read_means(signal: Signal, channels: Ints, width: float, shift: float = 0.0) -> Floats:
    """(channels, bins) for bins that start `shift` widths late."""
    values = np.empty((1, len(channels), int(len(signal) / width)))
    read_spans(signal.sums, channels, width * (shift + np.array([[0.0, values.shape[2]]])), values)
    return _clip_outliers(values[0])


def _clip_outliers(values: Floats) -> Floats:
    """Clip isolated outliers, which would determine the scale."""
    low, high = np.partition(values, (4, -5), axis=1)[:, [4, -5]].T[..., None]
    return values.clip(low - (high - low) / 2, high + (high - low) / 2)


def _classify_bins(signal: Signal, excluded: Mask, width: float) -> tuple[Mask, Mask]:
    """Return whether each bin lies within one run, and whether it is in a long enough free interval too."""
    starts = np.arange(int(len(signal) / width)) * width
    low, high = signal.runs[find_segment_indices(signal.runs[:, 0], starts)].T
    is_valid = (low <= starts) & ((starts + width < high) | (high == len(signal)))
    stretches = find_true_runs(is_valid & ~excluded[(starts + width / 2).astype(np.int64)])
    return is_valid, mark_covered(stretches[np.diff(stretches)[:, 0] >= MIN_GROUP_BINS], len(starts))


def _compute_features(values: Floats, is_valid: Mask, kept: Ints) -> Floats:
    """Return (2 * channels, kept) locally normalized levels and slopes, with a total variance of 1."""
    deviations = values[:, is_valid].std(1, keepdims=True).clip(1e-9)
    features = np.zeros((2, *values.shape))
    for start, stop in find_true_runs(is_valid).tolist():
        if stop - start > 1:
            run = values[:, start:stop] - values[:, start : start + 1]
            run = (run - [_smooth_row(row) for row in run]) / deviations
            run /= np.sqrt(_smooth_row((run**2).mean(0)) + 0.05)
            features[:, :, start:stop] = run, np.gradient(run, axis=1)
    features = np.sign(features[..., kept]) * np.abs(features[..., kept]) ** PARAMETERS.loose_exponent
    levels, slopes = (part / max(math.sqrt(part.var(1).sum()), 1e-9) for part in features)
    return np.concatenate([levels, PARAMETERS.loose_slope_weight * slopes]) / math.hypot(
        1, PARAMETERS.loose_slope_weight
    )


def _smooth_row(row: Floats) -> Floats:
    weights, inner = (
        np.bartlett(2 * _NORMALIZATION_BINS + 1),
        slice(_NORMALIZATION_BINS, -_NORMALIZATION_BINS),
    )
    return np.convolve(row, weights)[inner] / np.convolve(np.ones(len(row)), weights)[inner]


@exact_kernel
def _compute_distances(readings: Floats) -> Floats:
    """Return the distance from each bin of the first reading to the nearest reading of each other bin."""
    count = readings.shape[2]
    out, sums = np.full((count, count), np.inf, np.float32), np.empty(count, np.float32)
    for i in range(count):
        for r in range(len(readings)):
            sums[:] = 0.0
            for c in range(readings.shape[1]):
                value = readings[0, c, i]
                for j in range(count):
                    sums[j] += (readings[r, c, j] - value) ** 2
            for j in range(count):
                out[i, j] = min(out[i, j], np.sqrt(sums[j]))
    return out


@exact_kernel
def _compute_neighbor_scores(scores: Floats, rank: int) -> Floats:
    """Return, for each row, the mean score along its nearest neighbors number `rank + 1` and `rank + 2`."""
    count = len(scores)
    paths, spans = allocate_paths(_CONTEXT_BINS, count), np.empty((rank + 2, 2), np.int64)
    totals, sums, weights = np.empty(rank + 2), np.zeros(count, np.float32), np.zeros(count, np.float32)
    for row in range(count - _CONTEXT_BINS + 1):
        fill_paths(scores[row : row + _CONTEXT_BINS], STEP_PENALTY, paths)
        found = find_best_ends(paths, _CONTEXT_BINS - 1, FORBIDDEN / 4, spans, totals, 0)
        for i in range(row, row + _CONTEXT_BINS * (found > 1)):
            sums[i] += (totals[found - 1] + totals[found - 2]) / (2 * _CONTEXT_BINS)
            weights[i] += 1
    for i in range(count):
        sums[i] = sums[i] / weights[i] if weights[i] else -FORBIDDEN
    return sums
