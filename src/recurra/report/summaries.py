"""What a pattern is, for any page that names it: a thumbnail, a description, and its phases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats
from recurra.descriptions import describe_shape
from recurra.measurement import compute_phase_bounds
from recurra.report.packing import downsample_min_max
from recurra.report.precision import format_durations
from recurra.results.patterns import Pattern, format_fraction

_THUMBNAIL_POINT_COUNT = 200
_MAX_THUMBNAIL_CHANNELS = 2


@dataclass(frozen=True)
class PatternSummary:
    """One row of the table of patterns."""

    pattern: Pattern
    description: str
    polylines: list[str]
    """For each of the first channels, the SVG points of its template in a square of side 100."""
    phase_bounds: Floats
    count: int
    duration: str
    """The median; "-" without occurrences."""
    coverage: str | None
    """None if the page does not know the extent of the log."""


def summarize_patterns(
    patterns: Sequence[Pattern],
    durations: Sequence[Floats],
    units: Mapping[str, str],
    *,
    has_times: bool,
    extent: float | None = None,
) -> list[PatternSummary]:
    """Summarise each pattern. `durations` of its occurrences and `extent` are in seconds, or else rows."""
    medians = [0.0 if np.isnan(each).all() else float(np.nanmedian(each)) for each in durations]
    texts = format_durations(medians, has_times=has_times)
    return [
        PatternSummary(
            pattern,
            describe_template(pattern, units, duration=median if has_times and median else None),
            [_build_polyline(curve) for curve in get_template(pattern).T[:_MAX_THUMBNAIL_CHANNELS]],
            get_phase_bounds(pattern),
            len(each),
            text if median else "-",
            None if extent is None else format_fraction(float(each.sum()), extent),
        )
        for pattern, each, median, text in zip(patterns, durations, medians, texts, strict=True)
    ]


def get_template(pattern: Pattern) -> Floats:
    """Return the (length, len(pattern.channels)) template in the channels in which `pattern` occurs."""
    return pattern.template[:, [pattern.columns.index(name) for name in pattern.channels]]


def get_phase_bounds(pattern: Pattern) -> Floats:
    """Return the (phase_count, 2) fractions of the template; no rows unless it has several phases."""
    bounds = compute_phase_bounds(pattern)
    return bounds if len(bounds) > 1 else bounds[:0]


def describe_template(
    pattern: Pattern,
    units: Mapping[str, str],
    bounds: Sequence[float] = (0.0, 1.0),
    duration: float | None = None,
) -> str:
    """Describe the part of the template between two fractions of its length."""
    template = get_template(pattern)
    start, stop = int(bounds[0] * len(template)), int(np.ceil(bounds[1] * len(template)))
    return describe_shape(
        template[start:stop], pattern.channels, units, duration=duration, ranges=np.ptp(template, axis=0)
    )


def _build_polyline(curve: Floats) -> str:
    values, _ = downsample_min_max(curve, _THUMBNAIL_POINT_COUNT)
    heights = (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)
    points = zip(np.linspace(0, 100, len(values)), 95 - 90 * heights, strict=True)
    return " ".join(f"{x:.3g},{y:.3g}" for x, y in points)
