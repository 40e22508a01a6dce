"""Assign a role to each column of a table, and build its recordings.

A column is the time, the key of recordings, a signal name, a channel, an extra column or a label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.arrays import Floats, group_indices
from recurra.data.clock import build_clock
from recurra.data.columns import find_value_changes, get_column_kind
from recurra.data.names import find_name, look_up_name, normalize_text, unescape_formula
from recurra.data.recording import Log, Recording
from recurra.errors import InputError, NoNumbersError
from recurra.formatting import format_list
from recurra.io.long_format import check_untimed_signals, describe_interleaving, find_long_layout, get_labels
from recurra.io.options import ReadOptions
from recurra.io.pivot import find_series_times, merge_series_times, pivot_readings
from recurra.io.table import Table, TextColumn
from recurra.io.time_columns import TimeColumn, find_time, is_time_column
from recurra.io.timestamps import resolve_times_of_day

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Roles:
    """A table with a row for each time, and the roles of its columns."""

    table: Table
    time: TimeColumn | None
    groups: dict[Any, Any]
    """The rows of each recording by its key, which is None without `by`."""
    channels: list[str]
    unused: dict[str, str]
    """The reason for each column that has no other role."""


def assign_roles(table: Table, options: ReadOptions, *, is_partition: bool = False) -> Roles:
    """Assign the roles, after pivoting `table` if its signals do not share rows.

    A partition of a long-format file may lack some of the selected signals; they are then missing.
    """
    by = None if options.by is None else find_name(options.by, table.names)
    time = None if options.time is False else find_time(table, options.time)
    groups = _group_rows(table, by)
    columns = set(table.columns)
    if options.time is None and by is None and (series_columns := find_series_times(table)):
        table, time = merge_series_times(table, series_columns)
    elif time and (layout := find_long_layout(table, time, options)):
        table, time = pivot_readings(table, time, layout, list(groups.values()), options.channels)
        groups = _group_rows(table, by)
        for name in options.channels or () if is_partition else ():
            table.columns.setdefault(
                look_up_name(name, table.columns) or name, np.full(table.row_count, np.nan)
            )
    elif time is None:
        check_untimed_signals(table, options)
    reserved = {by, *(time.names if time else ())}
    unused = {name: "text" for name in table.texts if name not in reserved}
    for name in table.columns:
        if name in columns - reserved and is_time_column(table, name):
            unused[name] = "time"
        elif name in table.index_columns - reserved:
            unused[name] = "index"
    signals = [name for name in table.columns if name not in reserved and unused.get(name) != "time"]
    if not is_partition:
        for name in filter(None, options.invalid):
            find_name(name, table.names, "channel")
    mask_invalid_codes(table, signals, options.invalid)
    if options.channels is not None:
        return Roles(table, time, groups, _find_channels(table, options.channels), {})
    if not (channels := [name for name in signals if name not in unused]):
        raise NoNumbersError(
            f"there is no column of numbers among {format_list(table.names)}", "check the data"
        )
    return Roles(table, time, groups, channels, unused)


def mask_invalid_codes(
    table: Table, names: Sequence[str], invalid: Mapping[str | None, tuple[float, ...]]
) -> None:
    """Replace the `invalid` codes in the columns `names` with NaN."""
    for channel, codes in invalid.items():
        with np.errstate(over="ignore"):  # A file may hold the code in single precision.
            values = [*codes, *np.array(codes, np.float32).tolist()]
        for name in names if channel is None else filter(None, [look_up_name(channel, names)]):
            table.columns[name] = np.where(np.isin(table.columns[name], values), np.nan, table.columns[name])


def _find_channels(table: Table, channels: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(find_name(name, table.names, "channel") for name in channels))
    for name in names:
        if name in table.texts or get_column_kind(table.columns[name]) != "number":
            content = "text" if name in table.texts else "times"
            raise InputError(f"column {name!r} holds {content}", "choose columns of numbers")
    return names


def _group_rows(table: Table, by: str | None) -> dict[Any, Any]:
    """Return the rows of each value of column `by`, in file order. Keys that are all integers become ints."""
    if not table.row_count:
        raise NoNumbersError("there are no rows of data", "check the data")
    if by is None:
        return {None: slice(None)}
    text = get_labels(table, by)
    text = text.with_labels(normalize_text(unescape_formula(label)) or "(blank)" for label in text.labels)
    run_starts = find_value_changes(text.codes)
    codes = list(dict.fromkeys(text.codes[run_starts].tolist()))
    if len(codes) > max(1000, len(text) // 4):
        raise InputError(
            f"by is {by!r}, which makes {len(codes):,} recordings of {len(text):,} rows",
            "name a column of trips or machines",
        )
    keys: list[Any] = [text.labels[code] for code in codes]
    if all(key.isascii() and key.isdigit() and len(key) < 19 and str(int(key)) == key for key in keys):
        keys = list(map(int, keys))
    if len(run_starts) == len(keys):
        return dict(zip(keys, map(slice, run_starts, [*run_starts[1:], len(text)], strict=True), strict=True))
    rows = dict(group_indices(text.codes))
    return {key: rows[code] for key, code in zip(keys, codes, strict=True)}


def build_log(roles: Roles, name: str | int, by: str | None = None, dated_names: Sequence[str] = ()) -> Log:
    """Build a recording called `name`, or one for each key in column `by`. It empties the table's channels.

    Times of day take their date from the recording's name, or else from one of `dated_names`.
    """
    table, time, channels = roles.table, roles.time, roles.channels
    notes = list(table.notes)
    if time:
        notes += [
            f"The times in {column!r} cannot be read, and were not used."
            for column in table.unparsed_times
            if column in table.texts
        ]
        notes += describe_interleaving(table, time, channels[0]) if by is None else []
    extras = {
        key: table.columns[key]
        for key in roles.unused
        if key in table.columns and table.columns[key].dtype == float
    }
    texts = {key: text for key, text in table.texts.items() if not (by and look_up_name(by, [key]))}
    utc_times = table.utc_times.get(time.names[0]) if time and len(time.names) == 1 else None
    values = _stack_columns(table, channels)
    recordings = []
    for key, rows in roles.groups.items():
        key = name if key is None else key
        recording = Recording(
            values[rows],
            tuple(channels),
            key,
            None if time is None else resolve_times_of_day(time.values[rows], [str(key), *dated_names]),
            labels=_find_labels(texts, rows) | ({by: str(key)} if by else {}),
            extras={extra: column[rows] for extra, column in extras.items()},
            states=table.states,
        )
        if time and utc_times is not None:
            offsets = time.values[rows] - utc_times[rows]
            if (
                len(find_value_changes(offsets[~np.isnat(offsets)])) > 1
            ):  # Local times jump, and UTC does not.
                recording = recording.with_clock(build_clock(utc_times[rows], len(recording)))
        recordings.append(recording)
    units = {key: unit for key, unit in table.units.items() if key in channels or key in extras}
    return Log(tuple(recordings), units, tuple(notes), roles.unused, " ".join(time.names) if time else None)


def _stack_columns(table: Table, names: Sequence[str]) -> Floats:
    """Move the columns `names` of `table` into one column-major array."""
    values = np.empty((table.row_count, len(names)), order="F")
    if all(table.columns[name].flags.contiguous for name in names):
        for index, name in enumerate(names):  # Each column is freed before the next is written.
            values[:, index] = table.columns.pop(name)
    else:  # They are views of one row-major array, which is read in blocks that fit the CPU cache.
        for start in range(0, len(values), _BLOCK_ROWS):
            for index, name in enumerate(names):
                values[start : start + _BLOCK_ROWS, index] = table.columns[name][start : start + _BLOCK_ROWS]
    return values


def _find_labels(texts: Mapping[str, TextColumn], rows: Any) -> dict[str, str]:
    """Return the text columns that have one value in `rows`, ignoring blank cells."""
    labels = {}
    for name, text in texts.items():
        codes = text.codes[rows]
        for sample in (codes[:64], codes):
            distinct = set(sample[find_value_changes(sample)].tolist())
            if len(spellings := {normalize_text(text.labels[code]) for code in distinct} - {""}) > 1:
                break
        if len(spellings) == 1:
            labels[name] = spellings.pop()
    return labels
