"""The profile of an interval, and the features by which profiles are compared."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats

POINT_COUNT = 48
"""A channel's curve through an interval is its mean in this many equal parts of the template."""
PART_COUNT = 6
"""The number of equal parts of the template whose durations are measured."""
TIMING = -1
"""The channel index of the features that are durations."""
_WINDOW_WIDTHS = (24, 8, 3, 1)


@dataclass(frozen=True, eq=False)
class Profiles:
    """Intervals, aligned with one template. NaN is a missing value."""

    curves: Floats
    """(count, channel_count, POINT_COUNT), or with one point for a plain number."""
    roughness: Floats
    """(count, channel_count) the mean absolute difference between consecutive samples."""
    durations: Floats
    """(count, PART_COUNT) in grid samples."""

    def __len__(self) -> int:
        return len(self.curves)

    def select(self, indices: Any) -> Profiles:
        """Return the profiles at a NumPy index."""
        return Profiles(self.curves[indices], self.roughness[indices], self.durations[indices])

    @classmethod
    def from_curves(cls, curves: Floats) -> Profiles:
        """Return profiles whose roughness and durations are missing."""
        return cls(curves, np.full(curves.shape[:2], np.nan), np.full((len(curves), PART_COUNT), np.nan))


class Feature(NamedTuple):
    """One column of the feature matrix. `start` and `stop` are fractions of the template."""

    channel_index: int
    kind: str
    """One of level, amplitude, adjusted level, adjusted amplitude, roughness, value, shape and duration."""
    start: float = 0.0
    stop: float = 1.0


SUMMARY_KINDS = ("level", "amplitude", "adjusted level", "adjusted amplitude", "roughness")
"""The first features of each channel. The adjusted ones are residuals of a regression on the load."""


@cache
def list_features(channel_count: int, point_count: int) -> tuple[Feature, ...]:
    """Return the features in column order: those of each channel, the total duration, and those of parts."""
    windows = [
        (start / point_count, (start + width) / point_count)
        for width in _get_widths(point_count)
        for start in range(0, point_count, width)
    ]
    features: list[Feature] = []
    for index in range(channel_count):
        features += [Feature(index, kind) for kind in SUMMARY_KINDS]
        features += [Feature(index, kind, *window) for kind in ("value", "shape") for window in windows]
    parts = [(0.0, 1.0), *pairwise(np.linspace(0, 1, PART_COUNT + 1).tolist())]
    return (*features, *(Feature(TIMING, "duration", *part) for part in parts))


def compute_feature_matrix(profiles: Profiles, spreads: Floats) -> Floats:
    """Return the (count, feature_count) values of `list_features`, with the adjusted ones not yet adjusted.

    `spreads` is each channel's standard deviation over all healthy curves. A tenth of it is added to the
    amplitude by which a shape is normalised, so that the noise of a flat curve is not magnified.
    """
    curves = profiles.curves
    levels, amplitudes = curves.mean(2, keepdims=True), curves.std(2, keepdims=True)
    windows = _compute_window_means(curves)
    shapes = (windows - levels) / (amplitudes + spreads[:, None] / 10)
    columns = [levels, amplitudes, levels, amplitudes, profiles.roughness[..., None], windows, shapes]
    by_channel = np.concatenate(columns, axis=2)
    flat = by_channel.reshape(len(curves), by_channel.shape[1] * by_channel.shape[2])
    return np.column_stack([flat, profiles.durations.sum(1), profiles.durations])


def _get_widths(point_count: int) -> tuple[int, ...]:
    return _WINDOW_WIDTHS if point_count == POINT_COUNT else ()


def _compute_window_means(curves: Floats) -> Floats:
    """Return the mean of each window. A missing point affects only the windows that contain it."""
    *shape, point_count = curves.shape
    means = [curves.reshape(*shape, point_count // w, w).mean(-1) for w in _get_widths(point_count)]
    return np.concatenate([curves[..., :0], *means], axis=-1)
