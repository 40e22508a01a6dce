"""`recurra match`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import recurra
from recurra.cli.inputs import (
    Files,
    InputOptions,
    list_input_files,
    load_patterns,
    make_directory_resolver,
    remove_printed_notes,
)
from recurra.cli.options import (
    NoNormalize,
    Out,
    ResourceOptions,
    declare_flag,
    declare_option,
    remove_checkpoint,
    split_names,
    with_option_groups,
)
from recurra.cli.outputs import Outputs, format_source_name, print_notice
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra import LazyLog, Log, Matches, Patterns, Stretches

app = typer.Typer()


@app.command("match")
@with_option_groups
def match_logs(
    files: Files,
    out: Out,
    *,
    patterns: Annotated[
        Path | None,
        declare_option(
            "--patterns",
            "FILE",
            "Saved patterns to look for, or their directory.",
            callback=make_directory_resolver("patterns.json"),
        ),
    ] = None,
    only: Annotated[
        str | None, declare_option("--only", "1,3", "Only these of them, by number or name.")
    ] = None,
    extend: Annotated[
        bool, declare_flag("--extend", "Also write patterns.json: the saved patterns, with what is new.")
    ] = False,
    shape: Annotated[
        Path | None, declare_option("--shape", "FILE", "Look for the shape in this file.")
    ] = None,
    recording: Annotated[
        str | None, declare_option("--recording", "NAME", "The recording to cut the shape from.")
    ] = None,
    start: Annotated[
        str | None, declare_option("--start", "ROW", "The shape's first row, or a time such as 90s.")
    ] = None,
    stop: Annotated[str | None, declare_option("--stop", "ROW", "The row after its last, or a time.")] = None,
    no_normalize: NoNormalize = False,
    reading: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Find saved patterns, or a shape of your own, in logs.

    Writes report.html and occurrences.csv. With --patterns, unmatched.csv lists the active intervals that
    match none of them. With a shape, shape.json holds it, to give as --patterns later.

    \b
    Examples:
      recurra match today.csv --patterns out/patterns.json --out today
      recurra match drive.csv --channels speed --start 1200 --stop 1350 --out cut
    """
    from recurra.io.excerpts import extract_excerpt, get_required_channels
    from recurra.report.patterns_page import render_matches_page
    from recurra.results.matches import build_shape_matches
    from recurra.results.patterns import select_patterns
    from recurra.results.schema import serialize_patterns

    has_excerpt = (recording, start, stop) != (None, None, None)
    _check_option_combination(patterns, shape, has_excerpt, only, extend, no_normalize)
    inputs = list_input_files(files)
    extra_names = ["shape.json"] if patterns is None else ["unmatched.csv", *["patterns.json"] * extend]
    outputs = Outputs(
        out,
        "match",
        ["report.html", "occurrences.csv", *extra_names],
        [*inputs, *filter(None, (patterns, shape))],
        base_catalogue=patterns if extend else None,
    )
    normalize = False if no_normalize else None
    unmatched = None
    with resources.open_execution(out) as execution:
        if patterns is None:
            # The shape's file has rows of its own, so it need not have the logs' time column or sheet.
            shape_options = replace(reading, time=None, by=None, sheet=None, skip_bad=False)
            source = shape and shape_options.load_log([shape])
            log = reading.open_log(
                files, execution, get_required_channels(source.channels) if source else None
            )
            excerpt = extract_excerpt(source or log, recording, start, stop)
            occurrences = recurra.match(log, excerpt, normalize=normalize, **execution)
            matches = build_shape_matches(occurrences, log, normalize=not no_normalize)
            contents: dict[str, Any] = {"shape.json": serialize_patterns(matches.patterns)}
        else:
            catalogue = load_patterns(patterns)
            if keys := split_names(only):
                catalogue = select_patterns(catalogue, keys)
            log = _open_log_for_patterns(catalogue, files, reading, execution)
            matches = (
                _extend_catalogue(catalogue, log, execution)
                if extend
                else recurra.match(log, catalogue, normalize=normalize, **execution)
            )
            # An extension reports only new occurrences, but those in rows searched before also match.
            unmatched = recurra.unmatched(log, matches.patterns if extend else matches, **execution)
            contents = {"unmatched.csv": unmatched.to_dict()}
            if extend:
                contents["patterns.json"] = serialize_patterns(matches.patterns)
        report = render_matches_page(matches, unmatched, format_source_name(inputs))
        outputs.write(
            {"report.html": report, "occurrences.csv": matches.to_dict(), **contents},
            summary=_append_unmatched_note(remove_printed_notes(matches, log), unmatched),
        )


def _check_option_combination(
    patterns: Path | None,
    shape: Path | None,
    has_excerpt: bool,
    only: str | None,
    extend: bool,
    no_normalize: bool,
) -> None:
    if patterns is None and shape is None and not has_excerpt:
        raise InputError("there is nothing to look for; give --patterns, --shape, or --start and --stop")
    if patterns is not None and (shape is not None or has_excerpt):
        raise InputError("--patterns does not go with a shape; give one or the other")
    if patterns is None and (only is not None or extend):
        raise InputError(f"{'--extend' if extend else '--only'} needs saved patterns; give --patterns")
    if only is not None and extend:
        raise InputError("--extend needs every pattern, to tell what is new; leave out --only")
    if no_normalize and extend:
        raise InputError("--extend compares as the catalogue does; leave out --no-normalize")


def _open_log_for_patterns(
    catalogue: Patterns, files: Files, reading: InputOptions, execution: dict[str, Any]
) -> Log | LazyLog:
    """Open the log; channels that `--channels` chose under other names take the patterns' names."""
    from recurra.io.excerpts import find_channel_substitutes, get_required_channels, rename_channels

    log = reading.open_log(files, execution, get_required_channels(catalogue.columns))
    if not (new_names := find_channel_substitutes(log, catalogue.columns)):
        return log
    print_notice(f"Taking {', '.join(f'{name} for {new_name}' for name, new_name in new_names.items())}.")
    return rename_channels(log, new_names)


def _extend_catalogue(catalogue: Patterns, log: Log | LazyLog, execution: dict[str, Any]) -> Matches:
    from recurra.io.lazy_log import build_metadata_log
    from recurra.results.matches import build_extension_matches

    extended = recurra.extend(catalogue, log, **remove_checkpoint(execution))
    return build_extension_matches(catalogue, extended, build_metadata_log(log))


def _append_unmatched_note(matches: Matches, unmatched: Stretches | None) -> Matches:
    if unmatched is None:
        return matches
    return replace(matches, notes=(*matches.notes, f"Active but unmatched: {unmatched.summary().headline}."))
