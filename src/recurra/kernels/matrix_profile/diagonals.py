"""Search one tile of the distance matrix for nearest neighbours: screen in float32, confirm in float64.

Along a diagonal, the covariance of two windows changes by two products a step (the recurrence of SCAMP
and MPX). The screen advances many diagonals side by side, which vectorises. It adds its own worst
rounding error as it goes, so it holds an upper bound of each covariance and cannot miss a better pair.
Where the bound beats a window's nearest neighbour so far, that batch of rows is recomputed in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.matrix_profile.recurrence import (
    Side,
    Terms,
    advance_covariance,
    compute_covariance,
    get_batch_row_count,
)
from recurra.kernels.matrix_profile.tiling import ZERO_TOLERANCE, Neighbors, Tile, insert_neighbor
from recurra.runtime.jit import kernel

_LANES = 512
"""Diagonals screened side by side: few enough for their rows to stay in the L1 cache."""
_ROUNDING = 2.0**-24


class _Table(NamedTuple):
    """`Neighbors`, with the float32 squared distances up to which a screened pair is confirmed."""

    first: int
    squares: Floats
    indices: Ints
    thresholds: Floats


def search_tile(a: Side, b: Side, tile: Tile, row_neighbors: Neighbors, column_neighbors: Neighbors) -> None:
    """Update the neighbours of the tile's rows and columns. A tile with a stride is not screened."""
    tables = _create_table(a, row_neighbors), _create_table(b, column_neighbors)
    _search_diagonals(a, b, tile, get_batch_row_count(a.windows.length), *tables)


@kernel
def _search_diagonals(a: Side, b: Side, tile: Tile, rows: int, a_best: _Table, b_best: _Table) -> None:
    a_single, b_single, sampling = a.single, b.single, tile.stride > 1
    a_thresholds, b_thresholds = a_best.thresholds, b_best.thresholds
    rows = 16 * rows if sampling else rows
    bounds, scratch = np.empty((len(a.scales), _LANES), np.float32), np.empty(_LANES + rows, np.float32)
    squares = np.empty(rows)
    for lag in range(0, tile.lags, tile.stride if sampling else _LANES):
        for top in range(0, min(len(a_thresholds), len(b_thresholds) - lag), rows):
            i, j = tile.row + top, tile.row + tile.lag + lag + top
            if sampling:
                width, bounds[0, 0] = 1, np.inf
            else:
                width = min(_LANES, tile.lags - lag, len(b_thresholds) - lag - top)
                _widen_bounds(a, i, b, j, rows, top == 0, width, bounds)
                row_thresholds, column_thresholds = a_thresholds[top : top + rows], b_thresholds[lag + top :]
                if not _screen_unrolled(
                    a_single, i, row_thresholds, b_single, j, column_thresholds, width, bounds, scratch
                ):
                    _screen_diagonals(
                        a_single, i, row_thresholds, b_single, j, column_thresholds, width, bounds, scratch
                    )
                marked = False
                for k in range(width):
                    marked |= not abs(bounds[0, k]) < np.inf
                if not marked:
                    continue
            _confirm_diagonals(a, i, a_best, b, j, b_best, width, bounds, squares)


@kernel
def _create_table(side: Side, neighbors: Neighbors) -> _Table:
    first, squares, indices = neighbors
    thresholds, energies = np.empty(len(squares), np.float32), side.double.energies
    for k in range(len(squares)):
        thresholds[k] = _compute_threshold(squares[k, -1], energies[first + k], side.unit)
    return _Table(first, squares, indices, thresholds)


@kernel
def _widen_bounds(
    a: Side, i: int, b: Side, j: int, rows: int, is_first: bool, width: int, bounds: Floats
) -> None:
    """Add the rounding error of `rows` steps; if `is_first`, start the bounds a step before (i, j)."""
    x, y, row = a.windows, b.windows, np.uint64(i)
    relative_error = np.float32(_ROUNDING * (3 * rows + 32 * (1 + rows / x.length)))
    for c in range(len(bounds)):
        for k in range(width if is_first else 0):
            covariance = compute_covariance(
                x.values, x.offsets, row, y.values, y.offsets, np.uint64(j + k), c, x.length
            )
            step = (
                a.double.changes[c, i] * b.double.sums[c, j + k]
                + a.double.sums[c, i] * b.double.changes[c, j + k]
            )
            bounds[c, k] = (covariance - step) * a.scales[c]
        error = relative_error * a.max_norms[c, i]
        for k in range(width):
            bounds[c, k] += error * b.max_norms[c, np.uint64(j + k)]


