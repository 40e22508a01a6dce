"""`Anomalies`: the intervals of a log, ranked by how far they lie from the healthy ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.anomalies.baseline import Baseline
from recurra.anomalies.intervals import UNMATCHED
from recurra.anomalies.measuring import IntervalTable
from recurra.arrays import Floats, Mask
from recurra.io.serialization import FilePath, save_text
from recurra.measurement import compute_phase_bounds, find_phase
from recurra.outliers.model import Scores
from recurra.outliers.profiles import POINT_COUNT, TIMING, Feature, list_features
from recurra.results.base import Presentable
from recurra.results.patterns import Pattern

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_PRINTED_ROWS = 10
_DIFFERENCES = {
    "level": ("low", "high"),
    "value": ("low", "high"),
    "shape": ("low for its shape", "high for its shape"),
    "amplitude": ("swings too little", "swings too much"),
    "adjusted level": ("low for its load", "high for its load"),
    "adjusted amplitude": ("swings too little for its load", "swings too much for its load"),
    "roughness": ("smooth", "noisy"),
    "duration": ("short", "long"),
}
"""For each kind of feature, the words for a value below and above the healthy mean."""


@dataclass(frozen=True, eq=False, repr=False)
class Anomalies(Presentable):
    """A row for each occurrence and each unmatched active interval, most anomalous first.

    `to_frame()` has these columns:

    - `pattern`: its number, or 0 for an unmatched interval.
    - `recording`, `start`, `stop`: the rows `[start, stop)`; with times, `start_time` and `end_time` follow.
    - `score`: the largest deviation of a feature, in healthy standard deviations.
    - `p_value`: the probability that a healthy interval scores as high. `anomalous` is the verdict.
    - `channel`: the channel of that feature, or "duration". `phase`: its phase from 1, or 0 if it has none.
    - `difference`: the deviation in words. `compared_with`: the pattern whose healthy band applies.
    """

    baseline: Baseline
    """The model of the healthy data, for `check_logs` and `AnomalyMonitor`."""
    table: IntervalTable
    scores: Scores
    p_values: Floats
    anomalous: Mask
    """The verdict for each row. Like `table`, `scores` and `p_values`, it is in the order of the log."""
    recording_names: Sequence[Any]
    notes: tuple[str, ...] = ()
    """Messages for the user, such as what was skipped."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ranking(self) -> np.ndarray:
        """The index in `table` of each row of `to_frame()`."""
        return np.lexsort((-self.scores.scores, self.p_values))

    @property
    def headline(self) -> str:
        """Such as "3 anomalies among 212 occurrences and 2 unmatched intervals"."""
        unmatched_count, count = (
            int((self.table.pattern_indices == UNMATCHED).sum()),
            int(self.anomalous.sum()),
        )
        text = formatting.format_count(count, "anomaly", "anomalies") if count else "No anomalies"
        if unmatched_count and unmatched_count == len(
            self
        ):  # Each recording may be one cycle, cut elsewhere.
            return f"{text} among {formatting.format_count(unmatched_count, 'active interval')}"
        text += f" among {formatting.format_count(len(self) - unmatched_count, 'occurrence')}"
        return text + (
            f" and {formatting.format_count(unmatched_count, 'unmatched interval')}" * bool(unmatched_count)
        )

    def to_dict(self) -> dict[str, Any]:
        return build_columns(self, self.ranking)

    def summary(self) -> formatting.TextTable:
        count = int(self.anomalous.sum())
        columns = build_columns(self, self.ranking[: min(count, _MAX_PRINTED_ROWS)])
        columns["pattern"] = [number or "-" for number in columns["pattern"]]
        header = ["pattern", "recording", "start", "stop", "score", "p_value", "channel", "difference"]
        rows = list(zip(*(columns[name] for name in header), strict=True))
        return formatting.TextTable(self.headline, header, rows, self.notes, omitted_count=count - len(rows))

    def plot(self) -> Figure:
        """Return a Plotly figure of the scores, and of the worst anomalies over the healthy band."""
        from recurra.report.anomaly_figures import build_anomalies_figure

        return build_anomalies_figure(self)

    def save_report(self, path: FilePath) -> None:
        """Write the offline HTML page that `recurra anomalies` writes.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        from recurra.report.anomalies_page import render_anomalies_page

        save_text(path, render_anomalies_page(self))


def get_feature(anomalies: Anomalies, row: int) -> Feature:
    """Return the feature in which a row of `anomalies.table` deviates most."""
    return list_features(len(anomalies.baseline.channels), POINT_COUNT)[anomalies.scores.feature_indices[row]]


def build_columns(anomalies: Anomalies, rows: np.ndarray) -> dict[str, Any]:
    """Return the columns of `to_frame` for `rows` of `anomalies.table`."""
    baseline, table, scores = anomalies.baseline, anomalies.table, anomalies.scores
    features = list_features(len(baseline.channels), POINT_COUNT)
    get_phase_bounds = cache(lambda index: compute_phase_bounds(baseline.patterns[index]))

    @cache
    def describe_deviation(
        pattern_index: int, feature_index: int, is_high: bool, is_scored: bool
    ) -> tuple[str, int, str]:
        if not is_scored:
            return "", 0, ""
        feature = features[feature_index]
        phase, location = _locate_feature(
            baseline.patterns[pattern_index], get_phase_bounds(pattern_index), feature
        )
        channel = "duration" if feature.channel_index == TIMING else baseline.channels[feature.channel_index]
        return channel, phase, _DIFFERENCES[feature.kind][is_high] + location

    keys = (table.model_indices, scores.feature_indices, scores.is_high, scores.scores > 0)
    descriptions = list(map(describe_deviation, *(key[rows].tolist() for key in keys), strict=True))
    channels, phases, differences = ([each[index] for each in descriptions] for index in range(3))
    numbers = np.array([*(pattern.number for pattern in baseline.patterns), 0])  # UNMATCHED indexes the last.
    columns = {
        "pattern": numbers[table.pattern_indices[rows]],
        "recording": np.array(anomalies.recording_names)[table.recording_indices[rows]],
        "start": table.intervals[rows, 0],
        "stop": table.intervals[rows, 1],
    }
    if table.times is not None:
        columns |= {"start_time": table.times[rows, 0], "end_time": table.times[rows, 1]}
    return columns | {
        "score": scores.scores[rows],
        "p_value": anomalies.p_values[rows],
        "anomalous": anomalies.anomalous[rows],
        "channel": np.array(channels, object),
        "phase": np.array(phases, np.int64),
        "difference": np.array(differences, object),
        "compared_with": numbers[table.model_indices[rows]],
    }


def build_records(anomalies: Anomalies, rows: np.ndarray) -> list[dict[str, Any]]:
    """Return `build_columns` as a dict for each row. Datetimes stay NumPy's; all else is a Python scalar."""
    columns = build_columns(anomalies, rows)
    values = (column if column.dtype.kind == "M" else column.tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _locate_feature(pattern: Pattern, phase_bounds: Floats, feature: Feature) -> tuple[int, str]:
    """Return the number of the phase that holds most of `feature`, or 0, and its position in words."""
    if feature.stop - feature.start == 1:
        return 0, ""
    positions = np.array([feature.start, feature.stop]) * len(pattern.template)
    start, stop = np.floor(positions[0]), np.ceil(positions[1])
    if pattern.step is None:
        text = f" from row {start:,.0f} to {stop:,.0f}"
    else:
        first, last = (formatting.format_duration(end * pattern.step) for end in (start, stop))
        text = f" around {first}" if first == last else f" from {first if start else 'the start'} to {last}"
    phase = find_phase(phase_bounds, feature.start, feature.stop)
    return (0, text) if phase is None else (phase, f" in phase {phase},{text}")
