"""Turn each measure into series of block values: adjusted for the load, by pattern and pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra import formatting
from recurra.arrays import Floats, Ints, group_indices
from recurra.results.patterns import Pattern
from recurra.trends.layout import Coordinates
from recurra.trends.load_classes import classify_load
from recurra.trends.measurements import CURVE_POINT_COUNT, IntervalTable
from recurra.trends.measures import (
    Measure,
    TrendContext,
    build_duration_measure,
    list_pattern_measures,
    list_response_measures,
)
from recurra.trends.statistics.adjustment import adjust_for_level, adjust_for_load
from recurra.trends.statistics.models import Ramp
from recurra.trends.statistics.observations import (
    BlockSeries,
    Observations,
    compute_block_weights,
    compute_resolution,
)
from recurra.trends.statistics.pooling import pool_observations

_MIN_CLASS_SIZE = 20
_MAX_CURVE_COUNT = 500
_EXTREME_LOAD_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class TrendSeries:
    """One measure of one pattern, or of all, on one machine."""

    measure: Measure
    pattern: Pattern | None
    """None where all are pooled."""
    machine: str | None
    occurrence_count: int
    observations: Observations | None
    """None for a frequency, and where there are too few."""
    blocks: BlockSeries | None
    source: str = "occurrences"
    """Or "windows" from all over the log, or only those of the "lowest load" or the "highest load"."""
    load_range: str = ""
    """For the last two, that range: "speed is at most 15 km/h"."""

    @property
    def uses_windows(self) -> bool:
        return self.source != "occurrences"

    @property
    def line(self) -> Ramp | None:
        """The term that spans its data."""
        source = self.observations or self.blocks
        return Ramp(float(source.positions.min()), float(source.positions.max())) if source else None


def list_series(context: TrendContext, machine_index: int) -> Iterator[TrendSeries]:
    """Yield the series of one machine: the responses, pooled and by pattern, then the patterns' own."""
    machine, blocks = context.layout.machines[machine_index], context.layout.blocks
    is_own = context.layout.occurrences.machine_indices == machine_index
    pattern_rows = split_by_pattern(context, np.flatnonzero(is_own & context.usable_occurrences))

    def build_series(
        measure: Measure,
        pattern: Pattern | None,
        indices: Ints,
        observations: Observations | None,
        **fields: Any,
    ) -> TrendSeries:
        count = int(np.isfinite(measure.values[indices]).sum())
        block_series = observations.aggregate_blocks(blocks) if observations else None
        # A response's level may wander by less than its sampling error, and spends most of the false alarms.
        if observations and block_series and measure.kind not in ("mean", "feature"):
            block_series = replace(block_series, sampling_scale=observations.estimate_sampling_scale())
        return TrendSeries(measure, pattern, machine, count, observations, block_series, **fields)

    def observe_patterns(measure: Measure) -> list[Observations | None]:
        return [
            observe_occurrences(context, measure, *pair)
            for pair in zip(context.patterns, pattern_rows, strict=True)
        ]

    def pool_patterns(measure: Measure, parts: Sequence[Observations | None]) -> TrendSeries:
        pooled = pool_observations(list(filter(None, parts)), relative=measure.is_relative)
        return build_series(measure, None, all_rows, pooled)

    all_rows = np.concatenate(pattern_rows)
    window_classes = _classify_windows(context, machine_index)
    for measure in list_response_measures(context):
        parts = observe_patterns(measure)
        yield pool_patterns(measure, parts)
        if measure.kind == "mean" and (windows := _observe_windows(context, measure, window_classes)):
            measured = context.get_means(context.measurements.windows, [measure.name])[:, 0]
            extremes = _select_extreme_loads(context, measure, windows)
            for source, load_range, subset in [("windows", "", windows), *extremes]:
                # Pooling the classes of load is itself an adjustment, so `raw_values` must not include it.
                raw_subset = replace(subset, raw_values=measured[subset.indices])
                yield build_series(measure, None, all_rows, raw_subset, source=source, load_range=load_range)
        for pattern, indices, part in zip(context.patterns, pattern_rows, parts, strict=True):
            yield build_series(measure, pattern, indices, part)
    if context.is_cyclic or context.options.pools_duration:
        duration = build_duration_measure(context)
        yield pool_patterns(duration, observe_patterns(duration))
    for pattern_index, (pattern, indices) in enumerate(zip(context.patterns, pattern_rows, strict=True)):
        for measure in list_pattern_measures(context, pattern):
            yield build_series(
                measure, pattern, indices, observe_occurrences(context, measure, pattern, indices)
            )
        yield _build_frequency_series(context, pattern_index, machine_index)


