"""Compare new logs with a baseline, again and again, under one bound on the false alarms."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from recurra import formatting
from recurra.anomalies.baseline import Baseline, require_baseline
from recurra.anomalies.changes import (
    assign_sessions,
    compute_group_means,
    compute_statistics,
    run_change_test,
)
from recurra.anomalies.detection import score_log
from recurra.anomalies.history import CheckHistory, Session
from recurra.anomalies.results import Anomalies, build_records
from recurra.arrays import group_indices
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.errors import InputError, check_number
from recurra.io.paths import PathLike
from recurra.io.serialization import to_json_value
from recurra.outliers.significance import select_discoveries
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory

_HALF_LIFE = 20
"""The first this many checks spend half of `false_alarms`."""
_MAX_LISTED_ANOMALIES = 20


class Change(NamedTuple):
    """A shift of the average occurrence."""

    channel: str
    """A channel, "duration", or "score" for the anomaly score."""
    shift: float
    """In healthy standard deviations. Each occurrence counts with at most 4."""
    p_value: float
    """Adjusted for all that one check tests."""
    session_count: int
    """The number of latest days, or without dates of recordings, in which it was measured."""
    is_adjusted: bool = False
    """Whether the level shifted only after a regression on the load."""

    def __str__(self) -> str:
        return f"{self.channel} {'rose' if self.shift > 0 else 'fell'}{' for its load' * self.is_adjusted}"


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `check_logs`."""

    anomalies: Anomalies
    """All intervals of the new logs. `anomalous` is the verdict at this check's `significance_level`."""
    changes: tuple[Change, ...]
    """Each has a `channel`, a `shift` in healthy standard deviations and a `p_value`; largest first."""
    history: CheckHistory
    """For the next check."""
    number: int
    """The number of this check, from 1. Logs that were checked before keep their number."""
    significance_level: float
    """The part of `false_alarms` that this check spends."""

    @property
    def alarm(self) -> bool:
        """Whether there is an anomaly or a change."""
        return bool(self.changes or self.anomalies.anomalous.any())

    @property
    def headline(self) -> str:
        """The result in one line, which begins with "OK" or "ALARM"."""
        changes = formatting.format_list([str(change) for change in self.changes], max_count=5)
        change_text = f"Changed: {changes}" if changes else "No change"
        return f"{'ALARM' if self.alarm else 'OK'}. {self.anomalies.headline}. {change_text}."

    def __repr__(self) -> str:
        return str(replace(self.anomalies.summary(), headline=self.headline))

    def to_dict(self) -> dict[str, Any]:
        """Return what `recurra check` prints, in the types of JSON. It lists the 20 worst anomalies."""
        count = int(self.anomalies.anomalous.sum())
        rows = self.anomalies.ranking[: min(count, _MAX_LISTED_ANOMALIES)]
        return to_json_value(
            {
                "alarm": self.alarm,
                "headline": self.headline,
                "check": self.number,
                "interval_count": len(self.anomalies),
                "anomaly_count": count,
                "anomalies": build_records(self.anomalies, rows),
                "changes": [change._asdict() for change in self.changes],
                "notes": self.anomalies.notes,
            }
        )


