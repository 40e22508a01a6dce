"""Fill a wave of CrossMatch tiles on an NVIDIA GPU.

Each tile is divided into square blocks, and one launch fills an anti-diagonal of blocks of every tile. A
block is swept as a strip is on the CPU, a row to a thread.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.crossmatch import antidiagonals
from recurra.kernels.crossmatch.antidiagonals import (
    FIELDS,
    GAP,
    SLOT_COUNT,
    CrossMatchSeries,
    PathLimits,
    record_peak,
    round_limits,
)
from recurra.runtime.cuda import copy_to_device, cuda, cuda_kernel, device_function
from recurra.runtime.jit import exact_kernel

_BLOCK_SIZE = 256
_INITIAL_PEAK_CAPACITY = 1 << 23
"""The peaks of one wave, divided among its tiles. A wave that finds more is run again with enough."""

_update_cell = device_function(antidiagonals.update_cell)
_round_limits = device_function(round_limits)


def scan_wave(
    tasks: Sequence[tuple[int, int, Floats, Floats]],
    x: CrossMatchSeries,
    y: CrossMatchSeries,
    limits: PathLimits,
) -> list[tuple[Floats, Floats, Floats]]:
    """Like `scan_tile` for each (row, column, top, left), with `x` and `y` on the device.

    Returns each tile's peaks, its last row and its last column.
    """
    extents = np.array([(row, column, len(left), len(top) - 1) for row, column, top, left in tasks])
    height, width = extents[:, 2:].max(0).tolist()
    # A row's state is its last cell so far, and the one above that.
    tops, lefts, corners = (
        np.zeros((len(tasks), size, FIELDS), np.float32) for size in (width, height, height)
    )
    for tile, (_, _, top, left) in enumerate(tasks):
        tops[tile, : len(top) - 1], lefts[tile, : len(left)] = top[1:], left
        corners[tile, : len(left)] = np.vstack([top[:1], left[:-1]])
    block_rows, block_columns = -(-height // _BLOCK_SIZE), -(-width // _BLOCK_SIZE)
    device_extents, capacity = copy_to_device(extents), -(-_INITIAL_PEAK_CAPACITY // len(tasks))
    while True:
        borders = copy_to_device(tops), copy_to_device(lefts), copy_to_device(corners)
        peaks = cuda.device_array((len(tasks), capacity, 5), np.float32)
        peak_counts = copy_to_device(np.zeros(len(tasks), np.int64))
        for step in range(block_rows + block_columns - 1):
            _sweep_blocks[(block_rows, len(tasks)), _BLOCK_SIZE](
                x, y, limits, device_extents, step, *borders, peaks, peak_counts
            )
        counts = peak_counts.copy_to_host().tolist()
        if max(counts) <= capacity:
            break
        capacity = max(counts)
    tops, lefts = borders[0].copy_to_host(), borders[1].copy_to_host()
    return [
        (
            _decode_peaks(peaks[tile, : max(1, count)].copy_to_host(), count, row, column),
            np.vstack([left[-1:], tops[tile, : len(top) - 1]]),
            lefts[tile, : len(left)],
        )
        for tile, ((row, column, top, left), count) in enumerate(zip(tasks, counts, strict=True))
    ]


@exact_kernel
def _decode_peaks(cells: Floats, count: int, row: int, column: int) -> Floats:
    """Convert rows of (x stop, y stop, rows, columns, score), relative to a tile, to matches."""
    peaks, slots, peak_count = np.empty((count, 5)), np.zeros(SLOT_COUNT, np.int64), 0
    for k in range(count):
        x_stop, y_stop = row + int(cells[k, 0]), column + int(cells[k, 1])
        peak = x_stop - int(cells[k, 2]), x_stop, y_stop - int(cells[k, 3]), y_stop
        peak_count = record_peak(peaks, peak_count, slots, peak, cells[k, 4])
    return peaks[:peak_count]


@device_function
def _load_cell(cells: Floats, outer: int, inner: int) -> tuple[Any, Any, Any, Any]:
    return cells[outer, inner, 0], cells[outer, inner, 1], cells[outer, inner, 2], cells[outer, inner, 3]


@device_function
def _store_cell(cells: Floats, outer: int, inner: int, cell: tuple[Any, Any, Any, Any]) -> None:
    cells[outer, inner, 0], cells[outer, inner, 1], cells[outer, inner, 2], cells[outer, inner, 3] = cell


@device_function
def _compare_samples(x: CrossMatchSeries, i: int, y: CrossMatchSeries, j: int) -> tuple[Any, Any]:
    """Return the cost and the reward of cell (i, j). Samples past the end are gaps."""
    if i >= len(x.moving) or j >= len(y.moving) or max(x.values[0, i], y.values[0, j]) > GAP / 2:
        return np.float32(GAP), np.float32(0)
    cost = abs(x.values[0, i] - y.values[0, j])
    if x.values.shape[0] > 1:
        cost = np.float32(0)
        for channel in range(x.values.shape[0]):
            difference = x.values[channel, i] - y.values[channel, j]
            cost += difference * difference
        cost = np.float32(math.sqrt(cost))
    return cost, x.moving[i] * y.moving[j]


@cuda_kernel
def _sweep_blocks(
    x: CrossMatchSeries,
    y: CrossMatchSeries,
    limits: PathLimits,
    extents: Ints,
    step: int,
    tops: Floats,
    lefts: Floats,
    corners: Floats,
    peaks: Floats,
    peak_counts: Ints,
) -> None:
    """Fill the blocks whose row and column indices within their tile sum to `step`."""
    exchange = cuda.shared.array((2, _BLOCK_SIZE, FIELDS), np.float32)  # Each row's last two cells.
    tile, thread = cuda.blockIdx.y, cuda.threadIdx.x
    first_row, first_column = cuda.blockIdx.x * _BLOCK_SIZE, (step - cuda.blockIdx.x) * _BLOCK_SIZE
    height = min(_BLOCK_SIZE, extents[tile, 2] - first_row)
    width = min(_BLOCK_SIZE, extents[tile, 3] - first_column)
    if first_column < 0 or height <= 0 or width <= 0:
        return
    row, single_limits = first_row + min(thread, height - 1), _round_limits(limits)
    i, tile_column = extents[tile, 0] + row, extents[tile, 1]
    cell, corner = _load_cell(lefts, tile, row), _load_cell(corners, tile, row)
    for t in range(width + height - 1):
        if thread < height and 0 <= t - thread < width:
            column = first_column + t - thread
            j = tile_column + column
            above = _load_cell(exchange, 1 - t % 2, thread - 1) if thread else _load_cell(tops, tile, column)
            cost, reward = _compare_samples(x, i, y, j)
            lag = np.float32(j - i if limits.offset >= 0 else math.inf)
            cell, is_peak = _update_cell(cell, above, corner, cost, reward, lag, single_limits)
            if is_peak:
                k = cuda.atomic.add(peak_counts, tile, 1)
                if k < peaks.shape[1]:
                    _store_cell(peaks, tile, k, (np.float32(row), np.float32(column), corner[1], corner[2]))
                    peaks[tile, k, 4] = corner[3]
            corner = above
            _store_cell(exchange, t % 2, thread, cell)
            if thread == height - 1:
                _store_cell(tops, tile, column, cell)
        cuda.syncthreads()
    if thread < height:
        _store_cell(lefts, tile, row, cell)
        _store_cell(corners, tile, row, corner)
