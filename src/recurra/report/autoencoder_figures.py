"""The figure of an autoencoder's filter: its weights, and its response to an excerpt of the data."""

import numpy as np

from recurra.arrays import Floats
from recurra.report.theme import (
    ALERT_COLOR,
    FAINT_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    FigureSpec,
    escape_label,
    get_color,
)
from recurra.results.patterns import Pattern

_LEFT_DOMAIN, _RIGHT_DOMAIN = (0.0, 0.27), (0.33, 1.0)
_ROW_DOMAINS = ((0.72, 0.94), (0.37, 0.59), (0.02, 0.24))


def build_filter_spec(pattern: Pattern) -> FigureSpec | None:
    """Draw a pattern's filters, and beside them an excerpt's image, latent peaks and output.

    These are Figures 2 and 3 of Noering et al. A pattern that did not come from a filter gives None.
    """
    pictures = pattern.details.get("pictures")
    if not pictures:
        return None
    color, column_width = get_color(pattern.number), pictures["decimation"] * (pattern.step or 1.0)
    unit = "s" if pattern.step else "samples"
    figure: FigureSpec = {
        "data": [],
        "layout": {
            "height": 330 + 90 * min(len(pictures["channels"]) - 1, 4),
            "margin": {"l": 8, "r": 16, "t": 8, "b": 24},
            "showlegend": False,
            "annotations": [],
            "shapes": [],
        },
    }

    def draw_image(
        title: str, x_domain: tuple[float, float], row: int, image: Floats, high_color: str = color
    ) -> FigureSpec:
        axes = _add_panel(figure, title, x_domain, row, len(image) * column_width, unit)
        _add_heatmap(figure, axes, image, column_width, high_color)
        if x_domain is _LEFT_DOMAIN and len(pictures["channels"]) > 1:
            _label_channels(figure, axes, pictures["channels"], pictures["bins"])
        return axes

    decoder = np.array(pictures["decoder"])
    draw_image("Encoder filter", _LEFT_DOMAIN, 0, np.array(pictures["encoder"]))
    axes = draw_image("Decoder filter", _LEFT_DOMAIN, 1, decoder)
    _draw_interval_box(figure, axes, np.multiply(pictures["support"], column_width), color)
    if pictures["refitted"]:
        draw_image("Refitted filter", _LEFT_DOMAIN, 2, np.array(pictures["refitted"]))

    column_width *= pictures["stretch"]  # The excerpt is drawn at the time scale of its best occurrence.
    image = 100 * (np.array(pictures["input"])[..., None] == np.arange(decoder.shape[1])).any(1)
    axes = draw_image("Input: an excerpt, with its occurrences", _RIGHT_DOMAIN, 0, image, TEXT_COLOR)
    for interval in pictures["occurrences"]:
        _draw_interval_box(figure, axes, np.multiply(interval, column_width), color)
    columns, heights = np.reshape(pictures["latent"], (-1, 2)).T
    axes = _add_panel(
        figure, "Latent peaks: where the filter starts", _RIGHT_DOMAIN, 1, len(image) * column_width, unit
    )
    bars = {"x": ((columns + 0.5) * column_width).tolist(), "y": heights.tolist(), "width": column_width}
    figure["data"].append(
        {"type": "bar", "marker": {"color": color}, "hovertemplate": "%{y:.3g}<extra></extra>"} | bars | axes
    )
    output = np.zeros(image.shape)
    for column, height in zip(columns.astype(int), heights, strict=True):
        output[column : column + len(decoder)] += height * decoder
    draw_image(
        "Output of this filter", _RIGHT_DOMAIN, 2, np.rint(100 * output.clip(0) / max(output.max(), 1e-30))
    )
    return figure


def _add_panel(
    figure: FigureSpec, title: str, x_domain: tuple[float, float], row: int, extent: float, unit: str
) -> FigureSpec:
    """Add a pair of axes under a title, and return the keys that put a trace on them."""
    layout = figure["layout"]
    number = len(layout["annotations"]) + 1
    suffix = str(number) if number > 1 else ""
    axis_style = {
        "showgrid": False,
        "showline": True,
        "mirror": True,
        "linecolor": FAINT_COLOR,
        "fixedrange": True,
    }
    axis_style |= {"tickfont": {"size": 10}, "tickangle": 0}
    x = {
        "domain": x_domain,
        "anchor": f"y{suffix}",
        "range": [0, extent],
        "nticks": 4 if x_domain is _LEFT_DOMAIN else 6,
    }
    layout[f"xaxis{suffix}"] = axis_style | x | {"ticksuffix": f" {unit}", "showticksuffix": "last"}
    layout[f"yaxis{suffix}"] = axis_style | {
        "domain": _ROW_DOMAINS[row],
        "anchor": f"x{suffix}",
        "tickvals": [],
    }
    position = {"x": x_domain[0], "y": _ROW_DOMAINS[row][1], "xref": "paper", "yref": "paper"}
    style = {
        "xanchor": "left",
        "yanchor": "bottom",
        "showarrow": False,
        "font": {"size": 11, "color": MUTED_COLOR},
    }
    layout["annotations"].append({"text": title} | position | style)
    return {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}


def _add_heatmap(
    figure: FigureSpec, axes: FigureSpec, image: Floats, column_width: float, high_color: str
) -> None:
    """Draw an image in per cent, low bins at the bottom, with its channels one above the other."""
    figure["data"].append(
        {
            "type": "heatmap",
            "z": image.T.astype(int).tolist(),
            "x0": column_width / 2,
            "dx": column_width,
            "zmin": -100,
            "zmax": 100,
            "colorscale": [[0, ALERT_COLOR], [0.5, "white"], [1, high_color]],
            "showscale": False,
            "hovertemplate": "%{z}% of the strongest<extra></extra>",
        }
        | axes
    )


def _label_channels(figure: FigureSpec, axes: FigureSpec, channels: list[str], bins: int) -> None:
    figure["layout"][axes["yaxis"].replace("y", "yaxis")] |= {
        "tickvals": [bins * (index + 0.5) for index in range(len(channels))],
        "ticktext": [escape_label(name if len(name) <= 12 else f"{name[:11]}…") for name in channels],
    }


def _draw_interval_box(figure: FigureSpec, axes: FigureSpec, interval: Floats, color: str) -> None:
    position = {"xref": axes["xaxis"], "yref": f"{axes['yaxis']} domain", "y0": 0, "y1": 1}
    bounds = {"x0": float(interval[0]), "x1": float(interval[1])}
    figure["layout"]["shapes"].append(
        {"type": "rect", "line": {"color": color, "width": 1.5}} | position | bounds
    )
