"""Read files once, to learn their recordings and channels, and keep none of their values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from recurra.data.channel_selection import exclude_channels, find_constant_channels
from recurra.data.clock import MAX_INTERPOLATED_STEPS
from recurra.data.names import look_up_name
from recurra.data.recording import ClockBinding, Log, Recording, concatenate_slices, slice_recording
from recurra.errors import InputError
from recurra.io.assembly import add_repair_notes
from recurra.io.duplicates import Checksum, add_checksums, compute_checksum, select_distinct
from recurra.io.lazy_log import LazyLog, Segment
from recurra.io.options import ReadOptions
from recurra.io.partitions import PARTITION_VALUES, Partition, plan_partitions, read_partition
from recurra.io.paths import LogFile
from recurra.io.reading import FileLog, join_files, read_sources, vote_date_order
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import format_bytes, parse_memory_budget

READING_BYTES = 48
"""The peak memory of reading, for each value."""
_REASON_RANKS = {"empty": 0, "constant": 1}
"""If partitions exclude a column for different reasons, the highest rank applies. Other reasons rank 2."""


@dataclass(frozen=True, kw_only=True)
class _PartitionSummary(FileLog):
    """The metadata of one partition. Its log has only the first and the last row of each recording."""

    partition: Partition
    clocks: list[tuple[int, float, float]]
    """Each recording's row count, last position and step."""
    excluded: dict[str, str]
    """The reason for each channel that is a counter, constant or empty in this partition."""
    repairs: Counter[str]
    checksums: list[dict[str, Checksum]]
    """For each recording, the checksum of each channel."""


def scan_metadata(files: Sequence[LogFile], options: ReadOptions, context: ExecutionContext) -> LazyLog:
    """Read every file, a partition at a time, so that a damaged one fails before any search begins."""
    single_threaded = replace(options, threads=1)
    partitions = [partition for file in files for partition in plan_partitions(file, single_threaded)]
    largest = max(partitions, key=lambda partition: partition.value_count)
    required_bytes = READING_BYTES * largest.value_count
    if largest.value_count > 3 * PARTITION_VALUES and required_bytes > parse_memory_budget(context.memory):
        raise InputError(
            f"{largest.path} can only be read whole, which takes about {format_bytes(required_bytes)}",
            "raise memory, or save it as Parquet, .npy or plain CSV",
        )
    partition_files, sizes = [each.file for each in partitions], [each.value_count for each in partitions]
    summaries = read_sources(
        partitions, partition_files, sizes, _summarize_partition, single_threaded, context, required_bytes
    )
    contents, segments, date_order = [], [], vote_date_order(summaries) or options.dates
    for _, file_summaries in groupby(summaries, lambda summary: summary.partition.path):
        content, file_segments = _join_partitions(list(file_summaries), date_order)
        contents.append(content)
        segments += file_segments
    outline = add_repair_notes(join_files(contents), sum((each.repairs for each in summaries), Counter()))
    unused = _find_excluded_channels(outline, summaries)
    if options.channels and any(each.signals for each in partitions):
        for name in (name for name, reason in unused.items() if reason == "empty"):
            raise InputError(f"there is no channel {name!r}", "choose from the names of the signals")
    if not options.channels and (kept := [name for name in outline.channels if name not in unused]):
        outline = replace(outline.select(kept), unused={**outline.unused, **unused})
    by_partition = {summary.partition: summary for summary in summaries}
    checksums = [_add_segment_checksums(each, by_partition, outline) for each in segments]
    outline, kept_indices = select_distinct(outline, [each[-1].stop for each in segments], checksums)
    return LazyLog(outline, tuple(segments[index] for index in kept_indices), options)


def _add_segment_checksums(
    segments: Sequence[Segment], by_partition: dict[Partition, _PartitionSummary], outline: Log
) -> Checksum:
    """Return the checksum of a whole recording, in the channels of `outline`."""
    return add_checksums(
        checksum.shift_rows(segment.start) if outline[0].times is None else checksum
        for segment in segments
        for name, checksum in by_partition[segment.partition].checksums[segment.recording_index].items()
        if name not in outline.unused
    )


