"""Robust scale and location, and Huber regression."""

from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats, Ints

HUBER_THRESHOLD = 1.345
"""A residual beyond this many standard deviations has no more influence than one at that distance."""
_MAX_ITERATIONS = 30
_TOLERANCE = 0.01
"""IRLS stops once no fitted value moves by more than this fraction of the scale."""


@dataclass(frozen=True, eq=False)
class HuberFit:
    """The result of `fit_huber`."""

    coefficients: Floats
    scale: float
    """The robust standard deviation of a residual at weight 1."""
    pseudo_residuals: Floats
    """The winsorized residuals, rescaled so that least-squares formulas give the estimator's variance."""


def estimate_robust_scale(residuals: Floats, parameter_count: int = 0) -> float:
    """Return the standard deviation of zero-centred `residuals`, from their 70% absolute quantile.

    It tolerates a quarter of outliers, and falls back on the mean absolute value if most residuals are zero.
    A robust fit can interpolate `parameter_count` points, so that many of the smallest are ignored.

    >>> round(estimate_robust_scale(np.array([-1.0, 0.5, 1.036, -0.2, 500.0])), 3)
    1.0
    """
    magnitudes = np.abs(residuals)
    skipped_count = min(parameter_count, len(magnitudes) - 1)
    rank = skipped_count + int(0.7 * (len(magnitudes) - skipped_count))
    return float(np.partition(magnitudes, rank)[rank] / 1.036 or magnitudes.mean() * 1.253)


def estimate_local_scale(values: Floats, lag: int = 1) -> float:
    """Return the noise level of a sequence from its differences at `lag`; steps hardly bias it."""
    return estimate_robust_scale(values[lag:] - values[:-lag]) / np.sqrt(2) if len(values) > lag else 0.0


def compute_group_medians(values: Floats, groups: Ints) -> Floats:
    """Return the median of each group. `groups` are labels from 0, each of which occurs.

    >>> compute_group_medians(np.array([5.0, 1.0, 2.0, 9.0]), np.array([0, 1, 1, 1])).tolist()
    [5.0, 2.0]
    """
    counts = np.bincount(groups)
    order = np.argsort(values)
    sorted_values = values[
        order[np.argsort(groups[order].astype(np.min_scalar_type(len(counts))), kind="stable")]
    ]
    starts = np.cumsum(counts) - counts
    return (sorted_values[starts + (counts - 1) // 2] + sorted_values[starts + counts // 2]) / 2


def fit_huber(
    design: Floats,
    target: Floats,
    weights: Floats,
    *,
    min_scale: float,
    threshold: float = HUBER_THRESHOLD,
    ridge: float = 1e-12,
) -> HuberFit:
    """Fit Huber's regression by iteratively reweighted least squares (IRLS).

    Parameters
    ----------
    design : (row_count, column_count)
        Columns of about unit size.
    target, weights : (row_count,)
        The weights are inverse variances, up to a factor.
    min_scale : float
        A positive lower bound on the residuals' scale, such as the resolution of `target`.
    threshold : float
        In standard deviations; a very large one gives least squares.
    ridge : float
        Added to the diagonal of the normal equations.
    """
    roots = np.sqrt(weights)
    design, target = design * roots[:, None], target * roots
    penalty = ridge * np.eye(design.shape[1])
    weighted, residuals = design.T, target
    for _ in range(_MAX_ITERATIONS):
        coefficients = np.linalg.solve(weighted @ design + penalty, weighted @ target)
        previous, residuals = residuals, target - design @ coefficients
        scale = max(estimate_robust_scale(residuals, design.shape[1]), min_scale)
        limit = threshold * scale
        if np.abs(residuals - previous).max() < _TOLERANCE * scale:
            break
        weighted = design.T * (limit / np.maximum(np.abs(residuals), limit))
    inlier_fraction = max(np.count_nonzero(np.abs(residuals) <= limit) / len(target), 0.5)
    return HuberFit(coefficients, scale, residuals.clip(-limit, limit) / (inlier_fraction * roots))


def remove_spikes(values: Floats, scale: float) -> Floats:
    """Limit each value to 2.5 times `scale` from the median of five neighbours, which preserves steps.

    The two values at each end may also continue the slope of the medians, as accelerating wear does.
    """
    indices = np.abs(np.arange(len(values))[:, None] + np.arange(-2, 3))
    indices = np.where(indices < len(values), indices, 2 * len(values) - 2 - indices)
    medians = np.sort(values[indices])[:, 2]
    extrapolated = medians.copy()
    if len(values) > 6:
        extrapolated[:2] = medians[2] + (medians[2] - medians[4]) * np.array([2, 1])
        extrapolated[-2:] = medians[-3] + (medians[-3] - medians[-5]) * np.array([1, 2])
    return values.clip(
        np.minimum(medians, extrapolated) - 2.5 * scale, np.maximum(medians, extrapolated) + 2.5 * scale
    )
