"""Tables as CSV text that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from recurra.data.names import FORMULA_PATTERN
from recurra.data.recording import Log


def format_csv(table: Any) -> str:
    """Format a pandas frame, or a mapping of names to columns.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Missing values are blank,
    and times are ISO 8601.

    >>> format_csv({"name": ["=1+1", "a"], "value": [-1.5, float("nan")]}).splitlines()
    ['name,value', "'=1+1,-1.5", 'a,']
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_escape_formula(str(name)) for name in table)
    writer.writerows(zip(*(_format_column(table[name]) for name in table), strict=True))
    return text.getvalue()


def build_log_columns(log: Log, recording_column: str) -> dict[str, Any]:
    """Return a log with times and units as columns: `recording_column`, `time`, then "channel [unit]"."""
    values = np.concatenate([recording.values for recording in log])
    names = [str(recording.name) for recording in log]
    return {
        recording_column: np.repeat(names, [len(recording) for recording in log]),
        "time": np.concatenate([np.asarray(recording.times) for recording in log]),
        **{
            f"{name} [{log.units[name]}]": column for name, column in zip(log.channels, values.T, strict=True)
        },
    }


def _format_column(column: Any) -> Sequence[Any]:
    values = np.asarray(column, dtype=None if hasattr(column, "dtype") else object)
    if values.dtype.kind == "M":
        is_valid = ~np.isnat(values)
        lossless_units = (
            unit for unit in ("s", "ms", "us") if (values.astype(f"M8[{unit}]") == values)[is_valid].all()
        )
        unit: Any = next(lossless_units, "ns")
        return np.where(is_valid, np.datetime_as_string(values, unit), "").tolist()
    return values.tolist() if values.dtype.kind in "biu" else list(map(_format_cell, values.tolist()))


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        # Fifteen significant digits hide floating-point rounding error.
        return f"{value:.15}" if value == value else ""
    return _escape_formula(value) if isinstance(value, str) else value


@lru_cache(maxsize=4096)
def _escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA_PATTERN.match(text) else text
