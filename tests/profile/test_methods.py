import numpy as np
import pytest

import recurra
from recurra.methods import quadratic

LENGTHS = {"min_length": 70, "max_length": 140}
STARTS = [0, 700, 1300, 2100, 2900]
each_method = pytest.mark.parametrize(
    ("method", "options"),
    [("dtw", {}), ("matrix-profile", {"normalize": True}), ("matrix-profile", {"normalize": False})],
)


def build_shape(count=100):
    return 3 * np.sin(np.linspace(0, 4, count) ** 2)


def generate_planted_series(lengths=(100,) * 5, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 2, 3000)
    for start, length in zip(STARTS, lengths, strict=True):
        values[start : start + length] = build_shape(length) + rng.normal(0, 0.05, length)
    return values


def assert_found(patterns, starts=STARTS, lengths=100, tolerance=16):
    expected = np.column_stack([starts, np.add(starts, lengths)])
    assert patterns[0].intervals.shape == expected.shape
    assert np.abs(patterns[0].intervals - expected).max() <= tolerance


@each_method
def test_planted_copies_are_the_one_pattern(method, options):
    patterns = recurra.discover(generate_planted_series(), method, **LENGTHS, **options)
    assert len(patterns) == 1
    assert_found(patterns)


@pytest.mark.parametrize("options", [{}, {"second_search": False, "merge_similarity": 0.3}])
def test_dtw_follows_stretch(options):
    lengths = [80, 120, 100, 110, 90]
    assert_found(
        recurra.discover(generate_planted_series(lengths), "dtw", **LENGTHS, **options), lengths=lengths
    )


@pytest.mark.parametrize("normalize", [True, False])
def test_matrix_profile_follows_warping_under_dtw_only(normalize):
    values = generate_planted_series()
    for start, exponent in zip(STARTS, [0.85, 0.92, 1.0, 1.08, 1.16], strict=True):
        values[start : start + 100] = 3 * np.sin(12 * np.linspace(0, 1, 100) ** exponent)
    options = {"min_length": 100, "max_length": 100, "normalize": normalize, "max_distance": 0.15}
    assert_found(recurra.discover(values, "matrix-profile", measure="dtw", **options))
    assert all(len(pattern) < 5 for pattern in recurra.discover(values, "matrix-profile", **options))


def test_the_second_search_finds_what_clustering_split_off():
    values = generate_planted_series([80, 120, 100, 110, 90])
    assert len(recurra.discover(values, "dtw", **LENGTHS, second_search=False)[0].intervals) < 5


def test_only_normalising_ignores_level_and_amplitude():
    values = generate_planted_series()
    values[700:800] = 3 * values[700:800] + 10
    patterns = recurra.discover(values, "matrix-profile", **LENGTHS)
    assert_found(patterns)
    assert patterns.settings["normalize"] is True
    assert_found(recurra.discover(values, "matrix-profile", **LENGTHS, normalize=False), np.delete(STARTS, 1))


@each_method
@pytest.mark.parametrize("change", ["offset", "scale", "spike", "flat", "idle", "gap", "channels"])
def test_results_are_invariant_to_irrelevant_changes(method, options, change):
    values, steps = generate_planted_series(), np.arange(3000)
    low_noise = np.random.default_rng(1).normal(0, 1e-3, 5000)
    changed = {
        "offset": values + 1e6,
        "scale": values * 1e-6,
        "spike": np.where(steps == 400, 1e9, values),
        "flat": np.concatenate([values, np.full(5000, 5.0)]),
        "idle": np.concatenate([values, 5 + low_noise]),
        "gap": np.where((steps > 300) & (steps < 500), np.nan, values),
        "channels": np.column_stack([values, 1e12 * generate_planted_series(seed=2), np.ones(3000)]),
    }[change]
    patterns = recurra.discover(changed, method, **LENGTHS, **options)
    assert_found(patterns, tolerance=25)
    assert all(pattern.intervals[:, 0].max() < 3000 for pattern in patterns)


