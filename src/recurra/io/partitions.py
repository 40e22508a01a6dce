"""Divide a large file into partitions, and read one of them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from recurra.arrays import Floats
from recurra.data.columns import Column
from recurra.errors import InputError, OptionError
from recurra.io.formats.registry import measure_file
from recurra.io.long_format import find_long_layout, has_recurring_labels, join_labels, may_be_long
from recurra.io.options import ReadOptions
from recurra.io.paths import LogFile
from recurra.io.pivot import find_series_times
from recurra.io.reading import FileLog, load_table, read_file
from recurra.io.table import Table, concatenate_tables
from recurra.io.time_columns import TimeColumn, find_time

PARTITION_VALUES = 2_000_000
"""A file with over twice as many values is read in partitions of about this many, if its format allows."""

_MIN_ROWS = 1024
_ZONES_PER_PARTITION = 8

type Span = tuple[int, int]


@dataclass(frozen=True)
class Partition:
    """A file, or a part of it, as it was when the run began."""

    name: str
    path: str
    is_in_directory: bool
    version: tuple[int, int]
    """The file's size and modification time."""
    value_count: int
    """An estimate of the number of values that are loaded."""
    spans: tuple[Span, ...] = ()
    """The ranges to load, in the unit of the adapter's `read_span`; empty for the whole file."""
    signals: tuple[str, ...] | Literal[False] = False
    """The columns of signal names, which are decided once for the file."""
    time_range: tuple[float, float] | None = None
    """If the signals are stored one after another: the half-open range of `_to_floats(times)` to keep."""

    @property
    def file(self) -> LogFile:
        return LogFile(self.name, Path(self.path), self.is_in_directory)


def plan_partitions(file: LogFile, options: ReadOptions) -> list[Partition]:
    """Divide a file into partitions that follow each other in time, or return it as one partition."""
    path = file.path.absolute()
    row_count, column_count, length = measure_file(path)
    whole = Partition(
        file.name, str(path), file.is_in_directory, _get_version(path), row_count * column_count
    )
    count = min(whole.value_count // PARTITION_VALUES, row_count // _MIN_ROWS)
    if count <= 2 or length is None:
        return [whole]
    edges = [
        length * index // (count * _ZONES_PER_PARTITION) for index in range(count * _ZONES_PER_PARTITION + 1)
    ]
    zones = list(pairwise(edges))
    whole = replace(whole, signals=options.signals or False)
    try:
        first = load_table(path, options, zones[0])
        if options.time is None and find_series_times(first):
            return [whole]
        if options.time is not False and may_be_long(first, options):
            layout = find_long_layout(first, find_time(first, options.time), options)
            if not (layout and has_recurring_labels(join_labels(first, layout.name_columns))):
                return _plan_by_time(whole, zones, count, options) or _plan_by_position(whole, edges)
            whole = replace(whole, signals=layout.name_columns)
    except OptionError as error:
        raise error.with_location(path) from None
    except InputError:
        pass  # Reading the partitions reports it, or skips the file.
    return _plan_by_position(whole, edges)


def _plan_by_position(whole: Partition, zone_edges: list[int]) -> list[Partition]:
    spans = list(pairwise(zone_edges[::_ZONES_PER_PARTITION]))
    return [replace(whole, value_count=whole.value_count // len(spans), spans=(span,)) for span in spans]


def _plan_by_time(whole: Partition, zones: list[Span], count: int, options: ReadOptions) -> list[Partition]:
    """Plan a file whose signals are stored one after another; return [] if it is not in long format.

    One pass finds the time range of each zone. A partition then loads the zones that overlap its range.
    """
    samples, sample_times, bounds = [], [], []
    for zone in zones:
        table = load_table(Path(whole.path), options, zone)
        if (time := find_time(table, options.time or None)) is None:
            return []
        # The sample has consecutive rows, in which labels that persist do not seem to alternate.
        times = _to_floats(time.values)
        rows = np.flatnonzero(np.arange(table.row_count) // 16 % (table.row_count // 256 + 1) == 0)
        bounds.append((np.nanmin(times), np.nanmax(times)))
        samples.append(table.select_rows(rows))
        sample_times.append(time.values[rows])
    time = TimeColumn(time.names if time else (), np.concatenate(sample_times))
    if (layout := find_long_layout(concatenate_tables(samples), time, options)) is None:
        return []
    if time.values.dtype.kind == "m":  # Times of day repeat, so they do not order the rows.
        return [whole]
    quantiles = np.nanquantile(_to_floats(time.values), np.arange(1, count) / count, method="lower")
    edges = np.unique(quantiles[quantiles > min(bounds)[0]]).tolist()
    return [
        replace(
            whole,
            value_count=2 * whole.value_count // count,
            spans=tuple(
                zone for zone, (low, high) in zip(zones, bounds, strict=True) if low < stop and high >= start
            ),
            signals=layout.name_columns,
            time_range=(start, stop),
        )
        for start, stop in pairwise([-np.inf, *edges, np.inf])
    ]


def _to_floats(times: Column) -> Floats:
    return np.where(np.isfinite(times), times.astype(float), np.nan)


def read_partition(partition: Partition, options: ReadOptions) -> FileLog:
    """Read a partition, unless its file has changed since it was planned."""
    path = Path(partition.path)
    if (version := _get_version(path)) != partition.version:
        raise InputError(
            f"{path} {'has changed since the run began' if any(version) else 'cannot be found'}",
            "keep the files as they are, at a path that every worker can read",
        )
    if not partition.spans:
        return read_file(partition.file, options)
    options = replace(options, signals=partition.signals)
    return read_file(partition.file, options, partial(_load_partition, partition, options))


def _load_partition(partition: Partition, options: ReadOptions) -> Table:
    tables = []
    for span in partition.spans:
        table = load_table(Path(partition.path), options, span)
        if partition.time_range and (time := find_time(table, options.time or None)):
            times = _to_floats(time.values)
            table = table.select_rows((times >= partition.time_range[0]) & (times < partition.time_range[1]))
        tables.append(table)
    return concatenate_tables(tables)


def _get_version(path: Path) -> tuple[int, int]:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return 0, 0
