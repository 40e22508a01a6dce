"""The directories of Numba's disk cache: their keys, their locations and their expiry.

Numba checks only a kernel's own file, although imported kernels and constants are compiled into it.
It also writes its index before the machine code, so after a failed write a new index can name old code.
Neither matters in a directory whose name is a hash of everything that the machine code depends on.
"""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

MAX_UNUSED_SECONDS = 30 * 24 * 3600

numba_config: Any = numba.config  # Numba creates its attributes at run time, out of mypy's sight.

_ROOT_NAME = "recurra-kernels"
_SCALAR_TYPES = (int, float, complex, str, bytes, type(None), Enum, np.generic, np.dtype)

# The key of each module's last kernel, which covers the globals of all its earlier kernels.
_module_keys: dict[str, str] = {}
_kernel_functions: set[Callable[..., Any]] = set()


def compute_cache_key(function: Callable[..., Any], options: Mapping[str, Any]) -> str:
    """Hash the module source of `function`, its `options`, and the constants and kernels defined so far.

    An imported kernel contributes its module's key, so the dependency is transitive. A constant contributes
    its value, so other edits to the module that defines it cause no recompilation. A constant that
    imported code computes must therefore be defined above the kernels that use it.
    """
    module_name = function.__module__
    _kernel_functions.add(function)
    inputs = (
        numba.__version__,
        np.__version__,
        hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).digest(),
        {name: sorted(value) if isinstance(value, set) else value for name, value in options.items()},
        _describe_namespace(function.__globals__, module_name),
    )
    _module_keys[module_name] = hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]
    return _module_keys[module_name]


def _describe_namespace(
    namespace: Mapping[str, Any], module_name: str, *, follow_modules: bool = True
) -> list[tuple[str, Any]]:
    """List (name, description) for each value in `namespace` that Numba can compile into a kernel."""
    descriptions = []
    for name, value in list(namespace.items()):
        if name.startswith("__"):
            continue
        if not isinstance(value, ModuleType):
            descriptions.append((name, _describe_value(value, module_name)))
        elif follow_modules and value.__name__.startswith(module_name.partition(".")[0] + "."):
            descriptions.append((name, _describe_namespace(vars(value), module_name, follow_modules=False)))
    return [(name, description) for name, description in descriptions if description is not None]


def _describe_value(value: Any, module_name: str) -> Any:
    """Describe a constant, or a kernel from outside `module_name`, the same in every process; else None."""
    if isinstance(value, _SCALAR_TYPES):
        return type(value).__name__, str(value.value if isinstance(value, Enum) else value)
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return _describe_value(type(value), module_name), [
            _describe_value(item, module_name) for item in value
        ]
    if isinstance(value, type) and issubclass(value, Enum):
        return [(member.name, _describe_value(member, module_name)) for member in value]
    if isinstance(value, type) and issubclass(value, tuple | np.generic):
        return value.__name__, getattr(value, "__match_args__", ())  # The fields of a named tuple.
    function = value.py_func if is_jitted(value) else value
    if isinstance(function, FunctionType) and function in _kernel_functions:
        return _module_keys.get(function.__module__) if function.__module__ != module_name else None
    return None


def iterate_cache_roots() -> Iterator[Path]:
    """Yield the candidate parents of the keyed directories, in Numba's order of preference."""
    if numba_config.CACHE_DIR:
        yield Path(numba_config.CACHE_DIR, _ROOT_NAME)
    yield Path(__file__).parents[1] / "__pycache__" / _ROOT_NAME

    from platformdirs import user_cache_path

    yield user_cache_path(_ROOT_NAME, appauthor=False)


@cache
def remove_expired_directories(root: Path) -> None:
    """Remove the keyed directories in `root` that no import has touched for `MAX_UNUSED_SECONDS`.

    Age decides, because installations of several versions may share one `root`.
    """
    for directory in root.glob("*/"):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > MAX_UNUSED_SECONDS:
                shutil.rmtree(directory)
