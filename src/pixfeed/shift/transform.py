"""The Corrupt transform, and `corrupt` for plain arrays."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import as_image_refs
from pixfeed.data.spec import Spec
from pixfeed.dataset.build import from_arrays
from pixfeed.dataset.transform_nodes import map_key
from pixfeed.ops.base import Random, RowKeys, Transform, with_salts
from pixfeed.ops.choices import inner_salt
from pixfeed.ops.corruption_names import CORRUPTIONS as CORRUPTIONS
from pixfeed.ops.instructions import Branch, Instruction
from pixfeed.ops.planner import program_for
from pixfeed.ops.program import Program
from pixfeed.shift.tables import KINDS

SMALL_SIDE = 64  # images whose short side is at most this use CIFAR's table
Family = Literal["cifar", "imagenet"]
FAMILIES: tuple[Family, Family] = "cifar", "imagenet"


@dataclass(frozen=True)
class Corrupt(Random, Transform):
    """One of the 19 common corruptions, for grey or RGB uint8 images of any size.

    Args:
        name: A corruption, or a list from which one is sampled for each image.
        severity: From 0 (clean) to 5, where fractions interpolate, or a (low, high) range to sample
            from for each image.
        value: The corruption's own parameters, to use instead of a severity.
        family: The severity table, "cifar" or "imagenet". By default "cifar" up to 64 pixels on the
            short side.
        jpeg: Whether to end with ImageNet-C's JPEG compression at quality 85.

    >>> augmented = ds.map(T.Corrupt("fog", 3))
    """

    name: str | Sequence[str]
    severity: float | Sequence[float] | None = None
    _: KW_ONLY
    value: float | Sequence[float] | None = None
    family: Family | None = None
    jpeg: bool = False

    def __post_init__(self) -> None:
        names = tuple(self.name) if checks.is_sequence(self.name) else (self.name,)
        if not names:
            raise ConfigError("name must hold at least one corruption")
        for name in names:
            checks.choice("name", name, CORRUPTIONS)
        self._set(name=names if len(names) > 1 else names[0])
        checks.choice("family", self.family, (None, *FAMILIES))
        checks.flag("jpeg", self.jpeg)
        if (self.severity is None) == (self.value is None):
            raise ConfigError("give exactly one of severity (a level) and value")
        if self.value is None:
            low, high = checks.interval("severity", self.severity, 0, 5)
            self._set(severity=low if low == high else (low, high))
            return
        limits = KINDS[str(names[0])].limits
        values = np.ravel(self.value).tolist()
        if names == ("spatter",) and len(values) == len(limits) - 1:
            values.append(0)  # "mud" defaults to 0, which is water
        if len(names) > 1 or len(values) != len(limits):
            raise ConfigError(
                f"value is for one corruption; {names[0]} takes ({', '.join(limits)}), "
                f"not {self.value!r}"
            )
        pairs = zip(limits.items(), values, strict=True)
        self._set(value=tuple(checks.number(f"value's {k}", v, *limit) for (k, limit), v in pairs))

    @property
    def names(self) -> Sequence[str]:
        return [self.name] if isinstance(self.name, str) else self.name

    @property
    def is_geometric(self) -> bool:
        return "elastic_transform" in self.names

    def output(self, spec: Spec) -> Spec:
        from pixfeed.shift.calls import ANY_CORRUPTION

        self.check_input(ANY_CORRUPTION, spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.shift.calls import FINAL_SAVE, call_for

        if self.severity == 0:
            return []
        arms: list[list[Instruction]] = [
            [call_for(name, self, spec.channels, salt)] for name in self.names
        ]
        # The choice must not share its random numbers with the corruption chosen.
        choice = Branch((1 / len(arms),) * len(arms), tuple(arms), inner_salt(salt, "type"))
        chosen: list[Instruction] = arms[0] if len(arms) == 1 else [choice]
        return [*chosen, FINAL_SAVE] if self.jpeg else chosen


@functools.lru_cache(maxsize=256, typed=True)
def _planned(shape: tuple[int, ...], dtype: np.dtype, *arguments: Any, **options: Any) -> Program:
    """Return a cached program, as planning takes far longer than corrupting a small image."""
    transform = Corrupt(*arguments, **options)
    spec = from_arrays(image=np.empty((0, *shape), dtype)).columns["image"]
    assert spec is not None
    return program_for(with_salts([transform], 0), spec)


def corrupt(
    images: Any,
    name: str | Sequence[str],
    severity: float | Sequence[float] | None = None,
    seed: int = 0,
    **options: Any,
) -> np.ndarray:
    """Corrupt a batch of uint8 images, or one (height x width, with or without channels).

    Three axes are one image if the last is at most 4 long, and otherwise a batch of grey ones.
    `name`, `severity` and `options` are as for `Corrupt`. Image i gets the same random parameters
    as row i of `ds.map(Corrupt(...), seed=seed)`.

    >>> pf.shift.corrupt(ds[0]["image"], "contrast", 2).shape
    (32, 32, 3)
    """
    images = np.asarray(images)
    single = images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    batch = images[None] if single else images
    try:
        program = _planned(batch.shape[1:], batch.dtype, name, severity, **options)
    except TypeError:  # a list cannot be a key
        program = _planned.__wrapped__(batch.shape[1:], batch.dtype, name, severity, **options)
    row_keys = RowKeys(map_key(checks.seed(seed)), np.arange(len(batch)))
    pixels = as_image_refs(batch if batch.ndim == 4 else batch[..., None], program.source)
    return np.asarray(program.run(pixels, row_keys, Workspace())).reshape(images.shape)
