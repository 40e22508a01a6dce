"""Read log files into memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from recurra.data.channel_selection import exclude_channels
from recurra.data.names import look_up_name
from recurra.data.recording import Log, is_unnamed
from recurra.errors import InputError, MissingExtraError, NoNumbersError, OptionError
from recurra.formatting import format_count, format_list
from recurra.io.assembly import add_repair_notes, join_logs
from recurra.io.duplicates import drop_duplicates
from recurra.io.formats.registry import EXCEL, get_extension, read_tables
from recurra.io.options import ReadOptions
from recurra.io.paths import LogFile
from recurra.io.rates import merge_rates
from recurra.io.roles import assign_roles, build_log, mask_invalid_codes
from recurra.io.table import Table, TextColumn, check_shape
from recurra.io.time_columns import check_guessed_dates
from recurra.io.timestamps import find_date_in_names
from recurra.io.type_inference import resolve_date_order
from recurra.runtime.executor import ExecutionContext

_MIN_PARALLEL_BYTES = 4_000_000
"""A smaller file gets no threads of its own."""
_MAX_BATCH_FILES, _MAX_BATCH_SIZE = 32, 2_000_000
"""One task reads up to this many files, or this many bytes or values."""
_MAX_METADATA_ROWS = 200


@dataclass(frozen=True)
class FileLog:
    """The content of one file. Counters and constant columns are excluded later, over all files."""

    file: LogFile
    log: Log
    description: str
    date_order: str | None
    is_order_guessed: bool
    row_count: int
    skip_notes: tuple[str, ...] = ()
    """Notes on the files that were skipped; the first of the other files carries them."""


def check_sheet(files: Sequence[LogFile], options: ReadOptions) -> None:
    """Raise `InputError` if `options` names a sheet and no file is a spreadsheet."""
    if options.sheet is not None and all(get_extension(file.path) not in EXCEL.extensions for file in files):
        raise InputError(f"sheet is {options.sheet!r}, but no file is a spreadsheet", "leave it out")


def read_files(files: Sequence[LogFile], options: ReadOptions, progress: bool | None = None) -> list[FileLog]:
    """Read each file into memory."""
    check_sheet(files, options)
    sizes = [file.path.stat().st_size for file in files]
    with ExecutionContext(options.threads, progress) as context:
        large_count = sum(size >= _MIN_PARALLEL_BYTES for size in sizes)
        options = replace(options, threads=max(1, context.threads // large_count) if large_count else 1)
        return read_sources(files, files, sizes, read_file, options, context)


def read_sources[Content: FileLog](
    sources: Sequence[Any],
    files: Sequence[LogFile],
    sizes: Sequence[int],
    read_source: Callable[[Any, ReadOptions], Content],
    options: ReadOptions,
    context: ExecutionContext,
    required_bytes: float = 0.0,
) -> list[Content]:
    """Call `read_source` on files or partitions; `files` has the file of each. A file fails as a whole.

    Sources that leave the order of day and month open follow those that decide it.
    """
    contents, errors = dict[int, Content](), dict[LogFile, InputError]()

    def read_batches(indices: Sequence[int], options: ReadOptions) -> None:
        count = int(np.clip(_MAX_BATCH_SIZE // (sum(sizes) / len(sizes) + 1), 1, _MAX_BATCH_FILES))
        starts = range(0, len(indices), count)
        batches = [{index: sources[index] for index in indices[start : start + count]} for start in starts]
        costs = [sum(sizes[index] + 1.0 for index in batch) for batch in batches]
        results = context.map(
            _read_batch,
            batches,
            read_source,
            options,
            label="Reading",
            costs=costs,
            required_bytes=required_bytes,
        )
        for index, result in (item for batch in results for item in batch.items()):
            if not isinstance(result, InputError):
                contents[index] = result
            elif options.skip_bad or (isinstance(result, NoNumbersError) and files[index].is_in_directory):
                errors.setdefault(files[index], result)
            elif len(set(files)) > 1 and not isinstance(result, OptionError):
                raise InputError(str(result) + ", or skip such files with skip_bad=True") from result
            else:
                raise result

    read_batches(range(len(sources)), options)
    if order := vote_date_order(contents.values()):
        if wrong := [
            index for index, each in contents.items() if each.is_order_guessed and each.date_order != order
        ]:
            read_batches(wrong, replace(options, dates=order))
        contents = {
            index: replace(each, date_order=order, is_order_guessed=False) if each.is_order_guessed else each
            for index, each in contents.items()
        }
    if not (kept := [content for content in contents.values() if content.file not in errors]):
        raise next(iter(errors.values()))
    notes = []
    if errors:
        names, cause = ", ".join(file.name for file in errors), next(iter(errors.values())).cause
        notes.append(f"Skipped {format_count(len(errors), 'bad file')}: {names}. The first is {cause}.")
    if metadata_files := _find_metadata_files(kept):
        kept = [content for content in kept if content.file not in metadata_files]
        names = format_list([file.path.name for file in metadata_files])
        notes.append(
            f"Skipped {format_count(len(metadata_files), 'short file')} with other columns: {names}."
        )
    return [replace(kept[0], skip_notes=tuple(notes)), *kept[1:]]


def _read_batch[Content: FileLog](
    sources: dict[int, Any], read_source: Callable[[Any, ReadOptions], Content], options: ReadOptions
) -> dict[int, Content | InputError]:
    results: dict[int, Content | InputError] = {}
    for index, source in sources.items():
        try:
            results[index] = read_source(source, options)
        except MissingExtraError:
            raise
        except InputError as error:
            results[index] = error
    return results


def _find_metadata_files(contents: Sequence[FileLog]) -> list[LogFile]:
    """Return the short files of a directory that share no channel with its much longer log."""
    longest = max(contents, key=lambda content: content.row_count)
    return [
        content.file
        for content in contents
        if content.file.is_in_directory
        and content.row_count <= min(_MAX_METADATA_ROWS, longest.row_count // 4)
        and not any(look_up_name(name, longest.log.channels) for name in content.log.channels)
    ]


def vote_date_order(contents: Iterable[FileLog]) -> str | None:
    """Return the order of day and month that most files decide, if any does."""
    votes = Counter(each.date_order for each in contents if each.date_order and not each.is_order_guessed)
    return max(votes, key=votes.__getitem__, default=None)


def load_table(path: Path, options: ReadOptions, span: tuple[int, int] | None = None) -> Table:
    """Read a file, or a `span` of it, as one table."""
    tables = read_tables(path, options, span)
    for table in tables if len(tables) > 1 else ():  # Interpolation would blend the codes with values.
        mask_invalid_codes(
            table, [name for name in table.columns if name != table.time_column], options.invalid
        )
    table = merge_rates(tables)
    if table.swapped_dates:
        resolve_date_order(table, find_date_in_names(_list_dated_names(path)))
    return table


def read_file(file: LogFile, options: ReadOptions, load: Callable[[], Table] | None = None) -> FileLog:
    """Read a file, or the partition of it that `load` returns. An error starts with the path."""
    # Hive partitions are directories such as vehicle=7.
    partition_keys = {
        key: unquote(value)
        for key, _, value in (part.partition("=") for part in file.path.parent.parts)
        if value
    }
    try:
        table = load() if load else load_table(file.path, options)
        if (
            options.by
            and not look_up_name(options.by, table.names)
            and (key := look_up_name(options.by, partition_keys))
        ):
            table.texts[key] = TextColumn(np.zeros(table.row_count, np.int8), [partition_keys.pop(key)])
        roles = assign_roles(table, options, is_partition=load is not None)
        is_order_guessed = roles.time is not None and roles.time.names[0] in roles.table.swapped_dates
        date_order = table.date_order if is_order_guessed or not table.swapped_dates else None
        row_count = roles.table.row_count
        log = build_log(roles, file.name, options.by, _list_dated_names(file.path))
        if is_unnamed(log[0]):
            check_shape((row_count, len(log.channels)), "the table")
    except InputError as error:
        raise (
            error if isinstance(error, MissingExtraError) else error.with_location(file.path)
        ) from error.__cause__
    if partition_keys:
        log = replace(
            log, recordings=tuple(replace(each, labels={**partition_keys, **each.labels}) for each in log)
        )
    return FileLog(
        file,
        log,
        table.description if roles.table is table else roles.table.description,
        date_order,
        is_order_guessed,
        row_count,
    )


def _list_dated_names(path: Path) -> tuple[str, str]:
    return path.name, path.absolute().parent.name


def combine_files(contents: Sequence[FileLog], options: ReadOptions) -> Log:
    """Join the logs of files, exclude counters and constant columns, and drop duplicate recordings."""
    log = join_files(contents)
    return add_repair_notes(
        drop_duplicates(log if options.channels else exclude_channels(log, constant=True))
    )


def join_files(contents: Sequence[FileLog]) -> Log:
    """Join the logs of files. If several share a value of `by`, all names start with the file's name."""
    logs = [content.log for content in contents]
    if len({str(recording.name) for log in logs for recording in log}) < sum(map(len, logs)):
        logs = [
            replace(
                log, recordings=tuple(replace(each, name=f"{content.file.name}/{each.name}") for each in log)
            )
            for log, content in zip(logs, contents, strict=True)
        ]
    log = join_logs(logs)
    guessed_times = (each.times for content in contents if content.is_order_guessed for each in content.log)
    notes = check_guessed_dates(guessed_times, 'say which with dates="day-first" or dates="month-first"')
    return replace(log, notes=(*log.notes, *notes, *contents[0].skip_notes))
