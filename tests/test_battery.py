"""Inputs that break tools in this field, applied to every public function that takes a series.

A new function fails `test_every_function_is_in_the_battery` until it is in `CALLS` or in `NO_SERIES`.
"""

import copy
import inspect
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import recurra
from recurra.methods.registry import METHODS

LENGTH, PAUSE, COPY_COUNT = 64, 16, 8
_PHASE = np.linspace(0, 1, LENGTH)
CAUSE = 3 * np.sin(2 * np.pi * (_PHASE + 2 * _PHASE**2))
EFFECT = np.interp(_PHASE, np.linspace(0, 1, 7), [0, 4, 3, -4, 1, -2, 0])


def plant_shapes(shapes, copy_count=COPY_COUNT, seed=0):
    """Noise with the shapes one after the other, `copy_count` times; and the start row of each copy."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(copy_count):
        parts.append(rng.normal(size=rng.integers(60, 140)))
        spaced = [part for shape in shapes for part in (rng.normal(size=rng.integers(PAUSE)), shape)]
        parts.append(np.concatenate(spaced[1:]))
    values = np.concatenate([*parts, rng.normal(size=80)])
    return values + 0.05 * rng.normal(size=len(values)), np.cumsum([len(part) for part in parts])[::2]


VALUES, STARTS = plant_shapes([CAUSE, EFFECT])
TIMES = pd.date_range("2024-03-05 10:00", periods=len(VALUES), freq="500ms")


def run_discovery(data, method="elastic", **options):
    if method == "autoencoder":
        pytest.importorskip("torch")
    lengths = {} if method == "elastic" else {"min_length": 48, "max_length": 64}
    return recurra.discover(data, method, **{"threads": 1, **lengths, **options})


def run_rule_discovery(data, **options):
    return recurra.discover_rules(data, max_lag=2 * PAUSE, **{"threads": 1, **options})


def list_scored_intervals(anomalies):
    return np.sort(anomalies.to_frame()[["start", "stop"]].to_numpy(), axis=0)


get_known_patterns = cache(lambda: run_discovery(VALUES))
get_known_rules = cache(lambda: run_rule_discovery(VALUES))
get_known_baseline = cache(lambda: recurra.detect_anomalies(VALUES, get_known_patterns()).baseline)
QUERY = VALUES[STARTS[0] : STARTS[0] + LENGTH]

CALLS = {
    "discover": lambda data, **options: [pattern.intervals for pattern in run_discovery(data, **options)],
    "match": lambda data: [np.sort(recurra.match(data, CAUSE, threads=1).intervals, axis=0)],
    "find_events": lambda data: [pattern.intervals for pattern in recurra.find_events(data, "0 > 0.5")],
    "unmatched": lambda data: [recurra.unmatched(data, get_known_patterns(), threads=1).intervals],
    "extend": lambda data: [
        pattern.intervals
        for pattern in recurra.extend(data=data, patterns=recurra.discover(np.zeros(8)), threads=1)
    ],
    "extract_features": lambda data: [
        recurra.extract_features(data, get_known_patterns())[["start", "stop", "duration"]].to_numpy(float)
    ],
    "detect_anomalies": lambda data: [
        list_scored_intervals(recurra.detect_anomalies(data, get_known_patterns()))
    ],
    "check_logs": lambda data: [
        list_scored_intervals(recurra.check_logs(data, get_known_baseline()).anomalies)
    ],
    "trend": lambda data: [
        recurra.trend(data, get_known_patterns()).to_frame()["slope"].fillna(0).to_numpy()
    ],
    "discover_rules": lambda data: [
        np.array([rule.support, len(rule.antecedent)]) for rule in run_rule_discovery(data)
    ],
    "discover_rules target": lambda data: [
        np.array([rule.support, rule.horizon])
        for rule in recurra.discover_rules(
            data, PAUSE, target={"start": STARTS + LENGTH + PAUSE // 2}, threads=1
        )
    ],
    "evaluate_rules": lambda data: [
        result.firings for result in recurra.evaluate_rules(get_known_rules(), data)
    ],
    "rule_from_intervals": lambda data: [
        recurra.rule_from_intervals(
            data, STARTS[0] + [0, LENGTH], STARTS[0] + [LENGTH + PAUSE, 2 * LENGTH], 40
        ).threshold
    ],
    "study_rules": lambda data: [
        recurra.study_rules({"log": data}, 2 * PAUSE, ["euclidean"], share=0.7, threads=1)
        .to_frame()["q"]
        .fillna(1)
    ],
    "split_in_time": lambda data: [
        recurra.matrix_profile(part, LENGTH).indices for part in recurra.split_in_time(data)
    ],
    "crossmatch": lambda data: [np.sort(recurra.crossmatch(data, min_length=48).intervals, axis=0)],
    "matrix_profile": lambda data: [recurra.matrix_profile(data, LENGTH).distances],
    "distance_profile": lambda data: [recurra.distance_profile(data, QUERY)],
    "compare": lambda data: [
        recurra.compare(data, [np.column_stack([STARTS, STARTS + LENGTH])], "matrix-profile")
        .to_frame()["f1"]
        .to_numpy()
    ],
    "distance": lambda data: [recurra.distance(data, QUERY, normalize=True)],
    "align": lambda data: [recurra.align(data, QUERY, normalize=True).distance],
    "pairwise_distances": lambda data: [recurra.pairwise_distances([data, QUERY], normalize=True)],
}
"""Each function as a call on one series, which returns the numbers that make up its result.

