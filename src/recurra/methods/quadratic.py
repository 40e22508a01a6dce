"""Preprocessing and ranking for the quadratic-time methods, `dtw` and `matrix-profile`."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.errors import InputError, check_int
from recurra.kernels.normalization import clip_spikes, standardize_active
from recurra.kernels.pattern_overlap import rank_by_new_coverage
from recurra.methods.contract import RawPattern, SearchRequest, SearchResult
from recurra.methods.lengths import complete_length_limits

DEFAULT_MAX_PATTERNS = 1000
"""How many patterns are returned if the user sets no limit."""
MIN_POINTS = 16
"""Automatic downsampling leaves at least this many points in `min_length` samples."""
_MAX_FULL_RATE_SAMPLES = 100_000
"""A series of up to this many samples is not downsampled automatically."""


@dataclass(frozen=True, eq=False)
class PreparedSeries:
    """A request's series, standardised, with each `factor` samples averaged into one point."""

    request: SearchRequest
    values: Floats
    valid: Mask
    moving: Mask
    factor: int
    min_length: int
    max_length: int
    """Both limits are in samples. `max_length < min_length` if the series is too short for a pattern."""

    @property
    def is_unsearchable(self) -> bool:
        """Whether the series is too short for a pattern, or idle throughout."""
        return self.max_length < self.min_length or not self.moving.any()

    @property
    def pattern_limit(self) -> int:
        """The most patterns to return."""
        return self.request.max_patterns or DEFAULT_MAX_PATTERNS

    def to_point_count(self, sample_count: int) -> int:
        """Convert `sample_count` to points, rounding up."""
        return -(-sample_count // self.factor)

    def average_points(self, factor: int) -> Self:
        """Return the series with each `factor` points averaged into one."""
        point_count = len(self.values) // factor
        groups: list[Any] = [
            array[: point_count * factor].reshape(point_count, factor, *array.shape[1:])
            for array in (self.values, self.valid, self.moving)
        ]
        values, valid, moving = groups[0].mean(1), groups[1].all(1), groups[2].any(1)
        return replace(self, values=values, valid=valid, moving=moving, factor=self.factor * factor)

    def build_result(self, patterns: list[RawPattern], **settings: Any) -> SearchResult:
        """Rank `patterns` by marginal coverage, drop duplicates, and record `settings`."""
        offsets = np.cumsum([0, *(len(pattern.maps) for pattern in patterns)])
        intervals = np.concatenate([np.empty((0, 2)), *(pattern.maps for pattern in patterns)])
        ranking = rank_by_new_coverage(
            offsets, intervals.astype(np.int64), np.array([p.score for p in patterns])
        )
        ranked = [
            replace(patterns[index], score=score) for index, score in islice(ranking, self.pattern_limit)
        ]
        settings |= {"min_length": self.min_length, "max_length": max(self.min_length, self.max_length)}
        note = (
            f"Each {self.factor} samples were averaged into one, for speed; downsample=1 searches them all."
        )
        return SearchResult(
            ranked, settings | {"downsample": self.factor}, (note,) if self.factor > 1 else ()
        )

    def to_sample_maps(self, intervals: Ints, max_length: int) -> Floats:
        """Convert `intervals` (k, 2) from points to samples, truncated to `max_length`."""
        starts, stops = (intervals * float(self.factor)).T
        return np.column_stack([starts, np.minimum(stops, starts + max_length)])


def prepare_search(request: SearchRequest, downsample: int | None) -> PreparedSeries:
    """Complete the range of lengths, and choose the factor unless `downsample` gives it."""
    series = request.series
    clipped = clip_spikes(series.values, series.valid, MIN_POINTS)
    min_length, max_length = complete_length_limits(
        clipped, series.valid_segments, request.min_length, request.max_length
    )
    if downsample is None:
        factor = max(1, min(-(-len(series) // _MAX_FULL_RATE_SAMPLES), min_length // MIN_POINTS))
    else:
        factor = check_int(downsample, "downsample")
        if factor > 1 and min_length < 4 * factor:
            raise InputError(
                f"downsample {factor} leaves under 4 points of the {min_length} samples of min_length; "
                f"give {max(1, min_length // 4)} or less, or a greater min_length"
            )
    values, moving = standardize_active(series.values, series.valid, min_length)
    return PreparedSeries(request, values, series.valid, moving, 1, min_length, max_length).average_points(
        factor
    )
