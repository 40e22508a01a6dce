"""Distances between sequences, under six measures."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.errors import InputError, check_flag
from recurra.kernels.distances.measures import Measure
from recurra.kernels.distances.tiles import (
    LOCKSTEP_LANES,
    compute_cross_distances,
    compute_lockstep_pair,
    compute_lockstep_tile,
)
from recurra.kernels.distances.warping import LANES, NO_MOVES, compute_warping_path, warp_pair
from recurra.runtime.device import check_device
from recurra.runtime.executor import ExecutionContext

MAX_CELLS = 2 * 10**9
"""The largest band of one pair: a few seconds of work, and a byte a cell for its path."""
MAX_ROWS = 30_000
"""The matrix of this many rows takes 7 GB."""
_MAX_TASK_ROWS = 4096
_TASK_CELLS, _GPU_TASK_CELLS = 2 * 10**7, 2 * 10**11
"""The work of one task, with a cell counted once for each channel."""
_GPU_TILE_SIZE, _GPU_TILE_VALUES = 2048, 1 << 24
"""The most sequences, and values, that a task on the GPU compares with its rows."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """The best warping of two sequences onto each other."""

    distance: float
    """The distance along `path`, as `distance` returns it."""
    path: Ints
    """(K, 2) the index in `a` and the index in `b` of each matched pair, from the first to the last."""
    warping_index: float
    """W = (K - m) / m, where m is the longer length. It is 0 where no step is wasted, and below 1."""


def distance(
    a: Any,
    b: Any,
    measure: str = "dtw",
    *,
    band: float | None = None,
    p: float | None = None,
    normalize: bool = False,
) -> float:
    """Compute the distance between two sequences.

    Parameters
    ----------
    a, b : (length,) or (length, channel_count) array
        Finite values. The lengths may differ if the measure warps. All channels share one path.
    measure : str
        "euclidean", "manhattan" or "minkowski"; or "dtw", "ddtw" or "sidtw", which warp.
    band : float or int, optional
        The warping radius: a float is a fraction of the longer sequence (by default 0.1; 1.0 is
        unconstrained), and an int counts samples.
    p : float, optional
        The order of "minkowski", by default 3.
    normalize : bool
        Whether each channel of each sequence is z-normalised first.

    Returns
    -------
    float
        In the unit of the values, or without a unit if `normalize` is True.

    >>> distance([0, 0, 1, 2], [0, 1, 2, 2]), distance([0, 0, 1, 2], [0, 1, 2, 2], "manhattan")
    (0.0, 2.0)
    """
    metric = Measure.from_arguments(measure, band, p)
    first, second = _prepare_sequences({"a": a, "b": b}, metric, normalize)
    if metric.is_warping:
        radius = metric.compute_radius(max(len(first), len(second)))
        return math.sqrt(warp_pair(first, second, radius, np.inf, NO_MOVES))
    if metric.order in (1, 2):
        return compute_lockstep_pair(first.ravel(), second.ravel(), metric.order == 2)
    out = np.empty(1)
    compute_lockstep_tile(
        first, np.ascontiguousarray(second.T).reshape(*second.T.shape, 1), metric.order, out
    )
    return float(out[0])


def align(
    a: Any, b: Any, measure: str = "dtw", *, band: float | None = None, normalize: bool = False
) -> Alignment:
    """Compute the optimal warping path between two sequences. Ties go to the diagonal.

    Parameters
    ----------
    a, b, band, normalize
        As in `distance`.
    measure : str
        "dtw", "ddtw" or "sidtw".

    Returns
    -------
    Alignment
        The distance, the path and the warping index.

    >>> align([0, 0, 1, 2], [0, 1, 2, 2]).path.tolist()
    [[0, 0], [1, 0], [2, 1], [3, 2], [3, 3]]
    """
    metric = Measure.from_arguments(measure, band)
    if not metric.is_warping:
        raise InputError(f"{measure} does not warp, so it has no path; choose dtw, ddtw or sidtw")
    first, second = _prepare_sequences({"a": a, "b": b}, metric, normalize)
    longer = max(len(first), len(second))
    cost, path = compute_warping_path(first, second, metric.compute_radius(longer))
    return Alignment(float(np.sqrt(cost)), path, (len(path) - longer) / longer)


def pairwise_distances(
    rows: Any,
    measure: str = "dtw",
    band: float | None = None,
    *,
    p: float | None = None,
    normalize: bool = False,
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
) -> Floats:
    """Compute `distance` between all pairs of k sequences.

    Parameters
    ----------
    rows : (k, length) or (k, length, channel_count) array, or a list of sequences
        The lengths may differ if the measure warps.
    measure, band, p, normalize
        As in `distance`.
    device : str
        "cpu", or "cuda" for an NVIDIA GPU, which needs the extra recurra[cuda].
    threads : int, optional
        The thread count on the CPU, by default one for each core.
    progress : bool, optional
        Whether to show a progress bar; by default, on a terminal.

    Returns
    -------
    (k, k) float array
        Symmetric, with a zero diagonal.

    >>> pairwise_distances([[0, 0], [3, 4]], "euclidean").tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    metric = Measure.from_arguments(measure, band, p)
    device = check_device(device)
    if not isinstance(rows, list | tuple):
        rows = np.asanyarray(rows)
        if rows.ndim not in (2, 3):
            raise InputError(f"rows has shape {rows.shape}; give one sequence a row, or a list of sequences")
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"rows holds {len(rows):,} sequences; give 1 to {MAX_ROWS:,}")
    sequences = _prepare_sequences(
        {f"rows[{index}]": row for index, row in enumerate(rows)}, metric, normalize
    )
    order = np.argsort([len(sequence) for sequence in sequences], kind="stable")
    lengths = np.array([len(sequences[index]) for index in order])
    bounds = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
    radii = np.array([metric.compute_radius(length) for length in lengths.tolist()])
    values, matrix = np.concatenate([sequences[index] for index in order]), np.zeros((len(order), len(order)))
    compute_distances, task_cells = compute_cross_distances, _TASK_CELLS
    tile_size = LANES if metric.is_warping else LOCKSTEP_LANES
    with ExecutionContext(threads, progress) as context:
        if device == "cuda":
            from recurra.kernels.distances import cuda

            compute_distances, task_cells, context.threads = cuda.compute_cross_distances, _GPU_TASK_CELLS, 1
            tile_size = min(_GPU_TILE_SIZE, 1 + _GPU_TILE_VALUES // sequences[order[-1]].size)
        tasks = _plan_tasks(lengths, metric, tile_size, task_cells // values.shape[1])
        shared = compute_distances, values, bounds, radii, metric.order
        blocks = context.map(_compute_block, tasks, *shared, label="Distances")
        for task, block in zip(tasks, blocks, strict=True):
            matrix[task] = block
    for first in range(0, len(order), LANES):  # Mirror the lower triangle, a strip at a time.
        strip, rest = slice(first, first + LANES), slice(first + LANES, None)
        corner = np.tril(matrix[strip, strip], -1)
        matrix[strip, strip], matrix[strip, rest] = corner + corner.T, matrix[rest, strip].T
    return matrix if lengths[0] == lengths[-1] else matrix[np.ix_(*[np.argsort(order)] * 2)]


def _plan_tasks(
    lengths: Ints, measure: Measure, tile_size: int, task_cells: int
) -> list[tuple[slice, slice]]:
    """Cover the lower triangle of rows in order of length: each tile meets itself and all after it."""
    tasks = []
    for first in range(0, len(lengths), tile_size):
        pair_cells = _count_cells(int(lengths[-1]), int(lengths[first]), measure)
        size = min(max(1, task_cells // (tile_size * pair_cells)), _MAX_TASK_ROWS)
        tile = slice(first, first + tile_size)
        tasks += [(slice(start, start + size), tile) for start in range(first, len(lengths), size)]
    return tasks


def _compute_block(
    task: tuple[slice, slice],
    compute_distances: Callable[..., Floats],
    rows: Floats,
    bounds: Ints,
    radii: Ints,
    p: float,
) -> Floats:
    queries, others = task
    return compute_distances(rows, bounds[queries], bounds[others], radii[queries], p)


def _count_cells(longer: int, shorter: int, measure: Measure) -> int:
    """Return an upper bound on the cells for one pair."""
    return longer * (
        min(longer, 2 * measure.compute_radius(longer) + 1 + longer - shorter) if measure.is_warping else 1
    )


def _prepare_sequences(argument: dict[str, Any], measure: Measure, normalize: bool) -> list[Floats]:
    """Check that the named sequences can be compared, and return what the measure compares of them."""
    normalize = check_flag(normalize, "normalize")
    sequences = [_convert_sequence(value, name) for name, value in argument.items()]
    lengths, widths = zip(*[sequence.shape for sequence in sequences], strict=True)
    min_length, max_length = min(lengths), max(lengths)
    if min(widths) < max(widths):
        raise InputError(
            f"the sequences have {min(widths)} and {max(widths)} channels; give each the same ones"
        )
    if min_length < max_length and not measure.is_warping:
        raise InputError(
            f"{measure.name} needs equal lengths, not {min_length} and {max_length}; resample, or use dtw"
        )
    if _count_cells(max_length, min_length, measure) > MAX_CELLS:
        raise InputError(
            f"warping {max_length:,} samples takes over {MAX_CELLS:,} cells; narrow the band, or downsample"
        )
    return [measure.prepare_sequence(sequence, normalize=normalize) for sequence in sequences]


def _convert_sequence(argument: Any, name: str) -> Floats:
    hint = "give numbers, as (samples,) or (samples, channels)"
    try:
        values = np.asarray(argument)
        if values.dtype.kind == "O":  # Frames with nullable columns.
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers without gaps; {hint}") from error
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{name} is {values.dtype} of shape {values.shape}; {hint}")
    if np.ma.is_masked(argument) or not np.isfinite(values).all():
        raise InputError(f"{name} has missing or infinite values; fill them in, or cut them out")
    return values.reshape(len(values), -1)
