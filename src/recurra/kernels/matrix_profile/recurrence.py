"""The covariance recurrence along a diagonal of the Euclidean distance matrix, for the CPU and the GPU."""

from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats
from recurra.kernels.matrix_profile.windows import Windows
from recurra.runtime.jit import kernel

_RESTART_RATIO = 1e4
"""The float64 recurrence restarts when the norms have fallen below their peak by this factor."""
_ENERGY_MARGIN = 1e-6
"""The fraction by which the screen's energies are lowered, for each channel, to cover its rounding."""
_LEVEL_MARGIN = 1e-4
"""The same for differences of level."""


class Terms(NamedTuple):
    """What each window adds to the squared distance of a pair (i, j), summed over channels:

    energies[i] + energies[j] - covariance * weights[i] * weights[j] + (levels[i] - levels[j]) ** 2

    The covariance is that of (i - 1, j - 1) plus changes[i] * sums[j] + changes[j] * sums[i].
    """

    changes: Floats
    sums: Floats
    weights: Floats
    levels: Floats
    """These four are (channels, windows); `levels` has no rows when windows are z-normalised."""
    energies: Floats
    """(windows,) NaN for an unusable window, so that no comparison with it holds."""


class Side(NamedTuple):
    """The windows along one side of the distance matrix."""

    windows: Windows
    double: Terms
    single: Terms
    """The same in float32, rescaled, and rounded so that distances come out low."""
    max_norms: Floats
    """(channels, windows) the largest norm from the previous window to the end of a batch, as `single`."""
    scales: Floats
    """(channels,) the factor from a covariance to that of `single`."""
    unit: float
    """The factor from a squared distance to that of `single`."""


def get_batch_row_count(length: int) -> int:
    """Return the rows screened between two confirmations, each of which begins with a dot product."""
    return 4 * min(max(8, length // 16), 128)


def prepare_side(windows: Windows, reference: Windows, normalize: bool) -> Side:
    """Prepare windows for the search. `reference` sets the origin and scale, which both sides share."""
    values, offsets, norms, usable, length = windows
    count, root = len(usable), np.sqrt(length)
    changes, sums = np.zeros((2, *norms.shape))
    changes[:, 1:] = (values[:, length:] - values[:, : count - 1]) / 2
    sums[:, 1:] = values[:, length:] - values[:, 1:count] + offsets[:, 1:] + offsets[:, :-1]
    sample = np.s_[:, :: 1 + len(reference.usable) // 256]
    typical_norms = np.array(
        [[_compute_median(row[row > 0]) if row.any() else 1.0] for row in reference.norms[sample]]
    )
    if normalize:
        weights, levels = np.sqrt(2) * root / np.where(norms > 0, norms, np.inf), np.empty((0, count))
        energies, unit = float(length) * (norms > 0).sum(0), 1.0
    else:
        origin = np.array([[_compute_median(row)] for row in reference.values[sample]])
        weights, levels = np.sqrt(2) * (norms > 0), root * (values[:, :count] - origin - offsets)
        energies, unit = (norms**2).sum(0), float(typical_norms.max())
    energies[~usable] = np.nan
    # Rounding shifts a level by d, and (gap - d)^2 >= (1 - s) gap^2 - d^2 / s for any fraction s.
    low = energies * (1 - _ENERGY_MARGIN * len(values)) - (levels**2).sum(0) * 2e-14 / _LEVEL_MARGIN
    max_norms = np.maximum(_compute_max_norms(norms, get_batch_row_count(length)) / typical_norms, 1e-15)
    with np.errstate(over="ignore"):  # A bound that overflows sends its diagonal to float64.
        single = Terms(
            changes=(changes / typical_norms).astype(np.float32),
            sums=(sums / typical_norms).astype(np.float32),
            weights=(weights * (typical_norms / unit)).astype(np.float32),
            levels=np.clip(levels * ((1 - _LEVEL_MARGIN) / unit), -1e18, 1e18).astype(np.float32),
            energies=np.minimum(low / unit**2 - 1e-30, 1e37).astype(np.float32),
        )
        max_norms = max_norms.astype(np.float32)
    double = Terms(changes, sums, weights, levels, energies)
    return Side(windows, double, single, max_norms, typical_norms[:, 0] ** -2, unit**-2)


def _compute_median(values: Floats) -> float:
    """A median, at a tenth of `np.median`'s fixed cost."""
    return np.sort(values)[len(values) // 2]


def _compute_max_norms(norms: Floats, rows: int) -> Floats:
    """The largest norm among windows i - 1 to i + rows - 1, for each i, by doubling the span."""
    max_norms, span = np.concatenate([norms[:, :1], norms], axis=1), 1
    while span <= rows:
        step = min(span, rows + 1 - span)
        max_norms[:, :-step] = np.maximum(max_norms[:, :-step], max_norms[:, step:])
        span += step
    return max_norms[:, :-1]


@kernel
def advance_covariance(
    state: tuple[float, float, float], a: tuple[float, float, float], b: tuple[float, float, float]
) -> tuple[tuple[float, float, float], bool]:
    """Step along a diagonal. Returns the new `state`, and whether its covariance must be recomputed.

    `state` is the covariance and both sides' peak norms since the last restart; infinite peaks force one.
    `a` and `b` are the change, the sum and the norm of the next pair's windows.
    """
    covariance, a_peak, b_peak = state
    (a_change, a_sum, a_norm), (b_change, b_sum, b_norm) = a, b
    a_peak, b_peak = a_norm if a_norm > a_peak else a_peak, b_norm if b_norm > b_peak else b_peak
    if a_norm * b_norm * _RESTART_RATIO > a_peak * b_peak:
        return (covariance + (a_change * b_sum + a_sum * b_change), a_peak, b_peak), False
    return (0.0, a_norm, b_norm), a_norm * b_norm > 0


@kernel
def compute_covariance(
    x: Floats, x_offsets: Floats, i: Any, y: Floats, y_offsets: Floats, j: Any, c: int, length: int
) -> float:
    """Return the centred dot product of two windows in channel `c`; `i` and `j` are unsigned."""
    products = 0.0
    for k in range(np.uint64(length)):
        products += (x[c, i + k] - x[c, i]) * (y[c, j + k] - y[c, j])
    return products - length * x_offsets[c, i] * y_offsets[c, j]
