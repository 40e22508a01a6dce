"""Series of a simulated machine, whose programs are ramps between set points and holds at them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from recurra.arrays import Floats, Ints
from recurra.datasets.noise import generate_white_noise
from recurra.datasets.parameters import (
    Range,
    Shape,
    check_integer_range,
    check_ratio,
    convert_snr,
    draw_factor,
    draw_integer,
)
from recurra.datasets.planted import Planted, concatenate_parts
from recurra.errors import InputError, check_int

_MIN_LEVEL_STEP = 0.25
"""The minimum difference between consecutive set points, which lie between 0 (rest) and 1."""
_RAMP_STRETCH = 1.1
"""The maximum factor by which a ramp's duration varies between occurrences."""
_RAMP_WEIGHTS, _HOLD_WEIGHTS = (0.1, 0.5), (0.5, 1.5)
"""The ranges of the relative durations of a program's ramps and holds."""


class _Program(NamedTuple):
    """A piecewise linear trajectory that starts and ends at 0."""

    knot_values: Floats
    """(segments + 1, channels)"""
    durations: Floats
    """(segments,) nominal samples; ramps at even indices and holds at odd ones."""


def generate_events(
    rng: Generator,
    shape: Shape,
    *,
    patterns: int = 3,
    pattern_length: Range = (80, 400),
    holds: Range = (1, 4),
    stretch: float = 1.5,
    amplitude: float = 1.05,
    rest: Range = (50, 600),
    snr: float | None = 30.0,
) -> Planted:
    """A machine that runs one of `patterns` programs at a time, and rests for `rest` samples between them.

    A program has `holds` set points. Each hold is independently up to `stretch` times longer or shorter
    than nominal, and an occurrence up to `amplitude` times larger or smaller. White noise lies `snr`
    decibels below the standard deviation of the occurrences. Rests are unlabelled.
    """
    rest_lengths = check_integer_range(rest, "rest", 1)
    return _simulate_machine(
        rng, shape, patterns, pattern_length, holds, stretch, amplitude, snr, rest_lengths=rest_lengths
    )


def generate_cycles(
    rng: Generator,
    shape: Shape,
    *,
    patterns: int = 1,
    pattern_length: Range = (150, 500),
    holds: Range = (3, 6),
    stretch: float = 1.5,
    amplitude: float = 1.05,
    snr: float | None = 30.0,
) -> Planted:
    """A machine whose programs run back to back; the options are those of `generate_events`.

    Each cycle starts and ends at the rest level. The end of the series cuts the last one, which is
    unlabelled.
    """
    return _simulate_machine(
        rng, shape, patterns, pattern_length, holds, stretch, amplitude, snr, rest_lengths=(0, 0)
    )


def _simulate_machine(
    rng: Generator,
    shape: Shape,
    patterns: int,
    pattern_length: Range,
    holds: Range,
    stretch: float,
    amplitude: float,
    snr: float | None,
    *,
    rest_lengths: tuple[int, int],
) -> Planted:
    length, channel_count = shape
    pattern_count, noise_ratio = check_int(patterns, "patterns"), convert_snr(snr)
    hold_counts = check_integer_range(holds, "holds", 1)
    lengths = check_integer_range(pattern_length, "pattern_length", 8 * hold_counts[1])
    stretch, amplitude = check_ratio(stretch, "stretch"), check_ratio(amplitude, "amplitude")
    too_short = InputError(
        f"length is {length}, too short for two occurrences of each of {pattern_count} patterns; "
        "raise length, or lower patterns, pattern_length or rest"
    )
    if max(lengths[1], 2 * pattern_count * lengths[0], rest_lengths[1]) > length:
        raise too_short
    programs = [
        _draw_program(rng, draw_integer(rng, lengths), draw_integer(rng, hold_counts), channel_count)
        for _ in range(pattern_count)
    ]
    parts: list[tuple[int, Floats]] = []
    labels: list[int] = []
    sample_count = 0
    while sample_count < length:
        # Two of each program are shuffled at a time, so that all recur without a fixed order.
        labels = labels or (rng.permutation(2 * pattern_count) // 2).tolist()
        label = labels.pop()
        rest = np.zeros((draw_integer(rng, rest_lengths), channel_count))
        occurrence = draw_factor(rng, amplitude) * _render_program(rng, programs[label], stretch)
        sample_count += len(rest) + len(occurrence)
        if sample_count > length:  # An incomplete event is left out, and an incomplete cycle is unlabelled.
            label, occurrence = -1, np.zeros_like(occurrence) if len(rest) else occurrence
        parts += [(-1, rest), (label, occurrence)]
    values, truth = concatenate_parts(parts)
    if len(truth) < pattern_count or min(map(len, truth)) < 2:
        raise too_short
    noise = noise_ratio * _compute_signal_deviation(values, truth) * generate_white_noise(rng, shape)
    return values[:length] + noise + rng.uniform(-2, 2, channel_count), truth


def _draw_program(rng: Generator, length: int, hold_count: int, channel_count: int) -> _Program:
    """Draw a program of `length` nominal samples. All channels move together, each to its own set points."""
    levels = [np.zeros(channel_count)]
    for _ in range(hold_count):
        # Uniform on [_MIN_LEVEL_STEP, 1], excluding the band around the previous level.
        lower_width = np.maximum(levels[-1] - 2 * _MIN_LEVEL_STEP, 0)
        upper_width = np.maximum(1 - levels[-1] - _MIN_LEVEL_STEP, 0)
        position = rng.uniform(0, lower_width + upper_width)
        levels.append(
            np.where(position < lower_width, _MIN_LEVEL_STEP + position, 1 - position + lower_width)
        )
    weights = rng.uniform(*_RAMP_WEIGHTS, 2 * hold_count + 1)
    weights[1::2] = rng.uniform(*_HOLD_WEIGHTS, hold_count)
    knot_values = np.repeat([*levels, levels[0]], 2, axis=0)[1:-1]
    return _Program(knot_values, length * weights / weights.sum())


def _render_program(rng: Generator, program: _Program, stretch: float) -> Floats:
    """Return one occurrence (samples, channels), with each segment's duration varied independently."""
    max_factors = np.resize([min(stretch, _RAMP_STRETCH), stretch], len(program.durations))
    durations = program.durations * max_factors ** rng.uniform(-1, 1, len(max_factors))
    knots = np.append(0, np.cumsum(np.maximum(np.rint(durations), 1)))
    # Sampling at half-integers keeps the first and last samples off the rest level, so labels are tight.
    positions = np.arange(knots[-1]) + 0.5
    return np.column_stack([np.interp(positions, knots, column) for column in program.knot_values.T])


def _compute_signal_deviation(values: Floats, truth: list[Ints]) -> Floats:
    """Return each channel's standard deviation over all occurrences."""
    return np.concatenate([values[start:stop] for start, stop in np.concatenate(truth)]).std(0)
