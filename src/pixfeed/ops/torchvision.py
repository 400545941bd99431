"""Conversion of torchvision's transforms to pixfeed's, without importing torchvision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Move, MoveKind, Range
from pixfeed.ops import boxes, color, framing, mixing, policies, resampling, values, warps, windows
from pixfeed.ops.base import Geometric, Random, Transform
from pixfeed.ops.choices import Maybe, OneOf, is_for_one_image
from pixfeed.ops.erasing import RandomErasing
from pixfeed.ops.instructions import Call, Instruction, Window
from pixfeed.ops.operations import WARP_FILTERS, Operation

Chain = list[Transform]
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}


@dataclass(frozen=True)
class _PadIfNeeded(Geometric):
    size: tuple[int, int]
    fill: tuple[float, ...]

    def output(self, spec: Spec) -> Spec:
        return spec.sized(None, None)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        move = Move(MoveKind.PAD_IF_SMALL, height=self.size[0], width=self.size[1])
        return [Window((move,), windows.fill_pixel(self, self.fill, spec))]


@dataclass(frozen=True)
class _RandomAffine(Random, Geometric):
    ranges: tuple[Range, ...]  # in the order of the kernel's record
    filter: str
    fill: tuple[float, ...]

    def output(self, spec: Spec) -> Spec:
        from pixfeed.kernels.images import operations

        self.check_input(operations.affine, spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import operations

        fill = windows.pixel_of(self, self.fill, spec)
        fields: Any = *self.ranges, WARP_FILTERS[self.filter], fill
        return [Call(operations.affine, operations.AffineParams(*fields), salt)]


def _refuse(step: Any, reason: str) -> NoReturn:
    raise ConfigError(f"from_torchvision cannot port {type(step).__name__}: {reason}")


def _fill(step: Any) -> tuple[float, ...]:
    if isinstance(step.fill, dict):
        _refuse(step, "its fill is a dict. Give the image's alone, and the mask's with pf.Mask")
    return windows.fill_values(0 if step.fill is None else step.fill)


def _around(limit: float) -> Range:
    return -limit, limit


class _Porter:
    """A converter that tracks the image's type and size, on which a step's meaning depends."""

    def __init__(self) -> None:
        self.is_tensor = False
        self.scale = 0  # the value of white for floats (1 or 255), or 0 for uint8
        self.min_size = (1, 1)  # the smallest possible height and width at this step

    def chain(self, step: Any) -> Chain:
        """Convert one step, or a container of steps."""
        name, module = type(step).__name__, type(step).__module__
        if isinstance(step, list | tuple) or name in ("Sequential", "ModuleList"):
            return [made for inner in step for made in self.chain(inner)]
        if not module.startswith("torchvision."):
            _refuse(step, "it is not one of torchvision's own. Wrap a function in T.Apply")
        if module.endswith("._presets"):
            return self.preset(step)
        if name == "Compose":
            return self.chain(step.transforms)
        if self.scale and name in _UINT8_PORTS:
            _refuse(step, "here it works on bytes. Move it before the conversion to floats")
        port: Callable[..., Any] | None = _PORTS.get(name) or _UINT8_PORTS.get(name)
        if port is None:
            _refuse(step, "pixfeed has no such transform")
        before = self.min_size
        made = port(self, step)
        made = made if isinstance(made, list) else [made]
        # A geometric step that did not set a new minimum size leaves the size unknown.
        resizes = any(it.is_geometric for it in made) and "Flip" not in name
        if resizes and self.min_size is before:
            self.min_size = (1, 1)
        return made

    def filter(self, step: Any, is_warp: bool = False) -> Any:
        """Return the name of the pixfeed filter that matches a step's interpolation."""
        name = str(getattr(step.interpolation, "value", step.interpolation))
        name = _PILLOW_FILTERS.get(int(name), name) if name.isdigit() else name
        is_aliased = not is_warp and self.is_tensor and not getattr(step, "antialias", True)
        if is_aliased and name == "bilinear":
            return "tf_bilinear"
        differs_on_tensors = (is_aliased and name == "bicubic") or (
            self.is_tensor and name == "nearest" and not is_warp
        )
        name = name.removesuffix("-exact")
        known = ("nearest", "bilinear", "bicubic") if is_warp else _PILLOW_FILTERS.values()
        if differs_on_tensors or name not in known:
            suffix = " of tensors" if self.is_tensor else ""
            _refuse(step, f"pixfeed lacks the filter {name!r}{suffix}")
        return name

    def preset(self, step: Any) -> Chain:
        """Convert the object that a model's `weights.transforms()` returns."""
        kind = type(step).__name__
        chain: Chain = []
        if kind not in ("ImageClassification", "SemanticSegmentation", "ObjectDetection"):
            _refuse(step, "it is not for single images")
        if size := getattr(step, "resize_size", None):
            chain.append(resampling.Resize(size[0] if len(size) == 1 else size, self.filter(step)))
            self.min_size = size[0], size[-1]
        if size := getattr(step, "crop_size", None):
            chain += self._center_crop((size[0], size[-1]))
        self.is_tensor, self.scale = True, 1
        has_mean = hasattr(step, "mean")
        return [*chain, values.Normalize(step.mean, step.std) if has_mean else values.ToFloat()]

    def perspective(self, step: Any) -> Transform:
        if self.filter(step, True) != "bilinear" or len(set(_fill(step))) > 1:
            _refuse(step, "pixfeed's is bilinear, with one fill for all channels")
        return warps.RandomPerspective(step.distortion_scale, step.p, _fill(step)[0])

    def noise(self, step: Any) -> Transform:
        white = self.scale or 1  # floats that were not scaled get their noise as it is
        if white != 1 and step.clip:
            _refuse(step, "it would clip floats from 0 to 255 at 1")
        return color.GaussianNoise(step.mean / white, step.sigma / white, step.clip)

    def resize(self, step: Any) -> Transform:
        if step.size is None:
            _refuse(step, "it has no size. Use T.Fit")
        size = np.ravel(step.size).tolist()
        self.min_size = (1, 1) if step.max_size else (size[0], size[-1])
        if len(size) == 1:
            return resampling.Resize(size[0], self.filter(step), max_size=step.max_size)
        return resampling.Resize(size, self.filter(step))

    def resized_crop(self, step: Any) -> Transform:
        self.min_size = tuple(step.size)
        return resampling.RandomResizedCrop(step.size, step.scale, step.ratio, self.filter(step))

    def _may_be_small(self, size: Sequence[int]) -> bool:
        """Return whether an image may be smaller than a crop, and record the crop's size."""
        is_small = np.less(self.min_size, size).any()
        self.min_size = size[0], size[1]
        return bool(is_small)

    def _center_crop(self, size: Sequence[int]) -> Chain:
        pad = [framing.PadTo(size, position="center")] if self._may_be_small(size) else []
        return [*pad, windows.CenterCrop(size)]

    def random_crop(self, step: Any) -> Chain:
        padding: Any = np.ravel(step.padding or 0).tolist()
        if not (self._may_be_small(step.size) and step.pad_if_needed):
            return [
                windows.RandomCrop(step.size, padding, mode=step.padding_mode, fill=_fill(step))
            ]
        if step.padding_mode != "constant":
            _refuse(step, "pad_if_needed works only with padding_mode='constant'")
        more = _PadIfNeeded(tuple(step.size), _fill(step))
        return [windows.Pad(padding, fill=_fill(step)), more, windows.RandomCrop(step.size)]

    def affine(self, step: Any) -> Transform:
        if step.center is not None or getattr(step, "expand", False):
            _refuse(step, "it has center= or expand=")
        low, high = map(float, step.degrees)
        right, down = getattr(step, "translate", None) or (0, 0)
        shear = [*(getattr(step, "shear", None) or ()), 0, 0, 0, 0]
        ranges: Any = (
            (low, high) if hasattr(step, "shear") else (-high, -low),  # a rotation is anticlockwise
            _around(right), _around(down), tuple(getattr(step, "scale", None) or (1, 1)),
            tuple(shear[:2]), tuple(shear[2:4]),
        )  # fmt: skip
        return _RandomAffine(ranges, self.filter(step, True), _fill(step))

    def to_tensor(self, step: Any) -> Chain:
        was_tensor, self.is_tensor = self.is_tensor, True
        if type(step).__name__ != "ToTensor" or was_tensor:
            return []
        self.scale = 1
        return [values.ToFloat()]

    def to_pillow(self, step: Any) -> Chain:
        if self.scale:
            _refuse(step, "the values are floats by then")
        self.is_tensor = False
        return []

    def to_dtype(self, step: Any) -> Chain:
        dtype = step.dtype
        if isinstance(dtype, dict):  # by the kind of tensor. Masks and boxes keep their own dtypes
            kinds = {getattr(kind, "__name__", kind): it for kind, it in dtype.items()}
            dtype = next((kinds[k] for k in ("Image", "Tensor", "others") if k in kinds), None)
            if dtype is None:
                return []
        name = str(dtype).removeprefix("torch.")
        scales = getattr(step, "scale", True)
        if name not in ("uint8", "float32"):
            _refuse(step, f"its dtype is {name}. Use float32, and T.Cast after all the rest")
        if not self.is_tensor or (name == "uint8") != bool(self.scale):
            return []
        if name == "uint8":
            self.scale = 0
            return [values.ToBytes() if scales else values.Cast(name)]
        self.scale = 1 if scales else 255
        return [values.ToFloat() if scales else values.Cast(name)]

    def normalize(self, step: Any) -> Transform:
        mean, std = (np.array(it, float) / (self.scale or 1) for it in (step.mean, step.std))
        self.scale = 1
        return values.Normalize(mean.tolist(), std.tolist())

    def _arms(self, options: Sequence[Any], step: Any) -> list[Chain]:
        state = self.is_tensor, self.scale
        arms = []
        for option in options:
            self.min_size = (1, 1)
            arms.append(self.chain(option))
            if (self.is_tensor, self.scale) != state:
                _refuse(step, "it changes the type of only some images")
        self.min_size = (1, 1)
        return arms

    def maybe(self, step: Any) -> Transform:
        return Maybe(step.p, *self._arms([step.transforms], step))

    def choice(self, step: Any) -> Transform:
        kinds = {type(inner).__name__: inner for inner in step.transforms}
        weights = step.p or [1] * len(step.transforms)
        if len(step.transforms) == 2 and kinds.keys() == {"MixUp", "CutMix"}:
            blend, paste = kinds["MixUp"], kinds["CutMix"]
            share = weights[list(kinds).index("CutMix")] / sum(weights)
            return mixing.MixUp(
                blend.alpha, blend.num_classes, cutmix_alpha=paste.alpha, switch_prob=share
            )
        arms = self._arms(step.transforms, step)
        return OneOf(*arms, weights=weights) if len(arms) > 1 else Maybe(1, *arms)

    def blur(self, step: Any) -> Transform:
        if len(set(step.kernel_size)) > 1:
            _refuse(step, "its kernel is not square")
        return color.GaussianBlur(step.kernel_size[0], step.sigma)

    def distort(self, step: Any) -> Chain:
        light, contrast, *hues = (
            Maybe(step.p, color.ColorJitter(**{name: getattr(step, name)}))
            for name in ("brightness", "contrast", "saturation", "hue")
        )
        order = OneOf([contrast, *hues], [*hues, contrast])
        return [light, order, Maybe(step.p, color.ShuffleChannels())]

    def policy_options(self, step: Any) -> dict[str, Any]:
        """Return the `filter` and `fill` options that all policies take."""
        return {"filter": self.filter(step, True), "fill": [int(level) for level in _fill(step)]}


