"""Score discovered patterns against the true ones (section 4.2 of the patterns paper)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints, compute_union, find_segment_indices
from recurra.errors import InputError
from recurra.evaluation.labels import Labels, as_labels, find_recording_indices
from recurra.formatting import TextTable, format_count
from recurra.kernels.pattern_overlap import count_shared_samples
from recurra.results.base import Presentable

MAX_PATTERN_PAIRS = 100_000_000
"""The limit on true patterns times found patterns."""


@dataclass(frozen=True)
class Recovery:
    """How well one true pattern was found."""

    pattern: str
    occurrences: int
    match: str | None
    """The found pattern with the best overlap; None if none touches it."""
    overlap: float
    tpr: float
    fdr: float
    hits: int
    """Its occurrences that were hit by the found pattern it is paired with, one to one."""


@dataclass(frozen=True, repr=False)
class Score(Presentable):
    """The quality of a discovery. `overlap`, `tpr` and `fdr` are means over the true patterns."""

    overlap: float
    """The samples in both a true pattern and its best match, over those in either (Eq. 11)."""
    tpr: float
    """The fraction of a true pattern's samples that its best match covers (Eq. 12)."""
    fdr: float
    """The fraction of the best match's samples that lie outside the true pattern (Eq. 13)."""
    f1: float
    """Twice the occurrences hit, over the true and the found ones. Surplus patterns count against it."""
    patterns: int
    """How many patterns were found."""
    recoveries: tuple[Recovery, ...]
    """For each true pattern, its best match and their scores: the rows of `to_frame`."""

    def to_dict(self) -> dict[str, Any]:
        return {
            name: [getattr(row, name) for row in self.recoveries] for name in Recovery.__dataclass_fields__
        }

    def summary(self) -> TextTable:
        found = format_count(self.patterns, "pattern")
        headline = (
            f"Overlap {format_score(self.overlap)}, TPR {format_score(self.tpr)}, "
            f"FDR {format_score(self.fdr)}, F1 {format_score(self.f1)}: "
            f"{found} found for {len(self.recoveries):,} true"
        )
        rows = [
            (
                recovery.pattern,
                recovery.occurrences,
                recovery.match or "-",
                *map(format_score, (recovery.overlap, recovery.tpr, recovery.fdr)),
                recovery.hits,
            )
            for recovery in self.recoveries
        ]
        return TextTable(headline, list(Recovery.__dataclass_fields__), rows)


def format_score(value: float) -> str:
    """Format `value` with two decimals, or as "-" if it is NaN."""
    return "-" if math.isnan(value) else f"{value:.2f}"


def score(found: Any, truth: Any) -> Score:
    """Measure how well the `found` patterns agree with the `truth`.

    Overlap never charges surplus patterns, so read it beside F1. For that, an occurrence is hit when
    intersection over union exceeds 0.5, and patterns are paired one to one for the most hits.
    With nothing found, FDR is NaN. With nothing true, so are overlap and TPR; with neither, F1 is 1.

    Parameters
    ----------
    found, truth : Patterns, Generated, list, table or path
        A result of `discover` or `generate`; a list with a (k, 2) array of rows `[start, stop)` for each
        pattern; or a frame or file with the columns pattern, start, stop and optionally recording.

    Returns
    -------
    Score
        Overlap, TPR, FDR and F1, each from 0 to 1, and a `Recovery` for each true pattern.

    Examples
    --------
    >>> result = score([[(0, 10), (20, 30)]], [[(0, 10), (20, 30), (40, 60)]])
    >>> result.overlap, result.tpr, result.fdr, result.f1
    (0.5, 0.5, 0.0, 0.8)
    """
    found, truth = as_labels(found, "found"), as_labels(truth, "truth")
    if len(found.names) * len(truth.names) > MAX_PATTERN_PAIRS:
        raise InputError(
            f"found has {len(found.names):,} patterns and truth has {len(truth.names):,}; "
            f"their product may be at most {MAX_PATTERN_PAIRS:,}"
        )
    found_intervals, true_intervals = _concatenate_recordings(found, truth)
    best, overlap, tpr, fdr = _find_best_matches(
        [*map(compute_union, true_intervals)], [*map(compute_union, found_intervals)]
    )
    hits = _count_paired_hits(true_intervals, found_intervals)
    total = len(found.intervals) + len(truth.intervals)
    means = [float(column.mean()) if len(column) else math.nan for column in (overlap, tpr, fdr)]
    matches = [
        found.names[index] if match_overlap else None
        for index, match_overlap in zip(best, overlap, strict=True)
    ]
    fractions = overlap.tolist(), tpr.tolist(), fdr.tolist()
    columns = truth.names, map(len, true_intervals), matches, *fractions, hits.tolist()
    recoveries = tuple(Recovery(*row) for row in zip(*columns, strict=True))
    f1 = 2 * int(hits.sum()) / total if total else 1.0
    return Score(means[0], means[1], means[2], f1, len(found_intervals), recoveries)


