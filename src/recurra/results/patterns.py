"""`Pattern` and `Patterns`, the result of every discovery method, and their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.arrays import Floats, compute_union
from recurra.data.fingerprints import Fingerprint
from recurra.data.recording import Log
from recurra.errors import InputError
from recurra.io.serialization import FilePath, save_text
from recurra.results.base import Presentable
from recurra.results.occurrences import Occurrences, Stretches, crop_stretches, resolve_log
from recurra.results.schema import serialize_patterns
from recurra.sequences import DataclassSequence

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


type Entries = Sequence[tuple[Pattern, Occurrences]]
"""Each pattern with the occurrences to show for it: its own, or its matches."""

_REQUIRED_COLUMNS = {"pattern": int, "recording": object, "start": int, "stop": int}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pattern(Occurrences):
    """Similar occurrences, in the order of the log, with their typical shape: the `template`."""

    number: int
    """The rank at discovery, from 1. It never changes."""
    name: str | None = None
    """The name that `Patterns.rename` gave it, if any."""
    score: float
    """The method's score: for `elastic` the nats that it saves in describing the log."""
    spread: Floats
    """(length, columns) the deviation of occurrences about the template, once scaled to it."""
    channels: tuple[str, ...]
    """The subset of `columns` in which the pattern occurs."""
    normalize: bool = True
    """Whether level and amplitude are ignored when occurrences are compared."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Method-specific values."""

    @property
    def label(self) -> str:
        """Its label in messages: "pattern 3", or "pattern 3 (launch)"."""
        return f"pattern {self.number}" + (f" ({self.name})" if self.name else "")

    @property
    def phases(self) -> tuple[Stretches, ...]:
        """The parts of the pattern that recur at a fixed position in it, in order. It may be empty.

        Each has a row for each occurrence, with `intervals` in rows of the `recordings`.
        """
        return tuple(crop_stretches(self, start, stop) for start, stop in _read_phases(self.details))

    def _format_headline(self) -> str:
        channel_text = f" in {', '.join(self.channels)}" if self.columns != ("0",) else ""
        duration = format_median_duration(self)
        return (
            f"P{self.label[1:]}: {super()._format_headline()} of about {duration}{channel_text}, "
            f"score {formatting.format_number(self.score)}"
        )


def _read_phases(details: Mapping[str, Any]) -> list[list[float]]:
    """Return the phases as [start, stop] fractions of the template; none if an edited file holds others."""
    try:
        fractions = np.array(details.get("phases", []), float).reshape(-1, 2)
    except TypeError, ValueError:
        return []
    return list(fractions.tolist()) if (np.diff(np.r_[0, fractions.ravel(), 1]) >= 0).all() else []


