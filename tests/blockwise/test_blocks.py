import logging
import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted_fleets import assert_same, build_truth_table, generate_fleet

import recurra
from recurra.blockwise import partition
from recurra.cli import main
from recurra.io import lazy_log
from recurra.io.output_directory import OutputDirectory
from recurra.methods.elastic_blocks import candidates, discovery, sketches
from recurra.runtime.checkpoint import Checkpoint
from recurra.runtime.executor import ExecutionContext


@given(st.lists(st.integers(0, 300), min_size=1, max_size=20), st.integers(1, 100), st.integers(0, 30))
def test_every_row_has_one_owner(sizes, rows, margin):
    plan = partition.partition_rows(sizes, rows, margin)
    owned = [
        (row_range.recording_index, row)
        for block in plan
        for row_range in block
        for row in range(row_range.owned_start, row_range.owned_stop)
    ]
    assert owned == [(index, row) for index, size in enumerate(sizes) for row in range(size)]
    assert all(
        sum(row_range.owned_stop - row_range.owned_start for row_range in block) <= rows for block in plan
    )


def test_patterns_are_found_across_files(fleet):
    assert recurra.score(fleet.patterns, fleet.truth).f1 > 0.9
    assert fleet.patterns.extent == 48_000
    assert len(fleet.patterns.searched) == 12


def test_files_and_memory_threads_and_budget_give_the_same(fleet):
    log = recurra.read(fleet.directory, lazy=False)
    assert_same(recurra.discover(log, threads=3, memory="20MB"), fleet.patterns)


def test_a_pattern_that_no_block_holds_twice_is_found():
    values, truths = zip(*generate_fleet(10, 4200, common=0, rare=1, copies=10, seed=2), strict=True)
    patterns = recurra.discover(list(values))
    assert recurra.score(patterns, pd.DataFrame(build_truth_table(truths, range(10)))).f1 > 0.9


def test_several_rounds_and_a_long_catalogue_lose_little(fleet, monkeypatch):
    monkeypatch.setattr(sketches, "MAX_BATCH_BLOCKS", 3)
    monkeypatch.setattr(discovery, "MAX_GLOBAL_PATTERNS", 1)
    patterns = recurra.discover(fleet.directory)
    assert recurra.score(patterns, fleet.truth).f1 > 0.8
    assert "past the best 1" in patterns.notes[-1]


def test_lengths_limits_and_dead_stretches_are_kept_to(fleet):
    off = np.full((9000, 2), np.nan)
    data = [np.column_stack([values, np.ones(len(values))]) for values in fleet.values]
    patterns = recurra.discover([*data, off], min_length=100, max_length=200, max_patterns=1)
    assert (len(patterns), patterns.unused, patterns.extent) == (1, {"1": "constant"}, 48_000)
    assert 100 <= patterns[0].durations.min() <= patterns[0].durations.max() <= 200
    assert "Not searched" in patterns.notes[-1]


def test_nothing_recurs_in_a_fleet_of_walks(tmp_path):
    np.save(tmp_path / "walk.npy", np.random.default_rng(0).normal(size=30_000).cumsum())
    patterns = recurra.discover(tmp_path)
    assert len(patterns) == 0
    patterns.save_report(tmp_path / "report.html")
    assert "Nothing recurs" in (tmp_path / "report.html").read_text()


