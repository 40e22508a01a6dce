"""Accept labelled or discovered occurrences in any form, as one table."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Ints
from recurra.datasets.generation import Generated
from recurra.errors import InputError
from recurra.io.options import ReadOptions
from recurra.io.reading import load_table
from recurra.io.serialization import SavedFile
from recurra.results.occurrences import Occurrences
from recurra.results.storage import deserialize_result

_REQUIRED_COLUMNS = ("pattern", "start", "stop")
_MAX_ROW_INDEX = 10**12


@dataclass(frozen=True, eq=False)
class Labels:
    """Occurrences of named patterns. Each array has a row for each occurrence."""

    names: tuple[str, ...]
    patterns: Ints
    """Indices into `names`."""
    recordings: NDArray[np.str_] | None
    """None if the source does not say."""
    intervals: Ints

    def split_by_pattern(self, intervals: Ints) -> list[Ints]:
        """Split rows like those of `intervals` by pattern, each in order of time."""
        order = np.lexsort((intervals[:, 0], self.patterns))
        return np.split(intervals[order], np.cumsum(np.bincount(self.patterns)))[:-1]


def as_labels(source: Any, name: str) -> Labels:
    """Convert a result, a generated series, a table or its file, or a list of (k, 2) intervals.

    A table has the columns pattern, start, stop and optionally recording; an array (k, 3) has those three.
    """
    if isinstance(source, Labels):
        return source
    if isinstance(source, str | PathLike):
        return as_labels(_read_labels(Path(source)), str(source))
    if isinstance(source, Generated):
        source = source.truth
    if isinstance(source, Mapping) or hasattr(source, "schema") or hasattr(source, "iloc"):
        return _convert_columns(
            {str(key): np.asarray(source[key]) for key in getattr(source, "columns", source)}, name
        )
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.shape[1] == 3:
        return _convert_columns(dict(zip(_REQUIRED_COLUMNS, source.T, strict=True)), name)
    return _convert_patterns([source] if isinstance(source, Occurrences) else source, name)


def _convert_patterns(patterns: Any, name: str) -> Labels:
    type_error = InputError(
        f"{name} is not a list of patterns; give a (k, 2) array of start and stop for each, "
        "or a table with the columns pattern, start and stop"
    )
    if not isinstance(patterns, Iterable):
        raise type_error
    patterns = list(patterns)
    try:
        parts = [np.asarray(getattr(pattern, "intervals", pattern), float) for pattern in patterns]
        intervals = np.concatenate([np.empty((0, 2)), *(part for part in parts if part.size)])
    except ValueError, TypeError:
        raise type_error from None
    numbers = [getattr(pattern, "number", number) for number, pattern in enumerate(patterns, 1)]
    columns = {"pattern": np.repeat(numbers, [part.size // 2 for part in parts])}
    if patterns and all(isinstance(pattern, Occurrences) for pattern in patterns):
        columns["recording"] = np.concatenate([pattern.recordings.astype(str) for pattern in patterns])
    return _convert_columns(columns | {"start": intervals[:, 0], "stop": intervals[:, 1]}, name)


def _convert_columns(columns: Mapping[str, NDArray[Any]], name: str) -> Labels:
    columns = {key.lower(): column for key, column in columns.items()}
    if missing := [key for key in _REQUIRED_COLUMNS if key not in columns]:
        raise InputError(
            f"{name} has no column {missing[0]!r}; give pattern, start, stop and optionally recording"
        )
    if any(
        len(columns[key]) != len(columns["pattern"])
        for key in (*_REQUIRED_COLUMNS, "recording")
        if key in columns
    ):
        raise InputError(f"the columns of {name} differ in length; give a row for each occurrence")
    if len(columns["start"]) and any(columns[key].dtype.kind not in "iuf" for key in ("start", "stop")):
        raise InputError(f"start and stop in {name} are not numbers; give rows of the data, counted from 0")
    start, stop = columns["start"].astype(float), columns["stop"].astype(float)
    is_integer = (start == np.rint(start)) & (stop == np.rint(stop))
    is_valid = is_integer & (start >= 0) & (start < stop) & (stop < _MAX_ROW_INDEX)
    if not is_valid.all():
        row = np.argmin(is_valid)
        raise InputError(
            f"{name} has an occurrence from {start[row]:.12g} to {stop[row]:.12g}; "
            "give whole rows counted from 0, with stop above start"
        )
    if any(map(_is_blank, columns["pattern"].tolist())):
        raise InputError(f"{name} has an occurrence without a pattern; give each a name or a number")
    indices: dict[str, int] = {}
    patterns = [indices.setdefault(label, len(indices)) for label in _format_labels(columns["pattern"])]
    return Labels(
        names=tuple(indices),
        patterns=np.array(patterns, np.int64),
        recordings=np.array(_format_labels(columns["recording"]), str) if "recording" in columns else None,
        intervals=np.column_stack([start, stop]).astype(np.int64),
    )


def _is_blank(label: Any) -> bool:
    """None, empty text, NaN, or pandas' NA, which is neither equal nor unequal to itself."""
    return label is None or (label == label) is not True or label == ""


def _format_labels(column: NDArray[Any]) -> list[str]:
    return [f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in column.tolist()]


def _read_labels(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return deserialize_result(SavedFile(path))
    if _is_only_header(path):
        return []
    return read_interval_table(path)


def read_interval_table(path: Path) -> dict[str, Any]:
    """Return the columns of a file that has a row for each interval."""
    try:
        table = load_table(path, ReadOptions(by="recording"))  # As a key it keeps its spelling, such as 007.
    except InputError as error:
        raise error.with_location(path) from error
    return table.columns | {name: np.array(text.list_cells(), object) for name, text in table.texts.items()}


def _is_only_header(path: Path) -> bool:
    """Whether this is the table that a command writes when there is no pattern; no log is ever like that."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size < 1000:
            return re.fullmatch(rb"pattern,[^\n]*start,stop[^\n]*\s*", path.read_bytes()) is not None
    return False


def find_recording_indices(labels: Labels, recording_names: list[str], name: str) -> Ints:
    """The index in `known` of each occurrence's recording, or -1.

    Labels that name no recording belong to the only one. The name 0, which a bare array gets, is no name.
    """
    if not len(labels.intervals):
        return np.empty(0, np.int64)
    if labels.recordings is None and len(recording_names) > 1:
        raise InputError(
            f"{name} names no recordings, and there are {len(recording_names)}; add the column recording"
        )
    labelled_names = set() if labels.recordings is None else set(labels.recordings.tolist())
    if labels.recordings is None or (
        len(recording_names) == len(labelled_names) == 1 and "0" in (*recording_names, *labelled_names)
    ):
        return np.zeros(len(labels.intervals), np.int64)
    # A CSV file guards a name such as "-a" against spreadsheets with an apostrophe.
    indices = {recording.lstrip("'"): index for index, recording in enumerate(recording_names)}
    return np.array([indices.get(recording.lstrip("'"), -1) for recording in labels.recordings.tolist()])
