"""The axis along which a machine ages: dates, a channel such as the odometer, or the order of the log."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra import formatting
from recurra.errors import InputError, check_number

DAY = 86400.0
MAX_ELAPSED_DAYS = 3650
"""Plain seconds beyond this are a timestamp, and not the time since the start."""
_TIME_UNITS = (("days", DAY), ("h", 3600.0), ("min", 60.0), ("s", 1.0))


@dataclass(frozen=True)
class Axis:
    """Positions on it are floats; dates are days since 1970."""

    name: str
    unit: str
    """What a slope is per."""
    dated: bool = False
    scale: float = 1.0
    """The user's own units in one unit of the axis: seconds in a day, where times are plain seconds."""

    def to_user_units(self, positions: Any) -> NDArray[Any]:
        """Return positions as the user knows them: dates, seconds, rows, or the channel's values."""
        positions = np.asarray(positions, float)
        if not self.dated:
            return positions * self.scale
        known = np.isfinite(positions)
        timestamps = np.round(np.where(known, positions, 0) * DAY).astype(np.int64).astype("M8[s]")
        return np.where(known, timestamps, np.datetime64("NaT", "s"))

    def format_position(self, position: float, span: float, *, exact: bool = False) -> str:
        """Return a position for a sentence, as precise as the `span` of the data calls for.

        >>> dates = Axis("date", "day", dated=True)
        >>> dates.format_position(17352.5, 290), dates.format_position(17352.5, 290, exact=True)
        ('July 2017', '5 July 2017')
        """
        if self.dated:
            time = self.to_user_units(position).item()
            if span > 90 and not exact:
                return f"{time:%B %Y}"
            clock = "" if span > 5 else f" {time:%H:%M}" if span > 0.02 else f" {time:%H:%M:%S}"
            return f"{time.day} {time:%B %Y}{clock}"
        if self.scale != 1:
            seconds = position * self.scale
            unit, size = self.choose_time_unit(span)
            digits = max(0, 2 - math.floor(math.log10(max(span * self.scale / size, 1e-6))))
            return (
                f"{seconds / size:,.{digits}f} {unit}"
                if abs(position) < MAX_ELAPSED_DAYS
                else f"{seconds:,.0f} s"
            )
        if self.name in ("row", "recording"):
            return f"{self.name} {position:,.0f}"
        value = f"{position:,.0f}" if abs(position) >= 1000 else formatting.format_number(position, 4)
        return f"{self.name} {value}" if self.unit == self.name else f"{value} {self.unit}"

    def choose_time_unit(self, span: float) -> tuple[str, float]:
        """Return the name and the seconds of the unit that suits a `span` of an axis of plain seconds."""
        return next((pair for pair in _TIME_UNITS if span * self.scale >= 3 * pair[1]), _TIME_UNITS[-1])

    def format_slope_unit(self, unit: str) -> str:
        """Return the unit of the slope of a quantity in `unit`: "g/s per day"."""
        return f"{unit}{',' if unit.startswith('per ') else ''} per {self.unit}".strip()

    def parse_period(self, reference: Any) -> tuple[float, float]:
        """Return the positions between which a reference period lies, given its end, or its start and end."""
        pair = isinstance(reference, Sequence) and not isinstance(reference, str)
        ends = list(reference) if pair else [None, reference]
        if len(ends) != 2:
            raise InputError(f"reference is {reference!r}; give its end, or its start and its end")
        start = -math.inf if ends[0] is None else self._parse_position(ends[0], end=False)
        return start, math.inf if ends[1] is None else self._parse_position(ends[1], end=True)

    def _parse_position(self, value: Any, *, end: bool) -> float:
        if not self.dated:
            with suppress(ValueError):
                value = float(value) if isinstance(value, str) else value
            return check_number(value, f"reference (a position along {self.name})") / self.scale
        try:
            if not isinstance(value, str | date | np.datetime64):
                raise ValueError(value)
            timestamp = np.datetime64(_normalize_date(value))
            if not np.datetime64("1000") < timestamp.astype("M8[Y]") < np.datetime64("9999"):
                raise ValueError(value)
        except ValueError:
            raise InputError(f"reference is {value!r}; give a date such as '2025-04-30'") from None
        if end:  # A day or a month is included whole.
            unit: Any = np.datetime_data(timestamp.dtype)
            timestamp += np.timedelta64(1, unit)
        return float((timestamp.astype("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D"))


def _normalize_date(time: Any) -> Any:
    """Drop the UTC offset, as the times of a log do; and hyphenate 20250430, which NumPy reads as a year."""
    if isinstance(time, str):
        text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", time.strip())
        return re.sub(r"(:\d\d(\.\d+)?) ?(Z|[-+]\d\d(:?\d\d)?)$", r"\1", text)
    return time.replace(tzinfo=None) if isinstance(time, datetime) else time