def check_logs(
    data: Any,
    baseline: Baseline,
    history: CheckHistory | None = None,
    *,
    false_alarms: float = 0.05,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Check:
    """Test new logs for anomalies, and for a change of the average occurrence, without the healthy logs.

    Parameters
    ----------
    data
        As for `discover`, with the baseline's channels.
    baseline : Baseline
        The `baseline` of what `detect_anomalies` returned, or a loaded `baseline.json`.
    history : CheckHistory, optional
        The `history` of the previous check. With it a small change adds up over days, and `false_alarms`
        holds for all checks together. Data that it has seen is not counted twice.
    false_alarms : float
        The probability that any check ever raises an alarm on a machine that stays as it was.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Check
        `alarm`, `headline`, `anomalies`, `changes`, and the `history` for the next check.
    """
    baseline = require_baseline(baseline)
    false_alarms = check_number(false_alarms, "false_alarms", minimum=1e-9, maximum=0.5)
    history, notes = _validate_history(history, baseline)
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        anomalies = score_log(BlockExecutor.from_data(data, context), baseline)
    history, keys = _add_sessions(history, anomalies)
    number = max((history.sessions[key].check_number for key in keys), default=history.check_count + 1)
    # Alpha spending: the levels of all checks sum to `false_alarms`, whatever the dependence between them.
    level = false_alarms * _HALF_LIFE / ((number + _HALF_LIFE - 1) * (number + _HALF_LIFE))
    if not len(anomalies):
        notes += ("The patterns do not occur in this data: the machine was idle, or its sensors are stuck.",)
    anomalous = select_discoveries(anomalies.p_values, level / 2)
    anomalies = replace(anomalies, anomalous=anomalous, notes=anomalies.notes + notes)
    stop = max((index + 1 for index, key in enumerate(history.sessions) if key in keys), default=0)
    changes = _find_changes(baseline, list(history.sessions.values())[:stop], level / 2)
    return Check(anomalies, changes, history, number, level)


def _validate_history(history: Any, baseline: Baseline) -> tuple[CheckHistory, tuple[str, ...]]:
    """Return the history that applies to `baseline`, and a note if that replaces `history`."""
    if history is None:
        return CheckHistory(baseline.digest, {}), ()
    if not isinstance(history, CheckHistory):
        raise InputError(f"history is a {type(history).__name__}; give the history of the previous check")
    if history.baseline_digest != baseline.digest:
        return CheckHistory(baseline.digest, {}), ("The baseline is new, so earlier checks no longer count.",)
    if any(len(session.means) != baseline.blocks.means.shape[1] for session in history.sessions.values()):
        raise InputError("history has other statistics than baseline; start again without it")
    return history, ()


def _add_sessions(history: CheckHistory, anomalies: Anomalies) -> tuple[CheckHistory, set[str]]:
    """Return `history` with the sessions of `anomalies`, and their keys. One that has grown is replaced."""
    table, sessions, keys = anomalies.table, dict(history.sessions), set()
    statistics, groups = (
        compute_statistics(table, anomalies.scores, anomalies.p_values),
        assign_sessions(table),
    )
    number = history.check_count + 1
    for (_, rows), means in zip(group_indices(groups), compute_group_means(statistics, groups), strict=True):
        start = "" if table.times is None else str(table.times[rows[0], 0])
        is_dated = table.times is not None and table.times.dtype.kind == "M"
        content = b"" if is_dated else table.curves[rows[0]].astype("<f4").tobytes()
        keys.add(key := hashlib.sha256(start.encode() + content).hexdigest()[:16])
        if key not in sessions or sessions[key].interval_count != len(rows):
            sessions[key] = Session(number, len(rows), means)
    return replace(history, sessions=sessions), keys


def _find_changes(baseline: Baseline, sessions: list[Session], level: float) -> tuple[Change, ...]:
    """Return a change for each channel with a p-value of at most `level`, largest first."""
    means, counts = np.array([s.means for s in sessions]), np.array([s.interval_count for s in sessions])
    test = run_change_test(baseline.blocks, means, counts)
    names, changes = [*baseline.channels, *baseline.channels, "duration", "score"], dict[str, Change]()
    for index in np.flatnonzero(test.p_values <= level).tolist():  # The plain levels come first.
        is_adjusted = len(baseline.channels) <= index < 2 * len(baseline.channels)
        shift, p_value, session_count = (
            each[index].item() for each in (test.shifts, test.p_values, test.session_counts)
        )
        changes.setdefault(names[index], Change(names[index], shift, p_value, session_count, is_adjusted))
    return tuple(sorted(changes.values(), key=lambda change: (change.channel == "score", -abs(change.shift))))
