"""Split a CSV byte stream into rows of text cells as it arrives. One line is one row."""

import codecs
import csv
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats
from recurra.data.columns import Column, ColumnKind, find_value_changes, get_column_kind
from recurra.data.names import is_unit
from recurra.errors import InputError, OptionError
from recurra.io.formats.layout import find_separator, find_single_column_start, parse_header, split_rows
from recurra.io.options import ReadOptions
from recurra.io.timestamps import (
    DateOrder,
    convert_numeric_times,
    convert_ticks,
    infer_date_order,
    parse_timestamps,
)
from recurra.io.type_inference import (
    SAMPLE_SIZE,
    ColumnFormat,
    classify_cell,
    encode_timestamps,
    infer_formats,
    parse_numbers,
)

MAX_LINE_LENGTH = 1 << 20
"""In characters. It bounds the memory of a stream that never ends its line."""
MAX_CELL_LENGTH = 256
"""A longer cell is neither a number nor a timestamp, and is not parsed."""

_READ_SIZE = 1 << 18
_LONG_CELL = re.compile(rf"[^,;\t| ]{{{MAX_CELL_LENGTH + 1}}}")
_UNPARSABLE_LINE = '"'
"""Replaces a discarded line, so that later rows keep their numbers."""

type Row = list[str] | None
"""The stripped cells of a line; None if the line is malformed."""


@dataclass(frozen=True)
class StreamHeader:
    """The columns of a stream, inferred from the lines up to its first data row."""

    kinds: dict[str, ColumnKind]
    """The kind of each column's cell in the first data row, by column name, in order."""
    units: dict[str, str]
    has_names: bool
    """False if there is no header line; the names are then the column indices."""
    separator: str


def read_rows(stream: BufferedIOBase) -> Iterator[tuple[StreamHeader, list[Row]]]:
    """Yield the header and the data rows that each read of the UTF-8 `stream` completes."""
    parser, header = _HeaderParser(), None
    for lines in read_lines(stream):
        if header is None:
            for index, line in enumerate(lines):
                if header := parser.parse_line(line):
                    lines[:index] = parser.pending_lines
                    break
            else:
                continue
        yield header, _split_lines(lines, header.separator)


def read_lines(stream: BufferedIOBase) -> Iterator[list[str]]:
    """Yield the lines that each read completes, without terminators. Invalid bytes become U+FFFD.

    A carriage return terminates lines only in a stream that has three of them before any line feed.
    """
    decoder = codecs.getincrementaldecoder("utf_8_sig")("replace")
    partial_line, terminator, at_end = "", "", False
    while not at_end:
        data = stream.read1(_READ_SIZE)
        at_end = not data
        text = partial_line + decoder.decode(data, final=at_end)
        terminator = terminator or ("\n" if "\n" in text else "\r" if text.count("\r") >= 3 else "")
        lines = text.split(terminator or "\n")
        partial_line = lines.pop()[: MAX_LINE_LENGTH + 1]
        if at_end and partial_line:
            lines.append(partial_line)
        if lines:
            yield [_UNPARSABLE_LINE if len(line) > MAX_LINE_LENGTH else line.strip("\r\n") for line in lines]


def _split_lines(lines: list[str], separator: str) -> list[Row]:
    """Return one row for each line. A quoted cell never continues into the next line."""
    with suppress(csv.Error):
        # An unclosed quote merges lines, if only with the empty one that is appended.
        rows: list[Row] = [*split_rows([*lines, ""], separator)]
        if len(rows) > len(lines):
            return rows[:-1]
    if len(lines) == 1:
        return [None]
    middle = len(lines) // 2
    return _split_lines(lines[:middle], separator) + _split_lines(lines[middle:], separator)


