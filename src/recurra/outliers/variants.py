"""Tell the regular patterns of a catalogue from their rare variants, which may be recurring faults."""

from collections.abc import Sequence

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.outliers.profiles import POINT_COUNT
from recurra.results.patterns import Pattern, Patterns

_MIN_REGULAR_COUNT = 8
_VARIANT_LIMITS = ((3, 1.5, 0.7), (5, 1.15, -1.0), (10, 1.5, -1.0))
"""A pattern is a variant of another if it passes one of these: the other's count over its own is at least the
first, the ratio of their lengths at most the second, and their templates' correlation at least the third."""


def select_regular_patterns(patterns: Patterns, counts: Sequence[int], *, is_healthy: bool) -> list[int]:
    """Return the indices of the patterns that get a model, given their occurrence `counts`.

    Unless the data `is_healthy`, a variant gets none: it may be a recurring fault.
    """
    min_count = min(_MIN_REGULAR_COUNT, max(counts, default=0))
    return [
        index
        for index, count in enumerate(counts)
        if count >= min_count and (is_healthy or find_parent_index(patterns, counts, index) is None)
    ]


def find_parent_index(patterns: Patterns, counts: Sequence[int], index: int) -> int | None:
    """Return the most frequent pattern of which the one at `index` is a rare variant, or None."""
    parents = [
        other
        for other, count in enumerate(counts)
        if count >= _MIN_REGULAR_COUNT
        and _is_variant(patterns[index], patterns[other], count / max(counts[index], 1))
        and other != index
    ]
    return max(parents, key=counts.__getitem__, default=None)


def _is_variant(pattern: Pattern, other: Pattern, count_ratio: float) -> bool:
    length_ratio = len(pattern.template) / len(other.template)
    min_correlations = [
        min_correlation
        for min_count_ratio, max_length_ratio, min_correlation in _VARIANT_LIMITS
        if count_ratio >= min_count_ratio and max(length_ratio, 1 / length_ratio) <= max_length_ratio
    ]
    if not min_correlations:
        return False
    curve, other_curve = (resample_template(each, get_pattern_columns(other)) for each in (pattern, other))
    rotations = np.array([np.roll(curve, shift, axis=0) for shift in range(POINT_COUNT)])
    correlation = correlate_curves(rotations, other_curve, np.ones(rotations.shape[:2], bool)).max()
    return bool(correlation >= min(min_correlations))


def get_pattern_columns(pattern: Pattern) -> list[int]:
    """Return the columns of the template in which `pattern` occurs."""
    return [pattern.columns.index(name) for name in pattern.channels]


def resample_template(pattern: Pattern, columns: list[int]) -> Floats:
    """Return `columns` of the template at `POINT_COUNT` points."""
    samples = (np.arange(POINT_COUNT) + 0.5) / POINT_COUNT * len(pattern.template)
    return pattern.template[samples.astype(np.int64)][:, columns]


def correlate_curves(values: Floats, curve: Floats, is_present: Mask) -> Floats:
    """Return the correlation of (..., point_count, column_count) `values` with `curve`, a column mean."""
    weights = is_present[..., None] / is_present.sum(-1).clip(1)[..., None, None]
    first, second = (each - (each * weights).sum(-2, keepdims=True) for each in (values, curve))
    norms = np.sqrt((weights * first**2).sum(-2)) * np.sqrt((weights * second**2).sum(-2))
    return ((weights * first * second).sum(-2) / np.where(norms > 0, norms, np.inf)).mean(-1)
