"""The plot of one pattern: its occurrences, aligned in time, over its template."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.time_maps import compute_sample_positions
from recurra.report import theme
from recurra.report.panels import Panel, Stack, choose_axis_unit, round_for_display
from recurra.report.precision import choose_fit_decimals
from recurra.report.summaries import get_phase_bounds
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern
from recurra.results.timeline import Timeline

MAX_PLOT_CHANNELS = 4
MAX_CURVES = 40
MAX_CURVE_POINTS = 400


@dataclass(frozen=True)
class ShapePlot:
    """The plot, with the values that its caption needs."""

    stack: Stack
    curve_count: int
    """The number of occurrences that it shows."""
    is_rescaled: bool
    """Whether they were rescaled to the template's level and amplitude."""


def build_shape_plot(
    reference: Occurrences,
    occurrences: Occurrences,
    timeline: Timeline | None,
    units: Mapping[str, str],
    max_points: int = 30_000,
) -> ShapePlot:
    """Draw `occurrences` over the template of `reference`, with about `max_points` points at most.

    Where there are too many occurrences, those drawn span the range of fits from best to worst. They are
    shown as recorded, unless their levels or amplitudes differ so much that no shape would be seen.
    Each curve's `meta` is its occurrence's index, then the gain and shift that give the other view.
    """
    pattern = reference if isinstance(reference, Pattern) else None
    channels = list(pattern.channels if pattern else reference.columns)[:MAX_PLOT_CHANNELS]
    columns = [reference.columns.index(name) for name in channels]
    length = len(reference.template)
    point_count = min(length, MAX_CURVE_POINTS, max(60, max_points // (30 * len(channels))))
    max_curves = int(np.clip(max_points // (point_count * len(channels)), 2, MAX_CURVES))
    rows, values = _sample_aligned_occurrences(occurrences, timeline, channels, max_curves, point_count)

    template = resample_columns(reference.template[:, columns], point_count)
    gain = template.std(0) / np.where(values.std(1) > 0, values.std(1), np.inf)
    gain[gain == 0] = 1.0
    shift = template.mean(0) - gain * values.mean(1)
    is_rescaled = (pattern is None or pattern.normalize) and _should_rescale(values, template)
    if is_rescaled:
        values, gain, shift = values * gain[:, None] + shift[:, None], 1 / gain, -shift / gain

    step = reference.step or 1.0
    unit, unit_size = choose_axis_unit(length * step, reference.step is not None)
    line = {
        "type": "scatter",
        "mode": "lines",
        "x0": 0,
        "dx": (length - 1) * step / unit_size / (point_count - 1),
    }
    number, panels = pattern.number if pattern else 1, []
    curve_style = {
        "color": theme.get_color(number, float(np.clip(1.7 / np.sqrt(len(rows) or 1), 0, 0.7))),
        "width": 1.2,
    }
    labels = _format_hover_labels(occurrences, rows)
    for index, name in enumerate(channels):
        template_values = template[:, index]
        traces = [
            line
            | {
                "y": _round_curve(values[curve, :, index], template_values),
                "line": curve_style,
                "meta": [int(row), float(gain[curve, index]), float(shift[curve, index])],
                "hovertemplate": f"%{{y}}<br>{labels[curve]}<extra></extra>",
            }
            for curve, row in enumerate(rows)
        ]
        if pattern and not traces:
            spread = resample_columns(pattern.spread[:, columns], point_count)[:, index]
            band = line | {
                "line": {"width": 0},
                "hoverinfo": "skip",
                "fillcolor": theme.get_color(number, 0.25),
            }
            traces = [band | {"y": _round_curve(template_values - spread, template_values)}]
            traces += [
                band | {"y": _round_curve(template_values + spread, template_values), "fill": "tonexty"}
            ]
        template_style = {
            "line": {"color": theme.TEXT_COLOR, "width": 2.2},
            "hovertemplate": "%{y}<extra>template</extra>",
        }
        traces.append(
            line | template_style | {"y": _round_curve(template_values, template_values), "name": "template"}
        )
        panels.append(Panel(traces, theme.format_channel_label(name, units)))
    phases = get_phase_bounds(pattern) * (length - 1) * step / unit_size if pattern else np.empty((0, 2))
    return ShapePlot(Stack(panels, unit, bands=phases.tolist()), len(rows), is_rescaled)


def _format_hover_labels(occurrences: Occurrences, rows: Ints) -> list[str]:
    decimals = choose_fit_decimals(occurrences.fit)
    return [
        f"{theme.escape_label(item.recording)}, rows {item.start} to {item.stop}, fit {item.fit:.{decimals}f}"
        for item in occurrences.select(rows)
    ]


def _sample_aligned_occurrences(
    occurrences: Occurrences, timeline: Timeline | None, channels: list[str], count: int, point_count: int
) -> tuple[Ints, Floats]:
    if timeline is None or not set(channels) <= set(timeline.series.channels):
        return np.empty(0, int), np.empty((0, point_count, len(channels)))
    rows, maps = timeline.map_to_grid(occurrences)
    ranks = np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)
    selected = np.argsort(-occurrences.fit[rows], kind="stable")[ranks]
    columns = [timeline.series.channels.index(name) for name in channels]
    return rows[selected], timeline.read_aligned(maps[selected], point_count)[..., columns]


def resample_columns(table: Floats, point_count: int) -> Floats:
    """Return the columns of `table` at the centres of `point_count` equal parts of its length."""
    positions = compute_sample_positions(np.array([[0.0, len(table)]]), point_count)[0]
    return np.column_stack([np.interp(positions, np.arange(len(table)), column) for column in table.T])


def _should_rescale(values: Floats, template: Floats) -> bool:
    """Whether the curves of some channel span so much more than its template that this looks flat."""
    return bool(len(values) and (np.ptp(values, axis=(0, 1)) > 3 * np.ptp(template, axis=0)).any())


def _round_curve(values: Floats, template: Floats) -> list[float]:
    return round_for_display(values, min(np.ptp(values), np.ptp(template)) or np.abs(values).max() or 1.0)
