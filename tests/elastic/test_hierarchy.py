"""Decisions on wholes, types, clocks and weak shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra
from recurra.io.conversion import as_series
from recurra.methods.elastic.activity import measure_activity
from recurra.methods.elastic.cycles import find_containers
from recurra.methods.elastic.hierarchy import Contents, is_composite
from recurra.methods.elastic.null_model import are_isolated
from recurra.methods.elastic.outline_kernels import measure_scales, normalize_outlines, smooth_bins
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import fit_grid, snap_to_periods
from recurra.methods.elastic.preprocessing import prepare_signal
from recurra.methods.elastic.segmentation import Segmentation
from recurra.methods.elastic.splitting import split_types

CHANNEL = np.array([0])
SEEDS = range(4)
WHOLES = np.arange(8)[:, None] * 1000.0 + [0, 800]


def build_contents(*parts):
    """Each part is a function from the index of a whole to the (offset, length) of its occurrences there."""
    rows = [
        (row, index, WHOLES[row, 0] + offset, WHOLES[row, 0] + offset + length)
        for index, part in enumerate(parts)
        for row in range(len(WHOLES))
        for offset, length in part(row)
    ]
    table = np.array(rows)
    return Contents(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:], np.ones(len(rows)))


def is_sequence(contents, outside_factor=1):
    totals = np.bincount(contents.parts) * outside_factor
    return is_composite(WHOLES, contents, totals, np.ones(len(totals)))


def test_parts_in_a_fixed_order_form_a_whole_unless_they_occur_elsewhere():
    contents = build_contents(lambda _: [(0, 300)], lambda _: [(350, 60)], lambda _: [(600, 150)])
    assert is_sequence(contents)
    assert not is_sequence(contents, outside_factor=2)


def test_parts_at_random_seldom_form_a_whole():
    rng = np.random.default_rng(0)

    def draw_part(_):
        return [(offset, 40) for offset in np.sort(rng.uniform(100, 750, rng.poisson(1.5)))]

    trials = [is_sequence(build_contents(lambda _: [(0, 100)], draw_part, draw_part)) for _ in range(200)]
    assert np.mean(trials) < 0.08


def test_two_strokes_stay_separate_and_a_burst_of_passes_is_a_whole():
    assert not is_sequence(build_contents(lambda _: [(0, 380)], lambda _: [(400, 380)]))
    assert is_sequence(build_contents(lambda _: [(offset, 100) for offset in range(0, 800, 160)]))
    assert not is_sequence(build_contents(lambda _: [(offset, 100) for offset in range(0, 800, 200)][:1]))


def test_containers_come_from_the_segmentation_that_gives_them_one_length():
    parts = (WHOLES[:, :1] + np.array([100, 400])).reshape(-1, 1) + np.array([0, 100])
    joined = np.array([[0, 1800], [2000, 2800], [3000, 5800], [6000, 7800.0]])
    segmentations = [Segmentation(CHANNEL, each) for each in (parts, joined, WHOLES)]
    assert find_containers(parts, segmentations).tolist() == WHOLES.tolist()


def test_only_separated_types_that_alternate_are_split():
    rng = np.random.default_rng(0)

    def count_types(positions):
        points = 0.03 * rng.normal(size=(30, 8)) + positions[:, None] * np.eye(8)[0]
        return len(split_types(((points[:, None] - points) ** 2).sum(2), np.arange(30)))

    labels = np.arange(30) // 15
    assert {count_types(0.3 * rng.permutation(labels)) for _ in range(20)} == {2}
    assert {count_types(0.3 * labels) for _ in range(20)} == {1}
    assert np.mean([count_types(rng.permutation(np.linspace(0, 0.5, 30))) for _ in range(100)]) < 1.2


def test_events_are_isolated_only_at_one_height_among_few_weak_peaks():
    def check_heights(heights, rows):
        values = np.concatenate([np.r_[np.zeros(100), np.full(50, height)] for height in [*heights, 0]])
        values += 0.002 * np.random.default_rng(0).normal(size=len(values))
        activity = measure_activity(prepare_signal(as_series(values)), CHANNEL)
        return are_isolated(150.0 * rows[:, None] + [98, 152], activity)

    assert check_heights(np.ones(12), np.arange(12))
    assert not check_heights(np.geomspace(1, 0.01, 40), np.arange(5))
    assert not check_heights(np.geomspace(1, 0.3, 12), np.arange(12))


def test_a_minority_is_moved_to_the_grid_of_the_majority():
    expected = np.arange(40)[:, None] * 60.0 + [7, 67]
    shifted = expected + 9 * (np.arange(40) // 5 == 3)[:, None]
    assert snap_to_periods(shifted, np.array([[0, 3000]])).tolist() == expected.tolist()
    assert fit_grid(np.random.default_rng(0).uniform(50, 70, 40).cumsum()) is None


@given(st.integers(0, 2**32 - 1), st.integers(1, 3))
def test_outline_kernels_agree_with_numpy(seed, channel_count):
    means = 30 * np.random.default_rng(seed).normal(size=(4, channel_count, 16)).cumsum(2)
    measure_scales(means, scales := np.empty(channel_count))
    noise = means.reshape(4, channel_count, 4, 4).var(3).mean((0, 2))
    assert scales == pytest.approx(np.sqrt(means.var(2).mean(0) + 4 * noise + 1))
    smooth_bins(means, scales, bins := np.empty((4, channel_count, 14)))
    assert bins == pytest.approx(
        (means[..., :-2] + 2 * means[..., 1:-1] + means[..., 2:]) / 4 / scales[:, None]
    )
    shapes, levels, amplitudes = np.empty(bins.shape, np.float32), np.empty(bins.shape[:2]), np.empty(4)
    normalize_outlines(bins, shapes, levels, amplitudes)
    for row, outline in enumerate(bins):
        motions = np.linalg.norm(np.gradient(outline, axis=1), axis=0)
        weights = motions + PARAMETERS.hold_weight * motions.mean()
        centered = outline - np.average(outline, 1, weights)[:, None]
        expected = centered / np.sqrt(np.average(centered**2, 1, weights).sum())
        assert shapes[row] == pytest.approx(expected, abs=1e-5)


def test_a_weak_shape_is_found_if_it_is_frequent():
    scores = []
    for rng in map(np.random.default_rng, SEEDS):
        starts = rng.integers(130, 250, 30).cumsum()
        values = rng.normal(size=starts[-1] + 200)
        for start in starts:
            values[start : start + 100] += 0.75 * np.sin(2 * np.pi * np.linspace(0, 1.7, 100) ** 2)
        patterns, truth = recurra.discover(values), [starts[:, None] + [0, 100]]
        scores.append(
            [recurra.score(found, truth).f1 for found in (patterns, recurra.match(values, patterns))]
        )
    assert (np.mean(scores, axis=0) > 0.7).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shape_at_very_different_lengths_is_one_pattern(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([40, 45, 50, 150, 160, 170] * 3)
    shapes = [np.sin(2 * np.pi * np.linspace(0, 1.7, length) ** 2) for length in lengths]
    values = np.concatenate([part for shape in shapes for part in (shape, np.zeros(rng.integers(40, 150)))])
    [pattern] = recurra.discover(np.r_[np.zeros(50), values] + 0.003 * rng.normal(size=len(values) + 50))
    assert len(pattern) == len(lengths)


@pytest.mark.parametrize("seed", SEEDS)
def test_two_shapes_in_a_fixed_order_do_not_absorb_the_walk_between_them(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(2, 120))
    steps = [
        part
        for _ in range(15)
        for part in (
            first,
            rng.normal(size=rng.integers(60, 100)),
            second,
            rng.normal(size=rng.integers(600, 800)),
        )
    ]
    patterns = recurra.discover(np.concatenate(steps).cumsum())
    assert patterns and all(len(pattern.template) < 500 for pattern in patterns if len(pattern) > 10)
