"""The figures of a trend: early against late occurrences, and all observations along the axis."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.report import theme
from recurra.report.panels import Panel, Stack, choose_axis_unit, compose_figure
from recurra.report.theme import FigureSpec
from recurra.report.trend_occurrences import compute_row_ids
from recurra.trends import sentences
from recurra.trends.axis import MAX_ELAPSED_DAYS
from recurra.trends.deviations import Deviations
from recurra.trends.measurements import Measurements
from recurra.trends.results import Trends
from recurra.trends.row import Trend
from recurra.trends.values import POOLED

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

EARLY, LATE = theme.PALETTE[:2]
_MAX_MARKER_COUNT = 1500
_MAX_CURVE_COUNT = 12
_PLOT_HEIGHT = 260
_MIN_GAP_FRACTION = 0.1
_AXIS_QUANTILES = (0.02, 0.98)


def build_trend_figure(trends: Trends, trend: Trend) -> Figure:
    """Return the figure for a notebook, under its headline."""
    spec = compose_figure([build_trend_stacks(trends, trend)])
    layout = spec["layout"]
    layout |= {
        "height": layout["height"] + 40,
        "margin": layout["margin"] | {"t": layout["margin"]["t"] + 40},
    }
    layout["title"] = {
        "text": theme.escape_label(sentences.format_headline(trend)),
        "y": 0.97,
        "yanchor": "top",
    }
    return theme.to_plotly(spec)


def build_trend_stacks(trends: Trends, trend: Trend) -> list[Stack]:
    """Return early against late occurrences, if there are both, and the values along the axis."""
    stacks = _build_comparison_stack(trends, choose_example(trends, trend)), _build_axis_stack(trends, trend)
    return [replace(stack, min_height=_PLOT_HEIGHT) for stack in stacks if stack]


def build_fleet_stacks(trends: Trends, response: str) -> list[Stack]:
    """Return each machine's gap to the fleet, in level and in slope, with its 95% interval."""
    comparisons, stacks = [each for each in trends.comparisons if each.response == response], []
    units = {
        "level": comparisons[0].unit,
        "slope": trends.context.layout.axis.format_slope_unit(comparisons[0].unit),
    }
    for part, unit in units.items():
        gaps = [getattr(each, f"{part}_gap") for each in comparisons]
        colors = [
            theme.ALERT_COLOR if getattr(each, f"{part}_differs") else theme.MUTED_COLOR
            for each in comparisons
        ]
        markers = {
            "type": "scatter",
            "mode": "markers",
            "x": [theme.escape_label(each.machine) for each in comparisons],
            "y": [gap.value for gap in gaps],
            "error_y": {"array": [gap.half_width for gap in gaps], "color": theme.FAINT_COLOR},
            "marker": {"size": 10, "color": colors},
            "name": "",
        }
        title = f"{part.capitalize()} of {theme.escape_label(response)}, minus the fleet's"
        y_axis = {"zeroline": True, "zerolinecolor": theme.MUTED_COLOR}
        panel = Panel([markers], theme.escape_label(unit), y_axis)
        stacks.append(Stack([panel], "machine", title, {"type": "category"}))
    return stacks


def _list_parts(trends: Trends, trend: Trend) -> list[Trend]:
    """Return the trends of single patterns that a pooled one is made of; or else the trend itself."""
    if trend.pattern != POOLED:
        return [trend]
    key = trend.response, trend.machine, trend.follows_response
    return [
        t
        for t in trends
        if (t.response, t.machine, t.follows_response) == key and t.pattern != POOLED and t.model
    ]


def choose_example(trends: Trends, trend: Trend) -> Trend:
    """Return the trend itself; or, since a pool has no shape, that of the pattern which shows it best."""
    parts = _list_parts(trends, trend) or [trend]
    if trend.changed:
        parts = [part for part in parts if part.changed and part.change * trend.change > 0] or parts
    return max(parts, key=lambda part: part.blocks * part.occurrences)


def _format_y_title(trend: Trend, *, swing: bool = False) -> str:
    name = f"swing of {trend.response}" if swing else trend.response
    return theme.format_channel_label(name, {name: trend.unit})


