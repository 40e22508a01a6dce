"""The slopes that DDTW and SIDTW compare. Each column of a (points, columns) array is one sequence."""

import numpy as np

from recurra.arrays import Floats
from recurra.runtime.jit import exact_kernel


@exact_kernel
def compute_difference_slopes(x: Floats, out: Floats) -> None:
    """Keogh and Pazzani's derivative; each end takes its neighbour's value. Needs 3 points."""
    points, columns = x.shape
    for i in range(points):
        center = min(max(i, 1), points - 2)
        for c in range(columns):
            out[i, c] = ((x[center, c] - x[center - 1, c]) + (x[center + 1, c] - x[center - 1, c]) / 2) / 2


@exact_kernel
def compute_spline_slopes(x: Floats, out: Floats) -> None:
    """The slopes of the not-a-knot cubic spline through the points, by the Thomas algorithm. Needs 4."""
    last, columns = len(x) - 1, x.shape[1]
    upper = np.empty(last)
    upper[0] = 2.0
    for c in range(columns):
        out[0, c] = (4 * (x[1, c] - x[0, c]) + (x[2, c] - x[0, c])) / 2
    for i in range(1, last):
        upper[i] = factor = 1 / (4 - upper[i - 1])
        before, after, solved, slope = x[i - 1], x[i + 1], out[i - 1], out[i]
        for c in range(columns):
            slope[c] = (3 * (after[c] - before[c]) - solved[c]) * factor
    factor = 1 / (1 - 2 * upper[last - 1])
    for c in range(columns):
        right_hand_side = (4 * (x[last, c] - x[last - 1, c]) + (x[last, c] - x[last - 2, c])) / 2
        out[last, c] = (right_hand_side - 2 * out[last - 1, c]) * factor
    for i in range(last - 1, -1, -1):
        factor, solved, slope = upper[i], out[i + 1], out[i]
        for c in range(columns):
            slope[c] -= factor * solved[c]
