import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import recurra
from recurra.errors import InputError
from recurra.io.options import ReadOptions
from recurra.io.streaming import MAX_LINE_LENGTH, ColumnSelection, read_blocks, read_rows

ROW_COUNT = 12
VALUES = np.arange(ROW_COUNT) + 0.25
TIME_FORMATS = {
    "seconds": lambda second: f"{second}.5",
    "epoch": lambda second: f"{1_767_225_600 + second}",
    "iso": lambda second: f"2026-01-01 10:00:{second:02}",
    "day-first": lambda second: f"25.03.2026 10:00:{second:02}",
    "clock": lambda second: f"10:00:{second:02}",
}
BAD_LINES = {
    "unclosed quote": b'TIME,"0.1',
    "unclosed quote at the start": b'"TIME,0.1',
    "quote within a cell": b'TI"ME,"0.1',
    "carriage return": b"TIME,0.1\r5",
    "invalid bytes": b"TIME,\xff\xfe0.1\xc3",
    "nul": b"\0\0,\0x\0",
    "long cell": b"TIME," + b"1" * 100_000,
    "long line": b"TIME," + b"1," * MAX_LINE_LENGTH,
    "surplus cell": b"TIME,0.1,0.2",
    "missing cell": b"12",
    "bad time": b"noon,",
}


class Pipe:
    """Returns at most one of `chunks` a read, and counts the reads."""

    def __init__(self, chunks):
        self.chunks, self.current, self.read_count = iter(chunks), io.BytesIO(), 0

    def read1(self, size):
        self.read_count += 1
        if not (data := self.current.read(size)):
            self.current = io.BytesIO(next(self.chunks, b""))
            data = self.current.read(size)
        return data


def select_last_column(header):
    *others, last = header.kinds
    return ColumnSelection({"x": last}, "time" if "time" in others else None)


def read_stream(lines, *, line_by_line, terminator=b"\n", **options):
    chunks = [(line.encode() if isinstance(line, str) else line) + terminator for line in lines]
    pipe = Pipe(chunks if line_by_line else [b"".join(chunks)])
    blocks = list(read_blocks(pipe, select_last_column, ReadOptions(**options)))
    times = None if blocks[0].times is None else np.concatenate([block.times for block in blocks])
    return np.concatenate([block.values[:, 0] for block in blocks]), times


@pytest.fixture(params=[False, True], ids=["at once", "line by line"])
def line_by_line(request):
    return request.param


@pytest.mark.parametrize("index", [0, 5, ROW_COUNT - 1])
@pytest.mark.parametrize("name", BAD_LINES)
def test_bad_line_costs_only_its_row(name, index, line_by_line):
    format_time = TIME_FORMATS["iso"]
    lines = [f"{format_time(row)},{value}" for row, value in enumerate(VALUES)]
    expected_times = read_stream(["time,x", *lines], line_by_line=False)[1]
    lines[index] = BAD_LINES[name].replace(b"TIME", format_time(index).encode())
    expected_values = np.where(np.arange(ROW_COUNT) == index, np.nan, VALUES)
    if index == 0 and name in ("bad time", "nul"):  # Words below the header are a row of units.
        expected_values = VALUES[1:]
    values, times = read_stream(["time,x", *lines], line_by_line=line_by_line)
    np.testing.assert_array_equal(values, expected_values)
    np.testing.assert_array_equal(times[np.isfinite(values)], np.delete(expected_times, index))


