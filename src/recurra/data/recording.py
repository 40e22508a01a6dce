"""Recordings, and the log that holds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats
from recurra.data.clock import MAX_INTERPOLATED_STEPS, Clock, Spans, build_clock, intersect_spans
from recurra.data.columns import as_column
from recurra.data.names import find_name, split_unit
from recurra.data.resampling import ChannelSamples
from recurra.errors import InputError
from recurra.formatting import format_count, format_duration, format_list
from recurra.sequences import DataclassSequence

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure


@dataclass(eq=False)
class ClockBinding:
    """A clock, with the `times` and the row count for which it is valid. It is built on first use."""

    times: NDArray[Any] | None
    row_count: int
    clock: Clock | None = None

    def get_clock(self) -> Clock:
        if self.clock is None:
            self.clock = build_clock(self.times, self.row_count)
        return self.clock


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """One continuous log, such as a trip or a run, with its rows in their original order.

    Parameters
    ----------
    values : (row_count,) or (row_count, channel_count) array of numbers
        NaN and infinity are missing values.
    channels : tuple of str
        The name of each column of `values`.
    name : str or int
        The name under which results list its occurrences.
    times : (row_count,) array, optional
        Datetimes, timedeltas or seconds.
    labels, extras, states : optional
        As the attributes of these names.
    """

    values: Floats
    """(rows, channels) float64; anything not finite is missing."""
    channels: tuple[str, ...]
    name: str | int = 0
    """The file's stem, the value of the `by` column, or else the position in the list of recordings."""
    times: NDArray[Any] | None = None
    """A timestamp a row: datetime64[ns], or float64 seconds."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The columns that hold one value all through the recording, such as the name of a machine."""
    extras: Mapping[str, Floats] = field(default_factory=dict)
    """The columns of numbers that are not searched, such as an odometer. They can be asked for by name."""
    states: frozenset[str] = frozenset()
    """The channels that the file declares to be codes."""
    clock_binding: ClockBinding = field(default_factory=lambda: ClockBinding(None, 0), kw_only=True)
    """Holds `clock`. `dataclasses.replace` keeps it, unless `times` or the row count changes."""

    def __post_init__(self) -> None:
        values = as_column(self.values, "values")
        values = values[:, None] if values.ndim == 1 else values
        if values.dtype != float or values.shape[1:] != (len(self.channels),):
            raise InputError(f"values has shape {values.shape}; give numbers, a column for each channel")
        times = None if self.times is None else as_column(self.times, "times")
        if times is not None and (times.dtype.kind not in "fMm" or times.shape != values.shape[:1]):
            raise InputError(
                f"times is {times.dtype} of shape {times.shape}; give a timestamp or seconds a row"
            )
        if times is not None and times.dtype.kind == "m":
            times = times / np.timedelta64(1, "s")
        binding = self.clock_binding
        if binding.times is not times or binding.row_count != len(values):
            binding = ClockBinding(times, len(values))
        normalized = {"values": values, "times": times, "channels": tuple(self.channels)}
        for name, value in (normalized | {"clock_binding": binding}).items():
            object.__setattr__(self, name, value)

    @property
    def clock(self) -> Clock:
        """The position of each row on a strictly increasing time axis."""
        return self.clock_binding.get_clock()

    def with_clock(self, clock: Clock) -> Recording:
        """Return a copy that has `clock` instead of the clock that is built from `times`."""
        return replace(self, clock_binding=ClockBinding(self.times, len(self), clock))

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Recording {self.name!r}: {format_count(len(self), 'row')} of {format_list(self.channels)}"

    def column(self, name: str) -> Floats:
        """Return the (row_count,) values of the channel or the entry of `extras` that `name` matches."""
        name = find_name(name, (*self.channels, *self.extras), "channel")
        return self.values[:, self.channels.index(name)] if name in self.channels else self.extras[name]

    def to_frame(self) -> DataFrame:
        """Return a copy of the channels as a pandas frame, indexed by `times` if there are any."""
        from pandas import DataFrame, Index

        index = None if self.times is None else Index(self.times, name="time")
        return DataFrame(self.values, index, list(self.channels), copy=True)

    def get_samples(self, name: str) -> ChannelSamples:
        """Return the finite samples of column `name`, in time order."""
        return ChannelSamples.from_column(self.clock, self.column(name), state=name in self.states)

    def interpolate_channels(self, positions: Floats, channels: Sequence[str]) -> Floats:
        """Return `channels` at `positions` on the clock, with shape `(*positions.shape, len(channels))`.

        Values are interpolated, and states are held. A channel is NaN in its gaps and beyond its ends.
        """
        out = np.empty((*positions.shape, len(channels)))
        for index, name in enumerate(channels):
            if name not in self._samples_cache:
                self._samples_cache[name] = self.get_samples(name)
            values, known = self._samples_cache[name].interpolate_with_mask(positions)
            out[..., index] = np.where(known, values, np.nan)
        return out

    @cached_property
    def _samples_cache(self) -> dict[str, ChannelSamples]:
        return {}

    def with_channels(self, channels: Sequence[str]) -> Recording:
        """Return the rows with `channels`. An absent one is all NaN, and other columns move to `extras`."""
        if tuple(channels) == self.channels:
            return self
        columns = {**self.extras, **dict(zip(self.channels, self.values.T, strict=True))}
        first = self.channels.index(channels[0]) if channels[0] in self.channels else 0
        if is_contiguous := tuple(channels) == self.channels[first : first + len(channels)]:
            values = self.values[:, first : first + len(channels)]
        else:
            values = np.empty((len(self), len(channels)), order="F")
            for index, name in enumerate(channels):
                values[:, index] = columns.get(name, np.nan)
        extras = {  # A view would keep the whole old array allocated.
            name: column if is_contiguous or name in self.extras else column.copy()
            for name, column in columns.items()
            if name not in channels
        }
        return replace(self, values=values, channels=tuple(channels), extras=extras)


