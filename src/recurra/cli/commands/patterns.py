"""`recurra patterns`: list, edit and export a catalogue of saved patterns."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from recurra.cli.inputs import (
    InputOptions,
    list_input_files,
    load_patterns,
    make_directory_resolver,
)
from recurra.cli.options import Out, declare_option, with_option_groups
from recurra.cli.outputs import Outputs, print_result

app = typer.Typer(name="patterns", help="List, name, drop and export saved patterns.")

CataloguePath = Annotated[
    Path,
    typer.Argument(
        metavar="PATTERNS.JSON",
        help="Saved patterns, or their directory.",
        callback=make_directory_resolver("patterns.json"),
    ),
]
PatternKey = Annotated[str, typer.Argument(metavar="PATTERN", help="The pattern's number or name.")]
CopyPath = Annotated[
    Path | None, declare_option("--save-as", "FILE", "Write a copy, rather than change the file.")
]


@app.command("list")
def list_patterns(catalogue: CataloguePath) -> None:
    """Print every pattern, with its number and name."""
    patterns = load_patterns(catalogue)
    print_result(replace(patterns.summary(), limit=len(patterns)))


@app.command("name")
def name_pattern(
    catalogue: CataloguePath,
    pattern: PatternKey,
    name: Annotated[str, typer.Argument(metavar="NAME", help='The new name; "" removes it.')],
    save_as: CopyPath = None,
) -> None:
    """Give a pattern a name, which reports and tables then show."""
    from recurra.results.storage import update_catalogue

    patterns, renamed = update_catalogue(
        catalogue, lambda saved: saved.rename(pattern, name or None), save_as
    )
    number = patterns.numbered(pattern).number
    print_result(f"Saved {renamed.numbered(number).label} in {save_as or catalogue}")


@app.command("drop")
def drop_patterns(
    catalogue: CataloguePath,
    keys: Annotated[list[str], typer.Argument(metavar="PATTERN", help="Numbers or names.")],
    save_as: CopyPath = None,
) -> None:
    """Remove patterns. The others keep their numbers."""
    from recurra.results.storage import update_catalogue

    patterns, remaining = update_catalogue(catalogue, lambda saved: saved.drop(*keys), save_as)
    dropped_labels = ", ".join(pattern.label for pattern in remaining.dropped[len(patterns.dropped) :])
    print_result(f"Dropped {dropped_labels}; {len(remaining)} left in {save_as or catalogue}")


@app.command("export")
@with_option_groups
def export_pattern(
    catalogue: CataloguePath,
    pattern: PatternKey,
    out: Out,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILES", help="The logs that the pattern was found in."),
    ] = None,
    *,
    reading: InputOptions,
) -> None:
    """Write a pattern's template as CSV; given its logs, also its aligned occurrences."""
    from recurra.io.excerpts import get_required_channels

    selected = load_patterns(catalogue).numbered(pattern)
    template, aligned = (f"pattern-{selected.number}-{part}.csv" for part in ("template", "aligned"))
    outputs = Outputs(
        out,
        "patterns export",
        [template, aligned],
        [catalogue, *list_input_files(files)],
        optional_names=[] if files else [aligned],
    )
    contents = {template: selected.template_frame()}
    if files:
        contents[aligned] = selected.aligned_frame(
            reading.load_log(files, required_channels=get_required_channels(selected.columns))
        )
    outputs.write(contents)
