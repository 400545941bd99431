"""Decorators that compile kernels, and short names for numeric types."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pixfeed.kernels.core import numba_internals
from pixfeed.kernels.core.cache import KernelFiles

Function = TypeVar("Function", bound=Callable[..., Any])
Array = Any  # compiled code indexes and mixes scalars in ways that NumPy's stubs cannot follow

u8: Any = np.uint8
u16: Any = np.uint16
u32: Any = np.uint32
u64: Any = np.uint64
i8: Any = np.int8
i16: Any = np.int16
i32: Any = np.int32
i64: Any = np.int64
f32: Any = np.float32
f64: Any = np.float64


def _jit(function: Function, cached: bool, **options: Any) -> Function:
    dispatcher = numba_internals.jit(function, error_model="numpy", **options)
    if cached:
        numba_internals.use_cache(dispatcher, KernelFiles(function))
    return dispatcher  # type: ignore[no-any-return]


def entry(*, nogil: bool = True) -> Callable[[Function], Function]:
    """Compile a function that is called from Python or by address, and cache it on disk.

    Args:
        nogil: False for a function so short that releasing the GIL would cost more than it saves.
    """
    options = {"from_python": True, "allocates": True, "forceinline": False}
    return lambda function: _jit(function, True, nogil=nogil, **options)


def by_address(function: Function) -> Function:
    """Compile an entry that Python never calls, which saves compiling its Python wrapper."""
    return _jit(function, True, from_python=False, allocates=True, forceinline=False)


def internal(*, allocates: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Compile a function that only compiled code calls.

    Args:
        allocates: Whether it makes or returns arrays. If not, reference counting is skipped.
        inline: Whether it is always inlined into its caller.
    """
    options = {"from_python": False, "allocates": allocates, "forceinline": inline}
    return lambda function: _jit(function, False, **options)
