"""Which cycles went wrong?"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from recurra.anomalies.baseline import (
    Baseline,
    build_channel_query,
    compute_interval_p_values,
    get_bands,
    score_intervals,
)
from recurra.anomalies.fitting import fit_baseline
from recurra.anomalies.measuring import MatchedLog
from recurra.anomalies.results import Anomalies
from recurra.arrays import Ints, Mask
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.data.names import look_up_name
from recurra.data.recording import Log, is_unnamed
from recurra.data.series import MAX_CHANNELS
from recurra.errors import InputError, check_number
from recurra.features import resolve_channels
from recurra.formatting import format_list
from recurra.io.paths import PathLike
from recurra.io.units import convert_units
from recurra.measurement import require_patterns
from recurra.outliers.model import MIN_PROFILE_COUNT
from recurra.outliers.significance import select_discoveries
from recurra.outliers.variants import select_regular_patterns
from recurra.results.patterns import Pattern, Patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory
from recurra.trends.axis import DAY, Axis

_TIME_PATTERN = re.compile(r"[-+\d][-+:.,/ \dTZe]*")
"""Text that may be a date or a number."""
_SHORT_REFERENCE = (
    f"reference has under {MIN_PROFILE_COUNT} occurrences of each pattern; give more healthy data"
)

type _PeriodTest = Callable[[Ints, Ints, Any], Mask]
"""Takes the recording indices, the intervals and the times of rows; returns which lie in a period."""


def detect_anomalies(
    data: Any,
    patterns: Patterns | Pattern | Sequence[Pattern],
    reference: Any = None,
    channels: str | int | Sequence[str | int] | None = None,
    *,
    false_alarms: float = 0.05,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Anomalies:
    """Rank the occurrences of patterns by how far they lie from the healthy ones, in any channel.

    Activity that matches no pattern, or only one that the healthy data lacks, is compared with the nearest
    healthy pattern.

    Parameters
    ----------
    data
        As for `discover`. The patterns are matched in it.
    patterns
        A catalogue, one pattern, or a list of patterns.
    reference : optional
        Healthy data, in any form that `data` may have; or a healthy period of `data`, as its end or as
        `(start, end)`, in dates, seconds, rows or numbers of recordings as for `trend`. By default the bulk
        of `data` is healthy, which works while faults are rare or gross.
    channels
        The channels to compare, by name or by an array's column numbers; by default all.
    false_alarms : float
        The false discovery rate of `anomalous`: the expected fraction of healthy intervals among those that
        are flagged. On healthy data it is the probability that any is flagged.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Anomalies
        A row for each occurrence and each unmatched active interval, and the `baseline` for later logs.
    """
    catalogue = require_patterns(patterns)
    false_alarms = check_number(false_alarms, "false_alarms", minimum=1e-9, maximum=0.5)
    if not catalogue:
        raise InputError(
            "patterns is empty, so nothing can be compared; give patterns that occur in the data"
        )
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        log = executor.metadata
        names = log.channels if channels is None else resolve_channels(channels, "channels", log)
        if not 0 < len(names) <= MAX_CHANNELS:
            raise InputError(f"channels has {len(names):,} names; choose from 1 to {MAX_CHANNELS}")
        if reference is None or is_period(reference):
            period_test = None if reference is None else _build_period_test(executor, reference)
            anomalies = _fit_log(executor, catalogue, names, period_test, is_healthy=False)
        else:
            baseline = _fit_reference(reference, executor, catalogue, names, is_default=channels is None)
            anomalies = score_log(executor, baseline)
    if reference is not None and not anomalies.baseline.models:
        raise InputError(_SHORT_REFERENCE)
    return replace(anomalies, anomalous=select_discoveries(anomalies.p_values, false_alarms))


def score_log(executor: BlockExecutor, baseline: Baseline) -> Anomalies:
    """Score a log against a baseline that has models. No row is marked as anomalous yet."""
    executor = _name_channels(executor, baseline.source_channels)
    log, query = executor.metadata, build_channel_query(baseline)
    has_extras = set(query.channels) & set(log.columns) - set(log.channels)
    available = log.columns if has_extras else log.channels
    names = [available[index] for index in query.find_indices(available)][: len(baseline.channels)]
    matched = MatchedLog.from_executor(executor, baseline.patterns)
    conversions = [
        convert_units(np.array([0.0, 1.0]), log.units.get(name, ""), baseline.units.get(channel, ""), name)
        for name, channel in zip(names, baseline.channels, strict=True)
    ]
    offsets, factors = np.array(conversions)[:, :1], np.diff(conversions)
    bands = {index: (band - offsets) / factors for index, band in get_bands(baseline).items()}
    table = matched.measure_intervals(list(baseline.models), names, bands)
    table.curves[:] = offsets + factors * table.curves
    table.roughness[:] *= factors[:, 0]
    scores, is_member = score_intervals(baseline.models, table), np.zeros(len(table), bool)
    p_values = compute_interval_p_values(baseline, table, scores, is_member)
    notes = matched.notes
    if absent := [n for i, n in enumerate(names) if len(table) and np.isnan(table.curves[:, i]).all()]:
        notes += (f"Not compared, for want of values: {format_list(absent)}.",)
    return Anomalies(baseline, table, scores, p_values, is_member, executor.names.tolist(), notes)


def _name_channels(executor: BlockExecutor, channels: tuple[str, ...]) -> BlockExecutor:
    """Return the executor of the same log with these `channels`, if it has as many and they have no names."""
    log = executor.log
    if not isinstance(log, Log) or not is_unnamed(log[0]) or len(log.channels) != len(channels):
        return executor
    recordings = tuple(replace(recording, channels=channels) for recording in log)
    return BlockExecutor(replace(log, recordings=recordings), executor.context)


def _fit_reference(
    reference: Any,
    data_executor: BlockExecutor,
    patterns: Patterns,
    channels: Sequence[str],
    *,
    is_default: bool,
) -> Baseline:
    """Return the baseline of healthy data. If `channels` is the default, those that it lacks are omitted."""
    try:
        executor = BlockExecutor.from_data(reference, data_executor.context)
        executor = _name_channels(executor, data_executor.metadata.channels)
        log = executor.metadata
        shared = [name for name in channels if look_up_name(name, log.columns)] or log.channels
        names = resolve_channels(shared if is_default else channels, "channels", log)
        baseline = _fit_log(executor, patterns, names, None, is_healthy=True).baseline
    except InputError as error:
        raise error.with_location("reference") from error
    if not baseline.models:
        raise InputError(_SHORT_REFERENCE)
    return baseline


def _fit_log(
    executor: BlockExecutor,
    patterns: Patterns,
    channels: Sequence[str],
    period_test: _PeriodTest | None,
    *,
    is_healthy: bool,
) -> Anomalies:
    """Score a log against a baseline of all of it if it `is_healthy`, of a period, or else of its bulk."""
    matched = MatchedLog.from_executor(executor, patterns)
    counts = [
        int(period_test(executor.find_recording_indices(each.recordings), each.intervals, each.times).sum())
        if period_test and len(each)
        else len(each)
        for each in matched.occurrences
    ]
    regular_indices = select_regular_patterns(patterns, counts, is_healthy=is_healthy or bool(period_test))
    table = matched.measure_intervals(regular_indices, channels, {})
    healthy_rows = np.ones(len(table), bool) if is_healthy else None
    if period_test:
        healthy_rows = period_test(table.recording_indices, table.intervals, table.times)
    baseline, scores, p_values = fit_baseline(executor.metadata, patterns, channels, table, healthy_rows)
    notes = list(matched.notes)
    if not baseline.models:
        notes.append(f"Nothing was compared: that takes {MIN_PROFILE_COUNT} occurrences of one pattern.")
    elif baseline.irregular_fraction > 0.05:
        notes.append(
            f"{baseline.irregular_fraction:.0%} of the healthy intervals match no regular pattern, "
            "so that alone is no anomaly here."
        )
    anomalous = np.zeros(len(table), bool)
    return Anomalies(baseline, table, scores, p_values, anomalous, executor.names.tolist(), tuple(notes))


def is_period(reference: Any) -> bool:
    """Return whether `reference` is an end, or a start and an end. Text that names files is data."""
    is_pair = isinstance(reference, list | tuple) and len(reference) == 2
    return all(
        end is None
        or isinstance(end, Real | date | np.datetime64)
        or (isinstance(end, str) and not os.path.lexists(end) and _TIME_PATTERN.fullmatch(end))
        for end in (reference if is_pair else [reference])
    )


def _build_period_test(executor: BlockExecutor, period: Any) -> _PeriodTest:
    """Parse `period` on the axis of `trend`: dates, seconds, rows, or recordings that share no clock."""
    times, recordings = executor.sample[0].times, executor.sample
    if times is not None and times.dtype.kind == "M":
        axis = Axis("date", "day", dated=True)
    elif times is not None and _are_consecutive(recordings):
        axis = Axis("time", "day", scale=DAY)
    else:
        name = "recording" if len(executor.names) > 1 else "row"
        axis = Axis(name, name)
    start, stop = axis.parse_period(period)

    def test_period(recording_indices: Ints, intervals: Ints, times: Any) -> Mask:
        if axis.dated:
            positions = ((times - np.datetime64(0, "s")) / np.timedelta64(1, "D")).mean(1)
        elif axis.name == "time":
            positions = times.mean(1) / DAY
        else:
            positions = recording_indices if axis.name == "recording" else intervals.mean(1)
        return (start <= positions) & (positions < stop)

    return test_period


def _are_consecutive(log: Log) -> bool:
    """Return whether the recordings' times, in seconds, do not overlap: they then share a clock."""
    spans = sorted(
        (np.nanmin(each.times), np.nanmax(each.times)) for each in log if each.times is not None and len(each)
    )
    return all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
