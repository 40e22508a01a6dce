"""Locate the table among the rows of a text file or a sheet: its preamble, its header and its footer."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from recurra.data.columns import get_column_kind
from recurra.data.names import is_unit, split_unit
from recurra.errors import NoNumbersError
from recurra.formatting import format_count, format_list
from recurra.io.table import Table, check_size, parse_headings
from recurra.io.type_inference import classify_cell, classify_row

type Row = Sequence[str]

LAYOUT_ROWS = 1000
"""The header must end within this many rows."""
SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_VOTING_ROWS = 12
"""This many of the last rows with values decide which columns hold values."""
_MIN_BODY_ROWS = 5
"""This many consecutive complete rows are data; runs of such rows in a preamble are shorter."""
_MAX_HEADER_ROWS = 6
_MAX_FOOTER_ROWS = 10
_FOOTER = re.compile(r"(?i)\W*(grand )?(totals?|sum(me)?|gesamt|average|mean|mittelwert)\W*")
_FAULT = re.compile(
    r"(?i)\b(err(or)?|fehler|fault|fail(ed|ure)?|invalid|over ?(flow|load|range)|time ?out|offline|no \w+)\b"
)
_TITLE = re.compile(r"^#|:|\b\d|(\S+ ){3}")
"""A comment, a key and value, a number or a sentence, as opposed to a column name."""


@dataclass(frozen=True)
class TableLayout:
    """The position of a table among rows, and the names of its columns."""

    names: list[str]
    units: dict[str, str]
    start: int
    """The index of the first data row."""
    header_row_count: int
    has_index: bool = False
    """Whether the first column has no heading, as pandas and R write row labels."""
    setting_column_count: int = 0
    """The leading columns that hold keys and values beside the first rows, and are no part of the table."""

    def describe_header(self) -> str:
        if not self.header_row_count:
            return "no header"
        header = f"{self.header_row_count} header rows" if self.header_row_count > 1 else "a header"
        return header + (f", data from row {self.start + 1}" if self.start > self.header_row_count else "")


def find_separator(lines: Sequence[str]) -> str:
    """Return the separator that leaves the most characters inside cells that are numbers or times."""
    last_lines = list(islice(filter(None, map(str.strip, reversed(lines))), 2 * _VOTING_ROWS))

    def score_separator(separator: str) -> int:
        rows = (split_line(line, separator) for line in last_lines)
        return sum(len(cell) + 1 for row in rows for cell in row if classify_cell(cell) != "text")

    present = [
        mark for mark in SEPARATOR_NAMES if 2 * sum(mark in line for line in last_lines) > len(last_lines)
    ]
    if present == [" "]:
        return max(", ", key=score_separator)
    if present == [","]:
        first_line = next(filter(str.strip, lines))
        if not all("," in line for line in (first_line, *last_lines)) and score_separator(
            ";"
        ) >= score_separator(","):
            return ";"  # One column, with decimal commas.
    marks = [mark for mark in present if mark != " "] or [","]
    return max(marks, key=score_separator) if len(marks) > 1 else marks[0]


def split_line(line: str, separator: str) -> list[str]:
    """Return the stripped cells of one line."""
    if separator == " " or '"' in line or not line:
        return next(split_rows([line], separator))
    return list(map(str.strip, line.split(separator)))


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Yield the stripped cells of a few lines, from which a layout or a format is inferred."""
    if separator == " ":
        return (line.lstrip("# ").split() for line in lines)
    rows = csv.reader((line.replace("\0", "") for line in lines), delimiter=separator, skipinitialspace=True)
    return (list(map(str.strip, row)) for row in rows)


