"""What the default method finds, and what it leaves alone."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import recurra


def generate_bridge(seed, length):
    steps = np.random.default_rng(seed).normal(size=length)
    shape = (steps - steps.mean()).cumsum()
    return shape / shape.std()


def plant_shapes(shapes, copies, *, noise=0.05, gaps=(60, 300), seed=0):
    """Copies of the shapes in flat noise, in a random order, and the intervals of each."""
    rng = np.random.default_rng(seed)
    parts, truth = [], [[] for _ in shapes]
    for label in rng.permutation(np.arange(copies * len(shapes)) % len(shapes)):
        parts.append(np.zeros(rng.integers(*gaps)))
        start = sum(map(len, parts))
        truth[label].append((start, start + len(shapes[label])))
        parts.append(shapes[label])
    values = np.concatenate([*parts, np.zeros(50)])
    return values + noise * rng.normal(size=len(values)), [np.array(spans) for spans in truth]


def compute_f1(patterns, truth):
    return recurra.score(patterns, truth).f1


@pytest.mark.parametrize(
    ("kind", "channels", "min_f1"), [("buried", 1, 0.9), ("buried", 3, 0.95), ("packed", 1, 0.85)]
)
def test_finds_warped_patterns_of_unknown_length(kind, channels, min_f1):
    cases = [recurra.generate(kind, length=25_000, channels=channels, seed=seed) for seed in range(5)]
    assert np.mean([compute_f1(recurra.discover(case.values), case.truth) for case in cases]) >= min_f1


@pytest.mark.parametrize(
    "kind", ["white", "walk", "smooth", "heavy-tailed", "bursty", "trending", "quantised"]
)
@pytest.mark.parametrize("length", [1000, 20_000])
def test_noise_has_no_patterns(kind, length):
    assert len(recurra.discover(recurra.generate(kind, length=length, seed=5).values)) == 0


@pytest.mark.parametrize("gaps", [(60, 300), (100, 101)])
def test_two_plain_events_come_back_alone(gaps):
    shapes = [gaussian_filter1d(np.random.default_rng(seed).normal(size=120), 5) * 4 for seed in (1, 2)]
    values, truth = plant_shapes(shapes, 12, gaps=gaps)
    patterns = recurra.discover(values, max_patterns=10)
    assert [len(pattern) for pattern in patterns] == [12, 12]
    assert compute_f1(patterns, truth) == 1


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("period", [20, 100])
def test_a_cycle_comes_back_as_one_period(period, noise):
    phase = 2 * np.pi * np.arange(100 * period) / period
    values = np.sin(phase) + noise * np.random.default_rng(0).normal(size=len(phase))
    [pattern] = recurra.discover(values)
    assert len(pattern) >= 95
    assert len(pattern.template) == pytest.approx(period, rel=0.1)


@pytest.mark.parametrize(
    "period_shape",
    [
        lambda u: np.sin(2 * np.pi * u),
        lambda u: np.exp(-30 * (u - 0.5) ** 2),
        lambda u: np.sin(2 * np.pi * (u + 3 * u**2)),
        lambda u: np.sin(2 * np.pi * u) + 0.5 * np.sin(6 * np.pi * u),
    ],
    ids=["sine", "bump", "chirp", "two tones"],
)
def test_a_noisy_cycle_comes_back_as_one_period_too(period_shape):
    values = period_shape(np.arange(5000) / 50 % 1) + 0.25 * np.random.default_rng(0).normal(size=5000)
    pattern = recurra.discover(values)[0]
    assert len(pattern) >= 90
    assert len(pattern.template) == pytest.approx(50, rel=0.1)


def test_a_long_exact_cycle_is_one_pattern():
    [pattern] = recurra.discover(np.resize(generate_bridge(3, 24), 240_000))
    assert len(pattern) >= 9990


def test_a_burst_of_periods_stays_whole():
    values, truth = plant_shapes([np.sin(np.linspace(0, 8 * np.pi, 160)) * np.linspace(1, 0.5, 160)], 8)
    assert compute_f1(recurra.discover(values), truth) == 1


def test_a_rough_climb_is_a_pattern_and_a_lone_step_is_not():
    climb = (np.random.default_rng(0).normal(size=300) + 0.5).cumsum()
    values = np.random.default_rng(1).normal(size=8000).cumsum()
    for start in range(500, 8000, 1500):
        values[start + 300 :] += values[start] + climb[-1] - values[start + 300]
        values[start : start + 300] = values[start] + climb
    assert [len(pattern) for pattern in recurra.discover(values)] == [5]
    rng = np.random.default_rng(2)
    steps = gaussian_filter1d(rng.normal(size=60).repeat(rng.integers(100, 300, 60)), 5)
    assert max(map(len, recurra.discover(steps + 0.01 * rng.normal(size=len(steps)))), default=0) <= 2


def test_lengths_from_tens_to_tens_of_thousands_in_one_run():
    short, long = 3 * np.random.default_rng(0).normal(size=24), 5 * generate_bridge(1, 20_000)
    values, truth = plant_shapes([short, long], 3, gaps=(2000, 9000))
    assert compute_f1(recurra.discover(values), truth) == 1


def test_the_channels_that_take_part_are_named():
    made = recurra.generate("buried", length=8000, channels=2, patterns=2, pattern_length=(150, 300), seed=2)
    values = recurra.generate("walk", length=8000, channels=10, seed=3).values
    values[:, [3, 7]] = made.values
    patterns = recurra.discover(values)
    assert (
        compute_f1(patterns, made.truth)
        >= compute_f1(recurra.discover(made.values), made.truth) - 0.05
        >= 0.9
    )
    assert {pattern.channels for pattern in patterns} == {("3", "7")}


def test_patterns_in_different_channels_may_overlap_in_time():
    score_family = []
    for seed in range(0, 16, 2):
        first, one = plant_shapes([generate_bridge(seed, 400)], 8, gaps=(100, 200), seed=seed)
        second, other = plant_shapes([generate_bridge(seed + 1, 90)], 14, gaps=(100, 250), seed=seed + 1)
        size = min(len(first), len(second))
        patterns = recurra.discover(np.column_stack([first[:size], second[:size]]))
        assert {pattern.channels for pattern in patterns} == {("0",), ("1",)}
        score_family.append(compute_f1(patterns, [spans[spans[:, 1] <= size] for spans in one + other]))
    assert np.mean(score_family) > 0.6


def test_without_normalize_level_and_amplitude_tell_patterns_apart():
    shape = generate_bridge(0, 150)
    values, truth = plant_shapes([shape, 3 * shape, shape + 6], 6)
    assert compute_f1(recurra.discover(values, normalize=False), truth) == 1
    assert len(recurra.discover(values)[0]) >= 12


def test_held_values_are_not_a_pattern():
    assert len(recurra.discover(recurra.generate("walk", length=3000, seed=1).values.repeat(10, 0))) == 0


@pytest.mark.parametrize(("min_length", "max_length"), [(80, 200), (100, 100), (30, 60)])
def test_occurrences_keep_to_the_lengths_given(min_length, max_length):
    patterns = recurra.discover(
        plant_shapes([generate_bridge(0, 150)], 8)[0], min_length=min_length, max_length=max_length
    )
    assert len(patterns[0]) == 8
    lengths = np.concatenate([np.diff(pattern.intervals) for pattern in patterns])
    assert min_length <= lengths.min() <= lengths.max() <= max_length


def test_any_number_of_threads_gives_the_same_bits():
    values = recurra.generate("packed", length=15_000, seed=1).values
    one, many = (recurra.discover(values, threads=threads) for threads in (1, 5))
    assert [(p.score, p.maps.tolist()) for p in one] == [(p.score, p.maps.tolist()) for p in many]


def test_it_runs_uncompiled_where_a_bad_index_would_raise():
    code = (
        "import numpy as np, recurra; r = np.random.default_rng(0); x = r.normal(size=250).cumsum();"
        "x[210:] = x[100:140] = x[:40]; print(len(recurra.discover(x, min_length=32, max_length=48)[0]))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert run.stdout.strip() == "3", run.stderr


@pytest.mark.parametrize(
    ("family", "min_f1"),
    {
        "buried": 0.97,
        "packed": 0.92,
        "drive": 0.97,
        "ecg": 0.92,
        "gait": 0.98,
        "power": 0.95,
        "instances": 0.7,
    }.items(),
)
def test_labelled_cases(shared, family, min_f1):
    assert score_family(shared, family)["f1"] >= min_f1


def test_labelled_noise(shared):
    assert score_family(shared, "nothing")["patterns"] == 0


def score_family(shared, family):
    spec = importlib.util.spec_from_file_location("scorer", shared / "bench" / "score.py")
    scorer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scorer)
    return scorer.run(
        lambda x: [p.intervals for p in recurra.discover(x)], shared / "bench" / "cases", family
    )[family]
