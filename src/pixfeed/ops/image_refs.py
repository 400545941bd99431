"""A batch of images by reference, so that they are first touched by the kernel that uses them."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base import opcodes as codes
from pixfeed.ops.spec import Spec


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


class ImageRefs:
    """Rows of (address, height, width, kind), as `machine.execute` reads them.

    `owner` keeps the memory alive.
    """

    __slots__ = ("owner", "spec", "table")

    def __init__(self, table: np.ndarray, spec: Spec, owner: Any) -> None:
        self.table, self.spec, self.owner = table, spec, owner

    def __len__(self) -> int:
        return len(self.table)

    @classmethod
    def at(
        cls, addresses: np.ndarray, spec: Spec, owner: Any, kind: int = codes.DENSE
    ) -> "ImageRefs":
        table = np.empty((len(addresses), 4), np.int64)
        table[:] = 0, spec.shape[0], spec.shape[1], kind
        table[:, 0] = addresses
        return cls(table, spec, owner)

    @classmethod
    def files(
        cls, addresses: np.ndarray, lengths: np.ndarray, spec: Spec, exif: bool, owner: Any
    ) -> "ImageRefs":
        table = np.empty((len(addresses), 4), np.int64)
        table[:] = 0, spec.channels + codes.APPLY_EXIF * exif, 0, codes.ENCODED
        table[:, 0], table[:, 2] = addresses, lengths
        return cls(table, spec, owner)

    def file(self, slot: int) -> bytes | None:
        """The encoded image at a slot, or None if it is held as pixels."""
        address, _, length, kind = self.table[slot].tolist()
        return ctypes.string_at(address, length) if kind == codes.ENCODED else None

    def take(self, slots: Any) -> "ImageRefs":
        return ImageRefs(np.ascontiguousarray(self.table[slots]), self.spec, self.owner)


# Images of one size as an array, of mixed sizes as a list, or by reference.
Images = np.ndarray | list[np.ndarray] | ImageRefs


def as_image_refs(images: Images, spec: Spec) -> ImageRefs:
    """Point at arrays that agree with `spec` in dtype, layout and channels."""
    if isinstance(images, ImageRefs):
        return images
    sides = slice(1, 3) if spec.planar else slice(0, 2)
    if isinstance(images, np.ndarray):
        images = np.ascontiguousarray(images)
        size = images.shape[1:][sides]
        sized = spec if spec.shape[:2] == size else spec.sized(*size)
        if len(images) == 1:  # the general way takes as long as transforming a small image
            return ImageRefs(np.array([(address_of(images), *size, codes.DENSE)]), sized, images)
        step = size[0] * size[1] * spec.bytes_per_pixel
        return ImageRefs.at(address_of(images) + step * np.arange(len(images)), sized, images)
    images = [np.ascontiguousarray(image) for image in images]
    rows = [(address_of(image), *image.shape[sides], codes.DENSE) for image in images]
    return ImageRefs(np.array(rows, np.int64).reshape(-1, 4), spec.sized(None, None), images)


def merge(parts: Sequence[tuple[np.ndarray, ImageRefs]], count: int) -> ImageRefs:
    """One batch from (slots, images) parts that agree in dtype, layout and channels."""
    table = np.empty((count, 4), np.int64)
    for slots, part in parts:
        table[slots] = part.table
    spec = parts[0][1].spec
    if any(part.spec.shape != spec.shape for _, part in parts):
        spec = spec.sized(None, None)
    return ImageRefs(table, spec, [part.owner for _, part in parts])
