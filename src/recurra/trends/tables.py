"""Trends as columns, for frames and CSV files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.trends.fleet import FleetComparison
from recurra.trends.measures import TrendContext
from recurra.trends.row import Trend
from recurra.trends.values import POOLED

_POSITION = None
"""Stands for the type of a position on the axis."""
_TREND_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("pattern", "response", "machine"), object),
    **dict.fromkeys(("slope", "slope_low", "slope_high"), float),
    "changed": bool,
    **dict.fromkeys(("slope_unit", "kind", "measure"), object),
    **dict.fromkeys(("p_value", "baseline", "change", "percent", "raw_change", "raw_percent"), float),
    **dict.fromkeys(("first", "last", "drift_from", "drift_to"), _POSITION),
    "step": float,
    **dict.fromkeys(("step_after", "step_by"), _POSITION),
    **dict.fromkeys(("change_points", "location"), object),
    "phase": float,
    "may_be_seasonal": bool,
    **dict.fromkeys(("occurrences", "windows", "blocks", "unusual"), int),
    "summary": object,
}
"""The attributes of `Trend` that are columns, with their types."""


def build_trend_columns(trends: Sequence[Trend], context: TrendContext) -> dict[str, Any]:
    """Return columns with a row for each trend. `change_points` is text, so that the table can be stored."""
    position_type = context.layout.axis.to_user_units([]).dtype
    columns = {}
    for name, dtype in _TREND_COLUMNS.items():
        values = [getattr(trend, name) for trend in trends]
        if name == "change_points":
            values = [
                "; ".join(f"{p:.12g}" if isinstance(p, float) else str(p) for p in points)
                for points in values
            ]
        columns[name] = np.array(values, dtype or position_type)
    if context.layout.machines[0] is None:
        del columns["machine"]
    return columns


def build_occurrence_columns(trends: Sequence[Trend], context: TrendContext) -> dict[str, Any]:
    """Return columns with a row for each occurrence of each trend of a single pattern."""
    pairs = [(trend, trend.deviations) for trend in trends if trend.deviations and trend.pattern != POOLED]
    counts = np.array([len(deviations.indices) for _, deviations in pairs], int)

    def repeat_attribute(name: str, dtype: Any = object) -> Any:
        return np.repeat(np.array([getattr(trend, name) for trend, _ in pairs], dtype), counts)

    def concatenate_field(name: str, dtype: Any = float) -> Any:
        return np.concatenate([np.empty(0, dtype), *(getattr(deviations, name) for _, deviations in pairs)])

    table, indices = context.measurements.occurrences, concatenate_field("indices", int)
    reference = np.repeat([deviations.reference for _, deviations in pairs], counts)
    is_relative = np.repeat(np.array([trend.series.measure.is_relative for trend, _ in pairs], bool), counts)
    deviation = concatenate_field("adjusted") - reference
    return {
        "pattern": repeat_attribute("pattern", int),
        "recording": np.array(context.measurements.recording_names, object)[table.recording_indices[indices]],
        "start": table.intervals[indices, 0],
        "stop": table.intervals[indices, 1],
        **({"machine": repeat_attribute("machine")} if context.layout.machines[0] is not None else {}),
        "at": context.layout.axis.to_user_units(concatenate_field("positions")),
        "response": repeat_attribute("response"),
        "measure": repeat_attribute("measure"),
        "measured": concatenate_field("measured"),
        "adjusted": concatenate_field("adjusted"),
        "deviation": deviation,
        "deviation_percent": 100 * deviation / np.where(is_relative & (reference != 0), reference, np.nan),
        "reference": concatenate_field("is_early", bool),
        "unusual": concatenate_field("is_unusual", bool),
    }


def build_fleet_columns(comparisons: Sequence[FleetComparison], context: TrendContext) -> dict[str, Any]:
    """Return columns with a row for each machine and response."""
    columns: dict[str, Any] = {
        name: [getattr(each, name) for each in comparisons] for name in ("machine", "response")
    }
    for part in ("level", "slope"):
        gaps = [getattr(each, f"{part}_gap") for each in comparisons]
        values, lows, highs = np.array([(gap.value, *gap.interval) for gap in gaps]).reshape(-1, 3).T
        columns |= {f"{part}_gap": values, f"{part}_gap_low": lows, f"{part}_gap_high": highs}
        columns[f"{part}_differs"] = np.array(
            [getattr(each, f"{part}_differs") for each in comparisons], bool
        )
    return columns | {
        "slope_unit": [context.layout.axis.format_slope_unit(each.unit) for each in comparisons]
    }
