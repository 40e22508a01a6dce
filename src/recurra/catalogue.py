"""Find what a catalogue of patterns leaves unexplained in a log."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recurra.arrays import Floats, Mask, mark_covered
from recurra.blockwise.intervals import (
    Columns,
    compute_max_length,
    concatenate_columns,
    export_columns,
    get_columns,
    select_rows,
    split_by_block,
)
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.errors import InputError
from recurra.io.paths import PathLike
from recurra.kernels.intervals import find_true_runs
from recurra.matching import build_series_for_patterns, match_patterns
from recurra.methods.events.measurement import add_missing_pattern
from recurra.results.describe import describe_stretches
from recurra.results.matches import Matches
from recurra.results.occurrences import Stretches
from recurra.results.patterns import Patterns
from recurra.results.timeline import Timeline
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory

type _Templates = list[tuple[Floats, tuple[str, ...]]]
"""Each pattern's template, and the channels in which it occurs."""


def unmatched(
    data: Any,
    patterns: Patterns | Matches,
    *,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Stretches:
    """Find the intervals in which the data varies, but no pattern occurs.

    An interval counts if its range is at least a quarter of the smallest range of a pattern, and its length
    at least half of the shortest pattern's.

    Parameters
    ----------
    data
        As for `discover`.
    patterns : Patterns or Matches
        A catalogue, or what `match` returned for this data.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Stretches
        Intervals `[start, stop)` in rows of their recordings, in the order of the log.
    """
    if not isinstance(patterns, Patterns | Matches):
        raise InputError(
            f"patterns has type {type(patterns).__name__}; give the result of discover, load or match"
        )
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        catalogue = (
            patterns.patterns if isinstance(patterns, Matches) else add_missing_pattern(executor, patterns)
        )
        series = build_series_for_patterns(executor.sample, list(catalogue))
        matches = patterns if isinstance(patterns, Matches) else match_patterns(executor, series, catalogue)
        templates = [(pattern.template, pattern.channels) for pattern in catalogue]
        blocks = executor.plan_blocks(series, compute_max_length(matches))
        inputs = split_by_block(executor, blocks, matches, include_ends=True)
        parts = executor.map_blocks(_find_unmatched, blocks, inputs, templates, label="Finding the rest")
        columns = concatenate_columns([part for part in parts if part])
    columns = select_rows(columns, np.lexsort((columns["maps"][:, 0], columns["recordings"])))
    log = matches.log if executor.is_split else series.log
    return Stretches(**columns | {"recordings": executor.names[columns["recordings"]]}, log=log)


def _find_unmatched(
    block: Block, matches: Mapping[int, Stretches], templates: _Templates, _: ExecutionContext
) -> Columns | None:
    if (series := block.load_series()) is None:
        return None
    is_owned = mark_covered(block.clip_to_owned_rows(series).valid_segments, len(series))
    stretches = find_unmatched_stretches(series, list(matches.values()), templates, is_owned)
    return export_columns(block, get_columns(stretches))


def find_unmatched_stretches(
    series: Series, matches: Sequence[Stretches], templates: _Templates, is_included: Mask
) -> Stretches:
    """Return the runs of active samples within `is_included` that lie in none of `matches`."""
    is_matched = find_matched_samples(Timeline(series), matches)
    intervals = find_true_runs(find_active_samples(series, templates) & is_included & ~is_matched)
    is_long = 2 * np.diff(intervals)[:, 0] >= _get_min_length(templates)
    return describe_stretches(series, intervals[is_long].astype(float))


def find_matched_samples(timeline: Timeline, matches: Sequence[Stretches]) -> Mask:
    """Return the mask of the grid samples that lie in any of `matches`."""
    intervals = [np.empty((0, 2)), *(timeline.map_to_grid(found)[1][:, [0, -1]] for found in matches)]
    return mark_covered(np.concatenate(intervals).round().astype(int), len(timeline.series))


def find_active_samples(series: Series, templates: _Templates) -> Mask:
    """Return the mask of the grid samples near which a channel of the `templates` varies."""
    window, is_active = _get_min_length(templates), np.zeros(len(series), bool)
    for column, name in enumerate(series.channels):
        curves = [template[:, column] for template, channels in templates if name in channels]
        if curves or not templates:
            is_active |= _find_varying_samples(series.values[:, column], series.valid, window, curves)
    return is_active


def _get_min_length(templates: _Templates) -> int:
    return min((len(template) for template, _channels in templates), default=32)


def _find_varying_samples(values: Floats, valid: Mask, window: int, templates: list[Floats]) -> Mask:
    """Return where the smoothed range over `window` samples exceeds a quarter of the smallest template range.

    Without `templates`, the threshold is a tenth of the channel's 99th percentile of that range.
    """
    from scipy import ndimage

    def compute_moving_range(curve: Floats) -> Floats:
        smoothed = ndimage.uniform_filter1d(curve - curve[0], max(1, window // 8))
        return ndimage.maximum_filter1d(smoothed, window) - ndimage.minimum_filter1d(smoothed, window)

    ranges = np.zeros(len(values))
    for start, stop in find_true_runs(valid):
        ranges[start:stop] = compute_moving_range(values[start:stop])
    if not templates:
        return ranges > np.quantile(ranges, 0.99) / 10
    return ranges > min(compute_moving_range(template).max() for template in templates) / 4
