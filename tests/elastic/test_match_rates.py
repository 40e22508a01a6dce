"""False positive rates and recall of `match`, each measured over many seeds."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import recurra
from recurra.methods.elastic.match_significance import drop_true_occurrences

SEEDS = range(20)
PHASE = np.linspace(0, 1, 100)
SIMPLE_SHAPES = {"bump": np.exp(-30 * (PHASE - 0.5) ** 2), "pulse": 1.0 * (abs(PHASE - 0.5) < 0.25)}


def generate_noise(rng, kind, length, channel_count=1):
    white = rng.normal(size=(length + 200, channel_count))
    if kind == "walk":
        return white.cumsum(0)[:length]
    return gaussian_filter1d(white, {"correlated": 3, "smooth": 10}[kind], axis=0)[100:-100]


def generate_shape(rng):
    """Return a random walk of 150 samples and unit deviation that starts and ends near 0."""
    steps = rng.normal(size=150)
    shape = (steps - steps.mean()).cumsum()
    return shape / shape.std()


def warp_shape(rng, shape):
    phase = np.linspace(0, 1, int(len(shape) * rng.uniform(0.8, 1.25)))
    phase += rng.uniform(-0.05, 0.05) * np.sin(np.pi * phase)
    return np.interp(phase * (len(shape) - 1), np.arange(len(shape)), shape)


def contains_start(matches, start):
    return bool((abs(matches.intervals[:, 0] - start) < 40).any())


@pytest.mark.parametrize(
    ("kind", "shape_length", "series_length", "channel_count"),
    [
        ("walk", 100, 20_000, 1),
        ("walk", 30, 20_000, 1),
        ("walk", 400, 20_000, 1),
        ("walk", 100, 1000, 1),
        ("walk", 100, 10_000, 3),
        ("correlated", 100, 10_000, 1),
        ("smooth", 100, 10_000, 1),
        ("smooth", 100, 10_000, 3),
    ],
)
def test_independent_noise_matches_in_at_most_one_series_of_twenty(
    kind, shape_length, series_length, channel_count
):
    has_match = []
    for rng in map(np.random.default_rng, range(1000, 1060)):
        shape = generate_noise(rng, kind, shape_length, channel_count)
        has_match.append(
            len(recurra.match(generate_noise(rng, kind, series_length, channel_count), shape)) > 0
        )
    assert np.mean(has_match) <= 0.05


@pytest.mark.parametrize("kind", ["walk", "smooth"])
def test_a_shape_cut_from_noise_matches_only_itself(kind):
    match_counts = []
    for rng in map(np.random.default_rng, range(40)):
        values = generate_noise(rng, kind, 10_000)
        matches = recurra.match(values, values[5000:5100])
        assert contains_start(matches, 5000)
        match_counts.append(len(matches))
    assert np.mean(np.array(match_counts) > 1) <= 0.05


@pytest.mark.parametrize(("noise_level", "min_recall"), [(0.1, 0.95), (0.25, 0.65)])
def test_warped_noisy_copies_in_a_walk_are_found(noise_level, min_recall):
    starts, is_found, match_count = (2000, 9000, 16_000), [], 0
    for rng in map(np.random.default_rng, SEEDS):
        shape, values = rng.normal(size=100).cumsum(), rng.normal(size=20_000).cumsum()
        for start in starts:
            copy = warp_shape(rng, shape) - shape[0] + values[start]
            stop = start + len(copy)
            values[stop:] += copy[-1] - values[stop]
            values[start:stop] = copy + noise_level * shape.std() * rng.normal(size=len(copy))
        matches = recurra.match(values, shape)
        is_found += [contains_start(matches, start) for start in starts]
        match_count += len(matches)
    assert np.mean(is_found) >= min_recall
    assert sum(is_found) >= 0.9 * match_count


@pytest.mark.parametrize("name", SIMPLE_SHAPES)
def test_a_simple_shape_is_found_although_its_negation_occurs_too(name):
    shape, scores = SIMPLE_SHAPES[name], []
    starts = np.arange(200, 5000, 800)
    for rng in map(np.random.default_rng, SEEDS):
        values = 0.03 * rng.normal(size=5400)
        for start in starts:
            values[start : start + 100] += shape
            values[start + 400 : start + 500] -= shape
        intervals = recurra.match(values, shape).intervals
        scores.append(recurra.score([intervals], [np.column_stack([starts, starts + 100])]).f1)
    assert np.mean(scores) >= 0.95


def test_only_errors_before_a_gap_are_dropped():
    continuum = np.linspace(0.02, 0.3, 30)
    assert drop_true_occurrences(continuum, 0.05)[:-1].tolist() == continuum.tolist()
    assert drop_true_occurrences(np.append(continuum, [0.001, 0.002]), 0.05)[0] == 0.02


@pytest.mark.parametrize("background", ["idle", "walk"])
@pytest.mark.parametrize("amplitude", [0.01, 0.001])
@pytest.mark.parametrize(("relative_noise", "expected_recall"), [(0.05, 1), (10, 0)])
def test_a_faint_copy_is_found_only_above_its_local_noise(
    background, amplitude, relative_noise, expected_recall
):
    is_found, is_full_copy_found, false_match_count = [], [], 0
    for rng in map(np.random.default_rng, SEEDS):
        shape = generate_shape(rng)
        values = 0.25 * rng.normal(size=6000).cumsum() if background == "walk" else np.zeros(6000)
        values[3000:4000] = values[3000]
        values[3400:3550] += amplitude * shape
        values += amplitude * relative_noise * rng.normal(size=6000)
        for start in (500, 1500, 5000):
            values[start : start + 150] = values[start] + shape + 0.05 * rng.normal(size=150)
        matches = recurra.match(values, shape)
        is_full_copy_found += [contains_start(matches, start) for start in (500, 1500, 5000)]
        is_found.append(contains_start(matches, 3400))
        false_match_count += len(matches) - sum(is_full_copy_found[-3:]) - is_found[-1]
    assert np.mean(is_found) == pytest.approx(expected_recall, abs=0.051)
    assert np.mean(is_full_copy_found) >= 0.95
    assert false_match_count <= 1


def test_a_faint_copy_of_a_discovered_pattern_is_found():
    is_found, starts = [], range(200, 2200, 400)
    for rng in map(np.random.default_rng, range(8)):
        shape, noise = generate_shape(rng), 0.05 * rng.normal(size=(2, 2200))
        for start in starts:
            noise[:, start : start + 150] += shape
        training_values, values = noise
        values[900:1300] *= 0.01
        pattern = recurra.discover(training_values)[0]
        intervals = recurra.match(values, pattern).intervals
        is_found.append(len(intervals) == 5 and (abs(intervals.mean(1) - 1075) < 75).any())
    assert np.mean(is_found) >= 0.85


@pytest.mark.parametrize("idle_kind", ["constant", "white", "drift", "quantised", "decay"])
def test_idle_intervals_do_not_match(idle_kind):
    has_false_match = []
    for rng in map(np.random.default_rng, range(40)):
        shape, white = generate_shape(rng), rng.normal(size=6000)
        values = {
            "constant": np.zeros(6000),
            "white": 1e-4 * white,
            "drift": 1e-4 * white.cumsum(),
            "quantised": 1e-3 * np.rint(0.3 * white),
            "decay": 1e-2 * np.exp(-(np.arange(6000) % 1000) / 50),
        }[idle_kind]
        values[100:250] += shape
        matches = recurra.match(values, shape)
        assert contains_start(matches, 100)
        has_false_match.append(len(matches) > 1)
    assert np.mean(has_false_match) <= 0.05
