"""The calls of the C library that kernels make."""

import time

from numba import types

from pixfeed.kernels.core.compiler import Array, i32, internal
from pixfeed.kernels.core.memory import address

_word, _int = types.intp, types.int32
open_file = types.ExternalFunction("open", _int(_word, _int))
close_file = types.ExternalFunction("close", _int(_int))
seek = types.ExternalFunction("lseek", _word(_int, _word, _int))
read_at = types.ExternalFunction("pread", _word(_int, _word, _word, _word))
write_at = types.ExternalFunction("pwrite", _word(_int, _word, _word, _word))
advise = types.ExternalFunction("madvise", _int(_word, _word, _int))
resident = types.ExternalFunction("mincore", _int(_word, _word, _word))
_get_time = types.ExternalFunction("clock_gettime", _int(_int, _word))
_MONOTONIC = time.CLOCK_MONOTONIC


@internal(inline=True)
def nanoseconds(room: Array) -> int:
    """`room` is two int64 to work in."""
    _get_time(i32(_MONOTONIC), address(room))
    return int(room[0] * 1_000_000_000 + room[1])
