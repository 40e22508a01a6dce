"""Groups of subsequences that are closer to each other than to their other neighbors."""

from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.methods.elastic.loose.contrast import (
    EXCLUSION_BINS,
    MAX_GROUP_BINS,
    MIN_GROUP_BINS,
    STEP_PENALTY,
)
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.paths import (
    FORBIDDEN,
    Paths,
    allocate_paths,
    fill_paths,
    find_best_ends,
    trace_path,
)
from recurra.methods.elastic.reshaping import find_best_run
from recurra.runtime.jit import exact_kernel

_NEIGHBOR_COUNT = 16
_MAX_GROUP_SIZE = 2 * _NEIGHBOR_COUNT
_MIN_CONTRAST = PARAMETERS.min_loose_contrast
_MAX_OVERLAP = 2 * PARAMETERS.max_overlap
"""The fraction of an occurrence that may lie in earlier groups."""


class NeighborSets(NamedTuple):
    """Every subsequence of even length, with its nearest neighbors."""

    spans: Ints
    """(k, neighbors + 1, 2) in bins, the query first."""
    totals: Floats
    """(k, neighbors + 1) their contrasts; the minimum where there are no more."""

    def select_lengths(self, min_length: float, max_length: float) -> NeighborSets:
        lengths = self.spans[:, 0, 1] - self.spans[:, 0, 0]
        rows = (min_length <= lengths) & (lengths <= max_length)
        return NeighborSets(self.spans[rows], self.totals[rows])


class Group(NamedTuple):
    """Similar subsequences."""

    spans: Ints
    saving: float
    """The total contrast by which its members exceed the best non-member."""


@exact_kernel
def find_neighbor_sets(scores: Floats) -> NeighborSets:
    """Return the neighbors of all subsequences. One path search from each start serves all lengths."""
    count, paths = 0, allocate_paths(MAX_GROUP_BINS, len(scores))
    capacity = (len(scores) // 2 + 1) * (MAX_GROUP_BINS - MIN_GROUP_BINS + 2) // 2
    spans, totals = (
        np.zeros((capacity, _NEIGHBOR_COUNT + 1, 2), np.int64),
        np.full((capacity, _NEIGHBOR_COUNT + 1), -_MIN_CONTRAST),
    )
    for start in range(0, len(scores) - MIN_GROUP_BINS + 1, 2):
        rows = scores[start : start + MAX_GROUP_BINS]
        fill_paths(rows, STEP_PENALTY, paths)
        for length in range(MIN_GROUP_BINS, len(rows) + 1, 2):
            spans[count, 0, 0], spans[count, 0, 1] = start, start + length
            count += find_best_ends(paths, length - 1, -_MIN_CONTRAST, spans[count], totals[count], 1) > 1
    return NeighborSets(spans[:count], totals[:count])


def find_best_group(neighbor_sets: NeighborSets, used: Mask) -> Group | None:
    """The best group that lies mostly outside the used bins."""
    saving, row, last = _find_best_set(neighbor_sets, np.r_[0, used.cumsum()])
    if not saving:
        return None
    spans = neighbor_sets.spans[row, : last + 1]
    return Group(spans[_find_free(spans, used)], saving)


@exact_kernel
def _find_best_set(neighbor_sets: NeighborSets, used: Ints) -> tuple[float, int, int]:
    """Return the best saving, its row and its last neighbor. `used` holds prefix counts of used bins."""
    best = 0.0, 0, 0
    for row in range(len(neighbor_sets.spans)):
        total, count = 0.0, 0
        for k in range(_NEIGHBOR_COUNT):
            start, stop = neighbor_sets.spans[row, k, 0], neighbor_sets.spans[row, k, 1]
            free = used[stop] - used[start] <= _MAX_OVERLAP * (stop - start)
            if (k and neighbor_sets.totals[row, k] <= _MIN_CONTRAST) or not (k or free):
                break
            if k and free:
                total, count = total + neighbor_sets.totals[row, k], count + 1
                if total - count * neighbor_sets.totals[row, k + 1] > best[0]:
                    best = total - count * neighbor_sets.totals[row, k + 1], row, k
    return best


def _find_free(spans: Ints, used: Mask) -> Mask:
    return np.diff(np.r_[0, used.cumsum()][spans])[:, 0] <= _MAX_OVERLAP * np.diff(spans)[:, 0]


def refine_group(scores: Floats, group: Group, used: Mask, min_length: int, max_length: int) -> Floats | None:
    """Return (k, rows) positions, after two updates of the members and one of the boundaries."""
    start, stop = group.spans[0]
    positions = np.vstack(
        [np.arange(start, stop) + 0.5, _trace_spans(_compute_paths(scores[start:stop]), group.spans[1:])]
    )
    for iteration in range(2):
        if iteration:
            positions = _adjust_boundaries(scores, positions, used, min_length, max_length)
        profile = _compute_profile(scores, positions.astype(np.int64))
        paths = _compute_paths(profile)
        spans, totals = np.empty((_MAX_GROUP_SIZE, 2), np.int64), np.empty(_MAX_GROUP_SIZE)
        count = find_best_ends(paths, len(profile) - 1, FORBIDDEN / 4, spans, totals, 0)
        free = np.flatnonzero(_find_free(spans[:count], used))
        if len(free) < 2:
            return None
        # Membership ends at the widest gap, and a gap counts for more with more members before it.
        gaps = -np.diff(totals[:count], append=totals[count - 1])[free] * np.sqrt(np.arange(len(free)))
        max_count = max(2, np.count_nonzero(totals[free] > -PARAMETERS.loose_tolerances[0] * len(profile)))
        positions = _trace_spans(paths, spans[free[: 2 + gaps[1:max_count].argmax()]])
    return positions


def _compute_paths(table: Floats) -> Paths:
    paths = allocate_paths(*table.shape)
    fill_paths(table, STEP_PENALTY, paths)
    return paths


def _trace_spans(paths: Paths, spans: Ints) -> Floats:
    positions = np.empty((len(spans), len(paths.moves)))
    for row, stop in zip(positions, spans[:, 1], strict=True):
        trace_path(paths.moves, stop - 1, row)
    return positions


def _compute_profile(scores: Floats, positions: Ints) -> Floats:
    """(rows, bins) the mean contrast of each bin with the members, but for any that it is part of."""
    rows = scores[positions]
    allowed = (rows > FORBIDDEN / 4) & (
        np.abs(positions[..., None] - np.arange(len(scores))) > EXCLUSION_BINS + 1
    )
    counts = allowed.sum(0, dtype=np.float32)
    return np.where(counts > 0, (rows * allowed).sum(0) / counts.clip(1), np.float32(FORBIDDEN))


def _adjust_boundaries(
    scores: Floats, positions: Floats, used: Mask, min_length: int, max_length: int
) -> Floats:
    """Look beyond both ends, and keep the rows in which the members agree."""
    beyond = np.arange(1, max(3, positions.shape[1] // 3) + 1)
    positions = np.hstack([positions[:, :1] - beyond[::-1], positions, positions[:, -1:] + beyond])
    positions = positions.clip(0, len(scores) - 0.5)
    bins, (first, second) = positions.astype(np.int64), np.triu_indices(len(positions), 1)
    agreement = (
        scores[bins[first], bins[second]].clip(-2).mean(0, dtype=float) + PARAMETERS.loose_tolerances[1]
    )
    agreement -= 2 * PARAMETERS.loose_tolerances[1] * used[bins].mean(0)
    start, stop = find_best_run(np.r_[0, agreement.cumsum()], min(min_length, len(agreement)), max_length)
    return positions[:, start:stop]
