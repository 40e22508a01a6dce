"""Read files for inspection, including files that cannot be combined into one log."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from recurra.data.recording import Log
from recurra.errors import InputError
from recurra.formatting import format_count
from recurra.io.formats.registry import get_extension
from recurra.io.lazy_log import LazyLog
from recurra.io.metadata_scan import scan_metadata
from recurra.io.opening import is_estimated_large
from recurra.io.options import ReadOptions, check_options
from recurra.io.partitions import read_partition
from recurra.io.paths import LogFile, find_log_files
from recurra.io.reading import check_sheet, combine_files, read_files
from recurra.runtime.executor import ExecutionContext


class InspectedLog(NamedTuple):
    """A log, with a heading that names its files and their formats."""

    heading: str
    log: Log | LazyLog


def inspect_files(paths: Sequence[Path], **read_options: Any) -> tuple[list[InspectedLog], Sequence[str]]:
    """Read `paths` as one log or, if they are incompatible, as one log each. A large log stays on disk.

    Return the logs, and notes on the files that were skipped. `read_options` are those of `recurra.read`.
    """
    options = check_options(**read_options)
    files, skipped_notes = find_log_files(paths)
    return _inspect_log_files(files, options), skipped_notes


def _inspect_log_files(files: Sequence[LogFile], options: ReadOptions) -> list[InspectedLog]:
    if not is_estimated_large(files, options, None):
        return _inspect_in_memory(files, options)
    check_sheet(files, options)
    try:
        with ExecutionContext(options.threads, progress=True) as context:
            log = scan_metadata(files, options, context)
    except InputError:
        if len(files) == 1:
            raise
        return [each for file in files for each in _inspect_log_files([file], options)]
    partitions = [segment.partition for segments in log.segments for segment in segments]
    by_extension = {get_extension(partition.file.path): partition for partition in reversed(partitions)}
    descriptions = [read_partition(partition, options).description for partition in by_extension.values()]
    return [
        InspectedLog(
            _format_heading(list({each.path: each.file for each in partitions}.values()), descriptions), log
        )
    ]


def _inspect_in_memory(files: Sequence[LogFile], options: ReadOptions) -> list[InspectedLog]:
    contents = read_files(files, options, progress=True)
    try:
        groups = [(combine_files(contents, options), contents)]
    except InputError:
        groups = [(combine_files([content], options), [content]) for content in contents]
    return [
        InspectedLog(
            _format_heading([each.file for each in group], [each.description for each in group]), log
        )
        for log, group in groups
    ]


def _format_heading(files: Sequence[LogFile], descriptions: Sequence[str]) -> str:
    name = files[0].path if len(files) == 1 else format_count(len(files), "file")
    return f"{name}: {'; '.join(dict.fromkeys(descriptions))}"
