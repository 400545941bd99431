"""MixUp and CutMix. The defaults match torchvision, and the options can match timm."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import SlotError
from pixfeed.base.hashing import frozen_rng
from pixfeed.data.spec import Spec
from pixfeed.ops.base import Random, RowKeys, Transform
from pixfeed.ops.user import Batch, BatchTransform

Region = tuple[slice, ...]


def _blended(images: np.ndarray, partners: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Blend each image with its partner. `shares` are the weights of the images themselves."""
    from pixfeed.kernels.images.augment import mix_rows

    is_uint8 = images.dtype == np.uint8
    rows = np.ascontiguousarray(images, None if is_uint8 else np.float32).reshape(len(images), -1)
    result = np.empty_like(rows)
    rounding = 0.5 if is_uint8 else 0.0
    mix_rows(rows, partners, shares, rounding, result)
    return result.reshape(images.shape).astype(images.dtype, copy=False)


def _box(sides: Sequence[int], share: float, rng: np.random.RandomState) -> Region:
    """Sample a box that leaves about `share` of the area uncovered. It is clipped at the edges."""
    box = []
    for side in sides:
        centre = rng.randint(side)
        half = int(0.5 * math.sqrt(1 - share) * side)
        box.append(slice(max(centre - half, 0), min(centre + half, side)))
    return tuple(box)


def _box_within(
    sides: Sequence[int], shares: Sequence[float], rng: np.random.RandomState
) -> Region:
    """Sample a box inside the image, each side a fraction of the image's in the range `shares`."""
    box = []
    for side in sides:
        least, most = (int(side * share) for share in shares)
        length = rng.randint(least, max(most, least + 1))
        start = rng.randint(max(side - length, 1))
        box.append(slice(start, start + length))
    return tuple(box)


