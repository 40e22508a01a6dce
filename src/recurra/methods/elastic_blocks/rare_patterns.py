"""Find patterns that occur at most once a block: pair the blocks' sketches, then search those snippets."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, find_segment_indices
from recurra.blockwise.intervals import build_padded_ranges, pad_intervals, select_evenly
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block, Grid
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic_blocks import sketches
from recurra.methods.elastic_blocks.candidates import (
    SNIPPET_PADDING,
    Candidate,
    SearchSettings,
    build_candidates,
    build_snippet_log,
    compute_score,
)
from recurra.results.occurrences import Occurrences
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import SEARCH_COST

_SEARCHED_FRACTION = 0.06
"""The fraction of all rows that is searched again as snippets."""
_WINDOW_PADDING = 1.25
"""A snippet extends this many lengths beyond its window, which may be only a part of the pattern."""
_ROWS_PER_TASK = 40_000
_PAIRING_BYTES_PER_SKETCH = 100
_CELL_ROWS = 64
"""The resolution at which snippets are tested for overlap."""
_MAX_REFINEMENT_OCCURRENCES = 12
"""Further occurrences barely improve a template."""
_MAX_REFINEMENT_BLOCKS = 4
"""The limit on the total size of the snippets for refinement, in blocks."""
_MIN_REFINED_SCORE_RATIO = 0.7
"""Below 1, because a candidate comes from its closest pair, which biases its score upwards."""


class _SnippetSearch(NamedTuple):
    search_id: str
    snippets: list[Floats]
    block_indices: Ints


def find_rare_candidates(
    executor: BlockExecutor,
    blocks: Sequence[Block],
    first_block_index: int,
    block_sketches: list[list[sketches.Sketches]],
    settings: SearchSettings,
) -> list[Candidate]:
    """Return the candidates that span consecutive `blocks`.

    `block_sketches` holds each block's sketches by channel. It is emptied, to free their memory.
    """
    max_rows = max(_SEARCHED_FRACTION * sum(map(len, blocks)), _ROWS_PER_TASK)
    pools = [sketches.pool_sketches([each.pop(0) for each in block_sketches]) for _ in settings.grid.channels]
    pairs = _find_closest_pairs(executor.context, pools, int(max_rows / sketches.MIN_WINDOW / 2))
    del pools
    block_indices, ranges = _select_disjoint_pairs(executor, blocks, pairs, max_rows)
    if not len(ranges):
        return []
    snippets = executor.read_snippets(ranges, _resample_snippets, settings.grid)
    task_indices = np.repeat(np.cumsum(np.diff(ranges[:, 1:]).reshape(-1, 2).sum(1)) // _ROWS_PER_TASK, 2)
    searches = [
        _SnippetSearch(
            f"pairs {first_block_index} {rows[0]}",
            [snippets[row] for row in rows],
            block_indices[rows] + first_block_index,
        )
        for rows in np.split(np.arange(len(ranges)), np.flatnonzero(np.diff(task_indices)) + 1)
    ]
    results = _run_searches(executor, searches, settings, "Checking pairs")
    sample_count = int(executor.row_counts.sum())
    return [each for result in results for each in result if _has_significant_detail(each, sample_count)]


def _get_detail_gain(candidate: Candidate) -> float:
    """Return the median gain of a shape's occurrences, in nats; 0 for an outline."""
    return float(candidate["pattern"]["details"].get("gain", 0.0))


def _has_significant_detail(candidate: Candidate, sample_count: int) -> bool:
    """Return whether the detail code alone pays for the candidate's positions in the whole log.

    Snippets are selected for their similar outlines, so the gain of an outline is no evidence in them.
    """
    detail_gain = _get_detail_gain(candidate)
    score = compute_score(
        {**candidate, "mean_gain": detail_gain}, candidate["occurrence_count"], sample_count
    )
    return score > PARAMETERS.min_score


def _find_closest_pairs(context: ExecutionContext, pools: list[sketches.Sketches], count: int) -> Floats:
    """Return about `count` pairs of each hash table, most similar first: block, start and length of each."""
    parts: list[Floats] = [np.empty((0, 7))]
    for table_index in range(sketches.HASH_TABLE_COUNT):
        tasks = [task for pool in pools for task in sketches.partition_sketches(pool, table_index)]
        parts += context.map_jobs(
            sketches.find_closest_pairs,
            tasks,
            64 + count // max(len(tasks), 1),
            label="Pairing windows",
            required_bytes=_PAIRING_BYTES_PER_SKETCH * max(map(len, tasks), default=0),
            step="pair_sketches",
        )
        del tasks
    pairs = np.concatenate(parts)
    return pairs[np.argsort(-pairs[:, 0], kind="stable"), 1:]


