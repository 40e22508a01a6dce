import json
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from planted_rules import LENGTH, build_planted_rule, compute_fraction_near, generate_rule_walk

import recurra
from recurra.errors import InputError
from recurra.kernels.distances.measures import MEASURES

VALUES, STOPS, STARTS = generate_rule_walk(event_count=12)


@pytest.fixture(scope="module")
def rule():
    return build_planted_rule(VALUES, STOPS, STARTS)


def normalize_windows(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def feed_chunks(monitor, values, sizes, times=None):
    edges = [0, *np.cumsum(sizes), len(values)]
    parts = [slice(a, b) for a, b in pairwise(edges)]
    return [
        firing
        for part in parts
        for firing in monitor.feed(values[part], None if times is None else times[part])
    ]


def test_statistics_follow_the_definitions():
    rule = build_planted_rule(VALUES, STOPS, STARTS, threshold=4.0)
    result = recurra.evaluate_rules(rule, VALUES)[0]
    windows = normalize_windows(np.lib.stride_tricks.sliding_window_view(VALUES[:, 0], LENGTH))
    antecedent_distances, consequent_distances = (
        np.linalg.norm(windows - normalize_windows(shape[:, 0]), axis=1)
        for shape in (rule.antecedent, rule.consequent)
    )
    expected, is_armed = [], True
    for start, distance in enumerate(antecedent_distances):
        is_armed |= distance > 4
        if distance <= 4 and is_armed and (not expected or start >= expected[-1]):
            expected, is_armed = [*expected, start + LENGTH], False
    min_errors = np.lib.stride_tricks.sliding_window_view(consequent_distances, 50 + LENGTH // 4 + 1).min(1)
    assert result.firings.tolist() == expected
    assert result.f_error == pytest.approx(min_errors[expected].mean(), abs=1e-5)
    assert result.r_error == pytest.approx(min_errors.mean())
    assert result.q_interval[0] < result.q == result.f_error / result.r_error < result.q_interval[1] < 0.5
    is_planted = np.abs(result.firings[:, None] - STOPS).min(1) < 10
    assert (result.firings + result.leads)[is_planted].tolist() == STARTS.tolist()
    assert result.came_true[is_planted].all() and result.chance_rate < 0.2


def test_random_rules_on_a_walk_are_no_better_than_chance():
    rng = np.random.default_rng(0)
    train, test = rng.normal(size=3000).cumsum(), rng.normal(size=30_000).cumsum()
    rules = [
        recurra.rule_from_intervals(train, (start, start + 50), (start + 50, start + 100), 100, threshold=4.5)
        for start in rng.integers(0, 2900, 30)
    ]
    assert 0.95 < np.nanmean([result.q for result in recurra.evaluate_rules(rules, test)]) < 1.05


@pytest.mark.parametrize("measure", MEASURES)
def test_monitor_gives_the_batch_firings_in_any_chunks(measure):
    rng = np.random.default_rng(1)
    values = np.hstack([VALUES, VALUES + rng.normal(0, 0.1, VALUES.shape)])
    times = np.cumsum(rng.uniform(0.08, 0.12, len(values)))
    times[3000:] += 50
    times[rng.integers(0, len(times) - 1, 5) + 1] -= 0.3
    log = recurra.Recording(values, ("a", "b"), times=times)
    rule = build_planted_rule(log, STOPS, STARTS, measure)
    values = np.where(rng.random(values.shape) < 0.03, np.nan, values)
    values[5000:5100, 1] = np.nan
    result = recurra.evaluate_rules(rule, replace(log, values=values))[0]
    assert compute_fraction_near(STOPS, result.firings) > 0.6
    for sizes in ([], [1] * 900, rng.integers(0, 200, 70)):
        firings = feed_chunks(recurra.Monitor(rule), values, sizes, times)
        assert [firing.row for firing in firings] == result.firings.tolist()
        assert [firing.distance for firing in firings] == result.distances.tolist()
        assert [firing.time for firing in firings] == result.times.tolist()


def test_several_rules_fire_alike_a_sample_at_a_time_and_all_at_once():
    values = np.hstack([VALUES, -VALUES])
    rules = [
        build_planted_rule(values, STOPS, STARTS, measure, antecedent_channels=channel)
        for measure, channel in (("dtw", "0"), ("euclidean", "1"), ("manhattan", "0"))
    ]
    values, monitor = np.tile(values, (2, 1)), recurra.Monitor(rules)
    expected = monitor.feed(values)
    monitor.reset()
    assert {firing.rule for firing in expected} == {1, 2, 3}
    assert [firing for row in values for firing in monitor.feed(row)] == expected


def test_firing_never_looks_ahead(rule):
    values = VALUES.copy()
    third = recurra.evaluate_rules(rule, values)[0].firings[2]
    values[third - 3 : third + 2] = np.nan
    firings = recurra.evaluate_rules(rule, values)[0].firings
    assert firings[2] == third + 3
    for cut in (third, third + 2, third + 3, firings[5]):
        changed = np.vstack([values[:cut], np.random.default_rng(0).normal(size=(500, 1)) * 1e3])
        changed_firings = recurra.evaluate_rules(rule, changed)[0].firings
        assert changed_firings[changed_firings <= cut].tolist() == firings[firings <= cut].tolist()


def test_nothing_crosses_a_gap_or_a_recording(rule):
    ungapped = recurra.evaluate_rules(rule, VALUES)[0]
    gapped = np.insert(VALUES, [STOPS[1] - 40] * 30 + [STOPS[3] + 10] * 30, np.nan, axis=0)
    result = recurra.evaluate_rules(rule, gapped)[0]
    assert result.firings.tolist() == np.delete(ungapped.firings + np.r_[0, 0, 30, 30, [60] * 8], 1).tolist()
    assert np.flatnonzero(~result.judged).tolist() == [2]
    cut = STOPS[1] - 40
    parts = recurra.evaluate_rules(rule, [VALUES[:cut], VALUES[cut:], VALUES[:5]])[0]
    assert parts.recordings.tolist() == [0] + [1] * 10
    assert parts.firings.tolist() == [ungapped.firings[0], *(ungapped.firings[2:] - cut)]


def test_frames_are_watched_by_name_and_time():
    frame = pd.DataFrame({"x": VALUES[:, 0]}, pd.date_range("2026-01-01", periods=len(VALUES), freq="100ms"))
    rule = build_planted_rule(frame, STOPS, STARTS)
    thinned = frame.iloc[::2].assign(other=1.0)[["other", "x"]]
    result = recurra.evaluate_rules(rule, thinned)[0]
    assert compute_fraction_near(result.firings * 2, STOPS) == 1 and len(result) >= 10 and result.q < 0.5
    firings = feed_chunks(recurra.Monitor(rule), thinned, [1, 0, 1, 500])
    assert [firing.time for firing in firings] == list(thinned.index[result.firings - 1].to_numpy())
    assert len(recurra.evaluate_rules(rule, VALUES[:, 0])[0]) == len(STOPS)


@pytest.mark.parametrize(
    "rows", [pd.DataFrame.itertuples, lambda frame: (row for _, row in frame.iterrows())]
)
def test_single_rows_of_a_frame_are_read_by_name_and_time(rows):
    frame = pd.DataFrame({"x": VALUES[:, 0]}, pd.date_range("2026-01-01", periods=len(VALUES), freq="100ms"))
    rule = build_planted_rule(frame.assign(other=VALUES[::-1, 0]), STOPS, STARTS, antecedent_channels="x")
    live = frame.assign(other=1.0)[["other", "x"]].iloc[STOPS[0] - 120 : STOPS[0] + 20 : 2]
    monitor, expected = recurra.Monitor(rule), recurra.Monitor(rule).feed(live)
    assert expected and [firing for row in rows(live) for firing in monitor.feed(row)] == expected


def test_a_logger_that_sends_bursts_is_watched_between_bursts():
    rows = np.arange(len(VALUES))
    log = recurra.Recording(VALUES, ("x",), times=rows // 8 * 8 + rows % 8 / 100)
    frame = pd.DataFrame({"x": VALUES[:, 0]}, pd.Index(log.times, name="time"))
    rule = build_planted_rule(frame, STOPS, STARTS)
    result = recurra.evaluate_rules(rule, frame)[0]
    assert compute_fraction_near(STOPS, result.firings) > 0.6
    assert [
        firing.row for firing in feed_chunks(recurra.Monitor(rule), frame, [1, 1])
    ] == result.firings.tolist()


def test_monitor_memory_is_constant(rule):
    monitor = recurra.Monitor(rule)
    monitor.feed(VALUES)
    tracemalloc.start()
    for _ in range(40):
        monitor.feed(VALUES)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < VALUES.nbytes


def test_flat_data_fires_nothing(rule):
    result = recurra.evaluate_rules(replace(rule, threshold=100.0), np.ones(1000))[0]
    assert not len(result) and np.isnan(result.q) and "Q -" in repr(result)
    assert result.plot().data


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rule: recurra.evaluate_rules(rule, VALUES[:150]), "too short to test on"),
        (lambda rule: recurra.evaluate_rules(VALUES, rule), "rules holds ndarray"),
        (
            lambda rule: recurra.evaluate_rules(rule, {"a": VALUES[:, 0], "b": VALUES[:, 0]}),
            "needs the channel",
        ),
        (lambda rule: recurra.Monitor(rule).feed(["x"]), "give numbers"),
        (lambda rule: recurra.Monitor(rule).feed([1.0, 2.0], [1.0]), "times is"),
        (lambda _: recurra.rule_from_intervals(VALUES, (0, 2), (5, 50), 9), "antecedent is"),
        (lambda _: recurra.rule_from_intervals(VALUES, (0, 50), (5, 10**6), 9), "consequent is"),
        (lambda _: recurra.rule_from_intervals([VALUES, VALUES], (0, 9), (9, 20), 9), "recording is None"),
        (lambda _: recurra.rule_from_intervals(np.r_[np.ones(99), 0], (0, 9), (9, 20), 9), "flat"),
    ],
)
def test_bad_input_is_named(rule, call, message):
    with pytest.raises(InputError, match=message):
        call(rule)


def test_every_attribute_is_saved_and_loaded(rule, tmp_path):
    rule.save(tmp_path / "rules.json")
    np.testing.assert_equal(vars(recurra.load(tmp_path / "rules.json")[0]), vars(rule))


def test_saved_rules_fire_the_same(tmp_path):
    rule = build_planted_rule(VALUES, STOPS, STARTS, "sidtw", band=3)
    rule.save(tmp_path / "rules.json")
    before, after = (
        recurra.evaluate_rules(r, VALUES)[0] for r in (rule, recurra.load(tmp_path / "rules.json"))
    )
    assert len(before) and before.to_frame().equals(after.to_frame())


@pytest.mark.parametrize(
    "damage",
    [
        {"grain": 7},
        {"measure": "x"},
        {"antecedent": [[1.0, 2.0]] * 80},
        {"consequent_channels": ["z"]},
        {"step": 0.0},
    ],
)
def test_damaged_rules_are_refused(rule, tmp_path, damage):
    rule.save(path := tmp_path / "rules.json")
    document = json.loads(path.read_text())
    document["rules"][0] |= damage
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged"):
        recurra.load(path)
