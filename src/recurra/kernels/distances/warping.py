"""Banded dynamic time warping: one pair with its path, or one query against many sequences in SIMD lanes.

Sequences are (points, channels). A tile is (channels, points, LANES): many sequences side by side.
Costs are squared, and summed over channels. Both ways give the same cost, to the last bit.
"""

from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.runtime.jit import exact_kernel

LANES = 32
NO_MOVES = np.empty((0, 0), np.int8)
_DIAGONAL, _UP, _LEFT = 0, 1, 2


@exact_kernel
def update_cell(cost: Any, diagonal: Any, up: Any, horizontal: Any) -> Any:
    """Return a cell's cumulative cost, from its own `cost` and those of its predecessors."""
    above = up if up < diagonal else diagonal  # One instruction, where `min` also handles NaN.
    return cost + (horizontal if horizontal < above else above)


@exact_kernel
def compute_excess(value: Any, lower: Any, upper: Any) -> Any:
    """Return the squared distance from `value` to the range of an envelope: one term of LB_Keogh."""
    clipped = upper if value > upper else value
    excess = value - (lower if clipped < lower else clipped)
    return excess * excess


@exact_kernel
def compute_band_extent(n: int, m: int, radius: int) -> tuple[int, int]:
    """Return the columns of the band left of the diagonal, and its width. It contains the last cell."""
    left = min(radius + max(0, n - m), n - 1)
    return left, left + min(radius + max(0, m - n), m - 1) + 1


