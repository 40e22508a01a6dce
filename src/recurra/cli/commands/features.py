"""`recurra features`: a table with a row for each occurrence of saved patterns."""

from typing import Annotated

import typer

import recurra
from recurra.cli.inputs import Files, InputOptions, PatternsOption, list_input_files, load_patterns
from recurra.cli.options import Out, ResourceOptions, with_option_groups
from recurra.cli.outputs import Outputs
from recurra.formatting import format_count

app = typer.Typer()

_FILE = "features.csv"


@app.command("features")
@with_option_groups
def write_features(
    files: Files,
    patterns: PatternsOption,
    out: Out,
    *,
    phases: Annotated[
        bool, typer.Option("--phases", help="Give a row for each phase of each occurrence.")
    ] = False,
    reading: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Summarize every channel in each occurrence of saved patterns: mean, spread, range and integrals.

    Writes features.csv.

    Example: recurra features logs/ --patterns out --out features
    """
    outputs = Outputs(out, "features", [_FILE], [*list_input_files(files), patterns])
    catalogue = load_patterns(patterns)
    with resources.open_execution(out) as run:
        frame = recurra.extract_features(reading.open_log(files, run), catalogue, phases=phases, **run)
        rows = format_count(len(frame), "phase" if phases else "occurrence")
        summary = f"{rows} of {format_count(frame.pattern.nunique(), 'pattern')}."
        outputs.write({_FILE: frame}, summary=summary)
