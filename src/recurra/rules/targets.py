"""The events that rules warn of: accept them in any form, and locate them in a log and in its blocks."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.anomalies import baseline as baselines
from recurra.anomalies.baseline import Baseline
from recurra.anomalies.detection import score_log
from recurra.anomalies.results import Anomalies, build_columns
from recurra.arrays import Ints, Mask, group_indices
from recurra.blockwise.intervals import select_evenly
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.serialization import SavedFile
from recurra.matching import build_series_for_patterns, match_patterns
from recurra.methods.events.measurement import add_missing_pattern
from recurra.outliers.significance import select_discoveries
from recurra.results import storage
from recurra.results.matches import Matches
from recurra.results.occurrences import Occurrences, Stretches
from recurra.results.patterns import Pattern, Patterns, as_patterns
from recurra.results.schema import serialize_patterns
from recurra.rules.forecast_errors import find_grid_indices
from recurra.rules.rule import Target

_MAX_SAVED_OCCURRENCES = 1000
"""Matching needs only the distribution of a pattern's lengths, levels and amplitudes."""
_FALSE_DISCOVERY_RATE = 0.05
"""At which anomalies are flagged in other data; the default of `detect_anomalies`."""


@dataclass(frozen=True, eq=False)
class TargetEvents:
    """The events of a target in one log."""

    target: Target
    onsets: Ints
    """(event_count,) the first row of each, ascending, with all recordings concatenated."""
    median_length: float
    """In rows."""
    channels: tuple[str, ...]
    """The channels that define them, if any do. For anomalies, the one that deviates most often."""

    def select_block(self, executor: BlockExecutor, block: Block) -> Ints:
        """Return (k, 3) for the events in `block`: the range, the row in it, and the index in `onsets`."""
        table = block.range_table
        bounds = executor.row_offsets[table[:, :1]] + table[:, 1:3]
        first, stop = self.onsets.searchsorted(bounds).T
        indices = np.concatenate([np.arange(*pair) for pair in zip(first, stop, strict=True)])
        ranges = np.repeat(np.arange(len(table)), stop - first)
        return np.column_stack([ranges, self.onsets[indices] - bounds[ranges, 0], indices])


def find_onset_samples(series: Series, block_events: Ints) -> Ints:
    """Return the sample of `series` for each row of `TargetEvents.select_block`; -1 in a gap."""
    samples = np.full(len(block_events), -1)
    for index, members in group_indices(block_events[:, 0]):
        recording = series.log[index]
        row_positions = np.full(len(recording), np.nan)
        row_positions[recording.clock.rows] = recording.clock.positions
        positions = row_positions[block_events[members, 1]]
        has_time = ~np.isnan(positions)
        samples[members[has_time]] = find_grid_indices(series, index, positions[has_time])
    return samples


def load_detector(file: SavedFile) -> Patterns | Baseline:
    """Validate and return the patterns or the baseline in `file`."""
    return (
        baselines.deserialize_result(file)
        if file.kind == baselines.KIND
        else storage.deserialize_result(file)
    )


def locate_target(value: Any, executor: BlockExecutor) -> TargetEvents:
    """Return the events of `value`, a `target` argument or a rule's `Target`, in the executor's log.

    A result keeps its own intervals if it comes from these rows. Otherwise its events are detected again.
    """
    if isinstance(value, Target):
        if value.detector is None:
            raise InputError("the rules were learnt from given intervals; give those of this data as target")
        return replace(
            locate_target(load_detector(SavedFile("target", value.detector)), executor), target=value
        )
    if isinstance(value, str):
        raise InputError(
            f"target is the string {value!r}; give the result of find_events for a condition, "
            "or of load for a saved file"
        )
    if isinstance(value, Anomalies | Baseline):
        return _locate_anomalies(value, executor)
    if isinstance(value, Mapping) or (
        hasattr(value, "columns") and not isinstance(value, Stretches | Patterns)
    ):
        return _build_events(Target("the target", None), executor, *_read_table(value, executor))
    if (patterns := _convert_to_patterns(value)) is not None:
        return _locate_patterns(patterns, value, executor)
    if not isinstance(value, Stretches):
        raise InputError(
            f"target is of type {type(value).__name__}; give a pattern, the result of match, find_events or "
            "detect_anomalies, or a table with a start column"
        )
    if isinstance(executor.log, Log) and value.log is not None and not _contains_log(value.log, executor):
        raise InputError("target holds intervals of other data, and no pattern; give those of this data")
    indices = executor.find_recording_indices(value.recordings)
    return _build_events(Target("the target", None), executor, indices, value.intervals)


def _convert_to_patterns(value: Any) -> Patterns | None:
    if isinstance(value, Matches):
        return value.patterns
    if isinstance(value, Occurrences) and not isinstance(value, Pattern):
        return as_patterns(_wrap_occurrences(value) if value.query is None else value.query)
    return as_patterns(value)


def _wrap_occurrences(occurrences: Occurrences) -> Pattern:
    ordered = occurrences.select(np.lexsort((occurrences.intervals[:, 0], occurrences.recordings)))
    spread = np.zeros_like(ordered.template)
    return Pattern(**vars(ordered), number=1, score=0.0, spread=spread, channels=ordered.columns)


