"""Find the rows of events.

Conditions are tested on the log's own rows, not on the grid, so resampling moves no boundary. Each block
returns the run-length encoding of its rows' truth values, and events are derived from the runs of all
blocks together. An event may therefore span any number of blocks.
"""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices
from recurra.blockwise.intervals import Columns, concatenate_columns, select_rows
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block, RowRange
from recurra.data.clock import intersect_spans
from recurra.data.recording import Recording
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.formatting import format_count, format_list
from recurra.methods.events.definition import EventDefinition
from recurra.results.occurrences import Stretches
from recurra.runtime.executor import ExecutionContext

_LENGTH_TOLERANCE = 1e-3
"""In samples: it absorbs the rounding error of timestamps when a duration equals a limit."""


@dataclass(frozen=True, eq=False)
class Detection:
    """The events of a whole log."""

    events: Stretches
    """In the order of the log, without `times`."""
    extent: float
    """The length searched, without gaps: seconds, or else rows."""
    notes: tuple[str, ...]
    """Why there is no event, or how many the length limits excluded."""


class _BlockRuns(TypedDict):
    extent: float
    runs: list[Columns]


def detect_events(
    executor: BlockExecutor,
    series: Series,
    definition: EventDefinition,
    source_channels: tuple[str, ...] | None = None,
) -> Detection:
    """Find the events in every block. `series` is the executor's sample in the definition's channels."""
    if missing := [name for name in definition.channels if name not in series.channels]:
        raise InputError(f"the saved conditions name {missing[0]!r}, which is no column of their pattern")
    blocks = executor.plan_blocks(series, source_channels=source_channels)
    results = list(
        executor.map_blocks(_encode_block, blocks, [definition] * len(blocks), label="Testing conditions")
    )
    if not (parts := [runs for result in results for runs in result["runs"]]):
        channels = format_list(series.channels, " and ")
        raise InputError(f"no row has values of {channels}; check the channels that you chose")
    runs = concatenate_columns(parts)
    runs = select_rows(runs, np.lexsort((runs["positions"][:, 0], runs["recordings"])))
    scale, tolerance = definition.compute_length_scale(series.step), _LENGTH_TOLERANCE * (series.step or 1.0)
    if definition.stop is None:
        first_runs, rows, maps = _find_holds(runs, scale * (definition.merge_within or 0.0) + tolerance)
    else:
        first_runs, rows, maps = _find_transitions(runs, definition.start_at)
    durations = maps[:, 1] - maps[:, 0]
    is_short = durations < scale * (definition.min_length or 0.0) - tolerance
    is_long = durations > scale * (definition.max_length or np.inf) + tolerance
    intervals = np.sort(rows, axis=1) + np.array([0, 1])  # The newest row may come first.
    events = Stretches(intervals, executor.names[runs["recordings"][first_runs]], None, maps)
    return Detection(
        events.select(~is_short & ~is_long),
        sum(result["extent"] for result in results),
        _describe_exclusions(definition, is_short, is_long)
        if len(events)
        else (_explain_empty_result(definition, runs),),
    )


def _encode_block(block: Block, definition: EventDefinition, _: ExecutionContext) -> _BlockRuns:
    if (series := block.load_series()) is None:
        return {"extent": 0.0, "runs": []}
    parts = [
        _encode_recording(series.log[index], block.ranges[index], definition)
        for index in np.unique(series.segment_recordings).tolist()
    ]
    return {
        "extent": block.compute_owned_extent(series),
        "runs": [runs for runs in parts if len(runs["rows"])],
    }


