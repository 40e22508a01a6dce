"""MASS: the distance from one query to every window of a series, by FFT convolution."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recurra.arrays import Floats, Mask
from recurra.kernels.matrix_profile.windows import Windows, compute_exact_distances, describe_windows
from recurra.runtime.jit import kernel

_ROUNDING = 2e-15
"""The error of a covariance, relative to the norms of the query and the block."""
_PRECISION = 1e-7
"""A distance that the FFT cannot give to this fraction of the query's deviation is computed directly."""
_FFT_BATCH_SAMPLES = 1 << 16
"""Samples transformed at a time: few enough to stay in the cache."""
_CHUNK_VALUES = 1 << 16
"""For one query, this many values are taken at a time, which stay in the cache."""
_MAX_DIRECT_DIFFERENCES = 1 << 19
"""Up to this many differences in all, one query is quicker without the transforms."""
_MAX_DIRECT_LENGTH = 256
"""So is any query of up to this length, if windows are not normalised."""


def compute_distance_profile(query: Floats, values: Floats, usable: Mask, normalize: bool = True) -> Floats:
    """Return the distance from `query` to each window of `values`, or infinity where it is not `usable`.

    Both are finite, and (samples, channels).
    """
    length, distances = len(query), np.empty(len(usable))
    chunk_size = max(_CHUNK_VALUES // query.shape[1], 8 * length)
    for start in range(0, len(usable), chunk_size):
        out, chunk = distances[start : start + chunk_size], values[start : start + chunk_size + length - 1]
        if length <= _MAX_DIRECT_LENGTH and not normalize:
            _compute_raw_distances(query.T.copy(), chunk.T.copy(), out)
            continue
        windows = describe_windows(chunk, np.ones(len(chunk), bool), length)
        if len(out) * query.size > _MAX_DIRECT_DIFFERENCES:
            out[:] = Mass(windows).compute_distances(query, normalize)
        else:
            query_windows, starts = (
                describe_windows(query, np.ones(length, bool), length),
                np.arange(len(out)),
            )
            out[:] = compute_exact_distances(query_windows, 0 * starts, windows, starts, normalize)
    distances[~usable] = np.inf
    return distances


@kernel
def _compute_raw_distances(query: Floats, values: Floats, out: Floats) -> None:
    """Sum across many windows at once, eight samples of the query a pass. Channels come first."""
    channels, length = query.shape
    for first in range(0, len(out), 512):
        sums = out[first : first + 512]
        sums[:] = 0.0
        for c in range(channels):
            for i in range(0, length - 7, 8):
                x, q = values[c, first + i :], query[c, i:]
                query_values = q[0], q[1], q[2], q[3], q[4], q[5], q[6], q[7]
                for k in range(len(sums)):
                    total = sums[k]
                    for step in range(8):
                        total += (x[k + step] - query_values[step]) ** 2
                    sums[k] = total
            for i in range(length - length % 8, length):
                x, value = values[c, first + i :], query[c, i]
                for k in range(len(sums)):
                    sums[k] += (x[k] - value) ** 2
        for k in range(len(sums)):
            sums[k] = np.sqrt(sums[k] / channels)


class Mass:
    """A series preprocessed for many queries of one length.

    The series is split into overlapping blocks, each centred and transformed once.

    >>> values = np.array([[0.0], [1], [0], [5], [7], [5]])
    >>> mass = Mass(describe_windows(values, np.ones(6, bool), 3))
    >>> mass.compute_distances(values[:3]).round(6)[[0, 3]].tolist()
    [0.0, 0.0]
    """

    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        samples, length = windows.values.shape[1], windows.length
        self._size = 1 << (min(max(4 * length, 1024), max(samples, length, 2)) - 1).bit_length()
        self._hop = self._size - length + 1
        count = max(1, -(-len(windows.usable) // self._hop))
        padded = np.pad(windows.values, ((0, 0), (0, count * self._hop + length - 1 - samples)), "edge")
        blocks = sliding_window_view(padded, self._size, axis=1)[:, :: self._hop]
        blocks = blocks - blocks.mean(2, keepdims=True)
        self._block_norms = np.sqrt(np.einsum("cbk,cbk->cb", blocks, blocks))
        self._spectra = np.fft.rfft(blocks)

    def compute_distances(self, query: Floats, normalize: bool = True) -> Floats:
        """Return the distance profile of a finite `query` (length, channels); inf where unusable."""
        windows = self.windows
        query_windows = describe_windows(query, np.ones(len(query), bool), windows.length)
        centered = query_windows.values - query_windows.values[:, :1] + query_windows.offsets
        spectrum = np.fft.rfft(centered, self._size).conj()[:, None]
        distances, batch = np.empty(len(windows.usable)), max(1, _FFT_BATCH_SAMPLES // self._size)
        for first in range(0, self._spectra.shape[1], batch):
            covariances = np.fft.irfft(self._spectra[:, first : first + batch] * spectrum, self._size)
            _convert_to_distances(
                covariances, first, self._block_norms, query_windows, windows, normalize, distances
            )
        imprecise = np.flatnonzero(distances < 0)
        distances[imprecise] = compute_exact_distances(
            query_windows, np.zeros_like(imprecise), windows, imprecise, normalize
        )
        return distances


@kernel
def _convert_to_distances(
    covariances: Floats,
    first: int,
    block_norms: Floats,
    query: Windows,
    windows: Windows,
    normalize: bool,
    distances: Floats,
) -> None:
    """Convert the covariances of the blocks from `first` on to distances; -1 where imprecise."""
    channels, length = len(covariances), windows.length
    hop = covariances.shape[2] - length + 1
    errors = np.empty(hop)
    max_error = _PRECISION * (1.0 if normalize else query.norms.max() / np.sqrt(length))
    for block in range(first, first + covariances.shape[1]):
        out, usable = distances[block * hop : (block + 1) * hop], windows.usable[block * hop :]
        for k in range(len(out)):
            out[k] = errors[k] = 0.0
        for channel in range(channels):
            products, norms = covariances[channel, block - first], windows.norms[channel, block * hop :]
            values, offsets = windows.values[channel, block * hop :], windows.offsets[channel, block * hop :]
            norm, value, offset = query.norms[channel, 0], query.values[channel, 0], query.offsets[channel, 0]
            error = _ROUNDING * norm * block_norms[channel, block]
            for k in range(len(out)):
                norm_product = norm * norms[k]
                if normalize:
                    weight = 2 * length / norm_product if norm_product > 0 else 0.0
                    energy = (length if norm > 0 else 0.0) + (length if norms[k] > 0 else 0.0)
                else:
                    weight = 2.0 if norm_product > 0 else 0.0
                    energy = (
                        norm**2 + norms[k] ** 2 + length * ((values[k] - value) - (offsets[k] - offset)) ** 2
                    )
                out[k] += energy - weight * products[k]
                errors[k] += weight * error
        for k in range(len(out)):
            distance = np.sqrt(max(out[k], 0.0) / channels)
            distance = distance if errors[k] <= max_error * distance else -1.0
            out[k] = distance if usable[k] else np.inf
