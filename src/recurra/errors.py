"""The error that bad input raises, and the checks of plain arguments."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Self


class InputError(ValueError):
    """Input that Recurra cannot use. The message is one line: the cause, then the remedy.

    Parameters
    ----------
    cause : str
        What is wrong, or the whole message if `remedy` is None.
    remedy : str, optional
        What resolves it. The message has it after a semicolon.
    """

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause if remedy is None else f"{cause}; {remedy}")
        self.cause, self.remedy = cause, remedy

    def with_location(self, location: object) -> Self:
        """Return an error of the same class whose message starts with `location`, such as a path."""
        return type(self)(f"{location}: {self.cause}", self.remedy)


class OptionError(InputError):
    """Input that is usable with another value of an option, which the remedy names."""


class NoNumbersError(InputError):
    """A table has no rows or no columns of numbers."""


class MissingExtraError(InputError, ImportError):
    """A feature needs an optional package that is not installed."""


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """Import an optional package, or raise `MissingExtraError` naming the `extra` that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{feature} needs {module}; install the extra recurra[{extra}]: pip install ".[{extra}]"'
        ) from error


def check_int(value: object, name: str, *, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} is {value!r}; give an integer of {minimum} or more")
    return int(value)


def check_number(value: object, name: str, *, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """Return `value` as a finite float within the closed range."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and minimum <= number <= maximum:
            return number
    limits = [f"{word} {limit:g}" for word, limit in (("at least", minimum), ("at most", maximum))]
    range_text = " and ".join(limit for limit in limits if "inf" not in limit)
    raise InputError(f"{name} is {value!r}; give a finite number{' of ' if range_text else ''}{range_text}")


def check_flag(value: object, name: str) -> bool:
    """Return `value` as a bool; text such as "no" is refused, since it would count as true."""
    if value not in (True, False):
        raise InputError(f"{name} is {value!r}; give True or False")
    return bool(value)


def check_choice(value: object, name: str, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; choose one of {', '.join(choices)}")
    return value
