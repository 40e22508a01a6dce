"""Render a report: one HTML file that needs no network.

A page is a template in `templates/` that extends `page.html`. All its output is escaped.
`{{ plot(figure) }}` inserts a figure, which is drawn when it scrolls into view. `components.html` has the
macros that pages share. Every table sorts, and every link within the page is an entry of the history.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from recurra import __version__, formatting
from recurra.report import theme
from recurra.report.panels import compose_stack


def render_template(template: str, /, **context: Any) -> str:
    """Render `template` with `context`, which must include a `title`."""
    page = _get_environment().get_template(template).render(**context)
    return page.encode(errors="replace").decode()  # A file's name may hold bytes that are not text.


def to_script_json(value: Any) -> Markup:
    """Serialise `value`, arrays and times included, to JSON that is safe inside a `<script>` element."""
    from plotly.io.json import to_json_plotly

    return Markup(to_json_plotly(value, engine="json").replace("<", "\\u003c"))


def render_plot(figure: theme.FigureSpec) -> Markup:
    """Return the HTML element of `figure`. Users' text in it must be escaped by `theme.escape_label`."""
    content, height = to_script_json(figure), figure["layout"]["height"]
    element = '<div class="plot" style="height:{}px"><script type="application/json">{}</script></div>'
    return Markup(element).format(height, content)


def _read_asset(package: str, *parts: str) -> Markup:
    return Markup(files(package).joinpath(*parts).read_text(encoding="utf-8"))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("recurra.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "to_script_json": to_script_json,
        "format_number": formatting.format_number,
        "format_duration": formatting.format_duration,
        "format_count": formatting.format_count,
    }
    environment.globals |= {
        "plot": render_plot,
        "compose_stack": compose_stack,
        "theme": theme,
        "version": __version__,
        "asset": lambda name: _read_asset("recurra.report", "templates", name),
        "plotly_js": lambda: _read_asset("plotly", "package_data", "plotly.min.js"),
    }
    return environment
