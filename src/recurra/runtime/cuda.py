"""The one way to compile a kernel for an NVIDIA GPU.

This and every other module named `cuda` load Numba's CUDA target, so they are imported only on demand.
"""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

# numba-cuda 0.30 registers an overload of this alias of `vstack`, which NumPy 2.5 has removed.
vars(np).setdefault("row_stack", np.vstack)
# The last tiles of a job are small, which is nothing that its user could act on.
os.environ.setdefault("NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS", "0")

cuda: Any = import_module("numba.cuda")


def cuda_kernel(function: Callable[..., None]) -> Any:
    """Compile `function` as a CUDA kernel, on its first launch in each process."""
    return cuda.jit(function)


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from CUDA kernels. It may be a CPU kernel that calls no other kernel."""
    return cuda.jit(device=True)(getattr(function, "py_func", function))


def copy_to_device(value: Any) -> Any:
    """Return `value` with each array, also within named tuples, replaced by a copy in GPU memory."""
    if isinstance(value, np.ndarray):
        return cuda.to_device(np.ascontiguousarray(value))
    return type(value)(*map(copy_to_device, value)) if isinstance(value, tuple) else value
