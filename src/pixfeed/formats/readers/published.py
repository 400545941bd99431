"""Reads catalogue datasets that keep their labels and splits in files of their own design."""

import csv
import functools
import io
import json
import math
import posixpath
import struct
from collections.abc import Callable

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import DataError
from pixfeed.data.columns import ArrayColumn, MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.data.spec import Lists, list_spec
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.classes import wnids
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.published_files import PublishedFiles
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import idx
from pixfeed.formats.rows import Contents, Rows, Splits, parts_of
from pixfeed.store.reading import naming_file

_ALL_SPLITS = ("train", "validation", "test")
_KITTI_TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_NORB_TYPES: dict[int, np.dtype] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}
_CALTECH_TRAINING = 30


def _folder_of(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


def _short(split: str) -> str:
    return "val" if split == "validation" else split


def _folder_ending(parts: PublishedFiles, ending: str) -> str | None:
    found = (parts.tree.folder_named(top, lambda k: k.endswith(ending)) for top in parts.tops)
    return next(filter(None, found), None)


def _caltech101(parts: PublishedFiles, split: str) -> Dataset:
    """Read Caltech-101, sampling 30 training images from each class, or half of a smaller class.

    The sampling follows TFDS, but starts from sorted listings.
    """
    rng = np.random.RandomState(1234)
    chosen = []
    root = _folder_ending(parts, "_ObjectCategories") or parts.folder("101_ObjectCategories")
    for name in parts.tree.entries(root).folders:
        files = [path for path in parts.images(f"{root}/{name}") if path.endswith(".jpg")]
        count = _CALTECH_TRAINING if len(files) > _CALTECH_TRAINING else len(files) // 2
        sampled = set(rng.permutation(len(files))[:count].tolist())
        chosen += [path for k, path in enumerate(files) if (k in sampled) == (split == "train")]
    return parts.dataset(chosen, [_folder_of(path).lower() for path in chosen], exif=False)


def _dtd(parts: PublishedFiles, split: str) -> Dataset:
    root = parts.folder("dtd/images", "images")
    names = parts.lines(f"labels/{_short(split)}1.txt")
    paths = [f"{root}/{name}" for name in names]
    return parts.dataset(paths, [*map(_folder_of, names)], exif=False)


def _flowers102(parts: PublishedFiles, split: str) -> Dataset:
    import scipy.io

    def array(file: str, name: str) -> np.ndarray:
        return np.ravel(scipy.io.loadmat(io.BytesIO(parts.file(file).read()))[name]).astype(int)

    numbers = array("setid.mat", {"train": "trnid", "validation": "valid", "test": "tstid"}[split])
    root = parts.folder("jpg", "images/jpg")
    labels = array("imagelabels.mat", "labels")
    paths = [f"{root}/image_{number:05}.jpg" for number in numbers]
    return parts.dataset(paths, labels[numbers - 1] - 1, exif=False)


def _pets(parts: PublishedFiles, split: str) -> Dataset:
    lines = parts.lines(f"annotations/{'trainval' if split == 'train' else split}.txt")
    rows = [line.split() for line in lines if line[0] != "#"]
    root = parts.folder("images")
    species = {"species": np.array([int(row[2]) - 1 for row in rows])}
    labels = [int(row[1]) - 1 for row in rows]
    return parts.dataset([f"{root}/{row[0]}.jpg" for row in rows], labels, species, exif=False)


def _sun397(parts: PublishedFiles, split: str) -> Dataset:
    root = parts.folder("SUN397")
    names = parts.lines(f"sun397_tfds_{split[:2]}.txt")
    names = [name for name in names if not name.endswith("sun_aophkoiosslinihb.jpg")]  # damaged
    paths = [root + name for name in names]
    return parts.dataset(paths, [*map(posixpath.dirname, names)], exif=False)


def _retinopathy(parts: PublishedFiles, split: str) -> Dataset:
    table = parts.lines("trainLabels.csv" if split == "train" else "retinopathy_solution.csv")
    usage = {"validation": "Public", "test": "Private"}.get(split)
    rows = [row for row in csv.DictReader(table) if row.get("Usage") == usage]
    root = parts.folder("train" if split == "train" else "test")
    paths = [f"{root}/{row['image']}.jpeg" for row in rows]
    return parts.dataset(paths, [int(row["level"]) for row in rows], exif=False)


def _clevr(parts: PublishedFiles, split: str) -> Dataset:
    """Read CLEVR, which has no label. Object positions are a spare column, under TFDS's name."""
    paths = parts.images(parts.folder(f"images/{_short(split)}"))
    spare = {}
    if split != "test":
        text = text_files.text_of(parts.file(f"scenes/CLEVR_{_short(split)}_scenes.json"))
        wanted = ("scenes", "objects", "pixel_coords")
        whole = json.loads(text, object_hook=lambda it: {k: it[k] for k in wanted if k in it})
        if len(whole["scenes"]) != len(paths):
            raise DataError(f"CLEVR has {len(whole['scenes']):,} scenes for {len(paths):,} images")
        locations = ([it["pixel_coords"] for it in scene["objects"]] for scene in whole["scenes"])
        spare["objects/pixel_coords"] = [
            np.array(row, np.float32).reshape(-1, 3) for row in locations
        ]
    return parts.dataset(paths, np.full(len(paths), -1), spare)


def _kitti(parts: PublishedFiles, split: str) -> Dataset:
    """Read KITTI, which has no label, with TFDS's splits, which keep each drive together."""
    mapping = [line.split()[1] for line in parts.lines("mapping/train_mapping.txt")]
    order = "".join(parts.lines("mapping/train_rand.txt")).split(",")
    rest = sorted({mapping[int(line) - 1] for line in order})
    rng = np.random.RandomState(123)
    drives = {}
    count = max(1, len(rest) // 10)
    for name in ("test", "validation"):
        drives[name] = {rest[k] for k in rng.permutation(len(rest))[:count]}
        rest = [drive for drive in rest if drive not in drives[name]]
    own = drives.get(split, set(rest))
    paths = parts.images(parts.folder("training/image_2"))
    paths = [path for path in paths if mapping[int(order[int(path[-10:-4])]) - 1] in own]
    texts = {path[-10:-4]: path for path in parts.tree.below(parts.folder("training/label_2"))}
    kinds, locations = [], []
    for path in paths:
        lines = text_files.text_of(parts.tree.member(texts[path[-10:-4]])).splitlines()
        rows = [words for words in map(str.split, lines) if words and words[0] != "DontCare"]
        kinds.append(np.array([_KITTI_TYPES.index(words[0]) for words in rows], np.int64))
        locations.append(np.array([words[11:14] for words in rows], np.float32).reshape(-1, 3))
    spare = {
        "objects/type": Lists(kinds, list_spec((), np.int64)),
        "objects/location": Lists(locations, list_spec((3,), np.float32)),
    }
    return parts.dataset(paths, np.full(len(paths), -1), spare)


def _norb_array(member: Member) -> tuple[Member, int, tuple[int, ...], np.dtype]:
    """Return the uncompressed file, the offset of its values, and their shape and dtype."""
    magic, rank, *sizes = struct.unpack_from("<6i", member.head.ljust(24))
    if magic not in _NORB_TYPES or not 1 <= rank <= 4 or min(sizes[:rank]) < 0:
        raise DataError(f"{member.path} is not one of smallNORB's files")
    return member.plain(), 8 + 4 * max(3, rank), tuple(sizes[:rank]), _NORB_TYPES[magic]


def _smallnorb(parts: PublishedFiles, split: str) -> Dataset:
    """Read smallNORB. The image is the first of a stereo pair, and the label is its category."""
    files = {
        k: next(f for f in parts.source.files if f"{split}ing-{k}" in f.name)
        for k in ("dat", "cat", "info")
    }
    values = {}
    for name in ("cat", "info"):
        file, start, shape, dtype = _norb_array(files[name])
        values[name] = np.frombuffer(file.read(), dtype, math.prod(shape), start).reshape(shape)
    file, start, (rows, _, height, width), _ = _norb_array(files["dat"])
    if {len(some) for some in values.values()} != {rows}:
        raise DataError(f"{file.path} has {rows} images, but its labels are not as many")
    strides = 2 * height * width, width, 1, 1
    views = {
        name: MappedColumn(
            [file.extent(start + k * height * width, rows)], (height, width, 1), np.uint8, strides
        )
        for k, name in enumerate(("image", "image2"))
    }
    names = "instance", "label_elevation", "label_azimuth", "label_lighting"
    factors = dict(zip(names, (values["info"] // (1, 1, 2, 1)).T, strict=True))
    factors["label"] = values["cat"]
    return from_columns(
        views | {name: ArrayColumn(some.astype(np.int64)) for name, some in factors.items()},
        keys=("image", "label"),
        spare=("image2", *names),
        paths=RunColumn([file.path], [rows]),
        watched=stamps_of(list(files.values())),
    )


def _food101(parts: PublishedFiles, split: str) -> Dataset:
    listed = json.loads(parts.file(f"meta/{split}.json").read())
    root = parts.folder("images")
    names = [name for some in listed.values() for name in some]
    return parts.dataset([f"{root}/{name}.jpg" for name in names], [*map(_folder_of, names)])


def _tiny_imagenet(parts: PublishedFiles, split: str) -> Dataset:
    classes = sorted(parts.lines("wnids.txt"))
    paths = parts.images(parts.folder(_short(split)))
    names = {path: _folder_of(posixpath.dirname(path)) for path in paths if split == "train"}
    if split == "validation":
        listed = dict(line.split()[:2] for line in parts.lines("val/val_annotations.txt"))
        names = {path: listed[posixpath.basename(path)] for path in paths}
    numbers = {name: number for number, name in enumerate(classes)}
    labels = [numbers[names[path]] if names else -1 for path in paths]
    return parts.dataset(paths, labels, exif=False).with_classes(classes)


def _imagenet_v2(parts: PublishedFiles, split: str) -> Dataset:
    """Read ImageNet-V2, whose folders are named by class number."""
    own = next((top for top in parts.tops if top.endswith("-format-val")), None)
    paths = parts.images(own or _folder_ending(parts, "-format-val") or parts.tops[0])
    paths.sort(key=lambda path: int(_folder_of(path)))
    return parts.dataset(paths, [wnids()[int(_folder_of(path))] for path in paths], exif=False)


def _emnist(config: str, parts: PublishedFiles, split: str) -> Rows:
    kinds = (f"emnist-{config}-{split}-{kind}-ubyte" for kind in ("images-idx3", "labels-idx1"))
    files = tuple(parts.find(name) or parts.file(f"{name}.gz") for name in kinds)
    (read,) = idx.read(Source(parts.source.name, files)).values()
    (rows,) = parts_of(read())
    if config == "letters":  # its labels are 1-based
        rows.columns["label"] = ArrayColumn(rows.columns["label"].values().astype(np.int64) - 1)
    return rows


_LAYOUTS: dict[str, tuple[Callable[[PublishedFiles, str], Contents], tuple[str, ...]]] = {
    "caltech101": (_caltech101, ("train", "test")),
    "clevr": (_clevr, _ALL_SPLITS),
    "dtd": (_dtd, _ALL_SPLITS),
    "flowers102": (_flowers102, _ALL_SPLITS),
    "food101": (_food101, ("train", "test")),
    "imagenet_v2": (_imagenet_v2, ("test",)),
    "kitti": (_kitti, _ALL_SPLITS),
    "pets": (_pets, ("train", "test")),
    "retinopathy": (_retinopathy, _ALL_SPLITS),
    "smallnorb": (_smallnorb, ("train", "test")),
    "sun397": (_sun397, _ALL_SPLITS),
    "tiny_imagenet": (_tiny_imagenet, _ALL_SPLITS),
    **{
        f"emnist/{config}": (functools.partial(_emnist, config), ("train", "test"))
        for config in ("byclass", "bymerge", "balanced", "letters", "digits", "mnist")
    },
}


def detect(source: Source) -> bool:
    return False


def read(source: Source, *, dataset: str | None = None) -> Splits:
    make, splits = _LAYOUTS[checks.choice("dataset", str(dataset), _LAYOUTS)]

    def opened(split: str) -> Contents:
        with naming_file(source.name):
            return make(PublishedFiles(source), split)

    return {split: functools.partial(opened, split) for split in splits}
