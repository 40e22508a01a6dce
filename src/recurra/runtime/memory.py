"""The memory budget of a call, and the memory that each kind of work requires."""

import math
import os
import re
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from recurra.errors import InputError

Memory = int | float | str | None
"""Bytes, or text such as "4GB"; None for the default."""

_SIZE_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FALLBACK_BYTES = 8e9
"""Used where the operating system does not report its memory."""
_MIN_BUDGET_BYTES = 1e6


class MemoryCost(NamedTuple):
    """A linear model of the peak memory of one kind of work."""

    bytes_per_row: int
    bytes_per_value: int

    def estimate_bytes(self, row_count: int, channel_count: int) -> float:
        return float(row_count * (self.bytes_per_row + self.bytes_per_value * channel_count))


SEARCH_COST, MATCH_COST, COPY_COST = MemoryCost(300, 150), MemoryCost(100, 100), MemoryCost(40, 24)


def parse_memory_budget(memory: Memory) -> float:
    """Return the budget in bytes: by default half of the machine's memory, or of the container's limit.

    >>> parse_memory_budget("1.5GB"), parse_memory_budget("512 MiB")
    (1500000000.0, 536870912.0)
    """
    if memory is None:
        return _get_system_memory() / 2
    size = math.nan
    if isinstance(memory, str) and (parts := _SIZE_PATTERN.fullmatch(memory.strip())):
        size = float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index((parts[2] or " ").lower())
    elif isinstance(memory, Real):
        size = float(memory)
    if not _MIN_BUDGET_BYTES <= size < math.inf:
        raise InputError(f"memory is {memory!r}; give a size of 1MB or more, such as 4GB")
    return size


def format_bytes(size: float) -> str:
    """Format `size` in bytes, rounded up, in a form that `parse_memory_budget` accepts."""
    return f"{math.ceil(size / 1e6)}MB" if size < 1e9 else f"{math.ceil(size / 1e8) / 10:g}GB"


def _get_system_memory() -> float:
    size = _FALLBACK_BYTES
    with suppress(AttributeError, ValueError, OSError):
        size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in _CGROUP_LIMIT_PATHS:
        with suppress(ValueError, OSError):  # A container without a limit says "max".
            size = min(size, int(Path(limit).read_text()))
    return size
