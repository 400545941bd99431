"""File reads and page hints through the C library, so that a batch of them needs no GIL."""

import numpy as np

from pixfeed.kernels.codes import ImageRef, Storage
from pixfeed.kernels.core.compiler import Array, entry, u8
from pixfeed.kernels.core.memory import address, array_at, copy_bytes, empty_bytes
from pixfeed.kernels.core.records import reader_of
from pixfeed.kernels.core.system import (
    PAGE,
    close_file,
    is_in_memory,
    open_file,
    read_at,
    size_of,
    will_need,
)

_image_ref_at = reader_of(ImageRef)
_HINT_BYTES = 1 << 17  # the system may cut a longer hint short
_PROBED_RANGES = 8  # roughly how many are checked for being in memory


@entry()
def file_sizes(paths: Array, sizes: Array) -> None:
    """Fill `sizes` with each file's size, or with -1 if the file cannot be opened.

    Each row of `paths` is a zero-terminated name.
    """
    for i in range(len(paths)):
        file = open_file(address(paths) + i * paths.shape[1])
        sizes[i] = -1
        if file >= 0:
            sizes[i] = size_of(file)
            close_file(file)


@entry()
def read_ranges(paths: Array, starts: Array, lengths: Array, targets: Array) -> int:
    """Read a range of each file to an address. Return the index of the first short read, or -1.

    Only one file is open at a time.
    """
    for i in range(len(paths)):
        file, done = open_file(address(paths) + i * paths.shape[1]), 0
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
    """Prefetch memory-mapped ranges from disk, unless a sample of them is already in memory."""
    missing = False
    for i in range(0, len(addresses), max(1, len(addresses) // _PROBED_RANGES)):
        page = addresses[i] // PAGE * PAGE
        missing |= not is_in_memory(page)
    i = 0
    while missing and i < len(addresses):
        start, end = addresses[i] // PAGE * PAGE, addresses[i] + lengths[i]
        i += 1
        while i < len(addresses) and 0 <= addresses[i] - end < PAGE:
            end = addresses[i] + lengths[i]
            i += 1
        for page in range(start, end, _HINT_BYTES):
            will_need(page, min(_HINT_BYTES, end - page))


@entry()
def copy_images(table: Array, pixel_bytes: int) -> Array:
    """Copy what a table of ImageRefs points to into one new buffer, and point the table at that."""
    lengths, total = np.empty(len(table), np.int64), 0
    for i in range(len(table)):
        ref = _image_ref_at(address(table[i]))
        is_file = ref.storage == Storage.ENCODED
        lengths[i] = ref.length if is_file else ref.height * ref.width * pixel_bytes
        total += lengths[i]
    buffer, at = empty_bytes(total), 0
    for i in range(len(table)):
        ref = _image_ref_at(address(table[i]))
        copy_bytes(array_at(ref.address, u8, lengths[i]), 0, buffer, at, lengths[i])
        ref.address = address(buffer) + at
        at += lengths[i]
    return buffer
