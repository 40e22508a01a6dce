"""The input and the output of a discovery method."""

from dataclasses import dataclass, field
from typing import Any

from recurra.arrays import Floats
from recurra.data.recording import Log
from recurra.data.series import Series
from recurra.results.patterns import Pattern
from recurra.runtime.executor import ExecutionContext


@dataclass(frozen=True)
class SearchRequest:
    """The validated arguments of `discover`. Lengths are grid samples; the method infers those of None."""

    series: Series
    min_length: int | None
    max_length: int | None
    max_patterns: int | None
    context: ExecutionContext


@dataclass(frozen=True, eq=False)
class RawPattern:
    """A pattern on the grid."""

    maps: Floats
    """(k, knots) a time map for each occurrence, disjoint and each within a valid segment.

    A uniformly stretched occurrence has the map `[start, stop]`.
    """
    score: float
    channels: tuple[int, ...] | None = None
    """The columns in which the pattern occurs; None for all."""
    details: dict[str, Any] = field(default_factory=dict)
    """Method-specific data in JSON types, which is saved with the pattern."""


@dataclass(frozen=True)
class SearchResult:
    """The output of a method's `search`."""

    patterns: list[RawPattern]
    """Best first."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The values that the method inferred, including `min_length` and `max_length`."""
    notes: tuple[str, ...] = ()
    model: Any = None
    """A by-product of the search, such as a grammar or a trained network. It is not saved."""


@dataclass(frozen=True, eq=False)
class DiscoveryResult:
    """The patterns of a whole log, in the user's rows and units: the output of `search_blocks`."""

    patterns: tuple[Pattern, ...]
    settings: dict[str, Any]
    """The values that the method inferred."""
    notes: tuple[str, ...]
    extent: float
    """How much was searched, without gaps: seconds, or else rows."""
    log: Log
    """The data for plots."""
    model: Any = None
