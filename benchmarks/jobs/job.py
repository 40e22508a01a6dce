"""A benchmark job, and the reference that it is compared with."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jobs.inputs import Case

PrepareFunction = Callable[[Case], Callable[[], Any]]
"""Takes an input, and returns the call to time. Its own time does not count."""


class Reference(NamedTuple):
    """A peer, which does the same job, or a baseline, which gives a scale."""

    name: str
    prepare: PrepareFunction
    max_samples: int | None = None
    """A longer input is regenerated with this many samples, and the time is extrapolated."""
    growth: int = 1
    """The power of the length by which it is scaled."""


class Job(NamedTuple):
    name: str
    """Begins with the function, or with `recurra` and the command."""
    prepare: PrepareFunction
    inputs: Sequence[tuple[str, int]]
    """Each kind of input, with its samples."""
    reference: Reference
