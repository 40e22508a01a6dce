"""Patterns from CrossMatch (section 3.1 of the patterns paper).

The series is matched against itself, the matched segments are clustered, and each cluster's
representative is searched for in the whole series.
"""

from functools import partial

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.errors import check_flag, check_number
from recurra.kernels.crossmatch.antidiagonals import CrossMatchSeries, PathLimits
from recurra.kernels.crossmatch.matches import (
    compute_similarities,
    drop_repeated_matches,
    find_matches,
    find_shape,
    prepare_series,
    slice_series,
)
from recurra.kernels.intervals import find_true_runs, select_disjoint
from recurra.kernels.matrix_profile.mass import Mass
from recurra.kernels.matrix_profile.windows import describe_windows
from recurra.kernels.pattern_overlap import select_distinct_patterns
from recurra.kernels.symbols.binning import compute_moving_mean
from recurra.methods.contract import RawPattern, SearchRequest, SearchResult
from recurra.methods.quadratic import MIN_POINTS, PreparedSeries, prepare_search
from recurra.runtime.device import check_device
from recurra.runtime.executor import ExecutionContext

TOLERANCE = 0.15
WARP_COST = 0.25
MIN_SIMILARITY = 0.5

_TOLERANCE_QUERIES = 32
"""The windows whose nearest neighbours set the default tolerance."""
_MATCHES_PER_BUCKET = 3
"""The number of matches kept for each bucket of `min_length` samples."""
_DUPLICATE_IOU = 0.8
"""The intersection over union above which two segments count as one."""
_MAX_SEGMENTS = 4000
"""Clustering takes the segments of the best matches, since its cost is the square of their number."""
_MAX_COMPARISON_POINTS = 200_000
"""The points of all segments together when they are compared, unless their shapes need fewer."""