@dataclass(frozen=True)
class _Mixing(Random, BatchTransform):
    alpha: float = 1.0
    num_classes: int | None = None
    _: KW_ONLY
    p: float = 1.0
    label_smoothing: float = 0.0
    pairing: Literal["previous", "reversed"] = "previous"
    mode: Literal["batch", "pair", "elem"] = "batch"
    cutmix_minmax: Sequence[float] | None = None
    target = "target"

    def __post_init__(self) -> None:
        checks.positive("alpha", self.alpha)
        checks.number("p", self.p, 0, 1)
        checks.number("label_smoothing", self.label_smoothing, 0, 1)
        checks.choice("pairing", self.pairing, ("previous", "reversed"))
        if checks.choice("mode", self.mode, ("batch", "pair", "elem")) == "pair":
            self._set(pairing="reversed")
        if self.cutmix_minmax is not None:
            self._check("cutmix_minmax", checks.interval, 0, 1)
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes, 1)

    def for_classes(self, count: int) -> Transform:
        if not (self.num_classes or count):
            self.refuse("needs num_classes, since the dataset does not name its classes")
        return dataclasses.replace(self, num_classes=self.num_classes or count)

    def outputs(
        self, specs: dict[str, Spec | None], keys: tuple[str, str | None]
    ) -> dict[str, Spec | None]:
        label = specs.get(keys[1] or "", Spec((1,), np.dtype(float)))
        is_class = label is None or (not label.shape and label.dtype.kind in "iu")
        is_vector = (
            keys[1] in specs
            and label is not None
            and label.shape == (self.num_classes,)
            and label.dtype.kind in "iubf"
        )
        if not is_class and not is_vector:
            wanted = f"an integer label or a vector of {self.num_classes} for each row"
            self.refuse(
                f"needs {wanted}, but the label is {specs.get(keys[1] or '')}, among {list(specs)}"
            )
        if "target" in specs:
            self.refuse(
                "adds 'target', which is already a column. For a choice of both kinds of "
                "mixing, use MixUp(..., cutmix_alpha=1.0) alone."
            )
        return {keys[0]: specs[keys[0]], "target": Spec((self.num_classes,), np.dtype(np.float32))}

    def _choose(self, rng: np.random.RandomState) -> tuple[float, bool]:
        """Return the alpha of the beta distribution, and True for CutMix or False for MixUp."""
        raise NotImplementedError

    def _sample(
        self, sides: Sequence[int], rng: np.random.RandomState
    ) -> tuple[float, Region | None]:
        """Sample the weight that an image keeps, and the box to paste if CutMix is chosen."""
        if rng.random_sample() >= self.p:
            return 1.0, None
        alpha, pastes = self._choose(rng)
        share = rng.beta(alpha, alpha)
        if not pastes:
            return share, None
        bounds = self.cutmix_minmax
        box = _box_within(sides, bounds, rng) if bounds else _box(sides, share, rng)
        return 1 - math.prod(part.stop - part.start for part in box) / math.prod(sides), box

    def _mix(
        self, images: np.ndarray, planar: bool, partners: np.ndarray, rng: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mixed images, and the weight of each row's own label."""
        rows = np.arange(len(images))
        sides = images.shape[2:] if planar else images.shape[1:3]
        channels = (slice(None),) if planar else ()
        # Rows with the same owner use the same random parameters.
        owners = {"batch": 0 * rows, "pair": np.minimum(rows, partners), "elem": rows}[self.mode]
        sampled = [self._sample(sides, rng) for _ in range(owners.max() + 1)]
        shares = np.array([share for share, _ in sampled])[owners]
        blends = np.where(np.array([box is None for _, box in sampled])[owners], shares, 1.0)
        result = _blended(images, partners, blends) if (blends < 1).any() else images.copy()
        for owner, (_, box) in enumerate(sampled):
            if box is not None:
                own = rows[owners == owner]
                result[(own, *channels, *box)] = images[(partners[own], *channels, *box)]
        return result, shares

    def apply_batch(
        self, batch: Batch, spec: Spec, keys: tuple[str, str | None], row_keys: RowKeys, salt: int
    ) -> Batch:
        images, labels = batch[keys[0]], batch[keys[1] or ""]
        count = self.num_classes or 0
        if labels.ndim == 1 and len(bad := np.flatnonzero((labels < 0) | (labels >= count))):
            raise SlotError(
                int(bad[0]), f"its label {labels[bad[0]]} is outside num_classes={count}"
            )
        rng = frozen_rng(row_keys.key, int(row_keys.counters[0]), salt)
        rows = np.arange(len(labels))
        partners = np.roll(rows, 1) if self.pairing == "previous" else rows[::-1].copy()
        images, shares = self._mix(images, spec.planar, partners, rng)
        target = np.full((len(labels), count), self.label_smoothing / count, np.float32)
        for some, own in ((labels, shares), (labels[partners], 1 - shares)):
            weights = (own * (1 - self.label_smoothing)).astype(np.float32)
            if labels.ndim == 2:
                target += some * weights[:, None]
            else:
                target[rows, some] += weights
        return batch | {keys[0]: images, "target": target}


@dataclass(frozen=True, kw_only=True)
class MixUp(_Mixing):
    """Blend pairs of images in a batch, and add their soft labels as the column "target".

    "target" is float32, with one weight per class. The label column is unchanged. MixUp needs whole
    batches, so read the dataset through a `Loader`.

    Args:
        alpha: The blending weight is sampled from Beta(alpha, alpha).
        num_classes: Defaults to the dataset's class count.
        p: The probability of mixing, for each batch, pair or row according to `mode`.
        label_smoothing: The weight, from 0 to 1, that is spread evenly over all classes.
        pairing: "previous" mixes each row with the one before it, as torchvision does. "reversed"
            mixes the batch with its reverse, as timm does.
        mode: Sample parameters once per "batch", per "pair" of rows, or per row ("elem"). "pair"
            implies the reversed pairing.
        cutmix_minmax: The (low, high) range of a CutMix box's sides, as fractions of the image's.
            It turns CutMix on, and replaces the beta distribution for it.
        cutmix_alpha: Turns CutMix on, with this alpha.
        switch_prob: The probability of using CutMix instead of MixUp, if CutMix is on.

    >>> list(ds.map(T.MixUp(0.2)).columns)
    ['image', 'label', 'target']
    """

    cutmix_alpha: float | None = None
    switch_prob: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("switch_prob", self.switch_prob, 0, 1)
        if self.cutmix_alpha is not None:
            checks.positive("cutmix_alpha", self.cutmix_alpha)

    def _choose(self, rng: np.random.RandomState) -> tuple[float, bool]:
        may_paste = self.cutmix_alpha is not None or self.cutmix_minmax is not None
        if may_paste and rng.random_sample() < self.switch_prob:
            return self.cutmix_alpha or 1.0, True
        return self.alpha, False


@dataclass(frozen=True)
class CutMix(_Mixing):
    """Paste a box from another image of the batch, and add soft labels as the column "target".

    Labels are weighted by area. The other arguments are those of `MixUp`.

    Args:
        alpha: The fraction of the area that an image keeps is sampled from Beta(alpha, alpha).
        cutmix_minmax: The (low, high) range of the box's sides, as fractions of the image's. It
            replaces the beta distribution.

    >>> list(ds.map(T.CutMix()).columns)
    ['image', 'label', 'target']
    """

    def _choose(self, rng: np.random.RandomState) -> tuple[float, bool]:
        return self.alpha, True
