"""The colours and Plotly template of every figure, in a notebook or in a report.

A `FigureSpec` is a plain dict, `{"data": [...], "layout": {...}}`, which is far faster to build than
Plotly's objects; `to_plotly` converts it.
"""

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any

from recurra.descriptions import format_channel_name
from recurra.formatting import replace_control_characters

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FigureSpec = dict[str, Any]

TEXT_COLOR = "#1b2430"
MUTED_COLOR = "#5f6b7a"
FAINT_COLOR = "#aab3bf"
GRID_COLOR = "#edf0f4"
ALERT_COLOR = "#c8372d"
BAND_COLOR, BAND_FILL = "#0f9d6b", "rgba(15,157,107,0.25)"
PALETTE = (
    *("#2563eb", "#b85400", "#087a52", "#c92a62", "#7c4ddb", "#08758c"),
    *("#8a6508", "#8c564b", "#b01fc2", "#4a7709", "#1e3a8a", "#c81e1e"),
)
"""Each has a contrast of 4.5:1 or more on a page's backgrounds, since they also colour text."""

_AXIS = {
    "gridcolor": GRID_COLOR,
    "linecolor": FAINT_COLOR,
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 8, "font": {"size": 12}},
}
TEMPLATE = {
    "layout": {
        "font": {
            "family": "system-ui, Segoe UI, Roboto, Arial, sans-serif",
            "size": 12,
            "color": MUTED_COLOR,
        },
        "title": {"font": {"size": 15, "color": TEXT_COLOR}, "x": 0, "xref": "paper"},
        "colorway": PALETTE,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 56, "r": 16, "t": 32, "b": 44},
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "namelength": -1},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "xaxis": _AXIS | {"showline": True},
        "yaxis": _AXIS | {"ticklabelstandoff": 4},
    }
}


def get_color(number: int, opacity: float = 1.0) -> str:
    """Return the `rgba()` colour of the pattern or rule with this `number`, which counts from 1."""
    return with_opacity(PALETTE[(number - 1) % len(PALETTE)], opacity)


def with_opacity(hex_color: str, opacity: float) -> str:
    """Convert a `#rrggbb` colour to `rgba()`, with `opacity` from 0 to 1."""
    red, green, blue = bytes.fromhex(hex_color[1:])
    return f"rgba({red},{green},{blue},{opacity:.3g})"


def escape_label(text: object) -> str:
    """Escape users' text for a title, a legend or a hover template, where Plotly would parse markup.

    >>> escape_label("<b>%{x}")
    '&lt;b&gt;&#37;{x}'
    """
    return (
        escape(replace_control_characters(str(text)), quote=False).replace("%", "&#37;").replace("$", "&#36;")
    )


def format_channel_label(channel: str, units: Mapping[str, str]) -> str:
    """Return a channel's name with its unit, escaped for Plotly."""
    name = format_channel_name(channel)
    return escape_label(f"{name} ({units[channel]})" if units.get(channel) else name)


def to_plotly(figure: Any) -> Figure:
    """Convert a `FigureSpec` or a Plotly figure to the themed figure that a `plot` method returns."""
    from plotly.graph_objects import Figure

    themed = Figure(figure)
    themed.layout.template = TEMPLATE
    return themed
