"""`trend` and `extract_features` with files in several units, and with the result of `find_events`."""

import numpy as np
import pandas as pd
import pytest
from worn_machines import make_drift, simulate_machine

import recurra
from recurra.cli import main


@pytest.fixture(scope="module")
def drifting():
    return simulate_machine(12, 4, airflow=make_drift(0.3))


def write_trips(directory, log, units, convert_values):
    """Write a file for each trip, with airflow in the second of `units` from the seventh trip on."""
    directory.mkdir()
    for index, trip in enumerate(log):
        airflow, is_late = trip.column("airflow"), index >= 6
        columns = {"time": trip.times, "speed [km/h]": trip.column("speed")}
        columns[f"airflow [{units[is_late]}]"] = convert_values(airflow) if is_late else airflow
        pd.DataFrame(columns).to_csv(directory / f"trip {index:02}.csv", index=False)
    return directory


@pytest.mark.parametrize(
    ("units", "convert_values"),
    [(("g/s", "kg/h"), lambda values: 3.6 * values), (("°C", "°F"), lambda values: 1.8 * values + 32)],
)
def test_a_response_is_converted_to_its_first_unit(drifting, tmp_path, units, convert_values):
    log, patterns = drifting
    mixed = write_trips(tmp_path / "mixed", log, units, convert_values)
    uniform = write_trips(tmp_path / "uniform", log, [units[0]] * 2, np.asarray)
    expected = recurra.trend(uniform, patterns, "airflow").of("airflow")
    assert str(recurra.trend(mixed, patterns, "airflow").of("airflow")) == str(expected)
    pd.testing.assert_frame_equal(*(recurra.extract_features(path, patterns) for path in (mixed, uniform)))

    patterns.save(tmp_path / "patterns.json")
    assert main(["trend", str(mixed), "--patterns", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    row = pd.read_csv(tmp_path / "out/trends.csv").iloc[0]
    assert (row.change, row.summary) == (pytest.approx(expected.change, rel=1e-4), str(expected))
    assert row.slope_unit == f"{units[0]} per day"


def test_units_that_cannot_be_converted_are_refused(drifting, tmp_path):
    directory = write_trips(tmp_path / "trips", drifting[0], ("g/s", "l/min"), np.asarray)
    with pytest.raises(recurra.InputError, match="g/s and l/min"):
        recurra.trend(directory, drifting[1], "airflow")


def test_events_are_followed_and_an_empty_result_is_applied(drifting):
    log, idle_log = drifting[0], simulate_machine(2, 4, size=lambda age: 0.01)[0]
    events, no_events = (recurra.find_events(each, "speed > 56", "speed < 52") for each in (log, idle_log))
    assert len(events) == 1 and not no_events
    for patterns in (events, no_events):
        features = recurra.extract_features(log, patterns, "speed")
        assert features[["start", "stop"]].to_numpy().tolist() == events[0].intervals.tolist()
        pooled = recurra.trend(log, patterns, "airflow").of("airflow")
        assert pooled.changed and pooled.percent == pytest.approx(30, abs=5)
        assert pooled.occurrences == len(events[0])
        assert recurra.extract_features(idle_log, patterns).empty
        assert not recurra.trend(idle_log, patterns, "airflow").changes
