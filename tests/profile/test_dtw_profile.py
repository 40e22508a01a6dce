from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from profile_oracles import (
    assert_profile,
    build_ill_conditioned_inputs,
    generate_walk,
    generate_walk_with_gaps,
)

import recurra
from recurra.kernels.matrix_profile import warped


@given(
    seed=st.integers(0, 999),
    count=st.integers(50, 140),
    length=st.integers(2, 40),
    radius=st.integers(0, 9),
    channels=st.integers(1, 3),
    normalize=st.booleans(),
    k=st.sampled_from([1, 3]),
    direction=st.sampled_from(["both", "left", "right", None]),
    tile_size=st.sampled_from([16, 2048]),
)
def test_profile_equals_all_pairs(seed, count, length, radius, channels, normalize, k, direction, tile_size):
    values = generate_walk_with_gaps(seed, count, channels)
    other = None if direction else generate_walk_with_gaps(seed + 1, 190 - count, channels)
    options = {"measure": "dtw", "band": radius, "k": k, "direction": direction or "both"}
    with patch.multiple(warped, _MAX_TILE_SIZE=tile_size, _BATCH_PAIRS=500):
        assert_profile(values, other, length, normalize, **options)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("name", build_ill_conditioned_inputs())
def test_single_precision_screen_misses_nothing(name, normalize):
    values = build_ill_conditioned_inputs()[name][480:800]
    assert_profile(values, None, 20, normalize, tolerance=1e-5, measure="dtw", band=3)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_scale_changes_no_neighbor(scale):
    values = generate_walk(4, 400)
    expected, actual = (recurra.matrix_profile(x, 25, False, measure="dtw") for x in (values, values * scale))
    assert np.array_equal(actual.indices, expected.indices)


def test_default_band_is_that_of_pairwise_distances():
    values = generate_walk(0, 700)[:, 0]
    matrix = recurra.pairwise_distances(sliding_window_view(values, 128), "dtw", normalize=True)
    starts = np.arange(len(matrix))
    matrix[abs(starts - starts[:, None]) <= 32] = np.inf
    profile = recurra.matrix_profile(values, 128, measure="dtw")
    np.testing.assert_allclose(profile.distances, matrix.min(1))
    assert "DTW with a band of 13 samples" in repr(profile)


def test_threads_change_nothing_even_with_ties(monkeypatch):
    monkeypatch.setattr(warped, "_MAX_TILE_SIZE", 200)
    values = np.round(generate_walk(5, 1500) / 5)
    one, three = (recurra.matrix_profile(values, 12, measure="dtw", k=2, threads=count) for count in (1, 3))
    assert np.array_equal(one.top_indices, three.top_indices)
