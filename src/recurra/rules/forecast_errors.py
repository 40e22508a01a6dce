"""The forecast error of a firing: the distance from the consequent to its best match within the horizon."""

from functools import cached_property

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices
from recurra.data.series import Series
from recurra.kernels.intervals import find_true_runs, find_valid_windows
from recurra.kernels.matrix_profile.mass import compute_distance_profile
from recurra.runtime.jit import kernel

GOLDEN_RATIO = 0.6180339887498949
"""Its multiples modulo 1 are evenly spread, and alias with no period."""
_NULL_SAMPLE_SIZE = 4096
_GOLDEN_SEQUENCE = np.arange(1, _NULL_SAMPLE_SIZE + 1) * GOLDEN_RATIO % 1


class ForecastErrorProfile:
    """The forecast error of a firing at every position. Real and random firings both read theirs from it.

    `distances` is the consequent's distance profile, with a window every `stride` samples and infinity at
    gaps. The search runs from `min_lead` to `horizon` samples after a position. A position whose horizon
    reaches a gap or the end has no error.
    """

    def __init__(self, distances: Floats, horizon: int, stride: int = 1, *, min_lead: int = 0) -> None:
        self._distances, self._stride = distances, stride
        max_lag = min(horizon // stride, len(distances))
        self._best_matches = _compute_sliding_argmin(distances, min(min_lead // stride, max_lag), max_lag)
        self._valid_matches = self._best_matches[self._best_matches >= 0]

    @classmethod
    def from_values(
        cls, values: Floats, valid: Mask, consequent: Floats, horizon: int, min_lead: int
    ) -> ForecastErrorProfile:
        """Use z-normalised Euclidean distances at every sample, whatever measure fires the rule."""
        if len(values) < len(consequent) + horizon:
            return cls(np.empty(0), horizon)
        distances = compute_distance_profile(consequent, values, find_valid_windows(valid, len(consequent)))
        return cls(distances, horizon, min_lead=min_lead)

    @classmethod
    def from_onsets(cls, onsets: Ints, valid: Mask, horizon: int, min_lead: int) -> ForecastErrorProfile:
        """Use the 0-1 loss: the error is 0 if one of the samples `onsets` is in the search range, else 1."""
        distances = np.where(valid, 1.0, np.inf)
        distances[onsets] = 0.0
        return cls(distances, horizon, min_lead=min_lead)

    def find_events(self, tolerance: float, min_gap: int) -> Ints:
        """Return the (event_count, 2) runs of windows within `tolerance`, merged if under `min_gap` apart."""
        runs = find_true_runs(self._distances <= tolerance)
        if not len(runs):
            return runs
        is_apart = runs[1:, 0] - runs[:-1, 1] >= min_gap
        return np.column_stack([runs[np.r_[True, is_apart], 0], runs[np.r_[is_apart, True], 1]])

    def __bool__(self) -> bool:
        """Return whether any position has an error."""
        return bool(len(self._valid_matches))

    def find_matches(self, stops: Ints) -> tuple[Ints, Floats]:
        """Return the start and the error of the best match after each of `stops`; -1 and NaN without one."""
        positions = (stops + self._stride // 2) // self._stride
        in_range = (stops >= 0) & (positions < len(self._best_matches))
        matches, errors = np.full(len(stops), -1), np.full(len(stops), np.nan)
        matches[in_range] = self._best_matches[positions[in_range]]
        errors[matches >= 0] = self._distances[matches[matches >= 0]]
        return np.where(matches >= 0, matches * self._stride, -1), errors

    @cached_property
    def errors(self) -> Floats:
        """The errors at all positions: the null distribution of a random firing's error."""
        return self._distances[self._valid_matches]

    @cached_property
    def null_errors(self) -> Floats:
        """A sorted sample of `errors`."""
        return np.sort(
            self._distances[self._valid_matches[_sample_indices(len(self._valid_matches), _NULL_SAMPLE_SIZE)]]
        )

    def sample_match_starts(self, count: int) -> Ints:
        """Return the starts of the best matches of `count` random firings."""
        return self._valid_matches[_sample_indices(len(self._valid_matches), count)] * self._stride


def _sample_indices(size: int, count: int) -> Ints:
    """Return `count` indices below `size` from the golden-ratio sequence."""
    return (_GOLDEN_SEQUENCE[:count] * size).astype(np.int64)


@kernel
def _compute_sliding_argmin(distances: Floats, min_lag: int, max_lag: int) -> Ints:
    """Return the first argmin of each `distances[i + min_lag : i + max_lag + 1]`.

    It is -1 if any distance from `i` to that range's end is infinite or absent.
    Such a range is a suffix of one block of its size and a prefix of the next (van Herk's algorithm).
    """
    count, finite_count, width = len(distances), 0, max_lag - min_lag
    argmins, suffix_argmins = np.full(count, -1), np.empty(count, np.int64)
    for first in range(0, count, width + 1):
        last = min(first + width, count - 1)
        best, minimum = last, np.inf
        for j in range(last, first - 1, -1):
            best, minimum = (j, distances[j]) if distances[j] <= minimum else (best, minimum)
            suffix_argmins[j] = best
        best, minimum = first, np.inf
        for j in range(first, last + 1):
            best, minimum = (j, distances[j]) if distances[j] < minimum else (best, minimum)
            finite_count = finite_count + 1 if distances[j] < np.inf else 0
            if finite_count > max_lag:
                suffix_argmin = suffix_argmins[j - width]
                argmins[j - max_lag] = suffix_argmin if distances[suffix_argmin] <= minimum else best
    return argmins


def find_grid_indices(series: Series, recording_index: int, positions: Floats) -> Ints:
    """Return the index of the sample nearest to each of `positions` on a recording's clock; -1 in a gap."""
    in_recording, step = series.segment_recordings == recording_index, series.step or 1.0
    if not in_recording.any():
        return np.full(len(positions), -1)
    segments, origins = series.valid_segments[in_recording], series.segment_origins[in_recording]
    segment = find_segment_indices(origins, positions + step / 2)
    indices = segments[segment, 0] + np.floor((positions - origins[segment]) / step + 0.5).astype(np.int64)
    indices -= indices == segments[segment, 1]  # The last row may lie up to a step past the last sample.
    return np.where((indices >= segments[segment, 0]) & (indices < segments[segment, 1]), indices, -1)
