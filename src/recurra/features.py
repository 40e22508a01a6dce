"""Summary statistics of every channel within each occurrence, or each phase, of some patterns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.arrays import Floats, Ints, group_indices, rank_within_groups
from recurra.blockwise.intervals import concatenate_columns
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.data.clock import Spans
from recurra.data.names import look_up_name
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.errors import InputError, check_flag
from recurra.io.paths import PathLike
from recurra.kernels.time_maps import interpolate_maps
from recurra.measurement import (
    Table,
    compute_phase_bounds,
    get_recording_indices,
    measure_occurrences,
    require_patterns,
)
from recurra.methods.events.measurement import add_missing_pattern
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern, Patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory

if TYPE_CHECKING:
    from pandas import DataFrame

STATISTICS = ("mean", "std", "min", "max", "integral", "positive_integral", "negative_integral")
"""The features of a channel X are `mean_X` and so on. `_summarize_channel` computes them in this order."""
MAX_MISSING_FRACTION = 0.1
"""A channel is missing in an interval if more than this fraction of the interval lies in its gaps."""
_WHOLE_TEMPLATE = np.array([[0.0, 1.0]])


def extract_features(
    data: Any,
    patterns: Patterns | Pattern | Sequence[Pattern],
    channels: str | int | Sequence[str | int] | None = None,
    *,
    phases: bool = False,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> "DataFrame":  # noqa: UP037 (`inspect.signature` evaluates annotations, and pandas is imported late.)
    """Return a pandas frame with a row for each occurrence, ordered by pattern and then as in the log.

    Parameters
    ----------
    data
        As for `discover`: the data that the patterns were found in, or new data, in which they are matched.
    patterns
        A catalogue, one pattern, or a list of patterns.
    channels
        The channels to summarize, by name or by an array's column numbers; by default all.
    phases : bool
        Give a row for each phase of each occurrence, with its number from 1 in the column `phase`.
        A pattern without phases is one phase.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    DataFrame
        `pattern`, `recording`, the rows `[start, stop)` and `duration`; then for each channel X `mean_X`,
        `std_X`, `min_X` and `max_X` in its unit, and `integral_X`, `positive_integral_X` and
        `negative_integral_X` (at most 0) in its unit times seconds. Without times, rows stand for seconds.
        Each sample is weighted by the time that it covers. A channel's features are NaN where more than a
        tenth of the interval lies in its gaps.
    """
    from pandas import DataFrame

    catalogue, phases = require_patterns(patterns), check_flag(phases, "phases")
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        catalogue = add_missing_pattern(executor, catalogue)
        bounds = [compute_phase_bounds(pattern) if phases else _WHOLE_TEMPLATE for pattern in catalogue]
        bounds = [each if len(each) else _WHOLE_TEMPLATE for each in bounds]
        log = executor.metadata
        names = log.channels if channels is None else resolve_channels(channels, "channels", log)
        [table], _ = measure_occurrences(executor, catalogue, _FeatureMeasurer(names, bounds))
    order = np.argsort(table["pattern_indices"], kind="stable")
    table = {name: column[order] for name, column in table.items()}
    columns = {
        "pattern": np.array([pattern.number for pattern in catalogue], np.int64)[table["pattern_indices"]],
        **({"phase": table["phase_indices"] + 1} if phases else {}),
        "recording": np.array([recording.name for recording in log])[table["recording_indices"]],
        "start": table["intervals"][:, 0],
        "stop": table["intervals"][:, 1],
        "duration": table["durations"],
    }
    for index, name in enumerate(names):
        columns |= {f"{key}_{name}": table["features"][:, index, k] for k, key in enumerate(STATISTICS)}
    return DataFrame(columns)


def resolve_channels(value: Any, parameter: str, log: Log) -> tuple[str, ...]:
    """Return the columns of `log` that `value` names; those of an array are named by their positions."""
    names = [value] if isinstance(value, str | Mapping) or not isinstance(value, Collection) else list(value)
    if any(isinstance(name, bool) or not isinstance(name, str | int | np.integer) for name in names):
        raise InputError(
            f"{parameter} must name channels; give names such as 'airflow', or an array's column numbers"
        )
    return tuple(dict.fromkeys(log.find(str(name)) for name in names))


def parse_feature_name(name: str, channels: Collection[str]) -> tuple[str, str] | None:
    """Return the statistic and the channel that a feature's `name` stands for, or None.

    >>> parse_feature_name("negative_integral_current", ["Current", "Voltage"])
    ('negative_integral', 'Current')
    """
    for statistic in STATISTICS:
        if name.lower().startswith(f"{statistic}_") and (
            channel := look_up_name(name[len(statistic) + 1 :], channels)
        ):
            return statistic, channel
    return None


def compute_features(log: Log, recording_indices: Ints, spans: Floats, channels: Sequence[str]) -> Floats:
    """Return the (interval_count, channel_count, len(STATISTICS)) features of intervals of `log`.

    `spans` is (interval_count, 2): half-open intervals on the clocks of the recordings at
    `recording_indices`, as `snap_to_rows` returns them. They may overlap.
    """
    features = np.full((len(spans), len(channels), len(STATISTICS)), np.nan)
    for recording_index, indices in group_indices(recording_indices):
        recording = log[recording_index]
        for column, name in enumerate(channels):
            if name in recording.channels or name in recording.extras:
                features[indices, column] = _summarize_channel(recording, name, spans[indices])
    return features


def snap_to_rows(log: Log, recording_indices: Ints, spans: Floats, step: float | None) -> tuple[Floats, Ints]:
    """Return the time that the rows within each span cover, and those rows as a half-open interval.

    `spans` is (interval_count, 2), on a grid whose samples are `step` apart, as the ends of time maps are.
    """
    snapped, intervals = np.empty(spans.shape), np.empty(spans.shape, np.int64)
    for recording_index, indices in group_indices(recording_indices):
        clock = log[recording_index].clock
        first, stop = clock.positions.searchsorted(spans[indices] - (step or 1.0) / 2).T
        first = np.minimum(first, len(clock) - 1)
        last = np.maximum(stop - 1, first)
        starts, stops = _compute_cells(clock.positions, clock.spans, clock.step, clock.step)
        snapped[indices] = np.column_stack([starts[first], stops[last]])
        intervals[indices] = np.sort(clock.rows[np.column_stack([first, last])], axis=1) + np.array([0, 1])
    return snapped, intervals


def _compute_cells(positions: Floats, segments: Spans, step: float, row_step: float) -> tuple[Floats, Floats]:
    """Return the start and the stop of the time that each sample covers.

    Neighbours meet halfway, which gives the trapezoidal rule; beside a gap a sample reaches half a `step`.
    All is shifted by half a `row_step`, so that evenly spaced rows each cover the time up to the next.
    """
    edges = np.empty(len(positions) + 1)
    np.add(positions[1:], positions[:-1], out=edges[1:-1])
    edges[[0, -1]] = 2 * positions[0] - step, 2 * positions[-1] + step
    edges += row_step
    edges /= 2
    if len(segments.starts) < 2:
        return edges[:-1], edges[1:]
    starts, stops = edges[:-1].copy(), edges[1:].copy()
    after_gap = positions.searchsorted(segments.starts[1:])
    after_gap = after_gap[(after_gap > 0) & (after_gap < len(positions))]
    starts[after_gap] = np.maximum(starts[after_gap], positions[after_gap] + (row_step - step) / 2)
    stops[after_gap - 1] = np.minimum(stops[after_gap - 1], positions[after_gap - 1] + (row_step + step) / 2)
    return starts, stops


def _summarize_channel(recording: Recording, name: str, spans: Floats) -> Floats:
    """Return the (interval_count, len(STATISTICS)) features of one channel of one recording."""
    channel, clock = recording.get_samples(name), recording.clock
    features = np.full((len(spans), len(STATISTICS)), np.nan)
    if not len(channel.values):
        return features
    if len(channel.values) < len(clock) and channel.is_state:  # A state holds from the row that reports it.
        is_known = channel.spans.contains_positions(clock.positions, 0.0, channel.step)
        sample_values = channel.interpolate(clock.positions[is_known])
        starts, stops = (
            ends[is_known] for ends in _compute_cells(clock.positions, clock.spans, clock.step, clock.step)
        )
    else:
        sample_values = channel.values
        starts, stops = _compute_cells(channel.positions, channel.spans, channel.step, clock.step)
    first = stops.searchsorted(spans[:, 0], "right")
    counts = starts.searchsorted(spans[:, 1]) - first
    present = np.flatnonzero(counts > 0)
    if not len(present):
        return features
    first, counts, spans = first[present], counts[present], spans[present]
    offsets = np.cumsum(counts) - counts
    indices = np.repeat(first, counts) + rank_within_groups(counts)
    values, weights = sample_values[indices], (stops - starts)[indices]
    weights[offsets] -= np.maximum(spans[:, 0] - starts[first], 0)
    weights[offsets + counts - 1] -= np.maximum(stops[first + counts - 1] - spans[:, 1], 0)

    def compute_means(terms: Floats) -> Floats:
        return np.add.reduceat(weights * terms, offsets) / covered

    covered, lengths = np.add.reduceat(weights, offsets), spans[:, 1] - spans[:, 0]
    means = compute_means(values)
    minima, maxima = np.minimum.reduceat(values, offsets), np.maximum.reduceat(values, offsets)
    means = means.clip(minima, maxima)
    deviations = np.sqrt(compute_means((values - np.repeat(means, counts)) ** 2))
    integrals = [
        lengths * each for each in (means, compute_means(values.clip(0)), compute_means(values.clip(None, 0)))
    ]
    is_complete = covered >= (1 - MAX_MISSING_FRACTION) * lengths
    features[present[is_complete]] = np.column_stack([means, deviations, minima, maxima, *integrals])[
        is_complete
    ]
    return features


@dataclass(frozen=True)
class _FeatureMeasurer:
    channels: tuple[str, ...]
    phase_bounds: list[Floats]
    """For each pattern, as `compute_phase_bounds` returns them."""

    def measure_block(self, log: Log, series: Series, occurrences: Mapping[int, Occurrences]) -> list[Table]:
        """Return a table with a row for each phase of each occurrence."""
        no_indices = np.empty(0, np.int64)
        keys = ("pattern_indices", "phase_indices", "recording_indices")
        parts: list[Table] = [
            dict.fromkeys(keys, no_indices) | {"spans": np.empty((0, 2)), "row_offsets": np.empty((0, 2))}
        ]
        for pattern_index, found in occurrences.items():
            recording_indices, phase_count = (
                get_recording_indices(log, found),
                len(self.phase_bounds[pattern_index]),
            )
            order = np.lexsort((found.intervals[:, 0], recording_indices))
            # Rows of `log` count from the block's start, and those of `found` from the recording's.
            row_offsets = (
                found.intervals - snap_to_rows(log, recording_indices, found.maps[:, [0, -1]], series.step)[1]
            )
            parts.append(
                {
                    "pattern_indices": np.full(len(found) * phase_count, pattern_index),
                    "phase_indices": np.tile(np.arange(phase_count), len(found)),
                    "recording_indices": recording_indices[order].repeat(phase_count),
                    "spans": interpolate_maps(
                        found.maps[order], self.phase_bounds[pattern_index].ravel()
                    ).reshape(-1, 2),
                    "row_offsets": row_offsets[order].repeat(phase_count, axis=0),
                }
            )
        table = concatenate_columns(parts)
        spans, row_offsets = table.pop("spans"), table.pop("row_offsets").astype(np.int64)
        snapped, intervals = snap_to_rows(log, table["recording_indices"], spans, series.step)
        features = compute_features(log, table["recording_indices"], snapped, self.channels)
        durations = (spans[:, 1] - spans[:, 0]).round(10)
        return [table | {"intervals": intervals + row_offsets, "durations": durations, "features": features}]
