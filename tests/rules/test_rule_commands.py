import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import chromium, open_page  # noqa: F401
from planted_rules import build_planted_rule, generate_rule_walk, generate_tank_log
from scipy import stats

import recurra
from recurra.cli import main

VALUES, STOPS, STARTS = generate_rule_walk(event_count=24)
HTML_CHANNEL_NAME = "<img src=x onerror=alert(1)>"
FRAME = pd.DataFrame(
    {
        "time": pd.date_range("2026-01-01", periods=len(VALUES), freq="500ms"),
        HTML_CHANNEL_NAME: VALUES[:, 0].round(3),
    }
)


class ShortReadPipe(io.BytesIO):
    """A pipe that returns a few bytes a read."""

    def read1(self, size=-1):
        return super().read1(997)


@pytest.fixture
def run_watch(tmp_path, monkeypatch, capsys):
    def run_watch(rule, text, *options):
        rule.save(tmp_path / "rules.json")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(ShortReadPipe(text.encode())))
        status = main(["rules", "watch", str(tmp_path / "rules.json"), *options])
        captured = capsys.readouterr()
        return [json.loads(line) for line in captured.out.splitlines()] if status == 0 else captured.err

    return run_watch


def test_discover_test_and_report(tmp_path, capsys, open_page):  # noqa: F811
    FRAME.to_csv(log := tmp_path / "=log.csv", index=False)
    discover_directory, test_directory = tmp_path / "found", tmp_path / "tested"
    assert (
        main(
            [
                "rules",
                "discover",
                str(log),
                "--max-lag",
                "30s",
                "--hold-out",
                "0.4",
                "--out",
                str(discover_directory),
            ]
        )
        == 0
    )
    assert "precision" in capsys.readouterr().out
    assert pd.read_csv(discover_directory / "firings.csv").row.min() > 0.6 * len(FRAME)
    assert (
        main(
            ["rules", "test", str(discover_directory), str(log), "--rule", "1", "--out", str(test_directory)]
        )
        == 0
    )
    expected = recurra.evaluate_rules(recurra.load(discover_directory / "rules.json")[0], FRAME)[0]
    firings = pd.read_csv(test_directory / "firings.csv")
    assert firings.row.tolist() == expected.firings.tolist() and set(firings.recording) == {"'=log"}
    assert pd.read_csv(test_directory / "results.csv").q[0] == pytest.approx(expected.q)
    page = open_page(test_directory / "report.html")
    page.wait_for_selector(".slider-container")
    assert "made from" in page.inner_text(".facts")
    assert page.locator(".plot").last.locator(".scatterlayer .trace").count() == len(expected)
    assert (
        main(
            [
                "rules",
                "test",
                str(discover_directory / "rules.json"),
                str(log),
                "--rule",
                "99",
                "--out",
                str(test_directory),
            ]
        )
        == 2
    )


@pytest.mark.parametrize("target", ["trip > 0.5", "trips", "trips/occurrences.csv"])
def test_a_target_is_learnt_tested_reported_and_watched(tmp_path, monkeypatch, capsys, run_watch, target):
    monkeypatch.chdir(tmp_path)
    generate_tank_log().to_csv("tank.csv")
    assert main(["events", "tank.csv", "--start", "trip > 0.5", "--out", "trips"]) == 0
    options = ["--target", target, "--min-lead", "5s", "--max-lag", "20s", "--out", "found"]
    assert main(["rules", "discover", "tank.csv", *options]) == 0
    assert "on the last 30% of the rows" in capsys.readouterr().out
    row = pd.read_csv("found/results.csv").iloc[0]
    assert min(row.precision, row.recall) >= 0.8 and row.events < 16
    report = " ".join(Path("found/report.html").read_text(encoding="utf-8").split())
    assert f"Of {row.firings} firings, {row.hits} came true 5 s to 20 s later" in report
    assert f"warned of {row.warned} of {row.events} events" in report
    command = ["rules", "test", "found", "tank.csv", "--rule", "1", "--out", "tested"]
    assert main(command) == (2 if target.endswith(".csv") else 0)
    assert main([*command, "--target", target]) == 0 and len(pd.read_csv("tested/events.csv")) == 32
    assert main([*command, "--target", target, "--pattern", "1"]) == (0 if target == "trips" else 2)
    capsys.readouterr()
    lines = run_watch(recurra.load("found/rules.json")[0], Path("tank.csv").read_text())
    assert [line["row"] for line in lines] == pd.read_csv("tested/firings.csv").row.tolist()
    assert (lines[0]["after_seconds"], lines[0]["within_seconds"]) == (5, 20) and lines[0]["target"]


