"""Transforms that interpolate: resizes, block means and affine warps."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from pixfeed.base import checks, limits
from pixfeed.base import opcodes as codes
from pixfeed.ops.base import DTYPE_CODES, Geometric, Random, Transform
from pixfeed.ops.instructions import Call, Instruction, Resample, Step, Warp
from pixfeed.ops.spec import Spec
from pixfeed.ops.values import as_float32
from pixfeed.ops.windows import Size, within_limit

Pair = float | Sequence[float]

_FILTERS = {
    "nearest": codes.NEAREST,
    "box": codes.BOX,
    "bilinear": codes.BILINEAR,
    "bicubic": codes.BICUBIC,
    "tf_bilinear": codes.TF_BILINEAR,
    "tf_legacy_bicubic": codes.TF_BICUBIC,
}
_SAMPLERS = {"torchvision": codes.AREA, "tensorflow": codes.AREA_TENSORFLOW}


class _Interpolating(Geometric, Transform):
    """Bytes give rounded bytes, unless `dtype` asks for float32 on the same scale of 0 to 255."""

    dtype: str | None

    def _check_dtype(self) -> None:
        if self.dtype is not None:
            self._set(dtype=getattr(self.dtype, "__name__", str(self.dtype)))
            checks.choice("dtype", self.dtype, ("uint8", "float32"))

    def _typed(self, spec: Spec) -> Spec:
        self._needs(spec, "uint8", *(() if self.dtype == "uint8" else ("float32", "float64")))
        if spec.dtype.name == "uint8":
            return (
                spec.replace(dtype="float32", is_0_to_255=True) if self.dtype == "float32" else spec
            )
        return spec.replace(dtype="float32")

    def _resample(
        self, spec: Spec, filter: str, size: tuple[int, int], *before: Step
    ) -> list[Instruction]:
        calls, source = as_float32(spec)
        target = self._typed(spec).dtype.name
        return [*calls, Resample(_FILTERS[filter], size, source, target, before)]


@dataclass(frozen=True)
class Resize(_Interpolating):
    """Resize to (height, width), or to an int for the short side.

    "bilinear", "bicubic", "box" and "nearest" match Pillow. "tf_bilinear" and
    "tf_legacy_bicubic" match TensorFlow, and like it do not antialias.
    """

    size: Size
    filter: str = "bilinear"
    _: KW_ONLY
    dtype: str | None = None

    def __post_init__(self) -> None:
        size = checks.size("size", self.size)
        self._set(size=size if checks.is_sequence(self.size) else size[0])
        checks.choice("filter", self.filter, _FILTERS)
        self._check_dtype()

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
class RandomResizedCrop(Random, _Interpolating):
    """Crop a drawn share (`scale`) of the area with a drawn width / height (`ratio`); resize it.

    `sampler` is "torchvision", or "tensorflow" for the crops of TensorFlow's ImageNet pipelines.
    """

    size: Size
    scale: Pair = (0.08, 1.0)
    ratio: Pair = (3 / 4, 4 / 3)
    filter: str = "bilinear"
    _: KW_ONLY
    sampler: str = "torchvision"
    dtype: str | None = None

    def __post_init__(self) -> None:
        self._set(
            size=checks.size("size", self.size),
            scale=checks.interval("scale", self.scale, 0, 1),
            ratio=checks.interval("ratio", self.ratio, 0.001, 1000),
        )
        checks.choice("filter", self.filter, _FILTERS)
        checks.choice("sampler", self.sampler, _SAMPLERS)
        self._check_dtype()

    def output(self, spec: Spec) -> Spec:
        return within_limit(self, self._typed(spec).sized(*checks.size("size", self.size)))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        scale, ratio = checks.pair("scale", self.scale), checks.pair("ratio", self.ratio)
        crop = Step(_SAMPLERS[self.sampler], salt, *scale, *ratio)
        return self._resample(spec, self.filter, checks.size("size", self.size), crop)


@dataclass(frozen=True)
class Downsample(Geometric, Transform):
    """Average blocks of `factor` x `factor` pixels. Bytes are rounded half up."""

    factor: int

    def __post_init__(self) -> None:
        self._set(factor=checks.integer("factor", self.factor, 1, limits.MAX_SIDE))

    def output(self, spec: Spec) -> Spec:
        self._needs(spec, "uint8", "float32", "float64")
        spec = spec.replace(dtype=as_float32(spec)[1])
        if not spec.is_fixed:
            return spec
        if spec.shape[0] % self.factor or spec.shape[1] % self.factor:
            self._refuse(f"has factor={self.factor}, which does not divide the sides of {spec}")
        return spec.sized(spec.shape[0] // self.factor, spec.shape[1] // self.factor)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        calls, source = as_float32(spec)
        if self.factor > 1:
            calls.append(Call("values.downsample", (DTYPE_CODES[source], self.factor)))
        return calls


class _Warp(_Interpolating):
    fill: str | float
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

    def _params(self, spec: Spec, relative: bool, ranges: Sequence[float]) -> tuple[float, ...]:
        """In the order that `kernels.warp` names."""
        dtypes = DTYPE_CODES[as_float32(spec)[1]], DTYPE_CODES[self._typed(spec).dtype.name]
        border = (codes.EDGE, 0) if isinstance(self.fill, str) else (codes.CONSTANT, self.fill)
        return *dtypes, *border, self.center is None, *(self.center or (0, 0)), relative, *ranges

    def _warp(
        self, spec: Spec, params: tuple[float, ...], salt: int = 0, spline: bool = False
    ) -> list[Instruction]:
        calls, source = as_float32(spec)
        if spline:
            return [*calls, Call("warp.warp_spline", params, salt)]
        kernel = "warp.warp_bytes" if source == "uint8" else "warp.warp"
        return [*calls, Warp(Call(kernel, params, salt))]


@dataclass(frozen=True)
class Affine(_Warp):
    """A fixed bilinear warp: what `RandomAffine` applies once it has drawn.

    In (row, column) terms, output pixel p reads c + R (translate + S Z (p - c)), where R turns by
    `degrees`, S shears by `shear` degrees and Z scales by `zoom`. `translate` is in pixels.
    """

    degrees: float = 0
    translate: Pair = 0
    zoom: Pair = 1
    shear: float = 0
    fill: str | float = "edge"
    center: Sequence[float] | None = None
    dtype: str | None = None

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
        values = self.degrees, *shift, self.shear, *zoom
        return self._warp(spec, self._params(spec, False, [v for v in values for _ in (0, 1)]))


@dataclass(frozen=True)
class RandomAffine(Random, _Warp):
    """Draw an `Affine` per image, each part uniform within plus or minus the value given.

    `degrees` and `shear` are in degrees; `translate` and `zoom` are fractions, drawn per axis.
    `fill` is "edge" or a value. `center` is (row, column), by default the true centre.
    """

    degrees: float = 0
    translate: Pair = 0
    zoom: Pair = 0
    shear: float = 0
    fill: str | float = "edge"
    center: Sequence[float] | None = None
    dtype: str | None = None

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
        ranges = [s * v for v in (self.degrees, *shift, self.shear) for s in (-1, 1)]
        ranges += [1 + s * v for v in zoom for s in (-1, 1)]
        return self._warp(spec, self._params(spec, True, ranges), salt)


@dataclass(frozen=True)
class Rotate(_Warp):
    """Turn anticlockwise. `filter` is "bilinear", or "spline" for SciPy's cubic B-spline."""

    degrees: float
    filter: str = "bilinear"
    fill: str | float = 0
    center: Sequence[float] | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        self._set(degrees=checks.number("degrees", self.degrees))
        checks.choice("filter", self.filter, ("bilinear", "spline"))
        self._check_warp()

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        ranges = [-self.degrees] * 2 + [0] * 6 + [1] * 4
        return self._warp(spec, self._params(spec, False, ranges), spline=self.filter == "spline")