def refine_candidates(
    executor: BlockExecutor,
    settings: SearchSettings,
    candidates: Sequence[Candidate],
    occurrences: Sequence[Occurrences],
) -> list[Candidate | None]:
    """Refit each candidate that came from few occurrences and has matched more; None where that fails."""
    selections = {
        index: matched.select(select_evenly(len(matched), _MAX_REFINEMENT_OCCURRENCES))
        for index, (candidate, matched) in enumerate(zip(candidates, occurrences, strict=True))
        if min(len(matched), _MAX_REFINEMENT_OCCURRENCES) > candidate["occurrence_count"]
    }
    range_lists = [build_padded_ranges(executor, each, SNIPPET_PADDING) for each in selections.values()]
    for ranges in range_lists:  # Overlaps are split at their midpoint, so that no sample appears twice.
        rows = np.flatnonzero((np.diff(ranges[:, 0]) == 0) & (ranges[:-1, 2] > ranges[1:, 1]))
        ranges[rows, 2] = ranges[rows + 1, 1] = (ranges[rows, 2] + ranges[rows + 1, 1]) // 2
    total_rows = np.cumsum([np.diff(ranges[:, 1:]).sum() for ranges in range_lists])
    range_lists = range_lists[
        : np.count_nonzero(total_rows <= _MAX_REFINEMENT_BLOCKS * executor.block_capacity)
    ]
    refined: list[Candidate | None] = [None] * len(candidates)
    if not range_lists:
        return refined
    snippets = iter(executor.read_snippets(np.concatenate(range_lists), _resample_snippets, settings.grid))
    searches = [
        _SnippetSearch(
            f"refinement {index}", list(islice(snippets, len(ranges))), np.zeros(len(ranges), np.int64)
        )
        for index, ranges in enumerate(range_lists)
    ]
    results = _run_searches(executor, searches, settings, "Refining templates")
    for (index, selected), result in zip(selections.items(), results, strict=False):
        old = candidates[index]
        # A template that reaches into the padding has a higher score, and explains less of the detail.
        min_gain = _MIN_REFINED_SCORE_RATIO * _get_detail_gain(old)
        eligible = (each for each in result if _get_detail_gain(each) >= min_gain)
        new = max(eligible, key=lambda each: each["pattern"]["score"], default=None)
        min_score = _MIN_REFINED_SCORE_RATIO * compute_score(
            old, len(selected), int(executor.row_counts.sum())
        )
        if new and 2 * new["occurrence_count"] > len(selected) and new["pattern"]["score"] > min_score:
            refined[index] = {**new, "block_indices": old["block_indices"]}
    return refined


def _resample_snippets(block: Block, grid: Grid) -> list[Floats]:
    """Return the values of the longest valid segment of each range, or one row of NaN if it has none."""
    snippets = [np.full((1, len(grid.channels)), np.nan)] * len(block.ranges)
    if (series := grid.resample_log(block.load_log())) is not None:
        series = block.exclude_rows(series)
        for index in np.argsort(np.diff(series.valid_segments)[:, 0], kind="stable"):
            start, stop = series.valid_segments[index]
            snippets[series.segment_recordings[index]] = series.values[start:stop].copy()
    return snippets


def _select_disjoint_pairs(
    executor: BlockExecutor, blocks: Sequence[Block], pairs: Floats, max_rows: float
) -> tuple[Ints, Ints]:
    """Greedily select disjoint `pairs`; return their block indices and (2k, 3) ranges, two rows a pair."""
    block_indices, starts, lengths = pairs.reshape(-1, 3).astype(np.int64).T
    table = np.concatenate([block.range_table for block in blocks])
    offsets = np.cumsum(row_counts := table[:, 2] - table[:, 1]) - row_counts
    starts = starts + np.cumsum([0, *map(len, blocks)])[block_indices]
    table_rows = find_segment_indices(offsets, starts)
    indices, starts = table[table_rows, 0], starts - offsets[table_rows] + table[table_rows, 1]
    intervals = pad_intervals(np.column_stack([starts, starts + lengths]), _WINDOW_PADDING)
    intervals = intervals.clip(0, executor.row_counts[indices, None])
    # A snippet that was in two pairs would be found as a pattern of exact copies.
    cells, used_cells, kept_rows = (
        (intervals + executor.row_offsets[indices, None]) // _CELL_ROWS,
        set[int](),
        [],
    )
    for row in range(0, len(intervals), 2):
        first, second = (set(range(low, high + 1)) for low, high in cells[row : row + 2].tolist())
        if first.isdisjoint(second) and used_cells.isdisjoint(first | second):
            used_cells |= first | second
            kept_rows += [row, row + 1]
            if _CELL_ROWS * len(used_cells) > max_rows:
                break
    return block_indices[kept_rows], np.column_stack([indices, intervals])[kept_rows]


def _run_searches(
    executor: BlockExecutor, searches: Sequence[_SnippetSearch], settings: SearchSettings, label: str
) -> list[list[Candidate]]:
    row_count = max(sum(map(len, search.snippets)) for search in searches)
    results = executor.context.map_jobs(
        _search_snippets,
        searches,
        settings,
        int(executor.row_counts.sum()),
        label=label,
        required_bytes=SEARCH_COST.estimate_bytes(row_count, len(settings.grid.channels)),
        step="search_snippets",
    )
    return list(results)


def _search_snippets(
    search: _SnippetSearch, settings: SearchSettings, sample_count: int, context: ExecutionContext
) -> list[Candidate]:
    """Search snippets. They come from the whole log, so positions are coded among all its samples."""
    grid = settings.grid
    if (series := grid.resample_log(build_snippet_log(search.snippets, grid.channels))) is None:
        return []
    result = settings.search_series(series, context)
    candidates = build_candidates(series, result, settings, search.search_id, search.block_indices)
    for each in candidates:
        each["pattern"] |= {
            "score": compute_score(each, each["occurrence_count"], sample_count),
            "step": grid.step,
        }
    return [each for each in candidates if each["pattern"]["score"] > PARAMETERS.min_score]
