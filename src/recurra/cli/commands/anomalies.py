"""`recurra anomalies`, `recurra check` and `recurra watch`: which cycles went wrong?"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import recurra
from recurra.cli.inputs import (
    By,
    Dates,
    Files,
    InputOptions,
    PatternsOption,
    StreamDecimal,
    Time,
    list_input_files,
    load_patterns,
    make_directory_resolver,
)
from recurra.cli.options import (
    Out,
    ResourceOptions,
    declare_option,
    parse_period,
    split_names,
    with_option_groups,
)
from recurra.cli.outputs import Outputs, print_notice, print_result
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra import Baseline

app = typer.Typer()

ALARM_STATUS = 1

BaselinePath = Annotated[
    Path,
    declare_option(
        "--baseline",
        "FILE",
        "The baseline.json that `recurra anomalies` wrote, or its directory.",
        callback=make_directory_resolver("baseline.json"),
    ),
]


@app.command("anomalies")
@with_option_groups
def report_anomalies(
    files: Files,
    patterns: PatternsOption,
    out: Out,
    *,
    reference: Annotated[
        list[str] | None,
        declare_option(
            "--reference",
            "LOGS|PERIOD",
            "Healthy logs (may be repeated), or a period: END or START..END. Default: the bulk of FILES.",
        ),
    ] = None,
    false_alarms: Annotated[
        float,
        declare_option(
            "--false-alarms", "RATE", "The expected fraction of false alarms among the anomalies."
        ),
    ] = 0.05,
    input_options: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Rank the occurrences of saved patterns by how far they lie from the healthy ones.

    Writes anomalies.html, anomalies.csv, and baseline.json for `recurra check` and `recurra watch`.
    --channels chooses the channels to compare.

    Example: recurra anomalies logs/ --patterns out --reference healthy/ --out anomalies
    """
    from recurra.anomalies.baseline import serialize_baseline
    from recurra.anomalies.detection import is_period
    from recurra.report.anomalies_page import render_anomalies_page

    period = parse_period(reference[0]) if reference and len(reference) == 1 else None
    is_data = reference and (period is None or Path(reference[0]).exists() or not is_period(period))
    healthy_files = [Path(name) for name in reference or () if is_data]
    names = ("anomalies.html", "anomalies.csv", "baseline.json")
    outputs = Outputs(
        out, "anomalies", names, [*list_input_files(files), *list_input_files(healthy_files), patterns]
    )
    catalogue, channels = load_patterns(patterns), split_names(input_options.channels)
    input_options = replace(input_options, channels=None)
    required_channels = channels and list(dict.fromkeys([*channels, *catalogue.columns]))
    with resources.open_execution(out) as run:
        anomalies = recurra.detect_anomalies(
            input_options.open_log(files, run, required_channels),
            catalogue,
            input_options.open_log(healthy_files, run, required_channels) if is_data else period,
            channels,
            false_alarms=false_alarms,
            **run,
        )
        contents = (
            render_anomalies_page(anomalies),
            anomalies.to_dict(),
            serialize_baseline(anomalies.baseline),
        )
        outputs.write(dict(zip(names, contents, strict=True)), summary=anomalies)


@app.command("check")
@with_option_groups
def check_new_logs(
    files: Files,
    baseline_path: BaselinePath,
    out: Annotated[
        Path | None,
        declare_option(
            "--out", "DIR", "The directory for check.json and check.html. Default: the baseline's."
        ),
    ] = None,
    *,
    false_alarms: Annotated[
        float,
        declare_option("--false-alarms", "CHANCE", "The chance that any check ever gives a false alarm."),
    ] = 0.05,
    input_options: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Compare new logs with a saved baseline, and exit with 1 on an anomaly or a change.

    Prints JSON, and a summary on standard error. Writes check.html, and check.json for the next check,
    so that a small change accumulates over days while the false alarm probability stays bounded.

    Example: recurra check today.csv --baseline anomalies
    """
    from recurra.anomalies import history
    from recurra.anomalies.baseline import build_channel_query
    from recurra.io.serialization import SavedFile
    from recurra.report.anomalies_page import render_anomalies_page

    if input_options.channels is not None:
        raise InputError("--channels is fixed by the baseline; give it to `recurra anomalies` instead")
    baseline, out = _load_baseline(baseline_path), out or baseline_path.parent
    outputs = Outputs(out, "check", ("check.html", "check.json"), [*list_input_files(files), baseline_path])
    history_path = outputs.paths["check.json"]
    previous = history.deserialize_result(SavedFile(history_path)) if history_path.exists() else None
    with resources.open_execution(out) as run:
        log = input_options.open_log(files, run, build_channel_query(baseline).channels)
        check = recurra.check_logs(log, baseline, previous, false_alarms=false_alarms, **run)
        page = render_anomalies_page(check.anomalies, title=check.headline)
        outputs.write_texts({"check.html": page, "check.json": history.serialize_history(check.history)})
    print_notice(check)
    print_result(json.dumps(check.to_dict()))
    if check.alarm:
        raise typer.Exit(ALARM_STATUS)


@app.command("watch")
def watch_stream(
    baseline_path: BaselinePath,
    *,
    false_alarms: Annotated[
        float,
        declare_option("--false-alarms", "CHANCE", "The chance that one healthy occurrence is flagged."),
    ] = 0.001,
    time: Time = None,
    by: By = None,
    dates: Dates = None,
    decimal: StreamDecimal = None,
) -> None:
    """Read CSV from standard input, and print a JSON line for each finished occurrence and anomaly.

    Example: tail -n +1 -f live.csv | recurra watch --baseline anomalies
    """
    from recurra.anomalies.watching import watch_csv_stream
    from recurra.io.options import ReadOptions
    from recurra.io.serialization import to_json_value

    stream, request = cast(Any, sys.stdin.buffer), ReadOptions(decimal=decimal, dates=dates)
    baseline = _load_baseline(baseline_path)
    for records in watch_csv_stream(stream, baseline, request, time=time, by=by, false_alarms=false_alarms):
        if records:
            print_result("\n".join(json.dumps(to_json_value(record)) for record in records))


def _load_baseline(path: Path) -> Baseline:
    from recurra.anomalies.baseline import deserialize_result
    from recurra.io.serialization import SavedFile

    return deserialize_result(SavedFile(path))
