"""Containment tests on time maps, and their conversion to disjoint occurrences of whole samples."""

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices, rank_within_groups
from recurra.methods.elastic.attributes import compute_median
from recurra.methods.elastic.fitting import find_run
from recurra.runtime.jit import exact_kernel


def compute_lengths(maps: Floats | Ints) -> Floats:
    """Return the length of each interval or time map."""
    return (maps[:, -1] - maps[:, 0]).astype(float, copy=False)


def compute_median_length(maps: Floats | Ints) -> float:
    return compute_median(compute_lengths(maps))


def trim_maps(
    runs: Ints, maps: Floats, min_length: float = 1, max_length: float = np.inf
) -> tuple[Floats, Mask]:
    """Round maps that overlap slightly to disjoint ones, within `runs` and the limits on length.

    The order is kept. A map with no space for `min_length` is dropped; the mask marks the others.
    """
    order = np.argsort(maps[:, 0])
    maps, middles = maps[order], (maps[order, :1] + maps[order, -1:]) / 2
    lengths = maps[:, -1:] - maps[:, :1]
    bounds = runs[find_segment_indices(runs[:, 0], middles[:, 0])].astype(float)
    borders = ((maps[:-1, -1] + maps[1:, 0]) / 2).round()
    bounds[:-1, 1], bounds[1:, 0] = np.minimum(bounds[:-1, 1], borders), np.maximum(bounds[1:, 0], borders)
    maps = middles + (maps - middles) * lengths.clip(min_length, max_length) / lengths
    ends = maps[:, [0, -1]].clip(bounds[:, :1], bounds[:, 1:]).round()
    lengths = (ends[:, 1] - ends[:, 0]).clip(min_length, max_length)
    starts = np.minimum(ends[:, 0], bounds[:, 1] - lengths)
    ends = np.column_stack([starts, starts + lengths])
    maps = maps.clip(ends[:, :1], ends[:, 1:])
    maps[:, [0, -1]] = ends
    original_order = np.argsort(order)
    is_kept = (starts >= bounds[:, 0])[original_order]
    return maps[original_order][is_kept], is_kept


@exact_kernel
def compute_containment(maps: Floats, intervals: Floats) -> Floats:
    """Return the largest fraction of each map in one of `intervals`, which are sorted and not nested."""
    fractions = np.zeros(len(maps))
    for i in range(len(maps)):
        start, stop, a, b = maps[i, 0], maps[i, -1], 0, len(intervals)
        while a < b:
            if intervals[(a + b) // 2, 1] <= start:
                a = (a + b) // 2 + 1
            else:
                b = (a + b) // 2
        while a < len(intervals) and intervals[a, 0] < stop:
            fractions[i] = max(
                fractions[i], (min(stop, intervals[a, 1]) - max(start, intervals[a, 0])) / (stop - start)
            )
            a += 1
    return fractions


@exact_kernel
def find_free_maps(maps: Floats, runs: Ints, excluded: Floats) -> Mask:
    """Return whether each map lies mostly within its run, and mostly outside each `excluded` interval."""
    fractions, free = compute_containment(maps, excluded), np.empty(len(maps), np.bool_)
    for i in range(len(maps)):
        low, high = find_run(runs, maps[i])
        inside = min(maps[i, -1], high) - max(maps[i, 0], low)
        free[i] = fractions[i] < 0.5 and inside > 0.8 * (maps[i, -1] - maps[i, 0])
    return free


def to_sorted_intervals(maps: Floats) -> Floats:
    """Return the intervals of `maps`, sorted by start and without those nested in another."""
    ends = maps[:, :: maps.shape[1] - 1][maps[:, 0].argsort(kind="stable")]
    return ends[ends[:, 1] >= np.maximum.accumulate(ends[:, 1])]


def find_overlaps(first: Floats, second: Floats) -> tuple[Ints, Ints]:
    """Return the rows in `first` and in `second` of all pairs of intervals that overlap."""
    pairs = []
    for earlier, later, side in ((first, second, "left"), (second, first, "right")):
        order = np.argsort(later[:, 0], kind="stable")
        starts = later[order, 0].searchsorted(earlier[:, 0], side)
        counts = (later[order, 0].searchsorted(earlier[:, 1]) - starts).clip(0)
        pairs.append(
            (
                np.repeat(np.arange(len(earlier)), counts),
                order[starts.repeat(counts) + rank_within_groups(counts)],
            )
        )
    return np.r_[pairs[0][0], pairs[1][1]], np.r_[pairs[0][1], pairs[1][0]]


def intersect_intervals(first: Floats, second: Floats) -> Floats:
    """Return the intersection of each row of `first` with the same row of `second`, which it overlaps."""
    return np.column_stack([np.maximum(first[:, 0], second[:, 0]), np.minimum(first[:, 1], second[:, 1])])
