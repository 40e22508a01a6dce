"""The quantities that get a trend.

To add one, yield a `Measure` from `list_response_measures` or `list_pattern_measures`; if its values are not
yet measured, add a column to `OccurrenceTable`, or a statistic to `recurra.features`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.measurement import get_load_channels
from recurra.results.patterns import Pattern, Patterns
from recurra.trends.layout import BlockLayout, Coordinates
from recurra.trends.measurements import IntervalTable, Measurements
from recurra.trends.options import DURATION, TrendOptions

RESPONSE_KINDS = ("mean", "swing", "feature")
"""The kinds of measure that follow a response; all others describe the pattern itself."""
_DEGREES = ("°c", "°f", "c", "f", "℃", "℉", "degc", "degf", "deg c", "deg f", "celsius", "fahrenheit")
"""Units whose zero is arbitrary, so that a percentage means nothing."""
_MAX_OPPOSITE_SIGN_FRACTION = 0.01
_MIN_CYCLIC_COVERAGE = 0.75
_DURATION_RESOLUTION = 0.3
"""In samples: the standard deviation of rounding to whole ones."""


@dataclass(frozen=True, eq=False)
class TrendContext:
    """The measurements, with what was asked about them."""

    measurements: Measurements
    layout: BlockLayout
    patterns: Patterns
    options: TrendOptions
    units: Mapping[str, str]

    @cached_property
    def usable_occurrences(self) -> Mask:
        """Those that pass `where`, and have a position and the values to adjust for."""
        return self._find_usable_rows(self.measurements.occurrences, self.layout.occurrences)

    @cached_property
    def usable_windows(self) -> Mask:
        return self._find_usable_rows(self.measurements.windows, self.layout.windows)

    @cached_property
    def is_cyclic(self) -> bool:
        """Whether the occurrences fill most of the log, as the cycles of a test rig do."""
        covered = self.measurements.occurrences.durations.sum()
        return bool(covered >= _MIN_CYCLIC_COVERAGE * self.measurements.windows.extents.sum())

    def get_means(self, table: IntervalTable, channels: Sequence[str]) -> Floats:
        """Return the (len(table), len(channels)) means of some of `TrendOptions.channels`."""
        return table.means[:, [self.options.channels.index(name) for name in channels]]

    def get_load_columns(self, pattern: Pattern, response: str | None = None) -> list[int]:
        """Return the indices of the searched channels that are the load of `pattern` for `response`."""
        channels = get_load_channels(pattern, self.options.responses)
        return [pattern.columns.index(name) for name in channels if name != response]

    def _find_usable_rows(self, table: IntervalTable, coordinates: Coordinates) -> Mask:
        is_usable = np.isfinite(coordinates.positions) & np.isfinite(
            self.get_means(table, self.options.adjust)
        ).all(1)
        for expression in self.options.where:
            means = self.get_means(table, expression.channels).T
            is_usable &= expression.evaluate_rows(dict(zip(expression.channels, means, strict=True)))
        return is_usable


@dataclass(frozen=True, eq=False)
class Measure:
    """A quantity with a value in each occurrence."""

    name: str
    """The `response` of its rows."""
    kind: str
    """The `measure` of its rows."""
    unit: str
    values: Floats
    """One for each row of the `OccurrenceTable`; NaN where it is missing."""
    is_relative: bool = True
    """Whether it has a true zero, so that patterns are pooled by scaling and a change has a percentage."""
    depends_on_load: bool = False
    resolution: float = 0.0


def list_response_measures(context: TrendContext) -> Iterator[Measure]:
    """Yield the measures that are followed in each pattern, and pooled over all."""
    occurrences, options = context.measurements.occurrences, context.options
    for index, name in enumerate(options.responses):
        unit, means = context.units.get(name, ""), occurrences.means[:, index]
        yield Measure(name, "mean", unit, means, _has_true_zero(means, unit), depends_on_load=True)
        yield Measure(name, "swing", unit, occurrences.swings[:, index], depends_on_load=True)
    searched = {name for pattern in context.patterns for name in pattern.channels}
    for (statistic, channel), values in zip(options.features, occurrences.features.T, strict=True):
        unit = context.units.get(channel, "")
        is_relative = statistic == "std" or _has_true_zero(values, unit) or _has_true_zero(-values, unit)
        if statistic.endswith("integral") and unit:
            unit += "·s" if context.measurements.step else "·rows"
        # An integral grows with the duration by definition, so adjusting it would remove what it measures.
        depends_on_load = channel not in searched and not statistic.endswith("integral")
        yield Measure(f"{statistic}_{channel}", "feature", unit, values, is_relative, depends_on_load)


def list_pattern_measures(context: TrendContext, pattern: Pattern) -> Iterator[Measure]:
    """Yield the measures of `pattern` itself. Its frequency is a count, and is built in `series`."""
    yield build_duration_measure(context)
    columns = context.get_load_columns(pattern)
    for column in columns:
        channel = pattern.columns[column]
        name = "amplitude" if len(columns) == 1 else f"amplitude of {channel}"
        amplitudes = context.measurements.occurrences.amplitudes[:, column]
        yield Measure(name, "amplitude", context.units.get(channel, ""), amplitudes)


def build_duration_measure(context: TrendContext) -> Measure:
    """Return the occurrences' duration, in seconds or else in rows."""
    step, durations = context.measurements.step, context.measurements.occurrences.durations
    return Measure(
        DURATION, DURATION, "s" if step else "rows", durations, resolution=_DURATION_RESOLUTION * (step or 1)
    )


def _has_true_zero(values: Floats, unit: str) -> bool:
    """Return whether `values` count up from zero, as a flow does and a temperature does not."""
    return bool(
        np.count_nonzero(values < 0) <= _MAX_OPPOSITE_SIGN_FRACTION * len(values)
        and unit.lower() not in _DEGREES
    )
