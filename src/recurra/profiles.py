"""The matrix profile and the distance profile, with STUMPY's conventions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.errors import InputError, check_choice, check_flag, check_int
from recurra.formatting import TextTable, format_count
from recurra.io.conversion import Rows, as_rows
from recurra.kernels.distances.measures import Measure
from recurra.kernels.intervals import find_valid_windows, select_disjoint
from recurra.kernels.matrix_profile.join import find_neighbors
from recurra.kernels.matrix_profile.mass import compute_distance_profile
from recurra.kernels.matrix_profile.tiling import DIRECTIONS, PROFILE_MEASURES
from recurra.kernels.matrix_profile.windows import Windows, describe_windows
from recurra.results.base import Presentable
from recurra.runtime.device import check_device
from recurra.runtime.executor import ExecutionContext

MAX_NEIGHBORS = 1000
_MIN_LENGTH = 2


@dataclass(frozen=True, eq=False, repr=False)
class MatrixProfile(Presentable):
    """Each window's nearest neighbours. Entry i is the window that starts at row i."""

    top_distances: Floats
    """(window_count, k) nearest first. Infinity for a window that has a gap, or too few neighbours."""
    top_indices: Ints
    """(window_count, k) where each neighbour starts, in the other series if there is one; else -1."""
    flat: Mask
    """Whether the window is constant in every channel."""
    length: int
    """The window length, in rows."""
    normalize: bool
    """Whether the windows were z-normalised."""
    self_join: bool
    """Whether the neighbours are in the same series."""
    unused: dict[str, str] = field(default_factory=dict)
    """The channels left out, each with the reason."""
    measure: str = "euclidean"
    """The distance: "euclidean" or "dtw"."""
    radius: int = 0
    """The DTW band in rows."""
    direction: str = "both"
    """The side on which neighbours were sought: "left", "right" or "both"."""

    @property
    def distances(self) -> Floats:
        """(window_count,) the distance to the nearest neighbour, or infinity."""
        return self.top_distances[:, 0]

    @property
    def indices(self) -> Ints:
        """(window_count,) the start of the nearest neighbour, or -1."""
        return self.top_indices[:, 0]

    def __len__(self) -> int:
        return len(self.distances)

    def motifs(self, count: int = 3) -> Ints:
        """Return the (k, 2) starts of the `count` closest pairs, closest first.

        No pair overlaps an earlier one. Flat windows are skipped, since they would always rank first.
        """
        starts = self._select_motif_starts(check_int(count, "count"))
        pairs = np.column_stack([starts, self.indices[starts]])
        return np.sort(pairs) if self.self_join else pairs

    def _select_motif_starts(self, count: int) -> Ints:
        candidates, starts = np.flatnonzero((self.indices >= 0) & ~self.flat), list[int]()
        is_free = np.ones(len(self), bool)
        other = is_free if self.self_join else np.ones(self.indices.max() + 1, bool)
        for start in candidates[np.argsort(self.distances[candidates], kind="stable")]:
            if len(starts) == count:
                break
            if is_free[start] and other[self.indices[start]]:
                starts.append(start)
                for mask, index in ((is_free, start), (other, self.indices[start])):
                    mask[max(0, index - self.length + 1) : index + self.length] = False
        return np.array(starts, np.int64)

    def discords(self, count: int = 3) -> Ints:
        """Return the starts of the `count` disjoint windows farthest from their neighbours, in that order."""
        candidates = np.flatnonzero(self.indices >= 0)
        order = np.argsort(-self.distances[candidates], kind="stable")
        return candidates[
            select_disjoint(candidates, candidates + self.length, order, check_int(count, "count"), 0.0)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the columns of `to_frame`: a row for each window, and two columns for each neighbour."""
        columns: dict[str, Any] = {"start": np.arange(len(self))}
        for rank, (distances, indices) in enumerate(
            zip(self.top_distances.T, self.top_indices.T, strict=True), 1
        ):
            suffix = f"_{rank}" if rank > 1 else ""
            columns |= {f"distance{suffix}": distances, f"neighbour{suffix}": indices}
        return columns

    def summary(self) -> TextTable:
        """The closest pairs, as they are printed."""
        rows = [(start, self.indices[start], self.distances[start]) for start in self._select_motif_starts(3)]
        notes = [f"Channel {name} is unused: {reason}." for name, reason in self.unused.items()]
        if (self.indices < 0).all():
            notes.append("No window has a neighbour: the data is too short, or too broken by gaps.")
        headline = (
            f"Matrix profile of {format_count(len(self), 'window')} of {format_count(self.length, 'sample')}"
        )
        if self.measure == "dtw":
            headline += f", under DTW with a band of {format_count(self.radius, 'sample')}"
        return TextTable(headline, ("start", "neighbour", "distance"), rows, notes)


def matrix_profile(
    values: Any,
    length: int | str,
    normalize: bool = True,
    *,
    other: Any = None,
    exclusion: int | None = None,
    measure: str = "euclidean",
    band: float | None = None,
    k: int = 1,
    direction: str = "both",
    device: str = "cpu",
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> MatrixProfile:
    """Find the nearest neighbours of every window of `length` rows, in `values` itself or in `other`.

    The result is exact. With several channels, squared distances are averaged over them. Two flat windows
    are at 0 when z-normalised, and a flat and a varying one at the root of the length.

    Parameters
    ----------
    values, other : (row_count,) or (row_count, channel_count) array, frame or list of recordings
        Positions are the caller's rows; a list counts its rows end to end, and nothing is interpolated.
        A window that holds NaN or infinity, or crosses into the next recording, is at infinity.
    length : int or str
        The window length, in rows or as a duration such as "5s".
    normalize : bool
        Whether each channel of each window is z-normalised first.
    exclusion : int, optional
        Within one series, a neighbour starts more than this many rows away. By default a quarter of the
        length, rounded up.
    measure : str
        "euclidean", or "dtw" for dynamic time warping.
    band : float or int, optional
        The DTW radius: a float is a fraction of `length` (by default 0.1), and an int counts rows.
    k : int
        The number of neighbours of each window.
    direction : str
        Within one series, "left" admits only earlier neighbours, "right" only later ones.
    device : str
        "cpu", or "cuda" for an NVIDIA GPU, which needs the extra recurra[cuda].
    threads : int, optional
        The thread count on the CPU, by default one for each core.
    client : dask.distributed.Client, optional
        A cluster whose workers get the series once, and then tiles of the matrix.
    progress : bool, optional
        Whether to report progress; by default, on a terminal or in a notebook.

    Returns
    -------
    MatrixProfile
        The distances and indices of the neighbours, for each of the `row_count - length + 1` windows.

    >>> profile = matrix_profile([0, 1, 3, 2, 9, 1, 14, 10, 12, 16, 14], 4)
    >>> profile.motifs(1).tolist(), float(profile.distances[0].round(6))
    ([[0, 7]], 0.0)
    """
    if np.ndim(normalize):  # STUMPY's third argument is the second series.
        raise InputError("normalize is a series; pass a second series as other=")
    normalize = check_flag(normalize, "normalize")
    metric = Measure.from_arguments(check_choice(measure, "measure", PROFILE_MEASURES), band)
    direction, k = check_choice(direction, "direction", DIRECTIONS), check_int(k, "k")
    if k > MAX_NEIGHBORS:
        raise InputError(f"k is {k:,}; give at most {MAX_NEIGHBORS:,}")
    if other is not None and (exclusion is not None or direction != "both"):
        name = "direction" if exclusion is None else "exclusion"
        raise InputError(f"{name} applies within one series only; omit {name} or other")
    exclusion = None if exclusion is None else check_int(exclusion, "exclusion", minimum=0)
    device = check_device(device, client)
    rows, other_rows = as_rows(values, other)
    size = rows.to_sample_count(length, "length", minimum=_MIN_LENGTH)
    a, radius = _describe_rows(rows, size), max(0, metric.compute_radius(size))
    b = None if other_rows is None else _describe_rows(other_rows, size, "other")
    with (
        ExecutionContext(threads, progress, client) as context,
        context.track_progress("Matrix profile", 1.0) as advance,
    ):
        distances, indices = find_neighbors(
            a,
            b,
            normalize,
            context,
            exclusion=exclusion,
            radius=radius,
            neighbor_count=k,
            direction=direction,
            device=device,
            advance=advance,
        )
    flat = a.norms.max(0) == 0
    return MatrixProfile(
        distances, indices, flat, size, normalize, b is None, rows.unused, metric.name, radius, direction
    )


def distance_profile(values: Any, query: Any, normalize: bool = True) -> Floats:
    """Compute the Euclidean distance from `query` to every window of `values`, by MASS.

    Parameters
    ----------
    values : (row_count,) or (row_count, channel_count) array, frame or list of recordings
        Positions and gaps are as in `matrix_profile`.
    query : (length,) or (length, channel_count) array
        A query with a gap is at infinity from every window.
    normalize : bool
        Whether the query and each window are z-normalised first.

    Returns
    -------
    (row_count - length + 1,) float array
        Entry i is the distance to the window that starts at row i.

    >>> distance_profile([5, 1, 9, 1, 5], [0, 1, 0]).round(3).tolist()
    [3.346, 0.0, 3.346]
    """
    normalize = check_flag(normalize, "normalize")
    rows, query_rows = as_rows(values, query, "query")
    if query_rows is None or len(query_rows) < _MIN_LENGTH or len(query_rows.starts) > 1:
        raise InputError(f"query is not one shape; give {_MIN_LENGTH} or more samples, by channels")
    if len(query_rows) > len(rows):
        raise InputError(
            f"query has {len(query_rows):,} rows and the data only {len(rows):,}; pass the data first"
        )
    return compute_distance_profile(
        query_rows.values,
        rows.values,
        _mark_usable(rows, len(query_rows)) & query_rows.valid.all(),
        normalize,
    )


def _describe_rows(rows: Rows, length: int, name: str = "the data") -> Windows:
    if length > len(rows):
        raise InputError(f"length is {length:,}, but {name} has {format_count(len(rows), 'row')}; shorten it")
    return describe_windows(rows.values, rows.valid, length)._replace(usable=_mark_usable(rows, length))


def _mark_usable(rows: Rows, length: int) -> Mask:
    """Which windows hold no gap, and stay within one recording."""
    usable = find_valid_windows(rows.valid, length)
    for start in rows.starts[1:]:
        usable[max(0, start - length + 1) : start] = False
    return usable
