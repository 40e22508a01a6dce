"""Test whether recent sessions (days, or recordings) differ from the healthy data on average."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from recurra.anomalies.baseline import BlockStatistics
from recurra.anomalies.measuring import IntervalTable
from recurra.arrays import Floats, Ints, group_indices
from recurra.outliers.model import Scores, ignore_missing_values

_MAX_Z_SCORE = 4.0
"""Statistics are clipped to this, so that a few anomalies do not make a change."""
_MIN_SHIFT = 0.5
"""The null hypothesis allows a shift of this many healthy standard deviations."""
_MIN_SESSION_COUNT = 6
"""With fewer healthy sessions, a block is a run of consecutive intervals."""
_RUN_COUNT, _MAX_BLOCK_COUNT, _MIN_BLOCK_COUNT = 12, 24, 4
_MAX_AUTOCORRELATION = 0.8


class ChangeTest(NamedTuple):
    """Arrays with an entry for each statistic."""

    p_values: Floats
    """Adjusted for the number of statistics and of windows; 1 where a statistic is missing."""
    shifts: Floats
    """In healthy standard deviations, in the most significant window."""
    session_counts: Ints
    """The length of that window."""


def compute_statistics(table: IntervalTable, scores: Scores, p_values: Floats) -> Floats:
    """Return the (count, statistic_count) `summaries` of regular rows, and each p-value's normal quantile."""
    summaries = np.where(table.is_regular[:, None], scores.summaries, np.nan)
    quantiles = np.where(scores.scores > 0, -ndtri(p_values.clip(max=0.99)), np.nan)
    return np.column_stack([summaries, quantiles]).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def assign_sessions(table: IntervalTable) -> Ints:
    """Return the session of each row, numbered from 0: by date if there are dates, or else by recording."""
    has_dates = table.times is not None and table.times.dtype.kind == "M"
    keys = table.times[:, 0].astype("M8[D]") if has_dates else table.recording_indices
    return np.unique(keys, return_inverse=True)[1]


def compute_group_means(statistics: Floats, groups: Ints) -> Floats:
    """Return the mean of the known `statistics` in each group, in ascending order of `groups`."""
    with ignore_missing_values():
        means = [np.nanmean(statistics[rows], axis=0) for _, rows in group_indices(groups)]
    return np.array(means).reshape(-1, statistics.shape[1])


def summarize_blocks(statistics: Floats, sessions: Ints) -> BlockStatistics:
    """Average healthy `statistics` in blocks of whole `sessions`, or if those are few, in runs of rows."""
    count, session_count = len(sessions), len(np.unique(sessions))
    if session_count >= _MIN_SESSION_COUNT:
        ranks = np.unique(sessions, return_inverse=True)[1]
        blocks = ranks * min(session_count, _MAX_BLOCK_COUNT) // session_count
    else:
        blocks = np.arange(count) * min(count, _RUN_COUNT) // max(count, 1)
    return BlockStatistics(compute_group_means(statistics, blocks), count, session_count)


def run_change_test(healthy: BlockStatistics, session_means: Floats, interval_counts: Ints) -> ChangeTest:
    """Compare the last 1, 2, 4, ... and all of the sessions with the healthy blocks, by Student's t-test.

    The variance of the healthy blocks, inflated for their lag-1 autocorrelation, covers the scatter between
    sessions and the error of the baseline itself. The last statistic counts only if it has risen.
    """
    block_count, statistic_count = healthy.means.shape
    if block_count < _MIN_BLOCK_COUNT or not len(session_means):
        return ChangeTest(np.ones(statistic_count), np.zeros(statistic_count), np.zeros(statistic_count, int))
    lengths = np.unique(np.minimum(2 ** np.arange(len(session_means).bit_length() + 1), len(session_means)))
    weights = (np.isfinite(session_means) * interval_counts[:, None])[::-1]
    with ignore_missing_values():
        known_counts, centers = np.isfinite(healthy.means).sum(0), np.nanmean(healthy.means, axis=0)
        residuals = np.nan_to_num(healthy.means - centers)
        squares = (residuals**2).sum(0).clip(1e-12)
        autocorrelations = (residuals[1:] * residuals[:-1]).sum(0) / squares
        autocorrelations += (1 + 4 * autocorrelations) / known_counts  # The estimator's bias.
        autocorrelations = autocorrelations.clip(0, _MAX_AUTOCORRELATION)
        variances = squares / (known_counts - 1) * (1 + autocorrelations) / (1 - autocorrelations)
        degrees_of_freedom = (known_counts - 1) * (1 - autocorrelations**2) / (1 + autocorrelations**2)
        totals = weights.cumsum(0)[lengths - 1]
        shifts = (weights * np.nan_to_num(session_means[::-1])).cumsum(0)[lengths - 1] / totals - centers
        # A window counts as this many independent blocks.
        sizes = block_count * np.minimum(
            totals / healthy.interval_count, lengths[:, None] / healthy.session_count
        )
        distances = np.column_stack([np.abs(shifts[:, :-1]), shifts[:, -1]]) - _MIN_SHIFT
        t_scores = distances / np.sqrt(variances * (1 / known_counts + 1 / sizes))
        p_values = np.nan_to_num(2 * stdtr(degrees_of_freedom, -t_scores), nan=1.0)
    best, columns = p_values.argmin(0), np.arange(statistic_count)
    return ChangeTest(
        (p_values[best, columns] * p_values.size).clip(max=1), shifts[best, columns], lengths[best]
    )
