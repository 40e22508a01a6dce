"""Read LabVIEW measurement files (.lvm): delimited text below a header of keys and values."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from recurra.errors import InputError
from recurra.io.formats.delimited import read_body
from recurra.io.formats.layout import TableLayout
from recurra.io.formats.registry import report_damage
from recurra.io.formats.text_file import TextFile
from recurra.io.options import ReadOptions
from recurra.io.table import Table, parse_headings
from recurra.io.timestamps import parse_timestamps
from recurra.io.type_inference import encode_timestamps

_TIME_HEADING = "X_Value"
_COMMENT_HEADING = "Comment"
_MIN_ABSOLUTE_SECONDS = 2e9
"""Larger times count from LabVIEW's epoch, and not from the date in the header."""


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Read a table for each `X_Value` column. Where that is empty, `X0` and `Delta_X` give the times."""
    with report_damage(UnicodeError, csv.Error, ValueError, LookupError), TextFile(path) as file:
        separator = "," if file.lines[0].rstrip().endswith(",") else "\t"
        heading_index = [line.startswith(_TIME_HEADING) for line in file.lines].index(True)
        rows = [line.split(separator) for line in file.lines[: heading_index + 1]]
        header = {row[0]: row for row in rows}
        headings = rows[-1]
        names, units = parse_headings(headings)
        units |= {
            name: unit
            for name, unit in zip(names[1:], header.get("Y_Unit_Label", [""])[1:], strict=False)
            if unit
        }
        decimal = "," if header.get("Decimal_Separator", [""] * 2)[1] == "," else "."
        layout = TableLayout(names, units, heading_index + 1, 1)
        body_options = replace(options, channels=None, decimal=decimal)
        table = read_body(file, separator, layout, heading_index + 1, body_options, ignored_keys=[*header])
        starts = [index for index, heading in enumerate(headings) if heading == _TIME_HEADING]
        tables = []
        for start, stop in zip(starts, [*starts[1:], len(names)], strict=True):
            seconds = table.columns[names[start]]
            if not np.isfinite(seconds).any():
                origin, step = (float(header[key][start + 1].replace(",", ".")) for key in ("X0", "Delta_X"))
                seconds = origin + step * np.arange(table.row_count)
            rows_with_time = np.isfinite(seconds) if len(starts) > 1 else slice(None)
            columns = {names[0]: seconds} | {
                name: table.columns[name]
                for name in names[start + 1 : stop]
                if name in table.columns and name != _COMMENT_HEADING
            }
            part = Table(columns, units=units | {names[0]: "s"}, time_column=names[0], description="LabVIEW")
            tables.append(part.select_rows(rows_with_time))
    if not table.row_count:
        raise InputError("it has no rows of numbers", "check the export")
    tables[0].notes = table.notes
    if np.nanmin(tables[0].columns[names[0]]) > _MIN_ABSOLUTE_SECONDS:
        tables[0].start_time = np.datetime64("1904-01-01")
    elif {"Date", "Time"} <= header.keys():
        text = " ".join([*header["Date"][1:2], *header["Time"][1:2]])
        start_time = parse_timestamps(encode_timestamps([text]), "datetime")[0][0]
        tables[0].start_time = None if np.isnat(start_time) else start_time
    return tables
