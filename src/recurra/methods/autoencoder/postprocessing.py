"""Post-process trained filters: refit each to its peaks, then rank them by marginal coverage.

In training, several filters can represent one pattern, and none can extend past its own length. One
`latent_limit` does not suit all filters either: a simple shape needs a higher threshold than a detailed
one.
"""

import heapq
from dataclasses import replace

import numpy as np

from recurra.arrays import Floats, Ints, Mask, rank_within_groups
from recurra.kernels.pattern_overlap import select_distinct_patterns
from recurra.methods.autoencoder.detection import (
    Detection,
    build_detector,
    compute_agreement,
    detect_occurrences,
    find_max_sum_range,
)
from recurra.methods.autoencoder.image import BinnedSeries, count_pixels
from recurra.methods.autoencoder.model import Autoencoder, Filter
from recurra.methods.autoencoder.options import MAX_FILTER_COLUMNS
from recurra.runtime.executor import ExecutionContext

_COMPARISON_POINTS = 20
"""Occurrences are compared by the first differences of this many segment means."""
_MIN_MEDIAN_SIMILARITY = 0.5
"""The minimum median similarity of a pattern's occurrences."""
_SEARCH_COST = 2.0
"""Multiplied by the log of the series length: the cost in nats of choosing a shape and a match."""
_MIN_MARGINAL_GAIN_RATIO = 0.25
"""The minimum fraction of its standalone gain that a pattern must add to higher-ranked ones."""


def rank_detections(detections: list[Detection], values: Floats) -> list[tuple[Detection, float]]:
    """Return detections best first, each with its score: newly covered samples, weighted by similarity."""
    detections = [
        detection
        for detection in detections
        if len(detection.intervals) > 1 and _is_above_white_noise(detection.intervals, values)
    ]
    similarities = [compute_similarities(detection.intervals, values) for detection in detections]
    coverage = np.zeros(len(values))

    def compute_coverage(index: int) -> tuple[Ints, Floats]:
        starts, stops = detections[index].intervals.T
        lengths = stops - starts
        samples = np.repeat(starts, lengths) + rank_within_groups(lengths)
        return samples, np.repeat(np.maximum(similarities[index], 0) ** 2, lengths)

    def compute_gain(index: int) -> float:
        samples, weights = compute_coverage(index)
        # The first occurrence defines the pattern, so only the others count.
        return float(np.maximum(weights - coverage[samples], 0).sum() * (1 - 1 / len(similarities[index])))

    initial_gains = {
        index: compute_gain(index)
        for index in range(len(detections))
        if np.median(similarities[index]) >= _MIN_MEDIAN_SIMILARITY
    }
    queue, ranked = sorted((-gain, index) for index, gain in initial_gains.items()), []
    while queue:  # Lazy greedy selection: gains only decrease.
        index = heapq.heappop(queue)[1]
        if (gain := compute_gain(index)) < _MIN_MARGINAL_GAIN_RATIO * initial_gains[index]:
            continue
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
            continue
        samples, weights = compute_coverage(index)
        coverage[samples] = np.maximum(coverage[samples], weights)
        ranked.append((detections[index], gain))
    return [
        ranked[index] for index in select_distinct_patterns([detection.intervals for detection, _ in ranked])
    ]


def compute_similarities(intervals: Ints, values: Floats, reference_mask: Mask | None = None) -> Floats:
    """Return the cosine (k,) of each occurrence's first differences with those of the others.

    `reference_mask` restricts the others. Differences tell a pattern from a constant at the same level,
    which bins cannot. A constant occurrence gets 0. Channels are weighted by their mean cosine.
    """
    cosines = _compute_cosines(
        np.diff(_compute_segment_means(intervals, values, _COMPARISON_POINTS), axis=1), reference_mask
    )
    weights = (
        np.maximum((cosines if reference_mask is None else cosines[reference_mask]).mean(0), 0) ** 2 + 1e-12
    )
    return cosines @ weights / weights.sum()


def _is_above_white_noise(intervals: Ints, values: Floats) -> bool:
    """Return whether the occurrences correlate more than matches found in white noise would."""
    shapes = _compute_segment_means(intervals, values, MAX_FILTER_COLUMNS)
    correlations = np.median(_compute_cosines(shapes - shapes.mean(1, keepdims=True)), axis=0).clip(
        0, 1 - 1e-12
    )
    nats = -(shapes.shape[1] - 2) / 2 * np.log1p(-(correlations**2))
    return bool(nats.sum() > _SEARCH_COST * np.log(len(values)) + len(correlations))


