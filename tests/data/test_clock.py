import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra.data.clock import build_clock

EVEN = np.arange(1000) / 10


def make_clock(times):
    return build_clock(np.asarray(times), len(times))


def make_timestamps(start, seconds):
    return np.datetime64(start, "ns") + (np.asarray(seconds) * 1e9).round().astype("m8[ns]")


@pytest.mark.parametrize("offset", [0.1, 0.15, 0.43, 1.2])
def test_a_small_step_back_keeps_the_rows_in_order_and_later_times_unchanged(offset):
    times = np.where(EVEN < 50, EVEN, EVEN - offset)
    result = make_clock(times)
    assert result.in_order
    assert np.diff(result.positions).min() > 0
    np.testing.assert_allclose(result.positions[520:], times[520:])
    assert len(result.spans.starts) == 1


@pytest.mark.parametrize(
    "order",
    [
        np.arange(1000)[::-1],
        np.random.default_rng(0).permutation(1000),
        np.r_[600:1000, 0:600],
        np.r_[0:10, 11, 10, 12:1000],
    ],
    ids=["newest first", "shuffled", "blocks", "a swap"],
)
def test_rows_out_of_order_are_sorted(order):
    result = make_clock(EVEN[order])
    assert order[result.rows].tolist() == list(range(1000))
    np.testing.assert_allclose(result.positions, EVEN, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 7])
def test_a_coarse_clock_is_spread_evenly(offset):
    result = make_clock(np.floor(EVEN[offset:-4]))
    np.testing.assert_allclose(np.diff(result.positions), 0.1)
    assert result.step == 0.1


@pytest.mark.parametrize("outlier", ["1970-01-01", "2099-01-01", "NaT"])
@pytest.mark.parametrize("row", [0, 500, 999])
def test_an_outlier_timestamp_affects_only_its_row(outlier, row):
    times = make_timestamps("2024-01-10", EVEN)
    times[row] = outlier
    result = make_clock(times)
    assert result.step == 0.1
    assert (result.spans.ends - result.spans.starts).max() == pytest.approx(99.9, abs=0.11)


def test_a_restart_is_a_gap_in_file_order():
    result = make_clock(np.r_[EVEN, EVEN[:100], EVEN])
    assert result.in_order
    assert len(result.spans.starts) == 3


@pytest.mark.parametrize("step", [1, 60, 900, 3600])
@pytest.mark.parametrize(
    ("change", "shift", "span_count"),
    [
        ("2024-03-31T02:00", 3600, 1),
        ("2024-10-27T03:00", -3600, 1),
        ("2024-11-03T02:00", -3600, 1),
        ("2024-03-27T02:00", 3600, 2),
        ("2024-03-31T14:00", 3600, 2),
    ],
)
def test_daylight_saving_is_no_gap_but_an_outage_is(step, change, shift, span_count):
    elapsed = np.arange(-200, 200) * step
    result = make_clock(make_timestamps(change, elapsed + shift * (elapsed >= 0)))
    assert result.in_order
    assert result.positions[-1] == 399 * step + 3600 * (span_count - 1)
    assert len(result.spans.starts) == (span_count if step <= 60 else 1)


def test_the_step_of_rounded_timestamps_is_the_true_one():
    assert make_clock(np.round(np.arange(20_000) / 204.8, 3)).step == pytest.approx(1 / 204.8, rel=1e-5)
    assert make_clock(1.7e9 + EVEN).step == 0.1


def test_samples_that_come_in_bursts_have_no_gaps():
    result = make_clock((np.arange(200)[:, None] + np.arange(5) / 1000).ravel())
    assert len(result.spans.starts) == 1
    assert result.step == pytest.approx(0.2, rel=0.01)


@given(st.lists(st.sampled_from([*range(12), 3600, 3601, 1e9, -1e9, np.nan]), min_size=1, max_size=30))
def test_any_timestamps_give_an_increasing_axis(times):
    result = make_clock(np.array(times, float))
    assert (np.diff(result.positions) > 0).all()
    assert len(set(result.rows)) == len(result.rows) == len(result.positions)
    assert set(np.flatnonzero(np.isfinite(times))) <= set(result.rows)
    assert result.step > 0


def test_hourly_rows_beside_fast_ones_are_no_daylight_saving_change():
    result = make_clock(
        make_timestamps("2025-03-08", np.r_[np.arange(48) * 3600, 48 * 3600 + np.arange(200)])
    )
    assert not result.repairs
