"""Build the template of events, and measure each event against a template."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recurra.arrays import Floats, Ints, find_segment_indices, group_indices
from recurra.blockwise.intervals import (
    Columns,
    compute_max_length,
    concatenate_columns,
    get_columns,
    select_evenly,
    select_rows,
    split_by_block,
)
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.io.conversion import as_series
from recurra.methods.events.definition import EventDefinition, read_definition
from recurra.methods.events.detection import detect_events
from recurra.results.describe import describe_occurrences, describe_pattern
from recurra.results.occurrences import Occurrences, Stretches
from recurra.results.patterns import Pattern, Patterns
from recurra.results.timeline import Timeline
from recurra.runtime.executor import ExecutionContext

_MAX_TEMPLATE_EVENTS = 500
"""The template of a log that is split into blocks is built from at most this many events."""
_MAX_BATCH_POINTS = 1 << 20
"""The number of aligned points that are held at once."""


def build_event_pattern(
    executor: BlockExecutor, series: Series, definition: EventDefinition, events: Stretches
) -> Pattern:
    """Return the pattern of one or more `events`, with its template but without occurrences."""
    if executor.is_split:
        affordable_count = int(executor.block_capacity / np.diff(events.intervals).mean())
        events = events.select(select_evenly(len(events), np.clip(affordable_count, 1, _MAX_TEMPLATE_EVENTS)))
        ranges = np.column_stack([executor.find_recording_indices(events.recordings), events.intervals])
        padding = executor.block_capacity // _MAX_TEMPLATE_EVENTS  # Rows from which to interpolate the ends.
        excerpt = executor.read_excerpt(ranges + np.array([0, -padding, padding]))
        series = as_series(excerpt, channels=series.channels, step=series.step)
    maps = _map_to_grid(series, events)[1]
    pattern = describe_pattern(
        series, 1, maps=maps, score=0.0, channels=None, details=definition.serialize(), normalize=False
    )
    return replace(pattern.select(slice(0)), name=definition.label, log=None)


def add_missing_pattern(executor: BlockExecutor, patterns: Patterns) -> Patterns:
    """Give an empty result of `find_events` its pattern, if the executor's log has such events.

    The pattern has no occurrences, and is matched like any other. All other catalogues are returned as is.
    """
    if patterns.next_number > 1 or (definition := read_definition(patterns.settings)) is None:
        return patterns
    series = as_series(executor.sample, channels=definition.channels, step=definition.step)
    if not len(events := detect_events(executor, series, definition).events):
        return patterns
    return replace(patterns, patterns=(build_event_pattern(executor, series, definition, events),))


def measure_events(
    executor: BlockExecutor,
    series: Series,
    events: Stretches,
    template: Floats,
    source_channels: tuple[str, ...] | None = None,
) -> Occurrences:
    """Return `events` with their times, and their fit to `template`. The result's `log` is None."""
    empty = describe_occurrences(series, np.empty((0, 2)), template, range(len(series.channels)))
    blocks = executor.plan_blocks(series, compute_max_length([events]), source_channels)
    tasks = [task for task in zip(blocks, split_by_block(executor, blocks, [events]), strict=True) if task[1]]
    results = executor.map_blocks(
        _measure_block, [task[0] for task in tasks], [task[1] for task in tasks], template, label="Measuring"
    )
    if not (parts := [part for result in results for part in result]):
        return replace(empty, log=None)
    columns = concatenate_columns(parts)
    columns = select_rows(columns, np.lexsort((columns["maps"][:, 0], columns["recordings"])))
    return replace(empty, **columns | {"recordings": executor.names[columns["recordings"]]}, log=None)


def _measure_block(
    block: Block, groups: Mapping[int, Stretches], template: Floats, _: ExecutionContext
) -> list[Columns]:
    if (series := block.load_series()) is None:
        return []
    indices, maps = _map_to_grid(series, groups[0])
    batch_size, parts = max(1, _MAX_BATCH_POINTS // len(template)), []
    for first in range(0, len(indices), batch_size):
        batch = slice(first, first + batch_size)
        events = groups[0].select(indices[batch])
        measured = describe_occurrences(series, maps[batch], template, range(len(series.channels)))
        # The events keep their own rows, which those derived from the grid only approximate.
        ranges = block.get_ranges(events.recordings)
        if measured.times is not None:
            end_rows = events.intervals - ranges[:, 1:2] - np.array([0, 1])
            for index, members in group_indices(block.range_table[:, 0].searchsorted(ranges[:, 0])):
                measured.times[members] = np.asarray(series.log[index].times)[end_rows[members]]
        location = {"recordings": ranges[:, 0], "intervals": events.intervals, "maps": events.maps}
        parts.append(get_columns(measured) | location)
    return parts


def _map_to_grid(series: Series, events: Stretches) -> tuple[Ints, Floats]:
    """Return the indices of the `events` that start in `series`, and their (k, 2) maps on its grid."""
    indices, maps = Timeline(series).map_to_grid(replace(events, maps=events.maps[:, [0, 0]]))
    segment_stops = series.valid_segments[find_segment_indices(series.valid_segments[:, 0], maps[:, 0]), 1]
    starts = np.minimum(maps[:, 0], segment_stops - 1)
    lengths = np.maximum(events.durations[indices] / (series.step or 1.0), 1.0)
    return indices, np.column_stack([starts, np.minimum(starts + lengths, segment_stops)])