def _compute_segment_means(intervals: Ints, values: Floats, point_count: int) -> Floats:
    """Return the means (k, points, channels) of equal parts of sorted `intervals`, minus the first mean."""
    lengths = intervals[:, 1] - intervals[:, 0]
    point_count = min(point_count, int(lengths.min()))
    boundaries = intervals[:, :1] + lengths[:, None] * np.arange(point_count + 1) // point_count
    sums = np.add.reduceat(values[: boundaries[-1, -1]], boundaries.reshape(-1)[:-1])
    means = (
        np.concatenate([sums, sums[:1]]).reshape(*boundaries.shape, -1)[:, :-1]
        / np.diff(boundaries)[..., None]
    )
    shapes = means - means[:, :1]
    return np.where(np.abs(shapes) > 1e-12 * np.abs(means), shapes, 0.0)  # Discard rounding error.


def _compute_cosines(shapes: Floats, reference_mask: Mask | None = None) -> Floats:
    """(k, channels) the cosine of each of `shapes` (k, points, channels) with the sum of the others."""
    shapes = _normalize_shapes(shapes)
    references = shapes if reference_mask is None else shapes * reference_mask[:, None, None]
    return (shapes * _normalize_shapes(references.sum(0) - references)).sum(1)


def _normalize_shapes(shapes: Floats) -> Floats:
    norms = np.hypot.reduce(np.abs(shapes), axis=1, keepdims=True)  # Squares could overflow.
    return shapes / np.where(norms > 0, norms, 1.0)


_REFIT_ROUNDS = 4
"""In each round a filter can grow by half its length to either side."""
_MIN_AGREEMENT_RATIO = 0.42
"""A filter keeps the columns whose agreement is at least this fraction of its weighted mean agreement."""
_MIN_THRESHOLD_RATIO, _REFERENCE_PEAK_RATIO = 0.15, 0.8
"""Fractions of a filter's highest peak: the minimum threshold, and the minimum for a reference peak."""
_MIN_SIMILARITY_RATIO = 0.8
"""The threshold is lowered while occurrences have this fraction of the references' median similarity."""


def refit_filters(
    detections: list[Detection],
    model: Autoencoder,
    binned: BinnedSeries,
    values: Floats,
    context: ExecutionContext,
) -> list[Detection]:
    """Return the detections of the refitted filters, without those that have fewer than two occurrences."""
    for _ in range(_REFIT_ROUNDS):
        filters = tuple(
            _refit_template(detection, model, binned)
            for detection in detections
            if len(detection.intervals) > 1
        )
        candidates = detect_occurrences(
            replace(model, filters=filters, latent_limit=_MIN_THRESHOLD_RATIO), binned, context
        )
        filters = tuple(
            _fit_threshold(detection, values) for detection in candidates if len(detection.intervals) > 1
        )
        detections = detect_occurrences(replace(model, filters=filters), binned, context)
    return detections


def _refit_template(detection: Detection, model: Autoencoder, binned: BinnedSeries) -> Filter:
    """Set `refitted` to the mean image at the highest peaks, over the columns where those images agree."""
    length = len(build_detector(detection.filter, model).weights)
    top_indices = np.argsort(-detection.heights, kind="stable")[:200]
    margin, (starts, widths) = length // 2, detection.windows[top_indices].T
    boundaries = starts[:, None] + widths[:, None] * np.arange(-margin, length + margin + 1)
    counts = count_pixels(
        binned.render_columns(boundaries, binned.find_segments(detection.intervals[top_indices, 0])),
        binned.rows,
    )
    image, other_count = counts / len(top_indices), len(top_indices) - 1
    # Subtracting the image excludes self-pairs.
    observed_agreement = (compute_agreement(image, counts, model.bins) - image.sum(1)) / other_count
    expected_agreement = compute_agreement(image, detection.filter.background[None], model.bins)
    # Idle columns agree perfectly, but their expected agreement is nearly as high, so they score 0.
    excess_agreement = (observed_agreement - expected_agreement) * (
        1 - expected_agreement / len(model.channels)
    )
    inner_agreement = excess_agreement[margin : margin + length].clip(1e-9)
    gains = excess_agreement - _MIN_AGREEMENT_RATIO * np.average(inner_agreement, weights=inner_agreement)
    spacing = float(np.median(np.diff(detection.intervals[:, 0])))  # Limits a cycle to one period.
    start, stop = find_max_sum_range(gains, model, detection.filter.decimation, spacing)
    return replace(detection.filter, refitted=image[start:stop], threshold=None)


def _fit_threshold(detection: Detection, values: Floats) -> Filter:
    """Set the threshold that best separates occurrences similar to the highest peaks from the others."""
    order = np.argsort(-detection.heights, kind="stable")
    heights = np.append(detection.heights[order], detection.filter.threshold or 0.0)
    reference_mask = detection.heights >= min(_REFERENCE_PEAK_RATIO * heights[0], heights[1])
    similarities = compute_similarities(detection.intervals, values, reference_mask)
    min_similarity = _MIN_SIMILARITY_RATIO * np.median(similarities[reference_mask])
    last = int(np.cumsum(similarities[order] - min_similarity).argmax())
    below = heights[heights < heights[last]][0]
    return replace(detection.filter, threshold=float(heights[last] + below) / 2)
