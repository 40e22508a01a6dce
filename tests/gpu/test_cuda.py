import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from profile_oracles import (
    assert_profile,
    build_ill_conditioned_inputs,
    generate_walk,
    generate_walk_with_gaps,
)

import recurra
from recurra.kernels.crossmatch import matches
from recurra.kernels.distances.measures import MEASURES

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size")


@pytest.mark.parametrize(
    ("channels", "normalize", "options"),
    [
        (1, True, {}),
        (2, False, {"k": 3}),
        (2, True, {"direction": "left"}),
        (1, False, {"direction": "right", "exclusion": 0}),
    ],
)
@pytest.mark.parametrize("band", [0, 2])
def test_profile_equals_all_pairs(channels, normalize, options, band):
    values = generate_walk_with_gaps(channels, 56, channels)
    assert_profile(values, None, 9, normalize, device="cuda", measure="dtw", band=band, **options)


@pytest.mark.parametrize(("count", "other_count", "band"), [(40, 25, 0), (25, 40, 0), (20, 36, 3)])
def test_profile_between_two_series(count, other_count, band):
    values, other = generate_walk(0, count), generate_walk(1, other_count)
    assert_profile(values, other, 10, True, device="cuda", measure="dtw", band=band, k=2)


@pytest.mark.parametrize("name", ["offset", "spike", "on and off", "constant"])
def test_recurrence_restarts_on_ill_conditioned_input(name):
    assert_profile(
        build_ill_conditioned_inputs()[name][685:735], None, 6, True, tolerance=1e-5, device="cuda"
    )


def test_threads_share_a_long_diagonal(monkeypatch):
    from recurra.kernels.matrix_profile import cuda

    monkeypatch.setattr(cuda, "_MIN_THREAD_ROWS", 1)
    monkeypatch.setattr(cuda, "_MAX_TILE_SIZE", 100)
    assert_profile(generate_walk(0, 60), None, 3, False, device="cuda", k=2)


@pytest.mark.parametrize(
    ("measure", "options"),
    [
        *((name, {}) for name in MEASURES),
        ("minkowski", {"p": 1.5}),
        ("dtw", {"band": 0}),
        ("dtw", {"band": 1.0}),
    ],
)
def test_pairwise_distances_equal_those_of_the_cpu(measure, options):
    lengths = [17, 4, 8, 26, 9, 17] if "dtw" in measure else [7] * 6
    rows = [generate_walk(seed, length, 2) for seed, length in enumerate(lengths)]
    actual = recurra.pairwise_distances(rows, measure, device="cuda", **options)
    np.testing.assert_allclose(actual, recurra.pairwise_distances(rows, measure, **options), rtol=1e-12)


@pytest.mark.parametrize(("channels", "is_self_join"), [(1, True), (2, False)])
def test_crossmatch_equals_that_of_the_cpu(monkeypatch, channels, is_self_join):
    from recurra.kernels.crossmatch import cuda

    values = np.sin(np.arange(26)[:, None]) + 0.02 * generate_walk(0, 26, channels)
    values[19] = np.nan
    arguments = (values,) if is_self_join else (values[:13], values[10:])
    options = {"min_length": 3, "max_length": 9, "tolerance": 0.6}
    expected = recurra.crossmatch(*arguments, **options).to_frame()
    monkeypatch.setattr(matches, "STRIP", 4)
    monkeypatch.setattr(matches, "_MAX_TILE_SIZE", 12)
    monkeypatch.setattr(cuda, "_INITIAL_PEAK_CAPACITY", 100 if is_self_join else 1)
    actual = recurra.crossmatch(*arguments, device="cuda", **options).to_frame()
    assert len(expected) > 2
    np.testing.assert_allclose(actual.to_numpy(float), expected.to_numpy(float), rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "options"), [("dtw", {}), ("matrix-profile", {"measure": "dtw", "normalize": True})]
)
def test_methods_run_their_kernels_on_the_device(monkeypatch, method, options):
    from recurra.runtime.cuda import cuda

    values = np.sin(np.arange(26)) + 0.02 * generate_walk(0, 26)[:, 0]
    options = options | {"min_length": 6, "max_length": 6}
    expected = recurra.discover(values, method, **options)
    monkeypatch.setattr(cuda, "to_device", to_device := Mock(wraps=cuda.to_device))
    actual = recurra.discover(values, method, device="cuda", **options)
    assert to_device.called and len(expected)
    assert [pattern.intervals.tolist() for pattern in actual] == [p.intervals.tolist() for p in expected]


def test_a_client_is_rejected():
    with pytest.raises(recurra.InputError, match="omit client"):
        recurra.matrix_profile([1, 2, 4, 3], 2, device="cuda", client=object())


def test_without_a_gpu_the_error_names_the_cause():
    code = "from recurra.runtime.device import check_device; check_device('cuda')"
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "recurra[cuda]" in result.stderr or "no NVIDIA GPU" in result.stderr
