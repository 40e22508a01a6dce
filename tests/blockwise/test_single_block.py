"""Discovery in blocks agrees with discovery in a single block, and its catalogue recognises its data."""

import numpy as np
import pandas as pd
import pytest
from planted_fleets import build_truth_table, generate_fleet

import recurra
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.io import lazy_log
from recurra.runtime.executor import ExecutionContext


@pytest.mark.parametrize(("file_count", "row_count"), [(6, 4000), (1, 24_000)])
def test_blocks_find_the_occurrences_of_one_block(file_count, row_count, monkeypatch):
    agreements, losses = [], []
    for seed in range(3):
        values, truths = zip(
            *generate_fleet(file_count, row_count, common=2, every=1500, seed=seed), strict=True
        )
        truth = pd.DataFrame(build_truth_table(truths, range(file_count)))
        assert not lazy_log.is_single_block(file_count * row_count, 0)
        in_blocks = recurra.discover(list(values))
        with monkeypatch.context() as patch:
            patch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
            in_one_block = recurra.discover(list(values))
        assert in_blocks.extent == in_one_block.extent
        agreements.append(recurra.score(in_blocks, in_one_block.to_frame()).f1)
        losses.append(recurra.score(in_one_block, truth).f1 - recurra.score(in_blocks, truth).f1)
    assert np.mean(agreements) > 0.95
    assert np.mean(losses) < 0.05


def test_a_catalogue_from_blocks_recognises_its_files(fleet, tmp_path):
    fleet.patterns.save(tmp_path / "patterns.json")
    for data in (fleet.directory, list(fleet.values[3:5])):
        extended = recurra.extend(recurra.load(tmp_path / "patterns.json"), data)
        assert extended.to_frame().equals(fleet.patterns.to_frame())
        assert (extended.extent, extended.searched) == (48_000, fleet.patterns.searched)


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_recording_of_several_blocks_may_grow(is_dated, tmp_path):
    [(values, _)] = generate_fleet(1, 17_000, common=1, every=1500, seed=0)
    dates = {"time": pd.date_range("2025-03-01", periods=len(values), freq="s")} if is_dated else {}
    frame, path = pd.DataFrame({"speed": values, **dates}), tmp_path / "live.parquet"
    frame[:13_000].to_parquet(path, row_group_size=2000)
    patterns = recurra.discover(path)
    frame.to_parquet(path, row_group_size=2000)
    extended = recurra.extend(patterns, path)
    assert (len(patterns.fingerprints), extended.extent, extended.searched) == (2, 17_000, ("live",))
    added = extended[0].intervals[len(patterns[0]) :]
    assert len(added)
    assert added[:, 1].min() > 13_000


def test_a_small_log_is_one_block_that_reuses_the_callers_data_and_threads(tmp_path):
    def return_arguments(block, item, context):
        return block.load_log()[0], block.load_series(), item, context

    with ExecutionContext(3, checkpoint=tmp_path / "checkpoint") as context:
        executor = BlockExecutor.from_data(np.sin(np.arange(9000.0)), context)
        series = executor.build_sample_series()
        [result] = executor.map_blocks(return_arguments, executor.plan_blocks(series), ["item"], label="Test")
    assert result == (executor.log[0], series, "item", context)
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.parametrize("seed", range(3))
def test_matches_are_ranked_by_gain_as_in_a_single_block(seed, monkeypatch):
    """Drift lowers the fit of a clean copy below that of a noisy copy, but hardly lowers its gain."""
    rng = np.random.default_rng(seed)
    steps, shape = rng.normal(size=30_000), rng.normal(size=300)
    clean_starts, noisy_starts = np.array([9000, 17_000, 25_000]), [1000, 11_000, 19_000]
    for start in clean_starts:
        steps[start : start + 300] = shape + 0.02
    for start in noisy_starts:
        steps[start : start + 300] = shape + np.diff(rng.normal(size=301))
    in_blocks = recurra.match(steps.cumsum(), shape.cumsum())
    assert in_blocks.fit[0] < in_blocks.fit.max()
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    for found in (in_blocks, recurra.match(steps.cumsum(), shape.cumsum())):
        assert np.abs(clean_starts - found.intervals[0, 0]).min() < 15
