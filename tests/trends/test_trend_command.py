"""`recurra trend`, its files and its report."""

from dataclasses import replace

import pandas as pd
import pytest
from browser import chromium, draw_all_plots, open_page  # noqa: F401
from worn_machines import make_drift, simulate_machine

import recurra
from recurra.cli import main

MARKUP_NAME = "=<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Two cars' trips in one file, and their patterns."""
    directory = tmp_path_factory.mktemp("trend")
    log, patterns = simulate_machine(airflow=make_drift(0.2), length=lambda age: 1 + 0.3 * age)
    frames = [
        pd.DataFrame(one.values, columns=one.channels).assign(
            time=one.times, trip=one.name, car=f"<b>{trip % 2}"
        )
        for trip, one in enumerate(log)
    ]
    pd.concat(frames).rename(columns={"airflow": MARKUP_NAME}).to_csv(directory / "trips.csv", index=False)
    patterns.rename(1, "<i>launch").save(directory / "patterns.json")
    return directory


def run_trend(directory, out, *options):
    files = [str(directory / "trips.csv"), "--by", "trip", "--patterns", str(directory / "patterns.json")]
    return main(["trend", *files, "--out", str(out), *options])


def test_the_report_leads_with_the_change_and_keeps_names_as_text(directory, tmp_path, capsys, open_page):  # noqa: F811
    assert (
        run_trend(directory, tmp_path, "--responses", MARKUP_NAME, "--machine", "car", "--adjust", "ambient")
        == 0
    )
    assert f"{MARKUP_NAME} over all patterns rose" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "trends.csv").response[0] == f"'{MARKUP_NAME}"
    assert pd.read_csv(tmp_path / "fleet.csv").machine.tolist() == ["<b>0", "<b>1"]
    assert len(pd.read_csv(tmp_path / "deviations.csv")) == 3 * 192
    page = open_page(tmp_path / "trend.html")
    assert f": {MARKUP_NAME} over all patterns rose" in page.inner_text("h1")
    draw_all_plots(page)
    assert "late occurrences of pattern" in page.text_content("#change-1 figcaption")
    assert not page.locator("main img, main i").count()


def test_the_options_reach_the_analysis(directory, tmp_path):
    options = ["--along", "odometer", "--where", "ambient>-50", "--reference", "..1500"]
    assert run_trend(directory, tmp_path, *options, "--machine-from-name", "^(trip)") == 0
    first = pd.read_csv(tmp_path / "trends.csv").iloc[0]
    assert (first.machine, first.slope_unit, first.changed) == ("trip", "per km", True)
    deviations = pd.read_csv(tmp_path / "deviations.csv")
    assert set(deviations.reference) == {True, False}
    assert (deviations.reference == (deviations["at"] < 1500)).all()


@pytest.mark.parametrize(
    "options",
    [("--responses", "oil"), ("--machine-from-name", "("), ("--machine-from-name", "car"), ("--where", "x")],
)
def test_bad_input_is_one_line_and_writes_nothing(directory, tmp_path, capsys, options):
    assert run_trend(directory, tmp_path / "out", *options) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("Error: ")
    assert not (tmp_path / "out").exists()


def test_every_trend_can_be_plotted():
    log, patterns = simulate_machine(airflow=make_drift(0.1))
    trends = recurra.trend(replace(log, units={}), patterns, "airflow")
    assert trends.plot().layout.title.text.startswith("airflow over all patterns rose")
    assert len(trends) > 1
    for trend in trends:
        assert trends.plot(trend.response, trend.pattern).data


def test_a_table_left_from_an_earlier_run_is_pointed_out(directory, tmp_path, capsys):
    (tmp_path / "fleet.csv").write_text("machine\n")
    assert run_trend(directory, tmp_path) == 0
    assert "fleet.csv is left from an earlier run" in capsys.readouterr().err
    assert (tmp_path / "fleet.csv").read_text() == "machine\n"
