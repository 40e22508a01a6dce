"""Compare the distance measures by the Q of the rules that they give, over several data sets."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.arrays import Floats
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.io.conversion import as_series
from recurra.kernels.distances.measures import MEASURES, Measure
from recurra.kernels.intervals import find_valid_windows
from recurra.results.base import Presentable
from recurra.rules.evaluation import evaluate_rules
from recurra.rules.holdout import split_in_time
from recurra.rules.learning.discovery import RuleOptions, RuleSearch
from recurra.runtime.executor import ExecutionContext

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from recurra.io.serialization import FilePath

_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class StudyRun:
    """One data set under one measure."""

    data: str
    measure: str
    samples: int
    entropy: float
    """Permutation entropy, from 0 (monotone) to 1 (white noise)."""
    rules: int
    firings: int
    q: float
    """The mean Q of the rules that fired on the test part; NaN if none did."""
    seconds: float
    """The time to discover and test, including all of the work that the measures share."""


@dataclass(frozen=True, repr=False)
class RuleStudy(Presentable):
    """Q by data set and measure, and whether the measures differ."""

    runs: tuple[StudyRun, ...]
    """A run for each data set and measure: the rows of `to_frame`."""

    @property
    def measures(self) -> list[str]:
        """The names of the measures, in the order of the columns of `q`."""
        return list(dict.fromkeys(run.measure for run in self.runs))

    @property
    def by_data(self) -> list[tuple[StudyRun, ...]]:
        """The runs of each data set."""
        count = len(self.measures)
        return [self.runs[start : start + count] for start in range(0, len(self.runs), count)]

    @property
    def q(self) -> Floats:
        """(data_set_count, measure_count) the mean Q; NaN where no rule fired."""
        return np.array([[run.q for run in runs] for runs in self.by_data])

    @cached_property
    def kruskal_p(self) -> float:
        """The p-value of the Kruskal-Wallis test, with a group for each measure; NaN with too few values."""
        from scipy.stats import kruskal

        groups = [column[np.isfinite(column)] for column in self.q.T]
        if len(groups) < 2 or min(map(len, groups)) < 2:
            return math.nan
        return float(kruskal(*groups).pvalue) if np.ptp(np.concatenate(groups)) else 1.0

    @cached_property
    def friedman_p(self) -> float:
        """The p-value of Friedman's test, which ranks the measures within each data set that has every Q."""
        from scipy.stats import friedmanchisquare

        complete_rows = self.q[np.isfinite(self.q).all(1)]
        if len(complete_rows) < 2 or complete_rows.shape[1] < 3:
            return math.nan
        return (
            float(friedmanchisquare(*complete_rows.T).pvalue) if np.ptp(complete_rows, axis=1).any() else 1.0
        )

    def verdicts(self) -> list[str]:
        """Return a sentence with the result of each test."""
        return [
            f"Kruskal-Wallis: {_format_test_result(self.kruskal_p)}.",
            f"Friedman: {_format_test_result(self.friedman_p)}.",
        ]

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the columns of `to_frame`, with a row for each data set and measure."""
        return {column.name: [getattr(run, column.name) for run in self.runs] for column in fields(StudyRun)}

    def summary(self) -> formatting.TextTable:
        """Return the table that `print` shows: Q, and in brackets the seconds taken."""
        rows = [
            [runs[0].data, f"{runs[0].samples:,}", f"{runs[0].entropy:.2f}"]
            + [f"{'-' if math.isnan(run.q) else format(run.q, '.2f')} ({run.seconds:.1f} s)" for run in runs]
            for runs in self.by_data
        ]
        header = ["data", "samples", "entropy", *self.measures]
        return formatting.TextTable(
            "Q by data set and measure", header, rows, self.verdicts(), limit=len(rows)
        )

    def plot(self) -> Figure:
        """Return a Plotly figure of Q against sample count and against permutation entropy."""
        from recurra.report.rules import build_study_figure

        return build_study_figure(self)

    def save_report(self, path: FilePath) -> None:
        """Write the offline HTML report that `recurra rules study` writes.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        from recurra.io.serialization import save_text
        from recurra.report.rules import render_study_page

        save_text(path, render_study_page(self))


def _format_test_result(p_value: float) -> str:
    if math.isnan(p_value):
        return "too few data sets or measures with rules"
    conclusion = "differ" if p_value < _SIGNIFICANCE_LEVEL else "do not differ"
    return f"p = {p_value:.2g}; the measures {conclusion} significantly"


