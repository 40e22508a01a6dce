"""Read the CAN logs of candump, Vector (ASC, BLF) and PEAK (TRC) with python-can."""

import gzip
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import IO, Any

import numpy as np

from recurra.errors import InputError, import_extra
from recurra.formatting import format_count
from recurra.io.formats.dbc import (
    EXTENDED_FLAG,
    Frames,
    build_missing_dbc_error,
    decode_groups,
    find_signal_groups,
)
from recurra.io.formats.registry import FileSize, find_format, is_gzipped
from recurra.io.formats.signal_groups import (
    MIN_START_TIME,
    capture_failures,
    choose_time_name,
    qualify_names,
    select_signals,
)
from recurra.io.options import ReadOptions
from recurra.io.table import Table

_LOG_LINE = re.compile(r"\s*\([\d.]+\)\s+\S+\s+[\dA-Fa-f]+#(?:(?:#\d)?(?:\w\w)*+|R\w*)(?:\s+[RT])?\s*$")
_SCREEN_LINE = re.compile(
    r"\s*(\([\d.]+\)\s+\S+)\s+(?:[RT]X \S \S\s+)?([\dA-F]+)\s+\[\d+\]((?:\s+[\dA-F]{2}\b)*)"
)
"""A frame as candump prints it with the option -t."""


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Decode the frames of a log with `options.dbc`: a table for each message, or each multiplexed part."""
    format_name = find_format(path).name
    if not options.dbc:
        raise build_missing_dbc_error()
    can = import_extra("can", "can", "reading CAN logs")
    with capture_failures("can") as warnings, _open_log(path, format_name) as file:
        batches = _collect_frames(reader := _create_reader(can, file, format_name, warnings))
    if not batches and format_name == "candump":
        raise InputError("it holds no CAN frames with timestamps in seconds", "record with candump -l")
    if 5 * sum(np.count_nonzero(np.diff(frames.times) < 0) for frames in batches) > sum(
        len(frames.times) for frames in batches
    ):
        raise InputError("its timestamps are intervals between frames", "record with absolute timestamps")
    start_time = _subtract_start_time(batches)
    groups, notes = find_signal_groups(batches, options.dbc)
    names = qualify_names([key for group in groups for key in group.list_keys()])
    tables = decode_groups(groups, names, select_signals(names, options), choose_time_name(names))
    if warnings:
        notes.append(f"{format_count(len(warnings), 'record')} could not be read. The first: {warnings[0]}")
    if format_name == "BLF" and not is_gzipped(path) and path.stat().st_size < reader.file_size:
        notes.append(f"{path.name} is cut off; the frames before the cut were read.")
    for table in tables:
        table.start_time = start_time
    tables[0].notes = notes
    tables[0].description = f"CAN log ({format_name})"
    return tables


def measure_file(path: Path) -> FileSize:
    """Estimate the frames from the size, and count three values for each."""
    is_compressed = is_gzipped(path) or find_format(path).name == "BLF"
    return FileSize(path.stat().st_size // (12 if is_compressed else 45), 3)


def _open_log(path: Path, format_name: str) -> IO[Any]:
    open_file: Any = gzip.open if is_gzipped(path) else open
    if format_name == "BLF":
        return open_file(path, "rb")
    return open_file(
        path, "rt", encoding="utf-8-sig" if format_name == "candump" else "latin-1", errors="replace"
    )


def _create_reader(can: Any, file: IO[Any], format_name: str, warnings: list[str]) -> Any:
    if format_name == "candump":
        reader = can.CanutilsLogReader(file)
        reader.file = _normalize_candump_lines(file, warnings)
        return reader
    if format_name != "ASC":
        return (can.BLFReader if format_name == "BLF" else can.TRCReader)(file)
    # With UTC as the zone, the times are those of the file's clock, wherever it is read.
    reader = can.ASCReader(file, relative_timestamp=False, tz=UTC)
    parse_date = reader._datetime_to_timestamp

    def parse_optional_date(*arguments: Any) -> float:
        with suppress(ValueError):  # The date is in the language of the recording PC.
            return parse_date(*arguments)
        return 0.0

    reader._datetime_to_timestamp = parse_optional_date
    return reader


def _normalize_candump_lines(lines: Iterable[str], warnings: list[str]) -> Iterator[str]:
    """Yield each frame in the log format, and add to `warnings` the other lines, such as a cut-off one."""
    for line in lines:
        if _LOG_LINE.match(line):
            yield line
        elif match := _SCREEN_LINE.match(line):
            yield f"{match[1]} {match[2]}#{''.join(match[3].split())}"
        elif line := line.strip("\0 \r\n"):
            warnings.append(repr(line[:80]))


def _collect_frames(messages: Iterable[Any]) -> list[Frames]:
    """Pack the data frames by bus and identifier, in 9 bytes and the payload for each."""
    buffers = defaultdict[tuple[Any, int, bool], tuple[Any, bytearray, bytearray]](
        lambda: (array("d"), bytearray(), bytearray())
    )
    for message in messages:
        if (data := message.data) and not (message.is_error_frame or message.is_remote_frame):
            times, lengths, content = buffers[message.channel, message.arbitration_id, message.is_extended_id]
            times.append(message.timestamp)
            lengths.append(len(data))
            content += data
    batches = []
    for (channel, frame_id, is_extended), (times, length_bytes, content) in buffers.items():
        sizes, payloads = np.frombuffer(length_bytes, np.uint8), np.frombuffer(content, np.uint8)
        if sizes.min() < sizes.max():
            is_used = np.arange(sizes.max()) < sizes[:, None]
            padded = np.zeros(is_used.shape, np.uint8)
            padded[is_used], payloads = payloads, padded
        bus = channel if isinstance(channel, str) else f"CAN{(channel or 0) + 1}"
        frame_id |= EXTENDED_FLAG * is_extended
        batches.append(Frames(bus, frame_id, np.frombuffer(times), sizes, payloads.reshape(len(sizes), -1)))
    return batches


def _subtract_start_time(batches: list[Frames]) -> np.datetime64 | None:
    """If the times are Unix times, make them count from the returned datetime, in place."""
    origin = int(min((frames.times[0] for frames in batches), default=0))
    if not MIN_START_TIME.astype(int) < origin < 9e9:
        return None
    for frames in batches:
        np.round(frames.times - origin, 6, out=frames.times)  # A Unix time in float64 resolves 0.2 us.
    return np.datetime64(origin, "s").astype("M8[ns]")
