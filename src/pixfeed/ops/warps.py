"""Affine and perspective warps, and rotations."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Border, Dtype, Range
from pixfeed.ops.base import Geometric, Random
from pixfeed.ops.instructions import Call, Instruction, Warp
from pixfeed.ops.resampling import Interpolating, Pair, ResultDtype
from pixfeed.ops.values import as_float32, back_from_float32
from pixfeed.ops.windows import Size, within_limit

Fill = Literal["edge"] | float


class _Parts(NamedTuple):
    """The range from which each parameter of a warp is sampled."""

    degrees: Range = (0, 0)
    down: Range = (0, 0)
    right: Range = (0, 0)
    shear: Range = (0, 0)
    row_zoom: Range = (1, 1)
    column_zoom: Range = (1, 1)
    scale: Range = (1, 1)


class _Shift(NamedTuple):
    """The largest shift, as fractions of the image's height and width."""

    y: float
    x: float

    def __repr__(self) -> str:
        return repr(self.x if self.x == self.y else {"x": self.x, "y": self.y})


def _checked_shift(translate: Any) -> _Shift:
    if isinstance(translate, Mapping):
        for axis in translate:
            checks.choice("a key of translate", axis, ("x", "y"))
        translate = _Shift(translate.get("y", 0), translate.get("x", 0))
    first, second = checks.number_pair("translate", translate, 0, 1)
    if first != second and not isinstance(translate, _Shift):
        raise ConfigError(
            f"translate={translate!r} does not say which axis is which. Write "
            f'translate={{"x": {first}, "y": {second}}} for torchvision\'s order, or '
            f'translate={{"x": {second}, "y": {first}}} for rows first.'
        )
    return _Shift(first, second)


def _around(middle: float, distance: float = 0) -> Range:
    return middle - distance, middle + distance


class _Warp(Interpolating):
    fill: Fill
    center: Sequence[float] | None

    def _check_warp(self) -> None:
        if isinstance(self.fill, str):
            checks.choice("fill (if not a number)", self.fill, ("edge",))
        else:
            self._check("fill", checks.number)
        if self.center is not None:
            self._check("center", checks.number_pair, -1e6, 1e6)
        self._check_dtype()

    def output(self, spec: Spec) -> Spec:
        if spec.dtype.name == "uint8" and self.fill != "edge" and self.fill not in range(256):
            self.refuse(f"has fill={self.fill}, which uint8 cannot hold")
        return self._typed(spec)

    def _warp(
        self, spec: Spec, salt: int, parts: _Parts, spline: bool = False, **fields: Any
    ) -> list[Instruction]:
        """Return the instructions of a warp. `fields` are extra fields of `WarpParams`."""
        from pixfeed.kernels.images import warp

        calls, source = as_float32(spec)
        params = warp.WarpParams(
            source=source,
            target=self._target(spec),
            border=Border.EDGE if isinstance(self.fill, str) else Border.CONSTANT,
            fill=0 if isinstance(self.fill, str) else self.fill,
            has_center=self.center is not None,
            center=checks.pair("center", self.center or 0),
            **parts._asdict(),
            **fields,
        )
        bilinear = warp.warp_bytes if source == Dtype.UINT8 else warp.warp
        plain = Call(warp.warp_spline if spline else bilinear, params, salt)
        varies = any(low != high for low, high in parts)
        is_random = varies or bool(params.perspective or params.distortion)
        step = Warp(plain, is_random, takes_flip=not spline)
        return [*calls, step, *back_from_float32(self._typed(spec))]


@dataclass(frozen=True)
class Affine(_Warp):
    """Apply a fixed affine warp with bilinear interpolation.

    The arguments map output pixels to source pixels, as in Keras. In (row, column) coordinates,
    output pixel p reads c + R (translate + S Z (p - c)), where c is the centre, R the rotation, S
    the shear and Z the zoom.

    Args:
        degrees: The clockwise rotation.
        translate: The shift in pixels: one number, or (rows, columns). Positive values move the
            content up and left.
        zoom: One factor, or (rows, columns). Above 1 makes the content smaller.
        shear: The shear angle, in degrees.
        fill: The value for pixels outside the source image, or "edge" to repeat the border.
        center: The (row, column) to warp around. The default is the image's centre.
        dtype: The output dtype, as in `Resize`.

    >>> augmented = ds.map(T.Affine(degrees=10, zoom=1.2))
    """

    degrees: float = 0
    translate: Pair = 0
    zoom: Pair = 1
    shear: float = 0
    fill: Fill = "edge"
    center: Sequence[float] | None = None
    dtype: ResultDtype = None

    def __post_init__(self) -> None:
        self._check("degrees", checks.number)
        self._check("translate", checks.number_pair, -1e6, 1e6)
        self._check("zoom", checks.number_pair, -1e3, 1e3)
        self._check("shear", checks.number, -90, 90)
        self._check_warp()

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        shift, zoom = checks.pair("translate", self.translate), checks.pair("zoom", self.zoom)
        parts = _Parts(
            degrees=_around(self.degrees),
            down=_around(shift[0]),
            right=_around(shift[1]),
            shear=_around(self.shear),
            row_zoom=_around(zoom[0]),
            column_zoom=_around(zoom[1]),
        )
        return self._warp(spec, salt, parts)


