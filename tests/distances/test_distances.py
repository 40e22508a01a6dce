import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import recurra
from recurra.errors import InputError
from recurra.kernels.distances.measures import MEASURES, Measure, SlidingQuery


def compute_naive_distance(a, b, measure, radius=0, p=3):
    a, b = (np.reshape(x, (len(x), -1)).astype(float) for x in (a, b))
    if order := {"euclidean": 2, "manhattan": 1, "minkowski": p}.get(measure):
        return (np.abs(a - b) ** order).sum() ** (1 / order)
    if measure == "ddtw":
        inner = (((x[1:-1] - x[:-2]) + (x[2:] - x[:-2]) / 2) / 2 for x in (a, b))
        a, b = (np.vstack([d[0], d, d[-1]]) for d in inner)
    if measure == "sidtw":
        a, b = (CubicSpline(np.arange(len(x)), x)(np.arange(len(x)), 1) for x in (a, b))
    n, m = len(a), len(b)
    table = np.full((n + 1, m + 1), np.inf)
    table[0, 0] = 0
    for i in range(n):
        for j in range(m):
            if -radius - max(0, m - n) <= i - j <= radius + max(0, n - m):
                best = min(table[i, j], table[i, j + 1], table[i + 1, j])
                table[i + 1, j + 1] = ((a[i] - b[j]) ** 2).sum() + best
    return np.sqrt(table[n, m])


def normalize_sequence(x):
    return (x - x.mean(0)) / x.std(0)


@given(
    st.sampled_from(MEASURES), st.integers(4, 30), st.integers(4, 30), st.integers(1, 3), st.integers(0, 35)
)
def test_distance_equals_the_definition(measure, n, m, channels, radius):
    rng = np.random.default_rng([n, m])
    is_warping = "dtw" in measure
    a, b = rng.normal(size=(n, channels)), rng.normal(size=(m if is_warping else n, channels))
    options = {"band": radius} if is_warping else {}
    actual = recurra.distance(a, b, measure, **options)
    assert actual == pytest.approx(compute_naive_distance(a, b, measure, radius))
    assert recurra.distance(b, a, measure, **options) == actual
    assert recurra.distance(a, a, measure, **options) == 0


@pytest.mark.parametrize(("n", "m", "radius"), [(140, 50, 14), (100, 10, 10), (1, 7, 1), (1, 1, 1)])
def test_default_band_reaches_the_last_cell(n, m, radius):
    a, b = np.random.default_rng(0).normal(size=(2, 140))
    assert recurra.distance(a[:n], b[:m]) == pytest.approx(
        compute_naive_distance(a[:n], b[:m], "dtw", radius)
    )


def test_slopes_of_a_worked_example():
    x = np.array([[0.0], [1], [0], [2], [3], [1]])
    assert Measure("ddtw").prepare_sequence(x, normalize=False).ravel().tolist() == [
        0.5,
        0.5,
        -0.25,
        1.75,
        0.25,
        0.25,
    ]
    expected = [4.511111, -1.255556, 0.511111, 2.211111, -0.355556, -3.788889]
    assert Measure("sidtw").prepare_sequence(x, normalize=False).ravel() == pytest.approx(expected, abs=1e-6)


def test_minkowski_takes_any_order():
    a, b = np.random.default_rng(0).normal(size=(2, 20)) * 100
    assert recurra.distance(a, b, "minkowski", p=1.5) == pytest.approx(
        compute_naive_distance(a, b, "minkowski", p=1.5)
    )
    assert recurra.distance(a, b, "minkowski", p=1e6) == pytest.approx(np.abs(a - b).max())


@given(st.integers(1, 25), st.integers(1, 25), st.integers(0, 25))
def test_path_costs_the_distance(n, m, radius):
    rng = np.random.default_rng([n, m])
    a, b = rng.integers(0, 4, n), rng.integers(0, 4, m)
    actual = recurra.align(a, b, band=radius)
    assert actual.path[[0, -1]].tolist() == [[0, 0], [n - 1, m - 1]]
    assert {tuple(step) for step in np.diff(actual.path, axis=0)} <= {(0, 1), (1, 0), (1, 1)}
    cost = np.linalg.norm(a[actual.path[:, 0]] - b[actual.path[:, 1]])
    assert actual.distance == pytest.approx(cost) == compute_naive_distance(a, b, "dtw", radius)
    assert actual.warping_index == (len(actual.path) - max(n, m)) / max(n, m)


