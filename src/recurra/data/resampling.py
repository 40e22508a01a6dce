"""One channel of one recording, as a function of time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices
from recurra.data.clock import Clock, Spans, intersect_spans, measure_spacing, sample_blocks
from recurra.data.columns import find_value_changes

MAX_STATE_LEVELS = 16
"""A channel that keeps returning to this many values or fewer is a state, such as a gear or a switch."""


@dataclass(frozen=True, eq=False)
class ChannelSamples:
    """The finite samples of a channel, in time order."""

    positions: Floats
    values: Floats
    step: float
    """The channel's own usual step, which is longer than the rows' if it fills only some of them."""
    spans: Spans
    is_declared_state: bool

    @classmethod
    def from_column(cls, clock: Clock, column: Floats, *, state: bool = False) -> ChannelSamples:
        """Build from a column that has a value or NaN for each row of the clock's recording."""
        values = column if clock.in_order else column[clock.rows]
        is_finite = np.isfinite(values)
        if is_finite.all():
            return cls(clock.positions, values, clock.step, clock.spans, state)
        positions = clock.positions[is_finite]
        step, spans = measure_spacing(positions)
        step = step if len(positions) > 1 else clock.step
        samples = cls(positions, values[is_finite], step, spans, state)
        if 2 * len(positions) < len(values) and np.diff(samples.values).all() and samples.is_state:
            # A state that is only written when it changes holds to the end, however long it is unchanged.
            return replace(
                samples,
                step=clock.step,
                spans=intersect_spans([Spans(positions[:1], clock.positions[-1:]), clock.spans]),
            )
        return replace(samples, spans=intersect_spans([spans, clock.spans]))

    @cached_property
    def is_state(self) -> bool:
        """Whether the channel is discrete, so that it is resampled by zero-order hold."""
        if self.is_declared_state:
            return True
        max_levels = min(MAX_STATE_LEVELS, len(self.values) // 3)
        if not 0 < len(np.unique(sample_blocks(self.values))) <= max_levels:
            return False
        return len(np.unique(self.values[find_value_changes(self.values)])) <= max_levels

    def interpolate(self, positions: Floats) -> Floats:
        """Return the value at each position, ignoring gaps; beyond the ends it is the nearest sample."""
        if self.is_state:
            return self.values[find_segment_indices(self.positions, positions)]
        return np.interp(positions, self.positions, self.values)

    def interpolate_with_mask(self, positions: Floats) -> tuple[Floats, Mask]:
        """Return the interpolated values, and whether each position is within a step of `spans`."""
        values = self.interpolate(positions) if len(self.values) else np.full(positions.shape, np.nan)
        return values, self.spans.contains_positions(positions, self.step, self.step)


_MAX_JITTER = 0.25
"""If all timestamps are within this fraction of a step from the grid, values are not interpolated."""
_ROUNDING_TOLERANCE = 1e-3
_MIN_DOWNSAMPLING_RATIO = 1.5
"""A channel that is this much faster than the grid is low-pass filtered, to prevent aliasing."""


@dataclass(frozen=True, eq=False)
class SegmentGrid:
    """The grid of one recording: evenly spaced positions within each of its spans."""

    spans: Spans
    step: float
    lengths: Ints

    @classmethod
    def from_spans(cls, spans: Spans, step: float) -> SegmentGrid:
        return cls(spans, step, ((spans.ends - spans.starts) / step + 1 + _MAX_JITTER).astype(np.int64))

    @property
    def segment_starts(self) -> Ints:
        """The index of each segment's first sample, with the segments concatenated."""
        return np.cumsum(self.lengths) - self.lengths

    def compute_positions(self) -> Floats:
        """The position of every sample on the recording's clock."""
        if len(self.lengths) == 1:
            return np.minimum(
                self.spans.starts[0] + self.step * np.arange(self.lengths[0]), self.spans.ends[0]
            )
        offsets = np.arange(self.lengths.sum()) - np.repeat(self.segment_starts, self.lengths)
        positions = np.repeat(self.spans.starts, self.lengths) + self.step * offsets
        return np.minimum(positions, np.repeat(self.spans.ends, self.lengths))


def resample_channels(clock: Clock, channels: Sequence[ChannelSamples], grid: SegmentGrid) -> list[Floats]:
    """Return each channel's values on `grid`. A grid point that coincides with a row takes its value."""
    positions = grid.compute_positions()
    if (
        len(positions) == len(clock)
        and _compute_max_deviation(positions, clock.positions) <= _MAX_JITTER * grid.step
    ):
        return [
            samples.values if samples.positions is clock.positions else samples.interpolate(clock.positions)
            for samples in channels
        ]
    nearest = clock.positions[
        np.rint(np.interp(positions, clock.positions, np.arange(len(clock)))).astype(int)
    ]
    deviations = np.abs(nearest - positions) / min(grid.step, clock.step)
    # A row that was dropped leaves its sample a whole step from any other; the rest are still regular.
    is_regular = (
        np.all((deviations <= _MAX_JITTER) | (deviations >= 1 - _MAX_JITTER)) and grid.step > 0.9 * clock.step
    )
    positions = np.where(
        deviations <= (_MAX_JITTER if is_regular else _ROUNDING_TOLERANCE), nearest, positions
    )
    return [
        _downsample_channel(samples, grid, samples.interpolate(positions))
        if grid.step > _MIN_DOWNSAMPLING_RATIO * samples.step and not samples.is_state
        else samples.interpolate(positions)
        for samples in channels
    ]


def _compute_max_deviation(a: Floats, b: Floats) -> float:
    difference = a - b
    return float(max(difference.max(), -difference.min()))


def _downsample_channel(samples: ChannelSamples, grid: SegmentGrid, point_values: Floats) -> Floats:
    """Low-pass filter with a triangle two steps wide: each value is shared by the two samples around it.

    It filters the differences from `point_values`, so that a constant interval stays exactly constant.
    """
    segment = find_segment_indices(grid.spans.starts, samples.positions)
    inside = (samples.positions >= grid.spans.starts[segment]) & (
        samples.positions <= grid.spans.ends[segment]
    )
    segment, values = segment[inside], samples.values[inside]
    grid_positions = np.minimum(
        (samples.positions[inside] - grid.spans.starts[segment]) / grid.step, grid.lengths[segment] - 1
    )
    lower_indices = grid_positions.astype(np.int64)
    fractions = grid_positions - lower_indices
    lower_indices += grid.segment_starts[segment]
    sums, weights = np.zeros((2, len(point_values)))
    for indices, weight in (
        (lower_indices, 1 - fractions),
        (np.minimum(lower_indices + 1, len(point_values) - 1), fractions),
    ):
        sums += np.bincount(indices, weight * (values - point_values[indices]), len(point_values))
        weights += np.bincount(indices, weight, len(point_values))
    return point_values + sums / np.maximum(weights, 1.0)