class _HeaderParser:
    """Consumes lines until one is a data row that fits the column names."""

    def __init__(self) -> None:
        self.pending_lines: list[str] = []
        """The malformed or blank lines that precede that row and belong to the data."""
        self._text_lines: list[str] = []
        """A title, the column names, units."""

    def parse_line(self, line: str) -> StreamHeader | None:
        """Return the header if `line` is the first well-formed data row."""
        if len(self._text_lines) + len(self.pending_lines) >= SAMPLE_SIZE:
            raise InputError(f"the first {SAMPLE_SIZE} lines of the input hold no row of numbers; give CSV")
        cells, separator = None, ","
        if not _LONG_CELL.search(line):
            with suppress(csv.Error):  # The repeat gives `line` the majority over a title.
                separator = find_separator([*self._text_lines[:1], line, line])
                cells = _split_lines([line], separator)[0]
        kinds = list(filter(None, map(classify_cell, cells or ())))
        is_sentence = separator == " " and 2 * kinds.count("text") > len(kinds)
        if is_sentence or set(kinds) == {"text"}:
            self._text_lines.append(line)
        elif not (line or self._text_lines):
            return None
        elif cells and (header := self._make_header(cells, separator)):
            return header
        else:
            self.pending_lines.append(line and _UNPARSABLE_LINE)
        return None

    def _make_header(self, cells: list[str], separator: str) -> StreamHeader | None:
        """Take the names from the text lines nearest in cell count; None if `cells` do not fit them."""
        candidates = [row for row in _split_lines(self._text_lines, separator) if row]
        headings = min(candidates, key=lambda row: abs(len(row) - len(cells)), default=[""] * len(cells))
        lacks_separator = len(cells) == 1 and (len(headings) > 1 or re.search("[;\t]", headings[0]))
        if lacks_separator or any(cells[len(headings) :]):
            return None
        header_rows = [row for row in candidates if len(row) == len(headings)]
        if len(headings) == 1:
            start = find_single_column_start([row[0] for row in header_rows])
            self.pending_lines += [_UNPARSABLE_LINE] * len(header_rows[start:])
            has_unit = start > 1 and is_unit(header_rows[start - 1][0])
            header_rows = header_rows[max(0, start - 1 - has_unit) : start]
        names, units = parse_header(header_rows, len(headings))
        kinds = {
            name: classify_cell(cell) or "text"
            for name, cell in zip(names, cells + [""] * len(names), strict=False)
        }
        return StreamHeader(kinds, units, bool(candidates), separator)


