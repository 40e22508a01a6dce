"""The default method's kernels, each against a plain statement of what it computes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dct

from recurra.io.conversion import as_series
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic import attributes, code_length, reshaping, warping
from recurra.methods.elastic.candidates import ShapeScorer
from recurra.methods.elastic.intervals import (
    compute_containment,
    find_overlaps,
    to_sorted_intervals,
    trim_maps,
)
from recurra.methods.elastic.neighbors import find_nearest_pairs
from recurra.methods.elastic.paths import warp_maps
from recurra.methods.elastic.preprocessing import prepare_signal
from recurra.methods.elastic.pyramid import BASIS, BINS, ScalePyramid

seeds = st.integers(0, 2**16)
ONE = np.array([0])


def generate_walk(seed, n):
    return np.random.default_rng(seed).normal(size=n).cumsum()


def read_bins(values, knots, bins):
    out = np.empty((1, 1, bins))
    warping.read_spans(np.r_[0, values.cumsum()][None], ONE, np.array([knots], float), out)
    return out[0, 0]


def whiten_bins(bins):
    out = bins[1:] - warping.WHITENING * bins[:-1]
    out = np.r_[out[0], out]
    return (out - out.mean()) / np.linalg.norm(out - out.mean())


@given(seeds, st.integers(1, 4), st.integers(1, 4))
def test_bins_of_whole_samples_are_their_means(seed, left, right):
    values = generate_walk(seed, 60)
    middle = 3 + 5 * left
    parts = values[3:middle], values[middle : middle + 5 * right]
    expected = np.concatenate([part.reshape(5, -1).mean(1) for part in parts])
    assert read_bins(values, [3, middle, middle + 5 * right], 10) == pytest.approx(expected)


@given(st.floats(2, 10), st.floats(8, 30))
def test_a_parabola_is_read_exactly_between_samples(start, length):
    edges = np.linspace(start, start + length, 8)
    expected = np.diff(edges**3) / np.diff(edges)
    assert read_bins(np.diff(np.arange(50.0) ** 3), [start, start + length], 7) == pytest.approx(expected)


def test_beyond_its_ends_a_signal_keeps_its_value():
    assert read_bins(np.array([1.0, 2, 3, 4]), [-2, 6], 8) == pytest.approx([1, 1, 1, 2, 3, 4, 4, 4])


@given(seeds, st.integers(4, 30), st.integers(1, 4))
def test_coarsening_takes_means(seed, bins, coarse):
    template, out = generate_walk(seed, bins)[None], np.empty((1, coarse))
    warping.coarsen_template(template, bins, coarse, out)
    assert out[0] == pytest.approx(template[0].repeat(coarse).reshape(coarse, -1).mean(1))


@given(seeds, st.floats(-0.5, 0.4), st.floats(0.6, 1.5), st.integers(1, 6))
def test_reparameterized_maps_follow_the_old_ones_and_are_even_on_average(seed, start, stop, segments):
    maps = np.random.default_rng(seed).uniform(5, 15, (4, 4)).cumsum(1)
    fractions = np.linspace(-1, 2, 9001)
    fine = interpolate_maps(maps, fractions)
    mean = ((fine - maps[:, :1]) / (maps[:, -1:] - maps[:, :1])).mean(0)
    targets = np.linspace(*np.interp([start, stop], fractions, mean), segments + 1)
    expected = [np.interp(targets, mean, row) for row in fine]
    assert warping.reparameterize_maps(maps, start, stop, segments) == pytest.approx(
        np.array(expected), abs=1e-6
    )


@given(seeds, st.sampled_from([1e-4, 0.1]))
def test_the_predictor_is_ridge_regression(seed, floor):
    x = generate_walk(seed, 40)
    lagged = np.column_stack([x[3 - lag : 40 - lag] for lag in range(4)])
    lagged -= lagged.mean(0)
    past, now = lagged[:, 1:], lagged[:, 0]
    expected = np.linalg.solve(past.T @ past + 37 * floor * np.eye(3), past.T @ now)
    assert code_length._fit_predictor(x[None], 0, 0, 40, floor) == pytest.approx(expected)


def compute_gain(shape, template, usual=1.0):
    rows = [((x - x.mean()) / x.std())[None] for x in (shape, template)]
    scratch, lengths = np.empty((5, len(shape))), np.zeros(3 * len(shape), np.float32)
    cost = code_length.compute_code_length_gain(
        *rows, 0, len(shape), 0, len(shape), 0.0, np.array([[usual, 0, 0]]), scratch, lengths
    )
    return scratch[code_length.GAINS].sum() - cost


@given(st.floats(0, 1e12))
def test_the_vectorized_code_length_equals_its_formula(error):
    errors = np.array([error], np.float32)
    code_length._compute_code_lengths(errors)
    assert errors[0] == pytest.approx(0.5 * np.log1p(error) + 1.4 * error / (error + 2), abs=1e-5)


@pytest.mark.parametrize("noise", [0.3, 0.5, 1.0])
def test_evidence_is_near_the_information_that_two_walks_share(noise):
    template = generate_walk(0, 1000)
    shared = 1000 * 0.5 * np.log(1 + noise**-2)
    assert 0.4 * shared < compute_gain(template + noise * generate_walk(1, 1000), template) < 1.1 * shared


def test_unrelated_walks_and_a_lone_spike_earn_nothing_much():
    assert (
        max(compute_gain(generate_walk(seed, 64), generate_walk(seed + 100, 64)) for seed in range(100)) < 5
    )
    spike = np.where(np.arange(64) == 30, 1000.0, 0.0)
    assert (
        compute_gain(spike + np.diff(generate_walk(0, 65)), spike + np.diff(generate_walk(1, 65)), usual=0.0)
        < 8
    )


@given(seeds, st.integers(1, 4))
def test_a_step_solves_the_normal_equations(seed, segments):
    rng, bins = np.random.default_rng(seed), 10 * segments
    diagonal, off_diagonal = rng.uniform(20, 40, segments + 1), np.r_[rng.uniform(0, 5, segments), 0]
    gradient, knots = rng.normal(size=segments + 1), np.linspace(0.0, 2 * bins, segments + 1)
    steps = np.diff(np.eye(segments + 1), axis=0) / (10 * warping.WARP_DEVIATION)
    matrix = np.diag(diagonal + 1 / (segments + 1)) + steps.T @ steps
    matrix += np.diag(off_diagonal[:-1], 1) + np.diag(off_diagonal[:-1], -1)
    expected = knots + 2 * np.linalg.solve(matrix, gradient)
    _, cost = warping._solve_knot_step(knots, np.array([diagonal, off_diagonal, gradient]), bins)
    assert knots == pytest.approx(expected)
    assert cost == pytest.approx(
        np.linalg.slogdet(matrix)[1] / 2 + segments * np.log(10 * warping.WARP_DEVIATION)
    )


def build_warped_copy(bend):
    """A scorer, and the true maps of a shape and of its unevenly warped copy."""
    shape = np.convolve(np.random.default_rng(3).normal(size=220), np.hanning(21), "valid")
    maps = np.array([np.linspace(200, 400, 5), 900 + np.r_[0, 50 + bend, 100 + bend, 150, 200]])
    values = 0.01 * np.random.default_rng(4).normal(size=1500)
    values[200:400] += shape
    source = np.interp(np.arange(900, 1100) + 0.5, maps[1], maps[0] - 200) - 0.5
    values[900:1100] += 2 * np.interp(source, np.arange(200), shape)
    scorer = ShapeScorer(ScalePyramid(prepare_signal(as_series(values))), True)
    return scorer, maps, scorer.build_candidate(maps.copy(), ONE, 64, prune=False)


def test_alignment_recovers_a_known_warp():
    scorer, maps, model = build_warped_copy(6)
    start = np.array([np.linspace(203, 397, 5), np.linspace(896, 1102, 5)])
    assert scorer.align_to_model(start, model).maps == pytest.approx(maps, abs=1.5)


def test_the_path_search_reaches_a_strong_warp():
    scorer, maps, model = build_warped_copy(24)
    start = np.linspace(915, 1115, 5)[None]
    warp_maps(scorer.signal.get_view(ONE, 3.0, 64), start, model.template)
    assert start[0] == pytest.approx(maps[1], abs=7)


def read_windows(signal, level):
    values = np.diff(signal.sums[0])
    edges = np.arange(level.steps.shape[1] + 2) * level.width
    means = np.diff(np.interp(edges, np.arange(len(values) + 1), signal.sums[0])) / level.width
    return np.array([whiten_bins(means[i : i + BINS]) for i in range(len(means) - BINS + 1)])


def test_a_scan_finds_the_window_that_correlates_best():
    pyramid, shape = ScalePyramid(prepare_signal(as_series(generate_walk(0, 2000)))), generate_walk(1, BINS)
    best = max(
        (similarity - 0.01 * abs(number - 10), i * pyramid[number].width, pyramid[number].width)
        for number in range(7, 14)
        for i, similarity in enumerate(read_windows(pyramid.signal, pyramid[number]) @ whiten_bins(shape))
    )
    assert pyramid.scan_template(shape[None], ONE, 64.0)[0] == pytest.approx(
        [best[1], best[1] + BINS * best[2]]
    )


def test_within_one_tile_neighbours_are_the_nearest():
    pyramid = ScalePyramid(prepare_signal(as_series(generate_walk(0, 1000))))
    vectors = dct(read_windows(pyramid.signal, pyramid[5]), norm="ortho")
    similarity = vectors @ vectors.T
    similarity[np.abs(np.subtract.outer(*[np.arange(len(vectors))] * 2)) <= 0.9 * BINS] = -1
    first, second = (find_nearest_pairs([pyramid[5]], 0, 1024, 2.0)[:, :, 0] / 2).astype(int).T
    assert len(first) == len(vectors)
    assert similarity[first, second] == pytest.approx(similarity[first].max(1), abs=0.01)


@given(seeds)
def test_landmarks_keep_a_third_of_the_windows_and_pair_an_exact_copy(seed):
    values = generate_walk(seed, 40_000)
    values[30_001:30_061] = values[1000:1060]
    level = ScalePyramid(prepare_signal(as_series(values)))[0]
    starts = find_nearest_pairs([level], 0, 128, 1.0)[:, :, 0]
    assert 0.28 < len(starts) / len(values) < 0.39
    assert np.count_nonzero(starts[:, 1] - starts[:, 0] == 29_001) >= 5


def test_scales_are_the_inverse_norms_of_the_whitened_windows():
    signal = prepare_signal(as_series(generate_walk(0, 300)))
    level = ScalePyramid(signal)[0]
    steps = np.lib.stride_tricks.sliding_window_view(level.steps[0], BINS - 1)
    energies = ((steps @ BASIS.T) ** 2).sum(1) + BINS * signal.get_noise_floors(1.0)[0]
    assert level.scales[0] == pytest.approx(energies**-0.5, rel=1e-4)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=65))
def test_median(values):
    assert attributes.compute_median(np.array(values)) == pytest.approx(np.median(values))


spans = st.lists(st.tuples(st.integers(0, 100), st.integers(1, 30)), min_size=1, max_size=12).map(
    lambda pairs: np.array(pairs, float).cumsum(1)
)


@given(spans, spans)
def test_containment_is_the_largest_fraction_in_one_interval(maps, intervals):
    expected = [max(0, *((min(b, d) - max(a, c)) / (b - a) for c, d in intervals)) for a, b in maps]
    assert compute_containment(maps, to_sorted_intervals(intervals)) == pytest.approx(expected)


@given(seeds, st.integers(2, 8), st.integers(8, 20))
def test_the_best_run_beats_every_other(seed, min_count, max_count):
    profiles = np.random.default_rng(seed).normal(size=(2, 20))
    maps, bounds = np.array([[0.0, 20], [50, 70]]), np.array([[-np.inf, np.inf]] * 2)
    runs = [(a, b) for a in range(20) for b in range(a + min_count, min(a + max_count, 20) + 1)]
    expected = max(runs, key=lambda run: (profiles[:, run[0] + 1 : run[1]] - 0.1).sum())
    assert reshaping._find_best_extent(profiles, 0.1, maps, bounds, min_count, max_count) == expected


@given(seeds, st.integers(10, 20), st.integers(20, 30))
def test_trimmed_maps_are_whole_disjoint_and_within_runs_and_lengths(seed, min_length, max_length):
    rng = np.random.default_rng(seed)
    middles = rng.permutation([10.0, 32, 54, 72, 94, 116])
    maps = middles[:, None] + rng.uniform(8, 13, (6, 1)) * [-1, 0, 1]
    trimmed, _ = trim_maps(np.array([[0, 63], [64, 125]]), maps, min_length, max_length)
    starts, stops = np.sort(trimmed[:, [0, -1]], axis=0).T
    assert len(trimmed) >= 2
    assert (starts % 1 == 0).all() and (starts[1:] >= stops[:-1]).all()
    assert ((min_length <= stops - starts) & (stops - starts <= max_length)).all()
    assert (((starts >= 0) & (stops <= 63)) | ((starts >= 64) & (stops <= 125))).all()


@given(spans, spans)
def test_overlaps_are_all_pairs_that_share_a_sample(first, second):
    expected = [
        (i, j) for i, (a, b) in enumerate(first) for j, (c, d) in enumerate(second) if a < d and c < b
    ]
    assert sorted(zip(*find_overlaps(first, second), strict=True)) == expected
