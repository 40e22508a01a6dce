"""Prepare the inputs of a match: extract a shape from a log, and map channels onto a pattern's names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from recurra.data.durations import parse_duration
from recurra.data.names import look_up_name
from recurra.data.recording import Log, Recording
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.conversion import as_log
from recurra.io.lazy_log import LazyLog, build_metadata_log


def extract_excerpt(log: Log | LazyLog, name: str | None, start: str | None, stop: str | None) -> Recording:
    """Return rows `[start, stop)` of the recording `name`, which may be None if `log` has only one.

    `start` and `stop` are each a row ("1200"), a time since the recording began ("90s"), or None for its end.
    """
    names = [str(recording.name) for recording in build_metadata_log(log)]
    if name is None and len(log) > 1:
        raise InputError(
            f"recording is not given, and the log has several; choose one of {format_list(names)}"
        )
    if name is not None and name not in names:
        raise InputError(f"there is no recording {name!r}; choose one of {format_list(names)}")
    index = 0 if name is None else names.index(name)
    rows = [int(end) for end in (start, stop) if end and end.isdecimal()]
    # The entire recording may not fit in memory.
    if isinstance(log, LazyLog) and len(rows) == 2 and rows[0] < rows[1] <= log.sizes[index]:
        return replace(log.reader.read([log.build_request(index, *rows)])[0], extras={})
    recording = log[index]
    start_row = 0 if start is None else _parse_row(recording, start, "start")
    stop_row = len(recording) if stop is None else _parse_row(recording, stop, "stop")
    if not start_row < stop_row <= len(recording):
        raise InputError(
            f"rows {start_row} to {stop_row} are not a part of {recording.name}; "
            f"give a start before the stop, within its {len(recording)} rows"
        )
    times = None if recording.times is None else recording.times[start_row:stop_row]
    return replace(recording, values=recording.values[start_row:stop_row], times=times, extras={})


def _parse_row(recording: Recording, text: str, parameter: str) -> int:
    if text.isdecimal():
        return int(text)
    if (seconds := parse_duration(text)) is None:
        raise InputError(f"{parameter} is {text!r}; give a row, or a time since the start such as 90s")
    if recording.times is None:
        raise InputError(f"{parameter} is {text!r}, but the data has no times; give a row")
    clock = recording.clock
    if seconds > clock.positions[-1] + clock.step:
        raise InputError(f"{parameter} is {text!r}, past the end of {recording.name}; give an earlier time")
    index = int(np.searchsorted(clock.positions, seconds))
    return int(clock.rows[index]) if index < len(clock.rows) else len(recording)


def get_required_channels(columns: Sequence[str]) -> Sequence[str] | None:
    """Return the channels to read for templates with these `columns`; None (all) if those are positional."""
    return None if all(name.isdigit() for name in columns) else columns


def find_channel_substitutes(log: Log | LazyLog, columns: Sequence[str]) -> dict[str, str]:
    """Pair the channels of `log` with `columns` by position, if they are as many under other names.

    Return {channel of `log`: column}, or an empty dict if no substitution is needed or possible.
    """
    if (
        get_required_channels(columns) is None
        or len(log.channels) != len(columns)
        or all(look_up_name(name, log.columns) for name in columns)
    ):
        return {}
    return dict(zip(log.channels, columns, strict=True))


def rename_channels(log: Log | LazyLog, new_names: Mapping[str, str]) -> Log:
    """Load `log` and rename its channels; `new_names` has an entry for each."""
    log = as_log(log)
    channels = tuple(new_names[name] for name in log.channels)
    recordings = tuple(
        replace(
            recording,
            channels=channels,
            states=frozenset(new_names.get(name, name) for name in recording.states),
        )
        for recording in log
    )
    units = {new_name: log.units[name] for name, new_name in new_names.items() if name in log.units}
    return replace(log, recordings=recordings, units=units)
