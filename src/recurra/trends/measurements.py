"""Reduce a log to what the statistics read: a few numbers for each occurrence, and for each short window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints, group_indices, rank_within_groups
from recurra.blockwise.intervals import concatenate_columns
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.features import MAX_MISSING_FRACTION, STATISTICS, compute_features, snap_to_rows
from recurra.kernels.time_maps import compute_sample_positions, interpolate_maps
from recurra.measurement import Table, get_recording_indices
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Patterns
from recurra.trends.options import TrendOptions

CURVE_POINT_COUNT = 48
"""The course of a response through an occurrence is kept as this many means."""
_MAX_SAMPLES_PER_POINT = 256
_WINDOW_SAMPLE_COUNT = 24
_LOAD_EDGES = np.array([-1.0, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0])
"""A window's load is the means between these fractions of it. Responses lag, so two parts precede it."""
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 512, 24_000
_MIN_WINDOW_SAMPLES = 4
_MAX_WINDOW_STRETCH = 12
"""In a long log, windows grow by up to this factor, so that a bounded number still covers all of it."""


@dataclass(frozen=True, eq=False)
class IntervalTable:
    """Arrays with a row for each interval of the log."""

    recording_indices: Ints
    timestamps: Floats
    """Of the middle: seconds since 1970 if the data has dates; or else its own seconds, or rows."""
    means: Floats
    """(count, channel_count) for `TrendOptions.channels`; NaN where a channel is missing."""

    def __len__(self) -> int:
        return len(self.recording_indices)


@dataclass(frozen=True, eq=False)
class WindowTable(IntervalTable):
    """Tiles of all that was searched, in the order of the log. Each is measured in a window at its middle."""

    extents: Floats
    """The length of the tile: seconds, or else rows."""
    load: Floats
    """(count, searched_channel_count, part_count) the means between `_LOAD_EDGES`."""


