"""Windows in float32 with their envelopes, and the two lower bounds of DTW that these give.

The coarse bound is LB_Keogh on segment means (LB_PAA). The fine bound is Lemire's LB_Improved, in which
the envelope of the projection is replaced by a wider one that needs no work for each pair.
"""

from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats
from recurra.kernels.distances.warping import compute_excess
from recurra.kernels.matrix_profile.windows import Windows, read_window
from recurra.runtime.jit import exact_kernel, kernel

STAGE_ROWS = 16
"""The rows of a DTW matrix between two tests for early abandoning."""
VALUES, LOWER, UPPER, INNER_LOWER, INNER_UPPER = range(5)
"""The inner bounds are the lower envelope of `UPPER`, and the upper envelope of `LOWER`."""
_PADDING = 1e18
"""Two padding samples align at no cost, and no path can afford to align one with a real sample."""
_MAX_VALUE = 1e12
"""Values are clipped to this, which can only lower a distance."""
_SEGMENT_COUNT = 16


class WarpedSide(NamedTuple):
    """The windows along one side of the DTW distance matrix."""

    windows: Windows
    normalize: bool
    radius: int
    origins: Floats
    """(channels,) a value is screened as `(value - origin) / unit`."""
    unit: float


class Block(NamedTuple):
    """Consecutive windows, as they are screened. The ends of an envelope are the window's own samples."""

    curves: Floats
    """(window_count, 5, channels, padded_length) each window starts at index `get_margin(radius)`."""
    summaries: Floats
    """(3, segment_count, window_count) segment sums of the first three curves over the root of their
    lengths. NaN for an unusable window."""
    max_values: Floats
    """(window_count,) the largest magnitude."""


