"""Fill one tile of the CrossMatch score matrix (Eq. 9 and 10 of the patterns paper), and report its peaks.

    score(i, j) = max(0, max(score(i-1, j-1) + reward, score(i-1, j) + warp, score(i, j-1) + warp) - cost)

The cells of an anti-diagonal do not depend on each other, so a strip of rows is swept one anti-diagonal
at a time, a row to a vector lane. Each cell carries the extent of its path, and so its start.
"""

from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.runtime.jit import exact_kernel

STRIP = 128
"""The rows swept side by side. Lane 0 is the lowest; lane `STRIP` holds the row above the strip."""
FIELDS = 4
"""A cell is its score, the rows and columns of its path, and its score again if a match could end there."""
GAP = 1e30
"""The value of a missing sample, whose cost ends every path."""

# The sweep's state is one flat array. With fixed offsets, the compiler sees that its parts are disjoint.
_PITCH = STRIP + 16
_ROWS, _COLUMNS, _END_SCORE = range(_PITCH, FIELDS * _PITCH, _PITCH)
_NEXT = FIELDS * _PITCH
"""The offset from a cell to the diagonal predecessor of the next cell in its lane."""
_PEAK, _COST = 2 * _NEXT, 3 * _NEXT
SLOT_COUNT = 1 << 12


class CrossMatchSeries(NamedTuple):
    """A series as CrossMatch reads it, in float32."""

    values: Floats
    """(channels, n) scaled so that the Euclidean distance of two samples is their cost."""
    moving: Floats
    """(n,) 1, or 0 where the series is idle. The reward of a cell is the product of its two."""


class PathLimits(NamedTuple):
    """The constraints on paths. All are floats."""

    warp: float
    """The reward of a horizontal or vertical step: 0 or less."""
    min_score: float
    min_length: float
    max_length: float
    """A path ends before either side is longer."""
    offset: float
    """Within one series, cells with j - i up to this are 0, and a path ends where its sides would overlap.
    Between two series it is -inf."""


@exact_kernel
def round_limits(limits: PathLimits) -> tuple[Any, ...]:
    """Return the fields of `limits` in float32."""
    warp, min_score, offset = np.float32(limits.warp), np.float32(limits.min_score), np.float32(limits.offset)
    return warp, min_score, np.float32(limits.min_length), np.float32(limits.max_length), offset


@exact_kernel
def update_cell(
    before: Any, above: Any, corner: Any, cost: Any, reward: Any, lag: Any, limits: tuple[Any, ...]
) -> tuple[tuple[Any, Any, Any, Any], bool]:
    """Return the cell with these three predecessors, and whether `corner` is a peak.

    Cells are tuples of `FIELDS` float32 values. `lag` is j - i, or infinity between two series.
    """
    warp, min_score, min_length, max_length, offset = limits
    zero, one = np.float32(0), np.float32(1)
    score, rows, columns = before[0], before[1], before[2] + one
    if above[0] >= score:
        score, rows, columns = above[0], above[1] + one, above[2]
    is_peak, is_diagonal = corner[3] > score, corner[0] + reward >= score + warp
    score = (corner[0] + reward if is_diagonal else score + warp) - cost
    if is_diagonal:
        rows, columns = corner[1] + one, corner[2] + one
    if (
        not (score > zero)
        & (rows <= max_length)
        & (columns <= max_length)
        & (columns <= lag)
        & (lag > offset)
    ):
        score = rows = columns = zero
    is_long = (rows >= min_length) & (columns >= min_length)
    can_end = is_diagonal & (cost < reward) & (score >= min_score) & is_long
    return (score, rows, columns, score if can_end else zero), is_peak & (corner[3] >= score)


