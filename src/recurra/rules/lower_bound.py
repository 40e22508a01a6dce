"""A lower-bound filter: which queries may be within their thresholds of the last few windows.

A `SlidingQuery` vectorises across windows, which is slow on a stream that delivers one sample at a time.
The filter vectorises along one window instead. That reorders its sums, so it only rejects queries, with a
margin for rounding; every reported distance comes from the `SlidingQuery`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.distances.measures import SlidingQuery
from recurra.kernels.distances.slopes import compute_difference_slopes, compute_spline_slopes
from recurra.kernels.distances.tiles import DIFFERENCES, LOCKSTEP, SPLINE
from recurra.kernels.distances.warping import warp_pair
from recurra.runtime.jit import kernel

_MAX_WARPING_WINDOWS, _MAX_LOCKSTEP_WINDOWS = 16, 64
"""With more new windows than this, computing all distances is as fast as filtering."""
_MIN_RELATIVE_DEVIATION = 1e-6
"""A window whose deviation is below this fraction of its level is never rejected: rounding dominates."""


class LowerBoundFilter:
    """Filters `queries` that read the same channels, each against its entry of `thresholds`."""

    def __init__(self, queries: Sequence[SlidingQuery], thresholds: Sequence[float]) -> None:
        self._query_values = np.concatenate([query.query for query in queries])
        self._bounds = np.concatenate([query.bounds for query in queries], axis=2)
        self._selected, rows, offset = np.zeros(len(queries), bool), [], 0
        for query, threshold in zip(queries, thresholds, strict=True):
            (feature, radius, order), size = query.settings, query.query.size
            # Hölder's inequality bounds a distance of any order by that of order 1 or 2.
            power = 1 if order < 2 else 2
            max_cost = ((threshold + 1e-8 * size) * size ** (1 / power - 1 / order)) ** power
            rows.append((offset, len(query.query), query.grain, feature, radius, power, max_cost))
            offset += len(query.query)
        self._parameters = np.array(rows, float)
        self._max_window_count = (
            _MAX_LOCKSTEP_WINDOWS if (self._parameters[:, 4] == LOCKSTEP).all() else _MAX_WARPING_WINDOWS
        )

    def select_queries(self, samples: Floats, start: int, stop: int) -> Sequence[int] | Ints:
        """Return the indices of the queries that may match a window that ends in `[start, stop)`."""
        if stop - start > self._max_window_count:
            return range(len(self._selected))
        if _mark_queries(
            samples, start, stop, self._parameters, self._query_values, self._bounds, self._selected
        ):
            return self._selected.nonzero()[0]
        return ()


@kernel
def _mark_queries(
    samples: Floats,
    start: int,
    stop: int,
    parameters: Floats,
    query_values: Floats,
    bounds: Floats,
    selected: Mask,
) -> bool:
    """Set `selected` for each query whose lower bound is within its `max_cost`; return whether any is."""
    channel_count, any_selected = query_values.shape[1], False
    window = np.empty((channel_count, len(query_values)))
    for index in range(len(parameters)):
        offset = np.uint64(parameters[index, 0])
        point_count = np.uint64(parameters[index, 1])
        grain = np.uint64(parameters[index, 2])
        feature = parameters[index, 3]
        radius = int(parameters[index, 4])
        power = parameters[index, 5]
        max_cost = parameters[index, 6]
        selected[index] = False
        for last in range(start, stop):
            first = np.uint64(last + 1) - point_count * grain
            cost = 0.0
            is_imprecise = False
            total_deviation = 0.0
            for c in range(channel_count):
                deviation = _normalize_window(samples, c, first, grain, point_count, window)
                is_imprecise |= 0 < deviation < _MIN_RELATIVE_DEVIATION * abs(samples[c, first])
                total_deviation += deviation
                if feature in (DIFFERENCES, SPLINE):
                    slopes = window[c, :point_count].reshape(-1, 1)
                    if feature == SPLINE:
                        compute_spline_slopes(slopes.copy(), slopes)
                    else:
                        compute_difference_slopes(slopes.copy(), slopes)
                for i in range(point_count):  # LB_Keogh, which without a band is the distance itself.
                    above = window[c, i] - bounds[1, c, offset + i]
                    below = bounds[0, c, offset + i] - window[c, i]
                    excess = above if above > below else below
                    cost += (excess * excess if power == 2 else excess) if excess > 0 else 0.0
            if total_deviation > 0 and cost <= max_cost and radius != LOCKSTEP:
                query, no_moves = query_values[offset : offset + point_count], np.empty((0, 0), np.int8)
                cost = warp_pair(query, window[:, :point_count].T.copy(), radius, max_cost, no_moves)
            if total_deviation > 0 and (is_imprecise or cost <= max_cost):
                selected[index] = any_selected = True
                break
    return any_selected


@kernel
def _normalize_window(
    samples: Floats, c: int, first: Any, grain: Any, point_count: Any, window: Floats
) -> float:
    """Write the z-normalised block means of channel `c`, and return their standard deviation; NaN at a gap.

    `first`, `grain` and `point_count` are unsigned, which lets the loops vectorise.
    """
    if grain == 1:
        for i in range(point_count):
            window[c, i] = samples[c, first + i]
    else:
        for i in range(point_count):
            block_sum = 0.0
            for k in range(grain):
                block_sum += samples[c, first + i * grain + k]
            window[c, i] = block_sum / grain
    level, total, square_total = window[c, 0], 0.0, 0.0
    for i in range(point_count):
        difference = window[c, i] - level
        total, square_total = total + difference, square_total + difference * difference
    mean = level + total / point_count
    deviation = np.sqrt(square_total / point_count - (total / point_count) ** 2)
    scale = 1 / deviation if deviation > 0 else 0.0
    for i in range(point_count):
        window[c, i] = (window[c, i] - mean) * scale
    return deviation
