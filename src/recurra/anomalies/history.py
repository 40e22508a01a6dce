"""What earlier calls of `check_logs` saw, and its saved form, `check.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from recurra.arrays import Floats
from recurra.formatting import format_count
from recurra.io.serialization import FilePath, SavedFile, Schema, save_text, serialize_document

KIND, VERSION = "check", 1


class Session(NamedTuple):
    """The summary of one day, or without dates of one recording."""

    check_number: int
    """The check, from 1, that first saw these intervals."""
    interval_count: int
    means: Floats
    """Of each statistic that `check_logs` follows."""


@dataclass(frozen=True, eq=False, repr=False)
class CheckHistory:
    """A few numbers for each session that was checked: the `history` of what `check_logs` returns."""

    baseline_digest: str
    sessions: Mapping[str, Session]
    """In the order in which they were first seen, by a hash of their first interval."""

    @property
    def check_count(self) -> int:
        """The number of checks that saw new data."""
        return max((session.check_number for session in self.sessions.values()), default=0)

    def __repr__(self) -> str:
        return f"History of {format_count(self.check_count, 'check')}"

    def save(self, path: FilePath) -> None:
        """Write JSON that `recurra.load` opens, in this release and every later one.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        save_text(path, serialize_history(self))


class _SavedSession(Schema):
    check: int = Field(ge=1, lt=2**31)
    interval_count: int = Field(ge=1, lt=2**53)
    means: list[float | None]


class _SavedHistory(Schema):
    baseline: str
    sessions: dict[str, _SavedSession]


def serialize_history(history: CheckHistory) -> str:
    """Return the text of `check.json`."""
    sessions = {
        key: {"check": session.check_number, "interval_count": session.interval_count, "means": session.means}
        for key, session in history.sessions.items()
    }
    return serialize_document(KIND, VERSION, {"baseline": history.baseline_digest, "sessions": sessions})


def deserialize_result(file: SavedFile) -> CheckHistory:
    """Validate `file` and rebuild its history."""
    saved = file.validate_body(KIND, VERSION, _SavedHistory)
    sessions = {
        key: Session(each.check, each.interval_count, np.array(each.means, float))
        for key, each in saved.sessions.items()
    }
    return CheckHistory(saved.baseline, sessions)
