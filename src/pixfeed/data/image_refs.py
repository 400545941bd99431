"""A batch of images by reference, so that they are first touched by the kernel that uses them."""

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
    """A row of `table` is an ImageRef. `owner` keeps the memory that they point to alive."""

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
        """Images of the one size that `spec` has."""
        shared = ImageRef(0, spec.shape[0], spec.shape[1], storage, 0, False)
        return cls(_table(addresses, shared), spec, owner)

    @classmethod
    def of_sizes(
        cls, addresses: np.ndarray, sizes: np.ndarray, spec: Spec, owner: Any
    ) -> "ImageRefs":
        """Images with a height and a width each."""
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
        """The height and width of each image, and zeros for a file until `sizes_of` has seen it."""
        return self.table[:, _HEIGHT : _WIDTH + 1]

    @property
    def lengths(self) -> np.ndarray:
        """The bytes of each file, and 0 for pixels."""
        return self.table[:, _LENGTH]

    def with_index(self, slots: np.ndarray, owner: Any) -> "ImageRefs":
        """`slots` has an IndexSlot for each file, and `owner` keeps their descriptors open."""
        self.table[:, _SLOT] = address_of(slots) + slots.strides[0] * np.arange(len(slots))
        return ImageRefs(self.table, self.spec, (self.owner, slots, owner), (slots, owner))

    def storages(self) -> tuple[bool, bool]:
        """Whether any image is planar, and whether any is a file."""
        # Through bytes, since a NumPy comparison would give the GIL away and wait to get it back.
        found = self.table[:, _STORAGE].tobytes()
        return Storage.PLANAR in found, Storage.ENCODED in found

    def file(self, slot: int) -> bytes | None:
        """The encoded image at a slot, or None if it is held as pixels."""
        ref = self[slot]
        return ctypes.string_at(ref.address, ref.length) if ref.storage == Storage.ENCODED else None

    def conversion(self, slot: int) -> Conversion:
        ref = self[slot]
        return Conversion(ref.background, bool(ref.narrows))

    def file_in_place(self, slot: int) -> np.ndarray:
        """`file` without a copy. It is valid only while this is alive."""
        ref = self[slot]
        memory: Any = _ANY_MEMORY.from_address(ref.address)
        return np.frombuffer(memory, np.uint8, ref.length)

    def pixels_in_place(self, slot: int) -> np.ndarray | None:
        """Like `file_in_place`, for channels-last pixels. None if they lie otherwise."""
        ref, spec = self[slot], self.spec
        if ref.storage != Storage.DENSE or spec.planar:
            return None
        memory: Any = _ANY_MEMORY.from_address(ref.address)
        count = ref.height * ref.width * spec.channels
        return np.frombuffer(memory, spec.dtype, count).reshape(ref.height, ref.width, -1)

    def take(self, slots: Any) -> "ImageRefs":
        return ImageRefs(np.ascontiguousarray(self.table[slots]), self.spec, self.owner, self.index)

    def copied(self) -> "ImageRefs":
        """The same images in memory of their own, so that what they lay in may go."""
        from pixfeed.kernels.reading import copy_images

        table = self.table.copy()
        buffer = copy_images(table, self.spec.bytes_per_pixel)
        return ImageRefs(table, self.spec, (buffer, self.index), self.index)


# Images of one size as an array, or of mixed sizes as a list.
ImageArrays = np.ndarray | list[np.ndarray]
Images = ImageArrays | ImageRefs


def as_image_refs(images: Images, spec: Spec) -> ImageRefs:
    """Point at arrays that agree with `spec` in dtype, layout and channels."""
    if isinstance(images, ImageRefs):
        return images
    sides = slice(1, 3) if spec.planar else slice(0, 2)
    if isinstance(images, np.ndarray):
        images = np.ascontiguousarray(images)
        height, width = size = images.shape[1:][sides]
        sized = spec if spec.shape[:2] == size else spec.sized(*size)
        if len(images) == 1:  # the general way takes as long as transforming a small image
            only = address_of(images), height, width, int(Storage.DENSE), 0, 0, 0, 0, 0
            return ImageRefs(np.array([only]), sized, images)
        offsets = height * width * spec.bytes_per_pixel * np.arange(len(images))
        return ImageRefs.of_pixels(address_of(images) + offsets, sized, images)
    images = [np.ascontiguousarray(image) for image in images]
    addresses = np.array([address_of(image) for image in images], np.int64)
    sizes = np.array([image.shape[sides] for image in images], np.int64).reshape(-1, 2)
    return ImageRefs.of_sizes(addresses, sizes, spec.sized(None, None), images)


def sizes_of(images: Images, planar: bool = False) -> np.ndarray:
    """Each image's height and width. A file's come from its header, after its EXIF turn."""
    if not isinstance(images, ImageRefs):
        sides = slice(1, 3) if planar else slice(0, 2)
        if isinstance(images, np.ndarray):
            return np.tile(np.array(images.shape[1:][sides], np.int64), (len(images), 1))
        return np.array([image.shape[sides] for image in images], np.int64).reshape(-1, 2)
    for slot in np.flatnonzero(images.sizes[:, 0] == 0).tolist():
        try:
            header = image_files.header(images.file(slot) or b"")
            images.sizes[slot] = header.size(bool(images[slot].exif))
        except DataError as error:
            raise SlotError(slot, str(error)) from error.__cause__
    return images.sizes.copy()


def merge(parts: Sequence[tuple[np.ndarray, ImageRefs]], count: int) -> ImageRefs:
    """One batch from (slots, images) parts that agree in dtype, layout and channels."""
    table = np.empty((count, len(ImageRef._fields)), np.int64)
    for slots, part in parts:
        table[slots] = part.table
    spec = parts[0][1].spec
    if any(part.spec.shape != spec.shape for _, part in parts):
        spec = spec.sized(None, None)
    return ImageRefs(table, spec, [part.owner for _, part in parts])