@exact_kernel
def scan_tile(
    x: CrossMatchSeries,
    row: int,
    y: CrossMatchSeries,
    column: int,
    top: Floats,
    left: Floats,
    limits: PathLimits,
) -> Floats:
    """Fill the tile whose first cell is (row, column), and return its peaks.

    `top` (1 + columns, FIELDS) holds the row above from the corner on, and `left` (rows, FIELDS) the
    column before. They become the tile's last row and column. Samples past the end of a series are gaps.

    A peak is a cell that gained by a diagonal step, keeps to the limits and is above its three successors.
    It is reported by the tile of its diagonal successor, as x start, x stop, y start, y stop and score.
    Of peaks with one start, some that are not the best may be left out.
    """
    width = len(top) - 1
    column_samples = _copy_samples(y, column - STRIP - 1, 1, width + 2 * STRIP, column, column + width, -GAP)
    state, flags = np.empty(_COST + STRIP + 16, np.float32), np.empty(STRIP, np.uint8)
    state = state[-np.int64(state.ctypes.data) % 64 // 4 :]  # Stores that straddle cache lines cost double.
    cost_bounds, slots = np.empty(width, np.float32), np.zeros(SLOT_COUNT, np.int64)
    peaks, count = np.empty((4 * STRIP, 5)), 0
    for first in range(0, len(left), STRIP):
        i, edge = row + first, left[first : first + STRIP]
        strip = _copy_samples(x, i + STRIP - 1, -1, STRIP, i, i + len(edge), GAP)
        _compute_cost_bounds(strip, column_samples, cost_bounds)
        cost_bounds[: int(max(0.0, i + limits.offset - column + 1))] = 1
        state[:], t = 0, int(np.int64(-2))  # A literal would compile `_sweep_strip` twice.
        while t < width + len(edge) - 1:
            if count + STRIP > len(peaks):
                peaks = np.concatenate((peaks, peaks))
            t, count = _sweep_strip(
                strip,
                i,
                column_samples,
                column,
                t,
                limits,
                (top, edge, cost_bounds, state, flags),
                (peaks, count, slots),
            )
    return peaks[:count]


@exact_kernel
def _copy_samples(
    series: CrossMatchSeries, first: int, step: int, count: int, low: int, high: int, gap: float
) -> CrossMatchSeries:
    """Copy `count` samples from `first` on; missing ones and those outside [low, high) become `gap`."""
    values, moving = np.empty((len(series.values), count), np.float32), np.zeros(count, np.float32)
    for k in range(count):
        index = first + k * step
        is_valid = low <= index < min(high, len(series.moving)) and series.values[0, index] < GAP / 2
        moving[k] = series.moving[index] if is_valid else 0
        for channel in range(len(values)):
            values[channel, k] = series.values[channel, index] if is_valid else gap
    return CrossMatchSeries(values, moving)


@exact_kernel
def _compute_cost_bounds(
    strip: CrossMatchSeries, column_samples: CrossMatchSeries, cost_bounds: Floats
) -> None:
    """For each column, a lower bound of the squared cost of its cells, or 1 if none has a reward."""
    zero, moving = np.float32(0), column_samples.moving[STRIP + 1 :]
    for k in range(len(cost_bounds)):
        cost_bounds[k] = np.float32(1) - moving[k]
    for channel in range(len(strip.values)):
        low, high, values = np.float32(GAP), np.float32(-GAP), column_samples.values[channel, STRIP + 1 :]
        for k in range(STRIP):
            if strip.moving[k] > 0:
                low, high = min(low, strip.values[channel, k]), max(high, strip.values[channel, k])
        for k in range(len(cost_bounds)):
            outside = max(low - values[k], values[k] - high, zero)
            cost_bounds[k] += outside * outside


@exact_kernel
def _sweep_strip(
    x: CrossMatchSeries,
    i: int,
    y: CrossMatchSeries,
    column: int,
    start: int,
    limits: PathLimits,
    buffers: tuple[Floats, Floats, Floats, Floats, Ints],
    output: tuple[Floats, int, Ints],
) -> tuple[int, int]:
    """Sweep a strip from step `start` to its end, or until `peaks` is full. Returns the next step and count.

    At step t, row i + r is at column + t - r, in lane STRIP - 1 - r. A lane is flagged when its diagonal
    predecessor is a peak. This is one function because a call for each step would cost as much as the
    step. Unsigned indices avoid Numba's test for negative ones.
    """
    (top, left, cost_bounds, state, flags), (peaks, count, slots) = buffers, output
    width, height, is_multichannel = len(top) - 1, len(left), len(x.values) > 1
    lag, words = column - i if limits.offset >= 0 else np.inf, flags.view(np.uint64)
    zero, single_limits = np.float32(0), round_limits(limits)
    active_until = start + max(height, 2) if start > -2 else start
    for t in range(start, width + height - 1):
        if 0 <= t < width and cost_bounds[np.uint64(t)] < 1:
            active_until = max(active_until, t + height)
        has_path = has_peak = False
        # With no open path and no column within tolerance of the strip's values, all cells stay 0.
        if t < active_until:
            index, first_lag = np.uint64(t + 2), np.float32(lag + t - 2 * (STRIP - 1))
            for channel in range(len(x.values) if is_multichannel else 0):
                for k in range(STRIP):
                    difference = x.values[channel, k] - y.values[channel, index + np.uint64(k)]
                    state[_COST + k] = (state[_COST + k] if channel else zero) + difference * difference
            for k in range(STRIP):
                j, up, back = index + np.uint64(k), k + 1, _NEXT + k
                cost = np.sqrt(state[_COST + k]) if is_multichannel else abs(x.values[0, k] - y.values[0, j])
                reward, cell_lag = x.moving[k] * y.moving[j], first_lag + np.float32(np.int32(2 * k))
                before = state[k], state[_ROWS + k], state[_COLUMNS + k]
                above = state[up], state[_ROWS + up], state[_COLUMNS + up], state[_END_SCORE + up]
                corner = state[back], state[_ROWS + back], state[_COLUMNS + back], state[_END_SCORE + back]
                state[back], state[_ROWS + back], state[_COLUMNS + back], state[_END_SCORE + back] = above
                cell, is_peak = update_cell(before, above, corner, cost, reward, cell_lag, single_limits)
                state[k], state[_ROWS + k], state[_COLUMNS + k], state[_END_SCORE + k] = cell
                flags[k] = is_peak
                if is_peak:
                    state[_PEAK + k], state[_PEAK + _ROWS + k] = corner[3], corner[1]
                    state[_PEAK + _COLUMNS + k] = corner[2]
                has_path |= cell[0] > 0
                has_peak |= is_peak
        if t + 1 < width:
            has_path |= top[np.uint64(t + 2), 0] > 0
            for field in range(FIELDS):
                state[field * _PITCH + STRIP] = top[np.uint64(t + 2), field]
        if 0 <= t + 1 < height:
            has_path |= left[t + 1, 0] > 0
            for field in range(FIELDS):
                state[field * _PITCH + STRIP - 2 - t] = left[t + 1, field]
        if t >= width - 1:
            for field in range(FIELDS):
                left[t - width + 1, field] = state[field * _PITCH + STRIP - 2 - t + width]
        if t >= height - 2:
            for field in range(FIELDS):
                top[np.uint64(t - height + 2), field] = state[np.uint64(field * _PITCH + STRIP - height)]
        if has_peak:
            count = _append_peaks(state, words, i, column + t, t - width + 1, height, peaks, count, slots)
            if count + STRIP > len(peaks):
                return t + 1, count
        if has_path:
            active_until = max(active_until, t + 3)
    return width + height - 1, count


@exact_kernel
def _append_peaks(
    state: Floats, words: Ints, i: int, j: int, low: int, high: int, peaks: Floats, count: int, slots: Ints
) -> int:
    """Append the peaks flagged in the strip's rows [low, high); its first row is at (i, j).

    `words` holds eight flags each.
    """
    for word in range(STRIP // 8):
        flags, k = np.int64(words[word]), 8 * word - 1
        while flags:
            flagged, flags, k = flags & 1, flags >> 8, k + 1
            r = STRIP - 1 - k
            if not (flagged and low <= r < high):
                continue
            rows, columns = int(state[_PEAK + _ROWS + k]), int(state[_PEAK + _COLUMNS + k])
            peak = i + r - rows, i + r, j - r - columns, j - r
            count = record_peak(peaks, count, slots, peak, state[_PEAK + k])
    return count


@exact_kernel
def record_peak(peaks: Floats, count: int, slots: Ints, peak: tuple[int, int, int, int], score: Any) -> int:
    """Add a peak to the first `count` of `peaks`, and return their new count.

    `slots` is a hash table of the rows of recent starts, through which a better peak replaces a worse.
    """
    x_start, x_stop, y_start, y_stop = peak
    slot = (x_start * 67 + y_start) % SLOT_COUNT
    index = slots[slot]
    if index >= count or peaks[index, 0] != x_start or peaks[index, 2] != y_start:
        index = slots[slot] = count
        count += 1
    elif (score, -x_stop, -y_stop) <= (peaks[index, 4], -peaks[index, 1], -peaks[index, 3]):
        return count
    peaks[index, 0], peaks[index, 1], peaks[index, 2], peaks[index, 3] = peak
    peaks[index, 4] = score
    return count
