"""The autoencoder as users call it."""

import csv
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import recurra
from recurra.cli import main
from recurra.kernels.pattern_overlap import count_shared_samples
from recurra.report.autoencoder_figures import build_filter_spec
from recurra.report.theme import to_plotly

torch = pytest.importorskip("torch")

LENGTH_LIMITS = {"min_length": 60, "max_length": 160}
FAST_OPTIONS = {"filters": 6, "epochs": 25, **LENGTH_LIMITS}


def generate_planted_series(seed, count=24):
    """Two stretched shapes in turn, with noise between them; and the intervals of each."""
    rng, shapes = np.random.default_rng(seed), ([0, 3, 1, 4, -1, 2], [-1, -4, 0, -3, -2, -4, 1])
    parts, truth, stop = [], ([], []), 0
    for index in rng.permutation(count):
        shape, gap_length, length = shapes[index % 2], rng.integers(30, 90), rng.integers(90, 115)
        parts.append(np.interp(np.linspace(0, 3, gap_length), range(4), rng.uniform(-4, 4, 4)))
        parts.append(np.interp(np.linspace(0, len(shape) - 1, length), range(len(shape)), shape))
        stop += gap_length + length
        truth[index % 2].append([stop - length, stop])
    return np.concatenate(parts) + rng.normal(0, 0.05, stop), [np.array(item) for item in truth]


VALUES, TRUTH = generate_planted_series(0)


def run_autoencoder(data=VALUES, **options):
    return recurra.discover(data, "autoencoder", **options)


def compute_min_overlap(patterns, truth=TRUTH):
    found = [pattern.intervals for pattern in patterns]
    shared = count_shared_samples(truth, found)
    sizes = [np.array([np.diff(item).sum() for item in side]) for side in (truth, found)]
    return (shared / (sizes[0][:, None] + sizes[1] - shared)).max(1).min()


def list_intervals(patterns):
    return [pattern.intervals.tolist() for pattern in patterns]


@pytest.fixture(scope="module")
def trained_result():
    return run_autoencoder(**LENGTH_LIMITS)


@pytest.fixture(scope="module")
def fast_result():
    return run_autoencoder(**FAST_OPTIONS)


def test_the_best_two_patterns_are_the_planted_ones(trained_result):
    assert compute_min_overlap(trained_result[:2]) > 0.8
    for pattern in trained_result:
        lengths = np.diff(pattern.intervals)
        assert 60 <= lengths.min() <= lengths.max() <= 160
        assert (pattern.intervals[1:, 0] >= pattern.intervals[:-1, 1]).all()


def test_training_lowers_the_cost_and_finds_more_than_its_random_start():
    patterns, start = (
        run_autoencoder(filters=4, refit=False, epochs=count, **LENGTH_LIMITS) for count in (150, 0)
    )
    assert patterns.model.losses[0][-1] < patterns.model.losses[0][0]
    assert compute_min_overlap(patterns) > compute_min_overlap(start)


def test_lengths_come_from_the_data():
    assert compute_min_overlap(run_autoencoder(epochs=25)) > 0.7


def test_a_seed_fixes_the_result_whatever_the_threads_and_leaves_torch_alone(fast_result):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda count: run_autoencoder(threads=count, **FAST_OPTIONS), (1, 3)))
    with torch.inference_mode():
        results.append(run_autoencoder(**FAST_OPTIONS))
    assert {item.model.to_json() for item in results} == {fast_result.model.to_json()}
    assert run_autoencoder(seed=1, **FAST_OPTIONS).model.losses != fast_result.model.losses
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("change", [lambda x: x + 1e6, lambda x: x * 1e-6, lambda x: x * 1e12])
def test_units_do_not_matter(fast_result, change):
    assert list_intervals(run_autoencoder(change(VALUES), **FAST_OPTIONS)) == list_intervals(fast_result)


@pytest.mark.parametrize(
    "option",
    [
        {"bins": 11},
        {"filters": 5},
        {"length_step": 50},
        {"document_size": 1000},
        {"batch_size": 2},
        {"epochs": 20},
        {"learning_rate": 0.02},
        {"dropout": 0},
        {"l1": 0.1},
        {"entropy": 0},
        {"total_variation": 0.01},
        {"latent_limit": 0.75},
        {"nonnegative": False},
        {"joint": False},
        {"decimation": 3},
        {"detrend": True},
        {"stretch": 1},
        {"peaks": "latent"},
        {"refit": False},
    ],
    ids=str,
)
def test_every_option_takes_effect(fast_result, option):
    other = run_autoencoder(**FAST_OPTIONS | option)
    assert len(other)
    assert [pattern.score for pattern in other] != [pattern.score for pattern in fast_result]


