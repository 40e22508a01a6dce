"""The outline kernels against naive oracles, and the decisions that rest on outline distances."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra.io.conversion import as_series
from recurra.methods.elastic.clustering import partition_rows
from recurra.methods.elastic.dtw import compute_dtw_distances, compute_dtw_positions, find_best_subsequences
from recurra.methods.elastic.outlines import compute_distance_matrix, create_reader, select_exemplars
from recurra.methods.elastic.preprocessing import prepare_signal

seeds = st.integers(0, 2**16)


def generate_rows(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def find_dtw_path(first, second, band, penalty):
    """Return the cost and the cells of the best symmetric path."""

    @cache
    def find_best(row, column):
        if min(row, column) < 0 or abs(row - column) > band:
            return (0.0 if row == column else np.inf), ()
        error = float(((first[:, row] - second[:, column]) ** 2).sum())
        steps = (1, 1, 2 * error), (1, 0, error + penalty), (0, 1, error + penalty)
        options = [(find_best(row - up, column - left), cost) for up, left, cost in steps]
        return min((total + cost, (*cells, (row, column))) for (total, cells), cost in options)

    return find_best(first.shape[1] - 1, first.shape[1] - 1)


@given(seeds, st.integers(1, 3), st.integers(0, 8), st.floats(0.01, 1))
def test_dtw_distances_and_positions_follow_the_best_path(seed, channel_count, band, penalty):
    rows = generate_rows(seed, 2, channel_count, 9)
    cost, cells = find_dtw_path(*rows, band, penalty)
    distances = compute_dtw_distances(rows, rows, np.array([[0, 0], [0, 1]]), band, penalty)
    assert distances == pytest.approx([0, cost / 18], rel=1e-4)
    expected = [np.mean([column + 0.5 for row, column in cells if row == index]) for index in range(9)]
    assert compute_dtw_positions(rows[:1], rows[1:], band, penalty)[0] == pytest.approx(expected)


@given(seeds, st.floats(0.01, 1))
def test_the_best_subsequence_has_the_lowest_cost(seed, penalty):
    reference, window = generate_rows(seed, 2, 5), generate_rows(seed + 1, 2, 12)

    @cache
    def find_best(row, column):
        error = float(((reference[:, row] - window[:, column]) ** 2).sum())
        if not row:
            return error, (column,)
        options = [(find_best(row - 1, column - step), step) for step in range(min(4, column + 1))]
        return min(
            (total + error + penalty * abs(step - 1), (*path, column)) for (total, path), step in options
        )

    _, path = min(find_best(4, column) for column in range(12))
    assert find_best_subsequences(reference, window[None], penalty, np.array([1, 3]))[0].tolist() == [
        path[1],
        path[3],
    ]


def read_event_outlines(events, normalize=True):
    """Return the outlines of events, each given as (levels, hold lengths)."""
    parts = [np.pad(np.repeat(levels, lengths), 50).astype(float) for levels, lengths in events]
    edges = np.cumsum([0.0, *map(len, parts)])
    intervals = np.column_stack([edges[:-1] + 50, edges[1:] - 50])
    signal = prepare_signal(as_series(np.concatenate(parts)))
    return create_reader(signal, signal.channels, intervals, normalize).read_outlines(intervals)


def test_the_length_of_a_hold_matters_far_less_than_the_order_of_levels():
    events = [([3, 1, 2], [40, 40, 40]), ([3, 1, 2], [20, 90, 50]), ([1, 2, 3], [40, 40, 40])]
    distances = compute_distance_matrix(read_event_outlines(events))
    assert 3 * distances[0, 1] < distances[0, 2]


def test_without_normalize_another_amplitude_is_unrelated():
    events = [([1], [40]), ([1.1], [40]), ([3], [40])]
    assert compute_distance_matrix(read_event_outlines(events))[0, 2] < 0.1
    assert compute_distance_matrix(read_event_outlines(events, False))[0, 1:] == pytest.approx(
        [0, 1], abs=0.01
    )


def test_exemplars_include_a_rare_variant():
    events = [([3, 1], [40, 40])] * 20
    events[7] = [1, 3], [40, 40]
    assert 7 in select_exemplars(read_event_outlines(events), 3)


def count_clusters(labels, distance):
    labels = np.array(labels)
    distances = np.where(labels[:, None] == labels, 0.01, distance) * (1 - np.eye(len(labels)))
    return len(partition_rows(distances))


def test_alternating_types_are_split_but_successive_regimes_are_not():
    assert count_clusters([0, 1] * 10, 0.2) == 2
    assert count_clusters([0] * 10 + [1] * 10, 0.5) == 1
    assert count_clusters([0] * 10 + [1] * 10, 0.9) == 2
    assert count_clusters([0, 1] * 10, 0.012) == 1


def test_separated_types_stay_apart_although_each_is_rare():
    assert count_clusters([0, 0, 1, 2, 2, 1, 0, 0], 0.12) == 3
