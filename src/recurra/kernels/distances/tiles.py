"""Distances from one query to many sequences at once: other sequences, or the sliding windows of a series.

A tile is (channels, points, lanes). Every loop runs across lanes and no sum is reordered, so a distance is
the same to the last bit whichever lane computes it. That is why a stream fires exactly as a batch does.
"""

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.distances.slopes import compute_difference_slopes, compute_spline_slopes
from recurra.kernels.distances.warping import LANES, compute_keogh_bound, warp_pair, warp_tile
from recurra.kernels.normalization import normalize_in_place
from recurra.runtime.jit import exact_kernel, kernel

VALUES, DIFFERENCES, SPLINE = 0, 1, 2
"""What a measure compares."""
LOCKSTEP = -1
"""The radius of the measures that do not warp."""
LOCKSTEP_LANES = 64
"""The lanes of a tile for those measures."""


@exact_kernel
def compute_lockstep_tile(query: Floats, tile: Floats, p: float, out: Floats) -> None:
    """Write each lane's Minkowski distance of order `p` to `out`."""
    channels, points, lanes = tile.shape
    out[:] = 0.0
    if p == 1 or p == 2 or p == 3:
        for c in range(channels):
            for i in range(0, points - 3, 4):  # Four points a pass avoid most loads and stores of the sums.
                for lane in range(lanes):
                    total = out[lane]
                    for step in range(4):
                        total += raise_to_power(query[i + step, c] - tile[c, i + step, lane], p)
                    out[lane] = total
            for i in range(points - points % 4, points):
                for lane in range(lanes):
                    out[lane] += raise_to_power(query[i, c] - tile[c, i, lane], p)
        for lane in range(lanes):
            out[lane] = out[lane] if p == 1 else np.sqrt(out[lane]) if p == 2 else out[lane] ** (1 / 3)
        return
    for lane in range(lanes):
        max_difference = 1e-300  # Differences are divided by it, so a high order cannot overflow.
        for c in range(channels):
            for i in range(points):
                max_difference = max(max_difference, abs(query[i, c] - tile[c, i, lane]))
        for c in range(channels):
            for i in range(points):
                out[lane] += (abs(query[i, c] - tile[c, i, lane]) / max_difference) ** p
        out[lane] = max_difference * out[lane] ** (1 / p)


@exact_kernel
def raise_to_power(difference: float, p: float) -> float:
    """Return `abs(difference) ** p`, for a `p` of 1, 2 or 3."""
    absolute_difference = abs(difference)
    return (
        absolute_difference
        * (absolute_difference if p > 1 else 1.0)
        * (absolute_difference if p > 2 else 1.0)
    )


@kernel
def compute_lockstep_pair(a: Floats, b: Floats, squared: bool) -> float:
    """The Euclidean or Manhattan distance of two flat arrays; a tile of one lane would not vectorise."""
    total = 0.0
    for i in range(len(a)):
        absolute_difference = abs(a[i] - b[i])
        total += absolute_difference * absolute_difference if squared else absolute_difference
    return np.sqrt(total) if squared else total


@exact_kernel
def compute_cross_distances(rows: Floats, queries: Ints, others: Ints, radii: Ints, p: float) -> Floats:
    """(queries, others) distances between intervals of `rows`, with a radius for each query.

    The others fill one tile at most, in order of length. Only a query at least as long gets a true distance.
    """
    count, is_warping = len(others), radii[0] != LOCKSTEP
    lanes = LANES if is_warping and count >= LANES // 2 else count
    lengths = np.empty(lanes, np.int64)
    tile = np.zeros((rows.shape[1], others[-1, 1] - others[-1, 0], lanes))
    for lane in range(lanes):
        start, stop = others[min(lane, count - 1), 0], others[min(lane, count - 1), 1]
        lengths[lane] = stop - start
        for i in range(stop - start):
            for c in range(rows.shape[1]):
                tile[c, i, lane] = rows[start + i, c]
    out, no_moves = np.empty((len(queries), lanes)), np.empty((0, 0), np.int8)
    for q in range(len(queries)):
        query = rows[queries[q, 0] : queries[q, 1]]
        if not is_warping:
            compute_lockstep_tile(query, tile, p, out[q])
            continue
        if lanes == LANES:
            warp_tile(query, tile, lengths, radii[q], np.inf, out[q])
        for lane in range(count):
            if lanes != LANES:  # Too few to fill the lanes.
                other = rows[others[lane, 0] : others[lane, 1]]
                is_required = len(other) <= len(query) and others[lane, 0] != queries[q, 0]
                out[q, lane] = warp_pair(query, other, radii[q], np.inf, no_moves) if is_required else 0.0
            out[q, lane] = np.sqrt(out[q, lane])
    return out[:, :count]


