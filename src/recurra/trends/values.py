"""The numbers of one trend, in the user's units."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.trends.axis import Axis
from recurra.trends.deviations import Deviations
from recurra.trends.localization import Location
from recurra.trends.measures import RESPONSE_KINDS
from recurra.trends.series import TrendSeries
from recurra.trends.statistics.models import Step, TrendModel
from recurra.trends.statistics.noise import NO_ESTIMATE, Estimate
from recurra.trends.statistics.observations import BlockSeries

POOLED = "all"
"""Stands for the pattern in a trend over all of them."""
_MIN_RAW_DIFFERENCE = 0.25
"""The raw and the adjusted change disagree if they differ significantly, and by this fraction."""


@dataclass(frozen=True, eq=False, repr=False)
class TrendValues:
    """The attributes of a `Trend`, from which its sentence is formatted."""

    series: TrendSeries
    axis: Axis
    changed: bool
    """Whether the change is significant at `false_alarms`."""
    p_value: float
    """Corrected for all the tests of the call."""
    line: TrendModel | None = None
    """The straight line, whether or not it describes the data."""
    model: TrendModel | None = None
    """The reported model: the terms that describe the change, or the line if there is none."""
    raw_model: TrendModel | None = None
    """The same terms, fitted to the values as measured."""
    adjusted_blocks: BlockSeries | None = None
    deviations: Deviations | None = None
    change_location: Location | None = None
    cycle_name: str | None = None
    """The cycle that was removed, such as "yearly"."""
    may_be_seasonal: bool = False
    """Whether it changed, in under a year, in a way that a season would explain as well."""

    @property
    def pattern(self) -> int | str:
        """Its number, or "all"."""
        return POOLED if self.series.pattern is None else self.series.pattern.number

    @property
    def label(self) -> str:
        """The label of the pattern, or of all patterns, in sentences."""
        return "all patterns" if self.series.pattern is None else self.series.pattern.label

    @property
    def response(self) -> str:
        """The channel or the feature; or "duration", "amplitude" or "frequency"."""
        return self.series.measure.name

    @property
    def measure(self) -> str:
        """A response's "mean" or "swing", "feature", or the pattern's own measure."""
        return self.series.measure.kind

    @property
    def follows_response(self) -> bool:
        return self.measure in RESPONSE_KINDS

    @property
    def machine(self) -> str | None:
        """The machine's name, if machines were named."""
        return self.series.machine

    @property
    def unit(self) -> str:
        """The unit of the measure."""
        return self.series.measure.unit

    @property
    def kind(self) -> str:
        """One of "drift", "step", "drift and step", "no clear change" or "too few"."""
        if self.model is None or not self.changed:
            return "no clear change" if self.model else "too few"
        return " and ".join(
            name for name, part in (("drift", self.model.drift), ("step", self.model.steps)) if part
        )

    @property
    def extent(self) -> tuple[float, float]:
        """Where the data begins and ends, in the axis' internal unit."""
        line = self.series.line
        return (line.start, line.stop) if line else (math.nan, math.nan)

    @property
    def slope_estimate(self) -> Estimate:
        """In `unit` for each unit of the axis, which is a day if that is time."""
        if self.line is None:
            return NO_ESTIMATE
        change, span = self.line.change, self.extent[1] - self.extent[0]
        return replace(change, value=change.value / span, half_width=change.half_width / span)

    @property
    def slope(self) -> float:
        """The slope of the robust straight line, in `slope_unit`."""
        return self.slope_estimate.value

    @property
    def slope_low(self) -> float:
        """The lower end of the 95% confidence interval of `slope`."""
        return self.slope_estimate.interval[0]

    @property
    def slope_high(self) -> float:
        """The upper end of that interval."""
        return self.slope_estimate.interval[1]

    @property
    def slope_unit(self) -> str:
        """`unit` per day, or per unit of another axis."""
        return self.axis.format_slope_unit(self.unit)

    @property
    def baseline(self) -> float:
        """The reported model's value at `first`."""
        return self.clip_value(self.model.baseline) if self.model else math.nan

    @property
    def change(self) -> float:
        """The reported model's rise from `first` to `last`, in `unit`."""
        return self._compute_change(self.model)

    @property
    def percent(self) -> float:
        """`change` as a percentage of `baseline`; NaN for a measure without a true zero."""
        return self.to_percent(self.change, self.baseline)

    @property
    def raw_change(self) -> float:
        """`change` without the adjustments for the load and for `adjust`."""
        return self._compute_change(self.raw_model)

    @property
    def raw_percent(self) -> float:
        """`raw_change` as a percentage."""
        return self.to_percent(
            self.raw_change, self.clip_value(self.raw_model.baseline) if self.raw_model else math.nan
        )

    @property
    def has_raw_disagreement(self) -> bool:
        """Whether the adjustments alter the change by enough to matter."""
        if self.model is None or self.raw_model is None:
            return False
        difference, larger = abs(self.raw_change - self.change), max(abs(self.raw_change), abs(self.change))
        is_clear = self.changed or self.raw_model.change.p_value < 0.05
        return is_clear and difference > max(
            _MIN_RAW_DIFFERENCE * larger, min(self.model.change.half_width, self.raw_model.change.half_width)
        )

    @property
    def relative_size(self) -> float:
        """The range of the reported model over its largest magnitude, by which changes are ranked."""
        values = self.model.predict_values(self.model.knots) if self.model else np.zeros(1)
        return float(np.ptp(values) / (np.abs(values).max() or 1.0))

    @property
    def first(self) -> Any:
        """The position on the axis at which the data begins."""
        return self.axis.to_user_units(self.extent[0])[()]

    @property
    def last(self) -> Any:
        """The position at which it ends."""
        return self.axis.to_user_units(self.extent[1])[()]

    @property
    def drift_extent(self) -> tuple[float, float]:
        """Where the drift begins and ends, in the axis' internal unit."""
        if not (self.changed and self.model and self.model.drift):
            return math.nan, math.nan
        return self.model.drift.find_active_range(self.extent[0])

    @property
    def drift_from(self) -> Any:
        """The position at which a drift begins."""
        return self.axis.to_user_units(self.drift_extent[0])[()]

    @property
    def drift_to(self) -> Any:
        """The position at which it ends."""
        return self.axis.to_user_units(self.drift_extent[1])[()]

    @property
    def change_points(self) -> list[Any]:
        """For every step, in order, the first position on the axis at the new level."""
        return list(
            self.axis.to_user_units([step.stop for step, _ in (self.model.steps if self.model else ())])
        )

    @property
    def step_sizes(self) -> list[float]:
        """The size of each of the `change_points`, in `unit`."""
        return [size for _, size in (self.model.steps if self.model else ())]

    @property
    def step(self) -> float:
        """The size of the largest step, in `unit`; NaN if there is none."""
        return self._find_largest_step()[1]

    @property
    def step_after(self) -> Any:
        """The last position before the largest step."""
        return self.axis.to_user_units(self._find_largest_step()[0].start)[()]

    @property
    def step_by(self) -> Any:
        """The first position after it."""
        return self.axis.to_user_units(self._find_largest_step()[0].stop)[()]

    @property
    def location(self) -> str:
        """Where most of the change lies, in words; empty if it is spread evenly."""
        return self.change_location.description if self.change_location else ""

    @property
    def phase(self) -> int | None:
        """The number, from 1, of the phase in which most of the change lies."""
        return self.change_location.phase if self.change_location else None

    @property
    def occurrences(self) -> int:
        """The number of occurrences that were measured."""
        return self.series.occurrence_count

    @property
    def windows(self) -> int:
        """The number of windows that the trend rests on; 0 if it rests on the occurrences."""
        return len(self.series.observations or ()) if self.series.uses_windows else 0

    @property
    def blocks(self) -> int:
        """The number of blocks of time."""
        return len(self.series.blocks or ())

    @property
    def unusual(self) -> int:
        """The number of those that are anomalous."""
        return int(self.deviations.is_unusual.sum()) if self.deviations else 0

    def clip_value(self, value: float) -> float:
        """Return a fitted `value`, or 0 if it has the wrong sign or is below the measure's resolution."""
        blocks = self.series.blocks
        if blocks is None or not self.series.measure.is_relative:
            return value
        sign = 1 if blocks.values.sum() >= 0 else -1
        return 0.0 if sign * value < blocks.resolution / 4 else value

    def to_percent(self, amount: float, base: float) -> float:
        """Return `amount` as a percentage of `base`, or NaN where that would mislead."""
        is_meaningful = self.series.measure.is_relative and abs(base) > 0.1 * abs(amount)
        return max(100 * amount / base, -100.0) if is_meaningful else math.nan

    def _compute_change(self, model: TrendModel | None) -> float:
        if model is None:
            return math.nan
        return self.clip_value(model.baseline + model.change.value) - self.clip_value(model.baseline)

    def _find_largest_step(self) -> tuple[Step, float]:
        no_step = Step(math.nan, math.nan), math.nan
        return max(self.model.steps if self.model else (), key=lambda pair: abs(pair[1]), default=no_step)
