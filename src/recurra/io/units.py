"""Convert between units, with Pint. It is imported only when two units differ, since it loads slowly."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from recurra.errors import InputError

_SPELLINGS = (
    (r"(?i)^(deg(rees?)?\.? ?|[°º.] ?)?C(elsius)?$|℃", "degC"),
    (r"(?i)^(deg(rees?)?\.? ?|[°º.] ?)?F(ahrenheit)?$|℉", "degF"),
    (r"(?i)^(km/?hr?|kph)$", "km/h"),
    (r"(?i)^(rpm|[1UR]?/min|rev/min)$", "rpm"),
    (r"\b([kmM]?N)m\b", r"\1*m"),
    (r"(?i)^(%\s?rh|pct)$", "%"),
    (r"(?<=[a-z])([23])\b", r"**\1"),
)
"""Spellings of loggers that Pint does not know or takes for other units, such as C (coulomb)."""


@cache
def _get_registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(maxsize=1024)
def find_conversion(source: str, target: str) -> tuple[float, float] | None:
    """Return the scale and the offset from unit `source` to `target`, or None if there is no conversion.

    >>> find_conversion("kW", "W"), find_conversion("kW", "bar")
    ((1000.0, 0.0), None)
    """
    for pattern, replacement in _SPELLINGS:
        source, target = re.sub(pattern, replacement, source), re.sub(pattern, replacement, target)
    if source == target:
        return 1.0, 0.0
    if re.search(r"/s(²|\W*2)", source + target):  # Beside an acceleration, g is not the gram.
        source, target = (re.sub(r"^(m?)[gG]$", r"\1gravity", unit) for unit in (source, target))
    if not re.search("rad|deg|°", source + target):  # For Pint, a revolution is 2 pi and not 1.
        source, target = source.replace("rpm", "1/min"), target.replace("rpm", "1/min")
    # Pint evaluates its input as an expression, so only short products of names and small powers reach it.
    if all(
        len(unit) <= 32 and not re.search(r"\d\d|(\^|\*\*)\W*\d\W*(\^|\*\*)", unit)
        for unit in (source, target)
    ):
        try:
            zero, one = (_get_registry().Quantity(value, source).m_as(target) for value in (0.0, 1.0))
            return float(f"{one - zero:.13g}"), float(zero)
        except Exception:  # Pint's parser raises errors of many classes for text that is not a unit.
            pass
    return (1.0, 0.0) if source.casefold() == target.casefold() else None


def convert_units[Values](values: Values, source: str, target: str, subject: str) -> Values:
    """Convert a number or an array from unit `source` to `target`. If either is "", they count as equal.

    `subject` names the values in the `InputError` for units that cannot be converted.
    """
    if source == target or not (source and target):
        return values
    if (conversion := find_conversion(source, target)) is None:
        raise InputError(
            f"{subject} is in both {target} and {source}, which cannot be converted",
            "correct the unit, or choose other channels",
        )
    scaled: Any = values
    return values if conversion == (1.0, 0.0) else scaled * conversion[0] + conversion[1]


def choose_unit(units: Iterable[str]) -> str:
    """Return the smallest of the `units` that can be converted to the first, or "" if there are none."""
    first, *others = [*dict.fromkeys(filter(None, units))] or [""]
    scales = {
        unit: conversion[0]
        for unit in others
        if (conversion := find_conversion(unit, first)) and not conversion[1]
    }
    return min([first, *scales], key=lambda unit: scales.get(unit, 1.0))