@dataclass(frozen=True, eq=False)
class OccurrenceTable(IntervalTable):
    """The occurrences of all patterns, in the order of the log within each pattern."""

    pattern_indices: Ints
    intervals: Ints
    durations: Floats
    levels: Floats
    """(count, searched_channel_count), as is `amplitudes`."""
    amplitudes: Floats
    swings: Floats
    """(count, response_count) the standard deviation within the occurrence."""
    features: Floats
    """(count, feature_count) for `TrendOptions.features`."""
    curves: Floats
    """(count, response_count, CURVE_POINT_COUNT) the course along the template, less its mean."""
    part_durations: Floats
    """(count, CURVE_POINT_COUNT) how long each equal part of the template took."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """The measurements of a whole log."""

    occurrences: OccurrenceTable
    windows: WindowTable
    recording_names: tuple[str | int, ...]
    has_dates: bool
    step: float | None
    """Seconds a searched sample, if the data has times."""


def compute_window_length(patterns: Patterns) -> float:
    """Return the length of a window in grid samples: an eighth of the typical occurrence."""
    lengths = np.repeat([len(pattern.template) for pattern in patterns], [len(p) + 1 for p in patterns])
    return max(float(np.median(lengths)) / 8 if len(lengths) else 0.0, _MIN_WINDOW_SAMPLES)


@dataclass(frozen=True)
class TrendMeasurer:
    """Measures one block of a log."""

    options: TrendOptions
    window_length: float
    """In grid samples."""
    total_row_count: int
    """That of the whole log, over which the number of windows is bounded."""

    def measure_block(self, log: Log, series: Series, occurrences: Mapping[int, Occurrences]) -> list[Table]:
        """Return the columns of an `OccurrenceTable` and of a `WindowTable`."""
        options, window_length, step = self.options, self.window_length, series.step or 1.0
        sample_count = int(np.diff(series.valid_segments).sum()) * self.total_row_count / sum(map(len, log))
        tile_length = np.clip(
            window_length, sample_count / _MAX_WINDOW_COUNT, max(sample_count / _MIN_WINDOW_COUNT, 1.0)
        )
        windows, window_maps = _tile_series(series, float(tile_length), window_length)
        requests = [
            (windows["recording_indices"], compute_sample_positions(window_maps, _WINDOW_SAMPLE_COUNT, step))
        ]
        found = {index: _sort_occurrences(log, each) for index, each in occurrences.items()}
        requests += [
            (get_recording_indices(log, each), _compute_sample_positions(each)) for each in found.values()
        ]
        (timestamps, values), *sampled = _sample_channels(log, requests, options.channels)
        windows |= {"timestamps": timestamps, "means": values.mean(2).T}
        parts = [_build_empty_table(options, len(series.channels))]
        for (index, each), (recording_indices, _), (timestamps, values) in zip(
            found.items(), requests[1:], sampled, strict=True
        ):
            edges = interpolate_maps(each.maps, np.linspace(0, 1, CURVE_POINT_COUNT + 1))
            parts.append(
                {
                    "recording_indices": recording_indices,
                    "timestamps": timestamps,
                    "pattern_indices": np.full(len(each), index),
                    "intervals": each.intervals,
                    "durations": each.durations,
                    "levels": each.level,
                    "amplitudes": each.amplitude,
                    "part_durations": np.diff(edges).astype(np.float32),
                    "spans": each.maps[:, [0, -1]],
                    **_summarize_samples(values, len(options.responses)),
                }
            )
        table = concatenate_columns(parts)
        table["features"] = _compute_requested_features(
            log, table["recording_indices"], table.pop("spans"), series, options
        )
        return [table, windows]


def _sort_occurrences(log: Log, occurrences: Occurrences) -> Occurrences:
    return occurrences.select(np.lexsort((occurrences.maps[:, 0], get_recording_indices(log, occurrences))))


def _tile_series(series: Series, tile_length: float, window_length: float) -> tuple[Table, Floats]:
    """Cut each valid segment into equal tiles. Returns their columns, and their windows' spans."""
    lengths, step = np.diff(series.valid_segments)[:, 0], series.step or 1.0
    counts = np.round(lengths / tile_length).astype(np.int64).clip(1)
    segments = np.repeat(np.arange(len(counts)), counts)
    extents = (lengths / counts)[segments]
    widths = np.minimum(extents, max(window_length, 1.0) * _MAX_WINDOW_STRETCH)
    starts = (rank_within_groups(counts) + 0.5) * extents - widths / 2
    edges = series.valid_segments[segments, :1] + (starts[:, None] + widths[:, None] * _LOAD_EDGES).clip(0)
    lower = np.minimum(edges[:, :-1].astype(np.int64), series.valid_segments[segments, 1:] - 1)
    upper = np.maximum(edges[:, 1:].astype(np.int64), lower + 1)
    load = np.empty((len(segments), len(series.channels), len(_LOAD_EDGES) - 1))
    for index, column in enumerate(series.values.T):
        sums = np.r_[0.0, np.cumsum(column - column[0])]
        load[:, index] = column[0] + (sums[upper] - sums[lower]) / (upper - lower)
    maps = series.segment_origins[segments, None] + np.column_stack([starts, starts + widths]) * step
    return {
        "recording_indices": series.segment_recordings[segments],
        "extents": extents * step,
        "load": load,
    }, maps


def _compute_sample_positions(occurrences: Occurrences) -> Floats:
    """Return where to read each occurrence: about once a row, evenly along the template."""
    row_count = float(np.diff(occurrences.intervals).max(initial=1))
    point_count = CURVE_POINT_COUNT * min(int(np.ceil(row_count / CURVE_POINT_COUNT)), _MAX_SAMPLES_PER_POINT)
    return compute_sample_positions(occurrences.maps, point_count, occurrences.step or 1.0)


