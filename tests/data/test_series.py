from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra import InputError, Log, Recording
from recurra.io.conversion import as_series

NOISE = np.random.default_rng(0).normal(size=2000)
EVEN = np.arange(2000) / 10


def make_recording(values, times, name=0):
    return Recording(np.asarray(values), ("a",), name, np.asarray(times))


def get_segment_rows(series):
    """The recording and the rows of each segment."""
    recordings, _, intervals = series.locate_maps(series.valid_segments.astype(float))
    return np.column_stack([recordings, intervals]).tolist()


@pytest.mark.parametrize(
    "times",
    [
        EVEN,
        1.7e9 + EVEN,
        np.round(np.arange(2000) / 204.8, 3),
        EVEN + NOISE.clip(-1, 1) / 100,
        np.floor(EVEN),
    ],
    ids=["plain", "epoch", "rounded", "jitter", "coarse"],
)
def test_regular_data_keeps_its_values_exactly(times):
    series = as_series(make_recording(NOISE, times))
    np.testing.assert_array_equal(series.values[:, 0], NOISE)
    assert series.locate_maps(np.array([[10.0, 50.0]]))[2].tolist() == [[10, 50]]


def test_dropped_rows_are_interpolated_and_the_rest_kept():
    kept = np.r_[True, NOISE[1:-1] < 1.5, True]
    series = as_series(make_recording(NOISE[kept], EVEN[kept]))
    np.testing.assert_array_equal(series.values[kept, 0], NOISE[kept])
    np.testing.assert_allclose(series.values[:, 0], np.interp(EVEN, EVEN[kept], NOISE[kept]), atol=1e-9)


def test_uneven_timestamps_are_interpolated():
    times = np.cumsum(np.random.default_rng(1).uniform(0.02, 0.2, 2000))
    series = as_series(make_recording(np.sin(times), times))
    grid = times[0] + series.step * np.arange(len(series))
    np.testing.assert_allclose(series.values[:, 0], np.sin(grid), atol=0.03)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1999), st.integers(1, 60)), max_size=12))
def test_segments_match_a_naive_reference(gaps):
    values = np.column_stack([NOISE, NOISE[::-1]])
    for column, start, length in gaps:
        values[start : start + length, column] = np.nan
    usable = np.ones(2000, bool)
    for column in values.T:
        known = np.flatnonzero(np.isfinite(column))
        usable[: known[0]] = usable[known[-1] + 1 :] = False
        for before, after in pairwise(known):
            usable[before + 1 : after] &= after - before <= 16
    series = as_series(values)
    edges = np.flatnonzero(np.diff(np.r_[False, usable, False])).reshape(-1, 2)
    assert [row[1:] for row in get_segment_rows(series)] == edges.tolist()
    known = np.isfinite(values[usable])
    np.testing.assert_array_equal(series.values[series.valid][known], values[usable][known])
    assert np.isfinite(series.values).all()


def test_a_jump_in_time_is_a_gap_and_takes_one_sample():
    series = as_series(make_recording(NOISE, EVEN + 1e9 * (EVEN >= 50)))
    assert len(series) == 2001
    assert get_segment_rows(series) == [[0, 0, 500], [0, 500, 2000]]


def test_results_of_a_newest_first_file_are_in_its_rows():
    series = as_series(make_recording(NOISE[::-1], EVEN[::-1]))
    np.testing.assert_array_equal(series.values[:, 0], NOISE)
    assert series.locate_maps(np.array([[0.0, 50.0]]))[2].tolist() == [[1950, 2000]]


def test_states_are_held():
    gear = np.repeat([1.0, 5, 2, 5], 500)
    times = np.cumsum(np.random.default_rng(1).uniform(0.02, 0.2, 2000))
    for step in (None, 0.03, 1.0):
        assert set(as_series(make_recording(gear, times), step=step).values[:, 0]) == {1, 2, 5}


def test_a_state_that_is_only_written_when_it_changes():
    written = np.full(2000, np.nan)
    written[[0, 3, 7, 9, 12, 900]] = [0, 1, 0, 1, 0, 1]
    series = as_series(np.column_stack([NOISE, written]))
    np.testing.assert_array_equal(series.values[:, 1], pd.Series(written).ffill())


