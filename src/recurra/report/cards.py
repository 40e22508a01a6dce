"""The card of one pattern: its statistics, its phases, and its occurrences over its template."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recurra import formatting
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.events.definition import read_definition
from recurra.methods.registry import get_score_label
from recurra.report import theme
from recurra.report.precision import choose_fit_decimals, format_durations
from recurra.report.shapes import ShapePlot, build_shape_plot
from recurra.report.summaries import PatternSummary, describe_template
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern
from recurra.results.timeline import Timeline


@dataclass(frozen=True)
class Card:
    """The content of one pattern's card."""

    summary: PatternSummary
    statistics: dict[str, tuple[str, str]]
    """For each heading, the formatted value and a remark."""
    phases: list[tuple[str, str]]
    """The description and the median duration of each."""
    shape: ShapePlot
    method_figure: theme.FigureSpec | None
    """A method-specific figure, or None."""


def build_card(
    summary: PatternSummary,
    occurrences: Occurrences,
    timeline: Timeline | None,
    *,
    units: Mapping[str, str],
    method: str,
    max_points: int,
) -> Card:
    """Build the card of `occurrences`, with about `max_points` points at most in its plot."""
    pattern = summary.pattern
    phases = [
        (
            describe_template(pattern, units, bounds),
            occurrences.span(float(np.median(np.diff(interpolate_maps(occurrences.maps, bounds)))))
            if len(occurrences)
            else "",
        )
        for bounds in summary.phase_bounds
    ]
    return Card(
        summary,
        _format_statistics(summary, occurrences, method),
        phases,
        build_shape_plot(pattern, occurrences, timeline, units, max_points),
        _build_method_figure(pattern),
    )


def _format_statistics(
    summary: PatternSummary, occurrences: Occurrences, method: str
) -> dict[str, tuple[str, str]]:
    if not len(occurrences):
        return {"Occurrences": ("0", "not found in this data")}
    pattern, durations, fits = summary.pattern, occurrences.durations, occurrences.fit
    recording_count = formatting.format_count(len(np.unique(occurrences.recordings)), "recording")
    min_duration, median_duration, max_duration = format_durations(
        np.quantile(durations, [0, 0.5, 1]).tolist(), has_times=occurrences.times is not None
    )
    decimals = choose_fit_decimals(fits)
    statistics = {
        "Occurrences": (f"{len(occurrences):,}", f"in {recording_count}"),
        "Duration": (
            median_duration,
            "each" if min_duration == max_duration else f"{min_duration} to {max_duration}",
        ),
        "Coverage": (summary.coverage or "", occurrences.span(float(durations.sum()))),
        "Fit": (f"{np.median(fits):.{decimals}f}", f"worst {fits.min():.{decimals}f}"),
    }
    if occurrences is pattern and read_definition(pattern.details) is None:
        heading, unit = get_score_label(method)
        if pattern.details.get("loose"):
            unit = "nats, a loose pattern"
        statistics[heading] = (formatting.format_number(pattern.score), unit)
    return statistics


def _build_method_figure(pattern: Pattern) -> theme.FigureSpec | None:
    if "filter" not in pattern.details:
        return None
    from recurra.report.autoencoder_figures import build_filter_spec

    return build_filter_spec(pattern)