def _build_comparison_stack(trends: Trends, trend: Trend) -> Stack | None:
    deviations = trend.deviations
    if (
        deviations is None
        or trend.pattern == POOLED
        or not (deviations.is_early.any() and deviations.is_late.any())
    ):
        return None
    groups = [("early", deviations.is_early, EARLY), ("late", deviations.is_late, LATE)]
    legend = " against ".join(
        f'<span style="color:{color}"><b>{np.count_nonzero(mask):,} {name}</b></span>'
        for name, mask, color in groups
    )
    noun = "occurrences" if deviations.is_late.sum() > 1 else "occurrence"
    title = f"{legend} {noun} of {theme.escape_label(trend.label)}"
    if trend.measure not in ("mean", "swing"):
        boxes = [
            {"type": "box", "y": _decimate_items(deviations.adjusted[mask], _MAX_MARKER_COUNT), "name": name}
            | {"boxpoints": "all", "pointpos": 0, "jitter": 0.5, "marker": {"color": color, "size": 5}}
            for name, mask, color in groups
        ]
        return Stack([Panel(boxes, _format_y_title(trend))], "", title)
    measurements, curves = trends.context.measurements, _compute_adjusted_curves(trends, trend, deviations)
    length = float(np.median(measurements.occurrences.durations[deviations.indices]))
    unit, size = choose_axis_unit(length, measurements.step is not None)
    x = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1] * length / size
    traces = [
        _build_curves(x, _decimate_items(curves[mask], _MAX_CURVE_COUNT), color) for _, mask, color in groups
    ]
    traces += [
        _build_line(x, np.median(curves[mask], 0), color, 2.6) | {"name": name}
        for name, mask, color in groups
    ]
    return Stack([Panel(traces, _format_y_title(trend))], f"{unit} into the pattern", title)


def _compute_adjusted_curves(trends: Trends, trend: Trend, deviations: Deviations) -> Floats:
    """Return each occurrence's course at its adjusted mean. A flow is scaled, so that it stays above zero."""
    table, column = (
        trends.context.measurements.occurrences,
        trends.context.options.responses.index(trend.response),
    )
    means, adjusted = table.means[deviations.indices, column, None], deviations.adjusted[:, None]
    curves = table.curves[deviations.indices, column] + means
    if trend.measure != "mean":
        return curves
    return (
        curves * adjusted / means
        if trend.series.measure.is_relative and means.min() > 0
        else curves + adjusted - means
    )


def _build_axis_stack(trends: Trends, trend: Trend) -> Stack:
    axis, blocks = trend.axis, trend.adjusted_blocks
    traces, has_unusual = (
        _build_observation_traces(trends, trend, trend.deviations) if trend.deviations else ([], False)
    )
    title = theme.escape_label(trend.label[0].upper() + trend.label[1:])
    if trend.windows:
        title = (
            f"Where {theme.escape_label(trend.series.load_range)}"
            if trend.series.load_range
            else "The whole log"
        )
    title += ", at equal load" if trend.series.measure.depends_on_load else ""
    if blocks:
        sizes = (7 * np.sqrt(blocks.weights)).clip(3).round(1)
        traces.append(
            _build_markers(_to_plot_units(trend, blocks.positions), blocks.values, theme.TEXT_COLOR, sizes)
        )
    for model, color, dash in (
        (trend.raw_model if trend.has_raw_disagreement else None, theme.TEXT_COLOR, "dot"),
        (trend.model, theme.ALERT_COLOR if trend.changed else theme.MUTED_COLOR, "solid"),
    ):
        if model:
            knots = np.union1d(model.knots, trend.extent)
            values = np.array([trend.clip_value(value) for value in model.predict_values(knots).tolist()])
            for step, _ in model.steps:  # Nothing is known of the level within a long gap.
                if step.stop - step.start > _MIN_GAP_FRACTION * np.ptp(knots):
                    index = int(knots.searchsorted(step.midpoint))
                    knots, values = np.insert(knots, index, step.midpoint), np.insert(values, index, np.nan)
            name = "fit" if model is trend.model else "as measured"
            traces.append(_build_line(_to_plot_units(trend, knots), values, color, 2, dash) | {"name": name})
    title += " (dotted: as measured)" if trend.has_raw_disagreement else ""
    title += f' <span style="color:{theme.ALERT_COLOR}">(crosses are unusual)</span>' if has_unusual else ""
    x_title = f"time ({_choose_time_unit(trend)[0]})" if axis.scale != 1 else "" if axis.dated else axis.name
    x_title = theme.format_channel_label(x_title, trends.context.units) if x_title else ""
    y_axis = {"range": limits} if (limits := _compute_axis_limits(trend)) else {}
    y_title = _format_y_title(trend, swing=trend.measure == "swing")
    return Stack([Panel(traces, y_title, y_axis)], x_title, title)


