"""Z-normalisation of sequences, and standardisation of a series by its active (non-idle) samples."""

import numpy as np

from recurra.arrays import FLAT_TOLERANCE, Floats, Mask
from recurra.kernels.matrix_profile.windows import describe_windows
from recurra.runtime.jit import exact_kernel

_IDLE_RATIO = 0.04
"""A window is idle if its standard deviation is below this fraction of a typical active window's."""


def standardize_active(values: Floats, valid: Mask, length: int) -> tuple[Floats, Mask]:
    """Scale each channel of `values` (n, channels) to mean 0 and deviation 1 over the active samples.

    Also returns the mask of those: the valid samples whose centred window of `length` is not idle.
    Neither a long idle interval nor a few spikes change the scale.
    """
    clipped = clip_spikes(values, valid, length // 2)
    overall_deviation = _compute_deviation(clipped[valid], 1.0)
    is_active = valid & _mark_active(clipped / overall_deviation, valid, min(length, len(values)))
    active = clipped[is_active if is_active.any() else valid]
    return (values - active.mean(0)) / _compute_deviation(active, overall_deviation), is_active


def clip_spikes(values: Floats, valid: Mask, count: int) -> Floats:
    """Clip the `count` highest and lowest samples of each channel, or 1% if that is fewer."""
    valid_values = values[valid]
    count = min(count, len(valid_values) // 100)
    low, high = np.partition(valid_values, [count, len(valid_values) - 1 - count], axis=0)[
        [count, -1 - count]
    ]
    return np.where(low < high, np.clip(values, low, high), values)


def _compute_deviation(values: Floats, default: Floats | float) -> Floats:
    deviation = (values - values[0]).std(0)
    return np.where(deviation > 0, deviation, default)


def _mark_active(values: Floats, valid: Mask, length: int) -> Mask:
    """The typical window is the energy-weighted median, on which idle windows have no influence."""
    windows = describe_windows(values, valid, length)
    energies = (windows.norms**2).sum(0)
    sorted_energies = np.sort(energies[windows.usable])
    if not len(sorted_energies):
        return np.zeros(len(values), bool)
    cumulative_energies = np.cumsum(sorted_energies)
    is_active = (
        energies
        > _IDLE_RATIO**2 * sorted_energies[np.searchsorted(cumulative_energies, cumulative_energies[-1] / 2)]
    )
    return np.pad(is_active, (length // 2, (length - 1) // 2), "edge")


@exact_kernel
def normalize_in_place(x: Floats, scale: Floats) -> None:
    """Z-normalise each column of (points, columns) in place. A flat one and its `scale` become 0."""
    points, columns = x.shape
    mean = np.zeros(columns)
    for i in range(points):
        values = x[i]
        for c in range(columns):
            mean[c] += values[c]
    for c in range(columns):
        mean[c], scale[c] = mean[c] / points, 0.0
    for i in range(points):
        values = x[i]
        for c in range(columns):
            values[c] -= mean[c]
            scale[c] += values[c] ** 2
    for c in range(columns):
        deviation = np.sqrt(scale[c] / points)
        scale[c] = 0.0 if deviation <= FLAT_TOLERANCE * abs(mean[c]) else 1 / deviation
    for i in range(points):
        values = x[i]
        for c in range(columns):
            values[c] *= scale[c]


def normalize_columns(values: Floats) -> Floats:
    """Return a z-normalised copy of `values` (points, columns); a constant column becomes 0."""
    values = np.array(values, float, order="C")
    normalize_in_place(values, np.empty(values.shape[1]))
    return values
