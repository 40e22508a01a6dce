"""Surrogate data: noise with a signal's smoothed spectrum, cross-spectrum and distribution of values."""

from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from recurra.arrays import Floats
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal


def create_surrogate_signal(signal: Signal, seed: int) -> Signal:
    """Return a surrogate of `signal`, with the same runs, hold lengths and noise floors."""
    width = int(signal.get_min_bin_width())
    values = generate_surrogate(_remove_spikes(np.diff(signal.sums[:, ::width]) / width), seed).repeat(
        width, axis=1
    )
    for row, quantum in zip(values, signal.quanta, strict=True):
        if quantum:
            row[:] = np.rint(row / quantum) * quantum
    sums = np.pad(values, ((0, 0), (0, len(signal) - values.shape[1])), "edge").cumsum(1)
    return replace(
        signal, sums=np.pad(sums, ((0, 0), (1, 0))), explained=np.zeros(sums.shape, np.float32), _views={}
    )


def _remove_spikes(values: Floats) -> Floats:
    """Replace single samples far outside their channel's range: their flat spectrum would dominate."""
    for row in values:
        low, high = np.quantile(row[:: 1 + len(row) // 20_000], [0.005, 0.995])
        is_outside = np.abs(row - (low + high) / 2) > 2 * (high - low)
        spikes = 1 + np.flatnonzero(is_outside[1:-1] & ~is_outside[:-2] & ~is_outside[2:])
        row[spikes] = (row[spikes - 1] + row[spikes + 1]) / 2
    return values


def generate_surrogate(values: Floats, seed: int = 0) -> Floats:
    """Return an iterated amplitude-adjusted Fourier transform (IAAFT) of (channel_count, length) `values`.

    The spectrum is smoothed first, or the surrogate of a periodic signal would be periodic too. All channels
    get the same random factor at each frequency, which keeps their cross-spectrum.
    """
    length = values.shape[1]
    size = fft.prev_fast_len(length, real=True)
    # A ramp between the end values is removed, or the jump from the last to the first would add a spectrum.
    spectra = fft.rfft(values[:, :size] - np.linspace(values[:, 0], values[:, size - 1], size).T)
    spectra[:, 0] = 0
    factors = np.random.default_rng(seed).normal(size=(spectra.shape[1], 2)) @ [1, 1j]
    power = np.abs(spectra) ** 2 + 1e-30
    smoothed_power = _smooth_power(power)
    relative_power = power / (smoothed_power + 1e-30)
    target_spectra = spectra * factors / np.sqrt(relative_power.mean(0))
    weights = target_spectra.conj() / (smoothed_power + 1e-30)
    rotations = np.ones(len(factors), complex)
    surrogate, quantiles = np.empty((len(values), size)), [_compute_quantiles(row) for row in values]
    for _ in range(PARAMETERS.surrogate_iterations):
        shaped = fft.irfft(target_spectra * rotations, size)
        for channel, row in enumerate(shaped):
            # A smooth map between quantiles, since reordering the values would roughen a smooth signal.
            knots, rows = np.unique(_compute_quantiles(row), return_index=True)
            targets = quantiles[channel][rows]
            surrogate[channel] = (
                PchipInterpolator(knots, targets)(row.clip(knots[0], knots[-1]))
                if len(knots) > 1
                else targets
            )
        # The one rotation at each frequency that brings all channels closest to the mapped values.
        rotations = np.exp(1j * np.angle((fft.rfft(surrogate) * weights).sum(0)))
    return np.pad(surrogate, ((0, 0), (0, length - size)), "reflect")


def _compute_quantiles(values: Floats) -> Floats:
    """Return the extremes of a sample of `values`, and its quantiles at evenly spaced normal scores."""
    return np.quantile(
        values[:: 1 + len(values) // 100_000],
        np.concatenate([[0.0], ndtr(np.linspace(-2.5, 2.5, 15)), [1.0]]),
    )


def _smooth_power(power: Floats) -> Floats:
    """Average each frequency with those within the relative bandwidth of it."""
    frequencies = np.arange(power.shape[1])
    radii = (PARAMETERS.surrogate_bandwidth * frequencies).astype(np.int64)
    starts, stops = frequencies - radii, np.minimum(frequencies + radii + 1, len(frequencies))
    # Summed from the highest frequency down, so that the weakest keep their precision.
    sums = np.pad(power[:, ::-1].cumsum(1)[:, ::-1], ((0, 0), (0, 1)))
    return (sums[:, starts] - sums[:, stops]).clip(0) / (stops - starts)
