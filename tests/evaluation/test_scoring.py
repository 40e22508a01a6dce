import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra
from recurra import InputError, score

patterns = st.lists(
    st.sets(st.integers(0, 24), min_size=2, max_size=8).map(
        lambda edges: np.array(sorted(edges)[: len(edges) // 2 * 2]).reshape(-1, 2)
    ),
    min_size=1,
    max_size=4,
)


def collect_samples(*intervals):
    return {sample for start, stop in intervals for sample in range(start, stop)}


def compute_jaccard(a, b):
    return len(a & b) / len(a | b)


@given(patterns, patterns)
def test_overlap_tpr_and_fdr_are_equations_11_to_13(found, truth):
    rows = []
    for true in (collect_samples(*pattern) for pattern in truth):
        best = max(
            (collect_samples(*pattern) for pattern in found),
            key=lambda located: compute_jaccard(true, located),
        )
        rows.append((compute_jaccard(true, best), len(true & best) / len(true), len(best - true) / len(best)))
    result = score(found, truth)
    assert (result.overlap, result.tpr, result.fdr) == pytest.approx(np.mean(rows, axis=0))


@given(patterns, patterns)
def test_f1_is_that_of_the_best_pairing(found, truth):
    def count_hits(true, located):
        return sum(
            any(compute_jaccard(collect_samples(a), collect_samples(b)) > 0.5 for b in located) for a in true
        )

    padded = found + [[]] * (len(truth) - len(found))
    max_hits = max(
        sum(map(count_hits, truth, pairing, strict=False)) for pairing in permutations(padded, len(truth))
    )
    assert score(found, truth).f1 == pytest.approx(2 * max_hits / sum(map(len, found + truth)))


def test_surplus_patterns_lower_f1_only():
    result = score([[(0, 9)], [(0, 9)], [(50, 60)]], [[(0, 9)]])
    assert (result.overlap, result.f1, result.patterns) == (1, 0.5, 3)


def test_samples_that_two_labels_share_count_once():
    assert score([[(0, 15)]], [[(0, 10), (5, 15), (6, 8)]]).overlap == 1


def test_nothing_found_and_nothing_true():
    missed, spurious = score([], [[(0, 9)]]), score([[(0, 9)]], [])
    assert (missed.overlap, missed.tpr, missed.f1, missed.recoveries[0].match) == (0, 0, 0, None)
    assert math.isnan(missed.fdr)
    assert math.isnan(spurious.overlap)
    assert (spurious.f1, score([], []).f1) == (0, 1)
    assert "FDR -" in repr(missed)


def test_recordings_are_kept_apart():
    truth = pd.DataFrame({"pattern": "stop", "recording": ["a", "b"], "start": 0, "stop": 10})
    assert score(truth.assign(recording=["a", "c"]), truth).overlap == pytest.approx(1 / 3)
    with pytest.raises(InputError, match="share no recording"):
        score(truth.assign(recording=["x", "y"]), truth)
    with pytest.raises(InputError, match="truth names no recordings"):
        score(truth, [[(0, 10)]])


def test_every_form_gives_the_same(tmp_path):
    generated = recurra.generate(length=8000)
    found = recurra.discover(generated.values, "sequitur", min_length=80)
    found.save(tmp_path / "patterns.json")
    found.to_frame().to_csv(tmp_path / "found.csv", index=False)
    rows = np.array(
        [(label, *interval) for label, pattern in enumerate(generated.truth) for interval in pattern]
    )
    expected = score([pattern.intervals for pattern in found], list(generated.truth))
    assert 0 < expected.overlap < 1
    for form in (found, found.to_frame(), tmp_path / "patterns.json", str(tmp_path / "found.csv")):
        for labels in (generated, rows):
            result = score(form, labels)
            assert (result.overlap, result.f1) == (expected.overlap, expected.f1)
    assert expected.to_frame()["overlap"].mean() == pytest.approx(expected.overlap)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[(5, 5)]], "from 5 to 5"),
        ([[(0, 1.5)]], "whole rows"),
        ([[(0, np.nan)]], "whole rows"),
        ([(0, 5), (7, 9)], "not a list of patterns"),
        (3, "not a list of patterns"),
        ({"pattern": [1], "start": [0]}, "no column 'stop'"),
        ({"pattern": [1], "start": ["noon"], "stop": [3]}, "not numbers"),
        ({"pattern": [np.nan], "start": [0], "stop": [3]}, "without a pattern"),
        ({"pattern": pd.array([None], "string"), "start": [0], "stop": [3]}, "without a pattern"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(InputError, match=message):
        score([[(0, 9)]], labels)
