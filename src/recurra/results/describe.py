"""Convert time maps on the grid to results in the user's rows, times and units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recurra.arrays import Floats, group_indices, standardize_windows
from recurra.data.series import Series
from recurra.results.occurrences import Occurrences, Stretches
from recurra.results.patterns import Pattern
from recurra.results.timeline import Timeline


def describe_pattern(
    series: Series,
    number: int,
    *,
    maps: Floats,
    score: float,
    channels: Sequence[int] | None,
    details: dict[str, Any],
    normalize: bool,
) -> Pattern:
    """Build a pattern's template from the (k, knots) time `maps`, and measure each occurrence against it.

    `channels` are the columns of `series` in which the pattern occurs; None stands for all.
    """
    maps = np.asarray(maps, float)
    maps = maps[np.argsort(maps[:, 0], kind="stable")]
    pattern_columns = list(range(len(series.channels)) if channels is None else channels)
    aligned = Timeline(series).read_aligned(maps, max(2, round(float(np.median(maps[:, -1] - maps[:, 0])))))
    shapes, level, amplitude = standardize_windows(aligned)
    # Occurrences have equal weight in the shape, which is scaled to their median level and amplitude.
    shape = standardize_windows(shapes.mean(0, keepdims=True))[0][0]
    median_amplitude = np.median(amplitude, axis=0)
    template = (shape * median_amplitude + np.median(level, axis=0)).clip(
        aligned.min((0, 1)), aligned.max((0, 1))
    )
    return Pattern(
        **_build_occurrence_fields(series, maps, (shapes, level, amplitude), template, pattern_columns),
        number=number,
        score=float(score),
        spread=shapes.std(0) * median_amplitude,
        channels=tuple(series.channels[column] for column in pattern_columns),
        normalize=normalize,
        details=details,
    )


def describe_occurrences(
    series: Series, maps: Floats, template: Floats, pattern_columns: Sequence[int]
) -> Occurrences:
    """Measure occurrences, in the order given, against a template with the series' columns and step."""
    normalized = standardize_windows(Timeline(series).read_aligned(maps, len(template)))
    return Occurrences(**_build_occurrence_fields(series, maps, normalized, template, pattern_columns))


def describe_stretches(series: Series, intervals: Floats) -> Stretches:
    """Convert (k, 2) intervals on the grid to rows of the recordings."""
    return Stretches(**_build_location_fields(series, intervals))


def _build_occurrence_fields(
    series: Series,
    maps: Floats,
    normalized: tuple[Floats, Floats, Floats],
    template: Floats,
    pattern_columns: Sequence[int],
) -> dict[str, Any]:
    shapes, level, amplitude = normalized
    shape = standardize_windows(template[None])[0][0]
    varying_columns = [column for column in pattern_columns if shape[:, column].any()] or list(
        pattern_columns
    )
    return {
        **_build_location_fields(series, maps),
        "fit": np.clip((shapes * shape).mean(1)[:, varying_columns].mean(1), -1.0, 1.0),
        "stretch": (maps[:, -1] - maps[:, 0]) / len(template),
        "level": level,
        "amplitude": amplitude,
        "template": template,
        "columns": series.channels,
        "step": series.step,
    }


def _build_location_fields(series: Series, maps: Floats) -> dict[str, Any]:
    indices, positions, intervals = series.locate_maps(maps)
    times = None
    if (timestamps := series.log[0].times) is not None:
        times, ends = np.empty(intervals.shape, timestamps.dtype), intervals - np.array([0, 1])
        for index, rows in group_indices(indices):
            times[rows] = np.asarray(series.log[index].times)[ends[rows]]
    return {
        "intervals": intervals,
        "recordings": np.array([recording.name for recording in series.log])[indices],
        "times": times,
        "maps": positions,
        "log": series.log,
    }
