"""The options of `read`, as every step of reading receives them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from recurra.data.columns import ColumnKind
from recurra.data.names import find_name, look_up_name
from recurra.errors import InputError, check_choice, check_flag, check_number
from recurra.io.timestamps import DATE_ORDERS, YEAR_FIRST, is_time_name

type InvalidCodes = float | Iterable[float]


@dataclass(frozen=True)
class ReadOptions:
    """The validated arguments of `read` that apply to each file; `read` documents them."""

    channels: tuple[str, ...] | None = None
    time: str | Literal[False] | None = None
    by: str | None = None
    signals: tuple[str, ...] | Literal[False] | None = None
    invalid: Mapping[str | None, tuple[float, ...]] = field(default_factory=dict)
    """The codes of each channel; those under None apply to all channels."""
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    dbc: tuple[Path, ...] = ()
    skip_bad: bool = False
    threads: int | None = None
    """The threads that an adapter may use for one file; None means one."""

    def select_columns(self, kinds: Mapping[str, ColumnKind]) -> list[str]:
        """Return the columns that an adapter must load, given the kind of each column of the file.

        These are all columns, or else `channels` and the columns that may hold their times and labels.
        """
        if self.channels is None:
            return list(kinds)
        names = [*self.channels, *filter(None, self.invalid)]
        absent_names = [name for name in names if not look_up_name(name, kinds)]
        if self.signals or any("text" in kinds.values() or name.isdigit() for name in absent_names):
            return list(kinds)  # In a long-format table, the channels are named by cells.
        selected = {find_name(name, kinds, "channel") for name in names}
        selected |= {look_up_name(name, kinds) or "" for name in (self.time, self.by) if name}
        selected.add(next((name for name, kind in kinds.items() if kind != "text"), ""))
        return [
            name for name, kind in kinds.items() if name in selected or kind != "number" or is_time_name(name)
        ]


def check_options(
    *,
    channels: Any = None,
    time: Any = None,
    by: Any = None,
    signals: Any = None,
    invalid: Any = None,
    sheet: Any = None,
    decimal: Any = None,
    dates: Any = None,
    dbc: Any = None,
    skip_bad: Any = False,
    threads: int | None = None,
) -> ReadOptions:
    """Validate the arguments of `read`."""
    by_channel = invalid if isinstance(invalid, Mapping) else {} if invalid is None else {None: invalid}
    return ReadOptions(
        channels=_check_names(channels, "channels"),
        time=None if time is None or time is True else False if time is False else str(time),
        by=None if by is None else str(by),
        signals=False if signals is False else None if signals is True else _check_names(signals, "signals"),
        invalid={
            None if name is None else str(name): tuple(
                check_number(code, "invalid")
                for code in ([codes] if isinstance(codes, Real | str) else codes)
            )
            for name, codes in by_channel.items()
        },
        sheet=None if sheet is None else str(sheet),
        decimal=None if decimal is None else check_choice(decimal, "decimal", (".", ",")),
        dates=None if dates is None else check_choice(dates, "dates", (*DATE_ORDERS, YEAR_FIRST)),
        dbc=_check_paths(dbc, "dbc"),
        skip_bad=check_flag(skip_bad, "skip_bad"),
        threads=threads,
    )


def _check_names(value: Any, parameter: str) -> tuple[str, ...] | None:
    if value is None:
        return None
    if not (names := tuple(map(str, [value] if isinstance(value, str | int) else value))):
        raise InputError(f"{parameter} is empty", "name at least one column, or leave it out")
    return names


def _check_paths(value: Any, parameter: str) -> tuple[Path, ...]:
    """Return absolute paths, since a worker may have another working directory."""
    items = (
        []
        if value is None
        else list(value)
        if isinstance(value, Iterable) and not isinstance(value, str)
        else [value]
    )
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(f"{parameter} is {value!r:.80}", "give a path or a list of paths")
    paths = tuple(Path(item).expanduser().absolute() for item in items)
    for path in paths:
        if not path.is_file():
            raise InputError(f"{parameter} is {str(path)!r}, which is not a file", "check the path")
    return paths
