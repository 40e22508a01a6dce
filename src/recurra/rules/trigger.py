"""When a rule fires: the distance from its antecedent to each window, and the windows that trigger it."""

from collections.abc import Sequence

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.distances.measures import Measure, SlidingQuery
from recurra.kernels.intervals import find_valid_windows
from recurra.runtime.jit import exact_kernel


class AntecedentQuery(SlidingQuery):
    """A query that compares z-scores or, with `scales`, each channel's values divided by its scale."""

    def __init__(self, shape: Floats, measure: Measure, grain: int, scales: Sequence[float] | None) -> None:
        self._scales = None if scales is None else np.array(scales)
        super().__init__(
            shape if scales is None else shape / scales, measure, grain, normalize=scales is None
        )

    def compute_profile(self, values: Floats, limit: float = np.inf) -> Floats:
        """Return the distance to each window of C-contiguous (channel_count, sample_count) `values`.

        A window that holds a NaN is at infinity, and so may be any past `limit`.
        """
        if self._scales is None:
            return self.compute_distances(values, limit=limit)
        distances = self.compute_distances(values / self._scales[:, None], limit=limit)
        distances[~find_valid_windows(~np.isnan(values[0]), self.length)] = np.inf
        return distances


def create_trigger_state() -> Ints:
    """Return an armed state: the first window that may fire, and the stop of the last event."""
    return np.array([0, -1], np.int64)


@exact_kernel
def find_firing_windows(
    distances: Floats, threshold: float, length: int, state: Ints, window_offset: int
) -> Ints:
    """Return the index of the first window within `threshold` of each event, and update `state`.

    The rule is armed again once `length` windows have passed and the distance has exceeded `threshold`.
    `window_offset` windows precede `distances`; any that were skipped count as beyond `threshold`.
    """
    firings, count = np.empty(len(distances) // length + 1, np.int64), 0
    next_allowed, event_stop = state[0] - window_offset, state[1] - window_offset
    for i in range(len(distances)):
        if distances[i] <= threshold:
            if i == event_stop:
                event_stop += 1
            elif i >= next_allowed:
                firings[count], count, next_allowed, event_stop = i, count + 1, i + length, i + 1
    state[0], state[1] = next_allowed + window_offset, event_stop + window_offset
    return firings[:count]
