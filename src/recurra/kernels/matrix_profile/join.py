"""The matrix profile: each window's nearest neighbours, found tile by tile in linear memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.matrix_profile import diagonals, warped
from recurra.kernels.matrix_profile.recurrence import prepare_side
from recurra.kernels.matrix_profile.tiling import (
    Join,
    Neighbors,
    Tile,
    count_columns,
    create_neighbors,
    list_tiles,
    merge_neighbors,
)
from recurra.kernels.matrix_profile.windows import Windows, compute_exact_distances
from recurra.runtime.executor import ExecutionContext

_MAX_TILE_SIZE = 1 << 15
"""The side of the largest Euclidean tile, which takes a fraction of a second."""

type _Advance = Callable[[float], None]


def get_exclusion_zone(length: int) -> int:
    """Return the largest lag at which two windows of one series are a trivial match, as in STUMPY."""
    return -(-length // 4)


def find_nearest_neighbors(
    a: Windows, b: Windows | None, normalize: bool, context: ExecutionContext, **options: Any
) -> tuple[Floats, Ints]:
    """Like `find_neighbors` for one neighbour, with results of shape (window_count,)."""
    distances, indices = find_neighbors(a, b, normalize, context, **options)
    return distances[:, 0], indices[:, 0]


def find_neighbors(
    a: Windows,
    b: Windows | None,
    normalize: bool,
    context: ExecutionContext,
    *,
    exclusion: int | None = None,
    radius: int = 0,
    neighbor_count: int = 1,
    direction: str = "both",
    device: str = "cpu",
    advance: _Advance = lambda fraction: None,
) -> tuple[Floats, Ints]:
    """Return the distances and indices of the nearest windows in `b` of each window in `a`.

    Both are (window_count, neighbor_count), nearest first, and padded with inf and -1. Without `b`,
    neighbours come from `a`, in `direction` and more than `exclusion` samples away (by default the
    exclusion zone). `radius` is the DTW band. `advance` is called with each completed fraction of the work.
    """
    if b is None:
        b, exclusion = a, get_exclusion_zone(a.length) if exclusion is None else exclusion
    else:
        exclusion = None
    join = Join(a, b, normalize, exclusion, min(radius, a.length - 1), neighbor_count, direction)
    if not a.usable.any() or not b.usable.any():
        advance(1.0)
        return create_neighbors(len(a.usable), neighbor_count)[1:]
    if device == "cuda":
        from recurra.kernels.matrix_profile.cuda import search_on_device

        indices = search_on_device(join, advance)
    else:
        indices = (_search_warped if join.radius else _search_euclidean)(join, context, advance).indices
    return _measure_neighbors(join, indices)


def _measure_neighbors(join: Join, indices: Ints) -> tuple[Floats, Ints]:
    """Compute the distances to the neighbours `indices` directly, and sort each row."""
    distances, (rows, ranks) = np.full(indices.shape, np.inf), np.nonzero(indices >= 0)
    pairs = join.a, np.ascontiguousarray(rows), join.b, indices[rows, ranks], join.normalize
    distances[rows, ranks] = (
        warped.compute_warped_distances(*pairs, join.radius)
        if join.radius
        else compute_exact_distances(*pairs)
    )
    if join.neighbor_count > 1:
        order = np.argsort(distances, kind="stable")
        distances, indices = np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)
    return distances, indices


def _search_euclidean(join: Join, context: ExecutionContext, advance: _Advance) -> Neighbors:
    a_side = prepare_side(join.a, join.a, join.normalize)
    b_side = a_side if join.b is join.a else prepare_side(join.b, join.a, join.normalize)
    extent = max(len(join.a.usable), len(join.b.usable))
    size = min(max(extent // 4, 1024), int(_MAX_TILE_SIZE / len(join.a.values) ** 0.5))
    sample = list_tiles(join, size, range(0, extent, max(int(extent**0.5) // 2, extent // 200, 2)))
    neighbors = create_neighbors(len(join.a.usable), join.neighbor_count)
    rounds = [sample, *_plan_rounds(join, size)]
    _run_rounds(rounds, diagonals.search_tile, a_side, b_side, neighbors, context, advance)
    return neighbors


def _search_warped(join: Join, context: ExecutionContext, advance: _Advance) -> Neighbors:
    """The DTW distances to the Euclidean neighbours are the first upper bounds."""
    candidates = _search_euclidean(join, context, lambda fraction: None).indices
    distances, indices = _measure_neighbors(join, candidates)
    neighbors = Neighbors(0, distances**2 * len(join.a.values), indices)
    rounds = _plan_rounds(join, warped.choose_tile_size(join))
    _run_rounds(rounds, warped.search_tile, *warped.prepare_sides(join), neighbors, context, advance)
    return neighbors


def _plan_rounds(join: Join, size: int) -> list[list[Tile]]:
    """Group the tiles into ever wider bands of lags: the better a round's bounds, the more it prunes."""
    bands = [range(size)]
    while bands[-1].stop < max(len(join.a.usable), len(join.b.usable)):
        bands.append(range(bands[-1].stop, 4 * bands[-1].stop))
    return [list_tiles(join, size, band) for band in bands]


def _run_rounds(
    rounds: list[list[Tile]],
    search_tile: Callable[..., None],
    a_side: Any,
    b_side: Any,
    neighbors: Neighbors,
    context: ExecutionContext,
    advance: _Advance,
) -> None:
    """Update `neighbors` with every tile."""
    total_work = sum(_estimate_work(tile) for tiles in rounds for tile in tiles)
    for tiles in rounds:
        # A round's tasks all start from the same snapshot, so the thread count cannot change a tie.
        snapshot = Neighbors(0, neighbors.squares.copy(), neighbors.indices.copy())
        results = context.map(_run_tile, tiles, search_tile, a_side, b_side, snapshot)
        for tile, updates in zip(tiles, results, strict=True):
            for update in updates:
                merge_neighbors(neighbors, update)
            advance(_estimate_work(tile) / total_work)


def _estimate_work(tile: Tile) -> float:
    """A pair in float64 takes about as long as 25 in the screen."""
    return tile.rows * tile.lags * (25 / tile.stride if tile.stride > 1 else 1)


def _run_tile(
    tile: Tile, search_tile: Callable[..., None], a_side: Any, b_side: Any, snapshot: Neighbors
) -> list[Neighbors]:
    """Search a tile, and return the neighbours of the windows that it updates."""
    row_side, column_side = (b_side, a_side) if tile.swapped else (a_side, b_side)

    def copy_neighbors(first: int, count: int, is_updated: bool) -> Neighbors:
        if not is_updated:
            return create_neighbors(count, snapshot.squares.shape[1], first, -np.inf)
        windows = slice(first, first + count)
        return Neighbors(first, snapshot.squares[windows].copy(), snapshot.indices[windows].copy())

    column_count = count_columns(tile, len(column_side.windows.usable))
    rows = copy_neighbors(tile.row, tile.rows, tile.updates_rows)
    columns = copy_neighbors(tile.row + tile.lag, column_count, tile.updates_columns)
    search_tile(row_side, column_side, tile, rows, columns)
    return [rows] * tile.updates_rows + [columns] * tile.updates_columns
