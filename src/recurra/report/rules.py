"""The figures and HTML pages of rules, of their firings, and of the study of measures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from recurra.arrays import Floats
from recurra.formatting import format_count
from recurra.kernels.normalization import normalize_columns
from recurra.report import theme
from recurra.report.page import render_template
from recurra.report.panels import (
    Panel,
    Stack,
    arrange_in_rows,
    build_message_figure,
    choose_axis_unit,
    compose_figure,
    round_for_display,
)
from recurra.report.theme import FigureSpec
from recurra.rules.results import RuleResult, RuleResults
from recurra.rules.rule import CYCLE_REMARK, Rule, Rules, describe_sides, format_window

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from recurra.rules.study import RuleStudy


ANTECEDENT_COLOR, CONSEQUENT_COLOR = theme.PALETTE[0], theme.PALETTE[2]
_MAX_CHANNELS = 3
_MAX_RULES = 6
_MAX_POINTS = 200
_MAX_CARDS = 20
_MAX_ROWS = 200
_STUDY_AXES: dict[str, tuple[str, FigureSpec]] = {
    "samples": ("samples", {"type": "log", "dtick": "D2", "tickformat": "~s"}),
    "entropy": ("permutation entropy", {"range": [-0.03, 1.03]}),
}


def build_rules_figure(rules: Rules, results: RuleResults | None) -> Figure:
    """Draw the first rules, two to a row, and with `results` the windows that they matched."""
    if not rules:
        return theme.to_plotly(build_message_figure(theme.escape_label(" ".join(rules.notes) or "No rules.")))
    stacks = [
        _build_shapes_stack(rule, results[index] if results else None, f"Rule {rule.number}")
        for index, rule in enumerate(rules[:_MAX_RULES])
    ]
    return theme.to_plotly(compose_figure(arrange_in_rows(stacks, 2)))


def build_study_figure(study: RuleStudy) -> Figure:
    """Draw Q against the sample count of the data sets, and against their permutation entropy."""
    return theme.to_plotly(build_study_spec(study, list(_STUDY_AXES)))


def build_shapes_spec(result: RuleResult) -> FigureSpec:
    """Draw the antecedent, median pause and consequent, over the windows that each firing matched."""
    return compose_figure([[_build_shapes_stack(result.rule, result)]])


def build_firings_spec(result: RuleResult) -> FigureSpec:
    """Draw the data around each firing, in the channels' units, with a slider that selects a firing."""
    rule, shown = result.rule, result.shown
    unit, scale = _choose_axis(rule)
    offsets = _sample_offsets(
        -max(len(rule.antecedent), rule.horizon // 4), rule.horizon + _get_drawn_length(rule)
    )
    panels, trace_firings = [], []
    for channel in _select_channels(rule):
        traces = []
        for index in shown:
            values = _read_channel(result, index, offsets, channel)
            color = CONSEQUENT_COLOR if result.came_true[index] else theme.ALERT_COLOR
            color = color if result.judged[index] else theme.MUTED_COLOR
            traces.append(
                _build_line_trace(
                    offsets * scale,
                    values,
                    theme.with_opacity(color, 0.6),
                    1.2,
                    _format_firing_label(result, index),
                )
            )
        panels.append(Panel(traces, theme.format_channel_label(channel, result.log.units)))
        trace_firings += list(shown)
    figure = compose_figure([[Stack(panels, f"{unit} after the firing")]])
    slider_options = [("all", [True] * len(trace_firings))] + [
        (str(i + 1), [bool(firing == i) for firing in trace_firings]) for i in shown
    ]
    steps = [
        {"label": name, "method": "restyle", "args": [{"visible": visibility}]}
        for name, visibility in slider_options
    ]
    layout = figure["layout"]
    layout["sliders"] = [{"steps": steps, "currentvalue": {"prefix": "Firing: "}, "pad": {"t": 40}}]
    line = {"color": theme.TEXT_COLOR, "width": 1, "dash": "dot"}
    height = {"y0": 0, "y1": 1, "yref": "paper"}
    lead_range = {
        "x0": rule.min_lead * scale,
        "x1": rule.horizon * scale,
        "line": {"width": 0},
        "layer": "below",
    }
    layout["shapes"] = [
        {"type": "line", "x0": 0, "x1": 0, "line": line} | height,
        {"type": "rect", "fillcolor": theme.with_opacity(theme.MUTED_COLOR, 0.1)} | lead_range | height,
    ]
    layout["height"], layout["margin"]["b"] = layout["height"] + 80, layout["margin"]["b"] + 80
    return figure


def build_study_spec(study: RuleStudy, fields: list[str]) -> FigureSpec:
    """Draw Q against each of `fields`, which are keys of `_STUDY_AXES`, side by side."""
    stacks = []
    for field in fields:
        title, x_axis = _STUDY_AXES[field]
        traces = []
        for number, measure in enumerate(study.measures, 1):
            runs = [run for run in study.runs if run.measure == measure and np.isfinite(run.q)]
            marker = {"color": theme.get_color(number, 0.8), "size": 9, "symbol": number - 1}
            trace: FigureSpec = {
                "x": [getattr(run, field) for run in runs],
                "y": [run.q for run in runs],
                "marker": marker,
            }
            trace |= {"name": measure, "legendgroup": measure, "showlegend": field == fields[0]}
            traces.append(trace | {"mode": "markers", "text": [theme.escape_label(run.data) for run in runs]})
        stacks.append(Stack([Panel(traces, "Q")], title, x_axis=x_axis))
    figure = compose_figure([stacks])
    figure["layout"] |= {"showlegend": True, "height": 380}
    figure["layout"]["margin"]["t"] = 40
    return figure


def _build_shapes_stack(rule: Rule, result: RuleResult | None, title: str = "") -> Stack:
    unit, scale = _choose_axis(rule)
    pause = result.lead_time if result and np.isfinite(result.lead_time) else rule.pause
    sides = (
        ("antecedent", rule.antecedent, rule.antecedent_channels, -len(rule.antecedent), ANTECEDENT_COLOR),
        ("consequent", rule.consequent, rule.consequent_channels, pause, CONSEQUENT_COLOR),
    )
    panels = []
    for channel in _select_channels(rule):
        traces, ends = [], {}
        for name, shape, channels, start, color in sides:
            if channel not in channels:
                continue
            offsets = _sample_offsets(0, len(shape) if name == "antecedent" else _get_drawn_length(rule))
            x = (start + offsets) * scale
            for label, window in _iterate_matched_windows(result, name, offsets, channel) if result else ():
                traces.append(
                    _build_line_trace(x, window, theme.with_opacity(theme.FAINT_COLOR, 0.45), 1, label)
                )
            curve = np.interp(offsets, np.arange(len(shape)), shape[:, channels.index(channel)])
            shape_values = _scale_curve(rule, curve)
            traces.append(
                _build_line_trace(
                    x, shape_values, color, 3, "target" if rule.target and name == "consequent" else name
                )
            )
            ends[name] = shape_values[-1 if name == "antecedent" else 0]
        heights = np.array([ends.get(name, next(iter(ends.values()))) for name, *_ in sides])
        pause_trace = _build_line_trace(
            np.array([-1, pause]) * scale, heights, theme.MUTED_COLOR, 2, f"lead time: {rule.span(pause)}"
        )
        pause_trace["line"]["dash"] = "dot"
        y_title = f"{theme.escape_label(channel)} (z-score)" if len(rule.columns) > 1 else "z-score"
        y_title = theme.format_channel_label(channel, rule.units) if rule.scales else y_title
        panels.append(Panel([*traces, pause_trace], y_title))
    return Stack(panels, f"{unit} after the firing", title)


def _iterate_matched_windows(
    result: RuleResult, side: str, offsets: Floats, channel: str
) -> Iterator[tuple[str, Floats]]:
    """Yield each firing's label, and the window that matched `side` of the rule."""
    for index in result.shown:
        start = result.leads[index] if side == "consequent" else -len(result.rule.antecedent)
        if np.isfinite(start):
            values = _read_channel(result, index, start + offsets, channel)
            yield _format_firing_label(result, index), _scale_curve(result.rule, values)


def _scale_curve(rule: Rule, values: Floats) -> Floats:
    """Return (length,) `values` as `rule` compares them: unchanged, or as z-scores."""
    return values if rule.scales else normalize_columns(values[:, None])[:, 0]


def _get_drawn_length(rule: Rule) -> int:
    """Return how many samples of the consequent to draw. A long target would dwarf the antecedent."""
    length = len(rule.consequent)
    return min(length, max(len(rule.antecedent), rule.horizon)) if rule.target else length


def _select_channels(rule: Rule) -> list[str]:
    """Return the channels to draw. The first of each side has priority, so that both sides are drawn."""
    first = (rule.antecedent_channels[0], rule.consequent_channels[0])
    channels = dict.fromkeys((*first, *rule.consequent_channels, *rule.antecedent_channels))
    return list(channels)[:_MAX_CHANNELS]


def _choose_axis(rule: Rule) -> tuple[str, float]:
    """Return the unit of the x axis, and the length of one sample in that unit."""
    step = rule.step or 1.0
    unit, size = choose_axis_unit((rule.horizon + _get_drawn_length(rule)) * step, rule.step is not None)
    return unit, step / size


def _sample_offsets(start: int, stop: int) -> Floats:
    return np.linspace(start, stop - 1, min(_MAX_POINTS, stop - start))


def _read_channel(result: RuleResult, index: int, offsets: Floats, channel: str) -> Floats:
    """Return the values of `channel` at `offsets`, in samples, from the firing `index`."""
    log, rule = result.log, result.rule
    recording = next(candidate for candidate in log if str(candidate.name) == str(result.recordings[index]))
    step = 1.0 if recording.times is None else rule.step or recording.clock.step
    name = log.columns[rule.find([channel], log.columns)[0]]
    return recording.interpolate_channels(result.positions[index] + offsets * step, [name])[:, 0]


def _format_firing_label(result: RuleResult, index: int) -> str:
    prefix = f"{result.recordings[index]}, " if len(result.log) > 1 else ""
    return theme.escape_label(f"firing {index + 1}: {prefix}row {result.firings[index]:,}")


def _build_line_trace(x: Floats, y: Floats, color: str, width: float, name: str) -> FigureSpec:
    """Return a trace over evenly spaced `x`, with `y` rounded to the precision that its range needs."""
    finite_values = y[np.isfinite(y)]
    y_values = round_for_display(y, (np.ptp(finite_values) if len(finite_values) else 0) / 5 or 1e-3)
    trace = {"x0": float(x[0]), "dx": float(x[1] - x[0]), "y": y_values, "mode": "lines"}
    return trace | {"line": {"color": color, "width": width}, "name": name, "hoverinfo": "name+x+y"}


def render_rules_page(results: RuleResults, *, unseen: bool = True) -> str:
    """Render each rule with its firings. Unless the data is `unseen`, warn of optimistic results."""
    return render_template(
        "rules.html",
        title=format_count(len(results), "rule") if results else "No rules",
        results=results,
        unseen=unseen,
        build_shapes_spec=build_shapes_spec,
        build_firings_spec=build_firings_spec,
        describe_sides=describe_sides,
        format_window=format_window,
        cycle_remark=CYCLE_REMARK,
        antecedent_color=ANTECEDENT_COLOR,
        consequent_color=CONSEQUENT_COLOR,
        max_cards=_MAX_CARDS,
        max_rows=_MAX_ROWS,
    )


def render_study_page(study: RuleStudy) -> str:
    """Render the table of Q, its plots, and the significance tests."""
    figures = [build_study_spec(study, [field]) for field in _STUDY_AXES]
    return render_template(
        "rule_study.html", title="Does the distance measure matter?", study=study, figures=figures
    )
