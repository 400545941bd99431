"""File reads and page hints through the C library, so that a batch of them needs no GIL."""

import mmap

from pixfeed.kernels.core.compiler import Array, entry, i32
from pixfeed.kernels.core.memory import address, empty_bytes
from pixfeed.kernels.core.system import advise, close_file, open_file, read_at, resident, seek

_PAGE, _WILL_NEED, _FROM_END = mmap.PAGESIZE, mmap.MADV_WILLNEED, 2
_HINT = 1 << 17  # the system may cut a longer hint short


@entry()
def file_sizes(paths: Array, sizes: Array) -> None:
    """Each row of `paths` is a zero-terminated name. A file that cannot be opened gets -1."""
    for i in range(len(paths)):
        file = open_file(address(paths) + i * paths.shape[1], i32(0))
        sizes[i] = -1
        if file >= 0:
            sizes[i] = seek(file, 0, i32(_FROM_END))
            close_file(file)


@entry()
def read_ranges(paths: Array, starts: Array, lengths: Array, targets: Array) -> int:
    """Read a range of each file to an address. Gives the first that fell short, or -1.

    Only one file is open at a time.
    """
    for i in range(len(paths)):
        file, done = open_file(address(paths) + i * paths.shape[1], i32(0)), 0
        if file < 0:
            return i
        while done < lengths[i]:
            got = read_at(file, targets[i] + done, lengths[i] - done, starts[i] + done)
            if got <= 0:
                break
            done += got
        close_file(file)
        if done < lengths[i]:
            return i
    return -1


@entry()
def request_pages(addresses: Array, lengths: Array) -> None:
    """Have the disk fetch these mapped ranges side by side, unless a sample is in memory."""
    flag, missing = empty_bytes(8), False
    for i in range(0, len(addresses), max(1, len(addresses) // 8)):
        page = addresses[i] // _PAGE * _PAGE
        missing |= resident(page, 1, address(flag)) != 0 or flag[0] & 1 == 0
    i = 0
    while missing and i < len(addresses):
        start, end = addresses[i] // _PAGE * _PAGE, addresses[i] + lengths[i]
        i += 1
        while i < len(addresses) and 0 <= addresses[i] - end < _PAGE:
            end = addresses[i] + lengths[i]
            i += 1
        for page in range(start, end, _HINT):
            advise(page, min(_HINT, end - page), i32(_WILL_NEED))
