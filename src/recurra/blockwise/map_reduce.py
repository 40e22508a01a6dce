"""Plan the blocks of a log, and run a function on each."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Ints, find_segment_indices
from recurra.blockwise.partition import (
    Block,
    Grid,
    RowRange,
    compute_block_capacity,
    find_name_indices,
    partition_rows,
)
from recurra.data.channel_selection import find_constant_channels
from recurra.data.recording import Log, concatenate_slices, slice_recording
from recurra.data.series import Series
from recurra.formatting import format_count
from recurra.io.conversion import as_log, as_series
from recurra.io.lazy_log import LazyLog, build_metadata_log
from recurra.io.metadata_scan import READING_BYTES
from recurra.io.opening import is_large, open_data
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import COPY_COST, MATCH_COST, MemoryCost

_MIN_MARGIN_DIVISOR = 32
"""A margin is at least the block capacity divided by this."""
_SAMPLE_RANGE_COUNT = 16


class BlockExecutor:
    """A log and the execution context of one call. A log that is not split is a single block."""

    def __init__(self, log: Log | LazyLog, context: ExecutionContext, *, can_split: bool = True) -> None:
        self.is_split = can_split and is_large(log)
        self.log = log if self.is_split else as_log(log)
        self.context = context
        self.metadata = build_metadata_log(self.log)
        """A log with the same names, channels, labels and notes, but perhaps without the rows."""
        self.row_counts = np.array(self.log.sizes if isinstance(self.log, LazyLog) else [*map(len, self.log)])
        self.row_offsets = np.cumsum(self.row_counts) - self.row_counts
        """The first row of each recording, with all recordings concatenated."""
        self.names = np.array([recording.name for recording in self.metadata])
        self.block_capacity = compute_block_capacity(len(self.log.channels))
        self._excluded_rows: Sequence[Ints] = ()

    @classmethod
    def from_data(cls, data: Any, context: ExecutionContext, *, can_split: bool = True) -> Self:
        """Open anything that `discover` takes as `data`."""
        log = open_data(data, context.threads, context.progress, context.client, context.memory)
        return cls(log, context, can_split=can_split)

    def exclude_rows(self, intervals: Sequence[Ints]) -> Self:
        """Return an executor whose blocks have gaps at these (k, 2) `intervals` of each recording's rows."""
        executor = copy(self)
        executor._excluded_rows = intervals
        return executor

    def plan_blocks(
        self, series: Series | None, margin_rows: float = 0.0, source_channels: tuple[str, ...] | None = None
    ) -> list[Block]:
        """Return all blocks. One contains every interval of up to `margin_rows` that touches its owned rows.

        `series` is `sample` on the grid that the blocks are to use, or None if they use none. A single block
        reuses it, and refers to the log's own recordings.
        """
        grid = None if series is None else Grid(series.channels, series.step, source_channels)
        if self.is_split:
            margin = max(self.block_capacity // _MIN_MARGIN_DIVISOR, int(margin_rows))
            plan = partition_rows(self.row_counts.tolist(), self.block_capacity, margin)
            return [self._build_block(ranges, grid) for ranges in plan]
        recordings = self.metadata.recordings
        ranges = tuple(RowRange(index, 0, len(each), 0, len(each)) for index, each in enumerate(recordings))
        names, origins = tuple(each.name for each in recordings), (0.0,) * len(recordings)
        block = Block(ranges, names, grid, slices=recordings, clock_origins=origins, series=series)
        return [replace(block, excluded_rows=self._get_excluded_rows(ranges))]

    def map_blocks[Input, *Shared, Result](
        self,
        function: Callable[[Block, Input, *Shared, ExecutionContext], Result],
        blocks: Sequence[Block],
        inputs: Sequence[Input],
        *shared: *Shared,
        label: str,
        memory_cost: MemoryCost = MATCH_COST,
        resumable: bool = True,
    ) -> Iterator[Result]:
        """Yield `function(block, input, *shared, context)` for each block and its input, in order.

        If `resumable`, results go through the checkpoint, and must be plain data; see `Checkpoint`.
        The only block of a log that is not split runs in this process, without a checkpoint, and gets the
        caller's context. So `function` parallelises within it, and checks the memory budget itself.
        """
        tasks = list(zip(blocks, inputs, strict=True))
        if not self.is_split:
            return (function(block, item, *shared, self.context) for block, item in tasks)
        job: Any = partial(_run_block_task, function)  # mypy cannot match `partial` to a variadic.
        return self.context.map_jobs(
            job,
            tasks,
            *shared,
            label=label,
            required_bytes=self._estimate_bytes(memory_cost, blocks),
            step=function.__name__.strip("_") if resumable else None,
        )

    def compute_max_rows(self, sample_count: float, step: float | None) -> float:
        """Return an upper estimate of the rows that `sample_count` samples of a grid with `step` span."""
        if step is None or self.metadata[0].times is None:
            return sample_count
        return sample_count * step / self._min_step

    def find_recording_indices(self, names: NDArray[Any]) -> Ints:
        """Return the index in the log of each named recording, or -1 if it is absent."""
        return find_name_indices(self.names.tolist(), names)

    def read_snippets[*Shared, Snippet](
        self,
        ranges: Ints,
        read: Callable[[Block, *Shared], Sequence[Snippet]],
        *shared: *Shared,
    ) -> list[Snippet]:
        """Read (k, 3) `ranges` of recording index, start and stop. `read` returns one snippet a range."""
        ranges = np.column_stack([ranges[:, 0], ranges[:, 1:].clip(0, self.row_counts[ranges[:, :1]])])
        order = np.lexsort((ranges[:, 1], ranges[:, 0]))
        groups = groupby(
            (RowRange(index, start, stop, start, stop) for index, start, stop in ranges[order].tolist()),
            lambda each: (self.row_offsets[each.recording_index] + each.start) // self.block_capacity,
        )
        blocks = [self._build_block(list(group)) for _, group in groups]
        if isinstance(self.log, LazyLog):
            required_bytes = self._estimate_bytes(COPY_COST, blocks)
            results = self.context.map(read, blocks, *shared, label="Reading", required_bytes=required_bytes)
        else:
            results = (read(block, *shared) for block in blocks)
        snippets = [snippet for result in results for snippet in result]
        return [snippets[index] for index in np.argsort(order)]

    def read_excerpt(self, ranges: Ints) -> Log:
        """Return a log of only these (k, 3) `ranges`. The rows between two of them become a gap."""
        merged: list[list[int]] = []
        for index, start, stop in sorted(ranges.tolist()):
            if merged and merged[-1][0] == index and start <= merged[-1][2]:
                merged[-1][2] = max(stop, merged[-1][2])
            else:
                merged.append([index, start, stop])
        snippets = self.read_snippets(np.array(merged), Block.load_log)
        recordings = tuple(
            concatenate_slices(list(group)) for _, group in groupby(snippets, lambda snippet: snippet.name)
        )
        rows = format_count(int(self.row_counts.sum()), "row")
        description = f"{rows} in {format_count(len(self.row_counts), 'recording')}"
        return replace(self.metadata, recordings=recordings, full_size_description=description)

    @cached_property
    def sample(self) -> Log:
        """The rows by which to choose a grid: the single block, or a quarter block from all over the log."""
        if not self.is_split:
            return self.metadata
        rows = (np.arange(_SAMPLE_RANGE_COUNT) + 0.5) * self.row_counts.sum() // _SAMPLE_RANGE_COUNT
        indices = find_segment_indices(self.row_offsets, rows)
        centers = (rows - self.row_offsets[indices]).astype(np.int64)
        radius = self.block_capacity // (8 * _SAMPLE_RANGE_COUNT)
        return self.read_excerpt(np.column_stack([indices, centers - radius, centers + radius]))

    def build_sample_series(self) -> Series:
        """Return `sample` on its default grid. A channel that is constant only in the sample is kept."""
        series = as_series(self.sample)
        if not self.is_split:
            return series
        channels = self.metadata.channels
        constant = {} if isinstance(self.log, LazyLog) else find_constant_channels(self.log)
        reasons = {name: series.unused.get(name, "constant") for name in channels}
        sparse = {name: reason for name, reason in reasons.items() if reason != "constant"}
        unused = sparse | constant if len(sparse | constant) < len(channels) else sparse
        series = as_series(self.sample, channels=[name for name in channels if name not in unused])
        return replace(series, unused={**self.metadata.unused, **unused})

    @cached_property
    def _min_step(self) -> float:
        return min(recording.clock.step for recording in self.sample)

    def _build_block(self, ranges: Sequence[RowRange], grid: Grid | None = None) -> Block:
        names = tuple(self.metadata[each.recording_index].name for each in ranges)
        block = Block(tuple(ranges), names, grid, excluded_rows=self._get_excluded_rows(ranges))
        if isinstance(self.log, LazyLog):
            requests = tuple(self.log.build_request(*each[:3]) for each in ranges)
            return replace(block, reader=self.log.reader, requests=requests)
        slices = tuple(
            slice_recording(self.log[each.recording_index], each.start, each.stop) for each in ranges
        )
        origins = tuple(
            float(row_range.start if recording.times is None else recording.clock.positions[:1].sum())
            for row_range, recording in zip(ranges, slices, strict=True)
        )
        return replace(block, slices=slices, clock_origins=origins)

    def _get_excluded_rows(self, ranges: Sequence[RowRange]) -> tuple[Ints, ...]:
        return tuple(self._excluded_rows[each.recording_index] for each in ranges if self._excluded_rows)

    def _estimate_bytes(self, memory_cost: MemoryCost, blocks: Sequence[Block]) -> float:
        """Return the peak memory of one of `blocks`: for processing it, or for reading it."""
        requests = (request for block in blocks for request in block.requests)
        value_count = max(
            (each.partition.value_count for request in requests for each in request.segments), default=0
        )
        row_count = max(map(len, blocks), default=0)
        copy_bytes = COPY_COST.estimate_bytes(row_count, len(self.metadata.columns))
        work_bytes = memory_cost.estimate_bytes(row_count, len(self.metadata.channels))
        return max(work_bytes, copy_bytes + READING_BYTES * value_count)


def _run_block_task[Result](
    function: Callable[..., Result], task: tuple[Block, Any], *arguments: Any
) -> Result:
    return function(*task, *arguments)
