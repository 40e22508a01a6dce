"""Read CSV and TSV files, with PyArrow.

The layout and the format of each column are inferred from a sample of lines. The body is then parsed in
blocks of whole rows, on several threads.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from recurra.errors import InputError, OptionError
from recurra.io.formats.arrow import convert_array
from recurra.io.formats.layout import (
    LAYOUT_ROWS,
    SEPARATOR_NAMES,
    TableLayout,
    find_layout,
    find_separator,
    finish_table,
    split_line,
    split_rows,
)
from recurra.io.formats.registry import FileSize, is_gzipped, report_damage
from recurra.io.formats.text_file import TextFile
from recurra.io.options import ReadOptions
from recurra.io.table import Table, check_size, concatenate_tables
from recurra.io.timestamps import match_time_name
from recurra.io.type_inference import MISSING_WORDS, ColumnFormat, convert_columns, infer_formats

_SAMPLE_CELLS = 100
"""The cells in the sample for type inference; it has at least `_MIN_SAMPLE_ROWS` rows."""
_MIN_SAMPLE_ROWS = 24
_GZIP_RATIO = 5
_BLOCK_BYTES_PER_COLUMN = 1 << 13
"""Wide tables get larger blocks, since each column of each block has a fixed cost."""
_NULL_VALUES = sorted({case(word) for word in MISSING_WORDS for case in (str.lower, str.upper)} | {"NaN"})
_TEXT = pa.dictionary(pa.int32(), pa.string())
_FRAME_HEADINGS = (
    r"(can|arbitration|frame|msg|message)?id(entifier)?(hex)?",
    r"dlc|len|datalength",
    r"(data(bytes?)?|payload)(hex)?|(d|b|data|byte)[01]",
)
"""The headings of the identifier, the length and the payload of a CAN frame."""
_SPREADSHEET_ERROR = rb"#(?:[A-Z]+(?:/0)?[!?]|N/A|NV|#+(?![#\w ]))"
"""A line that starts with such a cell, like #DIV/0!, is not a comment."""


