"""The table that every format is read into: named columns of one length."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.data.columns import MAX_VALUES, Column
from recurra.data.names import deduplicate_names, normalize_text, split_unit, unescape_formula
from recurra.errors import InputError

MAX_COLUMNS = 4096
_MAX_UNCHECKED_CHANNELS = 16


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A dictionary-encoded column of text. A missing cell has the label ""."""

    codes: NDArray[np.integer]
    """For each row, its index in `labels`."""
    labels: Sequence[str]

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> TextColumn:
        indices = {label: index for index, label in enumerate(dict.fromkeys(cells))}
        return cls(np.fromiter(map(indices.__getitem__, cells), np.int32, len(cells)), list(indices))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> TextColumn:
        return TextColumn(self.codes[rows], self.labels)

    def with_labels(self, labels: Iterable[str]) -> TextColumn:
        """Return the column with each label replaced, and equal labels merged."""
        merged = TextColumn.from_cells(list(labels))
        return merged[self.codes] if len(merged.labels) < len(merged) else replace(self, labels=merged.labels)

    def list_cells(self) -> list[str]:
        return [self.labels[code] for code in self.codes.tolist()]


@dataclass
class Table:
    """Columns of one length, under distinct names. An adapter returns one table for each sampling rate."""

    columns: dict[str, Column]
    """The columns of numbers (float64), datetimes and durations, in the order of the file."""
    texts: dict[str, TextColumn] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    states: frozenset[str] = frozenset()
    """The columns that the file declares to be codes, which are never interpolated."""
    time_column: str | None = None
    """The column that the file declares to be the time. If it has several tables: seconds, on one axis."""
    start_time: np.datetime64 | None = None
    """The datetime from which `time_column` counts seconds, if the file states one."""
    index_columns: frozenset[str] = frozenset()
    """The columns that are row labels, and therefore no channels."""
    description: str = ""
    """The format and the layout of the file, as `recurra info` shows them."""
    notes: list[str] = field(default_factory=list)
    utc_times: dict[str, Column] = field(default_factory=dict)
    """For columns of local datetimes with a known offset: the same in UTC."""
    date_order: str | None = None
    """The order of day and month in the text that datetimes were parsed from."""
    swapped_dates: dict[str, Column] = field(default_factory=dict)
    """For columns whose `date_order` is only a guess: the datetimes in the other order."""
    unparsed_times: dict[str, str] = field(default_factory=dict)
    """For columns that look like times but could not be parsed: an example cell."""

    @property
    def row_count(self) -> int:
        return max([*map(len, self.columns.values()), *map(len, self.texts.values())], default=0)

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.texts]

    def select_rows(self, rows: Any) -> Table:
        """Return the table with only `rows`: a slice, a mask or indices."""
        fields: dict[str, Any] = {
            name: {key: column[rows] for key, column in getattr(self, name).items()} for name in _ROW_FIELDS
        }
        return replace(self, **fields)


_ROW_FIELDS = ("columns", "texts", "utc_times", "swapped_dates")


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Concatenate the rows of tables with the same columns. It empties them, to limit peak memory."""
    first = tables[0]
    if len(tables) == 1:
        return first
    fields: dict[str, Any] = {name: {} for name in _ROW_FIELDS}
    for name in dict.fromkeys(name for table in tables for name in table.utc_times):
        parts = [table.utc_times.pop(name, table.columns[name]) for table in tables]
        fields["utc_times"][name] = np.concatenate(parts)
    for attribute in ("columns", "swapped_dates"):
        for name in list(getattr(first, attribute)):
            fields[attribute][name] = np.concatenate(
                [getattr(table, attribute).pop(name) for table in tables]
            )
    for name in list(first.texts):
        fields["texts"][name] = concatenate_texts([table.texts.pop(name) for table in tables])
    return replace(first, **fields)


def concatenate_texts(columns: Sequence[TextColumn]) -> TextColumn:
    merged = TextColumn.from_cells([label for column in columns for label in column.labels])
    recodings = np.split(merged.codes, np.cumsum([len(column.labels) for column in columns])[:-1])
    codes = [recoding[column.codes] for recoding, column in zip(recodings, columns, strict=True)]
    return TextColumn(np.concatenate(codes), merged.labels)


def parse_headings(headings: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """Return distinct names for `headings`, and the units in them. A blank heading is named by its index."""
    headings = [
        normalize_text(unescape_formula(heading)) or str(index) for index, heading in enumerate(headings)
    ]
    parts = [split_unit(heading) for heading in headings]
    name_counts, heading_counts = Counter(name for name, _ in parts), Counter(headings)
    names = deduplicate_names(
        name if name_counts[name] == heading_counts[heading] else heading
        for heading, (name, _) in zip(headings, parts, strict=True)
    )
    return names, {name: unit for name, (_, unit) in zip(names, parts, strict=True) if unit not in ("", "-")}


def check_size(row_count: int, column_count: int) -> None:
    """Raise `InputError` for a table beyond the documented limits."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"there are {column_count:,} columns, and the limit is {MAX_COLUMNS:,}",
            "give a row a sample and a column a channel",
        )
    if row_count * column_count > MAX_VALUES:
        raise InputError(
            f"there are about {row_count * column_count:,} values, and the limit is {MAX_VALUES:,} a file",
            "choose fewer channels, or split the file",
        )


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Raise `InputError` unless `shape` is (sample_count,) or (sample_count, channel_count)."""
    if len(shape) not in (1, 2):
        raise InputError(
            f"{name} has shape {shape}", "give (samples,) or (samples, channels), or a list of these"
        )
    if 0 in shape:
        raise InputError(f"{name} is empty, with shape {shape}", "give at least one sample")
    if len(shape) == 2 and shape[1] > max(shape[0], _MAX_UNCHECKED_CHANNELS):
        raise InputError(
            f"{name} has shape {shape}, which is {shape[1]:,} channels",
            "transpose it to (samples, channels), or give its rows as a list of recordings",
        )
