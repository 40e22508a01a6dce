"""Check the options of the generators, and draw values from their ranges."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from recurra.errors import InputError, check_int, check_number

Shape = tuple[int, int]


Range = float | tuple[float, float]
"""A number, or a range `(minimum, maximum)` to draw from uniformly."""
MAX_VALUES = 200_000_000


def check_value_count(value_count: float) -> None:
    """Raise `InputError` if `value_count` exceeds `MAX_VALUES`."""
    if value_count > MAX_VALUES:
        raise InputError(
            f"the series may need {value_count:,.0f} values, and the limit is {MAX_VALUES:,}; "
            "lower length, channels or the size and number of the patterns"
        )


def draw_factor(rng: Generator, max_factor: float, size: Shape | None = None) -> Any:
    """Draw log-uniformly from `1 / max_factor` to `max_factor`."""
    return max_factor ** rng.uniform(-1, 1, size)


def draw_integer(rng: Generator, bounds: tuple[int, int]) -> int:
    """Draw uniformly from `bounds`, both included."""
    return int(rng.integers(*bounds, endpoint=True))


def check_ratio(value: float, name: str) -> float:
    """Check a maximum factor, which must be from 1 to 100."""
    return check_number(value, name, minimum=1, maximum=100)


def convert_snr(snr: float | None) -> float:
    """Convert `snr` in decibels to the noise's standard deviation over the signal's; None gives 0."""
    return 0.0 if snr is None else 10 ** (-check_number(snr, "snr", minimum=-100) / 20)


def check_integer_range(value: Range, name: str, minimum: int) -> tuple[int, int]:
    return check_range(value, name, check_int, minimum)


def check_range(
    value: Range, name: str, check: Callable[..., Any], minimum: float = -np.inf
) -> tuple[Any, Any]:
    """Return `value` as `(minimum, maximum)`, with `check` applied to each bound."""
    bounds = value if isinstance(value, tuple | list) else (value, value)
    checked = [check(bound, name, minimum=minimum) for bound in bounds]
    if len(checked) != 2 or checked[0] > checked[1]:
        raise InputError(f"{name} is {value!r}; give a number, or a range (minimum, maximum)")
    return checked[0], checked[1]
