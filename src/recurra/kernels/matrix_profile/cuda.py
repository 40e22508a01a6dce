"""Search the distance matrix for nearest neighbours on an NVIDIA GPU, in float64.

A neighbour is one int64 key: the bits of its squared distance, whose lowest are replaced by its lag. Keys
sort as distances do, so atomic minima keep each window's k nearest, whatever the order of the threads.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.distances import warping
from recurra.kernels.distances.cuda import BLOCK_SIZE, STRIP_ROWS, allocate_scratch, warp_sequences
from recurra.kernels.matrix_profile import recurrence, windows
from recurra.kernels.matrix_profile.recurrence import Terms, prepare_side
from recurra.kernels.matrix_profile.tiling import Join, Tile, count_columns, list_tiles
from recurra.kernels.matrix_profile.windows import Windows
from recurra.runtime.cuda import copy_to_device, cuda, cuda_kernel, device_function

_EMPTY = int(np.float64(np.inf).view(np.int64))
_MAX_TILE_SIZE = 1 << 16
_MAX_TILE_CELLS = 2e11
"""The DTW cells of a tile in which no pair is pruned."""
_MAX_TILE_VALUES = 1 << 22
"""The samples of the windows of a DTW tile's rows."""
_MIN_THREAD_ROWS = 1024
"""A thread follows a diagonal for at least this many rows, since it begins with a dot product."""

_advance_covariance = device_function(recurrence.advance_covariance)
_compute_covariance = device_function(recurrence.compute_covariance)
_normalize_sample = device_function(windows.normalize_sample)
_compute_excess = device_function(warping.compute_excess)


def search_on_device(join: Join, advance: Callable[[float], None]) -> Ints:
    """Return the (window_count, k) indices of each window's nearest neighbours, padded with -1."""
    window_count = len(join.a.usable)
    lag_mask = (1 << (2 * max(window_count, len(join.b.usable))).bit_length()) - 1
    keys = copy_to_device(np.full((join.neighbor_count, window_count), _EMPTY))
    tile_size, search_tile = (_prepare_warped if join.radius else _prepare_euclidean)(join)
    tiles = list_tiles(join, tile_size)
    total_work = sum(tile.rows * tile.lags for tile in tiles)
    for tile in tiles:
        search_tile(tile, keys, lag_mask)
        cuda.synchronize()  # For the progress bar, and so that an interrupt leaves no work queued.
        advance(tile.rows * tile.lags / total_work)
    keys = keys.copy_to_host().T
    lags = ((keys & lag_mask) >> 1) * np.where(keys & 1, 1, -1)
    return np.where(keys < _EMPTY, np.arange(window_count)[:, None] + lags, -1)


@device_function
def _encode_key(square: float, lag: int, lag_mask: int) -> Any:
    """Return the key of the neighbour `lag` samples earlier; that of the one as much later is 1 more."""
    bits = np.float64(0.0 if square < 0 else square).view(np.int64)
    return bits & (0x7FFF_FFFF_FFFF_FFFF - lag_mask) | 2 * lag  # NaN sorts after `_EMPTY`.


@device_function
def _insert_key(keys: Ints, window: Any, key: int) -> None:
    """Each rank keeps the smaller key and passes the larger one on. No key may be inserted twice."""
    if key < keys[np.uint64(keys.shape[0] - 1), window]:
        for rank in range(keys.shape[0]):
            key = max(key, cuda.atomic.min(keys, (rank, np.int64(window)), key))


@device_function
def _record_pair(keys: Ints, tile: Tile, row: Any, column: Any, key: int) -> None:
    if tile.updates_rows:
        _insert_key(keys, row, key + 1)
    if tile.updates_columns:
        _insert_key(keys, column, key)