def split_by_pattern(context: TrendContext, indices: Ints) -> list[Ints]:
    """Return for each pattern its rows among `indices` of the occurrences, in the order of time."""
    indices = _sort_by_time(context.measurements.occurrences, context.layout.occurrences, indices)
    pattern_indices = context.measurements.occurrences.pattern_indices[indices]
    return [indices[pattern_indices == index] for index in range(len(context.patterns))]


def observe_occurrences(
    context: TrendContext, measure: Measure, pattern: Pattern, indices: Ints
) -> Observations | None:
    """Return `measure` in the occurrences of `pattern` at `indices`, at its usual load; None if too few."""
    table = context.measurements.occurrences
    indices = indices[np.isfinite(measure.values[indices])]
    if len(indices) < 2:
        return None
    observations = _build_observations(
        context, table, context.layout.occurrences, indices, measure.values, measure.resolution
    )
    if not measure.depends_on_load:
        return observations
    columns = context.get_load_columns(pattern, measure.name)
    levels, amplitudes = table.levels[indices][:, columns], table.amplitudes[indices][:, columns]
    if measure.kind == "mean":
        curves = table.curves[indices[:_MAX_CURVE_COUNT], context.options.responses.index(measure.name)]
        rows = (np.arange(CURVE_POINT_COUNT) + 0.5) * len(pattern.template) / CURVE_POINT_COUNT
        template = pattern.template[rows.astype(int)][:, columns]
        observations = adjust_for_level(observations, levels, curves.mean(0, float), template)
    elif measure.kind == "swing":  # Locally a level is a proxy for the amplitude, which does not extrapolate.
        levels = levels[:, :0]
    # Forces and powers are proportional to the rate, not to the duration.
    return adjust_for_load(observations, np.column_stack([1 / table.durations[indices], levels, amplitudes]))


def _sort_by_time(table: IntervalTable, coordinates: Coordinates, indices: Ints) -> Ints:
    keys = table.timestamps[indices], coordinates.positions[indices], coordinates.block_indices[indices]
    return indices[np.lexsort(keys)]


def _build_observations(
    context: TrendContext,
    table: IntervalTable,
    coordinates: Coordinates,
    indices: Ints,
    values: Floats,
    resolution: float,
) -> Observations:
    values = values[indices]
    return Observations(
        indices=indices,
        positions=coordinates.positions[indices],
        block_indices=coordinates.block_indices[indices],
        values=values,
        raw_values=values,
        weights=np.ones(len(indices)),
        covariates=context.get_means(table, context.options.adjust)[indices],
        error_sums=np.empty((len(context.layout.blocks), 0)),
        resolution=compute_resolution(values, resolution),
    )


def _classify_windows(context: TrendContext, machine_index: int) -> list[tuple[Ints, Floats]]:
    """Return the rows and the load of each class of a machine's windows; none for a cyclic log."""
    table, coordinates = context.measurements.windows, context.layout.windows
    indices: Ints = np.flatnonzero((coordinates.machine_indices == machine_index) & context.usable_windows)
    if context.is_cyclic or not context.options.responses or len(indices) < _MIN_CLASS_SIZE:
        return []
    indices = _sort_by_time(table, coordinates, indices)
    columns = sorted({column for pattern in context.patterns for column in context.get_load_columns(pattern)})
    classes, components = classify_load(table.load[indices][:, columns])
    return [(indices[members], components[members]) for _, members in group_indices(classes)]


