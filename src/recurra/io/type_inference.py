"""Infer from a sample what a column of text holds, and convert its cells.

A missing number becomes NaN. A cell that is not a number becomes infinity, so that it can be counted.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from recurra.arrays import Floats
from recurra.data.columns import Column, ColumnKind, as_column, get_column_kind
from recurra.data.names import is_unit, look_up_name
from recurra.errors import OptionError
from recurra.io.options import ReadOptions
from recurra.io.table import Table, TextColumn, check_size
from recurra.io.timestamps import (
    DAY,
    MAX_TIMESTAMP_BYTES,
    ZERO_DIGITS,
    DateOrder,
    classify_time,
    infer_date_order,
    match_time_name,
    parse_timestamps,
    swap_date_order,
)
from recurra.io.units import choose_unit, convert_units, find_conversion

SAMPLE_SIZE = 300
"""The number of cells from which the format of a column is inferred."""
MISSING_WORDS = frozenset(
    ["", "-", "--", "---", "?", r"\n", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"]
) | {"unknown", "unavailable"}

_WORD_VALUES = dict.fromkeys(MISSING_WORDS, math.nan)
_WORD_VALUES |= dict.fromkeys(("true", "on", "yes", "wahr"), 1.0) | dict.fromkeys(
    ("false", "off", "no", "falsch"), 0.0
)
_GROUP_MARKS = " \u00a0\u202f'\u2019"
_TO_ASCII = str.maketrans({"\u2212": "-"} | {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,-"})
"""The minus sign, and the full-width forms that East Asian keyboards type."""
_QUANTITY = re.compile(
    rf"(?P<sign>[-+(]?) *(?P<digits>\d{{1,3}}(?:[.,{_GROUP_MARKS}]\d{{3}})+(?:[.,]\d*)?|\d+[.,]?\d*|[.,]\d+)"
    r"(?P<exponent>[eE][-+]?\d+|)(?P<end>[-)]?)\s*(?P<unit>[^\d\s/{}-][^\s{}]*|)"
)
_OTHER_NUMBER = re.compile(r"[-+]?(?i:inf(inity)?)|#[A-Z]+(/0)?[!?]")
"""Infinity, and the errors that a spreadsheet shows in place of a number."""
_COMPACT_DATETIME = re.compile(r"20\d\d(0\d|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d(?!\d)")
_PLAIN_SHAPES = {mark: re.compile(rf"[-+]?(0+\{mark}?0*|\{mark}0+)([eE][-+]?0+)?".encode()) for mark in ".,"}
_AMBIGUOUS_NUMBER = re.compile(r"\W?[1-9]\d{0,2}[.,]\d{3}(?![\d.,eE])")
_YEAR_AND_HOUR = re.compile(r"^(?=.*\d:\d\d).*\b(19|20)\d\d(?!\d)")
_DAY_OR_HOUR = re.compile(r"\d:\d\d|\d\W+\w+\W+\d|\w\W+\d+[a-z]*\W+\d")


@dataclass(frozen=True)
class ColumnFormat:
    """How the cells of a column are written."""

    kind: ColumnKind
    decimal: str = "."
    unit: str = ""
    """The unit to which numbers with a unit of their own are converted."""
    is_plain: bool = False
    """Whether the sample has only digits, signs, exponents and `decimal`, or missing values."""
    dates: DateOrder = field(default_factory=DateOrder)
    time_example: str = ""
    """One of the cells, if they look like times."""


def classify_cell(cell: str) -> ColumnKind | None:
    """Return the kind of a stripped cell, or None if it is a missing value."""
    shape = cell.encode(errors="replace").translate(ZERO_DIGITS)
    if shape.startswith(b"0" * 14) and not _COMPACT_DATETIME.match(cell):
        shape = shape[13:]
    return _classify_shape(shape)


def classify_row(cells: Sequence[str]) -> Sequence[str]:
    """Return the kind of each stripped cell: "" if it is blank, and "missing" for a word such as "n/a"."""
    shapes = "\0".join(("", *cells)).encode(errors="replace").translate(ZERO_DIGITS)
    if b"\0" + b"0" * 14 in shapes:
        return [cell and (classify_cell(cell) or "missing") for cell in cells]
    return _classify_row_shapes(shapes)


@lru_cache(maxsize=256)
def _classify_row_shapes(shapes: bytes) -> tuple[str, ...]:
    return tuple((_classify_shape(shape) or "missing") if shape else "" for shape in shapes.split(b"\0")[1:])


@lru_cache(maxsize=1 << 14)
def _classify_shape(shape: bytes) -> ColumnKind | None:
    text = shape.decode()
    if text.lower() in _WORD_VALUES:
        return None if text.lower() in MISSING_WORDS else "number"
    if kind := classify_time(shape):
        return kind
    return "number" if _match_quantity(text) or _OTHER_NUMBER.fullmatch(text) else "text"


def _match_quantity(cell: str) -> re.Match[str] | None:
    match = _QUANTITY.fullmatch(cell.translate(_TO_ASCII)) if len(cell) < 100 else None
    if match is None or (match["sign"] == "(") != (match["end"] == ")"):
        return None
    unit = match["unit"]
    return match if not unit or (is_unit(unit) and not re.search(r"\d.", unit)) else None


def infer_formats(
    samples: Mapping[str, Sequence[str]],
    options: ReadOptions,
    units: Mapping[str, str] | None = None,
    *,
    has_semicolons: bool = False,
) -> dict[str, ColumnFormat]:
    """Infer each column's format from stripped cells. An ambiguous decimal mark follows the other columns.

    `units` are those of the headings, and `has_semicolons` tells whether semicolons separate the cells.
    """
    cells = [cell for column in samples.values() for cell in (*column[:20], *column[-20:])]
    default_decimal = None
    if "," in "".join(cells):
        default_decimal = _infer_decimal(cells) or ("," if has_semicolons else None)
    by = options.by and look_up_name(options.by, samples)
    return {
        name: ColumnFormat("text")  # It keeps its spelling, such as 007.
        if name == by
        else _infer_format(name, sample, (units or {}).get(name, ""), options, default_decimal)
        for name, sample in samples.items()
    }


def _infer_decimal(cells: Sequence[str]) -> str | None:
    """Return the decimal mark that most numbers show; the ambiguous 1,234 and 1.234 do not count."""
    votes: list[str] = []
    for cell in cells:
        marks = re.findall("[.,]", cell)
        if marks and classify_cell(cell) == "number" and not _AMBIGUOUS_NUMBER.match(cell):
            votes.append(marks[-1] if marks.count(marks[-1]) == 1 else {".": ",", ",": "."}[marks[-1]])
            if len(votes) == 25:
                break
    return max(votes, key=votes.count, default=None)


def _infer_format(
    name: str, sample: Sequence[str], unit: str, options: ReadOptions, default_decimal: str | None
) -> ColumnFormat:
    shapes = "\0".join(sample).encode(errors="replace").translate(ZERO_DIGITS).split(b"\0")
    examples = dict(zip(shapes, sample, strict=False))
    kinds = {shape: kind for shape, cell in examples.items() if (kind := classify_cell(cell))}
    cell_kinds = list(filter(None, map(kinds.get, shapes)))
    kind = Counter(cell_kinds).most_common(1)[0][0] if kinds else "number"
    cells = [cell for cell, shape in zip(sample, shapes, strict=False) if kinds.get(shape) == kind]
    if kind != "number":
        dates = DateOrder()
        if kind == "datetime":
            dates = infer_date_order(cells, options.dates, has_decimal_comma=default_decimal == ",")
        return ColumnFormat(kind, dates=dates, time_example=cells[0] if _is_time_like(name, cells) else "")
    decimal = options.decimal or default_decimal or "."
    if all(map(_PLAIN_SHAPES[decimal].fullmatch, kinds)):
        return ColumnFormat("number", decimal, unit, is_plain=True)
    mark = options.decimal or _infer_decimal(cells) or default_decimal
    if mark is None and all("," in cell for cell in cells):
        raise OptionError(
            f"{cells[0]} in column {name!r} has either a decimal or a thousands comma",
            'say which mark is the decimal one with decimal="," or decimal="."',
        )
    unit = unit or choose_unit(match["unit"] for cell in cells if (match := _match_quantity(cell)))
    return ColumnFormat("number", mark or ".", unit)


def _is_time_like(name: str, cells: Sequence[str]) -> bool:
    """Return whether varying cells have a year and an hour or, under a time's heading, a day or an hour."""
    if (distinct_count := len(set(cells))) <= 2:
        return False
    if match_time_name(name):
        return all(map(_DAY_OR_HOUR.search, cells[:10]))
    is_label = cells[0][0].isalpha() and 2 * distinct_count < len(cells)  # Such as "Run 2024-03-25 10:00".
    return not is_label and all(map(_YEAR_AND_HOUR.search, cells[:10]))


