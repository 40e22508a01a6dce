"""Read Parquet files, with PyArrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recurra.data.columns import Column, ColumnKind
from recurra.io.formats.arrow import convert_array
from recurra.io.formats.registry import FileSize, report_damage
from recurra.io.options import ReadOptions
from recurra.io.table import Table, TextColumn, check_size, parse_headings
from recurra.io.type_inference import build_table

_BATCH_ROWS = 1 << 16


def measure_file(path: Path) -> FileSize:
    with _open_file(path) as file:
        return FileSize(file.metadata.num_rows, file.metadata.num_columns, file.metadata.num_rows)


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    return read_span(path, options, 0, None)


def read_span(path: Path, options: ReadOptions, start: int, stop: int | None) -> list[Table]:
    """Read rows `[start, stop)`. Text that holds numbers or times is parsed, and zoned times become local."""
    with _open_file(path) as file:
        schema = file.schema_arrow
        check_size(0, len(schema))
        names, units = parse_headings(schema.names)
        fields = dict(zip(names, schema, strict=True))
        selected = options.select_columns({name: _get_kind(field.type) for name, field in fields.items()})
        stop = file.metadata.num_rows if stop is None else stop
        check_size(stop - start, len(selected))
        data = _read_rows(file, [fields[name].name for name in selected], start, stop, options)
        arrays = dict(zip(selected, data.columns, strict=True))
        del data
        zones = {name: zone for name in selected if (zone := getattr(fields[name].type, "tz", None))}
        utc_times: dict[str, Any] = {name: convert_array(arrays[name]) for name in zones}
        table = build_table({name: _convert_column(arrays.pop(name)) for name in selected}, options)
        pandas_metadata = schema.pandas_metadata or {}
    table.units, table.description = table.units | units, "Parquet"
    table.utc_times |= utc_times
    index_names = pandas_metadata.get("index_columns", ())
    table.index_columns = frozenset(name for name in selected if fields[name].name in index_names)
    if not pandas_metadata:
        table.notes += [f"The times in {name} are in UTC." for name, zone in zones.items() if zone == "UTC"]
    return [table]


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    with (
        pa.OSFile(str(path)) as source,  # Given a name, PyArrow might take it for a URI.
        report_damage(pa.ArrowException, OSError, ValueError),
        pq.ParquetFile(source) as file,
    ):
        yield file


def _read_rows(file: Any, headings: list[str], start: int, stop: int, options: ReadOptions) -> Any:
    """Read the row groups that overlap `[start, stop)` in batches, since one group may exceed the memory."""
    use_threads = (options.threads or 1) > 1
    if stop - start == file.metadata.num_rows:
        return file.read(headings, use_threads=use_threads)
    edges = np.cumsum([0, *(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))])
    groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
    batches, row = [], int(edges[groups[0]])
    for batch in file.iter_batches(_BATCH_ROWS, groups, headings, use_threads=use_threads):
        if row + len(batch) > start:
            batches.append(batch[max(start - row, 0) : stop - row])
        if (row := row + len(batch)) >= stop:
            break
    return pa.Table.from_batches(batches)


def _get_kind(data_type: Any) -> ColumnKind:
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return "datetime"
    if pa.types.is_temporal(data_type):
        return "duration"
    if pa.types.is_dictionary(data_type):
        return _get_kind(data_type.value_type)
    return "number" if pa.types.is_primitive(data_type) or pa.types.is_decimal(data_type) else "text"


def _convert_column(array: Any) -> Column | TextColumn:
    data_type, kind = array.type, _get_kind(array.type)
    if (
        pa.types.is_nested(data_type)
        or pa.types.is_null(data_type)
        or "binary" in str(data_type)
        or isinstance(data_type, pa.BaseExtensionType)
    ):
        return TextColumn(np.zeros(len(array), np.int32), [""])
    if kind == "text":
        array = array.cast(pa.large_string()).dictionary_encode()
    elif getattr(data_type, "tz", None):
        import pyarrow.compute

        array = pyarrow.compute.local_timestamp(array)
    elif pa.types.is_date(data_type):
        array = array.cast(pa.timestamp("ms"))
    elif pa.types.is_time(data_type):
        array = array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    elif kind == "number" and not (pa.types.is_integer(data_type) or pa.types.is_floating(data_type)):
        array = array.cast(pa.float64(), safe=False)
    return convert_array(array)
