"""Trends as sentences. The first figure of each is the `percent` or the `change` of its row."""

import math

import numpy as np

from recurra import formatting
from recurra.trends.axis import Axis
from recurra.trends.fleet import FleetComparison
from recurra.trends.statistics.models import Step, TrendModel
from recurra.trends.values import POOLED, TrendValues

_MAX_LISTED_STEPS = 4
_MAX_RETURN_FRACTION = 0.25
"""A change is temporary if less than this fraction of it remains at the end."""
_MIN_ACCELERATION = 2.0
"""A drift speeds up if its last slope is this many times its first."""


def format_sentence(trend: TrendValues) -> str:
    """Return what happened, with its size and the 95% interval."""
    evidence = format_evidence(trend)
    return f"{format_finding(trend)}{f' ({evidence})' if evidence else ''}."


def format_subject(trend: TrendValues) -> str:
    """Return what a trend follows: "airflow in pattern 3"."""
    name = f"channel {trend.response}" if trend.response.isdigit() else trend.response
    name = f"swing of {name}" if trend.measure == "swing" else name
    preposition = "over" if trend.pattern == POOLED else "in" if trend.follows_response else "of"
    name += f" {preposition} {trend.label}"
    name += f", where {trend.series.load_range}," if trend.series.load_range else ""
    return name if trend.machine is None else f"{trend.machine}: {name}"


def format_headline(trend: TrendValues) -> str:
    """Return what happened, in one clause: "airflow in pattern 3 rose 4% from July 2017 to March 2018"."""
    model, subject = trend.model, format_subject(trend)
    if model is None:
        return f"{subject} has too few occurrences, or days, for a trend"
    if not trend.changed:
        return f"{subject} shows no clear change {_format_period(trend, *trend.extent)}"
    is_temporary = abs(trend.change) < _MAX_RETURN_FRACTION * np.ptp(model.predict_values(model.knots))
    if trend.measure == "frequency":
        return _format_frequency_headline(trend, model, is_temporary=bool(is_temporary))
    if len(model.terms) == 1 and model.steps:
        return f"{subject} stepped {_format_step(trend, model, model.steps[0][0])}"
    if is_temporary:
        return f"{subject} changed for a time, and ended {_format_residue(trend)}"
    period = _format_period(trend, *(trend.extent if model.steps else trend.drift_extent))
    return f"{subject} {_format_movement(trend, trend.change, trend.baseline)} {period}"


def format_finding(trend: TrendValues) -> str:
    """Return the headline, followed by the parts of the change and where it lies."""
    text, model = format_headline(trend), trend.model
    if model is None or not trend.changed:
        return text
    if model.steps and len(model.terms) > 1:
        steps = [_format_step(trend, model, step) for step, _ in model.steps[:_MAX_LISTED_STEPS]]
        if hidden_count := len(model.steps) - len(steps):
            steps.append(formatting.format_count(hidden_count, "more time"))
        text += f": it stepped {', then '.join(steps)}"
        if model.drift:
            text += f", and otherwise {_format_movement(trend, sum(model.drift.sizes), trend.baseline)}"
    if model.drift and (position := _find_acceleration(model.drift)) is not None:
        onset = trend.axis.format_position(position, trend.extent[1] - trend.extent[0])
        text += ", faster and faster" if onset in text else f", faster since {onset}"
    return f"{text}, mostly {trend.location}" if trend.location and not trend.series.load_range else text


def format_evidence(trend: TrendValues) -> str:
    """Return the values before and after a change, its interval, and the raw change if that disagrees."""
    if trend.model is None:
        return ""
    parts = [f"95% interval {format_change_interval(trend)}"]
    if trend.changed and trend.change:
        digits = min(12, max(3, 2 + math.ceil(math.log10(max(abs(trend.baseline / trend.change), 1)))))
        ends = (
            formatting.format_number(_drop_rounding_error(trend, v), digits)
            for v in (trend.baseline, trend.baseline + trend.change)
        )
        parts.insert(0, f"{' to '.join(ends)} {trend.unit}".rstrip())
    elif is_suggestive(trend):
        parts[0] += ", which among so many tests can be chance"
    if trend.has_raw_disagreement:
        parts.append(f"{format_raw_change(trend)} as measured, without adjustment")
    if trend.may_be_seasonal:
        parts.append("a season could explain it")
    return "; ".join(parts)


def is_suggestive(trend: TrendValues) -> bool:
    """Return whether no change is reported, although the uncorrected interval excludes zero."""
    low, high = (
        _drop_rounding_error(trend, end) for end in (trend.model.change.interval if trend.model else (0, 0))
    )
    return not trend.changed and low * high > 0


def format_change(trend: TrendValues) -> str:
    """Return the signed `percent`, or else the `change`."""
    return _format_amount(trend, trend.change, trend.baseline, signed=True)


def format_raw_change(trend: TrendValues) -> str:
    """Like `format_change`, for the values as measured."""
    baseline = trend.clip_value(trend.raw_model.baseline) if trend.raw_model else math.nan
    return _format_amount(trend, trend.raw_change, baseline, signed=True)


def format_change_interval(trend: TrendValues) -> str:
    """Return the 95% interval of `format_change`."""
    if trend.model is None or not math.isfinite(trend.model.change.half_width):
        return "unbounded"
    ends = [
        trend.clip_value(trend.model.baseline + end) - trend.baseline for end in trend.model.change.interval
    ]
    base = math.nan if math.isnan(trend.to_percent(max(ends, key=abs), trend.baseline)) else trend.baseline
    low, high = (_format_amount(trend, end, base, signed=True) for end in sorted(ends, reverse=base < 0))
    return f"{low.removesuffix(f' {trend.unit}')} to {high}"


