"""Select and convert the columns of a stream: of in-memory chunks, and of CSV lines.

A chunk has too few rows for type inference, so the columns of the training data decide how it is read.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats
from recurra.data.columns import ColumnKind, as_column, get_column_kind
from recurra.data.names import find_name, look_up_name
from recurra.data.recording import Recording
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.conversion import convert_frame
from recurra.io.streaming import ColumnSelection, StreamHeader
from recurra.io.table import Table
from recurra.io.time_columns import find_time

_NATIVE_DTYPES = (np.dtype(float), np.dtype("M8[ns]"))
"""Arrays of these types need no conversion."""


@dataclass(frozen=True)
class ChannelQuery:
    """The channels that one model, such as a rule, reads, and the columns of its training data."""

    model_name: str
    """The model's name in error messages, such as "rule 1"."""
    channels: Sequence[str]
    training_channels: tuple[str, ...]
    """All channels of the training data, in order. They name the columns of data without names."""
    time_column: str | None
    """The time column of the training data."""

    def find_indices(self, available_channels: Sequence[str]) -> tuple[int, ...]:
        """Return the index of each of `channels` in `available_channels`.

        Channels are matched by name, or by position if either the data or the training data has no names.
        """
        matches = [look_up_name(name, available_channels) for name in self.channels]
        if None not in matches:
            return tuple(map(available_channels.index, matches))
        index_names = _make_index_names(len(available_channels))
        is_unnamed = index_names in (tuple(available_channels), self.training_channels)
        if is_unnamed and len(available_channels) == len(self.training_channels):
            return tuple(map(self.training_channels.index, self.channels))
        raise InputError(
            f"{self.model_name} needs the channel {self.channels[matches.index(None)]!r}, and the data has "
            f"{format_list(available_channels)}; give data with {format_list(self.training_channels)}"
        )


def convert_chunk(
    chunk: Any, times: Any, queries: Sequence[ChannelQuery]
) -> tuple[Floats, Sequence[str], NDArray[Any] | None]:
    """Convert the next rows of a stream.

    Parameters
    ----------
    chunk : array, frame, mapping, Recording or named row
        An array is (row_count,), (row_count, channel_count) or one row of the training channels.
    times : (row_count,) seconds or datetimes, or None
        Overrides the time column of a frame or mapping.
    queries : sequence of ChannelQuery
        The models that read the stream.

    Returns
    -------
    values : (row_count, channel_count) float
    channels : sequence of str
        The column names, or the column indices as text for an array.
    times : (row_count,) float seconds or datetime64, or None
    """
    if isinstance(chunk, Recording):
        return chunk.values, chunk.channels, chunk.times
    if isinstance(chunk, np.ndarray | float | list) or (table := _convert_to_table(chunk, queries)) is None:
        values = _convert_values(chunk, len(queries[0].training_channels) if queries else 1)
        names = _make_index_names(values.shape[1])
    elif not table.columns:
        return np.empty((0, 0)), (), None
    else:
        if len({column.shape for column in table.columns.values()}) != 1:
            raise InputError("the columns of chunk differ in length; give each a value for each row")
        time_name = select_time_column(
            {name: get_column_kind(column) for name, column in table.columns.items()}, queries
        )
        if (
            times is None
            and time_name
            and len(table.columns[time_name])
            and (time_axis := find_time(table, time_name))
        ):
            times = time_axis.values
        names = tuple(
            name
            for name, column in table.columns.items()
            if get_column_kind(column) == "number" and name != time_name
        )
        if not names:
            raise InputError("chunk has no numeric column; give the channels of the training data")
        values = np.column_stack([table.columns[name] for name in names])
    return values, names, None if times is None else _convert_times(times, len(values))


@cache
def _make_index_names(column_count: int) -> tuple[str, ...]:
    return tuple(map(str, range(column_count)))


def _convert_to_table(chunk: Any, queries: Sequence[ChannelQuery]) -> Table | None:
    """Convert a frame, a mapping or a named row; return None for anything else."""
    if getattr(chunk, "shape", ())[:1] == (0,):
        return Table({})
    chunk = _convert_row_to_mapping(chunk, queries)
    index_name = getattr(getattr(chunk, "index", None), "name", None)
    if index_name is not None and any(query.time_column == index_name for query in queries):
        chunk = chunk.reset_index()  # The index of a single row would not be detected as a time column.
    if isinstance(chunk, Mapping):
        return Table({str(name): _convert_column(values) for name, values in chunk.items()})
    return None if isinstance(chunk, tuple) else convert_frame(chunk)


