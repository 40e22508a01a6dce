"""Significance tests: the same search is run in a surrogate of the signal, which must fit clearly worse."""

import logging
import threading

import numpy as np
from scipy.ndimage import minimum_filter1d
from scipy.special import xlogy

from recurra.arrays import Floats
from recurra.kernels.intervals import find_true_runs
from recurra.methods.elastic.activity import Activity
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.intervals import compute_median_length
from recurra.methods.elastic.outline_search import OutlineModel, SearchSpace
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.surrogates import create_surrogate_signal

logger = logging.getLogger(__name__)

SURROGATE_COUNT = 3
"""Marginal evidence is tested against this many surrogates."""


class NullModel:
    """Tests candidates against surrogates of one signal, which are built on first use."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._surrogates: dict[int, SearchSpace] = {}
        self._lock = threading.Lock()
        self.has_decisive_pattern = False
        """Once a log is known to hold patterns, the tests of further ones need no margin for noise."""

    def get_surrogate(self, seed: int = 0) -> SearchSpace:
        with self._lock:
            if seed not in self._surrogates:
                signal = create_surrogate_signal(self._space.signal, seed)
                self._surrogates[seed] = SearchSpace(signal, self._space.scorer.normalize)
            return self._surrogates[seed]

    def is_significant_shape(self, candidate: Candidate, seed: int = 0) -> bool:
        """Return whether the score survives the factor by which the detail code overstates chance matches."""
        count = len(candidate)
        if candidate.score < max(PARAMETERS.min_score, PARAMETERS.min_score_per_occurrence * count):
            logger.debug("Rejected %s: its score is only %.1f nats", candidate, candidate.score)
            return False
        gain_ratio = compute_gain_ratio(candidate)
        if gain_ratio > PARAMETERS.max_inflation:
            return True
        inflation = self._estimate_inflation(candidate, seed)
        if gain_ratio < inflation:
            logger.debug(
                "Rejected %s: gain over cost is %.2f, and %.2f in the surrogate",
                candidate,
                gain_ratio,
                inflation,
            )
        return bool(gain_ratio >= inflation)

    def _estimate_inflation(self, candidate: Candidate, seed: int) -> float:
        """Return the best gains in the surrogate, over those that a correct code would give by chance."""
        scorer, count = self.get_surrogate(seed).scorer, len(candidate)
        # The surrogate gets about as many windows and alignments as the occurrences needed.
        first = scorer.search_model(candidate, candidate.cost, min_count=min(12 * count, 4000))
        maps, gains, *_ = scorer.align_to_model(first.maps[first.gains > 0], candidate)
        gains = gains[scorer.select_disjoint(maps, candidate.channels, gains, 0.0)][:count]
        expected = (
            candidate.cost + np.log(count / np.arange(1, len(gains) + 1)) - PARAMETERS.chance_gain_deficit
        )
        return float((gains.cumsum() / np.maximum(expected, 1).cumsum())[len(gains) // 4 :].max(initial=0))

    def test_outline(
        self, model: OutlineModel, distances: Floats, label: object, *, strictness: float = 1.0
    ) -> float | None:
        """Compare the `distances` of occurrences from `model` with as many best matches in the surrogate.

        Returns the distance that a fifth of those matches reach; None if the occurrences are not significant.
        `strictness` multiplies the evidence that they need.
        """
        count = len(distances)
        null_distances = (
            self.get_surrogate().search_outline(model, max_count=2 * count + 20).distances[:count]
        )
        padding = null_distances.max(initial=0.0) or 1.0
        null_distances = np.pad(null_distances, (0, count - len(null_distances)), constant_values=padding)
        evidence = compute_outline_evidence(distances, null_distances, model.level_spread)
        if evidence < PARAMETERS.min_null_evidence * strictness:
            logger.debug("Rejected %s: its evidence against the surrogate is only %.1f", label, evidence)
            return None
        return float(np.quantile(null_distances, 0.2))


def compute_gain_ratio(candidate: Candidate) -> float:
    """Return the gains of `candidate`, over the cost of its positions and of the search."""
    position_cost = len(candidate) * candidate.cost
    return (candidate.score + position_cost) / (PARAMETERS.min_score + position_cost)


def compute_outline_evidence(distances: Floats, null_distances: Floats, level_spread: float) -> float:
    """Return the summed log ratio of sorted `null_distances` to `distances`, less the bias of the search.

    `level_spread` is the variance of the levels, relative to the amplitude. A machine returns to its set
    points; occurrences that do not must share more than a plain step or pulse.
    """
    floor = PARAMETERS.null_distance_floor + PARAMETERS.level_spread_floor * level_spread
    ratios = (null_distances + floor) / (np.sort(distances) + floor)
    return float((np.log(ratios).mean() - PARAMETERS.null_bias) * (len(distances) - 1))


def are_isolated(intervals: Floats, activity: Activity) -> bool:
    """Return whether the events go from rest to one height and back, in a log that has hardly any weak ones.

    A surrogate keeps the distribution of values, so it has such events too. Noise has peaks of any height.
    """
    values = activity.distances
    bins = (intervals / activity.width).astype(np.int64).clip(0, len(values) - 1)
    heights = np.maximum.reduceat(values, bins.ravel())[::2] + 1e-12
    height = np.median(heights)
    ends = minimum_filter1d(values, 1 + 2 * max(2, int(compute_median_length(bins)) // 16))[bins].max(1)
    if (
        len(intervals) < 3
        or np.median(ends) > height / 5
        or np.log(heights).std() > PARAMETERS.max_height_spread
    ):
        return False
    for threshold in filter(activity.is_rest_threshold, height / np.array([4, 8, 16])):
        peaks = np.maximum.reduceat(values, find_true_runs(values > threshold)[:, 0])
        strong_count = np.count_nonzero(peaks > 2 * threshold)
        weak_count = len(peaks) - strong_count
        # The log likelihood ratio of a Poisson count, against as many weak peaks as strong ones.
        evidence = strong_count - weak_count + xlogy(weak_count, weak_count / strong_count)
        # A few events suffice if the log has no other peak at all, down to an eighth of their height.
        if not weak_count and 8 * threshold <= height and len(peaks) == len(intervals):
            return True
        if 4 * weak_count < strong_count and evidence > PARAMETERS.min_null_evidence * 2:
            return True
    return False
