"""The outputs of commands: files, results on standard output, and notices on standard error."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from recurra.formatting import format_count, replace_control_characters
from recurra.io.output_directory import OutputDirectory

_READ_ARGUMENT = re.compile(
    r'\b(by|dates|dbc|decimal|sheet|signals|skip_bad|time)=(?:"([^"]*)"|(True)|False)'
)
"""An argument of `recurra.read` in a message, such as `dates="day-first"`."""


class Outputs(OutputDirectory):
    """The files that a command will write into `--out`.

    Create it before the work starts, so that a bad `--out` is refused at once.
    """

    def write(self, contents: Mapping[str, Any], summary: object = None) -> None:
        """Write the files, by name; then print `summary`, if given, and their paths.

        A content is text, or a table (a frame, or columns by name), which is written as CSV.
        """
        from recurra.io.csv_output import format_csv

        texts = {
            name: content if isinstance(content, str) else format_csv(content)
            for name, content in contents.items()
        }
        self.write_texts(texts)
        if summary is not None:
            print_result(summary)
        print_result(f"Wrote {', '.join(str(self.paths[name]) for name in contents)}")
        for name, path in self.paths.items():
            if name not in contents and path.exists():
                print_notice(f"{path} is left from an earlier run, and does not belong to these results.")


def format_source_name(inputs: Sequence[Path]) -> str:
    """Return the name of the inputs for a report's heading."""
    return inputs[0].name if len(inputs) == 1 else format_count(len(inputs), "file")


def print_result(text: object = "") -> None:
    """Print a result, such as a `TextTable`, to standard output."""
    _print_sanitized(text, sys.stdout)


def print_notice(text: object) -> None:
    """Print a message about the run, such as what was read or excluded, to standard error."""
    _print_sanitized(text, sys.stderr)


def _format_flag(argument: re.Match[str]) -> str:
    flag = "--" + argument[1].replace("_", "-")
    return flag if argument[3] else f"{flag} {shlex.quote(argument[2] or 'none')}"


def _print_sanitized(text: object, stream: TextIO) -> None:
    lines = _READ_ARGUMENT.sub(_format_flag, str(text)).split("\n")
    sanitized = "\n".join(map(replace_control_characters, lines))
    encoding = stream.encoding or "utf-8"
    print(sanitized.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
