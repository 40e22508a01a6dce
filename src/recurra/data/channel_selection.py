"""Exclude counters and constant columns from the searched channels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats
from recurra.data.clock import iter_differences, sample_blocks
from recurra.data.recording import Log, Recording

_MIN_COUNTER_CHANGES = 8
"""A column that changes less often than this is no counter, unless it counts in ones."""
_MEASUREMENT_UNIT = re.compile(
    r"[mkMhµ]?(V|A|W|N|Nm|Pa|bar|Hz|K|Ω|[Oo]hm)|[mµ]m|[CF℃%]|°.*|.+/.+|(?i:deg.*|volts?|psi|rpm|ppm|[mk]ph|dB.?)"
)
_MEASUREMENT_NAME = re.compile(
    r"(?i)(?<![a-z])(volt(age|s)?|potential|temp(erature?)?|pressure|soc)(?![a-z])"
)
"""Quantities that do not accumulate. Such a column is a measurement, even if it only rises."""


class _StepCounts(NamedTuple):
    """The counts of the differences between consecutive finite values."""

    total: int
    rises: int
    falls: int
    increments: int
    decrements: int


def find_constant_channels(log: Log) -> dict[str, str]:
    """Return the reason for each channel that is empty, or constant within each recording."""
    reasons = {}
    for name in log.channels:
        reason = "empty"
        for recording in log:
            low, high = _find_range(recording.column(name))
            if low < high:
                break
            reason = "constant" if low == high else reason
        else:
            reasons[name] = reason
    return reasons


def exclude_channels(log: Log, *, constant: bool) -> Log:
    """Move counters, and with `constant` the constant channels, to `extras`. At least one channel remains."""
    constant_reasons = find_constant_channels(log)
    varying = [name for name in log.channels if name not in constant_reasons]
    counters = {name: reason for name in varying if (reason := _classify_counter(log, name))}
    if len(counters) == len(varying):
        counters = {name: reason for name, reason in counters.items() if reason == "row number"}
        counters = counters if len(counters) < len(varying) else {}
    if not varying:
        constant_reasons = {name: reason for name, reason in constant_reasons.items() if reason == "empty"}
    unused = counters | (constant_reasons if constant and len(constant_reasons) < len(log.channels) else {})
    constant_names = [name for name, reason in constant_reasons.items() if reason == "constant"]
    kept = [name for name in log.channels if name not in unused]
    recordings = tuple(
        _add_constant_labels(recording, constant_names).with_channels(kept) for recording in log
    )
    return replace(log, recordings=recordings, unused={**log.unused, **unused})


def _find_range(column: Floats) -> tuple[float, float]:
    """Return the minimum and maximum finite value, or those of a sample if they already differ."""
    for values in (sample_blocks(column), column):
        values = values[np.isfinite(values)]
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if low < high:
            break
    return float(low), float(high)


def _add_constant_labels(recording: Recording, constant: Sequence[str]) -> Recording:
    """Add the constant columns to the labels, since such a number may identify the machine."""
    values = {name: _find_range(recording.column(name))[0] for name in constant}
    labels = {name: f"{value:.15g}" for name, value in values.items() if np.isfinite(value)}
    return replace(recording, labels={**recording.labels, **labels}) if labels else recording


def _classify_counter(log: Log, name: str) -> str | None:
    """Return the kind of counter that a channel is in every recording where it changes, or None."""
    if _MEASUREMENT_UNIT.fullmatch(log.units.get(name, "")) or _MEASUREMENT_NAME.search(name):
        return None
    reasons, changes = set(), 0
    for recording in log:
        column = recording.column(name)
        if _is_time_step(recording, column):
            reasons.add("time step")
            changes += len(column)
            continue
        if not (recording.clock.in_order or _is_row_number(_count_steps(sample_blocks(column)))):
            column = column[recording.clock.rows]
        # A sample rejects nearly every signal, so few need the full pass.
        for values in (sample_blocks(column), column):
            steps = _count_steps(values)
            if steps.falls and not (_is_row_number(steps) or _is_rolling_counter(values, steps)):
                return None
        if change_count := steps.rises + steps.falls:
            reasons.add("row number" if _is_row_number(steps) else "counter")
            # It may number trips or laps; but one step alone may be a switch.
            changes += change_count * (_MIN_COUNTER_CHANGES if change_count == steps.increments > 1 else 1)
    if changes < _MIN_COUNTER_CHANGES:
        return None
    return reasons.pop() if len(reasons) == 1 else "counter"


def _count_steps(values: Floats) -> _StepCounts:
    """Count the steps between finite values."""
    counts = np.zeros(len(_StepCounts._fields), np.int64)
    finite_values = values if (finite := np.isfinite(values)).all() else values[finite]
    for steps in iter_differences(finite_values):
        kinds = steps > 0, steps < 0, steps == 1, steps == -1
        counts += np.array([len(steps), *map(np.count_nonzero, kinds)])
    return _StepCounts(*counts.tolist())


def _is_row_number(steps: _StepCounts) -> bool:
    return max(steps.increments, steps.decrements) > 0.99 * steps.total


def _is_rolling_counter(values: Floats, steps: _StepCounts) -> bool:
    """Return whether `values` increment and wrap at a power of two, like a bus message's counter."""
    if 2 * steps.increments < steps.total:
        return False
    span = float(np.nanmax(values) - np.nanmin(values))
    wrap_count = int(np.count_nonzero(np.diff(values[np.isfinite(values)]) == -span))
    return span + 1 in (4, 8, 15, 16, 32, 64, 128, 256) and steps.increments + wrap_count > 0.98 * steps.total


def _is_time_step(recording: Recording, column: Floats) -> bool:
    """Return whether `column` is the time since the previous row, in seconds or milliseconds."""
    if recording.times is None or len(column) < 2 or not recording.clock.in_order:
        return False
    first_step = float(recording.clock.positions[1] - recording.clock.positions[0])
    if not any(abs(column[1] - scale * first_step) <= 0.01 * scale * first_step for scale in (1, 1000)):
        return False
    steps, values = np.diff(recording.clock.positions[:20_000]), column[1:20_000]
    steps *= 1000 if values[0] > 30 * steps[0] else 1
    return bool((np.abs(values - steps) <= 0.01 * steps).all())
