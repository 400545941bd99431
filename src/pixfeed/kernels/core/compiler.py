"""Numba decorators, and a disk cache that survives edits, damage and concurrent writers.

Numba's own cache misses edits to a callee in another file and fails on a truncated entry. This
one is keyed by a hash of all kernel sources, checks each entry, and compiles again on any doubt.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock as compiler_lock
from numba.core.runtime import rtsys

from pixfeed.base.errors import PixfeedError
from pixfeed.base.hashing import digest
from pixfeed.base.home import home, read_code, writable_home, write_code
from pixfeed.base.threads import in_background

Function = TypeVar("Function", bound=Callable[..., Any])
Array = Any  # compiled code indexes and mixes scalars in ways that NumPy's stubs cannot follow

u8: Any = np.uint8
u16: Any = np.uint16
u32: Any = np.uint32
u64: Any = np.uint64
i16: Any = np.int16
i32: Any = np.int32
i64: Any = np.int64
f32: Any = np.float32
f64: Any = np.float64

# The modules outside this package whose constants are compiled into kernels.
SHARED_CONSTANTS = ("limits", "tiles")


@functools.cache
def _sources() -> str:
    folder = Path(__file__).parents[1]
    constants = [folder.parent / "base" / f"{name}.py" for name in SHARED_CONSTANTS]
    files = [*sorted(folder.rglob("*.py")), *constants]
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version_info[:2]
    return digest(versions, *(hashlib.sha256(file.read_bytes()).digest() for file in files))


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


class _Cache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def _file(self, signature: Any, context: Any) -> str:
        arguments = getattr(signature, "args", signature)
        target = context.codegen().magic_tuple(), bool(numba.config.BOUNDSCHECK)
        return f"kernels/{_sources()}/{self.name}-{digest(list(map(str, arguments)), target)}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Loading needs the allocator only. Numba's full start-up would add 0.2 s and 60 MB.
        rtsys.initialize(context)
        name = self._file(signature, context)
        for root in (home, writable_home):
            data = read_code(root() / name)
            if data and _checksum(name, data[32:]) == data[:32]:
                with contextlib.suppress(Exception):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(data[32:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            raise AssertionError(f"{self.name} holds an address of this process")
        data = serialize.dumps(result._reduce())
        name = self._file(signature, result.target_context)
        with contextlib.suppress(OSError, PixfeedError):  # only the next start is slower
            write_code(name, _checksum(name, data) + data)


def _plain(kind: Any) -> Any:
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types([*map(_plain, kind)])
    return types.unliteral(kind)


def _interruptible(compile: Callable[[Any], Any], signature: Any) -> Any:
    """LLVM takes seconds at a stretch and swallows Ctrl-C, so the main thread only waits for it."""
    if threading.current_thread() is threading.main_thread() and not compiler_lock.is_locked():
        return in_background(compile, signature)
    return compile(signature)


def _jit(function: Function, cached: bool, **options: Any) -> Function:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    # Numba would compile a callee afresh for each constant that it is passed.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template([*map(_plain, kinds)], named)
    if cached:
        dispatcher._cache = _Cache(function)
        dispatcher.compile = functools.partial(_interruptible, dispatcher.compile)
    return dispatcher  # type: ignore[no-any-return]


def entry(*, nogil: bool = True) -> Callable[[Function], Function]:
    """For a function that Python calls, or that is called by address. It is cached on disk.

    Args:
        nogil: False for one so short that handing the GIL over would cost more than it frees.
    """
    return lambda function: _jit(function, True, nogil=nogil, _nrt=True, forceinline=False)


def internal(*, allocates: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """For a function that only compiled code calls.

    Args:
        allocates: Whether it makes or returns arrays. If not, it counts no references.
        inline: Whether it is always merged into its caller.
    """
    options = {"no_cpython_wrapper": True, "_nrt": allocates, "forceinline": inline}
    return lambda function: _jit(function, False, **options)


@functools.cache
def code_address(function: Any, signature: Any) -> int:
    """The machine code of an entry, for `memory.caller(signature)`."""
    function.compile(signature)
    result = function.overloads[signature.args]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
