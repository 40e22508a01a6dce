"""Pivot tables whose signals do not share rows: a row for each reading, or a time column for each series."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, group_indices
from recurra.data.clock import build_clock, estimate_median, sample_blocks
from recurra.data.columns import Column, get_column_kind
from recurra.data.durations import SECONDS_PER_UNIT
from recurra.data.names import look_up_name
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.long_format import SAMPLE_ROWS, VALUE_HEADING, LongLayout, find_headings, join_labels
from recurra.io.options import ReadOptions
from recurra.io.table import Table, TextColumn, check_size, parse_headings
from recurra.io.time_columns import TimeColumn, convert_time_column
from recurra.io.timestamps import match_time_name, resolve_times_of_day
from recurra.io.type_inference import classify_cell, infer_formats, parse_numbers
from recurra.io.units import choose_unit, convert_units


class _Series(NamedTuple):
    """Columns that share their timestamps."""

    rows: Ints
    """The source row of each sample."""
    columns: dict[str, Floats]


def pivot_readings(
    table: Table, time: TimeColumn, layout: LongLayout, groups: Sequence[Any], channels: Sequence[str] | None
) -> tuple[Table, TimeColumn]:
    """Make a column of each signal, or of each of `channels`. `groups` has the rows of each recording."""
    key = join_labels(table, layout.name_columns)
    check_size(0, len(key.labels))
    components = _get_components(table, layout.value_columns)
    signals, signal_units = parse_headings(label or "(blank)" for label in key.labels)
    names = {
        (code, column): f"{signal} {column}" if len(components) > 1 else signal
        for code, signal in enumerate(signals)
        for column in components
    }
    units = {
        name: signal_units[signals[code]]
        for (code, _), name in names.items()
        if signals[code] in signal_units
    }
    selected = {look_up_name(name, list(names.values())) for name in channels or ()} - {None}
    unit_cells = table.texts.get(layout.unit_column or "")
    recordings, row_indices = [], np.arange(table.row_count)
    codes = key.codes.astype(np.min_scalar_type(len(signals)))  # Small integers are sorted in linear time.
    for group in groups:
        series = []
        for code, indices in group_indices(codes[group]):
            rows, columns = row_indices[group][indices], {}
            for column, values in components.items():
                if (name := names[code, column]) in selected or not selected:
                    columns[name] = values[rows]
                    if unit_cells is not None:
                        _convert_cell_units(columns[name], unit_cells[rows], name, units)
            series += [_Series(rows, columns)] if columns else []
        recordings.append(series)
    used = {*layout.name_columns, *layout.value_columns, layout.unit_column, *names.values()}
    rest = replace(
        table,
        columns={name: column for name, column in table.columns.items() if name not in used},
        texts={name: column for name, column in table.texts.items() if name not in used},
    )
    wide, time = _align_series(rest, time, recordings)
    column_units = {name: table.units[column] for (_, column), name in names.items() if column in table.units}
    wide.units = table.units | column_units | units
    wide.index_columns |= set(rest.columns)
    wide.description += f", a row for each reading of {format_list(layout.name_columns)}"
    return wide, time


def _get_components(table: Table, names: Sequence[str]) -> dict[str, Floats]:
    """Return the value columns `names`. Those of which each row fills one, by its data type, are merged."""
    if (text := table.texts.get(names[0])) is not None:
        sample = [label for label in text.labels[:SAMPLE_ROWS] if classify_cell(label) == "number"]
        column_format = infer_formats({names[0]: sample}, ReadOptions())[names[0]]
        numbers = parse_numbers(text.labels, column_format, names[0])
        return {names[0]: np.where(np.isinf(numbers), np.nan, numbers)[text.codes]}
    if not find_headings(VALUE_HEADING, names):
        return {name: table.columns[name] for name in names}
    values = table.columns[names[0]]
    for name in names[1:]:
        if (np.isnan(values) | np.isnan(table.columns[name])).all():
            values = np.fmax(values, table.columns[name])
    return {names[0]: values}


def _convert_cell_units(values: Floats, cells: TextColumn, name: str, units: dict[str, str]) -> None:
    """Convert `values` in place from the units in `cells` to `units[name]`, which is chosen if unset."""
    codes = np.flatnonzero(np.bincount(cells.codes)).tolist()
    if unit := units.get(name) or choose_unit(cells.labels[code] for code in codes):
        units[name] = unit
    for code in codes:
        if cells.labels[code] not in ("", unit):
            rows = cells.codes == code
            values[rows] = convert_units(values[rows], cells.labels[code], unit, f"signal {name!r}")


def find_series_times(table: Table) -> dict[str, list[str]]:
    """Return the value columns of each time column if each series has its own, as in time, a, time, b."""
    names = list(table.columns)
    if len(names) < 4:
        return {}
    stems = {}
    for name, following in pairwise(names):
        stem = re.sub(r"[\W\d_]+$", "", name.replace(following, "")).strip(" -_:.")
        unit = table.units.get(name, "")
        if get_column_kind(table.columns[name]) == "datetime":  # Such as "Flow Time" before "Flow Value".
            shared_words = set(name.split()) & set(following.split())
            stem = (
                " ".join(word for word in name.split() if word not in shared_words) if shared_words else stem
            )
        is_temperature = unit[:1] in ("°", "K") or (stem, unit) == ("T", "")
        if (match_time_name(stem) and not is_temperature) or (
            stem in ("X", "x") and unit in SECONDS_PER_UNIT
        ):
            stems[name] = stem.casefold()
    starts = [names.index(name) for name, stem in stems.items() if stem == next(iter(stems.values()))]
    series = {names[start]: names[start + 1 : stop] for start, stop in pairwise([*starts, len(names)])}
    for name in list(series)[:1] if all(series.values()) else ():
        series[name][:0] = names[: starts[0]]  # Leading columns, such as a scan number.
    if len(series) < 2 or not all(series.values()) or len({table.columns[name].dtype for name in series}) > 1:
        return {}
    for name in series:
        column = table.columns[name]
        steps = np.diff(column[np.isfinite(column)]).astype(float)
        if np.count_nonzero(steps < 0) > 0.05 * len(steps):
            return {}
    return series


def merge_series_times(table: Table, series_columns: Mapping[str, list[str]]) -> tuple[Table, TimeColumn]:
    """Put the series of `find_series_times` on common rows."""
    row_count, first = table.row_count, next(iter(series_columns))
    clocks = [convert_time_column(table, name) for name in series_columns]
    if len({clock.dtype for clock in clocks}) > 1:
        raise InputError(
            f"the columns {format_list(list(series_columns))} hold different kinds of time",
            "name one as time",
        )
    series = []
    for index, (clock, names) in enumerate(zip(clocks, series_columns.values(), strict=True)):
        rows = np.flatnonzero(np.isfinite(clock))
        series.append(_Series(rows + index * row_count, {name: table.columns[name][rows] for name in names}))
    times = np.concatenate(clocks)
    texts = {name: text[np.tile(np.arange(row_count), len(series))] for name, text in table.texts.items()}
    stacked = replace(table, columns={first: times}, texts=texts, utc_times={}, swapped_dates={})
    if first in table.swapped_dates:
        stacked.swapped_dates[first] = times
    wide, time = _align_series(stacked, TimeColumn((first,), times), [series])
    wide.description += ", a time column for each series"
    return wide, time


def _align_series(
    table: Table, time: TimeColumn, recordings: list[list[_Series]]
) -> tuple[Table, TimeColumn]:
    """Return the rows of `table` that `_assign_rows` keeps, with the columns of all series.

    No value is interpolated: each moves to a nearby row, and the other rows of its column are missing.
    """
    times = table.utc_times.get(time.names[0], time.values)
    if times.dtype.kind == "M":
        times = (times - times[np.isfinite(times).argmax()]) / np.timedelta64(1, "s")
    assignments = [_assign_rows(times, series) for series in recordings]
    source_rows = np.concatenate([rows for rows, _ in assignments])
    names = dict.fromkeys(name for series in recordings for each in series for name in each.columns)
    check_size(len(source_rows), len(names))
    wide = table.select_rows(source_rows)
    wide.columns |= {name: np.full(len(source_rows), np.nan) for name in names}
    offset = 0
    for series, (rows, targets) in zip(recordings, assignments, strict=True):
        for index, (samples, target_rows) in targets.items():
            for name, values in series[index].columns.items():
                wide.columns[name][target_rows + offset] = values[samples]
        offset += len(rows)
    return wide, replace(time, values=time.values[source_rows])


def _assign_rows(times: Column, series: list[_Series]) -> tuple[Ints, dict[int, tuple[Any, Ints]]]:
    """Keep the rows of the longest series, and those of others for which no kept row is free within a step.

    Returns the kept source rows in time order and, by series index, its samples and their rows among them.
    """
    row_positions, source_rows, step = np.empty(0), np.empty(0, np.int64), 0.0
    assigned = {}
    for index in sorted(range(len(series)), key=lambda index: -len(series[index].rows)):
        seconds = resolve_times_of_day(times[series[index].rows], ())
        clock = build_clock(seconds, len(seconds))
        if not len(clock):
            continue
        samples = slice(None) if clock.in_order else clock.rows
        positions = clock.positions + seconds[samples][np.isfinite(seconds[samples]).argmax()]
        targets, is_new = positions, np.ones(len(positions), bool)
        if np.array_equal(positions, row_positions):
            is_new[:] = False
        elif len(row_positions):
            # Without the typical lag, jitter around the midpoint of two rows would cause collisions.
            probes = sample_blocks(positions)
            lag = estimate_median(
                probes - row_positions[np.maximum(row_positions.searchsorted(probes, "right") - 1, 0)]
            )
            lag = step / 2 - (step / 2 - lag) % step
            nearest = row_positions[_find_nearest(row_positions, positions)]
            is_exact = nearest == positions
            targets = nearest
            if lag:
                targets = np.where(
                    is_exact, nearest, row_positions[_find_nearest(row_positions, positions - lag)]
                )
            targets = np.where(np.abs(targets - positions) > 0.99 * step, positions, targets)
            # Of two samples that collide or would change their order, one keeps its own position.
            while len(earlier := np.flatnonzero(targets[1:] <= targets[:-1])):
                moved = earlier + (positions[earlier] >= targets[earlier])
                if (targets[moved] == positions[moved]).all():
                    break  # Rounding has made their positions equal.
                targets[moved] = positions[moved]
            is_new = (targets == positions) & ~is_exact
        step = step or clock.step
        if is_new.any():
            indices = row_positions.searchsorted(positions[is_new])
            row_positions = np.insert(row_positions, indices, positions[is_new])
            source_rows = np.insert(source_rows, indices, series[index].rows[samples][is_new])
        assigned[index] = samples, targets
    return source_rows, {
        index: (samples, _find_nearest(row_positions, targets))
        for index, (samples, targets) in assigned.items()
    }


def _find_nearest(positions: Floats, queries: Floats) -> Ints:
    """Return the nearest index for each query. For sorted queries, `interp` beats `searchsorted`."""
    if np.array_equal(positions, queries):
        return np.arange(len(positions))
    return np.rint(np.interp(queries, positions, np.arange(len(positions), dtype=float))).astype(np.int64)
