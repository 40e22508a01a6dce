"""Kernels that turn the bin means of intervals, of shape (count, channel_count, bin_count), into outlines."""

import math

import numpy as np

from recurra.arrays import Floats
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.runtime.jit import exact_kernel

FINE_BINS = 4
"""The noise of a channel is measured within groups of this many bins."""
_HOLD_WEIGHT = PARAMETERS.hold_weight


@exact_kernel
def measure_scales(means: Floats, scales: Floats) -> None:
    """Fill `scales` with the root of each channel's variance within an interval plus four times its noise."""
    count, channel_count, bin_count = means.shape
    for channel in range(channel_count):
        total = 0.0
        for row in range(count):
            sum_all = squares = group_squares = 0.0
            for start in range(0, bin_count, FINE_BINS):
                group_sum = 0.0
                for index in range(start, start + FINE_BINS):
                    value = means[row, channel, index] - means[row, channel, 0]
                    group_sum += value
                    squares += value * value
                sum_all += group_sum
                group_squares += group_sum * group_sum / FINE_BINS
            total += squares - sum_all * sum_all / bin_count + 4 * (squares - group_squares)
        scales[channel] = math.sqrt(max(total, 0.0) / (count * bin_count) + 1)


@exact_kernel
def smooth_bins(means: Floats, scales: Floats, smoothed: Floats) -> None:
    """Fill `smoothed`, which has two bins fewer, with `means` filtered by (1, 2, 1) / 4 and over `scales`."""
    for row in range(len(means)):
        for channel in range(len(scales)):
            values, factor = means[row, channel], 0.25 / scales[channel]
            for index in range(smoothed.shape[2]):
                smoothed[row, channel, index] = factor * (
                    values[index] + 2 * values[index + 1] + values[index + 2]
                )


@exact_kernel
def normalize_outlines(bins: Floats, shapes: Floats, levels: Floats, amplitudes: Floats) -> None:
    """Fill the float32 `shapes` with `bins`, less their `levels` and over their `amplitudes`.

    Bins count by their motion, so the duration of a hold hardly changes the level or the amplitude.
    """
    count, channel_count, bin_count = bins.shape
    weights = np.empty(bin_count)
    for row in range(count):
        total_motion = 0.0
        for index in range(bin_count):
            before, after, squares = max(index - 1, 0), min(index + 1, bin_count - 1), 0.0
            for channel in range(channel_count):
                squares += (bins[row, channel, after] - bins[row, channel, before]) ** 2
            weights[index] = math.sqrt(squares) / (after - before)
            total_motion += weights[index]
        floor, variance = _HOLD_WEIGHT * total_motion / bin_count + 1e-12, 1e-12
        for index in range(bin_count):
            weights[index] = (weights[index] + floor) / (total_motion + bin_count * floor)
        for channel in range(channel_count):
            level = 0.0
            for index in range(bin_count):
                level += weights[index] * bins[row, channel, index]
            for index in range(bin_count):
                variance += weights[index] * (bins[row, channel, index] - level) ** 2
            levels[row, channel] = level
        amplitudes[row] = amplitude = math.sqrt(variance)
        for channel in range(channel_count):
            for index in range(bin_count):
                shapes[row, channel, index] = (bins[row, channel, index] - levels[row, channel]) / amplitude
