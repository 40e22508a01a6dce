"""Intervals of recordings (`Stretches`), and those that match a template (`Occurrences`)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from recurra import formatting
from recurra.arrays import Floats, Ints
from recurra.data.recording import Log
from recurra.errors import InputError
from recurra.io.conversion import as_log
from recurra.results.base import Presentable
from recurra.results.timeline import Timeline

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

_MAX_PRINTED_ROWS = 10


@dataclass(frozen=True)
class Stretch:
    """One interval `[start, stop)`, in rows of its recording."""

    recording: str | int
    """The recording's name, or its position in a plain list."""
    start: int
    """The first row, from 0."""
    stop: int
    """The row after the last."""
    times: tuple[Any, Any] | None
    """The timestamps of the first and the last row, if the data has times."""


@dataclass(frozen=True, eq=False, repr=False)
class Stretches(Presentable):
    """Disjoint intervals. Every array has a row for each.

    An integer index gives one of them; a slice, a mask or a list of indices gives a selection.
    """

    intervals: Ints
    """(k, 2) `[start, stop)` in rows of the recording."""
    recordings: NDArray[Any]
    """(k,) the recording's name, or its position if the recordings came as a plain list."""
    times: NDArray[Any] | None
    """(k, 2) the timestamps of the first and the last row, if the data has times."""
    maps: Floats
    """(k, knots) time maps: the position of evenly spaced template points, in seconds or else rows."""
    log: Log | None = field(default=None, kw_only=True)
    """The data, for plots. It is not saved."""

    ROW_FIELDS: ClassVar[tuple[str, ...]] = ("intervals", "recordings", "times", "maps")
    """The fields that have a row for each interval."""

    @property
    def durations(self) -> Floats:
        """(k,) seconds if the data has times, or else rows."""
        return (self.maps[:, -1] - self.maps[:, 0]).round(10)  # Removes rounding error.

    def __len__(self) -> int:
        return len(self.intervals)

    def __getitem__(self, index: Any) -> Any:
        return self._get_item(int(index)) if isinstance(index, int | np.integer) else self.select(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self._get_item, range(len(self)))

    def select(self, rows: Any) -> Self:
        """Return a copy with a subset of the intervals.

        Parameters
        ----------
        rows : slice, (k,) bool or (n,) int
            The intervals to keep, as a NumPy index.
        """
        arrays = {name: getattr(self, name) for name in self.ROW_FIELDS}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def to_dict(self) -> dict[str, Any]:
        columns = {"recording": self.recordings, "start": self.intervals[:, 0], "stop": self.intervals[:, 1]}
        if self.times is not None:
            columns |= {"start_time": self.times[:, 0], "end_time": self.times[:, 1]}
        return columns | {"duration": self.durations}

    def summary(self) -> formatting.TextTable:
        total = f", {self.span(float(self.durations.sum()))} in all" if len(self) else ""
        return self._build_table(formatting.format_count(len(self), "stretch", "stretches") + total)

    def plot(self, data: Any = None) -> Figure:
        """Return a Plotly figure of the log, with the intervals highlighted.

        Parameters
        ----------
        data : optional
            The recordings, in any form that `discover` accepts. Default: those of the search, which a
            loaded result does not hold.
        """
        from recurra.report.pattern_figures import build_stretches_figure

        return build_stretches_figure(self, require_log(self.log, data))

    def span(self, amount: float) -> str:
        """Return a duration as text, such as "2.5 min" or "40 rows".

        Parameters
        ----------
        amount : float
            Seconds if the data has times, or else rows.
        """
        return (
            formatting.format_count(round(amount), "row")
            if self.times is None
            else formatting.format_duration(amount)
        )

    def _get_item(self, index: int) -> Stretch:
        start, stop = self.intervals[index].tolist()
        times = None if self.times is None else (self.times[index, 0], self.times[index, 1])
        return Stretch(self.recordings.item(index), start, stop, times)

    def _build_table(self, headline: str, *extra_fields: str) -> formatting.TextTable:
        """Return a table of the first rows, with a column for each of `extra_fields`."""
        printed = self.select(slice(_MAX_PRINTED_ROWS))
        columns: dict[str, Any] = {"recording": printed.recordings}
        columns |= {"start": printed.intervals[:, 0], "stop": printed.intervals[:, 1]}
        if printed.times is not None:
            starts = printed.times[:, 0]
            columns["time"] = np.datetime_as_string(starts, "s") if starts.dtype.kind == "M" else starts
        columns["duration"] = [self.span(amount) for amount in printed.durations]
        columns |= {name: getattr(printed, name) for name in extra_fields}
        rows = list(zip(*columns.values(), strict=True))
        return formatting.TextTable(headline, list(columns), rows, omitted_count=len(self) - len(printed))


