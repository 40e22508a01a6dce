import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra

pytestmark = pytest.mark.parametrize("method", ["enumeration", "sequitur"])

BUMP = np.interp(np.arange(120), [0, 30, 60, 90, 119], [0, 10, 3, 8, 0])
STARTS = np.array([0, 700, 1100, 2500, 3100, 4880])
LENGTHS = {"min_length": 60, "max_length": 200}


def generate_bumps(noise=0.01):
    values = np.random.default_rng(0).normal(0, noise, 5000)
    for start in STARTS:
        values[start : start + len(BUMP)] += BUMP
    return values


def compute_f1(pattern, starts=STARTS):
    return recurra.score([pattern.intervals], [starts[:, None] + [0, len(BUMP)]]).f1


def list_intervals(patterns):
    return [pattern.intervals.tolist() for pattern in patterns]


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("lengths", [LENGTHS, {}, {"min_length": 60}, {"max_length": 200}])
def test_events_between_rests_are_found_without_the_rests(method, noise, lengths):
    assert compute_f1(recurra.discover(generate_bumps(noise), method, **lengths)[0]) == 1


def test_the_papers_series_gives_a_short_list_that_overlaps_the_truth(method):
    generated = recurra.generate(seed=31)
    patterns = recurra.discover(generated.values, method, min_length=80, max_length=750)
    assert recurra.score(patterns, generated).overlap > {"enumeration": 0.45, "sequitur": 0.3}[method]
    assert len(patterns) <= 50
    assert [pattern.score for pattern in patterns] == sorted((p.score for p in patterns), reverse=True)
    for pattern in patterns:
        assert (np.diff(pattern.intervals.ravel()) >= 0).all()
        assert 80 <= np.diff(pattern.intervals).min() <= np.diff(pattern.intervals).max() <= 750
    fewer = recurra.discover(generated.values, method, min_length=80, max_length=750, max_patterns=3)
    assert list_intervals(fewer) == list_intervals(patterns[:3])


def test_reduction_helps_with_stretched_patterns(method):
    generated = recurra.generate(seed=32, length=20_000)
    reduced, plain = (
        recurra.score(
            recurra.discover(generated.values, method, min_length=80, reduction=reduction), generated
        ).overlap
        for reduction in (True, False)
    )
    assert reduced > plain


@pytest.mark.parametrize("reduction", [True, False])
@pytest.mark.parametrize("shape", [np.sin, lambda phase: np.sin(phase) > 0])
def test_a_cycle_is_reported_one_period_at_a_time(method, shape, reduction):
    values = np.tile(shape(np.linspace(0.01, 2 * np.pi + 0.01, 50, endpoint=False)), 100)
    best = recurra.discover(values, method, min_length=30, reduction=reduction)[0]
    assert len(best) >= 97
    assert np.median(np.diff(best.intervals)) == pytest.approx(50, abs=12)


@pytest.mark.parametrize("period", [2, 3, 6, 7])
def test_smoothing_does_not_erase_a_short_period_cycle(method, period):
    best = recurra.discover(np.arange(3000) % period, method)[0]
    assert np.diff(best.intervals).sum() > 2700


def test_unevenly_stretched_occurrences_are_aligned(method):
    knots = [[0, 30, 60, 90, 119], [0, 45, 75, 100, 119], [0, 18, 45, 75, 119]] * 2
    events = [np.interp(np.arange(120), row, [0, 10, 3, 8, 0]) for row in knots]
    values = np.concatenate([np.pad(event, 300) for event in events])
    assert recurra.discover(values, method, min_length=40, max_length=200)[0].fit.min() > 0.9


def test_one_exact_length_can_be_asked_for(method):
    best = recurra.discover(generate_bumps(), method, min_length=120, max_length=120)[0]
    assert np.diff(best.intervals).ravel().tolist() == [120] * len(STARTS)


def test_copies_longer_than_the_limit_are_cut_to_it(method):
    walk = recurra.generate("walk", length=1000).values[:, 0]
    patterns = recurra.discover(np.concatenate([walk, walk]), method, min_length=100, max_length=300)
    assert max(np.diff(pattern.intervals).max() for pattern in patterns) <= 300
    assert any(
        np.diff(p.intervals[:, 1]).tolist() == [1000] and np.diff(p.intervals).min() > 200 for p in patterns
    )


