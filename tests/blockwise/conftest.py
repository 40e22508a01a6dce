"""Small fleets: the limits are lowered, so that a few thousand rows take the path of a billion."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted_fleets import build_truth_table, generate_fleet

import recurra
from recurra.blockwise import partition
from recurra.io import lazy_log, opening, partitions


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 12_000)
        patch.setattr(partition, "MAX_BLOCK_ROWS", 8192)
        patch.setattr(partitions, "PARTITION_VALUES", 7000)
        patch.setattr(opening, "_MIN_MEASURED_BYTES", 0)
        yield


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, small_blocks):
    """Twelve files in six blocks, with two common patterns, and what is found in them."""
    directory = tmp_path_factory.mktemp("fleet")
    values, truths = zip(*generate_fleet(12, 4000, common=2, every=2500, seed=1), strict=True)
    names = [f"trip-{index:02}" for index in range(len(values))]
    for name, each in zip(names, values, strict=True):
        np.save(directory / f"{name}.npy", each)
    truth = pd.DataFrame(build_truth_table(truths, names))
    return SimpleNamespace(
        directory=directory, values=values, truth=truth, patterns=recurra.discover(directory, threads=1)
    )
