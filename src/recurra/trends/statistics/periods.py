"""Periods whose blocks may share an offset: weeks, months, or campaigns between long pauses."""

from collections.abc import Iterator

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.trends.statistics.observations import BlockSeries

_MONDAY = 4
"""In days since 1 January 1970."""
_MIN_PAUSE_RATIO = 2.5
"""A campaign ends where two blocks are this many times as far apart as the median neighbours."""
_MIN_PERIOD_COUNT = 3
"""The difference between only two periods is reported as a step."""
_MIN_MONTH_COUNT = 6
"""Among fewer months, their offsets would mask even a very large step at the end of one."""
_MIN_BLOCKS_PER_PERIOD = 1.5
_VARIANCE_RATIOS = np.array([[1.0], [10.0], [100.0], [1e4]])


def choose_periods(series: BlockSeries) -> Ints | None:
    """Return the period of each block, under the grouping whose random offsets explain `series` best.

    Returns None if the blocks have no times, or if no grouping has several blocks in a period.
    """
    if len(series) < 2 or np.isnan(series.blocks.times).any():
        return None
    groupings = (np.unique_inverse(labels).inverse_indices for labels in _list_groupings(series.blocks.times))
    max_count = len(series) / _MIN_BLOCKS_PER_PERIOD
    return max(
        (labels for labels in groupings if _MIN_PERIOD_COUNT <= labels.max() + 1 <= max_count),
        key=lambda labels: _compute_log_likelihood(series, labels),
        default=None,
    )


def list_week_labels(days: Ints) -> list[Ints]:
    """Return the week of each of `days`: with weeks that begin on Monday, and on the first day's weekday."""
    return [(days - origin) // 7 for origin in (_MONDAY, days.min())]


def compute_month_labels(days: Ints) -> Ints:
    """Return the calendar month of each of `days`, which count from 1 January 1970."""
    return days.astype("M8[D]").astype("M8[M]").astype(np.int64)


def _list_groupings(times: Floats) -> Iterator[Ints]:
    """Yield labels for the blocks at `times`, which are in days and in any order."""
    days = np.floor(times).astype(np.int64)
    yield from list_week_labels(days)
    if len(np.unique(months := compute_month_labels(days))) >= _MIN_MONTH_COUNT:
        yield months
    sorted_times = np.sort(times)
    gaps = np.diff(sorted_times)
    is_pause = gaps > _MIN_PAUSE_RATIO * np.median(gaps)
    starts, stops = sorted_times[np.r_[True, is_pause]], sorted_times[np.r_[is_pause, True]]
    # Irregular use also has pauses, but they are shorter than the runs between them.
    if is_pause.any() and np.median(gaps[is_pause]) > (stops - starts).max():
        yield starts.searchsorted(times, "right")


def _compute_log_likelihood(series: BlockSeries, labels: Ints) -> float:
    """Return that of a one-way random-effects model, maximized over `_VARIANCE_RATIOS`."""
    values, counts = series.values - series.values.mean(), np.bincount(labels)
    means = np.bincount(labels, values) / counts
    inflations = 1 + _VARIANCE_RATIOS * counts
    squares = ((values - means[labels]) ** 2).sum() + (counts * means**2 / inflations).sum(1)
    return float(
        np.max(-len(series) * np.log(squares + series.resolution**2) - np.log(inflations).sum(1)) / 2
    )