def _summarize_partition(partition: Partition, options: ReadOptions) -> _PartitionSummary:
    content = read_partition(partition, options)
    log = content.log
    counters = {} if options.channels else exclude_channels(log, constant=False).unused
    return _PartitionSummary(
        **vars(replace(content, log=replace(log, recordings=tuple(map(_keep_end_rows, log))))),
        partition=partition,
        clocks=[(len(each), float(each.clock.positions.max(initial=0.0)), each.clock.step) for each in log],
        excluded={**counters, **find_constant_channels(log)},
        repairs=sum((recording.clock.repairs for recording in log), Counter()),
        checksums=[{name: compute_checksum(each, [name]) for name in log.channels} for each in log],
    )


def _keep_end_rows(recording: Recording) -> Recording:
    """Return a copy of the earliest and the latest row, with a clock of its own."""
    rows = recording.clock.rows[[0, -1]].tolist() if len(recording.clock) else [0, 0]
    ends = concatenate_slices([slice_recording(recording, row, row + 1) for row in rows])
    return replace(ends, clock_binding=ClockBinding(ends.times, len(ends)))


def _join_partitions(
    summaries: list[_PartitionSummary], date_order: str | None
) -> tuple[FileLog, list[tuple[Segment, ...]]]:
    """Join the partitions of a file. A recording that spans several gets one clock."""
    outlines: dict[str, Recording] = {}
    segments: dict[str, list[Segment]] = {}
    end_positions: dict[str, float] = {}
    for summary in summaries:
        for index, (ends, (row_count, last_position, step)) in enumerate(
            zip(summary.log, summary.clocks, strict=True)
        ):
            name, start, origin = str(ends.name), 0, 0.0
            if (previous := outlines.get(name)) is not None:
                start, origin = (
                    segments[name][-1].stop,
                    end_positions[name] + _measure_interval(previous, ends, step),
                )
                times = None if ends.times is None else np.r_[np.asarray(previous.times)[:1], ends.times[1:]]
                # A signal of a long-format file may first occur in a later partition.
                channels = list(dict.fromkeys((*previous.channels, *ends.channels)))
                ends = replace(previous.with_channels(channels), times=times)
            outlines[name], end_positions[name] = ends, origin + last_position
            segment = Segment(summary.partition, index, start, start + row_count, origin, date_order)
            segments.setdefault(name, []).append(segment)
    first = summaries[0]
    log = replace(
        first.log,
        recordings=tuple(outlines.values()),
        units={name: unit for summary in reversed(summaries) for name, unit in summary.log.units.items()},
        notes=tuple(dict.fromkeys(note for summary in summaries for note in summary.log.notes)),
    )
    return replace(first, log=log), [tuple(each) for each in segments.values()]


def _measure_interval(before: Recording, after: Recording, step: float) -> float:
    """Return the time from the last row of `before` to the first of `after`. A clock restart is a gap."""
    if before.times is None and after.times is None:
        return step
    if before.times is None or after.times is None or before.times.dtype != after.times.dtype:
        raise InputError(
            f"the times of {after.name!r} change their kind part-way", "name their column as time"
        )
    interval = after.times[0] - before.times[-1]
    seconds = float(interval / np.timedelta64(1, "s") if after.times.dtype.kind == "M" else interval)
    if seconds > 0:
        return seconds
    return step if seconds > -MAX_INTERPOLATED_STEPS * step else 2 * MAX_INTERPOLATED_STEPS * step


def _find_excluded_channels(outline: Log, summaries: list[_PartitionSummary]) -> dict[str, str]:
    """Return the reason for each channel that every partition excludes."""
    used, reasons = set(), dict[str, list[str]]()
    for summary in summaries:
        for name in summary.log.channels:
            channel = look_up_name(name, outline.channels) or name
            if name in summary.excluded:
                reasons.setdefault(channel, []).append(summary.excluded[name])
            else:
                used.add(channel)
    return {
        name: max(reasons[name], key=lambda reason: _REASON_RANKS.get(reason, 2))
        for name in outline.channels
        if name in reasons and name not in used
    }
