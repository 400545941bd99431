"""Batches of images held by reference, so that no pixel is read before a kernel needs it."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.codecs import image_files
from pixfeed.codecs.conversion import Conversion
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import ImageRef, Storage

_ADDRESS, _HEIGHT, _WIDTH, _STORAGE, _LENGTH, _EXIF, _SLOT, *_ = range(len(ImageRef._fields))


_ANY_MEMORY = ctypes.c_uint8 * (1 << 40)  # ctypes would keep a new type for each length


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


@functools.lru_cache
def _row(shared: ImageRef) -> np.ndarray:
    return np.array([shared], np.int64)


def _table(addresses: np.ndarray, shared: ImageRef) -> np.ndarray:
    table = _row(shared).repeat(len(addresses), axis=0)
    table[:, _ADDRESS] = addresses
    return table


class ImageRefs:
    """A batch of image references, one per row of `table`. `owner` keeps their memory alive."""

    __slots__ = ("index", "owner", "spec", "table")

    def __init__(self, table: np.ndarray, spec: Spec, owner: Any, index: Any = None) -> None:
        self.table, self.spec, self.owner = table, spec, owner
        self.index = index  # the part of `owner` that the files' IndexSlots need

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, slot: int) -> ImageRef:
        return ImageRef(*self.table[slot].tolist())

    @classmethod
    def of_pixels(
        cls, addresses: np.ndarray, spec: Spec, owner: Any, storage: Storage = Storage.DENSE
    ) -> "ImageRefs":
        """Create references to images that all have the size in `spec`."""
        shared = ImageRef(0, spec.shape[0], spec.shape[1], storage, 0, False)
        return cls(_table(addresses, shared), spec, owner)

    @classmethod
    def of_sizes(
        cls, addresses: np.ndarray, sizes: np.ndarray, spec: Spec, owner: Any
    ) -> "ImageRefs":
        """Create references to images that each have their own height and width."""
        table = _table(addresses, ImageRef(0, 0, 0, Storage.DENSE, 0, False))
        table[:, [_HEIGHT, _WIDTH]] = sizes
        return cls(table, spec, owner)

    @classmethod
    def of_files(
        cls,
        addresses: np.ndarray,
        lengths: np.ndarray,
        spec: Spec,
        exif: bool,
        conversion: Conversion,
        owner: Any,
    ) -> "ImageRefs":
        table = _table(addresses, ImageRef(0, 0, 0, Storage.ENCODED, 0, exif, 0, *conversion))
        table[:, _LENGTH] = lengths
        return cls(table, spec, owner)

    @property
    def addresses(self) -> np.ndarray:
        return self.table[:, _ADDRESS]

    @property
    def sizes(self) -> np.ndarray:
        """The height and width of each image. A file has zeros until `sizes_of` has read it."""
        return self.table[:, _HEIGHT : _WIDTH + 1]

    @property
    def lengths(self) -> np.ndarray:
        """The size in bytes of each file, or 0 for an image that is held as pixels."""
        return self.table[:, _LENGTH]

    def with_index(self, slots: np.ndarray, owner: Any) -> "ImageRefs":
        """Attach an IndexSlot to each file. `owner` keeps the slots' descriptors open."""
        self.table[:, _SLOT] = address_of(slots) + slots.strides[0] * np.arange(len(slots))
        return ImageRefs(self.table, self.spec, (self.owner, slots, owner), (slots, owner))

    def storages(self) -> tuple[bool, bool]:
        """Return whether any image is stored channels-first, and whether any is a file."""
        # Search as bytes, since a NumPy comparison would release the GIL and wait to get it back.
        found = self.table[:, _STORAGE].tobytes()
        return Storage.PLANAR in found, Storage.ENCODED in found

    def file(self, slot: int) -> bytes | None:
        """Return the encoded image at a slot, or None if it is held as pixels."""
        ref = self[slot]
        return ctypes.string_at(ref.address, ref.length) if ref.storage == Storage.ENCODED else None

    def conversion(self, slot: int) -> Conversion:
        ref = self[slot]
        return Conversion(ref.background, bool(ref.narrows))

    def file_in_place(self, slot: int) -> np.ndarray:
        """Return a file's bytes without copying. They are valid only while this object lives."""
        ref = self[slot]
        memory: Any = _ANY_MEMORY.from_address(ref.address)
        return np.frombuffer(memory, np.uint8, ref.length)

    def pixels_in_place(self, slot: int) -> np.ndarray | None:
        """Return a view of channels-last pixels, as `file_in_place` does, or else None."""
        ref, spec = self[slot], self.spec
        if ref.storage != Storage.DENSE or spec.planar:
            return None
        memory: Any = _ANY_MEMORY.from_address(ref.address)
        count = ref.height * ref.width * spec.channels
        return np.frombuffer(memory, spec.dtype, count).reshape(ref.height, ref.width, -1)

    def take(self, slots: Any) -> "ImageRefs":
        return ImageRefs(np.ascontiguousarray(self.table[slots]), self.spec, self.owner, self.index)

    def copied(self) -> "ImageRefs":
        """Copy the images into a new buffer, so that their original memory can be freed."""
        from pixfeed.kernels.reading import copy_images

        table = self.table.copy()
        buffer = copy_images(table, self.spec.bytes_per_pixel)
        return ImageRefs(table, self.spec, (buffer, self.index), self.index)


