"""Remove the effect of the load from a response.

A fault can move the load as well as the response, so a regression over the whole log would explain the fault
away. The effect is therefore estimated only from variation that is close in time, and its standard error is
passed on to the tests.
"""

import math
from dataclasses import replace

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.trends.statistics.observations import Observations
from recurra.trends.statistics.robust import estimate_local_scale, estimate_robust_scale, fit_huber

_OBSERVATIONS_PER_COEFFICIENT = 4
_SEGMENT_COUNT = 4
"""How far the load moves with age is measured between this many parts of the log."""
_MAX_LOCAL_SCORE, _MAX_SHIFT = 5.0, 20.0
_MIN_BLOCKS_FOR_SET_POINTS = 15
_WINDOW_LAG = 5
"""Neighbouring windows overlap in their load, so its effect is estimated between windows this far apart."""
_MIN_SLOW_RATIO = 2.0
"""A level moves slowly if it scatters this many times more overall than between neighbours."""
_MIN_SINGULAR_RATIO = 0.01
_MAX_UNEXPLAINED, _MIN_LEVEL_ERROR = 0.5, 0.03
"""The relative misfit up to which a response follows the load, and the least error of that effect."""


def adjust_for_load(observations: Observations, load: Floats, *, is_window: bool = False) -> Observations:
    """Return the observations as they would be at the median of the (count, column_count) finite `load`.

    The effect is estimated from the differences between neighbouring observations. Columns that are set anew
    for each block, such as a payload, are then treated likewise between neighbouring blocks. With `is_window`
    they are the windows of one narrow class of load, within which nothing is extrapolated.
    """
    positions, resolution = observations.positions, observations.resolution
    effects, modes = estimate_load_effect(
        positions, observations.values, load, resolution, is_window=is_window
    )
    observations = _subtract_effects(observations, effects, observations.compute_block_means(modes))
    occupied, groups = observations.occupied_blocks
    if is_window or len(occupied) < _MIN_BLOCKS_FOR_SET_POINTS:
        return observations
    block_load = observations.compute_block_means(load)
    block_positions = observations.compute_block_means(positions[:, None])
    if not (is_set_point := _find_set_points(load, block_load, block_positions)).any():
        return observations
    block_values = observations.compute_block_locations(observations.values)
    effects, modes = estimate_load_effect(
        block_positions[:, 0], block_values, block_load[:, is_set_point], resolution
    )
    return _subtract_effects(observations, effects[groups], modes)


def adjust_for_level(
    observations: Observations, levels: Floats, curve: Floats, template: Floats
) -> Observations:
    """Adjust for load levels that move slowly, by how the response follows the load within the pattern.

    Neighbouring occurrences say nothing about the effect of such levels, but each occurrence sweeps a range.

    Parameters
    ----------
    levels : (count, channel_count)
        The mean of each load channel in each observation.
    curve, template : (point_count,) and (point_count, channel_count)
        The typical course of the response, and of the load.
    """
    shifts = levels - np.median(levels, axis=0)
    scales = np.array([(estimate_robust_scale(column), estimate_local_scale(column)) for column in shifts.T])
    if not len(scales) or not (is_slow := scales[:, 0] > _MIN_SLOW_RATIO * scales[:, 1]).any():
        return observations
    curve, template = curve - curve.mean(), template - template.mean(0)
    coefficients = np.linalg.lstsq(template, curve, rcond=_MIN_SINGULAR_RATIO)[0]
    unexplained = np.linalg.norm(curve - template @ coefficients) / (np.linalg.norm(curve) or math.nan)
    if not unexplained < _MAX_UNEXPLAINED:
        return observations
    ranges = np.ptp(template, axis=0)
    effects = (shifts.clip(-ranges, ranges) * is_slow) @ coefficients
    modes = effects[:, None] * (unexplained + _MIN_LEVEL_ERROR)
    return _subtract_effects(observations, effects, observations.compute_block_means(modes))


