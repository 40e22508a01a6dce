"""Rules that warn of a target, and the statistics that compare them with chance and with a timer."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from anomalous_machines import SLOT, add_airflow_bump, build_cycle_patterns, simulate_log
from hypothesis import given
from hypothesis import strategies as st
from planted_rules import LENGTH, build_planted_rule, generate_rule_walk, generate_tank_log

import recurra
from recurra.errors import InputError
from recurra.rules.forecast_errors import ForecastErrorProfile
from recurra.rules.learning.training import TrainingData
from recurra.rules.precursors.labels import LabelledData

VALUES, STOPS, STARTS = generate_rule_walk(event_count=32)
TANK = generate_tank_log()
TRIP = "trip > 0.5"


@pytest.fixture(scope="module")
def tank_rules():
    train = recurra.split_in_time(TANK)[0]
    return recurra.discover_rules(train, "20s", target=recurra.find_events(TANK, TRIP), min_lead="5s")


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_precursor_is_found(seed):
    values, _, starts = generate_rule_walk(seed, 32)
    half = len(values) // 2
    target = recurra.match(values[:half], values[starts[0] : starts[0] + LENGTH])
    [result] = recurra.evaluate_rules(recurra.discover_rules(values[:half], 70, target=target), values[half:])
    assert result.events == pytest.approx(starts[starts >= half] - half, abs=8)
    assert min(result.precision, result.recall) >= 0.8 and result.chance_rate < 0.15
    assert result.clock_recall < 0.6 and not result.restates_cycle


@pytest.mark.parametrize("seed", range(4))
def test_a_random_target_has_no_rule(seed):
    starts = np.random.default_rng(seed).integers(0, len(VALUES), 10 * 2**seed)
    rules = recurra.discover_rules(VALUES, 70, target={"start": starts})
    assert not rules and "better than chance" in rules.notes[-1]


def test_a_level_warns_in_time_and_is_described_in_real_units(tank_rules):
    rule = tank_rules[0]
    assert rule.scales and rule.antecedent_channels == ("pressure [bar]",)
    assert rule.description.count("bar") == 1 and rule.description.endswith(
        '"trip > 0.5" starts 5 s to 20 s later.'
    )
    result = recurra.evaluate_rules(rule, recurra.split_in_time(TANK)[1])[0]
    assert min(result.precision, result.recall) >= 0.8
    assert np.nanmin(result.leads) * rule.step >= 5 and np.nanmax(result.leads) * rule.step <= 20


def test_statistics_follow_the_definitions(tank_rules):
    rule = replace(tank_rules[0], threshold=3 * tank_rules[0].threshold)
    onsets = recurra.find_events(TANK, TRIP)[0].intervals[:, 0]
    onsets = np.sort(np.r_[onsets[::2], onsets[1::4] + 150])
    result = recurra.evaluate_rules(rule, TANK, target={"start": onsets})[0]
    positions = np.arange(len(TANK) - rule.max_lag)
    leads = onsets - positions[:, None]
    is_timely = (leads >= rule.min_lead) & (leads <= rule.max_lag)
    is_hit = is_timely[result.firings].any(1)
    assert 0 < result.precision == is_hit.mean() < 1
    assert 0 < result.recall == is_timely[result.firings].any(0).mean() < 1
    assert result.chance_rate == pytest.approx(is_timely.any(1).mean())
    assert result.false_alarms_per_hour == pytest.approx(
        (~is_hit).sum() / (len(positions) * rule.step / 3600)
    )
    assert result.q == pytest.approx((1 - result.precision) / (1 - result.chance_rate))
    assert result.described()["recall"].endswith(f"({result.warned.sum()}/{len(onsets)})")


@pytest.mark.parametrize("measure", ["euclidean", "dtw"])
def test_saved_rules_find_their_target_and_fire_alike_on_a_stream(tmp_path, measure):
    target = recurra.find_events(TANK, TRIP)
    rules = recurra.discover_rules(TANK, "20s", measure, target=target, min_lead="5s")
    rules.save(path := tmp_path / "rules.json")
    assert json.loads(path.read_text())["version"] == 2
    loaded, other = recurra.load(path), generate_tank_log(1)
    other.iloc[1000:1100] = np.nan
    before, after = (recurra.evaluate_rules(each, other) for each in (rules, loaded))
    pd.testing.assert_frame_equal(before.to_frame(), after.to_frame())
    assert after[0].recall >= 0.8 and loaded[0].description == rules[0].description
    monitor = recurra.Monitor(loaded[0])
    firings = [
        firing for start in range(0, len(other), 37) for firing in monitor.feed(other[start : start + 37])
    ]
    assert [firing.row for firing in firings] == after[0].firings.tolist()


def test_a_rule_without_a_target_is_saved_as_version_1(tmp_path):
    build_planted_rule(VALUES, STOPS, STARTS).save(path := tmp_path / "rules.json")
    assert json.loads(path.read_text())["version"] == 1


@pytest.mark.parametrize(
    "damage", [{"target": 1}, {"min_lead": 10**6}, {"scales": [1.0] * 9}, {"scales": [0.0]}]
)
def test_a_damaged_target_is_refused(tank_rules, tmp_path, damage):
    tank_rules.save(path := tmp_path / "rules.json")
    document = json.loads(path.read_text())
    document["rules"][0] |= damage
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged"):
        recurra.load(path)


def test_a_target_from_other_data_is_detected_again_and_a_selection_is_kept():
    events, other = recurra.find_events(TANK, TRIP), generate_tank_log(1)
    rules = recurra.discover_rules(other, "20s", target=events)
    expected = recurra.find_events(other, TRIP)[0].intervals[:, 0]
    assert recurra.evaluate_rules(rules, other)[0].events.tolist() == expected.tolist()
    selection = events[0][::2]
    result = recurra.evaluate_rules(rules, TANK, target=selection)[0]
    assert result.events.tolist() == selection.intervals[:, 0].tolist()


@pytest.mark.parametrize("select", [lambda events: events, lambda events: events[0]])
def test_the_matches_of_events_keep_their_conditions(select):
    matches = recurra.match(TANK, select(recurra.find_events(TANK, TRIP)))
    for target in (matches, matches[0]) if isinstance(matches, recurra.Matches) else (matches,):
        assert recurra.discover_rules(TANK, "20s", target=target)[0].target.name == '"trip > 0.5"'


def test_a_cycle_is_flagged_and_ranked_last():
    """Most events recur on a clock, announced in one channel; a few others are announced in another."""
    rng = np.random.default_rng(0)
    values, regular = rng.normal(0, 0.05, (40_000, 2)), np.arange(500, 39_500, 200)
    irregular = np.sort(rng.choice(regular[:-1], 24, replace=False)) + 100
    for column, onsets in enumerate((regular, irregular)):
        values[onsets[:, None] + np.arange(-30, -14), column] += np.hanning(16)
    target = {"start": np.r_[regular, irregular]}
    rules = recurra.discover_rules(values, 20, target=target, min_lead=5)
    assert [(rule.antecedent_channels, rule.restates_cycle) for rule in rules] == [
        (("1",), False),
        (("0",), True),
    ]
    assert rules[0].score < rules[1].score and "restates a cycle" in rules[1].description
    result = recurra.evaluate_rules(rules, values, target={"start": regular})[1]
    assert min(result.clock_precision, result.clock_recall) > 0.99


def test_anomalies_are_a_target(tmp_path):
    def add_knock(slot):
        slot[80:96, 2] += np.hanning(16)

    def simulate_faults(seed):
        """Return a log with a knock shortly before each faulty cycle, and the indices of those cycles."""
        cycles = np.sort(np.random.default_rng(seed).choice(np.arange(5, 300, 3), 12, replace=False)).tolist()
        faults = dict.fromkeys(cycles, add_airflow_bump) | {cycle - 1: add_knock for cycle in cycles}
        return simulate_log(300, faults, seed=seed), cycles

    (log, cycles), (other_log, other_cycles) = simulate_faults(1), simulate_faults(2)
    anomalies = recurra.detect_anomalies(log, build_cycle_patterns(), simulate_log(200), ["speed", "airflow"])
    recurra.discover_rules(log, "60s", target=anomalies, min_lead="10s").save(tmp_path / "rules.json")
    rule = recurra.load(tmp_path / "rules.json")[0]
    assert rule.antecedent_channels == ("vibration",) and "an anomaly starts" in rule.description
    assert rule.consequent_channels == ("airflow",)
    result = recurra.evaluate_rules(rule, other_log)[0]
    assert (result.events[result.warned] // SLOT).tolist() == other_cycles and result.precision == 1
    is_early = anomalies.table.intervals[:, 0] < SLOT * cycles[3]
    result = recurra.evaluate_rules(rule, log, target=replace(anomalies, anomalous=is_early))[0]
    assert len(result.events) == is_early.sum()


def test_min_lead_applies_without_a_target():
    rules = recurra.discover_rules(VALUES, 90, min_lead=25)
    results = recurra.evaluate_rules(rules, VALUES)
    assert results[0].precision >= 0.8 and "25 samples to" in rules[0].description
    assert min(np.nanmin(result.leads) for result in results) >= 25


def test_the_clock_gets_no_credit_for_the_event_that_starts_it():
    result = recurra.evaluate_rules(build_planted_rule(VALUES, STOPS, STARTS), VALUES)[0]
    assert result.recall > 0.5 > result.clock_recall and not result.restates_cycle


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 1}, "target is of type int"),
        ({"target": "speed < 1"}, "target is the string 'speed < 1'; give the result of find_events"),
        ({"target": {"row": [1]}}, "needs a start column"),
        ({"target": {"start": [-1]}}, "counted from 0"),
        ({"target": {"start": [1], "recording": ["other"]}}, "names the recording 'other'"),
        ({"target": {"start": STARTS}, "split": 0.5}, "only without a target"),
        ({"min_lead": 71}, "min_lead 71 is above max_lag 70"),
        ({"min_lead": "5s"}, "the data has no times"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        recurra.discover_rules(VALUES, 70, **options)


def test_too_few_events_or_a_missing_target_are_explained():
    assert "has 3 events" in recurra.discover_rules(VALUES, 70, target={"start": STARTS[:3]}).notes[-1]
    with pytest.raises(InputError, match="give those of this data as target"):
        recurra.evaluate_rules(recurra.discover_rules(VALUES, 70, target={"start": STARTS}), VALUES)
    with pytest.raises(InputError, match="no rule was learnt for one"):
        recurra.evaluate_rules(build_planted_rule(VALUES, STOPS, STARTS), VALUES, target={"start": STARTS})


def test_a_log_without_events_has_only_false_alarms(tank_rules):
    log = TANK.assign(trip=0.0)
    for target in (None, recurra.find_events(log, TRIP)):
        result = recurra.evaluate_rules(tank_rules[0], log, target=target)[0]
        assert (
            result.false_alarms == len(result) > 0 and np.isnan(result.recall) and not result.restates_cycle
        )
        assert result.plot().data


def test_a_split_hides_the_extra_columns_too():
    recording = recurra.Recording(np.arange(10.0), ("x",), extras={"flag": np.ones(10)})
    assert (
        np.isnan(recurra.split_in_time(recording)[0][0].column("flag")).tolist() == [False] * 5 + [True] * 5
    )


@given(st.integers(0, 1000), st.integers(0, 6), st.integers(0, 12))
def test_outcome_counts_match_a_naive_count(seed, min_lead, lead_range):
    rng, max_lag, length = np.random.default_rng(seed), min_lead + lead_range, 3
    valid = np.r_[rng.random(150) > 0.02, False]
    onsets, weights = np.flatnonzero(valid & (rng.random(151) < 0.1)), rng.integers(0, 3, 151) * valid * 1.0
    profile = np.array([rng.random() if valid[i : i + length].all() else np.inf for i in range(149)])
    errors = ForecastErrorProfile.from_onsets(onsets, valid, max_lag, min_lead).find_matches(np.arange(151))[
        1
    ]
    data = LabelledData(
        TrainingData(np.where(valid, 0.0, np.nan)[None], max_lag, min_lead), onsets, 1 - errors, weights
    )
    expected, covered, next_allowed = np.zeros(2), np.zeros(151, bool), 0
    is_armed = True
    for window, distance in enumerate(profile):
        is_armed |= distance > 0.3
        if distance <= 0.3 and is_armed and window >= next_allowed:
            stop, is_armed, next_allowed = window + length, False, window + max(length, lead_range)
            samples = [
                i for i in range(stop + min_lead, min(stop + max_lag + 1, 151)) if valid[stop : i + 1].all()
            ]
            covered[samples] = True
            if len(samples) == lead_range + 1:
                expected += weights[stop] * np.array([1, np.isin(samples, onsets).any()])
    outcomes = np.ravel(data.count_outcomes(profile, length, 1, np.array([0.3])))
    assert outcomes[[0, 1, 2, 4]].tolist() == [
        *expected,
        weights[onsets] @ covered[onsets],
        weights @ covered,
    ]
