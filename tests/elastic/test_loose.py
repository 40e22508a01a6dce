"""Loose patterns, and the kernels behind them."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

import recurra
from recurra.io.conversion import as_series
from recurra.methods.elastic import pipeline
from recurra.methods.elastic.loose import contrast, groups
from recurra.methods.elastic.paths import FORBIDDEN, allocate_paths, fill_paths, find_best_ends, trace_path
from recurra.methods.elastic.preprocessing import prepare_signal

seeds = st.integers(0, 2**16)


def generate_smooth_noise(rng, length, channels=3, width=7):
    values = gaussian_filter1d(rng.normal(size=(length, channels)), width, axis=0)
    return values / values.std()


def generate_gestures(seed):
    """Three gestures, each made four times with smooth noise, among twelve that are made once."""
    rng = np.random.default_rng(seed)
    prototypes = [generate_smooth_noise(rng, 120) for _ in range(15)]
    order = rng.permutation([0, 1, 2] * 4 + list(range(3, 15)))
    parts = []
    for label in order:
        times = np.linspace(0, 1, rng.integers(100, 140)) ** rng.uniform(0.85, 1.15)
        part = np.column_stack([np.interp(119 * times, np.arange(120), row) for row in prototypes[label].T])
        parts.append(part + 0.45 * generate_smooth_noise(rng, len(part), width=4))
    edges = np.cumsum([0, *map(len, parts)])
    return parts, [np.column_stack([edges[:-1], edges[1:]])[order == label] for label in range(3)]


GESTURE_SEEDS = range(8)


@cache
def discover_gestures(seed):
    """Return the values, the true intervals and the discovered patterns of `gestures(seed)`."""
    parts, truth = generate_gestures(seed)
    values = np.concatenate(parts)
    return values, truth, recurra.discover(values)


def compute_mean_overlap(results):
    """Return the mean overlap score of `results`, which holds the patterns for each of `GESTURE_SEEDS`."""
    truths = [generate_gestures(seed)[1] for seed in GESTURE_SEEDS]
    return np.mean([recurra.score(*pair).overlap for pair in zip(results, truths, strict=True)])


def test_noisy_gestures_are_found_by_their_course(monkeypatch):
    cases = [discover_gestures(seed) for seed in GESTURE_SEEDS]
    overlap = compute_mean_overlap(patterns for *_, patterns in cases)
    assert overlap > 0.55
    monkeypatch.setattr(pipeline, "propose_loose", lambda *_: [])
    assert compute_mean_overlap(recurra.discover(values) for values, *_ in cases) < overlap - 0.2


def test_they_keep_to_the_lengths_given():
    results = [
        recurra.discover(np.concatenate(generate_gestures(seed)[0]), min_length=90, max_length=150)
        for seed in GESTURE_SEEDS
    ]
    lengths = np.concatenate(
        [np.diff(pattern.intervals)[:, 0] for patterns in results for pattern in patterns]
    )
    assert lengths.min() >= 90 and lengths.max() <= 150
    assert compute_mean_overlap(results) > 0.4


def test_they_keep_within_recordings():
    parts, _ = generate_gestures(1)
    patterns = recurra.discover(parts)
    assert len(patterns) >= 2
    for pattern in patterns:
        assert (pattern.intervals[:, 1] <= [len(parts[each]) for each in pattern.recordings]).all()


def test_units_and_threads_change_nothing():
    values = np.concatenate(generate_gestures(2)[0]).repeat(2, axis=0)  # A shorter series runs on one thread.
    first, second = (
        recurra.discover(values, threads=1),
        recurra.discover(values * [1e3, 1, 0.01] + 50, threads=3),
    )
    assert len(first) >= 2
    assert [each.intervals.tolist() for each in first] == [each.intervals.tolist() for each in second]


@pytest.mark.parametrize("channels", [1, 3, 8])
def test_short_smooth_noise_has_none(channels):
    has_patterns = [
        bool(recurra.discover(generate_smooth_noise(rng, length, channels)))
        for rng in map(np.random.default_rng, range(7))
        for length in (1000, 2000, 4000)
    ]
    assert np.mean(has_patterns) <= 0.05


def test_a_stuck_channel_takes_no_part():
    values = np.concatenate(generate_gestures(0)[0])
    patterns = recurra.discover(np.column_stack([values, np.ones(len(values))]))
    assert len(patterns) >= 2
    assert all("3" not in pattern.channels for pattern in patterns)


def test_one_loose_pattern_brings_no_chance_groups():
    counts = []
    for rng in map(np.random.default_rng, range(16)):
        values, shape = generate_smooth_noise(rng, 3000), generate_smooth_noise(rng, 120)
        for start in (100, 1400, 2700):
            values[start : start + 120] = shape + 0.3 * generate_smooth_noise(rng, 120)
        counts.append(len(recurra.discover(values)))
    assert np.mean(np.array(counts) >= 1) >= 0.85
    assert np.mean(counts) <= 1.6  # About 3 series in 10 yield a second pattern.


def test_neither_an_outlier_nor_a_range_of_lengths_makes_patterns_in_noise():
    has_patterns = []
    for rng in map(np.random.default_rng, range(110, 120)):
        values = generate_smooth_noise(rng, 3000, 1)
        has_patterns.append(bool(recurra.discover(values, min_length=80, max_length=200)))
        values[1500] = 1000
        has_patterns.append(bool(recurra.discover(values)))
    assert np.mean(has_patterns) <= 0.1


def test_white_channels_and_counters_hide_nothing():
    results = []
    for seed in GESTURE_SEEDS:
        values = np.concatenate(generate_gestures(seed)[0])
        white_channels = np.random.default_rng(100 + seed).normal(size=(len(values), 6))
        results.append(recurra.discover(np.column_stack([values, white_channels, np.arange(len(values))])))
    baseline = compute_mean_overlap(discover_gestures(seed)[2] for seed in GESTURE_SEEDS)
    assert compute_mean_overlap(results) > max(0.5, baseline - 0.1)
    loose_patterns = [pattern for patterns in results for pattern in patterns if pattern.details["loose"]]
    assert {channel for pattern in loose_patterns for channel in pattern.channels} == {"0", "1", "2"}


def test_match_finds_them_again():
    scores_by_seed = [
        [
            recurra.score([recurra.match(values, pattern).intervals], [pattern.intervals]).f1
            for pattern in patterns
            if pattern.details["loose"]
        ]
        for values, _, patterns in map(discover_gestures, GESTURE_SEEDS)
    ]
    assert np.mean([scores[0] for scores in scores_by_seed if scores]) > 0.85
    # The patterns with lower scores include chance groups, which `match` does not reproduce.
    assert np.mean(np.concatenate(scores_by_seed)) > 0.45


def find_bin_width(values):
    return contrast.find_bin_width(
        prepare_signal(as_series(values)), np.array([0]), np.zeros(len(values), bool)
    )


def test_the_bin_width_follows_the_time_scale():
    rng = np.random.default_rng(0)
    assert find_bin_width(generate_smooth_noise(rng, 12_000, width=20)) / find_bin_width(
        generate_smooth_noise(rng, 3000, width=5)
    ) == (pytest.approx(4, rel=0.25))


def test_walks_white_noise_and_fast_cycles_have_no_bin_width():
    noise = np.random.default_rng(0).normal(size=100_000)
    assert find_bin_width(noise) is find_bin_width(noise.cumsum()) is None
    assert find_bin_width(np.resize(noise[:24], 1_200_000)) is None


def generate_table(seed, rows, columns):
    return np.random.default_rng(seed).normal(size=(rows, columns)).astype(np.float32)


def build_path_oracle(table, step_penalty):
    """The best (total, start) to a cell."""

    @cache
    def best(i, j):
        if i == 0 or j == 0:
            return (table[0, j], j) if i == 0 else (FORBIDDEN, 0)
        steps = [(i - 1, j - 1, table[i, j])]
        if j > 1:
            steps.append((i - 1, j - 2, (table[i, j] + table[i, j - 1]) / 2 - step_penalty))
        if i > 1 and j > 1:
            steps.append((i - 2, j - 1, table[i, j] + table[i - 1, j] - step_penalty))
        return max((best(a, b)[0] + gain, best(a, b)[1]) for a, b, gain in steps)

    return best


@given(seeds, st.integers(1, 8), st.floats(0, 1))
def test_paths_are_the_best_and_can_be_traced(seed, rows, step_penalty):
    table, paths, positions = generate_table(seed, rows, 24), allocate_paths(rows, 24), np.empty(rows)
    fill_paths(table, step_penalty, paths)
    for end in range(rows, 24):
        total, start = build_path_oracle(table, step_penalty)(rows - 1, end)
        trace_path(paths.moves, end, positions)
        assert paths.totals[-1, end] == pytest.approx(total, abs=1e-4)
        assert paths.starts[-1, end] == int(positions[0]) == start
        assert (np.diff(positions) > 0).all() and int(positions[-1]) == end


def find_ends_naively(table, minimum, spans):
    best = build_path_oracle(table, contrast.STEP_PENALTY)
    ends = [best(len(table) - 1, j) for j in range(table.shape[1])]
    found = []
    for j in sorted(range(len(ends)), key=lambda j: -ends[j][0]):
        total, start = ends[j]
        peak = total >= max(each for each, _ in ends[max(j - 1, 0) : j + 2])
        if (
            peak
            and total > minimum
            and all(min(j + 1, b) - max(start, a) <= (j + 1 - start) / 4 for a, b in spans)
        ):
            spans = [*spans, [start, j + 1]]
            found.append((total, [start, j + 1]))
    return found


@given(seeds)
def test_the_best_ends_overlap_nothing_before_them(seed):
    table, paths = generate_table(seed, 6, 60), allocate_paths(6, 60)
    fill_paths(table, contrast.STEP_PENALTY, paths)
    spans, totals = np.array([[20, 30]] * 5), np.zeros(5)
    count = find_best_ends(paths, 5, 0.0, spans, totals, 1)
    assert spans[1:count].tolist() == [span for _, span in find_ends_naively(table, 0.0, [[20, 30]])[:4]]


@given(seeds)
def test_distances_are_to_the_nearest_reading(seed):
    readings = np.random.default_rng(seed).normal(size=(3, 4, 9)).astype(np.float32)
    expected = np.linalg.norm(readings[0, :, :, None] - readings[:, :, None], axis=1).min(0)
    assert contrast._compute_distances(readings) == pytest.approx(expected, abs=1e-5)


def test_the_neighbor_score_is_the_mean_of_two_neighbors():
    table = generate_table(0, 50, 50)
    neighbor_scores = [
        np.mean([total for total, _ in find_ends_naively(table[a : a + 6], -99, [])[2:4]]) for a in range(45)
    ]
    expected = [np.mean(neighbor_scores[max(row - 5, 0) : row + 1]) / 6 for row in range(50)]
    assert contrast._compute_neighbor_scores(table, 2) == pytest.approx(expected, abs=1e-5)


def test_the_best_group_beats_its_best_non_member_by_most():
    table = generate_table(3, 40, 40) - 0.4
    savings = []
    for start in range(0, 31, 2):
        for stop in range(start + 10, 41, 2):
            totals = [total for total, _ in find_ends_naively(table[start:stop], -0.5, [[start, stop]])] + [
                -0.5
            ]
            savings += [sum(totals[:k]) - k * totals[k] for k in range(1, len(totals)) if totals[k - 1] > 0.5]
    assert groups.find_best_group(
        groups.find_neighbor_sets(table), np.zeros(40, bool)
    ).saving == pytest.approx(max(savings))
