"""Text tables of how a log was read: its times, columns, recordings and notes."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.recording import Log, Recording
from recurra.errors import InputError
from recurra.formatting import TextTable, format_count, format_duration
from recurra.io.lazy_log import LazyLog
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import COPY_COST


class _RangeSummary(NamedTuple):
    """The rows of one recording that one block owns."""

    recording_index: int
    columns: dict[str, tuple[float, float, int]]
    """The minimum, maximum and number of the finite values of each column that has any."""
    end_times: tuple[Any, ...]
    """The first and the last time; empty if no row has one."""
    step: float
    span_count: int
    """The spans without a gap that start in these rows."""


class _BlockSummary(NamedTuple):
    ranges: list[_RangeSummary]
    sample_count: int
    segment_count: int


def format_log_summary(log: Log | LazyLog, threads: int | None = None) -> str:
    """Return the description of `log` that `recurra info` prints. A large log is read a block at a time."""
    with ExecutionContext(threads) as context:
        return "\n\n".join(map(str, _build_sections(BlockExecutor(log, context))))


def _build_sections(executor: BlockExecutor) -> Iterator[object]:
    log = executor.metadata
    yield "Time: none; rows are taken as evenly spaced" if log.time is None else f"Time: column {log.time!r}"
    try:
        series = executor.build_sample_series()
    except InputError as error:
        series, unused, notes = None, dict(log.unused), [*log.notes, f"Cannot be searched: {error}."]
    blocks = executor.plan_blocks(series)
    summaries = list(
        executor.map_blocks(
            _summarize_block, blocks, [None] * len(blocks), label="Reading", memory_cost=COPY_COST
        )
    )
    if series is not None:
        grid = f", one every {format_duration(series.step)}" if series.step else ""
        samples = format_count(sum(each.sample_count for each in summaries), "sample")
        segment_count = sum(each.segment_count for each in summaries)
        segments = format_count(segment_count, "unbroken stretch", "unbroken stretches")
        unused, notes = series.unused, [*series.log.notes, f"Searched as {samples}{grid}, in {segments}."]
    ranges = [each for summary in summaries for each in summary.ranges]
    names = dict.fromkeys((*log.channels, *unused))
    yield TextTable(
        "",
        ("column", "unit", "use", "min", "max", "missing"),
        [_describe_column(executor, ranges, name, unused.get(name)) for name in names],
        limit=len(names),
    )
    has_times = log[0].times is not None
    yield TextTable(
        "",
        ("recording", "rows", *(("from", "to", "step", "gaps") * has_times)),
        [
            (log[index].name, f"{executor.row_counts[index]:,}", *(_describe_times(list(group)) * has_times))
            for index, group in groupby(ranges, lambda each: each.recording_index)
        ],
    )
    yield "\n".join(notes)


def _summarize_block(block: Block, _input: None, _context: ExecutionContext) -> _BlockSummary:
    log, ranges = block.load_log(), []
    for recording, (row_range, owned) in zip(log, block.slice_owned_rows(log), strict=True):
        clock = owned.clock
        end_times = tuple(owned.times[clock.rows[[0, -1]]]) if owned.times is not None and len(clock) else ()
        span_count = int(np.isin(clock.spans.starts, recording.clock.spans.starts).sum())
        ranges.append(
            _RangeSummary(
                row_range.recording_index, _measure_columns(owned), end_times, clock.step, span_count
            )
        )
    if (series := block.load_series(log)) is None:
        return _BlockSummary(ranges, 0, 0)
    segments = block.clip_to_owned_rows(series).valid_segments
    # A segment that starts in the margin is counted by the previous block.
    segment_count = int(np.isin(segments[:, 0], series.valid_segments[:, 0]).sum())
    return _BlockSummary(ranges, int(np.diff(segments).sum()), segment_count)


def _measure_columns(recording: Recording) -> dict[str, tuple[float, float, int]]:
    columns = ((name, recording.column(name)) for name in (*recording.channels, *recording.extras))
    finite = ((name, column[np.isfinite(column)]) for name, column in columns)
    return {
        name: (float(values.min()), float(values.max()), len(values))
        for name, values in finite
        if len(values)
    }


def _describe_column(
    executor: BlockExecutor, ranges: list[_RangeSummary], name: str, reason: str | None
) -> tuple[object, ...]:
    cells = (name, executor.metadata.units.get(name, ""), f"left out: {reason}" if reason else "channel")
    if not (parts := [each.columns[name] for each in ranges if name in each.columns]):
        return (*cells, "", "", "")
    minima, maxima, counts = zip(*parts, strict=True)
    missing_fraction = 1 - sum(counts) / executor.row_counts.sum()
    missing = f"{max(missing_fraction, 0.001):.1%}" if missing_fraction else "-"
    return (*cells, f"{min(minima):.6g}", f"{max(maxima):.6g}", missing)


def _describe_times(ranges: list[_RangeSummary]) -> tuple[object, ...]:
    """Return the first and last time, the step and the number of gaps of one recording."""
    if not (timed := [each for each in ranges if each.end_times]):
        return "", "", "", ""
    first, last = _format_timestamp(timed[0].end_times[0]), _format_timestamp(timed[-1].end_times[1])
    return first, last, format_duration(timed[0].step), sum(each.span_count for each in timed) - 1


def _format_timestamp(time: Any) -> str:
    if isinstance(time, float):
        return f"{time:.10g} s"
    return str(time.astype("M8[ms]")).replace("T", " ").removesuffix(".000")