def study_rules(
    data_sets: Mapping[str, Any],
    max_lag: int | str | Mapping[str, int | str],
    measures: Sequence[str] = MEASURES,
    *,
    share: float = 0.5,
    max_rows: int | None = None,
    max_rules: int = 3,
    threads: int | None = None,
    progress: bool | None = None,
) -> RuleStudy:
    """Discover rules on the earlier part of each data set and test them on the rest, under each measure.

    Parameters
    ----------
    data_sets : mapping of str to data
        Each value is as `data` for `discover`.
    max_lag : int, str or mapping
        Samples, or a duration such as "20s": one value for all data sets, or one for each name.
    measures : sequence of str
        The distance measures to compare; by default all.
    share : float
        The fraction of each data set's rows to discover on.
    max_rows : int, optional
        Use only this many of the earliest rows of each data set.
    max_rules : int
        A data set's Q is the mean over this many of its best rules.
    threads, progress
        As for `discover`.

    Returns
    -------
    RuleStudy
        Q by data set and measure, and the tests of whether the measures differ.
    """
    if not isinstance(data_sets, Mapping) or not data_sets:
        raise InputError("data_sets must map one or more names to data, as in {'pump': values}")
    checked_measures = [
        Measure.from_arguments(name)
        for name in dict.fromkeys([measures] if isinstance(measures, str) else measures)
    ]
    if not checked_measures:
        raise InputError(f"measures is empty; choose from {', '.join(MEASURES)}")
    max_lags = max_lag if isinstance(max_lag, Mapping) else dict.fromkeys(data_sets, max_lag)
    if missing := [name for name in data_sets if name not in max_lags]:
        raise InputError(f"max_lag has no entry for {missing[0]!r}; give one value, or one for each data set")
    runs: list[StudyRun] = []
    with (
        ExecutionContext(threads, progress) as context,
        context.track_progress("Study", len(data_sets)) as advance,
    ):
        for name, data in data_sets.items():
            try:
                parts = split_in_time(data, share, max_rows=max_rows)
                runs += _run_measures(str(name), parts, max_lags[name], checked_measures, max_rules, context)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
            advance()
    return RuleStudy(tuple(runs))


def _run_measures(
    name: str,
    parts: tuple[Any, Any],
    max_lag: int | str,
    measures: list[Measure],
    max_rules: int,
    context: ExecutionContext,
) -> list[StudyRun]:
    part_series = [as_series(part) for part in parts]
    sample_counts = [int(series.valid.sum()) for series in part_series]
    entropy = float(
        np.average([compute_permutation_entropy(series) for series in part_series], weights=sample_counts)
    )
    start_time = time.perf_counter()
    search = RuleSearch(
        part_series[0], RuleOptions.from_arguments(part_series[0], max_lag, max_rules), context
    )
    shared_seconds, runs = time.perf_counter() - start_time, []
    for measure in measures:
        start_time = time.perf_counter()
        results = evaluate_rules(
            search.find_rules(measure), parts[1], threads=context.threads, progress=False
        )
        q_values = [result.q for result in results if not math.isnan(result.q)]
        counts = (len(results), sum(map(len, results)))
        q = sum(q_values) / len(q_values) if q_values else math.nan
        runs.append(
            StudyRun(
                name,
                measure.name,
                sum(sample_counts),
                entropy,
                *counts,
                q,
                shared_seconds + time.perf_counter() - start_time,
            )
        )
    return runs


def compute_permutation_entropy(series: Series) -> float:
    """Return the entropy of the ordinal patterns of three samples over log(3!), averaged over channels.

    Ties are broken by position.

    >>> round(compute_permutation_entropy(as_series([4, 7, 9, 10, 6, 11, 3])), 4)
    0.5888
    """
    valid_windows, entropies = find_valid_windows(series.valid, 3), []
    for values in series.values.T:
        a, b, c = values[:-2][valid_windows], values[1:-1][valid_windows], values[2:][valid_windows]
        probabilities = np.unique(4 * (a > b) + 2 * (a > c) + (b > c), return_counts=True)[1] / max(1, len(a))
        entropies.append(probabilities @ np.log(1 / probabilities) / math.log(6))
    return float(np.mean(entropies))
