"""Text files as people and spreadsheets save them all read as the same table."""

import gzip

import numpy as np
import pytest

import recurra

ROW_COUNT = 60
TIMES = np.datetime64("2024-03-25T10:00:00", "ns") + np.arange(ROW_COUNT) * np.timedelta64(1, "s")
VALUES = np.column_stack(
    [
        np.round(20 * np.sin(np.arange(ROW_COUNT) / 3), 2),
        np.round(1500 + 700 * np.cos(np.arange(ROW_COUNT) / 5)),
    ]
)
DAYS_14 = np.timedelta64(14, "D")
HEADER = "time,speed [km/h],Größe [°C]"


def format_rows(timestamp="%Y-%m-%d %H:%M:%S", separator=",", number="{:g}".format):
    return [
        separator.join([time.astype("M8[s]").item().strftime(timestamp), *map(number, values)])
        for time, values in zip(TIMES, VALUES, strict=True)
    ]


def join_lines(*lines, end="\n"):
    return end.join(lines) + end


def format_german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


PLAIN = join_lines(HEADER, *format_rows())
SEMICOLONS = HEADER.replace(",", ";")
EQUIVALENT_FILES = {
    "plain": PLAIN.encode(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": PLAIN.encode("utf-16-le"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "encoded twice": PLAIN.replace("°", "Â°").replace("Größe", "GrÃ¶ÃŸe").encode(),
    "Windows line ends": join_lines(HEADER, *format_rows(), end="\r\n"),
    "old Mac line ends": join_lines(HEADER, *format_rows(), end="\r"),
    "NUL byte": PLAIN.replace("speed", "spe\0ed"),
    "no final line end": PLAIN[:-1],
    "decimal commas": join_lines(SEMICOLONS, *format_rows("%d.%m.%Y %H:%M:%S", ";", format_german)),
    "thousands commas": join_lines(HEADER, *format_rows(number='"{:,.2f}"'.format)),
    "typographic minus": join_lines(
        HEADER, *format_rows(number=lambda value: f"{value:g}".replace("-", "\u2212"))
    ),
    "bars": PLAIN.replace(",", " | "),
    "day first": join_lines(HEADER, *format_rows("%d/%m/%Y %H:%M:%S")),
    "month first": join_lines(HEADER, *format_rows("%m/%d/%y %I:%M:%S %p")),
    "month names": join_lines(HEADER, *format_rows("%d %B %Y %H:%M:%S")),
    "German month": join_lines(SEMICOLONS, *format_rows("%d. März %Y %H:%M:%S", ";")),
    "short German month": join_lines(HEADER, *format_rows("%d-Mrz-%y %H:%M:%S")),
    "Spanish month": join_lines(HEADER, *format_rows("%d de marzo de %Y %H:%M:%S")),
    "Japanese date": join_lines(HEADER, *format_rows("%Y年%m月%d日 %H:%M:%S")),
    "web server's timestamp": join_lines(HEADER, *format_rows("[%d/%b/%Y:%H:%M:%S]")),
    "time zone": join_lines(HEADER, *format_rows("%Y-%m-%dT%H:%M:%S+02:00")),
    "day first, with an offset": join_lines(HEADER, *format_rows("%d/%m/%Y %H:%M:%S.000 -0500")),
    "Z": join_lines(HEADER, *format_rows("%Y-%m-%dT%H:%M:%SZ")),
    "fraction after a comma": join_lines(SEMICOLONS, *format_rows("%Y-%m-%d %H:%M:%S,000", ";")),
    "compact timestamps": join_lines(HEADER, *format_rows("%Y%m%d%H%M%S")),
    "weekday and zone": join_lines(HEADER, *format_rows("%a %b %d %H:%M:%S CET %Y")),
    "offset after GMT": join_lines(HEADER, *format_rows("%Y-%m-%d %H:%M:%S GMT+02:00")),
    "offset and zone": join_lines(HEADER, *format_rows("%Y-%m-%d %H:%M:%S +0100 CET")),
    "points in the time": join_lines(HEADER, *format_rows("%d/%m/%Y %H.%M.%S")),
    "hyphens in the time": join_lines(HEADER, *format_rows("%Y-%m-%d_%H-%M-%S")),
    "time of day with Z": join_lines("date," + HEADER, *format_rows("%Y-%m-%d,%H:%M:%SZ")),
    "a column for each part": join_lines(
        "Year,Month,Day,Hour,Minute,Second" + HEADER[4:], *format_rows("%Y,%m,%d,%H,%M,%S")
    ),
    "a date and parts": join_lines("date,hour,minute,second" + HEADER[4:], *format_rows("%Y-%m-%d,%H,%M,%S")),
    "parts beside the timestamp": join_lines(
        "minute,second," + HEADER, *format_rows("%M,%S,%Y-%m-%d %H:%M:%S")
    ),
    "zone by name": join_lines(HEADER, *format_rows("%Y-%m-%d %H:%M:%S CEST")),
    "semicolons and points": join_lines(SEMICOLONS, *format_rows(separator=";", number="{:.3f}".format)),
    "line break in a heading": join_lines(HEADER.replace("speed [km/h]", '"speed\n[km/h]"'), *format_rows()),
    "date and time apart": join_lines("date," + HEADER, *format_rows("%d.%m.%Y,%H:%M:%S")),
    "date as a serial number": join_lines("date," + HEADER, *format_rows("45376,%H:%M:%S")),
    "title": join_lines("Bench run 7", "", HEADER, *format_rows()),
    "export details": join_lines("Vehicle,Leon", "Rate,1", "Exported,2024-03-26", HEADER, *format_rows()),
    "separator line": join_lines("sep=;", SEMICOLONS, *format_rows(separator=";")),
    "units row": join_lines("time,speed,Größe", ",km/h,°C", *format_rows()),
    "units row of dashes": join_lines(HEADER, ",-,-", *format_rows()),
    "group names": join_lines("Clock,Signals,", HEADER, *format_rows()),
    "row numbers": join_lines("," + HEADER, *(f"{index},{row}" for index, row in enumerate(format_rows()))),
    "row names": join_lines(HEADER, *(f'"{index + 1}",{row}' for index, row in enumerate(format_rows()))),
    "empty rows": join_lines(HEADER, *format_rows()[:9], "", ",,", "  ", *format_rows()[9:], ",,", ""),
    "total row": join_lines(HEADER, *format_rows(), "Total,1,90000"),
    "trailing separator": join_lines(HEADER, *(row + "," for row in format_rows())),
    "line break in a cell": join_lines(HEADER + ",note", *(row + ',"a\nb"' for row in format_rows())),
}


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return recurra.read(tmp_path / name, **options)

    return read_content


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_every_form_gives_the_same_log(read, form):
    log = read(EQUIVALENT_FILES[form])
    assert log.channels == ("speed", "Größe")
    assert dict(log.units) == {"speed": "km/h", "Größe": "°C"}
    np.testing.assert_array_equal(log[0].values, VALUES)
    np.testing.assert_array_equal(log[0].times, TIMES)


@pytest.mark.parametrize(
    "months",
    [
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "gen feb mar apr mag giu lug ago set ott nov dic",
    ],
)
def test_every_month_of_other_languages(read, months):
    log = read(join_lines("day;a", *(f"15 {name} 2024;{k % 5}" for k, name in enumerate(months.split()))))
    np.testing.assert_array_equal(log[0].times, np.arange("2024-01", "2025-01", dtype="M8[M]") + DAYS_14)


@pytest.mark.parametrize(
    "spelling", ["%d marraskuuta %Y klo %H:%M:%S", "%d 3월 %Y %H:%M:%S", "%Y-13-%d %H:%M:%S"]
)
@pytest.mark.parametrize("heading", ["time", "when"])
def test_times_that_cannot_be_read_are_refused(read, heading, spelling):
    content = join_lines(HEADER.replace("time", heading), *format_rows(spelling))
    with pytest.raises(recurra.InputError, match=f"'{heading}' holds times that cannot be read.*time=False"):
        read(content)
    np.testing.assert_array_equal(read(content, time=False)[0].values, VALUES)


@pytest.mark.parametrize(
    ("heading", "cell"), [("run", "Test Run {}"), ("date", "20{}-03"), ("time", "20{}Q1")]
)
def test_labels_months_and_quarters_stay_text(read, heading, cell):
    log = read(join_lines(f"{heading},a", *(f"{cell.format(k)},{k % 5}" for k in range(10, 40))))
    assert log.unused == {heading: "text"}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_small_blocks_give_the_same_log(read, monkeypatch, form):
    expected = read(EQUIVALENT_FILES[form])
    monkeypatch.setattr("recurra.io.formats.text_file._HEAD_BYTES", 64)
    monkeypatch.setattr("recurra.io.formats.text_file.BLOCK_BYTES", 200)
    monkeypatch.setattr("recurra.io.formats.delimited._BLOCK_BYTES_PER_COLUMN", 1)
    actual = read(EQUIVALENT_FILES[form])
    assert repr(actual) == repr(expected)
    np.testing.assert_array_equal(actual[0].values, expected[0].values)
    np.testing.assert_array_equal(actual[0].times, expected[0].times)


@pytest.mark.parametrize(
    "content",
    [
        join_lines("2024-03-25 10:00:00,error,5", *format_rows()[1:]),
        join_lines("a", "#DIV/0!", *map(str, VALUES[1:, 0])),
    ],
    ids=["no header", "one column"],
)
def test_a_bad_first_cell_is_no_heading(read, content):
    np.testing.assert_array_equal(read(content)[0].values[:, 0], [np.nan, *VALUES[1:, 0]])


@pytest.mark.parametrize(
    ("lines", "name", "missing"),
    [
        (["speed", "sensor error"], "speed", 1),
        (["Run 7", "Engine speed", "ERR", "no signal"], "Engine speed", 2),
        (["speed [km/h]", "warming up"], "speed", 1),
        (["Bench", "speed"], "speed", 0),
        (["Bench (north)", "speed"], "speed", 0),
        (["Run 7", "tracking error"], "tracking error", 0),
        (["Bench", "error [mm]"], "error", 0),
        (["Bench", "", "error"], "error", 0),
        (["speed", "km/h"], "speed", 0),
    ],
)
def test_the_heading_of_a_single_column(read, lines, name, missing):
    log = read(join_lines(*lines, *map(str, VALUES[:, 0])))
    assert log.channels == (name,)
    np.testing.assert_array_equal(log[0].values[:, 0], [*[np.nan] * missing, *VALUES[:, 0]])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("now", "NaT"),
        ("2024", "NaT"),
        ("2024-03-25 10", "NaT"),
        ("2024-02-30 10:00:30", "NaT"),
        ("2024-03-25 11:00:30+01:00", "2024-03-25T11:00:30"),
        ("2024-03-25 10:00:30.123456789", "2024-03-25T10:00:30.123456789"),
        ("2024-03-25 10:00:30Z", "2024-03-25T10:00:30"),
    ],
)
def test_an_unusual_timestamp_affects_only_its_row(read, cell, expected):
    lines, expected_times = format_rows(), TIMES.copy()
    expected_times[30] = expected
    np.testing.assert_array_equal(
        read(join_lines(HEADER, *lines[:30], cell + ",1,2", *lines[31:]))[0].times, expected_times
    )


