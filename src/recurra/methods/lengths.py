"""Validate the limits on pattern length, and infer missing ones for the methods that need both."""

from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.io.conversion import Rows

_LENGTH_RATIO = 6
"""The default ratio of `max_length` to `min_length`."""
_MIN_INFERRED_LENGTH = 8


def check_length_limits(
    data: Series | Rows, min_length: Any, max_length: Any, minimum: int
) -> tuple[int | None, int | None]:
    """Return both limits in samples, each at least `minimum`; None stays None."""
    lower = None if min_length is None else data.to_sample_count(min_length, "min_length", minimum=minimum)
    upper = None if max_length is None else data.to_sample_count(max_length, "max_length", minimum=minimum)
    if lower and upper and lower > upper:
        raise InputError(f"min_length {min_length!r} is above max_length {max_length!r}; swap or change them")
    return lower, upper


def complete_length_limits(
    values: Floats, segments: Ints, min_length: int | None, max_length: int | None
) -> tuple[int, int]:
    """Infer missing limits, and cap `max_length` at the length that fits twice into `segments`.

    If `min_length` does not fit twice, the result has `max_length < min_length`. `values`
    (n, channels) should be free of spikes.
    """
    segment_lengths = np.sort(np.append(segments[:, 1] - segments[:, 0], 0))
    capacity = int(max(segment_lengths[-1] // 2, segment_lengths[-2]))
    if min_length is None and max_length is None:
        max_length = min(
            _LENGTH_RATIO * max(_estimate_time_scale(values, capacity), 2 * _MIN_INFERRED_LENGTH),
            max(capacity // 2, min(capacity, 2 * _MIN_INFERRED_LENGTH)),
        )
        min_length = max(max_length // _LENGTH_RATIO, _MIN_INFERRED_LENGTH)
    max_length = max_length or _LENGTH_RATIO * (min_length or 0)
    return min_length or min(
        max(min(max_length, capacity) // _LENGTH_RATIO, _MIN_INFERRED_LENGTH), max_length
    ), min(max_length, capacity)


def _estimate_time_scale(values: Floats, capacity: int) -> int:
    """Return the median over channels of the lag at which the variogram has risen by a quarter."""
    if capacity < 2:
        return 1
    lags = np.unique(np.geomspace(1, capacity // 2, 60).astype(int))
    stride = 1 + len(values) // 20_000 | 1
    variogram = np.array([np.abs(values[lag::stride] - values[:-lag:stride]).mean(0) for lag in lags])
    has_risen = variogram >= variogram[0] + (variogram.max(0) - variogram[0]) / 4
    return int(np.median(lags[has_risen.argmax(0)]))