def compute_warping_path(a: Floats, b: Floats, radius: int) -> tuple[float, Ints]:
    """Return the minimum cost and its path, (K, 2) ascending cells. It takes a byte a cell of the band."""
    left, width = compute_band_extent(len(a), len(b), radius)
    moves = np.empty((len(a) + len(b) - 1, min(len(a), len(b), width // 2 + 1)), np.int8)
    return warp_pair(a, b, radius, np.inf, moves), _backtrack_path(moves, len(a), len(b), width - 1 - left)


@exact_kernel
def warp_pair(a: Floats, b: Floats, radius: int, limit: float, moves: Ints) -> float:
    """Return the minimum cost of a path, or infinity once it must exceed `limit` (early abandoning).

    It sweeps anti-diagonals, whose cells do not depend on each other. If `moves` has rows, it gets each
    cell's move, a row for each anti-diagonal.
    """
    n, m, channels = len(a), len(b), a.shape[1]
    left, width = compute_band_extent(n, m, radius)
    x, y, costs = np.empty((channels, n)), np.empty((channels, m)), np.zeros(min(n, width))
    for c in range(channels):
        for i in range(n):
            x[c, i] = a[i, c]
        for j in range(m):
            y[c, m - 1 - j] = b[j, c]
    antidiagonals = np.full((3, n + 2), np.inf)  # The last three anti-diagonals; row i is at index i + 1.
    antidiagonals[0, 0], second_last, previous, current = 0.0, 0, 1, 2
    one, last = np.uint64(1), channels - 1  # Unsigned indices let the loops vectorise.
    for d in range(n + m - 1):
        low, high = _compute_first_row(d, m, width - 1 - left), min(n - 1, d, (d + left) // 2) + 1
        top, count, column = np.uint64(low), np.uint64(high - low), np.uint64(m - 1 - d + low)
        for c in range(last):
            for k in range(count):
                costs[k] = (x[c, top + k] - y[c, column + k]) ** 2 + (costs[k] if c else 0.0)
        for k in range(count):
            diagonal, up, horizontal = (
                antidiagonals[second_last, top + k],
                antidiagonals[previous, top + k],
                antidiagonals[previous, top + k + one],
            )
            cost = (x[last, top + k] - y[last, column + k]) ** 2 + costs[k]
            antidiagonals[current, top + k + one] = update_cell(cost, diagonal, up, horizontal)
        for k in range(count if len(moves) else np.uint64(0)):
            diagonal, up, horizontal = (
                antidiagonals[second_last, top + k],
                antidiagonals[previous, top + k],
                antidiagonals[previous, top + k + one],
            )
            above = up if up < diagonal else diagonal
            moves[d, k] = _LEFT if horizontal < above else _UP if up < diagonal else _DIAGONAL
        antidiagonals[current, low] = antidiagonals[current, high + 1] = np.inf
        if d % 8 == 7 and limit < np.inf:  # Every path visits one of two anti-diagonals in a row.
            is_below_limit = antidiagonals[previous, top] <= limit
            for k in range(count):
                is_below_limit |= (antidiagonals[current, top + k + one] <= limit) | (
                    antidiagonals[previous, top + k + one] <= limit
                )
            if not is_below_limit:
                return np.inf
        second_last, previous, current = previous, current, second_last
    return antidiagonals[previous, n]


@exact_kernel
def _compute_first_row(diagonal: int, m: int, right: int) -> int:
    """Return the first row of an anti-diagonal in a band of `right` columns past the main diagonal."""
    return max(0, diagonal - m + 1, (diagonal - right + 1) // 2)


@exact_kernel
def _backtrack_path(moves: Ints, n: int, m: int, right: int) -> Ints:
    path, i, j = np.zeros((n + m - 1, 2), np.int64), n - 1, m - 1
    index = len(path) - 1
    while i > 0 or j > 0:
        path[index, 0], path[index, 1] = i, j
        move = _LEFT if i == 0 else _UP if j == 0 else moves[i + j, i - _compute_first_row(i + j, m, right)]
        i, j, index = i - int(move != _LEFT), j - int(move != _UP), index - 1
    return path[index:]


@exact_kernel
def warp_tile(query: Floats, tile: Floats, lengths: Ints, radius: int, limit: float, out: Floats) -> None:
    """Write each lane's minimum cost to `out`, or infinity once every lane exceeds `limit`.

    `lengths` are the lanes' own, in ascending order. A lane that is longer than the query gets no true cost.
    It keeps one row of the band, in which a cell's diagonal predecessor has the cell's own index.
    """
    n, m = len(query), min(len(query), tile.shape[1])
    left = compute_band_extent(n, lengths[0], radius)[0]
    width = left + min(radius, m - 1) + 1
    # The band is that of the shortest lane; an infinite cost keeps each of the others within its own.
    masked_width = left - compute_band_extent(n, m, radius)[0]
    band_mask = np.zeros(masked_width * LANES)
    for lane in range(LANES if masked_width else 0):
        for k in range(left - compute_band_extent(n, lengths[lane], radius)[0]):
            band_mask[k * LANES + lane] = np.inf
    flat = tile.reshape(len(tile), tile.shape[1] * LANES)
    row, costs = np.full((width + 2) * LANES, np.inf), np.empty(width * LANES)
    row[(left + 1) * LANES : (left + 2) * LANES] = 0.0
    last, has_partial_costs = (
        len(tile) - 1,
        len(tile) > 1 or masked_width > 0,
    )  # Whether `costs` adds to the last channel's.
    for i in range(n):
        low, high = max(0, left - i), min(width, m + left - i)
        cells, count = row[low * LANES :], (high - low) * LANES
        start = np.uint64((i - left + low) * LANES)
        for c in range(0, last, 4):  # Four channels a pass avoid most loads and stores of `costs`.
            values = query[i, c], query[i, c + 1], query[i, min(c + 2, last)], query[i, min(c + 3, last)]
            for t in range(np.uint64(count)):
                total = costs[t] if c else 0.0
                for step in range(4):
                    if not step or c + step < last:
                        total += (values[step] - flat[np.uint64(c + step), start + t]) ** 2
                costs[t] = total
        if masked_width and not last:
            costs[:count] = 0.0
        for t in range((masked_width - low) * LANES):
            costs[t] += band_mask[low * LANES + t]
        # One flat loop over cells and lanes: a cell depends on values LANES away, so it vectorises.
        value, others = query[i, last], flat[last, (i - left + low) * LANES :]
        for t in range(count):
            horizontal, diagonal, up = cells[t], cells[t + LANES], cells[t + 2 * LANES]
            cost = (value - others[t]) ** 2
            cells[t + LANES] = update_cell(
                cost + costs[t] if has_partial_costs else cost, diagonal, up, horizontal
            )
        if i % 4 == 3 and limit < np.inf:
            viable_count = 0
            for t in range(count):
                viable_count += cells[t + LANES] <= limit
            if not viable_count:
                out[:] = np.inf
                return
    for lane in range(LANES):
        out[lane] = row[(min(lengths[lane], m) - n + left + 1) * LANES + lane]


@exact_kernel
def compute_envelope(query: Floats, radius: int) -> Floats:
    """(2, channels, points) the query's running minimum and maximum over `radius` points to either side."""
    bounds = np.empty((2, query.shape[1], len(query)))
    for i in range(len(query)):
        for c in range(query.shape[1]):
            low = high = query[i, c]
            for j in range(max(0, i - radius), min(len(query), i + radius + 1)):
                low, high = min(low, query[j, c]), max(high, query[j, c])
            bounds[0, c, i], bounds[1, c, i] = low, high
    return bounds


@exact_kernel
def compute_keogh_bound(bounds: Floats, tile: Floats, out: Floats) -> None:
    """Write LB_Keogh to `out`: each lane's cost outside the envelope, a lower bound of DTW."""
    out[:] = 0.0
    for c in range(len(tile)):
        for i in range(bounds.shape[2]):
            low, high, values = bounds[0, c, i], bounds[1, c, i], tile[c, i]
            for lane in range(len(values)):
                out[lane] += compute_excess(values[lane], low, high)
