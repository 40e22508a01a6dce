"""Figures of a log, and of the patterns and stretches in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.arrays import Ints, Mask, mark_covered
from recurra.data.recording import Log
from recurra.report import packing, theme
from recurra.report.packing import downsample_min_max
from recurra.report.panels import (
    Panel,
    Stack,
    arrange_in_rows,
    build_message_figure,
    choose_axis_unit,
    compose_figure,
)
from recurra.report.shapes import MAX_PLOT_CHANNELS, build_shape_plot
from recurra.results.occurrences import Occurrences, Stretches
from recurra.results.patterns import Entries, Pattern, sort_channels_by_prominence
from recurra.results.timeline import Timeline

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_PATTERNS = 12
_COLUMN_COUNT = 3
_OVERVIEW_POINTS = 40_000

Highlight = tuple[str, str, Stretches]
"""A name, a colour, and the stretches to draw in it."""


def build_log_figure(log: Log) -> Figure:
    """Plot the channels one above the other, with the recordings end to end."""
    max_channels, count = packing.MAX_LOG_CHANNELS, len(log.channels)
    title = f"The first {max_channels} of {count} channels" if count > max_channels else ""
    return theme.to_plotly(
        compose_figure(
            [[_build_overview_stack(Timeline.from_log(log), [], title, max_channels=max_channels)]]
        )
    )


def build_patterns_figure(
    entries: Entries, log: Log | None, units: Mapping[str, str], notes: Sequence[str]
) -> Figure:
    """Plot the log above a grid of patterns; without patterns, the title is the last of `notes`."""
    shown = entries[:_MAX_PATTERNS]
    patterns = [pattern for pattern, _ in shown]
    timeline = None if log is None else Timeline.from_log(log, patterns)
    rows = arrange_in_rows(
        [_build_shape_stack(pattern, occurrences, timeline, units) for pattern, occurrences in shown],
        _COLUMN_COUNT,
    )
    title = formatting.format_count(len(entries), "pattern")
    if len(shown) < len(entries):
        title = f"The first {len(shown)} of {title}"
    elif not entries:
        title = theme.escape_label(f"No patterns. {notes[-1] if notes else ''}")
    if timeline:
        highlights = [
            (pattern.label, theme.get_color(pattern.number), occurrences) for pattern, occurrences in shown
        ]
        rows.insert(0, [_build_overview_stack(timeline, highlights, title, patterns)])
    return theme.to_plotly(compose_figure(rows) if rows else build_message_figure(title))


def build_occurrences_figure(occurrences: Occurrences, log: Log | None) -> Figure:
    """Plot the log above the aligned occurrences of one shape."""
    timeline = None if log is None else Timeline.from_log(log, [occurrences])
    rows = [[_build_shape_stack(occurrences, occurrences, timeline, log.units if log else {})]]
    if timeline:
        patterns = [occurrences] if isinstance(occurrences, Pattern) else []
        color = theme.get_color(patterns[0].number if patterns else 1)
        rows.insert(
            0, [_build_overview_stack(timeline, [("occurrence", color, occurrences)], "In the log", patterns)]
        )
    return theme.to_plotly(compose_figure(rows))


def build_stretches_figure(stretches: Stretches, log: Log) -> Figure:
    """Plot `log` with `stretches` highlighted."""
    title = stretches.summary().headline
    return theme.to_plotly(
        compose_figure(
            [
                [
                    _build_overview_stack(
                        Timeline.from_log(log), [("stretch", theme.ALERT_COLOR, stretches)], title
                    )
                ]
            ]
        )
    )


def _build_shape_stack(
    reference: Occurrences, occurrences: Occurrences, timeline: Timeline | None, units: Mapping[str, str]
) -> Stack:
    shape = build_shape_plot(reference, occurrences, timeline, units, max_points=8_000)
    name = f"<b>{theme.escape_label(reference.label)}</b>: " if isinstance(reference, Pattern) else ""
    title = (
        name
        + formatting.format_count(len(occurrences), "occurrence")
        + (", rescaled" if shape.is_rescaled else "")
    )
    return replace(shape.stack, title=title)


def _build_overview_stack(
    timeline: Timeline,
    highlights: Sequence[Highlight],
    title: str,
    patterns: Sequence[Pattern] = (),
    max_channels: int = MAX_PLOT_CHANNELS,
) -> Stack:
    series, panels, x_title = timeline.series, [], ""
    mapped_highlights = [
        (name, color, timeline.map_to_grid(stretches)[1]) for name, color, stretches in highlights
    ]
    mapped_highlights.sort(
        key=lambda highlight: -np.ptp(highlight[2], axis=1).max(initial=0)
    )  # Long ones would hide short ones.
    channels = sort_channels_by_prominence(series.channels, patterns)[:max_channels]
    for channel in channels:
        column = series.channels.index(channel)
        values, stride = downsample_min_max(series.values[:, column], _OVERVIEW_POINTS // len(channels))
        samples = np.minimum(np.arange(len(values)) * stride, len(series) - 1)
        x, x_title = _compute_x_axis(timeline, samples)
        y = np.where(series.valid[samples], values, np.nan)
        line = {"type": "scatter", "mode": "lines"}
        log_style = {"color": theme.FAINT_COLOR if highlights else theme.get_color(1), "width": 1}
        traces = [line | {"x": x, "y": y, "name": "log", "line": log_style}]
        for name, color, maps in mapped_highlights:
            indices, breaks = _find_covered_indices(
                (maps[:, [0, -1]] / stride).round().astype(int), len(values)
            )
            style = {"name": theme.escape_label(name), "line": {"color": color, "width": 1.6}}
            traces.append(line | style | {"x": x[indices], "y": np.where(breaks, np.nan, y[indices])})
        panels.append(Panel(traces, theme.format_channel_label(channel, series.log.units)))
    return Stack(panels, x_title, title)


def _find_covered_indices(intervals: Ints, size: int) -> tuple[Ints, Mask]:
    """Return the indices in `intervals` (widened to 2) plus one after each run, and a mask of the latter.

    >>> _find_covered_indices(np.array([[1, 3], [2, 4], [7, 7]]), 12)
    (array([1, 2, 3, 4, 7, 8, 9]), array([False, False, False,  True, False, False,  True]))
    """
    inside = mark_covered(np.maximum(intervals, intervals[:, :1] + np.array([0, 2])), size)
    indices = np.flatnonzero(inside | np.r_[False, inside[:-1]])
    return indices, ~inside[indices]


def _compute_x_axis(timeline: Timeline, samples: Ints) -> tuple[Any, str]:
    """Return the x values of grid `samples` and the axis title; one recording keeps its rows or times."""
    series = timeline.series
    step = series.step or 1.0
    if len(series.log) > 1:
        unit, size = choose_axis_unit(len(series) * step, series.step is not None)
        return samples * step / size, f"{unit}, recordings end to end"
    _, timestamps = timeline.get_timestamps(samples)
    return timestamps, "row" if series.step is None else "time" if timestamps.dtype.kind == "M" else "seconds"
