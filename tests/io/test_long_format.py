"""Tables with a row for each reading, or a time column for each series."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import recurra
from recurra.cli import main
from recurra.io import partitions
from recurra.io.conversion import as_log


def make_readings(row_count=120):
    """Return a wide frame, and the same readings in long format, ordered by signal."""
    rows = np.arange(row_count)
    wide = pd.DataFrame(
        {"speed": np.round(50 + 30 * np.sin(rows / 7), 2), "rpm": np.round(2000 + 500 * np.cos(rows / 5))},
        pd.date_range("2025-03-18 09:00", periods=row_count, freq="s", name="time"),
    )
    return wide, wide.reset_index().melt("time", var_name="signal")


WIDE, GROUPED = make_readings()
INTERLEAVED = GROUPED.sort_values("time", kind="stable")
LAYOUTS = {
    "grouped": GROUPED,
    "interleaved": INTERLEAVED,
    "newest first": INTERLEAVED.sort_values("time", ascending=False, kind="stable"),
    "polled in turn": INTERLEAVED.assign(time=INTERLEAVED.time + pd.to_timedelta([0, 500] * 120, "ms")),
    "other headings": GROUPED.rename(columns={"signal": "entity_id", "value": "state"}),
    "named quantity": GROUPED.rename(columns={"signal": "sensor", "value": "level"}),
    "further columns": INTERLEAVED.assign(table=[0, 1] * 120, quality=["good"] * 200 + ["bad"] * 40),
    "historian": INTERLEAVED.rename(columns={"signal": "VarName", "value": "VarValue"}).assign(Validity=1),
    "quality code": INTERLEAVED.rename(columns={"value": "data"}).assign(quality=192),
    "a column for each type": GROUPED.drop(columns="value").assign(
        intvalue=GROUPED.value[120:], floatvalue=GROUPED.value[:120]
    ),
    "unit column": GROUPED.rename(columns={"signal": "what"}).assign(unit=["km/h"] * 120 + ["rpm"] * 120),
}


@pytest.fixture
def save(tmp_path):
    def save_frame(frame, name="log.csv"):
        writer = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}[
            name.split(".")[1]
        ]
        writer(tmp_path / name, index=False)
        return tmp_path / name

    return save_frame


def assert_equals_wide(log, wide=WIDE):
    assert log.channels == ("speed", "rpm")
    np.testing.assert_array_equal(log[0].values, wide)
    np.testing.assert_array_equal(log[0].times, wide.index)


@pytest.mark.parametrize("container", ["log.csv", "log.parquet", "log.xlsx", "pandas", "polars"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_signal_becomes_a_channel(save, layout, container):
    frames = {"pandas": LAYOUTS[layout], "polars": pl.from_pandas(LAYOUTS[layout])}
    assert_equals_wide(
        as_log(frames[container]) if container in frames else recurra.read(save(LAYOUTS[layout], container))
    )


def test_signal_names_in_the_index_of_a_frame():
    assert_equals_wide(as_log(GROUPED.set_index(["time", "signal"])))


@example([(2.0, 0.0), (2.25, 0.5)], 0)
@settings(deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.floats(0.3, 5), st.floats(0, 0.9)), min_size=2, max_size=4), st.integers(0, 99))
def test_no_reading_is_lost_or_moved_by_more_than_a_step(rates, seed):
    rng = np.random.default_rng(seed)
    series = [np.cumsum(step * rng.uniform(1 - jitter, 1 + jitter, int(90 / step))) for step, jitter in rates]
    frames = [
        pd.DataFrame({"time": times, "tag": f"s{index}", "value": rng.normal(size=len(times))})
        for index, times in enumerate(series)
    ]
    [recording] = as_log(pd.concat(frames))
    for index, frame in enumerate(frames):
        is_finite = np.isfinite(values := recording.column(f"s{index}"))
        np.testing.assert_array_equal(values[is_finite], frame.value)
        assert (
            np.abs(recording.times[is_finite] - frame.time).max() < 1.5 * np.diff(max(series, key=len)).mean()
        )


@pytest.mark.parametrize("text_row_count", [3, 20, 900])
def test_a_signal_of_words_in_the_first_rows(save, text_row_count):
    times = pd.date_range(WIDE.index[0], WIDE.index[-1], text_row_count).round("ms")
    door = pd.DataFrame({"time": times, "signal": "door", "value": "closed"})
    frame = pd.concat([door, GROUPED.assign(value=GROUPED.value.astype(str).str.replace(".", ","))])
    for log in as_log(frame), recurra.read(save(frame[["signal", "value", "time"]])):
        assert not np.isfinite(log[0].column("door")).any()
        np.testing.assert_array_equal(log[0].to_frame().speed.dropna(), WIDE.speed)


def test_a_short_signal_beside_a_long_one(save):
    [recording] = recurra.read(save(GROUPED[:130]), ["speed", "rpm"])
    np.testing.assert_array_equal(recording.column("rpm")[:10], WIDE.rpm[:10])


def test_options_apply_to_signals(save):
    log = recurra.read(save(INTERLEAVED), "RPM", invalid={"rpm": 2500})
    np.testing.assert_array_equal(log[0].values[:, 0], WIDE.rpm.replace(2500, np.nan))
    with pytest.raises(recurra.InputError, match="did you mean 'speed'"):
        recurra.read(save(INTERLEAVED), "sped")
    assert recurra.read(save(INTERLEAVED), signals=False).channels == ("value",)
    assert [recording.name for recording in recurra.read(save(INTERLEAVED), by="signal")] == ["speed", "rpm"]
    coded = GROUPED.assign(signal=np.repeat([17, 4], 120))
    assert set(recurra.read(save(coded), signals="signal").channels) == {"17", "4"}


def test_units_of_a_signal_are_converted(save):
    frame = GROUPED.assign(unit=["km/h"] * 60 + ["m/s"] * 60 + ["rpm"] * 120)
    frame.loc[60:119, "value"] /= 3.6
    log = recurra.read(save(frame))
    assert log.units == {"speed": "km/h", "rpm": "rpm"}
    np.testing.assert_allclose(log[0].values, WIDE)


def test_a_second_name_column_separates_series(save):
    rooms = pd.concat([GROUPED.assign(room="hall"), GROUPED.assign(room="attic", value=-GROUPED.value)])
    log = recurra.read(save(rooms))
    np.testing.assert_array_equal(log[0].column("rpm attic"), -WIDE.rpm)
    path = save(rooms.rename(columns={"room": "vehicle"}))
    with pytest.raises(recurra.InputError, match='by="vehicle"'):
        recurra.read(path)
    assert_equals_wide(recurra.read(path, by="vehicle"))


@pytest.mark.parametrize("heading", ["trip", "name", "signal", "mode"])
def test_labels_that_follow_each_other_are_not_signals(save, heading):
    frame = pd.DataFrame({"time": WIDE.index, heading: ["a"] * 60 + ["b"] * 60, "value": WIDE.speed})
    assert recurra.read(save(frame)).channels == ("value",)


@pytest.mark.parametrize("heading", ["tag", "name"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_recurring_annotations_are_not_signals(save, monkeypatch, heading, is_lazy):
    monkeypatch.setattr(partitions, "PARTITION_VALUES", 30_000)
    wide = make_readings(40_000)[0]
    labels = np.array(["walk", "run", "sit"])[np.arange(len(wide)) // 7 % 3]
    frame = pd.DataFrame({"time": wide.index, heading: labels, "value": wide.speed})
    log = recurra.read(save(frame, "log.parquet"), lazy=is_lazy)
    np.testing.assert_array_equal(log[0].values, wide[["speed"]])


@pytest.mark.parametrize("frame", [GROUPED, INTERLEAVED])
def test_numbers_name_signals(save, frame):
    path = save(frame.assign(sensor_id=frame.signal.map({"speed": 4, "rpm": 17})).drop(columns="signal"))
    np.testing.assert_array_equal(recurra.read(path, ["4", "17"])[0].values, WIDE)
    assert recurra.read(path).channels == ("4", "17")


def test_a_channel_number_that_persists_is_a_channel(save):
    frame = WIDE[["speed"]].reset_index().assign(channel=np.arange(120) // 10 % 3)
    assert recurra.read(save(frame)).channels == ("speed", "channel")


def test_readings_with_components_need_an_option(save):
    path = save(INTERLEAVED.rename(columns={"value": "x"}).assign(y=-INTERLEAVED.value))
    with pytest.raises(recurra.InputError, match=r'signals="signal" .* or by="signal"'):
        recurra.read(path)
    log = recurra.read(path, signals="signal")
    assert log.channels == ("speed x", "speed y", "rpm x", "rpm y")
    np.testing.assert_array_equal(log[0].values, np.repeat(WIDE, 2, axis=1) * [1, -1, 1, -1])


@pytest.mark.parametrize("frame", [GROUPED, GROUPED.sample(frac=0.6, random_state=0).sort_values("time")])
def test_unknown_headings_need_an_option(save, frame):
    with pytest.raises(recurra.InputError, match='signals="测点"'):
        recurra.read(save(frame.rename(columns={"signal": "测点", "value": "数值"})))


@pytest.mark.parametrize("heading", ["last_updated_ts", "t_stamp"])
def test_unix_times_in_the_last_column(save, heading):
    seconds = (GROUPED.time - pd.Timestamp(0)).dt.total_seconds()
    assert_equals_wide(recurra.read(save(GROUPED.drop(columns="time").assign(**{heading: seconds}))))


def test_series_times_that_share_a_word_with_their_values(save):
    columns = {"Flow Time": WIDE.index, "Flow Value": WIDE.speed.to_numpy()}
    columns |= {"Level Time": WIDE.index + pd.Timedelta("1min"), "Level Value": WIDE.rpm.to_numpy()}
    [recording] = recurra.read(save(pd.DataFrame({"Scan": np.arange(120), **columns})))
    np.testing.assert_array_equal(recording.column("Level Value")[60:], WIDE.rpm)


def test_rising_temperatures_are_not_series_times(save):
    rise = 20 + np.sqrt(np.arange(120))
    log = recurra.read(save(pd.DataFrame({"T1": rise, "P1": WIDE.speed, "T2": 2 * rise, "P2": WIDE.rpm})))
    assert log[0].times is None


@pytest.mark.parametrize("frame", [GROUPED, INTERLEAVED])
def test_an_ambiguous_column_needs_an_option(save, capsys, frame):
    path = save(frame.rename(columns={"signal": "source"}))
    with pytest.raises(recurra.InputError, match=r'signals="source" .* or by="source"'):
        recurra.read(path)
    assert_equals_wide(recurra.read(path, signals="source"))
    assert main(["info", str(path)]) == 2
    assert "give --signals source for a channel each" in capsys.readouterr().err
    assert main(["info", str(path), "--signals", "source"]) == 0


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_partitions_give_the_same_log(save, monkeypatch, name, is_interleaved):
    monkeypatch.setattr(partitions, "PARTITION_VALUES", 6000)
    wide, frame = make_readings(4000)
    path = save(frame.sort_values("time", kind="stable") if is_interleaved else frame, name)
    log = recurra.read(path, lazy=True)
    assert len(log.segments[0]) > 2
    actual = log[0].to_frame().groupby("time").first()  # A boundary may separate the readings of one time.
    np.testing.assert_array_equal(actual[["speed", "rpm"]], wide)
    with pytest.raises(recurra.InputError, match="no channel 'sped'"):
        recurra.read(path, "sped", lazy=True)


@pytest.mark.parametrize(
    "header",
    [
        "Time,flow,Time,level",
        "X [s],flow,X [s],level",
        "t1,flow,t2,level",
        "Time - flow,flow,Time - level,level",
    ],
)
def test_a_time_column_for_each_series(tmp_path, header):
    lines = [f"{row / 10},{row % 7}," + (f"{row / 5},{row % 5}" if row < 30 else ",") for row in range(60)]
    (tmp_path / "log.csv").write_text("\n".join([header, *lines, ""]))
    [recording] = log = recurra.read(tmp_path / "log.csv")
    assert log.channels == ("flow", "level")
    np.testing.assert_array_equal(recording.times, np.arange(60) / 10)
    np.testing.assert_array_equal(recording.column("level")[::2], np.arange(30) % 5)


@pytest.mark.parametrize("frame", [GROUPED, INTERLEAVED], ids=["grouped", "interleaved"])
def test_signals_without_times_are_not_mixed(save, frame):
    path = save(frame.drop(columns="time"))
    with pytest.raises(recurra.InputError, match=r'no time column.*by="signal"'):
        recurra.read(path)
    assert np.array_equal(recurra.read(path, by="signal")["speed"].column("value"), WIDE.speed)
    assert len(recurra.read(path, signals=False)[0]) == len(frame)


def test_named_runs_that_restart_are_ambiguous(save):
    runs = pd.DataFrame(
        {"time": [*range(120)] * 2, "name": ["a"] * 120 + ["b"] * 120, "value": GROUPED.value}
    )
    path = save(runs)
    with pytest.raises(recurra.InputError, match=r'signals="name".*by="name"'):
        recurra.read(path)
    assert [recording.name for recording in recurra.read(path, by="name")] == ["a", "b"]
    assert recurra.read(path, signals="name").channels == ("a", "b")
