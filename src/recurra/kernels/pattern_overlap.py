"""The overlap of two patterns: the Jaccard index of the samples that they cover.

This is Eq. 11 of the patterns paper. A pattern is a (k, 2) array of disjoint intervals on one axis.
"""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.intervals import compute_covered_lengths
from recurra.runtime.jit import kernel

MAX_OVERLAP = 0.5
"""The overlap above which two patterns are duplicates."""


def count_shared_samples(first: Sequence[Ints | Floats], second: Sequence[Ints | Floats]) -> Ints:
    """Return the (len(first), len(second)) intersection sizes, in samples. The loop is over `first`.

    >>> count_shared_samples([np.array([[0, 4], [10, 14]])], [np.array([[2, 12]])]).tolist()
    [[4]]
    """
    offsets, intervals = _flatten_patterns(second)
    shared = np.zeros((len(first), len(second)), np.int64)
    for row, pattern in zip(shared, first, strict=True):
        pattern_intervals = _flatten_patterns([pattern])[1]
        if len(pattern_intervals):
            covered = compute_covered_lengths(
                intervals, pattern_intervals[np.argsort(pattern_intervals[:, 0])]
            )
            row[:] = np.diff(np.append(0, covered.cumsum())[offsets]).round()
    return shared


def select_distinct_patterns(
    patterns: Sequence[Ints | Floats], max_overlap: float = MAX_OVERLAP, limit: int | None = None
) -> Ints:
    """Return the indices of the first `limit` patterns that overlap no selected one by over `max_overlap`.

    `patterns` are sorted best first. A time map counts as the interval between its outer knots.

    >>> select_distinct_patterns([np.array([[0, 10]]), np.array([[1, 11]]), np.array([[8, 30]])]).tolist()
    [0, 2]
    """
    offsets, intervals = _flatten_patterns(patterns)
    intervals -= intervals.min(initial=0)
    index = _create_index(intervals, len(patterns))
    return _select_distinct(
        offsets, intervals, index, float(max_overlap), len(patterns) if limit is None else limit
    )


def _flatten_patterns(patterns: Sequence[Ints | Floats]) -> tuple[Ints, Ints]:
    """Return the first row of each pattern, and all intervals as one int64 array."""
    offsets = np.cumsum([0, *map(len, patterns)], dtype=np.int64)
    bounds = [np.asarray(pattern)[:, [0, -1]] for pattern in patterns if len(pattern)]
    return offsets, np.ascontiguousarray(np.rint(np.concatenate([np.empty((0, 2)), *bounds])), np.int64)


_OverlapIndex = tuple[Ints, Ints, Ints, Ints]
"""A spatial hash of the selected patterns' intervals; see `_create_index`."""


