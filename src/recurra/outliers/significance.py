"""Conformal p-values for scores, and the selection of the significant ones."""

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.outliers.model import MIN_PROFILE_COUNT, fit_model
from recurra.outliers.profiles import Profiles

_CHANNEL_WEIGHT = 0.05
"""The fraction of the false alarms that is spent on the tests of single channels."""
_MIN_TAIL_COUNT, _MAX_TAIL_COUNT = 8, 20
_MIN_MEAN_EXCESS = 0.025
"""The scale of the tail is at least this fraction of its highest value, since scores may tie."""


def compute_p_values(maxima: Floats, healthy_maxima: Floats, is_member: Mask) -> Floats:
    """Return the p-value of each row of `Scores.maxima`. Each column of `healthy_maxima` is ascending.

    The overall score and that of each channel are tested, under a weighted Bonferroni correction. So a
    channel that has spikes when healthy does not hide the faults in other channels.
    """
    overall, *by_channel = (
        compute_conformal_p_values(scores, healthy_scores, is_member)
        for scores, healthy_scores in zip(maxima.T, healthy_maxima.T, strict=True)
    )
    adjusted = np.min(by_channel, axis=0) * len(by_channel) / _CHANNEL_WEIGHT
    return np.minimum(overall / (1 - _CHANNEL_WEIGHT), adjusted).clip(max=1.0)


def compute_conformal_p_values(
    scores: Floats, healthy_scores: Floats, is_member: Mask | None = None
) -> Floats:
    """Return for each of `scores` the probability that a healthy score is at least as high.

    Up to the highest of the ascending `healthy_scores` it is the conformal p-value, which assumes only
    exchangeability. Beyond, it falls as the predictive distribution of an exponential tail, fitted to the
    square roots of the highest ones, since real scores have a heavy tail. Where `is_member`, the score is
    itself one of `healthy_scores`, and is left out of them.

    >>> compute_conformal_p_values(np.array([0.5, 8.5, 1e3]), np.arange(1.0, 10)).round(4).tolist()
    [1.0, 0.2, 0.0]
    """
    count = len(healthy_scores)
    if count < MIN_PROFILE_COUNT - 1:
        return np.ones(len(scores))
    tail = np.sqrt(healthy_scores[-np.clip(count // 4, _MIN_TAIL_COUNT, _MAX_TAIL_COUNT) - 1 :])
    tail_count = len(tail) - 1
    total_excess = max((tail - tail[0]).sum(), _MIN_MEAN_EXCESS * max(tail[-1], 1.0) * tail_count)
    decay = (1 + (np.sqrt(scores) - tail[-1]).clip(0) / total_excess) ** -tail_count
    p_values = (count - healthy_scores.searchsorted(scores) + 1) / (count + 1) * decay
    if is_member is not None:  # Removing the highest score lowers each member's rank by one, as its own does.
        p_values[is_member] = compute_conformal_p_values(scores[is_member], healthy_scores[:-1])
    return p_values


def select_discoveries(p_values: Floats, false_discovery_rate: float) -> Mask:
    """Return which `p_values` the Benjamini-Hochberg procedure rejects."""
    ordered = np.sort(p_values)
    is_below = ordered * len(ordered) <= false_discovery_rate * np.arange(1, len(ordered) + 1)
    return p_values <= ordered[is_below].max(initial=-1.0)


def find_outliers(curves: Floats, false_discovery_rate: float) -> Mask:
    """Return which of the (count, point_count) `curves`, in log order, differ significantly from the bulk."""
    _, scores, is_inlier = fit_model(Profiles.from_curves(curves[:, None]))
    p_values = compute_p_values(scores.maxima, np.sort(scores.maxima[is_inlier], axis=0), is_inlier)
    return select_discoveries(p_values, false_discovery_rate)
