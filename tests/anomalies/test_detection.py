"""`detect_anomalies`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from anomalous_machines import (
    OFFSET,
    SHAPE,
    SLOT,
    add_airflow_bump,
    add_vibration,
    build_cycle_patterns,
    get_anomalous_cycles,
    replace_shape,
    scale_airflow,
    simulate_log,
    simulate_recording,
)
from planted_results import build_patterns, with_phases
from scipy.stats import mannwhitneyu

import recurra
from recurra.io.conversion import as_series

PATTERNS = build_cycle_patterns()
FAULTS = {60: add_airflow_bump, 70: add_vibration, 80: scale_airflow, 90: replace_shape}
FAULTY, HEALTHY = simulate_log(120, FAULTS, seed=1), simulate_log(80, seed=2)


def detect(data, reference=None, patterns=PATTERNS, **options):
    return recurra.detect_anomalies(
        data, patterns, reference, **{"false_alarms": 0.005, "threads": 1} | options
    )


def get_row(anomalies, cycle):
    frame = anomalies.to_frame()
    return frame[(frame.start + frame.stop) // (2 * SLOT) == cycle].iloc[0]


@pytest.mark.parametrize(
    "reference", [None, HEALTHY, "2025-01-01 09:30", ("2025-01-01 08:10", "2025-01-01 09:30")]
)
def test_each_kind_of_fault_is_found_and_described(reference):
    anomalies = detect(FAULTY, reference)
    assert {get_row(anomalies, cycle).name for cycle in FAULTS} == {0, 1, 2, 3}
    assert 4 <= anomalies.anomalous.sum() <= 5
    bump, vibration, gain, other_shape = (get_row(anomalies, cycle) for cycle in FAULTS)
    assert (bump.channel, vibration.channel, gain.channel) == ("airflow", "vibration", "airflow")
    assert bump.difference.startswith("high") and " from 3" in bump.difference
    assert vibration.difference == "noisy" and gain.difference.endswith("for its load")
    assert (other_shape.pattern, other_shape.compared_with, other_shape.channel) == (0, 1, "speed")
    assert anomalies.to_frame().p_value.is_monotonic_increasing


@pytest.mark.parametrize(
    ("bounds", "expected_phase"), [([[0, 0.4], [0.4, 0.8]], 2), ([[0.3, 0.9]], 1), ([[0, 0.3]], 0)]
)
def test_the_phase_of_a_fault_is_named(bounds, expected_phase, tmp_path):
    detect(HEALTHY, patterns=with_phases(PATTERNS, bounds)).baseline.save(tmp_path / "baseline.json")
    bump = get_row(recurra.check_logs(FAULTY, recurra.load(tmp_path / "baseline.json")).anomalies, 60)
    assert bump.phase == expected_phase
    assert (f"in phase {expected_phase}," in bump.difference) == bool(expected_phase)


def test_healthy_data_has_the_stated_false_alarms():
    results = [detect(simulate_log(60, seed=seed), false_alarms=0.05) for seed in range(20)]
    assert sum(each.anomalous.any() for each in results) <= 4
    assert 0.02 < np.mean(np.concatenate([each.p_values for each in results]) <= 0.05) < 0.07


@pytest.mark.parametrize("seed", range(3))
def test_a_faulty_cycle_in_the_reference_masks_no_fault(seed):
    reference = simulate_log(60, {5: add_airflow_bump}, seed=10 + seed)
    anomalies = detect(simulate_log(60, {17: add_airflow_bump, 40: add_airflow_bump}, seed=seed), reference)
    assert get_row(anomalies, 17).anomalous and get_row(anomalies, 40).anomalous


def test_channels_limits_what_is_compared():
    assert get_anomalous_cycles(detect(FAULTY, HEALTHY, channels="vibration")) == [70]


@pytest.fixture(scope="module")
def recurring_fault():
    """A log in which every twelfth cycle has one other shape, and a catalogue that has it as pattern 2."""
    faults = dict.fromkeys(range(5, 180, 12), replace_shape)
    recording, intervals = simulate_recording(180, faults)
    spans = np.delete(intervals, list(faults), axis=0), np.array(list(faults))[:, None] * SLOT + [OFFSET, 80]
    return recording, build_patterns(as_series(recording, channels=["speed"]), spans), list(faults)


@pytest.mark.parametrize("reference", [None, HEALTHY])
def test_a_fault_that_forms_its_own_pattern_is_anomalous(recurring_fault, reference):
    recording, patterns, cycles = recurring_fault
    anomalies = detect(recording, reference, patterns)
    flagged = anomalies.to_frame().query("anomalous")
    assert set(cycles) <= set(get_anomalous_cycles(anomalies))
    assert ((flagged.start // SLOT).isin(cycles) | (flagged.stop // SLOT).isin(cycles)).all()
    assert flagged.query("pattern == 2").compared_with.tolist() == [1] * len(cycles)


def test_a_rare_pattern_that_the_reference_has_is_healthy(recurring_fault):
    recording, patterns, cycles = recurring_fault
    data = simulate_log(60, dict.fromkeys(cycles[:4], replace_shape), seed=3)
    assert not detect(data, recording, patterns).anomalous.any()


def test_trend_marks_a_fault_that_forms_its_own_pattern(recurring_fault):
    recording, patterns, cycles = recurring_fault
    values = recording.values.copy()
    values.reshape(-1, SLOT, 3)[cycles, :, 1] -= 8
    frame = recurra.trend(replace(recording, values=values), patterns, "airflow").occurrence_frame()
    assert set(cycles) <= set(frame.start[frame.unusual] // SLOT)


def test_a_stalled_cycle_among_running_ones_is_anomalous():
    cycle = np.interp(np.arange(60), np.linspace(0, 60, len(SHAPE)), SHAPE)
    values = np.tile(cycle, 50) + np.random.default_rng(0).normal(0, 0.01, 3000)
    patterns = build_patterns(as_series(values), [60 * np.arange(50)[:, None] + [0, 60]])
    values[1200:1260] -= cycle
    worst = detect(values, patterns=patterns).to_frame().iloc[0]
    assert worst.anomalous and (worst.pattern, worst.start, worst.stop) == pytest.approx(
        (0, 1200, 1260), abs=5
    )


def test_an_edge_that_is_late_by_a_fraction_of_a_sample_is_not_warped_away():
    delays = np.where(np.arange(60) == 40, 0.3, 0.0)[:, None]
    rows = np.arange(60.0)
    cycles = np.interp(rows - delays * (rows < 30), [9, 11, 19, 21, 38, 40, 48, 50], [0, 9, 9, 2, 2, 5, 5, 0])
    values = cycles.ravel() + np.random.default_rng(0).normal(0, 0.02, 3600)
    patterns = build_patterns(as_series(values), [60 * np.arange(60)[:, None] + [0, 60]])
    frame = detect(values, patterns=patterns).to_frame()
    assert frame.start[frame.anomalous].tolist() == [2400] and frame.score[0] > 20


def test_gaps_and_cut_cycles_are_no_anomalies():
    recording = simulate_log(100, seed=4)[0]
    values = recording.values.copy()
    for cycle, row in ((10, 30), (20, 45), (30, 60), (40, 72)):
        values[cycle * SLOT + row : cycle * SLOT + row + 150] = np.nan
    values[5000:6000, 1] = np.nan
    anomalies = detect(replace(recording, values=values), HEALTHY)
    assert len(anomalies) >= 88 and not anomalies.anomalous.any()


def test_another_unit_is_converted_or_refused():
    log = replace(FAULTY, recordings=(replace(FAULTY[0], values=FAULTY[0].values * [1, 3.6, 1]),))
    converted = detect(replace(log, units={"airflow": "kg/h"}), HEALTHY)
    np.testing.assert_allclose(converted.scores.scores, detect(FAULTY, HEALTHY).scores.scores)
    with pytest.raises(recurra.InputError, match="airflow"):
        detect(replace(log, units={"airflow": "bar"}), HEALTHY)


def test_units_in_the_headings_of_frames_are_converted():
    def build_frame(log, unit, factor):
        frame = log[0].to_frame()
        return frame.assign(airflow=factor * frame.airflow).rename(columns={"airflow": f"airflow [{unit}]"})

    expected = detect(FAULTY, HEALTHY).scores.scores
    anomalies = detect(build_frame(FAULTY, "kg/h", 3.6), build_frame(HEALTHY, "g/s", 1))
    np.testing.assert_allclose(anomalies.scores.scores, expected)
    frames = [build_frame(HEALTHY, "g/s", 1), build_frame(HEALTHY, "kg/h", 3.6)]
    features = recurra.extract_features(frames, PATTERNS).groupby("recording")["mean_airflow [g/s]"].mean()
    assert features[0] == pytest.approx(features[1], rel=1e-3)


def test_arrays_take_the_channels_of_the_other_data():
    for data, reference in ((FAULTY, HEALTHY[0].values), (FAULTY[0].values, HEALTHY)):
        anomalies = detect(data, reference)
        assert set(FAULTS) <= set(get_anomalous_cycles(anomalies))
        assert get_row(anomalies, 60).channel == "airflow"


def test_a_log_in_blocks_gives_the_same_anomalies(monkeypatch):
    monkeypatch.setattr("recurra.blockwise.map_reduce.is_large", lambda log: True)
    monkeypatch.setattr("recurra.blockwise.partition.MAX_BLOCK_ROWS", 2500)
    anomalies = detect(FAULTY)
    assert get_anomalous_cycles(anomalies) == list(FAULTS) and len(anomalies) == 120


def test_events_are_patterns_too():
    events = recurra.find_events(HEALTHY, "speed > 13", min_length="20s", merge_within="10s")
    assert {60, 70} <= set(get_anomalous_cycles(detect(FAULTY, HEALTHY, events)))


def test_too_few_occurrences_give_no_result():
    anomalies = detect(simulate_log(3))
    assert anomalies.to_frame().p_value.tolist() == [1, 1, 1] and "Nothing was compared" in str(anomalies)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": simulate_log(3)}, "reference has under 5 occurrences"),
        ({"reference": "2024-01-01"}, "reference has under 5 occurrences"),
        ({"reference": 12}, "give a date"),
        ({"reference": "missing.csv"}, "reference: .*missing.csv"),
        ({"channels": "torque"}, "torque"),
        ({"patterns": PATTERNS[:0]}, "patterns is empty"),
        ({"patterns": [1]}, "patterns is a list"),
        ({"false_alarms": 2}, "false_alarms is 2"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(recurra.InputError, match=message):
        detect(FAULTY, **arguments)


def test_the_valve_and_pump_faults_of_the_hydraulic_rig(shared):
    log, truth = (
        pd.read_parquet(shared / "data/hydraulic.parquet"),
        pd.read_csv(shared / "data/hydraulic_truth.csv"),
    )
    truth = truth[(truth.unstable == 0) & (truth.cooler > 3)]
    healthy = truth.cycle[(truth.valve == 100) & (truth.pump_leak == 0)].to_numpy()
    patterns = recurra.discover(log[["time", "PS1"]][60_000:66_000], threads=1)
    frame = detect(log, log[(log.time // 60).isin(healthy[::2])], patterns).to_frame()
    scores = frame.score.groupby((frame.start + frame.stop) // 120).max()
    for is_faulty in (
        (truth.valve < 100) & (truth.pump_leak == 0),
        (truth.valve == 100) & (truth.pump_leak > 0),
    ):
        faulty, held_out = scores[truth.cycle[is_faulty]], scores[healthy[1::2]]
        assert mannwhitneyu(faulty, held_out).statistic >= 0.99 * len(faulty) * len(held_out)


def build_edge_cycles(at_start):
    """Return 30 recordings with one cycle, at their start or end, and its pattern. Cycle 7 vibrates."""
    recordings, lengths = [], []
    for day in range(30):
        recording, [[start, stop]] = simulate_recording(1, {0: add_vibration} if day == 7 else {}, day=day)
        cycle = recording.values[start:stop]
        rest = np.random.default_rng(day).normal([10, 4, 1], [0.2, 0.2, 0.1], (200, 3))
        values = np.vstack([cycle, rest] if at_start else [rest, cycle])
        recordings.append(recurra.Recording(values, recording.channels, recording.name))
        lengths.append(len(cycle))
    series = as_series(recordings, channels=["speed"])
    edges, lengths = series.valid_segments, np.array(lengths)
    starts = edges[:, 0] if at_start else edges[:, 1] - lengths
    return recordings, build_patterns(series, [np.column_stack([starts, starts + lengths])])


def test_a_cycle_that_begins_every_recording_is_scored():
    recordings, patterns = build_edge_cycles(at_start=True)
    frame = detect(recordings, patterns=patterns, false_alarms=0.05).to_frame()
    assert (frame.score > 0).sum() >= 25 and frame.recording[frame.anomalous].tolist() == ["day 7"]


def test_the_report_allows_a_pattern_without_a_model(tmp_path):
    recordings, patterns = build_edge_cycles(at_start=False)
    anomalies = detect(recordings, patterns=patterns)
    assert len(anomalies) and not anomalies.baseline.models
    anomalies.save_report(tmp_path / "anomalies.html")
    assert "Nothing was compared" in (tmp_path / "anomalies.html").read_text(encoding="utf-8")
