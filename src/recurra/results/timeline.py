"""Map results onto the regular grid, on which all recordings are concatenated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints, find_segment_indices, group_indices
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.io.conversion import as_series
from recurra.kernels.time_maps import compute_sample_positions


class _MappedIntervals(Protocol):
    """The fields of `Stretches` that locate them."""

    @property
    def recordings(self) -> NDArray[Any]: ...
    @property
    def maps(self) -> Floats: ...


class _GridSettings(Protocol):
    """The fields of `Occurrences` that define the grid on which they were found."""

    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def step(self) -> float | None: ...


@dataclass(frozen=True)
class Timeline:
    """A series, with conversions between positions in its recordings and positions on its grid."""

    series: Series

    @classmethod
    def from_log(cls, log: Log, results: Sequence[_GridSettings] = ()) -> Self:
        """Build the grid on which `results` were found; without any, that of all usable channels."""
        channels = tuple(dict.fromkeys(name for result in results for name in result.columns))
        return cls(as_series(log, channels=channels or None, step=results[0].step if results else None))

    def map_to_grid(self, stretches: _MappedIntervals) -> tuple[Ints, Floats]:
        """Return the (k,) indices of the `stretches` that lie in this log, and their (k, knots) grid maps."""
        series, step = self.series, self.series.step or 1.0
        indices = np.array(
            [self._recording_indices.get(str(name), -1) for name in stretches.recordings.tolist()], int
        )
        # Complex numbers sort by their real part first: here by recording, then by position.
        origins = series.segment_recordings + 1j * series.segment_origins
        segments = find_segment_indices(origins, indices + 1j * stretches.maps.mean(1))
        maps = (
            series.valid_segments[segments, :1]
            + (stretches.maps - series.segment_origins[segments, None]) / step
        )
        is_inside = (
            (stretches.maps.mean(1) >= series.segment_origins[segments])
            & (series.segment_recordings[segments] == indices)
            & (maps.mean(1) < series.valid_segments[segments, 1])
        )
        rows = np.flatnonzero(is_inside)
        return rows, np.clip(maps, series.valid_segments[segments, :1], series.valid_segments[segments, 1:])[
            rows
        ]

    def read_aligned(self, maps: Floats, point_count: int) -> Floats:
        """Return (k, point_count, channels) values, interpolated at even steps along the grid `maps`."""
        positions, values = compute_sample_positions(maps, point_count), self.series.values
        left = positions.astype(int)
        below, above = values[left], values[np.minimum(left + 1, len(values) - 1)]
        return below + (positions - left)[..., None] * (above - below)

    def get_timestamps(self, samples: Ints) -> tuple[Ints, Any]:
        """Return the recording index and the timestamp (or row) of each of the ascending grid `samples`."""
        series = self.series
        segments = find_segment_indices(series.valid_segments[:, 0], samples)
        positions = series.segment_origins[segments] + (samples - series.valid_segments[segments, 0]) * (
            series.step or 1.0
        )
        indices = series.segment_recordings[segments]
        if series.step is None:
            return indices, positions
        parts = [
            _compute_timestamps(series.log[index], positions[rows]) for index, rows in group_indices(indices)
        ]
        return indices, np.concatenate(parts)

    @cached_property
    def _recording_indices(self) -> dict[str, int]:
        return {str(recording.name): index for index, recording in enumerate(self.series.log)}


def _compute_timestamps(recording: Recording, positions: Floats) -> Any:
    clock = recording.clock
    previous = find_segment_indices(clock.positions, positions)
    timestamps, elapsed = (
        np.asarray(recording.times)[clock.rows[previous]],
        positions - clock.positions[previous],
    )
    return timestamps + (
        (elapsed * 1e9).round().astype("m8[ns]") if timestamps.dtype.kind == "M" else elapsed
    )
