"""File reads and page hints through the C library, so that a batch of them needs no GIL."""

import mmap

from numba import types

from pixfeed.kernels.core.compiler import Array, entry, i32
from pixfeed.kernels.core.memory import address, empty_bytes

_word = types.intp
_open = types.ExternalFunction("open", types.int32(_word, types.int32))
_close = types.ExternalFunction("close", types.int32(types.int32))
_seek = types.ExternalFunction("lseek", _word(types.int32, _word, types.int32))
_read = types.ExternalFunction("pread", _word(types.int32, _word, _word, _word))
_advise = types.ExternalFunction("madvise", types.int32(_word, _word, types.int32))
_resident = types.ExternalFunction("mincore", types.int32(_word, _word, _word))

_PAGE, _WILL_NEED, _FROM_END = mmap.PAGESIZE, mmap.MADV_WILLNEED, 2
_HINT = 1 << 17  # the system may cut a longer hint short


@entry()
def file_sizes(paths: Array, sizes: Array) -> None:
    """Each row of `paths` is a zero-terminated name. A file that cannot be opened gets -1."""
    for i in range(len(paths)):
        file = _open(address(paths) + i * paths.shape[1], i32(0))
        sizes[i] = -1
        if file >= 0:
            sizes[i] = _seek(file, 0, i32(_FROM_END))
            _close(file)


@entry()
def read_ranges(paths: Array, starts: Array, lengths: Array, targets: Array) -> int:
    """Read a range of each file to an address. Gives the first that fell short, or -1.

    Only one file is open at a time.
    """
    for i in range(len(paths)):
        file, done = _open(address(paths) + i * paths.shape[1], i32(0)), 0
        if file < 0:
            return i
        while done < lengths[i]:
            got = _read(file, targets[i] + done, lengths[i] - done, starts[i] + done)
            if got <= 0:
                break
            done += got
        _close(file)
        if done < lengths[i]:
            return i
    return -1


@entry()
def request_pages(addresses: Array, lengths: Array) -> None:
    """Have the disk fetch these mapped ranges side by side, unless a sample is in memory."""
    flag, missing = empty_bytes(8), False
    for i in range(0, len(addresses), max(1, len(addresses) // 8)):
        page = addresses[i] // _PAGE * _PAGE
        missing |= _resident(page, 1, address(flag)) != 0 or flag[0] & 1 == 0
    i = 0
    while missing and i < len(addresses):
        start, end = addresses[i] // _PAGE * _PAGE, addresses[i] + lengths[i]
        i += 1
        while i < len(addresses) and 0 <= addresses[i] - end < _PAGE:
            end = addresses[i] + lengths[i]
            i += 1
        for page in range(start, end, _HINT):
            _advise(page, min(_HINT, end - page), i32(_WILL_NEED))