def _create_index(intervals: Ints, pattern_count: int) -> _OverlapIndex:
    """Return an empty index with capacity for `pattern_count` patterns of these non-negative `intervals`."""
    # With buckets as wide as the mean interval, an interval has under three entries on average.
    bucket_width = 1 + int(np.sum(intervals[:, 1] - intervals[:, 0])) // max(1, len(intervals))
    state = np.array([bucket_width, 0, 0], np.int64)  # Bucket width, entry count and pattern count.
    heads = np.full(intervals.max(initial=0) // bucket_width + 1, -1, np.int64)
    # An entry is (start, stop, owner, next in the bucket); a pattern is its size and two scratch values.
    return state, heads, np.empty((3 * len(intervals), 4), np.int64), np.zeros((pattern_count, 3), np.int64)


@kernel
def _insert_if_distinct(intervals: Ints, index: _OverlapIndex, max_overlap: float) -> bool:
    """Add a pattern to `index` and return True, unless its overlap with one there exceeds `max_overlap`."""
    state, heads, entries, pattern_table = index
    bucket_width, size, overlap_count = state[0], 0, 0
    for i in range(len(intervals)):
        start, stop = intervals[i, 0], intervals[i, 1]
        size += stop - start
        for bucket in range(start // bucket_width, (stop - 1) // bucket_width + 1):
            entry = heads[bucket]
            while entry >= 0:
                shared, owner = (
                    min(stop, entries[entry, 1]) - max(start, entries[entry, 0]),
                    entries[entry, 2],
                )
                if shared > 0:
                    if not pattern_table[owner, 1]:
                        pattern_table[overlap_count, 2] = owner
                        overlap_count += 1
                    pattern_table[owner, 1] += shared
                entry = entries[entry, 3]
    is_distinct = True
    for t in range(overlap_count):
        owner = pattern_table[t, 2]
        is_distinct &= pattern_table[owner, 1] <= max_overlap * (
            size + pattern_table[owner, 0] - pattern_table[owner, 1]
        )
        pattern_table[owner, 1] = 0
    if is_distinct:
        for i in range(len(intervals)):
            start, stop = intervals[i, 0], intervals[i, 1]
            for bucket in range(start // bucket_width, (stop - 1) // bucket_width + 1):
                entry = state[1]
                entries[entry, 0], entries[entry, 1] = (
                    max(start, bucket * bucket_width),
                    min(stop, (bucket + 1) * bucket_width),
                )
                entries[entry, 2], entries[entry, 3] = state[2], heads[bucket]
                heads[bucket] = entry
                state[1] += 1
        pattern_table[state[2], 0] = size
        state[2] += 1
    return is_distinct


@kernel
def _select_distinct(
    offsets: Ints, intervals: Ints, index: _OverlapIndex, max_overlap: float, limit: int
) -> Ints:
    selected, count = np.empty(len(offsets) - 1, np.int64), 0
    for p in range(len(selected)):
        if count < limit and _insert_if_distinct(intervals[offsets[p] : offsets[p + 1]], index, max_overlap):
            selected[count] = p
            count += 1
    return selected[:count]


_COVERED_WEIGHT = 0.03
"""The fraction of its score that a pattern keeps when better ones cover all its samples."""


def rank_by_new_coverage(offsets: Ints, intervals: Ints, scores: Floats) -> Iterator[tuple[int, float]]:
    """Yield patterns with their scores, discounted for what earlier ones cover; skip duplicates of those.

    Pattern p is rows offsets[p] to offsets[p + 1] of the int64 `intervals`.
    """
    covered_mask, index = np.zeros(intervals.max(initial=0), bool), _create_index(intervals, len(scores))
    # Discounts only grow, so an updated score that still heads the queue is the maximum (lazy greedy).
    queue = [(-score, pattern) for pattern, score in enumerate(scores.tolist())]
    heapq.heapify(queue)
    while queue:
        pattern = heapq.heappop(queue)[1]
        pattern_intervals = intervals[offsets[pattern] : offsets[pattern + 1]]
        score = scores[pattern] * (
            _COVERED_WEIGHT
            + (1 - _COVERED_WEIGHT) * _compute_uncovered_fraction(covered_mask, pattern_intervals) ** 2
        )
        if queue and score < -queue[0][0]:
            heapq.heappush(queue, (-score, pattern))
        elif _insert_if_distinct(pattern_intervals, index, MAX_OVERLAP):
            _mark_intervals(covered_mask, pattern_intervals)
            yield pattern, float(score)


@kernel
def _compute_uncovered_fraction(covered_mask: Mask, intervals: Ints) -> float:
    size = covered = 0
    for i in range(len(intervals)):
        part = covered_mask[intervals[i, 0] : intervals[i, 1]]
        size += len(part)
        for j in range(len(part)):
            covered += part[j]
    return 1 - covered / size


@kernel
def _mark_intervals(covered_mask: Mask, intervals: Ints) -> None:
    for i in range(len(intervals)):
        covered_mask[intervals[i, 0] : intervals[i, 1]] = True
