"""A log that stays in its files, and is read a range of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from recurra.data.recording import Log, Recording, concatenate_slices, shift_recording, slice_recording
from recurra.errors import InputError
from recurra.formatting import format_count
from recurra.io.assembly import join_logs
from recurra.io.options import ReadOptions
from recurra.io.partitions import Partition, read_partition
from recurra.runtime.memory import format_bytes, parse_memory_budget

MAX_SINGLE_BLOCK_ROWS, MAX_SINGLE_BLOCK_VALUES = 3_000_000, 16_000_000
"""A log within both limits is searched as a single block."""


def is_single_block(row_count: int, value_count: int) -> bool:
    """Return whether a log of this size is searched as a single block."""
    return row_count <= MAX_SINGLE_BLOCK_ROWS and value_count <= MAX_SINGLE_BLOCK_VALUES


@dataclass(frozen=True)
class Segment:
    """The rows `[start, stop)` of a recording that lie in one partition of a file."""

    partition: Partition
    recording_index: int
    """The index among the partition's recordings."""
    start: int
    stop: int
    origin: float
    """The position of the first row on the recording's clock."""
    date_order: str | None
    """The order of day and month, in case the partition leaves it open."""


class RowRangeRequest(NamedTuple):
    """Rows `[start, stop)` of a recording, with the segments that hold them."""

    name: str | int
    start: int
    stop: int
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class RowRangeReader:
    """What a worker needs to read any rows with the channels, units and kind of time of the log."""

    options: ReadOptions
    prototype: Recording
    units: Mapping[str, str]

    def read(self, requests: Sequence[RowRangeRequest]) -> list[Recording]:
        """Return the rows of each request. Each partition is read once, and one is in memory at a time."""
        uses: dict[tuple[Partition, str | None], list[tuple[int, Segment]]] = {}
        for index, request in enumerate(requests):
            for segment in request.segments:
                uses.setdefault((segment.partition, segment.date_order), []).append((index, segment))
        slices: list[dict[int, Recording]] = [{} for _ in requests]
        for (partition, date_order), segments in uses.items():
            log = read_partition(partition, replace(self.options, dates=date_order)).log
            for index, segment in segments:
                slices[index][segment.start] = self._extract_rows(log, segment, requests[index])
        return [concatenate_slices([by_start[start] for start in sorted(by_start)]) for by_start in slices]

    def _extract_rows(self, log: Log, segment: Segment, request: RowRangeRequest) -> Recording:
        start, stop = max(request.start - segment.start, 0), request.stop - segment.start
        rows = slice_recording(log[segment.recording_index], start, stop)
        clock = shift_recording(rows, segment.origin + (start if rows.times is None else 0)).clock
        joined = join_logs([Log((self.prototype,), self.units), Log((rows,), log.units)])[1]
        converted = replace(joined.with_channels(self.prototype.channels), name=request.name)
        return concatenate_slices([converted.with_clock(clock)])


@dataclass(frozen=True, eq=False, repr=False)
class LazyLog:
    """What `read` returns for a large log. It knows its recordings, and holds none of their values.

    `discover`, `match`, `extend` and the other analyses work through it in blocks. An index reads one
    recording, and `load` reads all.
    """

    outline: Log
    """The log with only the first and the last row of each recording."""
    segments: tuple[tuple[Segment, ...], ...]
    """The segments of each recording, in order."""
    options: ReadOptions

    @property
    def channels(self) -> tuple[str, ...]:
        """As `Log.channels`."""
        return self.outline.channels

    @property
    def columns(self) -> tuple[str, ...]:
        """As `Log.columns`."""
        return self.outline.columns

    @property
    def units(self) -> Mapping[str, str]:
        """As `Log.units`."""
        return self.outline.units

    @property
    def notes(self) -> tuple[str, ...]:
        """As `Log.notes`."""
        return self.outline.notes

    @property
    def unused(self) -> Mapping[str, str]:
        """As `Log.unused`."""
        return self.outline.unused

    @property
    def sizes(self) -> list[int]:
        """The row count of each recording."""
        return [segments[-1].stop for segments in self.segments]

    @property
    def reader(self) -> RowRangeReader:
        # It reads on one thread, and a checkpoint must outlive a change in the caller's number.
        return RowRangeReader(replace(self.options, threads=1), self.outline[0], dict(self.units))

    def build_request(self, index: int, start: int, stop: int) -> RowRangeRequest:
        """Return the request that `reader` takes for rows `[start, stop)` of recording `index`."""
        segments = tuple(each for each in self.segments[index] if each.start < stop and each.stop > start)
        return RowRangeRequest(self.outline[index].name, start, stop, segments)

    def load(self) -> Log:
        """Read all recordings into a `Log`; raise `InputError` if the machine has too little memory."""
        return replace(self.outline, recordings=tuple(self._read_recordings(range(len(self)))))

    def __len__(self) -> int:
        return len(self.segments)

    def __getitem__(self, index: int | str) -> Recording:
        return self._read_recordings([range(len(self))[self.outline.find_index(index)]])[0]

    def __iter__(self) -> Iterator[Recording]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        size = (
            f"{format_count(sum(self.sizes), 'row')} in {format_count(len(self), 'recording')}, left on disk"
        )
        return "\n".join((*self.outline.format_summary(size), *self.notes))

    def _read_recordings(self, indices: Sequence[int]) -> list[Recording]:
        requests = [self.build_request(index, 0, self.segments[index][-1].stop) for index in indices]
        required_bytes = 16 * sum(request.stop for request in requests) * (len(self.outline.columns) + 3)
        if required_bytes > parse_memory_budget(None):
            raise InputError(
                f"loading the recordings takes {format_bytes(required_bytes)} of memory", "give fewer files"
            )
        recordings = zip(self.reader.read(requests), indices, strict=True)
        return [replace(recording, labels=self.outline[index].labels) for recording, index in recordings]


def build_metadata_log(log: Log | LazyLog) -> Log:
    """Return a log with the same recordings, channels and labels, which need not have all their rows."""
    return log.outline if isinstance(log, LazyLog) else log
