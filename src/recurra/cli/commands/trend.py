"""`recurra trend`: under the same load, is the machine changing?"""

import re
from typing import TYPE_CHECKING, Annotated

import typer

import recurra
from recurra.cli.inputs import (
    Files,
    InputOptions,
    PatternsOption,
    list_input_files,
    load_patterns,
)
from recurra.cli.options import (
    Out,
    ResourceOptions,
    declare_option,
    parse_period,
    split_names,
    with_option_groups,
)
from recurra.cli.outputs import Outputs
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra import Log

app = typer.Typer()

_FILES = ("trend.html", "trends.csv", "deviations.csv", "fleet.csv")


@app.command("trend")
@with_option_groups
def report_trends(
    files: Files,
    patterns: PatternsOption,
    out: Out,
    *,
    responses: Annotated[
        str | None,
        declare_option(
            "--responses", "A,B", "The channels or features to follow. Default: all other channels."
        ),
    ] = None,
    along: Annotated[
        str | None, declare_option("--along", "COL", "The axis, such as an odometer. Default: time.")
    ] = None,
    where: Annotated[
        list[str] | None,
        declare_option("--where", "TEST", "Keep occurrences with 'coolant > 80'. May be repeated."),
    ] = None,
    adjust: Annotated[
        str | None,
        declare_option("--adjust", "A,B", "Channels to adjust for, such as the ambient temperature."),
    ] = None,
    machine: Annotated[
        str | None, declare_option("--machine", "COL", "The column that names each recording's machine.")
    ] = None,
    machine_from_name: Annotated[
        str | None,
        declare_option(
            "--machine-from-name", "REGEX", "Take the machine from the recording's name, as in '^(.+?)_'."
        ),
    ] = None,
    reference: Annotated[
        str | None,
        declare_option(
            "--reference", "END", "The reference period: END, or START..END. Default: the first quarter."
        ),
    ] = None,
    false_alarms: Annotated[
        float, declare_option("--false-alarms", "CHANCE", "The chance of any alarm if nothing has changed.")
    ] = 0.05,
    reading: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Show how response channels change under the recurring load of saved patterns.

    Writes trend.html, trends.csv and deviations.csv; for several machines, also fleet.csv.

    Example: recurra trend logs/ --patterns out --responses airflow --where "coolant > 80" --out wear
    """
    from recurra.io.lazy_log import build_metadata_log
    from recurra.report.trend_page import render_trend_page
    from recurra.trends import tables

    if machine and machine_from_name:
        raise InputError("--machine and --machine-from-name both name the machines; give one of them")
    optional_names = [] if machine or machine_from_name else ["fleet.csv"]
    outputs = Outputs(
        out, "trend", _FILES, [*list_input_files(files), patterns], optional_names=optional_names
    )
    catalogue = load_patterns(patterns)
    with resources.open_execution(out) as run:
        log = reading.open_log(files, run)
        trends = recurra.trend(
            log,
            catalogue,
            split_names(responses),
            along=along,
            where=where,
            adjust=split_names(adjust),
            machine=_extract_machine_names(machine_from_name, build_metadata_log(log))
            if machine_from_name
            else machine,
            reference=None if reference is None else parse_period(reference),
            false_alarms=false_alarms,
            **run,
        )
        contents = [
            render_trend_page(trends),
            trends.to_dict(),
            tables.build_occurrence_columns(trends, trends.context),
        ]
        if trends.comparisons:
            contents.append(tables.build_fleet_columns(trends.comparisons, trends.context))
        outputs.write(dict(zip(_FILES, contents, strict=False)), summary=trends)


def _extract_machine_names(expression: str, log: Log) -> list[str]:
    """Return for each recording what the expression's first group, or else all of it, finds in the name."""
    try:
        compiled = re.compile(expression)
    except re.error as error:
        raise InputError(
            f"--machine-from-name is {expression!r}: {error}; give a regular expression"
        ) from None
    machines = []
    for recording in log:
        if not (found := compiled.search(str(recording.name))):
            raise InputError(
                f"--machine-from-name finds nothing in {recording.name!r}; change the expression"
            )
        machines.append(found[min(compiled.groups, 1)] or "")
    return machines
