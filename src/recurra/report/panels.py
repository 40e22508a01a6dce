"""Arrange panels into one figure, and choose axis units and display precision."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from recurra.arrays import Floats
from recurra.report.theme import MUTED_COLOR, TEXT_COLOR, FigureSpec, with_opacity

_PANEL_GAP, _TITLE_HEIGHT, _AXIS_HEIGHT = 20, 30, 46  # Pixels.
_COLUMN_GAP = 0.07  # A fraction of the figure's width.
_ANCHOR_BOTTOM_LEFT = {"xanchor": "left", "yanchor": "bottom"}
_MAX_AXIS_TITLE_LENGTH = 24  # Characters that fit along the y axis of a single panel.


@dataclass(frozen=True)
class Panel:
    """Traces that share a y axis."""

    traces: list[FigureSpec]
    title: str
    y_axis: FigureSpec = field(default_factory=dict)
    """Further attributes of the Plotly axis."""


@dataclass(frozen=True)
class Stack:
    """Panels one above the other, on one x axis."""

    panels: Sequence[Panel]
    x_title: str
    title: str = ""
    """Markup that is valid in both Plotly and HTML, with users' text escaped by `theme.escape_label`."""
    x_axis: FigureSpec = field(default_factory=dict)
    """Further attributes of the Plotly axis."""
    bands: Sequence[Sequence[float]] = ()
    """Ranges of x to shade and number."""
    min_height: int = 190

    @property
    def height(self) -> int:
        """Pixels, without the title and the axis."""
        return max(self.min_height, 100 * len(self.panels))

    @property
    def has_panel_headings(self) -> bool:
        """Whether the panels' titles are drawn above them, because they do not fit along the y axes."""
        return len(self.panels) > 1 or len(self.panels[0].title) > _MAX_AXIS_TITLE_LENGTH


def compose_figure(rows: Sequence[Sequence[Stack | None]]) -> FigureSpec:
    """Build a figure with the stacks of each row side by side; None leaves a cell empty."""
    stacks = [[stack for stack in row if stack] for row in rows]
    heading_height = _TITLE_HEIGHT if any(stack.title for row in stacks for stack in row) else 0
    heading_height += _PANEL_GAP if any(stack.has_panel_headings for row in stacks for stack in row) else 0
    heights = [max(stack.height for stack in row) for row in stacks]
    plot_height = sum(heights) + (len(rows) - 1) * (heading_height + _AXIS_HEIGHT + _PANEL_GAP)
    margin = {"l": 60, "r": 12, "t": heading_height or 10, "b": _AXIS_HEIGHT}
    layout: FigureSpec = {
        "height": plot_height + margin["t"] + _AXIS_HEIGHT,
        "margin": margin,
        "showlegend": False,
    }
    data: list[FigureSpec] = []
    shapes: list[FigureSpec] = []
    annotations, top, axis_count = [], 1.0, 0
    for row, height in zip(rows, heights, strict=True):
        width = (1 + _COLUMN_GAP) / len(row)
        for column, stack in enumerate(row):
            if stack is None:
                continue
            left, panel_fraction = column * width, (height + _PANEL_GAP) / len(stack.panels) / plot_height
            axis_ids = [
                str(axis + 1) if axis else "" for axis in range(axis_count, axis_count + len(stack.panels))
            ]
            layout[f"xaxis{axis_ids[0]}"] = {
                "domain": [left, min(1.0, left + width - _COLUMN_GAP)],
                "anchor": f"y{axis_ids[-1]}",
                "title": {"text": stack.x_title},
            } | stack.x_axis
            shapes += _build_bands(stack, f"x{axis_ids[0]}", top - height / plot_height, top)
            for index, (panel, axis) in enumerate(zip(stack.panels, axis_ids, strict=True)):
                upper = top - index * panel_fraction
                layout[f"yaxis{axis}"] = {
                    "domain": [max(0.0, upper - panel_fraction + _PANEL_GAP / plot_height), upper],
                    "anchor": f"x{axis_ids[0]}",
                    "title": {"text": "" if stack.has_panel_headings else panel.title},
                } | panel.y_axis
                if stack.has_panel_headings:
                    annotations.append(
                        _build_annotation(panel.title, left, upper)
                        | _ANCHOR_BOTTOM_LEFT
                        | {"font": {"size": 12}}
                    )
                data += [trace | {"xaxis": f"x{axis_ids[0]}", "yaxis": f"y{axis}"} for trace in panel.traces]
            if stack.title:
                annotations.append(
                    _build_annotation(stack.title, left, top)
                    | _ANCHOR_BOTTOM_LEFT
                    | {"yshift": _PANEL_GAP * stack.has_panel_headings}
                )
            axis_count += len(axis_ids)
        top -= (height + heading_height + _AXIS_HEIGHT + _PANEL_GAP) / plot_height
    return {"data": data, "layout": layout | {"annotations": annotations, "shapes": shapes}}


