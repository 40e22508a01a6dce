"""The page of `recurra anomalies` and `check`: the kinds of anomaly, the scores, and each interval."""

from typing import Any

import numpy as np

from recurra.anomalies.results import Anomalies, build_records
from recurra.arrays import Ints
from recurra.report import inspector
from recurra.report.anomaly_figures import (
    build_band_stack,
    build_reference,
    build_score_stack,
    choose_channel_index,
    compute_curve_axis,
    group_anomalies,
    select_examples,
)
from recurra.report.page import render_template
from recurra.report.summaries import PatternSummary, summarize_patterns

_MAX_CARD_COUNT = 12
_MIN_PRINTED_P_VALUE = 1e-9


def render_anomalies_page(anomalies: Anomalies, title: str | None = None) -> str:
    """Return the HTML of one offline page."""
    groups = group_anomalies(anomalies)
    leaders = _describe_rows(anomalies, np.array([group[0] for group in groups], np.int64))
    cards = _describe_rows(anomalies, select_examples(groups, _MAX_CARD_COUNT))
    return render_template(
        "anomalies.html",
        title=title or anomalies.headline,
        anomalies=anomalies,
        anomaly_count=int(anomalies.anomalous.sum()),
        groups=[leader | {"count": len(group)} for leader, group in zip(leaders, groups, strict=True)],
        scores=build_score_stack(anomalies) if len(anomalies) else None,
        summaries=_summarize_patterns(anomalies),
        inspector=_build_inspector_data(anomalies),
        cards=[card | {"stack": build_band_stack(anomalies, card["row"])} for card in cards],
    )


def _describe_rows(anomalies: Anomalies, rows: Ints) -> list[dict[str, Any]]:
    """Return the record of each of `rows`, with its index as `row` and its texts by heading as `cells`."""
    records = build_records(anomalies, rows)
    row_ranges = inspector.format_rows(anomalies.table.intervals[rows])
    for record, row, row_range in zip(records, rows.tolist(), row_ranges, strict=True):
        cells = {"Recording": str(record["recording"])} if len(anomalies.recording_names) > 1 else {}
        cells |= {"Time": inspector.format_timestamp(record["start_time"])} if "start_time" in record else {}
        score, p_value = record["score"], record["p_value"]
        record["row"] = row
        record["cells"] = cells | {
            "Rows": row_range,
            "Verdict": "anomalous"
            if record["anomalous"]
            else "normal"
            if record["channel"]
            else "not scored",
            "Score": f"{score:,.{2 if score < 100 else 0}f}",
            "p": f"{p_value:.2g}" if p_value >= _MIN_PRINTED_P_VALUE else f"< {_MIN_PRINTED_P_VALUE:g}",
            "Pattern": _describe_origin(record["pattern"], record["compared_with"]),
            "Largest deviation": record["channel"] and f"{record['channel']}: {record['difference']}",
        }
    return records


def _describe_origin(number: int, reference_number: int) -> str:
    if number == reference_number:
        return str(number)
    return f"{number or 'none'}, compared with {reference_number}"


def _summarize_patterns(anomalies: Anomalies) -> list[PatternSummary]:
    patterns, table = anomalies.baseline.patterns, anomalies.table
    has_times = any(pattern.step is not None for pattern in patterns)
    durations = table.durations.sum(1)
    return summarize_patterns(
        patterns,
        [
            durations[table.pattern_indices == index] * (each.step or 1.0)
            for index, each in enumerate(patterns)
        ],
        anomalies.baseline.units,
        has_times=has_times,
    )


def _build_inspector_data(anomalies: Anomalies) -> dict[str, Any] | None:
    """Return the list of intervals, without those whose pattern has no healthy band to draw them over."""
    table, rows = anomalies.table, anomalies.ranking
    rows = rows[np.isin(table.model_indices[rows], list(anomalies.baseline.models))][: inspector.MAX_ROWS]
    if not len(rows):
        return None
    cells = [record["cells"] for record in _describe_rows(anomalies, rows)]
    channel_indices = np.array([choose_channel_index(anomalies, row) for row in rows])
    keys, reference_indices = np.unique(
        np.column_stack([table.model_indices[rows], channel_indices]), axis=0, return_inverse=True
    )
    return inspector.build_inspector_data(
        rows,
        {heading: [each[heading] for each in cells] for heading in cells[0]},
        [build_reference(anomalies, *key) for key in keys.tolist()],
        reference_indices,
        x=np.array([compute_curve_axis(anomalies, row) for row in rows]),
        y=table.curves[rows, channel_indices],
    )
