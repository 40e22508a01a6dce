"""The model of healthy profiles, and its p-values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from recurra.outliers.model import fit_model
from recurra.outliers.profiles import POINT_COUNT, Profiles, compute_feature_matrix, list_features
from recurra.outliers.significance import (
    compute_conformal_p_values,
    compute_p_values,
    find_outliers,
    select_discoveries,
)


def test_each_feature_is_what_its_description_says():
    random = np.random.default_rng(0)
    profiles = Profiles(random.normal(size=(3, 2, POINT_COUNT)), random.random((3, 2)), random.random((3, 6)))
    matrix = compute_feature_matrix(profiles, np.array([1.0, 2.0]))
    for value, (channel, kind, start, stop) in zip(matrix[1], list_features(2, POINT_COUNT), strict=True):
        curve = profiles.curves[1, channel]
        window = curve[round(start * POINT_COUNT) : round(stop * POINT_COUNT)].mean()
        expected = {
            "level": curve.mean(),
            "amplitude": curve.std(),
            "roughness": profiles.roughness[1, channel],
            "value": window,
            "shape": (window - curve.mean()) / (curve.std() + (channel + 1) / 10),
            "duration": profiles.durations[1, round(6 * start) : round(6 * stop)].sum(),
        }
        assert value == pytest.approx(expected[kind.removeprefix("adjusted ")])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 20), min_size=6, max_size=30), st.integers(0, 20))
def test_a_p_value_is_the_conformal_rank_within_the_healthy_range(healthy, score):
    healthy = np.sort(np.array([*healthy, 20, 20], float))
    expected = ((healthy >= score).sum() + 1) / (len(healthy) + 1)
    assert compute_conformal_p_values(np.array([score]), healthy) == pytest.approx(expected)
    as_members = compute_conformal_p_values(healthy, healthy, np.ones(len(healthy), bool))
    assert as_members == pytest.approx((healthy >= healthy[:, None]).mean(1))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(0, 0.2), max_size=20))
def test_discoveries_are_those_of_scipy(p_values):
    expected = false_discovery_control(p_values) <= 0.0517
    assert select_discoveries(np.array(p_values), 0.0517).tolist() == np.atleast_1d(expected).tolist()


@pytest.mark.parametrize("count", [10, 40, 200])
def test_p_values_of_new_healthy_profiles_are_calibrated(count):
    random, p_values = np.random.default_rng(count), []
    for _ in range(60):
        profiles = Profiles.from_curves(random.normal(size=(count + 100, 2, POINT_COUNT)).cumsum(2))
        fit = fit_model(profiles.select(slice(count)), [0])
        maxima = fit.model.score_profiles(profiles.select(slice(count, None))).maxima
        p_values.append(compute_p_values(maxima, np.sort(fit.scores.maxima, axis=0), np.zeros(100, bool)))
    assert 0.1 < np.mean(np.less_equal(p_values, 0.2)) < 0.24
    assert np.mean(np.less_equal(p_values, 0.01)) < 0.02


def test_spikes_in_one_channel_hide_no_fault_in_another():
    curves = np.random.default_rng(0).normal(size=(101, 2, POINT_COUNT))
    curves[:100:10, 0, 5] += 100
    curves[100, 1, 20] += 20
    fit = fit_model(Profiles.from_curves(curves[:100]))
    maxima = fit.model.score_profiles(Profiles.from_curves(curves[100:])).maxima
    assert compute_p_values(maxima, np.sort(fit.scores.maxima, axis=0), np.zeros(1, bool)) < 1e-4


@pytest.mark.parametrize("point_count", [1, POINT_COUNT])
def test_a_quarter_of_equal_faults_does_not_become_the_norm(point_count):
    curves = np.random.default_rng(0).normal(size=(200, point_count))
    curves[100:150] += 30
    is_outlier = find_outliers(curves, 0.01)
    assert is_outlier[100:150].all() and is_outlier.sum() <= 52


def test_equal_curves_have_no_outlier():
    assert not find_outliers(np.full((30, POINT_COUNT), 7.0), 0.05).any()