def _convert_row_to_mapping(chunk: Any, queries: Sequence[ChannelQuery]) -> Any:
    """Return a row from `itertuples` or `iterrows` as a mapping, and any other `chunk` unchanged."""
    if isinstance(chunk, tuple) and hasattr(chunk, "_asdict"):
        row = chunk._asdict()
        row_label = row.pop("Index", None)
    elif (pandas := sys.modules.get("pandas")) and isinstance(chunk, pandas.Series):
        channels = (name for query in queries for name in query.channels)
        if chunk.index.dtype.kind != "O" or not any(name in chunk.index for name in channels):
            return chunk  # The series is a column, not a row.
        row, row_label = chunk.to_dict(), chunk.name
    else:
        return chunk
    return {"index": row_label} | row if isinstance(row_label, datetime) else row


def check_time_kind(times: NDArray[Any] | None, previous_kind: str | None, reset_method: str) -> str:
    """Return the kind of a chunk's `times`. If it is not `previous_kind`, the error names `reset_method`."""
    kind = "no times" if times is None else "datetimes" if times.dtype.kind == "M" else "seconds"
    if previous_kind not in (None, kind):
        raise InputError(
            f"chunk has {kind}, and earlier chunks had {previous_kind}; call {reset_method}() in between"
        )
    return kind


def select_time_column(kinds: Mapping[str, ColumnKind], queries: Sequence[ChannelQuery]) -> str | None:
    """Return the time column of the training data, or else the first column of timestamps."""
    training_names = (look_up_name(query.time_column, kinds) for query in queries if query.time_column)
    timestamp_names = (name for name, kind in kinds.items() if kind in ("datetime", "duration"))
    return next(filter(None, (*training_names, *timestamp_names)), None)


def _convert_column(values: Any) -> NDArray[Any]:
    """Convert `values` to an array. Objects become floats (None is NaN) or datetimes where possible."""
    column = np.array(values, copy=None, subok=True, ndmin=1)
    if type(column) is np.ndarray and column.dtype in _NATIVE_DTYPES:
        return column
    column = as_column(column, "chunk")
    for dtype in (float, "M8[ns]") if column.dtype == object else ():
        try:
            return column.astype(dtype)
        except TypeError, ValueError:
            continue
    return column


def _convert_values(chunk: Any, channel_count: int) -> Floats:
    hint = "give numbers, as (rows,) or (rows, channels)"
    try:
        values = _convert_column(chunk)
    except ValueError as error:
        raise InputError(f"chunk is not an array of real numbers; {hint}") from error
    if values.dtype != float or values.ndim > 2:
        raise InputError(f"chunk is {values.dtype} of shape {values.shape}; {hint}")
    if values.ndim == 2:
        return values
    return values[None] if len(values) == channel_count else values[:, None]  # A 1-D array may be one row.


def _convert_times(times: Any, row_count: int) -> NDArray[Any]:
    timestamps = _convert_column(times)
    if timestamps.dtype == object or timestamps.shape != (row_count,):
        raise InputError(
            f"times is {timestamps.dtype} of shape {timestamps.shape}; give seconds or a datetime a row"
        )
    return timestamps / np.timedelta64(1, "s") if timestamps.dtype.kind == "m" else timestamps


def select_columns(
    header: StreamHeader, *, queries: Sequence[ChannelQuery], time: str | None, by: str | None
) -> ColumnSelection:
    """Map the channels of `queries` to CSV columns: by name, or without a header line by position.

    `time` names the time column; None selects it and "none" disables it. `by` names the column whose
    values identify the recordings.
    """
    names = list(header.kinds)
    time = (
        None
        if time == "none"
        else find_name(time, names)
        if time
        else select_time_column(header.kinds, queries)
    )
    by = None if by is None else find_name(by, names)
    value_columns = [name for name in names if name not in (time, by)]
    # Without a header, names are indices. They count the time column only if it is that of the training data.
    keeps_names = header.has_names or all(query.time_column == time for query in queries)
    labels = value_columns if keeps_names else _make_index_names(len(value_columns))
    channels = {
        channel: value_columns[index]
        for query in queries
        for channel, index in zip(query.channels, query.find_indices(labels), strict=True)
    }
    return ColumnSelection(channels, time, by)
