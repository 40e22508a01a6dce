"""Search one tile of the DTW distance matrix for nearest neighbours, by a cascade of ever costlier tests.

A pair must pass the two lower bounds of `envelopes`, and then DTW in float32 with early abandoning, before
its distance is computed in float64. Thresholds include the worst rounding error, so the search is exact.
"""

from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.distances.warping import update_cell, warp_pair
from recurra.kernels.matrix_profile.envelopes import (
    STAGE_ROWS,
    VALUES,
    Block,
    WarpedSide,
    build_block,
    compute_coarse_bounds,
    compute_fine_bound,
    get_margin,
)
from recurra.kernels.matrix_profile.tiling import ZERO_TOLERANCE, Join, Neighbors, Tile, insert_neighbor
from recurra.kernels.matrix_profile.windows import Windows, read_window
from recurra.runtime.jit import exact_kernel, kernel

_LANES = 64
_ROUNDING = 2.0**-24
_MAX_TILE_SIZE = 2048
_MAX_TILE_CELLS = 2e10
"""The DTW cells of a tile in which no pair is pruned: a few seconds of work."""
_MAX_TILE_VALUES = 1 << 20
"""The samples of the windows of a tile's rows. Each takes about 80 bytes of the task's memory."""
_CHUNK_LAGS = 256
"""The lags that are filtered for all rows before the next: few enough for their windows to stay cached."""
_BATCH_PAIRS = 1 << 14
"""The pairs that are screened between two updates of the thresholds."""