@dataclass(frozen=True, eq=False, repr=False)
class Log(DataclassSequence[Recording]):
    """Recordings with the same channels and different names."""

    recordings: tuple[Recording, ...]
    """The items of the sequence."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of each channel that has one."""
    notes: tuple[str, ...] = ()
    """What was assumed or repaired while reading."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """The columns that are not channels, each with the reason."""
    time: str | None = None
    """The column that the times come from."""
    full_size_description: str | None = None
    """If this is an excerpt of a larger log, a description of that log's size."""

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the columns that are searched."""
        return self.recordings[0].channels

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column of numbers that can be asked for: the channels, then the `extras`."""
        return (*self.channels, *dict.fromkeys(name for recording in self for name in recording.extras))

    def find(self, name: str) -> str:
        """Return the entry of `columns` that `name` matches; letter case and a unit suffix may differ."""
        return find_name(str(name), self.columns, "channel")

    def select(self, channels: Iterable[str]) -> Log:
        """Return a log with only `channels`: a name from `columns`, or several, in the order given."""
        names = list(dict.fromkeys(map(self.find, [channels] if isinstance(channels, str) else channels)))
        if not names:
            raise InputError("channels is empty; name at least one")
        return replace(
            self,
            recordings=tuple(recording.with_channels(names) for recording in self),
            unused={name: reason for name, reason in self.unused.items() if name not in names},
        )

    SEQUENCE_FIELDS = ("recordings",)

    def _get_item(self, key: int | str) -> Recording:
        return self.recordings[self.find_index(key)]

    def find_index(self, key: int | str) -> int:
        """Return the index of a recording. A str `key` is its name, and an int is the index itself."""
        if not isinstance(key, str):
            return key
        names = [str(recording.name) for recording in self.recordings]
        return names.index(find_name(key, names, "recording"))

    def __repr__(self) -> str:
        """What was read and what was left out, in a line or two, and then the notes."""
        return "\n".join((*self.format_summary(), *self.notes)) if self.recordings else "No recordings."

    def plot(self) -> Figure:
        """Draw the channels, with the recordings end to end, as a Plotly figure."""
        from recurra.report.pattern_figures import build_log_figure

        return build_log_figure(self)

    def format_summary(self, size: str | None = None) -> list[str]:
        """Return a line on the size and the channels, and one on the excluded columns if there are any."""
        units = {name: unit for name, unit in self.units.items() if not split_unit(name)[1]}
        names = [f"{name} [{units[name]}]" if name in units else name for name in self.channels]
        # A position that stands for a name would read as a count.
        kind = "" if not "".join(names).isdigit() else "channel " if len(names) == 1 else "channels "
        lines = [f"{size or self._describe_size()}: {kind}{format_list(names)}."]
        if self.unused:
            lines.append(
                f"Left out: {format_list([f'{name} ({reason})' for name, reason in self.unused.items()])}."
            )
        return lines

    def _describe_size(self) -> str:
        if self.full_size_description:
            return f"An excerpt of {self.full_size_description}"
        size = format_count(sum(map(len, self)), "row")
        size += f" in {len(self):,} recordings" if len(self) > 1 else ""
        if self[0].times is not None:
            clocks = [recording.clock for recording in self]
            extent = sum(clock.spans.compute_extent(clock.step) for clock in clocks)
            step = max(clocks, key=len).step
            source = f" by {self.time!r}" if self.time else ""
            size += f" ({format_duration(extent)}{source}, a row every {format_duration(step)})"
        return size


