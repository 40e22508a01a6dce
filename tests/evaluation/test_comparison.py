import numpy as np
import pandas as pd
import pytest
from browser import chromium, open_page  # noqa: F401

import recurra
from recurra import InputError, compare
from recurra.cli import main
from recurra.evaluation.comparison import SWEEPS
from recurra.methods.registry import complete_options

LENGTHS = {"min_length": 80, "max_length": 750}


@pytest.fixture(scope="module")
def series():
    return [recurra.generate(length=6000, seed=seed) for seed in range(2)]


@pytest.fixture(scope="module")
def comparison(series):
    grid = {"hysteresis": [0.03, 0.1], "reduction": [True, False], "bins": [4, 8, 12]}
    return compare(series, methods={"enumeration": grid, "sequitur": {}}, **LENGTHS)


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def test_each_combination_runs_on_each_series(series, comparison):
    frame = comparison.to_frame()
    assert len(frame) == 2 * (12 + 1)
    row = frame.query("series == 2 and bins == 8 and reduction == False and hysteresis == 0.1").iloc[0]
    patterns = recurra.discover(
        series[1].values, "enumeration", bins=8, reduction=False, hysteresis=0.1, **LENGTHS
    )
    assert (row["overlap"], row["patterns"]) == (recurra.score(patterns, series[1]).overlap, len(patterns))


def test_the_best_setting_has_the_highest_mean_overlap(comparison):
    means = comparison.to_frame().query("method == 'enumeration'").groupby("setting")["overlap"].mean()
    assert comparison.best["enumeration"].compute_mean("overlap") == pytest.approx(means.max())
    assert means.idxmax() in repr(comparison)
    assert {trace.name for trace in comparison.plot().data} == {"enumeration", "sequitur"}


def test_the_page_draws_every_plot(comparison, tmp_path, open_page):  # noqa: F811
    comparison.save_report(tmp_path / "report.html")
    plots = open_page(tmp_path / "report.html").locator(".plot").all()
    assert len(plots) == 2 + 2 + 2 * 2
    for plot in plots:
        plot.scroll_into_view_if_needed()
        plot.locator(".point").first.wait_for(state="attached")


@pytest.mark.parametrize("method", SWEEPS)
def test_the_papers_grids_name_real_options(method):
    assert set(SWEEPS[method]) <= set(complete_options(method, {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": ["sax"]}, "choose one of"),
        ({"methods": 5}, "give names from"),
        ({"methods": {"sequitur": {"depth": [1]}}}, "its options are bins"),
        ({"methods": {"sequitur": {"bins": []}}}, "no values for bins"),
        ({"data": np.arange(99)}, "no labels"),
        ({"truth": [[(0, 9)]]}, "without data"),
        ({"data": np.arange(99), "truth": []}, "no pattern"),
        ({"data": np.arange(99), "truth": [[(90, 100)]]}, "recording of 99 rows"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        compare(**{"methods": "sequitur"} | arguments)


def test_data_may_be_a_path(series, tmp_path):
    generated, options = series[0], {"methods": "sequitur", **LENGTHS}
    np.save(tmp_path / "series.npy", generated.values)
    from_file, from_array = (
        compare(data, generated.truth, **options) for data in (tmp_path / "series.npy", generated.values)
    )
    assert from_file.trials[0].score == from_array.trials[0].score


def test_the_commands_fit_together(tmp_path, capsys):
    data, truth = tmp_path / "series.csv", tmp_path / "truth.csv"
    assert (
        run_command(
            "generate", "--length", 6000, "--seed", 3, "--option", "occurrences=4,8", "--out", tmp_path
        )
        == 0
    )
    generated = recurra.generate(length=6000, seed=3, occurrences=(4, 8))
    assert np.allclose(pd.read_csv(data), generated.values)
    expected = recurra.score(
        recurra.discover(generated.values, "sequitur", min_length=80, max_length=750), generated
    )
    lengths = ["--min-length", 80, "--max-length", 750]

    assert run_command("discover", data, "--method", "sequitur", *lengths, "--out", tmp_path / "found") == 0
    assert run_command("score", tmp_path / "found", truth, "--out", tmp_path / "scored") == 0
    assert f"Overlap {expected.overlap:.2f}" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "scored/scores.csv")["f1"][0] == pytest.approx(expected.f1)

    grid = ["--grid", "sequitur.bins=6,12"]
    assert (
        run_command("compare", data, "--truth", tmp_path, *grid, *lengths, "--out", tmp_path / "compared")
        == 0
    )
    table = pd.read_csv(tmp_path / "compared/comparison.csv").set_index("bins")
    assert table["overlap"][12] == pytest.approx(expected.overlap)


def test_compare_generates_ten_series_by_default(tmp_path):
    assert run_command("compare", "--methods", "sequitur", "--length", 3000, "--out", tmp_path) == 0
    assert pd.read_csv(tmp_path / "runs.csv")["series"].tolist() == list(range(1, 11))


def test_the_whole_experiment_announces_its_length(tmp_path, capsys, monkeypatch):
    comparison = compare(recurra.generate(length=3000), methods="sequitur")
    monkeypatch.setattr(recurra, "compare", lambda *_, **__: comparison)
    for options, expects_notice in (([], True), (["--series", 1], False)):
        assert run_command("compare", *options, "--out", tmp_path) == 0
        assert ("minutes" in capsys.readouterr().err) == expects_notice


def test_labels_without_rows_can_be_scored(tmp_path, capsys):
    assert run_command("generate", "--kind", "white", "--length", 100, "--out", tmp_path) == 0
    assert run_command("score", tmp_path / "truth.csv", tmp_path) == 0
    assert "0 patterns found for 0 true" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        ["--grid", "bins=4"],
        ["--grid", "sequitur.bins"],
        ["--truth", "t.csv"],
        ["--kind", "white"],
        [__file__],
    ],
)
def test_bad_command_lines_get_one_line(arguments, tmp_path, capsys):
    assert run_command("compare", *arguments, "--out", tmp_path / "out") == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not (tmp_path / "out").exists()
