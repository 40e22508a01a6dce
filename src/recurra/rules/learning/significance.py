"""Test a rule against random firings, and against a surrogate series with the same spectrum."""

from collections.abc import Iterable

import numpy as np

from recurra.arrays import Floats
from recurra.kernels.intervals import find_true_runs, select_disjoint
from recurra.rules.learning.scoring import ScoredRule, build_coarse_error_profile, find_coarse_stops
from recurra.rules.learning.training import TrainingData
from recurra.rules.rule import compute_horizon

_SIGNIFICANCE_LEVEL = 0.01
"""The family-wise error rate over all candidates."""
_MAX_Q = 0.85
"""The minimum effect size: with thousands of firings, a negligible advantage is significant."""
_MAX_Q_UPPER_BOUND = 0.9
"""Q may exceed `_MAX_Q` if its upper confidence bound is below this. Otherwise a rule whose true Q is near
`_MAX_Q` would pass on a small sample, by sampling error, and fail on a large one."""
_SURROGATE_SIGNIFICANCE_LEVEL = 1e-5
"""Far below `_SIGNIFICANCE_LEVEL`, since the threshold is fitted to the data and not to the surrogate."""


def compute_p_value(errors: Floats, null_errors: Floats) -> tuple[float, float]:
    """Return the p-value of `errors`, and the error that best separates them from the sorted `null_errors`.

    This is the Berk-Jones test: the minimum over k of the probability that the k-th smallest of as many
    random errors is at most the k-th smallest of `errors`, with a Bonferroni correction.
    """
    from scipy.special import betainc

    errors, ranks = np.sort(errors), np.arange(1, len(errors) + 1)
    fractions = (np.searchsorted(null_errors, errors * (1 + 1e-9) + 1e-6, side="right") + 1) / (
        len(null_errors) + 1
    )
    tail_probabilities = betainc(ranks, len(errors) - ranks + 1, fractions)
    return min(1.0, float(tail_probabilities.min()) * len(errors)), float(
        errors[np.argmax(ranks / len(errors) - fractions)]
    )


def estimate_tolerance(trial: ScoredRule) -> float:
    """Return the maximum error of a hit: at least halfway from the hits' median error to the null median."""
    if not len(trial.errors):
        return float(np.median(trial.null_errors)) / 2
    cutoff = compute_p_value(trial.errors, trial.null_errors)[1]
    return max(
        cutoff, float(np.median(trial.errors[trial.errors <= cutoff]) + np.median(trial.null_errors)) / 2
    )


def _select_independent_errors(trial: ScoredRule, max_lag: int) -> Floats:
    """Return the errors of the firings that did not select the consequent, and have disjoint horizons."""
    length, training_stops = len(trial.candidate.antecedent), trial.candidate.training_stops
    horizon = compute_horizon(max_lag, length)
    unseen = np.flatnonzero((np.abs(trial.stops[:, None] - training_stops) > max(length, horizon)).all(1))
    unseen = unseen[np.argsort(trial.stops[unseen])]
    return trial.errors[select_disjoint(trial.stops, trial.stops + horizon + 1, unseen, len(unseen), 0.0)]


def _is_significant(trial: ScoredRule, training: TrainingData, candidate_count: int) -> bool:
    """Return whether `trial`, one of `candidate_count`, saves bits and has significantly low errors."""
    errors = _select_independent_errors(trial, training.max_lag)
    if trial.bits <= 0 or len(errors) < 2:
        return False
    upper_bound = errors.mean() + 2 * errors.std() / np.sqrt(len(errors))
    null_error = trial.null_errors.mean()
    if errors.mean() > _MAX_Q * null_error and upper_bound > _MAX_Q_UPPER_BOUND * null_error:
        return False
    return compute_p_value(errors, trial.null_errors)[0] * candidate_count <= _SIGNIFICANCE_LEVEL


def select_significant(
    trials: Iterable[ScoredRule], training: TrainingData, candidate_count: int
) -> ScoredRule | None:
    """Return the first of one candidate's `trials`, at ever tighter thresholds, that beats chance.

    The score grows with the number of firings, so in a long series its optimum admits loose instances that
    push Q over `_MAX_Q`, although the nearer ones still make a rule. The k-th threshold is tested at
    1/k⁴ of the significance level (weighted Bonferroni), which adds under a tenth to the false alarm rate.
    """
    for rank, trial in enumerate(trials, 1):
        if _is_significant(trial, training, candidate_count * rank**4):
            return trial
    return None


def is_better_than_surrogate(trial: ScoredRule, surrogate_data: TrainingData) -> bool:
    """Return whether a screened `trial` has lower errors than on a surrogate of its screening interval.

    In autocorrelated noise, the first half of a shape does predict the second.
    """
    candidate = trial.candidate
    stops = find_coarse_stops(surrogate_data, candidate.antecedent)[: max(len(trial.stops), 20)]
    errors = build_coarse_error_profile(surrogate_data, candidate).find_matches(stops)[1]
    observed_errors, errors = (
        _select_independent_errors(trial, surrogate_data.max_lag),
        errors[np.isfinite(errors)],
    )
    if not len(errors):
        return False
    return bool(
        observed_errors.mean() <= _MAX_Q * errors.mean()
        and compute_p_value(observed_errors, np.sort(errors))[0] <= _SURROGATE_SIGNIFICANCE_LEVEL
    )


def generate_surrogate(training: TrainingData) -> TrainingData:
    """Return a phase-randomised surrogate of `training`. All channels get the same phase shifts."""
    sample_count = len(training)
    fft_size = 1 << (sample_count - 1).bit_length()
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(fft_size // 2 + 1))
    noise = np.empty(training.channel_values.shape)
    for out, values in zip(noise, training.channel_values, strict=True):
        difference_order = 0
        while difference_order < 2 and _is_nonstationary(values):  # A spectrum assumes stationarity.
            values, difference_order = np.diff(values, prepend=np.nan), difference_order + 1
        out[:] = np.fft.irfft(np.fft.rfft(_taper_segments(values), fft_size) * phases, fft_size)[
            :sample_count
        ]
        for _ in range(difference_order):
            out[:] = np.cumsum(out)
    return TrainingData(noise, training.max_lag, training.min_lead)


def _is_nonstationary(values: Floats) -> bool:
    """Return whether differences at a lag of 1/32 of the length have a lower variance than `values`."""
    valid_values = values[~np.isnan(values)]
    lag = 1 + len(valid_values) // 32
    return len(valid_values) > 32 and bool(
        np.var(valid_values[lag:] - valid_values[:-lag]) < np.var(valid_values)
    )


def _taper_segments(values: Floats) -> Floats:
    """Centre and taper each gap-free segment, since a jump at its edge would add high frequencies."""
    tapered = np.zeros(len(values))
    for start, stop in find_true_runs(~np.isnan(values)):
        segment, fractions = values[start:stop], np.linspace(0, 1, stop - start)
        taper = np.sin(np.pi / 2 * np.minimum(1, 8 * np.minimum(fractions, 1 - fractions))) ** 4
        tapered[start:stop] = (segment - segment.mean()) * taper
    return tapered
