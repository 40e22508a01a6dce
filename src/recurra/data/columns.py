"""The dtypes of columns, and conversion to them."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Ints
from recurra.errors import InputError

MAX_VALUES = 1_000_000_000
"""Rows times columns read from one file: 8 GB as float64."""
type ColumnKind = Literal["number", "datetime", "duration", "text"]
type Column = NDArray[Any]
"""By kind: float64 with NaN, datetime64[ns] or timedelta64[ns] with NaT, or objects (str or None)."""
_COLUMN_DTYPES = tuple(map(np.dtype, ("f8", "M8[ns]", "m8[ns]")))
_NANOSECONDS = {"[s]": 10**9, "[ms]": 10**6, "[us]": 10**3}
_KIND_BY_DTYPE: dict[str, ColumnKind] = {"f": "number", "M": "datetime", "m": "duration"}


def find_value_changes(column: Column) -> Ints:
    """Return the first index of each run of equal cells."""
    return np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]])[: len(column)])


def get_column_kind(column: Column) -> ColumnKind:
    """Return the kind of `column`, from its dtype."""
    return _KIND_BY_DTYPE.get(column.dtype.kind, "text")


def as_column(values: Any, name: str) -> Column:
    """Convert a NumPy array, masked or not, to the type of its kind. It may share the array's memory."""
    if type(values) is np.ndarray and values.dtype in _COLUMN_DTYPES:
        return values
    mask, values = np.ma.getmask(values), np.asarray(np.ma.getdata(values))
    kind, missing = values.dtype.kind, np.array(None)
    if kind in "biuf":
        column, missing = values.astype(float, copy=False), np.array(np.nan)
    elif kind in "Mm":
        missing = np.array("NaT", f"{kind}8[ns]")
        factor, ticks = (
            values.dtype.isnative * _NANOSECONDS.get(values.dtype.str[3:], 0),
            values.view(np.int64),
        )
        if factor and max(int(ticks.max(initial=0)), -int(ticks.min(initial=0))) * factor < 2**63:
            column = (ticks * factor).view(missing.dtype)  # This is several times faster than `astype`.
        else:  # Beyond 292 years from 1970, nanoseconds wrap around.
            column = values.astype(missing.dtype, copy=False)
            mask = mask | (np.abs(values.astype(f"{kind}8[s]").view(np.int64)) > 9.2e9)
    elif kind == "c":
        raise InputError(f"{name} holds complex numbers; give their magnitude, or real and imaginary parts")
    else:
        column = (values.astype(str) if kind == "S" else values).astype(object, copy=False)
    return np.where(mask, missing, column) if mask.any() else column
