"""Detect a trained filter's occurrences: the peaks of its response over the series, at every stretch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.intervals import select_disjoint
from recurra.methods.autoencoder import convolution
from recurra.methods.autoencoder.convolution import SHARPEN_RADIUS
from recurra.methods.autoencoder.image import BinnedSeries, OneHotImage
from recurra.methods.autoencoder.model import Autoencoder, Filter
from recurra.methods.autoencoder.options import list_stretch_factors
from recurra.runtime.executor import ExecutionContext

_SUPPORT_FRACTION = 0.4
"""A filter's support is the column range whose norms exceed, in sum, this fraction of the maximum."""
_BIN_BLUR = 0.15
"""The weight of adjacent bins in a bin's probability, since a value near an edge falls on either side."""
_ADJACENT_BIN_AGREEMENT = 0.33
"""The agreement of two pixels in adjacent bins."""
_OUTLIER_PROBABILITY = 0.05
"""The probability that a column of a true occurrence is drawn from the background."""


class Detector(NamedTuple):
    """Weights (columns, rows) to correlate with the image; columns `[start, stop)` form an occurrence."""

    weights: Floats
    start: int
    stop: int


def build_detector(learned_filter: Filter, model: Autoencoder) -> Detector:
    """The encoder filter for latent peaks; else the log odds of each bin under the decoder filter."""
    if model.peaks == "latent":
        return Detector(learned_filter.encoder, *find_support(learned_filter, model))
    pixels = (
        learned_filter.decoder[slice(*find_support(learned_filter, model))]
        if learned_filter.refitted is None
        else learned_filter.refitted
    )
    # The likelihood ratio gives a noise channel no weight, and a frequent level little.
    odds = _compute_bin_probabilities(np.maximum(pixels, 0), model.bins) / _compute_bin_probabilities(
        learned_filter.background[None] + 1e-4, model.bins
    )
    return Detector(np.log(_OUTLIER_PROBABILITY + (1 - _OUTLIER_PROBABILITY) * odds), 0, len(pixels))


def find_support(learned_filter: Filter, model: Autoencoder) -> tuple[int, int]:
    """Return the columns `[start, stop)` of the decoder filter that hold its pattern."""
    pixels = np.maximum(learned_filter.decoder, 0)
    column_norms = np.sqrt(compute_agreement(pixels, pixels, model.bins))
    return find_max_sum_range(
        column_norms - _SUPPORT_FRACTION * column_norms.max(), model, learned_filter.decimation
    )


def compute_agreement(first: Floats, second: Floats, bins: int) -> Floats:
    """Return the inner product (columns,) of two images, with partial weight for nearby bins."""
    return (first * _blur_bins(second, bins, _ADJACENT_BIN_AGREEMENT)).sum(1)


def find_max_sum_range(
    gains: Floats, model: Autoencoder, decimation: float, max_length: float = math.inf
) -> tuple[int, int]:
    """Return the column range with the largest sum of `gains`, within the model's length limits.

    `max_length`, in samples, lowers the upper limit.
    """
    min_columns = min(len(gains), max(1, round(model.min_length / decimation)))
    max_columns = max(min_columns, round(min(model.max_length, max_length) / decimation))
    sums = np.concatenate([[0.0], np.cumsum(gains, dtype=float)])
    best = (-math.inf, 0, min_columns)
    for length in range(min_columns, min(max_columns, len(gains)) + 1):
        totals = sums[length:] - sums[:-length]
        start = int(totals.argmax())
        if totals[start] > best[0]:
            best = (totals[start], start, start + length)
    return best[1:]


def _compute_bin_probabilities(image: Floats, bins: int) -> Floats:
    pixels = _blur_bins(image, bins, _BIN_BLUR).reshape(len(image), -1, bins) + 1e-9
    return (pixels / pixels.sum(2, keepdims=True)).reshape(image.shape)


def _blur_bins(image: Floats, bins: int, decay: float) -> Floats:
    """Convolve each channel's bins with the kernel `decay ** abs(distance)`."""
    distances = np.abs(np.arange(bins) - np.arange(bins)[:, None])
    return (image.reshape(-1, bins) @ decay**distances).reshape(image.shape)


_MAX_OVERLAP = 0.1
"""Adjacent occurrences may overlap by this fraction of their length; they are split at the midpoint."""
_FILTERS_PER_TASK = 16


@dataclass(frozen=True, eq=False)
class Detection:
    """A filter's occurrences, in the order of the series."""

    filter: Filter
    intervals: Ints
    heights: Floats
    windows: Floats
    """(k, 2) the start of each occurrence before clipping, and its samples per column."""


