"""Sliding windows of one length: their means and norms, and the exact distance between two of them.

As in STUMPY, a window is flat when all its samples are equal. Z-normalised it is all zeros, so two flat
windows are at distance 0, and a flat and a varying one at the root of the length. With several
channels, squared distances are averaged.
"""

import math
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.intervals import find_valid_windows
from recurra.runtime.jit import exact_kernel, kernel


class Windows(NamedTuple):
    """Every window of a series. Channels come first, so that kernels read along contiguous rows."""

    values: Floats
    """(channels, samples), finite."""
    offsets: Floats
    """(channels, windows) the first sample less the mean; unlike the mean, it is precise at any offset."""
    norms: Floats
    """(channels, windows) the norm of the centred window, exactly 0 if it is flat."""
    usable: Mask
    """(windows,) False for a window that is at infinity from all others."""
    length: int


def describe_windows(values: Floats, valid: Mask, length: int) -> Windows:
    """Describe the windows of finite `values` (samples, channels); those not wholly `valid` are unusable."""
    rows = np.array(values.T, np.float64, order="C")
    shape = len(rows), max(0, len(values) - length + 1)
    offsets, norms = np.empty(shape), np.empty(shape)
    for channel in range(len(rows)):
        _compute_moments(rows[channel], length, offsets[channel], norms[channel])
    return Windows(rows, offsets, norms, find_valid_windows(valid, length), length)


@exact_kernel
def _compute_moments(x: Floats, length: int, offsets: Floats, norms: Floats) -> None:
    """Sum outwards from a pivot that `length` windows share, so that a spike affects no other window."""
    for first in range(0, len(offsets), length):
        pivot = first + length - 1
        total = squares = 0.0
        for i in range(pivot, first - 1, -1):
            step = x[i] - x[pivot]
            total, squares = total + step, squares + step * step
            if i < len(offsets):
                offsets[i], norms[i] = total, squares
        total = squares = 0.0
        for i in range(first, min(first + length, len(offsets))):
            step = x[i + length - 1] - x[pivot]
            total, squares = total + step, squares + step * step
            mean = (offsets[i] + total) / length
            offsets[i] = x[i] - x[pivot] - mean
            norms[i] = np.sqrt(max(0.0, norms[i] + squares - length * mean * mean))


@exact_kernel
def compute_exact_distances(a: Windows, rows: Ints, b: Windows, columns: Ints, normalize: bool) -> Floats:
    """Return the distance from each window `rows` of `a` to window `columns` of `b`, by direct summation."""
    distances, first, second = np.empty(len(rows)), np.empty(a.length), np.empty(a.length)
    for pair in range(len(rows)):
        i, j, total = rows[pair], columns[pair], 0.0
        for channel in range(len(a.values)):
            read_window(a, i, channel, normalize, first)
            read_window(b, j, channel, normalize, second)
            total += _compute_squared_distance(first, second, a.length)
        distances[pair] = np.sqrt(total / len(a.values))
    return distances


@exact_kernel
def read_window(windows: Windows, index: int, channel: int, normalize: bool, out: Floats) -> None:
    """Write one channel of window `index` to `out`, z-normalised if `normalize` is set."""
    values, start, length = windows.values, np.uint64(index), windows.length
    first, offset, norm = (
        values[channel, start],
        windows.offsets[channel, start],
        windows.norms[channel, start],
    )
    for k in range(np.uint64(length)):
        value = values[channel, start + k]
        out[k] = normalize_sample(value, first, offset, norm, length) if normalize else value


@exact_kernel
def normalize_sample(value: float, first: float, offset: float, norm: float, length: int) -> float:
    """Z-normalise `value`, given the first sample, the offset and the norm of its window."""
    return (value - first + offset) * (math.sqrt(length) / norm if norm > 0 else 0.0)


@kernel
def _compute_squared_distance(x: Floats, y: Floats, length: int) -> float:
    total = 0.0
    for k in range(length):
        total += (x[k] - y[k]) ** 2
    return total
