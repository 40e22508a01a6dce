"""CrossMatch: the pairs of similar, possibly warped subsequences of two series, or of one, in linear memory.

A list of matches is an array (k, 5) of x start, x stop, y start, y stop and score.
"""

from collections.abc import Callable, Iterator

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.crossmatch.antidiagonals import (
    FIELDS,
    GAP,
    STRIP,
    CrossMatchSeries,
    PathLimits,
    scan_tile,
)
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.jit import exact_kernel, kernel

_MAX_TILE_SIZE = 1 << 14
"""The side of the largest tile, which takes a fraction of a second."""
_MAX_VALUE = 1e15
"""Values are clipped to this many tolerances, so that their squares fit in float32."""

_Task = tuple[int, int, Floats, Floats]
"""A tile: its first row and column, and the cells above and before it."""


def prepare_series(values: Floats, valid: Mask, moving: Mask, tolerance: float) -> CrossMatchSeries:
    """Prepare standardised values (n, channels): an RMS difference of `tolerance` will cost 1."""
    scaled = np.clip(values.T / (tolerance * values.shape[1] ** 0.5), -_MAX_VALUE, _MAX_VALUE)
    return CrossMatchSeries(
        np.where(valid, scaled, GAP).astype(np.float32, order="C"), moving.astype(np.float32)
    )


def slice_series(series: CrossMatchSeries, start: int, stop: int) -> CrossMatchSeries:
    """Return a copy of the samples from `start` to `stop`."""
    return CrossMatchSeries(series.values[:, start:stop].copy(), series.moving[start:stop].copy())


def find_matches(
    x: CrossMatchSeries,
    y: CrossMatchSeries,
    limits: PathLimits,
    prune: Callable[[Floats], Floats],
    context: ExecutionContext,
    device: str = "cpu",
) -> Floats:
    """Return the best peak of each start, best first, as far as `prune` keeps them.

    `prune` takes ranked matches and returns a bounded number of them. It is applied to each tile's, and to
    the pool whenever that has doubled.
    """
    pool: Floats = np.empty((0, 5))
    pending, pending_count = [], 0
    for matches in _scan_tiles(x, y, limits, prune, context, device):
        pending.append(matches)
        pending_count += len(matches)
        if pending_count > max(len(pool), 1 << 16):
            pool, pending, pending_count = prune(_rank_matches(np.concatenate([pool, *pending]))), [], 0
    return prune(_rank_matches(np.concatenate([pool, *pending])))


def find_shape(shape: CrossMatchSeries, series: CrossMatchSeries, limits: PathLimits) -> Floats:
    """Return all matches of a short series in a long one, best first, in one task."""
    task = 0, 0, _create_border(len(series.moving) + 2), _create_border(len(shape.moving) + 1)
    return _run_tile(task, shape, series, limits, np.asarray)[0]


