"""The discovery methods and their capabilities. Code elsewhere reads these, and never tests a name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from recurra.errors import InputError, check_choice
from recurra.runtime.memory import MATCH_COST, SEARCH_COST, MemoryCost


@dataclass(frozen=True)
class Method:
    """Where a method is implemented, and what it supports."""

    module: str
    """The module under `recurra.methods` that defines `search(request, **options) -> SearchResult`."""
    block_module: str | None = None
    """The module that defines `search_blocks`. Without one, a log of any size is searched as one block."""
    distributes_tasks: bool = False
    """Whether its tasks can run on a cluster. Otherwise they share state, and run on one worker."""
    memory_cost: MemoryCost = MATCH_COST
    score_label: str = "Score"
    score_unit: str = ""
    size_dependent_setting: str | None = None
    """A setting that, if inferred, reflects only the size of the log; `extend` infers it again."""
    trains_model: bool = False
    """Whether it trains a model that can be saved, unless the option `model` gives one."""
    required_package: str | None = None
    """An optional dependency without which it cannot run."""

    @property
    def is_available(self) -> bool:
        return self.required_package is None or find_spec(self.required_package) is not None


DEFAULT_METHOD = "elastic"

METHODS = {
    "elastic": Method(
        "elastic",
        block_module="elastic_blocks.discovery",
        memory_cost=SEARCH_COST,
        score_label="Evidence",
        score_unit="nats",
        size_dependent_setting="max_length",
    ),
    "dtw": Method("dtw", distributes_tasks=True, size_dependent_setting="downsample"),
    "enumeration": Method("symbolic.enumeration"),
    "sequitur": Method("symbolic.sequitur"),
    "matrix-profile": Method("matrix_profile", distributes_tasks=True, size_dependent_setting="downsample"),
    "autoencoder": Method("autoencoder", trains_model=True, required_package="torch"),
}


def get_method(name: str) -> Method:
    """Return the registry entry of a method; an unknown `name` raises `InputError`."""
    return METHODS[check_choice(name, "method", METHODS)]


def get_score_label(name: str) -> tuple[str, str]:
    """Return the label and the unit of a method's scores. A saved file may name any method."""
    method = METHODS.get(name, Method)
    return method.score_label, method.score_unit


def load_search_function(method: str) -> Callable[..., Any]:
    """Import a method's module, and return its `search` function."""
    return import_module(f"{__package__}.{get_method(method).module}").search


def load_block_search_function(method: str) -> Callable[..., Any]:
    """Import a method's `block_module`, and return its `search_blocks` function."""
    return import_module(f"{__package__}.{get_method(method).block_module}").search_blocks


def complete_options(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with the defaults of the method's keyword-only parameters filled in."""
    parameters = inspect.signature(load_search_function(method)).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    if unknown := [name for name in options if name not in defaults]:
        raise InputError(
            f"method {method!r} has no option {unknown[0]!r}; its options are {', '.join(defaults)}"
        )
    return defaults | options
