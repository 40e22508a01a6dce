"""Move intervals between blocks and the whole log. Blocks return them as plain columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recurra.arrays import Ints, find_segment_indices, group_indices
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.recording import Log
from recurra.data.series import Series
from recurra.io.lazy_log import LazyLog
from recurra.results.occurrences import Occurrences, Stretches

type Columns = dict[str, Any]
"""Arrays with a row for each interval: the `ROW_FIELDS` of `Stretches`, with recordings as indices."""

_MIN_DUPLICATE_OVERLAP = 0.3
"""Two blocks report the same occurrence if the overlap exceeds this fraction of the shorter interval."""
_MAX_DISPLAYED_PATTERNS, _MAX_DISPLAYED_OCCURRENCES = 60, 12


def get_columns(stretches: Stretches) -> Columns:
    return {name: getattr(stretches, name) for name in stretches.ROW_FIELDS}


def select_rows(columns: Columns, rows: Any) -> Columns:
    return {name: None if column is None else column[rows] for name, column in columns.items()}


def concatenate_columns(parts: Sequence[Columns]) -> Columns:
    return {
        name: None if first is None else np.concatenate([part[name] for part in parts])
        for name, first in parts[0].items()
    }


def export_columns(block: Block, columns: Columns) -> Columns:
    """Return the intervals of a block that touch its owned rows, in the rows of the whole recordings."""
    indices, starts, _, owned_starts, owned_stops = block.get_ranges(columns["recordings"]).T
    intervals = columns["intervals"] + starts[:, None]
    touches_owned = (intervals[:, 0] < owned_stops) & (intervals[:, 1] > owned_starts)
    return select_rows(columns | {"recordings": indices, "intervals": intervals}, touches_owned)


def merge_occurrences(parts: Sequence[Columns]) -> Columns:
    """Merge the occurrences of several blocks into one disjoint set, sorted by recording and row.

    An occurrence across a block boundary is reported twice, and kept once.
    """
    columns = concatenate_columns(parts)
    part_indices = np.repeat(np.arange(len(parts)), [len(part["intervals"]) for part in parts])
    rows = np.lexsort((columns["intervals"][:, 0], columns["recordings"]))
    while True:
        starts, stops = columns["intervals"][rows].T
        is_boundary = (np.diff(columns["recordings"][rows]) == 0) & (np.diff(part_indices[rows]) != 0)
        overlaps, lengths = np.minimum(stops[:-1], stops[1:]) - starts[1:], stops - starts
        is_duplicate = is_boundary & (
            overlaps > _MIN_DUPLICATE_OVERLAP * np.minimum(lengths[:-1], lengths[1:])
        )
        if not is_duplicate.any():
            break
        # In a chain of three, the third may duplicate only the second, so it is tested again.
        rows = rows[~np.r_[False, is_duplicate & ~np.r_[False, is_duplicate[:-1]]]]
    columns = select_rows(columns, rows)
    maps = columns["maps"]
    earlier = np.flatnonzero(is_boundary & (overlaps > 0) & (maps[1:, 0] > maps[:-1, 0]))
    columns["intervals"][earlier + 1, 0] = stops[earlier]
    maps[earlier + 1] = np.maximum(maps[earlier + 1], maps[earlier, -1:])
    return columns


def compute_max_length(groups: Iterable[Stretches]) -> int:
    """Return the number of rows of the longest interval in `groups`."""
    return max((int(np.diff(group.intervals).max(initial=0)) for group in groups), default=0)


def split_by_block[Group: Stretches](
    executor: BlockExecutor, blocks: Sequence[Block], groups: Iterable[Group], *, include_ends: bool = False
) -> list[dict[int, Group]]:
    """For each block, map the index of each group to its intervals that start in the block's owned rows.

    With `include_ends`, those that end there are included too. Recordings that the log lacks are skipped.
    """
    ranges = np.concatenate([block.range_table for block in blocks])
    owners = np.repeat(np.arange(len(blocks)), [len(block.ranges) for block in blocks])
    owned_starts = executor.row_offsets[ranges[:, 0]] + ranges[:, 3]
    results: list[dict[int, Group]] = [{} for _ in blocks]
    for group_index, group in enumerate(groups):
        indices = executor.find_recording_indices(group.recordings)
        end_rows = executor.row_offsets[indices, None] + group.intervals - [0, 1]
        first_blocks, last_blocks = owners[find_segment_indices(owned_starts, end_rows.T)]
        is_known = indices >= 0
        crosses_boundary = is_known & (last_blocks > first_blocks) & include_ends
        rows = np.r_[np.flatnonzero(is_known), np.flatnonzero(crosses_boundary)]
        for owner, selected in group_indices(np.r_[first_blocks[is_known], last_blocks[crosses_boundary]]):
            results[owner][group_index] = replace(group.select(rows[selected]), log=None)
    return results


def build_display_log(executor: BlockExecutor, series: Series, groups: Sequence[Occurrences]) -> Log:
    """Return the log for plots. Of one on disk, that is its start and a few occurrences of each group.

    `series` is the executor's sample on the grid.
    """
    if not isinstance(executor.log, LazyLog):
        return executor.log if executor.is_split else series.log
    head_rows = executor.block_capacity // 4
    indices = np.flatnonzero(executor.row_offsets < head_rows)
    ranges = [np.column_stack([indices, np.zeros_like(indices), head_rows - executor.row_offsets[indices]])]
    for group in groups[:_MAX_DISPLAYED_PATTERNS]:
        ranks = select_evenly(len(group), _MAX_DISPLAYED_OCCURRENCES)
        padded = build_padded_ranges(
            executor, group.select(np.argsort(-group.fit, kind="stable")[ranks]), 0.25
        )
        ranges.append(padded[np.diff(padded[:, 1:])[:, 0].cumsum() <= executor.block_capacity // 16])
    return executor.read_excerpt(np.concatenate(ranges))


def build_padded_ranges(executor: BlockExecutor, stretches: Stretches, fraction: float) -> Ints:
    """Return the (k, 3) recording index, start and stop of each stretch, padded as by `pad_intervals`."""
    indices = executor.find_recording_indices(stretches.recordings)
    return np.column_stack([indices, pad_intervals(stretches.intervals, fraction)])


def pad_intervals(intervals: Ints, fraction: float) -> Ints:
    """Extend each of the (k, 2) `intervals` at both ends by `fraction` of its length."""
    return intervals + (np.diff(intervals) * fraction).astype(np.int64) * np.array([-1, 1])


def select_evenly(count: int, max_count: int) -> Ints:
    """Return up to `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(np.int64)