@kernel
def _compute_threshold(best: float, energy: float, unit: float) -> float:
    return best * unit if best > ZERO_TOLERANCE * energy else -np.inf


@kernel
def _screen_diagonals(
    a: Terms,
    i: int,
    a_thresholds: Floats,
    b: Terms,
    j: int,
    b_thresholds: Floats,
    width: int,
    bounds: Floats,
    partial_sums: Floats,
) -> None:
    """Advance `width` diagonals from (i, j) by len(a_bar) rows; a diagonal to confirm ends as infinity."""
    channels, has_levels = len(a.weights), len(a.levels) > 0
    for row in range(len(a_thresholds)):
        # Unsigned indices avoid Numba's test for negative ones, which would stop the loops vectorising.
        lanes = np.uint64(max(0, min(width, len(b_thresholds) - row)))
        row_index, column_index, shift = np.uint64(i + row), np.uint64(j + row), np.uint64(row)
        for channel in range(1, channels):
            change, total, weight = (
                a.changes[channel, row_index],
                a.sums[channel, row_index],
                a.weights[channel, row_index],
            )
            level = a.levels[channel, row_index] if has_levels else np.float32(0)
            for k in range(lanes):
                bound = bounds[channel, k] + change * b.sums[channel, column_index + k]
                bounds[channel, k] = bound = bound + total * b.changes[channel, column_index + k]
                part = (partial_sums[k] if channel > 1 else np.float32(0)) - bound * weight * b.weights[
                    channel, column_index + k
                ]
                level_difference = (
                    level - b.levels[channel, column_index + k] if has_levels else np.float32(0)
                )
                partial_sums[k] = part + level_difference * level_difference
        change, total, weight = a.changes[0, row_index], a.sums[0, row_index], a.weights[0, row_index]
        level, energy, threshold = (
            a.levels[0, row_index] if has_levels else np.float32(0),
            a.energies[row_index],
            a_thresholds[row],
        )
        for k in range(lanes):
            bound = (
                bounds[0, k] + change * b.sums[0, column_index + k] + total * b.changes[0, column_index + k]
            )
            square = energy + b.energies[column_index + k] - bound * weight * b.weights[0, column_index + k]
            if has_levels:
                level_difference = level - b.levels[0, column_index + k]
                square += level_difference * level_difference
            if channels > 1:
                square += partial_sums[k]
            other_threshold = b_thresholds[shift + k]
            bounds[0, k] = (
                np.float32(np.inf)
                if square <= (threshold if threshold > other_threshold else other_threshold)
                else bound
            )
    for channel in range(1, channels):  # A bound that has overflowed proves nothing.
        for k in range(width):
            bounds[0, k] = bounds[0, k] if abs(bounds[channel, k]) < np.inf else np.inf


