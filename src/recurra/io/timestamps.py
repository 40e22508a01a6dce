"""Parse timestamps: from text, from numbers, and from the names of files.

Text is parsed by its shape, which is the text with every digit replaced by 0. A regular expression locates
the fields once for each distinct shape, and NumPy then reads the digits of all cells of that shape.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints, group_indices
from recurra.data.clock import estimate_median, sample_blocks
from recurra.data.columns import Column, ColumnKind, find_value_changes
from recurra.data.durations import SECONDS_PER_UNIT
from recurra.data.names import split_unit
from recurra.errors import OptionError

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first", "month-first", "year-first"
DATE_ORDERS = (DAY_FIRST, MONTH_FIRST)
"""The orders that are inferred. `YEAR_FIRST`, for dates such as 24-03-25, is never assumed."""
MAX_TIMESTAMP_BYTES = 80
DAY = np.timedelta64(86_400_000_000_000, "ns")
ZERO_DIGITS = bytes.maketrans(b"123456789", b"000000000")

_HOUR = DAY // 24
_DAY_NANOSECONDS = 86_400 * 10**9
_BLOCK_ROWS = 1024
_FIRST_YEAR = 1680
_MONTH_STARTS = np.arange(f"{_FIRST_YEAR}-01", "2262-02", dtype="M8[M]").astype("M8[D]").view(np.int64)
"""The first day of each month in the range of datetime64[ns], in days since 1970."""
_NOT_A_TIME = np.iinfo(np.int64).min
_MONTH_NAMES = (
    *("jan jän ene gen", "feb fev fév", "mar mär maa mrt mrz", "apr abr avr", "may mag mai maj mei"),
    *("jun giu juin", "jul juil lug", "aug ago aou aoû", "sep set", "oct okt ott out", "nov marr"),
    "dec des dez déc dic",
)
_MONTH_PREFIXES = {prefix: month for month, names in enumerate(_MONTH_NAMES, 1) for prefix in names.split()}
"""Month names in the Germanic and Romance languages. "marr" keeps Finnish November from matching March."""
_MONTH_PREFIX = "|".join(sorted(_MONTH_PREFIXES, key=len, reverse=True))
_MONTH = rf"(?i:{_MONTH_PREFIX})[^\W\d_]{{0,7}}(?:\.(?=[- ]))?"
_WEEKDAY = r"\[?(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_FRACTION = r"(?:[.,:](?P<fraction>0+))?"
_MERIDIEM = r"(?:\s*(?P<meridiem>[AaPp])\.? ?[Mm]\.?)?"
_TIME = (
    r"(?P<hour>00?)(?P<colon>:|[-.](?=00[-.]00))(?P<minute>00?)"
    rf"(?:(?P=colon)(?P<second>00?){_FRACTION})?{_MERIDIEM}"
)
_ZONE = (
    r"\s*(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>00?)(?::?(?P<zone_minute>00))?)?"
    r"(?: [A-Z]{1,3}[CESDMT][CT]| \([\w ]+\))?"
)
_DATETIME_SHAPES = (
    rf"{_WEEKDAY}(?P<first>0000|00?|{_MONTH})(?:[-/. 年] ?| +| de )(?P<middle>00?|{_MONTH})"
    rf"(?:[-/. 月] ?|, | de )(?P<last>0000|00?)日?(?:(?:[T_:-]|[,.]?\s+| - | at ){_TIME}{_ZONE})?\]?",
    rf"{_WEEKDAY}(?P<first>{_MONTH}) +(?P<middle>00?) {_TIME}{_ZONE} (?P<last>0000)\]?",
    r"(?P<first>0000)(?P<middle>00)(?P<last>00)[T_ -]?(?P<hour>00):?(?P<minute>00):?(?P<second>00)"
    + _FRACTION
    + _ZONE,
)
_DURATION_SHAPES = (
    r"(?P<minus>-)?(?P<minute>0{1,4}):(?P<second>00)[.,](?P<fraction>0+)",
    r"(?P<minus>-)?(?:(?P<days>0{1,4})(?: days?,? \+?|\.))?(?P<hour>0{1,6}):(?P<minute>00)"
    rf"(?::(?P<second>00){_FRACTION})?{_MERIDIEM}Z?",
)
_TIME_NAME = re.compile(
    r"((unix|epoch|utc|gps|elapsed|rel|relative|abs|absolute|log|sample|run|test|total"
    r"|device|system|local) ?)*"
    r"(t|ts|(t|time) ?stamps?|times?|date ?time|date|datum|zeit(stempel)?|uhrzeit|temps|tiempo|tempo|tijd|tid"
    r"|tout|epoch|elapsed|(?P<own_unit>(milli|micro|nano)?seconds|secs?|millis|micros|ms|minutes|hours))"
    r"( (since \w+|elapsed|utc))?"
    r"( ?(in )?(?P<unit>[mun]?s(ec)?|millis|micros|(milli|micro|nano)?seconds|min|h))?"
)
_TIME_WORD = re.compile(r"(?i)time|zeit|^t\d|[_ ](ts|at)$|^x( \(\d+\))?$")
CALENDAR_FIELDS = {
    "year": (("year", "yyyy", "jahr"), 1700, 2200),
    "month": (("month", "monat"), 1, 12),
    "day": (("day", "tag"), 1, 31),
    "hour": (("hour", "hh", "stunde"), 0, 24),
    "minute": (("minute",), 0, 59),
    "second": (("second", "sekunde"), 0, 60),
    "millisecond": (("millisecond", "ms"), 0, 999),
}
"""For each field of a datetime: the headings of a column that holds it, its minimum and its maximum."""
_DATES_IN_NAMES = (
    r"(?<!\d)(?P<year>(19|20)\d\d)([-_. ]?)(?P<month>\d\d)\3(?P<day>\d\d)(?=\D|$|\d{4}(\d\d)?(\D|$))",
    r"(?<!\d)(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>(19|20)\d\d)(?!\d)",
    r"(?<!\d)(?P<day>1[3-9]|[23]\d)[-_](?P<month>\d\d)[-_](?P<year>(19|20)\d\d)(?!\d)",
    r"(?<!\d)(?P<month>\d\d)[-_](?P<day>1[3-9]|[23]\d)[-_](?P<year>(19|20)\d\d)(?!\d)",
)
_EPOCH_RANGE = (6.3e8, 4.2e9)
"""Numbers in this range, in some unit, are taken as seconds since 1970: the years 1990 to 2102."""
_SERIAL_STEPS = np.array(
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600]
)


@lru_cache(maxsize=4096)
def match_time_name(heading: str) -> re.Match[str] | None:
    """Match the heading of a time column. The groups `unit` and `own_unit` may hold its unit."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", split_unit(re.sub(r" \(\d+\)$", "", heading))[0])
    return _TIME_NAME.fullmatch(words.lower().strip())


