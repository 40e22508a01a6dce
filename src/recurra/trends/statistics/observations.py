"""One value for each occurrence, and their aggregation to one value for each block of time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.trends.statistics.robust import (
    HUBER_THRESHOLD,
    compute_group_medians,
    estimate_local_scale,
    estimate_robust_scale,
    remove_spikes,
)

_LOCATION_ITERATIONS = 2


@dataclass(frozen=True, eq=False)
class TimeBlocks:
    """The intervals of time into which a log is cut. Every array has a row for each block."""

    times: Floats
    """Days on the log's clock; NaN if the recordings share none."""
    elapsed_fractions: Floats
    """The time since the start of a session or day over the longest one; NaN unless several are alike."""
    sessions: Ints
    """Blocks with the same label lie in one uninterrupted period of operation."""
    days: Ints
    """Blocks with the same label lie in sessions that began on the same day."""

    def __len__(self) -> int:
        return len(self.times)

    def select(self, indices: Ints) -> TimeBlocks:
        return TimeBlocks(*(column[indices] for column in vars(self).values()))


@dataclass(frozen=True, eq=False)
class BlockSeries:
    """One value for each block, in the order of the axis. This is what the tests read."""

    positions: Floats
    values: Floats
    weights: Floats
    """Inverse variances, up to a factor; at most 1."""
    blocks: TimeBlocks
    resolution: float
    """A positive lower bound on the noise of a value."""
    covariates: Floats
    """(block_count, covariate_count) regressors that are fitted together with the trend."""
    error_modes: Floats
    """(block_count, mode_count) the error of earlier adjustments is these times standard normal variables."""
    is_robust: bool = True
    """False where a large value is no outlier, as among counts that are mostly zero."""
    sampling_scale: float = 0.0
    """The standard deviation that a typical block's finite sample gives its value; 0 if it is not used."""

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def local_scale(self) -> float:
        """The noise of a value, from the differences between neighbours."""
        return max(estimate_local_scale(self.values), self.resolution)

    def compute_despiked_values(self, nuisance: Floats) -> Floats:
        """Return centred values for least squares, without the outliers that `nuisance` does not explain."""
        values = self.values - np.median(self.values)
        if not self.is_robust:
            return values
        explained = nuisance @ np.linalg.lstsq(nuisance, values)[0] if nuisance.size else 0.0
        return explained + remove_spikes(values - explained, self.local_scale)


@dataclass(frozen=True, eq=False)
class Observations:
    """Values of one measure, a row for each occurrence or window; in time order within a pattern."""

    indices: Ints
    """The rows of the table that they were taken from."""
    positions: Floats
    """On the trend's axis."""
    block_indices: Ints
    values: Floats
    """Adjusted for the load."""
    raw_values: Floats
    """Before that adjustment."""
    weights: Floats
    covariates: Floats
    """(count, covariate_count) as in `BlockSeries`."""
    error_sums: Floats
    """(all blocks, mode_count) the `error_modes` of `BlockSeries`, times each block's total weight."""
    resolution: float

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def occupied_blocks(self) -> tuple[Ints, Ints]:
        """The blocks that hold observations, and for each observation its index among those."""
        is_occupied = np.bincount(self.block_indices) > 0
        return np.flatnonzero(is_occupied), (np.cumsum(is_occupied) - 1)[self.block_indices]

    def select(self, indices: Ints) -> Observations:
        """Return the observations at `indices`."""
        names = ("indices", "positions", "block_indices", "values", "raw_values", "weights", "covariates")
        totals, kept_totals = (
            np.bincount(self.block_indices[rows], self.weights[rows], len(self.error_sums))
            for rows in (..., indices)
        )
        error_sums = self.error_sums * (kept_totals / np.maximum(totals, 1e-300))[:, None]
        return replace(self, error_sums=error_sums, **{name: getattr(self, name)[indices] for name in names})

    def move_to_level(self, level: float, *, relative: bool) -> Observations:
        """Return the observations with a raw median of `level`: scaled if `relative`, or else shifted."""
        median = float(np.median(self.raw_values))
        factor = level / median if relative and level * median > 0 else 1.0
        values, raw_values = (level + factor * (each - median) for each in (self.values, self.raw_values))
        return replace(self, values=values, raw_values=raw_values, error_sums=factor * self.error_sums)

    def compute_block_locations(self, values: Floats) -> Floats:
        """Return a two-step Huber location of `values` for each occupied block, started from its median.

        A block that contains a step therefore takes the level of its larger part.
        """
        groups = self.occupied_blocks[1]
        locations, roots = compute_group_medians(values, groups), np.sqrt(self.weights)
        limit = HUBER_THRESHOLD * estimate_robust_scale((values - locations[groups]) * roots, len(locations))
        for _ in range(_LOCATION_ITERATIONS):
            corrections = np.bincount(
                groups, ((values - locations[groups]) * roots).clip(-limit, limit) * roots
            )
            locations += corrections / np.bincount(groups, self.weights)
        return locations

    def estimate_sampling_scale(self) -> float:
        """Return the standard error of a typical block's mean, from neighbouring values within blocks."""
        groups = self.occupied_blocks[1]
        differences = np.diff(self.values)[np.diff(groups) == 0]
        if len(differences) < len(self.occupied_blocks[0]):
            return 0.0
        return estimate_robust_scale(differences) * float(np.sqrt(np.mean(0.5 / np.bincount(groups))))

    def compute_block_means(self, columns: Floats) -> Floats:
        """Return the weighted means of (count, column_count) `columns` for each occupied block."""
        occupied, groups = self.occupied_blocks
        sums = [np.bincount(groups, self.weights * (column - column[0])) for column in columns.T]
        return (
            columns[0] + np.reshape(sums, (-1, len(occupied))).T / np.bincount(groups, self.weights)[:, None]
        )

    def aggregate_blocks(self, blocks: TimeBlocks, *, raw: bool = False) -> BlockSeries:
        """Return the blocks' robust means: of the `raw_values` if `raw`, or else of the `values`."""
        occupied, groups = self.occupied_blocks
        totals = np.bincount(groups, self.weights)
        means = self.compute_block_means(np.column_stack([self.positions, self.covariates]))
        order = np.argsort(means[:, 0], kind="stable")
        kept = slice(0 if raw else None)
        return BlockSeries(
            positions=means[order, 0],
            values=self.compute_block_locations(self.raw_values if raw else self.values)[order],
            weights=compute_block_weights(totals)[order],
            blocks=blocks.select(occupied[order]),
            resolution=self.resolution,
            covariates=means[order, 1:][:, kept],
            error_modes=(self.error_sums[occupied] / totals[:, None])[order][:, kept],
        )


def compute_block_weights(amounts: Floats) -> Floats:
    """Return the weights of blocks that hold these `amounts` of data; the fullest quarter gets 1.

    The data of a block shares its conditions, so the weight saturates: in a block of median size, half of
    the variance is taken to be common to its observations.

    >>> compute_block_weights(np.array([1.0, 3.0, 3.0, 3.0, 90.0])).tolist()
    [0.5, 1.0, 1.0, 1.0, 1.0]
    """
    ranked = np.sort(amounts)
    median, upper_quartile = ranked[len(ranked) // 2], ranked[3 * len(ranked) // 4]
    return np.minimum(amounts / (amounts + median) * (upper_quartile + median) / upper_quartile, 1.0)


def compute_resolution(values: Floats, minimum: float = 0.0) -> float:
    """Return the size below which a difference between `values` is a rounding error; at least `minimum`."""
    return max(minimum, 1e-11 * float(np.abs(values).mean()), 1e-30)