def crop_stretches(stretches: Stretches, start: float, stop: float) -> Stretches:
    """Return the part of each interval between two fractions of its time map.

    Rows and times are interpolated between the interval's ends, since a loaded result has no recordings.
    """
    knot_count = stretches.maps.shape[1]
    knots = np.linspace(start, stop, knot_count) * (knot_count - 1)
    left = np.minimum(knots.astype(np.int64), knot_count - 2)
    maps = stretches.maps[:, left] + (knots - left) * np.diff(stretches.maps)[:, left]
    fractions = (maps[:, [0, -1]] - stretches.maps[:, :1]) / (stretches.maps[:, -1:] - stretches.maps[:, :1])
    row_counts = np.diff(stretches.intervals)
    offsets = np.rint(fractions * row_counts).astype(np.int64)
    offsets[:, 0] = np.minimum(offsets[:, 0], row_counts[:, 0] - 1)
    offsets[:, 1] = np.maximum(offsets[:, 1], offsets[:, 0] + 1)
    times = stretches.times
    if times is not None:
        row_fractions = (offsets - np.arange(2)) / np.maximum(row_counts - 1, 1)
        times = (times[:, :1] + np.diff(times) * row_fractions).astype(times.dtype)
    return Stretches(
        stretches.intervals[:, :1] + offsets, stretches.recordings, times, maps, log=stretches.log
    )


def resolve_log(stored_log: Log | None, data: Any) -> Log | None:
    """Return `data` as a log; if it is None, `stored_log`."""
    return stored_log if data is None else as_log(data)


def require_log(stored_log: Log | None, data: Any) -> Log:
    """Like `resolve_log`, but raise `InputError` if there is no log."""
    if (log := resolve_log(stored_log, data)) is None:
        raise InputError("a saved result does not hold its recordings; pass them as data=")
    return log


@dataclass(frozen=True)
class Occurrence(Stretch):
    """One occurrence. `level` and `amplitude` have a value for each channel."""

    fit: float
    """The correlation of the aligned occurrence with the template."""
    stretch: float
    """Its length divided by the template's."""
    level: tuple[float, ...]
    """Its mean, in each channel's unit."""
    amplitude: tuple[float, ...]
    """Its standard deviation, in each channel's unit."""


