"""Series with planted random-walk patterns."""

import numpy as np
from numpy.random import Generator

from recurra.arrays import Floats, Ints, group_indices
from recurra.datasets.noise import generate_white_noise
from recurra.datasets.parameters import (
    Range,
    Shape,
    check_integer_range,
    check_range,
    check_ratio,
    check_value_count,
    convert_snr,
    draw_factor,
    draw_integer,
)
from recurra.errors import InputError, check_int, check_number

Planted = tuple[Floats, list[Ints]]


_OVERSAMPLING = 8  # A buried shape has this many points a sample, so that stretching does not smooth it.
_WARP_KNOTS = 6
_MAX_DRAW_COUNT = 200
_MAX_DRAWN_VALUES = 20_000_000
"""Buried patterns that do not fit are drawn again, until either of these two limits is reached."""


def generate_packed(
    rng: Generator,
    shape: Shape,
    *,
    patterns: int | None = None,
    pattern_length: Range = (100, 600),
    occurrences: Range = (4, 20),
    first_value: Range = (-30.0, 30.0),
    step: Range = (0.5, 2.0),
    snr: float | None = 20.0,
    stretch: float = 1.25,
    crossing: Range = (20, 50),
) -> Planted:
    """Section 4.1 of the paper: stretched, noisy copies of random walks, shuffled and joined smoothly.

    Patterns are added until the series is about as long as asked, or else until there are `patterns`.
    """
    patterns = None if patterns is None else check_int(patterns, "patterns")
    lengths, counts = (
        check_integer_range(pattern_length, "pattern_length", 4),
        check_integer_range(occurrences, "occurrences", 2),
    )
    first_values, step_deviations = (
        check_range(first_value, "first_value", check_number),
        check_range(step, "step", check_number, 1e-9),
    )
    crossings, noise = check_integer_range(crossing, "crossing", 0), convert_snr(snr)
    stretch, (remaining_samples, channels) = check_ratio(stretch, "stretch"), shape
    check_value_count((patterns or 1) * counts[1] * (lengths[1] * stretch + crossings[1]) * channels)
    copies: list[tuple[int, Floats]] = []
    label = 0
    while remaining_samples > 0 if patterns is None else label < patterns:
        length, count = draw_integer(rng, lengths), draw_integer(rng, counts)
        template = rng.uniform(*step_deviations) * generate_white_noise(rng, (length, channels)).cumsum(0)
        template += rng.uniform(*first_values, channels) - template[0]
        for copy_index in range(count):
            if patterns is None and remaining_samples <= 0 and copy_index >= counts[0]:
                break
            copy = _interpolate_fractions(
                template, np.linspace(0, 1, max(2, round(length * draw_factor(rng, stretch))))
            )
            copies.append((label, copy + noise * copy.std(0) * generate_white_noise(rng, copy.shape)))
            remaining_samples -= len(copy) + sum(crossings) // 2
        label += 1
    parts: list[tuple[int, Floats]] = []
    for index in rng.permutation(len(copies)):
        if parts:
            weights = (1 - np.cos(np.linspace(0, np.pi, draw_integer(rng, crossings) + 2)[1:-1, None])) / 2
            parts.append((-1, (1 - weights) * parts[-1][1][-1] + weights * copies[index][1][0]))
        parts.append(copies[index])
    return concatenate_parts(parts)


