import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra
from recurra.kernels.crossmatch import matches as tiling
from recurra.kernels.crossmatch.antidiagonals import PathLimits
from recurra.kernels.crossmatch.matches import (
    compute_similarities,
    drop_repeated_matches,
    find_matches,
    find_shape,
    prepare_series,
)
from recurra.runtime.executor import ExecutionContext


def generate_series(seed, count, channels=1):
    """Values, valid and moving. Eighths and equal channels keep float32 exact, so ties break equally."""
    random = np.random.default_rng(seed)
    values = (
        np.round(8 * (2 * np.sin(random.uniform(0.1, 0.3, count).cumsum()) + random.normal(0, 0.2, count)))
        / 8
    )
    values[count // 3 : 2 * count // 3] += 20 * (seed % 2)  # Far from the rest, so that steps are skipped.
    valid, moving = random.random(count) > 0.01, random.random(count) > 0.05
    return np.tile(values[:, None], channels), valid, moving & valid


def run_naive_crossmatch(x, y, limits):
    """Eq. 9 and 10 on the whole matrix, with a matrix of starts; then each start's best local maximum."""
    costs = np.sqrt(((x[0][:, None] - y[0]) ** 2).mean(2))
    costs[~x[1]] = costs[:, ~y[1]] = np.inf
    costs, rewards = costs.tolist(), np.outer(x[2], y[2]).astype(float).tolist()
    scores, starts, end_cells = {}, {}, []
    for i in range(len(x[0])):
        for j in range(len(y[0])):
            steps = [((i - 1, j - 1), rewards[i][j]), ((i - 1, j), limits.warp), ((i, j - 1), limits.warp)]
            predecessor, reward = max(steps, key=lambda step: scores.get(step[0], 0) + step[1])
            score, start = scores.get(predecessor, 0) + reward - costs[i][j], starts.get(predecessor, (i, j))
            sides = i + 1 - start[0], j + 1 - start[1]
            trivial = limits.offset >= 0 and (j - i <= limits.offset or i >= start[1])
            if score > 0 and max(sides) <= limits.max_length and not trivial:
                scores[i, j], starts[i, j] = score, start
                if reward > costs[i][j] and score >= limits.min_score and min(sides) >= limits.min_length:
                    end_cells.append((i, j))
    best = {}
    for i, j in sorted(end_cells, key=lambda cell: -scores[cell]):
        sideways = max(scores.get((i + 1, j), 0), scores.get((i, j + 1), 0))
        if scores[i, j] > sideways and scores[i, j] >= scores.get((i + 1, j + 1), 0):
            best.setdefault(starts[i, j], [starts[i, j][0], i + 1, starts[i, j][1], j + 1, scores[i, j]])
    return list(best.values())


def run_tiled_crossmatch(x, y, limits, threads=1):
    with ExecutionContext(threads) as context:
        return find_matches(prepare_series(*x, 1.0), prepare_series(*y, 1.0), limits, np.asarray, context)


@given(
    seed=st.integers(0, 999),
    sizes=st.tuples(st.integers(1, 140), st.integers(1, 90)),
    channels=st.sampled_from([1, 4]),
    warp=st.sampled_from([0.0, -0.25, -1.0]),
    max_length=st.sampled_from([12.0, np.inf]),
    is_self_join=st.booleans(),
)
def test_crossmatch_equals_the_equations(seed, sizes, channels, warp, max_length, is_self_join):
    x = generate_series(seed, sizes[0], channels)
    y = x if is_self_join else generate_series(seed + 1, sizes[1], channels)
    limits = PathLimits(warp, 2.0, 4.0, max_length, 3.0 if is_self_join else -np.inf)
    expected = run_naive_crossmatch(x, y, limits)
    assert run_tiled_crossmatch(x, y, limits).tolist() == expected
    assert find_shape(prepare_series(*x, 1.0), prepare_series(*y, 1.0), limits).tolist() == expected


@pytest.mark.parametrize(("seed", "is_self_join", "tile"), [(1, True, 128), (2, True, 256), (3, False, 256)])
def test_paths_continue_across_tiles(monkeypatch, seed, is_self_join, tile):
    monkeypatch.setattr(tiling, "_MAX_TILE_SIZE", tile)
    x = generate_series(seed, 512)
    y = x if is_self_join else generate_series(seed + 2, 700)
    limits = PathLimits(-0.25, 4.0, 8.0, np.inf, 7.0 if is_self_join else -np.inf)
    expected = run_naive_crossmatch(x, y, limits)
    assert len(expected) > 20
    assert run_tiled_crossmatch(x, y, limits, threads=3).tolist() == expected


@given(st.integers(0, 999))
def test_dropping_repeats_equals_a_greedy_pass(seed):
    random = np.random.default_rng(seed)
    starts, lengths = random.integers(0, 100, (2, 60)), random.integers(1, 50, (2, 60))
    matches = np.column_stack(
        [starts[0], starts[0] + lengths[0], starts[1], starts[1] + lengths[1], -np.arange(60.0)]
    )
    kept = []
    for m in matches.tolist():
        if not any(
            all(2 * (min(m[s + 1], k[s + 1]) - max(m[s], k[s])) > m[s + 1] - m[s] for s in (0, 2))
            for k in kept
        ):
            kept.append(m)
    assert drop_repeated_matches(matches).tolist() == kept


def compute_naive_similarity(x, y, x_moving, y_moving, warp):
    scores = {(-1, -1): 0.0}
    for i in range(len(x)):
        for j in range(len(y)):
            sideways = max(scores.get((i - 1, j), -np.inf), scores.get((i, j - 1), -np.inf)) + warp
            diagonal = scores.get((i - 1, j - 1), -np.inf) + (x_moving[i] and y_moving[j])
            scores[i, j] = max(diagonal, sideways) - abs(x[i] - y[j])
    return max(0, scores[len(x) - 1, len(y) - 1]) / max(sum(x_moving), sum(y_moving), 1)


@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (4, 3)])
def test_similarities_equal_the_equation_from_end_to_end(channels, stride):
    values, _, moving = generate_series(2, 400, channels)
    random = np.random.default_rng(0)
    starts = random.integers(0, 380, 140)
    segments = np.column_stack([starts, starts + random.integers(1, 20, 140)])
    actual = compute_similarities(
        prepare_series(values, np.ones(400, bool), moving, 1.0), segments, stride, -0.25, ExecutionContext(1)
    )
    parts = [(values[a:b:stride, 0].tolist(), moving[a:b:stride].tolist()) for a, b in segments]
    expected = np.array(
        [[compute_naive_similarity(x, y, p, q, -0.25) for y, q in parts] for x, p in parts[:40]]
    )
    assert (expected > 0).mean() > 0.03
    np.testing.assert_allclose(actual[:40], expected, atol=1e-6)


