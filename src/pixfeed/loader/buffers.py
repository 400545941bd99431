"""Reuses batch memory, because page faults on fresh arrays cost more than filling them."""

import math
from typing import Any

import numpy as np

from pixfeed.base.system import fresh_pages
from pixfeed.data.image_refs import address_of

_ALIGNMENT = 64  # what JAX and TensorFlow need to take an array without a copy
_SMALLEST = 1 << 16  # bytes; smaller arrays are not pooled
_MOST_SIZES = 8
_OWN_PAGES = 1 << 22  # bytes; larger blocks are mapped directly


def _fresh(size: int) -> np.ndarray:
    """Allocate a block. Large ones bypass malloc, which would keep them in each thread's heap."""
    if size < _OWN_PAGES:
        return np.empty(size, np.uint8)
    return np.frombuffer(fresh_pages(size), np.uint8)


class _Lease:
    """The owner of a batch's memory, which frees it once no view in any framework is left."""

    __slots__ = ("__array_interface__", "block", "free", "most")

    def __init__(
        self, block: tuple[np.ndarray, int], size: int, free: list[Any], most: int
    ) -> None:
        self.block, self.free, self.most = block, free, most
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (block[1], False),
        }

    def __del__(self) -> None:
        if len(self.free) < self.most:
            self.free.append(self.block)


class BufferPool:
    """A pool of free memory blocks, grouped by size.

    Each size keeps two blocks, or as many as `most` and `most_bytes` allow. The most recently freed
    block is reused first, since it is still in the CPU's cache.
    """

    def __init__(self, most: int, most_bytes: int) -> None:
        self.most, self.most_bytes = most, most_bytes
        self._free: dict[int, list[tuple[np.ndarray, int]]] = {}

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return BufferPool, (self.most, self.most_bytes)

    def clear(self) -> None:
        lists, self._free = list(self._free.values()), {}
        for free in lists:
            free.clear()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        if size not in self._free:
            idle = sum(other * len(free) for other, free in list(self._free.items()))
            if len(self._free) >= _MOST_SIZES or idle + size > self.most_bytes:  # reuse is unlikely
                self.clear()
        free = self._free.setdefault(size, [])
        try:
            block = free.pop()
        except IndexError:
            memory = _fresh(size + _ALIGNMENT)
            block = memory, -(-address_of(memory) // _ALIGNMENT) * _ALIGNMENT
        most = min(self.most, max(2, self.most_bytes // size))
        return np.asarray(_Lease(block, size, free, most)).view(dtype).reshape(shape)
