"""Compare each machine with the fleet: its level under the same load, and its slope."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recurra.arrays import Floats, group_indices
from recurra.trends.measures import Measure, TrendContext, list_response_measures
from recurra.trends.series import observe_occurrences, split_by_pattern
from recurra.trends.statistics.detection import MIN_BLOCKS
from recurra.trends.statistics.noise import NO_ESTIMATE, Estimate
from recurra.trends.statistics.observations import BlockSeries
from recurra.trends.statistics.pooling import pool_observations
from recurra.trends.statistics.robust import fit_huber
from recurra.trends.values import POOLED, TrendValues

_MAX_AUTOCORRELATION = 0.7


@dataclass(frozen=True)
class FleetComparison:
    """One machine's response, over all patterns, less that of the fleet's median machine."""

    machine: str
    response: str
    unit: str
    fleet_level: float
    """The median machine's level; NaN where a percentage of it would mean nothing."""
    level_gap: Estimate
    slope_gap: Estimate
    """In the response's unit for each unit of the axis."""
    level_differs: bool = False
    slope_differs: bool = False


def compare_machines(context: TrendContext, trends: Sequence[TrendValues]) -> tuple[FleetComparison, ...]:
    """Compare the machines, at a family-wise error rate of `false_alarms` for these comparisons alone."""
    machines, comparisons = context.layout.machines, []
    for measure in list_response_measures(context) if len(machines) > 1 else ():
        if measure.kind == "swing":
            continue
        pooled = (trend for trend in trends if (trend.pattern, trend.response) == (POOLED, measure.name))
        slopes = {
            trend.machine: NO_ESTIMATE if trend.measure == "swing" else trend.slope_estimate
            for trend in pooled
        }
        levels = _estimate_levels(context, measure)
        known = [level.value for level in levels if level is not NO_ESTIMATE]
        fleet_level = float(np.median(known)) if known and measure.is_relative else math.nan
        gaps = zip(
            machines, _compute_gaps(levels), _compute_gaps([slopes[name] for name in machines]), strict=True
        )
        comparisons += [
            FleetComparison(str(name), measure.name, measure.unit, fleet_level, level, slope)
            for name, level, slope in gaps
        ]
    threshold = context.options.false_alarms / max(1, 2 * len(comparisons))
    return tuple(
        replace(
            each,
            level_differs=each.level_gap.p_value <= threshold,
            slope_differs=each.slope_gap.p_value <= threshold,
        )
        for each in comparisons
    )


def _estimate_levels(context: TrendContext, measure: Measure) -> list[Estimate]:
    """Return each machine's level at the fleet's usual load, so that heavier use does not stand out."""
    levels = [NO_ESTIMATE] * len(context.layout.machines)
    pattern_rows = split_by_pattern(context, np.flatnonzero(context.usable_occurrences))
    parts = [
        observe_occurrences(context, measure, *pair)
        for pair in zip(context.patterns, pattern_rows, strict=True)
    ]
    if (pooled := pool_observations(list(filter(None, parts)), relative=measure.is_relative)) is None:
        return levels
    for machine_index, indices in group_indices(context.layout.occurrences.machine_indices[pooled.indices]):
        series = pooled.select(indices).aggregate_blocks(context.layout.blocks)
        levels[machine_index] = _estimate_level(series, pooled.covariates.mean(0))
    return levels


def _estimate_level(series: BlockSeries, covariates: Floats) -> Estimate:
    """Return the robust line's value at the middle of `series`, and at the given values of its covariates."""
    columns = np.column_stack([series.positions, series.covariates])
    deviations = columns.std(0)
    is_varying = deviations > 1e-10 * np.abs(columns).max(0)
    centres = np.r_[np.average(series.positions, weights=series.weights), covariates]
    design = np.column_stack(
        [np.ones(len(series)), (columns - centres)[:, is_varying] / deviations[is_varying]]
    )
    degrees_of_freedom = len(series) - design.shape[1]
    if len(series) < MIN_BLOCKS or degrees_of_freedom < 1:
        return NO_ESTIMATE
    median = float(np.median(series.values))
    fit = fit_huber(design, series.values - median, series.weights, min_scale=series.resolution)
    residuals = fit.pseudo_residuals * np.sqrt(series.weights)
    squares = float(residuals @ residuals) + degrees_of_freedom * series.resolution**2
    autocorrelation = np.clip(
        residuals[1:] @ residuals[:-1] / squares + 2 / len(series), 0, _MAX_AUTOCORRELATION
    )
    variance = squares / degrees_of_freedom * np.linalg.pinv((design.T * series.weights) @ design)[0, 0]
    variance = (
        variance * (1 + autocorrelation) / (1 - autocorrelation) + (series.error_modes.mean(0) ** 2).sum()
    )
    return Estimate.from_standard_error(
        median + float(fit.coefficients[0]), math.sqrt(variance), degrees_of_freedom
    )


def _compute_gaps(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Return each estimate less the median one, which is robust; of two, less the other."""
    known = [estimate for estimate in estimates if estimate is not NO_ESTIMATE]
    if len(known) < 2:
        return [NO_ESTIMATE] * len(estimates)
    gaps, median = [], np.median([(peer.value, peer.standard_error) for peer in known], axis=0)
    for estimate in estimates:
        peers = known if len(known) > 2 else [other for other in known if other is not estimate]
        value, error = median if len(peers) > 1 else (peers[0].value, peers[0].standard_error)
        error *= min(
            1.0, math.sqrt(math.pi / len(peers))
        )  # That of a median, allowing for one faulty machine.
        error = math.hypot(estimate.standard_error, error)
        gaps.append(Estimate.from_standard_error(estimate.value - value, error, estimate.degrees_of_freedom))
    return gaps
