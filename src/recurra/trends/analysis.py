"""Under the same load, is the machine changing?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recurra import formatting
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.data.names import look_up_name
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.paths import PathLike
from recurra.measurement import measure_occurrences, require_patterns
from recurra.methods.events.measurement import add_missing_pattern
from recurra.results.patterns import Pattern, Patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory
from recurra.trends.fleet import compare_machines
from recurra.trends.layout import build_layout
from recurra.trends.measurements import (
    Measurements,
    OccurrenceTable,
    TrendMeasurer,
    WindowTable,
    compute_window_length,
)
from recurra.trends.measures import TrendContext
from recurra.trends.multiple_testing import run_tests
from recurra.trends.options import TrendOptions, parse_options, resolve_machine_names
from recurra.trends.results import Trends
from recurra.trends.row import Trend, build_trend
from recurra.trends.series import list_series
from recurra.trends.statistics.nuisance import CYCLE_NAMES


def trend(
    data: Any,
    patterns: Patterns | Pattern | Sequence[Pattern],
    responses: str | int | Sequence[str | int] | None = None,
    *,
    along: str | int | None = None,
    where: str | Sequence[str] | None = None,
    adjust: str | int | Sequence[str | int] | None = None,
    machine: str | Mapping[Any, Any] | Sequence[Any] | None = None,
    reference: Any = None,
    false_alarms: float = 0.05,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Trends:
    """Follow response channels, such as airflow, through the occurrences of load patterns.

    Each response is adjusted for the load, and gets a trend in each pattern and one over all of them. Each
    pattern's duration, amplitude and frequency get one too. A slope is in the response's unit **per day**;
    per unit of the channel `along`; or, without times, per recording or per row.

    Parameters
    ----------
    data
        As for `discover`, with the patterns' channels and the responses: the data that the patterns were
        found in, or new data.
    patterns
        A catalogue, one pattern, or a list of patterns.
    responses
        Channels, or columns of `extract_features` such as "negative_integral_Current". By default all
        channels without another role.
    along
        The channel that is the axis, such as an odometer; by default time.
    where
        Conditions such as "coolant > 80", which the mean of an occurrence must pass.
    adjust
        Channels to adjust for as well, such as the ambient temperature.
    machine
        Each recording's machine: a column, a mapping from recordings' names, or a list.
    reference
        The end of the period that deviations count from, or its start and end; by default the first quarter.
    false_alarms : float
        The family-wise error rate: the probability that any row is `changed` when nothing has changed.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Trends
        A `Trend` for each response and pattern, and one for each response over all patterns.
    """
    catalogue = require_patterns(patterns)
    with ExecutionContext(threads, progress, client, memory, checkpoint) as execution:
        executor = BlockExecutor.from_data(data, execution)
        catalogue = add_missing_pattern(executor, catalogue)
        log = executor.metadata
        options = parse_options(
            log,
            responses,
            along=along,
            where=where,
            adjust=adjust,
            reference=reference,
            false_alarms=false_alarms,
        )
        machine_names, named_channels = resolve_machine_names(machine, log), options.channels
        if responses is None:
            names = [machine] if isinstance(machine, str) else []
            names += [name for pattern in catalogue for name in pattern.channels]
            excluded = {*options.adjust, options.along, *(look_up_name(name, log.channels) for name in names)}
            options = replace(options, responses=tuple(name for name in log.channels if name not in excluded))
        measurer = TrendMeasurer(
            replace(options, reference=None), compute_window_length(catalogue), int(executor.row_counts.sum())
        )
        (occurrences, windows), step = measure_occurrences(executor, catalogue, measurer, named_channels)
    measurements = Measurements(
        OccurrenceTable(**occurrences),
        WindowTable(**windows),
        recording_names=tuple(recording.name for recording in log),
        has_dates=log[0].times is not None and log[0].times.dtype.kind == "M",
        step=step,
    )
    return analyze_measurements(
        measurements, catalogue, options, machine_names, {**catalogue.units, **log.units}
    )


def analyze_measurements(
    measurements: Measurements,
    patterns: Patterns,
    options: TrendOptions,
    machine_names: Sequence[str] | None,
    units: Mapping[str, str],
) -> Trends:
    """Run the statistics of `trend`, which read no recording."""
    layout = build_layout(measurements, options, machine_names, units)
    context = TrendContext(measurements, layout, patterns, options, units)
    period = None if options.reference is None else layout.axis.parse_period(options.reference)
    _check_selection(context, period)
    machine_indices = range(len(layout.machines) if patterns else 0)
    all_series = [series for index in machine_indices for series in list_series(context, index)]
    trends = tuple(
        build_trend(result, context, period) for result in run_tests(all_series, options.false_alarms)
    )
    comparisons = compare_machines(context, trends) if patterns else ()
    return Trends(trends, comparisons, tuple(_list_notes(context, trends)), context=context)


def _check_selection(context: TrendContext, period: tuple[float, float] | None) -> None:
    """Raise an error if an option leaves no occurrence, which is a mistake and not a finding."""
    positions, axis, options = context.layout.occurrences.positions, context.layout.axis, context.options
    if not len(positions):
        return
    for name in options.channels[len(options.responses) :]:
        if np.isnan(context.get_means(context.measurements.occurrences, [name])).all():
            raise InputError(f"{name!r} has no values during any occurrence; choose another channel")
    if options.where and not context.usable_occurrences.any():
        raise InputError(f"no occurrence has {' and '.join(map(str, options.where))}; loosen where")
    if period and not ((period[0] <= positions) & (positions < period[1])).any():
        ends = float(np.nanmin(positions)), float(np.nanmax(positions))
        first, last = (axis.format_position(end, ends[1] - ends[0], exact=True) for end in ends)
        raise InputError(f"no occurrence lies in the reference period; choose one between {first} and {last}")


def _list_notes(context: TrendContext, trends: Sequence[Trend]) -> Iterator[str]:
    layout, options, occurrences = context.layout, context.options, context.measurements.occurrences
    if not (total := len(occurrences)):
        yield (
            "The patterns do not occur in this data."
            if context.patterns
            else "There are no patterns to follow."
        )
        return
    if (usable_count := int(context.usable_occurrences.sum())) < total:
        reason = (
            f"have {' and '.join(map(str, options.where))}" if options.where else "have every value needed"
        )
        yield f"{usable_count:,} of {total:,} occurrences {reason}; the rest count only for frequency."
    for name in options.responses:
        if missing_count := int(np.isnan(context.get_means(occurrences, [name])).sum()):
            yield f"{name} is missing in {missing_count:,} of {formatting.format_count(total, 'occurrence')}."
    if layout.axis.name == "recording" and options.along is None:
        yield "The recordings share no clock, so they are taken to be in order of age, and count from 0."
    if layout.misdated_recordings:
        listing = format_list(layout.misdated_recordings, max_count=4)
        yield f"Left out for lying over 15 years from the other dates: {listing}."
    if all(trend.model is None for trend in trends):
        yield "A trend needs occurrences on three or more days, or spread through one long recording."
    for cycle_name in CYCLE_NAMES:
        names = [t.response for t in trends if t.cycle_name == cycle_name and t.series.pattern is None]
        if names:
            listing = format_list(list(dict.fromkeys(names)), max_count=4)
            yield f"A {cycle_name} cycle was allowed for in {listing}."
    if any(trend.may_be_seasonal for trend in trends):
        yield "In under a year of data, seasons can look like wear: adjust for ambient temperature."
