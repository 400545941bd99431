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
# Unsupported options of `create_transform`, with the values that disable them and so are accepted.
_SWITCHED_OFF: dict[str, tuple[Any, ...]] = {
    "train_crop_mode": (None, "rrc"), "crop_border_pixels": (None, 0), "re_num_splits": (0, 1),
    "tf_preprocessing": (False,), "separate": (False,), "naflex": (False,), "patchify": (False,),
}  # fmt: skip

Chain = list[T.Transform]


def _options(text: str, defaults: dict[str, float]) -> dict[str, float]:
    """Parse the options of a policy string, such as "m9" and "mstd0.5"."""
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
    """Return the transforms for one of timm's `auto_augment` strings.

    Args:
        text: A RandAugment string such as "rand-m9-mstd0.5-inc1", or "3a", or "original".
        interpolation: The filter for geometric operations, as in `T.Operation`.
        fill: The value for pixels outside the source image: one integer, or one per channel.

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
    choice = T.OneOf(*(T.Operation(k, options["m"] / 10, **shared) for k in _OPERATIONS))
    return [choice] * int(options["n"])


def _before_crop(
    size: tuple[int, int], share: float, mode: str, filter: Any, fill: list[int]
) -> Chain:
    larger = [math.floor(side / share) for side in size]
    if mode == "border":
        return [T.Fit(larger, filter), T.PadTo(size, position="center", fill=fill)]
    resize: T.Transform = T.Resize(larger if mode == "squash" else larger[0], filter)
    if mode == "center" and larger[0] != larger[1]:
        resize = T.Fit(larger, filter, cover=True)
    return [resize, T.PadTo(size, position="center")] if share > 1 else [resize]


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
    """Return the equivalent of `timm.data.create_transform`: channels-first float32 images.

    Args:
        size: The side of a square, (height, width), or (channels, height, width).
        no_aug: In training, only resize and crop the centre.
        scale: The range of the crop's area, as a fraction of the image's. The default is (0.08, 1).
        ratio: The range of the crop's width / height. The default is (3/4, 4/3).
        hflip: The probability of a horizontal flip.
        vflip: The probability of a vertical flip.
        color_jitter: One strength for brightness, contrast and saturation, or three or four as in
            `T.ColorJitter`. Any `auto_augment` policy but "3a" turns it off.
        color_jitter_prob: By default the jitter is always applied.
        auto_augment: A policy string, as in `policy`.
        interpolation: A filter name, as in `T.Resize`. "random" is bilinear or bicubic in training,
            and bilinear otherwise.
        re_prob: The probability of random erasing.
        re_mode: Erase with zeros ("const"), one random colour ("rand") or noise ("pixel").
        re_count: The maximum number of erased rectangles.
        crop_pct: In evaluation, the fraction of the resized side to keep. The default is 0.875.
        crop_mode: In evaluation, "center" (the default), "squash" or "border".
        use_prefetcher: Leave the images as uint8, with no normalising or erasing.
        normalize: False has the same effect as `use_prefetcher`.
        others: `input_size`, as found in a model's data configuration. timm's other options raise
            ConfigError unless they are turned off.

    >>> print(ds.map(pf.recipes.timm.transforms(24)).columns["image"])
    float32[3, 24, 24]
    """
    size = others.pop("input_size", size)
    for name, given in others.items():
        if given not in _SWITCHED_OFF[checks.choice("an option", name, _SWITCHED_OFF)]:
            raise ConfigError(f"{name}={given!r} is a part of timm that pixfeed does not have")
    sides = checks.size("size", size if isinstance(size, int) else size[-2:])
    fill = [min(255, round(255 * level)) for level in mean]
    filter: Any = str(interpolation)
    finish: Chain = [T.Normalize(mean, std)] if normalize and not use_prefetcher else []
    eval_filter: Any = "bilinear" if filter == "random" else filter
    if not checks.flag("is_training", is_training):
        mode = checks.choice("crop_mode", crop_mode or "center", ("center", "squash", "border"))
        share = checks.positive("crop_pct", crop_pct or 0.875)
        resized = _before_crop(sides, share, mode, eval_filter, fill)
        return [*resized, T.CenterCrop(sides), *finish, T.ChannelsFirst()]
    if no_aug:
        resize = T.Resize(size if isinstance(size, int) else sides, eval_filter)
        return [resize, T.CenterCrop(sides), *finish, T.ChannelsFirst()]
    chain: Chain = [T.RandomResizedCrop(sides, scale or (0.08, 1), ratio or (3 / 4, 4 / 3), filter)]
    if hflip > 0:
        chain.append(T.RandomFlip(hflip))
    if vflip > 0:
        chain.append(T.RandomFlip(vflip, "vertical"))
    if auto_augment:
        chain += policy(auto_augment, filter, fill)
    if color_jitter and (not auto_augment or "3a" in auto_augment):
        jitter = T.ColorJitter(
            *(color_jitter if isinstance(color_jitter, Sequence) else [color_jitter] * 3)
        )
        chain.append(jitter if color_jitter_prob is None else T.Maybe(color_jitter_prob, jitter))
    if grayscale_prob:
        chain.append(T.Maybe(grayscale_prob, T.Grayscale()))
    if gaussian_blur_prob:
        chain.append(T.Maybe(gaussian_blur_prob, T.GaussianBlur(23)))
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
    """Return the equivalent of `timm.data.Mixup`. It adds soft labels as the column "target".

    Args:
        mixup_alpha: The beta distribution's parameter for MixUp, or 0 to turn MixUp off.
        cutmix_alpha: The beta distribution's parameter for CutMix, or 0 to turn CutMix off.
        cutmix_minmax: The range of a CutMix box's sides, as fractions of the image's. It turns
            CutMix on.
        prob: The probability of mixing at all.
        switch_prob: The probability of CutMix, if both kinds are on.
        mode: Sample parameters once per "batch", per "pair" of rows, or per row ("elem").
        label_smoothing: The weight, from 0 to 1, that is spread evenly over all classes.
        num_classes: Defaults to the dataset's class count.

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
