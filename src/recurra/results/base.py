"""The base class of results, which print as a table and convert to a frame."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from recurra.formatting import TextTable

if TYPE_CHECKING:
    from pandas import DataFrame


class Presentable(ABC):
    """A result with a short table for display, and a complete one for further processing."""

    @abstractmethod
    def summary(self) -> TextTable:
        """Return the table that printing shows: a `headline`, `header`, `rows` and `notes`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the columns of `to_frame` by name, each a one-dimensional array or list."""

    def to_frame(self) -> DataFrame:
        """Return the complete result as a pandas frame, with a row for each occurrence or other item."""
        from pandas import DataFrame

        return DataFrame(self.to_dict())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()