A key is the function's name, optionally followed by a space and a variant.
"""

NO_SERIES = {"demo_log", "elevator_log", "generate", "load", "read", "score"}
WITHOUT_GAPS = {"distance", "align", "pairwise_distances"}
"""These compare whole sequences, so they refuse missing values, and every channel counts."""
SCALE_DEPENDENT = {"check_logs", "detect_anomalies", "extract_features", "trend", "unmatched"}
"""These compare the size of the data with that of the patterns."""
WITH_THRESHOLDS = {"find_events"}
"""These compare the data with numbers in its own unit."""

CALLS_WITH_METHODS = CALLS | {
    f"discover {method}": partial(CALLS["discover"], method=method)
    for method in METHODS
    if method != "elastic"
}

for_each_function = pytest.mark.parametrize("name", CALLS)
for_each_function_and_method = pytest.mark.parametrize("name", CALLS_WITH_METHODS)
for_each_method = pytest.mark.parametrize("method", METHODS)


@cache
def compute_baseline(name):
    return CALLS_WITH_METHODS[name](VALUES)


@cache
def discover_baseline(method):
    return run_discovery(VALUES, method)


def assert_same(result, expected, tolerance=1e-9):
    assert len(result) == len(expected)
    for actual_part, expected_part in zip(result, expected, strict=True):
        np.testing.assert_allclose(actual_part, expected_part, rtol=0, atol=tolerance)


def find_detected_intervals(patterns, starts=STARTS):
    """Return a mask of the planted intervals that contain most of some occurrence."""
    intervals = np.concatenate([np.empty((0, 2)), *(pattern.intervals for pattern in patterns)])
    overlaps = np.minimum(intervals[:, 1:], starts + 2 * LENGTH + PAUSE) - np.maximum(
        intervals[:, :1], starts
    )
    return (2 * overlaps > np.diff(intervals)).any(0)


def assert_finite(patterns):
    for pattern in patterns:
        assert np.isfinite([pattern.score, *pattern.fit, *pattern.template.ravel()]).all()


def test_every_function_is_in_the_battery():
    functions = {name for name in recurra.__all__ if inspect.isfunction(getattr(recurra, name))}
    assert functions == {name.split()[0] for name in CALLS} | NO_SERIES


@for_each_function_and_method
def test_the_baseline_is_a_result(name):
    assert sum(np.size(part) for part in compute_baseline(name)) > 0


# Values


@pytest.mark.parametrize("name", sorted(SCALE_DEPENDENT))
def test_the_offset_of_new_data_changes_nothing(name):
    assert_same(CALLS[name](VALUES + 1e6), CALLS[name](VALUES + 1), 1e-3)


@pytest.mark.parametrize(
    "name", [name for name in CALLS_WITH_METHODS if name not in SCALE_DEPENDENT | WITH_THRESHOLDS]
)
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e-6, 0), (1e12, 0)])
def test_offset_and_scale_change_nothing(name, scale, offset):
    assert_same(CALLS_WITH_METHODS[name](VALUES * scale + offset), compute_baseline(name), 1e-3)


@for_each_method
def test_offset_and_scale_of_one_channel_change_nothing(method):
    both = np.column_stack([VALUES, plant_shapes([CAUSE, EFFECT])[0] ** 2])
    call = partial(CALLS["discover"], method=method)
    assert_same(call(both * [1, 1e-6] + [1e6, 0]), call(both))


@for_each_function_and_method
def test_a_constant_series_gives_no_pattern_and_no_nan(name):
    try:
        result = CALLS_WITH_METHODS[name](np.full(len(VALUES), 7.0))
    except recurra.InputError:
        assert name in (
            "rule_from_intervals",
            "trend",
        )  # They are told where a shape is, and it is not there.
    else:
        assert not any(np.isnan(part).any() for part in result)
        assert not (name.startswith("discover") and result)


@for_each_method
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_an_idle_stretch_is_not_reported(method, noise):
    patterns = run_discovery(np.r_[VALUES, noise * np.random.default_rng(1).normal(size=len(VALUES))], method)
    assert (
        find_detected_intervals(patterns).sum()
        >= find_detected_intervals(discover_baseline(method)).sum() - 1
    )
    assert all((pattern.intervals.mean(1) < len(VALUES)).all() for pattern in patterns)


@for_each_method
def test_dead_channels_are_named_and_change_nothing(method):
    patterns = run_discovery(pd.DataFrame({"flat": 3.0, "signal": VALUES, "void": np.nan}), method)
    assert_same(
        [pattern.intervals for pattern in patterns],
        [pattern.intervals for pattern in discover_baseline(method)],
    )
    assert patterns.unused == {"flat": "constant", "void": "empty"}


@for_each_method
@pytest.mark.parametrize("value", [1e9, np.nan, np.inf])
def test_one_bad_sample_costs_at_most_its_occurrence(method, value):
    values = VALUES.copy()
    values[STARTS[3] + 20] = value
    patterns = run_discovery(values, method)
    assert np.delete(
        find_detected_intervals(patterns) >= find_detected_intervals(discover_baseline(method)), 3
    ).all()
    assert_finite(patterns)


def test_exact_copies_are_at_distance_zero():
    twice = np.r_[QUERY, VALUES[:90], QUERY] + 1e6
    distances = [
        recurra.matrix_profile(twice, LENGTH).distances[0],
        recurra.distance_profile(twice, twice[:LENGTH])[-1],
        *(recurra.distance(twice, twice, measure) for measure in ("euclidean", "dtw", "ddtw", "sidtw")),
    ]
    assert all(0 <= distance < 1e-6 for distance in distances)


@for_each_method
@pytest.mark.parametrize("gap", ["missing", "jump in time", "next recording"])
def test_no_occurrence_bridges_a_gap(method, gap):
    gap_start = STARTS[3] + LENGTH // 2
    data, shift = {
        "missing": (np.r_[VALUES[:gap_start], np.full(200, np.nan), VALUES[gap_start:]], 200),
        "jump in time": (
            pd.Series(VALUES, TIMES[:gap_start].append(TIMES[gap_start:] + pd.Timedelta("1h"))),
            0,
        ),
        "next recording": ([VALUES[:gap_start], VALUES[gap_start:]], -gap_start),
    }[gap]
    patterns = run_discovery(data, method)
    for pattern in patterns:
        start, stop = pattern.intervals[pattern.recordings == 0].T
        assert ((stop <= gap_start) | (start >= gap_start + max(shift, 0))).all()
    assert find_detected_intervals(patterns, STARTS[4:] + shift).sum() >= 3


def test_no_rule_bridges_a_gap():
    recordings = np.split(VALUES, STARTS + LENGTH)
    for data in (
        recordings,
        np.concatenate([np.r_[recording, np.full(20, np.nan)] for recording in recordings]),
    ):
        for rule in run_rule_discovery(data):
            assert len(rule.antecedent) + len(rule.consequent) < 1.5 * LENGTH


@for_each_function_and_method
@pytest.mark.parametrize("levels", [VALUES > 0.5, np.round(VALUES / 2)], ids=["on/off", "coarse"])
def test_quantised_channels_run(name, levels):
    assert not any(np.isnan(part).any() for part in CALLS_WITH_METHODS[name](levels))


# Containers and dtypes


def create_memory_map(directory):
    np.save(directory / "values.npy", VALUES)
    return np.load(directory / "values.npy", mmap_mode="r")


CONTAINERS = {
    "list": lambda _: VALUES.tolist(),
    "column": lambda _: VALUES[:, None].copy(),
    "strided Fortran": lambda _: np.asfortranarray(np.column_stack([VALUES, VALUES]).repeat(2, 0))[::2, :1],
    "big-endian": lambda _: VALUES.astype(">f8"),
    "read-only map": create_memory_map,
    "pandas series": lambda _: pd.Series(VALUES, dtype="Float64"),
    "pandas frame": lambda _: pd.DataFrame(VALUES),
    "polars series": lambda _: pl.Series(VALUES),
    "polars frame": lambda _: pl.DataFrame({"0": VALUES}),
}


@for_each_function
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_give_the_same(name, container, tmp_path):
    assert_same(CALLS[name](CONTAINERS[container](tmp_path)), compute_baseline(name))


@for_each_function
@pytest.mark.parametrize(
    "values",
    [
        np.interp(VALUES, (VALUES.min(), VALUES.max()), (-32768, 32767)).astype(np.int16),
        np.interp(VALUES, (VALUES.min(), VALUES.max()), (0, 255)).astype(np.uint8),
        VALUES > 0.5,
        VALUES.astype(np.float32),
    ],
    ids=lambda values: str(values.dtype),
)
def test_dtypes_give_the_same_as_float64(name, values):
    assert_same(CALLS[name](values), CALLS[name](values.astype(float)))


@for_each_function
def test_nulls_are_gaps_and_the_callers_data_is_unchanged(name):
    missing = np.isin(np.arange(len(VALUES)), STARTS[3] + np.arange(30))
    with_gaps = np.where(missing, np.nan, VALUES)
    kinds = [
        with_gaps,
        np.ma.masked_array(VALUES.copy(), missing),
        pd.Series(with_gaps).astype("Float64"),
        pl.Series(with_gaps).fill_nan(None),
    ]
    for data in [*kinds, np.where(missing, None, VALUES).tolist()]:
        before = copy.deepcopy(data)
        if name in WITHOUT_GAPS:
            with pytest.raises(recurra.InputError):
                CALLS[name](data)
        else:
            assert_same(CALLS[name](data), CALLS[name](with_gaps.copy()))
        np.testing.assert_array_equal(np.array(data, float), np.array(before, float))


def test_frame_columns_keep_their_names():
    for frame in (pd.DataFrame, pl.DataFrame):
        assert run_discovery(frame({"Speed [km/h]": VALUES}))[0].channels == ("Speed [km/h]",)


@for_each_function_and_method
@pytest.mark.parametrize(
    "data",
    [["a", "b"] * 500, VALUES * 1j, np.zeros((9, 9, 9)), np.zeros((3, 100_000)), [], np.full(500, np.nan)],
    ids=["text", "complex", "3-D", "transposed", "empty", "all NaN"],
)
def test_unusable_data_is_a_clear_error(name, data):
    with pytest.raises(recurra.InputError) as raised:
        CALLS_WITH_METHODS[name](data)
    assert "\n" not in str(raised.value)


# Sizes


@for_each_method
@pytest.mark.parametrize("rows", [1, 7])
def test_a_short_series_gives_an_empty_result_that_says_why(method, rows, tmp_path):
    patterns = run_discovery(VALUES[:rows], method)
    assert len(patterns) == len(patterns.to_frame()) == 0
    assert "short" in str(patterns)
    patterns.plot()
    patterns.save(tmp_path / "patterns.json")
    assert len(recurra.load(tmp_path / "patterns.json")) == 0


@pytest.mark.parametrize("lengths", [(0, 50), (-5, 50), (50, 0), (60, 50)])
@pytest.mark.parametrize("call", [run_discovery, run_rule_discovery, recurra.crossmatch])
def test_bad_lengths_are_a_clear_error(call, lengths):
    with pytest.raises(recurra.InputError, match="_length"):
        call(VALUES, min_length=lengths[0], max_length=lengths[1])


@for_each_method
def test_a_tiny_recording_does_not_stop_the_rest(method):
    patterns = run_discovery([VALUES[:2], VALUES], method)
    assert (
        find_detected_intervals(patterns).sum()
        >= find_detected_intervals(discover_baseline(method)).sum() - 1
    )
    assert set(patterns[0].recordings) == {1}


@for_each_method
def test_a_pattern_in_only_some_recordings_is_found(method):
    patterns = run_discovery([np.random.default_rng(1).normal(size=700), VALUES], method)
    assert set(patterns[0].recordings) == {1}
    assert find_detected_intervals(patterns[:1]).sum() >= 2


# Results


NOISES = {
    "white": lambda noise: noise,
    "smooth": lambda noise: np.convolve(noise, np.hanning(25), "same"),
    "walk": np.cumsum,
}


@pytest.mark.parametrize("kind", NOISES)
def test_noise_gives_no_patterns_and_no_rules(kind):
    noise = NOISES[kind](np.random.default_rng(2).normal(size=4000))
    assert len(run_discovery(noise)) == len(run_rule_discovery(noise)) == 0


@for_each_method
def test_occurrences_never_overlap_and_no_pattern_repeats_another(method):
    covered = []
    for pattern in discover_baseline(method):
        start, stop = pattern.intervals.T
        assert (start[1:] >= stop[:-1]).all()
        covered.append({row for interval in pattern.intervals for row in range(*interval)})
    for index, rows in enumerate(covered):
        assert all(len(rows & other) < 0.7 * len(rows | other) for other in covered[:index])


def test_asking_for_ten_patterns_gives_the_two_that_exist():
    values = np.r_[plant_shapes([CAUSE])[0], plant_shapes([EFFECT], seed=1)[0]]
    assert [len(pattern) for pattern in run_discovery(values, max_patterns=10)] == [COPY_COUNT, COPY_COUNT]


def test_all_of_fifty_copies_are_found_from_the_first_sample_to_the_last():
    values, starts = plant_shapes([CAUSE], 50)
    [pattern] = run_discovery(values[starts[0] : starts[-1] + LENGTH])
    np.testing.assert_allclose(pattern.intervals.mean(1), starts - starts[0] + LENGTH / 2, atol=LENGTH / 4)


def test_independent_patterns_give_no_rule():
    rng = np.random.default_rng(3)
    parts = [
        part
        for _ in range(30)
        for part in (rng.normal(size=rng.integers(20, 300)), (CAUSE, EFFECT)[rng.integers(2)])
    ]
    values = np.concatenate(parts)
    for rule in run_rule_discovery(values + 0.05 * rng.normal(size=len(values))):
        assert (
            len(rule.antecedent) + len(rule.consequent) < 1.5 * LENGTH
        )  # One shape's start predicts its end.


def test_a_rule_uses_no_later_samples():
    firings = compute_baseline("evaluate_rules")[0]
    for stop in firings[[1, 4]]:
        early = recurra.evaluate_rules(get_known_rules(), np.r_[VALUES[:stop], -VALUES[stop:]])[0].firings
        assert early[early <= stop].tolist() == firings[firings <= stop].tolist()


@for_each_method
def test_times_match_the_rows(method):
    patterns = run_discovery(pd.Series(VALUES, TIMES), method)
    assert_same(
        [pattern.intervals for pattern in patterns],
        [pattern.intervals for pattern in discover_baseline(method)],
    )
    for pattern in patterns:
        np.testing.assert_array_equal(pattern.times, TIMES.to_numpy()[pattern.intervals - [0, 1]])


@for_each_method
def test_the_thread_count_changes_nothing(method):
    expected = [pattern.intervals for pattern in discover_baseline(method)]
    assert_same(CALLS["discover"](VALUES, method=method, threads=3), expected)
