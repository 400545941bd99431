"""timm's `create_transform` and `Mixup` (Wightman 2019), with its names and defaults."""

import math
import re
from collections.abc import Sequence
from typing import Any

from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError

__all__ = ["MEAN", "STD", "mixup", "policy", "transforms"]

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_OPERATIONS = (
    "autocontrast", "equalize", "invert", "rotate", "posterize", "solarize", "solarize_add",
    "color", "contrast", "brightness", "sharpness", "shear_x", "shear_y", "translate_x",
    "translate_y",
)  # fmt: skip
_RAND_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_ERASING = {"const": 0, "rand": "random_color", "pixel": "random"}
# Options of `create_transform` that are taken only with the values that leave them switched off.
_SWITCHED_OFF: dict[str, tuple[Any, ...]] = {
    "train_crop_mode": (None, "rrc"), "crop_border_pixels": (None, 0), "re_num_splits": (0, 1),
    "tf_preprocessing": (False,), "separate": (False,), "naflex": (False,), "patchify": (False,),
}  # fmt: skip

Chain = list[T.Transform]


def _options(text: str, defaults: dict[str, float]) -> dict[str, float]:
    found = dict(defaults)
    for part in text.split("-")[1:]:
        match = re.fullmatch(r"([a-z]+)(\d+\.?\d*)", part)
        if match is None or match[1] not in defaults:
            known = ", ".join(defaults) or "none"
            raise ConfigError(
                f"the policy {text!r} has the unknown part {part!r}; it takes {known}"
            )
        found[match[1]] = float(match[2])
    return found


def policy(text: str, interpolation: Any = "random", fill: int | Sequence[int] = 128) -> Chain:
    """A policy by its string: "rand-m9-mstd0.5-inc1" and its like, "3a" or "original".

    Args:
        text: The string.
        interpolation: How warps interpolate.
        fill: The value of new pixels.

    >>> len(pf.recipes.timm.policy("rand-m9-n3"))
    3
    """
    name = checks.choice(
        "the start of a policy", str(text).split("-")[0], ("rand", "3a", "original")
    )
    options = _options(text, _RAND_DEFAULTS if name == "rand" else {})
    if name == "3a":
        return [T.OneOf(T.Solarize(128), T.Grayscale(), T.GaussianBlur(method="pillow"))]
    if name == "original":
        return [T.AutoAugment(filter=interpolation, fill=fill, ranges="timm_original")]
    if options["n"] % 1 or options["n"] > 100:
        raise ConfigError(f"the policy {text!r} needs a whole number up to 100 for n")
    shared: dict[str, Any] = {
        "p": min(options["p"], 1),
        "ranges": "timm_increasing" if options["inc"] else "timm",
        "noise": math.inf if options["mstd"] > 100 else options["mstd"] / 10,
        "most": (options["mmax"] or 10) / 10,
        "filter": interpolation,
        "fill": fill,
    }
    return [T.OneOf(*(T.Operation(k, options["m"] / 10, **shared) for k in _OPERATIONS))] * int(
        options["n"]
    )


def _evaluation(
    size: tuple[int, int], share: float, mode: str, filter: Any, fill: list[int]
) -> Chain:
    larger = [math.floor(side / share) for side in size]
    if mode == "border":
        return [
            T.Fit(larger, filter),
            T.PadTo(size, position="center", fill=fill),
            T.CenterCrop(size),
        ]
    resize: T.Transform = T.Resize(larger if mode == "squash" else larger[0], filter)
    if mode == "center" and larger[0] != larger[1]:
        resize = T.Fit(larger, filter, cover=True)
    return [resize, *[T.PadTo(size, position="center")] * (share > 1), T.CenterCrop(size)]


