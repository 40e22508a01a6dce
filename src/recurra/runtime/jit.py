"""The one way to compile a kernel."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.errors import NumbaError
from numba.extending import register_jitable

from recurra.runtime.kernel_cache import (
    compute_cache_key,
    iterate_cache_roots,
    numba_config,
    remove_expired_directories,
)

COMPILING = "Compiling kernels: this takes up to a minute, on the first run only."

# All of fast-math but `nnan` and `ninf`: kernels use infinity for "no match yet".
_FAST = {"nsz", "arcp", "contract", "afn", "reassoc"}

_COMMON_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

_config_lock = threading.Lock()

# Each kernel's cache root, or None if no root is writable.
_cache_roots: dict[Any, Path | None] = {}


class _CompileListener(event.Listener):
    """On a cache miss of one of Recurra's kernels, logs the notice and removes expired cache directories."""

    def on_start(self, compile_event: event.Event) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if dispatcher in _cache_roots:
            logging.getLogger("recurra").info(COMPILING)
            if root := _cache_roots[dispatcher]:
                remove_expired_directories(root)

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())


@contextmanager
def _use_cache_directory(directory: Path) -> Iterator[None]:
    """Make `cache=True` use `directory` or raise RuntimeError. Numba reads the settings on decoration."""
    with _config_lock:
        previous = numba_config.CACHE_DIR, numba_config.CACHE_LOCATOR_CLASSES
        numba_config.CACHE_DIR = str(directory)
        numba_config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
        try:
            yield
        finally:
            numba_config.CACHE_DIR, numba_config.CACHE_LOCATOR_CLASSES = previous


def _recover_from_cache_errors(dispatcher: Any) -> None:
    """Wrap `dispatcher.compile`, through which Numba propagates read and write errors of its cache."""
    compile_signature = dispatcher.compile

    def compile_with_recovery(signature: Any) -> Any:
        try:
            return compile_signature(signature)
        except NumbaError:
            raise
        except Exception:  # A truncated pickle can raise almost anything.
            for path in Path(dispatcher.stats.cache_path).glob(f"*.{dispatcher.__name__}-*.nb[ci]"):
                with suppress(OSError):
                    path.unlink()
        with suppress(OSError):
            return compile_signature(signature)
        # Numba registers the machine code before it writes the cache, so this call only looks it up.
        return compile_signature(signature)

    dispatcher.compile = compile_with_recovery


def _ignore_literal_values(dispatcher: Any) -> None:
    """Wrap `dispatcher.get_call_template`, which compiles again for each constant that a kernel passes."""
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(numba.types.unliteral, argument_types)), keyword_types
    )


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    if numba_config.DISABLE_JIT:
        return function
    options |= {"nogil": True, **_COMMON_OPTIONS}
    dispatcher: Any
    for root in iterate_cache_roots():
        try:
            directory = root / compute_cache_key(function, options)
            with _use_cache_directory(directory):
                dispatcher = numba.njit(cache=True, **options)(function)
        except OSError, RuntimeError:  # The source is unreadable, or `root` is not writable.
            continue
        with suppress(OSError):
            os.utime(directory)
        _recover_from_cache_errors(dispatcher)
        _cache_roots[dispatcher] = root
        break
    else:
        dispatcher = numba.njit(**options)(function)
        _cache_roots[dispatcher] = None
    _ignore_literal_values(dispatcher)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use: serial, free of the GIL, cached on disk, with sums free to be reordered."""
    return _compile(function, fastmath=_FAST)


def exact_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but with the arithmetic as written, for results that must agree to the last bit."""
    return _compile(function)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `exact_kernel`, for a function that allocates no array and that only kernels call.

    It has no Python wrapper and no reference counting, so it compiles and runs faster. A call from Python
    runs it uncompiled.
    """
    with suppress(OSError):
        compute_cache_key(function, _COMMON_OPTIONS)
    return cast(Function, register_jitable(_nrt=False, **_COMMON_OPTIONS)(function))
