"""The figures of `Anomalies`: the scores through the log, and anomalies over the healthy band."""

from typing import TYPE_CHECKING

import numpy as np

from recurra.anomalies.results import Anomalies, build_records, get_feature
from recurra.arrays import Floats, Ints, group_indices
from recurra.outliers.profiles import POINT_COUNT, TIMING
from recurra.report import theme
from recurra.report.inspector import Reference
from recurra.report.panels import (
    Panel,
    Stack,
    arrange_in_rows,
    build_message_figure,
    choose_axis_unit,
    compose_figure,
)
from recurra.results.patterns import Pattern

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_PLOTTED_COUNT = 6
_MAX_MARKER_COUNT = 5000
_MAX_LINEAR_SCORE = 100
_FRACTIONS = (np.arange(POINT_COUNT) + 0.5) / POINT_COUNT


def build_anomalies_figure(anomalies: Anomalies) -> Figure:
    """Return the figure of `Anomalies.plot`."""
    if not len(anomalies):
        return theme.to_plotly(build_message_figure(anomalies.headline))
    rows = select_examples(group_anomalies(anomalies), _MAX_PLOTTED_COUNT)
    stacks = [
        build_band_stack(
            anomalies, row, f"rows {record['start']:,} to {record['stop']:,}: {record['difference']}"
        )
        for row, record in zip(rows.tolist(), build_records(anomalies, rows), strict=True)
    ]
    return theme.to_plotly(compose_figure([[build_score_stack(anomalies)], *arrange_in_rows(stacks, 2)]))


def group_anomalies(anomalies: Anomalies) -> list[Ints]:
    """Return the ranked rows of the anomalies of each pattern, channel and direction, worst group first."""
    rows = anomalies.ranking[: anomalies.anomalous.sum()]
    groups: dict[tuple[int, int, bool], list[int]] = {}
    for row in rows.tolist():
        key = anomalies.table.pattern_indices[row], get_feature(anomalies, row).channel_index
        groups.setdefault((*key, anomalies.scores.is_high[row]), []).append(row)
    return [np.array(group) for group in groups.values()]


def select_examples(groups: list[Ints], max_count: int) -> Ints:
    """Return up to `max_count` rows: the worst of each group, then the second worst of each, and so on."""
    rows = np.concatenate([np.empty(0, np.int64), *groups])
    ranks = np.concatenate([np.empty(0), *(np.arange(len(group)) for group in groups)])
    return rows[np.argsort(ranks, kind="stable")[:max_count]]


