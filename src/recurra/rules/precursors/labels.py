"""A series labelled with the events of a target, and the count of a rule's hits and misses in it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.distances.tiles import compute_block_means
from recurra.kernels.intervals import find_true_runs
from recurra.rules.learning.training import TrainingData
from recurra.rules.outcomes import compute_skill
from recurra.rules.trigger import find_firing_windows
from recurra.runtime.jit import exact_kernel

THRESHOLD_FACTORS = 1.08 ** np.arange(-10, 20)
"""The thresholds that are tried, as multiples of the distance of a typical example."""

_SMOOTHING_WIDTH = 3.0
"""The decay length, in thresholds, of the mean that favours a threshold with a margin on both sides."""
_SMOOTHING_WEIGHT = 0.8


class Outcomes(NamedTuple):
    """Weighted counts. Each is (threshold_count,)."""

    firings: Floats
    """The firings whose outcome is known."""
    hits: Floats
    warned: Floats
    """The events that a firing warned of."""
    isolated_warned: Floats
    """Those of them that share no firing with the event before."""
    covered: Floats
    """The samples at which an event would have been warned of."""


class Totals(NamedTuple):
    """The weighted denominators of `Outcomes`."""

    events: float
    isolated_events: float
    samples: float
    known_positions: float
    hit_positions: float

    @property
    def chance_rate(self) -> float:
        return self.hit_positions / max(self.known_positions, 1e-9)


def compute_objectives(outcomes: Outcomes, totals: Totals, example_count: int) -> Floats:
    """Return the skill score at each of `THRESHOLD_FACTORS`, blended with that at its neighbours.

    Each of n examples is n/(n - 1) times as far from the mean of the others as from the antecedent, so
    hits are read at a threshold that is lower by that factor: a leave-one-out estimate.
    """
    lowered_factors = THRESHOLD_FACTORS * (example_count - 1) / example_count
    hits, warned = (
        np.interp(lowered_factors, THRESHOLD_FACTORS, each) for each in (outcomes.hits, outcomes.warned)
    )
    precisions = hits / np.maximum(hits + outcomes.firings - outcomes.hits, 1e-9)
    skills = compute_skill(precisions, warned / max(totals.events, 1e-9), totals.chance_rate)
    indices = np.arange(len(skills))
    weights = np.exp(-np.abs(indices[:, None] - indices) / _SMOOTHING_WIDTH)
    smoothed = (weights * skills).sum(1) / weights.sum(1).max()
    return skills + _SMOOTHING_WEIGHT * (smoothed - skills)


@dataclass(frozen=True, eq=False)
class LabelledData:
    """Samples with their labels and weights. The last sample is a gap."""

    training: TrainingData
    onsets: Ints
    """The ascending samples at which events start."""
    labels: Floats
    """(sample_count,) 1 if a firing before this sample is a hit, 0 if it is a false alarm, else NaN."""
    weights: Floats
    """(sample_count,) the number of samples of the log that each stands for; 0 if it is only context."""
    _downsampled: dict[int, Floats] = field(default_factory=dict)

    @cached_property
    def segments(self) -> Ints:
        return find_true_runs(~np.isnan(self.training.channel_values[0]))

    @cached_property
    def counted_onsets(self) -> Ints:
        return self.onsets[self.weights[self.onsets] > 0]

    @cached_property
    def deviations(self) -> Floats:
        """(channel_count,) the standard deviation of each channel."""
        return np.nanstd(self.training.channel_values, axis=1)

    @cached_property
    def totals(self) -> Totals:
        weights, event_weights = self.weights, self.weights[self.onsets]
        sums = (
            event_weights,
            event_weights[self._is_isolated],
            weights,
            weights[self.labels >= 0],
            weights[self.labels > 0],
        )
        return Totals(*(float(each.sum()) for each in sums))

    def select_samples(self, mask: Mask) -> LabelledData:
        """Return a copy in which only the samples in `mask` count. The others remain as context."""
        return replace(self, weights=self.weights * mask)

    def get_downsampled(self, columns: tuple[int, ...], factor: int) -> Floats:
        """Return the C-contiguous means of blocks of `factor` samples in `columns`."""
        if factor not in self._downsampled:
            values = self.training.channel_values
            self._downsampled[factor] = values if factor == 1 else compute_block_means(values, factor, factor)
        return self._downsampled[factor][list(columns)]

    def count_outcomes(
        self, profile: Floats, length: int, stride: int, thresholds: Floats, delay: int = 0
    ) -> Outcomes:
        """Fire an antecedent of `length` samples at each threshold, `delay` samples after its window stops.

        `profile` has a window every `stride` samples.
        """
        min_lead, max_lag = self.training.min_lead, self.training.max_lag
        events = self.onsets, self._is_isolated, np.ascontiguousarray(self.segments[:, 1])
        samples = self.labels, self.weights, self._cumulative_weights
        return Outcomes(
            *_count_outcomes(profile, length, delay, stride, thresholds, min_lead, max_lag, *events, *samples)
        )

    @cached_property
    def _is_isolated(self) -> Mask:
        return np.diff(self.onsets, prepend=-np.inf) > self.training.max_lag - self.training.min_lead

    @cached_property
    def _cumulative_weights(self) -> Floats:
        return np.r_[0.0, self.weights.cumsum()]


@exact_kernel
def _count_outcomes(
    profile: Floats,
    length: int,
    delay: int,
    stride: int,
    thresholds: Floats,
    min_lead: int,
    max_lag: int,
    onsets: Ints,
    is_isolated: Mask,
    segment_stops: Ints,
    labels: Floats,
    weights: Floats,
    cumulative_weights: Floats,
) -> Floats:
    """Return the (5, threshold_count) fields of `Outcomes`."""
    counts = np.zeros((5, len(thresholds)))
    refractory_length = -(-max(length, max_lag - min_lead) // stride)
    for k in range(len(thresholds)):
        segment = event = covered_stop = 0
        for window in find_firing_windows(profile, thresholds[k], refractory_length, np.array([0, -1]), 0):
            stop = min(max(window * stride + length + delay, 0), segment_stops[-1])
            if labels[stop] >= 0:
                counts[0, k] += weights[stop]
                counts[1, k] += weights[stop] * labels[stop]
            while segment_stops[segment] < stop:
                segment += 1
            first, last = max(stop + min_lead, covered_stop), min(stop + max_lag + 1, segment_stops[segment])
            if first >= last:
                continue
            counts[4, k] += cumulative_weights[last] - cumulative_weights[first]
            covered_stop = last
            while event < len(onsets) and onsets[event] < last:
                if onsets[event] >= first:
                    counts[2, k] += weights[onsets[event]]
                    counts[3, k] += weights[onsets[event]] * is_isolated[event]
                event += 1
    return counts
