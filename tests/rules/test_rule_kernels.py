import heapq
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra.data.stream_resampling import StreamResampler
from recurra.kernels.distances.measures import MEASURES, Measure, SlidingQuery
from recurra.rules.forecast_errors import ForecastErrorProfile
from recurra.rules.learning.scoring import compute_bit_savings, compute_huffman_length
from recurra.rules.learning.significance import compute_p_value
from recurra.rules.learning.training import Shape, TrainingData
from recurra.rules.lower_bound import LowerBoundFilter
from recurra.rules.monitor import create_trigger_state, find_firing_windows


def compute_description_length(symbols):
    heap = [(count, [symbol]) for symbol, count in Counter(symbols).items()]
    heapq.heapify(heap)
    depth = Counter()
    while len(heap) > 1:
        (a, first), (b, second) = heapq.heappop(heap), heapq.heappop(heap)
        depth.update(first + second)
        heapq.heappush(heap, (a + b, first + second))
    return sum(max(1, depth[symbol]) for symbol in symbols)


def quantize_window(window):
    return np.minimum(15, np.floor(16 * (window - window.min()) / (np.ptp(window) or 1))).astype(int)


def test_description_length_of_a_worked_example():
    assert compute_huffman_length(np.bincount([0, 0, 0, 0, 1, 1, 2, 3])) == 14


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80))
def test_huffman_bits_equal_the_code_lengths(symbols):
    assert compute_huffman_length(np.bincount(symbols)) == compute_description_length(symbols)


def test_bit_savings_follow_the_definition():
    rng = np.random.default_rng(0)
    values, consequent = rng.normal(size=(2, 200)).cumsum(1), rng.normal(size=(2, 50)).cumsum(1)
    values[1, 100:] = 3.0
    savings, consequent_bits = compute_bit_savings(values, np.array([0, 70, 150]), consequent)
    assert consequent_bits == sum(
        compute_description_length(quantize_window(channel)) for channel in consequent
    )
    for start, saving in zip([0, 70, 150], savings, strict=True):
        pairs = [
            (quantize_window(v), quantize_window(c))
            for v, c in zip(values[:, start : start + 50], consequent, strict=True)
        ]
        assert saving == sum(
            compute_description_length(v) - compute_description_length(v - c) for v, c in pairs
        )


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, 3.0, np.inf]), min_size=1, max_size=40), st.integers(0, 6))
def test_forecast_error_is_the_sliding_minimum(profile, lags):
    starts, errors = ForecastErrorProfile(np.array(profile), lags).find_matches(np.arange(len(profile) + 2))
    for stop, (start, error) in enumerate(zip(starts, errors, strict=True)):
        horizon_distances = profile[stop : stop + lags + 1]
        if len(horizon_distances) > lags and max(horizon_distances) < np.inf:
            assert (start, error) == (stop + np.argmin(horizon_distances), min(horizon_distances))
        else:
            assert start == -1 and np.isnan(error)


def test_trigger_fires_once_an_event():
    def find_firings(text):
        return find_firing_windows(
            np.array([float(digit) for digit in text]), 1.0, 4, create_trigger_state(), 0
        ).tolist()

    assert find_firings("9100000009") == [1]
    assert find_firings("9191910999") == [1, 5]
    assert find_firings("9099999099") == [1, 7]


def resample_stream(values, seconds, max_interval, history_length=0):
    """Return the values and rows of all samples that a resampler produces."""
    resampler, row, parts = StreamResampler(1, 1.0, max_interval, history_length), 0, []
    while row < len(values):
        row = resampler.resample_rows(np.array(values, float)[:, None], np.array(seconds, float), row)
        parts.append(resampler.samples[:2, resampler.start : resampler.stop].copy())
    return np.hstack(parts)


def test_resampler_interpolates_once_the_later_row_is_there():
    values, rows = resample_stream([0.0, 1, np.nan, np.nan, 4, *[np.nan] * 5, 7, 8], [], 3.0)
    np.testing.assert_allclose(values, [np.nan, 0, 1, 2, 3, 4, np.nan, 7, 8])
    assert rows.tolist() == [0, 0, 1, 4, 4, 4, 10, 10, 11]


def test_resampler_spreads_rows_under_a_coarse_clock():
    assert resample_stream(range(9), [0, 0, 0, 0, 4, 4, 4, 4, 8], 16.0)[0, 1:].tolist() == list(range(9))


def test_resampler_loses_no_sample_when_its_buffer_fills():
    seconds = np.arange(0, 50_000, 100)
    np.testing.assert_allclose(
        resample_stream(seconds, seconds, 100.0, 50)[0, 1:], np.arange(seconds[-1] + 1)
    )


@given(
    st.sampled_from(MEASURES),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0, 1e4, 1e9]),
    st.integers(0, 99),
)
def test_lower_bound_filter_never_rejects_a_window_at_its_threshold(measure, channels, grain, offset, seed):
    samples = np.random.default_rng(seed).normal(size=(channels, 100)).cumsum(1) + offset
    samples[1:, 50:] = offset  # A flat channel beside a varying one.
    query = SlidingQuery(samples.T[: 10 * grain], Measure.from_arguments(measure), grain)
    for stop, distance in enumerate(query.compute_distances(samples), query.length):
        assert list(LowerBoundFilter([query], [distance]).select_queries(samples, stop - 1, stop)) == [0]
        if not offset and distance > 0.01 and measure != "minkowski":
            assert not len(
                LowerBoundFilter([query], [0.99 * distance]).select_queries(samples, stop - 1, stop)
            )


@pytest.mark.parametrize("count", [5, 40])
def test_p_values_are_conservative_under_the_null_and_small_otherwise(count):
    rng = np.random.default_rng(0)
    null_errors = np.sort(rng.random(4096))
    assert np.mean([compute_p_value(rng.random(count), null_errors)[0] <= 0.05 for _ in range(400)]) <= 0.05
    assert compute_p_value(rng.random(count) / 20, null_errors)[0] < 1e-5


@pytest.mark.parametrize("length", [20, 119, 130, 139])
def test_coarse_profile_is_infinite_wherever_the_whole_window_meets_a_gap(length):
    rows = np.random.default_rng(0).normal(size=(1, 3000)).cumsum(1)
    shape = Shape(rows.T[:length].copy(), (0,))
    rows[0, [400, 901, 1402, 1903, 2404, 2999]] = np.nan
    profile, stride = TrainingData(rows, 0).compute_coarse_profile(shape)
    contains_gap = [
        np.isnan(rows[0, start : start + length]).any() for start in np.arange(len(profile)) * stride
    ]
    assert np.isinf(profile).tolist() == contains_gap
