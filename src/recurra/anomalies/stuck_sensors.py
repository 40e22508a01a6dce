"""Find cycles that only the responses show, because the sensor of the load is stuck."""

import numpy as np

from recurra.arrays import Floats, Ints, Mask, mark_covered, rank_within_groups
from recurra.data.series import Series
from recurra.kernels.intervals import find_true_runs
from recurra.outliers.profiles import POINT_COUNT
from recurra.outliers.variants import get_pattern_columns
from recurra.results.patterns import Pattern

_MAX_IDLE_AMPLITUDE = 0.2
_MIN_CORRELATION = 0.8
_AMPLITUDE_RATIOS = (0.5, 2.0)
_BAND_WIDTH = 4.0
"""That of the central 95%, in standard deviations."""


def find_idle_windows(series: Series, covered: Ints, pattern: Pattern) -> Floats:
    """Return (k, 2) disjoint windows of the length of `pattern` in which its channels are nearly flat.

    They lie in the valid samples outside the `covered` intervals.
    """
    runs, length = find_true_runs(series.valid & ~mark_covered(covered, len(series))), len(pattern.template)
    counts = np.diff(runs)[:, 0] // length
    starts = runs[:, 0].repeat(counts) + length * rank_within_groups(counts)
    columns = get_pattern_columns(pattern)
    values = series.values[starts[:, None, None] + np.arange(length)[:, None], columns]
    is_idle = (values.std(1) <= _MAX_IDLE_AMPLITUDE * pattern.template[:, columns].std(0)).all(1)
    return starts[is_idle, None] + np.array([0.0, length])


def find_cyclic_channels(band: Floats) -> Mask:
    """Return which channels of a healthy `band` vary more within a cycle than between cycles."""
    return _remove_line(band[1]).std(1) > np.median(band[2] - band[0], axis=1) / _BAND_WIDTH


def find_cycles(curves: Floats, typical: Floats) -> tuple[Mask, Floats]:
    """Return which windows show a cycle in some channel, and its shift as a fraction of the window.

    `curves` is (count, channel_count, POINT_COUNT), and the healthy `typical` (channel_count, POINT_COUNT).
    A line is removed from both, so that a machine that cools down at rest does not count.
    """
    shifts = np.arange(POINT_COUNT) - POINT_COUNT // 2
    rotations = _remove_line(np.stack([np.roll(typical, shift, axis=1) for shift in shifts], axis=1))
    curves = _remove_line(curves)
    norms = np.linalg.norm(rotations, axis=2)
    ratios = np.linalg.norm(curves, axis=2)[..., None] / norms
    is_comparable = (_AMPLITUDE_RATIOS[0] < ratios) & (ratios < _AMPLITUDE_RATIOS[1])
    products = np.einsum("kcp,csp->kcs", curves, rotations, optimize=True) / norms**2
    correlations = np.where(is_comparable, products / ratios.clip(_AMPLITUDE_RATIOS[0]), 0.0).max(1)
    return correlations.max(1) >= _MIN_CORRELATION, shifts[correlations.argmax(1)] / POINT_COUNT


def _remove_line(curves: Floats) -> Floats:
    line = np.linspace(-1, 1, POINT_COUNT)
    return curves - curves.mean(-1, keepdims=True) - (curves @ line)[..., None] * line / (line @ line)
