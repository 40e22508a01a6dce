"""The six distance measures: what each compares, and how."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from recurra.arrays import Floats
from recurra.errors import InputError, check_choice, check_int, check_number
from recurra.kernels.distances.slopes import compute_difference_slopes, compute_spline_slopes
from recurra.kernels.distances.tiles import (
    DIFFERENCES,
    LOCKSTEP,
    SPLINE,
    VALUES,
    compute_block_means,
    compute_window_distances,
)
from recurra.kernels.distances.warping import compute_envelope
from recurra.kernels.normalization import normalize_columns

_ORDERS = {"euclidean": 2.0, "manhattan": 1.0, "minkowski": 3.0}
_WARPING_FEATURES = {"dtw": VALUES, "ddtw": DIFFERENCES, "sidtw": SPLINE}
_MIN_POINT_COUNTS = {VALUES: 1, DIFFERENCES: 3, SPLINE: 4}
MEASURES = (*_ORDERS, *_WARPING_FEATURES)
DEFAULT_BAND = 0.1


def downsample_by_mean(values: Floats, grain: int) -> Floats:
    """Return the means of consecutive blocks of `grain` samples of (n, channels)."""
    return compute_block_means(np.array(values.T, float, order="C"), grain, grain).T


@dataclass(frozen=True)
class Measure:
    """A measure with its setting. `from_arguments` validates the user's arguments and creates one."""

    name: str = "euclidean"
    band: float | None = None
    """For the warping measures: a fraction of the longer sequence if a float, points if an int."""
    p: float | None = None
    """For Minkowski: the order."""

    @classmethod
    def from_arguments(cls, name: Any, band: Any = None, p: Any = None) -> Self:
        """Fill in the defaults, and reject a setting that the measure does not have."""
        name = check_choice(name, "measure", MEASURES)
        if p is not None and name != "minkowski":
            raise InputError(f"p={p!r} applies to the minkowski measure, not {name}; omit p")
        if band is not None and name not in _WARPING_FEATURES:
            raise InputError(f"band={band!r} applies to dtw, ddtw and sidtw, not {name}; omit band")
        if name == "minkowski":
            p = _ORDERS[name] if p is None else check_number(p, "p", minimum=1)
        elif isinstance(band, Integral):
            band = check_int(band, "band", minimum=0)
        elif name in _WARPING_FEATURES:
            band = DEFAULT_BAND if band is None else check_number(band, "band", minimum=0, maximum=1)
        return cls(name, band, p)

    @property
    def is_warping(self) -> bool:
        return self.name in _WARPING_FEATURES

    @property
    def feature(self) -> int:
        return _WARPING_FEATURES.get(self.name, VALUES)

    @property
    def order(self) -> float:
        return self.p or _ORDERS.get(self.name, 2.0)

    def compute_radius(self, points: int) -> int:
        """Return the band in points, rounded up, when the longer sequence has `points`."""
        if self.band is None:
            return LOCKSTEP
        return min(points, self.band if isinstance(self.band, int) else math.ceil(self.band * points - 1e-9))

    def prepare_sequence(self, values: Floats, *, normalize: bool) -> Floats:
        """Return the feature that the measure compares of (points, channels): values or slopes."""
        if len(values) < (min_count := _MIN_POINT_COUNTS[self.feature]):
            raise InputError(
                f"{self.name} needs {min_count} samples, not {len(values)}; give more, or use dtw"
            )
        values = normalize_columns(values) if normalize else np.require(values, float, ("C", "A", "W"))
        if self.feature == VALUES:
            return values
        slopes = np.empty_like(values)
        (compute_difference_slopes if self.feature == DIFFERENCES else compute_spline_slopes)(values, slopes)
        return slopes


class SlidingQuery:
    """A shape preprocessed for a sliding-window search. By default, shape and windows are z-normalised.

    Both are first averaged in blocks of `grain` samples, which must divide the shape's length.
    """

    def __init__(self, shape: Floats, measure: Measure, grain: int = 1, *, normalize: bool = True) -> None:
        self.length, self.grain, self.normalize = len(shape), grain, normalize
        self.query = measure.prepare_sequence(downsample_by_mean(shape, grain), normalize=normalize)
        radius = measure.compute_radius(len(self.query))
        self.bounds = compute_envelope(self.query, max(radius, 0))
        self.settings = measure.feature, radius, measure.order

    def compute_distances(
        self, values: Floats, *, coarse: bool = False, limit: float = np.inf, flat: float = np.inf
    ) -> Floats:
        """Return the distance to each window of C-contiguous (channels, n); if `coarse`, one a block.

        A flat window gets `flat`. One that holds a NaN is at infinity, and so may be any past `limit`.
        """
        stride = self.grain if coarse else 1
        means = values if self.grain == 1 else compute_block_means(values, self.grain, stride)
        hop = self.grain // stride
        return compute_window_distances(
            means, self.query, self.bounds, hop, *self.settings, limit, flat, self.normalize
        )
