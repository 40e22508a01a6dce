"""Fit a `Baseline` to the healthy intervals of a log, or to the bulk of all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.anomalies.baseline import (
    Baseline,
    BlockStatistics,
    PatternModel,
    compute_interval_p_values,
    score_intervals,
)
from recurra.anomalies.changes import assign_sessions, compute_statistics, summarize_blocks
from recurra.anomalies.measuring import IntervalTable, compute_band
from recurra.arrays import Floats, Mask, group_indices
from recurra.data.recording import Log
from recurra.outliers.model import MIN_PROFILE_COUNT, Scores, find_gross_outliers, fit_model
from recurra.results.patterns import Patterns

_MIN_SUBSTITUTE_CORRELATION = 0.9
_MAX_IRREGULAR_FRACTION = 1 / 3
"""If more of the intervals, or of their rows, are irregular, irregular activity belongs to the bulk."""


class BaselineFit(NamedTuple):
    """A baseline, with the results of the rows that it was fitted to."""

    baseline: Baseline
    scores: Scores
    p_values: Floats


def fit_baseline(
    log: Log, patterns: Patterns, channels: Sequence[str], table: IntervalTable, is_healthy: Mask | None
) -> BaselineFit:
    """Fit a baseline to the rows of `table` that are healthy; if `is_healthy` is None, to the bulk.

    `log` gives the names and the units. Gross outliers among a pattern's occurrences are left out even if
    they are declared healthy: one such calibration score would mask every fault below it.
    """
    is_member = np.isfinite(table.curves).any((1, 2)) & (True if is_healthy is None else is_healthy)
    models, scores, is_fitted = {}, score_intervals({}, table), np.zeros(len(table), bool)
    for index, rows in group_indices(table.model_indices):
        candidates = rows[is_member[rows]]
        rows = candidates[table.is_regular[candidates]]
        if 2 * len(rows) < len(candidates) and len(rows) < 2 * MIN_PROFILE_COUNT:
            # Recordings that each hold one cycle, cut at another phase than the pattern, have no occurrence.
            rows = candidates[table.correlations[candidates] >= _MIN_SUBSTITUTE_CORRELATION]
        if len(rows) < MIN_PROFILE_COUNT:
            is_member[candidates] = False
            continue
        load_indices = [channels.index(name) for name in patterns[index].channels if name in channels]
        fit = fit_model(table.profiles.select(rows), load_indices, is_healthy=is_healthy is not None)
        is_member[rows] = fit.is_inlier
        band = compute_band(table.curves[rows[fit.is_inlier]])
        models[index] = PatternModel(fit.model, np.sort(fit.scores.maxima[is_member[rows]], axis=0), band)
        scores.assign(rows, fit.scores)
        is_fitted[rows] = True
    rows = np.flatnonzero(~is_fitted)
    scores.assign(rows, score_intervals(models, table.select(rows)))
    if is_healthy is None and (is_other := is_member & ~is_fitted).any():
        is_member[is_other] = ~_find_irregular_outliers(table, scores.scores, is_member, is_other)
    baseline = Baseline(
        patterns=replace(patterns, log=None, model=None),
        channels=tuple(channels),
        units={name: unit for name, unit in {**patterns.units, **log.units}.items() if name in channels},
        source_channels=log.channels,
        time_column=log.time,
        models=models,
        pooled_scores=np.sort(scores.maxima[is_member], axis=0),
        irregular_fraction=float((is_member & ~table.is_regular).sum() / max(int(is_member.sum()), 1)),
        blocks=BlockStatistics(np.empty((0, 0)), 0, 0),
    )
    p_values = compute_interval_p_values(baseline, table, scores, is_member)
    statistics = compute_statistics(table, scores, p_values)
    blocks = summarize_blocks(statistics[is_member], assign_sessions(table)[is_member])
    return BaselineFit(replace(baseline, blocks=blocks), scores, p_values)


def _find_irregular_outliers(table: IntervalTable, scores: Floats, is_member: Mask, is_other: Mask) -> Mask:
    """Return which rows of `is_other`, those that no model was fitted to, lie outside the bulk."""
    lengths = np.diff(table.intervals)[:, 0]
    if max(is_other.mean(), lengths[is_other].sum() / lengths.sum()) > _MAX_IRREGULAR_FRACTION:
        return find_gross_outliers(scores[is_other])
    return find_gross_outliers(scores[is_member])[is_other[is_member]]
