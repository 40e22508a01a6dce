"""The regular series that methods search, and the mapping from its samples to the rows of the log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices, group_indices
from recurra.data.channel_selection import find_constant_channels
from recurra.data.clock import Spans, intersect_spans
from recurra.data.columns import MAX_VALUES
from recurra.data.durations import parse_duration
from recurra.data.names import look_up_name
from recurra.data.recording import Log, is_unnamed
from recurra.data.resampling import ChannelSamples, SegmentGrid, resample_channels
from recurra.errors import InputError, check_int, check_number
from recurra.formatting import format_count, format_duration, format_list

MAX_CHANNELS = 256
"""No more channels are searched at once."""

_BLOCK_SIZE = 1 << 14
_MIN_COVERAGE = 0.8
"""A channel that covers a smaller fraction of the most complete channel's time is excluded."""
_MAX_UPSAMPLING_RATIO = 64
"""A recording this much slower than the grid would be little but interpolation, and is left out."""

type RecordingSamples = list[dict[str, ChannelSamples]]
"""For each recording, the samples of each channel."""


@dataclass(frozen=True, eq=False)
class Series:
    """All recordings end to end on one regular grid.

    The grid is a list of segments. Between two, that is at each gap and between recordings, lies exactly
    one sample that is not valid. An interval that holds only valid samples therefore crosses neither.
    """

    values: Floats
    """(n, channels) float64, finite, C-contiguous, and not the caller's memory."""
    valid: Mask
    channels: tuple[str, ...]
    step: float | None
    """Seconds a sample, if the data has times."""
    valid_segments: Ints
    """(r, 2) the interval of each segment."""
    segment_recordings: Ints
    """(r,) the index in `log` of each segment's recording."""
    segment_origins: Floats
    """(r,) the position of each segment's first sample on its recording's clock."""
    log: Log
    unused: dict[str, str]
    """The channels left out, each with the reason."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def extent(self) -> float:
        """The searchable length, without gaps: seconds if the data has times, or else rows."""
        return float(self.valid.sum() * (self.step or 1.0))

    def to_sample_count(self, length: Any, name: str, *, minimum: int = 1) -> int:
        """Convert a length that the user gave, in samples or as a duration, to grid samples."""
        if isinstance(length, str) and length.strip().removeprefix("-").isdecimal():
            length = int(length)
        if (seconds := parse_duration(length)) is None:
            if isinstance(length, str):
                raise InputError(f"{name} is {length!r}; give a number of samples, or a duration such as 90s")
            return check_int(length, name, minimum=minimum)
        if self.step is None:
            raise InputError(f"{name} is {length!r}, but the data has no times; give a number of samples")
        if (count := round(min(seconds / self.step, 2.0**53))) < minimum:
            raise InputError(
                f"{name} is {length!r}, which is under {format_count(minimum, 'sample')}; "
                f"give at least {format_duration(minimum * self.step)}"
            )
        return count

    def locate_maps(self, maps: Floats) -> tuple[Ints, Floats, Ints]:
        """Map rows of increasing grid positions, each within one segment, to the log.

        Returns the index of each row's recording, its positions on that recording's clock, and the
        interval of the recording's own rows that it spans.
        """
        segment = find_segment_indices(self.valid_segments[:, 0], (maps[:, 0] + maps[:, -1]) / 2)
        step = self.step or 1.0
        positions = self.segment_origins[segment, None] + (maps - self.valid_segments[segment, :1]) * step
        recordings, intervals = self.segment_recordings[segment], np.empty((len(maps), 2), np.int64)
        ends = positions[:, [0, -1]] - step / 2
        for index, members in group_indices(recordings):
            clock = self.log.recordings[index].clock
            row_bounds = clock.positions.searchsorted(ends[members])
            start = np.minimum(row_bounds[:, 0], len(clock) - 1)
            intervals[members, 0] = clock.rows[start]
            intervals[members, 1] = clock.rows[np.maximum(row_bounds[:, 1] - 1, start)]
        intervals = np.sort(intervals, axis=1) + np.array([0, 1])  # The newest row may come first.
        return recordings, positions, intervals


def build_series(log: Log, *, channels: Sequence[str] | None = None, step: float | None = None) -> Series:
    """Resample `log` to a regular grid. `io.conversion.as_series` documents the arguments."""
    if channels is None:
        unused = find_constant_channels(log)
        if len(unused) == len(log.channels):  # Constant data is searched, and nothing is found in it.
            unused = {name: reason for name, reason in unused.items() if reason == "empty"}
        names = [name for name in log.channels if name not in unused]
    else:
        log, unused, names = _bind_channels(log, channels), {}, list(channels)
    if not names:
        raise InputError("the data holds no finite values; check the channels that you chose")
    if len(names) > MAX_CHANNELS:
        raise InputError(
            f"the data has {len(names):,} channels, and the limit is {MAX_CHANNELS}; choose some"
        )
    if log[0].times is None:
        step = None
    else:
        step = _choose_step(log) if step is None else check_number(step, "step", minimum=1e-12)
    indices, notes = _select_dense_recordings(log, step)
    samples = [{name: log[index].get_samples(name) for name in names} for index in indices]
    if len(names) > 1:
        names, sparse, coverage_notes = _select_covered_channels(
            names, samples, step or 1.0, is_fixed=channels is not None
        )
        unused, notes = unused | sparse, notes + coverage_notes
    log = replace(log, notes=tuple(dict.fromkeys((*log.notes, *notes)))) if notes else log
    return _resample_log(
        log, indices, samples, names, step, {**log.unused, **unused} if channels is None else {}
    )


def _bind_channels(log: Log, channels: Sequence[str]) -> Log:
    """Return the log with `channels`, matched by name or, if either side is unnamed, by position."""
    if set(channels) <= set(log.channels):
        return log
    found = [look_up_name(name, log.columns) for name in channels]
    unnamed = is_unnamed(log[0]) or all(name.isdigit() for name in channels)
    if None in found and unnamed:
        if len(log.channels) != len(channels):
            raise InputError(
                f"the data has {format_count(len(log.channels), 'channel')}; "
                f"give {len(channels)}, in the order {format_list(channels)}"
            )
    else:
        log = log.select(channels)
    if len(log.channels) != len(channels):
        raise InputError(f"the channels {format_list(channels)} name one column twice; give each once")
    renamed = dict(zip(log.channels, channels, strict=True))
    return replace(
        log,
        recordings=tuple(
            replace(each, channels=tuple(channels), states=frozenset(renamed.get(n, n) for n in each.states))
            for each in log
        ),
        units={renamed.get(name, name): unit for name, unit in log.units.items()},
    )


def _choose_step(log: Log) -> float:
    """Return the step of most rows, or a longer one if upsampling would quadruple the sample count."""
    clocks = sorted((each.clock for each in log if len(each.clock) > 1), key=lambda clock: clock.step)
    if not clocks:
        return 1.0
    steps, rows = np.array([clock.step for clock in clocks]), np.cumsum([len(clock) for clock in clocks])
    middle = int(np.searchsorted(rows, rows[-1] / 2))
    extent = sum(
        clock.spans.compute_extent(0.0)
        for clock in clocks
        if clock.step <= _MAX_UPSAMPLING_RATIO * steps[middle]
    )
    return float(next(step for step in (*steps[middle:], steps[-1]) if extent / step <= 4 * rows[-1]))


def _select_dense_recordings(log: Log, step: float | None) -> tuple[list[int], list[str]]:
    """Return the indices of the recordings that can be resampled to `step`, and a note on the others."""
    slow = {
        index: each
        for index, each in enumerate(log)
        if step is not None and len(each.clock) > 1 and each.clock.step > _MAX_UPSAMPLING_RATIO * step
    }
    if step is None or not slow:
        return list(range(len(log))), []
    if len(slow) == len(log):
        raise InputError(
            f"the data has a row every {format_duration(log[0].clock.step)}, "
            f"too few for a step of {format_duration(step)}; check the unit of its times"
        )
    names = format_list([str(each.name) for each in slow.values()], max_count=3)
    note = f"Not searched, with too few rows for a step of {format_duration(step)}: {names}."
    return [index for index in range(len(log)) if index not in slow], [note]


def _intersect_coverage(samples: dict[str, ChannelSamples], names: Sequence[str], step: float) -> Spans:
    """Return the spans that all of `names` cover. A gap that the grid would step over is ignored."""
    return intersect_spans([samples[name].spans for name in names]).merge_gaps(1.5 * step)


def _select_covered_channels(
    names: list[str], samples: RecordingSamples, step: float, *, is_fixed: bool
) -> tuple[list[str], dict[str, str], list[str]]:
    """Exclude the channels that would keep much of the log from being searched.

    Only the time that all channels cover is searched. Returns the remaining channels, the reason for each
    excluded one, and a note if over 10% is still not covered.
    """
    extents = {name: sum(each[name].spans.compute_extent(step) for each in samples) for name in names}
    names, max_extent, sparse = list(names), max(extents.values()), {}
    while True:
        common_extent = sum(_intersect_coverage(each, names, step).compute_extent(step) for each in samples)
        sparsest = min(reversed(names), key=extents.__getitem__)
        coverage = extents[sparsest] / max_extent if max_extent else 1.0
        if is_fixed or (coverage >= _MIN_COVERAGE and common_extent >= max_extent / 2):
            break
        names.remove(sparsest)
        sparse[sparsest] = "mostly missing" if coverage < 0.5 else "missing where others are not"
    if common_extent >= 0.9 * max_extent:
        return names, sparse, []
    lost_fraction = 1 - common_extent / max_extent
    return (
        names,
        sparse,
        [f"{lost_fraction:.0%} of the data is not searched, mainly since {sparsest} is missing there."],
    )


def _resample_log(
    log: Log,
    indices: list[int],
    samples: RecordingSamples,
    names: list[str],
    step: float | None,
    unused: dict[str, str],
) -> Series:
    grids = [
        SegmentGrid.from_spans(_intersect_coverage(each, names, step or 1.0), step or 1.0) for each in samples
    ]
    lengths = np.concatenate([grid.lengths for grid in grids])
    if not len(lengths):
        raise InputError(
            f"no row has values of {format_list(names, ' and ')}; check the channels that you chose"
        )
    stops = np.cumsum(lengths + 1) - 1
    if stops[-1] * len(names) > MAX_VALUES:
        raise InputError(
            f"the grid would hold over {MAX_VALUES:,} values; choose fewer recordings or channels"
        )
    values, valid = np.empty((stops[-1], len(names))), np.ones(stops[-1], bool)
    valid[stops[:-1]] = False
    start = 0
    for index, each, grid in zip(indices, samples, grids, strict=True):
        if len(grid.lengths):
            stop = start + int(grid.lengths.sum()) + len(grid.lengths) - 1
            columns = resample_channels(log[index].clock, [each[name] for name in names], grid)
            _fill_rows(
                values[start:stop],
                np.flatnonzero(valid[start:stop]) if len(grid.lengths) > 1 else None,
                columns,
            )
            start = stop + 1
    values[stops[:-1]] = values[stops[:-1] - 1]
    return Series(
        values=values,
        valid=valid,
        channels=tuple(names),
        step=step,
        valid_segments=np.column_stack([stops - lengths, stops]),
        segment_recordings=np.repeat(indices, [len(grid.lengths) for grid in grids]),
        segment_origins=np.concatenate([grid.spans.starts for grid in grids]),
        log=log,
        unused=unused,
    )


def _fill_rows(values: Floats, rows: Ints | None, columns: list[Floats]) -> None:
    """Write `columns` into `rows` of `values`, or into all rows, in blocks that fit the CPU cache."""
    for first in range(0, len(columns[0]), _BLOCK_SIZE):
        block = slice(first, first + _BLOCK_SIZE)
        for index, column in enumerate(columns):
            values[block if rows is None else rows[block], index] = column[block]
