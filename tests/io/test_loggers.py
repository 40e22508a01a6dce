"""Headers, clocks and units as data loggers write them."""

from datetime import datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra
from recurra.io import partitions
from recurra.io.timestamps import parse_timestamps
from recurra.io.units import find_conversion

ROWS = np.arange(80)
WAVE = np.round(20 + 5 * np.sin(ROWS / 4), 2)
TIMES = pd.date_range("2025-03-18 09:00", periods=80, freq="s")
BODY = [f"{timestamp},{value},{-value}" for timestamp, value in zip(TIMES, WAVE, strict=True)]


@pytest.fixture
def write(tmp_path):
    def write_lines(lines, name="log.csv", end="\n"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(end.join([*lines, ""]).encode())
        return path

    return write_lines


HEADERS = {
    "units and processing": [
        "TOA5,Site,CR6,1,OS,prog,7,Table",
        "time,air,soil",
        "TS,Deg C,Deg C",
        ",Avg,Avg",
    ],
    "units after a comma": ['"Date Time, GMT+01:00","air, Deg C (S/N: 1, 2)","soil, Deg C (S/N: 1, 3)"'],
    "types below": ["time,air [Deg C],soil [Deg C]", "datetime,double,double"],
    "annotations above": ["#group,false,false", "#type,double,double", "time,air [Deg C],soil [Deg C]"],
    "long preamble": [*(f"key {row},{row},{row / 2}" for row in range(500)), "time,air,soil", ",Deg C,Deg C"],
    "numeric preamble": [*(f"{row},{row / 2}" for row in range(500)), "", "time,air,soil", ",Deg C,Deg C"],
}


@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
@pytest.mark.parametrize("header", HEADERS)
def test_headers_give_names_and_units(write, header, end):
    log = recurra.read(write([*HEADERS[header], *BODY], end=end))
    assert (log.channels, log.units) == (("air", "soil"), {"air": "Deg C", "soil": "Deg C"})
    np.testing.assert_array_equal(log[0].values[:, 0], WAVE)


def test_comments_repeated_headers_and_short_rows(write):
    lines = ["time,a,b", *BODY[:30], "# restart", "time,a,b", BODY[30].rpartition(",")[0], *BODY[31:]]
    [recording] = recurra.read(write(lines))
    np.testing.assert_array_equal(recording.values, np.c_[WAVE, np.where(ROWS == 30, np.nan, -WAVE)])


def test_settings_beside_the_first_rows_are_not_channels(write):
    settings = ["Length,80", "Interval,0.25", ",", "Source,CH1", *[","] * 76]
    [recording] = recurra.read(write([f"{settings[row]},{row / 4},{WAVE[row]}" for row in ROWS]))
    np.testing.assert_array_equal(np.c_[recording.times, recording.values], np.c_[ROWS / 4, WAVE])


def test_a_tiny_file_with_a_typographic_minus_is_utf_8(write):
    assert recurra.read(write(["a", "1", "\u22122", "3"]))[0].values[:, 0].tolist() == [1, -2, 3]


@pytest.mark.parametrize("has_time_column", [False, True])
def test_labview(write, has_time_column):
    header = ["LabVIEW Measurement\t", "Decimal_Separator\t,", "Date\t2025/03/18", "Time\t09:00:00"]
    segment = ["\t", "Channels\t2\t\t", "Y_Unit_Label\tN\tmm\t", "X0\t0\t0\t", "Delta_X\t1,0\t1,0\t"]
    segment += ["***End_of_Header***\t\t\t", "X_Value\tforce\ttravel\tComment"]
    rows = [f"{row if has_time_column else ''}\t{WAVE[row]}\t{row % 3}".replace(".", ",") for row in ROWS]
    log = recurra.read(write([*header, *segment, *rows[:40], *segment, *rows[40:]], "log.lvm"))
    assert (log.channels, log.units) == (("force", "travel"), {"force": "N", "travel": "mm"})
    np.testing.assert_array_equal(log[0].values[:, 0], WAVE)
    np.testing.assert_array_equal(log[0].times, TIMES)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [("a.h5", b"\x89HDF\r\n", "HDF5"), ("a.dat", b"SQLite format 3\0", "SQLite"), ("a.zip", b"PK", "unpack")],
)
def test_an_unsupported_format_is_named(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(recurra.InputError, match=expected):
        recurra.read(tmp_path / name)


def test_metadata_files_in_a_directory_are_skipped(write, tmp_path):
    write(["time,a,b", *BODY])
    write(["property,value", "build,101", "model,Phone", "release,14"], "meta/device.csv")
    log = recurra.read(tmp_path)
    assert (len(log), "device" in log.notes[0]) == (1, True)


@given(
    st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)), min_size=1, max_size=8),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%y %H:%M:%S", "%b %d, %Y %I:%M %p", "%a %b %d %H:%M:%S %Y"]
    ),
)
def test_timestamps_equal_those_of_strptime(datetimes, spelling):
    cells = [each.strftime(spelling) for each in datetimes]
    expected = np.array([datetime.strptime(cell, spelling) for cell in cells], "M8[ns]")
    np.testing.assert_array_equal(parse_timestamps(np.array(cells, "S"), "datetime")[0], expected)


