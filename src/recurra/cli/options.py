"""Declare and parse command-line options, and define those that several commands share."""

import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from recurra.errors import InputError
from recurra.runtime.dask_backend import connect_client
from recurra.runtime.memory import parse_memory_budget


def declare_option(name: str, metavar: str, text: str, **typer_options: Any) -> Any:
    """Declare an option that takes a value. `typer_options` are passed to `typer.Option`."""
    return typer.Option(name, metavar=metavar, help=text, **typer_options)


def declare_flag(name: str, text: str) -> Any:
    """Declare an option that takes no value."""
    return typer.Option(name, help=text)


Out = Annotated[Path, declare_option("--out", "DIR", "The directory for the report and the tables.")]
MinLength = Annotated[
    str | None,
    declare_option(
        "--min-length",
        "LENGTH",
        "The shortest pattern: samples, or a duration such as 20s. Default: from the data.",
    ),
]
MaxLength = Annotated[
    str | None,
    declare_option(
        "--max-length",
        "LENGTH",
        "The longest pattern: samples, or a duration such as 5min. Default: from the data.",
    ),
]
MaxPatterns = Annotated[
    int | None,
    declare_option("--max-patterns", "N", "Keep the best N. Default: all that are significant.", min=1),
]
NoNormalize = Annotated[bool, declare_flag("--no-normalize", "Tell shapes apart by level and amplitude too.")]


def parse_value(text: str | None) -> Any:
    """Parse `text` as a number, a boolean, None or a JSON list; return any other text unchanged.

    This suits lengths too: the library takes an integer as samples, and text as a duration.

    >>> parse_value("200"), parse_value("90s"), parse_value("True"), parse_value(None)
    (200, '90s', True, None)
    """
    if text is None:
        return None
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def split_names(text: str | None) -> list[str] | None:
    """Split a comma-separated list.

    >>> split_names("speed, rpm")
    ['speed', 'rpm']
    """
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def parse_period(text: str) -> str | list[str | None]:
    """Split "START..END", in which either may be left out."""
    return [end.strip() or None for end in text.split("..")] if ".." in text else text


def split_assignment(pair: str) -> tuple[str, str]:
    """Split NAME=VALUE.

    >>> split_assignment("band = 0.1")
    ('band', '0.1')
    """
    name, equals, text = map(str.strip, pair.partition("="))
    if not (name and equals and split_names(text)):
        raise InputError(f"{pair!r} lacks a name or a value; write it as NAME=VALUE")
    return name, text


def parse_assignments(pairs: Iterable[str] | None) -> list[tuple[str, Any]]:
    """Parse each NAME=VALUE of `--option` to a keyword and its value."""
    return [(to_keyword(name), parse_value(text)) for name, text in map(split_assignment, pairs or ())]


def merge_options(
    assignments: Iterable[tuple[str, Any]], flags: Mapping[str, tuple[str, Any]]
) -> dict[str, Any]:
    """Merge the `assignments` of `--option` with dedicated flags, and refuse contradictory values.

    `flags` is {keyword: (the flag as typed, its value)}, for the flags that were given.

    >>> merge_options([("snr", 10), ("seed", 1)], {"seed": ("--seed 1", 1)})
    {'seed': 1, 'snr': 10}
    """
    options = dict(flags)
    for name, value in assignments:
        source = f"--option {name}={value}"
        first_source, first_value = options.setdefault(name, (source, value))
        if value != first_value:
            raise InputError(f"{source} contradicts {first_source}; give only one of them")
    return {name: value for name, (_, value) in options.items()}


def to_keyword(name: str) -> str:
    """Convert an option name that may contain hyphens to a Python keyword."""
    return name.replace("-", "_")


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter as options, and pass `command` the dataclass."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in group.__dataclass_fields__})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


Threads = Annotated[int | None, declare_option("--threads", "N", "Cores to use. Default: all.", min=1)]
SchedulerAddress = Annotated[
    str | None, declare_option("--scheduler", "ADDRESS", "Work on this Dask cluster.")
]
Workers = Annotated[
    int | None,
    declare_option("--workers", "N", "Work in N local Dask processes of --threads (1) each.", min=1, max=256),
]

CHECKPOINT_DIRECTORY = ".checkpoint"
"""The subdirectory of `--out` that holds a large job's finished blocks until its outputs are written."""


@dataclass(frozen=True)
class ResourceOptions:
    """The threads, memory and cluster that a command may use."""

    threads: Threads = None
    memory: Annotated[
        str | None,
        declare_option("--memory", "SIZE", "Memory to work in, such as 4GB. Default: half of all."),
    ] = None
    scheduler: SchedulerAddress = None
    workers: Workers = None

    @contextmanager
    def open_execution(self, output_directory: Path) -> Iterator[dict[str, Any]]:
        """Yield the execution keywords of `discover` and its peers. Write the outputs inside the block."""
        from recurra.runtime.checkpoint import Checkpoint

        # Local workers share this machine, so its default budget holds for them too.
        limit = parse_memory_budget(self.memory) if self.memory is not None or self.workers else None
        with connect_client(self.scheduler, self.workers, self.threads) as client:
            yield {
                "threads": self.threads,
                "progress": True,
                "client": client,
                "memory": limit,
                "checkpoint": output_directory / CHECKPOINT_DIRECTORY,
            }
        Checkpoint(output_directory / CHECKPOINT_DIRECTORY).remove()


def remove_checkpoint(execution: Mapping[str, Any]) -> dict[str, Any]:
    """Return the execution keywords for a function that takes no `checkpoint`."""
    return {name: value for name, value in execution.items() if name != "checkpoint"}