def _build_observation_traces(
    trends: Trends, trend: Trend, deviations: Deviations
) -> tuple[list[FigureSpec], bool]:
    """Return the markers of the occurrences or the windows, and whether any is unusual."""
    is_unusual, traces = np.zeros(len(deviations.indices), bool), []
    for part in () if trend.windows else _list_parts(trends, trend):
        if part.deviations:
            is_unusual |= np.isin(deviations.indices, part.deviations.indices[part.deviations.is_unusual])
    is_between = ~deviations.is_early & ~deviations.is_late
    groups: list[tuple[Mask, str, str]] = [
        (mask & ~is_unusual, theme.with_opacity(color, 0.12 if trend.windows else 0.3), "circle")
        for mask, color in (
            (deviations.is_early, EARLY),
            (is_between, theme.MUTED_COLOR),
            (deviations.is_late, LATE),
        )
    ]
    for mask, color, symbol in (*groups, (is_unusual, theme.ALERT_COLOR, "x")):
        indices = _decimate_items(np.flatnonzero(mask), _MAX_MARKER_COUNT)
        trace = _build_markers(
            _to_plot_units(trend, deviations.positions[indices]), deviations.adjusted[indices], color, 5
        )
        trace["marker"]["symbol"] = symbol
        if not trend.windows:
            trace["text"] = [
                _describe_occurrence(trends.context.measurements, i) for i in deviations.indices[indices]
            ]
            trace["customdata"] = compute_row_ids(trends, trend, deviations.indices[indices]).tolist()
        traces.append(trace)
    return traces, bool(is_unusual.any())


def _compute_axis_limits(trend: Trend) -> list[float] | None:
    """Return a range for the values that leaves out the extremes of many, which would flatten the trend."""
    if trend.deviations is None or trend.adjusted_blocks is None or len(trend.deviations.adjusted) < 200:
        return None
    values = np.r_[np.quantile(trend.deviations.adjusted, _AXIS_QUANTILES), trend.adjusted_blocks.values]
    for model in filter(None, (trend.model, trend.raw_model)):
        values = np.r_[values, model.predict_values(model.knots)]
    margin = 0.15 * np.ptp(values)
    return [float(values.min() - margin), float(values.max() + margin)] if margin else None


def _choose_time_unit(trend: Trend) -> tuple[str, float]:
    """Return the unit in which the sentence gives plain seconds; those since 1970 stay seconds."""
    first, last = trend.extent
    return trend.axis.choose_time_unit(last - first if abs(last) < MAX_ELAPSED_DAYS else 0.0)


def _to_plot_units(trend: Trend, positions: Floats) -> Any:
    values = trend.axis.to_user_units(positions)
    return values / _choose_time_unit(trend)[1] if trend.axis.scale != 1 else values


def _describe_occurrence(measurements: Measurements, index: int) -> str:
    start, stop = measurements.occurrences.intervals[index]
    name = measurements.recording_names[measurements.occurrences.recording_indices[index]]
    return theme.escape_label(f"{name}, rows {start:,} to {stop:,}")


def _decimate_items(items: Any, max_count: int) -> Any:
    return items[:: max(1, -(-len(items) // max_count))]


def _build_markers(x: Any, y: Floats, color: str, size: float | Floats) -> FigureSpec:
    marker = {"color": color, "size": size, "opacity": 1, "line": {"width": 0}}
    return {"type": "scatter", "mode": "markers", "x": x, "y": y, "name": "", "marker": marker}


def _build_line(x: Any, y: Floats, color: str, width: float, dash: str = "solid") -> FigureSpec:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": x,
        "y": y,
        "line": {"color": color, "width": width, "dash": dash},
    }


def _build_curves(x: Floats, curves: Floats, color: str) -> FigureSpec:
    """Return several curves as one faint trace."""
    y = np.column_stack([curves, np.full(len(curves), np.nan)]).ravel()
    return _build_line(np.tile(np.r_[x, x[-1]], len(curves)), y, theme.with_opacity(color, 0.18), 1) | {
        "hoverinfo": "skip"
    }
