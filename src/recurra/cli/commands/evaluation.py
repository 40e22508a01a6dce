"""`recurra generate`, `score` and `compare`: evaluate discovery on series whose patterns are known."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import recurra
from recurra.cli.inputs import InputOptions, list_input_files, make_directory_resolver
from recurra.cli.options import (
    MaxLength,
    MaxPatterns,
    MinLength,
    Out,
    SchedulerAddress,
    Threads,
    Workers,
    declare_flag,
    declare_option,
    merge_options,
    parse_value,
    split_assignment,
    split_names,
    to_keyword,
    with_option_groups,
)
from recurra.cli.outputs import Outputs, print_notice, print_result
from recurra.errors import InputError, check_int
from recurra.formatting import format_count
from recurra.runtime.dask_backend import connect_client

app = typer.Typer()

_LABELS_HELP = "a table with the columns pattern, start, stop and perhaps recording"
_FULL_EXPERIMENT_NOTICE = (
    "This is the paper's whole experiment, which takes 10 to 20 minutes on two cores. "
    "For a first look, stop it with Ctrl-C and add --series 3 --length 10000."
)

Kind = Annotated[
    str | None,
    declare_option(
        "--kind",
        "KIND",
        "With patterns: packed (the paper's, and the default), buried, events or cycles. "
        "Without: white, walk, smooth, heavy-tailed, bursty, trending, quantised, skewed or ringing.",
    ),
]
Length = Annotated[int | None, declare_option("--length", "N", "Samples a series. Default: 50,000.")]
Seed = Annotated[
    int | None, declare_option("--seed", "N", "The same seed gives the same series. Default: 0.")
]
GeneratorOptions = Annotated[
    list[str] | None,
    declare_option(
        "--option", "NAME=VALUE", "An option of the generator, such as snr=10 or occurrences=4,8; repeat it."
    ),
]


@app.command("generate")
def generate_series(
    out: Out,
    kind: Kind = None,
    length: Length = None,
    seed: Seed = None,
    channels: Annotated[
        int | None, declare_option("--channels", "N", "How many channels. Default: 1.")
    ] = None,
    pairs: GeneratorOptions = None,
) -> None:
    """Make a series with known patterns: series.csv, and its labels in truth.csv."""
    from recurra.evaluation.labels import as_labels

    outputs = Outputs(out, "generate", ["series.csv", "truth.csv"])
    generated = recurra.generate(
        **_parse_generator_options(pairs, kind=kind, length=length, seed=seed, channels=channels)
    )
    channel_count = generated.values.shape[1]
    columns = {
        f"value{index + 1 if channel_count > 1 else ''}": column
        for index, column in enumerate(generated.values.T)
    }
    labels = as_labels(generated, "truth")
    starts, stops = labels.intervals.T
    truth = {
        "pattern": labels.patterns + 1,
        "recording": ["series"] * len(starts),
        "start": starts,
        "stop": stops,
    }
    sizes = {"sample": len(generated.values), "pattern": len(generated.truth), "occurrence": len(starts)}
    print_result(", ".join(format_count(size, noun) for noun, size in sizes.items()))
    outputs.write({"series.csv": columns, "truth.csv": truth})


@app.command("score")
def score_patterns(
    found: Annotated[
        Path,
        typer.Argument(
            help="The occurrences.csv or patterns.json of a discovery, or its directory.",
            callback=make_directory_resolver("occurrences.csv"),
        ),
    ],
    truth: Annotated[
        Path,
        typer.Argument(help=f"The labels: {_LABELS_HELP}.", callback=make_directory_resolver("truth.csv")),
    ],
    out: Annotated[
        Path | None, declare_option("--out", "DIR", "Also write scores.csv and recoveries.csv there.")
    ] = None,
) -> None:
    """Score discovered patterns against labels: overlap, TPR, FDR and one-to-one F1."""
    outputs = out and Outputs(out, "score", ["scores.csv", "recoveries.csv"], inputs=[found, truth])
    result = recurra.score(found, truth)
    print_result(result)
    if outputs:
        scores = {name: [getattr(result, name)] for name in ("overlap", "tpr", "fdr", "f1", "patterns")}
        outputs.write({"scores.csv": scores, "recoveries.csv": result.to_dict()})


@app.command("compare")
@with_option_groups
def compare_methods(
    out: Out,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILES]...", help="Your logs. Default: generated series.")
    ] = None,
    *,
    truth: Annotated[
        Path | None,
        declare_option(
            "--truth",
            "FILE",
            f"The labels of your logs: {_LABELS_HELP}.",
            callback=make_directory_resolver("truth.csv"),
        ),
    ] = None,
    methods: Annotated[
        str | None, declare_option("--methods", "A,B", "The methods to run. Default: all.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        declare_option(
            "--grid", "METHOD.NAME=A,B", "Values to try for an option, such as sequitur.bins=8,12; repeat it."
        ),
    ] = None,
    sweep: Annotated[
        bool | None,
        declare_flag(
            "--sweep/--no-sweep", "Vary what the paper varies. Default: only with no files, methods or grid."
        ),
    ] = None,
    no_hints: Annotated[
        bool, declare_flag("--no-hints", "Do not take the range of lengths from the labels.")
    ] = False,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    max_patterns: MaxPatterns = None,
    series: Annotated[
        int | None,
        declare_option("--series", "N", "How many series to generate. Default: 10.", min=1, max=1000),
    ] = None,
    kind: Annotated[
        str | None,
        declare_option(
            "--kind", "KIND", "Their kind: packed (the paper's; the default), buried, events or cycles."
        ),
    ] = None,
    samples: Length = None,
    seed: Seed = None,
    pairs: GeneratorOptions = None,
    reading: InputOptions,
    threads: Threads = None,
    scheduler: SchedulerAddress = None,
    workers: Workers = None,
) -> None:
    """Compare methods and their options, on generated series or on your labelled logs.

    With only --out, it runs the paper's whole experiment: 10 to 20 minutes on two cores.

    Example: recurra compare --series 3 --length 10000 --out compared
    """
    from recurra.evaluation.comparison import DEFAULT_SERIES_COUNT
    from recurra.report.comparison import render_comparison_page

    outputs = Outputs(
        out,
        "compare",
        ["report.html", "comparison.csv", "runs.csv"],
        [*list_input_files(files), *filter(None, [truth])],
    )
    generator = _parse_generator_options(pairs, kind=kind, length=samples, seed=seed)
    data: Any
    if files:
        if truth is None or generator or series:
            raise InputError(
                "your own files need --truth, and take no options for generated series; see --help"
            )
        data = reading.load_log(files, threads)
    else:
        if truth or reading != InputOptions():
            raise InputError(
                "--truth and the options for reading need FILES; name your logs, or leave these out"
            )
        if not (methods or grid or series or generator or sweep is False):
            print_notice(_FULL_EXPERIMENT_NOTICE)
        first_seed = check_int(generator.pop("seed", 0), "seed", minimum=0)
        data = [
            recurra.generate(seed=first_seed + index, **generator)
            for index in range(series or DEFAULT_SERIES_COUNT)
        ]
    with connect_client(scheduler, workers, threads) as client:
        comparison = recurra.compare(
            data,
            truth,
            _parse_grids(split_names(methods), grid or ()),
            sweep=sweep,
            hints=not no_hints,
            min_length=parse_value(min_length),
            max_length=parse_value(max_length),
            max_patterns=max_patterns,
            threads=threads,
            client=client,
            progress=True,
        )
    print_result(comparison)
    tables = {"comparison.csv": comparison.means(), "runs.csv": comparison.to_dict()}
    outputs.write({"report.html": render_comparison_page(comparison), **tables})


def _parse_value_lists(pairs: Iterable[str]) -> list[tuple[str, list[Any]]]:
    """Parse each NAME=A,B to a name and a list of values."""
    return [
        (name, [parse_value(item) for item in split_names(text) or ()])
        for name, text in map(split_assignment, pairs)
    ]


def _parse_generator_options(pairs: Iterable[str] | None, **flags: Any) -> dict[str, Any]:
    """Return the keyword arguments of `generate`, from `--option` and from `flags` that are not None."""
    assignments = [
        (to_keyword(name), values[0] if len(values) == 1 else tuple(values))
        for name, values in _parse_value_lists(pairs or ())
    ]
    given_flags = {name: (f"--{name} {value}", value) for name, value in flags.items() if value is not None}
    return merge_options(assignments, given_flags)


def _parse_grids(methods: list[str] | None, pairs: Iterable[str]) -> dict[str, dict[str, Any]] | None:
    """Return the option grid of each method in `methods` or `pairs`; None if there is none."""
    grids: dict[str, dict[str, Any]] = {method: {} for method in methods or ()}
    for key, values in _parse_value_lists(pairs):
        method, dot, name = key.partition(".")
        if not dot:
            raise InputError(f"--grid names no method for {key!r}; write it like sequitur.bins=8,12")
        if grids.setdefault(method, {}).setdefault(to_keyword(name), values) != values:
            raise InputError(f"--grid gives {key} twice, with different values; list them all in one --grid")
    return grids or None
