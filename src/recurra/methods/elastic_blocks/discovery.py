"""Discovery in a split log: each block proposes candidates, which are merged and matched in all blocks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, chain
from typing import Any, TypedDict

import numpy as np

from recurra.arrays import Ints, compute_union, mark_covered
from recurra.blockwise.intervals import build_display_log, get_columns
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block, Grid
from recurra.data.series import Series
from recurra.kernels.intervals import compute_covered_lengths
from recurra.methods.contract import DiscoveryResult, SearchRequest
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic_blocks import sketches
from recurra.methods.elastic_blocks.candidates import (
    MAX_CANDIDATES,
    Candidate,
    SearchSettings,
    build_candidates,
    compute_score,
    merge_candidates,
    restore_pattern,
)
from recurra.methods.elastic_blocks.matching import BlockMatches, build_match_query, match_blocks
from recurra.methods.elastic_blocks.rare_patterns import find_rare_candidates, refine_candidates
from recurra.results.patterns import Pattern
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import MATCH_COST, SEARCH_COST

MAX_GLOBAL_PATTERNS = 256
"""Weaker patterns are matched only in the blocks that proposed them, which keeps the work linear."""
_MERGE_FAN_IN = 8


class _BlockResult(TypedDict):
    length_limits: list[int]
    """The `min_length` and `max_length` that were searched; empty if the block has no values."""
    candidates: list[Candidate]
    sketches: list[sketches.Sketches]


def search_blocks(executor: BlockExecutor, request: SearchRequest, **options: Any) -> DiscoveryResult:
    """Find all significant patterns of a split log. `request.series` is the executor's sample."""
    series = request.series
    settings = SearchSettings(
        Grid(series.channels, series.step), request.min_length, request.max_length, options
    )
    candidate_lists, length_limits = _propose_candidates(executor, series, settings)
    candidates = _merge_candidate_lists(executor, candidate_lists)
    matches = _match_candidates(executor, series, candidates)
    if any(refined := refine_candidates(executor, settings, candidates, matches.occurrences)):
        updated = [new or old for new, old in zip(refined, candidates, strict=True)]
        candidates = _merge_candidate_lists(executor, [updated])
        matches = _match_candidates(executor, series, candidates)
    patterns = _select_significant(executor, settings, candidates, matches)[: request.max_patterns]
    log = build_display_log(executor, series, patterns)
    notes = [*matches.notes, *([] if patterns else ["Nothing recurs."])]
    if len(candidates) == MAX_CANDIDATES:
        notes.append(f"Only the best {len(candidates):,} patterns were followed up.")
    if len(candidates) > MAX_GLOBAL_PATTERNS:
        notes.append(
            f"Patterns past the best {MAX_GLOBAL_PATTERNS} were sought only where a first search met them."
        )
    return DiscoveryResult(
        patterns=tuple(
            replace(pattern, number=number, log=log) for number, pattern in enumerate(patterns, 1)
        ),
        settings={"min_length": min(length_limits), "max_length": max(length_limits)},
        notes=tuple(notes),
        extent=matches.extent,
        log=log,
    )


