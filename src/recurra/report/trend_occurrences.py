"""The occurrences behind a trend page: the unusual ones, and each over its pattern's usual response."""

from typing import Any

import numpy as np

from recurra.arrays import Ints, group_indices
from recurra.blockwise.intervals import select_evenly
from recurra.report import inspector, theme
from recurra.report.panels import choose_axis_unit
from recurra.report.precision import format_distinct, format_durations
from recurra.trends.results import Trends
from recurra.trends.row import Trend


def compute_row_ids(trends: Trends, trend: Trend, indices: Ints) -> Ints:
    """Return the inspector's ids of the occurrences at `indices`, in the response of `trend` or the first."""
    responses = trends.context.options.responses
    column = responses.index(trend.response) if trend.response in responses else 0
    return indices * len(responses) + column


def list_unusual_occurrences(trends: Trends) -> list[dict[str, Any]]:
    """Return the unusual occurrences, those furthest from their trend first."""
    measurements, entries = trends.context.measurements, []
    for trend in trends:
        if not ((deviations := trend.deviations) and trend.model and trend.unusual):
            continue
        expected = trend.model.predict_values(deviations.positions)
        distances = np.abs(deviations.adjusted - expected)
        distances /= np.median(distances) or 1.0
        spacing = min(1.0, float(np.ptp(deviations.positions)) / len(distances))
        row_ids = compute_row_ids(trends, trend, deviations.indices)
        for index in np.flatnonzero(deviations.is_unusual):
            row = deviations.indices[index]
            direction = "high" if deviations.adjusted[index] > expected[index] else "low"
            recording_index = measurements.occurrences.recording_indices[row]
            entries.append(
                {
                    "trend": trend,
                    "row_id": int(row_ids[index]),
                    "recording": measurements.recording_names[recording_index],
                    "rows": measurements.occurrences.intervals[row].tolist(),
                    "position": trend.axis.format_position(deviations.positions[index], spacing),
                    "sort_key": float(deviations.positions[index]),
                    "numbers": format_distinct([deviations.adjusted[index], expected[index]]),
                    "reason": direction if deviations.has_unusual_level[index] else "odd shape",
                    "distance": distances[index],
                }
            )
    return sorted(entries, key=lambda entry: (not entry["trend"].follows_response, -entry["distance"]))


def build_occurrence_list(trends: Trends, required_ids: list[int]) -> dict[str, Any] | None:
    """Return the inspector's data, a row for each occurrence and response; None if there are none.

    Beyond `inspector.MAX_ROWS`, it has `required_ids` and an even sample of the others.
    """
    context, measurements = trends.context, trends.context.measurements
    table, responses = measurements.occurrences, context.options.responses
    if not (total_count := len(table) * len(responses)):
        return None
    sample_count = (
        total_count if total_count <= inspector.MAX_ROWS else inspector.MAX_ROWS - len(required_ids)
    )
    ids = np.union1d(np.array(required_ids, np.int64), select_evenly(total_count, sample_count))
    ids = ids[np.isfinite(table.curves).all(2).ravel()[ids]]
    if not len(ids):
        return None
    rows, columns = np.divmod(ids, len(responses))
    curves = table.curves[rows, columns] + table.means[rows, columns, None]

    has_times = measurements.step is not None
    references: list[inspector.Reference] = []
    reference_indices = np.zeros(len(ids), np.int64)
    for key, members in group_indices(table.pattern_indices[rows] * len(responses) + columns):
        duration = float(np.median(table.durations[rows[members]]))
        unit, size = choose_axis_unit(duration, has_times)
        x = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1] * duration / size
        band = np.quantile(curves[members], [0.025, 0.5, 0.975], axis=0)
        label = theme.format_channel_label(responses[key % len(responses)], context.units)
        reference_indices[members] = len(references)
        references.append(inspector.Reference(x, band, f"{unit} into the pattern", label))

    cells: dict[str, list[str]] = {}
    if len(measurements.recording_names) > 1:
        cells["Recording"] = [str(measurements.recording_names[i]) for i in table.recording_indices[rows]]
    if measurements.step is not None:
        starts = table.timestamps[rows] - (table.durations[rows] - measurements.step) / 2
        times = starts.round().astype("M8[s]") if measurements.has_dates else starts.round(3)
        cells["Time"] = list(map(inspector.format_timestamp, times))
    cells |= {
        "Rows": inspector.format_rows(table.intervals[rows]),
        "Pattern": [str(context.patterns[index].number) for index in table.pattern_indices[rows].tolist()],
        "Duration": format_durations(table.durations[rows].tolist(), has_times=has_times),
        "Response": [responses[column] for column in columns],
        "Mean": format_distinct(table.means[rows, columns].tolist(), digits=range(3, 6)),
    }
    axes = np.array([reference.x for reference in references])
    return inspector.build_inspector_data(
        ids, cells, references, reference_indices, x=axes[reference_indices], y=curves
    )
