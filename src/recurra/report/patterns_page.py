"""The page of `recurra discover`, `match` and `events`: a table of the patterns, the log, and their cards."""

from collections.abc import Mapping, Sequence

import numpy as np

from recurra import formatting
from recurra.catalogue import find_unmatched_stretches
from recurra.data.recording import Log
from recurra.methods.events.definition import read_definition
from recurra.report.cards import build_card
from recurra.report.explorer import build_explorer_data
from recurra.report.page import render_template
from recurra.report.summaries import summarize_patterns
from recurra.results import patterns as listing
from recurra.results.matches import Matches
from recurra.results.occurrences import Stretches
from recurra.results.patterns import Patterns
from recurra.results.timeline import Timeline

MAX_CARDS = 60
"""Further patterns have only their row in the table."""
_MAX_TOTAL_CARD_POINTS = 300_000
"""The number of points that all cards together may draw."""
_TARGETED_METHODS = ("events", "shape")
"""These find what the user specified, so the rest of the log is not listed as unmatched."""


def render_patterns_page(patterns: Patterns, source: str = "") -> str:
    """Render the report on discovered patterns. `source` names the data in the heading."""
    count = (
        formatting.format_count(len(patterns), "recurring pattern") if patterns else "No recurring pattern"
    )
    if definition := read_definition(patterns.settings):
        count = f"{formatting.format_count(sum(map(len, patterns)), 'event')} {definition.label}"
    return _render_page(count, source, patterns, patterns, patterns.remarks(), None)


def render_matches_page(matches: Matches, unmatched: Stretches | None = None, source: str = "") -> str:
    """Render the report on known patterns in new data, with the active stretches that match none of them."""
    found_count = sum(1 for occurrences in matches if len(occurrences))
    count = f"{found_count} of {formatting.format_count(len(matches), 'known pattern')} found"
    return _render_page(count, source, matches, matches.patterns, matches.notes, unmatched)


def _render_page(
    headline: str,
    source: str,
    result: Patterns | Matches,
    catalogue: Patterns,
    notes: Sequence[str],
    unmatched: Stretches | None,
) -> str:
    log, entries = result.log, result.entries
    timeline = None if log is None else Timeline.from_log(log, catalogue)
    units = {**catalogue.units, **(log.units if log else {})}
    summaries = summarize_patterns(
        [pattern for pattern, _ in entries],
        [occurrences.durations for _, occurrences in entries],
        units,
        has_times=any(occurrences.times is not None for _, occurrences in entries),
        extent=result.extent,
    )
    max_points = _MAX_TOTAL_CARD_POINTS // max(10, min(len(entries), MAX_CARDS))
    cards = [
        build_card(
            summary, occurrences, timeline, units=units, method=catalogue.method, max_points=max_points
        )
        for summary, (_, occurrences) in zip(summaries[:MAX_CARDS], entries, strict=False)
    ]
    limit_notes: list[str] = []
    explorer, unmatched_extent = None, result.extent
    if timeline:
        if unmatched is None and entries and catalogue.method not in _TARGETED_METHODS:
            templates = [(pattern.template, pattern.channels) for pattern in catalogue]
            series, matches = timeline.series, [occurrences for _, occurrences in entries]
            unmatched = find_unmatched_stretches(series, matches, templates, series.valid)
            unmatched_extent = series.extent
        explorer, limit_notes = build_explorer_data(
            timeline, entries, unmatched, highlights_unmatched=result is not catalogue
        )
    return render_template(
        "patterns.html",
        title=f"{headline} in {source}" if source else headline,
        log_description=_describe_log(log) if log else "",
        coverage=listing.format_coverage(entries, result.extent) if entries else "",
        summaries=summaries,
        explorer=explorer,
        cards=cards,
        unmatched=None if unmatched is None else _describe_unmatched(unmatched, unmatched_extent),
        notes=[*notes, *limit_notes],
        settings=_format_settings(catalogue),
    )


def _describe_unmatched(unmatched: Stretches, extent: float) -> str:
    """Return the count of `unmatched` and their fraction of `extent`; an empty text if there are none."""
    if not unmatched:
        return ""
    fraction = listing.format_fraction(float(unmatched.durations.sum()), extent)
    return f"{unmatched.summary().headline}, or {fraction} of {unmatched.span(extent)}"


def _describe_log(log: Log) -> str:
    if log.full_size_description:
        return log.full_size_description
    row_count = formatting.format_count(sum(map(len, log)), "row")
    description = f"{row_count} in {formatting.format_count(len(log), 'recording')}"
    ends = [
        recording.times[recording.clock.rows[[0, -1]]]
        for recording in log
        if recording.times is not None and len(recording.clock.rows)
    ]
    if ends and ends[0].dtype.kind == "M":
        first, last = np.datetime_as_string(np.sort(np.concatenate(ends))[[0, -1]], "D")
        description += f", on {first}" if first == last else f", from {first} to {last}"
    return description


def _format_settings(patterns: Patterns) -> Mapping[str, str]:
    formatted = {"method": patterns.method}
    if definition := read_definition(patterns.settings):
        return formatted | definition.format_arguments()
    step = patterns[0].step if patterns else None
    for name, value in patterns.settings.items():
        if name in ("min_length", "max_length") and isinstance(value, int):
            formatted[name] = (
                formatting.format_duration(value * step) if step else formatting.format_count(value, "sample")
            )
        elif isinstance(value, str | int | float):
            formatted[name] = formatting.format_number(value) if isinstance(value, float) else str(value)
    return formatted
