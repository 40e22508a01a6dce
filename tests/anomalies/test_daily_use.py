"""The saved baseline, `check_logs`, `AnomalyMonitor` and the three commands."""

import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anomalous_machines import (
    SLOT,
    add_airflow_bump,
    build_cycle_patterns,
    get_anomalous_cycles,
    replace_shape,
    simulate_log,
)
from browser import chromium, open_page  # noqa: F401

import recurra
from recurra.cli import main

VERSION_1 = Path(__file__).parents[1] / "results/version-1"
PATTERNS = build_cycle_patterns()
FAULTS = {10: add_airflow_bump, 25: replace_shape}
MARKUP_NAME = "=<img src=x onerror=alert(1)>"


def simulate_day(day, faults=None, shift=0.0):
    """Each day's airflow has an offset of its own."""
    offset = np.random.default_rng(day).normal(0, 0.1) + shift
    return simulate_log(40, faults, day=day, offset=offset)[0]


@pytest.fixture(scope="module")
def baseline():
    return recurra.detect_anomalies([simulate_day(day) for day in range(20)], PATTERNS, threads=1).baseline


def run_checks(baseline, days):
    history = None
    for day in days:
        yield (check := recurra.check_logs(day, baseline, history, threads=1))
        history = check.history


def test_a_saved_baseline_gives_the_same_results(baseline, tmp_path):
    baseline.save(tmp_path / "baseline.json")
    loaded, day = recurra.load(tmp_path / "baseline.json"), simulate_day(30, FAULTS)
    check = recurra.check_logs(day, loaded)
    assert check.to_dict() == recurra.check_logs(day, baseline).to_dict() and loaded.digest == baseline.digest
    assert check.alarm and get_anomalous_cycles(check.anomalies) == list(FAULTS)


