import numpy as np
import pandas as pd
import polars as pl
import pytest

from recurra import InputError
from recurra.io.conversion import as_log

VALUES = np.random.default_rng(0).normal(size=(100, 2))
TIMES = pd.date_range("2024-03-05 10:00", periods=100, freq="s")
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])
TIMED = FRAME.assign(when=TIMES, row=range(100), driver="Jo", remark=list("xy") * 50)


@pytest.mark.parametrize(
    "data",
    [
        TIMED,
        TIMED.set_index("when"),
        TIMED.set_index(["driver", "when"]).assign(driver="Jo"),
        TIMED.convert_dtypes(),
        TIMED.convert_dtypes(dtype_backend="pyarrow"),
        TIMED.assign(when=TIMES.strftime("%d.%m.%Y %H:%M:%S")),
        TIMED.assign(when=TIMES.date, clock=TIMES.time),
        TIMED.assign(when=TIMES.tz_localize("Asia/Tokyo")),
        TIMED.drop(columns="when").assign(timestamp=TIMES.as_unit("ms").asi8),
        TIMED.drop(columns="when").set_index(TIMES.to_period()),
        pl.from_pandas(TIMED),
        pl.from_pandas(TIMED).lazy(),
        {name: TIMED[name].to_numpy() for name in TIMED},
    ],
)
def test_time_row_number_and_text_columns_are_not_channels(data):
    [recording] = log = as_log(data)
    assert log.channels == ("a", "b")
    np.testing.assert_array_equal(recording.values, VALUES)
    np.testing.assert_array_equal(recording.times, TIMES)
    assert recording.labels == {"driver": "Jo"}
    assert recording.column("row").tolist() == list(range(100))


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 3],
        [1, pd.NA, 3],
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pl.Series([1, None, 3]),
    ],
)
def test_missing_entries(data):
    np.testing.assert_array_equal(as_log(data)[0].values, [[1], [np.nan], [3]])


def test_lists():
    assert [each.values.shape for each in as_log(VALUES.tolist())] == [(100, 2)]
    assert [each.values.shape for each in as_log(VALUES.T.tolist())] == [(100, 1), (100, 1)]
    log = as_log([FRAME, FRAME[:0], FRAME[["b", "a"]][:3], VALUES[:5]])
    assert [(each.name, len(each)) for each in log] == [(0, 100), (2, 3), (3, 5)]
    np.testing.assert_array_equal(log[1].values, VALUES[:3])
    assert [each.name for each in as_log([log[0], log[0]])] == [0, 1]


def test_the_log_does_not_share_the_callers_memory():
    assert not np.shares_memory(as_log(VALUES)[0].values, VALUES)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((3, 100_000)), "transpose"),
        (np.zeros((9, 9, 9)), r"shape \(9, 9, 9\)"),
        ([], "empty"),
        (pd.DataFrame(), "empty"),
        (3.5, r"shape \(\)"),
        (None, "NoneType"),
        ("log.csv", r"recurra\.read"),
        ([1, "a"], "text"),
        (pd.Series(list("abc")), "no column of numbers"),
        (VALUES * 1j, "complex"),
        (FRAME * 1j, "complex"),
        ([VALUES, VALUES[:, 0]], "of one kind"),
        ([TIMED, FRAME], "has times but"),
    ],
)
def test_clear_errors(data, message):
    with pytest.raises(InputError, match=message):
        as_log(data)


def test_a_recording_as_a_frame_and_back():
    [recording] = log = as_log(TIMED)
    [again] = as_log(recording.to_frame())
    assert again.channels == ("a", "b")
    np.testing.assert_array_equal(again.values, VALUES)
    np.testing.assert_array_equal(again.times, TIMES)
    assert len(log.plot().data) == 2
