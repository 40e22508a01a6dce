"""Dynamic time warping of outlines: float32 arrays of shape (channel_count, bin_count)."""

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.runtime.jit import exact_kernel

_LANES = 16
"""Pairs that are aligned at once, so that each step of the recurrence is a vector operation."""


@exact_kernel
def _fill_tables(
    first: Floats, second: Floats, pairs: Ints, band: int, penalty: float, tables: Floats
) -> None:
    """Fill `tables[(row + 1) % len(tables), column + 1, lane]` with the cumulative costs of `_LANES` pairs.

    A diagonal step counts twice, so all paths have the same total weight. Any other step adds `penalty`.
    """
    channel_count, bin_count = first.shape[1:]
    lanes, step_cost = np.uint64(tables.shape[2]), np.float32(penalty)
    size = np.uint64(bin_count) * lanes
    rows, columns = np.empty((channel_count, size), np.float32), np.empty((channel_count, size), np.float32)
    errors = np.empty(size, np.float32)
    for lane in range(_LANES):
        pair = min(lane, len(pairs) - 1)
        for channel in range(channel_count):
            for index in range(bin_count):
                rows[channel, index * _LANES + lane] = first[pairs[pair, 0], channel, index]
                columns[channel, index * _LANES + lane] = second[pairs[pair, 1], channel, index]
    for column in range(bin_count + 1):
        for lane in range(_LANES):
            tables[0, column, lane] = np.inf if column else 0.0
    for row in range(bin_count):
        start, stop = max(0, row - band), min(bin_count, row + band + 1)
        above, current = tables[row % len(tables)], tables[(row + 1) % len(tables)]
        for lane in range(_LANES):
            current[start, lane] = current[min(stop + 1, bin_count), lane] = np.inf
        for index in range(np.uint64(start) * lanes, np.uint64(stop) * lanes):
            errors[index] = 0.0
        for channel in range(channel_count):
            values, offset = columns[channel], np.uint64(row) * lanes
            for column in range(np.uint64(start), np.uint64(stop)):
                for cell in range(lanes):
                    errors[column * lanes + cell] += (
                        rows[channel, offset + cell] - values[column * lanes + cell]
                    ) ** 2
        for column in range(np.uint64(start), np.uint64(stop)):
            following = column + np.uint64(1)
            for cell in range(lanes):
                error = errors[column * lanes + cell]
                uneven = min(above[following, cell], current[column, cell]) + step_cost
                current[following, cell] = error + min(above[column, cell] + error, uneven)


@exact_kernel
def compute_dtw_distances(first: Floats, second: Floats, pairs: Ints, band: int, penalty: float) -> Floats:
    """Return the mean squared DTW error of `first[i]` and `second[j]` for each row (i, j) of `pairs`."""
    bin_count = first.shape[2]
    tables, distances = np.empty((2, bin_count + 1, _LANES), np.float32), np.empty(len(pairs))
    for start in range(0, len(pairs), _LANES):
        _fill_tables(first, second, pairs[start : start + _LANES], band, penalty, tables)
        for lane in range(min(_LANES, len(pairs) - start)):
            distances[start + lane] = tables[bin_count % 2, bin_count, lane] / (2 * bin_count)
    return distances


@exact_kernel
def compute_dtw_positions(references: Floats, outlines: Floats, band: int, penalty: float) -> Floats:
    """Return (outline_count, bin_count): the mean position to which each bin of `references[0]` aligns."""
    count, channel_count, bin_count = outlines.shape
    tables = np.empty((bin_count + 1, bin_count + 1, _LANES), np.float32)
    positions, pairs = np.empty((count, bin_count)), np.empty((count, 2), np.int64)
    for index in range(count):
        pairs[index, 0], pairs[index, 1] = 0, index
    for index in range(count):
        lane = index % _LANES
        if lane == 0:
            _fill_tables(references, outlines, pairs[index : index + _LANES], band, penalty, tables)
        row = column = last_column = bin_count - 1
        while row >= 0 and column >= 0:
            positions[index, row] = (column + last_column + 1) / 2
            error = 0.0
            for channel in range(channel_count):
                error += (references[0, channel, row] - outlines[index, channel, column]) ** 2
            diagonal = tables[row, column, lane] + error - penalty
            above, left = tables[row, column + 1, lane], tables[row + 1, column, lane]
            if diagonal <= min(above, left):
                row, column = row - 1, column - 1
                last_column = column
            elif above <= left:
                row, last_column = row - 1, column
            else:
                column -= 1
    return positions


@exact_kernel
def find_best_subsequences(reference: Floats, windows: Floats, penalty: float, rows: Ints) -> Floats:
    """Return (window_count, 2): where two `rows` of `reference` lie on its best open-ended path in a window.

    Each reference bin counts once, and advances by 0 to 3 bins; an advance other than 1 adds `penalty`.
    """
    (channel_count, row_count), column_count = reference.shape, windows.shape[2]
    totals = np.full((row_count, column_count + 3), np.inf, np.float32)
    positions, step_cost = np.empty((len(windows), 2)), np.float32(penalty)
    for index in range(len(windows)):
        for row in range(row_count):
            current, previous = totals[row, 3:], totals[max(row - 1, 0)]
            for column in range(column_count):
                uneven = min(previous[column + 3], previous[column + 1], previous[column] + step_cost)
                current[column] = min(previous[column + 2], uneven + step_cost) if row else 0.0
            for channel in range(channel_count):
                value, values = reference[channel, row], windows[index, channel]
                for column in range(column_count):
                    current[column] += (value - values[column]) ** 2
        end = 3
        for column in range(3, column_count + 3):
            if totals[row_count - 1, column] < totals[row_count - 1, end]:
                end = column
        for row in range(row_count - 1, -1, -1):
            for side in range(2):
                if row == rows[side]:
                    positions[index, side] = end - 3
            best, advance = np.inf, 0
            for step in (1, 0, 2, 3):
                total = totals[max(row - 1, 0), end - step] + penalty * abs(step - 1)
                if total < best:
                    best, advance = total, step
            end -= advance
    return positions
