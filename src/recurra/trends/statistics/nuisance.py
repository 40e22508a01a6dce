"""Regressors that are fitted together with a trend: the user's covariates, and a cycle.

The cycle is that of the year, of the day, or the warm-up with which each session begins.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from recurra.arrays import Floats
from recurra.trends.statistics.observations import BlockSeries, TimeBlocks

_PERIOD_DAYS = {"yearly": 365.25, "daily": 1.0}
WARM_UP, _WARM_UP_RATES = "warm-up", (4.0, 16.0)
CYCLE_NAMES = (WARM_UP, *_PERIOD_DAYS)
_MIN_BLOCK_COUNT = 8
_MIN_BASIS_VARIANCE = 2e-4
_MIN_SPAN_DAYS = {"yearly": 110.0, "daily": 2.0}
_MAX_CONFOUNDING = 0.8
"""A cycle can be told from a drift if its basis explains less than this fraction of a line's variance."""
_ISOTONIC_PENALTY = 10.0
"""In noise variances: about what a monotonic curve gains by having more parameters than a cycle."""
_SEASONAL_SPAN_DAYS = (45, 330)
"""Over a shorter span a season is small, and over a longer one it is seen to return."""
_SEASON_PENALTY = 10.0
"""In noise variances: a change must fit this much better than a season to be told from it."""
_MAX_GAP_FRACTION = 1 / 3
_RELATIVE_MISFIT = 0.04


def build_nuisance(series: BlockSeries, cycle_name: str | None) -> Floats:
    """Return the regressors of `series`: its varying covariates, then the basis of any cycle."""
    return evaluate_nuisance(series, cycle_name, series.covariates, series.blocks)


def evaluate_nuisance(
    series: BlockSeries, cycle_name: str | None, covariates: Floats, blocks: TimeBlocks
) -> Floats:
    """Return the regressors of `series` at other `covariates` and `blocks`. Its own average 0."""
    columns = covariates
    if covariates.size:
        deviations = series.covariates.std(0)
        is_varying = deviations > 1e-10 * np.abs(series.covariates).max(0)
        columns = (covariates - series.covariates.mean(0))[:, is_varying] / deviations[is_varying]
    if cycle_name is None:
        return columns
    basis = _build_basis(blocks, cycle_name) - _build_basis(series.blocks, cycle_name).mean(0)
    return np.column_stack([columns, basis])


def choose_cycle(series: BlockSeries, free_block_count: int) -> str | None:
    """Return the first of `CYCLE_NAMES` that the blocks span long enough, and sample finely enough."""
    times = np.sort(series.blocks.times)
    if free_block_count < _MIN_BLOCK_COUNT or np.isnan(times[-1]):
        return None
    names = [
        name
        for name, period in _PERIOD_DAYS.items()
        if times[-1] - times[0] > _MIN_SPAN_DAYS[name] and np.median(np.diff(times)) < period / 4
    ]
    name = WARM_UP if np.isfinite(series.blocks.elapsed_fractions).all() else next(iter(names), None)
    return (
        name
        if name and np.linalg.eigvalsh(np.cov(_build_basis(series.blocks, name).T))[0] > _MIN_BASIS_VARIANCE
        else None
    )


def is_identifiable(series: BlockSeries, basis: Floats) -> bool:
    """Return whether the blocks cover enough of the cycle with this `basis` to tell it from a line."""
    return bool(_fit_basis(series.positions, basis).var() < _MAX_CONFOUNDING * series.positions.var())


def is_reversing(series: BlockSeries, basis: Floats) -> bool:
    """Return whether the cycle fits better than any monotonic curve, which could be wear."""
    gaps = np.diff(series.positions)
    # The reversal could lie in a long gap, where nothing shows it.
    if gaps.max() > _MAX_GAP_FRACTION * gaps.sum():
        return False
    values, weights = series.values - series.values.mean(), series.weights
    cycle_squares = weights @ (values - _fit_basis(values, basis)) ** 2
    fits = (
        isotonic_regression(values, weights=weights, increasing=direction).x for direction in (True, False)
    )
    monotonic_squares = min(weights @ (values - fit) ** 2 for fit in fits)
    return bool(cycle_squares < monotonic_squares + _ISOTONIC_PENALTY * series.local_scale**2)


def is_explained_by_season(series: BlockSeries, fitted: Floats) -> bool:
    """Return whether a yearly cycle fits `series` about as well as the `fitted` values of a change do."""
    if not _SEASONAL_SPAN_DAYS[0] < np.ptp(series.blocks.times) < _SEASONAL_SPAN_DAYS[1]:
        return False
    values = series.compute_despiked_values(build_nuisance(series, None))
    basis = _build_basis(series.blocks, "yearly")
    season = _fit_basis(values, basis - basis.mean(0))
    return bool(np.var(values - season) < np.var(values - fitted) * (1 + _SEASON_PENALTY / len(series)))


def adjust_for_misfit(series: BlockSeries, basis: Floats) -> BlockSeries:
    """Return `series` with a resolution of at least the error with which `basis` approximates its cycle."""
    return replace(
        series,
        resolution=max(series.resolution, _RELATIVE_MISFIT * float(np.ptp(_fit_basis(series.values, basis)))),
    )


def _build_basis(blocks: TimeBlocks, cycle_name: str) -> Floats:
    if cycle_name == WARM_UP:
        elapsed = blocks.elapsed_fractions[:, None]
        return np.hstack([elapsed, np.exp(-elapsed * _WARM_UP_RATES)])
    angles = 2 * np.pi * blocks.times / _PERIOD_DAYS[cycle_name]
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _fit_basis(values: Floats, basis: Floats) -> Floats:
    return basis @ np.linalg.lstsq(basis, values - values.mean())[0]