def transforms(
    size: int | Sequence[int] = 224,
    is_training: bool = False,
    *,
    no_aug: bool = False,
    scale: Sequence[float] | None = None,
    ratio: Sequence[float] | None = None,
    hflip: float = 0.5,
    vflip: float = 0.0,
    color_jitter: float | Sequence[float] | None = 0.4,
    color_jitter_prob: float | None = None,
    grayscale_prob: float = 0.0,
    gaussian_blur_prob: float = 0.0,
    auto_augment: str | None = None,
    interpolation: str = "bilinear",
    mean: Sequence[float] = MEAN,
    std: Sequence[float] = STD,
    re_prob: float = 0.0,
    re_mode: str = "const",
    re_count: int = 1,
    crop_pct: float | None = None,
    crop_mode: str | None = None,
    use_prefetcher: bool = False,
    normalize: bool = True,
    **others: Any,
) -> Chain:
    """What `timm.data.create_transform` makes: float32 images, channels first.

    Args:
        size: One side, or height and width, with or without the channels before them.
        is_training: Whether to augment.
        no_aug: In training, only resizes and crops.
        scale: The range of the crop's share of the area.
        ratio: The range of its width over its height.
        hflip: The probability of a horizontal flip.
        vflip: That of a vertical one.
        color_jitter: One reach for brightness, contrast and saturation, or three or four. Any
            policy but "3a" switches it off.
        color_jitter_prob: The probability of that.
        grayscale_prob: The probability of grey.
        gaussian_blur_prob: The probability of a blur.
        auto_augment: A string for `policy`.
        interpolation: A filter's name, or in training "random".
        mean: For each channel.
        std: For each channel.
        re_prob: The probability of erasing.
        re_mode: "const", "rand" or "pixel".
        re_count: The most boxes that are erased.
        crop_pct: In evaluation, the share of the resized side that is kept; by default 0.875.
        crop_mode: "center", "squash" or "border".
        use_prefetcher: Leaves the images as bytes, with no erasing.
        normalize: False does the same.
        others: `input_size`, as a model's configuration has it. timm's other options are refused.

    >>> print(ds.map(pf.recipes.timm.transforms(24)).columns["image"])
    float32[3, 24, 24]
    """
    size = others.pop("input_size", size)
    for name, given in others.items():
        if given not in _SWITCHED_OFF[checks.choice("an option", name, _SWITCHED_OFF)]:
            raise ConfigError(f"{name}={given!r} is a part of timm that pixfeed does not have")
    sides = checks.size("size", size if isinstance(size, int) else size[-2:])
    fill, filter = [min(255, round(255 * level)) for level in mean], str(interpolation)
    finish: Chain = [T.Normalize(mean, std)] if normalize and not use_prefetcher else []
    fixed: Any = "bilinear" if filter == "random" else filter
    if not checks.flag("is_training", is_training):
        mode = checks.choice("crop_mode", crop_mode or "center", ("center", "squash", "border"))
        share = checks.positive("crop_pct", crop_pct or 0.875)
        return [*_evaluation(sides, share, mode, fixed, fill), *finish, T.ChannelsFirst()]
    if no_aug:
        resize = T.Resize(size if isinstance(size, int) else sides, fixed)
        return [resize, T.CenterCrop(sides), *finish, T.ChannelsFirst()]
    drawn: Any = filter
    chain: Chain = [T.RandomResizedCrop(sides, scale or (0.08, 1), ratio or (3 / 4, 4 / 3), drawn)]
    chain += [T.RandomFlip(hflip)] * (hflip > 0) + [T.RandomFlip(vflip, "vertical")] * (vflip > 0)
    chain += policy(auto_augment, drawn, fill) if auto_augment else []
    if color_jitter and (not auto_augment or "3a" in auto_augment):
        jitter = T.ColorJitter(
            *(color_jitter if isinstance(color_jitter, Sequence) else [color_jitter] * 3)
        )
        chain.append(jitter if color_jitter_prob is None else T.Maybe(color_jitter_prob, jitter))
    for chance, step in ((grayscale_prob, T.Grayscale()), (gaussian_blur_prob, T.GaussianBlur(23))):
        chain += [T.Maybe(chance, step)] if chance else []
    if finish and re_prob:
        value: Any = _ERASING[checks.choice("re_mode", re_mode, _ERASING)]
        finish.append(
            T.RandomErasing(re_prob, (0.02, 1 / 3), (0.3, 1 / 0.3), value, max_count=re_count)
        )
    return [*chain, *finish, T.ChannelsFirst()]


def mixup(
    mixup_alpha: float = 1.0,
    cutmix_alpha: float = 0.0,
    cutmix_minmax: Sequence[float] | None = None,
    prob: float = 1.0,
    switch_prob: float = 0.5,
    mode: str = "batch",
    label_smoothing: float = 0.1,
    num_classes: int | None = None,
) -> T.Transform:
    """What `timm.data.Mixup` does. The soft labels are in the column "target".

    Args:
        mixup_alpha: Blending's parameter, or 0 for none.
        cutmix_alpha: Pasting's.
        cutmix_minmax: The range of a box's sides, as shares. It switches pasting on.
        prob: The probability of mixing at all.
        switch_prob: The probability of pasting, if both are on.
        mode: "batch", "pair" or "elem".
        label_smoothing: The weight that is spread over all classes.
        num_classes: By default the dataset's.

    >>> list(ds.map(pf.recipes.timm.mixup(0.8, 1.0)).columns)
    ['image', 'label', 'target']
    """
    shared: dict[str, Any] = {
        "p": prob, "label_smoothing": label_smoothing, "pairing": "reversed", "mode": mode,
        "cutmix_minmax": cutmix_minmax,
    }  # fmt: skip
    if not mixup_alpha:
        return T.CutMix(1.0 if cutmix_minmax else cutmix_alpha, num_classes, **shared)
    return T.MixUp(
        mixup_alpha,
        num_classes,
        cutmix_alpha=cutmix_alpha or None,
        switch_prob=switch_prob,
        **shared,
    )
