"""The disk cache of compiled kernels, which survives edits, damage and concurrent writers.

Numba's own misses edits to a callee in another file and fails on a truncated entry. This one is
keyed by a hash of all kernel sources, checks each entry, and recompiles if the check fails.
"""

import contextlib
import functools
import hashlib
import logging
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from pixfeed.base import files, presence
from pixfeed.base.errors import PixfeedError
from pixfeed.base.hashing import digest
from pixfeed.base.home import home, read_code, writable_home, write_code
from pixfeed.base.threads import in_background
from pixfeed.kernels.core import helpers, numba_internals
from pixfeed.kernels.targets import portable_target

# The modules outside this package whose constants are compiled into kernels.
SHARED_CONSTANTS = ("limits", "jpeg_tags")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KEPT_SECONDS = 30 * 86_400  # for the kernels of other versions, since their last use


@functools.cache
def folder_name() -> str:
    """Return the folder for this version's kernels, relative to the cache directory."""
    folder = Path(__file__).parents[1]
    constants = [folder.parent / "base" / f"{name}.py" for name in SHARED_CONSTANTS]
    paths = [*sorted(folder.rglob("*.py")), *constants]
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version_info[:2]
    sources = (hashlib.sha256(path.read_bytes()).digest() for path in paths)
    return f"kernels/{digest(versions, *sources)}"


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


@functools.cache
def _targets() -> list[tuple[str, ...]]:
    """Return the target for this CPU, and then the portable one that `pixfeed compile` uses."""
    triple, cpu, features = numba_internals.target()
    return [(triple, cpu, features), (triple, *portable_target(features))]


@functools.cache
def start_compiling(root: Path) -> bool:
    """Return whether this is the first process on the host to compile.

    The first process logs a notice and starts a helper. Kernels of unused versions are deleted.
    """
    with contextlib.suppress(OSError, PixfeedError):
        for folder in root.glob("kernels/*"):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
        # The lock lasts as long as this process does.
        if files.open_lock(root / presence.RUNNING / ".compiling", wait=False) is None:
            return False
    logging.getLogger("pixfeed").warning(
        "pixfeed is compiling kernels for this machine. That takes seconds, and is done only once."
    )
    helpers.start(1)  # a helper takes seconds to start, so start it while this process compiles
    return True


class KernelFiles:
    """The cache files of one function's compiled versions."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def _names(self, arguments: Any) -> list[str]:
        how = list(map(str, arguments)), bool(numba.config.BOUNDSCHECK)
        return [f"{folder_name()}/{self.name}-{digest(how, target)}" for target in _targets()]

    def read(self, arguments: Any) -> bytes | None:
        presence.use(folder_name())
        for name in self._names(arguments):
            for root in (home, writable_home):
                data = read_code(root() / name)
                if data and _checksum(name, data[_CHECKSUM_BYTES:]) == data[:_CHECKSUM_BYTES]:
                    return data[_CHECKSUM_BYTES:]
        return None

    def write(self, arguments: Any, data: bytes) -> None:
        name = self._names(arguments)[0]
        with contextlib.suppress(OSError, PixfeedError):  # only the next start is slower
            write_code(name, _checksum(name, data) + data)

    def _lock(self, arguments: Any) -> Path:
        return writable_home() / presence.RUNNING / Path(self._names(arguments)[0]).name

    def is_wanted(self, arguments: Any) -> bool:
        """Return whether this version is neither in the cache nor being compiled."""
        with contextlib.suppress(OSError, PixfeedError):
            return self.read(arguments) is None and not files.is_locked(self._lock(arguments))
        return False

    def _compile_locked(self, arguments: Any, compile: Callable[[], Any]) -> Any:
        """Compile under a file lock, so that other ranks wait and then load from the cache."""
        with numba_internals.compiler_lock, contextlib.ExitStack() as stack:
            if self.read(arguments) is not None:
                return compile()  # which only loads it
            start_compiling(writable_home())
            with contextlib.suppress(PixfeedError):
                stack.enter_context(files.locked(self._lock(arguments)))
            return numba_internals.compile_quickly(compile)

    def compiling(self, arguments: Any, compile: Callable[[], Any]) -> Any:
        """Compile off the main thread, since LLVM runs for seconds and swallows Ctrl-C."""
        work = functools.partial(self._compile_locked, arguments)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and not numba_internals.compiler_lock.is_locked():
            return in_background(work, compile)
        return work(compile)
