"""The discovery methods. `registry` lists them, and `contract` defines their input and output."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def accept_options_dataclass(options_type: type) -> Callable[[Callable[[Any, Any], Any]], Callable[..., Any]]:
    """Turn `function(request, options)` into `search(request, **fields)` for a keyword-only dataclass."""

    def decorate_function(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        @wraps(function)
        def search(request: Any, **options: Any) -> Any:
            return function(request, options_type(**options))

        vars(search)["__signature__"] = inspect.signature(options_type)
        return search

    return decorate_function