def format_fleet_findings(comparison: FleetComparison, axis: Axis) -> list[str]:
    """Return a sentence for the level, and one for the slope, if they differ from the fleet's."""
    subject, sentences = f"{comparison.machine}: {comparison.response}", []
    if comparison.level_differs:
        gap = comparison.level_gap.value
        size = f"{formatting.format_number(abs(gap), 2)} {comparison.unit}".rstrip()
        size = (
            _format_percent(100 * abs(gap) / comparison.fleet_level) if comparison.fleet_level > 0 else size
        )
        sentences.append(
            f"{subject} is {size} {'above' if gap > 0 else 'below'} the fleet's under the same load."
        )
    if comparison.slope_differs:
        gap = comparison.slope_gap.value
        size = f"{formatting.format_number(abs(gap), 2)} {axis.format_slope_unit(comparison.unit)}"
        sentences.append(f"{subject} drifts {'up' if gap > 0 else 'down'} against the fleet, by {size}.")
    return sentences


def _format_frequency_headline(trend: TrendValues, model: TrendModel, *, is_temporary: bool) -> str:
    """Return "pattern 2 became 40% less frequent from July 2017 to March 2018"."""
    subject = trend.label if trend.machine is None else f"{trend.machine}: {trend.label}"
    if is_temporary:
        shifts = model.predict_values(model.knots) - model.baseline
        return f"{subject} was {'more' if shifts.max() > -shifts.min() else 'less'} frequent for a time"
    period = _format_period(trend, *(trend.extent if model.steps else trend.drift_extent))
    if len(model.terms) == 1 and model.steps:
        period = _format_step_period(trend, model.steps[0][0])
    if not trend.baseline or not trend.baseline + trend.change:
        return f"{subject} {'stopped occurring' if trend.baseline else 'began to occur'} {period}"
    percent = "" if math.isnan(trend.percent) else f"{_format_percent(abs(trend.percent))} "
    return f"{subject} became {percent}{'more' if trend.change > 0 else 'less'} frequent {period}"


def _format_movement(trend: TrendValues, amount: float, base: float) -> str:
    """Return "rose 4%". A percentage of a negative quantity is one of its magnitude."""
    if base < 0 and not math.isnan(trend.to_percent(amount, base)):
        return f"{'shrank' if amount > 0 else 'grew'} {_format_amount(trend, amount, base)}"
    return f"{'rose' if amount > 0 else 'fell'} {_format_amount(trend, amount, base)}"


def _format_residue(trend: TrendValues) -> str:
    return f"at {format_change(trend)}" if trend.change else "where it began"


def _format_step(trend: TrendValues, model: TrendModel, step: Step) -> str:
    """Return "up 4% between 1 May 2025 and 3 May 2025"."""
    level = float(model.predict_values(step.start))
    before = trend.clip_value(level)
    size = trend.clip_value(level + model.sizes[model.terms.index(step)]) - before
    amount = _format_amount(trend, size, before)
    if trend.measure == "frequency":  # It often steps from or to zero, where a percentage says nothing.
        amount = f"to {formatting.format_number(before + size, 2)} {trend.unit}"
    return f"{'up' if size > 0 else 'down'} {amount} {_format_step_period(trend, step)}"


def _format_step_period(trend: TrendValues, step: Step) -> str:
    return _format_period(trend, step.start, step.stop, "between {} and {}", exact=True)


def _find_acceleration(drift: TrendModel) -> float | None:
    """Return the knot from which a drift in one direction is much steeper, if there is one."""
    knots = drift.find_active_knots()
    slopes = np.diff(drift.predict_values(knots)) / np.diff(knots)
    ratios = slopes / (slopes[0] or math.inf)
    return float(knots[np.argmax(ratios >= _MIN_ACCELERATION)]) if ratios[-1] >= _MIN_ACCELERATION else None


def _drop_rounding_error(trend: TrendValues, value: float) -> float:
    return 0.0 if abs(value) < max(1e-10 * abs(trend.baseline), 1e-25) else value


def _format_amount(trend: TrendValues, amount: float, base: float, *, signed: bool = False) -> str:
    """Return `amount` as a percentage of `base` if that has a meaning, or else in the trend's unit."""
    amount = _drop_rounding_error(trend, amount)
    percent = trend.to_percent(amount, base)
    number = amount if math.isnan(percent) else percent
    shown, sign = (number, "+" if number > 0 else "") if signed else (abs(number), "")
    return sign + (
        f"{formatting.format_number(shown, 2)} {trend.unit}".rstrip()
        if math.isnan(percent)
        else _format_percent(shown)
    )


def _format_percent(percent: float) -> str:
    return f"{formatting.format_number(percent, 2)}%"


def _format_period(
    trend: TrendValues, start: float, stop: float, form: str = "from {} to {}", *, exact: bool = False
) -> str:
    axis, span = trend.axis, trend.extent[1] - trend.extent[0]
    ends = [
        axis.format_position(position, span, exact=exact or stop - start < 60) for position in (start, stop)
    ]
    return f"{'on' if axis.dated else 'at'} {ends[0]}" if ends[0] == ends[1] else form.format(*ends)
