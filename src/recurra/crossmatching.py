"""CrossMatch: the subsequences of two series, or of one, that are similar under time warping."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints, find_segment_indices
from recurra.errors import check_int
from recurra.formatting import TextTable, format_count
from recurra.io.conversion import Rows, as_rows
from recurra.kernels.crossmatch.antidiagonals import PathLimits
from recurra.kernels.crossmatch.matches import (
    drop_repeated_matches,
    find_matches,
    prepare_series,
    slice_series,
)
from recurra.kernels.normalization import standardize_active
from recurra.methods.dtw import MIN_SIMILARITY, TOLERANCE, WARP_COST, check_scoring
from recurra.methods.lengths import check_length_limits
from recurra.results.base import Presentable
from recurra.runtime.device import check_device
from recurra.runtime.executor import ExecutionContext

_PEAKS_PER_MATCH = 200
"""Peaks kept for each requested match, since most repeat a better one."""


@dataclass(frozen=True, eq=False, repr=False)
class CrossMatches(Presentable):
    """Pairs of similar subsequences, best first. Intervals are rows of their own recording."""

    intervals: Ints
    """(k, 2) in the first series."""
    other_intervals: Ints
    """(k, 2) in the other series; within one series, the later of the two."""
    recordings: NDArray[Any]
    """(k,) the recording of each of `intervals`."""
    other_recordings: NDArray[Any]
    """(k,) the recording of each of `other_intervals`."""
    scores: Floats
    """The score of the best path: at most 1 a sample."""
    settings: dict[str, Any]
    """The options that were used."""

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def similarities(self) -> Floats:
        """Each score over the longer side's length; 1 is an exact copy."""
        return self.scores / np.maximum(np.diff(self.intervals), np.diff(self.other_intervals))[:, 0]

    def summary(self) -> TextTable:
        """The best pairs, as they are printed."""
        columns = self.to_dict()
        rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
        return TextTable(
            f"{format_count(len(self), 'pair')} of similar stretches", list(columns), rows, limit=10
        )

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """The columns of `to_frame`, which has a row for each pair."""
        sides = {
            "": (self.recordings, self.intervals),
            "other_": (self.other_recordings, self.other_intervals),
        }
        columns: dict[str, NDArray[Any]] = {}
        for side, (recordings, intervals) in sides.items():
            columns |= {
                f"{side}recording": recordings,
                f"{side}start": intervals[:, 0],
                f"{side}stop": intervals[:, 1],
            }
        return columns | {"score": self.scores, "similarity": self.similarities}


def crossmatch(
    values: Any,
    other: Any = None,
    *,
    min_length: int | str = 32,
    max_length: int | str | None = None,
    tolerance: float = TOLERANCE,
    warp_cost: float = WARP_COST,
    min_similarity: float = MIN_SIMILARITY,
    max_matches: int = 1000,
    device: str = "cpu",
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> CrossMatches:
    """Find the pairs of subsequences, of `values` and of `other`, that are similar under time warping.

    No match contains NaN or crosses into the next recording, and idle samples score nothing. A match that
    lies mostly within a better one, on both sides, is dropped.

    Parameters
    ----------
    values, other : (row_count,) or (row_count, channel_count) array, frame or list of recordings
        Without `other`, both subsequences come from `values` and do not overlap.
    min_length, max_length : int or str
        The limits on both sides of a match, in rows or as a duration such as "5s".
    tolerance : float
        The difference, in standard deviations of all the data, at which a pair of samples scores 0.
        An equal pair scores 1, so levels count.
    warp_cost : float
        The penalty of a horizontal or vertical step.
    min_similarity : float
        A match must score at least `min_similarity * min_length`.
    max_matches : int
        The maximum number of pairs returned.
    device, threads, client, progress
        As in `matrix_profile`.

    Returns
    -------
    CrossMatches
        The pairs, best first, as intervals of their recordings' rows.

    >>> wave = np.sin(np.arange(60) / 5)
    >>> crossmatch(np.r_[np.full(40, np.nan), wave], wave, min_length=50).intervals.tolist()
    [[40, 100]]
    """
    tolerance, warp, min_similarity = check_scoring(tolerance, warp_cost, min_similarity)
    max_matches = check_int(max_matches, "max_matches")
    device = check_device(device, client)
    first, second = as_rows(values, other)
    min_samples = first.to_sample_count(min_length, "min_length", minimum=2)
    max_samples = check_length_limits(first, min_length, max_length, 2)[1] or np.inf
    # Both series get one scale. Each recording is followed by a gap.
    parts = [first] if second is None else [first, second]
    ends = [np.append(part.starts[1:], len(part)) for part in parts]
    joined = np.concatenate(
        [np.insert(p.values, e, p.values[e - 1], axis=0) for p, e in zip(parts, ends, strict=True)]
    )
    valid = np.concatenate([np.insert(p.valid, e, False) for p, e in zip(parts, ends, strict=True)])
    scaled, is_active = standardize_active(joined, valid, min_samples)
    x = y = prepare_series(scaled, valid, is_active, tolerance)
    if second is not None:
        border = len(first) + len(first.starts)
        x, y = slice_series(x, 0, border), slice_series(x, border, len(valid))
    offset = min_samples - 1.0 if second is None else -np.inf
    limits = PathLimits(warp, min_similarity * min_samples, float(min_samples), float(max_samples), offset)
    with ExecutionContext(threads, progress, client) as context:
        prune = partial(_truncate_matches, count=_PEAKS_PER_MATCH * max(max_matches, 1000))
        matches = find_matches(x, y, limits, prune, context, device)
    matches = drop_repeated_matches(matches)[:max_matches]
    recordings, intervals = _locate_intervals(first, matches[:, :2])
    other_recordings, other_intervals = _locate_intervals(parts[-1], matches[:, 2:4])
    settings = {"min_length": min_samples, "max_length": None if max_length is None else max_samples}
    settings |= {"tolerance": tolerance, "warp_cost": -warp, "min_similarity": min_similarity}
    return CrossMatches(
        intervals, other_intervals, recordings, other_recordings, matches[:, 4].copy(), settings
    )


def _truncate_matches(matches: Floats, count: int) -> Floats:
    return matches[:count]


def _locate_intervals(rows: Rows, intervals: Floats) -> tuple[NDArray[Any], Ints]:
    """Map intervals of the joined series, which has a gap after each recording, to the recordings' rows."""
    starts = rows.starts + np.arange(len(rows.starts))
    indices = find_segment_indices(starts, intervals[:, 0])
    names = np.array([recording.name for recording in rows.log])
    return names[indices], intervals.astype(np.int64) - starts[indices, None]