def _erasing_value(step: Any) -> Any:
    return "random" if step.value is None else step.value  # v2 keeps None for "random"


Port = Callable[[_Porter, Any], Transform | Chain]
_PORTS: dict[str, Port] = {
    "Resize": _Porter.resize,
    "RandomResizedCrop": _Porter.resized_crop,
    "CenterCrop": lambda p, s: p._center_crop(s.size),
    "RandomCrop": _Porter.random_crop,
    "Pad": lambda _, s: windows.Pad(s.padding, s.padding_mode, _fill(s)),
    "RandomHorizontalFlip": lambda _, s: windows.RandomFlip(s.p),
    "RandomVerticalFlip": lambda _, s: windows.RandomFlip(s.p, "vertical"),
    "ScaleJitter": lambda p, s: framing.RandomResize(
        s.target_size[::-1], scale=s.scale_range, filter=p.filter(s)
    ),
    "RandomShortestSize": lambda p, s: framing.RandomResize(
        s.min_size, max_size=s.max_size, filter=p.filter(s)
    ),
    "RandomResize": lambda p, s: framing.RandomResize(
        range(s.min_size, s.max_size), filter=p.filter(s)
    ),
    "RandomZoomOut": lambda _, s: framing.RandomZoomOut(_fill(s), s.side_range, s.p),
    "RandomIoUCrop": lambda _, s: boxes.RandomIoUCrop(
        s.min_scale, s.max_scale, s.min_aspect_ratio, s.max_aspect_ratio, s.options, s.trials
    ),
    "RandomPerspective": _Porter.perspective,
    "GaussianBlur": _Porter.blur,
    "GaussianNoise": _Porter.noise,
    "ConvertBoundingBoxFormat": lambda _, s: boxes.BoxFormat(
        getattr(s.format, "name", s.format).lower()
    ),
    "SanitizeBoundingBoxes": lambda _, s: boxes.DropBoxes(s.min_size, s.min_area),
    **dict.fromkeys(("ToTensor", "PILToTensor", "ToImage"), _Porter.to_tensor),
    **dict.fromkeys(("ToDtype", "ConvertImageDtype"), _Porter.to_dtype),
    **dict.fromkeys(("Identity", "ToPureTensor", "ClampBoundingBoxes"), lambda *_: []),
    "ToPILImage": _Porter.to_pillow,
    "Normalize": _Porter.normalize,
    "RGB": lambda *_: values.ToRGB(),
    "RandomErasing": lambda _, s: RandomErasing(s.p, s.scale, s.ratio, _erasing_value(s)),
    "RandomApply": _Porter.maybe,
    "RandomChoice": _Porter.choice,
    "MixUp": lambda _, s: mixing.MixUp(s.alpha, s.num_classes),
    "CutMix": lambda _, s: mixing.CutMix(s.alpha, s.num_classes),
}
_UINT8_PORTS: dict[str, Port] = {
    **dict.fromkeys(("RandomAffine", "RandomRotation"), _Porter.affine),
    "ColorJitter": lambda _, s: color.ColorJitter(
        s.brightness or 0, s.contrast or 0, s.saturation or 0, s.hue or 0
    ),
    "Grayscale": lambda _, s: color.Grayscale(s.num_output_channels),
    "RandomGrayscale": lambda _, s: Maybe(s.p, color.Grayscale()),
    "RandomSolarize": lambda _, s: Maybe(s.p, color.Solarize(s.threshold)),
    "RandomInvert": lambda _, s: Operation("invert", p=s.p),
    "RandomPosterize": lambda _, s: Operation("posterize", s.bits, p=s.p),
    "RandomAutocontrast": lambda _, s: Operation("autocontrast", p=s.p),
    "RandomEqualize": lambda _, s: Operation("equalize", p=s.p),
    "RandomAdjustSharpness": lambda _, s: Operation("sharpness", s.sharpness_factor, p=s.p),
    "RandomChannelPermutation": lambda *_: color.ShuffleChannels(),
    "RandomPhotometricDistort": _Porter.distort,
    "AutoAugment": lambda p, s: policies.AutoAugment(s.policy, **p.policy_options(s)),
    "RandAugment": lambda p, s: policies.RandAugment(
        s.num_ops, s.magnitude, s.num_magnitude_bins, **p.policy_options(s)
    ),
    "TrivialAugmentWide": lambda p, s: policies.TrivialAugment(
        s.num_magnitude_bins, **p.policy_options(s)
    ),
    "AugMix": lambda p, s: policies.AugMix(
        s.severity, s.mixture_width, s.chain_depth, s.alpha, s.all_ops, **p.policy_options(s)
    ),
}


def from_torchvision(transform: Any) -> list[Transform]:
    """Convert a torchvision v1 or v2 transform, such as a `Compose`, to pixfeed transforms.

    The result does what the original does to a Pillow image. Random parameters have the same
    distributions, but come from the loader's seed. If the original makes a tensor, the images come
    out channels-first. Raises ConfigError for a step that has no equivalent.
    """
    porter = _Porter()
    chain = porter.chain(transform)
    # The format of the boxes does not change where torchvision moves them, so it can come last.
    formats = [step for step in chain if isinstance(step, boxes.BoxFormat)]
    chain = [step for step in chain if step not in formats]
    if porter.is_tensor:  # the transpose goes before any batch transform, such as MixUp
        batch_steps = (k for k, step in enumerate(chain) if not is_for_one_image(step))
        chain.insert(next(batch_steps, len(chain)), values.ChannelsFirst())
    return [*chain, *(step for step in formats[-1:] if step.format != "xyxy")]
