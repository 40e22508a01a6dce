"""Matches: where each of several known patterns occurs in a log."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.data.recording import Log
from recurra.io.lazy_log import LazyLog
from recurra.io.serialization import FilePath, save_text
from recurra.results.base import Presentable
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import (
    Entries,
    Pattern,
    Patterns,
    build_occurrence_columns,
    build_pattern_table,
    format_coverage,
)
from recurra.results.timeline import Timeline
from recurra.sequences import DataclassSequence

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Matches(Presentable, DataclassSequence[Occurrences]):
    """One `Occurrences` for each pattern, in the patterns' order. It may be empty."""

    occurrences: tuple[Occurrences, ...]
    """The items of the sequence."""
    patterns: Patterns
    """The patterns that were matched."""
    log: Log
    """The data that was searched."""
    extent: float
    """The total length searched, excluding gaps: seconds if the data has times, or else rows."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as what was skipped."""

    SEQUENCE_FIELDS = ("occurrences", "patterns")

    def _get_item(self, key: int | str) -> Occurrences:
        return self.numbered(key) if isinstance(key, str) else self.occurrences[key]

    @property
    def entries(self) -> Entries:
        """Each pattern with its matches."""
        return list(zip(self.patterns, self.occurrences, strict=True))

    def numbered(self, key: int | str) -> Occurrences:
        """Return the occurrences of one pattern.

        Parameters
        ----------
        key : int or str
            The pattern's number or name.
        """
        return self.occurrences[self.patterns.index(self.patterns.numbered(key))]

    def to_dict(self) -> dict[str, Any]:
        return build_occurrence_columns(self.entries)

    def summary(self) -> formatting.TextTable:
        found_count = sum(1 for occurrences in self if len(occurrences))
        headline = f"{found_count} of {formatting.format_count(len(self), 'pattern')} found"
        headline += f", with {format_coverage(self.entries, self.extent)}" if found_count else ""
        return build_pattern_table(headline, self.entries, self.extent, self.notes)

    def plot(self) -> Figure:
        """Return a Plotly figure of the log with the occurrences in colour, and the first twelve patterns."""
        from recurra.report.pattern_figures import build_patterns_figure

        return build_patterns_figure(
            self.entries, self.log, {**self.patterns.units, **self.log.units}, self.notes
        )

    def save_report(self, path: FilePath) -> None:
        """Write the matches as an offline HTML report.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        from recurra.report.patterns_page import render_matches_page

        save_text(path, render_matches_page(self))


def build_shape_matches(occurrences: Occurrences, log: Log | LazyLog, *, normalize: bool) -> Matches:
    """Wrap the `occurrences` of a shape as the matches of a one-pattern catalogue, which can be saved."""
    if isinstance(log, LazyLog):
        extent, log = sum(log.sizes) * (occurrences.step or 1.0), occurrences.log or log.outline
    else:
        extent = Timeline.from_log(log, [occurrences]).series.extent
    sorted_occurrences = occurrences.select(np.lexsort((occurrences.intervals[:, 0], occurrences.recordings)))
    spread = np.zeros_like(occurrences.template)
    pattern = Pattern(
        **vars(sorted_occurrences),
        number=1,
        name="shape",
        score=0.0,
        spread=spread,
        channels=occurrences.columns,
        normalize=normalize,
    )
    return Matches(
        (occurrences,), Patterns((pattern,), "shape", {}, log.units, {}, extent, log=log), log, extent
    )


def build_extension_matches(original: Patterns, extended: Patterns, log: Log) -> Matches:
    """Return the occurrences that extending `original` by `log` added to each pattern, best fit first."""
    original_counts = {pattern.number: len(pattern) for pattern in original}
    added = (pattern[original_counts.get(pattern.number, 0) :] for pattern in extended)
    ranked = tuple(occurrences[np.argsort(-occurrences.fit, kind="stable")] for occurrences in added)
    new_numbers = [str(pattern.number) for pattern in extended if pattern.number >= original.next_number]
    note = f"{formatting.format_count(len(new_numbers), 'new pattern')}: {', '.join(new_numbers)}."
    notes = (*extended.notes, note if new_numbers else "No new pattern.")
    return Matches(ranked, extended, extended.log or log, extended.extent - original.extent, notes)
