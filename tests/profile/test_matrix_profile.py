import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from profile_oracles import (
    assert_profile,
    build_ill_conditioned_inputs,
    compute_all_distances,
    generate_walk,
    generate_walk_with_gaps,
)

import recurra
from recurra.kernels.matrix_profile import mass


@given(
    st.integers(0, 999),
    st.integers(30, 200),
    st.integers(2, 30),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
)
def test_profile_equals_all_pairs(seed, count, length, channels, normalize, is_self_join):
    other = None if is_self_join else generate_walk_with_gaps(seed + 1, 230 - count, channels)
    assert_profile(generate_walk_with_gaps(seed, count, channels), other, length, normalize)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("is_self_join", [True, False])
def test_many_tiles(normalize, is_self_join):
    assert_profile(
        generate_walk_with_gaps(1, 2600, 2),
        None if is_self_join else generate_walk_with_gaps(2, 1500, 2),
        20,
        normalize,
    )


@pytest.mark.parametrize("direction", ["both", "left", "right"])
@pytest.mark.parametrize("channels", [1, 2])
def test_k_neighbors_in_each_direction(direction, channels):
    assert_profile(generate_walk_with_gaps(1, 1500, channels), None, 20, True, k=4, direction=direction)


def test_frame_has_two_columns_for_each_neighbor():
    profile = recurra.matrix_profile(generate_walk(0, 30), 20, k=2)
    assert list(profile.to_frame()) == ["start", "distance", "neighbour", "distance_2", "neighbour_2"]
    assert profile.top_indices[4].tolist() == [10, -1]


@pytest.mark.parametrize("length", [8, 150])
def test_one_smooth_channel(length):
    assert_profile(generate_walk(3, 2600).cumsum(0), None, length, True)


STUMPY = """
import sys, numpy as np, stumpy
a, b = np.load(sys.argv[1])
np.savez(sys.argv[2], *(
    result
    for z in (True, False)
    for result in (
        stumpy.stump(a, 10, normalize=z).P_,
        stumpy.stump(a, 10, b, ignore_trivial=False, normalize=z).P_,
        stumpy.stump(a, 10, normalize=z, k=3).P_[:, 2],
        stumpy.mass(np.arange(10.0), a, normalize=z),
        stumpy.mass(np.ones(10), a, normalize=z),
    )
))
"""


def test_equal_to_stumpy_with_gaps_and_flat_windows(tmp_path):
    a, b = generate_walk_with_gaps(1, 150, 1)[:, 0], generate_walk_with_gaps(2, 150, 1)[:, 0]
    np.save(tmp_path / "in.npy", [a, b])
    command = [sys.executable, "-c", STUMPY, tmp_path / "in.npy", tmp_path / "out.npz"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)  # It compiles for long.
    actual = [
        result
        for z in (True, False)
        for result in (
            recurra.matrix_profile(a, 10, z).distances,
            recurra.matrix_profile(a, 10, z, other=b).distances,
            recurra.matrix_profile(a, 10, z, k=3).top_distances[:, 2],
            recurra.distance_profile(a, np.arange(10.0), z),
            recurra.distance_profile(a, np.ones(10), z),
        )
    ]
    with np.load(tmp_path / "out.npz") as expected:
        np.testing.assert_allclose(actual, list(expected.values()), atol=1e-5)


def iterate_distance_profiles(values, query, normalize):
    """The distance profile in several chunks: by the transforms, and sample by sample."""
    for direct in (0, np.inf):
        with patch.multiple(
            mass, _MAX_DIRECT_DIFFERENCES=direct, _MAX_DIRECT_LENGTH=direct, _CHUNK_VALUES=1000
        ):
            distances = recurra.distance_profile(values, query, normalize)
        yield distances


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("name", build_ill_conditioned_inputs())
def test_single_precision_screen_misses_nothing(name, normalize):
    values = build_ill_conditioned_inputs()[name]
    assert_profile(values, None, 40, normalize, tolerance=1e-5)
    for start in (0, 680):
        expected = compute_all_distances(values[start : start + 40], values, 40, normalize)[0]
        for distances in iterate_distance_profiles(values, values[start : start + 40], normalize):
            np.testing.assert_allclose(distances, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e12, 1e30])
@pytest.mark.parametrize("normalize", [True, False])
def test_scale_changes_no_neighbour(scale, normalize):
    values = generate_walk(4, 1500)
    expected = recurra.matrix_profile(values, 25, normalize).indices
    assert np.array_equal(recurra.matrix_profile(values * scale, 25, normalize).indices, expected)


