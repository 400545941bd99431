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
    TF_LEGACY_BILINEAR = auto()
    RANDOM = auto()  # bilinear or bicubic, by a coin
    LANCZOS = auto()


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
    SIZED_CROP = auto()  # height and width at least, and bottom and right at most, if they fit
    MIDDLE_CROP = auto()  # height, width; an odd margin's larger half comes last
    PAD_TO = auto()  # height, width; fraction is the share that goes before
    PAD_TO_MULTIPLE = auto()  # likewise
    PAD_IF_SMALL = auto()  # height, width; what a side lacks goes both before and after
    ZOOM_OUT = auto()  # chance, scale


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
    grid: int = 1  # lengths count cells of so many pixels, to keep pictures at two scales in line

    @property
    def is_crop(self) -> bool:
        return "CROP" in self.kind.name or self.kind == MoveKind.CENTER_SQUARE

    @property
    def is_random(self) -> bool:
        return self.kind in (
            MoveKind.RANDOM_CROP, MoveKind.FLIP, MoveKind.AREA_CROP, MoveKind.TENSORFLOW_AREA_CROP,
            MoveKind.SIZED_CROP, MoveKind.ZOOM_OUT,
        )  # fmt: skip


class Target(NamedTuple):
    """A size that a resize aims at, keeping the image's proportions."""

    height: int
    width: int
    covers: bool  # whether the result covers the target, or fits inside it
    longest: int = 0  # if not 0, a cap on the long side
    caps_floored: bool = False  # whether the cap starts from sides that were floored
    scale: Range = (1.0, 1.0)  # a further factor, which is drawn
    rounds: bool = False  # whether sides are rounded, or floored
    enlarges: bool = True
    salt: int = 0


class OperationCode(IntEnum):
    """In torchvision's order, in which those that move pixels come first, and then two more."""

    IDENTITY = 0
    SHEAR_X = 1
    SHEAR_Y = 2
    TRANSLATE_X = 3
    TRANSLATE_Y = 4
    ROTATE = 5
    BRIGHTNESS = 6
    COLOR = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10
    SOLARIZE = 11
    AUTOCONTRAST = 12
    EQUALIZE = 13
    INVERT = 14
    SOLARIZE_ADD = 15


class Rounding(IntEnum):
    NONE = auto()
    DOWN = auto()
    EVEN = auto()


class Scale(NamedTuple):
    """From a level t to an operation's amount: start + gain * rounding(span * t).

    A `signed` one adds or subtracts, by a coin. A `relative` one's span is a share of the side.
    """

    span: float
    start: float = 0.0
    gain: float = 1.0
    signed: bool = False
    rounding: Rounding = Rounding.NONE
    relative: bool = False
    least: float = -1e9


class Limits(NamedTuple):
    """The least that a box must have to be kept. `share` is how much of it is still in view."""

    side: float = 0.0
    area: float = 0.0
    share: float = 0.0


FINE = 5  # a polygon is traced on a grid that is so many times finer than the pixels
FARTHEST = 1 << 23  # on that grid; it bounds the time that tracing takes


class Outline(IntEnum):
    """How a part of an instance mask is coded. Stores hold these numbers."""

    POLYGON = 1  # x and y of each corner, in fifths of a pixel
    COLUMN_RUNS = 2  # lengths of 0 and of 1 in turn, down the columns, as in COCO
    ROW_RUNS = 3  # the same along the rows
    BAD = 4


class Storage(IntEnum):
    """How a source image lies in memory."""

    DENSE = auto()  # height x width x channel
    PLANAR = auto()  # three planes of bytes
    ENCODED = auto()  # an image file


class ImageRef(NamedTuple):
    """Where an image is. Pixels have a height and a width, and a file has all from `length` on."""

    address: int
    height: int
    width: int
    storage: Storage
    length: int
    exif: bool
    slot: int = 0  # the address of an IndexSlot, if it has one
    background: int = 0  # this and the next are a Conversion, for the decoders in Python
    narrows: bool = False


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
