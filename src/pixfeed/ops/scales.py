"""Geometric transforms for image pairs at two scales, as in super-resolution.

Geometry is computed on the pixel grid of the smallest image and then scaled up, so that every image
shows the same region.
"""

import dataclasses
from dataclasses import dataclass
from typing import NoReturn

from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import Role
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Border, Move
from pixfeed.ops.base import Transform
from pixfeed.ops.instructions import Branch, Call, Instruction, Resample, Warp, Window

_LENGTHS = ("top", "left", "bottom", "right", "height", "width")


@dataclass(frozen=True)
class OnGrid(Transform):
    """A geometric transform, rescaled for an image at a different scale than the main one.

    The lengths in `inner` are in the main image's pixels. One grid cell is `main` pixels wide in
    the main image, and `own` pixels wide in the image that this transform is applied to.
    """

    inner: Transform
    main: int
    own: int
    is_geometric = True

    def __post_init__(self) -> None:
        if not self.inner.is_compiled:
            self._refuse_scales()

    @property
    def is_random(self) -> bool:
        return self.inner.is_random

    @property
    def needs_boxes(self) -> bool:
        return self.inner.needs_boxes

    def carries(self, role: Role) -> bool:
        return self.inner.carries(role)

    def _refuse_scales(self) -> NoReturn:
        self.inner.refuse(
            "cannot move images at two scales alike. Crops, pads, flips, quarter turns, resizes "
            "and RandomAffine can."
        )

    def _cells(self, length: float) -> int:
        """Convert a length from the main image's pixels to grid cells."""
        if length % self.main:
            raise ConfigError(
                f"{type(self.inner).__name__} has a length of {length:g}, which must be a multiple "
                f"of {self.main}, since a second image is {self.main} times smaller"
            )
        return int(length // self.main)

    def _as_main(self, spec: Spec) -> Spec:
        sides = (side // self.own * self.main if side else side for side in spec.shape[:2])
        return spec.sized(*sides)

    def output(self, spec: Spec) -> Spec:
        self.instructions(spec, 0)  # raises early if a step cannot be rescaled
        made = self.inner.output(self._as_main(spec))
        if not made.is_fixed:
            return made
        if made.shape[:2] == self._as_main(spec).shape[:2]:
            return made.sized(*spec.shape[:2])
        if self.inner.output(spec.sized(None, None)).is_fixed:
            return made.sized(*(self._cells(side) * self.own for side in made.shape[:2]))
        return made.sized(None, None)  # the size depends on rounding to the grid

    def _move(self, move: Move) -> Move:
        lengths = {name: self._cells(getattr(move, name)) for name in _LENGTHS}
        # MIRROR reflects about the last pixel's centre, whose position differs between scales.
        border = Border.SYMMETRIC if move.border == Border.MIRROR else move.border
        return move._replace(grid=self.own, border=border, **lengths)  # type: ignore[arg-type]

    def _scaled(self, step: Instruction) -> Instruction:
        """Convert an instruction's lengths to the grid, or raise ConfigError if it cannot be."""
        from pixfeed.kernels.images.quarter_turns import quarter_turn

        replace, cells = dataclasses.replace, self._cells
        match step:
            case Window(moves):
                return replace(step, moves=tuple(map(self._move, moves)))
            case Resample(size=(height, width)):
                targets = (
                    it._replace(
                        height=cells(it.height), width=cells(it.width), longest=cells(it.longest)
                    )
                    for it in step.targets
                )
                before, after = (tuple(map(self._move, it)) for it in (step.before, step.after))
                return replace(
                    step, size=(cells(height), cells(width)), before=before, after=after,
                    targets=tuple(targets), grid=self.own,
                )  # fmt: skip
            case Branch(arms=arms):
                return replace(step, arms=tuple([*map(self._scaled, arm)] for arm in arms))
            case Warp(Call(params=params) as plain):
                has_pixels = params.has_center or params.distortion or params.perspective
                if has_pixels or (not params.relative and any(params.down + params.right)):
                    self._refuse_scales()
                height, width = (cells(side) * self.own for side in (params.height, params.width))
                plain = replace(plain, params=params._replace(height=height, width=width))
                flip = None if step.flip is None else self._move(step.flip)
                return replace(step, plain=plain, flip=flip)
            case Call(op) if op.geometry and op is not quarter_turn and op.name != "drop_boxes":
                self._refuse_scales()
        return step

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [*map(self._scaled, self.inner.instructions(self._as_main(spec), salt))]

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        return [*map(self._scaled, self.inner.route(self._as_main(spec), salt))]
