"""Decide which candidate matches of one template are unlikely under the null hypothesis.

The null templates are the template negated, and negated and reversed. Noise matches them as often as it
matches the template, so their best matches calibrate both criteria: code length gain and correlation.

That calibration is valid only for noise. A machine also produces the null templates: a stop is a negated
launch. So it does not apply to events, which are the high-amplitude windows of a channel that is neither a
linear Gaussian process, possibly under a monotone map, nor a random walk.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recurra.arrays import Floats, Mask
from recurra.methods.elastic.attributes import AMPLITUDE, LEVEL
from recurra.methods.elastic.candidates import Alignments, ShapeModel, ShapeScorer
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.warping import read_spans

DECISIVE_MARGIN = PARAMETERS.match_gain_margin + PARAMETERS.max_match_gain_bias
"""A gain that exceeds the position cost by this many nats is significant in any series."""
_NULL_SAMPLE_SIZE = 4
"""The number of best null matches that are averaged."""
_UNRELATED_ERROR = 0.5
"""The error assumed for windows that the search did not align."""
_MAX_WINDOW_COUNT = 1024
"""The maximum number of windows from which a statistic of the series is estimated."""
_BINS_PER_WINDOW = 32
_MAX_SAMPLES_PER_BIN = 16
_BINS_PER_TEMPLATE = (32, 16, 8, 4)
"""The time scales at which a channel is tested against noise."""
_AUTOREGRESSION_ORDER = 4


class MatchSignificanceTest:
    """Significance of the candidate matches of `model`. The null templates are searched only if needed.

    `min_correlation` is the lowest correlation at which the caller accepts a match regardless of its gain.
    """

    def __init__(self, scorer: ShapeScorer, model: ShapeModel, min_correlation: float) -> None:
        self._scorer, self._model, self._min_correlation = scorer, model, min_correlation
        self._position_cost = scorer.compute_position_cost(model.length, model.bins, 1)

    def select_by_gain(self, alignments: Alignments, min_gain: float) -> Mask:
        """Return whether each gain, in descending order, is significant and above `min_gain` nats.

        This is a step-up procedure: the threshold falls with the rank.
        """
        excess = alignments.gains - self._position_cost
        is_plausible = (alignments.correlations > PARAMETERS.min_marginal_correlation) | (
            excess > DECISIVE_MARGIN
        )
        is_eligible = is_plausible & (alignments.gains > min_gain)
        ranks = is_eligible.cumsum().clip(1)
        # Rank 1 may be the samples that the template was cut from, so it does not lower the margin of rank 2.
        thresholds = PARAMETERS.match_gain_margin / np.maximum(ranks - 1, 1) - np.log(ranks)

        def count_matches(bias: float) -> int:
            return int(ranks[is_eligible & (excess > thresholds + bias)].max(initial=0))

        match_count = count_matches(0.0)
        if match_count != count_matches(PARAMETERS.max_match_gain_bias):
            match_count = count_matches(self._estimate_gain_bias())
        # An event needs no margin above its position cost.
        is_event = is_eligible & self._select_events(alignments)
        event_ranks = is_event.cumsum().clip(1)
        event_count = event_ranks[is_event & (excess > -np.log(event_ranks))].max(initial=0)
        return (is_eligible & (ranks <= match_count)) | (is_event & (event_ranks <= event_count))

    def select_by_correlation(self, alignments: Alignments) -> Mask:
        """Return whether each window is an event, a near-exact copy, or closer than the null matches."""
        is_match = self._select_events(alignments) | self._select_copies(alignments)
        if is_match.all():
            return is_match
        null_errors = [
            drop_true_occurrences(
                1 - self._select_disjoint(null_alignments, null_alignments.correlations),
                1 - self._min_correlation,
            )
            for null_alignments in self._null_alignments
        ]
        lowest_errors = np.sort(np.concatenate(null_errors))[:_NULL_SAMPLE_SIZE]
        null_error = np.exp(np.log(lowest_errors.clip(1e-6)).mean())
        return is_match | (1 - alignments.correlations < PARAMETERS.max_null_error_ratio * null_error)

    def _select_copies(self, alignments: Alignments) -> Mask:
        """Return whether each window nearly equals the template in shape, level and amplitude."""
        windows, priors = self._read_windows(alignments.maps, self._model.bins), self._model.priors
        amplitudes = np.exp(priors[:, AMPLITUDE, 0])
        errors = (windows.mean(2) - priors[:, LEVEL, 0]) ** 2 + (windows.std(2) - amplitudes) ** 2
        relative_errors = errors.sum(1) / (amplitudes**2).sum().clip(1e-200)
        return relative_errors + 2 * (1 - alignments.correlations) < PARAMETERS.max_copy_distance**2

    def _select_events(self, alignments: Alignments) -> Mask:
        """Return whether each window has a high amplitude in a channel that is not noise."""
        amplitudes = self._read_windows(alignments.maps, self._model.bins).std(2)
        return (amplitudes > self._min_event_amplitudes).any(1)

    @cached_property
    def _min_event_amplitudes(self) -> Floats:
        """(channel_count,) amplitudes above which a window is an event; infinite in a channel of noise."""
        spans = self._sample_spans(self._model.length)
        if not len(spans):
            return np.full(len(self._model.channels), np.inf)
        rms_amplitudes = np.sqrt(self._read_windows(spans, self._model.bins).var(2).mean(0))
        amplitudes = np.minimum(rms_amplitudes, np.exp(self._model.priors[:, AMPLITUDE, 0]))
        return np.where(
            self._detect_structured_channels(), PARAMETERS.min_event_amplitude_ratio * amplitudes, np.inf
        )

    def _detect_structured_channels(self) -> Mask:
        """Return whether each channel rejects both noise models, each at one time scale or more."""
        sums, channels = self._scorer.signal.sums, self._model.channels
        is_non_gaussian, has_dependent_steps = np.zeros((2, len(channels)), bool)
        for width in {max(1, int(self._model.length / bins)) for bins in _BINS_PER_TEMPLATE}:
            starts = self._sample_spans(width * _BINS_PER_WINDOW)[:, :1].astype(np.int64)
            if not len(starts):
                continue
            offsets = np.arange(0, width, 1 + (width - 1) // _MAX_SAMPLES_PER_BIN)
            indices = (starts + width * np.arange(_BINS_PER_WINDOW))[..., None] + offsets
            for index, channel in enumerate(channels):
                samples = sums[channel, indices + 1] - sums[channel, indices]
                is_non_gaussian[index] = is_non_gaussian[index] or (
                    compute_kurtosis_score(samples.mean(2)) > PARAMETERS.min_kurtosis_score
                    and compute_kurtosis_score(compute_normal_scores(samples).mean(2))
                    > PARAMETERS.min_kurtosis_score
                )
                # Single samples, because averaging correlates the steps of a random walk.
                dependence_score = compute_sign_dependence_score(samples[..., 0])
                has_dependent_steps[index] |= dependence_score > PARAMETERS.min_sign_dependence_score
        return is_non_gaussian & has_dependent_steps

    def _sample_spans(self, length: float) -> Floats:
        """Return (k, 2) evenly spaced, disjoint intervals of `length` samples, each inside one run."""
        runs = self._scorer.signal.runs
        offsets = np.append(0, ((runs[:, 1] - runs[:, 0]) // length).cumsum())
        indices = np.arange(0, offsets[-1], 1 + offsets[-1] // _MAX_WINDOW_COUNT)
        run_indices = offsets.searchsorted(indices, "right") - 1
        starts = runs[run_indices, 0] + (indices - offsets[run_indices]) * length
        return np.column_stack([starts, starts + length]).astype(float)

    def _read_windows(self, maps: Floats, bins: int) -> Floats:
        """Return (len(maps), channel_count, bins) bin means between the ends of each map, without warping."""
        signal, channels = self._scorer.signal, self._model.channels
        windows = np.empty((len(maps), len(channels), bins))
        spans = np.column_stack([maps[:, 0], maps[:, -1]]).clip(0, len(signal))
        read_spans(signal.sums, channels, spans, windows)
        return windows

    def _estimate_gain_bias(self) -> float:
        """Return the nats by which the gains of noise are overstated in this series."""
        null_gains = [
            self._select_disjoint(alignments, alignments.gains) for alignments in self._null_alignments
        ]
        highest_gains = np.sort(np.concatenate([*null_gains, np.zeros(_NULL_SAMPLE_SIZE)]))[
            -_NULL_SAMPLE_SIZE:
        ]
        bias = highest_gains.mean() - (self._position_cost - PARAMETERS.chance_gain_deficit)
        return float(np.clip(bias, 0, PARAMETERS.max_match_gain_bias))

    def _select_disjoint(self, alignments: Alignments, scores: Floats) -> Floats:
        """Return the positive `scores` of the matches in `alignments` that overlap no better match."""
        return scores[self._scorer.select_disjoint(alignments.maps, self._model.channels, scores, 0.0)]

    @cached_property
    def _null_alignments(self) -> list[Alignments]:
        return [
            self._scorer.search_with_restarts(
                null_model, self._position_cost / 2, min_correlation=self._min_correlation
            )
            for null_model in _generate_null_templates(self._model)
        ]


def _generate_null_templates(model: ShapeModel) -> Iterator[ShapeModel]:
    for template in (-model.template, -model.template[:, ::-1]):
        yield replace(model, template=np.ascontiguousarray(template))


def compute_normal_scores(samples: Floats) -> Floats:
    """Map `samples` monotonically to a standard normal distribution, which removes their skewness."""
    from scipy.special import ndtri

    reference = np.sort(samples.ravel()[:: 1 + samples.size // 4096])
    # The mean of the left and the right rank, with one search: they differ only at a reference value.
    left = reference.searchsorted(samples)
    nearest = left.clip(max=len(reference) - 1)
    right = np.where(reference[nearest] == samples, reference.searchsorted(reference, "right")[nearest], left)
    scores = ndtri((np.arange(2 * len(reference) + 1) / 2 + 0.5) / (len(reference) + 1))
    # The dither masks the steps of the empirical map, which would dominate the residuals of smooth noise.
    dither = np.random.default_rng(0).normal(0, 0.1, samples.shape)
    return scores[left + right] + dither


def compute_kurtosis_score(windows: Floats) -> float:
    """Return the z-score of the excess kurtosis of the autoregression residuals of (k, length) `windows`.

    It is about standard normal for a linear Gaussian process of any spectrum.
    """
    lagged = sliding_window_view(windows, _AUTOREGRESSION_ORDER + 1, axis=1).reshape(
        -1, _AUTOREGRESSION_ORDER + 1
    )
    lagged = lagged - lagged.mean(0)
    predictors, targets = lagged[:, :-1], lagged[:, -1]
    squares = (targets - predictors @ np.linalg.lstsq(predictors, targets)[0]) ** 2
    if not squares.any():
        return 0.0
    return float((np.mean((squares / squares.mean()) ** 2) - 3) * np.sqrt(len(squares) / 24))


def compute_sign_dependence_score(windows: Floats) -> float:
    """Return the absolute z-score of the correlation between the signs of consecutive nonzero steps.

    For (k, length) `windows` of a random walk it is about half-normal, whatever the sizes of the steps.
    """
    steps = np.diff(windows)
    signs = np.sign(steps[steps != 0])
    if len(signs) < 2 or not signs.var():
        return 0.0
    signs -= signs.mean()
    return float(abs(np.mean(signs[1:] * signs[:-1])) / signs.var() * np.sqrt(len(signs)))


def drop_true_occurrences(errors: Floats, max_error: float) -> Floats:
    """Return a null template's `errors` in ascending order, without the leading ones that are not noise.

    A null template can really occur: a negated sine is a shifted sine. The errors of noise form a continuum,
    whereas those of true occurrences are below `max_error` and separated from the rest by a gap.
    """
    errors = np.append(np.sort(errors), _UNRELATED_ERROR)
    indices = np.arange(len(errors))
    # Skipping one error in five lets a few partial occurrences lie inside the gap.
    next_indices = np.minimum(indices + 1 + indices // 5, len(errors) - 1)
    precedes_gap = (errors < max_error) & (errors < PARAMETERS.max_null_error_ratio * errors[next_indices])
    return errors[next_indices[precedes_gap].max(initial=0) :]
