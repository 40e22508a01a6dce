"""The data of `templates/inspector.js`: a list of intervals, each of which can be drawn over a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.report import packing

MAX_ROWS = 10_000
_NUMERIC_HEADINGS = ("Rows", "Duration", "Score", "p", "Mean")


@dataclass(frozen=True)
class Reference:
    """The usual course of one channel through one pattern."""

    x: Floats
    """(point_count,) in the unit that `x_title` names."""
    band: Floats
    """(3, point_count) the 2.5th, 50th and 97.5th percentiles."""
    x_title: str
    y_title: str
    """Escaped for Plotly."""


def build_inspector_data(
    ids: Ints,
    columns: Mapping[str, Sequence[str]],
    references: Sequence[Reference],
    reference_indices: Ints,
    *,
    x: Floats,
    y: Floats,
) -> dict[str, Any]:
    """Pack the list. `columns` maps headings to cell texts; `x` and `y` are (row_count, point_count) curves.

    A link to `#interval&row=ID`, or a click on a point whose `customdata` is ID, selects that row of `ids`.
    """
    medians = np.array([reference.band[1] for reference in references])
    return {
        "columns": [{"heading": heading, "isNumeric": heading in _NUMERIC_HEADINGS} for heading in columns],
        "rowCount": len(ids),
        "cells": packing.pack_json(list(zip(*columns.values(), strict=True))),
        "ids": packing.pack_array(ids, "<i4"),
        "referenceIndices": packing.pack_array(reference_indices, "<i4"),
        "references": [
            {
                "curves": packing.pack_array(np.vstack([reference.x, reference.band]), "<f8"),
                "xTitle": reference.x_title,
                "yTitle": reference.y_title,
            }
            for reference in references
        ],
        "x": packing.pack_curves(x),
        # The differences are small, so their quantisation keeps a subtle deviation.
        "differences": packing.pack_curves(y - medians[reference_indices]),
    }


def format_rows(intervals: Ints) -> list[str]:
    """Format each of the (row_count, 2) `intervals`."""
    return [f"{start:,} to {stop:,}" for start, stop in intervals.tolist()]


def format_timestamp(timestamp: Any) -> str:
    """Format a date to the second, or a number of seconds."""
    if isinstance(timestamp, np.datetime64):
        return str(timestamp.astype("M8[s]")).replace("T", " ")
    return f"{timestamp:,.10g} s"
