"""Read-only memory maps that hold no file descriptor, so thousands of shards can be open."""

import weakref
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from pixfeed.base import system
from pixfeed.base.errors import DataError
from pixfeed.base.stamps import Stamp

# From this size on a file may well not be in memory, and the system's read-ahead around each
# shuffled row would be wasted: rows are requested one by one instead.
LARGE_FILE = 1 << 28

# Linux allows a process 65,530 maps, and threads and libraries need their share. Files past these
# numbers are read instead.
_MOST_MAPS, _MOST_MAPS_AT_ONCE = 20_000, 4096


class _Map:
    """The owner of mapped pages. NumPy keeps it alive for as long as any view of them."""

    alive: ClassVar["weakref.WeakSet[_Map]"] = weakref.WeakSet()

    def __init__(self, address: int, size: int, unmap: Callable[[], object]) -> None:
        self.alive.add(self)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, True),
        }
        weakref.finalize(self, unmap).atexit = False


def may_map(count: int) -> bool:
    return count <= _MOST_MAPS_AT_ONCE and len(_Map.alive) + count <= _MOST_MAPS


def map_file(stamp: Stamp, scattered: bool = False) -> np.ndarray:
    """Map a file as a uint8 array. `scattered` turns the system's read-ahead off."""
    stamp.check()
    if stamp.size == 0:
        return np.empty(0, np.uint8)
    try:
        with open(stamp.path, "rb") as file:
            address, unmap = system.map_pages(file.fileno(), stamp.size, scattered)
    except OSError as error:
        raise DataError(f"cannot map {stamp.path}: {error.strerror}") from error
    return np.asarray(_Map(address, stamp.size, unmap))
