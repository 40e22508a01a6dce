"""The report and figures of a comparison: Figures 11, 12 and 15 to 17 of the patterns paper."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.evaluation.comparison_result import SUMMARY_HEADER, Comparison, Setting, format_options
from recurra.methods.registry import METHODS
from recurra.report.page import render_template
from recurra.report.theme import FigureSpec, escape_label, get_color, to_plotly

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_FRACTION_RANGE = {"range": [-0.02, 1.02]}
_AXES: dict[str, FigureSpec] = {
    "overlap": {"title": {"text": "overlap"}, **_FRACTION_RANGE},
    "tpr": {"title": {"text": "true positive rate"}},
    "fdr": {"title": {"text": "false discovery rate"}, "rangemode": "tozero"},
    "seconds": {"title": {"text": "seconds"}, "type": "log", "dtick": "D2", "tickformat": "~g"},
}
_SWEEP_AXES = {"overlap": _AXES["overlap"], "seconds": {"title": {"text": "seconds"}, "rangemode": "tozero"}}
_MARKERS = ("circle", "square", "diamond", "triangle-up", "cross", "x")
_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 49))


def build_comparison_figure(comparison: Comparison) -> Figure:
    """Overlap against time, for a notebook."""
    return to_plotly(build_scatter_spec(comparison, "seconds", "overlap"))


def build_scatter_spec(comparison: Comparison, x: str, y: str) -> FigureSpec:
    """Figure 12: each method's runs, their mean, and an ellipse of one standard deviation."""
    data = []
    for method, setting in comparison.best.items():
        number, style = get_method_number(method), {"name": method, "legendgroup": method, "mode": "markers"}
        names = [f"series {trial.series}" for trial in setting.trials]
        runs = {"x": setting.get_values(x), "y": setting.get_values(y), "text": names, "opacity": 0.55}
        mean = {"x": [setting.compute_mean(x)], "y": [setting.compute_mean(y)], "text": ["mean"]}
        data += [
            style | _build_ellipse(setting, x, y, number) | {"showlegend": False},
            style | runs | {"marker": _build_marker(number, 6), "showlegend": False},
            style | mean | {"marker": _build_marker(number, 13) | {"line": {"color": "white", "width": 1.5}}},
        ]
    return _build_spec(data, _AXES[x], _AXES[y], height=400)


def _build_ellipse(setting: Setting, x: str, y: str, number: int) -> FigureSpec:
    if x == "seconds":  # On the logarithmic axis, the deviation is a factor.
        x_values = setting.compute_mean(x) * np.exp(np.log(setting.get_values(x)).std() * _CIRCLE.real)
    else:
        x_values = setting.compute_mean(x) + setting.compute_deviation(x) * _CIRCLE.real
    return {
        "x": x_values,
        "y": setting.compute_mean(y) + setting.compute_deviation(y) * _CIRCLE.imag,
        "mode": "lines",
        "line": {"width": 1, "color": get_color(number)},
        "fill": "toself",
        "fillcolor": get_color(number, 0.08),
        "hoverinfo": "skip",
    }


def build_per_series_spec(comparison: Comparison, measure: str) -> FigureSpec:
    """Figure 11: a measure on each series."""
    numbers = np.arange(1, len(comparison.sizes) + 1)
    data = [
        _build_line(method, get_method_number(method), numbers, setting.get_values(measure))
        for method, setting in comparison.best.items()
    ]
    return _build_spec(data, {"title": {"text": "series"}, "type": "category"}, _AXES[measure])


def build_sweep_specs(comparison: Comparison, method: str) -> list[dict[str, Any]]:
    """Figures 15 to 17: the option with most values is x, the next gives lines, the rest panels."""
    grid = comparison.grids[method]
    varied = sorted((name for name in grid if len(grid[name]) > 1), key=lambda name: len(grid[name]))
    panels: dict[str, dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for setting in comparison.settings:
        if varied and setting.method == method:
            panel = format_options({name: setting.options[name] for name in varied[:-2]})
            line = format_options({name: setting.options[name] for name in varied[-2:-1]})
            panels[panel][line or method].append(setting)
    return [
        {
            "method": method,
            "panel": panel,
            "figures": [_build_sweep_spec(lines, varied[-1], name) for name in _SWEEP_AXES],
        }
        for panel, lines in panels.items()
    ]


def _build_sweep_spec(lines: dict[str, list[Setting]], option: str, measure: str) -> FigureSpec:
    """The mean of a measure against an option, with bars of one standard deviation."""
    values = [setting.options[option] for setting in next(iter(lines.values()))]
    numeric = all(type(value) in (int, float) for value in values)
    order = np.argsort(values) if numeric else range(len(values))
    x_values = [values[index] if numeric else escape_label(values[index]) for index in order]
    data = []
    for number, (name, settings) in enumerate(lines.items(), 1):
        error_bars = {
            "array": [settings[index].compute_deviation(measure) for index in order],
            "thickness": 1,
            "width": 3,
        }
        line = _build_line(name, number, x_values, [settings[index].compute_mean(measure) for index in order])
        data.append(line | {"error_y": error_bars | {"visible": len(settings[0].trials) > 1}})
    ticks: FigureSpec = {"tickvals": x_values} if numeric else {"type": "category"}
    return _build_spec(data, {"title": {"text": escape_label(option)}} | ticks, _SWEEP_AXES[measure])


def get_method_number(method: str) -> int:
    """Return the number that gives `method` the same colour and marker in every figure."""
    return list(METHODS).index(method) + 1


def _build_marker(number: int, size: int) -> FigureSpec:
    return {"color": get_color(number), "symbol": _MARKERS[(number - 1) % len(_MARKERS)], "size": size}


def _build_line(name: str, number: int, x: Any, y: Any) -> FigureSpec:
    style = {"mode": "lines+markers", "marker": _build_marker(number, 8), "line": {"width": 1.5}}
    return {"name": escape_label(name), "x": x, "y": y, **style}


def _build_spec(
    data: list[FigureSpec], x_axis: FigureSpec, y_axis: FigureSpec, height: int = 320
) -> FigureSpec:
    y_axis = y_axis | {"hoverformat": ".3~g"}
    return {"data": data, "layout": {"xaxis": x_axis, "yaxis": y_axis, "height": height, "showlegend": True}}


def render_comparison_page(comparison: Comparison) -> str:
    """Render the report of `recurra compare`."""
    ranked = sorted(comparison.settings, key=lambda setting: -setting.compute_mean("overlap"))
    return render_template(
        "comparison.html",
        title="Comparison of methods",
        table=comparison.summary(),
        header=SUMMARY_HEADER,
        colors={method: get_color(get_method_number(method)) for method in comparison.best},
        quality=[
            build_scatter_spec(comparison, "seconds", "overlap"),
            build_scatter_spec(comparison, "fdr", "tpr"),
        ],
        spread=[
            build_per_series_spec(comparison, name)
            for name in ("overlap", "seconds")
            if len(comparison.sizes) > 1
        ],
        sweeps=[sweep for method in comparison.grids for sweep in build_sweep_specs(comparison, method)],
        settings=[setting.format_row() for setting in ranked] if len(ranked) > len(comparison.best) else [],
    )
