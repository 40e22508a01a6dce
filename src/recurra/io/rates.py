"""Resample the tables of a file, one for each sampling rate, to one time base."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recurra.arrays import Floats, Mask, find_segment_indices
from recurra.data.clock import Clock, build_clock, estimate_median
from recurra.data.resampling import ChannelSamples
from recurra.formatting import format_duration
from recurra.io.table import Table
from recurra.io.timestamps import convert_ticks

_MIN_VALUE_BUDGET = 50_000_000
"""The merged table may hold this many values, or four times those of the file if that is more."""


def merge_rates(tables: Sequence[Table]) -> Table:
    """Join numeric tables by their `time_column`, and apply the `start_time` of the first.

    The table with the most rows gives the times, and keeps its values. The others are interpolated, or held
    if they are states. A channel is missing before its first sample, next to a missing one, and in its gaps.
    """
    merged, time_name = tables[0], tables[0].time_column
    if time_name is None:
        return merged
    if len(tables) > 1:
        merged = replace(
            merged,
            texts={},
            units={name: unit for table in tables for name, unit in table.units.items()},
            states=frozenset().union(*(table.states for table in tables)),
            notes=[note for table in tables for note in table.notes],
        )
        value_budget = max(
            _MIN_VALUE_BUDGET, 4 * sum(table.row_count * len(table.columns) for table in tables)
        )
        clocks = [_build_file_clock(table.columns.pop(table.time_column or time_name)) for table in tables]
        base = _build_time_base(clocks)
        if (stride := -(-len(base) * sum(len(table.columns) for table in tables) // value_budget)) > 1:
            base = base[::stride]
            step = format_duration(estimate_median(np.diff(base)))
            merged.notes.append(
                f"To fit in memory, fast channels were averaged to a row every {step}; "
                "choose fewer channels to keep their rate."
            )
        merged.columns = {time_name: base}
        for table, clock in zip(tables, clocks, strict=True):
            for name in list(table.columns):
                merged.columns[name] = _resample_column(
                    base, clock, table.columns.pop(name), is_state=name in table.states
                )
    if merged.start_time is not None:
        times = convert_ticks(merged.columns[time_name] * 1e9, 1) + merged.start_time.astype("M8[ns]").view(
            "m8[ns]"
        )
        merged = replace(merged, columns=merged.columns | {time_name: times})
    return merged


def _build_file_clock(seconds: Floats) -> Clock:
    """Return a clock that counts from the start of the file, not from the table's first row."""
    clock = build_clock(seconds, len(seconds))
    origin = seconds[clock.rows[:1]].sum()
    spans = replace(clock.spans, starts=clock.spans.starts + origin, ends=clock.spans.ends + origin)
    return replace(clock, positions=clock.positions + origin, spans=spans)


def _build_time_base(clocks: Sequence[Clock]) -> Floats:
    """Return the times of the longest clock, and in its gaps those of the others."""
    used_clocks: list[Clock] = []
    parts = []
    for clock in sorted(clocks, key=lambda clock: -len(clock)):
        positions = clock.positions
        for other in used_clocks:
            positions = positions[
                ~other.spans.contains_positions(positions, other.step * 0.99, other.step * 0.99)
            ]
        parts.append(positions)
        used_clocks += [clock] if len(positions) else []
    return np.sort(np.concatenate(parts))


def _resample_column(base: Floats, clock: Clock, column: Floats, *, is_state: bool) -> Floats:
    values, positions, tolerance = column[clock.rows], clock.positions, clock.step * 1e-6
    if np.array_equal(positions, base):
        return values
    is_covered: Mask = clock.spans.contains_positions(base, tolerance, clock.step)
    if ChannelSamples.from_column(clock, column, state=is_state).is_state:
        resampled = values[find_segment_indices(positions, base + tolerance)]
        if len(positions) < 3 or np.mean(np.abs(np.diff(positions) / clock.step - 1) < 0.25) < 0.8:
            is_covered = base + tolerance >= positions[0]  # The state is written only when it changes.
    elif len(positions) > 1.5 * np.count_nonzero(is_covered):
        resampled = _average_nearest(base, positions, values)
    else:
        resampled = np.interp(base, positions, values)
    return np.where(is_covered, resampled, np.nan)


def _average_nearest(base: Floats, positions: Floats, values: Floats) -> Floats:
    """Return, for each time of `base`, the mean of the finite values that are nearest to it."""
    is_finite = np.isfinite(values)
    nearest = np.searchsorted((base[1:] + base[:-1]) / 2, positions[is_finite])
    counts = np.bincount(nearest, minlength=len(base))
    return np.bincount(nearest, values[is_finite], len(base)) / np.where(counts > 0, counts, np.nan)
