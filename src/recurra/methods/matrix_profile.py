"""Patterns from the matrix profile (section 3.3 of the patterns paper).

At each length, the closest pair of unused windows seeds a pattern, and the seed's distance profile gives
the other occurrences: the unused windows within the maximum distance.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats
from recurra.errors import check_choice, check_flag, check_number
from recurra.kernels.distances.measures import Measure, SlidingQuery
from recurra.kernels.intervals import select_disjoint
from recurra.kernels.matrix_profile.join import find_nearest_neighbors
from recurra.kernels.matrix_profile.mass import Mass
from recurra.kernels.matrix_profile.tiling import PROFILE_MEASURES
from recurra.kernels.matrix_profile.warped import compute_warped_distances
from recurra.kernels.matrix_profile.windows import Windows, describe_windows
from recurra.methods.contract import RawPattern, SearchRequest, SearchResult
from recurra.methods.quadratic import DEFAULT_MAX_PATTERNS, PreparedSeries, prepare_search
from recurra.runtime.device import check_device

_MAX_DISTANCES = {"euclidean": {True: 0.3, False: 0.15}, "dtw": {True: 0.2, False: 0.1}}
"""The default maximum distance of each measure, with and without z-normalisation."""
_WARPED_DISTANCE_RATIO = 0.5
"""Warping brings unrelated shapes closer. Fitted so that scores with and without z-normalisation compare."""
_MAX_WARPED_POINTS = 64
"""Under DTW, whose cost is quadratic in the length, longer windows are averaged down to this many points."""
_BACKGROUND_QUANTILE = 0.05
"""The quantile of a seed's distance profile that represents a chance match."""
_BACKGROUND_WINDOWS, _WARPED_BACKGROUND_WINDOWS = 5000, 500
"""The size of the sample from which that quantile is estimated."""
_MIN_DISTANCE_RATIO = 0.02
"""Distances are clipped from below at this fraction of the background distance."""


class _Options(NamedTuple):
    measure: Measure
    normalize: bool
    max_distance: float
    device: str
    max_points: float


def search(
    request: SearchRequest,
    *,
    normalize: bool | None = None,
    max_distance: float | None = None,
    length_ratio: float = 1.25,
    downsample: int | None = None,
    measure: str = "euclidean",
    band: float | None = None,
    device: str = "cpu",
) -> SearchResult:
    """Find patterns whose occurrences have one length and lie within `max_distance` of a seed.

    `max_distance` is a root mean square per sample, so one value serves all lengths. Its unit is the
    window's deviation, or with `normalize=False` the series'. If neither is given, both kinds of distance
    are tried, and the one whose patterns score more is kept.

    Each length is about `length_ratio` times the one before; 1 tries every length. `downsample` averages
    that many samples into one; by default only long series are, and under DTW long windows.

    `measure`, `band` and `device` are as in `matrix_profile`.
    """
    metric = Measure.from_arguments(check_choice(measure, "measure", PROFILE_MEASURES), band)
    device, max_distances = check_device(device, request.context.client), _MAX_DISTANCES[metric.name]
    max_points = _MAX_WARPED_POINTS if metric.is_warping and downsample is None else np.inf
    if normalize is not None or max_distance is not None:
        normalize = normalize is None or check_flag(normalize, "normalize")
        max_distance = max_distances[normalize] if max_distance is None else max_distance
        max_distances = {normalize: check_number(max_distance, "max_distance", minimum=1e-6)}
    length_ratio = check_number(length_ratio, "length_ratio", minimum=1)
    prepared, results = prepare_search(request, downsample), []
    lengths = (
        []
        if prepared.is_unsearchable
        else _list_lengths(prepared.min_length, prepared.max_length, length_ratio)
    )
    with request.context.track_progress("Matrix profiles", len(max_distances) * len(lengths)) as advance:
        for normalized, threshold in max_distances.items():
            options = _Options(metric, normalized, threshold, device, max_points)
            patterns = [p for length in lengths for p in _iter_patterns(prepared, length, options, advance)]
            results.append(prepared.build_result(patterns, normalize=normalized, max_distance=threshold))
    return max(results, key=lambda result: sum(pattern.score for pattern in result.patterns))


def _list_lengths(min_length: int, max_length: int, ratio: float) -> list[int]:
    """Both limits, and lengths between them that rise by at most about `ratio`."""
    steps = np.ceil(np.log(max_length / min_length) / np.log(ratio)) if ratio > 1 else np.inf
    if steps >= max_length * np.log(max_length / min_length):
        return list(range(min_length, max_length + 1))
    return np.unique(np.geomspace(min_length, max_length, int(steps) + 1).round().astype(int)).tolist()


def _find_active_windows(prepared: PreparedSeries, length: int) -> Windows:
    """The windows that may be occurrences: not flat, and idle for half their length at most."""
    windows = describe_windows(prepared.values, prepared.valid, length)
    moving_counts = np.concatenate([[0], np.cumsum(prepared.moving)])
    active = 2 * (moving_counts[length:] - moving_counts[:-length]) >= length
    return windows._replace(usable=windows.usable & active & windows.norms.any(0))