def test_the_files_of_version_1_open():
    baseline, history = recurra.load(VERSION_1 / "baseline.json"), recurra.load(VERSION_1 / "check.json")
    values = np.loadtxt(VERSION_1 / "series.csv")
    assert history.baseline_digest == baseline.digest and history.check_count == 1
    assert not recurra.check_logs(values, baseline, history).alarm
    assert recurra.check_logs(values + 1000, baseline, history).alarm


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved["models"][0]["means"].pop(),
        lambda saved: saved["models"][0].update(pattern=7),
        lambda saved: saved["scores"][0].pop(),
        lambda saved: saved["block_means"][0].pop(),
        lambda saved: saved["patterns"].pop("patterns"),
        lambda saved: saved.update(version=2),
    ],
)
def test_a_damaged_or_newer_baseline_is_refused(baseline, tmp_path, damage):
    baseline.save(path := tmp_path / "baseline.json")
    damage(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(recurra.InputError, match=r"damaged|upgrade"):
        recurra.load(path)


def test_daily_checks_share_one_bound_on_false_alarms(baseline):
    checks = list(run_checks(baseline, map(simulate_day, range(20, 80))))
    assert not any(check.alarm for check in checks)
    assert sum(check.significance_level for check in checks) < 0.05 and checks[-1].number == 60


def test_a_small_change_adds_up_over_days(baseline):
    checks = list(run_checks(baseline, (simulate_day(day, shift=0.3) for day in range(20, 36))))
    assert not checks[0].alarm and sum(bool(check.changes) for check in checks) >= 5


def test_a_large_change_names_its_channel(baseline):
    checks = list(run_checks(baseline, (simulate_day(day, shift=-1.0) for day in range(20, 24))))
    assert checks[0].alarm and str(checks[-1].changes[0]) == "airflow fell"


def stick_speed(slot):
    slot[:, 0] = 10.0


@pytest.mark.parametrize("cycles", [range(40), range(15, 30)])
def test_a_stuck_load_sensor_raises_an_alarm(baseline, cycles):
    day = simulate_day(30, dict.fromkeys(cycles, stick_speed))
    check = recurra.check_logs(day, baseline)
    flagged = get_anomalous_cycles(check.anomalies)
    assert check.alarm and len(flagged) >= len(cycles) / 2 and set(flagged) <= set(cycles)
    assert check.anomalies.to_frame().query("anomalous").channel.mode()[0] == "speed"
    monitor = recurra.AnomalyMonitor(baseline)
    records = [
        each for start in range(0, 4000, 500) for each in monitor.feed(day.values[start : start + 500])
    ]
    assert len(cycles) / 3 <= sum(record["anomalous"] for record in records) <= 2 * len(cycles)


def test_an_idle_machine_that_cools_down_raises_no_alarm(baseline):
    values = np.random.default_rng(0).normal([10, 4, 1], [0.2, 0.2, 0.1], (4000, 3))
    values[:, 1] += 20 * np.exp(-np.arange(4000) / 200)
    check = recurra.check_logs(values, baseline)
    assert not check.alarm and "idle" in str(check)


def test_checking_a_log_again_changes_nothing(baseline):
    days = [simulate_day(day) for day in (20, 21, 20)]
    first, second, repeated = run_checks(baseline, days)
    assert (
        repeated.to_dict() == first.to_dict()
        and repeated.history.sessions.keys() == second.history.sessions.keys()
    )


@pytest.mark.parametrize("chunk_size", [7, 333, 10_000])
def test_the_monitor_reports_each_interval_once_and_soon(baseline, chunk_size):
    day, monitor, records = simulate_day(30, FAULTS), recurra.AnomalyMonitor(baseline, false_alarms=1e-5), []
    for start in range(0, len(day), chunk_size):
        rows = slice(start, start + chunk_size)
        records += [each | {"fed": start} for each in monitor.feed(day.values[rows], day.times[rows])]
    frame = pd.DataFrame(records + monitor.finish()).sort_values("start")
    cycles = (frame.start + frame.stop) // (2 * SLOT)
    assert cycles.tolist() == list(range(40)) and cycles[frame.anomalous].tolist() == list(FAULTS)
    assert (frame.fed - frame.stop).max() < 2 * 60 and (frame.fed - frame.stop).median() <= 30


def test_the_memory_of_the_monitor_does_not_grow(baseline):
    monitor, values, sizes = recurra.AnomalyMonitor(baseline), simulate_day(30).values, []
    monitor.feed(values)
    tracemalloc.start()
    for _ in range(12):
        monitor.feed(values)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(sizes[-4:]) - min(sizes[:4]) < 2 * values.nbytes


def test_the_monitor_survives_missing_and_constant_rows(baseline):
    monitor = recurra.AnomalyMonitor(baseline)
    assert monitor.feed(np.full((500, 3), np.nan)) + monitor.feed(np.ones((500, 3))) + monitor.finish() == []
    with pytest.raises(recurra.InputError, match="airflow"):
        monitor.feed({"speed": [1.0]})


def write_day(path, day):
    day.to_frame().rename(columns={"airflow": MARKUP_NAME}).to_csv(path)
    return str(path)


@pytest.fixture
def output_directory(tmp_path):
    """The results of `recurra anomalies` on a faulty day, against a healthy directory."""
    PATTERNS.save(tmp_path / "patterns.json")
    (tmp_path / "healthy").mkdir()
    for day in range(6):
        write_day(tmp_path / f"healthy/{day}.csv", simulate_day(day))
    options = ["--patterns", tmp_path, "--reference", tmp_path / "healthy", "--out", tmp_path / "out"]
    log = write_day(tmp_path / "faulty.csv", simulate_day(30, FAULTS))
    assert main(["anomalies", log, "--false-alarms", "0.001", *map(str, options)]) == 0
    return tmp_path / "out"


def test_the_page_draws_each_anomaly_and_keeps_names_as_text(output_directory, open_page):  # noqa: F811
    assert pd.read_csv(output_directory / "anomalies.csv").anomalous.sum() == 2
    page = open_page(output_directory / "anomalies.html")
    page.locator("#anomaly-2").scroll_into_view_if_needed()
    page.wait_for_selector("#anomaly-2 .scatterlayer .trace")
    assert page.locator("h1").inner_text().startswith("2 anomalies among")
    assert MARKUP_NAME in " ".join(page.locator(".anomaly h3").all_inner_texts())


def test_check_exits_with_its_result_and_keeps_its_history(output_directory, tmp_path, capsys):
    before = (output_directory / "baseline.json").read_bytes()
    for number, (faults, status) in enumerate([(None, 0), (FAULTS, 1)], 1):
        log = write_day(tmp_path / "today.csv", simulate_day(40 + number, faults))
        capsys.readouterr()
        assert main(["check", log, "--baseline", str(output_directory)]) == status
        printed = capsys.readouterr()
        result = json.loads(printed.out)
        assert (result["check"], result["alarm"], len(result["anomalies"])) == (number, status, 2 * status)
        assert result["headline"] in printed.err
    assert (output_directory / "baseline.json").read_bytes() == before
    assert main(["check", log, "--baseline", str(tmp_path / "patterns.json")]) == 2


def test_results_beside_the_logs_are_not_read_as_logs(output_directory, tmp_path):
    write_day(output_directory / "today.csv", simulate_day(50))
    for _ in range(2):
        assert main(["check", str(output_directory), "--baseline", str(output_directory)]) == 0


def test_watch_prints_a_line_for_each_interval(output_directory, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((tmp_path / "faulty.csv").read_bytes())))
    capsys.readouterr()
    assert main(["watch", "--baseline", str(output_directory), "--false-alarms", "1e-5"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(lines) == 40 and sorted(line["start"] // SLOT for line in lines if line["anomalous"]) == list(
        FAULTS
    )


def test_the_figure_shows_the_band(baseline):
    figure = recurra.check_logs(simulate_day(30, FAULTS), baseline).anomalies.plot()
    assert {"healthy median", "anomaly"} <= {trace.name for trace in figure.data}
