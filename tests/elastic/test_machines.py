"""Events, cycles and phases of machines, from discovery to `match` with a saved result."""

import json

import numpy as np
import pandas as pd
import pytest

import recurra


def generate_machine(rng, count=16, noise=0.01, levels=(1.0, 0.4, 0.8)):
    """Return events that hold each of `levels` for a random time, between rests, and their intervals."""
    parts, intervals = [np.zeros(100)], []
    for _ in range(count):
        event = np.repeat(levels, rng.integers(30, 90, len(levels))) * rng.uniform(0.95, 1.05)
        start = sum(map(len, parts))
        intervals.append((start, start + len(event)))
        parts += [event, np.zeros(rng.integers(60, 300))]
    values = np.convolve(np.concatenate(parts), np.ones(5) / 5, "same")
    return values + noise * rng.normal(size=len(values)), np.array(intervals)


@pytest.mark.parametrize("noise", [0.0, 0.02])
@pytest.mark.parametrize("levels", [(1.0,), (1.0, 0.4, 0.8)])
def test_events_are_found_from_rest_to_rest(noise, levels):
    for rng in map(np.random.default_rng, range(3)):
        values, expected = generate_machine(rng, noise=noise, levels=levels)
        [pattern] = recurra.discover(values)
        assert pattern.intervals == pytest.approx(expected, abs=15)