def test_a_slow_channel_among_blank_cells_is_filled():
    slow = np.where(np.arange(2000) % 100 == 0, EVEN, np.nan)
    series = as_series(np.column_stack([NOISE, slow]))
    assert series.unused == {}
    np.testing.assert_allclose(series.values[:, 1], EVEN[:1901])


def test_a_coarser_step_does_not_alias():
    values = np.sin(EVEN / 5) + np.sin(2 * np.pi * 1.02 * EVEN)
    series = as_series(make_recording(values, EVEN), step=1.0)
    np.testing.assert_allclose(series.values[1:199, 0], np.sin(np.arange(1, 199) / 5), atol=0.02)
    assert series.locate_maps(np.array([[10.0, 20.0]]))[2].tolist() == [[95, 195]]


def test_recordings_of_different_rates_and_tiny_ones():
    slow = EVEN[::5]
    parts = [
        make_recording(np.sin(EVEN), EVEN),
        make_recording([1.0], [0.0], 1),
        make_recording(np.sin(slow), slow, 2),
        make_recording([1, 2], [0, 1e8], 3),
    ]
    series = as_series(Log(tuple(parts)))
    assert (series.step, get_segment_rows(series)) == (0.1, [[0, 0, 2000], [1, 0, 1], [2, 0, 400]])
    assert "too few rows" in series.log.notes[0]


def test_a_mostly_missing_channel_is_excluded():
    values = np.column_stack([NOISE, NOISE**2, np.full(2000, 4), np.full(2000, np.nan)])
    values[200:, 1] = np.nan
    series = as_series(values)
    assert (len(series), series.unused) == (2000, {"1": "mostly missing", "2": "constant", "3": "empty"})
    values[200:1700, 1] = NOISE[:1500]
    assert "15% of the data is not searched" in as_series(values).log.notes[0]


@pytest.mark.parametrize("start", [500, 980, 1500])
def test_a_channel_that_starts_late_does_not_shorten_the_series(start):
    values = np.column_stack([NOISE, NOISE**2])
    values[:start, 1] = np.nan
    series = as_series(values)
    assert (len(series), list(series.unused)) == (2000, ["1"])


def test_channels_are_bound_by_name_or_position():
    frame = pd.DataFrame({"Load [%]": NOISE, "odometer": EVEN**2, "speed": 0.0})
    series = as_series(frame, channels=["speed", "odometer", "load"])
    assert series.channels == series.log.channels == ("speed", "odometer", "load")
    np.testing.assert_array_equal(series.values, frame.to_numpy()[:, ::-1])
    assert as_series(NOISE, channels=["speed"], step=0.5).channels == ("speed",)
    with pytest.raises(InputError, match="has 1 channel; give 2, in the order speed, rpm"):
        as_series(NOISE, channels=["speed", "rpm"])
    with pytest.raises(InputError, match="no channel 'rpm'"):
        as_series(frame, channels=["rpm"])
    with pytest.raises(InputError, match="check the unit"):
        as_series(make_recording(NOISE, EVEN * 1000), step=0.1)


def test_interpolation_between_rows():
    recording = make_recording(np.where((EVEN > 50) & (EVEN < 60), np.nan, EVEN), EVEN)
    values = recording.interpolate_channels(np.array([1.25, 55.0, 199.95, 300.0]), ["a"])
    np.testing.assert_allclose(values[:, 0], [1.25, np.nan, 199.9, np.nan])


@pytest.mark.parametrize(
    "length",
    [
        900,
        "900",
        "90s",
        "1.5 min",
        "1m30s",
        timedelta(seconds=90),
        np.timedelta64(90, "s"),
        pd.Timedelta("90s"),
    ],
)
def test_lengths(length):
    assert as_series(make_recording(NOISE, EVEN)).to_sample_count(length, "length") == 900


@pytest.mark.parametrize(
    "length", [0, "-3", 2.5, True, "soon", "5 parsecs", "-5s", "1ms", timedelta(seconds=-9)]
)
def test_bad_lengths(length):
    with pytest.raises(InputError, match="length is"):
        as_series(make_recording(NOISE, EVEN)).to_sample_count(length, "length")


def test_a_duration_needs_times():
    with pytest.raises(InputError, match="has no times"):
        as_series(NOISE).to_sample_count("90s", "length")
