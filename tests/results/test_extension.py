"""`extend` counts the same rows once, and keeps the catalogue's settings."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recurra
from recurra import discovery
from recurra.cli import main
from recurra.methods.registry import METHODS, complete_options

VERSION_1 = Path(__file__).with_name("version-1")


def make_shape(seed, length):
    walk = np.random.default_rng(seed).normal(size=length).cumsum()
    return walk - np.linspace(walk[0], walk[-1], length)


SHAPES = {"a": make_shape(0, 150), "b": make_shape(1, 150), "L": make_shape(2, 260), "s": make_shape(3, 90)}


def make_log(events, seed):
    """Noise with the shape of each event at row 100, 500, and so on."""
    values = 0.2 * np.random.default_rng(seed).normal(size=400 * len(events))
    for index, name in enumerate(events):
        values[100 + 400 * index :][: len(SHAPES[name])] += SHAPES[name]
    return values


def make_frame(values):
    return pd.DataFrame({"speed": values}, pd.date_range("2025-03-01", periods=len(values), freq="s"))


def get_totals(patterns):
    return [len(pattern) for pattern in patterns], patterns.extent


def save_and_load(patterns, path, *, without=()):
    patterns.save(path)
    document = json.loads(path.read_text())
    path.write_text(json.dumps({key: value for key, value in document.items() if key not in without}))
    return recurra.load(path)


VALUES = make_log("a" * 12, 0)
FRAME = make_frame(VALUES)
REMOVED_KEYS = {"current": (), "0.2.0": ("fingerprints", "inferred_settings")}


@pytest.fixture(scope="module", params=["array", "frame"])
def data(request):
    return VALUES if request.param == "array" else FRAME


@pytest.fixture(scope="module", params=REMOVED_KEYS.values(), ids=list(REMOVED_KEYS))
def catalogue(request, data, tmp_path_factory):
    patterns = recurra.discover(data[:2400])
    assert get_totals(patterns) == ([6], 2400)
    return save_and_load(patterns, tmp_path_factory.mktemp("saved") / "patterns.json", without=request.param)


def test_the_same_data_counts_once(catalogue, data):
    extended = recurra.extend(catalogue, data[:2400].copy())
    assert (get_totals(extended), extended.searched) == (([6], 2400), (0,))
    assert "Skipped data that was searched before: recording 1 (searched as 0)." in extended.notes


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values.astype(np.float32),
        lambda values: np.nextafter(values, np.inf),
        lambda values: np.array([float(f"{value:.15g}") for value in values]),
    ],
    ids=["float32", "inexact parser", "spreadsheet"],
)
def test_a_copy_with_other_last_digits_counts_once(convert):
    patterns = recurra.discover(VALUES[:2400])
    assert get_totals(recurra.extend(patterns, convert(VALUES[:2400]))) == ([6], 2400)
    assert get_totals(recurra.extend(patterns, convert(VALUES))) == ([12], 4800)


@pytest.mark.parametrize("offset", [1e6, 1e8, 1e9, 1e11])
def test_a_large_offset_does_not_hide_whether_data_is_new(offset):
    patterns = recurra.discover(VALUES[:2400] + offset)
    assert get_totals(recurra.extend(patterns, VALUES[:2400] + offset)) == get_totals(patterns)
    assert recurra.extend(patterns, make_log("a" * 6, 1) + offset).extent == 4800


def test_a_saved_shape_gains_occurrences_and_patterns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("old.npy", VALUES[:2400])
    np.save("new.npy", make_log("babbab", 1))
    assert main(["match", "old.npy", "--start", "100", "--stop", "250", "--out", "cut"]) == 0
    assert main(["match", "new.npy", "--patterns", "cut/shape.json", "--extend", "--out", "more"]) == 0
    assert get_totals(recurra.load("more/patterns.json")) == ([8, 4], 4800)


def test_a_grown_log_adds_only_its_new_rows(catalogue, data):
    extended = recurra.extend(catalogue, data)
    assert get_totals(extended) == ([12], 4800)
    assert get_totals(recurra.extend(extended, data)) == ([12], 4800)


def test_other_data_on_the_same_schedule_and_dates_counts(catalogue, data):
    other = make_log("a" * 6, 1)
    extended = recurra.extend(catalogue, other if data is VALUES else make_frame(other))
    assert (get_totals(extended), extended.notes) == (([12], 4800), ())


@pytest.mark.parametrize("removed_keys", REMOVED_KEYS.values(), ids=REMOVED_KEYS)
@pytest.mark.parametrize(("start", "stop"), [(1200, 4800), (450, 700), (2000, 4800)])
def test_overlapping_dates_count_once(removed_keys, start, stop, tmp_path):
    catalogue = save_and_load(
        recurra.discover(FRAME[:2400]), tmp_path / "patterns.json", without=removed_keys
    )
    counts, extent = get_totals(recurra.extend(catalogue, FRAME[start:stop]))
    assert counts == [max(stop // 400, 6)]
    # Without fingerprints, the rows after the last occurrence may count again.
    assert extent == pytest.approx(max(stop, 2400), abs=160 if removed_keys else 0)


@pytest.mark.parametrize(("start", "stop"), [(0, 2000), (1603, 4800), (37, 4800), (1650, 3150)])
def test_overlapping_rows_without_times_count_once(start, stop, tmp_path):
    catalogue = save_and_load(recurra.discover(VALUES[800:3600]), tmp_path / "patterns.json")
    extended = recurra.extend(catalogue, VALUES[start:stop])
    first, last = min(start, 800), max(stop, 3600)
    assert get_totals(extended) == ([sum(first <= row < last for row in range(100, 4800, 400))], last - first)


def test_an_exactly_periodic_log_at_another_phase_is_new_data():
    values = np.tile(VALUES[:400], 14)
    extended = recurra.extend(recurra.discover(values[:2800]), values[50:2850])
    assert extended.extent == 5600


def test_an_occurrence_at_the_old_end_counts_once():
    for stop in (2510, 2570, 2645):
        assert get_totals(recurra.extend(recurra.discover(VALUES[:stop]), VALUES)) == ([12], 4800)


def test_new_recordings_that_overlap_each_other_count_once():
    extended = recurra.extend(recurra.discover(FRAME[:2400]), [FRAME[2400:4000], FRAME[3200:]])
    assert get_totals(extended) == ([12], 4800)


def test_files_are_recognised_under_any_name_and_format(tmp_path):
    FRAME[:2400].assign(gear=1).to_csv(tmp_path / "live.csv")
    patterns = recurra.discover(tmp_path / "live.csv")
    shutil.copy(tmp_path / "live.csv", tmp_path / "copy.csv")
    FRAME[:2400].rename_axis("time").reset_index().to_parquet(tmp_path / "converted.parquet")
    for name in ("live.csv", "copy.csv", "converted.parquet"):
        assert get_totals(recurra.extend(patterns, tmp_path / name)) == ([6], 2400)
    FRAME.to_csv(tmp_path / "live.csv")
    extended = recurra.extend(patterns, tmp_path / "live.csv")
    assert (get_totals(extended), extended.searched) == (([12], 4800), ("live",))
    make_frame(make_log("aa", 5)).to_csv(tmp_path / "live.csv")
    with pytest.raises(recurra.InputError, match="already holds a recording 'live' with other rows"):
        recurra.extend(patterns, tmp_path / "live.csv")


def test_the_command_reports_only_new_occurrences(tmp_path):
    FRAME[:2400].to_csv(log := tmp_path / "live.csv")
    recurra.discover(log).save(saved := tmp_path / "known.json")
    for frame, expected in ((FRAME[:2400], 0), (FRAME, 6)):
        frame.to_csv(log)
        output_directory = tmp_path / str(expected)
        assert (
            main(["match", str(log), "--patterns", str(saved), "--extend", "--out", str(output_directory)])
            == 0
        )
        assert len(pd.read_csv(output_directory / "occurrences.csv")) == expected
        assert len(pd.read_csv(output_directory / "unmatched.csv")) == 0
        assert len(recurra.load(output_directory / "patterns.json")[0]) == 6 + expected


@pytest.mark.parametrize("method", METHODS)
def test_a_version_1_catalogue_recognises_its_data(method):
    patterns = recurra.load(VERSION_1 / f"patterns-{method}.json")
    assert get_totals(recurra.extend(patterns, np.loadtxt(VERSION_1 / "series.csv"))) == get_totals(patterns)


@pytest.mark.parametrize("method", METHODS)
def test_the_method_and_its_options_are_kept(method, monkeypatch):
    if method == "autoencoder":
        pytest.importorskip("torch")
    patterns = recurra.load(VERSION_1 / f"patterns-{method}.json")
    changes = {"max_patterns": 3} | ({"epochs": 1} if method == "autoencoder" else {})
    patterns = replace(patterns, settings={**patterns.settings, **changes})
    calls, search_series = [], discovery.search_series

    def record_search(method, request, options):
        calls.append((method, options, request.min_length, request.max_length, request.max_patterns))
        return search_series(method, request, options)

    monkeypatch.setattr(discovery, "search_series", record_search)
    extended = recurra.extend(patterns, make_log("sss", 1))
    defaults = complete_options(method, {})  # For the options that are newer than the saved file.
    options = {name: patterns.settings.get(name, default) for name, default in defaults.items()}
    assert calls == [(method, options, 40, 80, 2)]
    assert (extended.method, extended.settings) == (method, patterns.settings)
    assert all(40 <= pattern.durations.min() <= pattern.durations.max() <= 81 for pattern in extended[1:])


def test_min_length_holds_for_new_patterns_and_occurrences():
    new = make_log("ssLsss", 1)
    assert len(recurra.extend(recurra.discover(make_log("LLLL", 0)), new)) == 2
    extended = recurra.extend(recurra.discover(make_log("LLLL", 0), min_length=200), new)
    assert len(extended[0]) == 5
    assert min(pattern.durations.min() for pattern in extended) >= 199


def test_max_patterns_limits_the_whole_catalogue():
    patterns = recurra.discover(VALUES[:2400], max_patterns=1)
    extended = recurra.extend(patterns, make_log("babbb", 1))
    assert get_totals(extended)[0] == [7]
    assert "max_patterns of 1" in extended.notes[-1]
    assert get_totals(recurra.extend(patterns.drop(1), make_log("babbb", 1)))[0] == [4]


def test_a_short_first_log_does_not_limit_later_patterns():
    extended = recurra.extend(recurra.discover(VALUES[:60]), make_log("LLLL", 1))
    assert get_totals(extended)[0] == [4]
    assert extended.settings["max_length"] >= extended[0].durations.max() > 200


def test_damaged_fingerprints_are_refused(tmp_path):
    document = json.loads((VERSION_1 / "patterns-elastic.json").read_text())
    document["fingerprints"] = [{"recording": 0, "bounds": [0, 5, 9], "digests": ["ff"]}]
    (tmp_path / "patterns.json").write_text(json.dumps(document))
    with pytest.raises(recurra.InputError, match="is damaged"):
        recurra.load(tmp_path / "patterns.json")