@given(st.timedeltas(timedelta(days=-400), timedelta(days=400)))
def test_durations_of_python_and_pandas(duration):
    cells = np.array([str(duration), str(pd.Timedelta(duration))], "S")
    assert (parse_timestamps(cells, "duration")[0] == np.timedelta64(duration)).all()


FINE_TIMES = pd.date_range(TIMES[0], periods=80, freq="250ms")


@pytest.mark.parametrize(
    "columns",
    [
        {"GPS Time": FINE_TIMES.where(ROWS > 30), "Device Time": FINE_TIMES},
        {"logged": FINE_TIMES.floor("s"), "sampled": FINE_TIMES},
        {"logged": FINE_TIMES.floor("s"), "Time (msec)": 7000 + 250 * ROWS},
        {"logged": FINE_TIMES.floor("s"), "uptime [s]": ROWS / 4},
        {"logged": FINE_TIMES.floor("s"), "ms": ROWS % 4 * 250},
    ],
)
def test_the_most_complete_and_finest_clock_is_chosen(write, columns):
    log = recurra.read(write(pd.DataFrame(columns | {"a": WAVE}).to_csv(index=False).splitlines()))
    assert log.channels == ("a",)
    np.testing.assert_array_equal(log[0].times, FINE_TIMES)


@pytest.mark.parametrize(
    ("cells", "start"),
    [
        (
            [time(23, 59, row) for row in range(60)] + [datetime(1900, 1, 1, 0, 0, row) for row in range(20)],
            86_340,
        ),
        ([timedelta(seconds=row - 30) for row in range(80)], -30),
    ],
)
def test_excel_durations_on_the_visible_sheet(tmp_path, cells, start):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("lookup")
    hidden.sheet_state = "hidden"
    for row in [("time", "a"), *zip(cells, WAVE, strict=True)]:
        book.active.append(row)
        hidden.append(list(range(9)))
    book.save(tmp_path / "log.xlsx")
    np.testing.assert_allclose(recurra.read(tmp_path / "log.xlsx")[0].times, start + ROWS, atol=1e-3)


def test_parquet_durations_and_index(tmp_path):
    frame = pd.DataFrame({"elapsed": TIMES - TIMES[0], "a": WAVE}, ROWS * 37 % 80)
    frame.to_parquet(tmp_path / "log.parquet")
    log = recurra.read(tmp_path / "log.parquet")
    assert (log.channels, log[0].times.tolist()) == (("a",), ROWS.tolist())


def test_parquet_types(tmp_path):
    values = pa.array([1, None, 0, 1] * 20)
    types = [pa.int8(), pa.uint32(), pa.float32(), pa.bool_(), pa.decimal128(22, 2), pa.string()]
    columns = {f"c{index}": values.cast(each) for index, each in enumerate(types)}
    columns |= {"day": pa.array(TIMES.date), "at": pa.array(TIMES.time), "list": pa.array([[1]] * 80)}
    pq.write_table(pa.table(columns), tmp_path / "log.parquet", row_group_size=30)
    [recording] = recurra.read(tmp_path / "log.parquet")
    np.testing.assert_array_equal(recording.values.T, [[1, np.nan, 0, 1] * 20] * 6)
    np.testing.assert_array_equal(recording.times, TIMES)


@pytest.mark.parametrize("lazy", [False, True])
def test_parquet_keeps_its_zone_at_nanosecond_precision(tmp_path, monkeypatch, lazy):
    monkeypatch.setattr(partitions, "PARTITION_VALUES", 2500)
    times = pd.date_range("2025-03-18 09:00:00.000000007", periods=5000, freq="s", tz="Europe/Berlin")
    pd.DataFrame({"time": times, "a": np.sin(np.arange(5000))}).to_parquet(tmp_path / "log.parquet")
    np.testing.assert_array_equal(recurra.read(tmp_path, lazy=lazy)[0].times, times.tz_localize(None))


