"""Blocks give what a single block gives."""

import numpy as np
import pandas as pd
import pytest
from planted_fleets import assert_same
from planted_rules import compute_fraction_near, generate_rule_walk, generate_tank_log

import recurra
from recurra.cli import main
from recurra.io import lazy_log
from recurra.rules.precursors import sampling
from recurra.runtime.dask_backend import connect_client


@pytest.fixture(scope="module")
def trips(tmp_path_factory, small_blocks):
    """Six short trips and a long one: a shape that recurs, and airflow that grows with the days."""
    directory, rng = tmp_path_factory.mktemp("trips"), np.random.default_rng(0)
    shape = rng.normal(size=320)
    for day, rows in enumerate([3000] * 6 + [20_000]):
        steps = rng.normal(size=rows)
        for start in range(200, rows - 500, 905):
            steps[start : start + 320] = shape
        times = np.datetime64("2024-01-01") + (86_400_000 * day + 100 * np.arange(rows)).astype("m8[ms]")
        airflow = 10 + day + rng.normal(size=rows)
        frame = pd.DataFrame({"time": times, "speed": steps.cumsum(), "airflow": airflow, "car": "a"})
        frame.to_parquet(directory / f"day-{day}.parquet")
    first = recurra.read(directory / "day-0.parquet", channels="speed")
    rule = recurra.rule_from_intervals(first, (200, 350), (370, 520), max_lag=40)
    return directory, recurra.discover(first), rule


def test_trend(trips, monkeypatch):
    directory, patterns, _ = trips
    blocks = recurra.trend(directory, patterns, machine="car")
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    single = recurra.trend(directory, patterns, machine="car")
    measurements = blocks.context.measurements, single.context.measurements
    actual, expected = (each.occurrences for each in measurements)
    # Whether a borderline occurrence counts depends on what else was searched with it.
    _, ours, theirs = np.intersect1d(
        *(each.timestamps.round(2) for each in (actual, expected)), return_indices=True
    )
    assert len(ours) >= 30
    assert len(np.unique(actual.timestamps)) == len(actual)
    assert actual.means[ours] == pytest.approx(expected.means[theirs], abs=0.05)
    assert measurements[0].windows.extents.sum() == pytest.approx(measurements[1].windows.extents.sum())
    airflow = blocks.to_frame().query("response == 'airflow'")
    assert airflow.changed.all()
    assert airflow.slope.tolist() == pytest.approx([1] * len(airflow), abs=0.05)


def test_features(trips, monkeypatch):
    directory, patterns, _ = trips
    blocks = recurra.extract_features(directory, patterns)
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    single = recurra.extract_features(directory, patterns)
    common = blocks.merge(single, on=["pattern", "recording", "start", "stop"])
    assert len(common) >= 30 and common.start.max() > 15_000
    assert common.filter(regex="_x$").to_numpy() == pytest.approx(
        common.filter(regex="_y$").to_numpy(), abs=0.06
    )


def test_rules(trips, monkeypatch):
    directory, _, rule = trips
    [blocks] = recurra.evaluate_rules(rule, directory)
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    [single] = recurra.evaluate_rules(rule, directory)
    assert len(blocks) >= 40
    pd.testing.assert_frame_equal(blocks.to_frame(), single.to_frame(), atol=1e-4)
    assert blocks.r_error == pytest.approx(single.r_error, rel=0.01)
    for drawn, expected in zip(blocks.plot().data, single.plot().data, strict=True):
        assert np.array(drawn.y, float) == pytest.approx(np.array(expected.y, float), abs=0.1)


def test_rules_are_discovered_in_blocks(tmp_path):
    values, stops, _ = generate_rule_walk(event_count=48)
    np.save(path := tmp_path / "walk.npy", values)
    for _ in range(2):
        rules = recurra.discover_rules(path, 60, checkpoint=tmp_path / "work")
        results = recurra.evaluate_rules(rules, path)
        linking = [result for result in results if compute_fraction_near(stops, result.firings) >= 0.9]
        assert linking and linking[0].rule.support >= 43 and linking[0].q < 0.5
        assert len(rules) < 8  # Each of the four blocks finds its own copy of every rule.


def test_rules_for_a_target_are_discovered_in_blocks(tmp_path, monkeypatch):
    generate_tank_log(event_count=64).reset_index().to_parquet(path := tmp_path / "tank.parquet")
    options = {"target": recurra.find_events(path, "trip > 0.5"), "min_lead": "5s"}
    monkeypatch.setattr(sampling, "_SAMPLE_SIZE", 0)
    monkeypatch.setattr(sampling, "_MIN_TILE_COUNT", 16)
    rules, resumed = (
        recurra.discover_rules(path, "20s", **options, checkpoint=tmp_path / "work") for _ in range(2)
    )
    assert rules.to_dict() == resumed.to_dict() and "bar" in rules[0].description
    blocks = recurra.evaluate_rules(rules[0], path)[0]
    assert len(blocks.events) == 64 and min(blocks.precision, blocks.recall) >= 0.9
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 10**6)
    single = recurra.evaluate_rules(rules[0], path)[0]
    pd.testing.assert_frame_equal(blocks.to_frame(), single.to_frame())
    assert blocks.events.tolist() == single.events.tolist() and blocks.recall == single.recall
    assert blocks.hours == pytest.approx(single.hours, rel=0.01)


def test_both_run_on_a_cluster_and_resume(trips, tmp_path):
    pytest.importorskip("distributed")
    directory, patterns, rule = trips
    with connect_client(None, 1, 2) as client:
        for _ in range(2):
            run = {"client": client, "checkpoint": tmp_path}
            assert_same(recurra.trend(directory, patterns, **run), recurra.trend(directory, patterns))
            assert_same(
                recurra.evaluate_rules(rule, directory, **run), recurra.evaluate_rules(rule, directory)
            )


def test_their_commands_take_a_fleet(trips, tmp_path):
    directory, patterns, rule = trips
    patterns.save(tmp_path / "patterns.json")
    recurra.Rules((rule,)).save(tmp_path / "rules.json")
    common = [str(directory), "--out", str(tmp_path / "out"), "--memory", "1GB"]
    assert main(["trend", *common, "--patterns", str(tmp_path / "patterns.json")]) == 0
    assert main(["rules", "test", str(tmp_path / "rules.json"), *common]) == 0
    assert pd.read_csv(tmp_path / "out" / "trends.csv").changed.any()
    assert len(pd.read_csv(tmp_path / "out" / "firings.csv")) >= 40