def build_score_stack(anomalies: Anomalies) -> Stack:
    """Draw each interval's score against its date, or its row in the recordings laid end to end."""
    table, scores = anomalies.table, anomalies.scores.scores
    if table.times is not None and table.times.dtype.kind == "M":
        positions, x_title = np.datetime_as_string(table.times[:, 0], "s"), ""
    else:
        lengths = np.zeros(len(anomalies.recording_names), np.int64)
        np.maximum.at(lengths, table.recording_indices, table.intervals[:, 1])
        positions = (lengths.cumsum() - lengths)[table.recording_indices] + table.intervals[:, 0]
        x_title = "row" if len(lengths) == 1 else "row, with the recordings end to end"
    traces = []
    for is_anomalous, rows in group_indices(anomalies.anomalous.astype(np.int64)):
        rows = rows[:: -(-len(rows) // _MAX_MARKER_COUNT)]
        color = theme.ALERT_COLOR if is_anomalous else theme.with_opacity(theme.BAND_COLOR, 0.5)
        traces.append(
            {
                "x": positions[rows].tolist(),
                "y": scores[rows].clip(1).round(1).tolist(),
                "customdata": rows.tolist(),
                "mode": "markers",
                "marker": {"color": color, "size": 5},
                "hovertemplate": "%{x}<br>score %{y}<extra></extra>",
            }
        )
    max_score = np.nanmax(scores, initial=1)
    y_axis: theme.FigureSpec = {"rangemode": "tozero"}
    if max_score > _MAX_LINEAR_SCORE:
        y_axis = {"type": "log", "dtick": 1}
    return Stack([Panel(traces, "score", y_axis)], x_title)


def choose_channel_index(anomalies: Anomalies, row: int) -> int:
    """Return the channel in which `row` deviates most; for a duration, the first of its pattern."""
    baseline, channel_index = anomalies.baseline, get_feature(anomalies, row).channel_index
    if channel_index != TIMING:
        return channel_index
    pattern = baseline.patterns[int(anomalies.table.model_indices[row])]
    return next((index for index, name in enumerate(baseline.channels) if name in pattern.channels), 0)


def build_reference(anomalies: Anomalies, pattern_index: int, channel_index: int) -> Reference:
    """Return the healthy band of one pattern in one channel."""
    baseline = anomalies.baseline
    pattern = baseline.patterns[pattern_index]
    unit, scale = _choose_axis(pattern)
    return Reference(
        _FRACTIONS * len(pattern.template) * scale,
        baseline.models[pattern_index].band[:, channel_index],
        unit,
        theme.format_channel_label(baseline.channels[channel_index], baseline.units),
    )


def compute_curve_axis(anomalies: Anomalies, row: int) -> Floats:
    """Return the x of a row's curve: its own time if its timing deviates most, since alignment hides that."""
    pattern = anomalies.baseline.patterns[int(anomalies.table.model_indices[row])]
    elapsed = np.array([0, len(pattern.template)])
    if get_feature(anomalies, row).channel_index == TIMING:
        elapsed = np.r_[0, anomalies.table.durations[row].cumsum()]
    return np.interp(_FRACTIONS, np.linspace(0, 1, len(elapsed)), elapsed) * _choose_axis(pattern)[1]


def _choose_axis(pattern: Pattern) -> tuple[str, float]:
    """Return the unit of the x axis, and the length of one sample in that unit."""
    step = pattern.step or 1.0
    unit, size = choose_axis_unit(len(pattern.template) * step, pattern.step is not None)
    return unit, step / size


def build_band_stack(anomalies: Anomalies, row: int, title: str = "") -> Stack:
    """Draw one interval over the healthy band in the channel that deviates most, and its difference below."""
    feature, channel_index = get_feature(anomalies, row), choose_channel_index(anomalies, row)
    reference = build_reference(anomalies, int(anomalies.table.model_indices[row]), channel_index)
    x, band, curve = reference.x, reference.band, anomalies.table.curves[row, channel_index]
    is_marked = (
        (feature.start < _FRACTIONS) & (feature.stop > _FRACTIONS) & (feature.stop - feature.start < 1)
    )
    traces = _build_band_traces(x, band, compute_curve_axis(anomalies, row), curve, is_marked)
    panels = [Panel(traces, reference.y_title)]
    if feature.channel_index != TIMING:
        traces = _build_band_traces(x, band - band[1], x, curve - band[1], is_marked)
        panels.append(Panel(traces, "minus the healthy median"))
    return Stack(panels, reference.x_title, theme.escape_label(title))


def _build_band_traces(
    x: Floats, band: Floats, curve_x: Floats, curve: Floats, is_marked: np.ndarray
) -> list[theme.FigureSpec]:
    def build_line(x: Floats, y: Floats, name: str, color: str, width: float) -> theme.FigureSpec:
        x_values, y_values = ([float(f"{value:.{digits}g}") for value in v] for v, digits in ((x, 4), (y, 7)))
        return {
            "x": x_values,
            "y": y_values,
            "name": name,
            "mode": "lines",
            "line": {"color": color, "width": width},
        }

    fill = {"fill": "tonexty", "fillcolor": theme.BAND_FILL}
    markers = {"mode": "markers", "marker": {"color": theme.ALERT_COLOR, "size": 6}}
    return [
        build_line(x, band[0], "healthy, 2.5%", theme.BAND_COLOR, 0),
        build_line(x, band[2], "healthy, 97.5%", theme.BAND_COLOR, 0) | fill,
        build_line(x, band[1], "healthy median", theme.BAND_COLOR, 1),
        build_line(curve_x, curve, "anomaly", theme.ALERT_COLOR, 1.8),
        build_line(curve_x[is_marked], curve[is_marked], "largest deviation", theme.ALERT_COLOR, 0) | markers,
    ]