def find_calendar_field(heading: str) -> str | None:
    """Return the key in `CALENDAR_FIELDS` that `heading` names."""
    return next((key for key, (names, _, _) in CALENDAR_FIELDS.items() if heading.lower() in names), None)


def is_time_name(heading: str) -> bool:
    """Return whether `heading` may name a time, the time of one series, or a field of a datetime."""
    return bool(match_time_name(heading) or find_calendar_field(heading) or _TIME_WORD.search(heading))


@lru_cache(maxsize=4096)
def _match_shape(shape: bytes) -> re.Match[str] | None:
    text = shape.decode(errors="replace")
    start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
    if not re.search(r"0[^0]+0|0{14}", text) or re.fullmatch(r"[-+0]{0,13}\.0+", text):
        return None  # Most cells are rejected before the large patterns are compiled.
    patterns = map(re.compile, (*_DATETIME_SHAPES, *_DURATION_SHAPES))
    return next(filter(None, (pattern.fullmatch(text, start, stop) for pattern in patterns)), None)


def classify_time(shape: bytes) -> ColumnKind | None:
    """Return "datetime" or "duration" for the shape of a timestamp. A time of day is a duration."""
    if len(shape) > MAX_TIMESTAMP_BYTES or (match := _match_shape(shape)) is None:
        return None
    return "datetime" if "first" in match.re.groupindex else "duration"


class DateOrder(NamedTuple):
    """The order of day, month and year in a column; None where its spelling leaves no doubt."""

    order: str | None = None
    is_guess: bool = False
    note: str = ""