@pytest.mark.parametrize("phase", range(3))
def test_words_at_regular_intervals_do_not_make_a_column_text(read, phase):
    lines = [f"{k % 7},{'error' if k % 3 == phase else k % 5}" for k in range(1, 61)]
    assert read(join_lines("a,b", *lines)).channels == ("a", "b")


def test_labels_that_hold_a_time_stay_text(read):
    log = read(join_lines("a,session", *(f"{k % 7},Run 2024-03-25 10:0{k // 20}" for k in range(60))))
    assert log.unused == {"session": "text"}


def test_empty_rows_among_numeric_times_are_spacing(read):
    lines = [f"{k / 2},{k % 7}" for k in range(40)]
    assert len(read(join_lines("time,a", *lines[:9], ",", *lines[9:], ","))[0]) == 40


def test_a_control_character_does_not_change_the_encoding(read):
    assert len(read(join_lines("\x1b[32ma\x1b[0m,b", *(f"{k % 3},{k % 4}" for k in range(20))))[0]) == 20


def test_gzipped(read):
    log = read(gzip.compress(PLAIN.encode()), "log.CSV.gz")
    assert log[0].name == "log"
    np.testing.assert_array_equal(log[0].values, VALUES)


@pytest.mark.parametrize("separator", [",", ";", "\t", "   "])
@pytest.mark.parametrize("header", [[], ["0,1"]])
def test_bare_numbers(read, separator, header):
    log = read(join_lines(*header, *(f"{a},{b}" for a, b in VALUES)).replace(",", separator))
    np.testing.assert_array_equal(log[0].values, VALUES)
    assert log[0].times is None


