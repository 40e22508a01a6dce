"""The data model of rule discovery: training data, shapes in some of its channels, and candidate rules."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.data.series import Series
from recurra.kernels.distances.measures import Measure, SlidingQuery
from recurra.kernels.normalization import normalize_columns
from recurra.kernels.time_maps import compute_sample_positions

MIN_CANDIDATE_LENGTH = 8
"""The minimum length, in samples, of a proposed antecedent or consequent."""
_COARSE_POINT_COUNT = 20
"""The approximate number of block means to which screening reduces a shape."""


@dataclass(frozen=True, eq=False)
class Shape:
    """(length, column_count) values, and the columns of the series that they belong to."""

    values: Floats
    columns: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.values)

    def slice_fraction(self, start: float, stop: float) -> Shape:
        """Return the samples between two fractions of the length."""
        return Shape(self.values[round(start * len(self)) : round(stop * len(self))], self.columns)

    def select_columns(self, allowed_columns: tuple[int, ...]) -> Shape:
        """Keep the columns that are in `allowed_columns` and not constant, which may be none."""
        varies = np.ptp(self.values, axis=0) > 0 if len(self) else np.zeros(len(self.columns), bool)
        indices = [i for i, column in enumerate(self.columns) if column in allowed_columns and varies[i]]
        return Shape(self.values[:, indices], tuple(self.columns[i] for i in indices))

    def trim_constant_tail(self) -> Shape:
        """Drop most of a nearly constant tail, which would only delay the firing."""
        active_indices = np.flatnonzero(
            (np.abs(self.values - self.values[-1]) > 0.1 * np.ptp(self.values, axis=0)).any(1)
        )
        return Shape(
            self.values[: max(MIN_CANDIDATE_LENGTH, round(1.1 * (active_indices[-1] + 1)))], self.columns
        )

    def choose_grain(self, point_count: int) -> int:
        """Return the block size that reduces the shape to about `point_count` points."""
        return max(1, round(len(self) / point_count))

    def trim_to_multiple(self, grain: int) -> Shape:
        """Drop the first few samples, so that `grain` divides the length."""
        return Shape(self.values[len(self) % grain :], self.columns)


@dataclass(frozen=True, eq=False)
class CandidateRule:
    """A proposed rule, without a threshold."""

    antecedent: Shape
    consequent: Shape
    origin: str
    screening_interval: tuple[int, int]
    """The interval of the series on which it is screened."""
    weight: float
    """The estimated ratio of its occurrences in the whole series to those in that interval."""
    training_stops: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The antecedent stops from which the consequent was selected. They are excluded from its test."""
    source_shape: Shape | None = None
    """The shape that it was split from, if any."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The series that rules are learnt on."""

    channel_values: Floats
    """C-contiguous (channel_count, sample_count), with NaN at gaps."""
    max_lag: int
    min_lead: int = 0

    @classmethod
    def from_series(cls, series: Series, max_lag: int, min_lead: int = 0) -> TrainingData:
        return cls(np.ascontiguousarray(np.where(series.valid, series.values.T, np.nan)), max_lag, min_lead)

    def __len__(self) -> int:
        return self.channel_values.shape[1]

    def get_channels(self, shape: Shape) -> Floats:
        """Return the C-contiguous values of the columns of `shape`."""
        first, count = shape.columns[0], len(shape.columns)
        if shape.columns == tuple(range(first, first + count)):
            return self.channel_values[first : first + count]
        return self.channel_values[list(shape.columns)]

    def slice_samples(self, start: int, stop: int) -> TrainingData:
        return replace(self, channel_values=np.ascontiguousarray(self.channel_values[:, start:stop]))

    def average_occurrences(self, time_maps: Floats, columns: tuple[int, ...], length: int) -> Shape:
        """Return the mean shape of the occurrences at `time_maps`, at their median level and amplitude."""
        positions = compute_sample_positions(np.asarray(time_maps, float), length).T
        below, above = (
            self.channel_values[np.array(columns)[:, None, None], side.astype(int)]
            for side in (np.floor(positions), np.ceil(positions - 1e-6))
        )
        occurrences = below + (positions % 1) * (above - below)
        shapes = np.column_stack([normalize_columns(channel).mean(1) for channel in occurrences])
        level, amplitude = np.median(occurrences.mean(1), axis=1), np.median(occurrences.std(1), axis=1)
        return Shape(normalize_columns(shapes) * amplitude + level, columns)

    def compute_coarse_profile(self, shape: Shape, *, include_flat: bool = False) -> tuple[Floats, int]:
        """Return the Euclidean distance profile of `shape` at low resolution, and its stride in samples.

        Flat windows get infinity; with `include_flat`, they are compared as all zeros.
        """
        grain = shape.choose_grain(_COARSE_POINT_COUNT)
        flat = np.sqrt(len(shape) // grain * len(shape.columns)) if include_flat else np.inf
        query = SlidingQuery(shape.values[: len(shape) // grain * grain], Measure(), grain)
        profile = query.compute_distances(self.get_channels(shape), coarse=True, flat=flat)
        profile = profile[: max(0, (len(self) - len(shape)) // grain + 1)]
        # The query omits the last `len(shape) % grain` samples of a window, where a gap may start.
        gap_windows = self._gap_indices // grain - len(shape) // grain
        is_affected = (
            (self._gap_indices % grain < len(shape) % grain)
            & (gap_windows >= 0)
            & (gap_windows < len(profile))
        )
        profile[gap_windows[is_affected]] = np.inf
        return profile, grain

    @cached_property
    def _gap_indices(self) -> Ints:
        return np.flatnonzero(np.isnan(self.channel_values[0]))