def _observe_windows(
    context: TrendContext, measure: Measure, classes: Sequence[tuple[Ints, Floats]]
) -> Observations | None:
    """Return a response over all windows. Each class of load is adjusted and pooled as a pattern is."""
    table, parts = context.measurements.windows, []
    if any(
        measure.name == pattern.columns[column]
        for pattern in context.patterns
        for column in context.get_load_columns(pattern)
    ):
        return None
    values = context.get_means(table, [measure.name])[:, 0]
    for indices, load in classes:
        is_known = np.isfinite(values[indices])
        if np.count_nonzero(is_known) >= _MIN_CLASS_SIZE:
            observations = _build_observations(
                context, table, context.layout.windows, indices[is_known], values, 0.0
            )
            parts.append(adjust_for_load(observations, load[is_known], is_window=True))
    return pool_observations(parts, relative=measure.is_relative, is_window=True)


def _select_extreme_loads(
    context: TrendContext, measure: Measure, windows: Observations
) -> Iterator[tuple[str, str, Observations]]:
    """Yield the windows in which the first load channel is lowest, and highest: faults may show at idle."""
    pattern = context.patterns[0]
    column = context.get_load_columns(pattern)[0]
    name, levels = pattern.columns[column], context.measurements.windows.load[windows.indices, column].mean(1)
    low, high = np.quantile(levels, [_EXTREME_LOAD_FRACTION, 1 - _EXTREME_LOAD_FRACTION]).tolist()
    for source, bound, threshold, is_inside in (
        ("lowest load", "at most", low, levels <= low),
        ("highest load", "at least", high, levels >= high),
    ):
        if is_inside.mean() <= 0.5:
            description = (
                f"{name} is {bound} {formatting.format_number(threshold)} {context.units.get(name, '')}"
            )
            subset = windows.select(np.flatnonzero(is_inside))
            level = np.median(context.get_means(context.measurements.windows, [measure.name])[subset.indices])
            subset = subset.move_to_level(float(level), relative=measure.is_relative)
            yield source, description.rstrip(), subset


def _build_frequency_series(context: TrendContext, pattern_index: int, machine_index: int) -> TrendSeries:
    """Return the occurrences for each hour searched. No filter applies, since none applies to the hours."""
    layout, windows = context.layout, context.layout.windows
    unit_extent, unit = (3600.0, "per hour") if context.measurements.step else (1000.0, "per 1,000 rows")
    measure = Measure("frequency", "frequency", unit, np.empty(0))
    is_used = (windows.machine_indices == machine_index) & np.isfinite(windows.positions)
    tile_extents, tile_blocks = context.measurements.windows.extents[is_used], windows.block_indices[is_used]
    extents = np.bincount(tile_blocks, tile_extents)
    indices = np.flatnonzero(extents)
    positions = (
        np.bincount(tile_blocks, tile_extents * windows.positions[is_used])[indices] / extents[indices]
    )
    order = np.argsort(positions.round(9), kind="stable")
    indices, positions = indices[order], positions.round(9)[order]
    is_counted = (context.measurements.occurrences.pattern_indices == pattern_index) & np.isfinite(
        layout.occurrences.positions
    )
    counts = np.bincount(layout.occurrences.block_indices[is_counted], minlength=len(layout.blocks))[indices]
    blocks = None
    if counts.any():
        extents, no_columns = extents[indices] / unit_extent, np.empty((len(indices), 0))
        blocks = BlockSeries(
            positions=positions,
            values=counts / extents,
            weights=compute_block_weights(extents),
            blocks=layout.blocks.select(indices),
            resolution=0.5 / extents.mean(),
            covariates=no_columns,
            error_modes=no_columns,
            is_robust=False,
        )
        # Counts of regular cycles vary less than Poisson's, so that is only an upper bound.
        poisson_scale = float(np.sqrt(counts.sum() / extents.sum() / np.median(extents)))
        blocks = replace(blocks, sampling_scale=min(poisson_scale, blocks.local_scale))
    return TrendSeries(
        measure,
        context.patterns[pattern_index],
        layout.machines[machine_index],
        int(counts.sum()),
        None,
        blocks,
    )
