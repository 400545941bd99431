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
from pixfeed.loader.loader import Loader
from pixfeed.ops.base import Transform
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS
from pixfeed.ops.values import Cast, ToBytes, ToFloat
from pixfeed.ops.warps import Rotate
from pixfeed.ops.windows import Roll
from pixfeed.shift.transform import FAMILIES, SMALL_SIDE, Corrupt, Family

# The benchmark's 15; the 16 of Ovadia et al.; and all.
TYPES = {
    15: CORRUPTIONS[:15],
    16: tuple(n for n in CORRUPTIONS if n not in ("motion_blur", "snow", "jpeg_compression")),
    19: CORRUPTIONS,
}
_PROBES = 32  # the number of rows sampled to check sizes and ranges


class Shift(NamedTuple):
    """The description of one set in a suite.

    `kind` is "clean", "corruption", "roll", "rotation", "natural" or "ood". `origin` is "computed"
    or "stored" for a shifted set, and "given" for any other.
    """

    kind: str
    type: str = ""
    level: float = 0
    origin: str = "given"


class Suite(Mapping[str, Dataset]):
    """A mapping from names such as "clean" or "fog_3" to datasets, which `shifts` describes."""

    def __init__(self, sets: dict[str, tuple[Shift, Callable[[], Dataset]]], family: str) -> None:
        self._makers = {name: make for name, (_, make) in sets.items()}
        self.shifts = {name: shift for name, (shift, _) in sets.items()}
        self.family = family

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


def dataset_of(name: str, data: Any) -> Dataset:
    """Return the dataset itself, or the one that a loader reads."""
    return dataset_list(name, [data.data if isinstance(data, Loader) else data])[0]


def renumbered_to(classes: list[str] | None, ds: Dataset, name: str) -> Dataset:
    """Renumber a set whose classes are a subset of `classes`, or the same in another order."""
    if classes and ds.classes and set(ds.classes) <= set(classes):
        return renumbered(ds, classes, name)
    return ds


def _uint8_round_trip(ds: Dataset) -> tuple[list[Transform], list[Transform]]:
    """Return the transforms that take float images to uint8 for a corruption, and back."""
    spec = ds.columns.get(ds.info.supervised_keys[0])
    if spec is None or spec.dtype.kind != "f":
        return [], []
    first = ds.select(ds.info.supervised_keys[0])[:_PROBES]
    images = [image for row in first for image in row.values()]
    low, high = min(image.min() for image in images), max(image.max() for image in images)
    if low < -0.25 or (high > 1.25 and not spec.is_0_to_255):
        raise ConfigError(
            f"ds has floats from {low:.3g} to {high:.3g}, but corruptions need 0 to 1 or uint8. "
            "Normalise after the shift, with evaluate(transforms=...)."
        )
    return [ToBytes()], [Cast("float32") if spec.is_0_to_255 else ToFloat()]


def chosen_types(types: int | str | Sequence[str]) -> Sequence[str]:
    if isinstance(types, int):
        return TYPES[checks.choice("types (if not names)", types, TYPES)]
    names = [types] if isinstance(types, str) else types
    return [checks.choice("types", name, CORRUPTIONS) for name in names]


def image_size(ds: Dataset) -> tuple[int, int]:
    """Return the size of the images. Raise if a sample has mixed sizes or cannot be corrupted."""
    key = ds.info.supervised_keys[0]
    if ds.node.redraws or not len(ds):
        raise ConfigError(
            "ds must have rows and fixed random parameters: "
            "pass seed= to map() with random transforms"
        )
    images = ds.select(key).map(_uint8_round_trip(ds)[0], Corrupt("contrast", 0))
    spec = images.columns[key]
    if spec and spec.is_fixed:
        sizes = {spec.shape[:2]}
    else:
        rows = np.linspace(0, len(ds) - 1, _PROBES).astype(int).tolist()
        sizes = {images[row][key].shape[:2] for row in set(rows)}
    if len(sizes) > 1:
        raise ConfigError(
            "ds has images of mixed sizes, but corruption comes after resizing. "
            "Use ds.map(T.Resize(256), T.CenterCrop(224)) first."
        )
    height, width = sizes.pop()
    return height, width


def _load_stored(source: Any, name: str, data_dir: PathLike | None, ds: Dataset) -> Dataset:
    found = renumbered_to(ds.classes, loading.load(source, name, data_dir=data_dir), name)
    if ds.classes and found.classes is None and found.info.supervised_keys[1]:
        found = found.with_classes(ds.classes)
    if difference := _difference(found, ds):
        raise ConfigError(
            f"stored={urls.redact(source)!r} is not a version of ds: its {name} {difference}"
        )
    return found.map(_uint8_round_trip(ds)[1])


