"""Find similar windows in different blocks, by locality-sensitive hashing.

A sketch describes the window between two turning points, in 16 bytes. Since both ends are landmarks of the
shape itself, copies need no search over shifts or stretches, and one window per ten samples is enough.
Sketches are sorted by the signs of their lowest cosine coefficients, and compared within tiles of that order.
Noise flips the signs of small coefficients, so this is repeated in several hash tables, each with its own
rotation of the coefficients.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints, Mask
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.methods.elastic.neighbors import fill_sign_codes
from recurra.methods.elastic.preprocessing import prepare_signal
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.jit import exact_kernel, kernel

Sketches = NDArray[Any]

_DIMENSIONS = 32
SKETCH_DTYPE = np.dtype(
    [("block", "u1"), ("start", "i4"), ("length", "f2"), ("vector", "u1", _DIMENSIONS // 2)]
)
"""`start` counts the rows of the block's concatenated ranges; `vector` has 4 bits a coefficient."""
MAX_BATCH_BLOCKS = 128
"""Sketches are compared within batches of up to this many blocks."""
MIN_WINDOW = 64
"""Among millions of shorter windows, true pairs cannot be distinguished from random ones."""
HASH_TABLE_COUNT = 5
_CODE_BITS = 16
_WINDOW_DENSITY = 11
"""The approximate number of windows, of all lengths, that start within the minimum window length."""
_MAX_WINDOW = 1 << 14
_WINDOW_TO_RADIUS = 4
"""A window is from this many to twice as many times the radius within which its ends are extremes."""
_TILE_SIZE = 512
_TASK_SIZE, _HASH_BATCH_SIZE = 1 << 18, 10_000
_FIXED_POINT_ONE = 1 << 17
"""A similarity of 1 in fixed point."""
_MAX_NEAR_NEIGHBOURS = 12
"""A window with more neighbours than this, about as close as its nearest, has too common a shape."""
_QUANTIZATION_SCALE = 2.7
"""Quantisation steps per unit of the coefficients' root mean square."""


def _build_basis() -> Floats:
    """Return the cosine basis for bin differences. High frequencies are damped, as warping changes them."""
    frequencies = np.arange(1, _DIMENSIONS + 1)[:, None]
    cosines = np.cos(np.pi * frequencies * (np.arange(_DIMENSIONS + 7) + 0.5) / (_DIMENSIONS + 7))
    return cosines / np.sqrt(1 + (frequencies / 20) ** 2)


_BASIS = _build_basis()


def _build_rotation(table_index: int) -> Floats:
    """Return an orthogonal matrix in whole numbers, so that its products are exact; the identity for 0."""
    signs = np.random.default_rng(table_index).choice([-1, 1], (3, _CODE_BITS))
    indices = np.arange(_CODE_BITS)
    hadamard = 1 - 2 * (np.bitwise_count(indices[:, None] & indices).astype(int) % 2)
    rotation = (hadamard * signs[0]) @ (hadamard * signs[1]) @ (hadamard * signs[2])
    return (rotation if table_index else np.eye(_CODE_BITS)).astype(np.float32)


def estimate_sketch_bytes(value_count: int, min_length: int) -> float:
    """Return the bytes for the sketches of `value_count`, doubled for sorting."""
    return 2 * SKETCH_DTYPE.itemsize * _WINDOW_DENSITY * value_count / min_length


