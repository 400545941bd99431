"""Reads ranges of files into one buffer, without the GIL and with no file left open."""

from collections.abc import Sequence

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.limits import MAX_RECORD_BYTES
from pixfeed.base.memory import Workspace
from pixfeed.base.stamps import Stamp
from pixfeed.base.system import c_path, from_c_path
from pixfeed.data.image_refs import address_of

# A map keeps its own file alive, so for maps a sample of the files is enough to notice a rewrite.
_MOST_MAPS_CHECKED = 16


def terminated(paths: Sequence[str]) -> np.ndarray:
    """Encode paths for the C library, as rows of null-terminated bytes."""
    names = np.array([c_path(path) for path in paths], "S")
    width = names.dtype.itemsize // 2 * 2 + 4  # Windows takes two bytes for each character
    return names.astype(f"S{width}").view(np.uint8).reshape(len(names), width)


def unreadable(names: np.ndarray, slot: int) -> SlotError:
    try:
        with open(from_c_path(names[slot].tobytes()), "rb"):
            return SlotError(slot, "the file is shorter than it was; load the dataset again")
    except OSError as error:
        return SlotError(slot, f"the file cannot be read: {error.strerror}")


def read_ranges(
    names: np.ndarray, starts: np.ndarray, lengths: np.ndarray, space: Workspace
) -> tuple[np.ndarray, np.ndarray]:
    """Read the ranges into one buffer, and return it with the address of each range.

    `names` are paths as `terminated` returns them.
    """
    from pixfeed.kernels import reading

    if len(lengths) and lengths.max() > MAX_RECORD_BYTES:
        reason = f"the file has {lengths.max():,} bytes, past the limit of {MAX_RECORD_BYTES:,}"
        raise SlotError(int(lengths.argmax()), reason)
    space.charge(size := int(lengths.sum()))
    buffer = np.empty(size, np.uint8)
    addresses = np.cumsum(lengths) - lengths + address_of(buffer)
    if (slot := reading.read_ranges(names, starts, lengths, addresses)) >= 0:
        raise unreadable(names, slot)
    return buffer, addresses


def read_stamped(
    stamps: Sequence[Stamp],
    files: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    space: Workspace,
) -> tuple[np.ndarray, np.ndarray]:
    """Read range k from `stamps[files[k]]`, and check that those files have not changed."""
    used, slots, inverse = np.unique(files, return_index=True, return_inverse=True)
    touched = [stamps[number] for number in used.tolist()]
    names = terminated([stamp.path for stamp in touched])[inverse]
    read = read_ranges(names, starts, lengths, space)
    for stamp, slot in zip(touched, slots.tolist(), strict=True):  # after reading, to avoid a race
        try:
            stamp.check()
        except DataError as error:
            raise SlotError(slot, str(error)) from None
    return read


def check_mapped(stamps: Sequence[Stamp], files: np.ndarray) -> None:
    """Check mapped files before use, since reading one that has shrunk would kill the process."""
    if len(stamps) > 1:
        stamps = [stamps[number] for number in set(files[:_MOST_MAPS_CHECKED].tolist())]
    for stamp in stamps:
        stamp.check()
