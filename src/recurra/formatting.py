"""Format numbers, durations, lists and small tables for terminals, notebooks and reports."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def replace_control_characters(text: str) -> str:
    """Replace control characters with spaces, so that `text` cannot inject line breaks or escape codes."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits; up to 1e9, larger values keep all their integer digits.

    >>> [format_number(value) for value in (0.012345, 12.345, 12345.6)]
    ['0.0123', '12.3', '12,346']
    """
    if not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def format_duration(seconds: float, digits: int = 2) -> str:
    """Format `seconds` in ms, s, min, h or days, according to its magnitude, to `digits` significant digits.

    >>> [format_duration(seconds) for seconds in (0.25, 42.0, 150.0, 223200.0)]
    ['250 ms', '42 s', '2.5 min', '62 h']
    """
    for unit, size, min_multiple in (("days", 86400, 4), ("h", 3600, 1.5), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= size * min_multiple:
            return f"{format_number(seconds / size, digits)} {unit}"
    return f"{format_number(seconds * 1000, digits)} ms"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format `count` with `noun`, or with `plural` (default: `noun` + "s") unless it is 1.

    >>> format_count(1, "pattern"), format_count(1200, "stretch", "stretches")
    ('1 pattern', '1,200 stretches')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


@dataclass(frozen=True)
class TextTable:
    """A headline and rows. `str` gives aligned text, and `to_html` markup with every cell escaped."""

    headline: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    """Floats are formatted by `format_number`, and other values by `str`."""
    notes: Sequence[str] = ()
    limit: int = 20
    """The maximum number of rows to show; the footer counts the others."""
    omitted_count: int = 0
    """The number of further rows that the caller did not include in `rows`."""

    def __str__(self) -> str:
        cells = self._format_cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        aligners = [str.rjust if is_numeric else str.ljust for is_numeric in self._find_numeric_columns()]
        lines = [
            "  ".join(align(cell, width) for cell, width, align in zip(row, widths, aligners, strict=True))
            for row in cells
        ]
        return "\n".join(
            replace_control_characters(line).rstrip()
            for line in (self.headline, *lines, *self._format_footer())
            if line
        )

    def to_html(self) -> str:
        """Return the table as HTML, for a notebook."""
        styles = [
            f' style="text-align:{"right" if is_numeric else "left"}"'
            for is_numeric in self._find_numeric_columns()
        ]
        lines = []
        for index, row in enumerate(self._format_cells()):
            tag = "td" if index else "th"
            cells = (f"<{tag}{style}>{escape(cell)}</{tag}>" for cell, style in zip(row, styles, strict=True))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        footer = "".join(f"<p>{escape(line)}</p>" for line in self._format_footer())
        return f"<p><b>{escape(self.headline)}</b></p><table>{''.join(lines)}</table>{footer}"

    def _format_cells(self) -> list[list[str]]:
        rows = [self.header, *self.rows[: self.limit]] if self.rows else []
        return [
            [
                format_number(cell) if isinstance(cell, float) else replace_control_characters(str(cell))
                for cell in row
            ]
            for row in rows
        ]

    def _find_numeric_columns(self) -> list[bool]:
        columns = zip(*self._format_cells()[1:], strict=True)
        return [all(re.match(r"[-+]?\d|-?$", cell) for cell in column) for column in columns]

    def _format_footer(self) -> list[str]:
        omitted_count = max(0, len(self.rows) - self.limit) + self.omitted_count
        return [*_format_remainder(omitted_count, "... "), *self.notes]


def format_list(names: Sequence[str], separator: str = ", ", max_count: int = 12) -> str:
    """Join the first `max_count` of `names` for a message, and count the others.

    >>> format_list(["a", "b", "c"], max_count=2)
    'a, b and 1 more'
    """
    return " ".join([separator.join(names[:max_count]), *_format_remainder(len(names) - max_count)])


def truncate_lines(lines: Sequence[str], max_count: int) -> list[str]:
    """Return the first `max_count` of `lines`, and a line that counts the others if there are any.

    >>> truncate_lines(["a", "b", "c"], 1)
    ['a', '... and 2 more']
    """
    return [*lines[:max_count], *_format_remainder(len(lines) - max_count, "... ")]


def _format_remainder(omitted_count: int, prefix: str = "") -> list[str]:
    return [f"{prefix}and {omitted_count:,} more"] if omitted_count > 0 else []
