"""Quantise values to symbols, with equal-frequency bins."""

from itertools import pairwise

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.runtime.jit import kernel


def compute_quantile_edges(values: Floats, bins: int) -> Floats:
    """Return the ascending inner edges of at most `bins` bins for the finite `values` (n,).

    Equal values share a bin (uniqueness) and every value has one (allocation). Plain quantiles collapse
    when one value is common, such as a speed of 0, so such a value gets a bin to itself. There are fewer
    bins than asked if there are too few distinct values. An edge lies midway between two of them.

    >>> compute_quantile_edges(np.array([0.0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6]), 4).tolist()
    [0.5, 2.5, 4.5]
    """
    distinct, counts = np.unique(values, return_counts=True)
    cuts = np.arange(1, len(distinct)) if len(distinct) <= bins else _find_cut_indices(counts, bins)
    below, above = distinct[cuts - 1], distinct[cuts]
    middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)  # Adjacent floats have no midpoint.


def to_symbols(values: Floats, edges: Floats) -> Ints:
    """Return the bin of each value, from 0 to `len(edges)`. A value on an edge belongs to the upper bin.

    >>> to_symbols(np.array([-9.0, 0.5, 3.0, 99.0]), np.array([0.5, 2.5, 4.5])).tolist()
    [0, 1, 2, 3]
    """
    return np.searchsorted(edges, values, side="right")


@kernel
def quantize_with_hysteresis(values: Floats, edges: Floats, segments: Ints, hysteresis: float) -> Ints:
    """Like `to_symbols`, but within a segment the symbol changes only `hysteresis` past an edge.

    Samples outside `segments` get 0.
    """
    symbols = np.zeros(len(values), np.int64)
    for segment in range(len(segments)):
        symbol, margin = 0, 0.0
        for i in range(segments[segment, 0], segments[segment, 1]):
            while symbol < len(edges) and values[i] >= edges[symbol] + margin:
                symbol += 1
            while symbol > 0 and values[i] < edges[symbol - 1] - margin:
                symbol -= 1
            symbols[i], margin = symbol, hysteresis
    return symbols


@kernel
def compute_moving_mean(values: Floats, segments: Ints, width: int) -> Floats:
    """Return the centred mean over `width` samples, truncated to `segments`; other samples are copied."""
    means = values.copy()
    for segment in range(len(segments)):
        start, stop = segments[segment, 0], segments[segment, 1]
        low, high, total = start, start, 0.0
        for i in range(start, stop):
            while high < min(i - width // 2 + width, stop):
                total += values[high]
                high += 1
            if low < i - width // 2:
                total -= values[low]
                low += 1
            means[i] = total / (high - low)
    return means


def _find_cut_indices(counts: Ints, bins: int) -> Ints:
    """Return the indices of the distinct values that begin a bin, given more values than `bins`."""
    is_frequent = _mark_frequent_values(counts, bins)
    cumulative_counts = np.concatenate([[0], np.cumsum(counts)])
    boundaries = np.unique(
        np.concatenate([[0, len(counts)], np.flatnonzero(is_frequent), np.flatnonzero(is_frequent) + 1])
    )
    sizes, widths = np.diff(cumulative_counts[boundaries]), np.diff(boundaries)
    # Each frequent value and each range between them has a bin; the remaining bins split the largest.
    bin_counts = np.ones(len(sizes), int)
    for _ in range(bins - len(sizes)):
        bin_counts[np.argmax(np.where(bin_counts < widths, sizes / bin_counts, 0))] += 1
    cuts = [0]
    for (low, high), bin_count in zip(pairwise(boundaries), bin_counts, strict=True):
        for remaining in range(bin_count, 1, -1):
            target_count = (
                cumulative_counts[low] + (cumulative_counts[high] - cumulative_counts[low]) / remaining
            )
            cut = int(np.searchsorted(cumulative_counts, target_count))
            cut -= target_count - cumulative_counts[cut - 1] < cumulative_counts[cut] - target_count
            low = min(max(cut, low + 1), high - remaining + 1)
            cuts.append(low)
        cuts.append(high)
    while len(cuts) > bins + 1:
        cut_counts = cumulative_counts[cuts]
        del cuts[1 + int(np.argmin(cut_counts[2:] - cut_counts[:-2]))]
    return np.array(cuts[1:-1], int)


def _mark_frequent_values(counts: Ints, bins: int) -> Mask:
    """Mark the values whose count fills a bin, after more frequent ones have taken a bin each."""
    is_frequent = np.zeros(len(counts), bool)
    while (new := ~is_frequent & (counts * (bins - is_frequent.sum()) >= counts[~is_frequent].sum())).any():
        is_frequent |= new
    return is_frequent
