"""The inputs of commands: the options for reading logs, and saved results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

import recurra
from recurra.cli.options import declare_flag, declare_option, remove_checkpoint, split_names
from recurra.cli.outputs import print_notice
from recurra.errors import InputError
from recurra.io.paths import expand_paths

if TYPE_CHECKING:
    from recurra import LazyLog, Log, Matches, Patterns, RuleResults, Rules


Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILES", help="Logs, directories or globs: CSV, Parquet, MDF, CAN and more."),
]
Time = Annotated[
    str | None, declare_option("--time", "COL", "The time column, or 'none'. Default: it is found.")
]
By = Annotated[str | None, declare_option("--by", "COL", "Make a recording of each value of this column.")]
Dates = Annotated[
    str | None,
    declare_option("--dates", "ORDER", "day-first, month-first or year-first, if a file leaves it open."),
]
StreamDecimal = Annotated[
    Literal[".", ","] | None, declare_option("--decimal", "MARK", "'.' or ',', if the input leaves it open.")
]


@dataclass(frozen=True)
class InputOptions:
    """The options for reading logs, which every command shares."""

    channels: Annotated[
        str | None,
        declare_option("--channels", "A,B", "The columns to use. Default: all but counters and dead ones."),
    ] = None
    time: Time = None
    by: By = None
    signals: Annotated[
        str | None,
        declare_option(
            "--signals", "COL", "The column that names each row's signal, or 'none'. Default: it is found."
        ),
    ] = None
    invalid: Annotated[
        list[str] | None,
        declare_option(
            "--invalid", "CODES", "Values that mean 'missing': 255,-999 or speed=255. May be repeated."
        ),
    ] = None
    sheet: Annotated[
        str | None, declare_option("--sheet", "NAME", "The sheet of a workbook. Default: the largest.")
    ] = None
    decimal: Annotated[
        str | None, declare_option("--decimal", "MARK", "'.' or ',', if a file leaves it open.")
    ] = None
    dates: Dates = None
    dbc: Annotated[
        list[Path] | None,
        declare_option("--dbc", "FILE", "The DBC file that decodes raw CAN frames. May be repeated."),
    ] = None
    skip_bad: Annotated[
        bool, declare_flag("--skip-bad", "Go on without files that cannot be read, and cut-off last rows.")
    ] = False

    def to_arguments(self, required_channels: Sequence[str] | None = None) -> dict[str, Any]:
        """Return the keyword arguments of `recurra.read`; `required_channels` is the default selection."""
        return asdict(self) | {
            "channels": split_names(self.channels) if self.channels is not None else required_channels,
            "time": False if self.time == "none" else self.time,
            "signals": False if self.signals == "none" else self.signals and split_names(self.signals),
            "invalid": _parse_invalid_codes(self.invalid or ()),
        }

    def open_log(
        self, files: Iterable[Path], execution: dict[str, Any], required_channels: Sequence[str] | None = None
    ) -> Log | LazyLog:
        """Open `files` and print a summary of them. A large log stays on disk.

        `execution` is what `ResourceOptions.open_execution` yields.
        """
        log = recurra.read(files, **self.to_arguments(required_channels), **remove_checkpoint(execution))
        print_notice(f"Read {log!r}")
        return log

    def load_log(
        self,
        files: Iterable[Path],
        threads: int | None = None,
        required_channels: Sequence[str] | None = None,
    ) -> Log:
        """Like `open_log`, but always read the log into memory."""
        return cast(
            "Log",
            self.open_log(files, {"lazy": False, "threads": threads, "progress": True}, required_channels),
        )


def list_input_files(files: Sequence[Path] | None) -> list[Path]:
    """Expand directories and globs, so that `Outputs` can refuse to overwrite any input."""
    return [file.path for file in expand_paths(files)] if files else []


def remove_printed_notes[Result: ("Patterns", "Matches", "Rules", "RuleResults")](
    result: Result, log: Log | LazyLog
) -> Result:
    """Return `result` without the notes of `log`, which were printed when it was read."""
    return replace(result, notes=tuple(note for note in result.notes if note not in log.notes))


def _parse_invalid_codes(texts: Iterable[str]) -> dict[str | None, list[float]]:
    """Return the invalid codes by channel; those under None apply to all channels.

    >>> _parse_invalid_codes(["255", "rpm=-1,0xFF"])
    {None: [255.0], 'rpm': [-1.0, 255]}
    """
    codes: dict[str | None, list[float]] = {}
    for text in texts:
        channel = None
        for item in text.split(","):
            name, equals, code = item.rpartition("=")
            channel = name.strip() if equals else channel
            try:
                number = int(code, 16) if "x" in code.lower() else float(code)
            except ValueError:
                raise InputError(f"--invalid is {text!r}; give numbers, such as 255 or speed=255") from None
            codes.setdefault(channel, []).append(number)
    return codes


def make_directory_resolver(name: str) -> Callable[[Path | None], Path | None]:
    """Return an option callback that resolves a directory to the file `name` in it."""
    return lambda path: path / name if path is not None and path.is_dir() else path


PatternsOption = Annotated[
    Path,
    declare_option(
        "--patterns",
        "FILE",
        "The patterns.json that discover wrote, or its directory.",
        callback=make_directory_resolver("patterns.json"),
    ),
]


def load_patterns(path: Path) -> Patterns:
    """Open saved patterns; a file of another kind is refused."""
    from recurra.io.serialization import SavedFile
    from recurra.results.storage import deserialize_result

    return deserialize_result(SavedFile(path))


def load_rules(path: Path) -> Rules:
    """Open saved rules; a file of another kind is refused."""
    from recurra.io.serialization import SavedFile
    from recurra.rules.storage import deserialize_result

    return deserialize_result(SavedFile(path))
