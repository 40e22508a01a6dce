"""Time maps: rows of ascending knots, the positions in a recording of equal parts of a template."""

import numpy as np

from recurra.arrays import Floats


def interpolate_maps(maps: Floats, fractions: Floats) -> Floats:
    """Return the position of each of `fractions` of the template (0 is its start, 1 its stop) in each map.

    Outside that range a map is extrapolated at its mean slope.

    >>> interpolate_maps(np.array([[0.0, 2.0, 8.0]]), np.array([0.25, 0.75, 1.5])).tolist()
    [[1.0, 5.0, 12.0]]
    """
    segment_count = maps.shape[1] - 1
    clipped = np.clip(fractions, 0.0, 1.0)
    left = np.minimum((clipped * segment_count).astype(int), segment_count - 1)
    offsets = (clipped * segment_count - left) * (maps[:, left + 1] - maps[:, left])
    return maps[:, left] + offsets + (fractions - clipped) * (maps[:, -1:] - maps[:, :1])


def compute_sample_positions(maps: Floats, point_count: int, step: float = 1.0) -> Floats:
    """Return the positions of `point_count` evenly spaced template samples, on a grid of `step`.

    A sample at position p covers [p, p + step), so a map of `point_count` whole samples reads exactly those.
    """
    positions = interpolate_maps(maps, (np.arange(point_count) + 0.5) / point_count) - step / 2
    return np.clip(positions, maps[:, :1], np.maximum(maps[:, :1], maps[:, -1:] - step))
