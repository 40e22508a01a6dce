"""Shared steps of the formats that store groups of signals, each group at its own rate."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from recurra.data.columns import Column, get_column_kind
from recurra.data.names import deduplicate_names, find_name, look_up_name, normalize_text
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.formats.registry import report_damage
from recurra.io.options import ReadOptions
from recurra.io.table import Table, check_size
from recurra.io.time_columns import find_time

MIN_START_TIME = np.datetime64("1973", "s")
"""An earlier start time is a placeholder, or the uptime of a logger that has no real-time clock."""


@contextmanager
def capture_failures(logger_name: str) -> Iterator[list[str]]:
    """Turn any error of a parser into `InputError`, and yield the list that collects its logged warnings."""
    warnings: list[str] = []
    thread_id = threading.get_ident()

    def collect_warning(record: logging.LogRecord) -> bool:
        if record.thread != thread_id or record.levelno < logging.WARNING:
            return True
        warnings.append(record.getMessage()[:120])
        return False

    names = [name for name in list(logging.root.manager.loggerDict) if name.split(".")[0] == logger_name]
    for name in names:
        logging.getLogger(name).addFilter(collect_warning)
    try:
        with report_damage(Exception):  # The parsers let through whatever the bytes happen to cause.
            yield warnings
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(collect_warning)


def qualify_names(keys: Sequence[Sequence[str]]) -> list[str]:
    """Return a distinct name for each (name, qualifier, ...), with the qualifiers that tell it from others.

    >>> qualify_names([("Speed", "Wheel", "can0"), ("Speed", "Wheel", "can1"), ("Gear", "Drive", "can0")])
    ['Speed@can0', 'Speed@can1', 'Gear']
    """
    keys = [tuple(map(normalize_text, key)) for key in keys]
    variant_counts = Counter(
        (name, index) for name, index, _ in {(key[0], *item) for key in keys for item in enumerate(key)}
    )
    return deduplicate_names(
        "@".join(part for index, part in enumerate(key) if not index or variant_counts[key[0], index] > 1)
        for key in keys
    )


def select_signals(names: Sequence[str], options: ReadOptions) -> set[str]:
    """Return those of `names` that must be loaded: all, or `options.channels` and the columns of roles."""
    if options.channels is None:
        selected = set(names)
    else:
        selected = {find_name(name, names, "channel") for name in options.channels}
        role_names = (options.time, options.by, *options.invalid)
        selected |= {found for name in role_names if name and (found := look_up_name(name, names))}
    check_size(0, len(selected))
    return selected


def choose_time_name(names: Sequence[str], name: str = "time") -> str:
    """Return `name`, numbered if it is one of `names`."""
    return deduplicate_names([*names, name])[-1]


def describe_omitted(names: Sequence[str], reason: str) -> list[str]:
    """Return a note on the signals that were not read, or no note if `names` is empty."""
    return [f"Not read, {reason}: {format_list(names)}."] if names else []


def align_tables(tables: Sequence[Table], options: ReadOptions) -> list[Table]:
    """Return the tables that can share a time axis with the largest, and name the others in a note.

    Each of `tables` has columns of one length, whose names occur in no other table. It may have a time
    column among them, which is used in preference to its declared `time_column`.
    """
    names = [name for table in tables for name in table.columns if name != table.time_column]
    selected = select_signals(names, options)
    groups = [_separate_times(table, selected, options) for table in tables]
    # Columns without times join the only group of their length that has times, or else each other.
    by_length = defaultdict[int, list[_Group]](list)
    for group in groups:
        by_length[group.row_count].append(group)
    for peers in by_length.values():
        timed = [group for group in peers if group.times is not None]
        untimed = [group for group in peers if group.times is None]
        host = timed[0] if len(timed) == 1 or not untimed else untimed.pop(0)
        for group in untimed:
            host.table.columns |= group.table.columns
            host.table.units |= group.table.units
            group.table.columns = {}
    if not (groups := [group for group in groups if group.table.columns]):
        raise InputError(f"there is no channel besides the times in {format_list(names)}", "check the export")
    largest = max(groups, key=lambda group: group.row_count * len(group.table.columns))
    omitted = [name for group in groups if group.axis != largest.axis for name in group.table.columns]
    if omitted and options.channels:
        raise InputError(
            f"{format_list(omitted)} and {format_list(list(largest.table.columns))} have no common time axis",
            "choose channels of one of these sets",
        )
    timed_tables = [
        (group.table, group.times)
        for group in groups
        if group.axis == largest.axis and group.times is not None
    ]
    start_time, time_name = None, largest.table.time_column or ""
    if len(timed_tables) > 1 and largest.axis == "datetime":
        start_time = min(np.nanmin(times) for _, times in timed_tables)
    for table, times in timed_tables:
        table.columns = {time_name: _convert_to_seconds(times, start_time), **table.columns}
        table.time_column, table.start_time, table.units[time_name] = time_name, start_time, "s"
    aligned = [table for table, _ in timed_tables] or [largest.table]
    aligned[0].notes = describe_omitted(omitted, "having another time axis (choose them as channels)")
    return aligned


class _Group(NamedTuple):
    table: Table
    """The selected columns, without the times. Its `time_column` is their name."""
    times: Column | None
    row_count: int

    @property
    def axis(self) -> str | int:
        """What groups must have in common to be merged: the kind of their times, or else their length."""
        return self.row_count if self.times is None else get_column_kind(self.times)


def _separate_times(table: Table, selected: set[str], options: ReadOptions) -> _Group:
    columns = dict(table.columns)
    declared = columns.pop(table.time_column) if table.time_column else None
    full_names = dict(
        zip(deduplicate_names(name.partition("@")[0] for name in columns), columns, strict=True)
    )
    if options.time and (name := look_up_name(options.time, columns)):
        full_names = {name: name}
    candidates = Table({name: columns[full_name] for name, full_name in full_names.items()})
    candidates.units = {name: table.units.get(full_name, "") for name, full_name in full_names.items()}
    # A column can be the time only beside a channel, which here may be in another table.
    candidates.columns[""] = np.broadcast_to(0.0, table.row_count)
    time = find_time(candidates, look_up_name(options.time, full_names) if options.time else None)
    time_name, times = (time.names[-1], time.values) if time else (table.time_column, declared)
    channel_names = selected - {full_names[name] for name in (time.names if time else ())}
    columns = {name: column for name, column in columns.items() if name in channel_names}
    if times is not None and times.dtype.kind == "m":
        times = times / np.timedelta64(1, "s")
    units = {name: unit for name, unit in table.units.items() if name in columns}
    channels = Table(
        columns, units=units, time_column=time_name, index_columns=table.index_columns & set(columns)
    )
    return _Group(channels, times, table.row_count)


def _convert_to_seconds(times: Column, start_time: np.datetime64 | None) -> Column:
    return times if start_time is None else (times - start_time) / np.timedelta64(1, "s")
