"""Read spreadsheets, with python-calamine. Headers and typed-in text are parsed as in a CSV file."""

import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import python_calamine as calamine

from recurra.data.columns import Column
from recurra.data.names import find_name
from recurra.errors import InputError
from recurra.io.formats.layout import LAYOUT_ROWS, find_layout, finish_table
from recurra.io.formats.registry import report_damage
from recurra.io.options import ReadOptions
from recurra.io.table import Table, TextColumn
from recurra.io.timestamps import match_time_name
from recurra.io.type_inference import build_table

MAX_CELLS = 50_000_000
"""Rows times columns of a sheet; loading takes about 64 bytes a cell."""
MAX_UNPACKED_BYTES = 3_000_000_000
"""Bytes of a workbook, unpacked."""

_SERIAL_ORIGIN = datetime(1899, 12, 31)
_BLOCK_BYTES = 1 << 22
_MAX_TAG_BYTES = 256
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^>/]*><(?!/)')


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Read the sheet that `options` names, or else the visible one with the most cells."""
    with report_damage(calamine.CalamineError), calamine.CalamineWorkbook.from_path(path) as book:
        if options.sheet is None:
            is_visible = {
                each.name: each.visible == calamine.SheetVisibleEnum.Visible for each in book.sheets_metadata
            }
            names = [name for name in book.sheet_names if is_visible[name]] or book.sheet_names
        else:
            names = [find_name(options.sheet, book.sheet_names, "sheet")]
        _check_sheets(path, names)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        rows = sheet.to_python()
    layout = find_layout(map(_format_row, rows[:LAYOUT_ROWS]), map(_format_row, reversed(rows[:LAYOUT_ROWS])))
    header, rows = rows[layout.start - layout.header_row_count : layout.start], rows[layout.start :]
    first_values = next((row for row in rows if any(row)), [])
    if any(map(match_time_name, layout.names)) or not all(
        isinstance(cell, float) or cell == "" for cell in first_values
    ):
        # With a time or a text column, a blank row is spacing and not a missing sample.
        rows = [row for row in rows if row.count("") < len(row) and row not in header]
    columns = zip(layout.names, zip(*rows, strict=True), strict=False)
    table = build_table({name: _convert_cells(cells) for name, cells in columns}, options, layout.units)
    table = finish_table(table, layout, path.name)
    table.description = f"sheet {sheet.name!r}, {table.description}"
    if len(names) > 1:
        table.notes.append(
            f'Of {len(names)} sheets the largest, {sheet.name!r}, was read; sheet="NAME" picks another.'
        )
    return [table]


def _convert_cells(cells: Sequence[Any]) -> Column | TextColumn:
    """Return a column of numbers as an array, and any other column as text."""
    if set(map(type, cells)) <= {float, int, bool}:
        return np.array(cells, float)
    return TextColumn.from_cells(_format_row(cells))


def _format_row(cells: Sequence[Any]) -> list[str]:
    return list(map(_format_cell, cells))


def _format_cell(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        text = repr(cell)  # A fourth decimal shows that the point is no thousands mark.
        return text + "0" if text[-4:-3] == "." else text.removesuffix(".0")
    if isinstance(cell, date) and cell.year <= 1900:  # A time of day after the first midnight.
        cell = datetime.fromisoformat(cell.isoformat()) - _SERIAL_ORIGIN
    return str(cell)


def _check_sheets(path: Path, names: Collection[str]) -> None:
    """Refuse a sheet that is too large before it is loaded, which fills in every cell up to its farthest one.

    An `.xls` is no archive, and its format keeps it small.
    """
    archive_errors = (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ElementTree.ParseError,
        RuntimeError,
    )
    with suppress(*archive_errors), zipfile.ZipFile(path) as archive:  # Calamine reports these.
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"it unpacks to {size / 1e9:,.1f} GB, and the limit is {MAX_UNPACKED_BYTES / 1e9:g} GB; "
                "save the sheet as CSV"
            )
        for name, member in _find_sheet_members(archive).items():
            if name in names:
                with archive.open(member) as sheet:
                    _check_extent(name, sheet)


def _find_sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the member of an `.xlsx` archive that holds each sheet."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"].lstrip("/").removeprefix("xl/") for link in links}
    return {
        sheet.attrib["name"]: f"xl/{targets[value]}"
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }


def _check_extent(name: str, sheet: IO[bytes]) -> None:
    """The extent that a sheet states counts cells that only have a format, so a large one is measured."""
    text = sheet.read(_BLOCK_BYTES)
    if (dimension := _DIMENSION.search(text)) and _parse_column_letters(dimension[1]) * int(
        dimension[2]
    ) <= MAX_CELLS:
        return
    column, rows = b"A", 0
    while len(text) > _MAX_TAG_BYTES:
        if cells := _FILLED_CELL.findall(text):
            column = max({column, *(letters for letters, _ in cells)}, key=_parse_column_letters)
            rows = max(rows, int(cells[-1][1]))
        if rows * _parse_column_letters(column) > MAX_CELLS:
            raise InputError(
                f"sheet {name!r} reaches row {rows:,} and column {column.decode()}, and the limit is "
                f"{MAX_CELLS:,} cells; delete stray cells far from the table, or save it as CSV"
            )
        text = text[-_MAX_TAG_BYTES:] + sheet.read(_BLOCK_BYTES)


def _parse_column_letters(letters: bytes) -> int:
    """Return a column's number: A is 1, and AA 27."""
    return sum((letter - ord("A") + 1) * 26**index for index, letter in enumerate(reversed(letters)))
