"""Choose the number of digits that tells the rows of a table apart."""

from collections.abc import Callable, Sequence

import numpy as np

from recurra.arrays import Floats
from recurra.formatting import format_count, format_duration, format_number

_MIN_FIT_DECIMALS, _MAX_FIT_DECIMALS = 2, 6


def format_distinct(
    values: Sequence[float],
    format_value: Callable[[float, int], str] = format_number,
    digits: range = range(3, 10),
) -> list[str]:
    """Format `values` with the first of `digits` that gives different values different texts, or the last.

    >>> format_distinct([90.01, 90.04, 90.04, 12.0])
    ['90.01', '90.04', '90.04', '12']
    """
    for digit_count in digits:
        texts = [format_value(value, digit_count) for value in values]
        if len(set(texts)) == len(np.unique(values)):
            break
    return texts


def format_durations(durations: Sequence[float], *, has_times: bool) -> list[str]:
    """Format seconds, or rows if not `has_times`, with up to four digits.

    >>> format_durations([59.8, 60.0, 175.0], has_times=True)
    ['59.8 s', '60 s', '2.92 min']
    """
    if has_times:
        return format_distinct(durations, format_duration, range(2, 5))
    return [format_count(round(duration), "row") for duration in durations]


def choose_fit_decimals(fits: Floats) -> int:
    """Return the decimals that give two digits of the interquartile range of `fits`, and of 1 - median.

    >>> choose_fit_decimals(np.array([0.8, 0.9971, 0.9978, 0.9985, 0.9990]))
    4
    """
    lower, median, upper = np.quantile(fits, [0.25, 0.5, 0.75]) if len(fits) else (0, 0, 0)
    scale = min((scale for scale in (upper - lower, 1 - median) if scale > 1e-9), default=1.0)
    return int(np.clip(1 - np.floor(np.log10(scale)), _MIN_FIT_DECIMALS, _MAX_FIT_DECIMALS))