def measure_file(path: Path) -> FileSize:
    size = path.stat().st_size
    if is_gzipped(path):
        return FileSize(size * _GZIP_RATIO // 32, 4)
    with path.open("rb") as file:
        file.seek(size // 2)
        sample = file.read(1 << 14)
    line_count = max(1, sample.count(b"\n") or sample.count(b"\r"))
    separator_count = max(map(sample.count, (b",", b";", b"\t", b"|"))) // line_count
    is_divisible = b"\n" in sample and b"\0" not in sample
    return FileSize(size * line_count // len(sample), separator_count + 1, size if is_divisible else None)


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    return read_span(path, options, 0, None)


def read_span(path: Path, options: ReadOptions, start: int, stop: int | None) -> list[Table]:
    """Read the rows whose lines start in bytes `[start, stop)`."""
    with (
        report_damage(EOFError, zlib.error, gzip.BadGzipFile, UnicodeError, csv.Error, pa.ArrowInvalid),
        TextFile(path) as file,
    ):
        lines = file.lines[:LAYOUT_ROWS]
        separator = find_separator(lines)
        row_ends: list[int] = []
        layout = find_layout(_iter_rows(lines, separator, row_ends), _iter_rows_backwards(lines, separator))
        table = read_body(
            file, separator, layout, row_ends[layout.start - 1] if layout.start else 0, options, start, stop
        )
    table.description = f"{file.encoding_name} text, {SEPARATOR_NAMES[separator]}, {table.description}"
    return [table]


def _iter_rows(lines: Sequence[str], separator: str, row_ends: list[int]) -> Iterator[list[str]]:
    """Yield rows, and append to `row_ends` the index after the last line of each."""
    line_count = 0

    def iter_lines() -> Iterator[str]:
        nonlocal line_count
        for line in lines:
            line_count += 1
            yield line + "\n"

    for row in split_rows(iter_lines(), separator):
        row_ends.append(line_count)
        yield row


def _iter_rows_backwards(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    """Yield the rows of `lines` from the last. A line with an unpaired quote joins up to 8 earlier ones."""
    stop = len(lines)
    while stop:
        start = stop - 1
        if lines[start].count('"') % 2:
            earlier = range(start - 1, max(start - 9, -1), -1)
            start = next((index for index in earlier if lines[index].count('"') % 2), start)
        yield split_line(" ".join(lines[start:stop]), separator)
        stop = start


def read_body(
    file: TextFile,
    separator: str,
    layout: TableLayout,
    first_line: int,
    options: ReadOptions,
    start: int = 0,
    stop: int | None = None,
    ignored_keys: Sequence[str] = (),
) -> Table:
    """Read the rows from line `first_line` on, or those of them that start in bytes `[start, stop)`.

    Comments, repeated header lines, and lines whose first cell is in `ignored_keys` are left out.
    """
    width = len(layout.names)
    lines = file.sample_lines(first_line, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // width))
    rows = [
        row
        for row in _iter_rows_backwards(lines, separator)
        if any(row) and (not row[0] or row[0] not in ignored_keys)
    ][::-1]
    rows = [[separator.join(row)] for row in rows] if width == 1 else rows
    samples = dict(zip(layout.names, zip_longest([""] * width, *rows, fillvalue=""), strict=False))
    if options.channels is None and _has_raw_frames(samples):
        raise InputError(
            "it holds raw CAN frames as a table, whose bytes are not signals",
            'export them as candump, ASC, BLF or MF4 and give dbc="bus.dbc", or name columns as channels',
        )
    formats = infer_formats(samples, options, layout.units, has_semicolons=separator == ";")
    selected = options.select_columns(
        {name: formats[name].kind for name in layout.names[layout.setting_column_count :]}
    )
    size = (file.size if stop is None else stop) - start
    check_size(size * len(lines) // (sum(map(len, lines)) + len(lines) + 1), len(selected))
    header_lines = file.lines[max(0, first_line - layout.header_row_count) : first_line]
    prefixes = [f"{line}\n" for line in header_lines if line.strip()]
    prefixes += [key + separator for key in ignored_keys if key]
    prefixes += [] if any(row[0].startswith("#") for row in rows[:1]) else ["#"]
    # Without a time or a text column, a row of blank cells is a missing sample and not spacing.
    is_numeric = all(each.kind == "number" for each in formats.values())
    keeps_blank_rows = is_numeric and not (ignored_keys or any(map(match_time_name, formats)))
    parser = _BlockParser(file, separator, formats, selected, prefixes, keeps_blank_rows=keeps_blank_rows)
    min_cell_count = min(map(len, rows[:-1]), default=0)
    notes: list[str] = []

    def iter_blocks() -> Iterator[tuple[int, bytes]]:
        for offset, block in file.iter_blocks(
            first_line, start, stop, min_size=width * _BLOCK_BYTES_PER_COLUMN
        ):
            last_line = block[(body_length := block.rfind(b"\n") + 1) :]
            if last_line and (
                cut_row := _find_cut_row(last_line.decode(errors="replace"), separator, min_cell_count)
            ):
                if not options.skip_bad:
                    raise OptionError(
                        f"it is cut off in the middle of its last row, {cut_row[:40]!r}",
                        "export it again, or leave that row out with skip_bad=True",
                    )
                block = block[:body_length]
                notes.append("Left out a last row that is cut off.")
            yield offset, block

    if (threads := options.threads or 1) > 1:
        with ThreadPoolExecutor(threads) as pool:
            tables = list(pool.map(parser.parse_block, iter_blocks(), buffersize=2 * threads))
    else:
        tables = list(map(parser.parse_block, iter_blocks()))
    table = concatenate_tables(tables)
    if len(tables) > 1:
        pa.default_memory_pool().release_unused()
    table.notes += notes
    return finish_table(table, layout, file.path.name, has_footer=stop in (None, file.size))


def _has_raw_frames(samples: Mapping[str, Sequence[str]]) -> bool:
    """Return whether the columns are an identifier, a length and a payload, or hold hexadecimal bytes."""
    headings = " ".join(re.sub(r"[\W_]", "", name.lower()) for name in samples)
    has_id, has_length, has_payload = (re.search(rf"\b({each})\b", headings) for each in _FRAME_HEADINGS)
    if has_id and has_length and has_payload:
        return True
    byte_count = 0
    for cells in samples.values():
        text = " ".join(filter(None, cells))
        if re.fullmatch(r"(?i)([\da-f]{2} ?)+", text) and re.search(r"(?i)\d[a-f]|[a-f]\d", text):
            byte_count += max(map(len, cells)) // 2 if has_id and has_payload else max(map(len, cells)) == 2
    return byte_count >= 4


def _find_cut_row(line: str, separator: str, min_cell_count: int) -> str:
    """Return the unterminated last `line` if it is part of a row, whose last number may have lost digits."""
    line = line.strip(" \0\x1a\r")
    is_short = any(map(str.isdigit, line)) and len(split_line(line, separator)) < min_cell_count
    return line if is_short and not re.match(r"#|[A-Za-z]+:? ", line) else ""


class _BlockParser:
    """Parses blocks of whole lines into tables."""

    def __init__(
        self,
        file: TextFile,
        separator: str,
        formats: dict[str, ColumnFormat],
        selected: list[str],
        ignored_prefixes: list[str],
        *,
        keeps_blank_rows: bool,
    ) -> None:
        self._file, self._formats, self._selected = file, formats, selected
        self._is_space_separated = separator == " "
        self._separator = "\x1f" if len(formats) == 1 else separator.replace(" ", "\t")
        self._has_spaced_quotes = f'{separator} "' in file.lines[-1]
        plain_marks = [each.decimal for each in formats.values() if each.is_plain]
        self._decimal = plain_marks[0] if plain_marks else "."
        blanks = b" \r" + (b"" if keeps_blank_rows else b'"' + self._separator.encode())
        prefixes = [prefix.encode() for prefix in ignored_prefixes]
        patterns = [
            re.escape(each[:-1]) + rb"\r?" if each.endswith(b"\n") else re.escape(each) + b".*"
            for each in prefixes
        ]
        patterns += [b"[" + re.escape(blanks) + b"]*"] if len(formats) > 1 else []
        self._ignored_line = (
            b"(?m)^(?!" + _SPREADSHEET_ERROR + b")(?:" + b"|".join(patterns or [b"(?!)"]) + b")\n"
        )
        self._may_be_ignored = np.zeros(256, bool)
        self._may_be_ignored[[*blanks, *b"\n", *(prefix[0] for prefix in prefixes)]] = True

    def parse_block(self, block: tuple[int, bytes]) -> Table:
        """Parse the bytes of a block, given with their offset in the file."""
        data = self._normalize_lines(block[1])
        types = {name: self._choose_type(self._formats[name]) for name in self._selected}
        try:
            arrow_table, order = self._split_cells(data, types)
        except pa.ArrowInvalid:  # A cell is less plain than the sample, so numbers are needed as text.
            types = {name: _TEXT if each == pa.float64() else each for name, each in types.items()}
            arrow_table, order = self._split_cells(data, types)
        if b'"' in data and len(arrow_table) < data.count(b"\n"):
            self._check_quotes(*block)
        cells = dict(zip(self._selected, map(convert_array, arrow_table.columns), strict=True))
        table = convert_columns(cells, self._formats)
        return table if order is None else table.select_rows(order)

    def _choose_type(self, column_format: ColumnFormat) -> Any:
        if column_format.kind in ("datetime", "duration"):
            return pa.binary()
        return pa.float64() if column_format.is_plain and column_format.decimal == self._decimal else _TEXT

    def _normalize_lines(self, data: bytes) -> bytes:
        """Remove blank lines, comments and repeated headers, and normalize the separators."""
        data = data if data.endswith(b"\n") or not data else data + b"\n"
        characters = np.frombuffer(data, np.uint8)
        line_starts = np.r_[0, np.flatnonzero(characters[:-1] == ord("\n")) + 1]
        if data and self._may_be_ignored[characters[line_starts]].any():
            data = re.sub(self._ignored_line, b"", data)
        if self._is_space_separated:
            return b"".join(b"\t".join(line.split()) + b"\n" for line in data.splitlines())
        if self._has_spaced_quotes:
            return data.replace(f'{self._separator} "'.encode(), f'{self._separator}"'.encode())
        return data

    def _split_cells(self, data: bytes, types: dict[str, Any]) -> tuple[Any, Any]:
        """Return an Arrow table and, if rows of another width had to be appended, the order of its rows."""
        invalid_rows: list[Any] = []

        def collect_row(row: Any) -> str:
            invalid_rows.append(row)
            return "skip"

        table = self._call_arrow(data, types, collect_row)
        if not invalid_rows:
            return table, None
        resized = self._call_arrow(
            "".join(map(self._resize_row, invalid_rows)).encode(), types, lambda _: "skip"
        )
        if len(resized) < len(invalid_rows):
            raise InputError("a quote is not closed", "close or remove it")
        is_invalid = np.zeros(len(table) + len(resized), bool)
        is_invalid[[row.number - 1 for row in invalid_rows]] = True
        return pa.concat_tables([table, resized]), np.argsort(np.argsort(is_invalid, kind="stable"))

    def _call_arrow(
        self, data: bytes, types: dict[str, Any], handle_invalid_row: Callable[[Any], str]
    ) -> Any:
        names = list(self._formats)
        blank_row = self._separator.encode() * (len(names) - 1) + b"\n"
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data or blank_row),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + len(blank_row)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_NULL_VALUES,
                decimal_point=self._decimal,
            ),
        )
        return table if data else table.slice(0, 0)

    def _resize_row(self, row: Any) -> str:
        """Pad a short row with blank cells, or remove the blank cells at the end of a long one."""
        if (surplus_count := row.actual_columns - row.expected_columns) < 0:
            return row.text + self._separator * -surplus_count + "\n"
        text, *surplus = row.text.rsplit(self._separator, surplus_count)
        if "".join(surplus).strip(' "'):
            raise InputError(
                f"a row has more cells than the table has columns ({row.expected_columns}): "
                f"the one that begins {row.text.partition(self._separator)[0][:40]!r}",
                "remove it, or put quotes around cells that hold the separator",
            )
        return text + "\n"

    def _check_quotes(self, offset: int, data: bytes) -> None:
        """Refuse a quote that is never closed, which would merge the rows after it into one cell."""
        reader = csv.reader(data.decode().splitlines(keepends=True), delimiter=self._separator, strict=True)
        line_count = 0
        try:
            for _ in reader:
                line_count = reader.line_num
        except csv.Error as error:
            line = self._file.count_lines(offset) + line_count + 1
            raise InputError(f"a quote in line {line} is not closed", "close or remove it") from error
