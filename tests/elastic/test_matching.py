"""`match`, `extend` and `unmatched`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recurra


def generate_walk(seed, n):
    return np.random.default_rng(seed).normal(size=n).cumsum()


SHAPES = {
    name: generate_walk(seed, 150) - np.linspace(0, generate_walk(seed, 150)[-1], 150)
    for seed, name in enumerate("abc")
}


def generate_log(events, seed):
    """Flat noise with a shape at row 200, 600, and so on; a dot is none."""
    values = 0.2 * np.random.default_rng(seed).normal(size=400 * len(events) + 200)
    for index, name in enumerate(events):
        values[200 + 400 * index :][:150] += SHAPES.get(name, 0)
    return values


def find_slots(found):
    return sorted(((found.intervals.mean(1) - 275) / 400).round().astype(int).tolist())


@pytest.fixture(scope="module")
def known():
    patterns = recurra.discover(generate_log("abaabbaba", 0))
    assert [find_slots(pattern) for pattern in patterns] == [[0, 2, 3, 6, 8], [1, 4, 5, 7]]
    return patterns


def test_each_pattern_gets_its_occurrences_in_new_data(known):
    assert [find_slots(found) for found in recurra.match(generate_log("bca.ab", 1), known)] == [
        [2, 4],
        [0, 5],
    ]
    assert find_slots(recurra.match(generate_log("bca.ab", 1), known[1])) == [0, 5]
    assert [find_slots(found) for found in recurra.match(generate_log("bca.ab", 1), [known[1]])] == [[0, 5]]


@pytest.mark.parametrize(("scale", "offset"), [(1e12, 0), (1e-9, 0), (1, 1e6)])
def test_level_and_amplitude_are_free(known, scale, offset):
    assert find_slots(recurra.match(generate_log("bca.ab", 1) * scale + offset, known[0])) == [2, 4]


def test_without_normalize_they_must_agree():
    values = generate_log("aaa", 1)
    values[600:750] *= 2
    assert find_slots(recurra.match(values, SHAPES["a"], normalize=False)) == [0, 2]


def test_the_best_comes_first():
    values = generate_log("aaa", 1)
    values[200:350] += 0.6 * np.random.default_rng(2).normal(size=150)
    values[600:750] = SHAPES["a"]
    assert (recurra.match(values, SHAPES["a"]).intervals[:, 0] / 100).round().tolist() == [6, 10, 2]


def test_a_shape_is_found_when_warped():
    values = generate_log("....", 1)
    for start, length, power in ((200, 110, 1.0), (600, 200, 1.0), (1000, 150, 0.75)):
        values[start : start + length] += np.interp(
            149 * np.linspace(0, 1, length) ** power, range(150), SHAPES["a"]
        )
    assert find_slots(recurra.match(values, SHAPES["a"])) == [0, 1, 2]


def test_noise_and_short_data_hold_no_match(known):
    for values in (generate_walk(9, 30_000), generate_log("....", 3), np.ones(500), generate_walk(9, 10)):
        assert [len(found) for found in recurra.match(values, known)] == [0, 0]


def test_data_at_another_rate_is_matched_by_its_times():
    def build_frame(values, step):
        return pd.DataFrame({"x": values}, pd.date_range("2026-01-01", periods=len(values), freq=step))

    patterns = recurra.discover(build_frame(generate_log("aaaa", 0), "1s"))
    found = recurra.match(build_frame(generate_log(".a", 1).repeat(4), "250ms"), patterns[0])
    assert found.intervals == pytest.approx(np.array([[2400, 3000]]), abs=120)


def test_a_pattern_of_another_method_is_matched_too():
    patterns = recurra.discover(generate_log("aaaaa", 0), "matrix-profile", min_length=140, max_length=160)
    assert find_slots(recurra.match(generate_log("ba.a", 1), patterns[0])) == [1, 3]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (np.ones(50), "flat"),
        ([1, 2], "too short"),
        (np.ones((50, 2)), "channels"),
        ([], "shape cannot be used"),
        ([SHAPES["a"], SHAPES["b"]], "one shape at a time"),
    ],
)
def test_a_bad_shape_is_named(shape, cause):
    with pytest.raises(recurra.InputError, match=cause):
        recurra.match(generate_log("a", 0), shape)


def test_extending_keeps_numbers_and_appends_what_is_new(known):
    extended = recurra.extend(known.rename(1, "first").drop(2), generate_log("cacbcbcb", 1))
    assert [(pattern.number, pattern.name, len(pattern)) for pattern in extended] == [
        (1, "first", 6),
        (3, None, 4),
    ]
    assert extended[0].recordings.tolist() == [0] * 5 + [1]
    assert find_slots(extended[1]) == [0, 2, 4, 6]


def test_a_catalogue_is_extended_from_a_path(known, tmp_path):
    np.save(tmp_path / "today.npy", generate_log("ab", 1))
    assert recurra.extend(known, tmp_path / "today.npy")[0].recordings[-1] == "today"


def test_other_data_under_a_known_name_is_refused(known):
    today = recurra.Recording(generate_log("ab", 1), ("0",), "today")
    with pytest.raises(recurra.InputError, match="already holds"):
        recurra.extend(recurra.extend(known, today), replace(today, values=generate_log("ab", 2)))


def test_unmatched_is_what_moves_but_is_not_known(known):
    assert find_slots(recurra.unmatched(generate_log("a.cb.c", 1), known)) == [2, 5]