def _difference(stored: Dataset, ds: Dataset) -> str | None:
    """Describe how a stored set differs from the clean one, if it does. Row order is ignored."""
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


def _renumbered_natural(natural: Dataset, classes: list[str], name: str) -> Dataset:
    """Give a natural set the clean set's class numbers, and list its own in `category_ids`."""
    own = natural.classes
    if own is None or own == classes:
        return natural
    scored = {own[label] for label in natural.info.category_ids} or set(own)
    ids = [label for label, known in enumerate(classes) if known in scored]
    return renumbered(natural, classes, name).with_info(category_ids=ids)


def suite(
    ds: Dataset | Loader,
    *,
    types: int | str | Sequence[str] = 15,
    severities: Sequence[float] = LEVELS,
    rolls: Sequence[int] = (),
    rotations: Sequence[float] = (),
    ood: Mapping[str, Dataset | Loader] | None = None,
    natural: Mapping[str, Dataset | Loader] | None = None,
    stored: PathLike | None = None,
    data_dir: PathLike | None = None,
    family: Family | None = None,
    jpeg: bool | None = None,
    seed: int = 0,
) -> Suite:
    """Build a suite: `ds` as "clean", its shifted versions, and any `natural` and `ood` sets.

    Shifted sets are named TYPE_LEVEL, roll_PIXELS and rotate_DEGREES. Corruptions are computed,
    with random parameters that `seed` fixes, unless `stored` is given.

    Args:
        types: 15 (the benchmark's), 16 (those of Ovadia et al.), 19 (all), or names.
        rolls: Cyclic shifts, in pixels.
        rotations: Angles, in degrees.
        ood: Datasets from another distribution, by name.
        natural: Labelled sets such as ImageNet-R, by name. Each is scored on its own classes.
        stored: Published files to read: a catalogue entry such as "cifar10_c", or a path.
        data_dir: The folder that holds the files of `stored`; nothing is then downloaded.
        family: The severity table, "cifar" or "imagenet". By default "cifar" up to 64 pixels on the
            short side.
        jpeg: Whether to end with ImageNet-C's JPEG compression; by default for "imagenet" only.

    >>> list(pf.shift.suite(ds, types=["contrast"], severities=[1, 2]))
    ['clean', 'contrast_1', 'contrast_2']
    """
    ds = dataset_of("ds", ds)
    seed = checks.seed(seed)
    small = min(image_size(ds)) <= SMALL_SIDE
    family = checks.choice("family", family or ("cifar" if small else "imagenet"), FAMILIES)
    jpeg = family == "imagenet" if jpeg is None else jpeg
    sets: dict[str, tuple[Shift, Callable[[], Dataset]]] = {"clean": (Shift("clean"), ds.map)}
    to_uint8, back = _uint8_round_trip(ds)
    for kind in chosen_types(types):
        for level in np.ravel(severities).tolist():
            transform = Corrupt(kind, level, family=family, jpeg=jpeg)
            name = f"{kind}_{level:g}"
            if stored is None:
                key = key_of("suite", seed, name) % 2**64
                make = functools.partial(ds.map, to_uint8, transform, back, seed=key)
            else:
                checks.choice("severities of stored files", level, LEVELS)
                make = functools.partial(_load_stored, stored, name, data_dir, ds)
            origin = "computed" if stored is None else "stored"
            sets[name] = Shift("corruption", kind, level, origin), make
    for pixels in rolls:
        sets[f"roll_{pixels}"] = Shift("roll", "roll", pixels, "computed"), ds.map(Roll(pixels)).map
    for degrees in rotations:
        rotated = ds.map(Rotate(degrees, filter="spline"))
        sets[f"rotate_{degrees:g}"] = Shift("rotation", "rotate", degrees, "computed"), rotated.map
    for kind, others in (("natural", natural), ("ood", ood)):
        if not isinstance(others, Mapping | None):
            raise ConfigError(f"{kind} must be a dict from a name to a dataset")
        for name, given in (others or {}).items():
            if name in sets:
                raise ConfigError(f"{kind} has the name {name!r}, which the suite uses already")
            other = dataset_of(kind, given)
            if kind == "natural" and ds.classes:
                other = _renumbered_natural(other, ds.classes, name)
            sets[str(name)] = Shift(kind), other.map
    return Suite(sets, family)
