"""Read NumPy's files. Pickled objects are refused."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from recurra.errors import InputError
from recurra.io.formats.registry import FileSize, report_damage
from recurra.io.options import ReadOptions
from recurra.io.table import Table, check_shape, parse_headings
from recurra.io.type_inference import build_table


def measure_file(path: Path) -> FileSize:
    if zipfile.is_zipfile(path):
        with report_damage(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return FileSize(sum(member.file_size for member in archive.infolist()) // 32, 4)
    array = _load_arrays(path)[""]
    row_count = max((*array.shape[:1], 1))
    return FileSize(row_count, array.size // row_count * len(array.dtype.names or "0"), row_count)


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Read an `.npy` file, or the longest arrays of an `.npz` file."""
    return [_build_table(_load_arrays(path), options)]


def read_span(path: Path, options: ReadOptions, start: int, stop: int) -> list[Table]:
    """Read rows `[start, stop)` of an `.npy` file."""
    return [_build_table({"": _load_arrays(path)[""][start:stop]}, options)]


def _load_arrays(path: Path) -> dict[str, Any]:
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            return {name: array for name, array in content.items() if array.ndim}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            "it is damaged, cut off or holds Python objects", "save plain arrays again"
        ) from error


def _build_table(arrays: dict[str, Any], options: ReadOptions) -> Table:
    max_length = max((array.shape[:1] for array in arrays.values()), default=(0,))
    longest = {name: array for name, array in arrays.items() if array.shape[:1] == max_length}
    columns: dict[str, Any] = {}
    for name, array in longest.items():
        check_shape(array.shape, name or "the array")
        if array.dtype.names:
            columns |= {field: array[field] for field in array.dtype.names if array[field].ndim == 1}
        elif array.ndim == 1:
            columns[name or "0"] = array
        else:
            prefix = f"{name} " if len(longest) > 1 else ""
            columns |= {f"{prefix}{index}": column for index, column in enumerate(array.T)}
    names, units = parse_headings(columns)
    table = build_table(dict(zip(names, columns.values(), strict=True)), options)
    table.units, table.description = table.units | units, "NumPy"
    if shorter := [name for name in arrays if name not in longest]:
        table.notes.append(f"Arrays with fewer rows were not read: {', '.join(shorter)}.")
    return table