def infer_date_order(cells: Sequence[str], dates: str | None, *, has_decimal_comma: bool) -> DateOrder:
    """Infer the order from a sample of datetime cells. `dates` is the argument of `read`."""
    shape = _match_shape(cells[0].encode().translate(ZERO_DIGITS))
    if not (shape and shape["first"] in ("0", "00") and shape["middle"] in ("0", "00")):
        return DateOrder()
    pattern = re.compile(r"\D*(\d\d?)([-/. ]) ?(\d\d?)\W+(\d+)")
    if not (matches := list(filter(None, map(pattern.match, cells)))):
        return DateOrder()
    first, separator, middle, last = matches[0].groups()
    has_short_year = len(first) == len(last) == 2
    if dates in DATE_ORDERS or (dates == YEAR_FIRST and has_short_year):
        return DateOrder(dates)
    note, example = "", matches[0][0]
    if (
        has_short_year
        and len({match[4] for match in matches}) > len({match.group(1, 3) for match in matches}) == 1
    ):
        raise OptionError(
            f"dates such as {example} seem to begin with the year", 'confirm it with dates="year-first"'
        )
    if has_short_year and separator == "-":
        note = f'{example} was taken to end with the year; if it begins with it, give dates="year-first".'
    if any(int(match[3]) > 12 for match in matches):
        return DateOrder(MONTH_FIRST, note=note)
    if separator == "." or any(int(match[1]) > 12 for match in matches):
        return DateOrder(DAY_FIRST, note=note)
    is_american = not has_decimal_comma and (shape["meridiem"] or min(len(first), len(middle)) == 1)
    return DateOrder(MONTH_FIRST if is_american else DAY_FIRST, True, note)


def swap_date_order(order: str | None) -> str:
    return DAY_FIRST if order == MONTH_FIRST else MONTH_FIRST


def parse_timestamps(
    cells: NDArray[np.bytes_], kind: ColumnKind, order: str | None = None
) -> tuple[Column, Column | None]:
    """Parse UTF-8 `cells` as datetimes or durations; any other cell becomes NaT.

    Returns the local times, and the same in UTC if any cell has an offset.

    >>> parse_timestamps(np.array([b"5.3.24 1:30 pm", b"noon"]), "datetime")[0].astype("M8[m]").astype(str)
    array(['2024-03-05T13:30', 'NaT'], dtype='<U35')
    """
    nanoseconds, offsets = np.full(len(cells), _NOT_A_TIME), None
    characters = np.ascontiguousarray(cells).view(np.uint8).reshape(len(cells), cells.itemsize)
    for shape, rows in _group_shapes(cells):
        if classify_time(shape) == kind and (match := _match_shape(shape)):
            nanoseconds[rows], offset = _parse_fields(characters[rows], shape, match, order)
            if offset is not None:
                offsets = np.zeros(len(cells), "m8[m]") if offsets is None else offsets
                offsets[rows] = offset
    times = nanoseconds.view("M8[ns]" if kind == "datetime" else "m8[ns]")
    return times, None if offsets is None else times - offsets


def _group_shapes(cells: NDArray[np.bytes_]) -> list[tuple[bytes, Ints | slice]]:
    text = cells.tobytes().translate(ZERO_DIGITS)
    if text == text[: cells.itemsize] * len(cells):
        return [(text[: cells.itemsize].rstrip(b"\0"), slice(None))]
    shapes = np.frombuffer(text, cells.dtype)
    run_starts = find_value_changes(shapes)
    distinct, run_codes = np.unique(shapes[run_starts], return_inverse=True)
    codes = np.repeat(
        run_codes.astype(np.min_scalar_type(len(distinct))), np.diff(run_starts, append=len(cells))
    )
    return [(bytes(distinct[code]), rows) for code, rows in group_indices(codes)]