@dataclass(frozen=True, eq=False, repr=False)
class Patterns(Presentable, DataclassSequence[Pattern]):
    """Patterns, best first, with the settings that found them.

    `patterns[0]` is the first; `patterns.numbered(3)` and `patterns["launch"]` go by number and name,
    which stay with a pattern when others are dropped or added.
    """

    patterns: tuple[Pattern, ...]
    """The items of the sequence."""
    method: str
    """The name of the discovery method, or "events" or "shape"."""
    settings: Mapping[str, Any]
    """The options that the method used, including inferred ones. Lengths are in grid samples."""
    units: Mapping[str, str]
    """The unit of each channel that has one."""
    unused: Mapping[str, str]
    """The channels that were excluded, each with the reason."""
    extent: float
    """The total length searched, excluding gaps: seconds if the data has times, or else rows."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as why nothing was found."""
    log: Log | None = None
    """The data, for plots. It is not saved."""
    model: Any = None
    """The method's fitted model, such as a grammar or a trained network. It is not saved."""
    searched: tuple[str | int, ...] = ()
    """The names of all recordings that were searched; by default those of `log`."""
    dropped: tuple[Pattern, ...] = ()
    """The patterns that the user dropped, without their occurrences, so that they are not found again."""
    next_number: int = 1
    """The number for the next new pattern, above every number used so far."""
    fingerprints: tuple[Fingerprint, ...] = ()
    """Content digests of the searched rows, by which `extend` recognises them."""
    inferred_settings: tuple[str, ...] = ()
    """The names of the `settings` that the method chose from the data."""

    def __post_init__(self) -> None:
        numbers = (pattern.number + 1 for pattern in self.patterns + self.dropped)
        object.__setattr__(self, "next_number", max([self.next_number, *numbers]))
        if self.log is not None and not self.searched:
            object.__setattr__(self, "searched", tuple(recording.name for recording in self.log))

    SEQUENCE_FIELDS = ("patterns",)

    def _get_item(self, key: int | str) -> Pattern:
        return self.numbered(key) if isinstance(key, str) else self.patterns[key]

    @property
    def columns(self) -> tuple[str, ...]:
        """The channels that a log needs for these patterns to be matched in it."""
        return tuple(dict.fromkeys(name for pattern in self.patterns for name in pattern.columns))

    @property
    def entries(self) -> Entries:
        """Each pattern with the occurrences to show for it: here, its own."""
        return [(pattern, pattern) for pattern in self.patterns]

    def numbered(self, key: int | str) -> Pattern:
        """Return one pattern, or raise `InputError` if there is none for `key`.

        Parameters
        ----------
        key : int or str
            The pattern's number or name.
        """
        for pattern in self.patterns:
            if str(key) in (str(pattern.number), pattern.name):
                return pattern
        labels = [pattern.label.removeprefix("pattern ") for pattern in self.patterns]
        remedy = f"choose one of {formatting.format_list(labels)}" if labels else "the catalogue is empty"
        raise InputError(f"there is no pattern {key!r}; {remedy}")

    def rename(self, key: int | str, name: str | None) -> Patterns:
        """Return a copy in which one pattern has a new name.

        Parameters
        ----------
        key : int or str
            The pattern's number or name.
        name : str or None
            Text that is not just digits, and that no other pattern has. None removes the name.
        """
        selected = self.numbered(key)
        if name is not None:
            if not isinstance(name, str) or not name.strip() or name.strip().isdigit():
                raise InputError(f"name is {name!r}; give text that is not just a number")
            name = name.strip()
            if duplicates := [other for other in self if other.name == name and other is not selected]:
                raise InputError(
                    f"pattern {duplicates[0].number} is already called {name!r}; choose another name"
                )
        return replace(self, patterns=tuple(replace(p, name=name) if p is selected else p for p in self))

    def drop(self, *keys: int | str) -> Patterns:
        """Return a copy without some patterns. Their numbers are never used again.

        Parameters
        ----------
        *keys : int or str
            The numbers or names of the patterns to remove.
        """
        selected = {self.numbered(key).number for key in keys}
        return replace(
            self,
            patterns=tuple(pattern for pattern in self if pattern.number not in selected),
            dropped=self.dropped + tuple(p.select(slice(0)) for p in self if p.number in selected),
        )

    def to_dict(self) -> dict[str, Any]:
        return build_occurrence_columns(self.entries)

    def summary(self) -> formatting.TextTable:
        headline = formatting.format_count(len(self), "pattern")
        headline += f" with {format_coverage(self.entries, self.extent)}" if self else ""
        return build_pattern_table(headline, self.entries, self.extent, self.remarks())

    def remarks(self) -> tuple[str, ...]:
        """Return the notes, followed by a line that lists any excluded channels."""
        unused = ", ".join(f"{name} ({reason})" for name, reason in self.unused.items())
        return (*self.notes, f"Unused channels: {unused}.") if unused else self.notes

    def plot(self, data: Any = None) -> Figure:
        """Return a Plotly figure of the log with the occurrences in colour, and the first twelve patterns.

        Without recordings it shows the templates alone.

        Parameters
        ----------
        data : optional
            The recordings, in any form that `discover` accepts. Default: those of the search, which a
            loaded result does not hold.
        """
        from recurra.report.pattern_figures import build_patterns_figure

        return build_patterns_figure(self.entries, resolve_log(self.log, data), self.units, self.notes)

    def save(self, path: FilePath) -> None:
        """Write JSON that `recurra.load` opens, in this release and every later one.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically. The recordings and `model` are not saved.
        """

        save_text(path, serialize_patterns(self))

    def save_report(self, path: FilePath, data: Any = None) -> None:
        """Write the offline HTML report that `recurra discover` writes.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        data : optional
            The recordings, in any form that `discover` accepts. Default: those of the search, which a
            loaded result does not hold.
        """
        from recurra.report.patterns_page import render_patterns_page

        save_text(path, render_patterns_page(replace(self, log=resolve_log(self.log, data))))


def as_patterns(value: Any) -> Patterns | None:
    """Convert a `Patterns`, a `Pattern` or a list of them to `Patterns`; return None for anything else."""
    if isinstance(value, Patterns):
        return value
    selected = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(pattern, Pattern) for pattern in selected):
        return None
    return Patterns(selected, method="elastic", settings={}, units={}, unused={}, extent=0.0)


def select_patterns(patterns: Patterns, keys: Sequence[int | str]) -> Patterns:
    """Return the patterns with these numbers or names, in the order of the catalogue."""
    numbers = {patterns.numbered(key).number for key in keys}
    return replace(patterns, patterns=tuple(pattern for pattern in patterns if pattern.number in numbers))