def _encode_recording(recording: Recording, row_range: RowRange, definition: EventDefinition) -> Columns:
    """Return the runs of owned rows, in time order, in which neither expression changes its truth value.

    Rows in a gap of any channel belong to no run. The columns are `recordings`; `start` and `stop`, the
    truth values; `follows_gap`; `rows` and `positions`, each of the first and the last row; `first_ends`,
    where the first row ends; and `next_positions`, where the row after the run lies.
    """
    clock, positions = recording.clock, recording.clock.positions
    samples = {name: recording.get_samples(name) for name in definition.channels}
    columns = {
        name: each.values if each.positions is positions else each.interpolate(positions)
        for name, each in samples.items()
    }
    start = definition.start.evaluate_rows(columns)
    stop = np.zeros_like(start) if definition.stop is None else definition.stop.evaluate_rows(columns)
    spans = intersect_spans([each.spans for each in samples.values()])
    segment_starts, segment_stops = (
        positions.searchsorted(spans.starts),
        positions.searchsorted(spans.ends, "right"),
    )
    rows = clock.rows + row_range.start
    is_owned = (rows >= row_range.owned_start) & (rows < row_range.owned_stop)
    changes = np.flatnonzero(np.diff(start) | np.diff(stop) | np.diff(is_owned)) + 1
    bounds = np.unique(np.concatenate([changes, segment_starts, segment_stops]))
    firsts, lasts = bounds[:-1], bounds[1:] - 1
    segments = find_segment_indices(segment_starts, firsts)
    is_kept = is_owned[firsts] & (firsts >= segment_starts[segments]) & (firsts < segment_stops[segments])
    firsts, lasts, segments = firsts[is_kept], lasts[is_kept], segments[is_kept]
    indices = np.column_stack([firsts, lasts])
    next_positions = np.where(
        indices + 1 < segment_stops[segments, None],
        positions.take(indices + 1, mode="clip"),
        positions[indices] + clock.step,
    )
    return {
        "recordings": np.full(len(firsts), row_range.recording_index),
        "start": start[firsts],
        "stop": stop[firsts],
        "follows_gap": firsts == segment_starts[segments],
        "rows": rows[indices],
        "positions": positions[indices],
        "first_ends": np.minimum(next_positions[:, 0], positions[firsts] + clock.step),
        "next_positions": next_positions[:, 1],
    }


def _find_holds(runs: Columns, max_interruption: float) -> tuple[Ints, Ints, Floats]:
    """Return the first run, the (k, 2) first and last rows and the (k, 2) maps of the holds of `start`."""
    holding = np.flatnonzero(runs["start"])
    segments = np.cumsum(runs["follows_gap"])[holding]
    begins, ends = runs["positions"][holding, 0], runs["next_positions"][holding]
    is_first, is_last = np.ones((2, len(holding)), bool)
    is_interrupted = (np.diff(holding) > 1) & (begins[1:] - ends[:-1] > max_interruption)
    is_first[1:] = is_last[:-1] = is_interrupted | (np.diff(segments) > 0)
    rows = np.column_stack([runs["rows"][holding[is_first], 0], runs["rows"][holding[is_last], 1]])
    return holding[is_first], rows, np.column_stack([begins[is_first], ends[is_last]])


def _find_transitions(runs: Columns, start_at: str) -> tuple[Ints, Ints, Floats]:
    """Like `_find_holds`, for the transitions from `start` to the first row at which `stop` holds."""
    start, stop, follows_gap = runs["start"], runs["stop"], runs["follows_gap"]
    is_onset = start & (follows_gap | ~np.roll(start, 1))
    last_runs = np.flatnonzero(stop & ~follows_gap & ~np.roll(stop, 1))
    # An event lies after the previous run of `stop`, and after the previous gap.
    earliest_runs = _find_latest(follows_gap | np.roll(stop, 1))[last_runs]
    if start_at == "first":
        onsets = np.append(np.flatnonzero(is_onset), len(start))
        first_runs, row_choices = onsets[onsets.searchsorted(earliest_runs)], np.zeros_like(last_runs)
    else:
        still_holds = start[last_runs] & ~is_onset[last_runs]
        first_runs = np.where(
            still_holds, _find_latest(is_onset)[last_runs], _find_latest(start)[last_runs - 1]
        )
        row_choices = np.where(still_holds, 0, 1)
    is_event = (first_runs >= earliest_runs) & (first_runs < last_runs)
    first_runs, row_choices, last_runs = first_runs[is_event], row_choices[is_event], last_runs[is_event]
    rows = np.column_stack([runs["rows"][first_runs, row_choices], runs["rows"][last_runs, 0]])
    maps = np.column_stack([runs["positions"][first_runs, row_choices], runs["first_ends"][last_runs]])
    return first_runs, rows, maps


def _find_latest(mask: Mask) -> Ints:
    """Return, for each index, the last index up to it at which `mask` is True, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def _describe_exclusions(definition: EventDefinition, is_short: Mask, is_long: Mask) -> tuple[str, ...]:
    limits = (
        ("shorter than min_length", definition.min_length, is_short),
        ("longer than max_length", definition.max_length, is_long),
    )
    return tuple(
        f"Excluded {format_count(int(is_excluded.sum()), 'event')} {reason} "
        f"({definition.format_length(limit)})."
        for reason, limit, is_excluded in limits
        if limit and is_excluded.any()
    )


def _explain_empty_result(definition: EventDefinition, runs: Columns) -> str:
    for expression, holds in ((definition.start, runs["start"]), (definition.stop, runs["stop"])):
        if expression is not None and not holds.any():
            return f"No row satisfies {expression}."
    return f"The log never goes {definition.label} within one recording and without a gap."