@lru_cache(maxsize=1024)
def _build_weights(shape: bytes, order: str | None) -> tuple[Floats, Floats]:
    """Return the matrix and the bias that map the characters of a shape to its numeric fields."""
    match = _match_shape(shape)
    assert match is not None
    groups = match.groupdict()
    names: tuple[str, ...] = ("", "", "days")
    if "first" in groups:
        names = "last", "middle", "first"
        if groups["first"] == "0000" or order == YEAR_FIRST:
            names = "first", "middle", "last"
        elif groups["first"][0] != "0" or (order == MONTH_FIRST and groups["middle"][0] == "0"):
            names = "last", "first", "middle"
    names += ("hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
    weights, bias = np.zeros((len(names), len(shape))), np.zeros(len(names))
    for index, name in enumerate(names):
        if (text := (groups.get(name) or "")[:9]).isdigit():
            start = len(match.string[: match.start(name)].encode())
            exponents = np.arange(9 if name == "fraction" else len(text))[::-1][: len(text)]
            weights[index, start : start + len(text)] = 10.0**exponents
        elif text:
            bias[index] = _MONTH_PREFIXES[re.findall(_MONTH_PREFIX, text.casefold())[0]]
    return weights, (bias - ord("0") * weights.sum(1))[:, None]


def _parse_fields(
    characters: NDArray[np.uint8], shape: bytes, match: re.Match[str], order: str | None
) -> tuple[Ints, Ints | None]:
    """Return the nanoseconds and the offsets in minutes of (cell_count, width) characters of one shape."""
    groups = match.groupdict()
    weights, bias = _build_weights(shape, order)
    fields = np.empty((len(weights), len(characters)), np.int64)
    for start in range(0, len(characters), _BLOCK_ROWS):  # A block stays in the CPU cache.
        rows = slice(start, start + _BLOCK_ROWS)
        fields[:, rows] = weights @ characters[rows, : len(shape)].astype(float).T + bias
    year, month, day, hour, minute, second, fraction, zone_hour, zone_minute = fields
    if meridiem := groups.get("meridiem"):
        hour = hour % 12 + 12 * (meridiem in "Pp")
    nanoseconds = ((hour * 60 + minute) * 60 + second) * 10**9 + fraction
    is_valid = (second <= 60) & (minute < 60) if groups.get("hour") else second <= 60
    if "first" in groups:
        if np.count_nonzero(weights[0]) <= 2:
            year = year + np.where(year < 69, 2000, 1900)
        dates = build_dates(year, month, day).view(np.int64)
        nanoseconds += dates
        is_valid &= (dates != _NOT_A_TIME) & (hour <= 24)
    else:
        days, sign = day * _DAY_NANOSECONDS, -1 if groups["minus"] else 1
        # Python and pandas write -10 s as "-1 days +23:59:50".
        nanoseconds = sign * days + nanoseconds if "day" in match.string else sign * (days + nanoseconds)
    nanoseconds[~is_valid] = _NOT_A_TIME
    return nanoseconds, (60 * zone_hour + zone_minute) * int(groups["sign"] + "1") if groups.get(
        "sign"
    ) else None


def build_dates(year: Ints, month: Ints, day: Ints) -> Column:
    """Return datetime64[ns] dates, with NaT for those that do not exist."""
    months = year * 12 + month - (_FIRST_YEAR * 12 + 1)
    days = _MONTH_STARTS.take(months, mode="clip") + day - 1
    # Beyond the table, both lookups give the same day.
    is_valid = (
        (days < _MONTH_STARTS.take(months + 1, mode="clip")) & (month >= 1) & (month <= 12) & (day >= 1)
    )
    return np.where(is_valid, days * _DAY_NANOSECONDS, _NOT_A_TIME).view("M8[ns]")


def find_date_in_names(names: Iterable[str]) -> np.datetime64 | None:
    """Return the date in the first of `names` that has an unambiguous one."""
    for name in names:
        for match in (match for pattern in _DATES_IN_NAMES for match in re.finditer(pattern, name)):
            date = build_dates(*(np.array([int(match[field])]) for field in ("year", "month", "day")))[0]
            if not np.isnat(date):
                return date
    return None


def sample_finite(column: Column) -> Column:
    """Return the finite values in a sample of `column`."""
    sample = sample_blocks(column)
    return sample[np.isfinite(sample)]


def find_epoch_scale(sample: Floats) -> float | None:
    """Return the unit in seconds in which `sample` is a Unix time, if there is one."""
    median = estimate_median(sample)
    scales = (1.0, 1e-3, 1e-6, 1e-9)
    return next((scale for scale in scales if _EPOCH_RANGE[0] < median * scale < _EPOCH_RANGE[1]), None)


def convert_numeric_times(column: Floats, heading: str, unit: str = "") -> Column:
    """Convert a numeric time column to seconds, or to the datetimes or times of day that it encodes."""
    words, sample = match_time_name(heading), sample_finite(column)
    if not len(sample):
        return column
    unit = unit or (words and (words["unit"] or words["own_unit"])) or ""
    scale, epoch_scale = SECONDS_PER_UNIT.get(unit.lower()), find_epoch_scale(sample)
    if epoch_scale and scale in (None, epoch_scale):
        return convert_ticks(column * (epoch_scale * 1e6), 1_000)
    if scale is None and 20_000 < estimate_median(sample) < 80_000:
        # Seconds since midnight have the same range as serial dates, whose step is a round number of seconds.
        steps = np.abs(np.diff(sample))
        step = estimate_median(steps[steps > 0]) * 86_400 if steps.any() else 0
        is_date = re.fullmatch("(?i)dat(e|um)[ _]?(time)?", heading)
        if is_date or np.isclose(step, _SERIAL_STEPS, rtol=0.02, atol=0).any():
            return convert_ticks((column - 25_569) * 86_400_000, 1_000_000)
    if _is_packed_time_of_day(sample):
        packed = np.where(np.abs(column) < 240_000, column, np.nan)
        seconds = packed // 10_000 * 3600 + packed // 100 % 100 * 60 + packed % 100
        return convert_ticks(seconds * 1e6, 1_000).view("m8[ns]")
    return column if scale in (None, 1.0) else column * scale


def _is_packed_time_of_day(sample: Floats) -> bool:
    """Return whether numbers such as 235959.5 are hhmmss: they jump from second 59 to 100."""
    if len(sample) < 100 or sample.min() < 0 or sample.max() >= 240_000:
        return False
    steps = np.diff(sample)
    return bool(
        (np.abs(steps - 42.5) <= 2.5).any()
        and 55 <= (sample % 100).max() < 60
        and (sample % 10_000).max() < 6000
        and estimate_median(np.abs(steps)) <= 5
    )


def convert_ticks(ticks: Floats, nanoseconds_per_tick: int) -> Column:
    """Convert ticks since 1970 to datetimes, rounded to whole ticks."""
    is_valid = np.abs(ticks) < 9e18 / nanoseconds_per_tick
    nanoseconds = np.rint(np.where(is_valid, ticks, 0)).astype(np.int64) * nanoseconds_per_tick
    nanoseconds[~is_valid] = _NOT_A_TIME
    return nanoseconds.view("M8[ns]")


def resolve_times_of_day(times: Column, names: Iterable[str]) -> Column:
    """Convert one recording's durations to datetimes, with the date in one of `names`, or else to seconds.

    Times of day continue past midnight. Other kinds of `times` are returned unchanged.
    """
    if times.dtype.kind != "m":
        return times
    times, rows = times.copy(), np.flatnonzero(~np.isnat(times))
    if len(rows) > 1 and times[rows].max() < DAY:
        times[rows] = _unwrap_times(times[rows])
    date = find_date_in_names(names)
    return times / np.timedelta64(1, "s") if date is None else date + times


def _unwrap_times(times: Column) -> Column:
    steps = np.diff(times)
    rise_count, fall_count = (np.count_nonzero(sign * steps.view(np.int64) > 0) for sign in (1, -1))
    if fall_count > 4 * rise_count:
        return _unwrap_times(times[::-1])[::-1]
    if fall_count > 4 and 4 * fall_count > rise_count:
        return times
    # Spreadsheets save times with fractions as minutes and seconds, which wrap each hour.
    period, min_fall = (_HOUR, _HOUR * 9 // 10) if times.max() < _HOUR else (DAY, 2 * _HOUR)
    is_lasting = np.r_[times[2:] < times[:-2], True] & np.r_[True, times[2:] < times[:-2]]
    full_period = period * 95 // 100
    wraps = ((steps < -full_period) | ((steps < -min_fall) & is_lasting)).astype(int) - (steps > full_period)
    return times + period * np.r_[0, np.cumsum(wraps)]
