"""The rest state of a machine, and how active it is at each moment."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.sparse.csgraph import connected_components

from recurra.arrays import Floats, Ints
from recurra.kernels.intervals import find_true_runs
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal
from recurra.runtime.jit import exact_kernel

_MIN_BINS = 200
"""Statistics of a bin width need this many bins."""
_WINDOW_BINS = 8
"""Noise and rest are measured in windows of this many bins."""


@dataclass(frozen=True, eq=False)
class Activity:
    """The activity of some channels, in bins of `width` samples. Values are fractions of their range."""

    channels: Ints
    width: int
    distances: Floats
    """Of each bin from the rest level."""
    distance_noise: float
    """The typical distance at rest."""
    motions: Floats
    """The absolute change around each bin."""
    motion_noise: float
    cumulative_weights: Floats
    """Prefix sums of the weights in samples. A sample weighs up to 1 if active, and `rest_weight` at rest."""

    def sum_weights(self, intervals: Floats | Ints) -> Floats:
        """Return the number of active samples in each of the (count, 2) `intervals`."""
        return _sum_intervals(self.cumulative_weights, np.ascontiguousarray(intervals, float), self.width)

    def is_rest_threshold(self, threshold: float) -> bool:
        """Return whether the distances accumulate below `threshold`, as they do in a state of rest."""
        rest_count = np.count_nonzero(self.distances <= threshold)
        return bool(rest_count > 3 * (np.count_nonzero(self.distances < 2 * threshold) - rest_count))

    def has_rest_state(self) -> bool:
        peak = float(measure_peak(self.distances))
        return any(self.is_rest_threshold(peak / ratio) for ratio in (16, 32, 64, 128))

    def trim_rest(self, intervals: Floats) -> Floats:
        """Return `intervals` without the rest at their ends, which holds 1% of their activity."""
        bins = (intervals / self.width).astype(np.int64).clip(0, len(self.distances))
        totals = self.cumulative_weights[bins]
        edges = self.cumulative_weights.searchsorted(totals + np.diff(totals) * [0.005, -0.005]) + np.array(
            [-2, 1]
        )
        return (edges * float(self.width)).clip(intervals[:, :1], intervals[:, 1:])


@exact_kernel
def _sum_intervals(cumulative: Floats, intervals: Floats, width: int) -> Floats:
    """Return the increase of `cumulative`, which has a value every `width` samples, over each interval."""
    sums, bin_count = np.empty(len(intervals)), len(cumulative) - 1
    for row in range(len(intervals)):
        total = 0.0
        for side in range(2):
            position = min(max(intervals[row, side] / width, 0.0), float(bin_count))
            index = min(int(position), bin_count - 1)
            total = (
                cumulative[index] + (position - index) * (cumulative[index + 1] - cumulative[index]) - total
            )
        sums[row] = total
    return sums


def read_bin_means(signal: Signal, channels: Ints, width: int) -> Floats:
    """Return (channel_count, bin_count) means of `width` samples."""
    return np.diff(signal.sums[:, ::width][channels]) / width


def group_channels(signal: Signal) -> list[Ints]:
    """Partition the channels into groups that move at the same times on some time scale."""
    dependent, width = np.eye(len(signal.channels), dtype=bool), max(1, len(signal) // 50_000)
    if len(signal) < 10 * _MIN_BINS * signal.get_min_bin_width():  # Too short to show independence.
        return [signal.channels]
    while len(dependent) > 1 and len(signal) // width >= _MIN_BINS // 4:
        steps = np.diff(read_bin_means(signal, signal.channels, width))
        steps = np.tanh(steps / (3 * np.abs(steps).mean(1, keepdims=True) + 1e-9))
        threshold = max(PARAMETERS.min_channel_dependence, 6 / np.sqrt(steps.shape[1]))
        for motions in (np.abs(steps), steps):
            motions -= motions.mean(1, keepdims=True)
            motions /= np.linalg.norm(motions, axis=1, keepdims=True) + 1e-9
            dependent |= np.abs(np.einsum("it,jt->ij", motions, motions)) > threshold
        width *= 2
    group_count, labels = connected_components(dependent)
    return [np.flatnonzero(labels == label) for label in range(group_count)]


def measure_activity(signal: Signal, channels: Ints) -> Activity:
    """Measure `channels` at the smallest bin width at which their range stands out from their noise."""
    width = _choose_width(signal, channels)
    means = read_bin_means(signal, channels, width)
    ranges, noises = _measure_range_and_noise(means)
    quanta = signal.quanta[channels]  # A step of one is within the resolution of a sensor with many levels.
    noises = np.maximum(noises, quanta / 2 * (20 * quanta < ranges))
    scales = np.hypot(ranges, PARAMETERS.min_dynamic_range * noises) * np.sqrt(len(channels))
    values = means / scales[:, None]
    noise = float(np.linalg.norm(noises / scales))
    distances = _smooth_norm(values - _find_rest_level(values, noise)[:, None], 3)
    padded = np.pad(values, ((0, 0), (1, 1)), "edge")
    motions = _smooth_norm(padded[:, 2:] - padded[:, :-2], 5)
    motion_noise = max(1.4 * noise, 1e-6)
    weights = np.maximum(
        (_saturate(distances, noise) + _saturate(motions, motion_noise, 0.1)) / 2, PARAMETERS.rest_weight
    )
    return Activity(
        channels, width, distances, noise, motions, motion_noise, np.r_[0, weights.cumsum() * width]
    )


def measure_peak(values: Floats) -> Floats:
    """Return the maximum along the last axis, ignoring a few outliers."""
    rank = min(3 + values.shape[-1] // 1000, values.shape[-1])
    return np.partition(values, -rank)[..., -rank]


def _saturate(values: Floats, noise: float, factor: float = 1.0) -> Floats:
    threshold = max(
        PARAMETERS.rest_noise_factor * noise,
        factor * PARAMETERS.rest_tolerance * float(measure_peak(values)),
        1e-9,
    )
    powers = np.square(np.square(values / threshold))
    return ((powers - 0.1) / (1 + powers)).clip(0)


def _smooth_norm(values: Floats, bin_count: int) -> Floats:
    return np.sqrt(uniform_filter1d((values**2).sum(0), bin_count, mode="nearest").clip(0))


def _split_windows(values: Floats) -> Floats:
    """Return (channel_count, window_count, window_bins) for up to 4,000 evenly spaced windows.

    The longest quiet period is left out if it is long: a machine that is off is quieter than one at rest.
    """
    window_bins = min(_WINDOW_BINS, values.shape[1])
    windows = values[:, : values.shape[1] // window_bins * window_bins].reshape(len(values), -1, window_bins)
    windows = windows[:, :: 1 + windows.shape[1] // 4000]
    deviations = np.sqrt(windows.var(2).sum(0))
    quiet_runs = find_true_runs(deviations <= 4 * np.quantile(deviations, 0.1))
    start, stop = quiet_runs[np.diff(quiet_runs).argmax()]
    is_switched_off = 0.1 < (stop - start) / len(deviations) < 0.9
    return np.delete(windows, slice(start, stop), 1) if is_switched_off else windows


def _measure_range_and_noise(means: Floats) -> tuple[Floats, Floats]:
    """Return each channel's range, and its standard deviation in the quietest windows."""
    deviations = _split_windows(means).std(2)
    return measure_peak(means) + measure_peak(-means), 1.5 * np.quantile(deviations, 0.1, axis=1) + 1e-3


