"""The enums and records that planning shares with the kernels. This module needs no Numba."""

from enum import IntEnum, auto
from typing import NamedTuple

Range = tuple[float, float]


class Border(IntEnum):
    """How pixels outside an image are filled."""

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
    RANDOM = auto()  # bilinear or bicubic, with equal probability
    LANCZOS = auto()


class Dtype(IntEnum):
    UINT8 = auto()
    FLOAT32 = auto()
    BFLOAT16 = auto()

    @classmethod
    def named(cls, name: str) -> "Dtype":
        return cls[name.upper()]


class MoveKind(IntEnum):
    """The kinds of `Move`. The comment beside each lists the fields that it reads."""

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
    """One pad, crop, flip or roll. `salt` gives it different random numbers from other moves."""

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
    grid: int = 1  # lengths are in cells of this many pixels, to align images of two scales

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
    """The target size of a resize that keeps the aspect ratio."""

    height: int
    width: int
    covers: bool  # whether the result covers the target, or fits inside it
    longest: int = 0  # if not 0, a cap on the long side
    caps_floored: bool = False  # whether the cap starts from sides that were floored
    scale: Range = (1.0, 1.0)  # the range of an extra random factor
    rounds: bool = False  # whether sides are rounded, or floored
    enlarges: bool = True
    salt: int = 0


class OperationCode(IntEnum):
    """The operations of RandAugment and similar policies.

    They follow torchvision's order, with the geometric ones first. The last two are additions.
    """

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
    """The map from a level t to an operation's amount: start + gain * rounding(span * t).

    If `signed`, the second term gets a random sign. If `relative`, `span` is a fraction of the
    image's side.
    """

    span: float
    start: float = 0.0
    gain: float = 1.0
    signed: bool = False
    rounding: Rounding = Rounding.NONE
    relative: bool = False
    least: float = -1e9


class Limits(NamedTuple):
    """The minimum size at which a box is kept. `share` is the fraction that is still visible."""

    side: float = 0.0
    area: float = 0.0
    share: float = 0.0


FINE = 5  # polygons are traced on a grid this many times finer than the pixels
FARTHEST = 1 << 23  # the largest coordinate on that grid, which bounds the tracing time


class Outline(IntEnum):
    """The encoding of one part of an instance mask. These numbers are part of the stored format."""

    POLYGON = 1  # x and y of each corner, in fifths of a pixel
    COLUMN_RUNS = 2  # alternating run lengths of 0 and 1, down the columns, as in COCO
    ROW_RUNS = 3  # the same along the rows
    BAD = 4


class Storage(IntEnum):
    """How a source image is stored in memory."""

    DENSE = auto()  # height x width x channel
    PLANAR = auto()  # three uint8 planes, channels first
    ENCODED = auto()  # an image file


class ImageRef(NamedTuple):
    """The location of an image in memory.

    Raw pixels use `height` and `width`. Encoded files use the fields from `length` on.
    """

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
    """The location of one JPEG's checkpoint index: `size` bytes of an open file."""

    descriptor: int
    offset: int
    size: int


class Outcome(IntEnum):
    """The result for one image of a batch. An image that was not reached keeps the value 0."""

    RUNNING = auto()
    DONE = auto()
    UNDECODED = auto()  # the compiled decoder left it to Pillow
    MISFIT = auto()  # its output size differs from the batch's
    REFUSED = auto()  # an op rejected it
