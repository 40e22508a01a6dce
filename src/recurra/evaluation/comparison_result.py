"""The result of a comparison: every run, the mean of each setting, and each method's best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.arrays import Floats
from recurra.evaluation.scoring import Score, format_score
from recurra.formatting import TextTable, format_count, format_duration
from recurra.results.base import Presentable

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from recurra.io.serialization import FilePath

MEASURES = ("overlap", "tpr", "fdr", "f1", "patterns", "seconds")


@dataclass(frozen=True)
class Trial:
    """One run of one method on one series."""

    method: str
    options: Mapping[str, Any]
    series: int
    """Counted from 1."""
    seconds: float
    score: Score

    def get_measure(self, name: str) -> float:
        """One of `MEASURES`."""
        return self.seconds if name == "seconds" else getattr(self.score, name)


@dataclass(frozen=True)
class Setting:
    """A method with one combination of options, and its runs in the order of the series."""

    method: str
    options: Mapping[str, Any]
    trials: tuple[Trial, ...]

    def get_values(self, measure: str) -> Floats:
        """Return `measure`, one of `MEASURES`, for each series."""
        return np.array([trial.get_measure(measure) for trial in self.trials], float)

    def compute_mean(self, measure: str) -> float:
        """Return the mean of `measure` over the series on which it is defined."""
        return float(np.mean(self._get_defined_values(measure)))

    def compute_deviation(self, measure: str) -> float:
        """Return the standard deviation of `measure` over the series on which it is defined."""
        return float(np.std(self._get_defined_values(measure)))

    def format_row(self) -> list[str]:
        """The cells under `SUMMARY_HEADER`."""
        spread = f" ± {self.compute_deviation('overlap'):.2f}" if len(self.trials) > 1 else ""
        return [
            self.method,
            format_score(self.compute_mean("overlap")) + spread,
            *(format_score(self.compute_mean(measure)) for measure in ("tpr", "fdr", "f1")),
            f"{self.compute_mean('patterns'):,.0f}",
            format_duration(self.compute_mean("seconds")),
            format_options(self.options) or "defaults",
        ]

    def _get_defined_values(self, measure: str) -> Floats:
        values = self.get_values(measure)
        return values if np.isnan(values).all() else values[~np.isnan(values)]


SUMMARY_HEADER = ("method", "overlap", "TPR", "FDR", "F1", "patterns", "time", "setting")


def format_options(options: Mapping[str, Any]) -> str:
    """Options as they are written after `--option`."""
    return " ".join(f"{name}={value}" for name, value in options.items())


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Presentable):
    """Methods side by side. It prints each method's best setting; `to_frame` has a row for each run."""

    trials: tuple[Trial, ...]
    """A run for each setting and series: the rows of `to_frame`."""
    grids: Mapping[str, Mapping[str, list[Any]]]
    """The values that were tried, by method and option."""
    sizes: tuple[int, ...]
    """The rows of each series."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as what was skipped."""

    @cached_property
    def settings(self) -> tuple[Setting, ...]:
        """Every setting, in the order of the grids."""
        count = len(self.trials) // len(self.sizes)
        return tuple(
            Setting(trial.method, trial.options, self.trials[index::count])
            for index, trial in enumerate(self.trials[:count])
        )

    @cached_property
    def best(self) -> dict[str, Setting]:
        """Each method's setting with the highest mean overlap, best method first."""
        best: dict[str, Setting] = {}
        for setting in sorted(self.settings, key=lambda setting: -setting.compute_mean("overlap")):
            best.setdefault(setting.method, setting)
        return best

    def to_dict(self) -> dict[str, Any]:
        columns = _build_key_columns(self.trials) | {"series": [trial.series for trial in self.trials]}
        columns |= {name: [trial.get_measure(name) for trial in self.trials] for name in MEASURES}
        return columns | _build_option_columns(self.trials)

    def means(self) -> dict[str, Any]:
        """Columns with a row for each setting: the mean and the deviation of each measure over the series."""
        columns = _build_key_columns(self.settings)
        for name in MEASURES:
            columns[name] = [setting.compute_mean(name) for setting in self.settings]
            columns[f"{name}_deviation"] = [setting.compute_deviation(name) for setting in self.settings]
        return columns | _build_option_columns(self.settings)

    def summary(self) -> TextTable:
        size = f"{'about ' if len(set(self.sizes)) > 1 else ''}{np.mean(self.sizes):,.0f} samples"
        headline = f"{format_count(len(self.best), 'method')} on {len(self.sizes)} series of {size}"
        selection_note = (
            "Each row is the method's best setting on these same series, so it flatters a larger grid."
        )
        notes = (*self.notes, selection_note) if len(self.settings) > len(self.best) else self.notes
        return TextTable(
            headline, SUMMARY_HEADER, [setting.format_row() for setting in self.best.values()], notes
        )

    def plot(self) -> Figure:
        """Show overlap against time for each method's best setting, as a Plotly figure."""
        from recurra.report.comparison import build_comparison_figure

        return build_comparison_figure(self)

    def save_report(self, path: FilePath) -> None:
        """Write the HTML page that `recurra compare` writes.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced atomically.
        """
        from recurra.io.serialization import save_text
        from recurra.report.comparison import render_comparison_page

        save_text(path, render_comparison_page(self))


def _build_key_columns(rows: tuple[Trial, ...] | tuple[Setting, ...]) -> dict[str, Any]:
    return {"method": [row.method for row in rows], "setting": [format_options(row.options) for row in rows]}


def _build_option_columns(rows: tuple[Trial, ...] | tuple[Setting, ...]) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row.options)
    return {name: [row.options.get(name) for row in rows] for name in names}
