"""Parquet, Excel, NumPy and MDF, and finding the files."""

import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import recurra
from recurra.io import rates
from recurra.io.conversion import as_series
from recurra.io.paths import expand_paths

START = datetime(2024, 3, 5, 10, tzinfo=UTC)
SECONDS = np.arange(300) / 10
FRAME = pd.DataFrame(
    {
        "time": pd.date_range("2024-03-05 10:00", periods=300, freq="100ms"),
        "speed": np.round(np.sin(SECONDS), 3),
        "load": np.round(1500 * np.cos(SECONDS)),
    }
)


def write_mdf(path, *groups):
    """Each group is a list of the arguments of its signals."""
    asammdf = pytest.importorskip("asammdf")
    with asammdf.MDF(version="4.10") as mdf:
        mdf.header.start_time = START
        for group in groups:
            mdf.append([asammdf.Signal(**arguments) for arguments in group])
        mdf.save(path)
    return path


def make_signal(name, samples, timestamps, **more):
    return {"name": name, "samples": samples, "timestamps": timestamps, **more}


WRITERS = {
    "log.csv": lambda path: FRAME.to_csv(path),
    "log.parquet": lambda path: FRAME.set_index("time").to_parquet(path),
    "text.parquet": lambda path: FRAME.astype(str).to_parquet(path),
    "log.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "log.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
    "log.npz": lambda path: np.savez(path, **FRAME),
    "log.mf4": lambda path: write_mdf(
        path, [make_signal(n, FRAME[n].to_numpy(), SECONDS) for n in FRAME.columns[1:]]
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_log(tmp_path, name):
    WRITERS[name](tmp_path / name)
    log = recurra.read(tmp_path / name)
    assert log.channels == ("speed", "load")
    np.testing.assert_array_equal(log[0].times, FRAME.time)
    np.testing.assert_array_equal(as_series(log).values, FRAME[["speed", "load"]])
    assert recurra.read(tmp_path / name, "LOAD", "time").channels == ("load",)
    with pytest.raises(recurra.InputError, match="no channel 'sped'; did you mean 'speed'"):
        recurra.read(tmp_path / name, ["sped"])


@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.95])
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "log.csv"])
def test_a_truncated_file_is_one_line(tmp_path, capfd, name, fraction):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(recurra.InputError, match=f"{name}: it is damaged") as raised:
        recurra.read(path)
    assert "\n" not in str(raised.value)
    assert capfd.readouterr() == ("", "")


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(recurra.InputError, match="Python objects"):
        recurra.read(tmp_path / "a.npy")


def test_the_largest_sheet_is_read_unless_one_is_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        FRAME[:20].to_excel(book, sheet_name="short")
        FRAME.to_excel(book, sheet_name="long")
    assert len(recurra.read(path)[0]) == 300
    assert len(recurra.read(path, sheet="short")[0]) == 20


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npy"])
def test_by_in_each_format(tmp_path, name):
    frame = FRAME.assign(trip=np.arange(300) % 3 + 7)
    writers = {
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
        "npy": lambda p: np.save(p, frame.to_records()),
    }
    writers[name[2:]](tmp_path / name)
    log = recurra.read(tmp_path / name, ["speed"], by="trip")
    assert [each.name for each in log] == [7, 8, 9]
    np.testing.assert_array_equal(log["8"].values[:, 0], FRAME.speed[1::3])


def test_directories_globs_and_names(tmp_path):
    for name in ["run10.csv", "run2.csv.gz", "a/x.csv", "b/x.csv", "notes.txt", ".old/y.csv", "~$run.xlsx"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "report.html").touch()
    (tmp_path / "occurrences.csv").write_text("pattern,recording,start,stop\n")
    (tmp_path / "a/trend.html").touch()
    (tmp_path / "a/fleet.csv").write_text("machine,response,level_gap\n")
    assert [file.name for file in expand_paths(tmp_path)] == ["a/x.csv", "b/x.csv", "run2", "run10"]
    assert [file.name for file in expand_paths([f"{tmp_path}/run*", tmp_path / "run10.csv"])] == [
        "run2",
        "run10",
    ]
    with pytest.raises(recurra.InputError, match="there is no file"):
        expand_paths(tmp_path / "*.mf4")


