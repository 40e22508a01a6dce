"""Determine which command wrote a file, and whether it was modified since.

An output directory has a manifest with the command and the digest of each file. Files without an entry (those
of release 0.2.0, copies, and frames saved from Python) are recognised by name and content.
"""

import csv
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MANIFEST_NAME = ".recurra.json"


@dataclass(frozen=True)
class ManifestEntry:
    """The provenance of one file."""

    command: str
    digests: list[str]
    """SHA-256 of the content, then of the content that it replaced: a killed run may leave either."""
    inputs: str | None = None
    """For an extended catalogue, a fingerprint of the files that it was made from."""


def read_manifest(directory: Path) -> dict[str, ManifestEntry]:
    """Return the entries by file name; empty if the manifest is absent or invalid."""
    try:
        files = json.loads((directory / MANIFEST_NAME).read_bytes())["files"]
        return {
            name: ManifestEntry(str(entry["command"]), list(entry["digests"]), entry.get("inputs"))
            for name, entry in files.items()
        }
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return {}


def format_manifest(entries: Mapping[str, ManifestEntry]) -> str:
    """Return the text of a manifest with these entries, by file name."""
    files = {
        name: {"command": entry.command, "digests": entry.digests, "inputs": entry.inputs}
        for name, entry in sorted(entries.items())
    }
    return json.dumps({"format": "recurra.manifest", "version": 1, "files": files}, indent=1) + "\n"


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


GENERATED_LOGS = frozenset({"series.csv", "demo-drive.csv"})
"""Outputs that are meant to be read as logs."""

_DEMO_PAGES = ("demo-anomalies.html", "demo-trend.html", "demo-check.html")
_DOCUMENT_NAMES = {
    *_DEMO_PAGES,
    "report.html",
    "trend.html",
    "anomalies.html",
    "check.html",
    "baseline.json",
    "check.json",
    "patterns.json",
    "shape.json",
    "rules.json",
    "model.json",
}
_EXPORT_NAME = re.compile(r"pattern-\d+-(template|aligned)\.csv")
_TABLE_HEADER = re.compile(
    rb"(\xef\xbb\xbf)?,?("  # A spreadsheet adds the byte order mark, and pandas the index column.
    rb"(pattern,(phase,)?)?recording,start,stop|_?occurrence,_?recording,_?(time|row)|pattern,occurrences,match"
    rb"|pattern,response,(machine,)?slope|machine,response,level_gap|overlap,tpr,fdr"
    rb"|rule,(firings,q|recording,row|antecedent_channels)|data,measure,samples|method,setting,(series|overlap)"
    rb")(,|\r|\n|\Z)"
)
_GENERATED_HEADER = re.compile(rb"(value|value1(,value\d+)+|trip,time,speed \[km/h\],.*)\n")

_REPORT_FILES = ("report.html", "occurrences.csv")
_RULE_FILES = ("report.html", "results.csv", "firings.csv", "events.csv")
_COMMAND_FILES = (
    ("match", ("unmatched.csv",), _REPORT_FILES),
    ("match", ("shape.json",), _REPORT_FILES),
    ("rules discover", ("rules.json", "results.csv"), _RULE_FILES),
    ("rules test", ("results.csv",), _RULE_FILES),
    ("rules study", ("study.csv",), ("report.html",)),
    ("compare", ("comparison.csv",), ("report.html", "runs.csv")),
    ("demo", ("demo-drive.csv", "occurrences.csv"), ("report.html", "patterns.json", *_DEMO_PAGES)),
    ("discover", ("occurrences.csv",), ("report.html", "patterns.json", "model.json")),
    ("trend", (), ("trend.html", "trends.csv", "deviations.csv", "fleet.csv")),
    ("anomalies", (), ("anomalies.html", "anomalies.csv", "baseline.json")),
    ("check", (), ("check.html", "check.json")),
    ("features", (), ("features.csv",)),
    ("score", (), ("scores.csv", "recoveries.csv")),
    ("generate", ("series.csv", "truth.csv"), ()),
)
"""A command, the files that together identify its output directory, and its other files. First match wins."""

_MAX_WRITE_SECONDS = 1.0
"""The largest difference between the modification times of two files of one run."""


def is_result_file(path: Path) -> bool:
    """Return whether `path` is a report, a saved result or a result table, as opposed to a log."""
    if path.name in _DOCUMENT_NAMES or _EXPORT_NAME.fullmatch(path.name):
        return True
    return path.suffix.lower() == ".csv" and _TABLE_HEADER.match(_read_prefix(path)) is not None


def infer_command(path: Path) -> str | None:
    """Return the command that wrote `path`, inferred from its sibling files; None if no command did."""
    if not _has_output_content(path):
        return None
    if _EXPORT_NAME.fullmatch(path.name):
        return "patterns export"
    for command, marker_names, other_names in _COMMAND_FILES:
        markers = map(path.with_name, marker_names)
        if path.name in marker_names + other_names and all(map(_has_output_content, markers)):
            return command
    return None


def infer_modified(path: Path) -> bool:
    """Return whether a saved result is newer than, or disagrees with, the table that was written with it."""
    if path.name not in ("patterns.json", "shape.json", "rules.json"):
        return False
    is_rules = path.name == "rules.json"
    table_path = path.with_name("results.csv" if is_rules else "occurrences.csv")
    try:
        if path.stat().st_mtime > table_path.stat().st_mtime + _MAX_WRITE_SECONDS:
            return True
        content = path.read_bytes()
        document = json.loads(content)
        with table_path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        if not content.startswith(b'{"format":"recurra.'):  # Another program has serialised it.
            return True
        if is_rules:
            return [rule["number"] for rule in document["rules"]] != [int(row["rule"]) for row in rows]
        return not _is_initial_catalogue(document, rows)
    except OSError, ValueError, LookupError, TypeError, csv.Error:
        return True


def _is_initial_catalogue(document: dict[str, Any], rows: list[dict[str, str]]) -> bool:
    """Return whether a catalogue has no names, no dropped patterns, and exactly the occurrences in `rows`."""
    patterns = document["patterns"]
    initial_name = "shape" if document["method"] == "shape" else None
    saved = [
        (pattern["number"], *interval)
        for pattern in patterns
        for interval in pattern["occurrences"]["intervals"]
    ]
    return (
        not document["dropped"]
        and all(pattern["name"] == initial_name for pattern in patterns)
        and [pattern["number"] for pattern in patterns] == list(range(1, document["next_number"]))
        and sorted(saved)
        == sorted((int(row["pattern"]), int(row["start"]), int(row["stop"])) for row in rows)
    )


def _has_output_content(path: Path) -> bool:
    if path.name in GENERATED_LOGS:
        return _GENERATED_HEADER.match(_read_prefix(path)) is not None
    if path.suffix == ".html":
        return " · Recurra</title>".encode() in _read_prefix(path)
    return path.is_file() and is_result_file(path)


def _read_prefix(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(2048)
    except OSError:
        return b""
