"""`trend` on careless dates, and with options as people write them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from worn_machines import make_drift, simulate_machine

import recurra
from recurra.io.conversion import as_log
from recurra.trends.options import parse_options


@pytest.fixture(scope="module")
def drifting():
    return simulate_machine(airflow=make_drift(0.1))


@pytest.mark.parametrize("start", [np.datetime64("1970-01-01", "ns"), np.datetime64("2000-01-01", "ns"), 0.0])
def test_a_recording_without_a_true_date_does_not_decide_the_slope(drifting, start):
    log, patterns = drifting
    since = log[5].times - log[5].times[0]
    unset = replace(log[5], times=since if isinstance(start, float) else start + since)
    data = as_log([*log.recordings[:5], unset, *log.recordings[6:]])
    trends = recurra.trend(data, patterns, "airflow")
    assert trends.of("airflow").slope == pytest.approx(recurra.trend(*drifting, "airflow")[0].slope, rel=0.05)
    assert any("other dates: trip 5" in note for note in trends.notes)
    assert any("no date for trip 5" in note for note in data.notes) == isinstance(start, float)
    assert trends.plot().data


@pytest.mark.parametrize(
    "end", ["20250312", "2025-03-12T10:00+09:00", pd.Timestamp("2025-03-12 10:00", tz="Asia/Tokyo")]
)
def test_the_reference_is_read_on_the_clock_of_the_log(drifting, end):
    frame = recurra.trend(*drifting, "airflow", reference=end).occurrence_frame()
    assert set(frame[frame.reference].recording) == {f"trip {number}" for number in range(8)}


def test_a_reference_that_is_no_date_is_refused(drifting):
    with pytest.raises(recurra.InputError, match="give a date"):
        recurra.trend(*drifting, "airflow", reference="202503")


def test_conditions_and_the_axis_as_people_write_them(drifting):
    def parse_arguments(along=None, where=None):
        return parse_options(drifting[0], "airflow", along=along, where=where)

    assert parse_arguments(along="Time").along is None
    [expression] = parse_arguments(where="Ambient>-5 and odometer = 3").where
    assert str(expression) == "ambient > -5 and odometer = 3"
    either = recurra.trend(*drifting, "airflow", where="odometer < 2000 or odometer > 5000")
    assert either.of("airflow").blocks == 10


def test_of_and_plot_follow_every_argument(drifting):
    trends = recurra.trend(*drifting, "airflow", machine=["a", "b"] * 12)
    assert trends.of("Airflow [g/s]", 2, "b") is trends.of("airflow", 2, "b")
    assert trends.plot(pattern=2, machine="b").layout.title.text.startswith("b: airflow in pattern 2")
    with pytest.raises(recurra.InputError, match="machine is 'c'"):
        trends.plot(machine="c")


def test_an_interval_that_misses_zero_without_an_alarm_says_why():
    trend = recurra.trend(*simulate_machine(airflow=make_drift(0.03)), "airflow", false_alarms=1e-9).of(
        "airflow"
    )
    assert trend.slope_low > 0 and not trend.changed
    assert "can be chance" in str(trend)


def test_the_table_sorts_by_pattern_and_can_be_stored(drifting, tmp_path):
    frame = recurra.trend(*drifting, "airflow").to_frame()
    assert frame.sort_values("pattern").pattern.unique().tolist() == ["all", 1, 2]
    assert [len(frame[frame.pattern == key]) for key in ("all", 1)] == [1, 4]
    frame.astype({"pattern": str}).to_parquet(tmp_path / "trends.parquet")
    assert pd.read_parquet(tmp_path / "trends.parquet").pattern[0] == "all"
