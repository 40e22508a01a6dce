"""`recurra rules`: discover, test, watch and study."""

import json
import re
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
    StreamDecimal,
    Time,
    list_input_files,
    load_rules,
    make_directory_resolver,
    remove_printed_notes,
)
from recurra.cli.options import (
    MaxLength,
    MinLength,
    Out,
    ResourceOptions,
    Threads,
    declare_option,
    parse_value,
    split_names,
    with_option_groups,
)
from recurra.cli.outputs import Outputs, print_notice, print_result
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra import RuleResults, Rules

app = typer.Typer(name="rules", help="Find, test and watch rules: when this happens, what comes next?")

_MEASURES = "euclidean, manhattan, minkowski, dtw, ddtw, sidtw"
_MAX_LAG_HELP = "The longest time from a firing to what it predicts: samples, or a duration such as 20s."
_RESULT_FILES = ("report.html", "results.csv", "firings.csv", "events.csv")
_TARGET_HOLD_OUT = 0.3


RulesPath = Annotated[
    Path,
    typer.Argument(
        metavar="RULES",
        help="The rules.json that `rules discover` wrote, or its directory.",
        callback=make_directory_resolver("rules.json"),
    ),
]
MaxRules = Annotated[int, declare_option("--max-rules", "N", "Keep the best N.", min=1)]
Target = Annotated[
    str | None,
    declare_option(
        "--target",
        "EVENTS",
        "What to warn of: a condition such as 'speed < 1'; a patterns.json or baseline.json, or its "
        "directory; or a CSV file with the columns start and recording.",
    ),
]
TargetPatterns = Annotated[
    list[str] | None,
    declare_option("--pattern", "N", "Only this pattern of --target, by number or name. May be repeated."),
]
RuleNumbers = Annotated[
    list[int] | None, declare_option("--rule", "N", "Use only this rule. May be repeated.")
]