def test_a_path_stays_in_the_matrix_when_its_cost_overflows():
    path = recurra.align([1e200, -1e200, 1e200, 0, 1e200], [0.0, 1], band=1.0).path
    assert (np.diff(path, axis=0) >= 0).all() and path[[0, -1]].tolist() == [[0, 0], [4, 1]]


def test_ties_go_to_the_diagonal():
    assert recurra.align(np.ones(9), np.ones(9), band=1.0).warping_index == 0


@pytest.mark.parametrize("measure", MEASURES)
def test_pairwise_equals_single_pairs(measure):
    rng = np.random.default_rng(1)
    lengths = rng.permutation([12] * 70 + [7] * 9 + [*range(4, 60)]) if "dtw" in measure else [12] * 70
    rows = [rng.normal(size=(length, 2)) for length in lengths]
    matrix = recurra.pairwise_distances(rows, measure, normalize=True, threads=2)
    assert np.array_equal(matrix, matrix.T)
    for i in range(0, len(rows), 9):
        assert matrix[i] == pytest.approx(
            [recurra.distance(normalize_sequence(rows[i]), normalize_sequence(row), measure) for row in rows]
        )


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("grain", [1, 3])
def test_sliding_equals_the_definition_and_pruning_loses_nothing(measure, grain):
    values = np.random.default_rng(2).normal(size=(400, 2)).cumsum(0)
    length = 12 * grain
    query = SlidingQuery(values[50 : 50 + length], Measure.from_arguments(measure), grain)
    columns = np.ascontiguousarray(values.T + 1e6)
    actual = query.compute_distances(columns)

    def get_window(start):
        return normalize_sequence(values[start : start + length].reshape(12, grain, 2).mean(1))

    starts = [0, 49, 63, 64, 400 - length]
    assert actual[starts] == pytest.approx(
        [compute_naive_distance(get_window(50), get_window(s), measure, 2) for s in starts]
    )
    assert np.array_equal(query.compute_distances(columns, coarse=True), actual[::grain])
    limit = np.sort(actual)[5]
    pruned = query.compute_distances(columns, limit=limit)
    assert np.array_equal(pruned[actual <= limit], actual[actual <= limit])
    assert (pruned[actual > limit] > limit).all()
    chunks = [columns[:, start : start + length + 1].copy() for start in range(0, len(actual), 2)]
    assert np.array_equal(np.concatenate([query.compute_distances(chunk) for chunk in chunks]), actual)


def test_all_pairs_have_the_default_band_of_one_pair():
    rows = np.eye(4)
    for measure in MEASURES:
        expected = recurra.distance(rows[0], rows[1], measure)
        assert recurra.pairwise_distances(rows, measure)[0, 1] == pytest.approx(expected)


def test_containers_and_dtypes_agree():
    a, b = np.array([-32768, 32767, 0, 5], np.int16), np.array([32767, -32768, 1, 5], np.int16)
    expected = recurra.distance(a.astype(float), b.astype(float))
    assert recurra.distance(a, list(b)) == expected
    assert recurra.distance(pd.DataFrame({"x": a}, dtype="Int64"), b.astype(">f4")[:, None]) == expected


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        ([], {}, "shape"),
        (["x"], {}, "give numbers"),
        ([1, np.nan], {}, "missing"),
        (np.ma.masked_equal([1, 2], 2), {}, "missing"),
        (np.ones((3, 2)), {}, "channels"),
        ([1, 2], {"measure": "euclidean"}, "equal lengths"),
        ([1, 2], {"measure": "cosine"}, "choose one of"),
        ([1, 2], {"measure": "sidtw"}, "needs 4 samples"),
        ([1, 2], {"band": 1.5}, "band"),
        ([1, 2], {"p": 2}, "minkowski"),
        ([1, 2], {"measure": "minkowski", "p": 0.5}, "at least 1"),
        (np.zeros(10**5), {}, "narrow the band"),
    ],
)
def test_invalid_input_raises_a_specific_error(a, options, message):
    with pytest.raises(InputError, match=message):
        recurra.distance(a, [1, 2, 3, 4], **options)
