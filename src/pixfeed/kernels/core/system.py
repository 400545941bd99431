"""System calls for kernels, under the same names on POSIX and Windows.

A path is the address of a `system.c_path`, and a file is a C library file descriptor.
"""

import ctypes
import mmap
import sys
import time
from typing import Any

import llvmlite.binding
from numba import types

from pixfeed.kernels.core.compiler import i32, i64, internal, u8
from pixfeed.kernels.core.memory import address, array_at, stack_words

_word, _int = types.intp, types.int32
PAGE = mmap.PAGESIZE
_FROM_END = 2

if sys.platform == "win32":

    def _imported(library: str, name: str, signature: Any) -> Any:
        where = ctypes.cast(getattr(ctypes.CDLL(library), name), ctypes.c_void_p).value
        llvmlite.binding.add_symbol(f"pixfeed_{name}", where)
        return types.ExternalFunction(f"pixfeed_{name}", signature)

    _open = _imported("ucrtbase", "_wopen", _int(_word, _int))
    close_file = _imported("ucrtbase", "_close", _int(_int))
    _seek = _imported("ucrtbase", "_lseeki64", _word(_int, _word, _int))
    _handle = _imported("ucrtbase", "_get_osfhandle", _word(_int))
    _read = _imported("kernel32", "ReadFile", _int(_word, _word, _int, _word, _word))
    _write = _imported("kernel32", "WriteFile", _int(_word, _word, _int, _word, _word))
    _ticks = _imported("kernel32", "QueryPerformanceCounter", _int(_word))
    _frequency = _imported("kernel32", "QueryPerformanceFrequency", _int(_word))
    _READING = 0x8000  # O_RDONLY | O_BINARY
    _OFFSET, _DONE, _CELLS = 2, 4, 5  # the four cells of an OVERLAPPED, and one for a count

    def _transfer(call: Any) -> Any:
        def transfer(file: int, data: int, count: int, offset: int) -> int:
            cells = array_at(stack_words(_CELLS), i64, _CELLS)
            cells[_OFFSET] = offset
            done = address(cells) + 8 * _DONE
            call(_handle(file), data, i32(min(count, 1 << 30)), done, address(cells))
            return int(cells[_DONE])

        transfer.__qualname__ += call.symbol
        return internal()(transfer)

    read_at, write_at = _transfer(_read), _transfer(_write)

    @internal(inline=True)
    def nanoseconds() -> int:
        cells = array_at(stack_words(2), i64, 2)
        _ticks(address(cells))
        _frequency(address(cells) + 8)
        return int(cells[0] * (1e9 / cells[1]))

    @internal(inline=True)
    def is_in_memory(page: int) -> bool:
        return True

    @internal(inline=True)
    def will_need(page: int, count: int) -> None:
        """Do nothing: on Windows, pages are fetched only when they are touched."""

else:
    _open = types.ExternalFunction("open", _int(_word, _int))
    close_file = types.ExternalFunction("close", _int(_int))
    _seek = types.ExternalFunction("lseek", _word(_int, _word, _int))
    read_at = types.ExternalFunction("pread", _word(_int, _word, _word, _word))
    write_at = types.ExternalFunction("pwrite", _word(_int, _word, _word, _word))
    _advise = types.ExternalFunction("madvise", _int(_word, _word, _int))
    _resident = types.ExternalFunction("mincore", _int(_word, _word, _word))
    _get_time = types.ExternalFunction("clock_gettime", _int(_int, _word))
    _READING = 0  # O_RDONLY
    _MONOTONIC, _WILL_NEED = time.CLOCK_MONOTONIC, mmap.MADV_WILLNEED

    @internal(inline=True)
    def nanoseconds() -> int:
        cells = array_at(stack_words(2), i64, 2)
        _get_time(i32(_MONOTONIC), address(cells))
        result: int = cells[0] * 1_000_000_000 + cells[1]
        return result

    @internal(inline=True)
    def is_in_memory(page: int) -> bool:
        flag = array_at(stack_words(1), u8, 1)
        return bool(_resident(page, 1, address(flag)) == 0 and flag[0] & 1)

    @internal(inline=True)
    def will_need(page: int, count: int) -> None:
        _advise(page, count, i32(_WILL_NEED))


@internal(inline=True)
def open_file(path: int) -> Any:
    """Open a file for reading. Return its descriptor, which is negative on failure."""
    return _open(path, i32(_READING))


@internal(inline=True)
def size_of(file: int) -> Any:
    return _seek(file, 0, i32(_FROM_END))