@dataclass(frozen=True, eq=False, repr=False)
class Occurrences(Stretches):
    """Disjoint occurrences of one shape. Every array has a row for each.

    An integer index gives one `Occurrence`; a slice, a mask or a list of indices gives a selection,
    as in `occurrences[occurrences.fit > 0.9]`.
    """

    fit: Floats
    """(k,) the correlation of the aligned occurrence with the template; 1 is a perfect match."""
    stretch: Floats
    """(k,) its length over the template's."""
    level: Floats
    """(k, columns) its mean, in the channel's units."""
    amplitude: Floats
    """(k, columns) its standard deviation, in the channel's units."""
    template: Floats = field(kw_only=True)
    """(length, columns) the shape in real units, a row a grid sample."""
    columns: tuple[str, ...] = field(kw_only=True)
    """The channels that were searched: the columns of `template`, `level` and `amplitude`."""
    step: float | None = field(kw_only=True)
    """Seconds a template row, if the data has times."""
    query: Occurrences | None = field(default=None, kw_only=True)
    """The pattern that `match` was given, by which rules find their target again. It is not saved."""

    ROW_FIELDS: ClassVar[tuple[str, ...]] = (*Stretches.ROW_FIELDS, "fit", "stretch", "level", "amplitude")

    def to_dict(self) -> dict[str, Any]:
        columns = super().to_dict() | {"fit": self.fit, "stretch": self.stretch}
        for column, name in enumerate(self.columns):
            columns |= {
                f"level_{name}": self.level[:, column],
                f"amplitude_{name}": self.amplitude[:, column],
            }
        return columns

    def summary(self) -> formatting.TextTable:
        return self._build_table(self._format_headline(), "fit", "stretch")

    def plot(self, data: Any = None) -> Figure:
        """Return a Plotly figure of the occurrences in the log, and aligned over the template.

        Without recordings it shows the template alone.

        Parameters
        ----------
        data : optional
            The recordings, in any form that `discover` accepts. Default: those of the search, which a
            loaded result does not hold.
        """
        from recurra.report.pattern_figures import build_occurrences_figure

        return build_occurrences_figure(self, resolve_log(self.log, data))

    def template_frame(self) -> DataFrame:
        """Return the template as a pandas frame, with a row for each of its samples.

        The columns are `time` in seconds from its start (or `row`, if the data has no times), then the
        channels in their own units.
        """
        return _build_template_frame(self._build_axis_column(1), self.columns, self.template)

    def aligned_frame(self, data: Any = None) -> DataFrame:
        """Return every occurrence, warped onto the template's rows, in the channels' own units.

        Parameters
        ----------
        data : optional
            The recordings, in any form that `discover` accepts. Default: those of the search, which a
            loaded result does not hold. Occurrences in other recordings are omitted.

        Returns
        -------
        pandas.DataFrame
            `len(template)` rows for each occurrence. The columns are `occurrence` (from 1), `recording`,
            then those of `template_frame`.
        """
        timeline = Timeline.from_log(require_log(self.log, data), [self])
        rows, maps = timeline.map_to_grid(self)
        if len(self) and not len(rows):
            example = self.recordings.item(0)
            remedy = f"give a recording such as {example!r}, split by the same column as in the search"
            raise InputError(f"data holds none of the occurrences; {remedy}")
        length = len(self.template)
        keys = {
            "occurrence": np.repeat(rows + 1, length),
            "recording": np.repeat(self.recordings[rows], length),
            **self._build_axis_column(len(rows)),
        }
        return _build_template_frame(
            keys, self.columns, timeline.read_aligned(maps, length).reshape(-1, len(self.columns))
        )

    def _format_headline(self) -> str:
        return formatting.format_count(len(self), "occurrence")

    def _build_axis_column(self, repeat_count: int) -> dict[str, Any]:
        rows = np.tile(np.arange(len(self.template)), repeat_count)
        return {"row": rows} if self.step is None else {"time": rows * self.step}

    def _get_item(self, index: int) -> Occurrence:
        return Occurrence(
            **vars(super()._get_item(index)),
            fit=float(self.fit[index]),
            stretch=float(self.stretch[index]),
            level=tuple(self.level[index].tolist()),
            amplitude=tuple(self.amplitude[index].tolist()),
        )


def _build_template_frame(keys: dict[str, Any], channels: tuple[str, ...], values: Floats) -> DataFrame:
    from pandas import DataFrame

    # A channel keeps its name; a key column of the same name gets an underscore.
    keys = {f"_{name}" if name in channels else name: column for name, column in keys.items()}
    return DataFrame(keys | dict(zip(channels, values.T, strict=True)))
