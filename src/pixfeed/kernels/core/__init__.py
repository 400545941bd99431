"""Building blocks for kernels: the compiler, vectors, memory, random numbers and ops."""

import importlib

from pixfeed.base.lazy import collector_paused

with collector_paused():
    importlib.import_module("numba")
