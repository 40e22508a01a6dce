"""Replay one block through a monitor, and measure the outcome of each firing and of each event."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints, find_segment_indices, group_indices
from recurra.blockwise.intervals import Columns, select_rows
from recurra.blockwise.partition import Block
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.io.conversion import as_series
from recurra.rules.forecast_errors import ForecastErrorProfile, find_grid_indices
from recurra.rules.monitor import replay_recordings
from recurra.rules.outcomes import EventTimeline
from recurra.rules.rule import Rule
from recurra.rules.targets import find_onset_samples
from recurra.runtime.executor import ExecutionContext

_MIN_PARALLEL_ROWS = 1 << 15
"""Below this, starting a thread takes longer than one side of a rule."""


def compute_required_length(rule: Rule) -> int:
    """Return the number of gap-free samples needed to evaluate one firing."""
    return len(rule.antecedent) + rule.horizon + (1 if rule.target else len(rule.consequent))


def drop_unused_times(rule: Rule, log: Log) -> Log:
    """Return `log` without its times if `rule` has no step: such a rule counts rows, as its monitor does."""
    if rule.step is None and log[0].times is not None:
        return replace(log, recordings=tuple(replace(recording, times=None) for recording in log))
    return log


def replay_rule(
    rule: Rule, block: Block, block_log: Log, block_events: Ints | None, threads: int
) -> dict[str, Any]:
    """Return the outcomes of `rule` in the owned rows of `block`, as plain data.

    `block_events` is `TargetEvents.select_block`, if the rule has a target. With two `threads`, the two
    sides of the rule are searched at once. In the result, `firings` and `events` are columns; `stops`,
    `samples` and `segments` are on the block's grid of `sample_count` samples.
    """
    log = drop_unused_times(rule, block_log)
    sides = [lambda: _find_firings(rule, log), lambda: _measure_errors(rule, log, block_events)]
    with ExecutionContext(min(threads, 2) if len(block) >= _MIN_PARALLEL_ROWS else 1, False) as context:
        tables, (series, error_profile, baseline) = context.map(lambda side: side(), sides)
    firings = _describe_firings(tables, log, series, error_profile)
    if rule.target:
        firings["leads"][firings["errors"] > rule.tolerance] = np.nan
    events = _describe_events(rule, series, error_profile, firings["stops"])
    # A rule without a step counts the block's rows. Convert them to the axis of the result's log.
    if rule.step is None and block_log[0].times is not None:
        for index, members in group_indices(firings["recordings"]):
            clock, stops = block_log[index].clock, firings["positions"][members].round().astype(int)
            firings["positions"][members] = (
                stops + block.ranges[index].start
                if block.reader is None
                else clock.positions[np.minimum(stops, len(clock)) - 1] + clock.step
            )
    owned_fraction = np.diff(block.range_table[:, 3:]).sum() / len(block)
    return baseline | {
        "moments": baseline["moments"] * owned_fraction,
        "firings": _select_owned_rows(block, firings),
        "events": _select_owned_rows(block, events),
        "segments": block.clip_to_owned_rows(series).valid_segments,
        "sample_count": len(series) + 1,
    }


def _resolve_channels(rule: Rule, channels: tuple[str, ...], log: Log) -> list[str]:
    return [log.columns[column] for column in rule.find(channels, log.columns)]


def _find_firings(rule: Rule, log: Log) -> list[Floats]:
    """Return the table of `replay_recordings` for each recording, whose rows are fed in time order."""
    channels = _resolve_channels(rule, rule.antecedent_channels, log)

    def get_rows(recording: Recording) -> tuple[Floats, NDArray[Any] | None]:
        rows = slice(None) if recording.clock.in_order else recording.clock.rows
        values = np.column_stack([recording.column(name)[rows] for name in channels])
        return values, None if recording.times is None else recording.times[rows]

    return replay_recordings(rule, map(get_rows, log))


def _measure_errors(
    rule: Rule, log: Log, block_events: Ints | None
) -> tuple[Series, ForecastErrorProfile, dict[str, float]]:
    """Return the grid of the consequent, the error at each position, and the outcome of random firings."""
    series = as_series(log, channels=_resolve_channels(rule, rule.consequent_channels, log), step=rule.step)
    if block_events is None:
        profile = ForecastErrorProfile.from_values(
            series.values, series.valid, rule.consequent, rule.horizon, rule.min_lead
        )
    else:
        onsets = find_onset_samples(series, block_events)
        profile = ForecastErrorProfile.from_onsets(
            onsets[onsets >= 0], series.valid, rule.horizon, rule.min_lead
        )
    if not profile or np.ptp(series.valid_segments, axis=1).max() < compute_required_length(rule):
        return series, profile, {"r_error": np.nan, "chance_rate": np.nan, "moments": 0}
    errors = profile.errors
    chance_rate = np.count_nonzero(errors <= rule.tolerance) / len(errors)
    return (
        series,
        profile,
        {"r_error": float(errors.mean()), "chance_rate": chance_rate, "moments": len(errors)},
    )


def _describe_firings(
    tables: list[Floats], log: Log, series: Series, error_profile: ForecastErrorProfile
) -> Columns:
    step, parts = series.step or 1.0, []
    for index, (recording, (row_indices, delays, distances)) in enumerate(zip(log, tables, strict=True)):
        clock, last_rows = recording.clock, row_indices.astype(np.int64)
        window_ends = clock.positions[last_rows] - step * delays
        rows = last_rows if clock.in_order else clock.rows[last_rows]
        times = rows if recording.times is None else recording.times[rows]
        parts.append((rows, times, window_ends, find_grid_indices(series, index, window_ends), distances))
    rows, times, window_ends, samples, distances = map(np.concatenate, zip(*parts, strict=True))
    stops = np.where(samples >= 0, samples + 1, -1)
    starts, errors = error_profile.find_matches(stops)
    return {
        "recordings": np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables]),
        "rows": rows,
        "times": None if log[0].times is None else times,
        "distances": distances,
        "errors": errors,
        "leads": np.where(starts >= 0, starts - stops, np.nan),
        "positions": window_ends + step,
        "stops": stops,
    }


def _describe_events(rule: Rule, series: Series, error_profile: ForecastErrorProfile, stops: Ints) -> Columns:
    """Return the events that have data before their minimum lead, and whether a firing warned of each."""
    events = error_profile.find_events(rule.tolerance, 0 if rule.target else len(rule.consequent) // 4)
    timeline = EventTimeline(events, series.valid_segments, rule.min_lead, rule.horizon)
    segments, step = find_segment_indices(series.valid_segments[:, 0], events[:, 0]), series.step or 1.0
    offsets = events[:, 0] - series.valid_segments[segments, 0]
    positions = series.segment_origins[segments] + (offsets - 0.5) * step
    recordings, rows = series.segment_recordings[segments], np.empty(len(events), np.int64)
    for index, members in group_indices(recordings):
        clock = series.log[index].clock
        indices = np.minimum(clock.positions.searchsorted(positions[members]), len(clock) - 1)
        rows[members] = indices if clock.in_order else clock.rows[indices]
    columns = {
        "recordings": recordings,
        "rows": rows,
        "warned": timeline.mark_warned(stops[stops >= 0]),
        "samples": events,
    }
    return select_rows(columns, offsets > rule.min_lead)


def _select_owned_rows(block: Block, columns: Columns) -> Columns:
    """Keep the owned `rows`, and convert them and their `recordings` from the block's to the log's."""
    indices, starts, _, owned_starts, owned_stops = block.range_table.T[:, columns["recordings"]]
    rows = columns["rows"] + starts
    columns = columns | {"recordings": indices, "rows": rows}
    is_owned = (rows >= owned_starts) & (rows < owned_stops)
    return columns if is_owned.all() else select_rows(columns, is_owned)
