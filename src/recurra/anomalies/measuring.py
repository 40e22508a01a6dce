"""Reduce a log to a profile for each occurrence and each unmatched active interval, block by block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.anomalies.intervals import (
    UNMATCHED,
    align_intervals,
    find_truncated_occurrences,
    find_unmatched_intervals,
    get_dominant_index,
    snap_rigid_maps,
)
from recurra.anomalies.stuck_sensors import find_cycles, find_cyclic_channels, find_idle_windows
from recurra.arrays import Floats, Ints, Mask, find_segment_indices, group_indices, mark_covered
from recurra.blockwise.intervals import (
    Columns,
    compute_max_length,
    concatenate_columns,
    select_rows,
    split_by_block,
)
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block, find_name_indices
from recurra.data.recording import Log
from recurra.data.series import Series
from recurra.kernels.intervals import find_true_runs
from recurra.kernels.time_maps import compute_sample_positions, interpolate_maps
from recurra.matching import build_series_for_patterns
from recurra.methods.elastic_blocks.matching import build_match_query, match_blocks
from recurra.outliers.model import MIN_PROFILE_COUNT, compute_quantile
from recurra.outliers.profiles import PART_COUNT, POINT_COUNT, Profiles
from recurra.results.describe import describe_stretches
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern, Patterns
from recurra.results.timeline import Timeline
from recurra.runtime.executor import ExecutionContext

_MAX_SAMPLES_PER_POINT = 256
_BAND_QUANTILES, _MAX_BAND_COUNT = (0.025, 0.5, 0.975), 1000
_MAX_COVERED_FRACTION = 0.5
"""An irregular pattern's occurrence gets no row if regular occurrences cover more of it than this."""


@dataclass(frozen=True, eq=False)
class IntervalTable:
    """Arrays with a row for each interval, in the order of the log."""

    recording_indices: Ints
    intervals: Ints
    """(count, 2) `[start, stop)` in rows of the recording."""
    times: Any
    """(count, 2) the timestamps of the first and the last row; None without times."""
    pattern_indices: Ints
    """The pattern that the interval is an occurrence of, or `UNMATCHED`."""
    model_indices: Ints
    """The regular pattern that it is aligned with."""
    correlations: Floats
    """Of that alignment; 1 for an occurrence of the regular pattern itself."""
    curves: Floats
    """With the next two, the `profiles`. All are missing for a truncated occurrence."""
    roughness: Floats
    durations: Floats

    def __len__(self) -> int:
        return len(self.intervals)

    @property
    def profiles(self) -> Profiles:
        return Profiles(self.curves, self.roughness, self.durations)

    @property
    def is_regular(self) -> Mask:
        """Whether each interval is an occurrence of a regular pattern."""
        return self.pattern_indices == self.model_indices

    def select(self, indices: Any) -> IntervalTable:
        """Return the rows at a NumPy index."""
        return IntervalTable(**select_rows(vars(self), indices))


@dataclass(frozen=True, eq=False)
class MatchedLog:
    """A log with the matches of a catalogue."""

    executor: BlockExecutor
    patterns: Patterns
    series: Series
    """The executor's sample on the grid of the patterns."""
    occurrences: Sequence[Occurrences]
    notes: tuple[str, ...]

    @classmethod
    def from_executor(cls, executor: BlockExecutor, patterns: Patterns) -> MatchedLog:
        """Match `patterns`. Their stored occurrences are not used: all data must be aligned in one way."""
        series = build_series_for_patterns(executor.sample, list(patterns))
        matches = match_blocks(executor, series, [build_match_query(pattern) for pattern in patterns])
        return cls(executor, patterns, series, matches.occurrences, matches.notes)

    def measure_intervals(
        self, regular_indices: Sequence[int], channels: Sequence[str], bands: Mapping[int, Floats]
    ) -> IntervalTable:
        """Return the profiles in `channels`, aligned with the patterns at `regular_indices`.

        `bands` are as for `measure_series`.
        """
        executor, regular = self.executor, {index: self.patterns[index] for index in regular_indices}
        margin = executor.compute_max_rows(2 * max(len(p.template) for p in self.patterns), self.series.step)
        blocks = executor.plan_blocks(self.series, max(margin, compute_max_length(self.occurrences)))
        inputs = split_by_block(executor, blocks, self.occurrences, include_ends=True)
        parts = executor.map_blocks(
            _measure_block, blocks, inputs, regular, tuple(channels), dict(bands), label="Measuring"
        )
        table = IntervalTable(**concatenate_columns([part for part in parts if part]))
        return table.select(np.lexsort((table.intervals[:, 0], table.recording_indices)))


