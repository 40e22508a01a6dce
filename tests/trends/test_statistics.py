"""The statistics of a trend on plain arrays, against naive oracles and against chance."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, signal, special, stats

from recurra.trends.statistics import selection
from recurra.trends.statistics.adjustment import estimate_load_effect
from recurra.trends.statistics.detection import detect_change
from recurra.trends.statistics.models import Ramp, fit_model
from recurra.trends.statistics.noise import NoiseFamily
from recurra.trends.statistics.observations import BlockSeries, TimeBlocks
from recurra.trends.statistics.robust import HUBER_THRESHOLD, compute_group_medians, fit_huber


def build_series(values):
    indices, no_columns = np.arange(len(values)), np.empty((len(values), 0))
    blocks = TimeBlocks(indices * np.nan, indices * np.nan, indices, indices)
    return BlockSeries(indices * 1.0, values, np.ones(len(values)), blocks, 1e-9, no_columns, no_columns)


def run_test(values):
    return detect_change(build_series(values), Ramp(0, len(values) - 1))


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=6), min_size=1, max_size=5))
def test_group_medians_equal_numpy(groups):
    labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    order = np.random.default_rng(0).permutation(len(labels))
    medians = compute_group_medians(np.concatenate(groups)[order], labels[order])
    assert medians.tolist() == pytest.approx([np.median(group) for group in groups])


def test_huber_regression_minimizes_the_huber_loss():
    random = np.random.default_rng(0)
    design, weights = np.column_stack([np.ones(60), random.normal(size=60)]), random.uniform(0.3, 1, 60)
    target = design @ [3, 2] + random.standard_t(2, 60)
    fit = fit_huber(design, target, weights, min_scale=1e-9)
    expected = optimize.minimize(
        lambda c: special.huber(HUBER_THRESHOLD * fit.scale, (target - design @ c) * weights**0.5).sum(),
        [0, 0],
    )
    assert fit.coefficients == pytest.approx(expected.x, abs=0.02)


def test_under_white_noise_alone_the_slope_test_is_students():
    series = replace(build_series(np.random.default_rng(0).normal(size=30)), is_robust=False)
    white = NoiseFamily(np.eye(30)[None], np.eye(30)[None], np.zeros(1), 1e-9)
    change = fit_model(series, white, [Ramp(0, 29)], None).change
    expected = stats.linregress(series.positions / 29, series.values)
    assert (change.value, change.standard_error, change.p_value) == pytest.approx(
        (expected.slope, expected.stderr, expected.pvalue)
    )


@pytest.mark.parametrize("indices", [(0,), (5,), (0, 7), (2, 9, 20)])
def test_scores_equal_the_marginal_likelihood_by_generalized_least_squares(indices):
    series = replace(build_series(np.random.default_rng(1).normal(size=20).cumsum()), is_robust=False)
    noise = NoiseFamily.from_series(series)
    search = selection.TermSearch(series, noise, Ramp(0, 19), np.empty((20, 0)), np.empty((20, 0)))
    constant = np.ones((20, 1))
    design = np.column_stack([constant, *(search.terms[i].compute_values(series.positions) for i in indices)])
    null = alternative = 0.0
    for covariance, log_weight in zip(noise.covariances, noise.log_weights, strict=True):
        precision = np.linalg.inv(covariance)
        residuals = [
            series.values - x @ np.linalg.solve(x.T @ precision @ x, x.T @ precision @ series.values)
            for x in (constant, design)
        ]
        null_squares, squares = (each @ precision @ each for each in residuals)
        weight = np.exp(log_weight) / np.sqrt(precision.sum())
        null += weight * null_squares**-9.5
        for g, log_prior in zip(selection._G_VALUES, selection._LOG_G_PRIORS, strict=True):
            shrunk_squares = (null_squares + g * squares) / (1 + g)
            alternative += weight * np.exp(log_prior) * (1 + g) ** (-len(indices) / 2) * shrunk_squares**-9.5
    expected = np.log(alternative / null) + search.log_priors[list(indices)].sum()
    assert search.score_terms(indices) == pytest.approx(expected, abs=1e-6)


NOISES = {
    "normal": lambda random: random.normal(size=24),
    "heavy tails": lambda random: random.standard_t(2, 24),
    "skewed": lambda random: random.lognormal(size=24),
    "uneven": lambda random: random.normal(size=24) * np.linspace(0.3, 3, 24),
    "autoregressive": lambda random: signal.lfilter([1], [1, -0.8], random.normal(size=80))[-24:],
}


@pytest.mark.parametrize("noise", NOISES)
def test_p_values_keep_their_level(noise):
    random = np.random.default_rng(0)
    assert np.mean([run_test(NOISES[noise](random)).p_value < 0.05 for _ in range(200)]) <= 0.08


@pytest.mark.parametrize("count", [12, 24, 48])
def test_a_random_walk_is_no_change(count):
    random = np.random.default_rng(0)
    assert np.mean([run_test(random.normal(size=count).cumsum()).p_value < 0.04 for _ in range(200)]) <= 0.1


def count_rejections(days, draw_values, trial_count=50):
    """Count the p-values below 0.05 for a block on each of `days`, which count from 1 January 2025."""
    rejection_count = 0
    for seed in range(trial_count):
        series = build_series(draw_values(np.random.default_rng(seed)))
        series = replace(series, positions=days * 1.0, blocks=replace(series.blocks, times=20089.5 + days))
        rejection_count += detect_change(series, Ramp(days[0], days[-1])).p_value < 0.05
    return rejection_count


@pytest.mark.parametrize(
    ("first_days", "day_offsets"),
    [
        pytest.param(7 * np.arange(3), np.arange(7), id="three weeks"),
        pytest.param(7 * np.arange(8), np.arange(7), id="eight weeks"),
        pytest.param(5 + 7 * np.arange(6), np.arange(5), id="working weeks"),
        pytest.param(23 * np.arange(5), np.arange(10), id="campaigns"),
    ],
)
def test_periods_with_an_offset_each_keep_the_level(first_days, day_offsets):
    def draw_values(random):
        return (random.normal(size=(len(first_days), 1)) + random.normal(0, 0.1, days.shape)).ravel()

    days = first_days[:, None] + day_offsets
    assert count_rejections(days.ravel(), draw_values) <= 6


@pytest.mark.parametrize(("day_count", "step_day"), [(14, 7), (28, 10), (56, 28)])
def test_a_step_is_told_from_weekly_offsets(day_count, step_day):
    days = np.arange(day_count)
    assert count_rejections(days, lambda random: 8 * (days >= step_day) + random.normal(size=day_count)) >= 45


@pytest.mark.parametrize("seed", range(5))
def test_steps_that_mask_each_other_are_all_found(seed):
    levels = np.repeat([0, 10, 0, 12, 3], 10)
    test = run_test(levels + np.random.default_rng(seed).normal(size=50))
    steps = test.fit_best_model().steps
    assert test.p_value < 0.01
    assert [step.stop for step, _ in steps] == [10, 20, 30, 40]
    assert [size for _, size in steps] == pytest.approx([10, -10, 12, -9], abs=1.5)


def test_the_load_effect_is_recovered_beside_a_drift():
    random, positions = np.random.default_rng(0), np.arange(400.0)
    load = positions / positions.std() + random.normal(size=400)
    values = 3 * load + 0.01 * positions + random.normal(0, 0.1, 400)
    effects, _ = estimate_load_effect(positions, values, load[:, None], 1e-9)
    assert stats.linregress(positions, values - effects).slope == pytest.approx(0.01, rel=0.02)


def test_a_load_that_the_fault_moves_explains_nothing_away():
    random, is_faulty = np.random.default_rng(0), np.arange(400) >= 200
    fluctuation = random.normal(0, 0.1, 400)
    load, values = (
        100 + 2 * is_faulty + fluctuation,
        20 + 28 * is_faulty + 3 * fluctuation + random.normal(size=400),
    )
    effects, _ = estimate_load_effect(np.arange(400.0), values, load[:, None], 1e-9)
    assert abs(effects[is_faulty].mean() - effects[~is_faulty].mean()) < 0.1