def build_sketches(
    block: Block, series: Series, is_unmatched: Mask, min_length: float, max_length: float
) -> list[Sketches]:
    """Return, for each channel, the sketches of the windows that lie wholly in `is_unmatched`."""
    sums, excluded_counts = prepare_signal(series).sums, np.r_[0, np.cumsum(~(is_unmatched & series.valid))]
    octaves = range(int(np.log2(min_length)), int(np.log2(min(max_length, _MAX_WINDOW))) + 1)
    offsets = np.cumsum(lengths := block.range_table[:, 2] - block.range_table[:, 1]) - lengths
    result = []
    for row in sums:
        intervals = np.concatenate(
            [np.empty((0, 2)), *(_find_windows(row, 2**octave // _WINDOW_TO_RADIUS) for octave in octaves)]
        )
        intervals = intervals[np.diff(excluded_counts[intervals.astype(int)])[:, 0] == 0]
        sketches = np.zeros(len(intervals), SKETCH_DTYPE)
        vectors = np.empty((len(intervals), _DIMENSIONS // 2), np.uint8)
        _encode_windows(row, intervals, _BASIS, vectors)
        range_indices, _, row_intervals = series.locate_maps(intervals)
        sketches["vector"] = vectors
        sketches["start"], sketches["length"] = (
            offsets[range_indices] + row_intervals[:, 0],
            np.diff(row_intervals)[:, 0].clip(1, 60_000),
        )
        result.append(sketches)
    return result


def _find_windows(sums: Floats, radius: int) -> Floats:
    """Return the (k, 2) intervals between points that are each an extremum within `radius`."""
    from scipy import ndimage

    width = radius // 16
    if len(sums) < _WINDOW_TO_RADIUS * radius:
        return np.empty((0, 2))
    smooth = ndimage.convolve1d(np.diff(sums[::width]), [1.0, 2.0, 3.0, 2.0, 1.0], mode="nearest")
    extreme = (smooth == ndimage.maximum_filter1d(smooth, 33)) | (
        smooth == ndimage.minimum_filter1d(smooth, 33)
    )
    extrema = (np.flatnonzero(extreme[1:] & (smooth[1:] != smooth[:-1])) + 1.5) * width
    low, high = (np.searchsorted(extrema, extrema + times * _WINDOW_TO_RADIUS * radius) for times in (1, 2))
    partners = low[:, None] + np.arange(3)
    rows, columns = np.nonzero(partners < high[:, None])
    return np.column_stack([extrema[rows], extrema[partners[rows, columns]]])


@exact_kernel
def _encode_windows(sums: Floats, intervals: Floats, basis: Floats, vectors: Ints) -> None:
    bins = basis.shape[1] + 1
    edges, coefficients = np.empty(bins + 1), np.empty(_DIMENSIONS)
    for row in range(len(intervals)):
        for j in range(bins + 1):
            edge = intervals[row, 0] + j * (intervals[row, 1] - intervals[row, 0]) / bins
            i = min(int(edge), len(sums) - 2)
            edges[j] = sums[i] + (edge - i) * (sums[i + 1] - sums[i])
        coefficients[:] = 0.0
        for j in range(bins - 1):
            step = edges[j + 2] - 2 * edges[j + 1] + edges[j]
            for k in range(_DIMENSIONS):
                coefficients[k] += basis[k, j] * step
        energy = 1e-30
        for k in range(_DIMENSIONS):
            energy += coefficients[k] ** 2
        scale = _QUANTIZATION_SCALE / np.sqrt(energy / _DIMENSIONS)
        for k in range(_DIMENSIONS // 2):
            low = min(max(int(np.floor(coefficients[2 * k] * scale)) + 8, 0), 15)
            high = min(max(int(np.floor(coefficients[2 * k + 1] * scale)) + 8, 0), 15)
            vectors[row, k] = 16 * high + low


def pool_sketches(blocks: list[Sketches]) -> Sketches:
    """Concatenate one channel's sketches of several blocks, with their block indices. Empties `blocks`."""
    for index, sketches in enumerate(blocks):
        sketches["block"] = index
    pooled = np.concatenate(blocks)
    blocks.clear()
    return pooled


def partition_sketches(pooled: Sketches, table_index: int) -> list[Sketches]:
    """Sort sketches by their codes in one hash table, and split them into tasks."""
    codes, rotation = np.empty(len(pooled), np.uint16), _build_rotation(table_index)
    for first in range(0, len(pooled), _HASH_BATCH_SIZE):
        rows = slice(first, first + _HASH_BATCH_SIZE)
        fill_sign_codes(rotation @ _unpack_vectors(pooled["vector"][rows, : _CODE_BITS // 2]), codes[rows])
    order = np.argsort(codes, kind="stable")
    return [pooled.take(order[first : first + _TASK_SIZE]) for first in range(0, len(pooled), _TASK_SIZE)]


def _unpack_vectors(packed: Ints) -> Floats:
    """Return (dimensions, count) odd integers: their products are exact, in any order of summation."""
    nibbles = np.stack([packed.T & 15, packed.T >> 4], 1).reshape(-1, len(packed))
    return np.ascontiguousarray(nibbles, np.float32) * 2 - 15


def find_closest_pairs(sketches: Sketches, count: int, _: ExecutionContext) -> Floats:
    """Return the (count, 7) best pairs across blocks: similarity; block, start and length of each."""
    similarity, partners = np.zeros(len(sketches), np.float32), np.zeros(len(sketches), np.int64)
    for first in range(0, len(sketches), _TILE_SIZE):
        rows = slice(first, first + _TILE_SIZE)
        vectors = _unpack_vectors(sketches["vector"][rows])
        scales, blocks = 1 / np.sqrt((vectors**2).sum(0)), sketches["block"][rows].astype(np.int32)
        _find_nearest_neighbours(vectors, scales, blocks, similarity[rows], partners[rows])
        partners[rows] += first
    best = np.argsort(-similarity, kind="stable")[: min(count, np.count_nonzero(similarity))]
    sides = (sketches[name][rows] for rows in (best, partners[best]) for name in ("block", "start", "length"))
    return np.column_stack([similarity[best].astype(float), *sides])


@kernel
def _find_nearest_neighbours(
    vectors: Floats, scales: Floats, blocks: Ints, similarity: Floats, partners: Ints
) -> None:
    size = len(scales)
    scores = np.empty(size, np.float32)
    for i in range(size):
        for j in range(size):
            scores[j] = 0
        for k in range(0, _DIMENSIONS, 4):
            a, b, c, d = vectors[k], vectors[k + 1], vectors[k + 2], vectors[k + 3]
            ai, bi, ci, di = a[i], b[i], c[i], d[i]
            for j in range(size):
                scores[j] += ai * a[j] + bi * b[j] + ci * c[j] + di * d[j]
        query_scale, block, best = scales[i] * np.float32(_FIXED_POINT_ONE), blocks[i], np.int32(0)
        for j in range(size):
            scores[j] *= scales[j] * query_scale * np.float32(blocks[j] != block)
            # The score and the index share one integer, so that the search for the best vectorises.
            best = max(best, np.int32(np.int32(np.int32(scores[j]) << np.int32(12)) | np.int32(j)))
        score = np.float32(best >> 12)
        threshold, neighbour_count = (
            np.float32(min(2.0 * (best >> 12) - _FIXED_POINT_ONE, 0.97 * _FIXED_POINT_ONE)),
            np.int32(0),
        )
        for j in range(size):
            neighbour_count = np.int32(neighbour_count + np.int32(scores[j] > threshold))
        if score > 0 and neighbour_count <= _MAX_NEAR_NEIGHBOURS:
            similarity[i], partners[i] = score / _FIXED_POINT_ONE, best & 4095
