"""Downsample and compress a log and its occurrences for a report. `templates/packing.js` unpacks them."""

import json
import zlib
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.arrays import Floats
from recurra.blockwise.intervals import select_evenly
from recurra.kernels.time_maps import interpolate_maps
from recurra.report import theme
from recurra.results.occurrences import Occurrences, Stretches
from recurra.results.timeline import Timeline

# These bound the size of a page, whatever the size of the log.
MAX_LOG_CHANNELS = 12
MAX_LOG_VALUES = 3_600_000
MAX_MARKS = 60_000
_MAX_TOTAL_KNOTS = 400_000
_KNOT_SCALE = 10_000
_MAX_ANCHORS = 10_000
_BLOCK_SIZE = 128


def pack_log(timeline: Timeline, channels: Sequence[str]) -> dict[str, Any]:
    """Pack the samples of `channels`, and anchors that map grid positions to recordings and timestamps."""
    series, packed, stride = timeline.series, [], 1
    for name in channels:
        values, stride = downsample_min_max(
            series.values[:, series.channels.index(name)], MAX_LOG_VALUES // len(channels)
        )
        unit = series.log.units.get(name, "")
        title = theme.format_channel_label(name, series.log.units)
        packed.append({"name": name, "unit": unit, "title": title} | _quantize_values(values))
    starts = series.valid_segments[:, 0]
    if len(starts) > _MAX_ANCHORS:
        starts = starts[np.unique(series.segment_recordings, return_index=True)[1]]
    anchors = np.union1d(starts, np.arange(0, len(series), max(1024, len(series) // _MAX_ANCHORS)))
    anchors = anchors[series.valid[anchors]]
    recordings, timestamps = timeline.get_timestamps(anchors)
    return {
        "length": len(series),
        "stride": stride,
        "block": _BLOCK_SIZE,
        "step": series.step or 1.0,
        "clock": "rows" if series.step is None else "dates" if timestamps.dtype.kind == "M" else "seconds",
        "recordings": [str(recording.name) for recording in series.log],
        "channels": packed,
        "starts": pack_array(starts, "<i4"),
        "anchors": {
            "position": pack_array(anchors, "<i4"),
            "recording": pack_array(recordings, "<i4"),
            "timestamp": pack_array(_to_seconds(timestamps), "<f8"),
        },
    }


def pack_marks(timeline: Timeline, groups: Sequence[Stretches]) -> dict[str, Any]:
    """Pack the intervals of all `groups` in log order; above `MAX_MARKS`, a sample that spans their fits."""
    mapped_groups = [timeline.map_to_grid(group) for group in groups]
    total = max(1, sum(len(rows) for rows, _ in mapped_groups))
    max_knot_count = _MAX_TOTAL_KNOTS // min(total, MAX_MARKS)
    knot_count = min(max((group.maps.shape[1] for group in groups), default=2), max_knot_count)
    dtypes = dict.fromkeys(("group", "index", "from", "to", "start", "stop"), "<i4")
    dtypes |= {"fit": "<f4", "timestamp": "<f8"}
    parts: list[np.ndarray] = [np.empty((0, len(dtypes) + knot_count))]
    for index, (group, (rows, maps)) in enumerate(zip(groups, mapped_groups, strict=True)):
        fit = group.fit[rows] if isinstance(group, Occurrences) else np.zeros(len(rows))
        timestamps = group.intervals[rows, 0] if group.times is None else _to_seconds(group.times[rows, 0])
        columns = (np.full(len(rows), index), rows, maps[:, [0, -1]].round(), group.intervals[rows])
        knots = interpolate_maps(maps, np.linspace(0, 1, knot_count)) - maps[:, :1]
        fractions = (_KNOT_SCALE * knots / knots[:, -1:].clip(1e-9)).round()
        ranks = select_evenly(len(rows), max(2, len(rows) * MAX_MARKS // total))
        selected = np.argsort(-fit, kind="stable")[ranks]
        parts.append(np.column_stack([*columns, fit, timestamps, fractions])[selected])
    table = np.concatenate(parts)
    table = table[np.argsort(table[:, 2], kind="stable")]
    marks = {name: pack_array(table[:, index], dtype) for index, (name, dtype) in enumerate(dtypes.items())}
    return marks | {"knots": pack_array(table[:, len(dtypes) :], "<i2"), "knotScale": _KNOT_SCALE}


def pack_curves(curves: Floats) -> dict[str, Any]:
    """Quantise each row of the (curve_count, point_count) `curves` to one byte per value; NaN is kept."""
    lows = np.fmin.reduce(curves, axis=1, keepdims=True)
    steps = (np.fmax.reduce(curves, axis=1, keepdims=True) - lows) / 254
    codes = np.nan_to_num(((curves - lows) / np.where(steps > 0, steps, 1)).round(), nan=255)
    return {
        "codes": pack_array(codes, "u1"),
        "lows": pack_array(lows, "<f8"),
        "steps": pack_array(steps, "<f4"),
    }


def pack_json(value: Any) -> dict[str, str]:
    """Compress a value of JSON types."""
    return pack_array(np.frombuffer(json.dumps(value).encode(), np.uint8), "u1") | {"type": "json"}


def _quantize_values(values: Floats) -> dict[str, Any]:
    """Quantise to one byte per value, scaled per block, so that drift and spikes cost no resolution.

    Steps are powers of two, which keeps small integers exact.
    """
    blocks = np.pad(values, (0, -len(values) % _BLOCK_SIZE), "edge").reshape(-1, _BLOCK_SIZE)
    low = blocks.min(1, keepdims=True)
    exponents = np.frexp((blocks.max(1, keepdims=True) / 255 - low / 255).clip(1e-300))[1]
    codes = np.ldexp(blocks - low, -exponents).round().astype(np.uint8).ravel()
    # Differences compress better than the codes.
    return {
        "deltas": pack_array(np.diff(codes, prepend=np.uint8(0)), "u1"),
        "lows": pack_array(low, "<f8"),
        "exponents": pack_array(exponents, "<i2"),
    }


def _to_seconds(timestamps: Any) -> Floats:
    return (
        (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if timestamps.dtype.kind == "M"
        else timestamps
    )


def pack_array(array: Any, dtype: str) -> dict[str, str]:
    """Compress `array` in C order, as a `dtype` that `packing.js` knows."""
    content = zlib.compress(array.astype(dtype).tobytes(), 3)
    # The URL alphabet has no slash, which JSON in a page would escape with six characters.
    return {"type": dtype.lstrip("<"), "packed": b64encode(content, b"-_").decode()}


def downsample_min_max(values: Floats, max_count: int) -> tuple[Floats, int]:
    """Return about `max_count` values at most, and the number of samples that each represents.

    Each pair is the minimum and the maximum of a bucket, in the order in which they occur.

    >>> downsample_min_max(np.array([1.0, 9, 2, 0, 3, 3, 4, 5]), 4)
    (array([9., 0., 3., 5.]), 2)
    """
    stride = -(-len(values) // max_count)
    if stride <= 1:
        return values, 1
    buckets = np.pad(values, (0, -len(values) % (2 * stride)), "edge").reshape(-1, 2 * stride)
    extremes = np.sort(np.column_stack([buckets.argmin(1), buckets.argmax(1)]))
    return np.take_along_axis(buckets, extremes, 1).ravel(), stride
