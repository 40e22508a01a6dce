"""Accept data in any container, as a log."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.data.channel_selection import exclude_channels, find_constant_channels
from recurra.data.columns import as_column
from recurra.data.durations import parse_duration
from recurra.data.names import deduplicate_names, split_unit
from recurra.data.recording import Log, Recording
from recurra.data.series import Series, build_series
from recurra.errors import InputError, OptionError, check_int
from recurra.formatting import format_count
from recurra.io.assembly import add_repair_notes, join_logs
from recurra.io.lazy_log import LazyLog
from recurra.io.options import ReadOptions
from recurra.io.roles import assign_roles, build_log
from recurra.io.table import Table, check_shape
from recurra.io.time_columns import check_guessed_dates, is_time_column
from recurra.io.type_inference import build_table, resolve_date_order

_MAX_ROW_WIDTH = 32
"""In a list, many items of one length up to this are rows: as recordings they could hold no pattern."""


def as_log(data: Any) -> Log:
    """Convert an array, a frame, a recording, a log, or a list of these. The caller's data is not changed.

    A list of numbers, or of short rows, is one recording. Recordings without a name get their position.

    >>> as_log([np.arange(50), np.arange(80)])
    130 rows in 2 recordings: channel 0.
    """
    if isinstance(data, Log) and len(data):
        return data
    if isinstance(data, LazyLog):
        return data.load()
    parts = list(data) if _is_list_of_recordings(data) else [data]
    converted = [
        _convert_recording(part, index) for index, part in enumerate(parts) if not _is_empty_part(part, parts)
    ]
    log = join_logs([log for log, _ in converted])
    return add_repair_notes(
        exclude_channels(log, constant=False) if any(is_table for _, is_table in converted) else log
    )


def _is_list_of_recordings(data: Any) -> bool:
    if isinstance(data, Log):
        return True
    if not isinstance(data, list | tuple) or not data or _is_scalar(data[0]):
        return False
    first = data[0]
    if (
        isinstance(first, list | tuple | np.ndarray)
        and 0 < len(first) <= min(_MAX_ROW_WIDTH, len(data))
        and _is_scalar(first[0])
    ):
        return not all(hasattr(row, "__len__") and len(row) == len(first) for row in data)
    return True


def _is_scalar(item: Any) -> bool:
    return (
        isinstance(item, str | bytes)
        or not (hasattr(item, "__len__") or hasattr(item, "collect"))
        or getattr(item, "ndim", 1) == 0
    )


def _is_empty_part(part: Any, parts: Sequence[Any]) -> bool:
    """An empty recording among others is skipped, and still takes an index."""
    return len(parts) > 1 and not _is_scalar(part) and hasattr(part, "__len__") and len(part) == 0


def _convert_recording(data: Any, index: int) -> tuple[Log, bool]:
    """Return the log, and whether it came from a table, whose columns may be counters."""
    data = data.load() if isinstance(data, LazyLog) else data
    if isinstance(data, Log | Recording):
        return data if isinstance(data, Log) else Log((data,)), False
    if (table := _convert_table(data)) is None:
        values = _convert_numbers(data)
        return Log((Recording(values, tuple(map(str, range(values.shape[1]))), index),)), False
    try:
        roles = assign_roles(table, ReadOptions())
    except OptionError as error:
        remedy = f"change that column of data, or save data as a file and, in read, {error.remedy}"
        raise OptionError(error.cause, remedy) from None
    log = build_log(roles, index)
    guessed_times = [log[0].times] if roles.time and roles.time.names[0] in table.swapped_dates else []
    notes = check_guessed_dates(guessed_times, "give them as datetimes, not as text")
    return replace(log, notes=(*log.notes, *notes)), True


def _convert_table(data: Any) -> Table | None:
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if not isinstance(data, Mapping):
        return None if isinstance(data, np.ndarray | list | tuple) else convert_frame(data)
    arrays = {str(name): np.asanyarray(column) for name, column in data.items()}
    if len({array.shape for array in arrays.values()}) != 1 or next(iter(arrays.values())).ndim != 1:
        raise InputError("data is a dict, but not of columns of one length; give recordings as a list")
    resolve_date_order(table := build_table(arrays, ReadOptions()))
    return table


def _convert_numbers(data: Any) -> Floats:
    """Copy an array or nested lists as (samples, channels)."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | bytes | os.PathLike):
        raise InputError(f"data is text, {str(first)[:60]!r}; give numbers, or recurra.read(paths) for files")
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise InputError("data has rows of different lengths; give each the same channels") from error
    if array.dtype == object and array.ndim:
        array = np.ma.masked_array(
            np.frompyfunc(_convert_number, 1, 1)(np.asarray(array)), np.ma.getmask(array), dtype=float
        )
    if array.dtype.kind not in "biufc":
        content = {"U": "text", "S": "text", "M": "dates", "m": "durations"}.get(array.dtype.kind)
        raise InputError(
            f"data is {content or f'of type {type(data).__name__}'}; give an array or a frame of numbers"
        )
    check_shape(array.shape, "data")
    values = as_column(array, "data")
    values = values.copy() if np.may_share_memory(values, array) else values
    return values.reshape(len(values), -1)


