"""A test set under many shifts, as a mapping of lazy datasets."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed import loading
from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError, UnknownKeyError, suggest
from pixfeed.base.files import PathLike
from pixfeed.base.hashing import key_of
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.classes import renumbered
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS
from pixfeed.ops.warps import Rotate
from pixfeed.ops.windows import Roll
from pixfeed.shift.transform import FAMILIES, SMALL_SIDE, Corrupt, Family

# The benchmark's 15; the 16 of Ovadia et al.; and all.
TYPES = {
    15: CORRUPTIONS[:15],
    16: tuple(n for n in CORRUPTIONS if n not in ("motion_blur", "snow", "jpeg_compression")),
    19: CORRUPTIONS,
}
_PROBES = 32


class Shift(NamedTuple):
    """What a set is. `kind` is "clean", "corruption", "roll", "rotation" or "ood".

    `origin` is "computed" or "stored" for a shifted set, and "given" for any other.
    """

    kind: str
    type: str = ""
    level: float = 0
    origin: str = "given"


class Suite(Mapping[str, Dataset]):
    """From a set's name, such as "clean" or "fog_3", to its dataset. `shifts` says what each is."""

    def __init__(self, sets: dict[str, tuple[Shift, Callable[[], Dataset]]], family: str) -> None:
        self._makers = {name: make for name, (_, make) in sets.items()}
        self.shifts, self.family = {name: shift for name, (shift, _) in sets.items()}, family

    def __getitem__(self, name: str) -> Dataset:
        if name not in self._makers:
            raise UnknownKeyError(f"the suite has no set {name!r}.{suggest(name, self._makers)}")
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"Suite({len(self)} sets, family={self.family!r})"


def chosen_types(types: int | str | Sequence[str]) -> Sequence[str]:
    if isinstance(types, int):
        return TYPES[checks.choice("types (if not names)", types, TYPES)]
    return [
        checks.choice("types", name, CORRUPTIONS)
        for name in ([types] if isinstance(types, str) else types)
    ]


def image_size(ds: Dataset) -> tuple[int, int]:
    """Refuses images that are plainly of mixed sizes, or that no corruption can take."""
    key = ds.info.supervised_keys[0]
    if ds.node.redraws or not len(ds):
        raise ConfigError(
            "ds must have rows and fixed draws: pass seed= to map() with random transforms"
        )
    images = ds.select(key).map(Corrupt("contrast", 0))
    spec, rows = images.columns[key], np.linspace(0, len(ds) - 1, _PROBES).astype(int).tolist()
    sizes = (
        {spec.shape[:2]}
        if spec and spec.is_fixed
        else {images[k][key].shape[:2] for k in set(rows)}
    )
    if len(sizes) > 1:
        raise ConfigError(
            "ds has images of mixed sizes, but corruption comes after resizing. "
            "Use ds.map(T.Resize(256), T.CenterCrop(224)) first."
        )
    height, width = sizes.pop()
    return height, width


def _stored(source: Any, name: str, data_dir: PathLike | None, ds: Dataset) -> Dataset:
    found = loading.load(source, name, data_dir=data_dir)
    if ds.classes and found.classes is None:
        found = found.with_classes(ds.classes) if found.info.supervised_keys[1] else found
    elif ds.classes and found.classes and set(found.classes) <= set(ds.classes):
        found = renumbered(found, ds.classes, name)
    if difference := _difference(found, ds):
        raise ConfigError(
            f"stored={urls.redact(source)!r} is not a version of ds: its {name} {difference}"
        )
    return found


def _difference(stored: Dataset, ds: Dataset) -> str | None:
    """How a stored set differs from the clean one. Class folders may hold rows in another order."""
    if len(stored) != len(ds):
        return f"has {len(stored)} rows, and ds has {len(ds)}"
    if stored.classes and ds.classes and stored.classes != ds.classes:
        return "has other classes"
    if (size := image_size(stored)) != image_size(ds):
        return f"has images of {size}, and ds has {image_size(ds)}"
    keys = stored.info.supervised_keys[1], ds.info.supervised_keys[1]
    if keys[0] and keys[1]:
        labels = np.sort(stored.column(keys[0]), axis=0), np.sort(ds.column(keys[1]), axis=0)
        return None if np.array_equal(*labels) else "has other labels"
    return None


def suite(
    ds: Dataset,
    *,
    types: int | str | Sequence[str] = 15,
    severities: Sequence[float] = LEVELS,
    rolls: Sequence[int] = (),
    rotations: Sequence[float] = (),
    ood: Mapping[str, Dataset] | None = None,
    stored: PathLike | None = None,
    data_dir: PathLike | None = None,
    family: Family | None = None,
    jpeg: bool | None = None,
    seed: int = 0,
) -> Suite:
    """`ds` as "clean", then as TYPE_LEVEL, roll_PIXELS and rotate_DEGREES, then the `ood` sets.

    `types` is 15, 16, 19 or names. Corruptions are computed with fixed draws, by default with the
    final JPEG save for the ImageNet family, unless `stored` names published files to read: a
    catalogue entry such as "cifar10_c" (with `data_dir`), or a path.

    Args:
        ds: A dataset.
        types: Names of corruptions.
        severities: Which severities.
        rolls: Shifts, in pixels.
        rotations: Angles, in degrees.
        ood: Datasets from another distribution, by name.
        stored: Whether to use the published files.
        data_dir: Where the dataset's files already lie; nothing is then downloaded.
        family: Whose table of severities to use.
        jpeg: Whether to pass the result through JPEG, as the stored sets were.
        seed: Fixes the order and the draws.

    >>> list(pf.shift.suite(ds, types=["contrast"], severities=[1, 2]))
    ['clean', 'contrast_1', 'contrast_2']
    """
    (ds,) = dataset_list("ds", [ds])
    seed, small = checks.seed(seed), min(image_size(ds)) <= SMALL_SIDE
    family = checks.choice("family", family or ("cifar" if small else "imagenet"), FAMILIES)
    jpeg = family == "imagenet" if jpeg is None else jpeg
    sets: dict[str, tuple[Shift, Callable[[], Dataset]]] = {"clean": (Shift("clean"), ds.map)}
    for kind in chosen_types(types):
        for level in np.ravel(severities).tolist():
            transform = Corrupt(kind, level, family=family, jpeg=jpeg)
            name = f"{kind}_{level:g}"
            make = functools.partial(ds.map, transform, seed=key_of("suite", seed, name) % 2**64)
            if stored is not None:
                checks.choice("severities of stored files", level, LEVELS)
                make = functools.partial(_stored, stored, name, data_dir, ds)
            sets[name] = (
                Shift("corruption", kind, level, "computed" if stored is None else "stored"),
                make,
            )
    for pixels in rolls:
        sets[f"roll_{pixels}"] = Shift("roll", "roll", pixels, "computed"), ds.map(Roll(pixels)).map
    for degrees in rotations:
        turned = ds.map(Rotate(degrees, filter="spline"))
        sets[f"rotate_{degrees:g}"] = Shift("rotation", "rotate", degrees, "computed"), turned.map
    if not isinstance(ood, Mapping | None):
        raise ConfigError("ood must be a dict from a name to a dataset")
    for name, other in (ood or {}).items():
        if name in sets:
            raise ConfigError(f"ood has the name {name!r}, which the suite uses already")
        sets[str(name)] = Shift("ood"), dataset_list("ood", [other])[0].map
    return Suite(sets, family)