def _subtract_effects(observations: Observations, effects: Floats, block_modes: Floats) -> Observations:
    """Subtract `effects`, and add their error modes, which have a row for each occupied block."""
    occupied, groups = observations.occupied_blocks
    error_sums = np.zeros((len(observations.error_sums), block_modes.shape[1]))
    error_sums[occupied] = block_modes * np.bincount(groups, observations.weights)[:, None]
    error_sums = np.hstack([observations.error_sums, error_sums])
    return replace(observations, values=observations.values - effects, error_sums=error_sums)


def estimate_load_effect(
    positions: Floats, values: Floats, load: Floats, resolution: float, *, is_window: bool = False
) -> tuple[Floats, Floats]:
    """Regress the differences of `values` on the principal components of the differences of `load`.

    Returns the effect on each value, and its (count, component_count) error modes. A jump in the load has
    bounded leverage.
    """
    lag = _WINDOW_LAG if is_window else 1
    max_count = (len(values) - lag - 1) // _OBSERVATIONS_PER_COEFFICIENT
    differences = load[lag:] - load[:-lag]
    scales = np.array([estimate_robust_scale(column) if max_count > 0 else 0.0 for column in differences.T])
    is_varying = scales > 1e-10 * np.abs(load).max(0)
    if not is_varying.any():
        return np.zeros(len(values)), np.empty((len(values), 0))
    load, scales = load[:, is_varying], scales[is_varying]
    differences = differences[:, is_varying] / scales
    leverage_limit = 6.0 * differences.shape[1]
    weights = leverage_limit / np.maximum((differences**2).sum(1), leverage_limit)
    # A drift adds to each difference in proportion to the distance along the axis.
    distances = positions[lag:] - positions[:-lag]
    distances = distances / (np.sqrt(weights @ distances**2 / len(weights)) or 1.0)
    differences -= np.outer(distances, (weights * distances) @ differences / len(weights))
    variances, vectors = np.linalg.eigh((differences.T * weights) @ differences / len(weights))
    kept = np.flatnonzero(variances > max(1e-8 * variances[-1], 1e-12))[-max_count:]
    rotation = vectors[:, kept] / np.sqrt(variances[kept])
    design = np.column_stack([distances, differences @ rotation])
    fit = fit_huber(design, values[lag:] - values[:-lag], weights, min_scale=resolution)
    coefficients = fit.coefficients[1:]
    scores = ((load - np.median(load, axis=0)) / scales) @ rotation
    if not is_window and len(kept):
        scores = _limit_extrapolation(scores * np.sqrt(2), coefficients / fit.scale) / np.sqrt(2)
    # Consecutive differences share an observation, which multiplies the variance by 1.5.
    return scores @ coefficients, scores * fit.scale * np.sqrt(1.5 / len(weights))


def _limit_extrapolation(scores: Floats, coefficients: Floats) -> Floats:
    """Fade out the directions in which the load moves far beyond its local variation.

    The machine may be what moves it. `scores` are whitened, in local standard deviations, and `coefficients`
    are in those of the residuals, so that the square of one is R² / (1 - R²). The better a direction explains
    the local differences, the further it may move.
    """
    medians = np.array([np.median(part, axis=0) for part in np.array_split(scores, _SEGMENT_COUNT)])
    directions = np.linalg.svd(medians - medians.mean(0))[2]
    shifts = np.ptp(medians @ directions.T, axis=0) / 2
    max_shifts = np.minimum(1 + 2 * (directions @ coefficients) ** 2 + 3 / np.sqrt(len(scores)), _MAX_SHIFT)
    limits = max_shifts + _MAX_LOCAL_SCORE
    return (
        (scores @ directions.T).clip(-limits, limits) * (3 - 2 * shifts / max_shifts).clip(0, 1) @ directions
    )


def _find_set_points(load: Floats, block_load: Floats, block_positions: Floats) -> Mask:
    """Return which columns vary mainly between blocks, and at random rather than with age."""
    within_scales = np.array([estimate_local_scale(column) for column in load.T])
    offsets, centred = block_positions - block_positions.mean(), block_load - block_load.mean(0)
    detrended = centred - offsets @ np.linalg.lstsq(offsets, centred)[0]
    between_scales = np.array([estimate_local_scale(column) for column in detrended.T])
    return (between_scales > 4 * within_scales) & (
        between_scales > np.maximum(0.7 * detrended.std(0), 0.3 * centred.std(0))
    )
