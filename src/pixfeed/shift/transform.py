"""The Corrupt transform, and `corrupt` for plain arrays."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.memory import Workspace
from pixfeed.dataset.build import from_arrays
from pixfeed.dataset.mapped import map_key
from pixfeed.ops.base import Draws, Random, Transform, with_salts
from pixfeed.ops.choices import inner_salt
from pixfeed.ops.corruption_names import CORRUPTIONS as CORRUPTIONS
from pixfeed.ops.image_refs import as_image_refs
from pixfeed.ops.instructions import Branch, Call, Instruction, Kernel
from pixfeed.ops.planner import program_for
from pixfeed.ops.program import Program
from pixfeed.ops.spec import Spec
from pixfeed.shift.tables import KINDS, Row

FAMILIES = ("cifar", "imagenet")
SMALL_SIDE = 64  # images with no longer a short side take CIFAR's table
_FINAL_QUALITY = 85
_USE_NORMALS = ("gaussian_noise", "shot_noise", "speckle_noise", "snow", "spatter")


@functools.cache
def _normal_quantiles() -> np.ndarray:
    lower = [statistics.NormalDist().inv_cdf((k + 0.5) / 65536) for k in range(32768)]
    return np.array([*lower, *(-z for z in reversed(lower))], np.float32)


@functools.cache
def _frost(family: str, channels: int) -> np.ndarray:
    """The five pictures as bytes, after an int64 table of each one's offset, height and width."""
    from pixfeed import catalog
    from pixfeed.codecs import image_files

    files = catalog.fetch("frost")
    pictures = [image_files.decode(path.read_bytes(), channels, exif=False) for path in files]
    if family == "cifar":
        pictures = [picture[2::5, 2::5] for picture in pictures]
    table = np.array([(picture.size, *picture.shape[:2]) for picture in pictures], np.int64)
    table[:, 0] = table.nbytes + np.cumsum(table[:, 0]) - table[:, 0]
    return np.concatenate([table.view(np.uint8), *pictures], axis=None)


def _kernel_row(name: str, row: Row, level: int, family: str, channels: int) -> tuple[Any, ...]:
    """A table row as its kernel takes it."""
    if name == "shot_noise":  # so that fractions interpolate the variance
        row = (1 / row[0],)
    elif name == "snow":
        row = (*row, min(level, 1))
    elif name == "frost":
        return (*row, _frost(family, channels))
    return (*row, _normal_quantiles()) if name in _USE_NORMALS else row


@dataclass(frozen=True)
class Corrupt(Random, Transform):
    """One of the 19 common corruptions, on grey or RGB bytes of any size.

    `severity` is from 0 (clean) to 5, and fractions interpolate. A list of names or a (low, high)
    range draws per image. `value` replaces the table's entry instead. `family` is the table,
    "cifar" or "imagenet": by default "cifar" up to 64 pixels on the short side. `jpeg` adds
    ImageNet-C's final save at quality 85.
    """

    name: str | Sequence[str]
    severity: float | Sequence[float] | None = None
    _: KW_ONLY
    value: float | Sequence[float] | None = None
    family: str | None = None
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
        limits, values = KINDS[str(names[0])].limits, np.ravel(self.value).tolist()
        values += [0] * (names == ("spatter",) and len(values) == 5)  # water, unless mud is said
        if len(names) > 1 or len(values) != len(limits):
            raise ConfigError(
                f"value is for one corruption; {names[0]} takes ({', '.join(limits)}), "
                f"not {self.value!r}"
            )
        pairs = zip(limits.items(), values, strict=True)
        self._set(value=tuple(checks.number(f"value's {k}", v, *limit) for (k, limit), v in pairs))

    @property
    def _names(self) -> Sequence[str]:
        return [self.name] if isinstance(self.name, str) else self.name

    @property
    def is_geometric(self) -> bool:
        return "elastic_transform" in self._names

    def output(self, spec: Spec) -> Spec:
        self._needs_color_bytes(spec)
        return spec

    def _call(self, name: str, spec: Spec, salt: int) -> Call:
        kind = KINDS[name]
        rows = [
            _kernel_row(
                name,
                row if self.value is None else tuple(np.ravel(self.value)),
                level,
                family,
                spec.channels,
            )
            for family in ([self.family] * 2 if self.family else FAMILIES)
            for level, row in enumerate(kind.rows(family))
        ]
        severity = checks.pair("severity", 1 if self.severity is None else self.severity)
        head = Kernel(f"corrupt.{kind.module}.{name}"), *severity, SMALL_SIDE, len(rows[0])
        return Call("corrupt.severity.corrupt", (*head, *(v for row in rows for v in row)), salt)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        if self.severity == 0:
            return []
        arms: list[list[Instruction]] = [[self._call(name, spec, salt)] for name in self._names]
        # The choice must not share its draws with the corruption chosen.
        choice = Branch((1 / len(arms),) * len(arms), tuple(arms), inner_salt(salt, "type"))
        final = [Call("corrupt.compression.jpeg_compression", (_FINAL_QUALITY,))] * self.jpeg
        return [*(arms[0] if len(arms) == 1 else [choice]), *final]


@functools.lru_cache(maxsize=256, typed=True)
def _planned(shape: tuple[int, ...], dtype: np.dtype, *arguments: Any, **options: Any) -> Program:
    """Checking and planning take ten times as long as corrupting one small image does."""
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
    The options are those of `Corrupt`. Image i draws as row i of `ds.map(Corrupt(...), seed=seed)`.
    """
    images = np.asarray(images)
    single = images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    batch = images[None] if single else images
    try:
        program = _planned(batch.shape[1:], batch.dtype, name, severity, **options)
    except TypeError:  # a list cannot be a key
        program = _planned.__wrapped__(batch.shape[1:], batch.dtype, name, severity, **options)
    draws = Draws(map_key(checks.seed(seed)), np.arange(len(batch)))
    pixels = as_image_refs(batch if batch.ndim == 4 else batch[..., None], program.source)
    return np.asarray(program.run(pixels, draws, Workspace())).reshape(images.shape)
