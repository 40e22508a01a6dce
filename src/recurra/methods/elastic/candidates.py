"""Shape candidates: a template with its occurrences, scored by the detail code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.intervals import select_disjoint
from recurra.methods.elastic.attributes import compute_median, compute_occurrence_scores, fit_attribute_priors
from recurra.methods.elastic.fitting import Fits, allocate_fits, fit_occurrences
from recurra.methods.elastic.intervals import compute_containment, find_free_maps, to_sorted_intervals
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.paths import warp_maps
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.pyramid import BINS, ScalePyramid
from recurra.methods.elastic.warping import reparameterize_maps

NO_INTERVALS = np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """Everything that a search for a shape needs."""

    channels: Ints
    template: Floats
    """(channels, bins) at any level and amplitude."""
    length: float
    segments: int
    priors: Floats
    """See `fit_attribute_priors`."""
    predictors: Floats
    """(channels, 3) the AR weights of the series that the shape comes from."""

    @property
    def bins(self) -> int:
        return self.template.shape[1]


@dataclass(frozen=True, eq=False)
class Candidate(ShapeModel):
    """A model with its occurrences, best first."""

    maps: Floats
    gains: Floats
    """The nats that the model saves on each occurrence."""
    cost: float
    """The nats that the position of each occurrence costs."""
    score: float
    """The gains of all occurrences but one, which codes the template, less the cost of their positions."""
    min_correlation: float = 1.0
    """A match with a higher correlation is an occurrence whatever its gain."""

    def __len__(self) -> int:
        return len(self.maps)

    def __str__(self) -> str:
        return f"shape of {len(self)} x {self.length:.0f} samples from {self.maps[:, 0].min():.0f}"

    @property
    def gain(self) -> float:
        """The median gain."""
        return float(self.gains[len(self) // 2])

    @property
    def core(self) -> Floats:
        """The maps of a sample of the better occurrences."""
        size = PARAMETERS.core_size
        return self.maps[:: min(3, max(1, len(self) // (size + size // 2)))][:size].copy()

    @property
    def resolution(self) -> float:
        """The length in samples below which the template does not explain events inside its occurrences."""
        return 4 * self.length / self.bins if self.gain < PARAMETERS.exact_gain else 0.0

    @cached_property
    def intervals(self) -> Floats:
        return to_sorted_intervals(self.maps)

    def compute_contained_fraction(self, other: Candidate, min_overlap: float = 0.6) -> float:
        """Return the fraction of `other`'s occurrences that one of these covers by over `min_overlap`."""
        if set(self.channels.tolist()).isdisjoint(other.channels.tolist()):
            return 0.0
        return np.count_nonzero(compute_containment(other.maps, self.intervals) > min_overlap) / len(other)


class Alignments(NamedTuple):
    """Maps that have been aligned with a model."""

    maps: Floats
    gains: Floats
    shape_gains: Floats
    """The gains without the priors on level, amplitude and length."""
    correlations: Floats

    def select_rows(self, rows: Ints | Mask) -> Alignments:
        return Alignments(*(column[rows] for column in self))

    @property
    def is_typical(self) -> Mask:
        """Whether each map's level, amplitude and length agree with the model's priors."""
        return np.isfinite(self.gains) & (self.gains > self.shape_gains - 1.5)


def compute_mean_length(maps: Floats) -> float:
    return float((maps[:, -1] - maps[:, 0]).sum()) / len(maps)


