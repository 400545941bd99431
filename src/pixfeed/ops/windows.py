"""Transforms that move whole pixels: pads, crops, flips and rolls. They take any dtype."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NoReturn

import numpy as np

from pixfeed.base import checks, limits
from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.hashing import key_of
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageArrays
from pixfeed.data.roles import Role, name_of, with_roles_call
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Border, Move, MoveKind
from pixfeed.ops.base import Geometric, Random, RowKeys, Transform
from pixfeed.ops.instructions import Call, Instruction, Window
from pixfeed.ops.planner import Chain, Interpreted
from pixfeed.ops.scenes import Scene

Size = int | Sequence[int]
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap", "minimum"]

_TRIES = 10  # for a crop that meets `max_class_share`
_BORDERS = {
    "constant": Border.CONSTANT,
    "edge": Border.EDGE,
    "reflect": Border.MIRROR,
    "symmetric": Border.SYMMETRIC,
    "wrap": Border.WRAP,
}


def within_limit(transform: Transform, spec: Spec) -> Spec:
    """Return `spec`, or raise ConfigError if its images would have too many pixels."""
    if spec.is_fixed and spec.shape[0] * spec.shape[1] > limits.MAX_PIXELS:
        transform.refuse(f"would make {spec} images, past {limits.MAX_PIXELS:,} pixels")
    return spec


def fill_values(fill: float | Sequence[float]) -> tuple[float, ...]:
    return tuple(checks.number("fill", value) for value in np.ravel(fill).tolist())


def fill_pixel(transform: Transform, fill: float | Sequence[float], spec: Spec) -> bytes:
    """Return `fill` as the raw bytes of one pixel. Raises ConfigError if it does not fit `spec`."""
    values = np.ravel(fill)
    if len(values) not in (1, spec.channels):
        transform.refuse(f"has {len(values)} values in fill, but the images are {spec}")
    with np.errstate(invalid="ignore"):
        pixel = np.resize(values, spec.channels).astype(spec.dtype)
    if spec.dtype.kind in "iub" and (pixel != values).any():
        transform.refuse(f"has fill={fill}, which {spec.dtype} cannot hold")
    return pixel.tobytes()


def pixel_of(transform: Transform, fill: float | Sequence[float], spec: Spec) -> np.ndarray:
    return np.frombuffer(fill_pixel(transform, fill, spec), np.uint8)


def cut_out(images: ImageArrays, crops: Sequence[Sequence[int]], planar: bool) -> list[np.ndarray]:
    """Return a view of each image, given its (top, left, height, width)."""
    channels = (slice(None),) if planar else ()
    return [
        image[(*channels, slice(top, top + height), slice(left, left + width))]
        for image, (top, left, height, width) in zip(images, crops, strict=True)
    ]


def _margins(padding: Size) -> tuple[int, ...]:
    """Expand 1, 2 or 4 integers to (left, top, right, bottom)."""
    sides = tuple(padding) if checks.is_sequence(padding) else (padding,)  # type: ignore[arg-type]
    if len(sides) not in (1, 2, 4):
        raise ConfigError(f"padding must be 1, 2 or 4 integers, not {padding!r}")
    return tuple(checks.integer("padding", n, 0, 4096) for n in sides * (4 // len(sides)))


def _cropped(transform: Transform, spec: Spec, size: Size, corner: Size = 0) -> Spec:
    height, width = checks.pair("size", size)
    top, left = checks.pair("corner", corner)
    if spec.is_fixed and (top + height > spec.shape[0] or left + width > spec.shape[1]):
        where = f" at ({top}, {left})" if top or left else ""
        transform.refuse(
            f"wants {height} x {width}{where}, but the image is smaller than the crop: "
            f"{spec.shape[0]} x {spec.shape[1]}. Pad or Resize it first."
        )
    return within_limit(transform, spec.sized(height, width))


class _Padding(Geometric):
    """A transform that pads, and rejects modes that would repeat objects without annotations."""

    padding: Size
    mode: PadMode

    def carries(self, role: Role) -> bool:
        repeats = self.mode in ("reflect", "symmetric", "wrap") and any(_margins(self.padding))
        return not repeats or name_of(role) not in ("boxes", "keypoints", "instance_masks")

    def refuse_role(self, column: str, role: Role) -> NoReturn:
        self.refuse(
            f"cannot carry {column!r} with mode={self.mode!r}, since the border would show copies "
            "of objects with no annotation. Use mode='constant' or mode='edge'."
        )


@dataclass(frozen=True)
class Pad(_Padding):
    """Add a border around each image.

    Args:
        padding: The border in pixels: one number, (left and right, top and bottom), or (left, top,
            right, bottom).
        mode: "constant", "edge", "reflect", "symmetric", "wrap" or (for uint8 only) "minimum", as
            in `numpy.pad`.
        fill: The value for "constant" padding: one number, or one per channel.

    >>> print(ds.map(T.Pad(4)).columns["image"])
    uint8[40, 40, 3]
    """

    padding: Size
    mode: PadMode = "constant"
    fill: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        checks.choice("mode", self.mode, (*_BORDERS, "minimum"))
        self._set(padding=_margins(self.padding), fill=fill_values(self.fill))

    def output(self, spec: Spec) -> Spec:
        fill_pixel(self, self.fill, spec)
        if self.mode == "minimum":
            self._needs(spec, "uint8")
        if not spec.is_fixed:
            return spec
        left, top, right, bottom = _margins(self.padding)
        height, width = spec.shape[0] + top + bottom, spec.shape[1] + left + right
        return within_limit(self, spec.sized(height, width))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        left, top, right, bottom = margins = _margins(self.padding)
        if self.mode == "minimum":
            from pixfeed.kernels.images import window

            return [Call(window.pad_with_minimum, window.Margins(top, left, bottom, right))]
        border = _BORDERS[self.mode]
        move = Move(MoveKind.PAD, top=top, left=left, bottom=bottom, right=right, border=border)
        fill = fill_pixel(self, self.fill, spec) if self.mode == "constant" else None
        return [Window((move,), fill)] if any(margins) else []


@dataclass(frozen=True)
class Crop(Geometric):
    """Crop a fixed rectangle, given in pixels. It must fit inside every image.

    >>> print(ds.map(T.Crop(2, 4, 10, 20)).columns["image"])
    uint8[10, 20, 3]
    """

    top: int
    left: int
    height: int
    width: int

    def __post_init__(self) -> None:
        for name, least in (("top", 0), ("left", 0), ("height", 1), ("width", 1)):
            self._check(name, checks.integer, least, limits.MAX_SIDE)

    def output(self, spec: Spec) -> Spec:
        return _cropped(self, spec, (self.height, self.width), (self.top, self.left))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        move = Move(
            MoveKind.CROP, top=self.top, left=self.left, height=self.height, width=self.width
        )
        return [Window((move,))]


@dataclass(frozen=True)
class CenterCrop(Geometric):
    """Crop the centre of each image. The image must be at least as large as the crop.

    Args:
        size: The side of a square, or (height, width).
        rounding: How the offset is rounded if the margin is odd: to "even" as in torchvision, or
            "down".

    >>> print(ds.map(T.CenterCrop(24)).columns["image"])
    uint8[24, 24, 3]
    """

    size: Size
    _: KW_ONLY
    rounding: Literal["even", "down"] = "even"

    def __post_init__(self) -> None:
        self._check("size", checks.size)
        checks.choice("rounding", self.rounding, ("even", "down"))

    def output(self, spec: Spec) -> Spec:
        return _cropped(self, spec, self.size)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        height, width = checks.size("size", self.size)
        kind = MoveKind.CENTER_CROP if self.rounding == "even" else MoveKind.MIDDLE_CROP
        return [Window((Move(kind, height=height, width=width),))]


@dataclass(frozen=True)
class CenterSquare(Geometric):
    """Crop a central square of `fraction` times the short side: TensorFlow's evaluation crop.

    >>> print(ds.map(T.CenterSquare(0.5)).columns["image"])
    uint8[16, 16, 3]
    """

    fraction: float = 0.875

    def __post_init__(self) -> None:
        self._check("fraction", checks.positive, 1)

    def output(self, spec: Spec) -> Spec:
        if not spec.is_fixed:
            return spec
        side = max(1, int(self.fraction * min(spec.shape[:2])))
        return spec.sized(side, side)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [Window((Move(MoveKind.CENTER_SQUARE, fraction=self.fraction),))]


def _largest_share(mask: np.ndarray, fill: int) -> float:
    """Return the fraction of the labelled pixels that belong to the most common class.

    A `fill` of 0 counts as the background class. Any other `fill` marks unlabelled pixels.
    """
    flat = mask.ravel()  # a mask has few runs, so they are quicker to count than its pixels
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    classes, owners = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(owners, np.diff(starts, append=len(flat)))
    if fill:
        counts = counts[classes != fill]
    return float(counts.max() / counts.sum()) if len(counts) else np.inf


@dataclass(frozen=True)
class RandomCrop(Random, _Padding, Interpreted):
    """Pad as `Pad` does, then crop at a uniformly random position.

    Args:
        size: The side of a square, or (height, width).
        padding: The border to add first, as in `Pad`.
        mode: The padding mode, as in `Pad`.
        fill: The value for "constant" padding: one number, or one per channel.
        max_size: Also sample each side of the crop, from `size` up to this or the image's own side,
            whichever is smaller.
        max_class_share: Try up to 10 times for a crop in which no class of the mask has more than
            this fraction of the labelled pixels. This is mmsegmentation's `cat_max_ratio`.

    >>> print(ds.map(T.RandomCrop(32, padding=4)).columns["image"])
    uint8[32, 32, 3]
    """

    size: Size
    padding: Size = 0
    _: KW_ONLY
    mode: PadMode = "constant"
    fill: float | Sequence[float] = 0
    max_size: Size | None = None
    max_class_share: float | None = None
    has_known_output = True

    def __post_init__(self) -> None:
        pad = self._pad()
        self._set(size=checks.size("size", self.size), padding=pad.padding, fill=pad.fill)
        if self.max_size is not None:
            self._check("max_size", checks.size)
            if np.less(self.max_size, self.size).any():
                raise ConfigError(f"max_size={self.max_size} is less than size={self.size}")
        if self.max_class_share is not None:
            self._check("max_class_share", checks.positive, 1)
            if self.max_size is not None:
                self.refuse("takes max_size or max_class_share, but not both")

    @property
    def needs_mask(self) -> bool:
        return self.max_class_share is not None

    @property
    def is_compiled(self) -> bool:
        """False if the crop depends on the current mask, since it is then chosen in Python."""
        return not self.needs_mask

    def run_in_python(
        self, images: ImageArrays, spec: Spec, row_keys: RowKeys, salt: int, scene: Scene | None
    ) -> ImageArrays:
        """Take the first crop in which no class has too large a share, or else the last tried."""
        from pixfeed.kernels.order import uniforms

        assert scene and scene.first_mask and self.max_class_share
        if any(_margins(self.padding)):
            images = Chain(((self._pad(), salt),)).run(images, spec, row_keys, Workspace(), scene)
        height, width = size = checks.size("size", self.size)
        keys = (key_of("class crop", row_keys.key, salt, number) for number in range(2 * _TRIES))
        shares = np.stack([uniforms(row_keys.counters, key) for key in keys], axis=1)
        crops = []
        for slot, mask in enumerate(scene.masks(*scene.first_mask, Workspace())):
            spare = np.subtract(mask.shape, size)
            if spare.min() < 0:
                sizes = f"at {mask.shape[0]} x {mask.shape[1]}, the image is smaller than the crop"
                raise SlotError(slot, f"{sizes}. Pad or Resize it first.")
            for top, left in (shares[slot].reshape(-1, 2) * (spare + 1)).astype(int).tolist():
                part = mask[top : top + height, left : left + width]
                if _largest_share(part, scene.first_mask[1]) <= self.max_class_share:
                    break
            crops.append((top, left, height, width))
        scene.crop(np.array(crops), by_centre=False)
        return np.stack(cut_out(images, crops, spec.planar))

    def _pad(self) -> Pad:
        return Pad(self.padding, self.mode, self.fill)

    def output(self, spec: Spec) -> Spec:
        padded = self._pad().output(spec)
        return padded.sized(None, None) if self.max_size else _cropped(self, padded, self.size)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        height, width = checks.size("size", self.size)
        crop = Move(MoveKind.RANDOM_CROP, salt, height=height, width=width)
        if self.max_size is not None:
            tallest, widest = checks.size("max_size", self.max_size)
            crop = crop._replace(kind=MoveKind.SIZED_CROP, bottom=tallest, right=widest)
        return [*self._pad().instructions(spec, salt), Window((crop,))]


@dataclass(frozen=True)
class RandomFlip(Random, Geometric):
    """Flip each image with probability `p`.

    Args:
        axis: "horizontal" swaps left and right. "vertical" swaps top and bottom.

    >>> augmented = ds.map(T.RandomFlip())
    """

    p: float = 0.5
    axis: Literal["horizontal", "vertical"] = "horizontal"

    def __post_init__(self) -> None:
        self._check("p", checks.number, 0, 1)
        checks.choice("axis", self.axis, ("horizontal", "vertical"))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        flip = Move(MoveKind.FLIP, salt, chance=self.p, horizontal=self.axis == "horizontal")
        return [Window((flip,))]

    def carries(self, role: Role) -> bool:
        return role != "keypoints" or self.p == 0

    def refuse_role(self, column: str, role: Role) -> NoReturn:
        self.refuse(
            f"cannot carry {column!r} without knowing which keypoints change places in a mirror, "
            f"such as the two eyes. List the pairs by number before map(), as in "
            f"{with_roles_call(column, 'pf.Keypoints(flip=[(0, 1)])')}, or pass flip=[] if none do."
        )


@dataclass(frozen=True)
class Roll(Geometric):
    """Shift the image cyclically, so that pixels leaving one edge come back at the other.

    Args:
        shift: The number of pixels to the right, or (down, right).

    >>> augmented = ds.map(T.Roll(4))
    """

    shift: Size

    def __post_init__(self) -> None:
        shift = self.shift if checks.is_sequence(self.shift) else (0, self.shift)
        both = checks.pair("shift", shift)
        self._set(shift=tuple(checks.integer("shift", n, -(2**24), 2**24) for n in both))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        down, right = checks.pair("shift", self.shift)
        return [Window((Move(MoveKind.ROLL, top=down, left=right, border=Border.WRAP),))]

    def carries(self, role: Role) -> bool:
        return name_of(role) not in ("boxes", "keypoints")  # an object would be cut in two
