"""Test all series, and hold the family-wise error rate of the call.

The rate is divided beforehand (weighted Bonferroni): among the families of series, and within each by the
number of blocks. A pooled series that is rejected passes its weight on to its single patterns, as in the
graphical procedure of Bretz and others (2009).
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recurra.trends.measures import RESPONSE_KINDS
from recurra.trends.series import TrendSeries
from recurra.trends.statistics.detection import ChangeTest, detect_change

_FAMILY_WEIGHTS = {
    ("response", True): 0.73,
    ("response", False): 0.08,
    ("swing", True): 0.02,
    ("swing", False): 0.01,
    ("pattern", True): 0.04,
    ("pattern", False): 0.12,
}
"""By what a series follows, and whether it is pooled."""
_POOLED_FRACTIONS = {"occurrences": 0.06, "windows": 0.82, "lowest load": 0.09, "highest load": 0.03}
"""How a pooled response's weight is divided if its windows are tested. Leaks and friction show at idle."""
_MAX_WINDOW_WIDTH_RATIO = 0.8
"""The windows are tested only if their interval is this much narrower than that of the occurrences."""
_MIN_LOAD_CONTRAST = 2.0

type _RowKey = tuple[str | None, str, bool, int | None]


@dataclass(frozen=True, eq=False)
class TestResult:
    """The test of one series, corrected for all tests of the call."""

    series: TrendSeries
    test: ChangeTest | None
    """None if the series has too few blocks."""
    p_value: float
    changed: bool
    main_load_range: str = ""
    """The `load_range` in which the change is at least twice as large, if there is one."""


def run_tests(all_series: Sequence[TrendSeries], false_alarms: float) -> list[TestResult]:
    """Return a result for each row of the table of trends, in the order of `all_series`.

    A row may have several series: a response's mean, its mean over the windows, or over those of
    an extreme load, and its swing.
    """
    rows: dict[_RowKey, list[TrendSeries]] = defaultdict(list)
    tests: dict[TrendSeries, ChangeTest | None] = {}
    for series in all_series:
        row = rows[_get_row_key(series)]
        if series.load_range and not row[-1].uses_windows:
            continue
        tests[series] = test = (
            detect_change(series.blocks, series.line) if series.blocks and series.line else None
        )
        is_optional = series.uses_windows and not series.load_range
        if not is_optional or _compute_width(series, test) < _MAX_WINDOW_WIDTH_RATIO * _compute_width(
            row[0], tests[row[0]]
        ):
            row.append(series)
    p_values = _correct_p_values(
        {series: test for row in rows.values() for series in row if (test := tests[series])}
    )
    results: dict[_RowKey, TestResult] = {}
    for key, row in rows.items():
        candidates = [
            TestResult(s, tests[s], p_values.get(s, math.nan), p_values.get(s, 1.0) <= false_alarms)
            for s in row
        ]
        pooled = results.get((*key[:3], None))
        results[key] = _choose_result(
            candidates, is_explained=bool(pooled and pooled.changed and pooled.series.measure.kind == "mean")
        )
    return list(results.values())


def _get_row_key(series: TrendSeries) -> _RowKey:
    number = None if series.pattern is None else series.pattern.number
    return series.machine, series.measure.name, series.measure.kind in RESPONSE_KINDS, number


def _get_family(series: TrendSeries) -> tuple[str, bool]:
    kind = series.measure.kind
    return (
        kind if kind == "swing" else "response" if kind in RESPONSE_KINDS else "pattern",
        series.pattern is None,
    )


def _get_scale(series: TrendSeries, test: ChangeTest) -> float:
    """Return the unit in which a response's changes over occurrences and over windows can be compared."""
    return float(abs(np.median(test.series.values)) or 1.0) if series.measure.is_relative else 1.0


def _compute_width(series: TrendSeries, test: ChangeTest | None) -> float:
    return test.line.change.half_width / _get_scale(series, test) if test else math.inf


def _correct_p_values(tests: dict[TrendSeries, ChangeTest]) -> dict[TrendSeries, float]:
    """Return the least family-wise error rate at which each test rejects."""
    with_windows = {_get_row_key(series) for series in tests if series.uses_windows}
    sizes, totals = {}, defaultdict[tuple[str, bool], float](float)
    for series, test in tests.items():
        sizes[series] = float(len(test.series))
        if _get_row_key(series) in with_windows and series.measure.kind == "mean":
            sizes[series] *= _POOLED_FRACTIONS[series.source]
        totals[_get_family(series)] += sizes[series]
    total_weight = sum(_FAMILY_WEIGHTS[family] for family in totals)
    weights = {
        s: _FAMILY_WEIGHTS[_get_family(s)] / total_weight * sizes[s] / totals[_get_family(s)] for s in tests
    }
    p_values = {series: min(test.p_value / weights[series], 1.0) for series, test in tests.items()}
    groups: dict[tuple[str | None, str, str], list[TrendSeries]] = defaultdict(list)
    for series in tests:
        groups[series.machine, series.measure.name, series.measure.kind].append(series)
    for group in groups.values():
        parts = [series for series in group if series.pattern is not None]
        pooled = max(
            (series for series in group if series.pattern is None), key=weights.__getitem__, default=None
        )
        if pooled is None:
            continue
        for series in parts:
            inherited = tests[series].p_value / (weights[series] + weights[pooled] / len(parts))
            p_values[series] = min(p_values[series], max(p_values[pooled], inherited))
    return p_values


def _choose_result(candidates: Sequence[TestResult], *, is_explained: bool) -> TestResult:
    """Return the result that a row shows; `is_explained` if the mean changed over all patterns."""
    chosen = candidates[0]
    windows = next((each for each in candidates if each.series.uses_windows), None)
    if windows and (not chosen.changed or (windows.changed and _is_consistent(chosen, windows))):
        chosen = windows
    extremes = [each for each in candidates if each.series.load_range and each.changed]
    if extreme := max(extremes, key=lambda each: abs(_compute_change(each)), default=None):
        if not chosen.changed:
            return extreme
        if abs(_compute_change(extreme)) > _MIN_LOAD_CONTRAST * abs(_compute_change(chosen)):
            return replace(chosen, main_load_range=extreme.series.load_range)
    # A drift that multiplies a response moves its swing as well, and is described best by the mean.
    if chosen.changed or is_explained:
        return chosen
    return next((each for each in candidates if each.changed), chosen)


def _compute_change(result: TestResult) -> float:
    return result.test.line.change.value / _get_scale(result.series, result.test) if result.test else math.nan


def _is_consistent(occurrences: TestResult, windows: TestResult) -> bool:
    """Return whether the windows show the occurrences' change. They dilute one confined to patterns."""
    difference = abs(_compute_change(occurrences) - _compute_change(windows))
    return difference <= _compute_width(occurrences.series, occurrences.test)
