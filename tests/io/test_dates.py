"""The order of day and month, and time zones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import recurra
from recurra.io.conversion import as_log

AMERICAN = "%m/%d/%Y %H:%M:%S"


def make_trips(*starts, spelling=AMERICAN):
    times = pd.DatetimeIndex(np.concatenate([pd.date_range(at, periods=200, freq="s") for at in starts]))
    return pd.DataFrame({"at": times.strftime(spelling), "a": np.sin(np.arange(len(times)) / 4)})


@pytest.fixture
def save(tmp_path):
    def save_frame(frame, name="log.csv"):
        (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, index=False)
        return tmp_path / name

    return save_frame


@pytest.mark.parametrize("spelling", [AMERICAN, "%d/%m/%Y %H:%M:%S"])
@pytest.mark.parametrize(
    "starts",
    [
        ["2024-03-05 23:59"],
        ["2024-03-05", "2024-03-06"],
        ["2024-03-05", "2024-03-09", "2024-04-02"],
        ["2024-03-05", "2024-03-09", "2024-03-25"],
    ],
)
def test_the_rows_resolve_day_and_month(save, starts, spelling):
    log = recurra.read(save(make_trips(*starts, spelling=spelling)))
    assert (log[0].times[0], log.notes) == (pd.Timestamp(starts[0]), ())


def test_the_option_another_file_or_the_name_resolves_the_order(save):
    day = make_trips("2024-03-05")
    for log in (
        recurra.read(save(day), dates="month-first"),
        recurra.read([save(day), save(make_trips("2024-03-25"), "later.csv")]),
        recurra.read(save(day, "run_2024-03-05.csv")),
        recurra.read(save(day, "20240305.csv"), lazy=True),
        recurra.read(save(make_trips("2024-03-05", spelling="%d/%m/%Y %H:%M:%S"), "uk_2024-03-05.csv")),
    ):
        assert (log[0].times[0], log.notes) == (np.datetime64("2024-03-05"), ())


@pytest.mark.parametrize("lazy", [False, True])
def test_days_whose_spacing_is_ambiguous_are_refused(save, lazy):
    days = ["2024-03-05", "2024-06-05"]
    for paths in (
        save(make_trips(*days)),
        [save(make_trips(day), f"{index}.csv") for index, day in enumerate(days)],
    ):
        with pytest.raises(recurra.InputError, match=r"3 May or 5 March 2024; .*dates="):
            recurra.read(paths, lazy=lazy)
        assert recurra.read(paths, dates="month-first", lazy=lazy)[0].times[0] == np.datetime64(days[0])


def test_one_ambiguous_day_gives_the_same_rows_either_way_and_is_named(save):
    for log in (recurra.read(save(make_trips("2024-03-05"))), as_log(make_trips("2024-03-05"))):
        assert "3 May or 5 March 2024" in log.notes[0]


def test_ambiguous_dates_in_a_frame_are_refused():
    with pytest.raises(recurra.InputError, match="give them as datetimes"):
        as_log(make_trips("2024-03-05", "2024-06-05"))


def test_ambiguous_dates_that_are_not_the_times_do_no_harm(save):
    frame = make_trips("2024-03-05", "2024-06-05")
    assert not recurra.read(save(frame), time=False).notes
    frame = make_trips("2024-03-05", "2024-06-05", spelling="%Y-%m-%d %H:%M:%S").assign(serviced="01/02/2024")
    assert not recurra.read(save(frame)).notes


@pytest.mark.parametrize("form", ["log.csv", "log.parquet", "pandas", "index", "polars"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2024-10-27 01:30"),
        ("Europe/Berlin", "2024-03-31 01:30"),
        ("America/Santiago", "2024-04-06 22:30"),  # The clocks go back at midnight.
        ("Asia/Kolkata", "2024-03-05 10:00"),
    ],
)
def test_zoned_times_show_the_local_clock_and_run_on_through_its_changes(save, form, zone, start):
    times = pd.date_range(start, periods=200, freq="min", tz=zone)
    frame = pd.DataFrame({"at": times, "a": np.sin(np.arange(200) / 4)})
    frames = {"pandas": frame, "index": frame.set_index("at"), "polars": pl.from_pandas(frame)}
    log = as_log(frames[form]) if form in frames else recurra.read(save(frame, form))
    np.testing.assert_array_equal(log[0].times, times.tz_localize(None))
    np.testing.assert_array_equal(log[0].clock.positions, np.arange(200) * 60)
    assert not log.notes


def test_parquet_with_a_fixed_offset_or_an_unknown_zone(save, tmp_path):
    frame = pd.DataFrame(
        {"at": pd.date_range("2024-03-05 10:00-03:30", periods=9, freq="s"), "a": [1, 5, 2] * 3}
    )
    assert recurra.read(save(frame, "log.parquet"))[0].times[0] == np.datetime64("2024-03-05T10:00")
    pl.from_pandas(frame.assign(at=frame["at"].dt.tz_convert("UTC"))).write_parquet(tmp_path / "log.parquet")
    log = recurra.read(tmp_path / "log.parquet")
    assert (log[0].times[0], log.notes) == (
        np.datetime64("2024-03-05T13:30"),
        ("The times in at are in UTC.",),
    )


def test_a_short_year_that_comes_first(save):
    day, night = (
        make_trips(start, spelling="%y-%m-%d %H:%M:%S") for start in ("2024-03-25", "2024-03-25 23:59")
    )
    assert 'dates="year-first"' in recurra.read(save(day)).notes[0]
    with pytest.raises(recurra.InputError, match="24-03-25 seem to begin with the year"):
        recurra.read(save(night))
    log = recurra.read(save(night), dates="year-first")
    assert (log[0].times[-1], log.notes) == (np.datetime64("2024-03-26T00:02:19"), ())