def test_lengths_share_a_network_unless_they_are_far_apart_or_told_not_to():
    def list_filter_lengths(**options):
        settings = run_autoencoder(filters=2, epochs=0, **options).settings
        return [network["filter_lengths"] for network in settings["networks"]]

    assert list_filter_lengths(min_length=48, max_length=96, length_step=24) == [[48, 72, 96]]
    assert list_filter_lengths(min_length=48, max_length=96, length_step=24, joint=False) == [
        [48],
        [72],
        [96],
    ]
    assert len(list_filter_lengths(min_length=8, max_length=800)) == 2


def test_one_length_is_kept_exactly():
    patterns = run_autoencoder(**FAST_OPTIONS | {"min_length": 101, "max_length": 101})
    assert {int(length) for pattern in patterns for length in np.diff(pattern.intervals)[:, 0]} == {101}


def test_several_channels_one_of_them_noise():
    noise = np.random.default_rng(0).normal(size=len(VALUES))
    assert (
        compute_min_overlap(run_autoencoder(np.column_stack([noise, VALUES, VALUES**2]), **FAST_OPTIONS)[:2])
        > 0.7
    )


def test_a_wandering_baseline_is_subtracted():
    beats = np.tile(np.interp(np.arange(100), [0, 20, 25, 30, 60, 70, 80], [0, 0, 5, 0, 0, 1, 0]), 40)
    patterns = run_autoencoder(beats + 2 * np.sin(np.arange(4000) / 230), **FAST_OPTIONS)
    assert patterns.settings["detrended"] == ["0"]
    assert len(patterns[0]) >= 35


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_burst_does_not_grow_into_adjacent_idle_samples(noise):
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 120)
    values, starts = rng.normal(0, noise, 4000), np.array([100, 700, 1500, 2000, 2900, 3600])
    for start in starts:
        values[start : start + 120] = np.sin(6 * phase) + np.sin(17 * phase**2) + rng.normal(0, 0.02, 120)
    assert compute_min_overlap(run_autoencoder(values, epochs=50)[:1], [starts[:, None] + [0, 120]]) > 0.7


def test_nothing_crosses_a_gap_or_the_end_of_a_recording():
    gapped, (start, _) = VALUES.copy(), TRUTH[0][3]
    gapped[start + 30 : start + 60] = np.nan
    recordings = [gapped[:2000], VALUES[:5], VALUES[2000:]]
    patterns = run_autoencoder(recordings, **FAST_OPTIONS)
    assert set(patterns[0].recordings) == {0, 2}
    for pattern in patterns:
        for recording, (low, high) in zip(pattern.recordings, pattern.intervals, strict=True):
            assert np.isfinite(recordings[recording][low:high]).sum() == high - low >= 60


def test_a_spike_and_an_idle_stretch_do_not_change_the_patterns():
    values = np.concatenate([VALUES, np.zeros(4000)])
    values[5] = 1e9
    patterns = run_autoencoder(values, **FAST_OPTIONS | {"filters": 16})
    assert compute_min_overlap(patterns[:2]) > 0.7
    assert all(pattern.intervals[:, 0].max() < len(VALUES) for pattern in patterns)


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (np.ones(500), "Nothing recurs"),
        (np.arange(5.0), "too short"),
        (np.random.default_rng(0).normal(size=3000), "Nothing recurs"),
    ],
)
def test_flat_short_and_noisy_data_give_nothing(values, note):
    patterns = run_autoencoder(values, epochs=25)
    assert not len(patterns)
    assert note in patterns.notes[-1]


@pytest.mark.parametrize("size", [16, 17])
def test_barely_enough_data_gives_an_empty_result_with_a_note(size):
    patterns = run_autoencoder(np.sin(np.arange(size)), epochs=3)
    assert (len(patterns), patterns.notes[-1]) == (0, "Nothing recurs.")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [40, 130])
def test_a_short_periodic_series_gives_occurrences_within_its_bounds(size, seed):
    patterns = run_autoencoder(np.sin(np.arange(size)), epochs=25, seed=seed)
    assert len(patterns) > 0
    for pattern in patterns:
        assert 0 <= pattern.intervals.min() < pattern.intervals.max() <= size


