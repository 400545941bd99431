"""Resizes and pads whose result depends on the image's size, as detection recipes need."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from pixfeed.base import checks, limits
from pixfeed.base.errors import ConfigError
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Move, MoveKind, Target
from pixfeed.ops.base import Geometric, Random
from pixfeed.ops.instructions import Call, Instruction, Window
from pixfeed.ops.resampling import FILTERS, FilterName, Interpolating, Pair, ResultDtype
from pixfeed.ops.windows import Size, fill_pixel, fill_values, within_limit


@dataclass(frozen=True, init=False)
class RandomResize(Random, Interpolating):
    """Resize to a random size, keeping the aspect ratio. Sides are rounded down.

    Args:
        size: The short sides to choose from, as a list or a `range`. With `scale`, it is instead
            the size to fit inside: one side, or (height, width).
        cap: `max_size` as a positional argument, allowed only after a list or a `range`.
        max_size: An upper limit on the long side, applied before `scale`.
        scale: The (low, high) range of an extra random factor, for scale jitter.
        filter: The interpolation filter, as in `Resize`.
        dtype: The output dtype, as in `Resize`.

    >>> ds.map(T.RandomResize([48, 64], max_size=100))[0]["image"].shape[0] in (48, 64)
    True
    """

    size: int | Sequence[int]
    max_size: int | None
    scale: Pair | None
    filter: FilterName
    dtype: ResultDtype

    def __init__(
        self,
        size: int | Sequence[int],
        *cap: int | None,
        max_size: int | None = None,
        scale: Pair | None = None,
        filter: FilterName = "bilinear",
        dtype: ResultDtype = None,
    ) -> None:
        if len(cap) > 1 or (cap and max_size is not None):
            self.refuse("takes one max_size, and its other options by name")
        is_list = isinstance(size, range) or checks.is_sequence(size)
        if cap and cap[0] is not None and not is_list:
            raise ConfigError(
                f"RandomResize({size}, {cap[0]}) reads two ways. To pick the short side from that "
                f"range, as torchvision does, write RandomResize(range({size}, {cap[0]})). To cap "
                f"the long side, write RandomResize({size}, max_size={cap[0]})."
            )
        max_size = cap[0] if cap else max_size
        self._set(size=size, max_size=max_size, scale=scale, filter=filter, dtype=dtype)
        if self.scale is not None:
            self._check("scale", checks.interval, 0.001, 1000)
            self._check("size", checks.size)
        else:
            sides = size if is_list else [size]
            self._set(size=tuple(checks.integer("size", n, 1, limits.MAX_SIDE) for n in sides))  # type: ignore[union-attr]
        if not self.size:
            raise ConfigError("size must have at least one short side")
        if self.max_size is not None:
            self._check("max_size", checks.integer, 1, limits.MAX_SIDE)
        checks.choice("filter", self.filter, FILTERS)
        self._check_dtype()

    def output(self, spec: Spec) -> Spec:
        return self._typed(spec).sized(None, None)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        assert isinstance(self.size, tuple)
        cap = self.max_size or 0
        if self.scale is None:
            targets = [Target(side, side, True, cap, salt=salt) for side in self.size]
        else:
            height, width = self.size
            scale = checks.pair("scale", self.scale)
            targets = [Target(height, width, False, cap, scale=scale, salt=salt)]
        return self._resample(spec, self.filter, (0, 0), targets=targets)


@dataclass(frozen=True)
class Fit(Interpolating):
    """Resize to fit inside a size or to cover it, keeping the aspect ratio. Sides are rounded.

    Args:
        size: The side of a square, or (height, width).
        filter: The interpolation filter, as in `Resize`.
        cover: Make both sides at least `size`, instead of at most `size`.
        enlarge: With False, images are only ever scaled down.
        dtype: The output dtype, as in `Resize`.

    >>> print(ds.map(T.Fit((16, 64))).columns["image"])
    uint8[16, 16, 3]
    """

    size: Size
    filter: FilterName = "bilinear"
    _: KW_ONLY
    cover: bool = False
    enlarge: bool = True
    dtype: ResultDtype = None

    def __post_init__(self) -> None:
        self._check("size", checks.size)
        self._check("cover", checks.flag)
        checks.flag("enlarge", self.enlarge)
        checks.choice("filter", self.filter, FILTERS)
        self._check_dtype()

    def output(self, spec: Spec) -> Spec:
        if not spec.is_fixed:
            return self._typed(spec)
        pairs = zip(checks.size("size", self.size), spec.shape, strict=False)
        new, old = (max if self.cover else min)(pairs, key=lambda pair: pair[0] / pair[1])
        new = new if self.enlarge else min(new, old)
        sides = (max(round(side * new / old), 1) for side in spec.shape[:2])
        return within_limit(self, self._typed(spec).sized(*sides))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        target = Target(
            *checks.size("size", self.size), self.cover, rounds=True, enlarges=self.enlarge
        )
        return self._resample(spec, self.filter, (0, 0), targets=[target])


@dataclass(frozen=True)
class Halve(Geometric):
    """Halve a uint8 image with Pillow's box filter, for as long as both sides stay >= `side`.

    This is the first step of ADM's crops. See `pixfeed.recipes.diffusion`.

    >>> ds.map(T.Halve(7))[0]["image"].shape
    (8, 8, 3)
    """

    side: int

    def __post_init__(self) -> None:
        self._check("side", checks.integer, 1, limits.MAX_SIDE)

    def output(self, spec: Spec) -> Spec:
        self._needs(spec, "uint8")
        return spec.sized(None, None)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import reducing

        return [Call(reducing.halve, reducing.HalveParams(self.side))]


@dataclass(frozen=True)
class PadTo(Geometric):
    """Pad to a minimum size, or to a multiple of one. Sides that are long enough are unchanged.

    Args:
        size: The side of a square, or (height, width).
        multiple: Pad each side to a multiple of this, after padding to `size`.
        letterbox: First resize the image to fit inside `size`, so that all outputs have one size.
        position: Where the image goes on the canvas. The default is "center" with `letterbox`, and
            "top_left" without.
        fill: The padding value: one number, or one per channel.
        filter: The interpolation filter for `letterbox`, as in `Resize`.

    >>> print(ds.map(T.PadTo(multiple=24)).columns["image"])
    uint8[48, 48, 3]
    """

    size: Size | None = None
    _: KW_ONLY
    multiple: Size | None = None
    letterbox: bool = False
    position: Literal["top_left", "center"] | None = None
    fill: float | Sequence[float] = 0
    filter: FilterName = "bilinear"

    def __post_init__(self) -> None:
        if self.size is None and (checks.flag("letterbox", self.letterbox) or not self.multiple):
            raise ConfigError("PadTo needs a size or, without letterbox, a multiple")
        for name in ("size", "multiple"):
            if getattr(self, name) is not None:
                self._check(name, checks.size)
        checks.choice("position", self.position, (None, "top_left", "center"))
        checks.choice("filter", self.filter, FILTERS)
        self._set(fill=fill_values(self.fill))

    def _fits(self) -> list[Fit]:
        return [Fit(self.size, self.filter)] if self.letterbox and self.size else []

    def output(self, spec: Spec) -> Spec:
        least = checks.size("size", self.size or 1)
        steps = checks.size("size", self.multiple or 1)
        for fit in self._fits():
            spec = fit.output(spec).sized(*least)
        fill_pixel(self, self.fill, spec)
        if not spec.is_fixed:
            return spec
        sides = zip(map(max, spec.shape, least), steps, strict=True)
        return within_limit(self, spec.sized(*(side + -side % step for side, step in sides)))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        is_central = self.position == "center" or (self.letterbox and self.position is None)
        fraction = 0.5 if is_central else 0.0  # of the padding that goes before the image
        calls = [call for fit in self._fits() for call in fit.instructions(spec, salt)]
        fill = fill_pixel(self, self.fill, self.output(spec))
        for kind, size in ((MoveKind.PAD_TO, self.size), (MoveKind.PAD_TO_MULTIPLE, self.multiple)):
            if size is not None:
                height, width = checks.size("size", size)
                move = Move(kind, height=height, width=width, fraction=fraction)
                calls.append(Window((move,), fill))
        return calls


@dataclass(frozen=True)
class RandomZoomOut(Random, Geometric):
    """Put the image at a random position on a larger canvas, as SSD does.

    Args:
        fill: The canvas colour: one number, or one per channel.
        side_range: The (low, high) range of the factor by which both sides grow.
        p: The probability of zooming out, per image.

    >>> augmented = ds.map(T.RandomZoomOut((123, 117, 104)), T.Resize((32, 32)))
    """

    fill: float | Sequence[float] = 0
    side_range: Pair = (1.0, 4.0)
    p: float = 0.5

    def __post_init__(self) -> None:
        self._set(fill=fill_values(self.fill))
        self._check("side_range", checks.interval, 1, 100)
        self._check("p", checks.number, 0, 1)

    def output(self, spec: Spec) -> Spec:
        fill_pixel(self, self.fill, spec)
        return spec.sized(None, None)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        scale = checks.pair("side_range", self.side_range)
        move = Move(MoveKind.ZOOM_OUT, salt, chance=self.p, scale=scale)
        return [Window((move,), fill_pixel(self, self.fill, spec))]
