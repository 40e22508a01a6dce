"""An invalid option is refused, also where the data is too small for the option to matter."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import recurra

VERSION_1 = Path(__file__).parent / "results/version-1"
VALUES = np.loadtxt(VERSION_1 / "series.csv")
PATTERNS = recurra.load(VERSION_1 / "patterns-elastic.json")
NO_MATCHES = recurra.Matches((), PATTERNS[:0], None, 0.0)
ARGUMENTS = {
    "read": [VERSION_1 / "series.csv"],
    "discover": [VALUES],
    "find_events": [VALUES, "0 > 1"],
    "match": [VALUES, PATTERNS],
    "unmatched": [VALUES, NO_MATCHES],
    "extend": [PATTERNS, VALUES],
    "extract_features": [VALUES, PATTERNS],
    "trend": [VALUES, PATTERNS],
    "detect_anomalies": [VALUES, PATTERNS],
    "check_logs": [VALUES, recurra.load(VERSION_1 / "baseline.json")],
    "discover_rules": [VALUES, 20],
    "evaluate_rules": [recurra.load(VERSION_1 / "rules.json"), VALUES],
    "study_rules": [{"walk": VALUES}, 20],
    "rule_from_intervals": [VALUES, (10, 40), (50, 90), 20],
    "matrix_profile": [VALUES, 20],
    "crossmatch": [VALUES],
    "compare": [[recurra.generate("buried", length=3000, patterns=1, occurrences=2)], None, "sequitur"],
    "distance": [VALUES[:9], VALUES[:9]],
    "align": [VALUES[:9], VALUES[:9]],
    "pairwise_distances": [np.eye(4)],
}
INVALID = {
    "checkpoint": [123, "", __file__, Path(__file__, "work")],
    "memory": ["lots"],
    "client": ["cluster"],
    "threads": [0],
    "progress": ["no"],
}
PARAMETERS = {
    name: inspect.signature(function).parameters
    for name in recurra.__all__
    if inspect.isfunction(function := getattr(recurra, name))
}


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, option) for name in PARAMETERS for option in INVALID if option in PARAMETERS[name]],
)
def test_an_invalid_resource_option_is_refused(name, option):
    for value in INVALID[option]:
        with pytest.raises(recurra.InputError, match=option):
            getattr(recurra, name)(*ARGUMENTS[name], **{option: value})


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, option) for name in PARAMETERS for option in ("band", "p") if option in PARAMETERS[name]],
)
def test_an_option_of_another_measure_is_refused(name, option):
    with pytest.raises(recurra.InputError, match=f"{option}=0.1 applies to"):
        getattr(recurra, name)(*ARGUMENTS[name], measure="euclidean", **{option: 0.1})
