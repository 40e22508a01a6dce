"""Resample a stream onto a regular grid, causally. The result does not depend on where chunks end."""

import numpy as np

from recurra.arrays import Floats
from recurra.runtime.jit import exact_kernel

_SNAP_TOLERANCE = 1e-3
"""A row within this many steps of a grid sample is taken as that sample."""
_BATCH_SIZE = 1 << 13
"""Samples produced a call, so that memory does not depend on the size of a chunk."""
# Indices into the state array. Positions are in steps. From `_CHANNEL_STATE` on, each channel has three
# entries: its latest value, that value's position, and its value at the last complete row.
_POSITION, _REPEAT_COUNT, _LAST_ROW, _NEXT_SAMPLE, _TIMESTAMP, _CHANNEL_STATE = range(6)


class StreamResampler:
    """Resamples rows as they arrive. A sample between two rows is interpolated once the later row is known.

    A channel that is missing from a row keeps its last value.

    Parameters
    ----------
    channel_count : int
    step : float or None
        Seconds between samples. With None, each row is one step.
    max_interval : float
        The longest interval without a value, in steps, that is interpolated. A longer one is a gap.
    history_length : int
        The number of earlier samples that stay in the buffer.
    """

    def __init__(
        self, channel_count: int, step: float | None, max_interval: float, history_length: int
    ) -> None:
        self.samples = np.empty((channel_count + 2, 2 * history_length + _BATCH_SIZE + int(max_interval) + 3))
        """(channel_count + 2, capacity), a column a sample: its values, the chunk row that completed
        it, and its delay before that row in steps. One NaN sample marks each gap.
        """
        self.samples[:, :history_length] = np.nan
        self.start = self.stop = history_length
        """The columns that the last call produced. At least `history_length` earlier ones precede them."""
        self.sample_offset = 0
        """The number of samples of the stream before column `start`."""
        self._settings = step or 0.0, float(max_interval)
        self._history_length, self._capacity = history_length, 2 * history_length + _BATCH_SIZE
        self._state = np.array([0, 0, -np.inf, 0, np.nan, *[0, -np.inf, 0] * channel_count])

    def resample_rows(self, values: Floats, seconds: Floats, row: int) -> int:
        """Resample the rows from `row` on until the buffer is full, and return the first unprocessed row.

        `values` is C-contiguous (row_count, channel_count). `seconds` is (row_count,), or else empty.
        """
        self.sample_offset += self.stop - self.start
        if self.stop >= self._capacity:
            history = self.samples[:, self.stop - self._history_length : self.stop]
            self.samples[:, : self._history_length] = history
            self.stop = self._history_length
        self.start = self.stop
        row, self.stop = _resample_rows(
            values, seconds, row, *self._settings, self._state, self.samples, self.stop
        )
        return row


@exact_kernel
def _resample_rows(
    values: Floats,
    seconds: Floats,
    first_row: int,
    step_seconds: float,
    max_interval: float,
    state: Floats,
    samples: Floats,
    column: int,
) -> tuple[int, int]:
    """Write `samples` from `column` on, and return the next row and the next column."""
    channel_count = values.shape[1]
    latest_values = state[_CHANNEL_STATE::3]
    latest_positions = state[_CHANNEL_STATE + 1 :: 3]
    previous_values = state[_CHANNEL_STATE + 2 :: 3]
    for row in range(first_row, len(values)):
        if column + int(max_interval) + 3 >= samples.shape[1]:  # The most samples that one row can produce.
            return row, column
        increment = 1.0
        if len(seconds) and step_seconds:
            if not np.isfinite(seconds[row]):
                continue
            increment, state[_TIMESTAMP] = (seconds[row] - state[_TIMESTAMP]) / step_seconds, seconds[row]
        # A repeated or earlier timestamp advances one step. Repeats are deducted from the next increase.
        state[_POSITION] += (
            max(increment - state[_REPEAT_COUNT], min(increment, 1.0)) if increment > 0 else 1.0
        )
        position = state[_POSITION]
        state[_REPEAT_COUNT] = state[_REPEAT_COUNT] + 1 if increment == 0 else 0.0
        has_value, is_stale, interval = False, False, position - state[_LAST_ROW]
        for c in range(channel_count):
            if np.isfinite(values[row, c]):
                interval = max(interval, position - latest_positions[c])
                latest_values[c], latest_positions[c], has_value = values[row, c], position, True
            is_stale |= position - latest_positions[c] > max_interval + _SNAP_TOLERANCE
        if is_stale or not has_value:
            continue
        if not interval <= max_interval + _SNAP_TOLERANCE:
            for c in range(channel_count):
                samples[c, column] = np.nan
            samples[-2, column], samples[-1, column] = row, 0.0
            state[_NEXT_SAMPLE] = position
            column += 1
        while state[_NEXT_SAMPLE] <= position + _SNAP_TOLERANCE and column < samples.shape[1]:
            delay = position - state[_NEXT_SAMPLE]
            delay = delay if delay > _SNAP_TOLERANCE else 0.0
            fraction = delay / (position - state[_LAST_ROW]) if delay else 0.0
            for c in range(channel_count):
                samples[c, column] = latest_values[c] + fraction * (previous_values[c] - latest_values[c])
            samples[-2, column], samples[-1, column] = row, delay
            column += 1
            state[_NEXT_SAMPLE] += 1
        state[_LAST_ROW] = position
        for c in range(channel_count):
            previous_values[c] = latest_values[c]
    return len(values), column
