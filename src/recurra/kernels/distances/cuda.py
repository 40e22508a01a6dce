"""Distances on an NVIDIA GPU, a pair to a thread.

Sequences lie side by side in an array (points, channels, sequences), so that the loads of a warp coalesce.
"""

import math
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.distances import tiles, warping
from recurra.kernels.distances.tiles import LOCKSTEP
from recurra.runtime.cuda import copy_to_device, cuda, cuda_kernel, device_function

BLOCK_SIZE = 128
STRIP_ROWS = 8
"""The rows of a DTW matrix that advance together in registers. Only the last is stored."""
_MAX_THREADS = 1 << 17
_MAX_SCRATCH_VALUES = 1 << 26

_update_cell = device_function(warping.update_cell)
_compute_band_extent = device_function(warping.compute_band_extent)
_raise_to_power = device_function(tiles.raise_to_power)


def allocate_scratch(pair_count: int, band_width: int) -> Any:
    """Return a ring buffer for each thread, as a column. There is a whole number of blocks of them."""
    size = 1 << (band_width + STRIP_ROWS).bit_length()
    thread_count = min(pair_count, _MAX_THREADS, _MAX_SCRATCH_VALUES // size)
    return cuda.device_array((size, -(-thread_count // BLOCK_SIZE) * BLOCK_SIZE))


@device_function
def warp_sequences(
    x: Floats,
    a: int,
    n: int,
    y: Floats,
    b: int,
    m: int,
    radius: int,
    limit: float,
    buffers: tuple[Floats, Floats],
) -> float:
    """Like `warp_pair`, for the first `n` points of sequence `a` of `x` and `m` of sequence `b` of `y`.

    `buffers` are the thread's column of `allocate_scratch`, and a local array (2, STRIP_ROWS).
    """
    scratch, cells, costs, mask = buffers[0], buffers[1][0], buffers[1][1], len(buffers[0]) - 1
    left, width = _compute_band_extent(n, m, radius)
    right = width - 1 - left
    for top in range(0, n, STRIP_ROWS):
        low, min_cost = max(0, top - left), math.inf
        corner = scratch[(low - 1) & mask] if low else math.inf if top else 0.0
        for r in range(STRIP_ROWS):
            cells[r] = math.inf
        for j in range(low, min(m, top + STRIP_ROWS + right)):
            for r in range(STRIP_ROWS):
                costs[r] = 0.0
            for c in range(x.shape[1]):
                value = y[np.uint64(j), np.uint64(c), np.uint64(b)]
                for r in range(STRIP_ROWS):
                    difference = x[np.uint64(min(top + r, n - 1)), np.uint64(c), np.uint64(a)] - value
                    costs[r] += difference * difference
            up = scratch[j & mask] if top and j < top + right else math.inf
            diagonal, corner = corner, up
            for r in range(STRIP_ROWS):
                horizontal = cells[r]
                if top + r < n:  # Rows past the end pass the last one down.
                    cell = _update_cell(costs[r], diagonal, up, horizontal)
                    up = cell if -left <= j - top - r <= right else math.inf
                cells[r], diagonal = up, horizontal
            scratch[j & mask], min_cost = up, min(min_cost, up)
        if min_cost > limit:
            return math.inf
    return scratch[(m - 1) & mask]


@cuda_kernel
def _warp_all_pairs(
    x: Floats, x_lengths: Ints, y: Floats, y_lengths: Ints, radii: Ints, scratch: Floats, out: Floats
) -> None:
    buffers = scratch[:, cuda.grid(1)], cuda.local.array((2, STRIP_ROWS), np.float64)
    for pair in range(cuda.grid(1), out.size, scratch.shape[1]):
        a, b = pair // out.shape[1], pair % out.shape[1]
        n, m = x_lengths[a], y_lengths[b]
        cost = warp_sequences(x, a, n, y, b, m, radii[a], math.inf, buffers) if m <= n else 0.0
        out[a, b] = math.sqrt(cost)


@cuda_kernel
def _compare_all_pairs(x: Floats, y: Floats, p: float, out: Floats) -> None:
    """Write the Minkowski distances. As on the CPU, other orders than 1, 2 and 3 are scaled."""
    pair = cuda.grid(1)
    if pair >= out.size:
        return
    a, b, is_integer = pair // out.shape[1], pair % out.shape[1], p == 1 or p == 2 or p == 3
    total, scale = 0.0, 1.0 if is_integer else 1e-300
    for c in range(0 if is_integer else x.shape[1]):
        for i in range(x.shape[0]):
            scale = max(scale, abs(x[i, c, a] - y[i, c, b]))
    for c in range(x.shape[1]):
        for i in range(x.shape[0]):
            difference = x[i, c, a] - y[i, c, b]
            total += _raise_to_power(difference, p) if is_integer else (abs(difference) / scale) ** p
    out[a, b] = total if p == 1 else math.sqrt(total) if p == 2 else scale * total ** (1 / p)


def compute_cross_distances(rows: Floats, queries: Ints, others: Ints, radii: Ints, p: float) -> Floats:
    """Like `tiles.compute_cross_distances`, for any number of `others`."""
    (x, x_lengths), (y, y_lengths) = _pack_sequences(rows, queries), _pack_sequences(rows, others)
    out = cuda.device_array((len(queries), len(others)))
    if radii[0] == LOCKSTEP:
        _compare_all_pairs[-(-out.size // BLOCK_SIZE), BLOCK_SIZE](x, y, float(p), out)
    else:
        length_range = int(np.diff(queries).max() - np.diff(others).min())
        scratch = allocate_scratch(out.size, 2 * int(radii.max()) + 1 + max(0, length_range))
        arguments = x, x_lengths, y, y_lengths, copy_to_device(radii), scratch, out
        _warp_all_pairs[scratch.shape[1] // BLOCK_SIZE, BLOCK_SIZE](*arguments)
    return out.copy_to_host()


def _pack_sequences(rows: Floats, intervals: Ints) -> tuple[Floats, Ints]:
    """Copy `intervals` of `rows` to the device side by side, with their lengths. Padding is arbitrary."""
    lengths = intervals[:, 1] - intervals[:, 0]
    points = np.minimum(np.arange(lengths.max())[:, None] + intervals[:, 0], len(rows) - 1)
    return copy_to_device(rows[points].transpose(0, 2, 1)), copy_to_device(lengths)
