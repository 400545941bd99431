"""Transforms that interpolate: resizes, block means and affine warps."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from pixfeed.base import checks, limits
from pixfeed.kernels.codes import Border, Dtype, Filter, Move, MoveKind, Range, Target
from pixfeed.ops.base import Geometric, Random
from pixfeed.ops.instructions import Call, Instruction, Resample, Warp
from pixfeed.ops.spec import Spec
from pixfeed.ops.values import NUMBERS, as_float32, back_from_float32
from pixfeed.ops.windows import Size, within_limit

Pair = float | Sequence[float]
FilterName = Literal["nearest", "box", "bilinear", "bicubic", "tf_bilinear", "tf_legacy_bicubic"]
ResultDtype = Literal["uint8", "float32"] | None
Fill = Literal["edge"] | float

FILTERS = {
    "nearest": Filter.NEAREST,
    "box": Filter.BOX,
    "bilinear": Filter.BILINEAR,
    "bicubic": Filter.BICUBIC,
    "tf_bilinear": Filter.TF_BILINEAR,
    "tf_legacy_bicubic": Filter.TF_BICUBIC,
}
_SAMPLERS = {"torchvision": MoveKind.AREA_CROP, "tensorflow": MoveKind.TENSORFLOW_AREA_CROP}


class Interpolating(Geometric):
    """Bytes give rounded bytes, unless `dtype` asks for float32 on the same scale of 0 to 255."""

    dtype: ResultDtype

    def _check_dtype(self) -> None:
        if self.dtype is not None:
            self._set(dtype=getattr(self.dtype, "__name__", str(self.dtype)))
            checks.choice("dtype", self.dtype, ("uint8", "float32"))

    def _check_reduce(self, filter: FilterName, reduce: bool) -> None:
        is_smooth = filter in ("bilinear", "bicubic", "box") and self.dtype != "float32"
        if checks.flag("reduce", reduce) and not is_smooth:
            self._refuse("takes reduce=True only for bytes, and 'bilinear', 'bicubic' or 'box'")

    def _typed(self, spec: Spec) -> Spec:
        self._needs(spec, "uint8", *(() if self.dtype == "uint8" else NUMBERS[1:]))
        if spec.dtype.name == "uint16" and self.dtype is None:
            return spec
        if spec.dtype.name == "uint8":
            return (
                spec.replace(dtype="float32", is_0_to_255=True) if self.dtype == "float32" else spec
            )
        return spec.replace(dtype="float32")

    def _target(self, spec: Spec) -> Dtype:
        return Dtype.UINT8 if self._typed(spec).dtype.name == "uint8" else Dtype.FLOAT32

    def _resample(
        self,
        spec: Spec,
        filter: FilterName,
        size: tuple[int, int],
        *before: Move,
        targets: Sequence[Target] = (),
    ) -> list[Instruction]:
        calls, source = as_float32(spec)
        resample = Resample(
            FILTERS[filter],
            size,
            source,
            self._target(spec),
            before,
            reduce=getattr(self, "reduce", False),
            targets=tuple(targets),
        )
        return [*calls, resample, *back_from_float32(self._typed(spec))]


@dataclass(frozen=True)
class Resize(Interpolating):
    """Resize to (height, width), or to an int for the short side.

    "bilinear", "bicubic", "box" and "nearest" match Pillow. "tf_bilinear" and
    "tf_legacy_bicubic" match TensorFlow, and like it do not antialias.

    Args:
        size: The short side, or height and width.
        filter: How pixels are interpolated.
        dtype: The type of the result.
        reduce: Lets a JPEG decode at 1/2, 1/4 or 1/8, never below the output's size. It is much
            faster for large photographs, and changes their pixels a little.

    >>> print(ds.map(T.Resize(64)).columns["image"])
    uint8[64, 64, 3]
    """

    size: Size
    filter: FilterName = "bilinear"
    _: KW_ONLY
    dtype: ResultDtype = None
    reduce: bool = False

    def __post_init__(self) -> None:
        size = checks.size("size", self.size)
        self._set(size=size if checks.is_sequence(self.size) else size[0])
        checks.choice("filter", self.filter, FILTERS)
        self._check_dtype()
        self._check_reduce(self.filter, self.reduce)

    def output(self, spec: Spec) -> Spec:
        spec = self._typed(spec)
        if not isinstance(self.size, int):
            return within_limit(self, spec.sized(*self.size))
        if not spec.is_fixed:
            return spec
        short = min(spec.shape[:2])
        return within_limit(self, spec.sized(*(self.size * n // short for n in spec.shape[:2])))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        size = (self.size, 0) if isinstance(self.size, int) else checks.size("size", self.size)
        return self._resample(spec, self.filter, size)


@dataclass(frozen=True)
class RandomResizedCrop(Random, Interpolating):
    """Crop a drawn share (`scale`) of the area with a drawn width / height (`ratio`); resize it.

    `sampler` is "torchvision", or "tensorflow" for the crops of TensorFlow's ImageNet pipelines.

    Args:
        size: One side, or height and width.
        scale: The range of the crop's share of the area.
        ratio: The range of its width over its height.
        filter: How pixels are interpolated.
        sampler: Whose way of drawing the crop to follow.
        dtype: The type of the result.
        reduce: Lets a JPEG decode at 1/2, 1/4 or 1/8, never below the output's size. It is much
            faster for large photographs, and changes their pixels a little.

    >>> print(ds.map(T.RandomResizedCrop(24)).columns["image"])
    uint8[24, 24, 3]
    """

    size: Size
    scale: Pair = (0.08, 1.0)
    ratio: Pair = (3 / 4, 4 / 3)
    filter: FilterName = "bilinear"
    _: KW_ONLY
    sampler: Literal["torchvision", "tensorflow"] = "torchvision"
    dtype: ResultDtype = None
    reduce: bool = False

    def __post_init__(self) -> None:
        self._set(
            size=checks.size("size", self.size),
            scale=checks.interval("scale", self.scale, 0, 1),
            ratio=checks.interval("ratio", self.ratio, 0.001, 1000),
        )
        checks.choice("filter", self.filter, FILTERS)
        checks.choice("sampler", self.sampler, _SAMPLERS)
        self._check_dtype()
        self._check_reduce(self.filter, self.reduce)

    def output(self, spec: Spec) -> Spec:
        return within_limit(self, self._typed(spec).sized(*checks.size("size", self.size)))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        scale, ratio = checks.pair("scale", self.scale), checks.pair("ratio", self.ratio)
        crop = Move(_SAMPLERS[self.sampler], salt, scale=scale, ratio=ratio)
        return self._resample(spec, self.filter, checks.size("size", self.size), crop)


@dataclass(frozen=True)
class Downsample(Geometric):
    """Average blocks of `factor` x `factor` pixels. Bytes are rounded half up.

    >>> print(ds.map(T.Downsample(2)).columns["image"])
    uint8[16, 16, 3]
    """

    factor: int

    def __post_init__(self) -> None:
        self._set(factor=checks.integer("factor", self.factor, 1, limits.MAX_SIDE))

    def output(self, spec: Spec) -> Spec:
        self._needs(spec, *NUMBERS)
        spec = spec if spec.dtype.name in ("uint8", "uint16") else spec.replace(dtype="float32")
        if not spec.is_fixed:
            return spec
        if spec.shape[0] % self.factor or spec.shape[1] % self.factor:
            self._refuse(f"has factor={self.factor}, which does not divide the sides of {spec}")
        return spec.sized(spec.shape[0] // self.factor, spec.shape[1] // self.factor)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import values

        calls, source = as_float32(spec)
        if self.factor > 1:
            calls.append(Call(values.downsample, values.Downsample(source, self.factor)))
        return [*calls, *back_from_float32(spec)]


class _Parts(NamedTuple):
    """The range that each part of a warp is drawn from."""

    degrees: Range = (0, 0)
    down: Range = (0, 0)
    right: Range = (0, 0)
    shear: Range = (0, 0)
    row_zoom: Range = (1, 1)
    column_zoom: Range = (1, 1)


def _around(middle: float, reach: float = 0) -> Range:
    return middle - reach, middle + reach


class _Warp(Interpolating):
    fill: Fill
    center: Sequence[float] | None

    def _check_warp(self) -> None:
        if isinstance(self.fill, str):
            checks.choice("fill (if not a number)", self.fill, ("edge",))
        else:
            self._set(fill=checks.number("fill", self.fill))
        if self.center is not None:
            self._set(center=checks.number_pair("center", self.center, -1e6, 1e6))
        self._check_dtype()

    def output(self, spec: Spec) -> Spec:
        if spec.dtype.name == "uint8" and self.fill != "edge" and self.fill not in range(256):
            self._refuse(f"has fill={self.fill}, which uint8 cannot hold")
        return self._typed(spec)

    def _warp(
        self, spec: Spec, salt: int, parts: _Parts, relative: bool = False, spline: bool = False
    ) -> list[Instruction]:
        from pixfeed.kernels.images import warp

        calls, source = as_float32(spec)
        params = warp.Warp(
            source=source,
            target=self._target(spec),
            border=Border.EDGE if isinstance(self.fill, str) else Border.CONSTANT,
            fill=0 if isinstance(self.fill, str) else self.fill,
            has_center=self.center is not None,
            center=checks.pair("center", self.center or 0),
            relative=relative,
            **parts._asdict(),
        )
        bilinear = warp.warp_bytes if source == Dtype.UINT8 else warp.warp
        plain = Call(warp.warp_spline if spline else bilinear, params, salt)
        draws = any(low != high for low, high in parts)
        return [
            *calls,
            Warp(plain, draws, takes_flip=not spline),
            *back_from_float32(self._typed(spec)),
        ]


@dataclass(frozen=True)
class Affine(_Warp):
    """A fixed bilinear warp: what `RandomAffine` applies once it has drawn.

    In (row, column) terms, output pixel p reads c + R (translate + S Z (p - c)), where R turns by
    `degrees`, S shears by `shear` degrees and Z scales by `zoom`. `translate` is in pixels.

    Args:
        degrees: The angle.
        translate: The shift, in pixels.
        zoom: The scale.
        shear: The shear, in degrees.
        fill: The value of new pixels.
        center: The point that stays in place.
        dtype: The type of the result.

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
        self._set(
            degrees=checks.number("degrees", self.degrees),
            translate=checks.number_pair("translate", self.translate, -1e6, 1e6),
            zoom=checks.number_pair("zoom", self.zoom, -1e3, 1e3),
            shear=checks.number("shear", self.shear, -90, 90),
        )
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
    """Draw an `Affine` per image, each part uniform within plus or minus the value given.

    `degrees` and `shear` are in degrees; `translate` and `zoom` are fractions, drawn per axis.
    `fill` is "edge" or a value. `center` is (row, column), by default the true centre.

    Args:
        degrees: The most that it turns.
        translate: The most that it shifts, as a share of each side.
        zoom: The most that the scale differs from 1.
        shear: The most that it shears, in degrees.
        fill: The value of new pixels.
        center: The point that stays in place.
        dtype: The type of the result.

    >>> augmented = ds.map(T.RandomAffine(degrees=15))
    """

    degrees: float = 0
    translate: Pair = 0
    zoom: Pair = 0
    shear: float = 0
    fill: Fill = "edge"
    center: Sequence[float] | None = None
    dtype: ResultDtype = None

    def __post_init__(self) -> None:
        self._set(
            degrees=checks.number("degrees", self.degrees, 0, 360),
            translate=checks.number_pair("translate", self.translate, 0, 1),
            zoom=checks.number_pair("zoom", self.zoom, 0, 0.999),
            shear=checks.number("shear", self.shear, 0, 90),
        )
        self._check_warp()

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        shift, zoom = checks.pair("translate", self.translate), checks.pair("zoom", self.zoom)
        parts = _Parts(
            degrees=_around(0, self.degrees),
            down=_around(0, shift[0]),
            right=_around(0, shift[1]),
            shear=_around(0, self.shear),
            row_zoom=_around(1, zoom[0]),
            column_zoom=_around(1, zoom[1]),
        )
        return self._warp(spec, salt, parts, relative=True)


@dataclass(frozen=True)
class Rotate(_Warp):
    """Turn anticlockwise. `filter` is "bilinear", or "spline" for SciPy's cubic B-spline.

    Args:
        degrees: The angle.
        filter: How pixels are interpolated.
        fill: The value of new pixels.
        center: The point that stays in place.
        dtype: The type of the result.

    >>> augmented = ds.map(T.Rotate(30))
    """

    degrees: float
    filter: Literal["bilinear", "spline"] = "bilinear"
    fill: Fill = 0
    center: Sequence[float] | None = None
    dtype: ResultDtype = None

    def __post_init__(self) -> None:
        self._set(degrees=checks.number("degrees", self.degrees))
        checks.choice("filter", self.filter, ("bilinear", "spline"))
        self._check_warp()

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        parts = _Parts(degrees=_around(-self.degrees))
        return self._warp(spec, salt, parts, spline=self.filter == "spline")