_MAX_EXAMPLES = 64
"""The number of recent cells of distinct shapes from which the format of a column is inferred."""
_ZERO_DIGITS = str.maketrans("123456789", "000000000")
_SECOND = np.timedelta64(1, "s")


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to convert, by their names in the `StreamHeader`."""

    channels: dict[str, str]
    """The column of each channel."""
    time: str | None = None
    by: str | None = None
    """The column whose values name the recordings."""


class Block(NamedTuple):
    """Consecutive rows of one recording."""

    recording: str | None
    values: Floats
    """(row_count, channel_count), with NaN for missing values."""
    channels: list[str]
    times: Column | None
    """Seconds or datetime64[ns], the same in all blocks of a stream; NaN or NaT where unreadable."""


def read_blocks(
    stream: BufferedIOBase, select_columns: Callable[[StreamHeader], ColumnSelection], options: ReadOptions
) -> Iterator[Block]:
    """Yield the complete rows of a UTF-8 CSV `stream` as soon as they arrive, in bounded memory.

    `select_columns` is called once. `options` gives the `decimal` mark and the order of `dates`, if known.
    A malformed line is a row of missing values; with a `by` column it is dropped, as it has no recording.
    """
    converter = None
    for header, rows in read_rows(stream):
        converter = converter or _RowConverter(header, select_columns(header), options)
        yield from converter.convert_rows(rows)
    if converter:
        converter.check_pending_rows(max_count=0)


class _RowConverter:
    """Holds what earlier rows showed of the number and timestamp formats."""

    def __init__(self, header: StreamHeader, selection: ColumnSelection, options: ReadOptions) -> None:
        self._header, self._selection, self._options = header, selection, options
        used = {*selection.channels.values(), selection.time, selection.by}
        self._indices = {name: index for index, name in enumerate(header.kinds) if name in used}
        self._samples: dict[str, dict[str, str]] = {}
        """For each column, an example cell of each recent shape."""
        self._formats: dict[str, ColumnFormat] = {}
        self._is_ambiguous = False
        self._time_kind: ColumnKind = "number"
        self._time_dtype: np.dtype | None = None
        self._date_order: DateOrder | None = None
        self._pending_rows: list[list[str]] = []
        """The rows before the first readable time, which decides `_time_dtype`."""
        self._warned: set[str] = set()

    def convert_rows(self, rows: list[Row]) -> Iterator[Block]:
        """Yield a block for each run of rows of one recording."""
        if not (valid_rows := self._pending_rows + self._validate_rows(rows)):
            return
        cells = {name: _get_cells(valid_rows, index) for name, index in self._indices.items()}
        channels, time, by = self._selection.channels, self._selection.time, self._selection.by
        times = None if time is None else self._convert_times(time, cells[time])
        self._pending_rows = valid_rows if time is not None and times is None else []
        if self._pending_rows:
            self.check_pending_rows(max_count=SAMPLE_SIZE)
            return
        values = np.column_stack([self._convert_numbers(name, cells[name]) for name in channels.values()])
        keys = None if by is None else [row[self._indices[by]] for row in valid_rows]
        starts = [0] if keys is None else find_value_changes(np.array(keys, object)).tolist()
        for start, stop in pairwise([*starts, len(values)]):
            block_times = None if times is None else times[start:stop]
            yield Block(keys[start] if keys else None, values[start:stop], list(channels), block_times)

    def check_pending_rows(self, *, max_count: int) -> None:
        """Raise `InputError` if more than `max_count` rows have arrived and none has a readable time."""
        if (name := self._selection.time) is not None and len(self._pending_rows) > max_count:
            cell = self._pending_rows[0][self._indices[name]]
            raise InputError(
                f"column {name!r} starts with {cell[:40]!r}, which is no time; name another as time"
            )

    def _validate_rows(self, rows: list[Row]) -> list[list[str]]:
        """Replace the rows that lack a selected column or have surplus cells, and drop blank lines."""
        width, min_width = len(self._header.kinds), max(self._indices.values()) + 1
        valid_rows = []
        for row in rows:
            if row and min_width <= len(row) and (len(row) <= width or not any(row[width:])):
                valid_rows.append(row)
            elif row is None or any(row):
                self._warn_once("Skipped a line that is not CSV or has the wrong number of cells.")
                valid_rows += [[""] * width] if self._selection.by is None else []
            elif width == 1:  # With one column, a blank line is a missing value.
                valid_rows.append([""])
        return valid_rows

    def _convert_numbers(self, name: str, cells: list[str]) -> Floats:
        """Parse one column, in the format that its recent cells and those of the other columns show."""
        examples = self._samples.setdefault(name, {})
        new_examples = {cell.translate(_ZERO_DIGITS): cell for cell in cells[-_MAX_EXAMPLES:]}
        if self._is_ambiguous or not new_examples.keys() <= examples.keys():
            examples |= new_examples
            self._samples[name] = dict(list(examples.items())[-_MAX_EXAMPLES:])
            samples = {
                key: [cell for cell in sample.values() if classify_cell(cell) == "number"]
                for key, sample in self._samples.items()
            }
            units = self._header.units | {key: each.unit for key, each in self._formats.items() if each.unit}
            try:
                self._formats = infer_formats(
                    samples, self._options, units, has_semicolons=self._header.separator == ";"
                )
                self._is_ambiguous = False
            except OptionError as error:  # Later rows may show the decimal mark.
                self._warn_once(
                    f"Numbers are taken as missing while ambiguous: {error}.", cause="decimal mark"
                )
                self._is_ambiguous = True
        values = parse_numbers(cells, self._formats.get(name, ColumnFormat("number")), None)
        if self._is_ambiguous:
            values[["," in cell for cell in cells]] = np.nan
        if (is_unparsed := np.isinf(values)).any():
            self._warn_once(f"Cells of column {name!r} that are not numbers are taken as missing.")
            values[is_unparsed] = np.nan
        return values

    def _convert_times(self, name: str, cells: list[str]) -> Column | None:
        """Return seconds or datetimes; None until the stream has had a readable time."""
        if self._time_dtype is None:
            kinds = [kind for cell in cells[:SAMPLE_SIZE] if (kind := classify_cell(cell)) and kind != "text"]
            self._time_kind = max(kinds, key=kinds.count, default="number")
        if self._time_kind == "number":
            times: Column = convert_numeric_times(
                self._convert_numbers(name, cells), name, self._header.units.get(name, "")
            )
        else:
            times = parse_timestamps(
                encode_timestamps(cells), self._time_kind, self._infer_date_order(cells)
            )[0]
        times = times / _SECOND if get_column_kind(times) == "duration" else times
        is_finite = np.isfinite(times)
        if self._time_dtype is None:
            if not is_finite.any():
                return None
            self._time_dtype = times.dtype
        if not is_finite.all():
            self._warn_once(f"Skipped a row with no readable time in column {name!r}.")
        if times.dtype == self._time_dtype:
            return times
        if get_column_kind(times) == "datetime":
            return times.view("m8[ns]") / _SECOND
        return convert_ticks(times * 1e6, 1_000)

    def _infer_date_order(self, cells: list[str]) -> str | None:
        """Return the order of day and month. Once a cell has decided it, it applies to all later rows."""
        if self._date_order is None or self._date_order.is_guess:
            sample = [
                cell
                for cell in cells[:: len(cells) // _MAX_EXAMPLES + 1] + cells[-1:]
                if classify_cell(cell) == "datetime"
            ]
            if sample:
                self._date_order = infer_date_order(
                    sample, self._options.dates, has_decimal_comma=self._header.separator == ";"
                )
        return self._date_order.order if self._date_order else None

    def _warn_once(self, message: str, *, cause: str | None = None) -> None:
        if (key := cause or message) not in self._warned:
            self._warned.add(key)
            logging.getLogger("recurra").warning(message)


def _get_cells(rows: list[list[str]], index: int) -> list[str]:
    """Return one column, with a short text in place of each cell over `MAX_CELL_LENGTH`."""
    cells = [row[index] for row in rows]
    if max(map(len, cells)) <= MAX_CELL_LENGTH:
        return cells
    return [cell if len(cell) <= MAX_CELL_LENGTH else "too long" for cell in cells]
