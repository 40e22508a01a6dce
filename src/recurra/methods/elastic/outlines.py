"""Outlines: intervals resampled to a fixed number of bins, and compared by dynamic time warping.

An outline keeps the order of an event's levels and ignores how long each is held. It includes a margin on
each side of its interval, so that a plain pulse has edges.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.dtw import compute_dtw_distances, compute_dtw_positions, find_best_subsequences
from recurra.methods.elastic.outline_kernels import FINE_BINS, measure_scales, normalize_outlines, smooth_bins
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.warping import read_spans

BIN_COUNT, MARGIN_BINS = PARAMETERS.outline_bins, PARAMETERS.outline_margin_bins
INNER_BINS = BIN_COUNT - 2 * MARGIN_BINS
_WARPING = PARAMETERS.outline_band_bins, PARAMETERS.warp_step_penalty


@dataclass(frozen=True, eq=False)
class Outlines:
    """Every array has a row for each interval."""

    shapes: Floats
    """(count, channel_count, BIN_COUNT) float32, less `levels` and over `amplitudes`."""
    levels: Floats
    """(count, channel_count) the means, in which bins count by their motion."""
    amplitudes: Floats
    lengths: Floats
    """In samples."""
    normalize: bool = True
    """If false, outlines that differ in level or amplitude are unrelated."""

    def select_rows(self, rows: Ints | Mask) -> Outlines:
        return Outlines(
            self.shapes[rows], self.levels[rows], self.amplitudes[rows], self.lengths[rows], self.normalize
        )


class OutlineReader(NamedTuple):
    """Reads outlines in some channels of a signal, each divided by its scale."""

    signal: Signal
    channels: Ints
    scales: Floats
    normalize: bool

    def read_bins(self, maps: Floats, margin_bins: int) -> Floats:
        """Return (count, channel_count, INNER_BINS + 2 * margin_bins) smoothed bin means of time maps."""
        bin_count = INNER_BINS + 2 * margin_bins
        means = np.empty((len(maps), len(self.channels), bin_count + 2))
        read_spans(self.signal.sums, self.channels, _add_margins(maps, margin_bins + 1), means)
        smooth_bins(means, self.scales, bins := np.empty((len(maps), len(self.channels), bin_count)))
        return bins

    def read_outlines(self, maps: Floats) -> Outlines:
        bins = self.read_bins(maps, MARGIN_BINS)
        shapes, levels, amplitudes = (
            np.empty(bins.shape, np.float32),
            np.empty(bins.shape[:2]),
            np.empty(len(bins)),
        )
        normalize_outlines(bins, shapes, levels, amplitudes)
        return Outlines(shapes, levels, amplitudes, maps[:, -1] - maps[:, 0], self.normalize)

    def align_boundaries(self, intervals: Floats, reference: Floats) -> Floats:
        """Move both ends of each interval to where the `reference` shape fits best."""
        extra_bins = INNER_BINS // 3
        windows = self.read_bins(intervals, MARGIN_BINS + extra_bins)
        windows -= windows[..., extra_bins:-extra_bins].mean(2, keepdims=True)
        energies = (windows[..., extra_bins:-extra_bins] ** 2).sum((1, 2), keepdims=True)
        windows = (windows / np.sqrt(energies / BIN_COUNT + 1e-12)).astype(np.float32)
        reference = standardize_shapes(reference[None])[0]
        rows = np.array([MARGIN_BINS, BIN_COUNT - MARGIN_BINS - 1])
        bins = find_best_subsequences(reference, windows, 2 * PARAMETERS.warp_step_penalty, rows) + np.arange(
            2
        )
        return intervals[:, :1] + (bins - MARGIN_BINS - extra_bins) * np.diff(intervals) / INNER_BINS


def create_reader(signal: Signal, channels: Ints, intervals: Floats, normalize: bool = True) -> OutlineReader:
    """Scale each channel by its deviation within `intervals`, and down by its noise."""
    sample = intervals[spread_indices(len(intervals), 32), :: intervals.shape[1] - 1]
    means, scales = np.empty((len(sample), len(channels), FINE_BINS * BIN_COUNT)), np.empty(len(channels))
    read_spans(signal.sums, channels, _add_margins(sample, MARGIN_BINS), means)
    measure_scales(means, scales)
    return OutlineReader(signal, channels, scales, normalize)


def _add_margins(maps: Floats, margin_bins: int) -> Floats:
    """Return `maps` extended by `margin_bins` on each side."""
    if maps.shape[1] > 2:
        edges = np.arange(-margin_bins, INNER_BINS + margin_bins + 1) / INNER_BINS
        return np.ascontiguousarray(interpolate_maps(maps, edges))
    return np.ascontiguousarray(maps + (maps - maps[:, ::-1]) * (margin_bins / INNER_BINS))


def standardize_shapes(shapes: Floats) -> Floats:
    """Return (count, channel_count, bin_count) `shapes` at mean 0 in each channel and total variance 1."""
    shapes = shapes - shapes.mean(2, keepdims=True)
    return shapes / np.sqrt((shapes**2).sum((1, 2), keepdims=True) / shapes.shape[2] + np.float32(1e-12))


def compute_correlations(first: Outlines, second: Outlines) -> Floats:
    """Return the (len(first), len(second)) matrix of correlations, without warping."""
    return (
        np.einsum("ict,jct->ij", *(standardize_shapes(each.shapes) for each in (first, second))) / BIN_COUNT
    )


def spread_indices(count: int, max_count: int) -> Ints:
    """Return up to `max_count` evenly spaced indices below `count`."""
    if count <= max_count:
        return np.arange(count)
    return (np.arange(max_count) * ((count - 1) / max(max_count - 1, 1))).round().astype(np.int64)


def compute_distances(first: Outlines, second: Outlines, rows: Ints, columns: Ints) -> Floats:
    """Return the distance of each `first[rows]` from `second[columns]`: 0 if equal, about 1 if unrelated."""
    distances = compute_dtw_distances(
        first.shapes, second.shapes, np.column_stack([rows, columns]), *_WARPING
    )
    for weight, ratios in (
        (PARAMETERS.amplitude_weight, first.amplitudes[rows] / second.amplitudes[columns]),
        (PARAMETERS.duration_weight, first.lengths[rows] / second.lengths[columns]),
    ):
        distances += weight * np.tanh(np.log(ratios) ** 2)
    if not first.normalize:
        errors = ((first.levels[rows] - second.levels[columns]) ** 2).sum(1)
        errors += (first.amplitudes[rows] - second.amplitudes[columns]) ** 2
        distances[errors > (PARAMETERS.level_tolerance * second.amplitudes[columns]) ** 2] = 1.0
    return distances


def compute_cross_distances(first: Outlines, second: Outlines) -> Floats:
    """Return the (len(first), len(second)) matrix of distances."""
    shape = len(first.shapes), len(second.shapes)
    return compute_distances(first, second, *np.indices(shape).reshape(2, -1)).reshape(shape)


def compute_nearest_distances(
    outlines: Outlines, exemplars: Outlines, excluded: Ints | None = None
) -> Floats:
    """Return each outline's distance from the nearer of the two exemplars that correlate best unwarped.

    `excluded` gives the row of `outlines` that each exemplar is, and must not be compared with.
    """
    similarities = compute_correlations(outlines, exemplars)
    similarities -= PARAMETERS.amplitude_weight * np.abs(
        np.log(outlines.amplitudes[:, None] / exemplars.amplitudes)
    )
    if excluded is not None:
        similarities[excluded, np.arange(len(excluded))] = -np.inf
    columns = np.argsort(-similarities, axis=1, kind="stable")[
        :, : min(2, len(exemplars.shapes) - (excluded is not None))
    ]
    rows = np.arange(len(columns)).repeat(columns.shape[1])
    return compute_distances(outlines, exemplars, rows, columns.ravel()).reshape(columns.shape).min(1)


def select_exemplars(outlines: Outlines, count: int) -> Ints:
    """Return up to `count` rows that together are nearest to all, chosen greedily from a sample."""
    sample = spread_indices(len(outlines.shapes), 8 * count)
    distances = compute_distance_matrix(outlines.select_rows(sample))
    nearest, rows = np.full(len(sample), np.inf), list[int]()
    for _ in range(min(count, len(sample))):
        totals = np.minimum(distances, nearest).sum(1)
        totals[rows] = np.inf
        rows.append(int(totals.argmin()))
        nearest = np.minimum(nearest, distances[rows[-1]])
    return sample[rows]


def compute_distance_matrix(outlines: Outlines) -> Floats:
    """Return the symmetric matrix of distances, with a zero diagonal."""
    count = len(outlines.shapes)
    matrix, (rows, columns) = np.zeros((count, count)), np.triu_indices(count, 1)
    matrix[rows, columns] = compute_distances(outlines, outlines, rows, columns)
    return matrix + matrix.T


def compute_information(distances: Floats, floor: float = PARAMETERS.distortion_floor) -> Floats:
    """Return the nats per value that a prediction with this relative squared error saves."""
    return 0.5 * np.log((1 + floor) / (np.minimum(distances, 1) + floor))


def compute_time_maps(reader: OutlineReader, intervals: Floats, references: Outlines | None = None) -> Floats:
    """Return (count, INNER_BINS + 1) increasing time maps that align `intervals` with the first reference."""
    outlines = reader.read_outlines(intervals)
    references = references or outlines.select_rows(select_exemplars(outlines, 2))
    centers = compute_dtw_positions(references.shapes, outlines.shapes, *_WARPING)
    edges = (centers[:, :-1] + centers[:, 1:])[:, MARGIN_BINS - 1 : BIN_COUNT - MARGIN_BINS] / 2
    fractions = ((edges - MARGIN_BINS) / INNER_BINS).clip(0, 1)
    fractions[:, 0], fractions[:, -1] = 0, 1
    fractions += 0.02 * (np.linspace(0, 1, INNER_BINS + 1) - fractions)
    return intervals[:, :1] + fractions * np.diff(intervals)
