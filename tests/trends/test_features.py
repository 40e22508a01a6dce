"""`extract_features` and `recurra features`, against sums over the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted_results import with_phases
from worn_machines import simulate_machine

import recurra
from recurra.cli import main
from recurra.features import STATISTICS, compute_features, snap_to_rows


@pytest.fixture(scope="module")
def machine():
    return simulate_machine(3, airflow=lambda values, ages, trip: values - 22)


def summarize_rows(values, step=1.0):
    sums = (values.sum(), values[values > 0].sum(), values[values < 0].sum())
    return [values.mean(), values.std(), values.min(), values.max(), *(step * total for total in sums)]


def compute_one_interval(recording, span):
    log, indices = recurra.Log((recording,)), np.zeros(1, int)
    spans = snap_to_rows(log, indices, np.array([span], float), recording.clock.step)[0]
    return compute_features(log, indices, spans, ["x"])[0, 0]


def test_each_occurrence_has_the_features_of_its_rows(machine):
    log, patterns = machine
    frame = recurra.extract_features(log, patterns)
    keys = ["pattern", "recording", "start", "stop", "duration"]
    assert list(frame) == keys + [f"{key}_{name}" for name in log.channels for key in STATISTICS]
    pd.testing.assert_frame_equal(frame[keys], patterns.to_frame()[keys])
    expected = [
        summarize_rows(log[row.recording].column("airflow")[row.start : row.stop])
        for row in frame.itertuples()
    ]
    assert frame.filter(like="airflow").to_numpy() == pytest.approx(np.array(expected))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e3, 1e3), min_size=3, max_size=30), st.sampled_from([0.0, 1e9]), st.data())
def test_any_interval_equals_the_sums_over_its_rows(values, offset, data):
    start = data.draw(st.integers(0, len(values) - 1))
    stop = data.draw(st.integers(start + 1, len(values)))
    values = np.array(values) + offset
    features = compute_one_interval(
        recurra.Recording(values, ("x",), times=0.25 * np.arange(len(values))), (start / 4, stop / 4)
    )
    assert features == pytest.approx(summarize_rows(values[start:stop], 0.25), rel=1e-9, abs=1e-5)


def test_uneven_rows_are_weighted_by_time():
    times = np.r_[np.arange(0, 50, 0.25), np.arange(50, 101.0)]
    features = compute_one_interval(recurra.Recording(times.copy(), ("x",), times=times), (0, 100))
    assert features[0] == pytest.approx(50, abs=0.6)


@pytest.mark.parametrize(("missing", "is_known"), [(slice(None, None, 3), True), (slice(20, 60), False)])
def test_dropped_samples_are_bridged_and_gaps_are_missing(missing, is_known):
    values = np.arange(100.0)
    values[missing] = np.nan
    integral = compute_one_interval(recurra.Recording(values, ("x",)), (10, 90))[4]
    assert integral == pytest.approx(np.arange(10, 90).sum() if is_known else np.nan, rel=0.01, nan_ok=True)


def test_new_data_is_matched(machine):
    log, _ = simulate_machine(2, seed=7)
    frame = recurra.extract_features(log, machine[1], "Speed")
    assert list(frame)[5:] == [f"{key}_speed" for key in STATISTICS]
    assert frame.pattern.value_counts().to_dict() == {1: 8, 2: 8}


def test_phases_divide_the_occurrences(machine):
    whole = recurra.extract_features(*machine, "airflow")
    assert recurra.extract_features(*machine, "airflow", phases=True).drop(columns="phase").equals(whole)
    parts = recurra.extract_features(
        machine[0], with_phases(machine[1], [[0, 0.3], [0.3, 1]]), "airflow", phases=True
    )
    first, second = (parts[parts.phase == number].reset_index() for number in (1, 2))
    assert (
        first.start.equals(whole.start) and first.stop.equals(second.start) and second.stop.equals(whole.stop)
    )
    assert (first.integral_airflow + second.integral_airflow).tolist() == pytest.approx(
        whole.integral_airflow
    )


@pytest.mark.parametrize("bounds", [[[0.2, 0.6]], [[0, 0.25], [0.5, 0.9]]])
def test_the_rows_of_a_phase_are_those_of_the_pattern(machine, bounds):
    patterns = with_phases(machine[1], bounds)
    frame = recurra.extract_features(machine[0], patterns, phases=True).query("pattern == 1")
    for number, phase in enumerate(patterns[0].phases, 1):
        assert frame[frame.phase == number][["start", "stop"]].to_numpy() == pytest.approx(
            phase.intervals, abs=1
        )
    assert len(frame) == len(bounds) * len(patterns[0])


def test_no_patterns_give_an_empty_frame(machine):
    frame = recurra.extract_features(machine[0], machine[1][:0])
    assert frame.empty and "mean_airflow" in frame


@pytest.mark.parametrize(
    ("options", "message"),
    [({"channels": "airflw"}, "did you mean 'airflow'"), ({"channels": [1.5]}, "must name channels")],
)
def test_bad_channels_are_explained(machine, options, message):
    with pytest.raises(recurra.InputError, match=message):
        recurra.extract_features(*machine, **options)


def test_the_command_writes_the_frame(machine, tmp_path, capsys):
    log, patterns = machine
    pd.concat(each.to_frame().assign(trip=each.name) for each in log).to_csv(tmp_path / "log.csv")
    replace(patterns, log=None).save(tmp_path / "patterns.json")
    arguments = [str(tmp_path / "log.csv"), "--by", "trip", "--patterns", str(tmp_path / "patterns.json")]
    assert main(["features", *arguments, "--out", str(tmp_path / "out")]) == 0
    assert "24 occurrences of 2 patterns" in capsys.readouterr().out
    written, expected = pd.read_csv(tmp_path / "out/features.csv"), recurra.extract_features(log, patterns)
    assert written.integral_airflow.tolist() == pytest.approx(expected.integral_airflow)
