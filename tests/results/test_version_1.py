"""Files of the first release load completely and still work. Never regenerate `version-1/`.

All but `patterns.json` and the rules come from `series.csv`, in which one shape was planted six times.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import recurra
from recurra.methods.registry import METHODS

FIXTURE_DIRECTORY = Path(__file__).with_name("version-1")
SERIES = np.loadtxt(FIXTURE_DIRECTORY / "series.csv")
STARTS = [343, 784, 1084, 1141, 1338, 1412]


def is_subset(old, new):
    """Whether `new` holds all that `old` does. It may have more fields."""
    if isinstance(old, dict):
        return all(key in new and is_subset(item, new[key]) for key, item in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_subset, old, new, strict=False))
    return old == new


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_opening_and_saving_again_loses_nothing(tmp_path, path):
    recurra.load(path).save(tmp_path / "again.json")
    old, new = (json.loads(file.read_text()) for file in (path, tmp_path / "again.json"))
    assert old.pop("version") == 1
    assert is_subset(old, new)


@pytest.mark.parametrize("method", METHODS)
def test_the_patterns_of_each_method_are_matched(method):
    [pattern] = recurra.load(FIXTURE_DIRECTORY / f"patterns-{method}.json")
    data = np.random.default_rng(0).normal(size=3000).cumsum() * np.diff(SERIES).std()
    data += pattern.template[0, 0] - data[999]
    data[1000 : 1000 + len(pattern.template)] = pattern.template[:, 0]
    assert recurra.match(data, pattern).intervals[0, 0] == pytest.approx(1000, abs=5)


def test_the_default_method_finds_its_occurrences_again():
    [found] = recurra.match(SERIES, recurra.load(FIXTURE_DIRECTORY / "patterns-elastic.json"))
    assert sorted(found.intervals[:, 0]) == pytest.approx(STARTS, abs=8)


@pytest.mark.parametrize("name", ["rules.json", "rules-by-hand.json"])
def test_a_rule_fires_on_its_antecedent(name):
    rule = recurra.load(FIXTURE_DIRECTORY / name)[0]
    data = np.random.default_rng(0).normal(size=(2000, 1)).cumsum(0)
    data[1000 - len(rule.antecedent) : 1000] = rule.antecedent
    assert np.abs(recurra.evaluate_rules(rule, data)[0].firings - 1000).min() <= 10


def test_a_model_finds_what_it_did():
    found = recurra.discover(SERIES, "autoencoder", model=FIXTURE_DIRECTORY / "autoencoder.json")
    assert (
        found[0].intervals.tolist()
        == recurra.load(FIXTURE_DIRECTORY / "patterns-autoencoder.json")[0].intervals.tolist()
    )