def parse_numbers(cells: Sequence[str], column_format: ColumnFormat, name: str | None) -> Floats:
    """Parse the cells of column `name`, with group marks, units, or words such as "on".

    A unit that cannot be converted raises `InputError`; if `name` is None, that cell is unparsed instead.
    """
    if column_format.decimal == "." and "_" not in "".join(cells):  # Python would take 1_0 for 10.
        with suppress(ValueError):
            return np.array(cells, float)
    return np.array([_parse_number(cell.strip(), column_format, name) for cell in cells], float)


def _parse_number(cell: str, column_format: ColumnFormat, name: str | None) -> float:
    if (match := _match_quantity(cell)) is None:
        return _WORD_VALUES.get(cell.lower(), math.inf)
    whole, _, fraction = match["digits"].partition(column_format.decimal)
    if not whole.isdigit() and re.fullmatch(r"[1-9]\d{0,2}(\D\d{3})+", whole):
        whole = re.sub(r"\D", "", whole)
    try:
        value = float(f"{whole}.{fraction}".removesuffix(".") + match["exponent"])
    except ValueError:
        return math.inf
    value = -value if match["sign"] == "-" or match["end"] else value
    unit, target = match["unit"], column_format.unit
    if name is None and unit and target and unit != target and not find_conversion(unit, target):
        return math.inf
    return convert_units(value, unit, target, f"column {name!r}") if unit else value