@pytest.mark.parametrize("lazy", [False, True])
def test_by_takes_a_hive_partition(tmp_path, lazy):
    frame = pd.DataFrame({"time": TIMES, "a": WAVE, "van": np.repeat(["K 1", "K/2"], 40)})
    frame.to_parquet(tmp_path / "fleet", partition_cols=["van"])
    log = recurra.read(tmp_path / "fleet", by="van", lazy=lazy)
    assert sorted(recording.name for recording in log) == ["K 1", "K/2"]
    assert recurra.read(tmp_path / "fleet")[0].labels["van"] in ("K 1", "K/2")


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("kg/h", "g/s", (1 / 3.6, 0)),
        ("Deg C", "°F", (1.8, 32)),
        ("C", "K", (1, 273.15)),
        ("1/min", "RPM", (1, 0)),
        ("rpm", "Hz", (1 / 60, 0)),
        ("rpm", "rad/s", (np.pi / 30, 0)),
        ("kNm", "Nm", (1000, 0)),
        ("m3/h", "l/min", (1000 / 60, 0)),
        ("MW", "mW", (1e9, 0)),
        ("Counts", "counts", (1, 0)),
    ],
)
def test_unit_conversions(source, target, expected):
    assert find_conversion(source, target) == pytest.approx(expected)


@pytest.mark.parametrize("unit", ["bar", "furlongs per", "9**9**9", "("])
def test_other_units_have_no_conversion(unit):
    assert find_conversion(unit, "kW") is None


def test_units_in_cells_are_converted_or_refused(write):
    log = recurra.read(write(["power", *["950 W", "1.25 kW", "700 W"] * 9]))
    assert (log.units, log[0].values[:3, 0].tolist()) == ({"power": "W"}, [950, 1250, 700])
    with pytest.raises(recurra.InputError, match="'power' is in both W and bar"):
        recurra.read(write(["power", *["950 W", "1.25 bar"] * 9]))


@pytest.mark.parametrize("lazy", [False, True])
def test_units_of_files_are_converted_or_refused(write, lazy):
    first = write(["flow [g/s]", *map(str, WAVE)], "a.csv")
    log = recurra.read([first, write(["Flow [kg/h]", *map(str, -3.6 * WAVE)], "b.csv")], lazy=lazy)
    assert (log.units["flow"], log.notes) == ("g/s", ("Converted Flow from kg/h to g/s.",))
    np.testing.assert_allclose(log[1].values[:, 0], -WAVE)
    with pytest.raises(recurra.InputError, match="both g/s and l/h"):
        recurra.read([first, write(["flow [l/h]", *map(str, WAVE)], "b.csv")], lazy=lazy)


def test_similar_names_in_one_file_keep_their_units(write):
    log = recurra.read(write(["time,p [bar],P [kW]", *BODY]))
    assert log.units == {"p": "bar", "P": "kW"}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,id,dlc,data0,data1", "{0},256,2,{0},7"),
        ("time;ID;Data", "{0};7e8;03410d{0:02x}aaaaaaaa"),
        ("", "{0},0316,4,{0:02x},{1:02x},{0:02x},{1:02x}"),
    ],
)
def test_raw_frames_in_a_table_are_refused(write, header, row):
    with pytest.raises(recurra.InputError, match="raw CAN frames"):
        recurra.read(write([header, *(row.format(index, 3 * index) for index in ROWS)]))


def test_an_identifier_beside_data_columns_is_not_a_frame(write):
    assert recurra.read(write(["id,data0,data1", *BODY])).channels == ("data0", "data1")


def test_a_space_after_the_sign(write):
    lines = [f"{time},+ {value},- {value}" for time, value in zip(TIMES, WAVE, strict=True)]
    np.testing.assert_array_equal(recurra.read(write(["time,a,b", *lines]))[0].values, np.c_[WAVE, -WAVE])


@pytest.mark.parametrize("line", ["# a note", "sensor error"])
def test_a_message_below_the_header(write, line):
    assert recurra.read(write(["time,a,b", line, *BODY])).channels == ("a", "b")


def test_a_rising_temperature_is_not_the_finest_clock(write):
    log = recurra.read(write(["time,T", *(f"{row // 2},{20 + np.sqrt(row):.3f}" for row in ROWS)]))
    assert (log.time, log.channels) == ("time", ("T",))


def test_g_is_an_acceleration_beside_another():
    assert find_conversion("g", "m/s²") == (9.80665, 0)


def test_a_time_column_with_a_unit_and_no_name(write):
    log = recurra.read(write([",a,b", "Second,Volt,Volt", *(f"{row / 8},{WAVE[row]},0" for row in ROWS)]))
    np.testing.assert_array_equal(log[0].times, ROWS / 8)
