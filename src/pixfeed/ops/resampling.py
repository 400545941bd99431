"""Transforms that interpolate: resizes and block means."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from pixfeed.base import checks, limits
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Dtype, Filter, Move, MoveKind, Target
from pixfeed.ops.base import Geometric, Random
from pixfeed.ops.instructions import Call, Instruction, Resample
from pixfeed.ops.values import as_float32, back_from_float32, filter_output
from pixfeed.ops.windows import Size, within_limit

Pair = float | Sequence[float]
FilterName = Literal[
    "nearest", "box", "bilinear", "bicubic", "lanczos", "tf_bilinear", "tf_legacy_bilinear",
    "tf_legacy_bicubic",
]  # fmt: skip
ResultDtype = Literal["uint8", "float32"] | None

FILTERS = {
    "nearest": Filter.NEAREST,
    "box": Filter.BOX,
    "bilinear": Filter.BILINEAR,
    "bicubic": Filter.BICUBIC,
    "lanczos": Filter.LANCZOS,
    "tf_bilinear": Filter.TF_BILINEAR,
    "tf_legacy_bilinear": Filter.TF_LEGACY_BILINEAR,
    "tf_legacy_bicubic": Filter.TF_BICUBIC,
}
_OR_RANDOM = FILTERS | {"random": Filter.RANDOM}
_SAMPLERS = {"torchvision": MoveKind.AREA_CROP, "tensorflow": MoveKind.TENSORFLOW_AREA_CROP}


class Interpolating(Geometric):
    """A transform that interpolates. uint8 is rounded, unless `dtype` is "float32" (0 to 255)."""

    dtype: ResultDtype

    def _check_dtype(self) -> None:
        if self.dtype is not None:
            self._set(dtype=getattr(self.dtype, "__name__", str(self.dtype)))
            checks.choice("dtype", self.dtype, ("uint8", "float32"))

    def _check_reduce(self, filter: str, reduce: bool) -> None:
        is_smooth = filter in ("bilinear", "bicubic", "lanczos", "box", "random")
        if checks.flag("reduce", reduce) and (not is_smooth or self.dtype == "float32"):
            self.refuse(
                "takes reduce=True only for uint8, and 'bilinear', 'bicubic', 'lanczos' or 'box'"
            )

    def _typed(self, spec: Spec) -> Spec:
        """Return `spec` with the output dtype. Raises ConfigError for an unsupported input."""
        if self.dtype == "uint8":
            self._needs(spec, "uint8")
        made = filter_output(self, spec)
        if self.dtype != "float32":
            return made
        is_0_to_255 = spec.is_0_to_255 or spec.dtype.name == "uint8"
        return made.replace(dtype="float32", is_0_to_255=is_0_to_255)

    def _target(self, spec: Spec) -> Dtype:
        return Dtype.UINT8 if self._typed(spec).dtype.name == "uint8" else Dtype.FLOAT32

    def _resample(
        self,
        spec: Spec,
        filter: str,
        size: tuple[int, int],
        *before: Move,
        targets: Sequence[Target] = (),
    ) -> list[Instruction]:
        calls, source = as_float32(spec)
        resample = Resample(
            _OR_RANDOM[filter],
            size,
            source,
            self._target(spec),
            before,
            reduce=getattr(self, "reduce", False),
            targets=tuple(targets),
            salt=before[0].salt if before else 0,
        )
        return [*calls, resample, *back_from_float32(self._typed(spec))]


@dataclass(frozen=True)
class Resize(Interpolating):
    """Resize each image to a fixed size, or to a fixed short side.

    Args:
        size: (height, width), or an int for the short side, which keeps the aspect ratio.
        filter: "bilinear", "bicubic", "lanczos", "box" and "nearest" match Pillow. "tf_bilinear"
            matches TensorFlow 2, and "tf_legacy_bilinear" and "tf_legacy_bicubic" match TensorFlow
            1. The TensorFlow filters do not antialias.
        dtype: By default uint8 and uint16 images keep their dtype, and others become float32.
            "float32" skips the rounding and keeps the scale, such as 0 to 255.
        reduce: Let JPEGs decode at 1/2, 1/4 or 1/8 scale, never below the output size. This is much
            faster for large photographs, and changes their pixels slightly.
        max_size: An upper limit on the long side, if `size` is an int.

    >>> print(ds.map(T.Resize(64)).columns["image"])
    uint8[64, 64, 3]
    """

    size: Size
    filter: FilterName = "bilinear"
    _: KW_ONLY
    dtype: ResultDtype = None
    reduce: bool = False
    max_size: int | None = None

    def __post_init__(self) -> None:
        size = checks.size("size", self.size)
        if self.max_size is not None:
            self._check("max_size", checks.integer, 1, limits.MAX_SIDE)
            if checks.is_sequence(self.size):
                self.refuse("takes max_size only if size is the short side")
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
        sides = [self.size * n // short for n in spec.shape[:2]]
        longest = min(self.max_size or max(sides), max(sides))
        return within_limit(self, spec.sized(*(max(n * longest // max(sides), 1) for n in sides)))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        size = (self.size, 0) if isinstance(self.size, int) else checks.size("size", self.size)
        capped = [Target(size[0], size[0], True, self.max_size, True)] if self.max_size else []
        return self._resample(spec, self.filter, size, targets=capped)


@dataclass(frozen=True)
class RandomResizedCrop(Random, Interpolating):
    """Crop a region of random area and aspect ratio, and resize it to `size`.

    Args:
        size: The side of a square, or (height, width).
        scale: The range of the crop's area, as a fraction of the image's.
        ratio: The range of the crop's width / height.
        filter: The interpolation filter, as in `Resize`. "random" picks bilinear or bicubic per
            image.
        sampler: Sample crops as "torchvision" does, or as the "tensorflow" ImageNet pipelines do.
        dtype: The output dtype, as in `Resize`.
        reduce: Let JPEGs decode at 1/2, 1/4 or 1/8 scale, never below the output size. This is much
            faster for large photographs, and changes their pixels slightly.

    >>> print(ds.map(T.RandomResizedCrop(24)).columns["image"])
    uint8[24, 24, 3]
    """

    size: Size
    scale: Pair = (0.08, 1.0)
    ratio: Pair = (3 / 4, 4 / 3)
    filter: FilterName | Literal["random"] = "bilinear"
    _: KW_ONLY
    sampler: Literal["torchvision", "tensorflow"] = "torchvision"
    dtype: ResultDtype = None
    reduce: bool = False

    def __post_init__(self) -> None:
        self._check("size", checks.size)
        self._check("scale", checks.interval, 0, 1)
        self._check("ratio", checks.interval, 0.001, 1000)
        checks.choice("filter", self.filter, _OR_RANDOM)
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
    """Shrink by averaging blocks of `factor` x `factor` pixels.

    `factor` must divide both sides. uint8 values are rounded half up.

    >>> print(ds.map(T.Downsample(2)).columns["image"])
    uint8[16, 16, 3]
    """

    factor: int

    def __post_init__(self) -> None:
        self._check("factor", checks.integer, 1, limits.MAX_SIDE)

    def output(self, spec: Spec) -> Spec:
        spec = filter_output(self, spec)
        if not spec.is_fixed:
            return spec
        if spec.shape[0] % self.factor or spec.shape[1] % self.factor:
            self.refuse(f"has factor={self.factor}, which does not divide the sides of {spec}")
        return spec.sized(spec.shape[0] // self.factor, spec.shape[1] // self.factor)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import values

        calls, source = as_float32(spec)
        if self.factor > 1:
            calls.append(Call(values.downsample, values.DownsampleParams(source, self.factor)))
        return [*calls, *back_from_float32(spec)]