def plant_shape(seed, shape, start, count):
    values = np.random.default_rng(seed).normal(0, 5, count)
    values[start : start + len(shape)] = shape
    return values


def generate_chirp(count):
    return 6 * np.sin(np.linspace(0, 3, count) ** 2)


def test_a_warped_stretch_is_found_in_the_callers_rows():
    first = [plant_shape(0, [], 0, 300), plant_shape(1, generate_chirp(200), 150, 500)]
    first[1][20:60] = np.nan
    matches = recurra.crossmatch(first, plant_shape(2, generate_chirp(240), 400, 640), min_length=120)
    assert len(matches) == 1
    assert np.abs(matches.intervals - [150, 350]).max() <= 3
    assert np.abs(matches.other_intervals - [400, 640]).max() <= 3
    assert matches.to_frame().loc[0, ["recording", "other_recording"]].tolist() == [1, 0]
    assert 0.5 < matches.similarities[0] < 1
    assert "1 pair" in repr(matches)


def test_within_one_periodic_series_the_sides_do_not_overlap():
    matches = recurra.crossmatch(np.sin(np.arange(900) / 10), min_length=40, max_matches=10)
    assert len(matches) == 10
    assert (matches.intervals[:, 1] <= matches.other_intervals[:, 0]).all()
    assert (np.diff(matches.scores) <= 0).all()


@pytest.mark.parametrize("values", [np.zeros(300), np.arange(10.0)])
def test_nothing_matches_in_flat_or_short_data(values):
    matches = recurra.crossmatch(values)
    assert matches.intervals.shape == (0, 2)
    assert matches.to_frame().empty
    assert "0 pairs" in repr(matches)


@pytest.mark.parametrize(
    "options",
    [{"tolerance": 0}, {"warp_cost": -0.5}, {"min_length": 50, "max_length": 40}, {"max_matches": 0}],
)
def test_bad_options(options):
    with pytest.raises(recurra.InputError, match=next(iter(options))):
        recurra.crossmatch(generate_chirp(100), **options)
