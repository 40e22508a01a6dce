"""A job for every command: a whole process, from its start to its last file."""

import os
import subprocess
import sys
from contextlib import nullcontext

from jobs.inputs import LARGE_SIZE, MAX_LAG, build_ten_rules, list_inputs
from jobs.job import Job, Reference

ALL_INPUTS = list_inputs(LARGE_SIZE)
PLAIN_INPUTS = list_inputs(LARGE_SIZE, "plain")
DENSE_INPUTS = list_inputs(LARGE_SIZE, "plain", "periodic")
SMALL_INPUT = ALL_INPUTS[:1]

_ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has its bytecode.
_PLACEHOLDERS = {
    "LOGS": lambda case: [case.files, "--channels", ",".join(case.names)],
    "ALL": lambda case: [case.files],
    "PATTERNS": lambda case: [case.save_result(case.patterns)],
    "BASELINE": lambda case: [case.save_result(case.baseline)],
    "RULES": lambda case: [case.save_result(case.build_rule())],
    "TEN_EUCLIDEAN": lambda case: [case.save_result(build_ten_rules("euclidean"))],
    "TEN_SIDTW": lambda case: [case.save_result(build_ten_rules("sidtw"))],
    "TRUTH": lambda case: [case.save_result(case.truth)],
    "CONDITION": lambda case: [f"{case.names[0]} > 1"],
    "SAMPLES": lambda case: [len(case.values)],
}
"""What the capitals in a command line stand for."""


def prepare_process(case, *arguments, stdin_path=None):
    def run_process():
        with stdin_path.open() if stdin_path else nullcontext(subprocess.DEVNULL) as source:
            command = [sys.executable, *map(str, arguments)]
            completed = subprocess.run(
                command, cwd=case.directory, env=_ENVIRONMENT, stdin=source, capture_output=True, text=True
            )
        if completed.returncode and not completed.stdout.startswith('{"alarm": true'):
            raise RuntimeError(completed.stderr)

    return run_process


def _prepare_pandas_read(case):
    script = "import pandas, pathlib, sys; [*map(pandas.read_csv, pathlib.Path(sys.argv[1]).iterdir())]"
    return prepare_process(case, "-c", script, case.files)


READ_BASELINE = Reference("pandas reads the files", _prepare_pandas_read)
STARTUP_BASELINE = Reference("`import numpy`", lambda case: prepare_process(case, "-c", "import numpy"))


def build_command_job(name, line, inputs, reference=READ_BASELINE, piped=False, note=""):
    # A command refuses to overwrite another's results, so each gets its own output directory.
    placeholders = _PLACEHOLDERS | {"OUT": lambda _: ["-".join(["out", *name.split()])]}

    def prepare_command(case):
        arguments = [
            item
            for word in line.split()
            for item in (placeholders[word](case) if word in placeholders else [word])
        ]
        stdin_path = case.files / "0.csv" if piped else None
        return prepare_process(case, "-m", "recurra", *name.split(), *arguments, stdin_path=stdin_path)

    return Job(f"recurra {name}{note}", prepare_command, inputs, reference)


COMMANDS = [
    build_command_job("--help", "", SMALL_INPUT, STARTUP_BASELINE),
    build_command_job("demo", "--out demo", SMALL_INPUT, STARTUP_BASELINE),
    build_command_job("info", "ALL", ALL_INPUTS[:4]),
    build_command_job(
        "discover",
        "LOGS --out OUT",
        list_inputs(LARGE_SIZE, "plain", "12 channels", "recordings", "periodic"),
    ),
    build_command_job("events", "ALL --start CONDITION --min-length 10 --out OUT", ALL_INPUTS),
    build_command_job("match", "ALL --patterns PATTERNS --out OUT", ALL_INPUTS),
    build_command_job(
        "features",
        "ALL --patterns PATTERNS --out OUT",
        list_inputs(LARGE_SIZE, "plain", "recordings", "periodic"),
    ),
    build_command_job(
        "trend",
        "ALL --patterns PATTERNS --out OUT",
        list_inputs(LARGE_SIZE, "plain", "recordings", "periodic"),
    ),
    build_command_job("anomalies", "ALL --patterns PATTERNS --out OUT", DENSE_INPUTS),
    build_command_job("check", "ALL --baseline BASELINE --out OUT", PLAIN_INPUTS[1:]),
    build_command_job("watch", "--baseline BASELINE", PLAIN_INPUTS[1:], piped=True),
    build_command_job("patterns list", "PATTERNS", list_inputs(LARGE_SIZE, "periodic"), STARTUP_BASELINE),
    build_command_job(
        "patterns name",
        "PATTERNS 1 first --save-as named.json",
        list_inputs(LARGE_SIZE, "periodic"),
        STARTUP_BASELINE,
    ),
    build_command_job(
        "patterns drop",
        "PATTERNS 1 --save-as fewer.json",
        list_inputs(LARGE_SIZE, "periodic"),
        STARTUP_BASELINE,
    ),
    build_command_job("patterns export", "PATTERNS 1 ALL --out OUT", DENSE_INPUTS),
    build_command_job("rules discover", f"LOGS --max-lag {MAX_LAG} --out OUT", PLAIN_INPUTS),
    build_command_job(
        "rules discover",
        f"LOGS --target CONDITION --max-lag {MAX_LAG} --out OUT",
        PLAIN_INPUTS,
        note=", target",
    ),
    build_command_job(
        "rules test", "RULES ALL --out OUT", list_inputs(LARGE_SIZE, "plain", "recordings", "periodic")
    ),
    build_command_job("rules watch", "TEN_EUCLIDEAN", PLAIN_INPUTS, piped=True),
    build_command_job("rules watch", "TEN_SIDTW", PLAIN_INPUTS[1:], piped=True, note=", sidtw"),
    build_command_job("rules study", f"LOGS --max-lag {MAX_LAG} --out OUT", list_inputs(100_000, "plain")),
    build_command_job("generate", "--length SAMPLES --out OUT", PLAIN_INPUTS, STARTUP_BASELINE),
    build_command_job("score", "TRUTH TRUTH", list_inputs(LARGE_SIZE, "periodic"), STARTUP_BASELINE),
    build_command_job("compare", "LOGS --truth TRUTH --methods enumeration,sequitur --out OUT", PLAIN_INPUTS),
]
