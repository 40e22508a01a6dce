"""Recall of `match` for a user's own shape in machine data, where the null templates occur too."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import recurra
from recurra.methods.elastic.match_significance import (
    compute_kurtosis_score,
    compute_normal_scores,
    compute_sign_dependence_score,
)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (50, 200)])
def test_a_bump_above_white_noise_is_found(gain, offset):
    starts = np.arange(300, 9500, 1000)
    for rng in map(np.random.default_rng, range(5)):
        values = rng.normal(0, 0.15, 10_000)
        for start in starts:
            values[start : start + 60] += np.hanning(60)
        intervals = recurra.match(gain * values + offset, np.hanning(60)).intervals
        assert recurra.score([intervals], [np.column_stack([starts, starts + 60])]).f1 >= 0.9


def test_an_event_matches_the_other_occurrences_of_its_pattern():
    scores = []
    for seed in range(4):
        generated = recurra.generate("events", length=20_000, seed=seed)
        for expected in generated.truth:
            matches = recurra.match(generated.values, generated.values[slice(*expected[0])])
            scores.append(recurra.score([matches.intervals], [expected]).f1)
    assert np.mean(scores) >= 0.85


def test_a_near_exact_copy_in_smooth_noise_is_found():
    for rng in map(np.random.default_rng, range(10)):
        values = gaussian_filter1d(rng.normal(size=10_000), 10)
        shape = values[5000:5060] + 0.02 * values[5000:5060].std() * rng.normal(size=60)
        assert (abs(recurra.match(values, shape).intervals[:, 0] - 5000) < 20).any()


def test_an_excerpt_of_vehicle_speed_matches_its_source_and_other_trips(shared):
    log = recurra.read(shared / "data" / "vehicle.parquet", channels=["speed"], by="trip")
    trips = [recording.column("speed") for recording in log][:10]
    excerpts = [
        (index, start, trip[start : start + 150])
        for index, trip in enumerate(trips)
        for start in range(0, len(trip) - 150, 150)
        if np.ptp(trip[start : start + 150]) > 20
    ]
    other_trip_counts = []
    for index, start, excerpt in excerpts[:: len(excerpts) // 6]:
        matches = recurra.match(trips, excerpt)
        assert ((matches.recordings == index) & (abs(matches.intervals[:, 0] - start) < 40)).any()
        other_trip_counts.append(np.count_nonzero(matches.recordings != index))
    assert np.median(other_trip_counts) >= 10


def test_noise_scores_are_standardized():
    white = np.random.default_rng(0).normal(size=(200, 1024))
    walks = (white**3).cumsum(1).reshape(-1, 32, 32)
    smooth = gaussian_filter1d(white, 1).reshape(-1, 32, 32)
    for scores in (map(compute_kurtosis_score, smooth), map(compute_sign_dependence_score, walks)):
        assert np.sqrt(np.mean(np.square(list(scores)))) == pytest.approx(1, abs=0.2)
    assert compute_kurtosis_score(walks[0]) > 5
    assert compute_sign_dependence_score(smooth[0]) > 5


@pytest.mark.parametrize("compute_score", [compute_kurtosis_score, compute_sign_dependence_score])
def test_constant_windows_have_a_score_of_zero(compute_score):
    assert compute_score(np.ones((3, 32))) == 0


@pytest.mark.parametrize("kind", ["heavy-tailed", "bursty"])
def test_a_non_gaussian_walk_seldom_matches(kind):
    series = (recurra.generate(kind, length=11_000, seed=seed).values for seed in range(100, 130))
    assert np.mean([len(recurra.match(values[:10_000], values[-100:])) > 0 for values in series]) <= 0.15


def test_normal_scores_remove_the_kurtosis_of_log_normal_noise():
    series = [recurra.generate("skewed", length=10_240, seed=seed).values for seed in range(20)]
    blocks = [values.reshape(-1, 32, 8) for values in series]
    assert np.median([compute_kurtosis_score(block.mean(2)) for block in blocks]) > 5
    assert np.median([compute_kurtosis_score(compute_normal_scores(block).mean(2)) for block in blocks]) < 2
