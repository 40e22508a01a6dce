"""`recurra discover`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

import recurra
from recurra.cli.inputs import Files, InputOptions, list_input_files, remove_printed_notes
from recurra.cli.options import (
    MaxLength,
    MaxPatterns,
    MinLength,
    NoNormalize,
    Out,
    ResourceOptions,
    declare_option,
    merge_options,
    parse_assignments,
    parse_value,
    with_option_groups,
)
from recurra.cli.outputs import Outputs, format_source_name
from recurra.methods.registry import DEFAULT_METHOD, METHODS, complete_options

if TYPE_CHECKING:
    from recurra import Patterns

app = typer.Typer()

OUTPUT_NAMES = ("report.html", "patterns.json", "occurrences.csv")


@app.command("discover")
@with_option_groups
def discover_patterns(
    files: Files,
    out: Out,
    *,
    reading: InputOptions,
    method: Annotated[str, declare_option("--method", "NAME", f"{', '.join(METHODS)}.")] = DEFAULT_METHOD,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    max_patterns: MaxPatterns = None,
    no_normalize: NoNormalize = False,
    pairs: Annotated[
        list[str] | None,
        declare_option("--option", "NAME=VALUE", "An option of the method; repeat it for several."),
    ] = None,
    resources: ResourceOptions,
) -> None:
    """Find the patterns that recur in logs.

    Writes report.html, patterns.json and occurrences.csv. Lengths and the number of patterns come from the
    data; if nothing recurs, it says so.

    Example: recurra discover drive.csv --channels speed --by trip --out out
    """
    flags = {"normalize": ("--no-normalize", False)} if no_normalize else {}
    options = complete_options(method, merge_options(parse_assignments(pairs), flags))
    trains_model = METHODS[method].trains_model and options["model"] is None
    inputs = list_input_files(files)
    outputs = Outputs(
        out, "discover", [*OUTPUT_NAMES, "model.json"] if trains_model else OUTPUT_NAMES, inputs
    )
    with resources.open_execution(out) as execution:
        log = reading.open_log(files, execution)
        patterns = recurra.discover(
            log,
            method,
            min_length=parse_value(min_length),
            max_length=parse_value(max_length),
            max_patterns=max_patterns,
            **execution,
            **options,
        )
        contents = build_output_contents(patterns, format_source_name(inputs))
        if trains_model and patterns.model is not None:
            contents["model.json"] = patterns.model.to_json()
        unused = {name: reason for name, reason in patterns.unused.items() if name not in log.unused}
        outputs.write(contents, summary=replace(remove_printed_notes(patterns, log), unused=unused))


def build_output_contents(patterns: Patterns, source: str) -> dict[str, Any]:
    """Return the content of each of `OUTPUT_NAMES`; `source` names the data in the report."""
    from recurra.report.patterns_page import render_patterns_page
    from recurra.results.schema import serialize_patterns

    contents = (render_patterns_page(patterns, source), serialize_patterns(patterns), patterns.to_dict())
    return dict(zip(OUTPUT_NAMES, contents, strict=True))
