"""`recurra demo`."""

import shlex
from pathlib import Path

import typer

import recurra
from recurra.cli.commands.discover import OUTPUT_NAMES, build_output_contents
from recurra.cli.options import Out, Threads
from recurra.cli.outputs import Outputs, print_notice, print_result

app = typer.Typer()

_LOG_NAME = "demo-drive.csv"
_PAGE_NAMES = ("demo-anomalies.html", "demo-trend.html", "demo-check.html")
_COMPARED_CHANNELS = ("speed", "pedal", "airflow")
"""`coolant` and `ambient` also depend on the warm-up and the weather, which no pattern determines."""


@app.command("demo")
def run_demo(out: Out = Path("recurra-demo"), threads: Threads = None) -> None:
    """Generate a drive log, and report its patterns, anomalies, wear and a daily check.

    The log is saved beside the reports, to try the other commands on.
    """
    from recurra.io.csv_output import build_log_columns
    from recurra.report.anomalies_page import render_anomalies_page
    from recurra.report.trend_page import render_trend_page

    outputs = Outputs(out, "demo", [*OUTPUT_NAMES, _LOG_NAME, *_PAGE_NAMES])
    log = recurra.demo_log()
    print_notice(f"Generated {log!r}\nLooking for patterns in speed.")
    history, latest = log[:-1], log[-1]
    patterns = recurra.discover(history.select("speed"), threads=threads, progress=True)
    anomalies = recurra.detect_anomalies(history, patterns, channels=_COMPARED_CHANNELS, threads=threads)
    trends = recurra.trend(history, patterns, ["airflow", "coolant", "pedal"], threads=threads)
    check = recurra.check_logs(latest, anomalies.baseline, threads=threads)
    pages = (
        render_anomalies_page(anomalies),
        render_trend_page(trends),
        render_anomalies_page(check.anomalies, title=check.headline),
    )
    outputs.write(
        build_output_contents(patterns, "a generated drive log")
        | {_LOG_NAME: build_log_columns(log, "trip")}
        | dict(zip(_PAGE_NAMES, pages, strict=True))
    )
    sections = {
        "What recurs? (recurra discover)": patterns,
        "Which occurrences went wrong? (recurra anomalies)": anomalies,
        "Is the car changing? (recurra trend)": "\n".join(str(row) for row in trends if row.pattern == "all"),
        "Is the latest trip normal? (recurra check)": check,
    }
    for (question, answer), name in zip(sections.items(), (OUTPUT_NAMES[0], *_PAGE_NAMES), strict=True):
        print_result(f"\n{question}\n{answer}\nOpen {out / name}")
    arguments = [str(out / _LOG_NAME), "--by", "trip", "--patterns", str(out), "--out", str(out / "trend")]
    print_result(f"\nRun a step yourself: recurra trend {shlex.join(arguments)} --responses airflow")
