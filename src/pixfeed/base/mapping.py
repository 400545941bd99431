"""Read-only memory maps that hold no file descriptor, so thousands of shards can be open."""

import ctypes
import mmap
import os
import weakref
from typing import ClassVar

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.stamps import Stamp

# From this size on a file may well not be in memory, and the system's read-ahead around each
# shuffled row would be wasted: rows are asked for one by one instead.
LARGE_FILE = 1 << 28

# Linux allows a process 65,530 maps, and threads and libraries need their share. Files past these
# numbers are read instead.
_MOST_MAPS, _MOST_MAPS_AT_ONCE = 20_000, 4096

if os.name != "posix":
    raise ImportError("pixfeed needs a POSIX system; on Windows, use WSL")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class _Map:
    """Owns the pages; NumPy keeps it alive for as long as any view of them."""

    alive: ClassVar["weakref.WeakSet[_Map]"] = weakref.WeakSet()

    def __init__(self, address: int, size: int) -> None:
        self.alive.add(self)
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, True),
        }
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


def may_map(count: int) -> bool:
    return count <= _MOST_MAPS_AT_ONCE and len(_Map.alive) + count <= _MOST_MAPS


def still_maps(address: int, path: str) -> bool:
    """False if the system says that the map at an address is of a file no longer at `path`."""
    try:
        with open("/proc/self/maps", "rb") as table:
            lines = table.read().splitlines()
    except OSError:
        return True
    for line in lines:
        span, *_, name = line.split(maxsplit=5)
        start, end = (int(number, 16) for number in span.split(b"-"))
        if start <= address < end:
            return name == os.fsencode(os.path.realpath(path))
    return False


def map_file(stamp: Stamp, scattered: bool = False) -> np.ndarray:
    """The file's bytes. `scattered` turns the system's read-ahead off."""
    stamp.check()
    if stamp.size == 0:
        return np.empty(0, np.uint8)
    try:
        with open(stamp.path, "rb") as file:
            address = _libc.mmap(
                None, stamp.size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0
            )
            if address == ctypes.c_void_p(-1).value:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        raise DataError(f"cannot map {stamp.path}: {error.strerror}") from error
    if scattered:
        _libc.madvise(address, stamp.size, mmap.MADV_RANDOM)
    return np.asarray(_Map(address, stamp.size))
