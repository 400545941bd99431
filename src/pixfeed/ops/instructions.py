"""The kernel calls that transforms ask for, and the rules by which neighbours become one."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import opcodes as codes
from pixfeed.ops.base import DTYPE_CODES


class Kernel(NamedTuple):
    """An op as "module.function" under `kernels`. As a parameter it becomes the op's address."""

    name: str


@dataclasses.dataclass(frozen=True)
class Call:
    """One op. Parameters are numbers, kernels, or arrays, which are passed by address."""

    kernel: str
    params: tuple[Any, ...] = ()
    salt: int = 0
    footprint: str | None = None

    def call(self) -> "Call":
        return self


class Step(NamedTuple):
    """One pad, crop, flip or roll: see `kernels.window.place` for its arguments."""

    kind: int
    salt: int = 0
    a: float = 0
    b: float = 0
    c: float = 0
    d: float = 0
    border: int = codes.CONSTANT

    @property
    def is_crop(self) -> bool:
        return self.kind not in (codes.PAD, codes.FLIP, codes.ROLL)


def _flat(steps: Iterable[Step]) -> list[float]:
    return [number for step in steps for number in step]


@dataclasses.dataclass(frozen=True)
class Window:
    """Steps that only move pixels. `fill` is the padding's pixel, if there is such padding."""

    steps: tuple[Step, ...]
    fill: bytes | None = None

    def call(self) -> Call:
        fill: Any = 0
        if self.fill is not None:
            fill = np.frombuffer(self.fill, np.uint8) if any(self.fill) else -1
        plain = all(step.border == codes.CONSTANT for step in self.steps)
        kernel = "window.block" if plain else "window.window"
        return Call(kernel, (fill, *_flat(self.steps)), 0, "window.window_footprint")


@dataclasses.dataclass(frozen=True)
class Resample:
    """A resize with the crops before it and the window after it.

    Width 0: height is the short side.
    """

    filter: int
    size: tuple[int, int]
    source: str
    target: str
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()

    def call(self) -> Call:
        head = self.filter, *self.size, DTYPE_CODES[self.source], DTYPE_CODES[self.target]
        before = _flat(self.before)
        params = *head, len(head) + 1 + len(before), *before, *_flat(self.after)
        like_pillow = self.source == self.target == "uint8" and self.filter < codes.TF_BILINEAR
        kernel = "resample.resample_bytes" if like_pillow else "resample.resample_floats"
        return Call(kernel, params, 0, "resample.resample_footprint")


@dataclasses.dataclass(frozen=True)
class Warp:
    """A bilinear warp, with the horizontal flip that follows it."""

    plain: Call
    flip: Step | None = None

    def call(self) -> Call:
        more = (
            () if self.flip is None else self.flip._replace(salt=self.flip.salt - self.plain.salt)
        )
        return dataclasses.replace(self.plain, params=(*self.plain.params, *more))


@dataclasses.dataclass(frozen=True)
class Convert:
    """(x * scale - mean) / std, cast. Skipped parts are exact, so fusing changes no bit."""

    source: str
    target: str
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    planar: bool = False

    @property
    def normalizes(self) -> bool:
        return any(self.mean) or set(self.std) != {1.0}

    def call(self) -> Call:
        rows = np.array([self.mean, np.reciprocal(self.std)], np.float32)
        count = len(self.mean)
        period = math.lcm(24, count)
        if self.planar:
            table = np.repeat(rows.T[:, :, None], period + 8, axis=2)
        else:
            table = rows[None, :, np.arange(period + 8) % count]
        dtypes = DTYPE_CODES[self.source], DTYPE_CODES[self.target]
        params = *dtypes, self.scale, len(table), period, np.ascontiguousarray(table)
        return Call("values.convert", params)


@dataclasses.dataclass(frozen=True)
class Planes:
    """Channels first."""

    channels: int

    def call(self) -> Call:
        return Call("values.to_planes", (self.channels,))


@dataclasses.dataclass(frozen=True)
class Branch:
    """One of several lists of instructions, by a draw."""

    chances: tuple[float, ...]
    arms: tuple[list["Instruction"], ...]
    salt: int


Instruction = Call | Window | Resample | Warp | Convert | Planes | Branch
_with = dataclasses.replace


def _joined(first: Instruction, second: Instruction) -> list[Instruction] | None:
    """What stands for two neighbours, if anything better does."""
    match first, second:
        case Window(steps, fill), Window(more, other) if None in (fill, other) or fill == other:
            return [Window(steps + more, fill or other)]
        case Window(steps), Resample() as resample if all(step.is_crop for step in steps):
            return [_with(resample, before=steps + resample.before)]
        case Resample() as resample, Window(steps, None):
            return [_with(resample, after=resample.after + steps)]
        case Warp(plain, None), Window([Step(kind=codes.FLIP, b=1) as flip]):
            return [Warp(plain, flip)]
        case Convert(target="float32") as a, Convert() as b:
            if b.scale == 1 and not b.normalizes:
                return [_with(a, target=b.target)]
            if not a.normalizes and 1 in (a.scale, b.scale):
                return [_with(b, source=a.source, scale=a.scale * b.scale)]
        case Convert(planar=False) as convert, Planes():  # bytes are cheaper to move than floats
            return [second, _with(convert, planar=True)]
    return None


def fuse(instructions: Iterable[Instruction]) -> list[Instruction]:
    fused: list[Instruction] = []
    for instruction in instructions:
        joined = _joined(fused[-1], instruction) if fused else None
        fused = [*fused, instruction] if joined is None else fuse([*fused[:-1], *joined])
    return fused
