"""Kernels that are called by address, and compiling several of them on several cores."""

import importlib
from collections.abc import Iterable
from typing import Any

from pixfeed.base.home import writable_home
from pixfeed.base.lazy import collector_paused
from pixfeed.kernels.core import helpers, numba_internals
from pixfeed.kernels.core.cache import KernelFiles, start_compiling

# The kernels of every pixfeed module imported so far, by name.
DECLARED: dict[str, "Kernel"] = {}


class Kernel:
    """A function that is compiled, or loaded from the cache, when its address is first needed."""

    def __init__(self, function: Any, signature: Any) -> None:
        self.function, self.signature = function, signature
        self.name = f"{function.__module__}:{function.__qualname__}"
        self._address = 0
        if "<locals>" not in self.name:
            DECLARED.setdefault(self.name, self)

    @property
    def address(self) -> int:
        # Python 3.11's cached_property would hold a lock, which a forked child could inherit.
        if not self._address:
            self._address = numba_internals.address_of(self.function, self.signature)
        return self._address

    def is_wanted(self) -> bool:
        """Return whether the kernel still needs compiling, and no process has started on it."""
        if numba_internals.is_loaded(self.function, self.signature) or self.name not in DECLARED:
            return False
        return KernelFiles(self.function).is_wanted(numba_internals.arguments_of(self.signature))


def _compile_wanted(kernels: Iterable[Kernel]) -> None:
    for kernel in kernels:
        if kernel.is_wanted():
            _ = kernel.address


def compile_together(kernels: Iterable[Kernel]) -> None:
    """Compile kernels in parallel with helper processes.

    List the slowest first: this process takes the first one, because it can start at once.
    """
    wanted = [kernel for kernel in dict.fromkeys(kernels) if kernel.is_wanted()]
    if len(wanted) > 1 and start_compiling(writable_home()):
        helpers.send([kernel.name for kernel in wanted[1:]])
    _compile_wanted([*wanted[:1], *reversed(wanted[1:])])  # the helpers work from the front


@collector_paused()
def serve_as_helper() -> None:
    numba_internals.start_up()
    names = helpers.receive()
    for name in names:
        importlib.import_module(name.partition(":")[0])
    _compile_wanted(DECLARED[name] for name in names)