def _convert_number(item: Any) -> float:
    if isinstance(item, Real | Decimal | np.bool_):
        return float(item)
    if item is None or item is np.ma.masked or type(item).__name__ == "NAType":
        return np.nan
    raise InputError(f"data holds {str(item)[:40]!r}, which is {type(item).__name__}; give real numbers")


def convert_frame(data: Any) -> Table | None:
    """Return the table of a frame or a series, or None if `data` is neither."""
    import narwhals as nw

    index: dict[str, Any] = {}
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.Series | pandas.DataFrame):
        columns, index = _split_pandas_frame(
            data.to_frame() if isinstance(data, pandas.Series) else data, pandas
        )
    else:
        frame = nw.from_native(data, allow_series=True, pass_through=True)
        frame = frame.alias(frame.name or "0").to_frame() if isinstance(frame, nw.Series) else frame
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        if not isinstance(frame, nw.DataFrame):
            return None
        columns = frame.to_dict()
    check_shape((len(next(iter(columns.values()), ())), len(columns)), "data")
    columns = index | columns
    units = {name: unit for name in columns if (unit := split_unit(name)[1])}
    table = build_table(
        {name: _convert_series(column, nw) for name, column in columns.items()}, ReadOptions(), units
    )
    table.units |= units
    resolve_date_order(table)
    for name in index:
        if name in table.columns and not is_time_column(table, name):
            del table.columns[name]
    for name, column in columns.items():
        if (
            name in table.columns
            and isinstance(column, nw.Series)
            and getattr(column.dtype, "time_zone", None)
        ):
            table.utc_times[name] = as_column(_convert_series(column.dt.convert_time_zone("UTC"), nw), name)
    return table