def _prepare_euclidean(join: Join) -> tuple[int, Callable[[Tile, Ints, int], None]]:
    """Copy both sides to the device. Returns the tile size, and a function that searches a tile."""

    def copy_side(side: Windows) -> tuple[Windows, Terms]:
        terms = prepare_side(side, join.a, join.normalize).double
        if join.normalize:  # There are no levels, and an empty array has no device address.
            terms = terms._replace(levels=np.zeros((1, 1)))
        return copy_to_device(side), copy_to_device(terms)

    a_side = copy_side(join.a)
    b_side = a_side if join.b is join.a else copy_side(join.b)
    kernel = _build_diagonal_kernel(len(join.a.values), join.normalize)
    thread_rows = max(_MIN_THREAD_ROWS, 8 * join.a.length)

    def search_tile(tile: Tile, keys: Ints, lag_mask: int) -> None:
        grid = -(-tile.lags // BLOCK_SIZE), -(-tile.rows // thread_rows)
        sides = (*b_side, *a_side) if tile.swapped else (*a_side, *b_side)
        kernel[grid, BLOCK_SIZE](*sides, tile, thread_rows, keys, lag_mask)

    return _MAX_TILE_SIZE, search_tile


@cache
def _build_diagonal_kernel(channel_count: int, normalize: bool) -> Any:
    """Compile for one channel count, so that each channel's state stays in registers."""

    @cuda_kernel
    def search_diagonals(
        a: Windows, x: Terms, b: Windows, y: Terms, tile: Tile, thread_rows: int, keys: Ints, lag_mask: int
    ) -> None:
        lag, first = tile.lag + cuda.grid(1), tile.row + cuda.blockIdx.y * thread_rows
        stop = min(first + thread_rows, tile.row + tile.rows, len(y.energies) - lag)
        if lag >= tile.lag + tile.lags:
            return
        states = cuda.local.array((channel_count, 3), np.float64)
        for c in range(channel_count):
            states[c, 0], states[c, 1], states[c, 2] = 0.0, math.inf, math.inf
        for row in range(first, stop):
            i, j = np.uint64(row), np.uint64(row + lag)
            square = x.energies[i] + y.energies[j]
            for c in range(channel_count):
                (states[c, 0], states[c, 1], states[c, 2]), is_restart = _advance_covariance(
                    (states[c, 0], states[c, 1], states[c, 2]),
                    (x.changes[c, i], x.sums[c, i], a.norms[c, i]),
                    (y.changes[c, j], y.sums[c, j], b.norms[c, j]),
                )
                if is_restart:
                    states[c, 0] = _compute_covariance(
                        a.values, a.offsets, i, b.values, b.offsets, j, c, a.length
                    )
                square -= states[c, 0] * x.weights[c, i] * y.weights[c, j]
                if not normalize:
                    difference = x.levels[c, i] - y.levels[c, j]
                    square += difference * difference
            _record_pair(keys, tile, i, j, _encode_key(square, lag, lag_mask))

    return search_diagonals


def _prepare_warped(join: Join) -> tuple[int, Callable[[Tile, Ints, int], None]]:
    """Like `_prepare_euclidean`, for DTW."""
    a = copy_to_device(join.a)
    b = a if join.b is join.a else copy_to_device(join.b)
    length, channel_count, band_width = join.a.length, len(join.a.values), 2 * join.radius + 1
    size = int((_MAX_TILE_CELLS / (length * channel_count * band_width)) ** 0.5)
    size = min(size, _MAX_TILE_VALUES // (length * channel_count), max(len(a.usable), len(b.usable)))
    size = max(1, min(size, _MAX_TILE_SIZE))
    x, y = (
        [cuda.device_array((length, channel_count, count)) for _ in range(3)] for count in (size, 2 * size)
    )
    scratch = allocate_scratch(size * size, band_width)

    def search_tile(tile: Tile, keys: Ints, lag_mask: int) -> None:
        rows, columns = (b, a) if tile.swapped else (a, b)
        column_count = count_columns(tile, len(columns.usable))
        for side, first, count, curves in (
            (rows, tile.row, tile.rows, x),
            (columns, tile.row + tile.lag, column_count, y),
        ):
            grid = -(-count * length // BLOCK_SIZE)
            _fill_curves[grid, BLOCK_SIZE](side, first, count, join.normalize, join.radius, tuple(curves))
        _search_warped_pairs[scratch.shape[1] // BLOCK_SIZE, BLOCK_SIZE](
            tuple(x), rows.usable, tuple(y), columns.usable, tile, join.radius, scratch, keys, lag_mask
        )

    return size, search_tile


@cuda_kernel
def _fill_curves(side: Windows, first: int, count: int, normalize: bool, radius: int, curves: Any) -> None:
    """Write the values and both envelopes of `count` windows from `first` on, a point to a thread."""
    point, w, length = cuda.grid(1) // count, cuda.grid(1) % count, side.length
    if point >= length:
        return
    start = first + w
    point_radius = 0 if point in (0, length - 1) else radius  # Every path aligns the ends.
    for c in range(side.values.shape[0]):
        value = lower = upper = side.values[c, start + point]
        for k in range(max(0, point - point_radius), min(length, point + point_radius + 1)):
            lower, upper = min(lower, side.values[c, start + k]), max(upper, side.values[c, start + k])
        if normalize:
            origin, offset, norm = side.values[c, start], side.offsets[c, start], side.norms[c, start]
            value = _normalize_sample(value, origin, offset, norm, length)
            lower = _normalize_sample(lower, origin, offset, norm, length)
            upper = _normalize_sample(upper, origin, offset, norm, length)
        curves[0][point, c, w], curves[1][point, c, w], curves[2][point, c, w] = value, lower, upper


@device_function
def _exceeds_keogh_bound(x: Any, a: Any, y: Any, b: Any, limit: float) -> bool:
    """Return whether LB_Keogh of window `a` of `x`, against the envelope of `b` of `y`, exceeds `limit`."""
    bound = 0.0
    for k in range(np.uint64(x[0].shape[0])):
        for c in range(np.uint64(x[0].shape[1])):
            bound += _compute_excess(x[0][k, c, a], y[1][k, c, b], y[2][k, c, b])
        if bound > limit:
            return True
    return False


@cuda_kernel
def _search_warped_pairs(
    x: Any,
    x_usable: Any,
    y: Any,
    y_usable: Any,
    tile: Tile,
    radius: int,
    scratch: Floats,
    keys: Ints,
    lag_mask: int,
) -> None:
    length, last = x[0].shape[0], keys.shape[0] - 1
    buffers = scratch[:, cuda.grid(1)], cuda.local.array((2, STRIP_ROWS), np.float64)
    for pair in range(cuda.grid(1), tile.rows * tile.lags, scratch.shape[1]):
        a = pair // tile.lags
        b = a + pair % tile.lags
        row, column, lag = tile.row + a, tile.row + tile.lag + b, tile.lag + b - a
        if column >= len(y_usable) or not (x_usable[row] and y_usable[column]):
            continue
        max_key = max(
            keys[last, row] if tile.updates_rows else 0, keys[last, column] if tile.updates_columns else 0
        )
        if max_key <= _encode_key(0.0, lag, lag_mask):
            continue
        limit = np.int64(min(max_key | lag_mask, _EMPTY)).view(np.float64) * (1 + 1e-9)
        i, j = np.uint64(a), np.uint64(b)
        if not (_exceeds_keogh_bound(y, j, x, i, limit) or _exceeds_keogh_bound(x, i, y, j, limit)):
            square = warp_sequences(x[0], a, length, y[0], b, length, radius, limit, buffers)
            _record_pair(keys, tile, np.uint64(row), np.uint64(column), _encode_key(square, lag, lag_mask))