def _sample_channels(
    log: Log, requests: Sequence[tuple[Ints, Floats]], channels: Sequence[str]
) -> list[tuple[Floats, Floats]]:
    """Read `channels` for each request: recording indices, and (count, point_count) positions.

    Returns for each the timestamps of the rows' middles, and the (channel_count, count, point_count) values,
    which are NaN throughout a row in which a channel is missing. Each recording is visited once.
    """
    results: list[tuple[Floats, Floats]] = [
        (np.empty(len(p)), np.empty((len(channels), *p.shape))) for _, p in requests
    ]
    known = [np.empty(values.shape, bool) for _, values in results]
    members: dict[int, list[tuple[int, Ints]]] = {}
    for request_index, (recording_indices, _) in enumerate(requests):
        for recording_index, indices in group_indices(recording_indices):
            members.setdefault(recording_index, []).append((request_index, indices))
    for recording_index, pairs in members.items():
        recording = log[recording_index]
        parts = [requests[request_index][1][indices] for request_index, indices in pairs]
        positions = np.concatenate(parts, axis=None)
        values, is_known = (
            np.zeros((len(channels), len(positions))),
            np.zeros((len(channels), len(positions)), bool),
        )
        for index, name in enumerate(channels):
            if name in recording.channels or name in recording.extras:
                values[index], is_known[index] = recording.get_samples(name).interpolate_with_mask(positions)
        offset = 0
        for (request_index, indices), part in zip(pairs, parts, strict=True):
            shape, points = (len(channels), *part.shape), slice(offset, offset := offset + part.size)
            results[request_index][0][indices] = _compute_timestamps(
                recording, (part[:, 0] + part[:, -1]) / 2
            )
            results[request_index][1][:, indices] = values[:, points].reshape(shape)
            known[request_index][:, indices] = is_known[:, points].reshape(shape)
    for (_, samples), sample_is_known in zip(results, known, strict=True):
        samples[sample_is_known.mean(2) < 1 - MAX_MISSING_FRACTION] = np.nan
    return results


def _compute_timestamps(recording: Recording, positions: Floats) -> Floats:
    if recording.times is None:
        return positions
    clock = recording.clock
    indices = np.minimum(clock.positions.searchsorted(positions), len(clock) - 1)
    times: Any = recording.times[indices if clock.in_order else clock.rows[indices]]
    seconds = (times - np.datetime64(0, "ns")) / np.timedelta64(1, "s") if times.dtype.kind == "M" else times
    return seconds + (positions - clock.positions[indices]).clip(-clock.step, 0)


def _summarize_samples(values: Floats, response_count: int) -> Table:
    """Return the `means`, `swings` and `curves` of (channel_count, count, point_count) values."""
    _, count, point_count = values.shape
    means = values.mean(2)
    centred = values[:response_count] - means[:response_count, :, None]
    swings = np.sqrt(np.einsum("ckp,ckp->ck", centred, centred) / point_count)
    swings[swings <= 1e-13 * np.abs(means[:response_count])] = 0.0
    curves = centred.reshape(response_count, count, CURVE_POINT_COUNT, point_count // CURVE_POINT_COUNT).mean(
        3
    )
    return {"means": means.T, "swings": swings.T, "curves": curves.astype(np.float32).swapaxes(0, 1)}


def _compute_requested_features(
    log: Log, recording_indices: Ints, spans: Floats, series: Series, options: TrendOptions
) -> Floats:
    if not options.features:
        return np.empty((len(spans), 0))
    channels = list(dict.fromkeys(channel for _, channel in options.features))
    spans = snap_to_rows(log, recording_indices, spans, series.step)[0]
    features = compute_features(log, recording_indices, spans, channels)
    return np.column_stack([features[:, channels.index(c), STATISTICS.index(s)] for s, c in options.features])


def _build_empty_table(options: TrendOptions, searched_count: int) -> Table:
    shapes = {"timestamps": (), "durations": (), "spans": (2,), "means": (len(options.channels),)}
    shapes |= {
        "levels": (searched_count,),
        "amplitudes": (searched_count,),
        "swings": (len(options.responses),),
    }
    return {name: np.empty((0, *shape)) for name, shape in shapes.items()} | {
        "recording_indices": np.empty(0, np.int64),
        "pattern_indices": np.empty(0, np.int64),
        "intervals": np.empty((0, 2), np.int64),
        "curves": np.empty((0, len(options.responses), CURVE_POINT_COUNT), np.float32),
        "part_durations": np.empty((0, CURVE_POINT_COUNT), np.float32),
    }
