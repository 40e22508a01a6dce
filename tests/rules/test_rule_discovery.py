import numpy as np
import pandas as pd
import pytest
from planted_rules import LENGTH, compute_fraction_near, generate_rule_walk
from scipy.ndimage import gaussian_filter1d

import recurra
from recurra.errors import InputError
from recurra.rules.learning import search


def select_linking_results(rules, values, stops, starts):
    """Return the results of the rules that fire at the antecedents and predict the consequents."""
    return [
        result
        for result in recurra.evaluate_rules(rules, values)
        if compute_fraction_near(result.firings, stops) >= 0.8
        and compute_fraction_near((result.firings + result.leads)[result.judged], starts, 40) >= 0.6
    ]


def split_in_half(values, stops, starts):
    half = len(values) // 2
    return values[:half], (values[half:], stops - half, starts - half)


@pytest.mark.parametrize("measure", ["euclidean", "dtw", "sidtw"])
def test_the_planted_rule_is_among_the_first(measure):
    train, test = split_in_half(*generate_rule_walk())
    rules = recurra.discover_rules(train, max_lag=60, measure=measure)
    assert [rule.score for rule in rules] == sorted((rule.score for rule in rules), reverse=True)
    assert any(len(result) >= 10 and result.q < 0.6 for result in select_linking_results(rules[:3], *test))


def test_motifs_find_it_without_the_default_method(monkeypatch):
    monkeypatch.setattr(search, "_average_patterns", lambda *_: [])
    train, test = split_in_half(*generate_rule_walk(event_count=50))
    assert select_linking_results(recurra.discover_rules(train, max_lag=60)[:3], *test)


def test_one_channel_predicts_another():
    train, test = split_in_half(*generate_rule_walk(1, channels=3))
    rule = select_linking_results(recurra.discover_rules(train, max_lag=60)[:3], *test)[0].rule
    assert (rule.antecedent_channels, rule.consequent_channels) == (("0",), ("2",))
    assert not recurra.discover_rules(train, 60, antecedent_channels=["2"], consequent_channels=["0"])


@pytest.mark.parametrize("channels", [1, 2])
def test_independent_shapes_give_rules_only_within_each(channels):
    values, stops, starts = generate_rule_walk(2, linked=False, channels=channels)
    results = recurra.evaluate_rules(recurra.discover_rules(values, max_lag=100), values)
    assert results
    for result in results:
        ends = result.firings, (result.firings + result.leads)[result.judged]
        centers = stops - LENGTH // 2, starts + LENGTH // 2
        assert any(
            all(compute_fraction_near(end, center, LENGTH) >= 0.7 for end in ends) for center in centers
        )


def test_paths_and_any_list_of_channels_are_taken(tmp_path):
    frame = pd.DataFrame(generate_rule_walk(event_count=10, channels=2)[0], columns=["pedal", "speed"])
    frame.to_parquet(path := tmp_path / "log.parquet")
    sides = {"antecedent_channels": frame.columns[:1], "consequent_channels": np.array(["speed"])}
    rule = recurra.discover_rules(path, 60, **sides)[0]
    assert (rule.antecedent_channels, rule.consequent_channels) == (("pedal",), ("speed",))


def test_a_min_length_that_cannot_recur_is_named():
    assert "too short for two" in repr(
        recurra.discover_rules(generate_rule_walk(event_count=3)[0], 10, min_length=5000)
    )


def test_a_given_split_is_kept():
    rules = recurra.discover_rules(generate_rule_walk(linked=False)[0], 20, split=0.5, max_rules=1)
    assert len(rules) == 1 and abs(len(rules[0].antecedent) - len(rules[0].consequent)) <= rules[0].grain


def test_the_elevators_start_predicts_its_stop():
    log = recurra.elevator_log()
    train, test = recurra.split_in_time(log)
    result = recurra.evaluate_rules(recurra.discover_rules(train, "4s")[0], test)[0]
    phase = log[0].column("phase")
    assert len(result) >= 15 and result.q < 0.4
    for firing, lead in zip(result.firings, result.leads.astype(int), strict=True):
        assert 1 in phase[firing - len(result.rule.antecedent) : firing]
        assert 2 in phase[firing + lead : firing + lead + len(result.rule.consequent)]