@kernel
def _screen_unrolled(
    a: Terms,
    i: int,
    a_thresholds: Floats,
    b: Terms,
    j: int,
    b_thresholds: Floats,
    width: int,
    bounds: Floats,
    thresholds: Floats,
) -> bool:
    """`_screen_diagonals` for the common case: one z-normalised channel, and windows of equal energy.

    Loads limit the speed, so four rows share one test, against their highest threshold. Returns whether
    the batch was such a case.
    """
    rows, lanes, energy = len(a_thresholds), np.uint64(width), a.energies[i]
    if len(a.weights) > 1 or len(a.levels) or rows % 4 or len(b_thresholds) < width + rows - 1:
        return False
    is_uniform, row, column = True, np.uint64(i), np.uint64(j)
    for k in range(np.uint64(rows)):
        is_uniform &= a.energies[row + k] == energy
    for k in range(np.uint64(width + rows - 1)):
        is_uniform &= b.energies[column + k] == energy
    if not is_uniform:
        return False
    for k in range(width + rows - 4):
        thresholds[k] = _select_max(
            _select_max(b_thresholds[k], b_thresholds[k + 1]),
            _select_max(b_thresholds[k + 2], b_thresholds[k + 3]),
        )
    for top in range(0, rows, 4):
        p, q, shift = row + np.uint64(top), column + np.uint64(top), np.uint64(top)
        threshold = _select_max(
            _select_max(a_thresholds[top], a_thresholds[top + 1]),
            _select_max(a_thresholds[top + 2], a_thresholds[top + 3]),
        )
        for k in range(lanes):
            bound, best = bounds[0, k], np.float32(-np.inf)
            for step in range(4):
                row_index, column_index = p + np.uint64(step), q + k + np.uint64(step)
                bound = (
                    bound
                    + a.changes[0, row_index] * b.sums[0, column_index]
                    + a.sums[0, row_index] * b.changes[0, column_index]
                )
                best = _select_max(best, bound * a.weights[0, row_index] * b.weights[0, column_index])
            bounds[0, k] = (
                np.float32(np.inf)
                if energy + energy - best <= _select_max(threshold, thresholds[shift + k])
                else bound
            )
    return True


@kernel
def _select_max(x: Any, y: Any) -> Any:
    """One instruction, where `max` also handles NaN."""
    return x if x > y else y


@kernel
def _confirm_diagonals(
    a: Side,
    i: int,
    a_best: _Table,
    b: Side,
    j: int,
    b_best: _Table,
    width: int,
    bounds: Floats,
    squares: Floats,
) -> None:
    """Recompute a batch of each marked diagonal from (i, j), record closer pairs, and reset its bounds."""
    x, y, a_norms, b_norms, length = a.double, b.double, a.windows.norms, b.windows.norms, a.windows.length
    (a_values, a_offsets), (a_squares, a_indices) = a.windows[:2], a_best[1:3]
    (b_values, b_offsets), (b_squares, b_indices) = b.windows[:2], b_best[1:3]
    last = np.uint64(a_squares.shape[1] - 1)
    row, top = np.uint64(i), np.uint64(i - a_best.first)
    for lane in range(width):
        if abs(bounds[0, lane]) < np.inf:
            continue
        column, left = np.uint64(j + lane), np.uint64(j + lane - b_best.first)
        steps = min(
            np.uint64(len(squares)),
            np.uint64(len(a_best.thresholds)) - top,
            np.uint64(len(b_best.thresholds)) - left,
        )
        for t in range(steps):
            squares[t] = x.energies[row + t] + y.energies[column + t]
        for c in range(len(x.levels)):
            for t in range(steps):
                squares[t] += (x.levels[c, row + t] - y.levels[c, column + t]) ** 2
        for c in range(len(x.weights)):
            state = 0.0, np.inf, np.inf
            for t in range(steps):
                p, q = row + t, column + t
                state, is_restart = advance_covariance(
                    state,
                    (x.changes[c, p], x.sums[c, p], a_norms[c, p]),
                    (y.changes[c, q], y.sums[c, q], b_norms[c, q]),
                )
                if is_restart:
                    covariance = compute_covariance(a_values, a_offsets, p, b_values, b_offsets, q, c, length)
                    state = covariance, state[1], state[2]
                squares[t] -= state[0] * x.weights[c, p] * y.weights[c, q]
            bounds[c, lane] = state[0] * a.scales[c]
        for t in range(steps):
            p, q = top + t, left + t
            if squares[t] < a_squares[p, last]:
                if last:
                    insert_neighbor(a_squares, a_indices, p, squares[t], np.int64(column + t))
                else:  # A call for each update would double the time of a short series.
                    a_squares[p, last], a_indices[p, last] = squares[t], column + t
                a_best.thresholds[p] = _compute_threshold(a_squares[p, last], x.energies[row + t], a.unit)
            if squares[t] < b_squares[q, last]:
                if last:
                    insert_neighbor(b_squares, b_indices, q, squares[t], np.int64(row + t))
                else:
                    b_squares[q, last], b_indices[q, last] = squares[t], row + t
                b_best.thresholds[q] = _compute_threshold(b_squares[q, last], y.energies[column + t], b.unit)
