"""Single decisions of the default method: rest, segmentation, selection, the null model and phases."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import recurra
from recurra.io.conversion import as_series
from recurra.methods.elastic.activity import group_channels
from recurra.methods.elastic.cycles import close_periodic_gaps, cut_cycles
from recurra.methods.elastic.finishing import is_narrowband
from recurra.methods.elastic.matching import Matches, resolve_conflicts
from recurra.methods.elastic.null_model import compute_outline_evidence
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outline_search import SearchSpace
from recurra.methods.elastic.periodicity import has_fixed_period, split_periods
from recurra.methods.elastic.phases import find_phases
from recurra.methods.elastic.preprocessing import prepare_signal
from recurra.methods.elastic.segmentation import close_gaps, find_excursions
from recurra.methods.elastic.selection import select_proposals
from recurra.methods.elastic.surrogates import generate_surrogate

CHANNEL = np.array([0])
STARTS = 100 + np.cumsum([0, 300, 340, 280, 390, 310, 360, 290])


def build_space(values):
    return SearchSpace(prepare_signal(as_series(values)), normalize=True)


def build_intervals(starts, length):
    return np.column_stack([starts, np.add(starts, length)]).astype(float)


def generate_pulses():
    """Return pulses of 200 samples at `STARTS`, which hold longer than the rests between them."""
    values = 0.01 * np.random.default_rng(0).normal(size=2700)
    for start in STARTS:
        values[start : start + 200] += 1
    return values


def test_dwell_times_are_no_polling_interval():
    assert build_space(np.arange(2000) // 25 % 2).signal.get_min_bin_width() == 1
    assert build_space(np.random.default_rng(0).normal(size=200).repeat(10)).signal.get_min_bin_width() == 10


def test_the_lower_of_two_common_levels_is_rest():
    [activity] = build_space(generate_pulses()).activities
    assert (activity.sum_weights(build_intervals(STARTS, 200)) > 80).all()
    assert (activity.sum_weights(build_intervals(STARTS + 210, 60)) < 1).all()


def test_only_channels_that_move_together_form_a_group():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 5000)).cumsum(1)
    signal = build_space(np.column_stack([first, second, 0.1 * rng.normal(size=5000) - 3 * first])).signal
    assert [channels.tolist() for channels in group_channels(signal)] == [[0, 2], [1]]


def test_an_excursion_must_clear_the_threshold():
    assert find_excursions(np.array([0, 1.1, 0, 1.1, 2, 1.1, 0]), 1.0).tolist() == [[3, 6]]


def test_gaps_are_closed_up_to_the_break_in_their_lengths():
    halves = build_intervals(np.sort(np.r_[STARTS, STARTS + 52]), 50).astype(int)
    assert build_intervals(STARTS, 102).tolist() in [each.tolist() for each in close_gaps(halves)]


@pytest.mark.parametrize("offset", [10, 100, 190])
def test_a_cycle_is_cut_at_rest_wherever_its_anchor_lies(offset):
    space = build_space(generate_pulses())
    cycles = cut_cycles(space.signal, space.activities[0], STARTS + float(offset))
    assert recurra.score([cycles.round().astype(int)], [build_intervals(STARTS, 200).astype(int)]).f1 > 0.9


def test_only_short_rests_of_a_fixed_period_belong_to_the_cycle():
    runs, starts = np.array([[0, 10_000]]), np.arange(0, 1000, 100)
    assert np.diff(close_periodic_gaps(build_intervals(starts, 70), runs)).ravel().tolist() == [100] * 10
    assert np.diff(close_periodic_gaps(build_intervals(starts, 20), runs)).ravel().tolist() == [20] * 10
    assert not has_fixed_period(build_intervals(STARTS, 200))


def test_only_a_periodic_template_is_split():
    maps, template = (
        build_intervals([0, 600], 300),
        np.sin(np.linspace(0, 6 * np.pi, 96, endpoint=False))[None],
    )
    assert split_periods(maps, template) == pytest.approx(maps[:, :1] + [0, 100, 200, 300], abs=3)
    assert split_periods(maps, template[:, :32]) is None


def test_an_event_gains_more_than_the_same_samples_cut_in_mid_event():
    objective = Objective(build_space(generate_pulses()))
    events = objective.create_proposal("events", build_intervals(STARTS, 200), CHANNEL)
    shifted = objective.create_proposal("events", np.column_stack([STARTS[:-1], STARTS[1:]]) + 100.0, CHANNEL)
    assert events.outline_gains.mean() > 1.5 * shifted.outline_gains.mean()


def build_proposal(starts, length, gain, source="events"):
    gains = np.full(len(starts), float(gain))
    return Proposal(
        source,
        build_intervals(starts, length),
        CHANNEL,
        0 * gains,
        gains,
        0.0,
        np.zeros(len(starts) - 1),
        is_finished=True,
    )


def test_a_shape_inherits_only_from_fragments_that_need_it():
    space, intervals = build_space(generate_pulses()), build_intervals(STARTS[:4], 200)
    objective = Objective(space, [build_proposal(STARTS + 50, 40, 30)])
    assert objective.inherit_fragments(build_proposal(STARTS[:4], 200, 0)).detail_gains == pytest.approx(
        [30] * 4
    )
    candidate = space.scorer.build_candidate(intervals, CHANNEL, 24, prune=False)
    shape = replace(build_proposal(STARTS[:4], 200, 0, "shape"), model=candidate)
    assert not objective.inherit_fragments(shape).detail_gains.any()


def select_indices(*proposals):
    selected = select_proposals(proposals, Objective(build_space(generate_pulses())), lambda _: [])
    keys = [(each.maps.tolist(), each.detail_gains[0]) for each in proposals]
    return sorted(keys.index((each.maps.tolist(), each.detail_gains[0])) for each, _ in selected)


def test_a_second_pattern_on_the_same_intervals_saves_nothing(caplog):
    with caplog.at_level(logging.DEBUG, "recurra.methods.elastic"):
        assert select_indices(build_proposal(STARTS, 200, 90), build_proposal(STARTS, 200, 100)) == [1]
    assert "Rejected events of 8 x 200 samples from 100: it saves nothing" in caplog.text


def test_a_merged_pattern_is_dropped_only_for_clearly_better_halves():
    for gain, expected in ((103, [0]), (130, [1, 2])):
        halves = (build_proposal(STARTS[offset::2], 200, gain) for offset in (0, 1))
        assert select_indices(build_proposal(STARTS, 200, 100), *halves) == expected


def test_a_fragment_does_not_count_beside_its_whole():
    assert select_indices(build_proposal(STARTS, 200, 100), build_proposal(STARTS + 50, 30, 90)) == [0]


def test_a_surrogate_keeps_the_spectrum_the_distribution_and_the_cross_correlation():
    noise = gaussian_filter1d(np.random.default_rng(0).normal(size=(2, 20_000)), 5)
    values = np.exp(np.array([noise[0], noise.mean(0)]) / noise.std())
    surrogate = generate_surrogate(values)
    assert np.quantile(surrogate, [0.1, 0.5, 0.9], 1) == pytest.approx(
        np.quantile(values, [0.1, 0.5, 0.9], 1), rel=0.05
    )
    assert np.diff(surrogate).std(1) == pytest.approx(np.diff(values).std(1), rel=0.15)
    assert np.corrcoef(surrogate)[0, 1] == pytest.approx(np.corrcoef(values)[0, 1], abs=0.2)
    assert abs(np.corrcoef(surrogate[0], values[0])[0, 1]) < 0.1


def test_evidence_grows_with_the_count_and_falls_without_a_common_level():
    def compute_evidence(count, null_distance, level_spread=0.0):
        return compute_outline_evidence(np.full(count, 0.03), np.full(count, null_distance), level_spread)

    assert compute_evidence(30, 0.03) < 0 < compute_evidence(3, 0.06) < compute_evidence(30, 0.06)
    assert compute_evidence(30, 0.06, level_spread=1.0) < 0


def test_a_bump_and_an_oscillation_are_narrowband_and_a_walk_is_not():
    assert is_narrowband(np.hanning(64)[None])
    assert is_narrowband(np.sin(np.arange(128) / 2)[None])
    assert not is_narrowband(np.random.default_rng(0).normal(size=(1, 64)).cumsum(1))


def test_phases_are_the_fragments_at_a_fixed_position():
    elsewhere, second, first = (build_intervals(STARTS + offset, 40) for offset in (220, 120, 20))
    assert find_phases(build_intervals(STARTS, 200), [elsewhere, second, first, first + 5]) == [
        [0.1, 0.3],
        [0.6, 0.8],
    ]


def test_a_match_is_displaced_by_a_better_one_and_by_its_whole():
    found = [
        Matches(build_intervals([0, 1000], 100), np.array([50.0, 10.0])),
        Matches(build_intervals([1005], 100), np.array([20.0])),
        Matches(build_intervals([10, 500], 30), np.array([90.0, 90.0])),
        Matches(build_intervals([0], 100), np.array([1.0])),
    ]
    kept = resolve_conflicts(found, [{0}, {0}, {0}, {1}])
    assert [rows.tolist() for rows in kept] == [[True, False], [True], [False, True], [True]]