def _scan_tiles(
    x: CrossMatchSeries,
    y: CrossMatchSeries,
    limits: PathLimits,
    prune: Callable[[Floats], Floats],
    context: ExecutionContext,
    device: str,
) -> Iterator[Floats]:
    """Yield each tile's matches. The tiles of a wave, an anti-diagonal of tiles, run in parallel."""
    height, width = len(x.moving) + 1, len(y.moving) + 1  # One more, to see the peaks at the very end.
    # Short matches are many, so their tiles are smaller: a tile's peaks are all held at once.
    max_size = min(_MAX_TILE_SIZE / len(x.values) ** 0.5, 256 * limits.min_length)
    size = STRIP * max(1, int(min(max(height // 12, width // 12, 2048), max_size)) // STRIP)
    tops = {column: _create_border(min(size, width - column) + 1) for column in range(0, width, size)}
    lefts = {row: _create_border(min(size, height - row)) for row in range(0, height, size)}
    waves = [
        [(row, wave - row) for row in lefts if wave - row in tops and wave - row + size > row + limits.offset]
        for wave in range(0, height + width, size)
    ]
    if device == "cuda":
        from recurra.kernels.crossmatch.cuda import scan_wave
        from recurra.runtime.cuda import copy_to_device

        x, y = copy_to_device(x), copy_to_device(y)
    with context.track_progress("CrossMatch", sum(map(len, waves))) as advance:
        for wave in filter(None, waves):
            tasks = [(row, column, tops[column], lefts[row]) for row, column in wave]
            if device == "cuda":
                results = context.map(_prune_peaks, scan_wave(tasks, x, y, limits), prune)
            else:
                results = context.map(_run_tile, tasks, x, y, limits, prune)
            for (row, column), result in zip(wave, results, strict=True):
                matches, tops[column], lefts[row] = result
                advance()
                yield matches


def _create_border(cells: int) -> Floats:
    return np.zeros((cells, FIELDS), np.float32)


def _run_tile(
    task: _Task,
    x: CrossMatchSeries,
    y: CrossMatchSeries,
    limits: PathLimits,
    prune: Callable[[Floats], Floats],
) -> tuple[Floats, Floats, Floats]:
    row, column, top, left = task[0], task[1], task[2].copy(), task[3].copy()
    return _prune_peaks((scan_tile(x, row, y, column, top, left, limits), top, left), prune)


def _prune_peaks(
    result: tuple[Floats, Floats, Floats], prune: Callable[[Floats], Floats]
) -> tuple[Floats, Floats, Floats]:
    peaks, top, left = result
    return prune(_rank_matches(peaks)), top, left


def _rank_matches(matches: Floats) -> Floats:
    """Keep the best match of each start, and sort by score; ties go to the earliest stop."""
    stops = matches[:, 1].astype(np.int64) << 31 | matches[:, 3].astype(np.int64)
    matches = matches[np.lexsort((stops, -matches[:, 4]))]
    starts = matches[:, 0].astype(np.int64) << 31 | matches[:, 2].astype(np.int64)
    return matches[np.sort(np.unique(starts, return_index=True)[1])]


def drop_repeated_matches(matches: Floats) -> Floats:
    """Of ranked matches, drop each that lies mostly within a better one that was kept, on both sides."""
    if not len(matches):
        return matches
    intervals = matches[:, :4].astype(np.int64)
    intervals[:, :2] -= intervals[:, 0].min()
    return matches[_mark_distinct(intervals, 1 + int(np.mean(intervals[:, 1] - intervals[:, 0])))]


@kernel
def _mark_distinct(matches: Ints, bucket_width: int) -> Mask:
    """Kept matches are hashed by their buckets of x; a repeat's midpoint lies in its original."""
    kept = np.zeros(len(matches), np.bool_)
    heads, links, count = (
        np.zeros(matches[:, 1].max() // bucket_width + 1, np.int64),
        np.empty((3 * len(kept) + 1, 5), np.int64),
        0,
    )
    for m in range(len(kept)):
        a, b, c, d = matches[m, 0], matches[m, 1], matches[m, 2], matches[m, 3]
        link = heads[(a + b) // 2 // bucket_width]
        while link and not (
            2 * (min(d, links[link, 3]) - max(c, links[link, 2])) > d - c
            and 2 * (min(b, links[link, 1]) - max(a, links[link, 0])) > b - a
        ):
            link = links[link, 4]
        if not link:
            kept[m] = True
            for bucket in range(a // bucket_width, (b - 1) // bucket_width + 1):
                count += 1
                links[count, 0], links[count, 1], links[count, 2], links[count, 3] = a, b, c, d
                links[count, 4], heads[bucket] = heads[bucket], count
    return kept


_LANES = 64
"""Segments compared with another side by side, one to a vector lane."""
_TASK_SEGMENTS = 128
"""Segments that one task compares with those."""
_LENGTH_CLASS = 1.5


def compute_similarities(
    series: CrossMatchSeries, segments: Ints, stride: int, warp: float, context: ExecutionContext
) -> Floats:
    """(k, k) the similarity, from 0 to 1, of each two `segments` (k, 2) of a series, read at a `stride`.

    It is Eq. 9 without the 0 branch, from both starts to both stops, over the larger count of moving
    samples, and 0 where that is negative.
    """
    parts = [np.arange(start, stop, stride) for start, stop in segments]
    lengths, count = np.array([len(part) for part in parts]), len(parts)
    points, stops = np.concatenate(parts), np.cumsum(lengths)
    series = CrossMatchSeries(np.ascontiguousarray(series.values[:, points]), series.moving[points])
    segments = np.column_stack([stops - lengths, stops])
    levels, rewards = (np.add.reduceat(row, segments[:, 0]) for row in (series.values[0], series.moving))
    # Segments of similar length waste few lanes, and those of similar level can be abandoned together.
    order = np.lexsort((levels / lengths, np.log(lengths) // np.log(_LENGTH_CLASS)))
    tasks = [
        (b, a) for b in range(0, count, _LANES) for a in range(0, min(b + _LANES, count), _TASK_SEGMENTS)
    ]
    scores = np.zeros((count, count), np.float32)
    blocks = context.map(_score_block, tasks, series, segments[order], warp, label="Comparing segments")
    for (batch, first), block in zip(tasks, blocks, strict=True):
        scores[np.ix_(order[first : first + len(block)], order[batch : batch + _LANES])] = block
    return np.maximum(scores, scores.T) / np.maximum.outer(np.maximum(rewards, 1), rewards)


def _score_block(task: tuple[int, int], series: CrossMatchSeries, segments: Ints, warp: float) -> Floats:
    batch, first = task
    queries, batch_segments = (
        segments[first : min(first + _TASK_SEGMENTS, batch + _LANES)],
        segments[batch : batch + _LANES],
    )
    lengths = batch_segments[:, 1] - batch_segments[:, 0]
    # Shorter segments repeat their last point, and the last segment fills the unused lanes.
    lanes = np.minimum(np.arange(_LANES), len(batch_segments) - 1)
    points = np.minimum(
        batch_segments[lanes, 0] + np.arange(lengths.max())[:, None], batch_segments[lanes, 1] - 1
    ).ravel()
    columns = CrossMatchSeries(np.ascontiguousarray(series.values[:, points]), series.moving[points])
    return _score_segments(series, queries, columns, lengths, warp)


@exact_kernel
def _score_segments(
    series: CrossMatchSeries, queries: Ints, batch: CrossMatchSeries, lengths: Ints, warp: float
) -> Floats:
    """The scores, or 0 if negative, of each query against a batch whose points are interleaved by lane."""
    cells, channels, step = len(batch.moving), len(series.values), np.float32(warp)
    scores, costs = np.zeros((len(queries), len(lengths)), np.float32), np.empty(cells, np.float32)
    row, entries = np.empty(cells + _LANES, np.float32), np.empty(cells, np.float32)
    for query in range(len(queries)):
        start, stop = queries[query, 0], queries[query, 1]
        row[:], row[:_LANES], is_viable = -np.inf, 0, True
        for i in range(start, stop):
            for channel in range(channels):
                value = series.values[channel, i]
                for k in range(cells):
                    difference = abs(value - batch.values[channel, k])
                    costs[k] = (
                        difference
                        if channels == 1
                        else difference * difference + (costs[k] if channel else np.float32(0))
                    )
            for k in range(cells if channels > 1 else 0):
                costs[k] = np.sqrt(costs[k])
            reward, min_score, is_viable = series.moving[i], np.float32(i + 1 - stop), False
            for k in range(cells):
                diagonal, above = row[k] + reward * batch.moving[k], row[k + _LANES] + step
                entries[k] = diagonal if diagonal > above else above
            row[:_LANES] = -np.inf
            for k in range(cells):
                horizontal = row[k] + step
                row[k + _LANES] = score = (entries[k] if entries[k] > horizontal else horizontal) - costs[k]
                is_viable |= score > min_score
            if not is_viable:  # The remaining rows cannot raise any score above 0.
                break
        for k in range(len(lengths) if is_viable else 0):
            scores[query, k] = max(0.0, row[lengths[k] * _LANES + k])
    return scores
