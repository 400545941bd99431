"""MixUp and CutMix.

As in torchvision, a batch draws once and each row mixes with the one before.
"""

import dataclasses
import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import SlotError
from pixfeed.base.hashing import frozen_rng
from pixfeed.ops.base import Draws, Random, Transform
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import Batch, BatchTransform


def _blended(images: np.ndarray, share: float) -> np.ndarray:
    from pixfeed.kernels.images.augment import mix_rows

    is_bytes = images.dtype == np.uint8
    rows = np.ascontiguousarray(images, None if is_bytes else np.float32).reshape(len(images), -1)
    result = np.empty_like(rows)
    mix_rows(rows, share, 0.5 * is_bytes, result)
    return result.reshape(images.shape).astype(images.dtype, copy=False)


def _pasted(
    images: np.ndarray, planar: bool, share: float, rng: np.random.RandomState
) -> tuple[np.ndarray, float]:
    """With a box from the row before, and the share of each image that is still its own."""
    sides, box = images.shape[2:] if planar else images.shape[1:3], []
    for side in sides:
        centre, reach = rng.randint(side), int(0.5 * math.sqrt(1 - share) * side)
        box.append(slice(max(centre - reach, 0), min(centre + reach, side)))
    place = (slice(None),) * (1 + planar) + tuple(box)
    result = images.copy()
    result[place] = np.roll(images[place], 1, axis=0)
    return result, 1 - math.prod(part.stop - part.start for part in box) / math.prod(sides)


@dataclass(frozen=True)
class _Mixing(Random, BatchTransform):
    alpha: float = 1.0
    num_classes: int | None = None
    _: KW_ONLY
    p: float = 1.0
    label_smoothing: float = 0.0
    target = "target"

    def __post_init__(self) -> None:
        checks.positive("alpha", self.alpha)
        checks.number("p", self.p, 0, 1)
        checks.number("label_smoothing", self.label_smoothing, 0, 1)
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes, 1)

    def for_classes(self, count: int) -> Transform:
        if not (self.num_classes or count):
            self._refuse("needs num_classes, since the dataset does not name its classes")
        return dataclasses.replace(self, num_classes=self.num_classes or count)

    def outputs(
        self, specs: dict[str, Spec | None], keys: tuple[str, str | None]
    ) -> dict[str, Spec | None]:
        label = specs.get(keys[1] or "", Spec((1,), np.dtype(float)))
        is_class = label is None or (not label.shape and label.dtype.kind in "iu")
        is_vector = (
            keys[1] in specs
            and label
            and label.shape == (self.num_classes,)
            and label.dtype.kind in "iubf"
        )
        if not is_class and not is_vector:
            wanted = f"an integer label or a vector of {self.num_classes} for each row"
            self._refuse(
                f"needs {wanted}, but the label is {specs.get(keys[1] or '')}, among {list(specs)}"
            )
        if "target" in specs:
            self._refuse(
                "adds 'target', which is already a column. For a choice of both kinds of "
                "mixing, use MixUp(..., cutmix_alpha=1.0) alone."
            )
        return {keys[0]: specs[keys[0]], "target": Spec((self.num_classes,), np.dtype(np.float32))}

    def _mix(
        self, images: np.ndarray, planar: bool, rng: np.random.RandomState
    ) -> tuple[np.ndarray, float]:
        raise NotImplementedError

    def apply_batch(
        self, batch: Batch, spec: Spec, keys: tuple[str, str | None], draws: Draws, salt: int
    ) -> Batch:
        images, labels, count = batch[keys[0]], batch[keys[1] or ""], self.num_classes or 0
        if labels.ndim == 1 and len(bad := np.flatnonzero((labels < 0) | (labels >= count))):
            raise SlotError(
                int(bad[0]), f"its label {labels[bad[0]]} is outside num_classes={count}"
            )
        rng, share = frozen_rng(draws.key, int(draws.counters[0]), salt), 1.0
        if rng.random_sample() < self.p:
            images, share = self._mix(images, spec.planar, rng)
        target = np.full((len(labels), count), self.label_smoothing / count, np.float32)
        for some, weight in ((labels, share), (np.roll(labels, 1, axis=0), 1 - share)):
            if labels.ndim == 2:
                target += some * np.float32(weight * (1 - self.label_smoothing))
            else:
                target[np.arange(len(labels)), some] += weight * (1 - self.label_smoothing)
        return batch | {keys[0]: images, "target": target}


@dataclass(frozen=True, kw_only=True)
class MixUp(_Mixing):
    """Blend images by a share drawn from Beta(alpha, alpha), and add "target", their class weights.

    A batch is mixed with probability `p`. With `cutmix_alpha`, half the batches get CutMix instead.

    Args:
        alpha: The parameter of the beta distribution that the share is drawn from.
        num_classes: By default the dataset's.
        p: The probability that it acts.
        label_smoothing: The weight that is spread over all classes.
        cutmix_alpha: Turns on CutMix for half of the batches.

    >>> list(ds.map(T.MixUp(0.2)).columns)
    ['image', 'label', 'target']
    """

    cutmix_alpha: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cutmix_alpha is not None:
            checks.positive("cutmix_alpha", self.cutmix_alpha)

    def _mix(
        self, images: np.ndarray, planar: bool, rng: np.random.RandomState
    ) -> tuple[np.ndarray, float]:
        if self.cutmix_alpha is not None and rng.random_sample() < 0.5:
            return _pasted(images, planar, rng.beta(self.cutmix_alpha, self.cutmix_alpha), rng)
        share = rng.beta(self.alpha, self.alpha)
        return _blended(images, share), share


@dataclass(frozen=True)
class CutMix(_Mixing):
    """Paste a box from another image, of an area drawn as for `MixUp`, and add "target".

    Args:
        alpha: The parameter of the beta distribution that the share is drawn from.
        num_classes: By default the dataset's.
        p: The probability that it acts.
        label_smoothing: The weight that is spread over all classes.

    >>> list(ds.map(T.CutMix()).columns)
    ['image', 'label', 'target']
    """

    def _mix(
        self, images: np.ndarray, planar: bool, rng: np.random.RandomState
    ) -> tuple[np.ndarray, float]:
        return _pasted(images, planar, rng.beta(self.alpha, self.alpha), rng)
