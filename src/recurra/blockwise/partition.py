"""Partition a log into blocks: the rows that one task reads and processes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Ints, Mask, find_segment_indices, mark_covered
from recurra.data.recording import Log, Recording, shift_recording, slice_recording
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.io.conversion import as_series
from recurra.io.lazy_log import RowRangeReader, RowRangeRequest
from recurra.kernels.intervals import find_true_runs

MAX_BLOCK_ROWS = 1 << 20
_MIN_BLOCK_ROWS = 1 << 15


def compute_block_capacity(channel_count: int) -> int:
    """Return the maximum number of rows that a block owns: 2**20 for up to two channels, else fewer."""
    return min(MAX_BLOCK_ROWS, max(2 * MAX_BLOCK_ROWS // channel_count, _MIN_BLOCK_ROWS))


class RowRange(NamedTuple):
    """Rows `[start, stop)` of a recording. Those outside `[owned_start, owned_stop)` are its margins."""

    recording_index: int
    start: int
    stop: int
    owned_start: int
    owned_stop: int

    @property
    def has_margin(self) -> bool:
        return (self.start, self.stop) != (self.owned_start, self.owned_stop)


class Grid(NamedTuple):
    """The channels and the step to which every block is resampled."""

    channels: tuple[str, ...]
    step: float | None
    source_channels: tuple[str, ...] | None = None
    """The log's channels among which `channels` are looked up, by position if unnamed; None for all."""

    def resample_log(self, log: Log) -> Series | None:
        """Return a part of a log on this grid, or None if it has no values, as when a sensor was off."""
        try:
            selected = log.select(self.source_channels) if self.source_channels else log
            return as_series(selected, channels=self.channels, step=self.step)
        except InputError:
            return None


