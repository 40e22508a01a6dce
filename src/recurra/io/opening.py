"""Open log files: a small log is read into memory, and a large one is left on disk."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recurra.data.recording import Log
from recurra.errors import check_flag
from recurra.io.conversion import as_log
from recurra.io.duplicates import drop_duplicates
from recurra.io.formats.registry import get_extension, measure_file
from recurra.io.lazy_log import LazyLog, is_single_block
from recurra.io.metadata_scan import READING_BYTES, scan_metadata
from recurra.io.options import InvalidCodes, ReadOptions, check_options
from recurra.io.paths import LogFile, PathLike, find_log_files
from recurra.io.reading import check_sheet, combine_files, read_files
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory, parse_memory_budget

_MIN_MEASURED_BYTES = 1 << 18
"""Files with fewer bytes in total are read at once, since measuring them would take as long."""
_PROBE_COUNT = 32
_NON_CHANNEL_COUNT = 2
"""The columns of a file that are likely to hold times or labels."""


def read(
    paths: PathLike | Iterable[PathLike],
    channels: str | Iterable[str] | None = None,
    time: str | bool | None = None,
    by: str | None = None,
    *,
    signals: str | Iterable[str] | bool | None = None,
    invalid: InvalidCodes | Mapping[str, InvalidCodes] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    dbc: PathLike | Iterable[PathLike] | None = None,
    skip_bad: bool = False,
    lazy: bool | None = None,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    progress: bool | None = None,
) -> Log | LazyLog:
    """Read files as a log, with a recording for each file or for each value of `by`.

    Print the result to see what was read, assumed and left out.

    Parameters
    ----------
    paths : path or iterable of paths
        Files, directories or globs. The manual's page on files lists the formats.
    channels : str or iterable of str, optional
        The columns or signals to load. Default: all numeric ones but counters and constants.
    time : str or False, optional
        The time column; False takes the rows as evenly spaced. Default: the most complete and finest clock.
    by : str, optional
        The column, or the key of Hive partitions, whose values name the recordings.
    signals : str, iterable of str or False, optional
        For a table with a row for each reading: the columns that name the signal. False reads the table as
        it is. Default: detected.
    invalid : number, iterable of numbers, or a dict of these by channel, optional
        Codes that mean "no value", such as 255.
    sheet : str, optional
        The sheet of a workbook. Default: the largest visible one.
    decimal : {".", ","}, optional
        The decimal mark, if a file leaves it open.
    dates : {"day-first", "month-first", "year-first"}, optional
        The order of the fields of dates, if the files leave it open.
    dbc : path or iterable of paths, optional
        The DBC files that decode raw CAN frames.
    skip_bad : bool
        Skip unreadable files and last rows that are cut off, with a note, instead of raising `InputError`.
    lazy : bool, optional
        Whether the values stay on disk. Default: beyond about 3 million rows or 16 million values.
    threads : int, optional
        The number of threads. Default: one for each core.
    client : dask.distributed.Client, optional
        The cluster whose workers check the files of a lazy log.
    memory : int or str, optional
        The memory budget for checking a lazy log, in bytes or as text such as "4GB".
    progress : bool, optional
        Whether to show progress.

    Returns
    -------
    Log or LazyLog
        The recordings. One that duplicates an earlier one is skipped, and named in the notes.
    """
    options = check_options(
        channels=channels,
        time=time,
        by=by,
        signals=signals,
        invalid=invalid,
        sheet=sheet,
        decimal=decimal,
        dates=dates,
        dbc=dbc,
        skip_bad=skip_bad,
        threads=threads,
    )
    files, notes = find_log_files(paths)
    with ExecutionContext(threads, progress, client, memory) as context:
        if not (is_estimated_large(files, options, memory) if lazy is None else check_flag(lazy, "lazy")):
            log = combine_files(read_files(files, options, progress), options)
            return replace(log, notes=(*log.notes, *notes))
        check_sheet(files, options)
        lazy_log = scan_metadata(files, options, context)
        return replace(lazy_log, outline=replace(lazy_log.outline, notes=(*lazy_log.notes, *notes)))


def open_data(
    data: Any,
    threads: int | None = None,
    progress: bool | None = None,
    client: Any = None,
    memory: Memory = None,
) -> Log | LazyLog:
    """Like `as_log`, but it also takes paths, and leaves a log on disk if that is more than one block.

    Duplicate recordings in a list are dropped. A `Log` is taken as it is: `read` has checked it, and
    recordings that differ may be equal in a selection of its channels.
    """
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        data = read(paths, threads=threads, progress=progress, client=client, memory=memory)
    if isinstance(data, list | tuple):
        return drop_duplicates(as_log(data))
    return data if isinstance(data, LazyLog) and is_large(data) else as_log(data)


def is_large(log: Log | LazyLog) -> bool:
    """Return whether a log is searched in blocks."""
    row_count = sum(log.sizes if isinstance(log, LazyLog) else map(len, log))
    return not is_single_block(row_count, row_count * len(log.channels))


def is_estimated_large(files: Sequence[LogFile], options: ReadOptions, memory: Memory) -> bool:
    """Extrapolate the size of the log from a few of the files to the bytes of all."""
    sizes = [file.path.stat().st_size if file.path.exists() else 0 for file in files]
    if sum(sizes) < _MIN_MEASURED_BYTES:
        return False
    if len(files) == 1 and (options.dbc or get_extension(files[0].path) in (".tdms", ".mat")):
        # The file can only be decoded whole, which each block would repeat. `scan_metadata` refuses the rest.
        size = measure_file(files[0].path)
        if READING_BYTES * size.row_count * size.column_count <= parse_memory_budget(memory):
            return False
    # Each probe stands for an equal fraction of the bytes.
    probes = np.searchsorted(np.cumsum(sizes), (np.arange(_PROBE_COUNT) + 0.5) * sum(sizes) / _PROBE_COUNT)
    row_count = value_count = 0.0
    for index, count in Counter(probes.tolist()).items():
        file_row_count, column_count, _ = measure_file(files[index].path)
        row_count += (probe_row_count := file_row_count * count * sum(sizes) / _PROBE_COUNT / sizes[index])
        value_count += probe_row_count * (
            len(options.channels or ()) or max(1, column_count - _NON_CHANNEL_COUNT)
        )
    return not is_single_block(round(row_count), round(value_count))
