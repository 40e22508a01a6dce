"""`trend` on machines whose faults are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from worn_machines import START, make_drift, make_step, simulate_machine

import recurra

DAYS = 230
LEVEL = 0.4 * (50 + 20 * 0.25)


def list_changed(trends):
    return {(trend.pattern, trend.response) for trend in trends.changes}


def replace_recordings(log, change, **fields):
    """A log in which `change(recording, position)` has replaced each recording."""
    return replace(log, recordings=tuple(change(one, position) for position, one in enumerate(log)), **fields)


@pytest.fixture(scope="module")
def drifting():
    return simulate_machine(airflow=make_drift(0.1))


def test_a_drift_is_reported_in_units_a_day(drifting):
    trends = recurra.trend(*drifting, responses=["airflow"])
    frame = trends.to_frame()
    assert list(frame.columns[:6]) == ["pattern", "response", "slope", "slope_low", "slope_high", "changed"]
    assert frame.changed.dtype == bool
    assert list_changed(trends) == {("all", "airflow"), (1, "airflow"), (2, "airflow")}
    assert len(frame) == 3 + 2 * 3
    pooled = trends.of("airflow")
    assert pooled.slope_low < 0.1 * LEVEL / DAYS < pooled.slope_high
    assert pooled.percent == pytest.approx(10, abs=1.5)
    assert (frame.kind[0], frame.slope_unit[0]) == ("drift", "g/s per day")
    assert "airflow in pattern 1 rose" in str(trends)
    assert "% from January 2025 to August 2025" in str(trends)


def test_trips_that_differ_raise_few_alarms_and_intervals_hold():
    runs = [
        recurra.trend(*simulate_machine(12, 16, trip_noise=0.1, seed=seed), "airflow") for seed in range(40)
    ]
    assert sum(bool(trends.changes) for trends in runs) <= 4
    assert sum(trends[0].slope_low < 0 < trends[0].slope_high for trends in runs) >= 36


@pytest.mark.parametrize(
    ("option", "measure"),
    [
        ({"size": lambda age: 1 + 0.6 * age}, "amplitude"),
        ({"length": lambda age: 1 + 0.3 * age}, "duration"),
        ({"probability": lambda age: 1 - 0.8 * age}, "frequency"),
    ],
)
def test_a_changing_load_is_no_change_in_the_response(option, measure):
    trends = recurra.trend(*simulate_machine(40, trip_noise=0.002, **option), "airflow")
    assert list_changed(trends) == {(1, measure), (2, measure)}
    assert (trends.of(measure, 1).slope > 0) == (measure != "frequency")


def test_a_step_is_dated():
    frame = recurra.trend(*simulate_machine(airflow=make_step(2, 0.6)), "airflow").to_frame()
    assert frame.kind[:3].tolist() == ["step"] * 3
    assert frame.step[0] == pytest.approx(2, abs=0.25)
    days = [(frame[name][0] - START).days for name in ("step_after", "step_by")]
    assert days == [130, 140]
    assert "between 11 May 2025 and 21 May 2025" in frame.summary[0]


def test_wear_that_sets_in_late_is_found_and_dated():
    machines = (
        simulate_machine(airflow=lambda values, ages, trip: values * (1 + 0.3 * ages**6), seed=seed)
        for seed in range(5)
    )
    rows = [recurra.trend(*machine, "airflow").of("airflow") for machine in machines]
    assert {row.kind for row in rows} == {"drift"}
    assert [row.percent for row in rows] == pytest.approx([30] * 5, abs=3)
    assert all(row.drift_to == row.last for row in rows)
    assert all(140 <= (row.drift_from - START) / np.timedelta64(1, "D") <= 180 for row in rows)


def test_a_repair_shows_amid_the_wear():
    log, patterns = simulate_machine(
        40, airflow=lambda values, ages, trip: values + 6 * ages - 4 * (trip >= 20)
    )
    pooled = recurra.trend(log, patterns, "airflow").of("airflow")
    assert (pooled.changed, pooled.kind) == (True, "drift and step")
    assert pooled.step == pytest.approx(-4, abs=0.4)
    assert "stepped down" in str(pooled) and "otherwise rose" in str(pooled)


def test_a_growing_swing_is_reported_where_the_mean_stays():
    def add_vibration(values, ages, trip):
        return np.random.default_rng(trip).normal(0, 1 + 0.5 * ages)

    pooled = recurra.trend(*simulate_machine(airflow=add_vibration), "airflow").of("airflow")
    assert (pooled.changed, pooled.measure) == (True, "swing")
    assert pooled.percent == pytest.approx(50, abs=8)


def test_outlying_trips_do_not_bias_the_slope():
    log, patterns = simulate_machine(
        airflow=lambda values, ages, trip: values * (1 + 0.1 * ages) + 1e3 * (trip in (2, 22))
    )
    assert recurra.trend(log, patterns, "airflow").of("airflow").percent == pytest.approx(10, abs=2.5)


def test_deviations_count_from_the_reference_period(drifting):
    for reference, last_trip in ((None, 5), ("2025-01-21", 2), (["2025-01", "2025-02"], 5)):
        frame = recurra.trend(*drifting, "airflow", reference=reference).occurrence_frame()
        frame = frame[(frame.response == "airflow") & (frame.pattern == 1)]
        assert set(frame.recording[frame.reference]) == {f"trip {trip}" for trip in range(last_trip + 1)}
        assert frame.deviation[frame.reference].median() == pytest.approx(0, abs=1e-9)
        assert frame.deviation_percent.tail(8).mean() == pytest.approx(9, abs=2)
    assert frame[["start", "stop"]].to_numpy().tolist() == drifting[1][0].intervals.tolist()


def test_unusual_occurrences_are_marked():
    def add_faults(values, ages, trip):
        values[10:70] += 8 * (trip == 4)
        values[20:50] += 5 * np.sin(np.arange(30) * 2 * np.pi / 10) * (trip == 9)
        return values

    frame = recurra.trend(*simulate_machine(airflow=add_faults), "airflow").occurrence_frame()
    assert frame[frame.unusual][["recording", "start"]].to_numpy().tolist() == [
        ["trip 4", 10],
        ["trip 9", 10],
    ]


def test_adjusting_removes_a_seasonal_effect():
    def get_temperature(ages, trip):
        return 25 * ages + np.random.default_rng(trip).normal(0, 4)

    log, patterns = simulate_machine(
        ambient=get_temperature, airflow=lambda v, ages, trip: v - 0.1 * get_temperature(ages, trip)
    )
    plain = recurra.trend(log, patterns, "airflow")
    assert plain.of("airflow").changed and "seasons" in plain.notes[-1]
    assert not recurra.trend(log, patterns, "airflow", adjust="ambient").changes


def test_a_channel_that_mimics_time_widens_the_interval():
    log, patterns = simulate_machine(airflow=make_drift(0.1), ambient=lambda ages, trip: 20 * ages)
    pooled = recurra.trend(log, patterns, "airflow", adjust="ambient").of("airflow")
    assert not pooled.changed and pooled.slope_low < 0 < pooled.slope_high


def test_a_filter_keeps_cold_runs_out():
    def is_cold(ages, trip):
        return (np.arange(len(ages)) < 400) & (trip >= 12)

    log, patterns = simulate_machine(
        ambient=lambda *at: 90.0 - 60 * is_cold(*at), airflow=lambda v, *at: v + 5 * is_cold(*at)
    )
    assert recurra.trend(log, patterns, "airflow").of("airflow").changed
    warm = recurra.trend(log, patterns, "airflow", where="Ambient > 80")
    assert not warm.changes
    assert warm.of("airflow").occurrences == 144


def test_the_axis_may_be_a_channel(drifting):
    frame = recurra.trend(*drifting, "airflow", along="odometer").to_frame()
    assert frame.slope_low[0] < 0.1 * LEVEL / 5000 < frame.slope_high[0]
    assert frame.slope_unit[0] == "g/s per km"
    assert "from 1,000 km to 6,000 km" in frame.summary[0]


def test_each_machine_gets_a_trend_and_a_fleet_comparison():
    def add_machine_faults(values, ages, trip):
        return values * (1 + 0.15 * (trip % 4 == 1) + 0.2 * (ages - 0.5) * (trip % 4 == 2))

    log, patterns = simulate_machine(64, 4, airflow=add_machine_faults)
    names = ["abcd"[trip % 4] for trip in range(64)]
    trends = recurra.trend(log, patterns, "airflow", machine=names)
    assert {trend.machine for trend in trends.changes} == {"c"}
    frame = trends.fleet_frame().set_index("machine")
    assert frame.level_differs.tolist() == [False, True, False, False]
    assert frame.slope_differs.tolist() == [False, False, True, False]
    assert frame.level_gap["b"] == pytest.approx(0.15 * LEVEL, rel=0.1)
    labelled = replace_recordings(log, lambda one, trip: replace(one, labels={"vin": names[trip]}))
    by_name = {one.name: name for one, name in zip(log, names, strict=True)}
    for data, machine in ((labelled, "vin"), (log, by_name)):
        assert recurra.trend(data, patterns, "airflow", machine=machine).to_frame().equals(trends.to_frame())


def test_one_long_recording_is_cut_into_blocks():
    assert not recurra.trend(*simulate_machine(1, 200), "airflow").changes
    assert recurra.trend(*simulate_machine(1, 200, airflow=make_drift(0.05)), "airflow")[
        0
    ].percent == pytest.approx(5, abs=0.5)
    frame = recurra.trend(*simulate_machine(1, 200, airflow=make_step(2, 0.63)), "airflow").to_frame()
    assert frame.step_after[0] < START + np.timedelta64(12_600, "s") < frame.step_by[0]
    assert frame.step_by[0] - frame.step_after[0] < pd.Timedelta(seconds=150)


def test_two_recordings_are_too_few():
    trends = recurra.trend(*simulate_machine(2, 40, trip_noise=0.2), "airflow")
    frame = trends.to_frame()
    assert not frame.changed.any() and frame.slope.isna().all() and set(frame.kind) == {"too few"}
    assert "three or more days" in str(trends)


def test_gaps_in_a_response_cost_only_their_occurrences():
    def add_gaps(values, ages, trip):
        values[5:60] = np.nan
        values[::7] = np.nan
        return values * (1 + 0.1 * ages) * (np.nan if trip == 3 else 1)

    trends = recurra.trend(*simulate_machine(airflow=add_gaps), "airflow")
    assert trends.of("airflow").occurrences == 23 * 7
    assert trends.of("airflow").percent == pytest.approx(10, abs=1.5)
    assert "airflow is missing in 31 of 192 occurrences." in trends.notes


@pytest.mark.parametrize("value", [0.0, 7.1, np.nan])
def test_a_dead_response_never_changes(value):
    assert not recurra.trend(
        *simulate_machine(airflow=lambda values, *_: values * 0 + value), "airflow"
    ).changes


@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e12, 0), (1, 1e9), (1, -100)])
def test_scale_and_offset_do_not_matter(factor, offset):
    def rescale_values(values, ages, trip):
        return (values + 2 * ages) * factor + offset

    pooled = recurra.trend(*simulate_machine(airflow=rescale_values), "airflow").of("airflow")
    assert pooled.changed and pooled.slope_low < 2 * factor / DAYS < pooled.slope_high


def test_new_dates_order_and_threads_are_followed(drifting):
    log, patterns = drifting
    expected = recurra.trend(log, patterns, "airflow", threads=1).to_frame()
    assert recurra.trend(log, patterns, "airflow", threads=3).to_frame().equals(expected)
    assert recurra.trend(log[::-1], patterns, "airflow").to_frame().slope.tolist() == pytest.approx(
        expected.slope, abs=1e-9
    )
    swapped = replace_recordings(log, lambda one, trip: replace(one, times=log[-1 - trip].times))
    assert recurra.trend(swapped, patterns, "airflow")[0].slope == pytest.approx(-expected.slope[0], rel=0.02)


def test_other_data_under_the_same_names_is_matched_anew(drifting):
    log, _ = simulate_machine(airflow=make_drift(0.1), probability=lambda age: 0.5, seed=1)
    trends = recurra.trend(log, drifting[1], "airflow")
    assert 70 < trends.of("airflow").occurrences < 120
    assert trends.of("airflow").percent == pytest.approx(10, abs=2)


def test_frames_and_arrays_serve_as_data(drifting):
    log, patterns = drifting
    frames = [pd.DataFrame(one.values, columns=one.channels).assign(time=one.times) for one in log]
    for data in (frames, pd.concat(frames)):
        pooled = recurra.trend(data, patterns, "airflow").of("airflow")
        assert (pooled.blocks, pooled.percent) == (24, pytest.approx(10, abs=1.5))
    arrays = [one.values[:, :2] for one in log]
    frame = recurra.trend(arrays, recurra.discover([one[:, 0] for one in arrays]), responses=[1]).to_frame()
    assert (frame.slope_unit[0], frame.changed[0]) == ("per recording", True)
    assert frame.percent[0] == pytest.approx(10, abs=1.5)


def test_by_default_every_other_channel_is_a_response(drifting):
    trends = recurra.trend(*drifting, along="odometer")
    assert [trend.response for trend in trends if trend.pattern == "all"] == ["airflow", "ambient"]


def test_no_patterns_give_an_empty_result(drifting, tmp_path):
    trends = recurra.trend(drifting[0], drifting[1][:0], "airflow")
    assert not len(trends.to_frame()) and not len(trends.occurrence_frame()) and not len(trends.fleet_frame())
    assert "no patterns" in str(trends)
    trends.save_report(tmp_path / "trend.html")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"responses": "airflw"}, "did you mean 'airflow'"),
        ({"responses": [1.5]}, "must name channels"),
        ({"where": "warm"}, "a comparison and a number"),
        ({"where": "ambient > 900"}, "no occurrence has ambient > 900"),
        ({"responses": "airflow", "adjust": "airflow"}, "keep it in one"),
        ({"machine": "speed"}, "one value throughout"),
        ({"machine": ["a"]}, "1 names for 24 recordings"),
        ({"machine": {"trip 0": "a"}}, "no entry for the recording 'trip 1'"),
        ({"reference": "spring"}, "give a date"),
        ({"reference": "2020"}, "no occurrence lies in the reference period"),
        ({"false_alarms": 5}, "at most 0.5"),
    ],
)
def test_bad_options_are_explained(drifting, options, message):
    with pytest.raises(recurra.InputError, match=message):
        recurra.trend(*drifting, **options)
