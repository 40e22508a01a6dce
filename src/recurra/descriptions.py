"""Describe a shape in words, from its values in real units."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from recurra.arrays import Floats
from recurra.formatting import format_count, format_duration

# Fractions of a curve's range, or of its length.
_MIN_MOVE_HEIGHT = 0.15
_MAX_HOLD_HEIGHT = 0.03
_MIN_HOLD_LENGTH = 0.18
_MAX_MOVE_COUNT = 4
"""A curve with more rises and falls is described by its range and its peak count."""


def describe_shape(
    values: Floats,
    channels: Sequence[str],
    units: Mapping[str, str] | None = None,
    *,
    duration: float | None = None,
    max_channels: int = 2,
    ranges: Floats | None = None,
) -> str:
    """Describe the course of each channel of a shape.

    Parameters
    ----------
    values : (length, channel_count) float
        The shape in the channels' units. Values that are not finite are ignored.
    channels : sequence of str
        The name of each column, most important first.
    units : mapping, optional
        The unit of each channel that has one.
    duration : float, optional
        The shape's duration in seconds. If it is None, the text gives none.
    max_channels : int
        The number of channels to describe. Channels that vary have priority; the others are counted.
    ranges : (channel_count,) float, optional
        If the shape is a part of a longer one, the ranges of that. A channel that varies little beside its
        range is described as constant.

    Returns
    -------
    str
        Plain text without a final full stop, which a page must escape.

    Examples
    --------
    >>> describe_shape(np.linspace(0, 52, 27)[:, None], ["speed"], {"speed": "km/h"}, duration=13)
    'speed rises from 0 to 52 km/h in 13 s'
    """
    curves = [column[np.isfinite(column)] for column in np.asarray(values, float).T]
    scales = np.zeros(len(channels)) if ranges is None else ranges
    is_constant = list(map(_is_constant, curves, scales, strict=True))
    columns = sorted(range(len(channels)), key=is_constant.__getitem__)[:max_channels]
    text = "; ".join(
        f"{format_channel_name(channels[column])} "
        + describe_curve(curves[column], (units or {}).get(channels[column], ""), scales[column])
        for column in columns
    )
    if duration is not None:
        text += f"{',' if ', ' in text or len(columns) > 1 else ''} in {format_duration(duration)}"
    if omitted_count := len(channels) - len(columns):
        text += f" (and {format_count(omitted_count, 'more channel')})"
    return text


def describe_curve(values: Floats, unit: str = "", scale: float = 0.0) -> str:
    """Describe the rises, falls and holds of (length,) finite `values`, as a predicate without a subject.

    `scale` is the range of a longer curve that `values` are a part of, or 0.

    >>> describe_curve(np.interp(range(30), [0, 20, 29], [40, 120, 60]), "km/h")
    'rises from 40 to 120 km/h, then falls to 60'
    """
    suffix = f" {unit}" if unit else ""
    if not len(values):
        return "has no values"
    if _is_constant(values, scale):
        level = float(np.median(values))
        return f"stays at {_format_level(level, scale or abs(level) / 1e4 or 1.0)}{suffix}"
    height = float(np.ptp(values))
    indices = _find_turning_points(values, _MIN_MOVE_HEIGHT * height)
    levels = values[indices]
    is_rise = np.diff(levels) > 0
    if len(is_rise) > _MAX_MOVE_COUNT:
        low, high = (_format_level(level, height) for level in np.sort(levels)[[0, -1]].tolist())
        peak_count = int(np.count_nonzero(is_rise[:-1]))
        return f"varies between {low} and {high}{suffix} with {format_count(peak_count, 'peak')}"

    holds = _find_holds(values, indices, _MAX_HOLD_HEIGHT * height)
    first, *targets = (_format_level(level, height) for level in levels.tolist())
    clauses = [f"holds at {first}{suffix}"] if holds[0] else []
    for target, rises, is_held in zip(targets, is_rise, holds[1:], strict=True):
        verb = "rises" if rises else "falls"
        clauses.append(f"{verb} to {target}" if clauses else f"{verb} from {first} to {target}{suffix}")
        clauses += ["holds"] * is_held
    return ", then ".join(filter(None, (", ".join(clauses[:-1]), clauses[-1])))


def format_channel_name(channel: str) -> str:
    """Return the name of `channel` for a sentence; the columns of a plain array have only a number."""
    return f"channel {channel}" if channel.isdigit() else channel


def _is_constant(values: Floats, scale: float) -> bool:
    return not len(values) or bool(
        np.ptp(values) <= max(_MAX_HOLD_HEIGHT * scale, 1e-12 * np.abs(values).max())
    )


def _find_turning_points(values: Floats, min_height: float) -> list[int]:
    """Return the indices of alternating minima and maxima that differ by more than `min_height`."""
    samples = values.tolist()
    indices: list[int] = []
    lowest = highest = direction = 0
    for index, value in enumerate(samples):
        lowest = index if value < samples[lowest] else lowest
        highest = index if value > samples[highest] else highest
        if direction <= 0 and value - samples[lowest] > min_height:
            indices.append(lowest)
            direction, highest = 1, index
        elif direction >= 0 and samples[highest] - value > min_height:
            indices.append(highest)
            direction, lowest = -1, index
    return [*indices, highest if direction > 0 else lowest]


def _find_holds(values: Floats, indices: list[int], tolerance: float) -> list[bool]:
    """Return for each turning point whether the curve stays within `tolerance` of it for long."""
    bounds = [0, *indices, len(values)]
    min_count = max(3, _MIN_HOLD_LENGTH * len(values))
    return [
        bool(np.count_nonzero(np.abs(values[start:stop] - values[index]) <= tolerance) >= min_count)
        for start, index, stop in zip(bounds, indices, bounds[2:], strict=False)
    ]


def _format_level(level: float, height: float) -> str:
    """Format `level` with the decimals that give two significant digits of `height`."""
    decimals = max(0, 1 - math.floor(math.log10(height)))
    return f"{round(level, decimals) + 0.0:,.14g}"