def test_progress_shows_the_loss(monkeypatch, capsys):
    monkeypatch.setattr("recurra.runtime.progress._INITIAL_DELAY_SECONDS", 0)
    run_autoencoder(progress=True, **FAST_OPTIONS)
    assert "Training" in (stderr := capsys.readouterr().err)
    assert "loss 0." in stderr


@pytest.mark.parametrize(
    "option",
    [
        {"bins": 1},
        {"bins": 1000},
        {"dropout": 1},
        {"epochs": -1},
        {"entropy": float("nan")},
        {"joint": "no"},
        {"peaks": "all"},
        {"device": "abacus"},
        {"document_size": 100},
        {"decimation": 50},
        {"filters": 10**6},
        {"batch_size": 10**6},
        {"model": 3},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(recurra.InputError, match=next(iter(option))):
        run_autoencoder(**LENGTH_LIMITS | option)


def test_without_torch_training_says_what_to_install_and_a_model_still_applies(trained_result, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(recurra.InputError, match=r"recurra\[torch\]"):
        run_autoencoder(**FAST_OPTIONS)
    assert len(run_autoencoder(model=trained_result.model))


def test_a_saved_model_gives_the_same_patterns_and_finds_them_in_new_data(trained_result, tmp_path):
    trained_result.model.save(path := tmp_path / "model.json")
    assert list_intervals(run_autoencoder(model=path)) == list_intervals(trained_result)
    values, truth = generate_planted_series(1)
    applied = run_autoencoder(values, model=recurra.load(path))
    assert compute_min_overlap(applied[:2], truth) > 0.8
    assert {pattern.details["filter"] for pattern in applied[:2]} == {1, 2}
    assert not len(run_autoencoder(np.random.default_rng(0).normal(size=3000), model=path))
    assert not len(run_autoencoder(np.arange(3.0), model=path))
    with pytest.raises(recurra.InputError, match="epochs is for training"):
        run_autoencoder(model=path, epochs=3)


def test_a_model_finds_its_channel_at_another_rate():
    def build_frame(values, step):
        return pd.DataFrame({"load": values}, pd.date_range("2024-01-01", periods=len(values), freq=step))

    model = run_autoencoder(build_frame(VALUES, "1s"), **FAST_OPTIONS).model
    faster = build_frame(np.repeat(VALUES, 2), "500ms").assign(
        other=lambda rows: np.cos(np.arange(len(rows)))
    )
    assert (
        compute_min_overlap(
            run_autoencoder(faster[["other", "load"]], model=model), [2 * item for item in TRUTH]
        )
        > 0.7
    )
    assert compute_min_overlap(run_autoencoder(VALUES, model=model)) > 0.7
    with pytest.raises(recurra.InputError, match="load"):
        run_autoencoder(faster[["other"]], model=model)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda saved: saved.update(version=2), "version 2"),
        (lambda saved: saved.update(bins=40), "wrong shape"),
        (lambda saved: saved["edges"][0].append(1e9), "edges"),
        (lambda saved: saved["filters"][0]["decoder"][0].pop(), "wrong shape"),
    ],
)
def test_a_corrupt_model_is_rejected(fast_result, tmp_path, corrupt, message):
    corrupt(saved := json.loads(fast_result.model.to_json()))
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(recurra.InputError, match=message):
        run_autoencoder(model=tmp_path / "model.json")


def test_the_figure_shows_the_filters_and_the_latent_peaks(trained_result, tmp_path):
    trained_result.save(tmp_path / "patterns.json")
    traces = to_plotly(build_filter_spec(recurra.load(tmp_path / "patterns.json")[0])).data
    assert [trace.type for trace in traces] == ["heatmap"] * 4 + ["bar", "heatmap"]
    assert np.shape(traces[1].z) == trained_result.model.filters[0].decoder.T.shape
    assert len(traces[4].x)


def test_the_command_saves_a_model_and_applies_it(tmp_path):
    pd.DataFrame({"load": VALUES}).to_csv(tmp_path / "log.csv", index=False)
    command = ["discover", str(tmp_path / "log.csv"), "--method", "autoencoder"]
    assert main([*command, "--option", "epochs=25", "--out", str(tmp_path / "a")]) == 0
    assert main([*command, "--option", f"model={tmp_path}/a/model.json", "--out", str(tmp_path / "b")]) == 0
    first, second = ((tmp_path / name / "occurrences.csv").read_text().splitlines() for name in "ab")
    assert len(first) > 20
    assert list(csv.reader(first)) == list(csv.reader(second))
    assert "Latent peaks" in (tmp_path / "b" / "report.html").read_text()
