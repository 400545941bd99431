"""The enums and records that planning shares with the kernels. This module needs no Numba."""

from enum import IntEnum, auto
from typing import NamedTuple

Range = tuple[float, float]


class Border(IntEnum):
    """What lies beyond an edge."""

    CONSTANT = auto()  # a fill value
    EDGE = auto()  # aa|abc
    MIRROR = auto()  # cb|abc
    SYMMETRIC = auto()  # ba|abc
    WRAP = auto()  # the other side


class Filter(IntEnum):
    NEAREST = auto()
    BOX = auto()
    BILINEAR = auto()
    BICUBIC = auto()
    TF_BILINEAR = auto()
    TF_BICUBIC = auto()


class Dtype(IntEnum):
    UINT8 = auto()
    FLOAT32 = auto()
    BFLOAT16 = auto()

    @classmethod
    def named(cls, name: str) -> "Dtype":
        return cls[name.upper()]


class MoveKind(IntEnum):
    """Each says which fields of a `Move` it reads."""

    PAD = auto()  # top, left, bottom, right, border
    CROP = auto()  # top, left, height, width
    CENTER_CROP = auto()  # height, width
    RANDOM_CROP = auto()  # height, width
    CENTER_SQUARE = auto()  # fraction
    FLIP = auto()  # chance, horizontal
    ROLL = auto()  # top and left are the shifts
    AREA_CROP = auto()  # scale, ratio; only before a resize, like the next
    TENSORFLOW_AREA_CROP = auto()  # scale, ratio


class Move(NamedTuple):
    """One pad, crop, flip or roll. `salt` sets its draws apart from those of its neighbours."""

    kind: MoveKind
    salt: int = 0
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0
    height: int = 0
    width: int = 0
    fraction: float = 0.0
    chance: float = 0.0
    horizontal: bool = False
    scale: Range = (0.0, 0.0)
    ratio: Range = (0.0, 0.0)
    border: Border = Border.CONSTANT

    @property
    def is_crop(self) -> bool:
        return self.kind not in (MoveKind.PAD, MoveKind.FLIP, MoveKind.ROLL)

    @property
    def draws(self) -> bool:
        drawn_areas = MoveKind.AREA_CROP, MoveKind.TENSORFLOW_AREA_CROP
        return self.kind in (MoveKind.RANDOM_CROP, MoveKind.FLIP, *drawn_areas)


class Storage(IntEnum):
    """How a source image lies in memory."""

    DENSE = auto()  # height x width x channel
    PLANAR = auto()  # three planes of bytes
    ENCODED = auto()  # an image file


class ImageRef(NamedTuple):
    """Where an image is. Pixels have a height and a width, and a file has the last three."""

    address: int
    height: int
    width: int
    storage: Storage
    length: int
    exif: bool
    slot: int = 0  # the address of an IndexSlot, if it has one


class IndexSlot(NamedTuple):
    """Where the index of one JPEG's entropy decoder is kept: `size` bytes of an open file."""

    descriptor: int
    offset: int
    size: int


class Outcome(IntEnum):
    """What became of one image of a batch. One that was not reached has 0."""

    RUNNING = auto()
    DONE = auto()
    UNDECODED = auto()  # the compiled decoder left it to Pillow
    MISFIT = auto()  # it came out in another size than its slot's
    REFUSED = auto()  # an op could not take it