@pytest.mark.parametrize("header", [[], ["speed"]])
def test_one_column_with_decimal_commas(read, header):
    log = read(join_lines(*header, *(f"{value:g}".replace(".", ",") for value in VALUES[:, 0])))
    np.testing.assert_array_equal(log[0].values, VALUES[:, :1])


def test_two_columns_of_whole_numbers_are_not_one_with_decimal_commas(read):
    assert read(join_lines("a,b", *(f"{k % 7},{k % 5}" for k in range(50)))).channels == ("a", "b")
    assert read(join_lines(*(f"{k % 7},{k % 5 + 2}" for k in range(50)))).channels == ("0", "1")


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ('a\n\n3\n\n""\n1\nNaN\n2\n', [np.nan, 3, np.nan, np.nan, 1, np.nan, 2]),
        ("a,b\n3,1\n,\n  \n1,2\nn/a,5\n2,1\n", [3, np.nan, 1, np.nan, 2]),
    ],
)
def test_blank_cells_are_gaps_not_dropped_rows(read, content, column):
    np.testing.assert_array_equal(read(content)[0].column("a"), column)


def test_a_late_bad_cell_is_missing_and_reported(read):
    cells = [str(index % 7) for index in range(3000)]
    cells[2500] = "#DIV/0!"
    log = read(join_lines("a", *cells))
    assert np.flatnonzero(np.isnan(log[0].values[:, 0])).tolist() == [2500]
    assert "1 in a (first in data row 2500)" in log.notes[0]