def _propose_candidates(
    executor: BlockExecutor, series: Series, settings: SearchSettings
) -> tuple[list[list[Candidate]], list[int]]:
    """Return the candidates of each block and of each batch of blocks, and the length limits searched."""
    blocks = executor.plan_blocks(series, executor.compute_max_rows(settings.max_length or 0, series.step))
    batch_count = -(-len(blocks) // sketches.MAX_BATCH_BLOCKS)
    min_window = max(sketches.MIN_WINDOW, (settings.min_length or 0) // 2)
    candidate_lists, length_limits = list[list[Candidate]](), list[int]()
    for indices in batched(range(len(blocks)), -(-len(blocks) // batch_count), strict=False):
        batch, block_sketches = [blocks[index] for index in indices], []
        label = "Searching" + (f" from block {indices[0] + 1} of {len(blocks)}" if batch_count > 1 else "")
        value_count = sum(map(len, batch)) * len(series.channels)
        executor.context.reserved_bytes = sketches.estimate_sketch_bytes(value_count, min_window)
        for result in executor.map_blocks(
            _search_block, batch, indices, settings, min_window, label=label, memory_cost=SEARCH_COST
        ):
            length_limits += result["length_limits"]
            block_sketches.append(result["sketches"])
            candidate_lists.append(result["candidates"])
        candidate_lists.append(find_rare_candidates(executor, batch, indices[0], block_sketches, settings))
    executor.context.reserved_bytes = 0.0
    return candidate_lists, length_limits


def _search_block(
    block: Block, block_index: int, settings: SearchSettings, min_window: int, context: ExecutionContext
) -> _BlockResult:
    if (series := block.load_series()) is None:
        empty = [np.empty(0, sketches.SKETCH_DTYPE) for _ in settings.grid.channels]
        return {"length_limits": [], "candidates": [], "sketches": empty}
    result = settings.search_series(series, context)
    intervals = np.concatenate([np.empty((0, 2)), *(each.maps[:, [0, -1]] for each in result.patterns)])
    is_unmatched = ~mark_covered(intervals.round().astype(np.int64), len(series))
    block_indices = np.full(len(block.ranges), block_index)
    return {
        "length_limits": [result.settings["min_length"], result.settings["max_length"]],
        "candidates": build_candidates(series, result, settings, f"block {block_index}", block_indices),
        "sketches": sketches.build_sketches(
            block, series, is_unmatched, min_window, settings.max_length or np.inf
        ),
    }


def _merge_candidate_lists(
    executor: BlockExecutor, candidate_lists: list[list[Candidate]]
) -> list[Candidate]:
    """Reduce the lists to one, in a tree with a fixed fan-in."""
    while True:
        tasks = [list(chain(*batch)) for batch in batched(candidate_lists, _MERGE_FAN_IN, strict=False)]
        row_count = max(sum(len(example) for each in task for example in each["examples"]) for task in tasks)
        required_bytes = MATCH_COST.estimate_bytes(
            min(row_count, executor.block_capacity), len(executor.metadata.channels)
        )
        candidate_lists = list(
            executor.context.map_jobs(
                merge_candidates, tasks, label="Merging", required_bytes=required_bytes, step="merge"
            )
        )
        if len(candidate_lists) == 1:
            return candidate_lists[0]


def _match_candidates(
    executor: BlockExecutor, series: Series, candidates: Sequence[Candidate]
) -> BlockMatches:
    """Match the candidates, and sort the occurrences of each by recording and row."""
    queries = [build_match_query(restore_pattern(each)) for each in candidates]
    block_indices = [
        None if rank < MAX_GLOBAL_PATTERNS else each["block_indices"] for rank, each in enumerate(candidates)
    ]
    matches = match_blocks(executor, series, queries, block_indices=block_indices)
    occurrences = [
        each.select(np.lexsort((each.intervals[:, 0], executor.find_recording_indices(each.recordings))))
        for each in matches.occurrences
    ]
    return replace(matches, occurrences=occurrences)


def _select_significant(
    executor: BlockExecutor, settings: SearchSettings, candidates: Sequence[Candidate], matches: BlockMatches
) -> list[Pattern]:
    """Return the candidates that are significant on the occurrences that no better one covers."""
    sample_count, patterns = matches.extent / (settings.grid.step or 1.0), []
    covered: dict[str, Ints] = dict.fromkeys(settings.grid.channels, np.full((1, 2), -1))

    def compute_global_score(candidate: Candidate, count: int) -> float:
        # The score from the candidate's own search still holds, after a correction for multiple testing.
        local_score = candidate["pattern"]["score"] - np.log(sample_count / executor.block_capacity + 1)
        recovered_fraction = min(1, count / candidate["occurrence_count"])
        return float(max(compute_score(candidate, count, sample_count), local_score * recovered_fraction))

    pairs = zip(candidates, matches.occurrences, strict=True)
    for candidate, occurrences in sorted(
        pairs, key=lambda pair: -compute_global_score(pair[0], len(pair[1]))
    ):
        pattern = restore_pattern(candidate)
        offsets = executor.row_offsets[executor.find_recording_indices(occurrences.recordings), None]
        intervals = occurrences.intervals + offsets
        covered_rows = np.mean(
            [compute_covered_lengths(intervals, covered[name]) for name in pattern.channels], 0
        )
        is_kept = covered_rows < 0.5 * np.diff(intervals)[:, 0]
        lengths = (occurrences.stretch * len(occurrences.template)).round()
        is_kept &= (lengths >= (settings.min_length or 0)) & (lengths <= (settings.max_length or np.inf))
        if (count := int(is_kept.sum())) > 1 and (
            score := compute_global_score(candidate, count)
        ) > PARAMETERS.min_score:
            patterns.append(replace(pattern, score=score, **get_columns(occurrences.select(is_kept))))
            for name in pattern.channels:
                covered[name] = compute_union(np.vstack([intervals[is_kept], covered[name]]))
    return sorted(patterns, key=lambda pattern: -pattern.score)
