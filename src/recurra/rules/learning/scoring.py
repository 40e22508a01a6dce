"""Score a candidate on the training data: learn its threshold, and compute the description length saved.

The minimum description length (MDL) score follows Shokoohi-Yekta et al. (2015).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.kernels.distances.measures import Measure, SlidingQuery
from recurra.kernels.distances.tiles import VALUES
from recurra.kernels.intervals import select_disjoint
from recurra.rules.forecast_errors import ForecastErrorProfile
from recurra.rules.learning.training import CandidateRule, Shape, TrainingData
from recurra.rules.rule import compute_horizon
from recurra.rules.trigger import create_trigger_state, find_firing_windows
from recurra.runtime.jit import exact_kernel

_POINT_COUNTS = (40,)
_SLOPE_POINT_COUNTS = (40, 30, 22)
"""Slopes amplify noise at high resolution and lose the shape at low, so several resolutions are tried."""
_INSTANCE_QUANTILE = 0.25
"""Only windows below this quantile of the distance profile can be instances."""
_MAX_SCREENED_COUNT = 300
"""The maximum number of instances that screening evaluates."""
_GAP_BONUS = 4.0
"""At 4, a gap of a quarter of the distance doubles the objective of a threshold."""
_MIN_TIGHTENED_COUNT = 8
"""A threshold is not tightened to fewer instances."""


@dataclass(frozen=True, eq=False)
class ScoredRule:
    """A candidate with a threshold, and its firings on the training data. Arrays have a row a firing."""

    candidate: CandidateRule
    grain: int
    threshold: float
    bits: float
    score: float
    stops: Ints
    starts: Ints
    """The start of the best match of the consequent."""
    errors: Floats
    null_errors: Floats
    """A sorted sample of the errors of random firings."""


class _FiringScorer:
    """Scores firings by how well one consequent compresses the samples that follow them."""

    def __init__(
        self,
        training: TrainingData,
        consequent: Shape,
        error_profile: ForecastErrorProfile,
        null_sample_size: int,
    ) -> None:
        self._error_profile = error_profile
        self._channel_values = training.get_channels(consequent)
        self._consequent = np.array(consequent.values.T, order="C")
        savings, self._consequent_bits = compute_bit_savings(
            self._channel_values, error_profile.sample_match_starts(null_sample_size), self._consequent
        )
        # The search over lags saves bits even for random firings. A negative baseline earns no credit.
        self._baseline_bits = max(0.0, float(savings.mean()))

    def compute_cumulative_scores(self, stops: Ints, weight: float = 1.0) -> tuple[Floats, Floats]:
        """Return the bits saved by each prefix of `stops`, and the score of a rule with only those firings.

        The consequent is encoded once, its best match (which may be its source) saves nothing, and no sample
        counts twice. The score is bits times (1 - Q)²: bits alone would favour long, inaccurate consequents,
        and would not penalise false firings.
        """
        starts, errors = self._error_profile.find_matches(stops)
        has_error = starts >= 0
        disjoint = select_disjoint(
            starts, starts + self._consequent.shape[1], np.flatnonzero(has_error), len(stops), 0.25
        )
        gains = np.zeros(len(stops))
        gains[disjoint] = weight * (
            compute_bit_savings(self._channel_values, starts[disjoint], self._consequent)[0]
            - self._baseline_bits
        )
        bits = np.cumsum(gains) - np.maximum.accumulate(np.maximum(gains, 0)) - self._consequent_bits
        expected_error = max(self._error_profile.null_errors.mean(), 1e-9) * np.maximum(
            np.cumsum(has_error), 1
        )
        return bits, np.maximum(bits, 0) * np.maximum(1 - np.nancumsum(errors) / expected_error, 0) ** 2

    def build_trial(
        self, candidate: CandidateRule, grain: int, threshold: float, stops: Ints, bits_and_score: Floats
    ) -> ScoredRule:
        """Return the trial with those of `stops` that have an error."""
        starts, errors = self._error_profile.find_matches(stops)
        has_error = starts >= 0
        firings = (stops[has_error], starts[has_error], errors[has_error])
        (bits, score) = bits_and_score.tolist()
        return ScoredRule(candidate, grain, threshold, bits, score, *firings, self._error_profile.null_errors)


def _find_instances(profile: Floats, length: int, stride: int = 1) -> Ints:
    """Return the indices of the low, non-overlapping local minima of `profile`, by ascending distance."""
    sample = profile[:: 1 + len(profile) // 1021]
    sample = np.sort(sample[sample < np.inf])
    padded = np.concatenate([[np.inf], profile, [np.inf]])
    max_distance = sample[int(_INSTANCE_QUANTILE * len(sample))] if len(sample) > 64 else np.inf
    minima = np.flatnonzero((profile <= max_distance) & (profile < padded[:-2]) & (profile <= padded[2:]))
    order = np.argsort(profile[minima].round(6), kind="stable")
    return minima[select_disjoint(minima * stride, minima * stride + length, order, len(order), 0.1)]


def screen_candidates(
    group: list[CandidateRule], full_training: TrainingData
) -> Iterator[Iterator[ScoredRule]]:
    """Score candidates that share a screening interval: on that alone, Euclidean, and at low resolution.

    For each candidate that saves bits, yield its trials at decreasing thresholds, the best-scoring first.
    The distance profile of a shape that several candidates share is computed once.
    """
    start, stop = group[0].screening_interval
    training = full_training.slice_samples(start, stop)
    stops_by_shape: dict[Shape, Ints] = {}
    scorers: dict[tuple[Shape, int], _FiringScorer | None] = {}
    for candidate in group:
        antecedent, consequent = candidate.antecedent, candidate.consequent
        if antecedent not in stops_by_shape:
            stops_by_shape[antecedent] = find_coarse_stops(training, antecedent)[:_MAX_SCREENED_COUNT]
        if len(stops := stops_by_shape[antecedent]) < 2:
            continue
        if (key := (consequent, len(antecedent))) not in scorers:
            error_profile = build_coarse_error_profile(training, candidate)
            scorers[key] = _FiringScorer(training, consequent, error_profile, 32) if error_profile else None
        if scorer := scorers[key]:
            cumulative_scores = np.array(scorer.compute_cumulative_scores(stops, candidate.weight))
            if cumulative_scores[1].max() > 0:
                yield _iterate_screened_trials(candidate, scorer, stops, cumulative_scores)


def _iterate_screened_trials(
    candidate: CandidateRule, scorer: _FiringScorer, stops: Ints, cumulative_scores: Floats
) -> Iterator[ScoredRule]:
    """Yield trials with stops relative to the series; `stops` is relative to the screening interval."""
    offset = candidate.screening_interval[0]
    for count in _halve_counts(1 + int(np.argmax(cumulative_scores[1]))):
        trial = scorer.build_trial(candidate, 1, np.nan, stops[:count], cumulative_scores[:, count - 1])
        yield replace(trial, stops=trial.stops + offset, starts=trial.starts + offset)


def _halve_counts(instance_count: int) -> list[int]:
    """Return `instance_count`, then its half, quarter and so on, down to `_MIN_TIGHTENED_COUNT`."""
    counts = [instance_count]
    while counts[-1] // 2 >= _MIN_TIGHTENED_COUNT:
        counts.append(counts[-1] // 2)
    return counts


def find_coarse_stops(training: TrainingData, shape: Shape) -> Ints:
    """Return the stops of the instances of `shape` at low resolution, by ascending distance."""
    profile, stride = training.compute_coarse_profile(shape)
    return _find_instances(profile, len(shape), stride) * stride + len(shape)


def build_coarse_error_profile(training: TrainingData, candidate: CandidateRule) -> ForecastErrorProfile:
    """Return the forecast errors of the consequent of `candidate` at low resolution."""
    profile, stride = training.compute_coarse_profile(candidate.consequent, include_flat=True)
    horizon = compute_horizon(training.max_lag, len(candidate.antecedent))
    return ForecastErrorProfile(profile, horizon, stride, min_lead=training.min_lead)


def iterate_trials(
    candidate: CandidateRule, training: TrainingData, measure: Measure, threshold: float | None = None
) -> Iterator[ScoredRule]:
    """Learn thresholds under `measure`, and score the firings that a monitor would give with each.

    The first trial has the best-scoring threshold, and each later one admits half as many instances.
    A given `threshold` is used unchanged, at full resolution. Too short a series gives no trial.
    """
    values, consequent = training.get_channels(candidate.consequent).T, candidate.consequent
    horizon = compute_horizon(training.max_lag, len(candidate.antecedent))
    if not (
        error_profile := ForecastErrorProfile.from_values(
            np.nan_to_num(values), ~np.isnan(values[:, 0]), consequent.values, horizon, training.min_lead
        )
    ):
        return
    scorer = _FiringScorer(training, consequent, error_profile, 256)

    def iterate_thresholds(grain: int) -> Iterator[ScoredRule]:
        antecedent = candidate.antecedent.trim_to_multiple(grain)
        profile = SlidingQuery(antecedent.values, measure, grain).compute_distances(
            training.get_channels(antecedent)
        )
        for limit in (
            _learn_thresholds(profile, len(antecedent), scorer) if threshold is None else [threshold]
        ):
            stops = find_firing_windows(profile, limit, len(antecedent), create_trigger_state(), 0) + len(
                antecedent
            )
            bits_and_score = (
                np.array(scorer.compute_cumulative_scores(stops))[:, -1] if len(stops) else np.zeros(2)
            )
            yield scorer.build_trial(
                replace(candidate, antecedent=antecedent), grain, limit, stops, bits_and_score
            )

    point_counts = _POINT_COUNTS if measure.feature == VALUES else _SLOPE_POINT_COUNTS
    grains = (
        sorted({candidate.antecedent.choose_grain(count) for count in point_counts})
        if threshold is None
        else [1]
    )
    for trials in zip_longest(*map(iterate_thresholds, grains)):
        yield max(filter(None, trials), key=lambda trial: trial.score)


def _learn_thresholds(profile: Floats, length: int, scorer: _FiringScorer) -> list[float]:
    """Return thresholds, the first halfway between the best-scoring two or more instances and the next.

    Unseen occurrences are slightly more distant than those averaged into the antecedent, so a threshold in
    a wide gap between distances is preferred, even if it admits a few false firings. Each later threshold
    keeps half as many instances.
    """
    instances = _find_instances(profile, length)
    if len(instances) < 2:
        return []
    bits, scores = scorer.compute_cumulative_scores(instances + length)
    distances = profile[instances] + 1e-6
    next_distances = np.append(distances[1:], 1.25 * distances[-1])
    objectives = scores * (1 + _GAP_BONUS * (1 - distances / next_distances)) if scores.any() else bits
    counts = _halve_counts(2 + int(np.argmax(objectives[1:])))
    return [float(distances[count - 1] + next_distances[count - 1]) / 2 for count in counts]


_LEVEL_COUNT = 16


@exact_kernel
def compute_huffman_length(counts: Ints) -> int:
    """Return the bits of a Huffman-coded text with these symbol `counts`, at 1 bit a symbol or more.

    The length is the sum of the merged weights. `counts` is overwritten.
    """
    size = bits = 0
    for count in counts:
        if count:  # Insertion sort, in descending order.
            index, size = size, size + 1
            while index and counts[index - 1] < count:
                counts[index], index = counts[index - 1], index - 1
            counts[index] = count
    if size == 1:
        return counts[0]
    while size > 1:
        merged, index, size = counts[size - 1] + counts[size - 2], size - 2, size - 1
        while index and counts[index - 1] < merged:
            counts[index], index = counts[index - 1], index - 1
        counts[index], bits = merged, bits + merged
    return bits


@exact_kernel
def _quantize_window(window: Floats, levels: Ints) -> None:
    low = high = window[0]
    for i in range(len(window)):
        low, high = window[i] if window[i] < low else low, window[i] if window[i] > high else high
    scale = _LEVEL_COUNT / (high - low) if high > low else 0.0
    for i in range(len(window)):
        # Quantised values lie on the boundaries of levels; the offset makes their level independent of scale.
        level = (window[i] - low) * scale + 1e-6
        level = level if level > 0 else 0.0  # NaN must not become an index.
        levels[i] = int(level if level < _LEVEL_COUNT else _LEVEL_COUNT - 1)


@exact_kernel
def compute_bit_savings(values: Floats, starts: Ints, consequent: Floats) -> tuple[Floats, int]:
    """Return DL(v) - DL(v | C) for the window v at each of `starts`, and DL(C), summed over channels.

    DL is the description length in bits. `values` is (channel_count, sample_count), and `consequent`, C,
    is (channel_count, length).
    """
    length = consequent.shape[1]
    savings, consequent_bits = np.zeros(len(starts)), 0
    consequent_levels, levels = np.empty(length, np.int64), np.empty(length, np.int64)
    level_counts, residual_counts = np.zeros(_LEVEL_COUNT, np.int64), np.zeros(2 * _LEVEL_COUNT, np.int64)
    for c in range(len(values)):
        _quantize_window(consequent[c], consequent_levels)
        level_counts[:] = 0
        for level in consequent_levels:
            level_counts[level] += 1
        consequent_bits += compute_huffman_length(level_counts)
        for k in range(len(starts)):
            _quantize_window(values[c, starts[k] : starts[k] + length], levels)
            level_counts[:], residual_counts[:] = 0, 0
            for i in range(length):
                level_counts[levels[i]] += 1
                residual_counts[levels[i] - consequent_levels[i] + _LEVEL_COUNT] += 1
            savings[k] += compute_huffman_length(level_counts) - compute_huffman_length(residual_counts)
    return savings, consequent_bits
