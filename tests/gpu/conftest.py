"""These tests run in Numba's CUDA simulator. With NUMBA_ENABLE_CUDASIM=0 they run on the GPU instead."""

import os

import pytest
from numba import config

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")
config.reload_config()


@pytest.fixture(autouse=True)
def small_launches(monkeypatch):
    """The simulator starts a Python thread for each CUDA thread. Small sizes also cover every boundary."""
    from recurra import distances
    from recurra.kernels.crossmatch import cuda as crossmatch_cuda
    from recurra.kernels.distances import cuda as distances_cuda
    from recurra.kernels.matrix_profile import cuda as profile_cuda

    if os.environ["NUMBA_ENABLE_CUDASIM"] == "1":
        monkeypatch.setattr(distances_cuda, "BLOCK_SIZE", 4)
        monkeypatch.setattr(profile_cuda, "BLOCK_SIZE", 4)
    monkeypatch.setattr(crossmatch_cuda, "_BLOCK_SIZE", 5)
    monkeypatch.setattr(distances_cuda, "_MAX_THREADS", 4)
    monkeypatch.setattr(profile_cuda, "_MAX_TILE_SIZE", 19)
    monkeypatch.setattr(distances, "_GPU_TILE_SIZE", 4)
