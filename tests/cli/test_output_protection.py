"""No command overwrites a user's edits or another command's results, or reads results as logs."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from planted_results import build_planted_log, build_planted_patterns

import recurra
from recurra.cli import main
from recurra.io.csv_output import format_csv
from recurra.io.paths import find_log_files
from recurra.io.provenance import MANIFEST_NAME

DISCOVER = "discover log.csv --by trip --out out"
EXTEND = "match new.csv --by trip --patterns saved.json --extend --out out"
COMMANDS = {
    "discover": DISCOVER,
    "demo": "demo --out out",
    "match": "match log.csv --by trip --patterns saved.json --out out",
    "rules discover": "rules discover log.csv --by trip --max-lag 5 --out out",
    "rules test": "rules test rules.json log.csv --by trip --out out",
    "rules study": "rules study log.csv --by trip --max-lag 5 --measures euclidean --out out",
    "compare": "compare --series 1 --length 3000 --methods sequitur --out out",
}
"""The commands that write report.html."""

with_and_without_manifest = pytest.mark.parametrize("has_manifest", [True, False])


def run_command(line):
    return main(line.split())


def read_tree(directory="out"):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def write_log(path, log):
    columns = {"trip": np.repeat([trip.name for trip in log], [len(trip) for trip in log])}
    columns["time"] = np.concatenate([trip.times for trip in log])
    columns |= {name: np.concatenate([trip.column(name) for trip in log]) for name in log.channels}
    Path(path).write_text(format_csv(columns))


def write_results(line, has_manifest):
    assert run_command(line) == 0
    if not has_manifest:
        Path("out", MANIFEST_NAME).unlink()
        for path in Path("out").iterdir():  # Independent of how long the writes took.
            os.utime(path, (1e9, 1e9))


def assert_refused(line, capsys):
    before = read_tree()
    capsys.readouterr()
    assert run_command(line) == 2
    (message,) = capsys.readouterr().err.splitlines()  # No log has been read yet.
    assert "would overwrite" in message and "choose another --out" in message
    assert read_tree() == before


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """A working directory with logs and saved results. Discovery returns the planted patterns at once."""
    monkeypatch.chdir(tmp_path)
    patterns = build_planted_patterns()
    monkeypatch.setattr(recurra, "discover", lambda *_, **__: patterns)
    demo_log = build_planted_log("abcdef", tuple(units := recurra.demo_log(1).units), units=units)
    monkeypatch.setattr(recurra, "demo_log", lambda: demo_log)
    write_log("log.csv", build_planted_log())
    for path, days in (("new.csv", 10), ("newer.csv", 20)):
        trips = (
            recurra.Recording(
                trip.values + days,
                trip.channels,
                f"{trip.name}{days}",
                trip.times + np.timedelta64(days, "D"),
            )
            for trip in build_planted_log()
        )
        write_log(path, recurra.Log(tuple(trips)))
    patterns.save("saved.json")
    recurra.Rules(()).save("rules.json")


def apply_python_edit(edit):
    return lambda: edit(recurra.load("out/patterns.json")).save("out/patterns.json")


def apply_text_edit():
    path = Path("out/patterns.json")
    path.write_text(path.read_text().replace('"score":100.0', '"score":101.0'))


EDITS = {
    "name": lambda: run_command("patterns name out 1 launch"),
    "drop": lambda: run_command("patterns drop out 2"),
    "slice": apply_python_edit(lambda patterns: patterns[:1]),
    "select": apply_python_edit(lambda patterns: replace(patterns, patterns=(patterns[0][:2], patterns[1]))),
    "reformat": lambda: Path("out/patterns.json").write_text(
        json.dumps(json.loads(Path("out/patterns.json").read_text()), indent=2)
    ),
    "truncate": lambda: Path("out/patterns.json").write_text("{"),
    "by hand": apply_text_edit,
}


@with_and_without_manifest
@pytest.mark.parametrize("edit_name", EDITS)
def test_an_edited_catalogue_is_kept(edit_name, has_manifest, capsys):
    write_results(DISCOVER, has_manifest)
    EDITS[edit_name]()
    if edit_name != "by hand":  # The content alone must show these edits.
        os.utime("out/patterns.json", (1e9, 1e9))
    for line in (DISCOVER, COMMANDS["demo"], EXTEND):
        assert_refused(line, capsys)
    Path("out/patterns.json").rename("moved.json")
    assert run_command(DISCOVER) == 0


@with_and_without_manifest
@pytest.mark.parametrize("command", COMMANDS)
def test_only_the_same_command_replaces_results(command, has_manifest, capsys):
    write_results(COMMANDS[command], has_manifest)
    for other in COMMANDS.keys() - {command}:
        assert_refused(COMMANDS[other], capsys)
    assert run_command(COMMANDS[command]) == 0


@with_and_without_manifest
def test_commands_with_distinct_file_names_share_a_directory(has_manifest):
    lines = [
        DISCOVER,
        "patterns export out 1 log.csv --by trip --out out",
        "generate --length 3000 --out out",
        "score out/truth.csv out --out out",
    ]
    for line in lines:
        write_results(line, has_manifest)
    assert [run_command(line) for line in lines] == [0] * len(lines)
    assert [file.name for file in find_log_files("out")[0]] == ["series"]


@pytest.mark.parametrize(
    ("name", "line"),
    [("truth.csv", "generate --out out"), ("report.html", DISCOVER), ("results.csv", COMMANDS["rules test"])],
)
def test_a_users_own_file_is_kept(name, line, capsys):
    Path("out").mkdir()
    Path("out", name).write_text("pattern,start,stop\n1,0,9\n")
    assert_refused(line, capsys)


def test_an_edit_during_the_computation_is_kept(monkeypatch):
    assert run_command(DISCOVER) == 0

    def discover_after_edit(*_, **__):
        EDITS["name"]()
        return build_planted_patterns()

    monkeypatch.setattr(recurra, "discover", discover_after_edit)
    assert run_command(DISCOVER) == 2
    assert recurra.load("out/patterns.json")[0].name == "launch"


def test_an_extension_replaces_only_itself_or_its_base(capsys):
    assert [run_command(EXTEND), run_command(EXTEND)] == [0, 0]
    next_day = EXTEND.replace("new.csv", "newer.csv")
    for line in (next_day, DISCOVER, COMMANDS["match"]):
        assert_refused(line, capsys)
    shutil.copy("out/patterns.json", "saved.json")
    assert run_command(next_day) == 0
    assert len(recurra.load("out/patterns.json").searched) == 6


def test_a_copy_never_replaces_another_catalogue():
    assert run_command("patterns name saved.json 1 launch --save-as copy.json") == 0
    assert run_command("patterns drop saved.json 2 --save-as copy.json") == 2
    assert [pattern.name for pattern in recurra.load("copy.json")] == ["launch", None]


def test_concurrent_edits_are_all_saved():
    from recurra.results.storage import update_catalogue

    first = build_planted_patterns()[0]
    copies = tuple(replace(first, number=number) for number in range(1, 13))
    replace(build_planted_patterns(), patterns=copies).save(path := Path("saved.json"))

    def rename_pattern(number):
        update_catalogue(path, lambda patterns: patterns.rename(number, f"name {number}"))

    with ThreadPoolExecutor(12) as executor:
        list(executor.map(rename_pattern, range(1, 13)))
    assert [pattern.name for pattern in recurra.load(path)] == [f"name {number}" for number in range(1, 13)]


@with_and_without_manifest
@pytest.mark.parametrize(
    "line", [*COMMANDS.values(), "patterns export saved.json 1 log.csv --by trip --out out"]
)
def test_results_are_not_read_as_logs(line, has_manifest):
    write_results(line, has_manifest)
    Path("out/demo-drive.csv").unlink(missing_ok=True)
    result_names = read_tree().keys() - {MANIFEST_NAME}
    shutil.copy("log.csv", "out")
    for paths in ("out", "out/*", list(Path("out").glob("[!.]*"))):
        files, (note,) = find_log_files(paths)
        assert [file.name for file in files] == ["log"]
        assert all(name in note for name in result_names)


@pytest.mark.parametrize("channel", ["+5V", "-12V rail", "=a", "@bus", "'+5V"])
def test_an_escaped_channel_name_reads_back(channel):
    log = build_planted_log(channels=(channel,))
    write_log("rail.csv", log)
    build_planted_patterns(log).save("rail.json")
    assert run_command("patterns export rail.json 2 --out tables") == 0
    assert recurra.read("tables/pattern-2-template.csv").channels == (channel,)
    assert run_command("match rail.csv --by trip --shape tables/pattern-2-template.csv --out out") == 0
    assert len(recurra.load("out/shape.json")[0]) >= 4