@exact_kernel
def get_margin(radius: int) -> int:
    """Return the padding before a window: at least `radius`, and a whole number of SIMD vectors."""
    return -(-radius // 8) * 8


@exact_kernel
def build_block(side: WarpedSide, first: int, count: int) -> Block:
    """Prepare the `count` windows from `first` on."""
    channels, length, radius = len(side.origins), side.windows.length, side.radius
    margin = get_margin(radius)
    padded_length = -(-length // STAGE_ROWS) * STAGE_ROWS + 2 * margin
    curves = np.empty((count, 5, channels, padded_length), np.float32)
    segment_count = min(_SEGMENT_COUNT, length // 2 * 2)
    summaries = np.empty((3, channels * segment_count, count), np.float32)
    max_values, window, scratch = np.zeros(count), np.empty(length), np.empty((2, padded_length), np.float32)
    for w in range(count):
        for c in range(channels):
            read_window(side.windows, first + w, c, side.normalize, window)
            own = curves[w, :, c]
            for k in range(padded_length):
                own[VALUES, k] = _PADDING
            for k in range(length):
                value = min(max((window[k] - side.origins[c]) / side.unit, -_MAX_VALUE), _MAX_VALUE)
                own[VALUES, margin + k], max_values[w] = value, max(max_values[w], abs(value))
            _fill_envelopes(curves, w, c, length, radius, scratch)
            _summarize_curves(curves, w, c, length, margin, summaries)
        if not side.windows.usable[first + w]:
            summaries[VALUES, 0, w] = np.nan
    return Block(curves, summaries, max_values)


@kernel
def _fill_envelopes(curves: Floats, w: int, c: int, length: int, radius: int, scratch: Floats) -> None:
    """Each is a running maximum of a curve or of its negation, computed by doubling the span."""
    start, margin, size = np.uint64(radius), np.uint64(get_margin(radius)), np.uint64(length)
    for target, source, sign in (
        (LOWER, VALUES, -1),
        (UPPER, VALUES, 1),
        (INNER_LOWER, UPPER, -1),
        (INNER_UPPER, LOWER, 1),
    ):
        factor, span, current = np.float32(sign), 1, 0
        for k in range(start):
            scratch[0, k] = scratch[0, start + size + k] = -np.inf
        for k in range(size):
            scratch[0, start + k] = factor * curves[w, source, c, margin + k]
        while span <= 2 * radius:
            step = min(span, 2 * radius + 1 - span)
            span, shift = span + step, np.uint64(step)
            for k in range(np.uint64(length + 2 * radius + 1 - span)):
                near, far = scratch[current, k], scratch[current, k + shift]
                scratch[1 - current, k] = near if near > far else far
            current = 1 - current
        for k in range(size):
            curves[w, target, c, margin + k] = factor * scratch[current, k]
        if source == VALUES:  # Every path aligns the two first samples, and the two last.
            for end in (margin, margin + size - np.uint64(1)):
                curves[w, target, c, end] = curves[w, VALUES, c, end]


@kernel
def _summarize_curves(curves: Floats, w: int, c: int, length: int, margin: int, summaries: Floats) -> None:
    """The first and the last sample are segments of their own."""
    segment_count, start = min(_SEGMENT_COUNT, length // 2 * 2), 0
    for segment in range(segment_count):
        stop = (
            length
            if segment == segment_count - 1
            else 1 + (length - 2) * segment // max(1, segment_count - 2)
        )
        values = lower = upper = 0.0
        for k in range(np.uint64(margin + start), np.uint64(margin + stop)):
            values += curves[w, VALUES, c, k]
            lower += curves[w, LOWER, c, k]
            upper += curves[w, UPPER, c, k]
        row, scale = c * segment_count + segment, 1 / np.sqrt(stop - start)
        summaries[VALUES, row, w] = values * scale
        summaries[LOWER, row, w], summaries[UPPER, row, w] = lower * scale, upper * scale
        start = stop


@kernel
def compute_coarse_bounds(x: Floats, i: int, y: Floats, first: int, count: int, bounds: Floats) -> None:
    """Write to the rows of `bounds` both LB_PAA of summary `i` of `x` and `count` of `y` from `first` on."""
    start, size = np.uint64(first), np.uint64(count)
    for k in range(size):
        bounds[0, k] = bounds[1, k] = 0
    for s in range(0, x.shape[1], 2):  # Two segments a pass halve the loads and stores of `bounds`.
        own = (
            (x[VALUES, s, i], x[LOWER, s, i], x[UPPER, s, i]),
            (x[VALUES, s + 1, i], x[LOWER, s + 1, i], x[UPPER, s + 1, i]),
        )
        for k in range(size):
            forward, backward, j = bounds[0, k], bounds[1, k], start + k
            for step in range(2):
                (value, lower, upper), segment = own[step], np.uint64(s + step)
                forward += compute_excess(value, y[LOWER, segment, j], y[UPPER, segment, j])
                backward += compute_excess(y[VALUES, segment, j], lower, upper)
            bounds[0, k], bounds[1, k] = forward, backward


@kernel
def compute_fine_bound(x: Floats, i: Any, y: Floats, j: Any, length: int, margin: int, terms: Floats) -> Any:
    """Return LB_Improved of curves `i` of `x` and `j` of `y`, and write its `terms` (channels, points).

    The terms from index `radius + row` on bound the cost of the matrix from `row` on.
    """
    bound = np.float32(0)
    for c in range(np.uint64(x.shape[2])):
        for k in range(np.uint64(length)):
            p = np.uint64(margin) + k
            lower, inner_lower = x[i, LOWER, c, p], y[j, INNER_LOWER, c, p]
            upper, inner_upper = x[i, UPPER, c, p], y[j, INNER_UPPER, c, p]
            lower, upper = (
                lower if lower < inner_lower else inner_lower,
                upper if upper > inner_upper else inner_upper,
            )
            term = compute_excess(x[i, VALUES, c, p], y[j, LOWER, c, p], y[j, UPPER, c, p])
            terms[c, k] = term = term + compute_excess(y[j, VALUES, c, p], lower, upper)
            bound += term
    return bound
