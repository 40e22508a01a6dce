"""Priors on the level, amplitude and length of a shape's occurrences."""

import numpy as np

from recurra.arrays import Floats
from recurra.methods.elastic.fitting import Fits
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.runtime.jit import exact_kernel

LEVEL, AMPLITUDE, LENGTH = range(3)
"""The attributes of an occurrence in each channel. Amplitude and length are logarithms."""
_DEFAULT_SPREADS = (np.inf, PARAMETERS.amplitude_spread, PARAMETERS.length_spread)
_LEVEL_TOLERANCE = PARAMETERS.level_tolerance


@exact_kernel
def compute_median(values: Floats) -> float:
    """Return the median of up to 65 evenly spaced values."""
    ordered = values[:: 1 + len(values) // 66].copy()
    for i in range(1, len(ordered)):
        value, j = ordered[i], i
        while j and ordered[j - 1] > value:
            ordered[j] = ordered[j - 1]
            j -= 1
        ordered[j] = value
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


@exact_kernel
def fit_attribute_priors(lengths: Floats, levels: Floats, amplitudes: Floats, precisions: Floats) -> Floats:
    """Return (channels, 3, 2): the center and spread of each attribute; infinite under three occurrences."""
    count, channels = levels.shape
    priors, values = np.empty((channels, 3, 2)), np.empty(count)
    for c in range(channels):
        for i in range(count):
            values[i] = precisions[i, c]
        amplitude_error = np.exp(-compute_median(values))
        for attribute in (AMPLITUDE, LENGTH, LEVEL):
            for i in range(count):
                values[i] = (
                    levels[i, c]
                    if attribute == LEVEL
                    else np.log(lengths[i] if attribute == LENGTH else amplitudes[i, c])
                )
            center = compute_median(values)
            for i in range(count):
                values[i] = abs(values[i] - center)
            if attribute == LEVEL:
                min_spread = _LEVEL_TOLERANCE * np.exp(priors[c, AMPLITUDE, 0])
            else:
                min_spread = np.hypot(
                    _DEFAULT_SPREADS[attribute] / count,
                    amplitude_error / 8 if attribute == LENGTH else amplitude_error,
                )
            priors[c, attribute, 0] = center
            priors[c, attribute, 1] = (
                np.hypot(1.5 * compute_median(values), min_spread) if count > 2 else np.inf
            )
    return priors


@exact_kernel
def compute_occurrence_scores(
    maps: Floats, fits: Fits, priors: Floats, weights: Floats, normalize: bool
) -> Floats:
    """Return each map's nats: the gain of its shape, less its knots, plus the log ratio of its attributes.

    The ratio is between the fitted `priors` and the default spreads.
    """
    gains, channels = np.empty(len(maps)), len(priors)
    for i in range(len(maps)):
        gain, select_disjoint, size = -fits.costs[i], 0.0, 0.0
        for c in range(channels):
            shift, amplitude = fits.levels[i, c] - priors[c, LEVEL, 0], np.exp(priors[c, AMPLITUDE, 0])
            select_disjoint, size = (
                select_disjoint + shift**2 + (fits.amplitudes[i, c] - amplitude) ** 2,
                size + amplitude**2,
            )
            gain += (
                fits.gains[i, c] - min(2 * np.log1p((shift / priors[c, LEVEL, 1]) ** 2 / 6), 6.0) / channels
            )
            for attribute in (AMPLITUDE, LENGTH):
                center, spread = priors[c, attribute, 0], priors[c, attribute, 1]
                if spread < _DEFAULT_SPREADS[attribute]:
                    value = np.log(maps[i, -1] - maps[i, 0] if attribute == LENGTH else fits.amplitudes[i, c])
                    saved = (
                        np.log(_DEFAULT_SPREADS[attribute] / spread)
                        + 0.5
                        - 2 * np.log1p(((value - center) / spread) ** 2 / 3)
                    )
                    gain += max(saved, -3.0) * (1 / channels if attribute == LENGTH else weights[c])
        gains[i] = gain if normalize or select_disjoint < _LEVEL_TOLERANCE**2 * size else -np.inf
    return gains