def test_a_windows_character_far_into_the_file(read):
    lines = [f"{index % 7},{'x' * 40}" for index in range(30_000)]
    assert len(read(join_lines("a,note", *lines, "1,été").encode("cp1252"))[0]) == 30_001


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("start", ["", "7\t", "7;"])
def test_a_log_that_begins_idle_shows_its_decimal_mark_later(read, mark, start):
    cells = ["0"] * 2000 + [f"1{mark}125", f"0{mark}5"] * 200
    log = read(join_lines(start.replace("7", "n") + "a", *(start + cell for cell in cells)))
    assert log[0].column("a")[-2:].tolist() == [1.125, 0.5]


def test_points_before_three_digits_are_decimal_in_a_file_without_commas(read):
    assert read(join_lines("a;b", *(f"5.{k + 100};{k % 3}" for k in range(30))))[0].column("a")[0] == 5.1


def test_units_and_switches_in_cells(read):
    log = read(join_lines("level,pump", *(f"{k % 9}.5 %,{'ON' if k % 4 else 'off'}" for k in range(20))))
    assert log[0].values[:2].tolist() == [[0.5, 0], [1.5, 1]]
    assert log.units == {"level": "%"}


def test_an_ambiguous_comma_needs_the_option(read):
    content = join_lines("a\tb", *(f"{k % 5 + 1},{k + 100}\t{k % 3}" for k in range(30)))
    with pytest.raises(recurra.InputError, match=r"5?,1\d\d in column 'a'.*decimal="):
        read(content)
    assert read(content, decimal=",")[0].values[0, 0] == 1.1
    assert read(content, decimal=".")[0].values[0, 0] == 1100


def test_repeated_headings_are_told_apart(read):
    body = [f"{k % 3},{k % 7},{k % 5}" for k in range(20)]
    assert read(join_lines("left,,right", "x,y,x", *body)).channels == ("left x", "y", "right x")
    assert read(join_lines("x,x,x", *body)).channels == ("x", "x (2)", "x (3)")


@pytest.mark.parametrize("name", ["=1+1", "<b>{0}</b>", "a'); DROP TABLE t; --", "c1"])
def test_names_stay_text(read, name):
    log = read(join_lines(f'"{name}",b', *(f"{k % 3},{k % 4}" for k in range(20))), "it's [a] {0}.csv")
    assert (log.channels[0], log[0].name) == (name, "it's [a] {0}")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "log.csv", "is empty"),
        (HEADER, "log.csv", "no rows of numbers"),
        (PLAIN[:-8], "log.csv", "cut off in the middle of its last row"),
        (gzip.compress(PLAIN.encode())[:-30], "log.csv.gz", "cut off"),
        (PLAIN + "2024-03-25 10:01:00,1,5,1500\n", "log.csv", "more cells.*begins '2024-03-25 10:01:00'"),
        (
            join_lines(
                HEADER + ",note", *format_rows()[:9], format_rows()[9] + ',"open', *format_rows()[10:]
            ),
            "log.csv",
            "line 11",
        ),
        (join_lines(*[",".join(["1.5", "2"] * 50)] * 3), "log.csv", "transpose"),
        ('{"a": [1, 2, 3]}', "log.json", "is JSON"),
        (bytes(range(256)) * 9, "log.csv", "not text|no rows of numbers|damaged"),
        (",".join(["1.5"] * 5000) + "\n", "log.csv", "limit is 4,096"),
    ],
    ids=range(10),
)
def test_bad_files_get_one_line_with_their_name(read, content, name, cause):
    with pytest.raises(recurra.InputError, match=f"{name}: .*({cause})") as raised:
        read(content, name)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("form", ["plain", "UTF-16", "Windows line ends", "old Mac line ends"])
def test_a_cut_off_last_row_can_be_left_out(read, form):
    content = EQUIVALENT_FILES[form][: -18 if form == "UTF-16" else -9]
    with pytest.raises(recurra.InputError, match=r"cut off.*skip_bad"):
        read(content)
    log = read(content, skip_bad=True)
    np.testing.assert_array_equal(log[0].values, VALUES[:-1])
    assert log.notes == ("Left out a last row that is cut off.",)