def _locate_patterns(patterns: Patterns, value: Any, executor: BlockExecutor) -> TargetEvents:
    groups = [value] if isinstance(value, Occurrences) else list(value)
    patterns = add_missing_pattern(executor, patterns)
    if not patterns:
        return TargetEvents(Target("the target", None), np.empty(0, np.int64), 0.0, ())
    if not groups or not all(
        group.log is not None and _contains_log(group.log, executor) for group in groups
    ):
        series = build_series_for_patterns(executor.sample, list(patterns))
        groups = list(match_patterns(executor, series, patterns))
    names = [
        f'"{pattern.name.removeprefix("while ")}"' if pattern.name else pattern.label for pattern in patterns
    ]
    saved = tuple(pattern.select(select_evenly(len(pattern), _MAX_SAVED_OCCURRENCES)) for pattern in patterns)
    document = json.loads(serialize_patterns(replace(patterns, patterns=saved, fingerprints=())))
    return _build_events(
        Target(format_list(names, " or ", max_count=3), document),
        executor,
        np.concatenate([executor.find_recording_indices(group.recordings) for group in groups]),
        np.concatenate([group.intervals for group in groups]),
        tuple(dict.fromkeys(name for pattern in patterns for name in pattern.channels)),
    )


def _locate_anomalies(value: Anomalies | Baseline, executor: BlockExecutor) -> TargetEvents:
    baseline = baselines.require_baseline(value.baseline if isinstance(value, Anomalies) else value)
    scored = score_log(executor, baseline)
    is_anomalous = select_discoveries(scored.p_values, _FALSE_DISCOVERY_RATE)
    if isinstance(value, Anomalies):  # An interval that `value` has scored too keeps its verdict.
        verdicts = dict(zip(_list_interval_keys(value), value.anomalous.tolist(), strict=True))
        is_anomalous = np.array(
            list(map(verdicts.get, _list_interval_keys(scored), is_anomalous, strict=True)), bool
        )
    target = Target("an anomaly", json.loads(baselines.serialize_baseline(baseline)))
    table = scored.table.select(is_anomalous)
    counts = Counter(build_columns(scored, np.flatnonzero(is_anomalous))["channel"])
    channels = [name for name, _ in counts.most_common() if name in baseline.channels]
    return _build_events(target, executor, table.recording_indices, table.intervals, tuple(channels[:1]))


def _list_interval_keys(anomalies: Anomalies) -> list[tuple[str, int, float]]:
    """Identify each interval by its recording, its first row and a checksum of its values."""
    table = anomalies.table
    names = np.array(anomalies.recording_names, str)[table.recording_indices]
    checksums = np.nansum(table.curves, axis=(1, 2)).astype(np.float32)
    return list(zip(names.tolist(), table.intervals[:, 0].tolist(), checksums.tolist(), strict=True))


def _read_table(table: Any, executor: BlockExecutor) -> tuple[Ints, Ints]:
    """Return the recording indices and intervals of a table; with an `anomalous` column, of those rows."""
    columns = {str(key).lower(): np.asarray(table[key]) for key in getattr(table, "columns", table)}
    starts = columns.get("start", np.empty(()))
    if starts.ndim != 1 or any(column.shape != starts.shape for column in columns.values()):
        raise InputError("target needs a start column, and a row for each event in all of its columns")
    edges = np.column_stack([starts, columns.get("stop", starts)])
    if edges.size and (edges.dtype.kind not in "iuf" or not ((edges >= 0) & (edges < 2**53)).all()):
        raise InputError("start and stop in target must be rows of the data, counted from 0")
    if "recording" in columns:
        names = columns["recording"].astype(str)
        # A CSV file guards a name such as "-a" against spreadsheets with an apostrophe.
        indices = np.maximum(*map(executor.find_recording_indices, (names, np.char.lstrip(names, "'"))))
        if len(names) and indices.max() < 0:
            raise InputError(
                f"target names the recording {names.item(0)!r}, and none of the data's; give "
                f"{format_list(list(map(str, executor.names)), max_count=3)}"
            )
    elif len(executor.names) == 1:
        indices = np.zeros(len(starts), np.int64)
    else:
        raise InputError(
            f"target has no recording column, and the data has {len(executor.names):,} recordings"
        )
    is_selected = np.isin(
        np.char.lower(columns.get("anomalous", np.ones(len(starts), bool)).astype(str)), ("true", "1", "1.0")
    )
    return indices[is_selected], edges[is_selected].astype(np.int64)


def _build_events(
    target: Target, executor: BlockExecutor, indices: Ints, intervals: Ints, channels: tuple[str, ...] = ()
) -> TargetEvents:
    """Keep the events that start on a row of the log that has a value."""
    starts = intervals[:, 0]
    is_present: Mask = (indices >= 0) & (starts < executor.row_counts[indices])
    if isinstance(executor.log, Log):
        rows = np.flatnonzero(is_present)
        for index, members in group_indices(indices[rows]):
            is_present[rows[members]] = np.isfinite(executor.log[index].values[starts[rows[members]]]).any(1)
    onsets = np.unique((executor.row_offsets[indices] + starts)[is_present])
    return TargetEvents(
        target, onsets, float(np.median(np.diff(intervals))) if len(intervals) else 0.0, channels
    )


def _contains_log(source: Log, executor: BlockExecutor) -> bool:
    """Return whether `source` has all values of the executor's log, in the same recordings and rows."""
    if not isinstance(executor.log, Log) or source.full_size_description:
        return False
    recordings = {str(recording.name): recording for recording in source}
    return all(
        str(recording.name) in recordings and _contains_recording(recordings[str(recording.name)], recording)
        for recording in executor.log
    )


def _contains_recording(source: Recording, recording: Recording) -> bool:
    if source.values is recording.values:
        return True
    names = [name for name in recording.channels if name in (*source.channels, *source.extras)]
    if not names or len(source) < len(recording):
        return False
    columns = ((recording.column(name), source.column(name)[: len(recording)]) for name in names)
    return all(((column == source_column) | ~np.isfinite(column)).all() for column, source_column in columns)
