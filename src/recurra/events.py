"""`find_events`: find the events that conditions on channel values define."""

from dataclasses import replace
from typing import Any

from recurra.blockwise.intervals import build_display_log, get_columns
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.conditions import Expression
from recurra.data.durations import parse_duration
from recurra.data.series import Series
from recurra.discovery import compute_fingerprints
from recurra.errors import InputError, check_choice
from recurra.io.conversion import as_series
from recurra.io.paths import PathLike
from recurra.methods.events.definition import EventDefinition
from recurra.methods.events.detection import detect_events
from recurra.methods.events.measurement import build_event_pattern, measure_events
from recurra.results.patterns import Pattern, Patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory


def find_events(
    data: Any,
    start: str,
    stop: str | None = None,
    *,
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    start_at: str = "last",
    merge_within: int | str | None = None,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Patterns:
    """Find the events that lead from one condition to another, or during which a condition holds.

    Parameters
    ----------
    data
        As for `discover`. No event crosses a long gap or the end of a recording.
    start : str
        Comparisons of channels with numbers in the channels' units, joined by "and" and "or", such as
        "speed < 1 and gear == 1". Without `stop`, an event is a run of rows that satisfy it.
    stop : str, optional
        Likewise. An event runs from the last row that satisfies `start` through the first that satisfies
        `stop`. If `start` still holds there, the event starts where `start` became true.
    min_length, max_length : int or str, optional
        Samples, or durations such as "15s" if the data has times. Shorter and longer events are excluded.
    start_at : {"last", "first"}
        With "first", an event starts where `start` first becomes true after the previous `stop`. That
        gives a threshold with hysteresis: from "coolant > 100" until "coolant < 95".
    merge_within : int or str, optional
        Without `stop`, events that are at most this far apart are merged, before the length limits apply.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Patterns
        One pattern in the channels of the conditions, whose occurrences are the events, as `[start, stop)`
        in rows of their recordings; or none, with the reason in `notes`. `match` and every later step
        find its events in new data by the conditions, not by the template.

    Examples
    --------
    >>> from pandas import DataFrame
    >>> log = DataFrame({"speed": [0, 0, 0, 10, 20, 30, 40, 20, 0, 15, 35]})
    >>> find_events(log, "speed < 1", "speed >= 30")[0].intervals.tolist()
    [[2, 6], [8, 11]]
    """
    check_choice(start_at, "start_at", ("last", "first"))
    if stop is not None and merge_within is not None:
        raise InputError(
            f"merge_within is {merge_within!r}, but it applies only without stop; omit one of them"
        )
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        start_expression = Expression.parse(start, "start", executor.metadata)
        stop_expression = None if stop is None else Expression.parse(stop, "stop", executor.metadata)
        definition = EventDefinition(start_expression, stop_expression, start_at)
        series = as_series(executor.sample, channels=definition.channels)
        lengths = {"min_length": min_length, "max_length": max_length, "merge_within": merge_within}
        limits: dict[str, Any] = {
            name: _convert_length(series, length, name)
            for name, length in lengths.items()
            if length is not None
        }
        if limits.get("min_length", 0) > limits.get("max_length", float("inf")):
            raise InputError(
                f"min_length {min_length!r} is above max_length {max_length!r}; swap or change them"
            )
        definition = replace(definition, **limits, step=series.step)
        detection = detect_events(executor, series, definition)
        patterns: tuple[Pattern, ...] = ()
        if len(detection.events):
            pattern = build_event_pattern(executor, series, definition, detection.events)
            occurrences = measure_events(executor, series, detection.events, pattern.template)
            patterns = (replace(pattern, **get_columns(occurrences), score=float(len(occurrences))),)
        log = build_display_log(executor, series, patterns)
        fingerprints = compute_fingerprints(executor, series.channels)
    return Patterns(
        patterns=tuple(replace(pattern, log=log) for pattern in patterns),
        method="events",
        settings=definition.serialize(),
        units=series.log.units,
        unused={},
        extent=detection.extent,
        notes=(*log.notes, *detection.notes),
        log=log,
        searched=tuple(recording.name for recording in executor.metadata),
        fingerprints=fingerprints,
    )


def _convert_length(series: Series, length: Any, name: str) -> float:
    """Return a length in samples, or a duration, as seconds; as rows if `series` has no times."""
    sample_count = series.to_sample_count(length, name)
    return parse_duration(length) or sample_count * (series.step or 1.0)