@exact_kernel
def compute_block_means(values: Floats, grain: int, stride: int) -> Floats:
    """(channels, blocks) the means of `grain` samples of (channels, n), every `stride` samples."""
    means = np.zeros((len(values), max(0, (values.shape[1] - grain) // stride + 1)))
    for c in range(len(values)):
        for first in range(0, means.shape[1], 512):
            sums = means[c, first : first + 512]
            for offset in range(grain):
                samples = values[c, first * stride + offset :]
                if stride == 1:
                    for b in range(len(sums)):
                        sums[b] += samples[b]
                else:
                    for b in range(len(sums)):
                        sums[b] += samples[b * stride]
            for b in range(len(sums)):
                sums[b] /= grain
    return means


@exact_kernel
def compute_window_distances(
    values: Floats,
    query: Floats,
    bounds: Floats,
    hop: int,
    feature: int,
    radius: int,
    p: float,
    limit: float,
    flat: float,
    normalize: bool,
) -> Floats:
    """The distance from a prepared query to each window of (channels, n), read `hop` apart.

    `bounds` is the query's envelope. Any distance past `limit` may come back as infinity. With `normalize`,
    windows are z-normalised: one that is flat in every channel gets `flat`, and one with a NaN infinity.
    """
    points, channels = query.shape
    count = max(0, values.shape[1] - (points - 1) * hop)
    lanes = LOCKSTEP_LANES if radius == LOCKSTEP else LANES
    out, scale, total_scales = np.empty(count + lanes), np.ones(lanes), np.empty(lanes)
    windows = np.zeros((channels, points, lanes))
    tile = windows if feature == VALUES else np.empty_like(windows)
    for first in range(0, count, lanes):
        distances = out[first : first + lanes]
        total_scales[:] = 0.0
        for c in range(channels):
            for i in range(points):
                source, target = values[c, first + i * hop :], windows[c, i]
                for lane in range(min(lanes, count - first)):
                    target[lane] = source[lane]
            if normalize:
                normalize_in_place(windows[c], scale)
            for lane in range(lanes):
                total_scales[lane] += scale[lane]
            if feature == DIFFERENCES:
                compute_difference_slopes(windows[c], tile[c])
            elif feature == SPLINE:
                compute_spline_slopes(windows[c], tile[c])
        if radius == LOCKSTEP:
            compute_lockstep_tile(query, tile, p, distances)
        else:
            _warp_with_pruning(query, bounds, tile, radius, limit, distances)
        for lane in range(lanes):
            distances[lane] = (
                distances[lane] if total_scales[lane] > 0 else flat if total_scales[lane] == 0 else np.inf
            )
    return out[:count]


@exact_kernel
def _warp_with_pruning(
    query: Floats, bounds: Floats, tile: Floats, radius: int, limit: float, out: Floats
) -> None:
    """Write the DTW distance of each lane to `out`; past `limit` it may be infinity."""
    max_cost = limit * limit * (1 + 1e-9)  # The margin keeps rounding from pruning a window at the limit.
    candidate_count = LANES
    if max_cost < np.inf:
        compute_keogh_bound(bounds, tile, out)
        for lane in range(LANES):
            candidate_count -= out[lane] > max_cost
    if candidate_count:
        warp_tile(query, tile, np.full(LANES, len(query)), radius, max_cost, out)
    for lane in range(LANES):
        out[lane] = np.sqrt(out[lane]) if candidate_count else np.inf
