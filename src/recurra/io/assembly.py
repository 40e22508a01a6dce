"""Join logs into one, with common channels, units and kind of time."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from recurra.data.clock import REPAIR_NOTES
from recurra.data.names import deduplicate_names, look_up_name
from recurra.data.recording import Log, Recording, is_unnamed
from recurra.errors import InputError
from recurra.formatting import format_count, format_list, truncate_lines
from recurra.io.units import convert_units

_MAX_NOTES = 8


def join_logs(logs: Sequence[Log]) -> Log:
    """Concatenate the recordings of `logs`, and convert each column to the first unit that it has.

    A channel that a recording lacks is missing in it. Repeated recording names are numbered.
    """
    units: dict[str, str] = {}
    recordings, conversion_notes = list[Recording](), []
    for log in logs:
        absent_names = units.keys() - log.units.keys()  # They may be the same columns, spelled differently.
        targets = {
            name: target
            for name, unit in log.units.items()
            if (target := units.get(name) or units.get(look_up_name(name, absent_names) or "", unit)) != unit
        }
        units = {**log.units, **targets, **units} if log.units.keys() - units.keys() else units
        recordings += [_convert_recording(recording, log.units, targets) for recording in log]
        conversion_notes += [
            f"Converted {name} from {log.units[name]} to {unit}." for name, unit in targets.items()
        ]
    if not recordings:
        raise InputError("the data holds no recordings", "give at least one")
    notes = [*_describe_undated(recordings), *conversion_notes, *(note for log in logs for note in log.notes)]
    recordings = _align_time_kinds(_align_channels(recordings))
    if len({str(recording.name) for recording in recordings}) < len(recordings):
        names: Iterable[str | int] = range(len(recordings))
        if not all(isinstance(recording.name, int) for recording in recordings):
            names = deduplicate_names(str(recording.name) for recording in recordings)
        recordings = [
            replace(recording, name=name) for recording, name in zip(recordings, names, strict=True)
        ]
    channels = recordings[0].channels
    names_with_unit = units.keys() - {*channels, *(name for each in recordings for name in each.extras)}
    units |= {
        name: units[key]
        for name in channels
        if name not in units and (key := look_up_name(name, names_with_unit))
    }
    unused = {name: reason for log in logs for name, reason in log.unused.items() if name not in channels}
    notes = truncate_lines(list(dict.fromkeys(notes)), _MAX_NOTES)
    return Log(tuple(recordings), units, tuple(notes), unused, logs[0].time)


def add_repair_notes(log: Log, repairs: Counter[str] | None = None) -> Log:
    """Add a note for each kind of clock repair. `repairs` defaults to the counts in the clocks of `log`."""
    if repairs is None:
        repairs = sum(
            (recording.clock.repairs for recording in log if recording.times is not None), Counter()
        )
    notes = [
        text.format(format_count(repairs[kind], noun))
        for kind, (noun, text) in REPAIR_NOTES.items()
        if repairs[kind]
    ]
    return replace(log, notes=tuple(dict.fromkeys((*log.notes, *notes))))


def _convert_recording(
    recording: Recording, units: Mapping[str, str], targets: Mapping[str, str]
) -> Recording:
    if not targets:
        return recording
    values, extras = recording.values.copy("F"), dict(recording.extras)
    for name, target in targets.items():
        subject = f"{name} (see recording {recording.name!r})"
        if name in recording.channels:
            values[:, recording.channels.index(name)] = convert_units(
                recording.column(name), units[name], target, subject
            )
        elif name in extras:
            extras[name] = convert_units(extras[name], units[name], target, subject)
    return replace(recording, values=values, extras=extras)


def _align_channels(recordings: list[Recording]) -> list[Recording]:
    first, names = recordings[0], list(recordings[0].channels)
    renamed = []
    for recording in recordings:
        if recording.channels != first.channels:
            channels = tuple(look_up_name(name, names) or name for name in recording.channels)
            if is_unnamed(recording) and len(channels) == len(first.channels):
                channels = first.channels
            channels = channels if len(set(channels)) == len(channels) else recording.channels
            if not set(channels) & {*names, *first.extras} or (is_unnamed(recording) and is_unnamed(first)):
                raise InputError(
                    f"recording {first.name!r} has the channels {format_list(first.channels, max_count=4)} "
                    f"but {recording.name!r} has {format_list(channels, max_count=4)}",
                    "give recordings of one kind",
                )
            recording = replace(recording, channels=channels)
            names += [name for name in channels if name not in names]
        renamed.append(recording)
    return [recording.with_channels(names) for recording in renamed]


def _describe_undated(recordings: list[Recording]) -> list[str]:
    """Return a note if only some of the recordings have dates."""
    names = [str(each.name) for each in recordings if each.times is not None and each.times.dtype.kind != "M"]
    if not 0 < len(names) < len(recordings):
        return []
    return [
        f"There is no date for {format_list(names, max_count=3)}, so all times are given in seconds; "
        "a date such as 2025-04-30 in a file's name supplies one."
    ]


def _align_time_kinds(recordings: list[Recording]) -> list[Recording]:
    """If some recordings have seconds, convert the datetimes of the others to seconds since 1970."""
    names = {None if each.times is None else each.times.dtype.kind: each.name for each in recordings}
    if None in names and len(names) > 1:
        timed_name = next(name for kind, name in names.items() if kind)
        raise InputError(
            f"recording {timed_name!r} has times but {names[None]!r} has none",
            "give times to all, or ignore them with time=False",
        )
    if len(names) == 1:
        return recordings
    return [
        replace(each, times=each.times - np.datetime64(0, "ns"))
        if each.times is not None and each.times.dtype.kind == "M"
        else each
        for each in recordings
    ]
