"""Read MATLAB files up to version 7 with SciPy: a table for the vectors of each struct and length."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recurra.data.columns import Column, as_column
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.formats.registry import report_damage
from recurra.io.formats.signal_groups import (
    align_tables,
    choose_time_name,
    describe_omitted,
    qualify_names,
)
from recurra.io.options import ReadOptions
from recurra.io.table import MAX_COLUMNS, Table, check_size
from recurra.io.timestamps import convert_ticks, match_time_name

type _VariablePath = tuple[str, ...]

_HDF5_VERSION = 2
_RATE_NAME = re.compile(r"(?i)fs|sr|s_?rate|(sampl(e|ing))_?(rate|freq(uency)?)(_?hz)?")
_ELEMENT_INDEX = re.compile(r"\(\d+\)$")
_LABEL_FIELDS = ("name", "Name", "label", "Label")
_VALUE_FIELDS = ("values", "Values", "data", "Data")
_DATENUM_1970 = 719_529
_DATENUM_RANGE = (_DATENUM_1970, 767_011)
"""The serial day numbers from 1970 to 2100."""


class _Vector(NamedTuple):
    parent: _VariablePath
    """The structs and fields that contain it."""
    name: str
    column: Column
    is_index: bool = False


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Read the numeric vectors and matrices, also those within structs and cells.

    The times come from a vector that is named like a time, or else from a scalar such as `fs`.
    """
    from scipy.io import loadmat, matlab

    with report_damage(Exception), path.open("rb") as file:
        if matlab.matfile_version(file)[0] == _HDF5_VERSION:
            raise InputError("MATLAB 7.3 files (HDF5) are not supported", "save it with the option -v7")
        content = loadmat(file, simplify_cells=True)
    vectors, rates, omitted = _collect_vectors(
        {key: content[key] for key in content if not key.startswith("__")}
    )
    if not vectors:
        raise InputError(
            "it holds no vector or matrix of real numbers"
            + (f", but only {format_list(omitted)}" if omitted else ""),
            "save tables, timetables and timeseries as plain arrays, or export them with writetable",
        )
    vectors = _stack_elements(vectors)
    names = qualify_names([(each.name, ".".join(each.parent) or "workspace") for each in vectors])
    tables, time_name = dict[tuple[_VariablePath, int], Table](), choose_time_name(names)
    max_lengths = Counter[_VariablePath]()
    for name, (parent, base_name, column, is_index) in zip(names, vectors, strict=True):
        table = tables.setdefault((parent, len(column)), Table({}))
        table.columns[name] = _convert_datenums(column) if match_time_name(base_name) else column
        table.index_columns |= {name} if is_index else set()
        max_lengths[parent] = max(max_lengths[parent], len(column))
    for (parent, row_count), table in tables.items():
        if row_count == max_lengths[parent] and (rate := rates.get(parent, rates.get(()))):
            table.columns[time_name], table.time_column = np.arange(row_count) / rate, time_name
    aligned = align_tables(list(tables.values()), options)
    aligned[0].notes += describe_omitted(
        [] if options.channels else omitted,
        "being objects, text, complex numbers or higher-dimensional arrays",
    )
    for name in aligned[0].index_columns if options.by is None else ():
        aligned[0].notes.append(
            f'The elements of {name} follow each other; by="{name}" makes a recording of each.'
        )
    aligned[0].description = "MATLAB"
    return aligned


def _collect_vectors(
    variables: dict[str, Any],
) -> tuple[list[_Vector], dict[_VariablePath, float], list[str]]:
    """Return the vectors and matrix columns, each struct's sampling rate, and the names of other arrays."""
    vectors, rates, omitted = [], {}, []
    for path, value in _flatten_variables(variables, ()):
        array, parent, name = np.asarray(value), path[:-1], path[-1]
        is_real = array.dtype.kind in "biuf"
        if array.size == 0 or (array.size == 1 and array.dtype.kind not in "OV"):
            if is_real and array.size and _RATE_NAME.fullmatch(name) and array > 0:
                rates[parent] = array.item()
        elif is_real and array.ndim == 1:
            vectors.append(_Vector(parent, name, as_column(array, name)))
        elif is_real and array.ndim == 2 and min(array.shape) <= MAX_COLUMNS:
            for index, column in enumerate(array.T if len(array) >= array.shape[1] else array, 1):
                vectors.append(_Vector(parent, f"{name} {index}", as_column(column, name)))
        else:
            omitted.append(".".join(path))
    return vectors, rates, omitted


def _stack_elements(vectors: list[_Vector]) -> list[_Vector]:
    """Concatenate the elements of each struct array of runs, and add a vector of their numbers.

    Elements are runs, and not sensors, if they have several vectors, and their own times or lengths.
    """
    arrays = defaultdict[_VariablePath, dict[_VariablePath, list[_Vector]]](dict)
    for vector in vectors:
        arrays[tuple(_ELEMENT_INDEX.sub("", part) for part in vector.parent)].setdefault(
            vector.parent, []
        ).append(vector)
    stacked = []
    for template, elements in arrays.items():
        members = [vector for element in elements.values() for vector in element]
        lengths = {parent: max(len(each.column) for each in element) for parent, element in elements.items()}
        has_own_axes = len(set(lengths.values())) > 1 or any(match_time_name(each.name) for each in members)
        if not (has_own_axes and 1 < len(elements) < len(members)):
            stacked += members
            continue
        starts = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
        check_size(row_count := sum(lengths.values()), len({each.name for each in members}))
        columns = defaultdict[str, Column](partial(np.full, row_count, np.nan))
        for parent, name, column, _ in members:
            if len(column) == lengths[parent]:
                columns[name][starts[parent] : starts[parent] + len(column)] = column
        stacked += [_Vector(template, name, column) for name, column in columns.items()]
        stacked += [each for each in members if len(each.column) < lengths[each.parent]]
        level = max(index for index, part in enumerate(members[0].parent) if part != template[index])
        numbers = [float(parent[level].rpartition("(")[2].rstrip(")")) for parent in lengths]
        stacked.append(_Vector(template, template[level], np.repeat(numbers, list(lengths.values())), True))
    return stacked


def _flatten_variables(value: Any, path: _VariablePath) -> Iterator[tuple[_VariablePath, Any]]:
    """Yield each array or scalar in `value`, with the names of the structs and the fields that lead to it."""
    if isinstance(value, dict):
        labels = [value[key] for key in _LABEL_FIELDS if isinstance(value.get(key), str)]
        for key, field in value.items():
            if labels and path and key in _VALUE_FIELDS:  # A named signal, as Simulink and dSPACE save it.
                yield from _flatten_variables(field, (*path[:-1], labels[0]))
            else:
                yield from _flatten_variables(field, (*path, key))
    elif isinstance(value, list) or (type(value) is np.ndarray and value.dtype == object):
        items = value if isinstance(value, list) else value.ravel().tolist()
        if items and all(isinstance(item, dict) and all(map(np.isscalar, item.values())) for item in items):
            for key in items[0]:  # A struct array with an element for each sample.
                yield (*path, key), np.array([item.get(key, np.nan) for item in items])
        else:
            for index, item in enumerate(items, 1):
                yield from _flatten_variables(item, (*path[:-1], f"{path[-1]}({index})"))
    else:
        yield path, value


def _convert_datenums(column: Column) -> Column:
    """Return MATLAB's serial day numbers as datetimes, to the millisecond, and other numbers unchanged."""
    if not _DATENUM_RANGE[0] < column[0] <= column[-1] < _DATENUM_RANGE[1]:
        return column
    return convert_ticks((column - _DATENUM_1970) * 86_400_000, 1_000_000)