def _concatenate_recordings(found: Labels, truth: Labels) -> tuple[list[Ints], list[Ints]]:
    """Each pattern's intervals, with the recordings laid end to end."""
    names: list[list[str]] = [
        [] if side.recordings is None else np.unique(side.recordings).tolist() for side in (found, truth)
    ]
    recording_names = names[1] or names[0] or ["0"]
    indices = [
        find_recording_indices(found, recording_names, "found"),
        find_recording_indices(truth, recording_names, "truth"),
    ]
    if (unlabelled := indices[0] < 0).any():
        if unlabelled.all():
            raise InputError(
                f"found and truth share no recording: one has {names[0][0]!r}, "
                f"the other {recording_names[0]!r}; use the same names in both"
            )
        others = np.unique(np.asarray(found.recordings)[unlabelled], return_inverse=True)[1]
        indices[0][unlabelled] = len(recording_names) + others
    recording_length = max(found.intervals.max(initial=0), truth.intervals.max(initial=0))
    return (
        found.split_by_pattern(found.intervals + recording_length * indices[0][:, None]),
        truth.split_by_pattern(truth.intervals + recording_length * indices[1][:, None]),
    )


def _find_best_matches(
    true_intervals: list[Ints], found_intervals: list[Ints]
) -> tuple[Ints, Floats, Floats, Floats]:
    """For each true pattern, the index of its best match, and the overlap, TPR and FDR of that."""
    if not found_intervals or not true_intervals:
        zeros = np.zeros(len(true_intervals))
        return zeros.astype(int), zeros, zeros, zeros + math.nan
    true_sizes, found_sizes = (
        np.array([np.diff(pattern).sum() for pattern in side]) for side in (true_intervals, found_intervals)
    )
    shared = count_shared_samples(true_intervals, found_intervals)
    best = (shared / (true_sizes[:, None] + found_sizes - shared)).argmax(1)
    intersections, found_sizes = shared[np.arange(len(best)), best], found_sizes[best]
    return (
        best,
        intersections / (true_sizes + found_sizes - intersections),
        intersections / true_sizes,
        1 - intersections / found_sizes,
    )


def _count_paired_hits(true_intervals: list[Ints], found_intervals: list[Ints]) -> Ints:
    """For each true pattern, its occurrences that are hit under the best one-to-one pairing."""
    from scipy.optimize import linear_sum_assignment

    hit_counts, hits = (
        np.zeros((len(true_intervals), len(found_intervals)), np.int64),
        np.zeros(len(true_intervals), np.int64),
    )
    pattern_indices = np.repeat(
        np.arange(len(found_intervals)), [len(pattern) for pattern in found_intervals]
    )
    starts, stops = np.concatenate([np.empty((0, 2), np.int64), *found_intervals]).T
    for row, intervals in zip(hit_counts, true_intervals, strict=True):
        # To share more than half of their union, each of two intervals must hold the other's middle.
        last = find_segment_indices(2 * intervals[:, 0], starts + stops)
        start, stop = intervals[last].T
        shared = np.minimum(stop, stops) - np.maximum(start, starts)
        hit = 2 * shared > np.maximum(stop, stops) - np.minimum(start, starts)
        pairs = np.unique(pattern_indices[hit] * len(intervals) + last[hit])
        row[:] = np.bincount(pairs // len(intervals), minlength=len(row))
    rows, columns = linear_sum_assignment(hit_counts, maximize=True)
    hits[rows] = hit_counts[rows, columns]
    return hits