def test_a_square_wave_is_one_pattern():
    [pattern] = recurra.discover(np.arange(20_000) // 25 % 2)
    assert len(pattern) >= 398


def test_redundant_sensors_add_no_patterns():
    rng = np.random.default_rng(0)
    values, expected = generate_machine(rng, noise=0.0)
    sensors = values[:, None] * rng.uniform(0.5, 2, 8) + 0.02 * rng.normal(size=(len(values), 8))
    patterns = recurra.discover(sensors)
    assert recurra.score(patterns, [expected]).f1 == 1


def test_a_cycle_that_wears_stays_one_pattern():
    rng, wear = np.random.default_rng(0), np.linspace(1, 0.3, 60)
    cycles = [
        np.r_[np.linspace(0.2, 1, round(100 * each)), np.full(40, each - 1.2), np.zeros(12)] for each in wear
    ]
    values = np.concatenate(cycles)
    assert len(recurra.discover(values + 0.01 * rng.normal(size=len(values)))[0]) >= 57


def test_a_saved_event_is_matched_and_extended_in_a_new_log(tmp_path):
    rng = np.random.default_rng(0)
    recurra.discover(generate_machine(rng)[0]).save(tmp_path / "patterns.json")
    patterns, (values, expected) = recurra.load(tmp_path / "patterns.json"), generate_machine(rng, 5)
    assert recurra.score(recurra.match(values, patterns), [expected]).f1 == 1
    assert [len(pattern) for pattern in recurra.extend(patterns, values)] == [21]
    assert not len(recurra.match(generate_machine(rng, levels=(0.3, 1.0))[0], patterns[0]))


@pytest.mark.parametrize("outline", [None, [], {"lengths": [-1]}, {"lengths": [], "amplitudes": []}])
def test_an_edited_outline_falls_back_to_the_template(tmp_path, outline):
    values, path = generate_machine(np.random.default_rng(0))[0], tmp_path / "patterns.json"
    recurra.discover(values).save(path)
    content = json.loads(path.read_text(encoding="utf-8"))
    content["patterns"][0]["details"] = {"outline": outline, "phases": "none"}
    path.write_text(json.dumps(content), encoding="utf-8")
    [pattern] = recurra.load(path)
    assert pattern.phases == ()
    assert len(recurra.match(values, pattern)) > 0


def test_fragments_around_a_hold_are_the_phases_of_one_cycle(tmp_path):
    rng = np.random.default_rng(0)
    rise, fall = (np.linspace(*ends, 40) + 0.15 * rng.normal(size=40) for ends in ((0, 1), (1, 0)))
    parts = [
        part
        for _ in range(15)
        for part in (np.zeros(rng.integers(60, 200)), rise, np.ones(rng.integers(40, 160)), fall)
    ]
    edges, values = np.cumsum([0, *map(len, parts)]), np.concatenate([*parts, np.zeros(80)])
    times = pd.date_range("2026-01-01", periods=len(values), freq="1s")
    patterns = recurra.discover(pd.DataFrame({"x": values + 0.01 * rng.normal(size=len(values))}, times))
    patterns.save(tmp_path / "patterns.json")
    for [pattern] in (patterns, recurra.load(tmp_path / "patterns.json")):
        assert len(pattern) == 15
        for phase, starts in zip(pattern.phases, (edges[1::4], edges[3::4]), strict=True):
            assert phase.intervals.mean(1) == pytest.approx(starts + 20, abs=15)
            assert (phase.recordings == pattern.recordings).all()
            assert (
                abs(phase.times[:, 0] - times.values[phase.intervals[:, 0]]) < np.timedelta64(1, "s")
            ).all()


def test_departures_from_rest_recur_although_the_trips_do_not():
    rng, parts = np.random.default_rng(0), []
    for _ in range(60):
        speed, length = rng.uniform(40, 60), rng.integers(300, 900)
        trip = np.abs(speed + rng.normal(size=length).cumsum()) + 5
        parts += [np.zeros(rng.integers(20, 400)), trip[0] * np.sin(np.linspace(0, np.pi / 2, 30)), trip]
        parts.append(np.linspace(trip[-1], 0, 30))
    starts = np.cumsum([0, *map(len, parts)])[1::4]
    patterns = recurra.discover(np.concatenate(parts))
    assert max(np.mean(abs(each.intervals[:, :1] - starts).min(0) < 15) for each in patterns) > 0.85


@pytest.mark.parametrize(("kind", "channel_count"), [("skewed", 1), ("ringing", 3)])
def test_skewed_and_ringing_noise_has_no_patterns(kind, channel_count):
    cases = (recurra.generate(kind, length=4000, channels=channel_count, seed=seed) for seed in range(8))
    assert sum(bool(recurra.discover(case.values)) for case in cases) <= 1


@pytest.mark.parametrize("levels", [(0, 1, 3, 2), (0, 2, 1, 4, 3)])
def test_a_noise_free_cycle_of_many_set_points_is_found(levels):
    durations = np.random.default_rng(0).integers(25, 45, 25 * len(levels))
    assert len(recurra.discover(np.tile(levels, 25).repeat(durations).astype(float))[0]) >= 24


@pytest.mark.parametrize("count", [3, 4])
def test_a_few_clean_pulses_are_found(count):
    scores = []
    for rng in map(np.random.default_rng, range(6)):
        values, expected = generate_machine(rng, count, levels=(1.0,))
        scores.append(recurra.score(recurra.discover(values), [expected]).f1)
    assert np.mean(scores) > 0.8


def test_a_skipped_cycle_is_no_occurrence():
    cycles = np.tile(np.r_[np.ones(60), np.zeros(40)], (30, 1))
    cycles[[10, 20]] = 0
    values = cycles.ravel() + 0.01 * np.random.default_rng(0).normal(size=cycles.size)
    [pattern] = recurra.discover(values)
    assert len(pattern) >= 26
    assert all(np.ptp(values[start:stop]) > 0.5 for start, stop in pattern.intervals)


@pytest.mark.parametrize("half_period", [15, 25])
def test_a_square_wave_is_matched_in_its_own_data(half_period):
    values = np.arange(3000) // half_period % 2
    [pattern] = recurra.discover(values)
    assert len(recurra.match(values, pattern)) >= len(pattern) - 1 >= 1500 // half_period - 3


def test_a_ramp_and_a_counter_have_no_patterns():
    assert not recurra.discover(np.arange(1000.0))
    for rng in map(np.random.default_rng, range(6)):
        assert not recurra.discover(rng.poisson(2, 2000).cumsum())
