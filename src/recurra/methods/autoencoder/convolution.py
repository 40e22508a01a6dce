"""Kernels that convolve a one-hot image without building it.

An image is given as `symbols` (columns, channels), int32: the nonzero row of each channel, or -1 in a gap.
Filters are (filters, length, rows). A peak is a row (document, column, filter) of int64.
"""

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.runtime.jit import kernel

SHARPEN_TAPS = (-0.054, -0.242, 1 - 0.399, -0.242, -0.054)
"""An unsharp mask: the identity minus a Gaussian kernel of standard deviation 1."""
SHARPEN_RADIUS = len(SHARPEN_TAPS) // 2


def compute_responses(symbols: Ints, filters: Floats) -> Floats:
    """Cross-correlate `symbols` (documents, columns, channels) with `filters`.

    Returns (documents, starts, filters): the sum of each filter's weights at the nonzero pixels.
    """
    filter_count, length, rows = filters.shape
    table = np.ascontiguousarray(filters[:, ::-1].transpose(2, 1, 0)).reshape(rows, -1)
    sums = np.zeros((len(symbols), symbols.shape[1] + length - 1, filter_count), filters.dtype)
    for document, out in zip(symbols, sums, strict=True):
        _accumulate_responses(document, table, filter_count, out.reshape(-1))
    return sums[:, length - 1 : symbols.shape[1]]


@kernel
def _accumulate_responses(symbols: Ints, table: Floats, filter_count: int, sums: Floats) -> None:
    """Add each nonzero pixel's row of `table` to every start whose window contains the pixel."""
    for t in range(len(symbols)):
        affected_sums = sums[t * filter_count :]
        for row in symbols[t]:
            if row >= 0:
                weights = table[row]
                for i in range(len(weights)):
                    affected_sums[i] += weights[i]


def sharpen_responses(activations: Floats) -> Floats:
    """Convolve `activations` (documents, starts, filters) with `SHARPEN_TAPS`, without padding."""
    documents, starts, filter_count = activations.shape
    sharpened = np.empty((documents, starts - 2 * SHARPEN_RADIUS, filter_count), activations.dtype)
    for signal, out in zip(activations, sharpened, strict=True):
        _apply_sharpen_taps(signal.reshape(-1), filter_count, out.reshape(-1))
    return sharpened


@kernel
def _apply_sharpen_taps(activations: Floats, filter_count: int, out: Floats) -> None:
    a, b, c, d, e = (
        activations,
        activations[filter_count:],
        activations[2 * filter_count :],
        activations[3 * filter_count :],
        activations[4 * filter_count :],
    )
    for i in range(len(out)):
        out[i] = SHARPEN_TAPS[0] * (a[i] + e[i]) + SHARPEN_TAPS[1] * (b[i] + d[i]) + SHARPEN_TAPS[2] * c[i]


@kernel
def update_maxima(sharpened: Floats, maxima: Floats) -> None:
    """Update `maxima` (documents, filters) in place with each filter's maximum in each document."""
    for document in range(len(sharpened)):
        document_maxima = maxima[document]
        for start in range(sharpened.shape[1]):
            row = sharpened[document, start]
            for k in range(len(document_maxima)):
                document_maxima[k] = row[k] if row[k] > document_maxima[k] else document_maxima[k]


@kernel
def add_encoder_gradient(symbols: Ints, peaks: Ints, taps: Floats, gradient: Floats) -> None:
    """Backpropagate `taps` (peaks, 5), the gradient at the responses around each peak, into `gradient`."""
    for p in range(len(peaks)):
        document, weights = symbols[peaks[p, 0]], gradient[peaks[p, 2]]
        for tap in range(taps.shape[1]):
            start, tap_gradient = peaks[p, 1] + tap - SHARPEN_RADIUS, taps[p, tap]
            for channel in range(document.shape[1]):
                for j in range(len(weights)):
                    row = document[start + j, channel]
                    if row >= 0:
                        weights[j, row] += tap_gradient


@kernel
def scatter_filters(peaks: Ints, heights: Floats, filters: Floats, images: Floats) -> None:
    """Add each peak's flattened filter, times its height, to `images` (documents, columns, rows)."""
    for p in range(len(peaks)):
        weights, height = filters[peaks[p, 2]], heights[p]
        pixels = images[peaks[p, 0]].reshape(-1)[peaks[p, 1] * images.shape[2] :]
        for i in range(len(weights)):
            pixels[i] += height * weights[i]


@kernel
def add_scatter_gradient(
    peaks: Ints,
    heights: Floats,
    filters: Floats,
    images: Floats,
    height_gradients: Floats,
    filter_gradients: Floats,
) -> None:
    """Backpropagate the gradient `images` through `scatter_filters`."""
    for p in range(len(peaks)):
        weights, height, gradient = filters[peaks[p, 2]], heights[p], filter_gradients[peaks[p, 2]]
        pixels = images[peaks[p, 0]].reshape(-1)[peaks[p, 1] * images.shape[2] :]
        total = height_gradients[p]
        for i in range(len(weights)):
            total += pixels[i] * weights[i]
            gradient[i] += height * pixels[i]
        height_gradients[p] = total