@pytest.fixture
def mixed(tmp_path):
    fast, slow = np.arange(6000) / 100, np.arange(600) / 10
    gears = {"val_0": 0, "text_0": b"N", "val_1": 3, "text_1": b"third"}
    return write_mdf(
        tmp_path / "mixed.mf4",
        [
            make_signal("ramp", 2 * slow, slow, unit="m", invalidation_bits=(slow >= 40) & (slow < 45)),
            make_signal("volts", np.cos(slow), slow),
        ],
        [make_signal("shake", np.sin(9 * fast), fast, unit="g"), make_signal("volts", np.sin(fast), fast)],
        [make_signal("late", np.sin(slow[200:]), slow[200:])],
        [
            make_signal(
                "gear", np.array([0, 3, 0, 3], np.uint8), np.array([0, 1.5, 2, 50.0]), conversion=gears
            )
        ],
        [make_signal("note", np.array([b"a", b"b"]), np.array([1.0, 2.0]), encoding="utf-8")],
    )


def test_mdf_rates_share_the_times_of_the_fastest(mixed):
    log, seconds = recurra.read(mixed), np.arange(6000) / 100
    column = log[0].column
    np.testing.assert_array_equal(column("shake"), np.sin(9 * seconds))
    np.testing.assert_array_equal(column("volts@0")[::10], np.cos(np.arange(600) / 10))
    np.testing.assert_allclose(column("ramp")[:3900], 2 * seconds[:3900])
    assert np.isnan(column("ramp")[4000:4500]).all()
    assert np.isnan(column("late")[:2000]).all()
    assert np.isfinite(column("late")[2000:]).all()
    np.testing.assert_array_equal(column("gear"), 3 * (((seconds >= 1.5) & (seconds < 2)) | (seconds >= 50)))
    assert (log.units["shake"], log[0].times[100]) == ("g", np.datetime64("2024-03-05T10:00:01"))
    assert "note" in log.notes[0]


def test_an_mdf_name_in_several_groups(mixed):
    assert len(recurra.read(mixed, "volts@0")[0]) == 600
    with pytest.raises(recurra.InputError, match="'volts@0' or 'volts@1'"):
        recurra.read(mixed, "volts")


def test_many_mdf_channels_get_a_slower_base(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "_MIN_VALUE_BUDGET", 0)
    fast, slow = np.arange(20_000) / 1000, np.arange(21.0)
    many = [make_signal(f"s{index}", np.sin(slow + index), slow) for index in range(79)]
    log = recurra.read(write_mdf(tmp_path / "a.mf4", [make_signal("hum", np.sin(628.3 * fast), fast)], many))
    assert log[0].values.size <= 4 * (2 * 20_000 + 80 * 21)
    assert np.abs(log[0].column("hum")[1:-1]).max() < 0.2
    assert "averaged" in log.notes[0]


def test_mdf_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "asammdf", None)
    (tmp_path / "a.mf4").write_bytes(b"MDF")
    with pytest.raises(recurra.InputError, match=r"recurra\[mdf\]"):
        recurra.read(tmp_path / "a.mf4")


def test_a_sheet_too_large_to_load_is_refused_first(tmp_path, monkeypatch):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="openpyxl") as book:
        for name in ("formatted", "stray"):
            FRAME.to_excel(book, sheet_name=name, index=False)
        book.sheets["formatted"]["ZZ90000"].number_format = "0.0"
        book.sheets["stray"]["ZZ90000"] = "x"
    with pytest.raises(recurra.InputError, match="'stray' reaches row 90,000 and column ZZ"):
        recurra.read(path)
    assert len(recurra.read(path, sheet="formatted")[0]) == 300
    monkeypatch.setattr("recurra.io.formats.excel.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(recurra.InputError, match="unpacks to"):
        recurra.read(path, sheet="formatted")