def _split_pandas_frame(frame: Any, pandas: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the columns, and the index levels that may be times or labels, under distinct names."""
    import narwhals as nw

    def wrap_column(
        column: Any,
    ) -> Any:  # Narwhals takes longer to wrap a column than NumPy to read a short one.
        is_numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
        return column.to_numpy() if is_numpy else nw.from_native(pandas.Series(column), series_only=True)

    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level.to_timestamp() if isinstance(level, pandas.PeriodIndex) else level for level in levels]
    levels = [level for level in levels if level.name is not None or level.dtype.kind not in "iuf"]
    levels = [level for level in levels if level.name not in names or level.dtype.kind in "Mm"]
    all_names = deduplicate_names(
        [*names, *("index" if level.name is None else str(level.name) for level in levels)]
    )
    columns = dict(zip(all_names, (wrap_column(column) for _, column in frame.items()), strict=False))
    return columns, dict(zip(all_names[len(names) :], map(wrap_column, levels), strict=True))


def _convert_series(series: Any, nw: Any) -> Any:
    if isinstance(series, np.ndarray):
        return series
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy()
    if getattr(dtype, "time_zone", None):
        return series.dt.replace_time_zone(None).to_numpy()
    if dtype.is_nested():
        return np.full(len(series), "nested", object)
    values = series.to_numpy()
    return values if values.dtype.kind in "Mm" else np.ma.masked_array(values, series.is_null().to_numpy())


_MAX_MAGNITUDE = 1e100
"""Beyond this, the sums of products of squares overflow."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of all recordings, end to end."""

    values: Floats
    """(n, channels) float64 and finite: a row with a missing value repeats a complete one."""
    valid: Mask
    starts: Ints
    """The first row of each recording."""
    data: Any
    """The argument from which the rows were converted."""
    unused: dict[str, str]

    @cached_property
    def log(self) -> Log:
        return as_log(self.data)

    def __len__(self) -> int:
        return len(self.values)

    def to_sample_count(self, length: Any, name: str, *, minimum: int) -> int:
        """Convert a length to rows; a duration goes by the usual step."""
        if isinstance(length, str) or parse_duration(length) is not None:
            return as_series(self.log).to_sample_count(length, name, minimum=minimum)
        return check_int(length, name, minimum=minimum)


def as_rows(data: Any, other: Any = None, other_name: str = "other") -> tuple[Rows, Rows | None]:
    """Convert data, and other data to compare it with.

    Channels are paired by name if both have the same names, and else by position. A channel that is
    empty in `data`, or constant in both, is left out unless nothing else is left.
    """
    if (plain := _wrap_plain_array(data)) and ((second := _wrap_plain_array(other)) or other is None):
        return plain, second
    log = as_log(data)
    unused = find_constant_channels(log)
    if list(unused.values()).count("empty") == len(log.channels):
        raise InputError("the data holds no finite values; check the channels that you chose")
    other_log = None if other is None else as_log(other)
    pairs = dict(
        zip(
            log.channels,
            log.channels if other_log is None else _pair_channels(log, other_log, other_name),
            strict=True,
        )
    )
    if other_log is not None:
        other_constant = find_constant_channels(other_log)
        unused = {
            name: reason
            for name, reason in unused.items()
            if reason == "empty" or pairs[name] in other_constant
        }
    if len(unused) == len(pairs):
        unused = {name: reason for name, reason in unused.items() if reason == "empty"}
    names = [name for name in pairs if name not in unused]
    second = None if other_log is None else _concatenate_rows(other_log, [pairs[name] for name in names], {})
    return _concatenate_rows(log, names, {**log.unused, **unused}), second


def _wrap_plain_array(data: Any) -> Rows | None:
    """One channel of ordinary floats needs no log, which takes longer to make than a short profile."""
    flat = type(data) is np.ndarray and data.dtype == float and data.ndim == 1 and len(data)
    if not (flat and -_MAX_MAGNITUDE <= data.min() <= data.max() <= _MAX_MAGNITUDE):
        return None
    return Rows(data[:, None], np.ones(len(data), bool), np.zeros(1, np.int64), data, {})


def _pair_channels(log: Log, other_log: Log, name: str) -> tuple[str, ...]:
    if len(other_log.channels) != len(log.channels):
        raise InputError(
            f"{name} has {format_count(len(other_log.channels), 'channel')} "
            f"and the data has {len(log.channels)}; give both the same channels"
        )
    return log.channels if set(log.channels) == set(other_log.channels) else other_log.channels


def _concatenate_rows(log: Log, names: list[str], unused: dict[str, str]) -> Rows:
    parts = [np.column_stack([recording.column(name) for name in names]) for recording in log]
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    valid = np.asarray(np.isfinite(values).all(1))
    if not valid.all():
        latest = np.maximum.accumulate(np.where(valid, np.arange(len(valid)), valid.argmax()))
        values = values[latest] if valid.any() else np.zeros_like(values)
    if (largest := max(values.max(), -values.min())) > _MAX_MAGNITUDE:
        raise InputError(
            f"the data holds {largest:g}, which is too large to square; rescale it or make it NaN"
        )
    return Rows(values, valid, np.cumsum([0, *map(len, parts[:-1])]), log, unused)


def as_series(data: Any, *, channels: Sequence[str] | None = None, step: float | None = None) -> Series:
    """Put any data on a regular grid.

    Without `channels`, those that are constant, empty or mostly missing are left out. With them, exactly
    those are taken, in that order; an array with as many unnamed columns stands for them. `step` sets
    the seconds a sample for data that has times.

    >>> series = as_series([1, 2, None, 4] + [None] * 20 + [5, 6])
    >>> series.values[:, 0].tolist(), series.valid_segments.tolist()
    ([1.0, 2.0, 3.0, 4.0, 4.0, 5.0, 6.0], [[0, 4], [5, 7]])
    """
    return build_series(as_log(data), channels=channels, step=step)
