"""Convert Arrow arrays to the columns of a table.

They are read from their buffers, since `to_numpy` imports pandas, which takes longer than most files to read.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recurra.data.columns import Column, as_column
from recurra.io.table import TextColumn
from recurra.io.timestamps import MAX_TIMESTAMP_BYTES


def convert_array(array: Any) -> Column | TextColumn:
    """Convert numbers, timestamps, durations, dictionaries of text, or the binary cells of timestamps."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    data_type = array.type
    if pa.types.is_binary(data_type):
        return _convert_binary(array)
    if pa.types.is_dictionary(data_type):
        labels = [*array.dictionary.to_pylist(), *[""] * bool(array.null_count)]
        return TextColumn(
            _fill_nulls(array, _view_buffer(array, f"i{data_type.index_type.byte_width}"), len(labels) - 1),
            labels,
        )
    if pa.types.is_timestamp(data_type) or pa.types.is_duration(data_type):
        dtype = f"{'M' if pa.types.is_timestamp(data_type) else 'm'}8[{data_type.unit}]"
        return as_column(_fill_nulls(array, _view_buffer(array, dtype), np.array("NaT", dtype)), "column")
    kind = "f" if pa.types.is_floating(data_type) else "u" if pa.types.is_unsigned_integer(data_type) else "i"
    return _fill_nulls(
        array, _view_buffer(array, f"{kind}{data_type.byte_width}").astype(float, copy=False), np.nan
    )


def _view_buffer(array: Any, dtype: str, extra_count: int = 0) -> NDArray[Any]:
    count = array.offset + len(array) + extra_count
    return np.frombuffer(array.buffers()[1] or b"", dtype, count)[array.offset :]


def _fill_nulls(array: Any, values: NDArray[Any], fill_value: Any) -> NDArray[Any]:
    if not array.null_count:
        return values
    validity = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little").view(bool)
    return np.where(validity[array.offset :][: len(array)], values, fill_value)


def _convert_binary(array: Any) -> Column:
    """Return fixed-width bytes. A cell that is too long for a timestamp becomes empty."""
    offsets = _view_buffer(array, "i4", 1)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    lengths = np.diff(offsets)
    if lengths.max(initial=0) > MAX_TIMESTAMP_BYTES:
        is_short = lengths <= MAX_TIMESTAMP_BYTES
        data, lengths = data[np.repeat(is_short, lengths)], lengths * is_short
    width = lengths.max(initial=1)
    if len(data) < width * len(lengths):
        padded = np.zeros((len(lengths), width), np.uint8)
        padded[np.arange(width) < lengths[:, None]] = data
        data = padded.ravel()
    return data.view(f"S{width}")
