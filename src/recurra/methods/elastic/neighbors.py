"""Approximate nearest neighbors among the windows of the scale pyramid, in linear time.

Only windows that are centered on a landmark, an extremum of the smoothed curvature, take part. Two copies of
a shape have the same landmarks, so they need no search over shifts. The windows are sorted by the signs of
their cosine coefficients, a locality-sensitive hash that a small warp rarely changes, and each is compared
with those in its own tile of that order.
"""

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.pyramid import BASIS, BINS, ScaleLevel, add_correlations
from recurra.runtime.jit import exact_kernel, inner_kernel

_DIMENSIONS = BINS - 1
_BLOCK = 256
_ROW_BITS = 40
_MAX_STRETCH = 2 ** ((PARAMETERS.search_radius_levels + 0.5) / PARAMETERS.levels_per_octave)
_MAX_DENSE_WINDOWS = 16_384
"""In a level with at most this many windows, all of them take part."""
_OFFSETS = (np.arange(_DIMENSIONS) - _DIMENSIONS // 2) / PARAMETERS.landmark_scale
_CURVATURE_TAPS = (_OFFSETS * np.exp(-(_OFFSETS**2) / 2)).astype(np.float32)


def find_nearest_pairs(levels: list[ScaleLevel], channel: int, tile: int, cell: float) -> Floats:
    """Return (k, 2, 2) intervals: the closest pair whose first window starts in each `cell` samples."""
    steps = np.concatenate([level.steps[channel] for level in levels])
    edges = np.cumsum([0, *(level.steps.shape[1] for level in levels)])
    positions = np.concatenate(
        [edge + _select_windows(level, channel) for level, edge in zip(levels, edges, strict=False)]
    )
    codes = np.empty(len(positions), np.uint16)
    _hash_windows(steps, positions, BASIS, codes)
    positions, widths = positions[codes.argsort(kind="stable")], np.array([level.width for level in levels])
    keys = np.zeros(int((np.diff(edges) * widths).max() / cell) + 1, np.int64)
    partners = np.empty_like(positions)
    _pair_windows(steps, positions, BASIS, edges, widths, tile, cell, keys, partners)
    rows = keys[keys >> _ROW_BITS > 0] % 2**_ROW_BITS
    pairs = np.column_stack([positions[rows], partners[rows]])
    level_indices = edges.searchsorted(pairs, "right") - 1
    return ((pairs - edges[level_indices])[..., None] + [0, BINS]) * widths[level_indices, None]


def _select_windows(level: ScaleLevel, channel: int) -> Ints:
    """Return the indices of the active windows that are centered on a landmark."""
    is_selected = level.scales[channel] > 0
    if len(is_selected) > _MAX_DENSE_WINDOWS:
        curvatures = np.zeros(len(is_selected), np.float32)
        add_correlations(level.steps[channel], _CURVATURE_TAPS, is_selected.astype(np.float32), curvatures)
        is_rising = curvatures[1:] > curvatures[:-1]
        is_selected[1:-1] &= is_rising[1:] != is_rising[:-1]
    return np.flatnonzero(is_selected)


@inner_kernel
def _embed_windows(steps: Floats, positions: Ints, basis: Floats, windows: Floats, vectors: Floats) -> None:
    """Fill a column of `vectors` with the cosine coefficients of each window. `windows` is a buffer."""
    # With the windows in the inner loop, their cache misses overlap.
    for j in range(_DIMENSIONS):
        for i in range(len(positions)):
            windows[j, i] = steps[np.uint64(positions[i] + j)]
    for k in range(_DIMENSIONS):
        taps, coefficients = basis[k], vectors[k]
        for i in range(len(positions)):
            coefficient = np.float32(0)
            for j in range(_DIMENSIONS):
                coefficient += taps[j] * windows[j, i]
            coefficients[i] = coefficient


@exact_kernel
def fill_sign_codes(vectors: Floats, codes: Ints) -> None:
    """Fill `codes` with the signs of each column, as a Gray code: adjacent codes differ in one sign."""
    for i in range(len(codes)):
        codes[i] = 0
    for k in range(len(vectors)):
        for i in range(len(codes)):
            codes[i] = 2 * codes[i] + ((codes[i] & 1) ^ (vectors[k, i] > 0))


@exact_kernel
def _hash_windows(steps: Floats, positions: Ints, basis: Floats, codes: Ints) -> None:
    windows, vectors = (
        np.empty((_DIMENSIONS, _BLOCK + 16), np.float32),
        np.empty((_DIMENSIONS, _BLOCK + 16), np.float32),
    )
    for start in range(0, len(positions), _BLOCK):
        _embed_windows(steps, positions[start : start + _BLOCK], basis, windows, vectors)
        fill_sign_codes(vectors, codes[start : start + _BLOCK])


@exact_kernel
def _pair_windows(
    steps: Floats,
    positions: Ints,
    basis: Floats,
    edges: Ints,
    widths: Floats,
    tile: int,
    cell: float,
    keys: Ints,
    partners: Ints,
) -> None:
    """For each window, find the nearest in its tile that is disjoint from it and of a similar length.

    `partners` receives its position. `keys` receives each cell's best similarity, above the bits of its row.
    """
    windows, vectors = (
        np.empty((_DIMENSIONS, tile + 16), np.float32),
        np.empty((_DIMENSIONS, tile + 16), np.float32),
    )
    middles, halves = np.empty(tile, np.float32), np.empty(tile, np.float32)
    query, cells, similarities = (
        np.empty(_DIMENSIONS, np.float32),
        np.empty(tile, np.int64),
        np.empty(tile, np.int64),
    )
    for start in range(0, len(positions), tile):
        size = min(tile, len(positions) - start)
        _embed_windows(steps, positions[start : start + size], basis, windows, vectors)
        for i in range(size):
            position, level, energy = positions[start + i], 0, np.float32(0)
            for edge in range(1, len(widths)):
                level += position >= edges[edge]
            offset, width = position - edges[level], widths[level]
            cells[i] = int(offset * width / cell)
            middles[i], halves[i] = (offset + BINS / 2) * width, BINS / 2 * width
            for k in range(_DIMENSIONS):
                energy += vectors[k, i] * vectors[k, i]
            scale = np.float32(1) / np.sqrt(energy)
            for k in range(_DIMENSIONS):
                vectors[k, i] *= scale
        for i in range(size):
            for k in range(_DIMENSIONS):
                query[k] = vectors[k, i] * np.float32(2**17)
            middle, half, best = middles[i], halves[i], np.int32(0)
            min_half, max_half = half / np.float32(_MAX_STRETCH), half * np.float32(_MAX_STRETCH)
            for j in range(size):
                product = np.float32(0)
                for k in range(_DIMENSIONS):
                    product += query[k] * vectors[k, j]
                is_disjoint = abs(middles[j] - middle) > np.float32(0.9) * (halves[j] + half)
                is_allowed = is_disjoint & (halves[j] > min_half) & (halves[j] < max_half)
                # The score and the index share one integer, so that the search for the best vectorizes.
                key = np.int32(np.int32(np.int32(product) << np.int32(12)) | np.int32(j))
                best = max(best, key if is_allowed else np.int32(0))
            similarities[i], partners[start + i] = best >> 12, positions[start + (best & 4095)]
        for i in range(size):
            keys[cells[i]] = max(keys[cells[i]], (similarities[i] << _ROW_BITS) + start + i)