def search(
    request: SearchRequest,
    *,
    tolerance: float | None = None,
    warp_cost: float = WARP_COST,
    min_similarity: float = MIN_SIMILARITY,
    merge_similarity: float = 0.5,
    second_search: bool = True,
    smoothing: int | str | None = None,
    downsample: int | None = None,
    device: str = "cpu",
) -> SearchResult:
    """Find patterns whose occurrences take the same values, at any speed.

    Two samples match when they differ by less than `tolerance` standard deviations: by default
    0.15, or more if the series repeats only loosely. An aligned pair earns up to 1, and a warping step
    costs `warp_cost`. A match must earn `min_similarity` times `min_length`. Clusters merge while their
    mean similarity is at least `merge_similarity`, the paper's max_similarity_motif. The second search
    takes what earns `min_similarity` a sample against a cluster's representative.

    Values are first averaged over `smoothing` samples, by default a sixteenth of `min_length`. `downsample`
    averages that many samples into one; by default only long series are. With `device="cuda"`, the
    series is matched against itself on the GPU.
    """
    checked_tolerance, warp_reward, min_similarity = check_scoring(
        TOLERANCE if tolerance is None else tolerance, warp_cost, min_similarity
    )
    merge_similarity = check_number(merge_similarity, "merge_similarity", minimum=0, maximum=1)
    second_search = check_flag(second_search, "second_search")
    device = check_device(device, request.context.client)
    prepared, context = prepare_search(request, downsample), request.context
    smoothing = max(1, prepared.min_length // MIN_POINTS) if smoothing is None else smoothing
    smoothing = request.series.to_sample_count(smoothing, "smoothing")
    if prepared.is_unsearchable:
        return prepared.build_result([], smoothing=smoothing)
    min_length, max_length = (
        float(prepared.to_point_count(n)) for n in (prepared.min_length, prepared.max_length)
    )
    values = _smooth_channels(prepared, smoothing)
    tolerance = _estimate_tolerance(prepared, values) if tolerance is None else checked_tolerance
    series = prepare_series(values, prepared.valid, prepared.moving, tolerance)
    limits = PathLimits(
        warp_reward, min_similarity * min_length, min_length, max_length, offset=min_length - 1
    )
    prune = partial(_keep_best_per_bucket, width=min_length)
    matches = find_matches(series, series, limits, prune, context, device)
    matched_segments = matches[:, :4].astype(np.int64).reshape(-1, 2)
    segments = matched_segments[
        select_distinct_patterns(list(matched_segments[:, None]), _DUPLICATE_IOU, _MAX_SEGMENTS)
    ]
    clusters = (
        _cluster_segments(series, segments, warp_reward, merge_similarity, context)
        if len(segments) > 1
        else []
    )
    if second_search:
        medoids, limits = [occurrences[0] for occurrences, _ in clusters], limits._replace(offset=-np.inf)
        clusters = list(
            context.map(_search_medoid, medoids, series, limits, min_similarity, label="Second search")
        )
    patterns = []
    for occurrences, scores in clusters:
        kept = select_disjoint(
            occurrences[:, 0].copy(),
            occurrences[:, 1].copy(),
            np.arange(len(occurrences)),
            len(occurrences),
            0.0,
        )
        if len(kept) > 1:
            maps = prepared.to_sample_maps(occurrences[kept], prepared.max_length)
            # The samples that the representative explains elsewhere, each counted by how well.
            patterns.append(
                RawPattern(
                    maps,
                    float(prepared.factor * (scores[kept] ** 2 / np.diff(occurrences[kept])[:, 0])[1:].sum()),
                )
            )
    return prepared.build_result(patterns, tolerance=tolerance, smoothing=smoothing)


def check_scoring(tolerance: float, warp_cost: float, min_similarity: float) -> tuple[float, float, float]:
    """Check the options of the score. The warp cost is returned negated, as a reward."""
    return (
        check_number(tolerance, "tolerance", minimum=1e-6),
        -check_number(warp_cost, "warp_cost", minimum=0, maximum=1),
        check_number(min_similarity, "min_similarity", minimum=0, maximum=1),
    )


def _smooth_channels(prepared: PreparedSeries, sample_count: int) -> Floats:
    """Apply a moving mean of `sample_count` samples, since noise penalises every step of a warping path."""
    segments = find_true_runs(prepared.valid)
    width = min(prepared.to_point_count(sample_count), len(prepared.valid))
    return np.column_stack(
        [compute_moving_mean(channel.copy(), segments, width) for channel in prepared.values.T]
    )


def _estimate_tolerance(prepared: PreparedSeries, values: Floats) -> float:
    """Choose a tolerance above the typical nearest-neighbour distance and below that of random pairs."""
    length = prepared.to_point_count(prepared.min_length)
    windows = describe_windows(values, prepared.valid & prepared.moving, length)
    starts, mass, neighbor_distances = np.flatnonzero(windows.usable), Mass(windows), []
    if not len(starts):
        return TOLERANCE
    query_starts = starts[np.linspace(0, len(starts) - 1, _TOLERANCE_QUERIES).astype(int)]
    for start in query_starts:
        distances = mass.compute_distances(values[start : start + length], normalize=False)
        distances[max(0, start - length + 1) : start + length] = np.inf
        neighbor_distances.append(distances.min() / length**0.5)
    samples = values[np.linspace(query_starts, query_starts + length - 1, 8).astype(int).ravel()]
    random_distance = np.median(np.sqrt(((samples[:, None] - samples) ** 2).mean(2)))
    return round(float(max(TOLERANCE, min(2.5 * np.median(neighbor_distances), random_distance / 2))), 2)


def _keep_best_per_bucket(matches: Floats, width: float) -> Floats:
    """Keep the ranked `matches` that are among the best in the bucket of either side's midpoint.

    The count is then linear in the series length, and unlike a score threshold this keeps rare
    patterns.
    """
    matches = drop_repeated_matches(matches)
    buckets = (matches[:, :4].reshape(-1, 2).sum(1) // (2 * width)).astype(np.int64)
    order = np.argsort(buckets, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(buckets[order], buckets[order])
    return matches[np.unique(order[ranks < _MATCHES_PER_BUCKET] // 2)]


def _cluster_segments(
    series: CrossMatchSeries,
    segments: Ints,
    warp_reward: float,
    merge_similarity: float,
    context: ExecutionContext,
) -> list[tuple[Ints, Floats]]:
    """Cluster by average linkage. Returns each cluster's segments and their scores, the medoid first."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    lengths = segments[:, 1] - segments[:, 0]
    similarities = compute_similarities(
        series, segments, _choose_stride(series, segments), warp_reward, context
    )
    tree = linkage(np.maximum(1 - squareform(similarities, checks=False), 0), "average")
    labels = fcluster(tree, 1 - merge_similarity + 1e-6, "distance")
    clusters = []
    for label in np.flatnonzero(np.bincount(labels) > 1):
        occurrences = np.flatnonzero(labels == label)
        medoid = occurrences[similarities[np.ix_(occurrences, occurrences)].sum(1).argmax()]
        occurrences = occurrences[np.lexsort((-similarities[medoid, occurrences], occurrences != medoid))]
        clusters.append((segments[occurrences], similarities[medoid, occurrences] * lengths[occurrences]))
    return clusters


def _choose_stride(series: CrossMatchSeries, segments: Ints) -> int:
    """Return the largest stride at which values change by at most the tolerance, on average."""
    lengths = segments[:, 1] - segments[:, 0]
    stride = max(1, lengths.sum() // _MAX_COMPARISON_POINTS, lengths.mean() // 512)
    for candidate in range(int(stride) + 1, lengths.min() // MIN_POINTS + 1):
        starts = np.linspace(segments[:, 0], segments[:, 1] - 1 - candidate, 8).astype(int)
        if np.linalg.norm(series.values[:, starts + candidate] - series.values[:, starts], axis=0).mean() > 1:
            break
        stride = candidate
    return int(stride)


def _search_medoid(
    medoid: Ints, series: CrossMatchSeries, limits: PathLimits, similarity: float
) -> tuple[Ints, Floats]:
    """The intervals that match a representative, and their scores, best first."""
    shape = slice_series(series, *medoid)
    matches = find_shape(shape, series, limits._replace(min_score=similarity * float(shape.moving.sum())))
    return matches[:, 2:4].astype(np.int64), matches[:, 4]
