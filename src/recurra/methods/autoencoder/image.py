"""Discretise a series into a one-hot image, after removing baseline wander.

The image has a row for each bin of each channel, and a column for every few samples. Bins are absolute
levels, so baseline wander would split one pattern into several.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats, Ints, find_segment_indices
from recurra.kernels.symbols.binning import compute_quantile_edges, to_symbols
from recurra.methods.autoencoder import convolution

_MIN_COLUMN_WIDTH = 0.01
"""A column that covers fewer samples than this is empty."""


@dataclass(frozen=True, eq=False)
class OneHotImage:
    """All valid segments concatenated, each followed by one empty column."""

    symbols: Ints
    """(columns, channels) int32, the nonzero row of each channel; -1 in an empty column."""
    starts: Floats
    """(columns,) where each column begins on the grid."""
    segments: Ints
    """(columns,) the index of each column's segment."""
    width: float
    """Samples per column."""


class BinnedSeries:
    """A discretised series that can be rendered at any column width."""

    def __init__(self, values: Floats, segments: Ints, edges: Sequence[Floats], bins: int) -> None:
        """Bin `values` (n, channels) by each channel's `edges`. Only `segments` (k, 2) are rendered."""
        self.segments, self.bins = segments, bins
        self.rows = bins * len(edges)
        self.symbols = np.stack([to_symbols(*pair) for pair in zip(values.T, edges, strict=True)], axis=1)
        # Bins are averaged, not values: the sums are exact, and a spike moves a column by little.
        self._sums = np.cumsum(self.symbols, axis=0) - self.symbols

    def render_image(self, width: float) -> OneHotImage:
        """Render all segments at `width` samples per column, which may be fractional."""
        counts = np.rint((self.segments[:, 1] - self.segments[:, 0]) / width).astype(np.int64) + 1
        segment, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
        starts = self.segments[segment, 0] + width * (np.arange(len(segment)) - (ends - counts)[segment])
        symbols = self.render_columns(starts[:, None] + [0, width], self.segments[segment])[:, 0]
        symbols[ends - 1] = -1
        return OneHotImage(symbols, starts, segment, width)

    def find_segments(self, samples: Ints) -> Ints:
        """Return the segment (k, 2) that contains each of `samples`."""
        return self.segments[find_segment_indices(self.segments[:, 0], samples)]

    def render_columns(self, boundaries: Floats, segments: Ints) -> Ints:
        """Return the nonzero rows (k, columns, channels) between `boundaries` (k, columns + 1).

        Columns outside `segments` (k, 2) are -1.
        """
        boundaries = np.clip(boundaries, segments[:, :1], segments[:, 1:])
        sample_indices = np.minimum(boundaries.astype(np.int64), len(self.symbols) - 1)
        sums = (
            self._sums[sample_indices]
            + (boundaries - sample_indices)[..., None] * self.symbols[sample_indices]
        )
        widths = np.diff(boundaries)[..., None]
        means = np.rint(np.diff(sums, axis=1) / np.maximum(widths, _MIN_COLUMN_WIDTH)).clip(0, self.bins - 1)
        return np.where(widths > _MIN_COLUMN_WIDTH, means + np.arange(0, self.rows, self.bins), -1).astype(
            np.int32
        )


def compute_bin_edges(values: Floats, segments: Ints, bins: int) -> tuple[Floats, ...]:
    """For each channel of a grid (n, channels), the edges of equal-count bins."""
    return tuple(
        compute_quantile_edges(channel, bins) for channel in np.delete(values, segments[:-1, 1], axis=0).T
    )


def count_pixels(windows: Ints, row_count: int) -> Floats:
    """(columns, rows) the sum of the one-hot images of `windows` (k, columns, channels)."""
    columns = windows.shape[1]
    pixels = (windows + row_count * np.arange(columns)[:, None])[windows >= 0]
    return np.bincount(pixels, minlength=columns * row_count).reshape(columns, row_count).astype(np.float32)


_QUERY_COUNT, _QUERY_COLUMNS = 32, 32
_NEIGHBOR_QUANTILE = 0.02
"""The quantile of a query's distance profile that represents its near neighbours."""
_MAX_DISTANCE_RATIOS = (0.97, 0.6)
"""A baseline is subtracted if that reduces either relative neighbour distance below this ratio."""


def subtract_baseline(channel: Floats, segments: Ints, window: int) -> Floats:
    """Subtract the moving median over `window` samples within each segment; `window=0` subtracts nothing.

    The median is computed on subsamples at knots and interpolated. A mean would leak a burst into the
    idle samples around it.
    """
    if not window:
        return channel
    knots = np.unique(np.concatenate([np.arange(0, len(channel), 1 + window // 8), *(segments - [0, 1]).T]))
    first, last = segments[find_segment_indices(segments[:, 0], knots)].T
    window_starts = np.maximum(np.minimum(knots - window // 2, last - window), first)
    count = min(window, 255)
    samples = (
        window_starts[:, None]
        + (np.minimum(window_starts + window, last) - window_starts)[:, None] * np.arange(count) // count
    )
    return channel - np.interp(np.arange(len(channel)), knots, np.median(channel[samples], axis=1))


def has_baseline_wander(channel: Floats, segments: Ints, window: int, bins: int) -> bool:
    """Return whether subtracting the baseline brings windows closer to their nearest neighbours."""
    width = max(1.0, window / 2 / _QUERY_COLUMNS)
    before, after = (
        _measure_neighbor_distances(
            subtract_baseline(channel, segments, baseline_window)[:, None], segments, width, bins
        )
        for baseline_window in (0, window)
    )
    return bool((after < before * _MAX_DISTANCE_RATIOS).any())


def _measure_neighbor_distances(values: Floats, segments: Ints, width: float, bins: int) -> Floats:
    """Return the neighbour distance of query windows, relative to all windows and to a constant.

    The first ratio detects slight wander. The second detects wander so strong that shapes fit in one
    bin.
    """
    symbols = (
        BinnedSeries(values, segments, compute_bin_edges(values, segments, bins), bins)
        .render_image(width)
        .symbols
    )
    symbols = symbols[symbols[:, 0] >= 0]
    if len(symbols) < 4 * _QUERY_COLUMNS:
        return np.zeros(2)
    starts = np.linspace(0, len(symbols) - _QUERY_COLUMNS, _QUERY_COUNT).astype(int)
    queries = np.abs(symbols[starts[:, None] + np.arange(_QUERY_COLUMNS)] - np.arange(bins)).astype(
        np.float32
    )
    distances = convolution.compute_responses(symbols[None], queries)[0]
    reference_distances = [distances.mean(dtype=float), queries.sum(1).min(1).mean(dtype=float)]
    return np.quantile(distances, _NEIGHBOR_QUANTILE, axis=0).mean() / np.maximum(reference_distances, 1e-9)