def test_threads_change_nothing_even_with_ties():
    values = np.round(generate_walk(5, 6000) / 5)
    one, three = (recurra.matrix_profile(values, 12, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.indices, three.indices)
    assert np.array_equal(one.distances, three.distances)


@pytest.mark.parametrize("exclusion", [0, 50])
def test_exclusion(exclusion):
    assert_profile(generate_walk(6, 300), None, 20, True, exclusion=exclusion)


@given(st.integers(0, 999), st.integers(40, 3000), st.integers(2, 40), st.integers(1, 3), st.booleans())
def test_distance_profile_equals_all_pairs(seed, count, length, channels, normalize):
    values = generate_walk_with_gaps(seed, count, channels)
    query = values[seed % (count - length + 1) :][:length]
    if length > channels:  # Else the query looks transposed.
        expected = compute_all_distances(query, values, length, normalize)[0]
        for distances in iterate_distance_profiles(values, query, normalize):
            np.testing.assert_allclose(distances, expected, 1e-6, 1e-6)


def test_motifs_skip_flat_windows():
    values = generate_walk(7, 1000)[:, 0]
    values[600:650] = values[100:150] + 0.01 * np.sin(np.arange(50))
    values[800:] = values[800]
    assert recurra.matrix_profile(values, 50).motifs(1).tolist() == [[100, 600]]


def test_windows_do_not_cross_recordings():
    first, second = generate_walk(7, 100), generate_walk(8, 120)
    joined = recurra.matrix_profile([first, second], 10).distances
    matrix = compute_all_distances(np.concatenate([first, second]), None, 10, True)
    matrix[91:100] = matrix[:, 91:100] = np.inf
    np.testing.assert_allclose(joined, matrix.min(1))


def test_channels_pair_by_name_and_constant_ones_are_excluded():
    a, b = (pd.DataFrame(generate_walk(seed, 200, 2), columns=["x", "y"]) for seed in (9, 10))
    expected = recurra.matrix_profile(a.to_numpy(), 15, other=b.to_numpy()).distances
    profile = recurra.matrix_profile(a.assign(z=1.0), 15, other=b.assign(z=1.0)[["z", "y", "x"]])
    np.testing.assert_allclose(profile.distances, expected)
    assert profile.unused == {"z": "constant"}


def test_length_as_a_duration():
    values = pd.Series(generate_walk(11, 200)[:, 0], pd.date_range("2024-01-01", periods=200, freq="2s"))
    assert recurra.matrix_profile(values, "1min").length == 30


def test_motifs_and_discords():
    values = np.sin(np.arange(2000) / 8) + np.random.default_rng(12).normal(0, 0.1, 2000)
    values[1500:1550] = values[200:250]
    values[900:910] += 2
    profile = recurra.matrix_profile(values, 50)
    assert profile.motifs(1).tolist() == [[200, 1500]]
    assert np.diff(np.sort(profile.motifs(5), axis=None)).min() > 12
    assert 850 < profile.discords(1)[0] < 910
    assert profile.to_frame().loc[200, "neighbour"] == 1500
    assert "1500" in repr(profile)


def test_summary_reports_a_series_too_short_for_a_neighbor():
    profile = recurra.matrix_profile(generate_walk(13, 22), 20)
    assert np.isinf(profile.distances).all()
    assert profile.motifs().shape == (0, 2)
    assert "too short" in repr(profile)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 51), "shorten it"),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 1), "2 or more"),
        (
            lambda: recurra.matrix_profile(generate_walk(0, 50), 20, other=generate_walk(0, 10)),
            "other has 10 rows",
        ),
        (
            lambda: recurra.matrix_profile(generate_walk(0, 50), 5, other=generate_walk(0, 50, 2)),
            "same channels",
        ),
        (
            lambda: recurra.matrix_profile(generate_walk(0, 50), 5, other=generate_walk(1, 50), exclusion=3),
            "one series",
        ),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 5, generate_walk(1, 50)), "other="),
        (lambda: recurra.matrix_profile(np.full(50, np.nan), 5), "no finite values"),
        (lambda: recurra.matrix_profile(generate_walk(0, 50) * 1e200, 5), "too large"),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 5, band=0.1), "omit band"),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 5, measure="ddtw"), "measure"),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 5, k=0), "k "),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 5, k=10**9), "at most 1,000"),
        (lambda: recurra.matrix_profile(generate_walk(0, 50), 5, device="gpu"), "cuda"),
        (lambda: recurra.matrix_profile([1, 2, 4], 2, other=[1, 3, 2], direction="left"), "one series"),
        (lambda: recurra.distance_profile([1, 2, 3], generate_walk(0, 50)), "data first"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(recurra.InputError, match=message):
        call()
