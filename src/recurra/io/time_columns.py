"""Choose the time column of a table: the most complete and the finest of its clocks."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from recurra.data.clock import estimate_median, sample_blocks
from recurra.data.columns import Column, get_column_kind
from recurra.data.durations import SECONDS_PER_UNIT
from recurra.data.names import find_name
from recurra.errors import InputError, OptionError
from recurra.io.table import Table
from recurra.io.timestamps import (
    CALENDAR_FIELDS,
    DAY,
    build_dates,
    convert_numeric_times,
    convert_ticks,
    find_calendar_field,
    find_epoch_scale,
    is_time_name,
    match_time_name,
    sample_finite,
)

_FIELD_SECONDS = {"hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3}
_AMBIGUOUS_NAME = re.compile(r"(?i)(t|ts|ms|secs?|seconds|minutes|hours|tempo|temps)( \(\d+\))?")
"""Headings that may also name a signal, such as T for a temperature."""


@dataclass(frozen=True, eq=False)
class TimeColumn:
    """The times of a table."""

    names: tuple[str, ...]
    """Its column, or the columns that hold its parts, such as the date and the time of day."""
    values: Column
    """Datetimes, seconds, or durations, which may be times of day."""


def find_time(table: Table, name: str | None = None) -> TimeColumn | None:
    """Return the times in column `name` or, if it is None, in the best time column of `table`."""
    name = table.time_column if name is None else find_name(name, table.names)
    if name is not None and (name in table.texts or not np.isfinite(table.columns[name]).any()):
        raise InputError(f"column {name!r} holds no times that can be read", "name another as time")
    clocks = {
        key: convert_time_column(table, key)
        for key, column in table.columns.items()
        if key == name or get_column_kind(column) != "number" or _is_numeric_clock(table, key)
    }
    dates = [key for key, times in clocks.items() if _has_only_dates(times)]
    if name is None or name in dates:
        scores = {key: _score_clock(table, key, clocks[key]) for key in clocks if key not in dates}
        candidates = sorted(
            (key for key in scores if _is_varying(clocks[key])), key=scores.__getitem__, reverse=True
        )
        if name is not None:
            name = next((key for key in candidates if get_column_kind(clocks[key]) == "duration"), name)
        elif candidates:
            name = candidates[0]
            if not dates or get_column_kind(clocks[name]) != "duration":
                return _refine_clock(table, candidates, clocks)
        elif fields := _join_calendar_fields(table, {key: clocks[key] for key in dates[:1]}):
            return fields
        else:
            # A date that many rows share would only spread them over the day, whatever their rate.
            name = next((key for key in dates if _compute_distinct_fraction(clocks[key]) > 0.5), None)
    if name is None:
        for key, example in table.unparsed_times.items():
            if key in table.texts or np.isnat(table.columns[key]).all():
                raise OptionError(
                    f"column {key!r} holds times that cannot be read, such as {example[:40]!r}",
                    "write them like 2025-04-30 14:05:00, or ignore them with time=False",
                )
        return None
    if dates and get_column_kind(clocks[name]) == "duration":
        return TimeColumn((dates[0], name), clocks[dates[0]] + clocks[name])
    return TimeColumn((name,), clocks[name])


def convert_time_column(table: Table, name: str) -> Column:
    """Return column `name` as datetimes, durations or seconds."""
    column = table.columns[name]
    if get_column_kind(column) != "number":
        return column
    return convert_numeric_times(column, name, table.units.get(name, ""))


def is_time_column(table: Table, name: str) -> bool:
    """Return whether column `name` is a clock or a calendar field, whether or not it is the chosen one."""
    if get_column_kind(table.columns[name]) != "number" or _is_numeric_clock(table, name):
        return True
    others = (column for other, column in table.columns.items() if not find_calendar_field(other))
    return _is_calendar_field(name, table.columns[name]) and "number" in map(get_column_kind, others)


def _score_clock(table: Table, name: str, times: Column) -> tuple[float, int]:
    """Rank by the fraction of rows with a new timestamp; then datetimes precede durations and numbers."""
    kind_rank = ("number", "duration", "datetime").index(get_column_kind(table.columns[name]))
    return round(_compute_distinct_fraction(times), 2), kind_rank


def _refine_clock(table: Table, candidates: list[str], clocks: Mapping[str, Column]) -> TimeColumn:
    """Return the best of the ranked `candidates`, with the date or the milliseconds of another column."""
    name = candidates[0]
    dated = next((key for key in candidates if get_column_kind(clocks[key]) != "number"), name)
    dated = next((key for key in candidates if get_column_kind(clocks[key]) == "datetime"), dated)
    ticks = sample_finite(clocks[dated]).view(np.int64)
    if dated != name and get_column_kind(clocks[dated]) == "datetime":
        elapsed = clocks[name] if clocks[name].dtype.kind == "m" else convert_ticks(clocks[name] * 1e6, 1_000)
        offsets = sample_finite(clocks[dated] - elapsed.view("m8[ns]")).view(np.int64)
        steps = np.abs(np.diff(ticks))
        if len(offsets) and np.ptp(offsets) <= 2 * steps[steps > 0].min():
            return TimeColumn((dated, name), offsets.max().view("M8[ns]") + elapsed.view("m8[ns]"))
        if (
            len(ticks) > len(sample_blocks(elapsed)) / 2
        ):  # They disagree, and only datetimes have a known unit.
            name = dated
    if get_column_kind(clocks[name]) != "number" and not (ticks % 10**9).any():
        for key, column in table.columns.items():
            if find_calendar_field(key) == "millisecond" and _is_calendar_field(key, column):
                return TimeColumn((name, key), clocks[name] + convert_ticks(column, 10**6).view("m8[ns]"))
    return TimeColumn((name,), clocks[name])


def _is_varying(column: Column) -> bool:
    sample = sample_finite(column)
    return len(sample) > 1 and bool((sample != sample[0]).any())


def _compute_distinct_fraction(times: Column) -> float:
    """Return the fraction of rows whose timestamp is known and differs from the previous known one."""
    sample = sample_finite(times)
    return np.count_nonzero(sample[1:] != sample[:-1]) / max(1, len(sample_blocks(times)) - 1)


def _has_only_dates(times: Column) -> bool:
    if get_column_kind(times) != "datetime":
        return False
    sample = sample_finite(times)
    return len(sample) > 0 and not (sample.view(np.int64) % DAY.view(np.int64)).any()


def _is_numeric_clock(table: Table, name: str) -> bool:
    """Return whether a numeric column is named like a time, or is the first one and increases like a time."""
    column, unit, has_time_name = table.columns[name], table.units.get(name, ""), bool(match_time_name(name))
    is_first = name == next(iter(table.columns))
    if is_time_name(name) and not unit and len(sample := sample_finite(column)):
        # Unix times, as under "last_updated_ts". A measurement of that size would vary by more.
        is_narrow = find_epoch_scale(sample) and 0 < np.ptp(sample) < 0.1 * sample.min()
        has_time_name = has_time_name or bool(is_narrow and np.mean(np.diff(sample) >= 0) > 0.9)
    if not (has_time_name or is_first or unit) or (unit and unit.lower() not in SECONDS_PER_UNIT):
        return False
    # Elsewhere, a column with a unit of time only refines a datetime.
    if not (has_time_name or is_first or "datetime" in map(get_column_kind, table.columns.values())):
        return False
    number_count = sum(get_column_kind(other) == "number" for other in table.columns.values())
    if number_count + len(table.texts) // 2 < 2 or not len(sample := sample_finite(column)):
        return False
    steps = np.diff(sample)
    rise_count, fall_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if not rise_count + fall_count:
        return bool(re.fullmatch("(?i)dat(e|um)", name)) and _has_only_dates(convert_time_column(table, name))
    reversal_count = min(rise_count, fall_count)
    is_monotonic = reversal_count <= 0.05 * max(rise_count, fall_count) or (
        reversal_count == 1 and len(steps) > 5
    )
    if name in ("T", "Ts") and not (unit or is_first):  # Beside another clock, it is a temperature.
        others = (other for other in table.columns if other not in ("T", "Ts"))
        if any(match_time_name(other) or table.columns[other].dtype != float for other in others):
            return False
    if has_time_name:
        return bool(is_monotonic or not _AMBIGUOUS_NAME.fullmatch(name))
    if not (is_monotonic and rise_count > fall_count):
        return False
    if unit or find_epoch_scale(sample):
        return is_first or bool(rise_count > 0.9 * len(steps))
    step = estimate_median(steps)
    is_regular = bool(np.mean(np.abs(steps - step) < 0.5 * step) > 0.9)
    return is_regular and step != 1 and all(map(str.isdigit, table.columns))


def _is_calendar_field(name: str, column: Column) -> bool:
    """Return whether a column is named like a calendar field, stays in its range, and mostly increases."""
    if (field := find_calendar_field(name)) is None or get_column_kind(column) != "number":
        return False
    _, minimum, maximum = CALENDAR_FIELDS[field]
    values = column[np.isfinite(column)]
    steps = np.diff(values)
    is_counting = np.count_nonzero(steps > 0) + 2 >= 2 * np.count_nonzero(steps < 0)
    is_integer = field == "second" or not (values % 1).any()
    return bool(
        len(values) and minimum <= values.min() and values.max() < maximum + 1 and is_integer and is_counting
    )


def _join_calendar_fields(table: Table, dates: Mapping[str, Column]) -> TimeColumn | None:
    """Join columns such as year, month, day and hour. `dates` holds the column of dates, if there is one."""
    names = {
        find_calendar_field(name): name
        for name, column in table.columns.items()
        if _is_calendar_field(name, column)
    }
    date_names = [names[field] for field in takewhile(names.__contains__, ("year", "month", "day"))]
    time_fields = list(takewhile(names.__contains__, _FIELD_SECONDS))
    if len(date_names) == 3:
        fields = (
            np.nan_to_num(table.columns[name], posinf=0, neginf=0).astype(np.int64) for name in date_names
        )
        date: Column | None = build_dates(*fields)
    elif len(time_fields) >= 2:
        date_names, date = list(dates), next(iter(dates.values()), None)
    else:
        return None
    seconds = sum(
        (table.columns[names[key]] * _FIELD_SECONDS[key] for key in time_fields), np.zeros(table.row_count)
    )
    times = convert_ticks(seconds * 1e9, 1).view("m8[ns]")
    times = times if date is None else date + times
    if _has_only_dates(times) and _compute_distinct_fraction(times) < 0.05:
        return None
    return TimeColumn((*date_names, *(names[key] for key in time_fields)), times)


def check_guessed_dates(columns: Iterable[Column | None], remedy: str) -> tuple[str, ...]:
    """Raise `OptionError` if the order or spacing of datetimes depends on their guessed date order.

    Within one day only the date does; that returns a note.
    """
    dated = (column for column in columns if column is not None and column.dtype.kind == "M")
    distinct = {day for column in dated for day in np.unique(column.astype("M8[D]")).tolist()} - {None}
    days = sorted(distinct, key=lambda day: (day.day > 12 or day.day == day.month, day))
    if not (days and days[0].month != days[0].day <= 12):
        return ()
    guessed, swapped = days[0], days[0].replace(month=days[0].day, day=days[0].month)
    alternatives = f"{guessed.day} {guessed:%B} or {swapped.day} {swapped:%B %Y}"
    if len(days) > 1:
        raise OptionError(f"the dates can be read with day or month first, as in {alternatives}", remedy)
    return (f"The date can be {alternatives}, and is shown as the first; {remedy}.",)
