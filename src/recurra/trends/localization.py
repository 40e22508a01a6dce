"""Find where a change lies: in which phase of the pattern, or at which position in its template."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recurra import formatting
from recurra.arrays import Floats, Ints
from recurra.measurement import compute_phase_bounds, find_phase
from recurra.trends.measurements import CURVE_POINT_COUNT
from recurra.trends.measures import TrendContext
from recurra.trends.options import DURATION
from recurra.trends.series import TrendSeries
from recurra.trends.statistics.models import TrendModel
from recurra.trends.statistics.observations import Observations

_MIN_CHANGE_FRACTION = 0.5
_MIN_EXCESS = 0.25
"""A part holds a change if it has over half of it, and this much more than its fraction of the pattern."""
_MIN_GROUP_SIZE = 3
_MIN_Z_SCORE = 3.0


@dataclass(frozen=True)
class Location:
    """Where most of a change lies."""

    description: str
    """Such as "from 10 s to 20 s of pattern 1"."""
    phase: int | None = None
    """The number of the phase, from 1."""


def locate_change(
    context: TrendContext, series: TrendSeries, observations: Observations, model: TrendModel
) -> Location | None:
    """Return where the change that `model` describes is concentrated; None if it is spread evenly."""
    fitted = model.predict_values(observations.positions)
    third = np.ptp(fitted) / 3
    is_low, is_high = fitted < fitted.min() + third, fitted > fitted.max() - third
    if series.uses_windows or series.measure.kind not in ("mean", "swing", DURATION):
        return None
    # A pooled change is located in the pattern that was seen most often on both sides of it.
    pattern_indices = context.measurements.occurrences.pattern_indices[observations.indices]
    counts = np.minimum(
        *(np.bincount(pattern_indices[mask], minlength=len(context.patterns)) for mask in (is_low, is_high))
    )
    if counts.max() < _MIN_GROUP_SIZE:
        return None
    is_chosen = pattern_indices == counts.argmax()
    low, high = (observations.indices[mask & is_chosen] for mask in (is_low, is_high))
    return _locate_in_pattern(context, series, low, high)


def _locate_in_pattern(context: TrendContext, series: TrendSeries, low: Ints, high: Ints) -> Location | None:
    """Compare the occurrences at `low` and at `high`, of one pattern, along its template."""
    table, kind = context.measurements.occurrences, series.measure.kind
    pattern = context.patterns[int(table.pattern_indices[low[0]])]

    def compute_profiles(indices: Ints) -> Floats:
        if kind == DURATION:
            return table.part_durations[indices]
        column = context.options.responses.index(series.measure.name)
        curves = table.curves[indices, column].astype(float)
        return curves**2 if kind == "swing" else curves + table.means[indices, column, None]

    before, after = compute_profiles(low), compute_profiles(high)
    differences = np.median(after, axis=0) - np.median(before, axis=0)
    if (total := differences.sum()) <= 0:
        return None
    grid = np.linspace(0, 1, CURVE_POINT_COUNT + 1)
    bounds = grid[np.column_stack(np.triu_indices(len(grid), 1))]
    fractions = np.diff(np.interp(bounds, grid, np.r_[0, differences.cumsum()] / total))[:, 0]
    excesses = fractions - np.diff(bounds)[:, 0]
    best = int(excesses.argmax())
    if fractions[best] < _MIN_CHANGE_FRACTION or excesses[best] < _MIN_EXCESS:
        return None
    is_inside = (bounds[best, 0] <= grid[:-1]) & (grid[:-1] < bounds[best, 1])
    if not _is_significant([profiles @ (is_inside - is_inside.mean()) for profiles in (before, after)]):
        return None
    elapsed = np.r_[0, np.median(table.part_durations[np.r_[low, high]], axis=0).cumsum()]
    times = np.interp(bounds[best], grid, elapsed)
    start, stop = (_format_elapsed(time, elapsed[-1], context.measurements.step) for time in times)
    if phase := find_phase(compute_phase_bounds(pattern), *bounds[best]):
        return Location(f"in phase {phase} of {pattern.label}, from {start} to {stop}", phase)
    return Location(f"from {start} to {stop} of {pattern.label}")


def _format_elapsed(time: float, duration: float, step: float | None) -> str:
    if step is None:
        return f"row {time:,.0f}"
    return (
        formatting.format_duration(round(time) if duration >= 20 else time)
        if time >= duration / 100
        else "the start"
    )


def _is_significant(samples: Sequence[Floats]) -> bool:
    """Return whether the mean of the second sample clearly exceeds that of the first."""
    error = np.sqrt(sum(sample.var(ddof=1) / len(sample) for sample in samples))
    return bool(samples[1].mean() - samples[0].mean() > _MIN_Z_SCORE * error)
