"""Conditions on channel values, such as "speed > 30". They are parsed, never evaluated as code."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.data.names import split_unit
from recurra.data.recording import Log
from recurra.errors import InputError

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
_COMPARISONS |= {"<": operator.lt, ">": operator.gt, "=": operator.eq}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CONDITION = re.compile(rf"(.+?)({'|'.join(_COMPARISONS)})\s*({_NUMBER})\s*((?:[^\W\d]|[%°℃])[^<>=]*)?")
_LOWER_LIMIT = re.compile(rf"({_NUMBER})\s*(<=?)\s*([^<>=]+)(<.*)")
_CONNECTIVE = re.compile(r"(?i)(\s(?:and|or)\s|&&?|\|\|?)")
_COMPARED_NUMBER = re.compile(r"[<>=]\s*[-+]?\.?\d")


@dataclass(frozen=True)
class Condition:
    """A comparison of a channel with a number."""

    channel: str
    comparison: str
    limit: float

    def __post_init__(self) -> None:
        if self.comparison not in _COMPARISONS or not np.isfinite(self.limit):
            raise InputError(
                f"{self} is no condition; give one of {' '.join(_COMPARISONS)} and a finite number"
            )

    @classmethod
    def parse(cls, text: object, name: str = "where", log: Log | None = None) -> Self:
        """Parse one comparison. `name` is the parameter that holds it.

        With a `log`, the channel is looked up in it, and the number may be followed by the channel's unit.

        >>> Condition.parse("oil temp >= 80")
        Condition(channel='oil temp', comparison='>=', limit=80.0)
        """
        parts = _match_condition(text, name, allows_unit=log is not None)
        channel = parts[1].strip()
        if log is not None:
            stated_units = {parts[4] or "", split_unit(channel)[1]} - {""}
            channel = log.find(channel)
            unit = log.units.get(channel) or split_unit(channel)[1]
            if other_units := stated_units - {unit}:
                raise InputError(
                    f"{name} is {text!r}, in {min(other_units)!r}, but {channel} "
                    + (f"is in {unit!r}" if unit else "has no stated unit"),
                    "give the number as the log has it, without a unit",
                )
        return cls(channel, parts[2], float(parts[3]))

    def evaluate_rows(self, values: Floats) -> Mask:
        """Return which of `values` satisfy the condition. A missing value never does."""
        return _COMPARISONS[self.comparison](values, self.limit) & np.isfinite(values)

    def __str__(self) -> str:
        return f"{self.channel} {self.comparison} {self.limit:.15g}"


@dataclass(frozen=True)
class Expression:
    """Conditions joined by "and" and "or". It holds where all conditions of any one clause hold."""

    clauses: tuple[tuple[Condition, ...], ...]

    @classmethod
    def parse(cls, text: object, name: str, log: Log | None = None) -> Self:
        """Parse conditions; "and" takes precedence over "or". The arguments are as for `Condition.parse`.

        >>> print(Expression.parse("10 < speed <= 30 & gear=2 OR oil and water temp>90", "start"))
        speed > 10 and speed <= 30 and gear = 2 or oil and water temp > 90
        """
        clauses = _split_clauses(text)
        return cls(tuple(tuple(Condition.parse(term, name, log) for term in clause) for clause in clauses))

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(condition.channel for clause in self.clauses for condition in clause))

    def evaluate_rows(self, columns: Mapping[str, Floats]) -> Mask:
        """Return which rows satisfy the expression. `columns` has the (n,) values of each channel."""
        clause_masks = (
            reduce(
                operator.and_, (condition.evaluate_rows(columns[condition.channel]) for condition in clause)
            )
            for clause in self.clauses
        )
        return reduce(operator.or_, clause_masks)

    def __str__(self) -> str:
        return " or ".join(" and ".join(map(str, clause)) for clause in self.clauses)


def list_channel_names(text: object, name: str) -> list[str]:
    """Return the channels in the text of an `Expression`, as typed, so that only those need be read."""
    terms = (term for clause in _split_clauses(text) for term in clause)
    return [_match_condition(term, name, allows_unit=True)[1].strip() for term in terms]


def _match_condition(text: object, name: str, *, allows_unit: bool) -> re.Match[str]:
    """Return the groups channel, comparison, number and unit of one comparison."""
    parts = _CONDITION.fullmatch(text.strip()) if isinstance(text, str) else None
    if parts is None or _COMPARED_NUMBER.search(parts[1]) or (parts[4] and not allows_unit):
        raise InputError(f"{name} is {text!r}; give a channel, a comparison and a number: 'coolant > 80'")
    return parts


def _split_clauses(text: object) -> list[list[object]]:
    """Split `text` at each "or" into clauses, and those at each "and" into comparisons."""
    if not isinstance(text, str):
        return [[text]]
    clauses: list[list[object]] = [[]]
    tokens, term = _CONNECTIVE.split(text), ""
    for token, connective in zip(tokens[::2], [*tokens[1::2], ""], strict=True):
        term += token
        if connective and not re.search("[<>=]", term):  # The connective is part of a channel's name.
            term += connective
            continue
        clauses[-1] += _expand_range(term.strip())
        if connective.strip().lower() in ("or", "|", "||"):
            clauses.append([])
        term = ""
    return clauses


def _expand_range(term: str) -> list[str]:
    """Split "1 < x < 2" into "x > 1" and "x < 2"; any other term is returned alone."""
    if (parts := _LOWER_LIMIT.fullmatch(term)) is None:
        return [term]
    return [f"{parts[3]}{parts[2].replace('<', '>')} {parts[1]}", parts[3] + parts[4]]