def partition_rows(row_counts: Sequence[int], capacity: int, margin: int) -> list[list[RowRange]]:
    """Pack recordings into blocks that own up to `capacity` rows. A longer one is split, with a `margin`.

    No block has two ranges of one recording.

    >>> [[row_range[:3] for row_range in block] for block in partition_rows([4, 5, 16], 10, 1)]
    [[(0, 0, 4), (1, 0, 5)], [(2, 0, 9)], [(2, 7, 16)]]
    """
    blocks: list[list[RowRange]] = []
    free_rows = 0
    for index, row_count in enumerate(row_counts):
        part_count = -(-row_count // capacity)
        edges = (row_count * part // part_count for part in range(part_count + 1) if part_count)
        for start, stop in pairwise(edges):
            if stop - start > free_rows:
                blocks.append([])
                free_rows = capacity
            blocks[-1].append(
                RowRange(index, max(start - margin, 0), min(stop + margin, row_count), start, stop)
            )
            free_rows -= stop - start
    return blocks


def find_name_indices(known_names: Iterable[str | int], names: NDArray[Any]) -> Ints:
    """Return the index in `known_names` of each of `names`, compared as strings, or -1 if it is absent."""
    indices = {str(name): index for index, name in enumerate(known_names)}
    unique_names, inverse = np.unique(names, return_inverse=True)
    return np.array([indices.get(str(name), -1) for name in unique_names.tolist()], np.int64)[inverse]


@dataclass(frozen=True, eq=False)
class Block:
    """Row ranges with their values: in files, which the worker reads, or else in memory."""

    ranges: tuple[RowRange, ...]
    names: tuple[str | int, ...]
    """The name of each range's recording."""
    grid: Grid | None = None
    reader: RowRangeReader | None = None
    requests: tuple[RowRangeRequest, ...] = ()
    slices: tuple[Recording, ...] = ()
    """Without a `reader`, a view of each range."""
    clock_origins: tuple[float, ...] = ()
    """The position of each slice on its recording's clock. It also enters the checkpoint's digest."""
    series: Series | None = None
    """The block on its grid, if the caller has resampled it already."""
    excluded_rows: tuple[Ints, ...] = ()
    """If not empty, for each range: (k, 2) intervals of its recording's rows that become gaps on the grid."""

    def __len__(self) -> int:
        return sum(row_range.stop - row_range.start for row_range in self.ranges)

    @cached_property
    def range_table(self) -> Ints:
        """(range_count, 5) the fields of each `RowRange`."""
        return np.array(self.ranges, np.int64)

    def load_log(self) -> Log:
        """Return a recording for each range. Its rows count from 0; its clock is the whole recording's."""
        if self.reader:
            return Log(tuple(self.reader.read(self.requests)))
        return Log(
            tuple(
                shift_recording(recording, origin) if recording.times is None and origin else recording
                for recording, origin in zip(self.slices, self.clock_origins, strict=True)
            )
        )

    def load_series(self, log: Log | None = None) -> Series | None:
        """Return the block on its grid, or None if it has no values. `log` avoids a second `load_log`."""
        if (series := self.series) is None and self.grid is not None:
            series = self.grid.resample_log(log or self.load_log())
        return series and self.exclude_rows(series)

    def exclude_rows(self, series: Series) -> Series:
        """Return `series`, which is this block on a grid, with gaps at the samples of `excluded_rows`."""
        if not any(map(len, self.excluded_rows)):
            return series
        masks = [
            mark_covered((rows - each.start).clip(0, each.stop - each.start), each.stop - each.start)
            for each, rows in zip(self.ranges, self.excluded_rows, strict=True)
        ]
        return _mask_rows(series, masks)

    def slice_owned_rows(self, log: Log) -> list[tuple[RowRange, Recording]]:
        """Return each range, with its recording of the block's `log` reduced to the owned rows."""
        return [
            (each, slice_recording(recording, each.owned_start - each.start, each.owned_stop - each.start))
            if each.has_margin
            else (each, recording)
            for each, recording in zip(self.ranges, log, strict=True)
        ]

    def get_ranges(self, names: NDArray[Any]) -> Ints:
        """Return the (k, 5) rows of `range_table` for k names of recordings."""
        return self.range_table[find_name_indices(self.names, names)]

    def clip_to_owned_rows(self, series: Series) -> Series:
        """Return `series` with its valid segments clipped to the owned rows. `valid` is not updated."""
        step, limits = series.step or 1.0, np.tile([-np.inf, np.inf], (len(self.ranges), 1))
        for limit, row_range, recording in zip(limits, self.ranges, series.log, strict=True):
            if row_range.has_margin:
                clock = recording.clock
                rows = clock.rows + row_range.start
                owned = clock.positions[(rows >= row_range.owned_start) & (rows < row_range.owned_stop)]
                if len(owned):
                    limit[:] = owned[0], owned[-1] + clock.step
        starts, stops = series.valid_segments[:, :1], series.valid_segments[:, 1:]
        samples = (limits[series.segment_recordings] - series.segment_origins[:, None]) / step + starts
        segments = samples.clip(starts, stops).round().astype(np.int64)
        origins = series.segment_origins + (segments[:, 0] - starts[:, 0]) * step
        is_kept = segments[:, 1] > segments[:, 0]
        return replace(
            series,
            valid_segments=segments[is_kept],
            segment_recordings=series.segment_recordings[is_kept],
            segment_origins=origins[is_kept],
        )

    def compute_owned_extent(self, series: Series) -> float:
        """Return the extent of the owned rows of `series`, without gaps: seconds, or else rows."""
        return float(np.diff(self.clip_to_owned_rows(series).valid_segments).sum() * (series.step or 1.0))


def _mask_rows(series: Series, masks: Sequence[Mask]) -> Series:
    """Return `series` with a gap at each sample whose nearest row is set in its recording's mask."""
    valid, step = series.valid.copy(), series.step or 1.0
    for (start, stop), index, origin in zip(
        series.valid_segments, series.segment_recordings.tolist(), series.segment_origins, strict=True
    ):
        clock, positions = series.log[index].clock, origin + np.arange(stop - start) * step
        nearest = clock.positions.searchsorted(positions - clock.step / 2).clip(max=len(clock) - 1)
        valid[start:stop] = ~masks[index][clock.rows[nearest]]
    valid[0] |= not valid.any()  # Methods require one segment.
    segments = find_true_runs(valid)
    parents = find_segment_indices(series.valid_segments[:, 0], segments[:, 0])
    origins = series.segment_origins[parents] + (segments[:, 0] - series.valid_segments[parents, 0]) * step
    return replace(
        series,
        valid=valid,
        valid_segments=segments,
        segment_recordings=series.segment_recordings[parents],
        segment_origins=origins,
    )
