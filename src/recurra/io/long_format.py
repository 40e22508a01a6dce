"""Detect a table with a row for each reading, and the columns that hold its signal names and values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, group_indices
from recurra.data.columns import Column, find_value_changes, get_column_kind
from recurra.data.names import find_name, is_unit, look_up_name, normalize_text
from recurra.errors import InputError, OptionError
from recurra.formatting import format_list
from recurra.io.options import ReadOptions
from recurra.io.table import MAX_COLUMNS, Table, TextColumn
from recurra.io.time_columns import TimeColumn, is_time_column

_SIGNAL_HEADING = re.compile(
    r"(signal|pid|tag|entity|sensor|channel|field|metric|var(iable)?|param(eter)?|(data)?point|topic"
    r"|measure(ment)?|quantity|attribute|statistic|kanal|messstelle|messgröße|capteur|señal|sensore|segnale)"
    r"(name|id|key|path|type|no|number)?"
)
_SIGNAL_NUMBER_HEADING = re.compile(
    r"(signal|tag|sensor|channel|metric|param(eter)?)(id|no|number)|channel|pid"
)
"""Headings under which whole numbers may name signals."""
_LABEL_HEADING = re.compile(r"tag|name|key")
"""Headings of signal names that are also those of annotations."""
_QUALITY_HEADING = re.compile(r"(opc|data)?(quality|validity|integrity|status)(code|detail)?")
_GENERIC_HEADING = re.compile(r"(series|item|node)(name|id)?|name|key")
"""Headings that name signals only beside a column that `VALUE_HEADING` matches."""
VALUE_HEADING = re.compile(
    r"(raw|sensor|signal|tag|num|numeric|measured?|phys|physical|double|float|int|var)?"
    r"(value|val|reading|state|(mess)?wert|valeur|valor|valore)"
)
_UNIT_HEADING = re.compile(r"(eng|engineering)?(units?|uom|einheit|unité|unidad)(ofmeasure(ment)?)?")
_RECORDING_HEADING = re.compile(
    r"(trip|run|session|cycle|batch|test|lap|recording|machine|vehicle|car|van|driver|subject)(name|id|no|number)?"
)
SAMPLE_ROWS = 1000


class LongLayout(NamedTuple):
    """The roles of the columns of a table with a row for each reading."""

    name_columns: tuple[str, ...]
    """Together, their cells name the signal."""
    value_columns: tuple[str, ...]
    """The alternative columns for the one value of a reading, or its components, such as x, y and z."""
    unit_column: str | None


def find_headings(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(re.sub(r"[\W_]", "", name.lower()))]


def may_be_long(table: Table, options: ReadOptions) -> bool:
    """Return whether the headings allow a row for each reading; that needs only some rows of a file."""
    if options.signals is not None:
        return bool(options.signals)
    keys = [*table.texts, *find_headings(_SIGNAL_NUMBER_HEADING, list(table.columns))]
    keys = [name for name in keys if not (options.by and look_up_name(options.by, [name]))]
    has_value_name = find_headings(VALUE_HEADING, table.names)
    return bool(keys and (has_value_name or len(table.columns) <= 2 or find_headings(_SIGNAL_HEADING, keys)))


def find_long_layout(table: Table, time: TimeColumn | None, options: ReadOptions) -> LongLayout | None:
    """Return the layout if `table` has a row for each reading; raise `OptionError` if that is ambiguous.

    The signals of such a table are concurrent, whereas the trips in a trip column follow each other.
    """
    if time is None or not may_be_long(table, options):
        return None
    given = tuple(find_name(name, table.names) for name in options.signals or ())
    reserved = {*given, *time.names, options.by and look_up_name(options.by, table.names)}
    keys = {name: text for name, text in table.texts.items() if name not in reserved}
    numbers = [name for name in table.columns if name not in reserved and not is_time_column(table, name)]
    ids = find_headings(_SIGNAL_NUMBER_HEADING, numbers)
    metadata = {*ids, *table.index_columns, *find_headings(_QUALITY_HEADING, numbers)}
    numbers = [name for name in numbers if name not in metadata]
    value_names = find_headings(VALUE_HEADING, numbers or list(keys))
    values = tuple(value_names or numbers)
    unit = next(iter(find_headings(_UNIT_HEADING, list(keys))), None)
    if given and not values:
        raise InputError(
            f"the readings may be in any of {format_list(list(keys))}", 'name their column "value"'
        )
    if given or not values:
        return LongLayout(given, values, unit) if given else None
    keys |= {name: get_labels(table, name) for name in ids if not (table.columns[name] % 1 > 0).any()}
    concurrent = [
        name for name in keys if name not in (unit, *values) and _is_concurrent(keys[name], time.values)
    ]
    concurrent.sort(key=lambda name: (-len(keys[name].labels), any(map(is_unit, keys[name].labels))))
    readings = table.columns.get(values[0], np.zeros(table.row_count))
    is_dated = time.values.dtype.kind == "M"
    sources = [
        name
        for name in concurrent
        if _is_interleaved(keys[name], readings, time.values)
        or (
            (
                value_names
                or find_headings(_SIGNAL_HEADING, [name])
                or (is_dated and _differs_in_level(keys[name], readings))
            )
            and _has_overlapping_runs(keys[name], time.values)
        )
    ]
    # Numbers, and labels such as an activity that persist for many rows, need more evidence than a heading.
    names = find_headings(
        _SIGNAL_HEADING, [name for name in concurrent if name not in ids or name in sources]
    )
    # Under a generic heading, consecutive runs whose elapsed time restarts may as well be recordings.
    generic_names = find_headings(_GENERIC_HEADING, concurrent) if value_names else []
    names += [name for name in generic_names if is_dated or has_recurring_labels(keys[name])]
    names = [
        name
        for name in names
        if name in sources or _has_short_runs(keys[name]) or not find_headings(_LABEL_HEADING, [name])
    ]
    sources = [name for name in sources if not find_headings(_RECORDING_HEADING, [name])]
    if len(values) > 1 and not value_names:  # Such as time, sensor, x, y, z.
        names, sources = [], find_headings(_SIGNAL_HEADING, sources)
    elif unit and len(keys[unit].labels) > 1:
        names += sources
    if names:
        candidates = [name for name in concurrent if name not in ids]
        return LongLayout(_complete_key(table, names[0], candidates, time.values), values, unit)
    if sources and options.by is None:
        raise OptionError(
            f"the rows of {format_list(keys[sources[0]].labels, max_count=3)} in column "
            f"{sources[0]!r} overlap in time, so they are either signals or recordings",
            f'give signals="{sources[0]}" for a channel each, or by="{sources[0]}" for a recording each',
        )
    return None


def check_untimed_signals(table: Table, options: ReadOptions) -> None:
    """Raise if `table`, which has no times to align signals by, has a row for each reading."""
    if options.signals:
        raise InputError("signals is given, but there is no time column", "name it as time")
    if not may_be_long(table, options):
        return
    texts = [name for name in table.texts if not (options.by and look_up_name(options.by, [name]))]
    has_value_name = bool(find_headings(VALUE_HEADING, list(table.columns)))
    for name in find_headings(_SIGNAL_HEADING, texts) + find_headings(_GENERIC_HEADING, texts):
        text = table.texts[name]
        if not 1 < len(text.labels) <= len(text) // 2:
            continue
        may_be_label = bool(find_headings(_LABEL_HEADING, [name]) or find_headings(_GENERIC_HEADING, [name]))
        if (has_value_name or len(table.columns) == 1) and (_has_short_runs(text) or not may_be_label):
            raise OptionError(
                f"column {name!r} names the signal of each row ({format_list(text.labels, max_count=3)}), "
                "but there is no time column to align the signals by",
                f'give by="{name}" for a recording each, or signals=False to read the rows as they are',
            )


def describe_interleaving(table: Table, time: TimeColumn, channel: str) -> list[str]:
    """Return a note on a text column that seems to name the sources of interleaved rows."""
    for name, text in table.texts.items():
        if _is_interleaved(text, table.columns[channel], time.values):
            return [f'The values of {name!r} alternate; if they name sources or signals, give by="{name}".']
    return []


def _is_concurrent(text: TextColumn, times: Column) -> bool:
    """Return whether the labels recur, or their time ranges overlap."""
    if not 1 < len(text.labels) <= min(MAX_COLUMNS, len(text) // 2):
        return False
    return has_recurring_labels(text) or _has_overlapping_runs(text, times)


def has_recurring_labels(text: TextColumn) -> bool:
    """Return whether the labels are interleaved, and not in one run each."""
    return len(find_value_changes(text.codes)) >= 2 * len(text.labels)


def _has_overlapping_runs(text: TextColumn, times: Column) -> bool:
    """Return whether the time ranges of the runs of equal labels add up to more than their union."""
    is_finite = np.isfinite(times)
    if not is_finite.any():
        return False
    times, run_starts = times[is_finite].astype(float), find_value_changes(text.codes[is_finite])
    ranges = np.maximum.reduceat(times, run_starts) - np.minimum.reduceat(times, run_starts)
    overlap = ranges.sum() - np.ptp(times)
    return bool(overlap > min(0.2 * np.ptp(times), 0.5 * (ranges.sum() - ranges.max())))


def _has_short_runs(text: TextColumn) -> bool:
    """Return whether a third of the runs of equal labels have one or two rows."""
    return bool(np.mean(np.diff(find_value_changes(text.codes), append=len(text)) <= 2) > 1 / 3)


def _is_interleaved(text: TextColumn, values: Floats, times: Column) -> bool:
    """Return whether the labels alternate, and share timestamps or differ in level."""
    codes, values = text.codes[:SAMPLE_ROWS], values[:SAMPLE_ROWS]
    run_count = len(find_value_changes(codes))
    if not run_count > 0.4 * len(codes) > 1.3 * len(set(codes.tolist())):
        return False
    is_strict = run_count > 0.9 * len(codes)
    if is_strict and 3 * len(find_value_changes(times[:SAMPLE_ROWS])) <= 2 * len(codes):
        return True
    values = np.where(np.isfinite(values), values, np.nan)
    grouped_steps = np.diff(values[np.argsort(codes, kind="stable")])
    return bool(
        np.nansum(np.abs(np.diff(values))) > (2 if is_strict else 5) * np.nansum(np.abs(grouped_steps))
    )


def _differs_in_level(text: TextColumn, values: Floats) -> bool:
    """Return whether the means of the labels explain most of the variance of `values`."""
    codes, values = text.codes[np.isfinite(values)], values[np.isfinite(values)]
    means = np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)
    return len(values) > 0 and bool(np.var(means[codes]) > 0.7 * np.var(values))


def _complete_key(table: Table, name: str, candidates: list[str], times: Column) -> tuple[str, ...]:
    """Add to `name` each candidate that separates concurrent series of one signal, such as two rooms."""
    names = [name]
    for candidate in (candidate for candidate in candidates if candidate != name):
        text = table.texts[candidate]
        if any(
            2 * len(find_value_changes(text.codes[rows])) > len(rows) + 8
            or _has_overlapping_runs(text[rows], times[rows])
            for _, rows in group_indices(join_labels(table, names).codes)
        ):
            if find_headings(_RECORDING_HEADING, [candidate]):
                raise OptionError(
                    f"each signal has several series, which column {candidate!r} separates",
                    f'give by="{candidate}" for a recording each',
                )
            names.append(candidate)
    return tuple(names)


def join_labels(table: Table, names: Sequence[str]) -> TextColumn:
    """Return the cells of the columns `names`, joined by spaces."""
    key, *others = (get_labels(table, name) for name in names)
    for other in others:
        size = len(other.labels)
        pairs, codes = np.unique(key.codes.astype(np.int64) * size + other.codes, return_inverse=True)
        key = TextColumn(codes, [f"{key.labels[pair // size]} {other.labels[pair % size]}" for pair in pairs])
    return key.with_labels(map(normalize_text, key.labels))


def get_labels(table: Table, name: str) -> TextColumn:
    """Return column `name` as text, in which whole numbers have no decimals."""
    if name in table.texts:
        return table.texts[name]
    column = table.columns[name]
    run_starts = find_value_changes(column)
    values, run_codes = np.unique(column[run_starts], return_inverse=True)
    if get_column_kind(column) == "number":
        labels = [str(int(value) if value.is_integer() else value) for value in values.tolist()]
    else:
        labels = (
            np.datetime_as_string(values, "auto") if values.dtype.kind == "M" else values.astype(str)
        ).tolist()
    labels = ["" if label in ("nan", "NaT") else label for label in labels]
    return TextColumn(np.repeat(run_codes, np.diff(run_starts, append=len(column))), labels)