def slice_recording(recording: Recording, start: int, stop: int) -> Recording:
    """Return rows `[start, stop)` as views. With `times` they keep their clock positions."""
    rows = slice(start, stop)
    part = replace(
        recording,
        values=recording.values[rows],
        times=None if recording.times is None else recording.times[rows],
        extras={name: column[rows] for name, column in recording.extras.items()},
    )
    if recording.times is None:
        return part
    clock = recording.clock
    kept = rows if clock.in_order else (clock.rows >= start) & (clock.rows < stop)
    order, positions = None if clock.in_order else clock.rows[kept] - start, clock.positions[kept]
    spans = intersect_spans([clock.spans, Spans(positions[:1], positions[-1:])])
    return part.with_clock(replace(clock, order=order, positions=positions, spans=spans, repairs=Counter()))


def shift_recording(recording: Recording, shift: float) -> Recording:
    """Return the recording with `shift` added to its clock positions."""
    clock = build_clock(None, len(recording)) if recording.times is None else recording.clock
    spans = Spans(clock.spans.starts + shift, clock.spans.ends + shift)
    return recording.with_clock(replace(clock, positions=clock.positions + shift, spans=spans))


def concatenate_slices(parts: Sequence[Recording]) -> Recording:
    """Concatenate slices of one recording, given in time order, into new arrays.

    The time between two slices is a gap.
    """
    first, clocks = parts[0], [part.clock for part in parts]
    extras = dict.fromkeys(name for part in parts for name in part.extras)
    joined = replace(
        first,
        values=np.concatenate([part.values for part in parts]),
        times=None if first.times is None else np.concatenate([np.asarray(part.times) for part in parts]),
        extras={
            name: np.concatenate([part.extras.get(name, np.full(len(part), np.nan)) for part in parts])
            for name in extras
        },
    )
    first_rows = np.cumsum([0, *map(len, parts)])
    step = max(clocks, key=len).step
    spans = Spans(*(np.concatenate([getattr(c.spans, end) for c in clocks]) for end in ("starts", "ends")))
    order = None
    if not all(clock.in_order for clock in clocks):
        order = np.concatenate([clock.rows + row for clock, row in zip(clocks, first_rows, strict=False)])
    positions = np.concatenate([clock.positions for clock in clocks])
    return joined.with_clock(
        Clock(order, positions, step, spans.merge_gaps(MAX_INTERPOLATED_STEPS * step), Counter())
    )


def is_unnamed(recording: Recording) -> bool:
    """Return whether the channel names are only column indices."""
    return all(name.isdigit() for name in recording.channels)
