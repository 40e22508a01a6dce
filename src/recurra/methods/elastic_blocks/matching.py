"""Match patterns in every block, by their shapes or their conditions, and merge the occurrences."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from recurra.blockwise.intervals import Columns, export_columns, get_columns, merge_occurrences, select_rows
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.formatting import format_count, format_list
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.matching import MatchQuery, match_queries
from recurra.methods.events.definition import read_definition
from recurra.methods.events.detection import detect_events
from recurra.methods.events.measurement import measure_events
from recurra.results.describe import describe_occurrences
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import MATCH_COST

_MAX_STRETCH = 2.5
"""An upper bound on the ratio of an occurrence's length to its template's."""


@dataclass(frozen=True, eq=False)
class BlockMatches:
    """The merged matches of all blocks."""

    occurrences: list[Occurrences]
    """Those of each query, by descending gain. Their `log` is None."""
    extent: float
    notes: tuple[str, ...]


class _BlockResult(TypedDict):
    extent: float
    columns: dict[int, Columns]
    """By the index of the query, with the additional column "gains"."""


def build_match_query(pattern: Pattern, normalize: bool | None = None) -> MatchQuery:
    """Convert a pattern to a query. `normalize` overrides the pattern's own setting."""
    template, has_occurrences = pattern.template, len(pattern) > 0
    return MatchQuery(
        template=template,
        channels=np.array([pattern.columns.index(name) for name in pattern.channels]),
        normalize=pattern.normalize if normalize is None else normalize,
        lengths=len(template) * (pattern.stretch if has_occurrences else np.ones(1)),
        levels=pattern.level if has_occurrences else template.mean(0, keepdims=True),
        amplitudes=pattern.amplitude if has_occurrences else template.std(0, keepdims=True),
        details=pattern.details,
    )


def match_blocks(
    executor: BlockExecutor,
    series: Series,
    queries: Sequence[MatchQuery],
    *,
    block_indices: Sequence[Collection[int] | None] | None = None,
    source_channels: tuple[str, ...] | None = None,
) -> BlockMatches:
    """Match `queries` on the grid of `series`, which is the executor's sample.

    A query whose `details` hold conditions is matched by those, in all blocks, and ranked by fit. The others
    are matched by shape. `block_indices` restricts each of those to some blocks; None stands for all.
    """
    definitions = [read_definition(query.details) for query in queries]
    shape_indices = [index for index, definition in enumerate(definitions) if definition is None]
    shapes = BlockMatches([], 0.0, ())
    if shape_indices or not queries:
        selections = None if block_indices is None else [block_indices[index] for index in shape_indices]
        shape_queries = [queries[index] for index in shape_indices]
        shapes = _match_shapes(executor, series, shape_queries, selections, source_channels)
    occurrences, extent = list(shapes.occurrences), shapes.extent
    for index, definition in enumerate(definitions):
        if definition is not None:
            detection = detect_events(executor, series, definition, source_channels)
            events = measure_events(
                executor, series, detection.events, queries[index].template, source_channels
            )
            occurrences.insert(index, events.select(np.argsort(-events.fit, kind="stable")))
            extent = detection.extent
    return BlockMatches(occurrences, extent, shapes.notes)


def _match_shapes(
    executor: BlockExecutor,
    series: Series,
    queries: Sequence[MatchQuery],
    block_indices: Sequence[Collection[int] | None] | None,
    source_channels: tuple[str, ...] | None,
) -> BlockMatches:
    max_length = max((len(query.template) for query in queries), default=0)
    margin_rows = executor.compute_max_rows(_MAX_STRETCH * max_length, series.step)
    blocks = executor.plan_blocks(series, margin_rows, source_channels)
    global_queries: dict[int, MatchQuery] = {}
    local_queries: list[dict[int, MatchQuery]] = [{} for _ in blocks]
    for index, query in enumerate(queries):
        if block_indices is None or (selected := block_indices[index]) is None:
            global_queries[index] = query
        else:
            for block_index in selected:
                local_queries[block_index][index] = query
    parts: list[list[Columns]] = [[] for _ in queries]
    extent, skipped_names = 0.0, dict[str, None]()
    results = executor.map_blocks(_match_block, blocks, local_queries, global_queries, label="Matching")
    for block, result in zip(blocks, results, strict=True):
        extent += result["extent"]
        if not result["extent"]:
            skipped_names |= dict.fromkeys(map(str, block.names))
        for index, columns in result["columns"].items():
            parts[index].append(columns)
    if not extent:
        channels = format_list(series.channels, " and ")
        raise InputError(f"no row has values of {channels}; check the channels that you chose")
    occurrences = [_merge_matches(executor, series, *pair) for pair in zip(queries, parts, strict=True)]
    notes: tuple[str, ...] = ()
    if names := list(skipped_names):
        recordings = f"{format_count(len(names), 'recording')}: {format_list(names, max_count=3)}"
        notes = (f"Not searched, for want of values, in all or part of {recordings}.",)
    return BlockMatches(occurrences, extent, notes)


def _match_block(
    block: Block,
    local_queries: dict[int, MatchQuery],
    global_queries: dict[int, MatchQuery],
    context: ExecutionContext,
) -> _BlockResult:
    if (series := block.load_series()) is None:
        return {"extent": 0.0, "columns": {}}
    queries = dict(sorted((global_queries | local_queries).items()))
    required_bytes = MATCH_COST.estimate_bytes(*series.values.shape)
    results = context.run_in_one_process(
        match_queries, series, list(queries.values()), required_bytes=required_bytes
    )
    columns = {}
    for (index, query), (maps, gains) in zip(queries.items(), results, strict=True):
        if len(maps):
            occurrences = describe_occurrences(series, maps, query.template, query.channels.tolist())
            columns[index] = export_columns(block, get_columns(occurrences) | {"gains": gains})
    return {"extent": block.compute_owned_extent(series), "columns": columns}


def _merge_matches(
    executor: BlockExecutor, series: Series, query: MatchQuery, parts: list[Columns]
) -> Occurrences:
    empty = describe_occurrences(series, np.empty((0, 2)), query.template, query.channels.tolist())
    if not parts:
        return replace(empty, log=None)
    # For a shape that is not a discovered pattern, each block chooses its own number of knots.
    knots = np.linspace(0, 1, max(part["maps"].shape[1] for part in parts))
    for part in parts:
        if part["maps"].shape[1] != len(knots):
            part["maps"] = interpolate_maps(part["maps"], knots)
    columns = merge_occurrences(parts)
    columns = select_rows(columns, np.argsort(-columns.pop("gains"), kind="stable"))
    return replace(empty, **columns | {"recordings": executor.names[columns["recordings"]]}, log=None)