@app.command(name="discover")
@with_option_groups
def discover_rules(
    files: Files,
    out: Out,
    *,
    max_lag: Annotated[str, declare_option("--max-lag", "LENGTH", _MAX_LAG_HELP)],
    target: Target = None,
    target_patterns: TargetPatterns = None,
    min_lead: Annotated[
        str, declare_option("--min-lead", "LENGTH", "The shortest useful warning: samples, or such as 5s.")
    ] = "0",
    measure: Annotated[str, declare_option("--measure", "NAME", f"{_MEASURES}.")] = "euclidean",
    when: Annotated[
        str | None, declare_option("--when", "A,B", "The channels that antecedents may use.")
    ] = None,
    then: Annotated[
        str | None, declare_option("--then", "A,B", "The channels that consequents may use.")
    ] = None,
    hold_out: Annotated[
        float | None,
        declare_option(
            "--hold-out",
            "FRACTION",
            "Keep the last rows to test on. Default: 0, or 0.3 with --target unless the log stays on disk.",
            min=0,
            max=1,
        ),
    ] = None,
    split: Annotated[
        float | None,
        declare_option("--split", "FRACTION", "Cut each shape here into antecedent and consequent."),
    ] = None,
    band: Annotated[
        str | None,
        declare_option("--band", "FRACTION", "How far dtw, ddtw and sidtw may warp. Default: 0.1."),
    ] = None,
    p: Annotated[float | None, declare_option("--p", "ORDER", "The order of minkowski. Default: 3.")] = None,
    max_rules: MaxRules = 10,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    input_options: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Find the rules that warn of a target, or that predict any shape, better than chance.

    Writes rules.json, report.html, results.csv, firings.csv and events.csv.

    \b
    Examples:
      recurra rules discover drive.csv --target "speed < 1" --min-lead 3s --max-lag 10s --out out
      recurra rules discover drive.csv --max-lag 20s --when pedal --then speed --hold-out 0.5 --out out
    """
    from recurra.kernels.distances.measures import Measure
    from recurra.rules.rule import serialize_rules

    Measure.from_arguments(measure, parse_value(band), p)
    if hold_out == 1:
        raise InputError("--hold-out 1 leaves no rows to discover on; give a fraction such as 0.5")
    saved_target, target_files = _load_target(target, target_patterns)
    inputs = [*target_files, *list_input_files(files)]
    outputs = Outputs(out, "rules discover", ["rules.json", *_RESULT_FILES], inputs)
    with resources.open_execution(out) as run:
        log = input_options.open_log(files, run)
        if hold_out is None and target is not None and isinstance(log, recurra.Log):
            hold_out = _TARGET_HOLD_OUT
        train, test = recurra.split_in_time(log, 1 - hold_out) if hold_out else (log, log)
        events = _find_target(saved_target, log, run)
        rules = recurra.discover_rules(
            train,
            parse_value(max_lag),
            measure,
            target=events,
            min_lead=parse_value(min_lead),
            min_length=parse_value(min_length),
            max_length=parse_value(max_length),
            split=split,
            antecedent_channels=split_names(when),
            consequent_channels=split_names(then),
            max_rules=max_rules,
            band=parse_value(band),
            p=p,
            **run,
        )
        results = recurra.evaluate_rules(rules, test, target=events, **run)
        summaries = [str(remove_printed_notes(rules, log))]
        if hold_out and rules:
            table = remove_printed_notes(results, log).summary()
            summaries.append(
                str(replace(table, headline=f"{table.headline} on the last {hold_out:.0%} of the rows"))
            )
        contents = {"rules.json": serialize_rules(rules)} | _build_result_files(
            results, unseen=bool(hold_out)
        )
        outputs.write(contents, summary="\n\n".join(summaries))
    if rules and not hold_out:
        print_notice(
            "To see how well they predict, add --hold-out 0.3, or run `recurra rules test` on other logs."
        )


@app.command(name="test")
@with_option_groups
def evaluate_rules(
    rules_path: RulesPath,
    files: Files,
    out: Out,
    *,
    rule_numbers: RuleNumbers = None,
    target: Target = None,
    target_patterns: TargetPatterns = None,
    input_options: InputOptions,
    resources: ResourceOptions,
) -> None:
    """Test saved rules on other data.

    Writes report.html, results.csv, firings.csv and events.csv. Without --target, a rule's own is detected.

    Example: recurra rules test out/rules.json next-week.csv --out tested
    """
    rules = _load_selected_rules(rules_path, rule_numbers)
    saved_target, target_files = _load_target(target, target_patterns)
    outputs = Outputs(out, "rules test", _RESULT_FILES, [rules_path, *target_files, *list_input_files(files)])
    with resources.open_execution(out) as run:
        log = input_options.open_log(files, run)
        results = recurra.evaluate_rules(rules, log, target=_find_target(saved_target, log, run), **run)
        outputs.write(_build_result_files(results, unseen=True), summary=remove_printed_notes(results, log))


@app.command(name="watch")
def watch_stream(
    rules_path: RulesPath,
    rule_numbers: RuleNumbers = None,
    time: Time = None,
    by: By = None,
    dates: Dates = None,
    decimal: StreamDecimal = None,
) -> None:
    """Read CSV from standard input, and print a JSON line as each rule fires.

    Example: tail -n +1 -f live.csv | recurra rules watch out/rules.json
    """
    from recurra.io.options import ReadOptions
    from recurra.io.serialization import to_json_value
    from recurra.rules.monitor import watch_csv_stream

    rules = _load_selected_rules(rules_path, rule_numbers)
    if not rules:
        print_notice(f"{rules_path} holds no rules, so there is nothing to watch for.")
        return
    request = ReadOptions(decimal=decimal, dates=dates)
    for record in watch_csv_stream(cast(Any, sys.stdin.buffer), rules, request, time=time, by=by):
        print_result(json.dumps({key: to_json_value(value) for key, value in record.items()}))


@app.command(name="study")
@with_option_groups
def compare_measures(
    files: Files,
    out: Out,
    *,
    max_lag: Annotated[
        list[str],
        declare_option("--max-lag", "[NAME=]LENGTH", f"{_MAX_LAG_HELP} NAME= gives one data set its own."),
    ],
    measures: Annotated[str, declare_option("--measures", "A,B", "The measures to compare.")] = _MEASURES,
    hold_out: Annotated[
        float,
        declare_option(
            "--hold-out", "FRACTION", "The fraction of the last rows that is tested on.", min=0, max=1
        ),
    ] = 0.5,
    max_rows: Annotated[
        int | None, declare_option("--max-rows", "N", "Use only the first N rows of each data set.", min=2)
    ] = None,
    max_rules: MaxRules = 3,
    input_options: InputOptions,
    threads: Threads = None,
) -> None:
    """Compare the distance measures: discover on earlier rows, and test on later ones.

    Each file or directory is one data set, named by its stem. Writes report.html and study.csv.

    Example: recurra rules study pump.csv song.npz --max-lag 100 --max-lag song=20 --out study
    """
    from recurra.data.names import deduplicate_names, find_name
    from recurra.report.rules import render_study_page

    outputs = Outputs(out, "rules study", ["report.html", "study.csv"], list_input_files(files))
    sources = dict(zip(deduplicate_names(file.stem or str(file) for file in files), files, strict=True))
    max_lags: dict[str, Any] = {}
    for name, equals, lag in sorted((text.rpartition("=") for text in max_lag), key=lambda parts: parts[1]):
        max_lags |= dict.fromkeys(
            [find_name(name, sources, "data set")] if equals else sources, parse_value(lag)
        )
    study = recurra.study_rules(
        {name: input_options.load_log([file], threads) for name, file in sources.items()},
        max_lags,
        split_names(measures) or [],
        share=1 - hold_out,
        max_rows=max_rows,
        max_rules=max_rules,
        threads=threads,
        progress=True,
    )
    outputs.write({"report.html": render_study_page(study), "study.csv": study.to_dict()}, summary=study)


def _load_target(text: str | None, pattern_keys: list[str] | None) -> tuple[Any, list[Path]]:
    """Return what --target names, and the file that holds it. A condition is returned as text."""
    from recurra.evaluation.labels import read_interval_table
    from recurra.io.serialization import SavedFile
    from recurra.results.patterns import select_patterns
    from recurra.rules.targets import load_detector

    target: Any = text
    paths = []
    if text is not None and (Path(text).exists() or not re.search("[<>=]", text)):
        path = Path(text)
        if path.is_dir():
            path /= "baseline.json" if (path / "baseline.json").is_file() else "patterns.json"
        target = (
            load_detector(SavedFile(path)) if path.suffix.lower() == ".json" else read_interval_table(path)
        )
        paths.append(path)
    if pattern_keys and not isinstance(target, recurra.Patterns):
        raise InputError("--pattern chooses among saved patterns; give their patterns.json as --target")
    return select_patterns(target, pattern_keys) if pattern_keys else target, paths


def _find_target(target: Any, log: Any, run: dict[str, Any]) -> Any:
    """Return the events of a condition in `log`, and any other `target` unchanged."""
    return recurra.find_events(log, target, **run) if isinstance(target, str) else target


def _load_selected_rules(path: Path, rule_numbers: list[int] | None) -> Rules:
    rules = load_rules(path)
    if missing_numbers := set(rule_numbers or ()) - {rule.number for rule in rules}:
        raise InputError(f"{path} has no rule {min(missing_numbers)}; it holds {len(rules)}")
    return replace(
        rules, rules=tuple(rule for rule in rules if not rule_numbers or rule.number in rule_numbers)
    )


def _build_result_files(results: RuleResults, *, unseen: bool) -> dict[str, Any]:
    from recurra.report.rules import render_rules_page

    contents = (
        render_rules_page(results, unseen=unseen),
        results.to_dict(),
        results.firings_dict(),
        results.events_dict(),
    )
    return dict(zip(_RESULT_FILES, contents, strict=True))
