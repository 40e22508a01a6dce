"""The results of evaluating rules on test data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from recurra import formatting
from recurra.arrays import Floats, Ints, Mask
from recurra.data.recording import Log
from recurra.results.base import Presentable
from recurra.rules.outcomes import EventTimeline, TimerScore, compute_skill
from recurra.rules.rule import CYCLE_REMARK, Rule, Rules
from recurra.sequences import DataclassSequence

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

    from recurra.io.serialization import FilePath

_MAX_PLOTTED_FIRINGS = 50
_MIN_CYCLE_SKILL, _MIN_CYCLE_RATIO = 0.5, 0.8
"""A rule restates a cycle if a timer has this skill score, and this fraction of its precision and events."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RuleResult:
    """One rule's firings, and the events that it should warn of, in the order of the log.

    The events are those of the rule's target, or else the matches of its consequent. A firing whose horizon
    reaches a gap or the end is listed, but has no error and is neither a hit nor a false alarm.
    """

    rule: Rule
    """The rule that was evaluated."""
    firings: Ints
    """The antecedent's stop, in rows of its recording. The firing depends on no later row."""
    recordings: NDArray[Any]
    """The name of each firing's recording."""
    times: NDArray[Any] | None
    """The timestamp of the last row before that stop; None without times."""
    distances: Floats
    """The distance from the window to the antecedent, under the rule's measure."""
    errors: Floats
    """The minimum z-normalised Euclidean distance to the consequent within the horizon, or NaN.

    With a target it is 0 for a hit and 1 for a false alarm.
    """
    leads: Floats
    """Samples from the firing to the start of that best match or event, or NaN."""
    events: Ints
    """(event_count,) the first row of each event. One in the first `min_lead` after a gap is not counted."""
    event_recordings: NDArray[Any]
    """(event_count,) the name of each event's recording."""
    warned: Mask
    """(event_count,) whether a firing preceded the event by `min_lead` to `horizon`."""
    r_error: float
    """The mean error of a random firing, over all positions."""
    chance_rate: float
    """The fraction of random firings whose error is within the rule's tolerance."""
    moments: int
    """The number of positions that `r_error` and `chance_rate` are averaged over."""
    positions: Floats
    """The position of each firing on its recording's clock."""
    timeline: EventTimeline
    """The events on one axis of samples, on which the timer is scored."""
    timeline_stops: Ints
    """The firings on that axis; -1 in a gap."""
    log: Log
    """The test data, for plots."""

    def __len__(self) -> int:
        return len(self.firings)

    @property
    def judged(self) -> Mask:
        """Which firings have an error."""
        return ~np.isnan(self.errors)

    @property
    def shown(self) -> Ints:
        """The indices of the firings that plots draw: at most 50, evenly spaced."""
        return np.linspace(0, len(self) - 1, min(len(self), _MAX_PLOTTED_FIRINGS)).round().astype(int)

    @property
    def came_true(self) -> Mask:
        """Which firings have an error within the rule's tolerance."""
        return self.errors <= self.rule.tolerance

    @property
    def f_error(self) -> float:
        """The mean error of the firings; NaN without any."""
        return _compute_mean(self.errors[self.judged])

    @property
    def q(self) -> float:
        """F_error / R_error: 1 is chance, and 0 is perfect."""
        return self.f_error / self.r_error if self.r_error > 0 else math.nan

    @property
    def q_interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval for Q; NaN with fewer than two errors."""
        from scipy.special import stdtrit

        errors = self.errors[self.judged]
        if len(errors) < 2 or math.isnan(self.q):
            return math.nan, math.nan
        margin = (
            float(stdtrit(len(errors) - 1, 0.975) * errors.std(ddof=1) / len(errors) ** 0.5) / self.r_error
        )
        return max(0.0, self.q - margin), self.q + margin

    @property
    def hit_rate(self) -> float:
        """The fraction of the firings with an error that came true."""
        return _compute_mean(self.came_true[self.judged])

    @property
    def lead_time(self) -> float:
        """The median of `leads`, in samples, over the firings that came true."""
        return float(np.median(self.leads[self.came_true])) if self.came_true.any() else math.nan

    @property
    def precision(self) -> float:
        """The same as `hit_rate`. Random firings reach `chance_rate`."""
        return self.hit_rate

    @property
    def recall(self) -> float:
        """The fraction of the events that a firing warned of."""
        return _compute_mean(self.warned)

    @property
    def false_alarms(self) -> int:
        """The number of firings with an error that did not come true, including those that were too late."""
        return int(self.judged.sum() - self.came_true.sum())

    @property
    def hours(self) -> float:
        """The time in which a firing has an error; NaN if the rule has no `step`."""
        return self.moments * (self.rule.step or math.nan) / 3600

    @property
    def false_alarms_per_hour(self) -> float:
        """`false_alarms` over `hours`."""
        return self.false_alarms / self.hours if self.moments else math.nan

    @property
    def skill(self) -> float:
        """The F1 score, with precision rescaled so that 0 is chance and 1 is perfect."""
        return float(compute_skill(self.precision, self.recall, self.chance_rate))

    @property
    def clock_precision(self) -> float:
        """The precision of the best timer: one that restarts at each event, and reads no channel."""
        return self._best_timer.precision

    @property
    def clock_recall(self) -> float:
        """The recall of that timer."""
        return self._best_timer.recall

    @property
    def restates_cycle(self) -> bool:
        """Whether the firings are periodic, or that timer warns of the same events about as precisely."""
        timer = self._best_timer
        return self.timeline.is_periodic(self._valid_stops) or (
            timer.skill >= _MIN_CYCLE_SKILL
            and timer.precision >= _MIN_CYCLE_RATIO * self.precision
            and _compute_mean(timer.warned[self.warned]) >= _MIN_CYCLE_RATIO
        )

    @property
    def _valid_stops(self) -> Ints:
        return self.timeline_stops[self.timeline_stops >= 0]

    @cached_property
    def _best_timer(self) -> TimerScore:
        return self.timeline.score_best_timer(self._valid_stops, self.chance_rate)

    def figures(self) -> dict[str, Any]:
        """Return the statistics by name, as a row of `RuleResults.to_frame`."""
        values = (
            *(self.rule.number, len(self), self.q, *self.q_interval, self.f_error, self.r_error),
            *(self.hit_rate, self.chance_rate, self.lead_time, self.lead_time * (self.rule.step or math.nan)),
            *(
                self.precision,
                self.recall,
                self.false_alarms_per_hour,
                self.clock_precision,
                self.clock_recall,
            ),
            *(int(self.came_true.sum()), self.false_alarms, int((~self.judged).sum())),
            *(len(self.events), int(self.warned.sum()), self.hours, self.restates_cycle),
        )
        return dict(zip(_SUMMARY_COLUMNS, values, strict=True))

    def described(self) -> dict[str, str]:
        """Return the main statistics as text, by their headings in the printed table."""
        low, high = self.q_interval
        unknown_count, rate = int((~self.judged).sum()), self.false_alarms_per_hour
        return {
            "firings": f"{len(self):,}" + (f" ({unknown_count:,} unknown)" if unknown_count else ""),
            "precision": _format_ratio(self.came_true[self.judged]),
            "recall": _format_ratio(self.warned),
            "lead time": "-" if math.isnan(self.lead_time) else self.rule.span(self.lead_time),
            "false alarms": f"{self.false_alarms:,}"
            + ("" if math.isnan(rate) else f" ({formatting.format_number(rate, 2)}/h)"),
            "chance precision": _format_value(self.chance_rate, ".1%" if self.chance_rate < 0.1 else ".0%"),
            "clock precision": _format_value(self.clock_precision, ".0%"),
            "clock recall": _format_value(self.clock_recall, ".0%"),
            "Q": _format_value(self.q, ".2f") + ("" if math.isnan(low) else f" ({low:.2f} to {high:.2f})"),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the columns of `to_frame`."""
        return {
            "rule": np.full(len(self), self.rule.number),
            "recording": self.recordings,
            "row": self.firings,
            **({} if self.times is None else {"time": self.times}),
            "distance": self.distances,
            "error": self.errors,
            "came_true": np.where(self.judged, self.came_true, np.array(None)),
            "lead": self.leads,
        }

    def to_frame(self) -> DataFrame:
        """Return a pandas frame with a row a firing.

        Its columns are `rule`, `recording`, `row`, `time` (if the data has times), `distance`, `error`,
        `came_true` and `lead` (in samples).
        """
        import pandas as pd

        return pd.DataFrame(self.to_dict())

    def plot(self) -> Figure:
        """Return a Plotly figure of the antecedent and consequent, over the windows that they matched."""
        return RuleResults((self,), Rules((self.rule,))).plot()

    def __repr__(self) -> str:
        return f"Rule {self.rule.number}: " + ", ".join(map(" ".join, self.described().items()))