def _measure_block(
    block: Block,
    occurrences: Mapping[int, Occurrences],
    regular: Mapping[int, Pattern],
    channels: tuple[str, ...],
    bands: Mapping[int, Floats],
    _: ExecutionContext,
) -> Columns | None:
    if (series := block.load_series(log := block.load_log())) is None:
        return None
    maps = {index: Timeline(series).map_to_grid(each)[1] for index, each in occurrences.items()}
    is_owned = mark_covered(block.clip_to_owned_rows(series).valid_segments, len(series))
    columns = vars(measure_series(log, series, maps, regular, channels, bands, series.valid & ~is_owned))
    indices, starts, _stops, owned_starts, owned_stops = block.range_table[columns["recording_indices"]].T
    intervals = columns["intervals"] + starts[:, None]
    starts_in_block = (owned_starts <= intervals[:, 0]) & (intervals[:, 0] < owned_stops)
    return select_rows(columns | {"recording_indices": indices, "intervals": intervals}, starts_in_block)


def measure_series(
    log: Log,
    series: Series,
    maps: Mapping[int, Floats],
    regular: Mapping[int, Pattern],
    channels: Sequence[str],
    bands: Mapping[int, Floats],
    is_excluded: Mask,
) -> IntervalTable:
    """Measure the occurrences with the grid `maps`, by pattern index, and the activity between them.

    Unmatched intervals are not sought among the samples that are `is_excluded`. The rows are in no order.
    `bands` are the healthy bands by pattern index; without them, those of these occurrences serve.
    """
    parts, spans = [], {index: each[:, [0, -1]] for index, each in maps.items()}
    for index in sorted(regular.keys() & maps.keys()):
        snapped = snap_rigid_maps(regular[index], maps[index])
        part = _measure_windows(log, series, spans[index], snapped, regular[index], channels)
        is_truncated = find_truncated_occurrences(series, regular[index], spans[index])
        for name in ("curves", "roughness", "durations"):
            part[name][is_truncated] = np.nan
        indices = np.full(len(maps[index]), index)
        parts.append(
            part
            | {"pattern_indices": indices, "model_indices": indices, "correlations": np.ones(len(indices))}
        )
    others, pattern_indices = _list_other_intervals(series, spans, regular, is_excluded)
    alignments = align_intervals(series, regular, others)
    for index, pattern in regular.items():
        if (rows := alignments.pattern_indices == index).any() or not parts:
            part = _measure_windows(log, series, others[rows], alignments.windows[rows], pattern, channels)
            part["pattern_indices"] = pattern_indices[rows]
            part["model_indices"] = alignments.pattern_indices[rows]
            parts.append(part | {"correlations": alignments.correlations[rows]})
    table = IntervalTable(**concatenate_columns(parts))
    index = get_dominant_index(regular)
    curves = table.curves[table.is_regular & (table.model_indices == index)]
    if set(channels) - set(regular[index].channels) and (index in bands or len(curves) >= MIN_PROFILE_COUNT):
        covered = np.concatenate([*spans.values(), others, find_true_runs(is_excluded)]).round()
        windows = find_idle_windows(series, covered.astype(np.int64), regular[index])
        if len(windows):
            band = bands[index] if index in bands else compute_band(curves)
            parts += _measure_stuck_cycles(log, series, windows, index, regular[index], channels, band)
    return IntervalTable(**concatenate_columns(parts))


