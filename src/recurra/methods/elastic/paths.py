"""Dynamic programming for paths through a score table, with slopes from 1/2 to 2."""

from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.fitting import SignalView, find_run
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.warping import coarsen_template, resample_map, whiten_row
from recurra.runtime.jit import exact_kernel

FORBIDDEN = -1e6
"""The score of a cell that no path may use."""
_BINS = 48
_STEP_PENALTY = PARAMETERS.path_step_penalty


class Paths(NamedTuple):
    """For each cell, the best path that starts anywhere in the first row and ends there."""

    totals: Floats
    starts: Ints
    moves: Ints
    """Its last step: 0 on the diagonal, 1 over two columns, 2 over two rows."""


@exact_kernel
def allocate_paths(rows: int, columns: int) -> Paths:
    shape = rows, columns
    return Paths(np.full(shape, FORBIDDEN, np.float32), np.zeros(shape, np.int32), np.zeros(shape, np.int8))


@exact_kernel
def fill_paths(scores: Floats, step_penalty: float, paths: Paths) -> None:
    """Fill the first rows of `paths` from a float32 table. Each row counts once."""
    totals, starts, moves = paths
    for j in range(scores.shape[1]):
        totals[0, j], starts[0, j] = scores[0, j], j
    for i in range(1, len(scores)):
        earlier = max(i - 2, 0)
        penalty, slow_penalty = np.float32(step_penalty), np.float32(step_penalty if i > 1 else -FORBIDDEN)
        totals[i, 1], starts[i, 1] = totals[i - 1, 0] + scores[i, 1], starts[i - 1, 0]
        for a in range(np.uint64(scores.shape[1] - 2)):
            b, c = a + np.uint64(1), a + np.uint64(2)
            score = scores[i, c]
            best, start, move = totals[i - 1, b] + score, starts[i - 1, b], np.int8(0)
            fast = totals[i - 1, a] + np.float32(0.5) * (score + scores[i, b]) - penalty
            slow = totals[earlier, b] + scores[i - 1, c] + score - slow_penalty
            fast_start, slow_start = starts[i - 1, a], starts[earlier, b]
            best, start, move = (fast, fast_start, np.int8(1)) if fast > best else (best, start, move)
            best, start, move = (slow, slow_start, np.int8(2)) if slow > best else (best, start, move)
            totals[i, c], starts[i, c], moves[i, c] = best, start, move


@exact_kernel
def trace_path(moves: Ints, end: int, positions: Floats) -> None:
    """Fill `positions` with where each row lies on the path that ends in column `end` of the last of them."""
    i, j = len(positions) - 1, end
    while i >= 0:
        positions[i], move = j + 0.5, moves[i, j]
        if move == 2:
            positions[i], positions[i - 1] = j + 0.75, j + 0.25
        i, j = i - 1 - (move == 2), max(j - 1 - (move == 1), 0)


@exact_kernel
def find_best_ends(paths: Paths, row: int, min_total: float, spans: Ints, totals: Floats, count: int) -> int:
    """Append to the first `count` spans the best paths to `row` that exceed `min_total` and are disjoint.

    A quarter of a path may overlap. Returns the new count, which the length of `totals` limits.
    """
    line, starts = paths.totals[row], paths.starts[row]
    ends, pending_count = np.empty(len(line), np.int32), 0
    for j in range(len(line)):
        if line[j] > min_total and line[j] >= max(line[max(j - 1, 0)], line[min(j + 1, len(line) - 1)]):
            ends[pending_count], pending_count = j, pending_count + 1
    known = 0
    while count < len(totals):
        best, kept = -1, 0
        for j in ends[:pending_count]:
            free = True
            for k in range(known, count):
                free &= 4 * (min(j + 1, spans[k, 1]) - max(starts[j], spans[k, 0])) <= j + 1 - starts[j]
            if free:
                ends[kept], kept = j, kept + 1
                best = j if best < 0 or line[j] > line[best] else best
        if best < 0:
            break
        spans[count, 0], spans[count, 1], totals[count] = starts[best], best + 1, line[best]
        known, count, pending_count = count, count + 1, kept
    return count


@exact_kernel
def warp_maps(view: SignalView, maps: Floats, template: Floats) -> None:
    """Replace each map by the best path of `template` through the samples around it.

    This initializes occurrences that are too warped for Gauss-Newton steps to converge.
    """
    bins = min(_BINS, template.shape[1])
    margin, segments, channels = bins // 3, maps.shape[1] - 1, len(template)
    wide = bins + 2 * margin
    target, shape, span = np.empty((channels, bins)), np.empty((channels, wide)), np.empty(2)
    scores, paths, positions = np.empty((bins, wide), np.float32), allocate_paths(bins, wide), np.empty(bins)
    coarsen_template(template, template.shape[1], bins, target)
    for c in range(channels):
        whiten_row(target, c, bins, 0, bins, 1e-12)
    for knots in maps:
        low, high = find_run(view.runs, knots)
        width = (knots[-1] - knots[0]) / bins
        span[0], span[1] = knots[0] - margin * width, knots[-1] + margin * width
        resample_map(view.sums, view.channels, span, low, high, wide, shape)
        for c in range(channels):
            whiten_row(shape, c, wide, margin, margin + bins, view.noise_floors[c])
            for i in range(bins):
                value, weight = target[c, i], 1 / channels
                for j in range(wide):
                    scores[i, j] = (scores[i, j] if c else 0) - (value - shape[c, j]) ** 2 * weight
        fill_paths(scores, _STEP_PENALTY, paths)
        end = wide - 1
        for j in range(wide):
            if paths.totals[bins - 1, j] > paths.totals[bins - 1, end]:
                end = j
        trace_path(paths.moves, end, positions)
        for s in range(segments + 1):
            position = s * bins / segments - 0.5
            i = min(max(int(position), 0), bins - 2)
            knots[s] = span[0] + width * (positions[i] + (position - i) * (positions[i + 1] - positions[i]))
