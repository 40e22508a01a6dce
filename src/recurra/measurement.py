"""Locate the occurrences of patterns in a log, and run a measuring function over them, block by block."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.blockwise.intervals import compute_max_length, concatenate_columns, split_by_block
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block, find_name_indices
from recurra.data.names import look_up_name
from recurra.data.recording import Log
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.matching import build_series_for_patterns
from recurra.methods.elastic_blocks.matching import build_match_query, match_blocks
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern, Patterns, as_patterns
from recurra.results.timeline import Timeline
from recurra.runtime.executor import ExecutionContext

_PHASE_SAMPLE_COUNT = 100
_TOLERANCE = 0.01
"""How far a level or an amplitude may lie from the stored one, in amplitudes, as files round them."""

type Table = dict[str, Any]
"""Arrays with equally many rows. Its `recording_indices` are positions in the log."""


class Measurer(Protocol):
    """What to measure in each block. It is a dataclass of plain data, which also keys the checkpoint."""

    def measure_block(self, log: Log, series: Series, occurrences: Mapping[int, Occurrences]) -> list[Table]:
        """Return tables for the part of `log` that `series` covers; `occurrences` are by pattern index."""


def require_patterns(patterns: Any) -> Patterns:
    """Return a catalogue, a pattern or a list of patterns as a catalogue."""
    if (catalogue := as_patterns(patterns)) is None:
        raise InputError(f"patterns is a {type(patterns).__name__}; give what discover or load returns")
    return catalogue


def get_recording_indices(log: Log, occurrences: Occurrences) -> Ints:
    """Return the position in `log` of each occurrence's recording."""
    return find_name_indices([recording.name for recording in log], occurrences.recordings)


def get_load_channels(pattern: Pattern, responses: Collection[str]) -> tuple[str, ...]:
    """Return the channels that count as a pattern's load: a response is none, unless nothing else is left."""
    return tuple(name for name in pattern.channels if name not in responses) or pattern.channels


def measure_occurrences(
    executor: BlockExecutor, patterns: Patterns, measurer: Measurer, other_channels: Collection[str] = ()
) -> tuple[list[Table], float | None]:
    """Return the tables of `measurer`, each concatenated over the blocks, and the seconds a grid sample.

    The stored occurrences serve if the log is the one that they were found in; otherwise the patterns are
    matched. `other_channels` have another role than being searched.
    """
    log = _select_searched_channels(executor.sample, patterns, other_channels)
    series = build_series_for_patterns(log, list(patterns))
    source_channels = None if log is executor.sample else log.channels
    occurrences: Sequence[Occurrences] = patterns
    if patterns and not _is_discovery_data(series, patterns, other_channels):
        queries = [build_match_query(pattern) for pattern in patterns]
        occurrences = match_blocks(executor, series, queries, source_channels=source_channels).occurrences
    blocks = executor.plan_blocks(series, compute_max_length(occurrences), source_channels)
    inputs = split_by_block(executor, blocks, occurrences)
    results = executor.map_blocks(_measure_block, blocks, inputs, measurer, label="Measuring")
    return [concatenate_columns(tables) for tables in zip(*filter(None, results), strict=True)], series.step


def _measure_block(
    block: Block, owned: dict[int, Occurrences], measurer: Measurer, _: ExecutionContext
) -> list[Table] | None:
    if (series := block.load_series(log := block.load_log())) is None:
        return None
    series = block.clip_to_owned_rows(series)
    searched = {
        index: each.select(np.isin(get_recording_indices(log, each), series.segment_recordings))
        for index, each in owned.items()
    }
    tables = measurer.measure_block(log, series, searched)
    return [t | {"recording_indices": block.range_table[t["recording_indices"], 0]} for t in tables]


def _select_searched_channels(log: Log, patterns: Patterns, other_channels: Collection[str]) -> Log:
    """Return the log in which to match. Unnamed columns stand for the channels that have no other role."""
    remaining = [name for name in log.channels if name not in other_channels]
    is_unnamed = bool(patterns) and not any(look_up_name(name, log.columns) for name in patterns[0].columns)
    return log.select(remaining) if remaining and is_unnamed else log


def _is_discovery_data(series: Series, patterns: Patterns, other_channels: Collection[str]) -> bool:
    """Return whether `series` is the data that the patterns were found in, under any dates or order."""
    names = {str(recording.name) for recording in series.log}
    if names != set(map(str, patterns.searched)) or not np.isclose(series.extent, patterns.extent, rtol=1e-3):
        return False
    timeline = Timeline(series)
    return all(_has_stored_load(pattern, timeline, other_channels) for pattern in patterns)


def _has_stored_load(pattern: Pattern, timeline: Timeline, other_channels: Collection[str]) -> bool:
    """Return whether the load under each stored time map has the stored level and amplitude."""
    if pattern.step != timeline.series.step or not len(pattern):
        return False
    indices, maps = timeline.map_to_grid(pattern)
    if len(indices) < len(pattern):
        return False
    columns = [pattern.columns.index(name) for name in get_load_channels(pattern, other_channels)]
    values = timeline.read_aligned(maps, len(pattern.template))[..., columns]
    level, amplitude = pattern.level[:, columns], pattern.amplitude[:, columns]
    errors = np.abs(values.mean(1) - level) + np.abs(values.std(1) - amplitude)
    return bool((errors <= _TOLERANCE * amplitude + 1e-9 * np.abs(level)).all())


def compute_phase_bounds(pattern: Pattern) -> Floats:
    """Return the (phase_count, 2) fractions of the template at which each phase starts and stops.

    They are the medians over the pattern's stored occurrences. Phases need not cover the template.
    """
    fractions, maps = np.linspace(0, 1, pattern.maps.shape[1]), pattern.maps[:_PHASE_SAMPLE_COUNT]
    bounds = [
        [np.interp(span, knots, fractions) for span, knots in zip(phase.maps[:, [0, -1]], maps, strict=False)]
        for phase in pattern.phases
    ]
    return np.median(bounds, axis=1).round(9) if np.size(bounds) else np.empty((0, 2))


def find_phase(phase_bounds: Floats, start: float, stop: float) -> int | None:
    """Return the number, from 1, of the phase that holds over half of these fractions of the template.

    >>> bounds = np.array([[0.0, 0.2], [0.5, 1.0]])
    >>> find_phase(bounds, 0.4, 0.7), find_phase(bounds, 0.1, 0.4)
    (2, None)
    """
    is_containing = np.diff(phase_bounds.clip(start, stop))[:, 0] > (stop - start) / 2
    return int(is_containing.argmax()) + 1 if is_containing.any() else None
