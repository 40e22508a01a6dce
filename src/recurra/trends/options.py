"""The validated options of `trend`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.conditions import Expression
from recurra.data.names import look_up_name
from recurra.data.recording import Log, Recording
from recurra.errors import InputError, check_number
from recurra.features import parse_feature_name, resolve_channels

DURATION = "duration"


@dataclass(frozen=True)
class TrendOptions:
    """The options of `trend`, with each channel spelled as in the log."""

    responses: tuple[str, ...]
    """The channels to follow."""
    features: tuple[tuple[str, str], ...] = ()
    """The features to follow, each a statistic and a channel."""
    pools_duration: bool = False
    """Whether the duration over all patterns was asked for."""
    along: str | None = None
    where: tuple[Expression, ...] = ()
    adjust: tuple[str, ...] = ()
    reference: Any = None
    false_alarms: float = 0.05

    @property
    def channels(self) -> tuple[str, ...]:
        """Every channel whose mean must be measured, the responses first."""
        others = (*self.adjust, *(name for each in self.where for name in each.channels), self.along)
        return tuple(dict.fromkeys([*self.responses, *filter(None, others)]))


def parse_options(
    log: Log,
    responses: Any = None,
    *,
    along: Any = None,
    where: Any = None,
    adjust: Any = None,
    reference: Any = None,
    false_alarms: Any = 0.05,
) -> TrendOptions:
    """Validate the arguments of `trend` against `log`. A channel's name takes precedence over a feature's."""
    if (
        isinstance(along, str)
        and look_up_name(along, [log.time or "", "time"])
        and not look_up_name(along, log.columns)
    ):
        along = None
    channels, features, pools_duration = [], [], False
    for name in _to_list(responses):
        is_derived = isinstance(name, str) and not look_up_name(name, log.columns)
        if is_derived and name.lower() == DURATION:
            pools_duration = True
        elif is_derived and (feature := parse_feature_name(name, log.columns)):
            features.append(feature)
        else:
            channels.append(name)
    options = TrendOptions(
        responses=resolve_channels(channels, "responses", log),
        features=tuple(dict.fromkeys(features)),
        pools_duration=pools_duration,
        along=None if along is None else resolve_channels([along], "along", log)[0],
        where=tuple(Expression.parse(text, "where", log) for text in _to_list(where)),
        adjust=resolve_channels(_to_list(adjust), "adjust", log),
        reference=reference,
        false_alarms=check_number(false_alarms, "false_alarms", minimum=1e-9, maximum=0.5),
    )
    roles = [*options.responses, *options.adjust, *filter(None, [options.along])]
    if duplicates := [name for name in roles if roles.count(name) > 1]:
        raise InputError(f"{duplicates[0]!r} is in two of responses, adjust and along; keep it in one")
    return options


def resolve_machine_names(machine: Any, log: Log) -> tuple[str, ...] | None:
    """Return the machine of each recording, from a column's name, a mapping by recording or a list."""
    if machine is None:
        return None
    if isinstance(machine, str):
        return tuple(_read_label(machine, recording) for recording in log)
    if hasattr(machine, "items"):
        known = {str(name): str(value) for name, value in machine.items()}
        if unnamed := [recording.name for recording in log if str(recording.name) not in known]:
            raise InputError(f"machine has no entry for the recording {unnamed[0]!r}; add one")
        return tuple(known[str(recording.name)] for recording in log)
    names = tuple(map(str, _to_list(machine)))
    if len(names) != len(log):
        raise InputError(
            f"machine has {len(names)} names for {len(log)} recordings; give one for each, duplicates aside"
        )
    return names


def _read_label(column: str, recording: Recording) -> str:
    if (name := look_up_name(column, recording.labels)) is not None:
        return recording.labels[name]
    if (name := look_up_name(column, (*recording.channels, *recording.extras))) is not None:
        values = recording.column(name)
        if len(values := np.unique(values[np.isfinite(values)])) == 1:
            return f"{values[0]:.15g}"
    raise InputError(
        f"the recording {recording.name!r} has no column {column!r} with one value throughout; "
        "name such a column as the machine, or split the recordings by it"
    )


def _to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
