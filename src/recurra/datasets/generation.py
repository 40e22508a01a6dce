"""Generate series whose patterns are known."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.datasets import machines, noise, planted
from recurra.datasets.parameters import check_value_count
from recurra.errors import InputError, check_choice, check_int

PATTERN_GENERATORS: dict[str, Callable[..., Any]] = {
    "packed": planted.generate_packed,
    "buried": planted.generate_buried,
    "events": machines.generate_events,
    "cycles": machines.generate_cycles,
}
NOISE_GENERATORS: dict[str, Callable[..., Any]] = {
    "white": noise.generate_white_noise,
    "walk": noise.generate_walk,
    "smooth": noise.generate_smooth_noise,
    "heavy-tailed": noise.generate_heavy_tailed_walk,
    "bursty": noise.generate_bursty_walk,
    "trending": noise.generate_trending_walk,
    "quantised": noise.generate_quantized_walk,
    "skewed": noise.generate_skewed_noise,
    "ringing": noise.generate_ringing_noise,
}
GENERATORS = PATTERN_GENERATORS | NOISE_GENERATORS
DEFAULT_LENGTH = 50_000


@dataclass(frozen=True, eq=False)
class Generated:
    """A series and where its patterns are."""

    values: Floats
    """(n, channels)"""
    truth: tuple[Ints, ...]
    """For each pattern, the (k, 2) intervals `[start, stop)` of its occurrences, in order of time."""

    def __repr__(self) -> str:
        occurrences = sum(map(len, self.truth))
        return f"Generated({self.values.shape} values, {len(self.truth)} patterns, {occurrences} occurrences)"


def generate(
    kind: str = "packed", *, length: int | None = None, channels: int = 1, seed: int = 0, **options: Any
) -> Generated:
    """Generate a series with known patterns, or with none.

    Parameters
    ----------
    kind : str
        `packed` is the paper's: noisy, stretched copies of random walks, back to back. `buried` hides
        unevenly warped patterns, at any offset and amplitude, in a walk. `events` is a machine that rests
        between events of ramps and holds, and `cycles` one that runs them back to back. Nothing recurs in
        `white`, `walk`, `smooth`, `heavy-tailed`, `bursty`, `trending`, `quantised`, `skewed` and `ringing`.
    length : int, optional
        The number of samples, by default 50,000. It is approximate for `packed`, which ends with a whole
        pattern.
    channels : int
        The number of channels.
    seed : int
        The random seed, 0 or more.
    **options
        The kind's own options, listed in docs/evaluation.md. All kinds with patterns take `patterns`,
        `pattern_length` (samples), `stretch` (a factor) and `snr` (decibels; None for no noise). Lengths
        and counts other than `patterns` are a number or a range `(minimum, maximum)`.

    Returns
    -------
    Generated
        `values` (samples, channels), and `truth` with a (k, 2) array of `[start, stop)` for each pattern.

    Examples
    --------
    >>> generate("buried", length=5000, patterns=2, occurrences=3)
    Generated((5000, 1) values, 2 patterns, 6 occurrences)
    """
    generator = GENERATORS[check_choice(kind, "kind", GENERATORS)]
    option_names = inspect.getfullargspec(generator).kwonlyargs
    if unknown := [name for name in options if name not in option_names]:
        valid_names = ", ".join(["length", "channels", "seed", *option_names])
        raise InputError(f"kind {kind!r} has no option {unknown[0]!r}; its options are {valid_names}")
    if kind == "packed" and length is not None and options.get("patterns") is not None:
        raise InputError("a packed series is as long as its patterns; give length or patterns, not both")
    shape = (
        DEFAULT_LENGTH if length is None else check_int(length, "length"),
        check_int(channels, "channels"),
    )
    check_value_count(shape[0] * shape[1])
    output = generator(np.random.default_rng(check_int(seed, "seed", minimum=0)), shape, **options)
    values, truth = output if kind in PATTERN_GENERATORS else (output, ())
    return Generated(values, tuple(truth))