@dataclass(frozen=True)
class RandomAffine(Random, _Warp):
    """Apply a random affine warp to each image, with bilinear interpolation.

    `degrees`, `translate`, `zoom` and `shear` are each sampled uniformly within plus or minus the
    given value. `translate` and `zoom` are sampled separately for each axis.

    Args:
        degrees: The largest rotation, in either direction.
        translate: The largest shift, as a fraction of each side: one number, or `{"x": horizontal,
            "y": vertical}`.
        zoom: The largest difference of the zoom factor from 1: one number, or (rows, columns).
        shear: The largest shear angle, in degrees.
        fill: The value for pixels outside the source image, or "edge" to repeat the border.
        center: The (row, column) to warp around. The default is the image's centre.
        dtype: The output dtype, as in `Resize`.
        scale: The (low, high) range of a factor for both axes, which keeps the aspect ratio. Above
            1 enlarges the content.
        size: The output's side, or (height, width), centred on the image. The default is the
            input's size.
        perspective: The largest change in depth from one pixel to the next, as in YOLO.

    >>> augmented = ds.map(T.RandomAffine(degrees=15, scale=(0.5, 1.5)))
    """

    degrees: float = 0
    translate: Pair | Mapping[str, float] = 0
    zoom: Pair = 0
    shear: float = 0
    fill: Fill = "edge"
    center: Sequence[float] | None = None
    dtype: ResultDtype = None
    _: KW_ONLY
    scale: Pair = 1
    size: Size | None = None
    perspective: float = 0

    def __post_init__(self) -> None:
        self._check("scale", checks.interval, 0.001, 1000)
        if self.size is not None:
            self._check("size", checks.size)
        self._check("perspective", checks.number, 0, 0.1)
        self._check("degrees", checks.number, 0, 360)
        self._set(translate=_checked_shift(self.translate))
        self._check("zoom", checks.number_pair, 0, 0.999)
        self._check("shear", checks.number, 0, 90)
        self._check_warp()

    def output(self, spec: Spec) -> Spec:
        spec = super().output(spec)
        if not self.size:
            return spec
        return within_limit(self, spec.sized(*checks.size("size", self.size)))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        shift, zoom = checks.pair("translate", self.translate), checks.pair("zoom", self.zoom)
        parts = _Parts(
            degrees=_around(0, self.degrees),
            down=_around(0, shift[0]),
            right=_around(0, shift[1]),
            shear=_around(0, self.shear),
            row_zoom=_around(1, zoom[0]),
            column_zoom=_around(1, zoom[1]),
            scale=checks.pair("scale", self.scale),
        )
        height, width = checks.pair("size", self.size or 0)
        more: dict[str, Any] = {"height": height, "width": width, "perspective": self.perspective}
        return self._warp(spec, salt, parts, relative=True, **more)


@dataclass(frozen=True)
class RandomPerspective(Random, _Warp):
    """Apply a perspective warp that moves the four corners randomly inwards, as in torchvision.

    Args:
        distortion_scale: The furthest that a corner moves, as a fraction of half the side.
        p: The probability of warping, per image.
        fill: The value for pixels outside the source image, or "edge" to repeat the border.
        dtype: The output dtype, as in `Resize`.

    >>> augmented = ds.map(T.RandomPerspective(0.3))
    """

    distortion_scale: float = 0.5
    p: float = 0.5
    fill: Fill = 0
    dtype: ResultDtype = None
    center = None

    def __post_init__(self) -> None:
        self._check("distortion_scale", checks.number, 0, 1)
        self._check("p", checks.number, 0, 1)
        self._check_warp()

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return self._warp(spec, salt, _Parts(), distortion=self.distortion_scale, chance=self.p)


@dataclass(frozen=True)
class RandomRotate90(Random, Geometric):
    """Rotate by 0, 90, 180 or 270 degrees, with equal probability. Takes any dtype.

    >>> augmented = ds.map(T.RandomRotate90())
    """

    def output(self, spec: Spec) -> Spec:
        return spec if spec.shape[0] == spec.shape[1] else spec.sized(None, None)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images.quarter_turns import quarter_turn

        return [Call(quarter_turn, quarter_turn.params(), salt)]


@dataclass(frozen=True)
class Rotate(_Warp):
    """Rotate anticlockwise by a fixed angle, keeping the image's size.

    Args:
        filter: "bilinear", or "spline" for SciPy's cubic B-spline.
        fill: The value for pixels outside the source image, or "edge" to repeat the border.
        center: The (row, column) to rotate around. The default is the image's centre.
        dtype: The output dtype, as in `Resize`.

    >>> augmented = ds.map(T.Rotate(30))
    """

    degrees: float
    filter: Literal["bilinear", "spline"] = "bilinear"
    fill: Fill = 0
    center: Sequence[float] | None = None
    dtype: ResultDtype = None

    def __post_init__(self) -> None:
        self._check("degrees", checks.number)
        checks.choice("filter", self.filter, ("bilinear", "spline"))
        self._check_warp()

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        parts = _Parts(degrees=_around(-self.degrees))
        return self._warp(spec, salt, parts, spline=self.filter == "spline")