_SUMMARY_COLUMNS = (
    *("rule", "firings", "q", "q_low", "q_high", "f_error", "r_error"),
    *("hit_rate", "chance_rate", "lead_time", "lead_seconds"),
    *("precision", "recall", "false_alarms_per_hour", "clock_precision", "clock_recall"),
    *("hits", "false_alarms", "unknown", "events", "warned", "hours", "restates_cycle"),
)


@dataclass(frozen=True, eq=False, repr=False)
class RuleResults(Presentable, DataclassSequence[RuleResult]):
    """One result a rule, in the rules' order."""

    results: tuple[RuleResult, ...]
    """The items of the sequence."""
    rules: Rules
    """The rules that were evaluated."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as what was skipped."""

    SEQUENCE_FIELDS = ("results", "rules")

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the columns of `to_frame`, with a row a rule. `lead_time` is in samples."""
        rows = [result.figures() for result in self]
        return {name: [row[name] for row in rows] for name in _SUMMARY_COLUMNS}

    def firings_dict(self) -> dict[str, Any]:
        """Return the columns of `RuleResult.to_frame`, with a row for each firing of each rule."""
        tables = [result.to_dict() for result in self] or [
            {name: [] for name in ("rule", "recording", "row")}
        ]
        common_columns = [name for name in tables[0] if all(name in table for table in tables)]
        return {name: np.concatenate([table[name] for table in tables]) for name in common_columns}

    def events_dict(self) -> dict[str, Any]:
        """Return the columns `rule`, `recording`, `row` and `warned`, with a row a rule and event."""
        tables = [
            (
                np.full(len(result.events), result.rule.number),
                result.event_recordings,
                result.events,
                result.warned,
            )
            for result in self
        ]
        columns = map(np.concatenate, zip(*tables, strict=True)) if tables else [[]] * 4
        return dict(zip(("rule", "recording", "row", "warned"), columns, strict=True))

    def summary(self) -> formatting.TextTable:
        """Return the table that `print` shows."""
        rows = [{"rule": str(result.rule.number)} | result.described() for result in self]
        header, cells = list(rows[0]) if rows else [], [list(row.values()) for row in rows]
        notes = list(self.notes)
        if numbers := [str(result.rule.number) for result in self if result.restates_cycle]:
            notes.append(
                f"{'Rules' if len(numbers) > 1 else 'Rule'} {formatting.format_list(numbers)}: {CYCLE_REMARK}"
            )
        return formatting.TextTable(
            f"{formatting.format_count(len(self), 'rule')} tested", header, cells, notes
        )

    def plot(self) -> Figure:
        """Return a Plotly figure of the first six rules, over the windows that they matched."""
        from recurra.report.rules import build_rules_figure

        return build_rules_figure(self.rules, self)

    def save_report(self, path: FilePath) -> None:
        """Write the offline HTML report that `recurra rules test` writes.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        from recurra.io.serialization import save_text
        from recurra.report.rules import render_rules_page

        save_text(path, render_rules_page(self))


def _compute_mean(values: NDArray[Any]) -> float:
    return float(values.mean()) if len(values) else math.nan


def _format_ratio(mask: Mask) -> str:
    return f"{mask.mean():.0%} ({mask.sum():,}/{len(mask):,})" if len(mask) else "-"


def _format_value(value: float, format_spec: str) -> str:
    return "-" if math.isnan(value) else format(value, format_spec)