@dataclass(frozen=True)
class ShapeScorer:
    """Aligns, scores and searches shapes in one signal."""

    pyramid: ScalePyramid
    normalize: bool
    excluded: Mapping[tuple[int, int], Floats] = field(default_factory=dict)
    """For each channel and octave of lengths, the intervals that no occurrence may lie inside."""

    @property
    def signal(self) -> Signal:
        return self.pyramid.signal

    def exclude_candidate(self, candidate: Candidate) -> ShapeScorer:
        """Return a context that excludes `candidate`'s occurrences for all lengths above its resolution."""
        excluded = dict(self.excluded)
        for channel in candidate.channels.tolist():
            for octave in range(int(candidate.resolution).bit_length(), len(self.signal).bit_length() + 1):
                previous = excluded.get((channel, octave), NO_INTERVALS)
                excluded[channel, octave] = to_sorted_intervals(
                    np.concatenate([previous, candidate.intervals])
                )
        return replace(self, excluded=excluded)

    def align_to_mean(
        self, maps: Floats, channels: Ints, bins: int, coarsest: int, margin: int = 0
    ) -> tuple[Fits, Floats]:
        """Align each map, in place, with the mean of the others; return their fits and their sum.

        The `margin` bins at each end are scored, but nothing is fitted to them.
        """
        fits, total = allocate_fits(len(maps), len(channels), bins), np.zeros((len(channels), bins))
        view = self.signal.get_view(channels, compute_mean_length(maps) / bins, bins - 2 * margin)
        sweeps = 1 + (len(maps) <= 3)
        fit_occurrences(view, maps, NO_INTERVALS, total, coarsest, margin, bins - margin, 0.0, sweeps, fits)
        return fits, total

    def align_to_model(
        self,
        maps: Floats,
        model: ShapeModel,
        min_correlation: float = PARAMETERS.min_alignment_correlation,
        coarsest: int = BINS,
    ) -> Alignments:
        """Align each map, in place, with `model`."""
        fits = allocate_fits(len(maps), len(model.channels), model.bins)
        view = self.signal.get_view(model.channels, model.length / model.bins, model.bins)
        view = view._replace(predictors=model.predictors)
        fit_occurrences(
            view, maps, NO_INTERVALS, model.template, coarsest, 0, model.bins, min_correlation, 0, fits
        )
        gains = compute_occurrence_scores(maps, fits, model.priors, view.weights, self.normalize)
        return Alignments(maps, gains, fits.gains.sum(1) - fits.costs, fits.correlations)

    def compute_position_cost(self, length: float, bins: int, count: int) -> float:
        """Return the nats that code the position, to a bin, and the stretch of one of `count` occurrences."""
        return math.log(len(self.signal) * bins / length / count) + PARAMETERS.stretch_cost

    def build_candidate(
        self, maps: Floats, channels: Ints, bins: int, *, prune: bool = True
    ) -> Candidate | None:
        """Align `maps` with each other and keep the disjoint ones; None if fewer than two remain.

        With `prune`, occurrences with a low gain are dropped too.
        """
        if len(maps) < 2:
            return None
        # Later searches must use the predictors that scored these maps: those of before the alignment.
        maps, view = maps.copy(), self.signal.get_view(channels, compute_mean_length(maps) / bins, bins)
        fits, total = self.align_to_mean(maps, channels, bins, max(BINS, bins // 2))
        length = compute_mean_length(maps)
        priors = fit_attribute_priors(maps[:, -1] - maps[:, 0], fits.levels, fits.amplitudes, fits.precisions)
        gains = compute_occurrence_scores(maps, fits, priors, view.weights, self.normalize)
        kept = self.select_disjoint(maps, channels, gains, -math.inf)
        if prune:
            cost = self.compute_position_cost(length, bins, len(maps))
            threshold = max(0.8 * cost, PARAMETERS.min_gain_ratio * compute_median(gains))
            kept = kept[: max(2, np.count_nonzero(gains[kept] > threshold))]
        if len(kept) < max(2, 0.8 * len(maps)):
            return self.build_candidate(maps[kept], channels, bins, prune=prune)
        cost = self.compute_position_cost(length, bins, len(kept))
        maps, gains = maps[kept], gains[kept]
        score = float(gains.sum()) * (1 - 1 / len(maps)) - len(maps) * cost
        return Candidate(
            channels, total, length, maps.shape[1] - 1, priors, view.predictors, maps, gains, cost, score
        )

    def select_disjoint(self, maps: Floats, channels: Ints, gains: Floats, threshold: float) -> Ints:
        """Return the free rows above `threshold` that overlap no better one, best first."""
        order = (-gains).argsort(kind="stable")
        order = order[((gains > threshold) & self.find_free(maps, channels))[order]]
        starts, stops = maps[:, 0].astype(np.int64), maps[:, -1].astype(np.int64)
        return select_disjoint(starts, stops, order, len(order), PARAMETERS.max_overlap)

    def find_free(self, maps: Floats, channels: Ints) -> Mask:
        """Return whether each map lies mostly within its run, and in some channel is not excluded."""
        octave = int(compute_mean_length(maps)).bit_length() if self.excluded and len(maps) else 0
        by_channel = (self.excluded.get((channel, octave), NO_INTERVALS) for channel in channels.tolist())
        distinct = {id(intervals): intervals for intervals in by_channel}
        return reduce(
            np.logical_or, (find_free_maps(maps, self.signal.runs, each) for each in distinct.values())
        )

    def search_model(
        self,
        model: ShapeModel,
        threshold: float,
        known: Floats = NO_INTERVALS,
        min_correlation: float = 1.0,
        min_count: int = 0,
    ) -> Alignments:
        """Align `model` with at least `min_count` windows outside the `known` intervals.

        Windows are taken in batches, most similar first, until under 1% of a batch exceed `threshold` or
        `min_correlation`.
        """
        windows = self.pyramid.scan_template(model.template, model.channels, model.length)
        windows = windows[
            (compute_containment(windows, known) < 0.5) & self.find_free(windows, model.channels)
        ]
        batches = [Alignments(np.empty((0, model.segments + 1)), *np.empty((3, 0)))]
        done, batch_size = 0, max(min_count, 16 + int(min(len(self.signal) / model.length / 60, 128)))
        while done < len(windows):
            maps = reparameterize_maps(
                windows[done : done + max(batch_size, done // 2)], 0.0, 1.0, model.segments
            )
            batches.append(batch := self.align_to_model(maps, model))
            done += len(maps)
            hits = np.maximum(batch.gains, batch.shape_gains) > threshold
            hits |= (batch.correlations > min_correlation) & batch.is_typical
            if np.count_nonzero(hits[len(maps) // 3 :]) <= len(maps) // 100:
                break
        return Alignments(*map(np.concatenate, zip(*batches, strict=True)))

    def search_with_restarts(
        self, model: ShapeModel, threshold: float, known: Floats = NO_INTERVALS, min_correlation: float = 1.0
    ) -> Alignments:
        """Like `search_model`, but slower and more reliable for strongly warped occurrences.

        Each half of the template is scanned too, and the best windows restart from a path search.
        """
        min_count = 48 + int(min(len(self.signal) / model.length / 7, 384))
        first = self.search_model(model, threshold, known, min_correlation, min_count)
        # A restart cannot improve on a near-exact match.
        is_exact = (first.correlations > 1 - PARAMETERS.relative_precision**2) & (first.gains > threshold)
        exact, first = first.select_rows(is_exact), first.select_rows(~is_exact)
        known = to_sorted_intervals(np.concatenate([known, exact.maps[:, [0, -1]]]))
        count = 24 + len(first.maps) // 8
        starts = [first.maps[np.argsort(-first.correlations, kind="stable")[: 2 * count]], first.maps[:count]]
        for half, begin in ((slice(model.bins // 2), 0.0), (slice(-(model.bins // 2), None), -1.0)):
            if model.bins >= 2 * BINS:
                windows = self.pyramid.scan_template(
                    model.template[:, half].copy(), model.channels, model.length / 2
                )
                starts.append(reparameterize_maps(windows[:count].copy(), begin, begin + 2, model.segments))
        maps = np.concatenate(starts)
        maps = maps[compute_containment(maps, known) < 0.5]
        warp_maps(
            self.signal.get_view(model.channels, model.length / model.bins, model.bins), maps, model.template
        )
        results = [first, self.align_to_model(maps, model, coarsest=2 * BINS)]
        promising = np.concatenate(
            [each.maps[(each.shape_gains > 0) | (each.correlations > 0.9)] for each in results]
        )
        return Alignments(
            *map(np.concatenate, zip(exact, *results, self.align_to_model(promising, model), strict=True))
        )

    def add_occurrences(self, candidate: Candidate, *, with_restarts: bool = False) -> Candidate:
        """Return `candidate` with the occurrences that its model finds, if they raise its score."""
        # Half the usual threshold, since the alignment of an occurrence improves once it has been added.
        threshold = max(candidate.cost - math.log(2), PARAMETERS.min_gain_ratio * candidate.gain) / 2
        search = self.search_with_restarts if with_restarts else self.search_model
        maps, gains, *_ = search(candidate, max(threshold, candidate.cost), candidate.intervals)
        if not (gains > threshold).any():
            return candidate
        maps = np.concatenate([candidate.maps, maps])
        gains = np.concatenate([np.full(len(candidate), np.inf), gains])
        kept = self.select_disjoint(maps, candidate.channels, gains, threshold)
        if len(kept) <= len(candidate):
            return candidate
        extended = self.build_candidate(maps[kept], candidate.channels, candidate.bins)
        return extended if extended and extended.score > candidate.score else candidate