@pytest.mark.parametrize("values", [np.ones(500), np.arange(500), [1.0, 2.0], [1, 5, 2, 7, 3]])
@pytest.mark.parametrize("options", [{}, {"reduction": False, "smoothing": 1, "hysteresis": 0}])
def test_flat_rising_and_tiny_series_give_nothing(method, values, options):
    patterns = recurra.discover(values, method, **options)
    assert len(patterns) == 0
    assert patterns.notes


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e-6, 0), (1e12, 0)])
def test_units_do_not_matter(method, scale, offset):
    expected = list_intervals(recurra.discover(generate_bumps(), method))
    assert list_intervals(recurra.discover(generate_bumps() * scale + offset, method)) == expected


def test_a_spike_and_a_long_rest_leave_the_pattern(method):
    values = np.concatenate([generate_bumps(), np.random.default_rng(1).normal(0, 0.01, 20_000)])
    values[2000] = 1e9
    assert compute_f1(recurra.discover(values, method, **LENGTHS)[0]) == 1


def test_nothing_crosses_a_gap(method):
    values = generate_bumps()
    values[1140:1180] = np.nan
    patterns = recurra.discover(values, method, **LENGTHS)
    assert compute_f1(patterns[0], np.delete(STARTS, 2)) == 1
    assert all(stop <= 1140 or start >= 1180 for pattern in patterns for start, stop in pattern.intervals)


def test_occurrences_stay_in_their_recordings(method):
    patterns = recurra.discover(np.split(generate_bumps(), [2560, 2563]), method, **LENGTHS)
    assert patterns[0].recordings.tolist() == [0, 0, 0, 2, 2]
    assert np.abs(patterns[0].intervals[:, 0] - [0, 700, 1100, 3100 - 2563, 4880 - 2563]).max() < 40


@given(st.integers(0, 2**32), st.integers(4, 30), st.integers(0, 60), st.booleans(), st.booleans())
def check_occurrence_limits(method, pattern_counts, seed, min_length, span, reduction, prune):
    rng = np.random.default_rng(seed)
    cycle = np.repeat(rng.integers(0, 4, size := rng.integers(2, 20)), rng.integers(1, 15, size))
    recordings = [np.resize(cycle, rows) + (rng.random(rows) < 0.02) for rows in rng.integers(2, 250, 3)]
    lengths = {"min_length": min_length, "max_length": min_length + span}
    patterns = recurra.discover(
        recordings, method, reduction=reduction, prune=prune, max_patterns=20, **lengths
    )
    pattern_counts.append(len(patterns))
    for pattern in patterns:
        assert len(pattern) > 1
        assert (
            min_length
            <= np.diff(pattern.intervals).min()
            <= np.diff(pattern.intervals).max()
            <= min_length + span
        )
        assert (np.diff(pattern.maps) >= 0).all()
        assert (np.diff((pattern.intervals + 1000 * pattern.recordings[:, None]).ravel()) >= 0).all()


def test_occurrences_keep_to_the_limits_on_any_input(method):
    pattern_counts = []
    check_occurrence_limits(method, pattern_counts)
    # Some inputs rightly have no pattern, but the limits are checked only on those that have one.
    assert np.count_nonzero(pattern_counts) >= len(pattern_counts) / 4


def test_all_channels_must_agree(method):
    second = generate_bumps()
    second[2500:3300] *= -1
    patterns = recurra.discover(np.column_stack([generate_bumps(), second]), method, **LENGTHS)
    midpoints = patterns[0].intervals.mean(1)
    assert midpoints - STARTS[[0, 1, 2, 5]] == pytest.approx([60] * 4, abs=40)


@pytest.mark.parametrize(
    "options",
    [{"bins": 1}, {"bins": 10**6}, {"reduction": "no"}, {"smoothing": 0}, {"hysteresis": -1}, {"prune": 2}],
)
def test_bad_options_are_named(method, options):
    with pytest.raises(recurra.InputError, match=next(iter(options))):
        recurra.discover(generate_bumps(), method, **options)