def _choose_width(signal: Signal, channels: Ints) -> int:
    width, dynamic_ranges = int(signal.get_min_bin_width(channels)), dict[int, float]()
    while not dynamic_ranges or len(signal) // width >= _MIN_BINS:
        ranges, noises = _measure_range_and_noise(read_bin_means(signal, channels, width))
        dynamic_ranges[width] = (ranges / noises).max()
        if dynamic_ranges[width] >= PARAMETERS.min_dynamic_range:
            break
        width *= 2
    return max(dynamic_ranges, key=dynamic_ranges.__getitem__)


def _find_rest_level(values: Floats, noise: float) -> Floats:
    """Return the level that most quiet windows share. A low level counts up to four times."""
    windows = _split_windows(values)
    deviations = np.sqrt(windows.var(2).sum(0))
    is_quiet = deviations <= max(1.5 * noise, PARAMETERS.rest_tolerance / 6, np.quantile(deviations, 0.1))
    run_lengths = np.diff(find_true_runs(is_quiet))[:, 0]
    step = 1 + is_quiet.sum() // 300
    levels, weights = windows.mean(2).T[is_quiet][::step], np.repeat(run_lengths**-0.5, run_lengths)[::step]
    squared_distances = ((levels[:, None] - levels) ** 2).sum(2)
    kernel = np.exp(-squared_distances / (noise**2 + PARAMETERS.rest_tolerance**2))
    heights = levels.sum(1) - levels.sum(1).min()
    best = (kernel @ weights * 4 ** (-heights / (heights.max() + PARAMETERS.rest_tolerance))).argmax()
    return np.median(levels[kernel[best] > 0.5], axis=0)
