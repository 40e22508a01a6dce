"""Pool the observations of several patterns, which lie at different levels.

The levels are compared only within blocks that the patterns share. A cycle that wear turns into one pattern
after another is thus followed through the whole chain, while a change of the mix of patterns is no trend.
"""

from collections.abc import Sequence

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.trends.statistics.observations import Observations
from recurra.trends.statistics.robust import estimate_local_scale, fit_huber

_PRIOR_COUNT = 4
"""The median pattern's variance counts as this many observations in that of each pattern."""
_MIN_RELATIVE_LEVEL = 0.01
_OFFSET_RIDGE = 1e-3
"""The prior precision of a pattern's offset, relative to that of one block's value."""
_MAX_WEIGHT_RATIO = 4.0
"""No pattern's observations weigh more than this many times those of the median pattern."""


def pool_observations(
    parts: Sequence[Observations], *, relative: bool, is_window: bool = False
) -> Observations | None:
    """Join the observations of several patterns at a common level, each weighted by its precision.

    With `relative` they are scaled to that level, so that a change of 5% in each is one of 5% in all;
    otherwise they are shifted. Returns None if no part lies in more than one block.
    """
    parts = [part for part in parts if len(part.occupied_blocks[0]) > 1]
    medians = np.array([np.median(part.values) for part in parts])
    is_scalable = medians * (-1 if medians.sum() < 0 else 1) > 0
    if relative := relative and bool(is_scalable.any()):
        parts, medians = (
            [part for part, keep in zip(parts, is_scalable, strict=True) if keep],
            medians[is_scalable],
        )
    if len(parts) < 2:
        return parts[0] if parts else None
    counts = np.array([len(part) for part in parts])
    precisions = _estimate_precisions(parts, medians if relative else np.ones(len(parts)))
    if is_window:  # The errors of a noisy class also persist, so they do not average out over many windows.
        precisions = precisions**2
    totals = np.array([np.bincount(part.block_indices, minlength=len(part.error_sums)) for part in parts]).T

    def align_levels(arrays: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
        """Return the parts' `arrays` at the common level, each part's factor, and the levels' error modes."""
        locations = [part.compute_block_locations(array) for part, array in zip(parts, arrays, strict=True)]
        if relative:
            pairs = zip(locations, medians, strict=True)
            locations = [
                np.log(np.maximum(each / median, _MIN_RELATIVE_LEVEL) * abs(median)) for each, median in pairs
            ]
        levels, errors = _estimate_levels(locations, totals, precisions)
        common_level = np.average(levels, weights=precisions * counts)
        if not relative:
            return (
                np.concatenate(arrays) + (common_level - levels).repeat(counts),
                np.ones(len(parts)),
                errors,
            )
        factors = np.exp(common_level - levels)
        return np.concatenate(arrays) * factors.repeat(counts), factors, errors * np.exp(common_level)

    values, factors, level_errors = align_levels([part.values for part in parts])
    is_adjusted = any(part.values is not part.raw_values for part in parts)
    load_errors = [part.error_sums * scale for part, scale in zip(parts, factors * precisions, strict=True)]
    return Observations(
        indices=np.concatenate([part.indices for part in parts]),
        positions=np.concatenate([part.positions for part in parts]),
        block_indices=np.concatenate([part.block_indices for part in parts]),
        values=values,
        raw_values=align_levels([part.raw_values for part in parts])[0] if is_adjusted else values,
        weights=precisions.repeat(counts),
        covariates=np.concatenate([part.covariates for part in parts]),
        error_sums=np.hstack([(totals * precisions) @ level_errors, *load_errors]),
        resolution=float(
            np.average(factors * [part.resolution for part in parts], weights=precisions * counts)
        ),
    )


def _estimate_precisions(parts: Sequence[Observations], units: Floats) -> Floats:
    """Return each part's inverse variance in its `units`, relative to the median and shrunk towards it."""
    counts = np.array([len(part) for part in parts])
    # At a lag of one block's worth, the differences include what varies from block to block.
    scales = [
        max(estimate_local_scale(part.values, len(part) // len(part.occupied_blocks[0])), part.resolution)
        for part in parts
    ]
    variances = (scales / units) ** 2
    typical = np.median(variances)
    return np.minimum(
        (counts + _PRIOR_COUNT) / (counts * variances / typical + _PRIOR_COUNT), _MAX_WEIGHT_RATIO
    )


def _estimate_levels(locations: Sequence[Floats], totals: Ints, precisions: Floats) -> tuple[Floats, Floats]:
    """Fit location = level of the part + effect of the block.

    `totals` is (all blocks, part_count): the number of observations. Returns the levels, and a square root
    of their covariance. Parts that share no block, even through others, are each centred on their median.
    """
    part_indices, block_indices = np.nonzero(totals.T)
    medians = np.array([np.median(location) for location in locations])
    target = np.concatenate(locations) - medians[part_indices]
    cell_weights = np.sqrt(totals) * precisions
    fractions = cell_weights / np.maximum(cell_weights.sum(1, keepdims=True), 1e-300)
    design = np.eye(len(locations))[part_indices] - fractions[block_indices]
    target -= np.bincount(block_indices, fractions[block_indices, part_indices] * target)[block_indices]
    is_shared = np.count_nonzero(totals, axis=1)[block_indices] > 1
    if np.count_nonzero(is_shared) < 2 * len(locations):
        return medians, np.empty((len(locations), 0))
    design, weights = design[is_shared], cell_weights[block_indices, part_indices][is_shared]
    fit = fit_huber(design, target[is_shared], weights, min_scale=1e-30, ridge=_OFFSET_RIDGE)
    eigenvalues, vectors = np.linalg.eigh((design.T * weights) @ design)
    is_identified = eigenvalues > _OFFSET_RIDGE
    return medians + fit.coefficients, fit.scale * vectors[:, is_identified] / np.sqrt(
        eigenvalues[is_identified]
    )