def detect_occurrences(
    model: Autoencoder, binned: BinnedSeries, context: ExecutionContext
) -> list[Detection]:
    """Find each filter's occurrences. A missing `threshold` becomes `latent_limit` times the highest peak."""
    detections: dict[Filter, Detection] = {}
    order = sorted(
        model.filters,
        key=lambda learned_filter: (
            learned_filter.decimation,
            len(build_detector(learned_filter, model).weights),
        ),
    )
    for decimation, band in groupby(order, lambda learned_filter: learned_filter.decimation):
        filters = list(band)
        images = [binned.render_image(decimation * factor) for factor in list_stretch_factors(model.stretch)]
        tasks = [filters[i : i + _FILTERS_PER_TASK] for i in range(0, len(filters), _FILTERS_PER_TASK)]
        results = context.map(
            _detect_filter_batch, tasks, model, images, binned.segments, label="Finding peaks"
        )
        for task, result in zip(tasks, results, strict=True):
            detections.update(zip(task, result, strict=True))
    return [detections[learned_filter] for learned_filter in model.filters]


def _detect_filter_batch(
    filters: Sequence[Filter], model: Autoencoder, images: list[OneHotImage], segments: Ints
) -> list[Detection]:
    detectors = [build_detector(learned_filter, model) for learned_filter in filters]
    bank = np.zeros((len(filters), *max(weights.shape for weights, _, _ in detectors)), np.float32)
    for slot, (weights, _, _) in zip(bank, detectors, strict=True):
        slot[: len(weights)] = weights
    support_starts, support_stops = np.array([ends for _, *ends in detectors]).T
    biases = np.array([learned_filter.bias for learned_filter in filters], np.float32)
    thresholds = np.array([learned_filter.threshold or 0.0 for learned_filter in filters])
    relative_thresholds = np.array(
        [model.latent_limit if learned_filter.threshold is None else 0.0 for learned_filter in filters]
    )
    parts = []
    for image in images:
        for column, filter_index, height in _iter_peaks(
            image, bank, biases if model.peaks == "latent" else None, thresholds
        ):
            first, last = (
                np.minimum(column + ends[filter_index], len(image.segments) - 1)
                for ends in (support_starts, support_stops)
            )
            span, segment = (
                (support_stops - support_starts)[filter_index] * image.width,
                image.segments[first],
            )
            length = np.clip(np.rint(span), model.min_length, model.max_length)
            valid = (column + support_stops[filter_index] == last) & (image.segments[last] == segment)
            valid &= (np.abs(length - span) <= image.width) & (
                length <= segments[segment, 1] - segments[segment, 0]
            )
            np.maximum.at(
                thresholds, filter_index[valid], (relative_thresholds[filter_index] * height)[valid]
            )
            start, width = (
                np.minimum(np.rint(image.starts[first]), segments[segment, 1] - length),
                image.width,
            )
            fields = (
                filter_index,
                height,
                start,
                start + length,
                image.starts[first],
                np.full(len(segment), width),
            )
            parts.append(np.column_stack(fields)[valid])
    peaks = np.concatenate(parts)
    peaks = peaks[peaks[:, 1] > thresholds[peaks[:, 0].astype(int)]]
    return [
        _select_occurrences(
            replace(learned_filter, threshold=float(thresholds[index])),
            peaks[peaks[:, 0] == index, 1:],
            model,
        )
        for index, learned_filter in enumerate(filters)
    ]


def _iter_peaks(
    image: OneHotImage, bank: Floats, biases: Floats | None, thresholds: Floats
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Yield, block by block, the column, filter and height of each local maximum above its threshold.

    The caller may raise `thresholds` between blocks. With `biases`, the latent signal is searched.
    """
    block_size, radius = 8192, SHARPEN_RADIUS + 1
    padded = np.pad(image.symbols, ((radius, radius + bank.shape[1] - 1), (0, 0)), constant_values=-1)
    for block_start in range(0, len(image.symbols), block_size):
        signal = convolution.compute_responses(
            padded[None, block_start : block_start + block_size + 2 * radius + bank.shape[1] - 1], bank
        )
        inner = signal[0, SHARPEN_RADIUS:-SHARPEN_RADIUS]
        signal = inner if biases is None else convolution.sharpen_responses(np.maximum(signal + biases, 0))[0]
        center = signal[1:-1]
        flat_indices = np.flatnonzero((center > thresholds) & (center > signal[:-2]) & (center >= signal[2:]))
        yield (
            block_start + flat_indices // len(bank),
            flat_indices % len(bank),
            center.reshape(-1)[flat_indices],
        )


def _select_occurrences(learned_filter: Filter, peaks: Floats, model: Autoencoder) -> Detection:
    """Select disjoint `peaks` (rows of height, interval and window), highest first."""
    starts, stops = np.ascontiguousarray(peaks[:, 1:3].T, np.int64)
    max_overlap = min(
        _MAX_OVERLAP, 1 - model.min_length / float(np.max(stops - starts, initial=model.min_length))
    )
    kept = select_disjoint(starts, stops, np.argsort(-peaks[:, 0], kind="stable"), len(starts), max_overlap)
    kept = kept[np.argsort(starts[kept], kind="stable")]
    starts, stops = starts[kept], stops[kept]
    midpoints = (stops[:-1] + starts[1:]) // 2
    starts[1:], stops[:-1] = np.maximum(starts[1:], midpoints), np.minimum(stops[:-1], midpoints)
    long_enough = stops - starts >= model.min_length
    peaks = peaks[kept[long_enough]]
    return Detection(learned_filter, np.column_stack([starts, stops])[long_enough], peaks[:, 0], peaks[:, 3:])
