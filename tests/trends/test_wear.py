"""`trend` reports the wear that is there, at its size and location, and none that is not."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted_results import build_patterns, with_phases
from worn_machines import START, make_drift, make_offsets, make_step, simulate_machine

import recurra
from recurra.io.conversion import as_series


def count_alarms(start_days, draw_offsets, trial_count=20):
    alarm_count = 0
    for seed in range(trial_count):
        offsets = make_offsets(draw_offsets(np.random.default_rng(seed)))
        machine = simulate_machine(
            len(start_days), 4, start_days=start_days, airflow=offsets, trip_noise=0, seed=seed
        )
        alarm_count += bool(recurra.trend(*machine, "airflow").changes)
    return alarm_count


def test_three_days_with_an_offset_each_are_no_wear():
    start_days = np.repeat(np.arange(3), 4) + np.tile(np.arange(4), 3) / 12
    assert count_alarms(start_days, lambda random: np.repeat(random.normal(size=3), 4)) <= 3


def test_weeks_with_an_offset_each_are_no_wear():
    assert count_alarms(np.arange(28), lambda random: np.repeat(random.normal(size=4), 7), 10) <= 2


def test_merged_days_do_not_straddle_weeks():
    def draw_offsets(random):
        return np.repeat(random.normal(size=10), 7)

    assert count_alarms(np.arange(70), draw_offsets, 5) <= 1


def test_months_with_an_offset_each_are_no_wear():
    days = np.arange(0, 180, 4)
    months = (START + days.astype("m8[D]")).astype("M8[M]").astype(int) % 12
    assert count_alarms(days, lambda random: random.normal(size=12)[months], 10) <= 2


@pytest.mark.parametrize(("fault", "is_seasonal"), [(make_drift(0.2), True), (make_step(4, 0.5), False)])
def test_a_change_that_a_season_would_explain_says_so(fault, is_seasonal):
    machine = simulate_machine(start_days=5 * np.arange(24), airflow=fault)
    pooled = recurra.trend(*machine, "airflow").of("airflow")
    assert pooled.changed and pooled.may_be_seasonal == is_seasonal == ("a season" in str(pooled))


def test_a_year_of_seasons_is_no_wear():
    days = np.arange(0, 360, 15)
    assert (
        count_alarms(days, lambda r: np.sin(2 * np.pi * (days / 365 + r.random())) + r.normal(0, 0.2, 24))
        <= 3
    )


@pytest.mark.parametrize("time_constant", [400, 2000])
def test_a_warm_up_on_each_day_is_no_wear(time_constant):
    def add_warm_up(values, ages, trip):
        return values + 5 * (1 - np.exp(-np.arange(len(values)) / time_constant))

    machines = (
        simulate_machine(4, 40, start_days=range(4), airflow=add_warm_up, seed=seed) for seed in range(5)
    )
    results = [recurra.trend(*machine, "airflow") for machine in machines]
    assert sum(bool(trends.changes) for trends in results) <= 1
    assert "A warm-up cycle was allowed for in airflow." in results[0].notes


@pytest.mark.parametrize("seed", range(2, 5))
@pytest.mark.parametrize("wear", [0.0, 0.08])
def test_a_slowly_rising_set_point_is_told_from_wear(wear, seed):
    log, patterns = simulate_machine(trip_noise=0.005, seed=seed)
    recordings = [
        replace(each, values=(each.values + np.array([10, 4, 0, 0]) * age) * [1, 1 + wear * age, 1, 1])
        for each, age in zip(log, np.linspace(0, 1, len(log)), strict=True)
    ]
    pooled = recurra.trend(recordings, patterns, "airflow").of("airflow")
    assert pooled.changed == bool(wear) and pooled.percent == pytest.approx(100 * wear, abs=2.5)
    assert pooled.raw_percent > 15


def test_wear_is_sized_beside_the_seasons():
    days = np.arange(0, 720, 15)
    offsets = make_offsets(2 * np.sin(2 * np.pi * days / 365) + 3 * days / days[-1])
    trends = recurra.trend(*simulate_machine(48, 4, start_days=days, airflow=offsets), "airflow")
    assert (trends.of("airflow").kind, trends.of("airflow").change) == ("drift", pytest.approx(3, abs=0.4))
    assert "A yearly cycle was allowed for in airflow." in trends.notes


@pytest.mark.parametrize(("drift", "expected_kind"), [(0.0, "too few"), (0.3, "drift")])
def test_the_cut_into_files_does_not_matter(drift, expected_kind):
    def add_faults(values, ages, trip):
        return values + 2 * trip + drift * np.arange(len(values)) / 100

    log, patterns = simulate_machine(2, 48, start_days=[0, 1], airflow=add_faults)
    frame = pd.concat(recording.to_frame() for recording in log).reset_index()
    results = [
        recurra.trend(
            [frame[start : start + size] for start in range(0, len(frame), size)], patterns, "airflow"
        ).of("airflow")
        for size in (9600, 4800, 1600)
    ]
    assert len({result.changed for result in results}) == 1
    assert all(result.kind.startswith(expected_kind) for result in results)


def test_every_step_is_dated_and_sized():
    def add_steps(values, ages, trip):
        return values + np.array([0, 4, 12, 7])[np.searchsorted([0.21, 0.5, 0.77], ages)]

    pooled = recurra.trend(*simulate_machine(1, 300, airflow=add_steps), "airflow").of("airflow")
    seconds = (np.array(pooled.change_points) - START) / np.timedelta64(1, "s")
    assert seconds == pytest.approx(np.array([0.21, 0.5, 0.77]) * 30_000, abs=150)
    assert pooled.step_sizes == pytest.approx([4, 8, -5], abs=0.3)
    assert (pooled.kind, pooled.step, pooled.change) == (
        "step",
        pytest.approx(8, abs=0.3),
        pytest.approx(7, abs=0.3),
    )


def test_a_step_in_the_last_three_days_of_a_long_log_is_found():
    machine = simulate_machine(
        140, 2, start_days=range(140), airflow=lambda values, ages, trip: values + 5 * (trip >= 137)
    )
    pooled = recurra.trend(*machine, "airflow").of("airflow")
    assert (pooled.kind, pooled.change) == ("step", pytest.approx(5, abs=0.5))


def test_a_fault_that_was_repaired_is_not_called_a_drift():
    machine = simulate_machine(36, airflow=lambda values, ages, trip: values + 5 * (12 <= trip < 24))
    assert "changed for a time" in str(recurra.trend(*machine, "airflow").of("airflow"))


def test_a_change_within_a_long_gap_is_dated_to_the_gap():
    days = np.r_[np.arange(12), 200 + np.arange(12)]
    pooled = recurra.trend(*simulate_machine(start_days=days, airflow=make_drift(0.0)), "airflow").of(
        "airflow"
    )
    assert not pooled.changed
    pooled = recurra.trend(*simulate_machine(start_days=days, airflow=make_step(2, 0.5)), "airflow").of(
        "airflow"
    )
    assert pooled.kind == "step" and "between 12 January 2025 and 20 July 2025" in str(pooled)


@pytest.mark.parametrize("fault", [make_step(4, 0.3), lambda values, ages, trip: values + 8 * ages**4])
def test_the_sentence_the_frame_and_the_page_give_one_change(fault, tmp_path):
    log, patterns = simulate_machine(airflow=fault)
    trends = recurra.trend(replace(log, units={"airflow": "°C"}), patterns, "airflow")
    row = trends.to_frame().iloc[0]
    trends.save_report(tmp_path / "trend.html")
    assert row.change == pytest.approx(fault(0, 1.0, 0), rel=0.1) and np.isnan(row.percent)
    assert f" {row.change:.2g} °C" in row.summary
    assert f"+{row.change:.2g} °C" in (tmp_path / "trend.html").read_text(encoding="utf-8")


def test_nothing_falls_by_more_than_all_of_it():
    machine = simulate_machine(30, 16, probability=lambda age: max(1 - 2 * age, 0))
    frequency = recurra.trend(*machine, "airflow").of("frequency", 1)
    assert frequency.slope * 290 < -frequency.baseline
    assert frequency.percent == -100 and "interval -100% to" in str(frequency)
    assert str(frequency).startswith("pattern 1 stopped occurring")


def test_the_raw_change_is_shown_where_the_load_explains_it():
    trends = recurra.trend(*simulate_machine(trip_noise=0.002, size=lambda age: 1 + age), "airflow")
    adjusted = trends.of("airflow", 1)
    assert not adjusted.changed and abs(adjusted.percent) < 1
    assert adjusted.raw_percent == pytest.approx(16, abs=4) and "as measured" in str(adjusted)


def test_the_largest_change_leads():
    machine = simulate_machine(airflow=make_drift(0.1), ambient=lambda ages, trip: 10 + 10 * ages + trip % 2)
    assert [trend.response for trend in recurra.trend(*machine, ["airflow", "ambient"]).changes[:2]] == [
        "ambient",
        "airflow",
    ]


def add_local_fault(values, ages, trip):
    """Raise the airflow from 10 s to 20 s into each occurrence, in the later half of the trips."""
    return values + 6 * (ages > 0.5) * np.isin(np.arange(len(values)) % 100, range(20, 30))


def test_a_change_is_located_in_the_template():
    location = recurra.trend(*simulate_machine(airflow=add_local_fault), "airflow").of("airflow", 1).location
    start, stop = (float(word) for word in location.split()[1:5:3])
    assert (start, stop) == pytest.approx((10, 20), abs=1.5) and location.endswith("of pattern 1")


@pytest.mark.parametrize(
    ("bounds", "expected_phase"),
    [([[0, 0.15], [0.15, 0.45], [0.45, 1]], 2), ([[0.1, 0.9]], 1), ([[0, 0.1], [0.6, 1]], None)],
)
def test_a_change_is_located_in_a_phase(bounds, expected_phase):
    log, patterns = simulate_machine(airflow=add_local_fault)
    trend = recurra.trend(log, with_phases(patterns, bounds), "airflow").of("airflow", 1)
    assert trend.phase == expected_phase
    assert (f"mostly in phase {expected_phase} of pattern 1" if expected_phase else "mostly from") in str(
        trend
    )


def test_an_even_change_has_no_location():
    assert not recurra.trend(*simulate_machine(airflow=make_step(2, 0.5)), "airflow").of("airflow").location


def test_the_whole_log_serves_where_occurrences_are_few():
    def add_noise(values, ages, trip):
        return values * (1 + 0.03 * ages) + np.random.default_rng(trip).normal(0, 4, len(values))

    log, patterns = simulate_machine(24, 40, airflow=add_noise, probability=lambda age: 0.03, trip_noise=0)
    pooled = recurra.trend(log, patterns, "airflow").of("airflow")
    assert pooled.changed and pooled.windows > 100 * pooled.occurrences
    assert pooled.percent == pytest.approx(3, abs=0.7)


def test_a_feature_and_the_pooled_duration_can_be_followed():
    log, patterns = simulate_machine(length=lambda age: 1 + 0.5 * age)
    trends = recurra.trend(log, patterns, ["integral_Airflow", "duration"])
    integral = trends.of("integral_airflow")
    assert (integral.measure, integral.unit) == ("feature", "g/s·s")
    assert [integral.percent, trends.of("duration").percent] == pytest.approx([50, 50], abs=7)


@pytest.mark.parametrize("load", ["PS1", "EPS1"])
def test_the_hydraulic_coolers_are_found(shared, load):
    log = recurra.read(shared / "data/hydraulic.parquet")
    patterns = build_patterns(as_series(log, channels=[load]), [60 * np.arange(2205)[:, None] + [0, 60]])
    trends = recurra.trend(log, patterns, ["CE", "TS1"])
    for name in ("CE", "TS1"):
        levels = [part.mean() for part in np.split(log[0].column(name), [732 * 60, 1464 * 60])]
        assert np.divide(trends.of(name).change_points, 60) == pytest.approx([732, 1464], abs=10)
        assert trends.of(name).step_sizes == pytest.approx(np.diff(levels), rel=0.15)