def compute_band(curves: Floats) -> Floats:
    """Return the (3, channel_count, POINT_COUNT) `_BAND_QUANTILES` of the known values of `curves`."""
    sample = curves[:: -(-len(curves) // _MAX_BAND_COUNT)]
    columns = sample.reshape(len(sample), -1)
    return np.array([compute_quantile(columns, q).reshape(sample.shape[1:]) for q in _BAND_QUANTILES])


def _measure_stuck_cycles(
    log: Log,
    series: Series,
    windows: Floats,
    pattern_index: int,
    pattern: Pattern,
    channels: Sequence[str],
    band: Floats,
) -> list[Columns]:
    """Return the `windows` of an idle load in which a response still goes through the cycle of `pattern`."""
    columns = np.flatnonzero(find_cyclic_channels(band) & ~np.isin(channels, pattern.channels)).tolist()
    if not columns:
        return []
    responses = _measure_windows(log, series, windows, windows, pattern, [channels[i] for i in columns])
    is_cycle, shifts = find_cycles(responses["curves"], band[1, columns])
    if not (count := int(is_cycle.sum())):
        return []
    maps = (windows + shifts[:, None] * len(pattern.template)).round()
    part = _measure_windows(log, series, windows[is_cycle], maps[is_cycle], pattern, channels)
    part["durations"][:] = np.nan  # Unknown, and with it any adjustment for the load.
    part |= {"pattern_indices": np.full(count, UNMATCHED), "model_indices": np.full(count, pattern_index)}
    return [part | {"correlations": np.zeros(count)}]


def _list_other_intervals(
    series: Series, spans: Mapping[int, Floats], regular: Mapping[int, Pattern], is_excluded: Mask
) -> tuple[Floats, Ints]:
    """Return the intervals that regular patterns leave, with their pattern indices. None is listed twice."""
    rounded = {index: each.round().astype(np.int64) for index, each in spans.items()}
    covered: list[Ints] = [
        np.empty((0, 2), np.int64),
        *(rounded[index] for index in regular.keys() & spans.keys()),
    ]
    others = {}
    for index in sorted(spans.keys() - regular.keys()):
        totals = np.r_[0, mark_covered(np.concatenate(covered), len(series)).cumsum()]
        is_new = np.diff(totals[rounded[index]]) <= _MAX_COVERED_FRACTION * np.diff(rounded[index])
        others[index] = rounded[index][is_new[:, 0]]
        covered.append(others[index])
    covered.append(find_true_runs(is_excluded))
    others[UNMATCHED] = find_unmatched_intervals(series, regular, np.concatenate(covered))
    indices = np.repeat(list(others), [len(each) for each in others.values()])
    return np.concatenate(list(others.values())).astype(float), indices


def _measure_windows(
    log: Log, series: Series, spans: Floats, maps: Floats, pattern: Pattern, channels: Sequence[str]
) -> Columns:
    """Return the location of each of the grid `spans`, and its profile along its grid map in `maps`."""
    located, step = describe_stretches(series, spans), series.step or 1.0
    recording_indices = find_name_indices([recording.name for recording in log], located.recordings)
    segments = series.valid_segments[find_segment_indices(series.valid_segments[:, 0], spans.mean(1))]
    sample_count = min(-(-len(pattern.template) // POINT_COUNT), _MAX_SAMPLES_PER_POINT)
    samples = compute_sample_positions(maps, POINT_COUNT * sample_count)
    positions = located.maps[:, :1] + (samples - spans[:, :1]) * step
    is_outside = np.abs(samples - samples.clip(segments[:, :1], segments[:, 1:] - 1)) > 0.01
    curves = np.full((len(spans), len(channels), POINT_COUNT), np.nan)
    roughness = np.full((len(spans), len(channels)), np.nan)
    for recording_index, rows in group_indices(recording_indices):
        recording = log[recording_index]
        for column, name in enumerate(channels):
            if name not in recording.channels and name not in recording.extras:
                continue
            values = recording.interpolate_channels(positions[rows], [name])[..., 0]
            values[is_outside[rows]] = np.nan
            curves[rows, column] = values.reshape(len(rows), POINT_COUNT, sample_count).mean(2)
            if 2 / 3 < recording.clock.step / step < 3 / 2:  # Roughness depends on the sampling rate.
                roughness[rows, column] = np.abs(np.diff(values)).mean(1)
    durations = np.diff(interpolate_maps(maps, np.linspace(0, 1, PART_COUNT + 1)))
    durations[is_outside.any(1)] = np.nan
    return {
        "recording_indices": recording_indices,
        "intervals": located.intervals,
        "times": located.times,
        "curves": curves,
        "roughness": roughness,
        "durations": durations,
    }
