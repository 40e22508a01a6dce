"""`recurra events`."""

from typing import Annotated

import typer

import recurra
from recurra.cli.commands.discover import OUTPUT_NAMES, build_output_contents
from recurra.cli.inputs import Files, InputOptions, list_input_files, remove_printed_notes
from recurra.cli.options import Out, ResourceOptions, declare_option, parse_value, with_option_groups
from recurra.cli.outputs import Outputs, format_source_name

app = typer.Typer()


@app.command("events")
@with_option_groups
def find_events(
    files: Files,
    out: Out,
    *,
    start: Annotated[
        str, declare_option("--start", "CONDITION", "Where an event starts; without --stop, while it lasts.")
    ],
    stop: Annotated[str | None, declare_option("--stop", "CONDITION", "Where it ends.")] = None,
    min_length: Annotated[
        str | None, declare_option("--min-length", "LENGTH", "The shortest event: samples, or such as 2s.")
    ] = None,
    max_length: Annotated[
        str | None, declare_option("--max-length", "LENGTH", "The longest event: samples, or such as 15s.")
    ] = None,
    start_at: Annotated[
        str, declare_option("--start-at", "ROW", "The last or the first row that satisfies --start.")
    ] = "last",
    merge_within: Annotated[
        str | None, declare_option("--merge-within", "LENGTH", "Without --stop, merge events this close.")
    ] = None,
    reading: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Find the events that conditions on values define.

    Writes report.html, patterns.json and occurrences.csv. Other commands take patterns.json, and find its
    events in new logs by the conditions.

    \b
    Examples:
      recurra events drive.csv --start "speed < 1" --stop "speed >= 30" --max-length 15s --out launches
      recurra events drive.csv --start "speed < 1 and rpm > 500" --min-length 1min --out idling
    """
    from recurra.conditions import list_channel_names
    from recurra.io.excerpts import get_required_channels

    channels = list_channel_names(start, "start") + ([] if stop is None else list_channel_names(stop, "stop"))
    inputs = list_input_files(files)
    outputs = Outputs(out, "events", OUTPUT_NAMES, inputs)
    with resources.open_execution(out) as execution:
        log = reading.open_log(files, execution, get_required_channels([*dict.fromkeys(channels)]))
        patterns = recurra.find_events(
            log,
            start,
            stop,
            min_length=parse_value(min_length),
            max_length=parse_value(max_length),
            start_at=start_at,
            merge_within=parse_value(merge_within),
            **execution,
        )
        contents = build_output_contents(patterns, format_source_name(inputs))
        outputs.write(contents, summary=remove_printed_notes(patterns, log))