@each_method
def test_no_occurrence_crosses_into_the_next_recording(method, options):
    values = generate_planted_series()
    pattern = recurra.discover([values[:1350], values[1350:]], method, **LENGTHS, **options)[0]
    assert pattern.recordings.tolist() == [0, 0, 1, 1]


@each_method
def test_without_lengths(method, options):
    patterns = recurra.discover(generate_planted_series(), method, **options)
    midpoints = patterns[0].intervals.mean(1)
    assert all(((midpoints > start) & (midpoints < start + 100)).any() for start in STARTS)


@each_method
@pytest.mark.parametrize("count", [3, 9, 20, 500])
def test_nothing_in_flat_or_short_data(method, options, count):
    assert len(recurra.discover(np.ones(count), method, **options)) == 0
    patterns = recurra.discover(generate_planted_series()[:count], method, min_length=300, **options)
    assert len(patterns) == 0
    assert "too short" in patterns.notes[-1]


@each_method
def test_nothing_in_white_noise(method, options):
    assert (
        len(recurra.discover(np.random.default_rng(3).normal(size=3000), method, **LENGTHS, **options)) == 0
    )


@each_method
def test_long_series_are_averaged_with_a_note(monkeypatch, method, options):
    monkeypatch.setattr(quadratic, "_MAX_FULL_RATE_SAMPLES", 1500)
    patterns = recurra.discover(generate_planted_series(), method, **LENGTHS, **options)
    assert_found(patterns)
    assert patterns.settings["downsample"] == 2
    assert "downsample=1" in patterns.notes[-1]
    assert not recurra.discover(generate_planted_series(), method, **LENGTHS, **options, downsample=1).notes


@each_method
def test_results_are_thread_independent_and_within_length_limits(method, options):
    values = np.random.default_rng(4).normal(size=5000).cumsum()
    single_threaded, multi_threaded = (
        recurra.discover(values, method, **LENGTHS, **options, threads=n) for n in (1, 3)
    )
    assert len(single_threaded) > 3
    assert [p.intervals.tolist() for p in single_threaded] == [p.intervals.tolist() for p in multi_threaded]
    for pattern in single_threaded:
        assert np.diff(pattern.intervals.ravel()).min() >= 0
        assert 70 <= np.diff(pattern.intervals).min() <= np.diff(pattern.intervals).max() <= 140


def test_matrix_profile_patterns_equal_the_naive_oracle():
    values, length, radius = np.random.default_rng(5).normal(size=1200).cumsum(), 20, 0.3 * 20**0.5
    windows = np.lib.stride_tricks.sliding_window_view(values, length)
    windows = (windows - windows.mean(1, keepdims=True)) / windows.std(1, keepdims=True)
    matrix, starts = np.linalg.norm(windows[:, None] - windows, axis=2), np.arange(len(windows))
    nontrivial = np.where(abs(starts - starts[:, None]) < length, np.inf, matrix)
    available, expected = np.ones(len(starts), bool), set()
    for seed in np.argsort(nontrivial.min(1), kind="stable"):
        if nontrivial[seed].min() <= radius and available[seed] and available[nontrivial[seed].argmin()]:
            members = []
            for start in np.argsort(matrix[seed]):
                if available[start] and matrix[seed, start] <= radius:
                    members.append(start)
                    available[abs(starts - start) < length] = False
            expected.add(tuple(sorted(members)))
    patterns = recurra.discover(
        values, "matrix-profile", min_length=length, max_length=length, max_distance=0.3
    )
    assert len(expected) > 3
    assert {tuple(pattern.intervals[:, 0]) for pattern in patterns} == expected


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dtw", {"merge_similarity": 2}),
        ("dtw", {"second_search": "no"}),
        ("dtw", {"smoothing": 0}),
        ("dtw", {"downsample": 50}),
        ("matrix-profile", {"max_distance": -1}),
        ("matrix-profile", {"length_ratio": 0.5}),
        ("matrix-profile", {"tolerance": 0.1}),
    ],
)
def test_bad_options(method, options):
    with pytest.raises(recurra.InputError, match=next(iter(options))):
        recurra.discover(generate_planted_series(), method, **LENGTHS, **options)
