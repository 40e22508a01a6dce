"""Trends: what `trend` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.data.names import look_up_name
from recurra.errors import InputError
from recurra.results.base import Presentable
from recurra.sequences import DataclassSequence
from recurra.trends import sentences, tables
from recurra.trends.fleet import FleetComparison
from recurra.trends.measures import TrendContext
from recurra.trends.row import Trend
from recurra.trends.values import POOLED

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

    from recurra.io.serialization import FilePath

_MAX_LINES = 12


@dataclass(frozen=True, eq=False, repr=False)
class Trends(Presentable, DataclassSequence[Trend]):
    """A `Trend` for each response, pooled and by pattern, then for each pattern's own measures."""

    trends: tuple[Trend, ...]
    """The items of the sequence."""
    comparisons: tuple[FleetComparison, ...]
    """Each machine against the fleet, if machines were named."""
    notes: tuple[str, ...]
    """Messages for the user, such as what was skipped."""
    context: TrendContext = field(kw_only=True)
    """The measurements and the options."""

    SEQUENCE_FIELDS = ("trends",)

    @property
    def changes(self) -> list[Trend]:
        """Those that changed: pooled ones, then responses, then the patterns' own; each largest first."""
        changed = (trend for trend in self if trend.changed)
        return sorted(
            changed,
            key=lambda trend: (
                trend.pattern != POOLED,
                trend.pattern != POOLED and not trend.follows_response,
                -trend.relative_size,
            ),
        )

    def of(self, response: str | int, pattern: int | str = POOLED, machine: str | None = None) -> Trend:
        """Return the row of `response`: a channel, a feature, or "duration", "amplitude" or "frequency".

        `pattern` is a number, a name or "all". `machine` is needed if several were named.
        """
        number = POOLED if pattern == POOLED else self.context.patterns.numbered(pattern).number
        machines = self.context.layout.machines
        if (name := machines[0] if machine is None and len(machines) == 1 else str(machine)) not in machines:
            remedy = f"choose one of {', '.join(map(str, machines))}" if machines[0] else "none was named"
            raise InputError(f"machine is {machine!r}; {remedy}")
        rows = {t.response: t for t in reversed(self) if (t.pattern, t.machine) == (number, name)}
        if (known := look_up_name(str(response), rows)) is None:
            choices = ", ".join(reversed(rows)) or "no trend; name a pattern"
            raise InputError(f"there is no trend of {response!r} in pattern {pattern!r}; it has {choices}")
        return rows[known]

    def to_dict(self) -> dict[str, Any]:
        return tables.build_trend_columns(self.trends, self.context)

    def to_frame(self) -> DataFrame:
        """A pandas frame with a row for each trend; the columns are the attributes of `Trend`.

        `pattern` is an ordered category, so that it sorts: "all", then the numbers.
        """
        from pandas import CategoricalDtype

        numbers = sorted({pattern.number for pattern in self.context.patterns})
        return super().to_frame().astype({"pattern": CategoricalDtype([POOLED, *numbers], ordered=True)})

    def occurrence_frame(self) -> DataFrame:
        """A row for each occurrence and measure: its value, its deviation, and whether it is unusual."""
        from pandas import DataFrame

        return DataFrame(tables.build_occurrence_columns(self.trends, self.context))

    def fleet_frame(self) -> DataFrame:
        """A row for each machine and response: its level and its slope, less the fleet's."""
        from pandas import DataFrame

        return DataFrame(tables.build_fleet_columns(self.comparisons, self.context))

    @property
    def headline(self) -> str:
        """How many trends changed."""
        tested = sum(not math.isnan(trend.p_value) for trend in self)
        if not tested:
            return "Too little data for a trend"
        changed = np.count_nonzero([trend.changed for trend in self])
        return f"{changed or 'None'} of {formatting.format_count(tested, 'trend')} changed"

    def summary(self) -> formatting.TextTable:
        unchanged = [t for t in self if t.pattern == POOLED and not t.changed and not math.isnan(t.slope)]
        lines = formatting.truncate_lines([str(trend) for trend in self.changes], _MAX_LINES)
        lines += [*map(str, unchanged[:_MAX_LINES]), *self.fleet_findings[:_MAX_LINES], *self.notes]
        return formatting.TextTable(
            f"{self.headline}.", (), (), [formatting.replace_control_characters(line) for line in lines]
        )

    @property
    def fleet_findings(self) -> list[str]:
        """A sentence for each way in which a machine differs from the fleet."""
        axis = self.context.layout.axis
        return [line for each in self.comparisons for line in sentences.format_fleet_findings(each, axis)]

    def plot(
        self, response: str | None = None, pattern: int | str = POOLED, machine: str | None = None
    ) -> Figure:
        """Return a Plotly figure of one trend, with early and late occurrences.

        Parameters
        ----------
        response, pattern, machine : optional
            Select the trend as in `of`; by default the first of `changes`.
        """
        from recurra.report.trend_figures import build_trend_figure

        if not self:
            raise InputError(
                "there is no trend to plot, since there are no patterns; run discover on more data"
            )
        if response is not None:
            return build_trend_figure(self, self.of(response, pattern, machine))
        number = None if pattern == POOLED else self.context.patterns.numbered(pattern).number
        for trend in (*self.changes, *self):
            if number in (None, trend.pattern) and (machine is None or str(machine) == trend.machine):
                return build_trend_figure(self, trend)
        raise InputError(f"machine is {machine!r}; give one that was named in trend")

    def save_report(self, path: FilePath) -> None:
        """Write the offline HTML page that `recurra trend` writes.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        from recurra.io.serialization import save_text
        from recurra.report.trend_page import render_trend_page

        save_text(path, render_trend_page(self))