def test_discover_skips_bad_files_if_asked_and_names_a_bad_share(tmp_path, capsys):
    FRAME[:300].to_csv(tmp_path / "good.csv", index=False)
    (tmp_path / "empty.csv").touch()
    command = ["rules", "discover", *map(str, tmp_path.glob("*.csv")), "--max-lag", "5"]
    command += ["--out", str(tmp_path / "out")]
    assert (main(command), main([*command, "--skip-bad"])) == (2, 0)
    assert main([*command, "--hold-out", "1"]) == 2 and "--hold-out 1" in capsys.readouterr().err


def test_watch_prints_the_batch_firings(run_watch):
    frame = FRAME[:3500].drop(index=range(900, 1000))
    rule = build_planted_rule(FRAME, STOPS, STARTS)
    expected = recurra.evaluate_rules(rule, frame)[0]
    assert len(expected) >= 3
    for text in (
        frame.to_csv(index=False),
        "\ufeff" + frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    ):
        lines = run_watch(rule, text)
        assert [line["row"] for line in lines] == expected.firings.tolist()
        assert [np.datetime64(line["time"]) for line in lines] == list(expected.times)


def test_watch_takes_bare_numbers_garbled_lines_and_several_machines(run_watch):
    rule, values = build_planted_rule(VALUES, STOPS, STARTS), VALUES[:3000, 0]
    rows = recurra.evaluate_rules(rule, values)[0].firings.tolist()
    cells = [str(value) for value in values]
    cells[5:7] = "", "#!"
    assert [line["row"] for line in run_watch(rule, "\n".join(cells))] == rows
    interleaved = "machine,x\n" + "".join(f"{name},{value}\n" for value in values for name in "ab")
    lines = run_watch(rule, interleaved, "--by", "machine")
    assert [(line["recording"], line["row"]) for line in lines] == [(n, row) for row in rows for n in "ab"]
    assert "needs the channel" in run_watch(rule, "a,b\n1,2\n")


@pytest.mark.parametrize("bad_line", ['"0.1', "0.1\r2", "0.1,2", "\0x"])
def test_watch_fires_after_a_bad_line(run_watch, bad_line):
    rule, values = build_planted_rule(VALUES, STOPS, STARTS), VALUES[:3000, 0]
    expected_rows = recurra.evaluate_rules(rule, values)[0].firings.tolist()
    lines = [str(value) for value in values]
    lines[5] = bad_line
    assert expected_rows and [line["row"] for line in run_watch(rule, "\n".join(lines))] == expected_rows


def test_watch_answers_before_the_stream_ends(tmp_path):
    rule = build_planted_rule(VALUES, STOPS, STARTS)
    rule.save(tmp_path / "rules.json")
    first = recurra.evaluate_rules(rule, VALUES)[0].firings[0]
    command = [sys.executable, "-m", "recurra", "rules", "watch", tmp_path / "rules.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(*VALUES[:first, 0], sep="\n", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["row"] == first
    assert process.returncode == 0


def test_study(tmp_path, capsys, open_page):  # noqa: F811
    for seed in (0, 1):
        np.save(tmp_path / f"walk{seed}.npy", generate_rule_walk(seed, 20)[0])
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=3000))
    options = [
        "--max-lag",
        "noise=5",
        "--max-lag",
        "60",
        "--measures",
        "euclidean,dtw,ddtw",
        "--out",
        str(tmp_path / "out"),
    ]
    assert main(["rules", "study", *map(str, sorted(tmp_path.glob("*.npy"))), *options]) == 0
    table = pd.read_csv(tmp_path / "out" / "study.csv")
    q = table.pivot(index="data", columns="measure", values="q")
    assert q.loc["noise"].isna().all() and (q.dropna() < 0.8).all(axis=None) and len(q.dropna()) == 2
    assert table.entropy[0] == pytest.approx(1, abs=0.01)
    captured = capsys.readouterr().out
    assert f"Kruskal-Wallis: p = {stats.kruskal(*q.dropna().T.values).pvalue:.2g};" in captured
    assert f"Friedman: p = {stats.friedmanchisquare(*q.dropna().T.values).pvalue:.2g};" in captured
    page = open_page(tmp_path / "out" / "report.html")
    page.locator(".scatterlayer .point").nth(11).wait_for()
    assert page.locator(".scatterlayer .point").count() == 12
    assert page.locator(".xtick").all_text_contents()[-1] == "1"  # Entropy ends there.