def generate_buried(
    rng: Generator,
    shape: Shape,
    *,
    patterns: int = 6,
    pattern_length: Range = (100, 600),
    occurrences: Range = (4, 11),
    snr: float | None = 20.0,
    stretch: float = 1.25,
    warp: float = 1.25,
    amplitude: float = 1.5,
    active: int | None = None,
) -> Planted:
    """Unevenly warped patterns at any offset and amplitude, inside a random walk that is just as rough.

    An occurrence is up to `stretch` times longer or shorter than its pattern, and `amplitude` times
    larger or smaller; within it, speed varies by up to `warp` times. Only the first `active` channels
    take part. The noise lies on the whole series, `snr` decibels below a typical occurrence.
    """
    patterns, noise = check_int(patterns, "patterns"), convert_snr(snr)
    lengths, counts = (
        check_integer_range(pattern_length, "pattern_length", 4),
        check_integer_range(occurrences, "occurrences", 2),
    )
    stretch, warp = check_ratio(stretch, "stretch"), check_ratio(warp, "warp")
    amplitude, (sample_count, channels) = check_ratio(amplitude, "amplitude"), shape
    active = channels if active is None else check_int(active, "active")
    if active > channels:
        raise InputError(f"active is {active}, with {channels} channels; give at most that many")
    check_value_count(lengths[1] * max(_OVERSAMPLING, stretch) * channels)

    def draw_template(length: int) -> Floats:
        return generate_white_noise(rng, (length * _OVERSAMPLING + 1, channels)).cumsum(0) / np.sqrt(
            _OVERSAMPLING
        )

    def draw_increments(template: Floats) -> Floats:
        length = max(2, round(len(template) // _OVERSAMPLING * draw_factor(rng, stretch)))
        speeds = _interpolate_fractions(draw_factor(rng, warp, (_WARP_KNOTS, 1)), np.linspace(0, 1, length))
        fractions = np.concatenate([[0], speeds.cumsum()]) / speeds.sum()
        return draw_factor(rng, amplitude) * np.diff(_interpolate_fractions(template, fractions), axis=0)

    def draw_copies() -> tuple[list[tuple[int, Floats]], int]:
        """Return the occurrences, and the samples left for the background; stop once those are negative."""
        copies, remaining_samples = [], sample_count
        for label in range(patterns):
            template = draw_template(length := draw_integer(rng, lengths))
            for _ in range(draw_integer(rng, counts)):
                variant = np.hstack([template[:, :active], draw_template(length)[:, active:]])
                copies.append((label, draw_increments(variant)))
                remaining_samples -= len(copies[-1][1])
                if remaining_samples < 0:
                    return copies, remaining_samples
        return copies, remaining_samples

    values_per_draw = (sample_count + lengths[1]) * channels
    for _ in range(min(_MAX_DRAW_COUNT, 1 + _MAX_DRAWN_VALUES // values_per_draw)):
        copies, remaining_samples = draw_copies()
        if remaining_samples >= 0:
            break
    else:
        raise InputError(
            f"the patterns do not fit in {sample_count} samples; raise length, or lower patterns, "
            "occurrences or pattern_length"
        )
    # The background is built like the occurrences, from templates used once, so it has the same spectrum.
    background: list[Floats] = [np.empty((0, channels))]
    missing_samples = remaining_samples
    while missing_samples > 0:
        background.append(draw_increments(draw_template(draw_integer(rng, lengths))))
        missing_samples -= len(background[-1])
    fillers = np.split(
        np.concatenate(background)[:remaining_samples],
        np.sort(rng.integers(0, remaining_samples + 1, len(copies))),
    )
    parts: list[tuple[int, Floats]] = [(-1, fillers[0])]
    for index, filler in zip(rng.permutation(len(copies)), fillers[1:], strict=True):
        parts += [copies[index], (-1, filler)]
    increments, truth = concatenate_parts(parts)
    deviation = np.sqrt(np.mean(lengths) / 6)  # That of a walk of unit steps about its own mean.
    return increments.cumsum(0) + noise * deviation * generate_white_noise(rng, shape), truth


def concatenate_parts(parts: list[tuple[int, Floats]]) -> Planted:
    """Concatenate (label, values) pairs; return the values and each label's intervals. -1 is background."""
    labels, edges = np.array([label for label, _ in parts]), np.cumsum([0, *(len(part) for _, part in parts)])
    intervals = np.column_stack([edges[:-1], edges[1:]])
    truth = [intervals[rows] for label, rows in group_indices(labels) if label >= 0]
    return np.concatenate([part for _, part in parts]), truth


def _interpolate_fractions(values: Floats, fractions: Floats) -> Floats:
    """Interpolate `values` (n, channels) at `fractions` of its length, from 0 to 1."""
    positions = fractions * (len(values) - 1)
    left = np.minimum(positions.astype(int), len(values) - 2)
    return values[left] + (positions - left)[:, None] * (values[left + 1] - values[left])
