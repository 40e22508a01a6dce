"""Compare each occurrence with the reference period, and with the rest."""

import math
from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats, Ints, Mask, standardize_windows
from recurra.outliers.significance import find_outliers
from recurra.outliers.variants import find_parent_index
from recurra.trends.measures import TrendContext
from recurra.trends.series import TrendSeries
from recurra.trends.statistics.models import TrendModel
from recurra.trends.statistics.observations import Observations

_END_FRACTION = 0.25
"""The fraction of the blocks that counts as early, and as late."""
_MIN_OCCURRENCE_COUNT = 8
"""Among fewer occurrences none is unusual."""
_FALSE_DISCOVERY_RATE = 0.01
_MIN_RESOLUTION_MULTIPLE = 4.0
"""An unusual value lies at least this many steps of its resolution from the trend."""


@dataclass(frozen=True, eq=False)
class Deviations:
    """The observations behind a trend. Every array has a row for each."""

    indices: Ints
    """Their rows in the table of occurrences, or of windows."""
    positions: Floats
    measured: Floats
    adjusted: Floats
    """The value as it would be under the usual load."""
    is_early: Mask
    """Whether it lies in the reference period."""
    is_late: Mask
    reference: float
    """The median adjusted value of the reference period; NaN if it holds no observation."""
    has_unusual_level: Mask
    """Whether the value lies far from the trend, or from the pattern of which its own is a rare variant."""
    has_unusual_shape: Mask
    """Whether the response's course is far from the typical one, whatever its level and size."""

    @property
    def is_unusual(self) -> Mask:
        return self.has_unusual_level | self.has_unusual_shape


def compute_deviations(
    context: TrendContext,
    series: TrendSeries,
    observations: Observations,
    model: TrendModel | None,
    period: tuple[float, float] | None,
) -> Deviations:
    """Describe the fully adjusted `observations` of `series`; `period` is any reference period."""
    positions, values = observations.positions, observations.values
    block_positions = observations.compute_block_means(positions[:, None])[:, 0]
    block_count = len(block_positions)
    ranks = np.argsort(np.argsort(block_positions, kind="stable"))[observations.occupied_blocks[1]]
    end_count = math.ceil(_END_FRACTION * block_count)
    is_early, is_late = ranks < end_count, ranks >= block_count - end_count
    if model and model.steps and not model.drift:
        is_early &= positions <= model.steps[0][0].midpoint
        is_late &= positions > model.steps[-1][0].midpoint
    if period:
        is_early = (period[0] <= positions) & (positions < period[1])
    has_unusual_level = has_unusual_shape = np.zeros(len(values), bool)
    if model and series.pattern is not None and len(values) >= _MIN_OCCURRENCE_COUNT:
        residuals = values - model.predict_values(positions)
        has_unusual_level = find_outliers(residuals[:, None], _FALSE_DISCOVERY_RATE)
        has_unusual_level &= np.abs(residuals) > _MIN_RESOLUTION_MULTIPLE * observations.resolution
        if series.measure.kind in ("mean", "swing"):
            column = context.options.responses.index(series.measure.name)
            curves = context.measurements.occurrences.curves[observations.indices, column, :, None]
            shapes = standardize_windows(curves.astype(float))[0][..., 0]
            has_unusual_shape = find_outliers(shapes, _FALSE_DISCOVERY_RATE)
            if series.measure.kind == "mean":
                has_unusual_level |= _differs_from_parent(context, observations.indices, column)
    return Deviations(
        indices=observations.indices,
        positions=positions,
        measured=observations.raw_values,
        adjusted=values,
        is_early=is_early,
        is_late=is_late & ~is_early,
        reference=float(np.median(values[is_early])) if is_early.any() else math.nan,
        has_unusual_level=has_unusual_level,
        has_unusual_shape=has_unusual_shape,
    )


def _differs_from_parent(context: TrendContext, indices: Ints, column: int) -> Mask:
    """Return which occurrences at `indices` have a mean that is an outlier among those of a parent pattern.

    A fault that recurs forms a pattern of its own, within which it is the norm.
    """
    table, machines = context.measurements.occurrences, context.layout.occurrences.machine_indices
    is_comparable = context.usable_occurrences & (machines == machines[indices[0]])
    is_comparable &= np.isfinite(table.means[:, column])
    counts = np.bincount(table.pattern_indices[is_comparable], minlength=len(context.patterns)).tolist()
    parent = find_parent_index(context.patterns, counts, int(table.pattern_indices[indices[0]]))
    if parent is None:
        return np.zeros(len(indices), bool)
    rows = np.r_[indices, np.flatnonzero(is_comparable & (table.pattern_indices == parent))]
    return find_outliers(table.means[rows, column, None], _FALSE_DISCOVERY_RATE)[: len(indices)]