def compose_stack(stack: Stack) -> FigureSpec:
    """Build the figure of one `stack` without its title, which a page sets as a caption that can wrap."""
    return compose_figure([[replace(stack, title="")]])


def _build_bands(stack: Stack, x_axis_id: str, bottom: float, top: float) -> list[FigureSpec]:
    """Build the shapes of `stack.bands`, between two fractions of the figure's height."""
    return [
        {"type": "rect", "layer": "below", "xref": x_axis_id, "yref": "paper"}
        | {"x0": start, "x1": stop, "y0": max(0.0, bottom), "y1": top, "line": {"width": 0}}
        | {"fillcolor": with_opacity(MUTED_COLOR, 0.12 if number % 2 else 0.05)}
        | {"label": {"text": f"<b>{number}</b>", "textposition": "top center", "font": {"color": TEXT_COLOR}}}
        for number, (start, stop) in enumerate(stack.bands, 1)
    ]


def arrange_in_rows(stacks: Sequence[Stack], column_count: int) -> list[list[Stack | None]]:
    """Split `stacks` into rows of up to `column_count` for `compose_figure`, padding the last with None."""
    column_count = min(column_count, len(stacks)) or 1
    padded = [*stacks, *[None] * (-len(stacks) % column_count)]
    return [padded[start : start + column_count] for start in range(0, len(padded), column_count)]


def build_message_figure(text: str) -> FigureSpec:
    """Build a figure that shows only `text`, for a result that has nothing to draw."""
    hidden, annotation = {"visible": False}, _build_annotation(text, 0.5, 0.5)
    return {
        "data": [],
        "layout": {"xaxis": hidden, "yaxis": hidden, "height": 160, "annotations": [annotation]},
    }


def _build_annotation(text: str, x: float, y: float) -> FigureSpec:
    """Build a text annotation at (`x`, `y`), in fractions of the figure."""
    font = {"size": 13, "color": TEXT_COLOR}
    return {"text": text, "x": x, "y": y, "xref": "paper", "yref": "paper", "showarrow": False, "font": font}


def choose_axis_unit(length: float, has_times: bool) -> tuple[str, float]:
    """Return the name and size of the unit for an axis of `length` seconds, or rows if not `has_times`."""
    if not has_times:
        return "samples", 1.0
    units = (("days", 86400.0), ("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0))
    return next(
        ((name, size) for name, size in units if length >= (3 * size if size > 1 else 1)),
        ("milliseconds", 0.001),
    )


def round_for_display(values: Floats, value_range: float | np.floating) -> list[float]:
    """Round `values` to about 1% of `value_range` or finer, since digits are most of a report's size.

    >>> round_for_display(np.array([1.23456, 30.0]), 30)
    [1.2, 30.0]
    """
    return np.round(values, min(300, 2 - int(np.floor(np.log10(value_range / 2))))).tolist()
