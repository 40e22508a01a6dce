"""What `read` makes of a table: its times, its channels and its recordings."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import recurra
from recurra.cli import main
from recurra.io.conversion import as_series

ROWS = np.arange(200)
WAVE = np.round(np.sin(ROWS / 4), 2)
TIMES = pd.date_range("2024-03-05 23:59", periods=200, freq="s")


@pytest.fixture
def save(tmp_path):
    def save_columns(name="log.csv", header=True, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False, header=header)
        return tmp_path / name

    return save_columns


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("t", ROWS / 2),
        ("Time [ms]", ROWS * 500),
        ("time_us", ROWS * 5e5),
        ("Zeit (min)", ROWS / 120),
        ("millis", ROWS * 500),
    ],
)
def test_times_as_numbers(save, name, numbers):
    log = recurra.read(save(a=WAVE, **{name: numbers}))
    assert log.channels == ("a",)
    np.testing.assert_allclose(log[0].times, ROWS / 2)


@pytest.mark.parametrize("scale", [1, 1e3, 1e6, 1 / 86400])
def test_epoch_and_spreadsheet_times(save, scale):
    numbers = (TIMES.as_unit("s").asi8 + 25569 * 86400 * (scale < 1)) * scale
    np.testing.assert_array_equal(recurra.read(save(time=numbers, a=WAVE))[0].times, TIMES)


def test_a_signal_named_like_a_time_stays_a_channel(save):
    log = recurra.read(save(T=20 + WAVE, injection_time=WAVE, **{"time [km]": WAVE}))
    assert (len(log.channels), log[0].times) == (3, None)


def test_the_first_column_of_a_file_without_a_header(save):
    assert as_series(recurra.read(save(header=False, t=ROWS / 4, a=WAVE))).step == 0.25
    log = recurra.read(save(header=False, row=ROWS + 1, a=WAVE))
    assert (log.channels, log[0].times) == (("1",), None)


@pytest.mark.parametrize("name", ["2024-03-05_a.csv", "log20240305T2359.csv", "Fahrt 05.03.2024.csv"])
@pytest.mark.parametrize("spelling", ["%H:%M:%S", "%I:%M:%S %p", "%H:%M:%S:000"])
def test_time_of_day_takes_its_date_from_the_name_and_crosses_midnight(save, name, spelling):
    np.testing.assert_array_equal(
        recurra.read(save(name, at=TIMES.strftime(spelling), a=WAVE))[0].times, TIMES
    )


@pytest.mark.parametrize(("spelling", "first"), [("%H:%M:%S", 86340), ("%M:%S.0", 3540)])
def test_time_of_day_without_a_date_is_seconds(save, spelling, first):
    np.testing.assert_array_equal(
        recurra.read(save(at=TIMES.strftime(spelling), a=WAVE))[0].times, first + ROWS
    )


def test_excluded_columns_can_be_selected(save):
    counters = {"row": ROWS, "odometer": np.cumsum(WAVE**2), "alive": ROWS % 16}
    path = save(time=TIMES, a=WAVE, **counters, unit=7, spare=np.nan, van="K 12", mode=list("aabb") * 50)
    log = recurra.read(path)
    assert log.channels == ("a",)
    assert log.unused == {
        **{"row": "row number", "odometer": "counter", "alive": "counter"},
        **{"unit": "constant", "spare": "empty", "van": "text", "mode": "text"},
    }
    assert log[0].labels == {"van": "K 12", "unit": "7"}
    np.testing.assert_allclose(log.select("odometer")[0].values[:, 0], counters["odometer"])
    assert recurra.read(path, ["odometer", "a"]).channels == ("odometer", "a")
    assert recurra.read(path, time=False)[0].times is None
    with pytest.raises(recurra.InputError, match="'van' holds text"):
        recurra.read(path, "van")


def test_invalid_codes(save):
    path = save(time=ROWS + 200, a=np.where(ROWS == 5, 255, WAVE), b=np.where(ROWS == 9, 255, WAVE))
    for invalid, missing in ((255, [[5, 0], [9, 1]]), ({"b": [255, -9]}, [[9, 1]])):
        [recording] = recurra.read(path, invalid=invalid)
        assert np.argwhere(np.isnan(recording.values)).tolist() == missing
        assert np.isfinite(recording.times).all()


def test_by_keeps_the_order_and_the_spelling_of_the_file(save):
    path = save(time=ROWS // 2, trip=["07", "03"] * 100, van=["x", "y"] * 100, a=WAVE)
    log = recurra.read(path, by="trip")
    assert [(each.name, each.labels["van"]) for each in log] == [("07", "x"), ("03", "y")]
    np.testing.assert_array_equal(log[1].values[:, 0], WAVE[1::2])
    again = save("more.csv", time=ROWS, trip="07", a=WAVE)
    assert [each.name for each in recurra.read([path, again], by="trip")] == ["log/07", "log/03", "more/07"]
    assert 'by="van"' in recurra.read(path).notes[0]


def test_files_with_partly_different_columns(save):
    log = recurra.read([save("a.csv", Speed=WAVE, rpm=WAVE), save("b.csv", speed=-WAVE)])
    np.testing.assert_array_equal(log[1].values, np.column_stack([-WAVE, np.full(200, np.nan)]))


def test_threads_can_read_at_once(save):
    paths = [save(f"{index}.csv", time=TIMES, a=WAVE * index) for index in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(recurra.read, [*paths, paths] * 3))
    assert [log[-1].values.max() for log in logs] == [1, 2, 3, 4, 4] * 3


def test_info(save, capsys):
    path = save(time=TIMES, row=ROWS, **{"Speed [km/h]": np.where(ROWS == 5, 255, WAVE)})
    assert main(["info", str(path), "--invalid", "speed=0xFF"]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "Speed km/h channel -1 1 0.5% row left out: row number" in words
    assert "log 200 2024-03-05 23:59:00 2024-03-06 00:02:19 1 s 0" in words
    assert main(["info", str(path), "--channels", "rpm"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_reading_text_loads_no_heavy_library(save):
    check = "assert not {'pandas', 'numba', 'scipy', 'pint'} & set(sys.modules)"
    path = save(time=TIMES, a=WAVE, van="x")
    subprocess.run(
        [sys.executable, "-c", f"import sys, recurra; recurra.read(sys.argv[1]); {check}", path], check=True
    )


def test_real_files(shared):
    trips = recurra.read(shared / "data/trips")
    assert (len(trips), len(trips.channels), trips.units["Engine Coolant Temperature"]) == (7, 10, "°C")
    assert trips[0].times[0] == np.datetime64("2017-08-02T07:29:57.420")
    commute, dishwasher, imu = (recurra.read(path) for path in sorted((shared / "data/raw").iterdir()))
    assert (commute.channels, len(as_series(commute).valid_segments)) == (("speed_mph", "accel_meters_ps"), 2)
    assert (len(dishwasher[0]), dishwasher[0].times[0]) == (8186, np.datetime64("2012-06-13T21:49:24"))
    assert (imu[0].values.shape, imu.channels[1]) == ((7928, 12), "right_sensor acc_x")


@pytest.mark.parametrize("lazy", [False, True])
def test_a_recording_can_be_picked_by_its_name(save, lazy):
    log = recurra.read(save(trip=np.repeat([7, 0], 100), a=WAVE), by="trip", lazy=lazy)
    assert (log["7"].name, log["0"].name, log[0].name, log[-1].name) == (7, 0, 7, 0)
    with pytest.raises(recurra.InputError, match="no recording 'x'; choose from 7, 0"):
        log["x"]


def test_read_says_that_it_takes_names(save):
    with pytest.raises(recurra.InputError, match="DataFrame, not the name of a file"):
        recurra.read(pd.DataFrame({"a": WAVE}))
    with save(a=WAVE).open() as file, pytest.raises(recurra.InputError, match="give its name"):
        recurra.read(file)


def test_info_can_skip_bad_files(save, tmp_path, capsys):
    (tmp_path / "a.csv").touch()
    save("b.csv", a=WAVE)
    assert main(["info", str(tmp_path), "--skip-bad"]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith("b.csv: UTF-8 text, commas, a header")


def test_times_of_day_without_colons(save):
    log = recurra.read(save("2024-03-05.csv", time=TIMES.strftime("%H%M%S.0"), a=WAVE))
    np.testing.assert_array_equal(log[0].times, TIMES)
    for seconds in (ROWS / 3.4, ROWS * 100.0, np.r_[ROWS[:100] * 0.6, 300 + ROWS[:100] * 0.6]):
        np.testing.assert_allclose(recurra.read(save(time=seconds, a=WAVE))[0].times, seconds)


def test_hourly_rows_by_the_calendar(save):
    hours = pd.date_range("2023-12-28", periods=200, freq="h")
    path = save(No=ROWS, a=WAVE, **{part: getattr(hours, part) for part in ("year", "month", "day", "hour")})
    for log in (recurra.read(path), recurra.read(path, "a")):
        assert log.channels == ("a",)
        np.testing.assert_array_equal(log[0].times, hours)


def test_a_signal_named_like_a_part_of_the_time_stays_a_channel(save):
    noise = np.random.default_rng(0).integers(0, 60, 200)
    log = recurra.read(save(time=TIMES, first=WAVE, second=WAVE + 1, ms=noise))
    assert log.channels == ("first", "second", "ms")