def _build_distance_function(
    prepared: PreparedSeries, windows: Windows, measure: Measure, normalize: bool, limit: float
) -> Callable[[int], tuple[Floats, Floats]]:
    """Return a function from a seed to its distance profile, and to its distances to a sample of windows.

    In the profile, a distance above `limit` may be infinite.
    """
    values, length = prepared.values, windows.length
    sample_size = _WARPED_BACKGROUND_WINDOWS if measure.is_warping else _BACKGROUND_WINDOWS
    sample = np.flatnonzero(windows.usable)[:: 1 + len(windows.usable) // sample_size].copy()
    if not measure.is_warping:
        mass = Mass(windows)

        def compute_euclidean(seed: int) -> tuple[Floats, Floats]:
            distances = mass.compute_distances(values[seed : seed + length], normalize)
            distances[seed] = 0.0
            return distances, distances[sample]

        return compute_euclidean
    scale, radius = values.shape[1] ** 0.5, measure.compute_radius(length)

    def compute_warped(seed: int) -> tuple[Floats, Floats]:
        query = SlidingQuery(values[seed : seed + length], measure, normalize=normalize)
        seeds = np.full(len(sample), seed)
        return (
            query.compute_distances(windows.values, limit=limit * scale) / scale,
            compute_warped_distances(windows, seeds, windows, sample, normalize, radius),
        )

    return compute_warped


def _iter_patterns(
    prepared: PreparedSeries, length: int, options: _Options, advance: Callable[[float], None]
) -> Iterator[RawPattern]:
    """Yield the patterns of one length, whose occurrences are all disjoint, from the closest seed on."""
    measure, normalize, context = options.measure, options.normalize, prepared.request.context
    if (factor := math.ceil(prepared.to_point_count(length) / options.max_points)) > 1:
        prepared = prepared.average_points(factor)
    if isinstance(measure.band, int):
        measure = replace(measure, band=prepared.to_point_count(measure.band))
    point_count = prepared.to_point_count(length)
    windows, radius = _find_active_windows(prepared, point_count), options.max_distance * point_count**0.5
    profile, neighbors = find_nearest_neighbors(
        windows,
        None,
        normalize,
        context,
        exclusion=point_count - 1,
        radius=max(0, measure.compute_radius(point_count)),
        device=options.device,
        advance=advance,
    )
    available, seeds = windows.usable.copy(), np.flatnonzero(profile <= radius)
    seeds = seeds[np.argsort(profile[seeds], kind="stable")].tolist()
    compute_distances = _build_distance_function(prepared, windows, measure, normalize, radius)
    for seed in islice(
        (s for s in seeds if available[s] and available[neighbors[s]]),
        max(prepared.pattern_limit, DEFAULT_MAX_PATTERNS),
    ):
        shape, (distances, background) = prepared.values[seed : seed + point_count], compute_distances(seed)
        distances[seed] = -1.0  # Ahead of its exact copies.
        starts = np.flatnonzero(available & (distances <= radius))
        order = np.argsort(distances[starts], kind="stable")
        starts = starts[select_disjoint(starts, starts + point_count, order, len(order), 0.0)]
        for start in starts:
            available[max(0, start - point_count + 1) : start + point_count] = False
        neighbor_distances = distances[starts[1:]]
        background_distance = max(radius, np.quantile(background, _BACKGROUND_QUANTILE))
        score = _score_pattern(shape, neighbor_distances, float(background_distance), options)
        if score > 0:
            details = {"length": length, "radius": float(neighbor_distances.max() / point_count**0.5)}
            yield RawPattern(
                prepared.to_sample_maps(np.add.outer(starts, [0, point_count]), length),
                prepared.factor * score,
                details=details,
            )


def _score_pattern(shape: Floats, distances: Floats, background_distance: float, options: _Options) -> float:
    """Return the sum of squared log ratios of `background_distance` to `distances`, times the length.

    Ramps, plateaus and isolated spikes match many windows, and so score little.
    """
    squares = ((shape - shape[0] - (shape - shape[0]).mean(0)) ** 2).mean(1)
    # The distance to an unrelated shape at the seed's level.
    unrelated_distance = np.inf if options.normalize else (2 * squares.sum()) ** 0.5
    unrelated_distance *= _WARPED_DISTANCE_RATIO if options.measure.is_warping else 1.0
    gains = np.log(
        min(background_distance, unrelated_distance)
        / np.maximum(distances, _MIN_DISTANCE_RATIO * background_distance)
    )
    # The inverse participation ratio: a third of the points or more, in most shapes.
    effective_points = 1 / ((squares / squares.sum()) ** 2).sum()
    return float((np.maximum(gains, 0) ** 2).sum() * min(len(shape), 5 * effective_points))
