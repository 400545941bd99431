"""What kernels are written with: the compiler, vectors, memory, draws and the op protocol."""

import importlib

from pixfeed.base.lazy import collector_paused

with collector_paused():
    importlib.import_module("numba")
