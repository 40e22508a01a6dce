"""Run the examples in the README and the docs as a reader would: page by page, in an empty directory.

A page's `python` and `sh` blocks run in order. A `console` block holds what a test cannot run, such as an
installation or a job on a cluster; its Recurra commands must still parse.
"""

import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
import typer

import recurra
from recurra.cli import build_application
from recurra.io.csv_output import format_csv

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
DATA_LANGUAGES = ("text", "csv", "json")

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def iter_code_blocks(page):
    """Each block's language and code, padded so that an error gives the page's own line number."""
    text = page.read_text(encoding="utf-8")
    for match in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL):
        yield match[2], "\n" * text.count("\n", 0, match.start(3)) + re.sub(f"(?m)^{match[1]}", "", match[3])


def run_in_shell(code):
    assert "pip install" not in code, "fence an installation as console"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = ["bash", "-e", "-o", "pipefail", "-c", code]
    process = subprocess.run(shell, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def parse_commands(code):
    """Have the command line check the options of each Recurra command in the code."""
    for line in re.findall(r"(?m)(?:^|[|&:] ) *recurra (.*)", code.replace("\\\n", "")):
        words = list(
            takewhile(lambda word: word not in ("|", "&&", "<", ">"), shlex.split(line, comments=True))
        )
        command = build_application()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("recurra", words)


def write_example_logs():
    """Write the log files that the README's examples read."""
    Path("logs").mkdir()
    *trips, last = recurra.demo_log(12)
    for path, trip in [*((f"logs/{trip.name}.csv", trip) for trip in trips), ("today.csv", last)]:
        Path(path).write_text(
            format_csv({"time": trip.times} | {name: trip.column(name) for name in trip.channels})
        )


@for_each_page
def test_a_page_runs_as_written(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == ROOT / "README.md":
        write_example_logs()
    namespace = {"__name__": "__main__"}
    for language, code in iter_code_blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif language == "sh":
            run_in_shell(code)
        elif language == "console":
            parse_commands(code)
    if page.name == "tutorial.md":
        check_tutorial(**namespace)


@for_each_page
def test_every_code_block_has_a_known_language(page):
    languages = [language for language, _ in iter_code_blocks(page)]
    assert 2 * len(languages) == page.read_text(encoding="utf-8").count("```")
    assert set(languages) <= {"python", "sh", "console", *DATA_LANGUAGES}


def test_the_examples_in_the_help_parse():
    commands = list(build_application().commands.values())
    commands += [subcommand for group in commands for subcommand in getattr(group, "commands", {}).values()]
    parse_commands("\n".join(command.help for command in commands))


@pytest.mark.parametrize("line", ["recurra discover a.csv --speed", "cat a | recurra rules watch"])
def test_a_wrong_command_does_not_parse(line):
    with pytest.raises(typer.TyperException):
        parse_commands(line)


def check_tutorial(catalogue, matches, anomalies, trends, checked, check, results, **_):
    """Check the results that the tutorial's text states."""
    assert np.median(catalogue["way out"].intervals[:, 0]) < 20 and sum(map(len, matches)) >= 5
    assert anomalies.to_frame().query("anomalous")[["recording", "channel"]].values.tolist() == [
        ["trip-12", "airflow"]
    ]
    assert check.alarm and check.anomalies.to_frame().channel[0] == "airflow"
    assert trends.of("airflow").changed and trends.of("airflow").percent == pytest.approx(12, abs=3)
    assert not trends.of("pedal").changed
    for coolant in (trends.of("coolant"), checked.of("coolant")):
        assert coolant.step == pytest.approx(4, abs=0.5) and "31 July 2025" in str(coolant)
    assert results[0].precision >= 0.7 and results[0].recall >= 0.5
