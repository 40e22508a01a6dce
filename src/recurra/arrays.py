"""Array type aliases, and the operations on groups, intervals and windows that must load without Numba.

Intervals are `(interval_count, 2)` arrays of half-open `[start, stop)` bounds.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

FLAT_TOLERANCE = 1e-13
"""A standard deviation up to this fraction of the mean is rounding error: the sequence is constant."""


def group_indices(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct label, in ascending order, with the indices at which it occurs.

    >>> [(label, rows.tolist()) for label, rows in group_indices(np.array([7, 2, 7]))]
    [(2, [1]), (7, [0, 2])]
    """
    order = np.argsort(labels, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(labels[order])) + 1).tolist(), len(order)]
    return ((int(labels[order[start]]), order[start:stop]) for start, stop in pairwise(edges) if stop)


def rank_within_groups(counts: Ints) -> Ints:
    """Return each item's index within its group, for concatenated groups of sizes `counts`.

    >>> rank_within_groups(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def find_segment_indices(starts: NDArray[Any], positions: NDArray[Any]) -> Ints:
    """Return the index of the last of the ascending `starts` at or before each position, or 0 if none is.

    >>> find_segment_indices(np.array([2, 10, 20]), np.array([0, 2, 19, 20])).tolist()
    [0, 0, 1, 2]
    """
    return np.maximum(starts.searchsorted(positions, "right") - 1, 0)


def mark_covered(intervals: Ints, sample_count: int) -> Mask:
    """Return, for each of `sample_count` samples, whether one of the `intervals` contains it."""
    bounds = intervals.clip(0, sample_count).T
    start_counts, stop_counts = (np.bincount(column, minlength=sample_count + 1) for column in bounds)
    return (start_counts - stop_counts).cumsum()[:sample_count] > 0


def compute_union[Scalar: np.generic](intervals: NDArray[Scalar]) -> NDArray[Scalar]:
    """Sort `intervals` by start, and trim from each what earlier ones cover. Some may become empty.

    >>> compute_union(np.array([[8, 12], [0, 10], [2, 4]])).tolist()
    [[0, 10], [10, 10], [10, 12]]
    """
    ordered = intervals[np.argsort(intervals[:, 0], kind="stable")]
    return np.maximum.accumulate(ordered.ravel()).reshape(-1, 2)


def standardize_windows(windows: Floats) -> tuple[Floats, Floats, Floats]:
    """Z-normalise each channel of `windows` (window_count, length, channel_count); a constant one becomes 0.

    Also returns the means and the standard deviations, each (window_count, channel_count).
    """
    means = windows.mean(1, keepdims=True)
    centered = windows - means
    deviations = np.sqrt((centered**2).mean(1, keepdims=True))
    deviations[deviations <= FLAT_TOLERANCE * np.abs(means)] = 0.0
    return centered / np.where(deviations > 0, deviations, np.inf), means[:, 0], deviations[:, 0]
