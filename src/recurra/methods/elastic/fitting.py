"""The kernel that aligns occurrences with a template, coarse to fine, and computes their gains."""

from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.code_length import GAINS, compute_code_length_gain
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.warping import (
    align_knots,
    coarsen_template,
    resample_map,
    standardize_row,
    whiten_row,
)
from recurra.runtime.jit import exact_kernel, inner_kernel

_OVERFIT_COST = 0.5
"""The expected gain, in nats, of fitting one parameter to noise."""
_PENALTY_PER_BIN = PARAMETERS.penalty_per_bin


class SignalView(NamedTuple):
    """The arrays of a signal that kernels need, for some channels at one resolution."""

    sums: Floats
    runs: Ints
    explained: Floats
    """(channels, n) nats a sample that earlier candidates save."""
    channels: Ints
    hold_lengths: Floats
    noise_floors: Floats
    predictors: Floats
    weights: Floats
    """For each of `channels`, the share of its evidence that the others do not repeat."""


class Fits(NamedTuple):
    """A row for each occurrence."""

    gains: Floats
    """(k, channels) nats saved, less the penalty per bin and the cost of the amplitude."""
    costs: Floats
    """(k,) nats spent on the knots; infinite if the alignment was given up."""
    correlations: Floats
    """(k,) the correlation of the whitened shapes, as a mean over channels."""
    profiles: Floats
    """(k, bins) nats saved in each bin, less the penalty per bin, over all channels."""
    levels: Floats
    amplitudes: Floats
    precisions: Floats
    """(k, channels) the cost of the amplitude: the logarithm of its precision."""


def allocate_fits(count: int, channels: int, bins: int) -> Fits:
    """Return empty results for `count` occurrences."""
    gains, levels, amplitudes, precisions = np.zeros((4, count, channels))
    return Fits(
        gains,
        np.full(count, np.inf),
        np.zeros(count),
        np.zeros((count, bins)),
        levels,
        amplitudes + 1,
        precisions,
    )


@inner_kernel
def find_run(runs: Ints, knots: Floats) -> tuple[int, int]:
    """Return the run of valid samples that holds the center of a map."""
    middle, a, b = (knots[0] + knots[-1]) / 2, 0, len(runs)
    while b - a > 1:
        if runs[(a + b) // 2, 0] <= middle:
            a = (a + b) // 2
        else:
            b = (a + b) // 2
    return runs[a, 0], runs[a, 1]


@inner_kernel
def _sum_bin_gains(
    view: SignalView, c: int, knots: Floats, low: int, high: int, gains: Floats, profile: Floats
) -> float:
    """Add to `profile` the `gains` of channel `c`, less penalties and earlier gains; return the sum."""
    rate, explained = (len(knots) - 1) / len(gains), view.explained[view.channels[c]]
    total, start, penalty = 0.0, 0, _PENALTY_PER_BIN * view.weights[c]
    for s in range(len(knots) - 1):
        size, stop = knots[s + 1] - knots[s], int((s + 1) / rate + 0.5)
        # Bins finer than the samples share their evidence.
        weight = view.weights[c] * min(1.0, size * rate / view.hold_lengths[c])
        for t in range(np.uint64(start), np.uint64(stop)):
            position, saved = int(knots[s] + ((np.int64(t) + 0.5) * rate - s) * size), -penalty
            if low <= position < high:
                saved += gains[t] * weight - explained[np.uint64(position)] * (size * rate)
            profile[t] += saved
            total += saved
        start = stop
    return total


@exact_kernel
def fit_occurrences(
    view: SignalView,
    maps: Floats,
    partners: Floats,
    total: Floats,
    coarsest: int,
    first: int,
    last: int,
    min_correlation: float,
    sweeps: int,
    fits: Fits,
) -> None:
    """Align each row of `maps`, in place, with its template, and fill `fits`.

    The template is one of three things:
    - the same row of `partners`, which are time maps, if there are any;
    - `total`, of shape (channels, bins), if `sweeps` is 0;
    - the mean of the other rows, after that many sweeps over them; `total` then receives the sum of all.

    Alignment starts at about `coarsest` bins, and stops if the correlation is below `min_correlation`.
    """
    sums, channels, noise_floors = view.sums, view.channels, view.noise_floors
    count, (width, bins) = len(maps), total.shape
    halvings = int(np.log2(max(bins / coarsest, 1.0)) + 0.5)
    shape, template = np.empty((width, bins)), np.empty((width, bins))
    scratch, system = np.empty((5, bins)), np.empty((3, maps.shape[1]))
    contributions, lengths = np.zeros((count if sweeps else 0, width, bins)), np.zeros(3 * bins, np.float32)
    # The whitened template at each resolution, and the finest resolution that has been computed.
    targets, finest = np.zeros((halvings + 1, width, bins)), halvings + 1
    # With sweeps, the first pass only sums the rows, and the last only scores them.
    passes = sweeps + 2 if sweeps else 1
    for sweep in range(passes):
        for i in range(count):
            knots = maps[i]
            low, high = find_run(view.runs, knots)
            if len(partners) or sweep or not i:
                finest = halvings + 1
                if len(partners):
                    start, stop = find_run(view.runs, partners[i])
                    resample_map(sums, channels, partners[i], start, stop, bins, template)
                for c in range(width):
                    for t in range(0 if len(partners) else bins):
                        template[c, t] = total[c, t] - contributions[i, c, t] if sweeps else total[c, t]
                    standardize_row(
                        template, c, bins, first, last, noise_floors[c] if len(partners) else 1e-6
                    )
            if not sweeps or 0 < sweep < passes - 1:
                for level in range(halvings if sweep < 2 else min(halvings, 1), -1, -1):
                    coarse, target = bins >> level, targets[level]
                    a, b = first * coarse // bins, (last * coarse + bins - 1) // bins
                    if level < finest:
                        finest = level
                        coarsen_template(template, bins, coarse, target)
                        for c in range(width):
                            whiten_row(target, c, coarse, a, b, 1e-12)
                    max_correlation, fits.correlations[i], fits.costs[i] = align_knots(
                        sums, channels, noise_floors, knots, low, high, target, coarse, a, b, shape, system
                    )
                    if max_correlation < min_correlation:
                        fits.costs[i] = np.inf
                        break
                if fits.costs[i] == np.inf:
                    continue
            resample_map(sums, channels, knots, low, high, bins, shape)
            for c in range(width):
                fits.levels[i, c], deviation = standardize_row(shape, c, bins, first, last, noise_floors[c])
                fits.amplitudes[i, c] = deviation
                if sweep < passes - 1:
                    for t in range(bins):
                        total[c, t] += shape[c, t] - contributions[i, c, t]
                        contributions[i, c, t] = shape[c, t]
                    continue
                floor = noise_floors[c] / deviation**2
                amplitude_cost = compute_code_length_gain(
                    shape, template, c, bins, first, last, floor, view.predictors, scratch, lengths
                )
                fits.precisions[i, c] = amplitude_cost
                gain = _sum_bin_gains(view, c, knots, low, high, scratch[GAINS], fits.profiles[i])
                fits.gains[i, c] = gain - (amplitude_cost + _OVERFIT_COST) * view.weights[c]
