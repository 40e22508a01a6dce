"""The definition of a join, its partition into tiles, and the table of each window's k nearest neighbours."""

from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.matrix_profile.windows import Windows
from recurra.runtime.jit import exact_kernel

PROFILE_MEASURES = ("euclidean", "dtw")
DIRECTIONS = ("both", "left", "right")
ZERO_TOLERANCE = 1e-14
"""A squared distance below this fraction of the window's energy counts as zero, and is final."""


class Join(NamedTuple):
    """A search for the nearest windows in `b` of each window in `a`."""

    a: Windows
    b: Windows
    normalize: bool
    exclusion: int | None
    """In a self-join, the largest lag of a trivial match. None between two series."""
    radius: int
    """The DTW band in samples; 0 gives the Euclidean distance."""
    neighbor_count: int
    direction: str


class Tile(NamedTuple):
    """The pairs (i, i + lag) for `rows` rows from `row` on, and every `stride`-th of `lags` lags."""

    row: int
    rows: int
    lag: int
    lags: int
    stride: int
    swapped: bool
    """Whether the rows belong to `b`, and the columns to `a`."""
    updates_rows: bool
    updates_columns: bool
    """Whether the windows of the rows, and of the columns, get neighbours from this tile."""


class Neighbors(NamedTuple):
    """The nearest neighbours so far of the windows from `first` on, nearest first."""

    first: int
    squares: Floats
    """(window_count, k) squared distances, summed over channels: inf if empty, -inf if not updated."""
    indices: Ints
    """(window_count, k) -1 if empty."""


def create_neighbors(
    window_count: int, neighbor_count: int, first: int = 0, square: float = np.inf
) -> Neighbors:
    """Return an empty table, in which every squared distance is `square`."""
    shape = window_count, neighbor_count
    return Neighbors(first, np.full(shape, square), np.full(shape, -1, np.int64))


def list_tiles(join: Join, size: int, lags: range = range(1 << 62)) -> list[Tile]:
    """Partition into tiles of side `size` the pairs whose lag, counted from the smallest, is in `lags`."""
    a_count, b_count = len(join.a.usable), len(join.b.usable)
    if join.exclusion is None:
        halves = [(a_count, b_count, 0, (False, True, False)), (b_count, a_count, 1, (True, False, True))]
    else:
        flags = False, join.direction != "left", join.direction != "right"
        halves = [(a_count, b_count, join.exclusion + 1, flags)]
    tiles = []
    for height, width, min_lag, flags in halves:
        for lag in range(min_lag + lags.start, min(min_lag + lags.stop, width), size):
            for row in range(0, min(height, width - lag), size):
                lag_count = min(size, width - lag - row)
                tiles.append(Tile(row, min(lag_count, height - row), lag, lag_count, lags.step, *flags))
    return tiles


def count_columns(tile: Tile, window_count: int) -> int:
    """Return how many columns `tile` spans, from `row + lag` on, in a matrix of `window_count` columns."""
    return min(tile.rows + tile.lags - 1, window_count - tile.row - tile.lag)


@exact_kernel
def insert_neighbor(squares: Floats, indices: Ints, window: Any, square: float, index: Any) -> None:
    """Insert a neighbour that is nearer than the last in row `window`. An earlier one wins a tie."""
    rank = squares.shape[1] - 1
    for other in range(rank):
        if indices[window, other] == index:
            return
    while rank and square < squares[window, rank - 1]:
        squares[window, rank], indices[window, rank] = squares[window, rank - 1], indices[window, rank - 1]
        rank -= 1
    squares[window, rank], indices[window, rank] = square, index


@exact_kernel
def merge_neighbors(target: Neighbors, source: Neighbors) -> None:
    """Insert the neighbours in `source` into `target`, which covers all windows."""
    squares, indices, neighbor_count = target.squares, target.indices, target.squares.shape[1]
    for row in range(len(source.squares)):
        for rank in range(neighbor_count):
            if source.squares[row, rank] < squares[source.first + row, neighbor_count - 1]:
                insert_neighbor(
                    squares, indices, source.first + row, source.squares[row, rank], source.indices[row, rank]
                )