def convert_columns(cells: Mapping[str, TextColumn | Column], formats: Mapping[str, ColumnFormat]) -> Table:
    """Build a table of `cells`. Text and bytes are converted by `formats`; other arrays are kept."""
    table = Table({})
    for name, column in cells.items():
        if not isinstance(column, TextColumn) and column.dtype.kind != "S":
            table.columns[name] = column
            continue
        column_format = formats[name]
        if not isinstance(column, TextColumn):
            _add_timestamps(table, name, column, slice(None), column_format)
        elif column_format.kind == "text":
            table.texts[name] = column.with_labels(map(str.strip, column.labels))
        elif column_format.kind == "number":
            table.columns[name] = parse_numbers(column.labels, column_format, name)[column.codes]
            table.units |= {name: column_format.unit} if column_format.unit else {}
        else:
            _add_timestamps(table, name, encode_timestamps(column.labels), column.codes, column_format)
        if column_format.time_example:
            table.unparsed_times[name] = column_format.time_example
    return table


def encode_timestamps(cells: Sequence[str]) -> Column:
    """Return `cells` as the array of bytes that `parse_timestamps` takes."""
    encoded = list(map(str.encode, cells))
    return np.array(encoded, f"S{min(max(map(len, encoded), default=1), MAX_TIMESTAMP_BYTES + 1)}")


def _add_timestamps(table: Table, name: str, cells: Column, rows: Any, column_format: ColumnFormat) -> None:
    order, is_guess, note = column_format.dates
    times, utc_times = parse_timestamps(cells, column_format.kind, order)
    table.columns[name], table.date_order = times[rows], order or table.date_order
    if utc_times is not None:
        table.utc_times[name] = utc_times[rows]
    if is_guess:
        table.swapped_dates[name] = parse_timestamps(cells, "datetime", swap_date_order(order))[0][rows]
    if note:
        table.notes.append(note)


def build_table(
    arrays: Mapping[str, Any], options: ReadOptions, units: Mapping[str, str] | None = None
) -> Table:
    """Build a table of 1-D arrays or `TextColumn`s of one length, parsing numbers and times in text."""
    check_size(len(next(iter(arrays.values()), ())), len(arrays))
    cells: dict[str, TextColumn | Column] = {}
    samples = {}
    for name, array in arrays.items():
        column = array if isinstance(array, TextColumn) else as_column(array, name)
        if not isinstance(column, TextColumn) and get_column_kind(column) == "text":
            column = TextColumn.from_cells(["" if cell is None else str(cell) for cell in column.tolist()])
        if isinstance(column, TextColumn):
            labels = column.labels if len(column.labels) < SAMPLE_SIZE else []
            sample = column[:: len(column) // SAMPLE_SIZE + 1].list_cells()
            samples[name] = [cell.strip() for cell in (*column[:20].list_cells(), *sample, *labels)]
        cells[name] = column
    return convert_columns(cells, infer_formats(samples, options, units) if samples else {})


def resolve_date_order(table: Table, date: np.datetime64 | None = None) -> None:
    """Choose between day-first and month-first, where the data or a `date` known to occur in it decides.

    The better order parses more rows, has more steps of one day, is monotonic, or has `date`.
    """

    def score_order(times: Column) -> tuple[int, int, bool, bool]:
        days = times[~np.isnat(times)].view(np.int64) // DAY.view(np.int64)
        steps = np.diff(days)
        is_monotonic = bool((steps >= 0).all() or (steps <= 0).all())
        has_date = date is not None and date.astype("M8[D]").view(np.int64) in days
        return len(days), int((np.abs(steps) == 1).sum()), is_monotonic, has_date

    guessed_order = table.date_order
    for name, swapped in list(table.swapped_dates.items()):
        guessed_score, swapped_score = score_order(table.columns[name]), score_order(swapped)
        if swapped_score > guessed_score:
            if name in table.utc_times:
                table.utc_times[name] = table.utc_times[name] + (swapped - table.columns[name])
            table.columns[name], table.date_order = swapped, swap_date_order(guessed_order)
        if swapped_score != guessed_score:
            del table.swapped_dates[name]