@pytest.mark.parametrize("bad_cell", ["", "noon", "5", "2026-01-01 10:00:00", "10:00"])
@pytest.mark.parametrize("name", TIME_FORMATS)
def test_bad_time_leaves_other_times_unchanged(name, bad_cell, line_by_line):
    lines = [f"{TIME_FORMATS[name](row)},{value}" for row, value in enumerate(VALUES)]
    expected = read_stream(["time,x", *lines], line_by_line=False)[1]
    assert np.isfinite(expected).all()
    lines[5] = f"{bad_cell},0.5"
    times = read_stream(["time,x", *lines], line_by_line=line_by_line)[1]
    np.testing.assert_array_equal(np.delete(times, 5), np.delete(expected, 5))


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["0,5", "1.231,5", "-2", "1.231"], [0.5, 1231.5, -2, 1231]),
        (",", ["on", "off", "TRUE", "no"], [1, 0, 1, 0]),
        (",", ['"1,231.5"', "(2.5)", "\u22123", "n/a", "4"], [1231.5, -2.5, -3, np.nan, 4]),
        ("\t", ["1.5 V", "2 V", "1 200.5 V"], [1.5, 2, 1200.5]),
        ("|", ["0"] * 400 + ["1,5"] * 5, [0] * 400 + [1.5] * 5),
        (" ", ["1.125", "2e3"], [1.125, 2000]),
    ],
)
def test_cells_equal_those_of_read(separator, cells, expected, line_by_line, tmp_path):
    lines = [f"time{separator}x", *(f"{row}{separator}{cell}" for row, cell in enumerate(cells))]
    (path := tmp_path / "log.csv").write_text("\n".join(lines) + "\n", "utf-8-sig")
    np.testing.assert_array_equal(recurra.read(path)[0].column("x"), expected)
    np.testing.assert_array_equal(read_stream(lines, line_by_line=line_by_line)[0], expected)


@pytest.mark.parametrize("terminator", [b"\r\n", b"\r", b"\r\r\n", b"\n\r"])
def test_line_terminators(terminator, line_by_line):
    values = read_stream(["x", *map(str, VALUES)], line_by_line=line_by_line, terminator=terminator)[0]
    np.testing.assert_array_equal(values[:ROW_COUNT], VALUES)


def test_title_and_units_are_not_data(line_by_line):
    lines = ["Export of press 7", "", "time;x", "s;bar", "0;0,5", "", "1;1,5"]
    values, times = read_stream(lines, line_by_line=line_by_line)
    assert (values.tolist(), times.tolist()) == ([0.5, 1.5], [0, 1])


def test_ambiguous_decimal_mark_is_named_and_can_be_given(caplog):
    lines = ["time\tx", "0\t1,234", "1\t0,5", "2\t1,234"]
    np.testing.assert_array_equal(read_stream(lines, line_by_line=True)[0], [np.nan, 0.5, 1.234])
    assert "decimal=" in caplog.text
    assert read_stream(lines, line_by_line=True, decimal=",")[0].tolist() == [1.234, 0.5, 1.234]


def test_date_order_carries_over_to_ambiguous_dates():
    lines = ["time,x", "01/31/2026 23:59:59,1", "02/01/2026 00:00:00,2"]
    times = read_stream(lines, line_by_line=True)[1]
    np.testing.assert_array_equal(times, pd.to_datetime(["2026-01-31 23:59:59", "2026-02-01 00:00:00"]))


@pytest.mark.parametrize(
    ("lines", "message"),
    [(["time,x", "noon,1"], "no time"), (["some words"] * 400, "no row of numbers")],
)
def test_unusable_input_is_an_error(lines, message):
    with pytest.raises(InputError, match=message):
        read_stream(lines, line_by_line=False)


def test_each_row_is_yielded_before_the_next_read():
    pipe = Pipe([b"time,x\n0,1\n", b'1,"2\n', b"2,on\n", b"3,4\n"])
    read_counts = [pipe.read_count for _ in read_blocks(pipe, select_last_column, ReadOptions())]
    assert read_counts == [1, 2, 3, 4]


def test_endless_line_takes_bounded_memory():
    chunk = b"1" * (1 << 18)
    pipe = Pipe([b"x\n1\n", *[chunk] * 100, b"\n2\n"])
    tracemalloc.start()
    try:
        blocks = list(read_blocks(pipe, select_last_column, ReadOptions()))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.concatenate([block.values[:, 0] for block in blocks]), [1, np.nan, 2])
    assert peak_bytes < 10 * MAX_LINE_LENGTH


@pytest.mark.parametrize(
    "head", [["# logger v2", "x"], ["x", "sensor error"], ["# made by, logger", "time,x", "ms,bar"]]
)
def test_header_and_rows_equal_those_of_read(head, line_by_line, tmp_path):
    lines = [*head, *(f"{row}," * ("," in head[-1]) + str(value) for row, value in enumerate(VALUES))]
    (path := tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    [recording] = recurra.read(path)
    assert list(next(read_rows(io.BytesIO(path.read_bytes())))[0].kinds)[-1] == "x"
    values, times = read_stream(lines, line_by_line=line_by_line)
    np.testing.assert_array_equal(values, recording.column("x"))
    np.testing.assert_array_equal(times, recording.times)