def choose_tile_size(join: Join) -> int:
    """Return the side of a tile. It depends on the work alone, and not on the thread count."""
    value_count = len(join.a.values) * join.a.length
    max_size = (_MAX_TILE_CELLS / (value_count * (2 * join.radius + 1))) ** 0.5
    return max(16, min(_MAX_TILE_SIZE, int(max_size), _MAX_TILE_VALUES // value_count))


def prepare_sides(join: Join) -> tuple[WarpedSide, WarpedSide]:
    """Return the sides of `join.a` and `join.b`, with one origin and unit that suit float32."""
    origins, unit = np.zeros(len(join.a.values)), 1.0
    if not join.normalize:
        norms = join.a.norms[join.a.norms > 0]
        origins, unit = np.median(join.a.values, axis=1), float(np.median(norms)) if len(norms) else 1.0
    a_side = WarpedSide(join.a, join.normalize, join.radius, origins, unit)
    return a_side, a_side._replace(windows=join.b)


@exact_kernel
def compute_warped_distances(
    a: Windows, rows: Ints, b: Windows, columns: Ints, normalize: bool, radius: int
) -> Floats:
    """Return the DTW distance from each window `rows` of `a` to window `columns` of `b`."""
    distances, buffers = np.empty(len(rows)), np.empty((2, len(a.values), a.length))
    for pair in range(len(rows)):
        cost = _compute_cost(a, rows[pair], b, columns[pair], normalize, radius, buffers)
        distances[pair] = np.sqrt(cost / len(a.values))
    return distances


@exact_kernel
def _compute_cost(
    a: Windows, i: int, b: Windows, j: int, normalize: bool, radius: int, buffers: Floats
) -> float:
    for c in range(len(a.values)):
        read_window(a, i, c, normalize, buffers[0, c])
        read_window(b, j, c, normalize, buffers[1, c])
    return warp_pair(buffers[0].T.copy(), buffers[1].T.copy(), radius, np.inf, np.empty((0, 0), np.int8))


def search_tile(a: WarpedSide, b: WarpedSide, tile: Tile, rows: Neighbors, columns: Neighbors) -> None:
    """Update the neighbours of the tile's `rows` and `columns`."""
    x, y = build_block(a, rows.first, len(rows.squares)), build_block(b, columns.first, len(columns.squares))
    thresholds = _compute_thresholds(a, x, rows), _compute_thresholds(b, y, columns)
    pairs, lag, row = np.empty((_BATCH_PAIRS + _CHUNK_LAGS, 2), np.int64), 0, 0
    while lag < tile.lags:
        lag, row, count = _filter_pairs(x.summaries, y.summaries, lag, row, tile.lags, *thresholds, pairs)
        costs = _screen_pairs(x.curves, y.curves, pairs[:count], a.windows.length, a.radius, *thresholds)
        passed = np.flatnonzero(costs < np.inf)
        passed = passed[np.argsort(costs[passed], kind="stable")]  # The nearest pairs rule out the others.
        _confirm_pairs(a, x, rows, b, y, columns, pairs[passed], costs[passed], *thresholds)


@exact_kernel
def _compute_thresholds(side: WarpedSide, block: Block, neighbors: Neighbors) -> Floats:
    thresholds = np.empty(len(neighbors.squares), np.float32)
    for w in range(len(thresholds)):
        thresholds[w] = _compute_threshold(side, neighbors, w, block.max_values[w])
    return thresholds


@exact_kernel
def _compute_threshold(side: WarpedSide, neighbors: Neighbors, w: int, max_value: float) -> float:
    """Return the float32 cost above which a pair cannot be nearer than the last neighbour of window `w`."""
    square, windows = neighbors.squares[w, -1], side.windows
    value_count = len(windows.values) * windows.length
    if square <= (ZERO_TOLERANCE * value_count if side.normalize else 0.0):
        return -np.inf
    # A path has under 2 * value_count terms. The first factor covers rounded values, the second their sum.
    distance = np.sqrt(square) / side.unit + 8 * _ROUNDING * np.sqrt(2 * value_count) * max_value
    return distance**2 * (1 + _ROUNDING * (8 * value_count + 64)) + 1e-30


@kernel
def _filter_pairs(
    x: Floats,
    y: Floats,
    lag: int,
    row: int,
    lags: int,
    x_thresholds: Floats,
    y_thresholds: Floats,
    pairs: Ints,
) -> tuple[int, int, Any]:
    """Fill `pairs` with those within the coarse bound, from the chunk at `lag` and `row` on.

    Returns the lag and the row at which to resume, and the pair count.
    """
    bounds, passes = np.empty((2, _CHUNK_LAGS), np.float32), np.empty(_CHUNK_LAGS, np.uint8)
    count = np.uint64(0)
    while lag < lags and count + np.uint64(_CHUNK_LAGS) <= len(pairs):
        size = max(0, min(_CHUNK_LAGS, lags - lag, len(y_thresholds) - row - lag))
        compute_coarse_bounds(x, row, y, row + lag, size, bounds)
        start, own = np.uint64(row + lag), x_thresholds[row]
        for k in range(np.uint64(size)):
            threshold = own if own > y_thresholds[start + k] else y_thresholds[start + k]
            passes[k] = (bounds[0, k] <= threshold) & (bounds[1, k] <= threshold)
        for k in range(np.uint64(size)):
            pairs[count, 0], pairs[count, 1] = row, start + k
            count += np.uint64(passes[k])
        lag, row = (lag, row + 1) if row + 1 < len(x_thresholds) else (lag + _CHUNK_LAGS, 0)
    return lag, row, np.int64(count)


@kernel
def _screen_pairs(
    x: Floats, y: Floats, pairs: Ints, length: int, radius: int, x_thresholds: Floats, y_thresholds: Floats
) -> Floats:
    """Return the float32 DTW cost of each pair, or infinity if it is above both windows' thresholds.

    Each SIMD lane advances its own pair by a stage at a time. It takes the next pair that passes the fine
    bound as soon as its cost exceeds its budget: the threshold, less the bound of the remaining rows.
    """
    channels, width, margin = x.shape[2], 2 * radius + 1, get_margin(radius)
    stage_count = -(-length // STAGE_ROWS)
    costs, terms = np.full(len(pairs), np.inf, np.float32), np.zeros(x.shape[2:], np.float32)
    x_lanes = np.zeros((channels, STAGE_ROWS, _LANES), np.float32)
    y_lanes = np.zeros((channels, STAGE_ROWS + 2 * radius, _LANES), np.float32)
    cells = np.full((width + 4, _LANES), np.inf, np.float32)  # One row of the band, from index 2 on.
    partial_costs = np.zeros((2, (width + 1) * _LANES), np.float32)
    lane_pairs, lane_stages = np.full(_LANES, -1), np.zeros(_LANES, np.uint64)
    budgets, minima = np.zeros((_LANES, stage_count + 1), np.float32), np.zeros(_LANES, np.float32)
    x_start, y_start, overlap = np.uint64(margin), np.uint64(margin - radius), np.uint64(2 * radius)
    next_pair, stage_rows = 0, np.uint64(STAGE_ROWS)
    while True:
        active_count = 0
        for lane in range(np.uint64(_LANES)):
            stage = lane_stages[lane]
            if lane_pairs[lane] >= 0 and (minima[lane] > budgets[lane, stage] or stage == stage_count):
                if cells[radius + 2, lane] <= budgets[lane, stage]:
                    costs[lane_pairs[lane]] = cells[radius + 2, lane]
                lane_pairs[lane] = -1
            while lane_pairs[lane] < 0 and next_pair < len(pairs):
                i, j = np.uint64(pairs[next_pair, 0]), np.uint64(pairs[next_pair, 1])
                budget = max(x_thresholds[i], y_thresholds[j])
                if compute_fine_bound(x, i, y, j, length, margin, terms) <= budget:
                    for remaining in range(stage_count):
                        stage = np.uint64(stage_count - remaining)
                        budgets[lane, stage], first = (
                            budget,
                            np.uint64(radius) + (stage - np.uint64(1)) * stage_rows,
                        )
                        for c in range(np.uint64(channels)):
                            for k in range(stage_rows):
                                budget -= terms[c, first + k]
                    for c in range(np.uint64(channels)):
                        for k in range(overlap):
                            y_lanes[c, k, lane] = y[j, VALUES, c, y_start + k]
                    for k in range(np.uint64(2), np.uint64(width + 2)):
                        cells[k, lane] = np.inf
                    cells[radius + 2, lane], lane_pairs[lane], lane_stages[lane] = 0, next_pair, 0
                next_pair += 1
            if lane_pairs[lane] >= 0:
                i, j = np.uint64(pairs[lane_pairs[lane], 0]), np.uint64(pairs[lane_pairs[lane], 1])
                row = lane_stages[lane] * stage_rows
                for c in range(np.uint64(channels)):
                    for k in range(stage_rows):
                        x_lanes[c, k, lane] = x[i, VALUES, c, x_start + row + k]
                        y_lanes[c, overlap + k, lane] = y[j, VALUES, c, y_start + overlap + row + k]
                lane_stages[lane] += np.uint64(1)
                active_count += 1
        if not active_count:
            return costs
        _advance_stage(x_lanes, y_lanes, cells, partial_costs, minima)


@kernel
def _advance_stage(
    x_lanes: Floats, y_lanes: Floats, band: Floats, partial_costs: Floats, minima: Floats
) -> None:
    """Advance `band` by a stage, write its `minima`, and shift `y_lanes` for the next stage.

    Two rows share a pass: cell k of the first and cell k - 1 of the second lie in the same column.
    """
    width, last, lanes = np.uint64(len(band) - 4), np.uint64(len(x_lanes) - 1), np.uint64(_LANES)
    x, y, cells = x_lanes.reshape(len(x_lanes), -1), y_lanes.reshape(len(y_lanes), -1), band.reshape(-1)
    one, two, three = lanes, np.uint64(2 * _LANES), np.uint64(3 * _LANES)
    zero, infinity = np.float32(0), np.float32(np.inf)
    for row in range(np.uint64(0), np.uint64(STAGE_ROWS * _LANES), two):
        for k in range(width + np.uint64(1)):
            first_mask, second_mask = infinity if k == width else zero, zero if k else infinity
            for c in range(last):
                for lane in range(lanes):
                    t = k * lanes + lane
                    first, second = x[c, row + lane] - y[c, row + t], x[c, row + one + lane] - y[c, row + t]
                    partial_costs[0, t] = first * first + (partial_costs[0, t] if c else first_mask)
                    partial_costs[1, t] = second * second + (partial_costs[1, t] if c else second_mask)
            for lane in range(lanes):
                t = k * lanes + lane
                value, before = y[last, row + t], cells[t + one]
                first, second = x[last, row + lane] - value, x[last, row + one + lane] - value
                first = first * first + (partial_costs[0, t] if last else first_mask)
                second = second * second + (partial_costs[1, t] if last else second_mask)
                cells[t + two] = cell = update_cell(first, cells[t + two], cells[t + three], before)
                cells[t + one] = update_cell(second, before, cell, cells[t])
    for lane in range(lanes):
        minima[lane] = np.inf
    for k in range(np.uint64(2), width + np.uint64(2)):
        for lane in range(lanes):
            minima[lane] = band[k, lane] if band[k, lane] < minima[lane] else minima[lane]
    for c in range(np.uint64(len(y))):
        for index in range((width - np.uint64(1)) * lanes):
            y[c, index] = y[c, index + np.uint64(STAGE_ROWS * _LANES)]


@exact_kernel
def _confirm_pairs(
    a: WarpedSide,
    x: Block,
    rows: Neighbors,
    b: WarpedSide,
    y: Block,
    columns: Neighbors,
    pairs: Ints,
    costs: Floats,
    x_thresholds: Floats,
    y_thresholds: Floats,
) -> None:
    """Compute in float64 each pair whose screened cost is within a threshold, and record nearer ones."""
    buffers = np.empty((2, len(a.origins), a.windows.length))
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        if costs[pair] <= max(x_thresholds[i], y_thresholds[j]):
            row, column = rows.first + i, columns.first + j
            square = _compute_cost(a.windows, row, b.windows, column, a.normalize, a.radius, buffers)
            if square < rows.squares[i, -1]:
                insert_neighbor(rows.squares, rows.indices, i, square, column)
                x_thresholds[i] = _compute_threshold(a, rows, i, x.max_values[i])
            if square < columns.squares[j, -1]:
                insert_neighbor(columns.squares, columns.indices, j, square, row)
                y_thresholds[j] = _compute_threshold(b, columns, j, y.max_values[j])