# Images of one size as an array, or of mixed sizes as a list.
ImageArrays = np.ndarray | list[np.ndarray]
Images = ImageArrays | ImageRefs


def as_image_refs(images: Images, spec: Spec) -> ImageRefs:
    """Create references to arrays that agree with `spec` in dtype, layout and channels."""
    if isinstance(images, ImageRefs):
        return images
    if isinstance(images, np.ndarray):
        images = np.ascontiguousarray(images)
        height, width = size = images.shape[2:4] if spec.planar else images.shape[1:3]
        sized = spec if spec.shape[:2] == size else spec.sized(*size)
        if len(images) == 1:  # the general way takes as long as transforming a small image
            only = address_of(images), height, width, int(Storage.DENSE), 0, 0, 0, 0, 0
            return ImageRefs(np.array([only]), sized, images)
        offsets = height * width * spec.bytes_per_pixel * np.arange(len(images))
        return ImageRefs.of_pixels(address_of(images) + offsets, sized, images)
    images = [np.ascontiguousarray(image) for image in images]
    addresses = np.array([address_of(image) for image in images], np.int64)
    sizes = sizes_of(images, spec.planar)
    return ImageRefs.of_sizes(addresses, sizes, spec.sized(None, None), images)


def sizes_of(images: Images, planar: bool = False) -> np.ndarray:
    """Return each image's height and width. A file's come from its header, after EXIF rotation."""
    if not isinstance(images, ImageRefs):
        sides = slice(1, 3) if planar else slice(0, 2)
        if isinstance(images, np.ndarray):
            return np.tile(np.array(images.shape[1:][sides], np.int64), (len(images), 1))
        return np.array([image.shape[sides] for image in images], np.int64).reshape(-1, 2)
    is_unread = len(images) > 1 and not images.sizes.any()
    if is_unread and images.file_in_place(0)[:2].tobytes() == b"\xff\xd8":  # a JPEG
        from pixfeed.kernels.jpeg.decode import read_sizes  # it needs no GIL, and copies no file

        table = np.ascontiguousarray(images.table)
        sizes = np.zeros((len(table), 2), np.int64)
        read_sizes(address_of(table), table.strides[0], sizes)
        images.sizes[:] = sizes
    for slot in np.flatnonzero(images.sizes[:, 0] == 0).tolist():
        try:
            header = image_files.header(images.file(slot) or b"")
            images.sizes[slot] = header.size(bool(images[slot].exif))
        except DataError as error:
            raise SlotError(slot, str(error)) from error.__cause__
    return images.sizes.copy()


def merge(parts: Sequence[tuple[np.ndarray, ImageRefs]], count: int) -> ImageRefs:
    """Merge (slots, images) parts that agree in dtype, layout and channels into one batch."""
    table = np.empty((count, len(ImageRef._fields)), np.int64)
    for slots, part in parts:
        table[slots] = part.table
    spec = parts[0][1].spec
    if any(part.spec.shape != spec.shape for _, part in parts):
        spec = spec.sized(None, None)
    return ImageRefs(table, spec, [part.owner for _, part in parts])
