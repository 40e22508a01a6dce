"""The signal at geometrically spaced resolutions, on which a uniform stretch is a shift between levels."""

import math
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.warping import WHITENING, coarsen_template
from recurra.runtime.jit import exact_kernel, inner_kernel

BINS = 16
"""The bins of a window; one starts at every bin. Their 15 signs fill the 16-bit hash in `neighbors`."""
PER_OCTAVE = PARAMETERS.levels_per_octave
_BLOCK = 2048


def _build_basis() -> Floats:
    """Return the filters from a window's steps to the cosine coefficients of its whitened values."""
    values = np.tril(np.ones((BINS, BINS - 1)), -1)
    whitened = values - WHITENING * np.vstack([values[:1], values[:-1]])
    whitened[0] = whitened[1]
    cosines = np.cos(np.pi * np.outer(np.arange(1, BINS), np.arange(BINS) + 0.5) / BINS)
    return (np.sqrt(2 / BINS) * cosines @ whitened).astype(np.float32)


BASIS = _build_basis()


class ScaleLevel(NamedTuple):
    """All windows of one length."""

    width: float
    """Samples per bin."""
    steps: Floats
    """(channels, bins - 1) float32 steps between bin means, which unlike levels keep their digits."""
    scales: Floats
    """(channels, windows) one over the norm of each window; 0 if it is idle or crosses a gap."""


class ScalePyramid:
    """Levels by index, built on first use. Level 0 has the signal's minimum bin width."""

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        self._levels: dict[int, ScaleLevel] = {}

    def get_level_index(self, length: float) -> int:
        """Return the level whose windows are closest to `length` samples."""
        return round(PER_OCTAVE * np.log2(length / BINS / self.signal.get_min_bin_width()))

    def __getitem__(self, index: int) -> ScaleLevel:
        if index not in self._levels:
            signal = self.signal
            width = signal.get_min_bin_width() * 2 ** (index / PER_OCTAVE)
            bins = int(len(signal) / width)
            steps = np.empty((len(signal.sums), max(bins - 1, 0)), np.float32)
            scales = np.zeros((len(signal.sums), max(bins - BINS + 1, 0)), np.float32)
            if scales.size:
                _fill_level(signal.sums, signal.runs, width, signal.get_noise_floors(width), steps, scales)
            self._levels[index] = ScaleLevel(width, steps, scales)
        return self._levels[index]

    def scan_template(self, template: Floats, channels: Ints, length: float) -> Floats:
        """Return (k, 2) windows of about `length` samples that correlate with `template`, best first."""
        filters, cell, middle = _compute_filters(template, BASIS), length / 3, self.get_level_index(length)
        best = np.zeros((int(len(self.signal) / cell) + 3, 3))
        # The threshold rises with the number of windows, as the best chance correlation does.
        min_correlation = PARAMETERS.min_scan_correlation + 0.03 * math.log(max(len(best) / 300, 1)) / len(
            channels
        )
        radius, flags = PARAMETERS.search_radius_levels, np.zeros(_BLOCK, np.uint8)
        for index in range(middle - radius, middle + radius + 1):
            # The slight preference for the template's own length settles ties.
            penalty = 0.01 * abs(index - middle)
            _scan_level(
                self[index],
                channels,
                filters,
                cell,
                penalty,
                min_correlation,
                flags,
                flags.view(np.uint64),
                best,
            )
        best = best[: _compact_peaks(best, cell)]
        return best[np.argsort(-best[:, 0]), 1:]


@exact_kernel
def _compute_filters(template: Floats, basis: Floats) -> Floats:
    """Return the taps that give a window's correlation with `template`, as a mean over channels."""
    shape, filters = np.empty((len(template), BINS)), np.zeros((len(template), BINS - 1), np.float32)
    coarsen_template(template, template.shape[1], shape.shape[1], shape)
    for c in range(len(shape)):
        energy = 1e-12
        for k in range(BINS - 1):
            coefficient = 0.0
            for j in range(BINS - 1):
                coefficient += basis[k, j] * (shape[c, j + 1] - shape[c, j])
            energy += coefficient**2
            for j in range(BINS - 1):
                filters[c, j] += coefficient * basis[k, j]
        for j in range(BINS - 1):
            filters[c, j] /= np.sqrt(energy) * len(shape)
    return filters


