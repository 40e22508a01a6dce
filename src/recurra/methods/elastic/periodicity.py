"""Reduction of a shape that spans several periods of a running cycle to one period."""

import numpy as np

from recurra.arrays import Floats, Ints, group_indices
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.candidates import Candidate, ShapeScorer
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.warping import reparameterize_maps


def compute_autocorrelation(template: Floats) -> Floats:
    """Return the correlation of `template` with itself at each lag, up to four fifths of its bins."""
    bins = template.shape[1]
    centered = template - template.mean(1, keepdims=True)
    products = np.fft.irfft((np.abs(np.fft.rfft(centered, 2 * bins)) ** 2).sum(0))[: int(0.8 * bins)]
    energy = (centered**2).sum(0)
    return 2 * products / (energy.cumsum()[::-1] + energy[::-1].cumsum()[::-1] + 1e-9)[: len(products)]


def find_periods(template: Floats) -> list[float]:
    """Return the two shortest fractions of its length at which `template`'s autocorrelation peaks."""
    correlations = compute_autocorrelation(template)
    correlations[: np.argmax(correlations < 0.1) or len(correlations)] = 0
    threshold = np.maximum(PARAMETERS.min_period_correlation, 0.5 * correlations.max())
    neighbors = np.maximum(correlations[:-2], correlations[2:])
    peaks = np.flatnonzero(correlations[1:-1] > np.maximum(neighbors, threshold))[:2] + 1
    before, peak, after = (correlations[peaks + step] for step in (-1, 0, 1))
    lags = peaks + 0.5 * (before - after) / (before - 2 * peak + after)
    return [float(lag) / template.shape[1] for lag in lags]


def extract_period(scorer: ShapeScorer, candidate: Candidate, fraction: float) -> Candidate | None:
    """Return the central `fraction` of `candidate` as a candidate, with all its occurrences."""
    max_bins = candidate.length * fraction / scorer.signal.get_min_bin_width(candidate.channels)
    bins = int(max(PARAMETERS.min_bins, min(max_bins, max(32, candidate.bins * fraction))))
    maps = reparameterize_maps(candidate.core, 0.5 - fraction / 2, 0.5 + fraction / 2, max(2, bins // 12))
    if not (period := scorer.build_candidate(maps, candidate.channels, bins, prune=False)):
        return None
    extended = scorer.add_occurrences(period)
    return period if extended is period else scorer.add_occurrences(extended)


def split_periods(maps: Floats, template: Floats) -> Floats | None:
    """Return the (count, period_count + 1) boundaries of the periods in `maps`, if there are several."""
    correlations = compute_autocorrelation(template)
    for fraction in find_periods(template):
        count = round(1 / fraction)
        if count > 1 and correlations[round(fraction * template.shape[1])] > PARAMETERS.min_split_correlation:
            return interpolate_maps(maps, 0.5 + fraction * (np.arange(count + 1) - count / 2))
    return None


def is_running_cycle(whole: Candidate, period: Candidate, fraction: float) -> bool:
    """Return whether `period` continues beyond `whole`'s occurrences, unlike a burst of fixed length."""
    adjacent = np.mean(whole.intervals[1:, 0] - whole.intervals[:-1, 1] < 0.5 * whole.length) > 0.3
    return len(period) >= 1.7 * len(whole) and bool(adjacent or len(period) > 1.3 * len(whole) / fraction)


def has_fixed_period(intervals: Floats) -> bool:
    """Return whether four in five of the sorted `intervals` keep the period of those before them."""
    periods = np.diff(intervals.mean(1))
    is_kept = np.abs(np.diff(periods)) < 1.5 * PARAMETERS.period_tolerance * periods[1:] + 1
    return bool(is_kept.sum() >= 0.8 * len(is_kept) - 0.4)


def fit_grid(starts: Floats) -> tuple[float, float] | None:
    """Return the origin and the period of a regular grid on which most of the sorted `starts` lie, if any."""
    if len(starts) < 8 or (period := float(np.median(np.diff(starts)))) < 1:
        return None
    numbers, lag = np.r_[0, (np.diff(starts) / period).round().cumsum()], len(starts) // 2
    period = float(np.median((starts[lag:] - starts[:-lag]) / (numbers[lag:] - numbers[:-lag]).clip(1)))
    period = round(period) if abs(period - round(period)) * numbers[-1] < 0.5 else period
    origin = float(np.median(residuals := starts - numbers * period))
    is_regular = np.mean(np.abs(residuals - origin) < 0.02 * period + 0.5) >= PARAMETERS.min_phase_fraction
    return (round(origin) if period % 1 == 0 else origin, period) if is_regular else None


def snap_to_periods(intervals: Floats, runs: Ints) -> Floats:
    """Move each of `intervals` to the nearest period, in runs in which they follow each other on a grid."""
    snapped, centers = intervals.copy(), intervals.mean(1)
    for _, rows in group_indices(runs[:, 0].searchsorted(centers, "right")):
        grid = fit_grid(np.sort(intervals[rows, 0]))
        if grid and abs(np.median(np.diff(intervals[rows])) / grid[1] - 1) < PARAMETERS.period_tolerance:
            origin, period = grid
            snapped[rows] = origin + period * ((centers[rows, None] - origin) // period + np.arange(2))
    return snapped
