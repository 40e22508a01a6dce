"""`extend` and `recurra info` on logs that are split into blocks."""

import numpy as np
import pandas as pd
import pytest
from planted_fleets import build_truth_table, generate_fleet

import recurra
from recurra.cli import main
from recurra.io import lazy_log


@pytest.fixture
def forbid_loading(monkeypatch):
    monkeypatch.setattr(lazy_log.LazyLog, "load", lambda _: pytest.fail("the whole log was loaded"))


def test_extend_matches_old_patterns_finds_new_ones_and_skips_old_files(fleet, tmp_path, forbid_loading):
    catalogue = recurra.discover(sorted(fleet.directory.iterdir())[:2], max_patterns=None)
    values, truths = zip(*generate_fleet(4, 4000, common=1, every=1500, seed=5), strict=True)
    names = [f"other-{index}" for index in range(4)]
    for name, each in zip(names, values, strict=True):
        np.save(tmp_path / f"{name}.npy", each)
    extended = recurra.extend(catalogue, [fleet.directory, tmp_path])
    new_truth = pd.DataFrame(build_truth_table(truths, names)).assign(pattern=2)
    assert recurra.score(extended, pd.concat([fleet.truth, new_truth])).f1 > 0.85
    assert (extended.extent, len(extended.searched)) == (64_000, 16)
    assert "'trip-00'" in extended.notes[0]
    assert recurra.extend(extended, [fleet.directory, tmp_path]).to_frame().equals(extended.to_frame())


@pytest.mark.parametrize("has_times", [False, True])
def test_extend_counts_only_the_new_rows_of_a_recording_that_has_grown(tmp_path, has_times, forbid_loading):
    [(values, truth)] = generate_fleet(1, 30_000, common=1, every=1500, seed=3)
    frame = pd.DataFrame({"value": values} | ({"time": np.arange(30_000.0)} if has_times else {}))
    frame[:11_000].to_parquet(path := tmp_path / "rig.parquet")
    catalogue = recurra.discover(path)
    frame.to_parquet(path)
    extended = recurra.extend(catalogue, path)
    assert extended.extent == 30_000
    assert recurra.score(extended, pd.DataFrame(build_truth_table([truth], ["rig"]))).f1 > 0.9


def test_info_in_blocks_equals_info_in_memory(tmp_path, capsys, monkeypatch, forbid_loading):
    rng = np.random.default_rng(0)
    for name, row_count in (("long", 30_000), ("short", 2000)):
        times = np.arange(row_count) + 500.0 * (np.arange(row_count) // 7500)
        speed = np.where(rng.random(row_count) < 0.01, np.nan, rng.normal(size=row_count))
        frame = pd.DataFrame({"time": times, "speed": speed, "mode": 3.0})
        frame.to_parquet(tmp_path / f"{name}.parquet")
    main(["info", str(tmp_path)])
    in_blocks = capsys.readouterr().out
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    main(["info", str(tmp_path)])
    assert in_blocks == capsys.readouterr().out
    assert "in 5 unbroken stretches" in in_blocks