@exact_kernel
def _compact_peaks(best: Floats, cell: float) -> int:
    """Move the local maxima of `best` to its first rows, and return their count."""
    count, previous, previous_center = 0, 0.0, 0.0
    for k in range(len(best) - 1):
        correlation, center = best[k, 0], best[k, 1] + best[k, 2]
        is_dominated = best[k + 1, 0] > correlation and best[k + 1, 1] + best[k + 1, 2] - center < 1.5 * cell
        if (
            correlation > 0
            and not is_dominated
            and not (previous > correlation and center - previous_center < 1.5 * cell)
        ):
            for j in range(3):
                best[count, j] = best[k, j]
            count += 1
        previous, previous_center = correlation, center
    return count


@inner_kernel
def _fill_scales(steps: Floats, idle_energy: np.float32, scales: Floats) -> None:
    """Fill `scales` with one over the norm of each centered, whitened window; 0 below `idle_energy`."""
    for i in range(len(scales)):
        # The first whitened value counts twice, as in `_build_basis`.
        level = total = steps[i]
        total, energy = total + total, np.float32(2) * total * total
        for j in range(1, BINS - 1):
            value = steps[i + j] + np.float32(1 - WHITENING) * level
            level, total, energy = level + steps[i + j], total + value, energy + value * value
        energy -= total * total * np.float32(1 / BINS)
        scales[i] = np.float32(energy > idle_energy) / np.sqrt(energy + idle_energy)


@exact_kernel
def _fill_level(
    sums: Floats, runs: Ints, width: float, noise_floors: Floats, steps: Floats, scales: Floats
) -> None:
    for c in range(len(sums)):
        previous, mean, row, rate = 0.0, 0.0, sums[c], 1 / width
        for j in range(steps.shape[1] + 1):
            edge = (j + 1) * width
            i = min(int(edge), len(row) - 2)
            total = row[np.uint64(i)] + (edge - i) * (row[np.uint64(i + 1)] - row[np.uint64(i)])
            if j:
                steps[c, np.uint64(j - 1)] = (total - previous) * rate - mean
            previous, mean = total, (total - previous) * rate
        for r in range(len(runs)):
            # A window may jut out by a bin, or a pattern that fills its recording would have none.
            first, last = int(runs[r, 0] / width), int(runs[r, 1] / width) - BINS + 2
            _fill_scales(
                steps[c, first:], np.float32(BINS * noise_floors[c]), scales[c, first : max(last, 0)]
            )


@exact_kernel
def add_correlations(steps: Floats, taps: Floats, scales: Floats, totals: Floats) -> None:
    """Add to `totals` the sliding dot product of `steps` and `BINS - 1` taps, times `scales`."""
    for i in range(len(totals)):
        product = steps[i] * taps[0]
        for j in range(1, BINS - 1):
            product += steps[i + j] * taps[j]
        totals[i] += product * scales[i]


@inner_kernel
def _count_trailing_bytes(word: Any) -> int:
    """Return the index of the lowest nonzero byte of a uint64 whose bytes are 0 or 1."""
    lowest = word ^ (word & (word - np.uint64(1)))
    return int((lowest * np.uint64(0x0001020304050607)) >> np.uint64(56))


@exact_kernel
def _scan_level(
    level: ScaleLevel,
    channels: Ints,
    filters: Floats,
    cell: float,
    penalty: float,
    min_correlation: float,
    flags: Ints,
    flag_words: Ints,
    best: Floats,
) -> None:
    """Keep in `best`, for each cell, the (correlation, start, stop) of the best window centered in it.

    `flags` and `flag_words` are one buffer as uint8 and as uint64, which tests eight windows at once.
    """
    width, steps, scales = level
    totals, threshold = np.empty(_BLOCK, np.float32), np.float32(min_correlation)
    for start in range(0, scales.shape[1], _BLOCK):
        size = min(_BLOCK, scales.shape[1] - start)
        for i in range(_BLOCK):
            totals[i] = -penalty
        for c in range(len(channels)):
            add_correlations(
                steps[channels[c], start:], filters[c], scales[channels[c], start:], totals[:size]
            )
        for i in range(_BLOCK):
            flags[i] = totals[i] > threshold
        for word in range((size + 7) // 8):
            bits = flag_words[word]
            while bits:
                hit = 8 * word + np.int64(_count_trailing_bytes(bits))
                bits &= bits - np.uint64(1)
                k = np.uint64((start + hit + BINS // 2) * (width / cell))
                if totals[hit] > best[k, 0]:
                    best[k, 0], best[k, 1] = totals[hit], (start + hit) * width
                    best[k, 2] = (start + hit + BINS) * width