def test_the_nearest_sketch_is_that_of_a_plain_search():
    rng = np.random.default_rng(0)
    pool = np.zeros(300, sketches.SKETCH_DTYPE)
    pool["vector"], pool["block"] = rng.integers(256, size=(300, 16)), rng.integers(4, size=300)
    pool["start"], pool["vector"][:20, :12] = np.arange(300), pool["vector"][20:40, :12]
    vectors = np.hstack([pool["vector"] % 16, pool["vector"] // 16]) - 7.5
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T * (pool["block"][:, None] != pool["block"])
    pairs = sketches.find_closest_pairs(pool, 10, None)
    assert pairs[:, 0] == pytest.approx(np.sort(similarity.max(1))[:-11:-1], abs=1e-4)
    assert pairs[:, 5].tolist() == similarity.argmax(1)[pairs[:, 2].astype(int)].tolist()


@pytest.mark.parametrize("table_index", range(sketches.HASH_TABLE_COUNT))
def test_each_hash_table_keeps_every_sketch_and_brings_copies_together(table_index):
    pool = np.zeros(4000, sketches.SKETCH_DTYPE)
    pool["vector"] = np.tile(np.random.default_rng(0).integers(256, size=(2000, 16)), (2, 1))
    pool["start"] = np.arange(4000)
    [ordered] = sketches.partition_sketches(pool, table_index)
    assert sorted(ordered["start"]) == list(range(4000))
    ranks = np.argsort(ordered["start"])
    assert np.abs(ranks[:2000] - ranks[2000:]).max() < 8


def test_candidates_merge_if_only_the_weaker_matches_the_other(monkeypatch):
    def build_candidate(score):
        pattern = {"score": score, "template": np.zeros((50, 1)), "channels": ("x",)}
        return {"pattern": pattern, "search_id": str(score), "block_indices": [score]}

    def find_stronger(pattern, others, _):
        return [other for other in others if other["pattern"]["score"] > pattern.score]

    monkeypatch.setattr(candidates, "restore_pattern", lambda each: SimpleNamespace(**each["pattern"]))
    monkeypatch.setattr(candidates, "_find_duplicates", find_stronger)
    [merged] = candidates.merge_candidates([build_candidate(1), build_candidate(2)], None)
    assert (merged["search_id"], merged["block_indices"]) == ("2", [1, 2])


def build_long_recording():
    """Four blocks of 7,500 rows, with copies of a shape at the ends, across each boundary, and adjacent."""
    rng = np.random.default_rng(3)
    steps, shape = rng.normal(size=30_000), rng.normal(size=200)
    starts = [0, 7400, 14_800, 15_000, 22_499, 26_000, 29_800]
    for start in starts:
        steps[start : start + 200] = shape
    return steps.cumsum(), shape.cumsum(), starts


@pytest.mark.parametrize("kind", ["array", "npy", "csv", "parquet"])
def test_an_occurrence_across_a_block_boundary_is_found_once(kind, tmp_path):
    values, shape, starts = build_long_recording()
    timestamps = np.datetime64("2024-05-01", "ns") + np.arange(len(values)) * np.timedelta64(100, "ms")
    timestamps[20_000:] += np.timedelta64(1, "D")
    frame, data = pd.DataFrame({"time": timestamps, "speed": values}), tmp_path / f"long.{kind}"
    if kind == "csv":
        data.write_text("Export of car 7\n" + frame.to_csv(index=False))
    elif kind == "parquet":
        frame.to_parquet(data, row_group_size=4000)
    elif kind == "npy":
        np.save(data, values)
    found = recurra.match(values if kind == "array" else data, shape)
    found = found[np.argsort(found.intervals[:, 0])]
    assert found.intervals[:, 0] == pytest.approx(starts, abs=2)
    assert (found.intervals[1:, 0] >= found.intervals[:-1, 1]).all()
    if kind != "array":
        assert len(recurra.read(data).segments[0]) > 2
    if kind in ("csv", "parquet"):
        assert (found.times[:, 0] == timestamps[found.intervals[:, 0]]).all()
        assert found.maps[:, 0] == pytest.approx((found.times[:, 0] - timestamps[0]) / np.timedelta64(1, "s"))


def test_a_lazy_log_holds_what_an_eager_one_does(tmp_path):
    rows = np.arange(20_000)
    frame = pd.DataFrame(
        {"car": np.where(rows % 2, "a", "b"), "time": rows // 2 * 0.5, "x": np.sin(rows / 9)}
    )
    frame.assign(odometer=np.sqrt(rows), off=0).to_csv(tmp_path / "cars.csv", index=False)
    left, eager = (recurra.read(tmp_path, by="car", lazy=flag) for flag in (None, False))
    assert isinstance(left, recurra.LazyLog)
    assert (left.channels, left.unused) == (eager.channels, eager.unused)
    for one, other in zip(left, eager, strict=True):
        assert (one.name, one.labels["car"]) == (other.name, other.labels["car"])
        assert np.array_equal(one.values, other.values)
        assert np.array_equal(one.column("odometer"), other.column("odometer"))
        assert np.array_equal(one.clock.positions, other.clock.positions)


def test_unmatched_agrees_with_one_block(fleet, monkeypatch):
    matches = recurra.match(fleet.directory, fleet.patterns)
    rest = recurra.unmatched(fleet.directory, matches)
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    assert_same(rest, recurra.unmatched(fleet.directory, matches))


def test_results_of_a_fleet_can_be_shown_and_saved(fleet, tmp_path):
    patterns = fleet.patterns
    assert sum(map(len, patterns.log)) < 24_000
    frame = patterns[0].aligned_frame()
    curve = frame[frame.occurrence == frame.occurrence.max()]["0"]
    assert np.corrcoef(curve, patterns[0].template[:, 0])[0, 1] > 0.9
    assert patterns.plot().data
    patterns.save(tmp_path / "patterns.json")
    assert_same(recurra.load(tmp_path / "patterns.json"), patterns)


def test_the_budget_limits_how_many_tasks_run_at_once():
    running, concurrency, lock = [], [], threading.Lock()

    def run_task(_):
        with lock:
            running.append(1)
            concurrency.append(len(running))
        time.sleep(0.005)
        running.pop()

    with ExecutionContext(8, memory="100MB") as context:
        list(context.map(run_task, range(30), required_bytes=40e6))
    assert max(concurrency) <= 2


@pytest.mark.parametrize(
    ("memory", "message"), [("1MB", "this job needs"), ("lots", "such as 4GB"), (4, "4GB")]
)
def test_a_budget_that_cannot_be_kept_is_refused(fleet, memory, message):
    with pytest.raises(recurra.InputError, match=message):
        recurra.discover(fleet.directory, memory=memory)


def test_ctrl_c_in_a_kernel_is_a_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt), ExecutionContext(1):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()


class SearchCounter:
    """Counts the blocks that are searched, and interrupts after so many."""

    def __init__(self, monkeypatch):
        self.count, self.limit, search = 0, None, discovery._search_block

        def _search_block(*arguments):
            if self.count == self.limit:
                raise KeyboardInterrupt
            self.count += 1
            return search(*arguments)

        monkeypatch.setattr(discovery, "_search_block", _search_block)


def test_an_interrupted_run_resumes_and_notices_changes(fleet, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "recurra")
    directory, checkpoint, searches = (
        shutil.copytree(fleet.directory, tmp_path / "logs"),
        tmp_path / "checkpoint",
        SearchCounter(monkeypatch),
    )
    searches.limit = 4
    with pytest.raises(KeyboardInterrupt):
        recurra.discover(directory, checkpoint=checkpoint, threads=1)
    damaged = next(checkpoint.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-50])
    searches.limit = None
    assert_same(recurra.discover(directory, checkpoint=checkpoint, threads=1), fleet.patterns)
    assert searches.count == 7
    assert "3 of 6 tasks done" in caplog.text

    np.save(directory / "trip-03.npy", fleet.values[3][::-1])
    changed = recurra.discover(directory, checkpoint=checkpoint, threads=1)
    assert searches.count == 8
    assert "trip-03" in set(fleet.patterns.to_frame().recording) - set(changed.to_frame().recording)
    assert "have changed" in caplog.text

    searches.limit = 8
    with pytest.raises(KeyboardInterrupt):
        recurra.discover(directory, checkpoint=checkpoint, threads=1, min_length=50)


def test_a_checkpoint_is_plain_data(tmp_path):
    checkpoint = Checkpoint(tmp_path)
    checkpoint.save(
        path := checkpoint.build_path("step", 1), {3: [np.arange(2), None, "text"], "score": np.float64(0.1)}
    )
    assert str(checkpoint.load(path)) == "{3: [array([0, 1]), None, 'text'], 'score': 0.1}"
    with np.load(path, allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())


@pytest.mark.parametrize("left_on_disk", [True, False])
def test_a_corrupt_file_is_named_and_skipped_only_if_asked(fleet, tmp_path, left_on_disk):
    directory = shutil.copytree(fleet.directory, tmp_path / "logs")
    (directory / "trip-05b.parquet").write_bytes(b"PAR1 cut off")
    with pytest.raises(recurra.InputError, match=r"trip-05b\.parquet.*skip_bad"):
        recurra.read(directory, lazy=left_on_disk)
    log = recurra.read(directory, lazy=left_on_disk, skip_bad=True)
    assert len(log) == 12
    assert "Skipped 1 bad file: trip-05b." in log.notes[-1]


def test_a_file_that_changes_during_a_run_is_named(fleet, tmp_path):
    log = recurra.read(shutil.copytree(fleet.directory, tmp_path / "logs"))
    np.save(tmp_path / "logs" / "trip-07.npy", np.arange(9.0))
    with pytest.raises(recurra.InputError, match=r"trip-07\.npy has changed"):
        recurra.match(log, fleet.patterns)


def test_a_full_disk_keeps_earlier_outputs_and_finished_work(fleet, tmp_path, monkeypatch, capsys):
    out, searches = tmp_path / "out", SearchCounter(monkeypatch)
    OutputDirectory(out, "discover", ["patterns.json"]).write_texts({"patterns.json": "earlier"})
    command = ["discover", str(fleet.directory), "--out", str(out), "--threads", "1", "--memory", "1GB"]

    def fail_fsync(_):
        if len(list(out.glob(".*.part"))) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail_fsync)
    assert main(command) == 2
    assert "No space left" in capsys.readouterr().err
    assert sorted(path.name for path in out.iterdir()) == [".checkpoint", ".recurra.json", "patterns.json"]
    assert (out / "patterns.json").read_text() == "earlier"

    monkeypatch.setattr("os.fsync", lambda _: None)
    assert main(command) == 0
    assert searches.count == 6
    assert not (out / ".checkpoint").exists()
    assert_same(recurra.load(out / "patterns.json"), fleet.patterns)
    assert "48,000 rows in 12 recordings" in (out / "report.html").read_text()


def test_the_match_command_takes_a_fleet(fleet, tmp_path):
    fleet.patterns.save(tmp_path / "patterns.json")
    first = fleet.patterns[0][0]
    cut = ["--recording", first.recording, "--start", str(first.start), "--stop", str(first.stop)]
    for name, target in {"saved": ["--patterns", str(tmp_path / "patterns.json")], "cut": cut}.items():
        assert main(["match", str(fleet.directory), *target, "--out", str(tmp_path / name)]) == 0
        found = pd.read_csv(tmp_path / name / "occurrences.csv")
        assert (found.pattern == 1).sum() >= 0.8 * len(fleet.patterns[0])


def test_a_checkpoint_serves_any_number_of_threads(fleet, tmp_path):
    kept = []
    for threads in (1, 2):
        log = recurra.read(fleet.directory, threads=threads)
        recurra.match(log, fleet.patterns, checkpoint=tmp_path, threads=1)
        kept.append(Checkpoint(tmp_path).list_files())
    assert len(kept[0]) == 6
    assert kept[1] == kept[0]


def test_the_summary_calls_an_unnamed_channel_a_channel(fleet):
    assert repr(recurra.read(fleet.directory)) == "48,000 rows in 12 recordings, left on disk: channel 0."
