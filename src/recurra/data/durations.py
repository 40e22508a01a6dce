"""Parse durations such as "1h 30min"."""

import re
from datetime import timedelta

import numpy as np

_UNIT_NAMES = {
    1e-9: "ns nsec nanosecond nanoseconds",
    1e-6: "us µs μs usec micros microsecond microseconds",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "m min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86400.0: "d day days",
    604800.0: "w week weeks",
}
SECONDS_PER_UNIT = {
    word: size for size, words in _UNIT_NAMES.items() for word in words.split() if word != "m"
}
"""The seconds in each unit of time. A lone "m" is minutes in a duration, but metres in a heading."""

_TERM_PATTERN = r"\s*(\d+\.?\d*|\.\d+)\s*([^\W\d]+)\s*"


def parse_duration(value: object) -> float | None:
    """Return the seconds in a duration, or None if `value` is not one.

    >>> parse_duration("90s"), parse_duration("1h 30min"), parse_duration("soon")
    (90.0, 5400.0, None)
    """
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        is_undefined = np.isnat(value) or np.datetime_data(value.dtype)[0] in ("generic", "M", "Y")
        return None if is_undefined else float(value / np.timedelta64(1, "s"))
    if not isinstance(value, str) or not re.fullmatch(f"({_TERM_PATTERN})+", value):
        return None
    terms, units = re.findall(_TERM_PATTERN, value.lower()), SECONDS_PER_UNIT | {"m": 60.0}
    if any(unit not in units for _, unit in terms):
        return None
    return sum(float(number) * units[unit] for number, unit in terms)