def find_layout(rows: Iterable[Row], reversed_rows: Iterable[Row]) -> TableLayout:
    """Find the layout, given the stripped cells of the first `LAYOUT_ROWS` rows in both directions.

    The last rows show which columns hold values. A header row has text in those columns. Both iterables
    are consumed only as far as needed.
    """
    voters = list(islice(filter(_count_values, map(classify_row, reversed_rows)), 2 * _VOTING_ROWS))
    if not voters:
        raise NoNumbersError("it has no rows of numbers", "check the export")
    voters = voters[: (len(voters) + 1) // 2]
    width = Counter(map(len, voters)).most_common(1)[0][0]
    check_size(0, width)
    votes = [[row[index] for row in voters if index < len(row)] for index in range(width)]
    value_columns = [
        index for index in range(width) if _count_values(votes[index]) > votes[index].count("text")
    ]
    voters = list(dict.fromkeys(map(tuple, voters)))
    min_value_count = min(
        _count_values([row[index] for index in value_columns if index < len(row)]) for row in voters
    )
    time_column = next((index for index in value_columns if "datetime" in votes[index]), None)
    first_rows, start = _find_first_data_row(
        rows, value_columns, time_column, min_value_count, min(map(len, voters))
    )
    if start and width > 1 and start < len(first_rows) and set(first_rows[start]) - {""} == {"-"}:
        start += 1  # The units of columns that have none.
    if width == 1:
        start = find_single_column_start([" ".join(row) for row in first_rows[:start]])
    header = _collect_header(first_rows[:start], width, value_columns)
    if not header and _is_column_numbering(first_rows[start:]):
        header, start = [list(first_rows[start])], start + 1
    if header and len(header[-1]) == width - 1 and all(row[-1] for row in voters):
        header = [["", *row] for row in header]  # R writes no heading for the row names.
    has_index = bool(header) and width > 1 and all(row[0] in ("", "Unnamed: 0") for row in header)
    name_count = max([width, *(len(row) - (not row[-1]) for row in header[-1:])])
    names, units = parse_header([(row + [""] * name_count)[:name_count] for row in header], name_count)
    has_settings = not header and classify_cell(first_rows[0][0] if first_rows[0] else "") == "text"
    setting_column_count = [any(column) for column in votes].index(True) if has_settings else 0
    return TableLayout(names, units, start, len(header), has_index, setting_column_count)


def _count_values(kinds: Sequence[str]) -> int:
    return kinds.count("number") + kinds.count("datetime") + kinds.count("duration")


def _count_filled(row: Row) -> int:
    return sum(map(bool, row))


def _find_first_data_row(
    rows: Iterable[Row],
    value_columns: list[int],
    time_column: int | None,
    min_value_count: int,
    min_width: int,
) -> tuple[list[Row], int]:
    """Return the first rows, and the index after the last row of text above the data.

    Only `value_columns` count. A complete row has no text in them, and `min_value_count` values or more.
    """
    first_rows, text_counts, value_counts, complete_rows = list[Row](), list[int](), list[int](), list[int]()
    run: list[int] = []
    for index, row in enumerate(rows):
        first_rows.append(row)
        all_kinds = classify_row(row)
        kinds = [all_kinds[column] for column in value_columns if column < len(row)]
        value_counts.append(_count_values(kinds))
        # A datetime beside a bad cell is no heading, nor is a number beside a fault message.
        has_fault = (
            kinds[:1] == ["number"] and "text" in kinds and any(text_counts) and any(map(_FAULT.search, row))
        )
        has_time = kinds[:1] == ["datetime"] or (
            time_column is not None
            and len(row) >= min_width
            and "datetime" in all_kinds[time_column : time_column + 1]
        )
        is_data = (has_fault or has_time) and 2 * value_counts[-1] >= len(kinds)
        text_counts.append(0 if is_data else kinds.count("text"))
        if _count_values(all_kinds) or 2 * text_counts[-1] > len(value_columns) > 1:
            is_complete = (
                not text_counts[-1] and value_counts[-1] >= min_value_count and len(row) >= min_width
            )
            run = [*run, index] if is_complete else []
            complete_rows += [index] if is_complete else []
        if len(run) == _MIN_BODY_ROWS:
            break
    counts_above = text_counts[: run[0]] if run else text_counts
    if not any(counts_above):
        return first_rows, 0
    max_count = max(counts_above)
    heading = counts_above.index(max_count)
    if len(value_columns) > 1:  # A preamble may have rows with as much text as the header.
        wide_rows = (
            i
            for i, count in enumerate(counts_above)
            if count == max_count and len(first_rows[i]) >= min_width - 1
        )
        heading = max(wide_rows, default=heading) if max_count == len(value_columns) else heading
    if complete_rows and complete_rows[0] < heading and 2 * max_count <= len(value_columns):
        return first_rows, 0  # Only a bad cell, early in a file without a header.
    later = range(heading + 1, len(text_counts))
    first = next((index for index in later if value_counts[index] > text_counts[index]), len(text_counts))
    return first_rows, max(index for index in range(first) if text_counts[index]) + 1


def find_single_column_start(lines: list[str]) -> int:
    """Return where the data of a single column starts, given the lines above its first number.

    The last line is the heading, as under a title, unless an earlier one is evidently a heading: a name
    with a unit, or a name that only fault messages follow.
    """
    for index, line in enumerate(lines):
        name, unit = split_unit(line)
        if not name or _TITLE.search(name) or (is_unit(line) and not unit):
            continue
        below = [cell for cell in lines[index + 1 :] if cell]
        if any(is_unit(cell) or split_unit(cell)[1] or _strip_brackets(cell) != cell for cell in below):
            continue
        if below and lines[index + 1] and (is_unit(unit) or all(map(_FAULT.search, below))):
            return index + 1
    return len(lines)


def _collect_header(rows_above: list[Row], width: int, value_columns: list[int]) -> list[list[str]]:
    """Return the last of `rows_above` that have text above the values, and are as wide as the table."""
    if len(rows_above) > 1 and len(rows_above[-1]) == 1 < width == len(rows_above[-2]):
        rows_above = rows_above[:-1]  # A comment or a message below the header.
    header = [list(row) for row in rows_above[-1:]]
    for row in reversed(rows_above[-_MAX_HEADER_ROWS:-1]):
        has_text = any(classify_cell(row[index]) == "text" for index in value_columns if index < len(row))
        if (
            not has_text
            or any(row[max(width, len(header[-1])) :])
            or _count_filled(row) < min(2, _count_filled(header[0]))
        ):
            break
        header.insert(0, list(row))
    is_title = width > 1 and len(header) == 1 and _count_filled(header[0]) == 1 and len(value_columns) > 1
    return [] if is_title and header[0][0] else header


def _strip_brackets(cell: str) -> str:
    return cell[1:-1].strip() if cell[:1] + cell[-1:] in ("[]", "()") else cell


def _is_column_numbering(rows: Sequence[Row]) -> bool:
    """Return whether the first row is 0, 1, 2, ...: the header that pandas writes for unnamed columns."""
    if len(rows) < 3 or len(rows[0]) < 2:
        return False
    cells = rows[0][not rows[0][0] :]
    first_cells = [row[0] for row in rows if row]
    is_row_number = rows[0][0] == "0" and first_cells == sorted(first_cells)
    return list(cells) == [str(number) for number in range(len(cells))] and not is_row_number


def _is_unit_row(row: Row) -> bool:
    cells = [cell for cell in row if cell and (is_unit(cell) or classify_cell(cell) != "number")]
    unit_count = sum(
        _strip_brackets(cell) != cell or (is_unit(cell) and not split_unit(cell)[1]) for cell in cells
    )
    return 2 * unit_count >= max(len(cells), any(row))


def parse_header(header: list[list[str]], width: int) -> tuple[list[str], dict[str, str]]:
    """Return the names and the units. Other header rows only distinguish repeated names.

    The names are in the row with the most distinct text, the lowest one of equals, above any row of units.
    """
    if not header:
        return parse_headings([""] * width)
    units = [""] * width
    unit_rows = (
        index
        for index in range(len(header) - 1, 0, -1)
        if _is_unit_row(header[index])
        and max(map(_count_filled, header[:index])) >= _count_filled(header[index]) - 1
    )
    if unit_index := next(unit_rows, 0):
        units = [_strip_brackets(cell) for cell in header.pop(unit_index)]
    candidates = range(unit_index or len(header))
    min_filled = min(_count_filled(header[candidates[-1]]), width)
    name_index = max(
        (index for index in reversed(candidates) if _count_filled(header[index]) >= min_filled),
        key=lambda index: len({cell for cell in header[index] if classify_cell(cell) == "text"}),
    )
    headings, counts, group = header[name_index], Counter(header[name_index]), ""
    if len(header) > 1:
        for index, cell in enumerate(header[name_index - 1 if name_index else 1]):
            group = cell or group  # A merged cell has its text in the first column only.
            if not headings[index]:
                headings[index] = cell if name_index else ""
            elif counts[headings[index]] > 1:
                headings[index] = f"{group} {headings[index]}" if name_index else f"{headings[index]} {cell}"
    headings[0] = headings[0].lstrip("# ") or headings[0]  # NumPy writes the header as a comment.
    return parse_headings(
        f"{heading or index} [{unit}]" if unit and not split_unit(heading)[1] else heading
        for index, (heading, unit) in enumerate(zip(headings, units, strict=True))
    )


def finish_table(table: Table, layout: TableLayout, file_name: str, *, has_footer: bool = True) -> Table:
    """Apply `layout` to the converted cells, drop a footer, and mask the cells that are not numbers."""
    table.units = layout.units | table.units
    table.description = layout.describe_header()
    if layout.has_index and layout.names[0] in table.columns:
        labels = table.columns[layout.names[0]]
        if labels.dtype == float and not (labels[np.isfinite(labels)] % 1).any():
            table.index_columns = frozenset(layout.names[:1])
    row_count = stop = table.row_count
    while has_footer and stop > max(1, row_count - _MAX_FOOTER_ROWS) and _is_footer_row(table, stop - 1):
        stop -= 1
    if row_count - _MAX_FOOTER_ROWS < stop < row_count:
        table = table.select_rows(slice(stop))
        table.notes.append(f"Left out {format_count(row_count - stop, 'row')} below the data.")
    counts = []
    for name, column in table.columns.items():
        if get_column_kind(column) == "number" and (is_unparsed := np.isinf(column)).any():
            counts.append(
                f"{np.count_nonzero(is_unparsed):,} in {name} (first in data row {np.argmax(is_unparsed)})"
            )
            table.columns[name] = np.where(is_unparsed, np.nan, column)
    if counts:
        table.notes.append(
            f"Cells of {file_name} that hold no number count as missing: {format_list(counts, max_count=4)}."
        )
    return table


def _is_footer_row(table: Table, row: int) -> bool:
    """Return whether a row summarises the table: it has a word such as "Total", or no time."""
    for text in table.texts.values():
        if _FOOTER.fullmatch(text.labels[text.codes[row]]) and text.codes[row] != text.codes[0]:
            return True
    cells = [column[row] for column in table.columns.values()]
    times = [cell for cell in cells if cell.dtype != float]
    return all(map(np.isnat, times)) if times else bool(cells) and bool(np.isinf(cells[0]))