def build_occurrence_columns(entries: Entries) -> dict[str, Any]:
    """Return columns with a row for each occurrence; `name` is the last if any pattern has one."""
    parts = [
        {"pattern": np.full(len(occurrences), pattern.number)} | occurrences.to_dict()
        for pattern, occurrences in entries
    ]
    if not parts:
        return {name: np.empty(0, dtype) for name, dtype in _REQUIRED_COLUMNS.items()}
    nonempty_parts = [part for part in parts if len(part["pattern"])] or parts
    examples = {name: column for part in nonempty_parts for name, column in part.items()}
    columns = {
        name: np.concatenate(
            [part[name] if name in part else _build_missing_column(example, part) for part in nonempty_parts]
        )
        for name, example in examples.items()
    }
    if any(pattern.name for pattern, _ in entries):
        names = np.array([pattern.name or "" for pattern, _ in entries])
        columns["name"] = np.repeat(names, [len(occurrences) for _, occurrences in entries])
    return columns


def _build_missing_column(example: Any, part: dict[str, Any]) -> Any:
    return np.full(len(part["pattern"]), "NaT" if example.dtype.kind == "M" else np.nan, example.dtype)


def build_pattern_table(
    headline: str, entries: Entries, extent: float, notes: Sequence[str]
) -> formatting.TextTable:
    """Return a table with a row for each pattern. Columns without information are omitted."""
    patterns, occurrence_sets = (
        [pattern for pattern, _ in entries],
        [occurrences for _, occurrences in entries],
    )
    columns: dict[str, list[Any]] = {"pattern": [pattern.number for pattern in patterns]}
    if any(pattern.name for pattern in patterns):
        columns["name"] = [pattern.name or "" for pattern in patterns]
    columns |= {
        "occurrences": [len(occurrences) for occurrences in occurrence_sets],
        "duration": [format_median_duration(occurrences) for occurrences in occurrence_sets],
        "share": [
            format_fraction(float(occurrences.durations.sum()), extent) for occurrences in occurrence_sets
        ],
        "fit": [
            f"{np.median(occurrences.fit):.2f}" if len(occurrences) else "-"
            for occurrences in occurrence_sets
        ],
    }
    if all(occurrences is pattern for pattern, occurrences in entries):
        columns["score"] = [pattern.score for pattern in patterns]
    if any(len(pattern.columns) > 1 for pattern in patterns):
        columns["channels"] = [format_pattern_channels(pattern) for pattern in patterns]
    return formatting.TextTable(headline, list(columns), list(zip(*columns.values(), strict=True)), notes)


def format_pattern_channels(pattern: Pattern) -> str:
    """Return the names of a pattern's channels, or their count if the names are too long."""
    names = ", ".join(pattern.channels)
    is_short = len(names) <= 48 or len(pattern.channels) == 1
    return names if is_short else f"{len(pattern.channels)} of {len(pattern.columns)} channels"


def sort_channels_by_prominence(channels: Sequence[str], patterns: Sequence[Pattern]) -> list[str]:
    """Sort `channels` by the sum of 1 / rank over the `patterns` that include them, descending."""

    def compute_prominence(name: str) -> float:
        return sum(1 / rank for rank, pattern in enumerate(patterns, 1) if name in pattern.channels)

    return sorted(channels, key=compute_prominence, reverse=True)


def format_median_duration(occurrences: Occurrences) -> str:
    """Return the median duration as text, or "-" if there are no occurrences."""
    return occurrences.span(float(np.median(occurrences.durations))) if len(occurrences) else "-"


def format_fraction(amount: float, extent: float) -> str:
    """Return `amount` as a percentage of `extent`; both are in seconds, or in rows."""
    fraction = min(1.0, amount / extent) if extent else 0.0
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def format_coverage(entries: Entries, extent: float) -> str:
    """Describe the number of occurrences, and the fraction of `extent` that their union covers."""
    occurrence_sets = [occurrences for _, occurrences in entries if len(occurrences)]
    if not occurrence_sets:
        return "no occurrences"
    names = np.concatenate([occurrences.recordings.astype(str) for occurrences in occurrence_sets])
    intervals = np.concatenate([occurrences.maps[:, [0, -1]] for occurrences in occurrence_sets])
    # Offset each recording, so that one union covers them all.
    intervals = intervals + np.unique(names, return_inverse=True)[1][:, None] * np.ptp(intervals)
    covered = np.diff(compute_union(intervals)).sum()
    count = formatting.format_count(len(names), "occurrence")
    return f"{count}, covering {format_fraction(covered, extent)} of {occurrence_sets[0].span(extent)}"
