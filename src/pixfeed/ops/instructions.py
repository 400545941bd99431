"""The instructions that transforms compile to, and the rules that fuse adjacent ones.

Kernels are imported inside functions, because importing them imports Numba.
"""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pixfeed.kernels.codes import Border, Dtype, Filter, Move, MoveKind, Target

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op


@dataclasses.dataclass(frozen=True)
class Call:
    """A kernel op with its parameter record. Other instructions become a Call after fusing."""

    op: "Op"
    params: Any
    salt: int = 0

    def __post_init__(self) -> None:
        if type(self.params) is not self.op.params:
            raise TypeError(f"{self.op} takes a {self.op.params.__name__}, not {self.params!r}")

    @property
    def is_random(self) -> bool:
        return self.op.is_random

    def call(self) -> "Call":
        return self


@dataclasses.dataclass(frozen=True)
class Window:
    """A sequence of pads, crops, flips and rolls. `fill` is the pixel for constant padding."""

    moves: tuple[Move, ...]
    fill: bytes | None = None

    @property
    def is_random(self) -> bool:
        return any(move.is_random for move in self.moves)

    def call(self) -> Call:
        from pixfeed.kernels.images import window

        fill = np.frombuffer(self.fill or b"", np.uint8)
        params = window.WindowParams(
            self.moves, fill, fill_is_zero=len(fill) > 0 and not fill.any()
        )
        is_one_block = all(move.border == Border.CONSTANT for move in self.moves)
        return Call(window.block if is_one_block else window.window, params)


@dataclasses.dataclass(frozen=True)
class Resample:
    """A resize, fused with the crops before it and the moves after it.

    `size` is (height, width) or (short side, 0). `targets`, if given, replace it.
    """

    filter: Filter
    size: tuple[int, int]
    source: Dtype
    target: Dtype
    before: tuple[Move, ...] = ()
    after: tuple[Move, ...] = ()
    reduce: bool = False
    targets: tuple[Target, ...] = ()
    salt: int = 0
    grid: int = 1

    @property
    def is_random(self) -> bool:
        varies = len(self.targets) > 1 or any(it.scale[0] != it.scale[1] for it in self.targets)
        varies |= self.filter == Filter.RANDOM
        return varies or any(move.is_random for move in self.before + self.after)

    def call(self) -> Call:
        from pixfeed.kernels.images import reducing, resample

        params = resample.ResampleParams(
            self.filter, *self.size, self.source, self.target, self.before, self.after,
            self.targets, self.salt, self.grid,
        )  # fmt: skip
        is_tf_filter = self.filter.name.startswith("TF_")
        like_pillow = self.source == self.target == Dtype.UINT8 and not is_tf_filter
        if self.reduce and like_pillow:
            return Call(reducing.resample_reducing, params)
        return Call(resample.resample_bytes if like_pillow else resample.resample_floats, params)


@dataclasses.dataclass(frozen=True)
class Warp:
    """An affine warp. If `takes_flip` is set, a following horizontal flip fuses into it."""

    plain: Call
    is_random: bool
    takes_flip: bool
    flip: Move | None = None

    def call(self) -> Call:
        if self.flip is None:
            return self.plain
        flip = self.flip._replace(salt=self.flip.salt - self.plain.salt)  # salts add up
        return dataclasses.replace(self.plain, params=self.plain.params._replace(flips=(flip,)))


@dataclasses.dataclass(frozen=True)
class Convert:
    """The conversion (x * scale - mean) / std, then a cast. Fusing two is bit-exact."""

    source: Dtype
    target: Dtype
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    planar: bool = False
    is_random = False

    @property
    def normalizes(self) -> bool:
        return any(self.mean) or set(self.std) != {1.0}

    def call(self) -> Call:
        from pixfeed.kernels.images import values

        return Call(values.convert, values.conversion(*dataclasses.astuple(self)))


@dataclasses.dataclass(frozen=True)
class Planes:
    """A transpose to channels-first."""

    channels: int
    is_random = False

    def call(self) -> Call:
        from pixfeed.kernels.images import values

        return Call(values.to_planes, values.Channels(self.channels))


@dataclasses.dataclass(frozen=True)
class Erase:
    """An erasing call. Its record has a `planes` field, so it can also run channels-first."""

    plain: Call
    planes: int = 1
    is_random = True

    def call(self) -> Call:
        return dataclasses.replace(
            self.plain, params=self.plain.params._replace(planes=self.planes)
        )


@dataclasses.dataclass(frozen=True)
class Branch:
    """A random choice between several lists of instructions."""

    chances: tuple[float, ...]
    arms: tuple[list["Instruction"], ...]
    salt: int
    is_random = True


Instruction = Call | Window | Resample | Warp | Convert | Planes | Erase | Branch


def _pads_for(pad: Move, crop: Move) -> bool:
    """Return whether `pad` pads up to exactly the size of the random crop that follows it."""
    is_pair = (pad.kind, crop.kind) == (MoveKind.PAD_TO, MoveKind.RANDOM_CROP)
    return is_pair and (pad.height, pad.width) == (crop.height, crop.width)


def _fuse_pair(first: Instruction, second: Instruction) -> list[Instruction] | None:
    """Return a faster equivalent of two adjacent instructions, or None if there is none."""
    replace = dataclasses.replace
    match first, second:
        case Window(moves, fill), Window(more, other) if None in (fill, other) or fill == other:
            return [Window(moves + more, fill or other)]
        case Window(moves), Resample() as resample if all(move.is_crop for move in moves):
            return [replace(resample, before=moves + resample.before)]
        case Resample() as resample, Window(moves, None):
            return [replace(resample, after=resample.after + moves)]
        case Resample() as resample, Window([pad, crop, *rest], fill) if _pads_for(pad, crop):
            # With the crop first, only the pixels that are kept are resized.
            crop = crop._replace(kind=MoveKind.SIZED_CROP, bottom=crop.height, right=crop.width)
            return [replace(resample, after=(*resample.after, crop)), Window((pad, *rest), fill)]
        case Warp(takes_flip=True, flip=None) as warp, Window([Move(kind=MoveKind.FLIP) as flip]):
            return [replace(warp, flip=flip)] if flip.horizontal else None
        case Convert(target=Dtype.FLOAT32) as earlier, Convert() as later:
            if later.scale == 1 and not later.normalizes:
                return [replace(earlier, target=later.target)]
            if not earlier.normalizes and 1 in (earlier.scale, later.scale):
                return [replace(later, source=earlier.source, scale=earlier.scale * later.scale)]
        case Convert(planar=False) as convert, Planes():  # uint8 is cheaper to move than floats
            return [second, replace(convert, planar=True)]
        case Erase(planes=1) as erase, Planes(channels):
            return [second, replace(erase, planes=channels)]
    return None


def fuse(instructions: Iterable[Instruction]) -> list[Instruction]:
    """Merge adjacent instructions until no rule applies."""
    fused: list[Instruction] = []
    waiting = list(instructions)[::-1]
    while waiting:
        instruction = waiting.pop()
        if fused and (joined := _fuse_pair(fused[-1], instruction)) is not None:
            fused.pop()
            waiting += reversed(joined)
        else:
            fused.append(instruction)
    return fused
