import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recurra.kernels.symbols.binning import (
    compute_moving_mean,
    compute_quantile_edges,
    quantize_with_hysteresis,
    to_symbols,
)


def count_bin_sizes(values, bins):
    values = np.array(values, float)
    return np.bincount(to_symbols(values, compute_quantile_edges(values, bins))).tolist()


def test_a_common_value_has_its_own_bin():
    assert count_bin_sizes([0] * 6 + [1, 2, 3, 4, 5, 6], 4) == [6, 2, 2, 2]
    assert count_bin_sizes([1, 2, 3, 4] + [5] * 20 + [6, 7], 4) == [2, 2, 20, 2]


def test_the_smallest_adjacent_bins_merge_when_there_are_too_many():
    assert count_bin_sizes([0] + [1] * 20 + [2, 3], 2) == [21, 2]


def test_adjacent_floats_get_different_bins():
    assert count_bin_sizes([1.0, np.nextafter(1.0, 2.0)], 2) == [1, 1]


@given(st.integers(1, 300), st.integers(1, 30))
def test_distinct_values_get_equal_frequency_bins(size, bins):
    bin_sizes = count_bin_sizes(np.random.default_rng(size).normal(size=size), bins)
    assert len(bin_sizes) == min(size, bins)
    assert max(bin_sizes) - min(bin_sizes) <= 1


@given(st.lists(st.integers(1, 40), min_size=1, max_size=25), st.integers(1, 12))
def test_ties_leave_no_bin_empty_and_none_unused(repeats, bins):
    bin_sizes = count_bin_sizes(np.repeat(np.arange(len(repeats)), repeats), bins)
    assert len(bin_sizes) == min(len(repeats), bins)
    assert min(bin_sizes) > 0


@given(st.integers(1, 30))
def test_the_moving_mean_stays_within_its_run(width):
    values, runs = np.random.default_rng(width).normal(size=40), np.array([[0, 25], [26, 40]])
    expected = values.copy()
    for start, stop in runs:
        for i in range(start, stop):
            expected[i] = values[max(start, i - width // 2) : min(stop, i - width // 2 + width)].mean()
    assert np.allclose(compute_moving_mean(values, runs, width), expected)


def test_hysteresis_ignores_toggling_and_resets_in_each_segment():
    values, edges = np.array([-1, 0.1, -0.1, 0.1, 1, -0.1, 9, -0.1, 0.1]), np.array([0.0])
    assert quantize_with_hysteresis(values, edges, np.array([[0, 6], [7, 9]]), 0.5).tolist() == [
        0,
        0,
        0,
        0,
        1,
        1,
        0,
        0,
        0,
    ]
    assert np.array_equal(
        quantize_with_hysteresis(values, edges, np.array([[0, 9]]), 0.0), to_symbols(values, edges)
    )
