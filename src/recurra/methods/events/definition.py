"""The definition of an event, and its saved form, which docs/formats.md describes."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from recurra.conditions import Condition, Expression
from recurra.errors import InputError
from recurra.formatting import format_count, format_duration

SAVED_KEY = "conditions"
"""The key of the definition in a pattern's `details`, and in its catalogue's `settings`."""

type _SavedClause = Annotated[list[tuple[str, str, float]], Field(min_length=1)]
type _SavedExpression = Annotated[list[_SavedClause], Field(min_length=1)]
type _SavedLength = Annotated[float, Field(gt=0, allow_inf_nan=False)] | None


class _SavedDefinition(BaseModel):
    """The fields are the saved keys, and never change."""

    start: _SavedExpression
    stop: _SavedExpression | None
    start_at: Literal["last", "first"]
    min_length: _SavedLength
    max_length: _SavedLength
    merge_within: _SavedLength
    step: _SavedLength


@dataclass(frozen=True)
class EventDefinition:
    """The validated arguments of `find_events`. Lengths are seconds, or rows if `step` is None."""

    start: Expression
    stop: Expression | None
    start_at: str
    min_length: float | None = None
    max_length: float | None = None
    merge_within: float | None = None
    step: float | None = None
    """Seconds a sample of the log for which the event was defined, if that has times."""

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.start.channels, *(self.stop.channels if self.stop else ()))))

    @property
    def label(self) -> str:
        return f"while {self.start}" if self.stop is None else f"from {self.start} to {self.stop}"

    def format_length(self, length: float) -> str:
        return format_count(round(length), "row") if self.step is None else format_duration(length)

    def format_arguments(self) -> dict[str, str]:
        """Return the arguments of `find_events` that apply, as text."""
        texts = {"start": str(self.start)}
        if self.stop is not None:
            texts |= {"stop": str(self.stop), "start_at": self.start_at}
        lengths = {
            "min_length": self.min_length,
            "max_length": self.max_length,
            "merge_within": self.merge_within,
        }
        return texts | {name: self.format_length(length) for name, length in lengths.items() if length}

    def compute_length_scale(self, step: float | None) -> float:
        """Return the factor from these lengths to those of a log with `step`.

        If only one of the two logs has times, their rates are assumed equal.
        """
        return 1.0 if step and self.step else (step or 1.0) / (self.step or 1.0)

    def serialize(self) -> dict[str, Any]:
        """Return the saved form under `SAVED_KEY`, in JSON types."""
        saved = {
            "start": _serialize_expression(self.start),
            "stop": None if self.stop is None else _serialize_expression(self.stop),
            "start_at": self.start_at,
            "min_length": self.min_length,
            "max_length": self.max_length,
            "merge_within": self.merge_within,
            "step": self.step,
        }
        return {SAVED_KEY: saved}


def read_definition(values: Mapping[str, Any]) -> EventDefinition | None:
    """Return the definition in a pattern's `details` or a catalogue's `settings`, or None if it has none."""
    if SAVED_KEY not in values:
        return None
    try:
        saved = _SavedDefinition.model_validate(values[SAVED_KEY])
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, (SAVED_KEY, *first["loc"])))
        raise InputError(f"the saved {key} is invalid ({first['msg']}); find the events again") from None
    return EventDefinition(
        start=_deserialize_expression(saved.start),
        stop=None if saved.stop is None else _deserialize_expression(saved.stop),
        start_at=saved.start_at,
        min_length=saved.min_length,
        max_length=saved.max_length,
        merge_within=saved.merge_within,
        step=saved.step,
    )


def _serialize_expression(expression: Expression) -> list[list[list[Any]]]:
    return [[list(astuple(condition)) for condition in clause] for clause in expression.clauses]


def _deserialize_expression(clauses: _SavedExpression) -> Expression:
    return Expression(tuple(tuple(Condition(*fields) for fields in clause) for clause in clauses))