@pytest.mark.parametrize("max_lag", [0, 50])
@pytest.mark.parametrize("shape", [np.asarray, np.cumsum, lambda noise: gaussian_filter1d(noise, 8)])
def test_noise_gives_no_rules(shape, max_lag):
    rules = recurra.discover_rules(shape(np.random.default_rng(3).normal(size=10_000)), max_lag)
    assert not rules and "No rule beats chance" in repr(rules)


def make_jittered_cycle(row_count, seed):
    """A sine of period 40, whose periods vary by 2%. A shorter series is a prefix of a longer one."""
    generator = np.random.default_rng(seed)
    cycle_starts = np.r_[0, np.cumsum(40 * (1 + 0.02 * generator.normal(size=3333)))]
    phases = np.interp(np.arange(row_count), cycle_starts, np.arange(len(cycle_starts)))
    return np.sin(2 * np.pi * phases) + 0.02 * generator.normal(size=row_count)


@pytest.mark.parametrize("seed", [1, 3, 8], ids=["loose threshold", "lost in screening", "q near its limit"])
def test_more_rows_keep_the_rules_of_a_cycle(seed):
    """Each seed is a regression case for one way to lose the rules at 100,000 rows."""
    rules = recurra.discover_rules(make_jittered_cycle(100_000, seed), 40)
    assert rules
    assert recurra.evaluate_rules(rules[0], make_jittered_cycle(40_000, 99))[0].q_interval[1] < 1


def test_most_short_logs_of_a_cycle_have_rules():
    """Their Q is near its limit, so a single seed may have none."""
    assert sum(bool(recurra.discover_rules(make_jittered_cycle(10_000, seed), 40)) for seed in range(12)) >= 7


def test_threads_and_scale_change_nothing():
    values = generate_rule_walk(event_count=14)[0]
    first, second = (
        recurra.discover_rules(values, 60, threads=1),
        recurra.discover_rules(values, 60, threads=3),
    )
    assert first and first.to_frame().equals(second.to_frame())
    rescaled = values * 1e-6 + 1
    scaled = recurra.evaluate_rules(recurra.discover_rules(rescaled, 60), rescaled)
    assert scaled[0].firings.tolist() == recurra.evaluate_rules(first, values)[0].firings.tolist()


@pytest.mark.parametrize(("values", "note"), [(np.arange(30.0) % 7, "too short"), (np.ones(500), "No rule")])
def test_an_empty_result_has_a_note_and_still_works(values, note, tmp_path):
    rules = recurra.discover_rules(values, 10)
    rules.save(tmp_path / "rules.json")
    assert (
        note in repr(recurra.load(tmp_path / "rules.json"))
        and note in rules.plot().layout.annotations[0].text
    )
    results = recurra.evaluate_rules(rules, values)
    results.save_report(tmp_path / "report.html")
    assert results.to_frame().empty and note in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"max_lag": -1},
        {"max_lag": "5s"},
        {"split": 1},
        {"min_length": 50, "max_length": 20},
        {"measure": "x"},
        {"max_rules": 0},
        {"band": 0.1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        recurra.discover_rules(np.arange(500.0) % 9, **{"max_lag": 5} | options)


def test_split_in_time_goes_by_date_and_keeps_row_numbers():
    def make_recording(number):
        times = np.datetime64(f"2026-01-0{number}", "ns") + np.arange(10) * np.timedelta64(1, "s")
        return recurra.Recording(np.arange(10.0), ("x",), f"day {number}", times)

    train, test = recurra.split_in_time([make_recording(3), make_recording(1), make_recording(2)])
    assert [[recording.name for recording in part] for part in (train, test)] == [
        ["day 1", "day 2"],
        ["day 2", "day 3"],
    ]
    assert np.isnan(train[1].values[:, 0]).tolist() == np.isfinite(test[0].values[:, 0]).tolist()
    assert test[0].values[5:, 0].tolist() == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("name", ["foretold-0", "foretold-1"])
@pytest.mark.parametrize(("measure", "max_q"), [("euclidean", 0.6), ("dtw", 0.7), ("sidtw", 0.7)])
def test_shared_foretold(shared, name, measure, max_q):
    values, truth = (np.load(shared / "data" / f"{name}.npz")[key] for key in ("values", "truth"))
    stops, half = truth[truth[:, 0] == 0, 2], len(values) // 2
    results = recurra.evaluate_rules(recurra.discover_rules(values[:half], 100, measure)[:3], values[half:])
    assert any(
        len(result) >= 10
        and compute_fraction_near(result.firings + half, stops, 30) >= 0.8
        and result.q <= max_q
        for result in results
    )
