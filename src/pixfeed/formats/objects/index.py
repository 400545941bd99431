"""Checks the rows that a reader finds, keeps them in the cache, and makes them a dataset."""

import contextlib
import dataclasses
import itertools
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.home import mirror_of
from pixfeed.base.stamps import Stamp
from pixfeed.codecs import image_files
from pixfeed.dataset.annotations import box_fault, look_normalised
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, annotated, assuming
from pixfeed.dataset.info import Info
from pixfeed.dataset.schema import BAD_ROWS, Assumption
from pixfeed.formats.containers.trees import Tree
from pixfeed.ops.lists import Lists, list_spec
from pixfeed.ops.roles import Keypoints, Outlines, Role
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, Part, ShardWriter

# The shape of an entry, the dtype and the role of each list column that a reader may give.
_LISTS: dict[str, tuple[tuple[int, ...], Any, Role | None]] = {
    "boxes": ((4,), np.float32, "boxes"),
    "box_labels": ((), np.int64, "objects"),
    "iscrowd": ((), np.int64, "objects"),
    "keypoints": ((3,), np.float32, "keypoints"),
    "instance_masks": ((), np.int32, Outlines()),
    "category_ids": ((), np.int64, "objects"),
    "area": ((), np.float32, "objects"),
    "difficult": ((), np.int64, "objects"),
    "truncated": ((), np.int64, "objects"),
    "captions": ((), str, None),
}
_SPARE = ("instance_masks", "category_ids", "area", "difficult", "truncated")
_CHUNK_ROWS, _SIZES_PROBED, _HEAD_BYTES = 2048, 8, 1 << 17


class Sample(NamedTuple):
    """One row. `place` names it in messages. One with no `image`, or with a `fault`, is bad."""

    place: str
    image: str | None
    values: Mapping[str, Any]  # any of the list columns, and "image_id"
    mask: str | None = None
    size: tuple[int, int] | None = None  # what the annotations say that it is
    fault: str | None = None


@dataclass
class About:
    """What holds for all rows. A reader fills it in as it goes."""

    classes: dict[str, list[str]] = field(default_factory=dict)
    category_ids: list[int] = field(default_factory=list)
    keypoints: int = 0
    flip: list[tuple[int, int]] | None = None  # None if the keypoints' pairs are not known
    assumptions: list[Assumption] = field(default_factory=list)


def size_of(tree: Tree, path: str) -> tuple[int, int]:
    """An image's height and width, after its EXIF turn."""
    member = tree.member(path)
    with member.open() as file:
        head = file.read(_HEAD_BYTES)
    with contextlib.suppress(DataError):  # the whole file says why
        if image_files.sniff(head) == "JPEG":
            return image_files.size(head, True)
    return image_files.size(member.read(), True)


def _boxes_of(sample: Sample) -> np.ndarray:
    return np.array(sample.values.get("boxes", ()), np.float32).reshape(-1, 4)


def _chunk(tree: Tree, samples: Sequence[Sample], about: About) -> dict[str, Part]:
    chunk: dict[str, Part] = dict(tree.located([str(sample.image) for sample in samples]))
    if samples[0].mask is not None:
        masks = tree.located([str(sample.mask) for sample in samples])
        chunk |= {f"mask_{name}": values for name, values in masks.items()}
    for name in samples[0].values:
        rows = [sample.values[name] for sample in samples]
        if name not in _LISTS:
            chunk[name] = np.array(rows, object if isinstance(rows[0], str) else np.int64)
            continue
        entry, dtype, _ = _LISTS[name]
        entry = (about.keypoints, *entry) if name == "keypoints" else entry
        if dtype is not str:
            rows = [np.asarray(row, dtype).reshape(len(row), *entry) for row in rows]
        chunk[name] = Lists(rows, list_spec(entry, dtype))
    return chunk


class _Checker:
    """Lets the good samples through, and remembers what the user must be told."""

    def __init__(self, tree: Tree, source: str) -> None:
        self.tree, self.mirror = tree, mirror_of(source)
        self.missing: list[str] = []
        self.faults: list[str] = []
        self.sized: list[tuple[str, tuple[int, int]]] = []
        self.folders: set[str] = set()
        self.first_boxed: str | None = None
        self.has_pixels = False

    def is_good(self, sample: Sample) -> bool:
        if sample.image is None:
            self.missing.append(sample.place)
            return False
        if (
            self.mirror
            and not self.tree.stamps
            and not Path(sample.image).is_relative_to(self.mirror)
        ):
            raise DataError(
                f"{sample.place} came from a server, but names a file outside its folder"
            )
        self.folders.add(posixpath.dirname(sample.image))
        boxes = _boxes_of(sample)
        if fault := sample.fault or box_fault(boxes):
            self.faults.append(f"{sample.place}: {fault}")
            return False
        if look_normalised(boxes):
            self.first_boxed = self.first_boxed or sample.place
        else:
            self.has_pixels |= bool(boxes.max(initial=0) > 1)
        if sample.size is not None:
            self.sized.append((sample.image, sample.size))
        return True

    def _other_sizes(self) -> Iterable[Assumption]:
        for path, said in self.sized[:: len(self.sized) // _SIZES_PROBED + 1]:
            with contextlib.suppress(DataError, SlotError):  # it is reported when it is read
                if (size := size_of(self.tree, path)) != said:
                    yield Assumption(
                        f"{posixpath.basename(path)} is {size[0]} x {size[1]}, but its annotations "
                        f"are for {said[0]} x {said[1]}, and are taken as they are",
                        "If they ignore its EXIF turn, pass exif=False" * (size == said[::-1]),
                        ("exif",) * (size == said[::-1]),
                    )
                    return

    def assumptions(self, rows: int) -> list[Assumption]:
        if self.first_boxed and not self.has_pixels:
            raise DataError(
                f"{self.first_boxed}, and all the others: the boxes look normalised, from 0 to 1, "
                "but must be in pixels. For a table, pass normalized=True."
            )
        found, total = list(self._other_sizes()), rows + len(self.missing) + len(self.faults)
        if self.missing:
            what = f"{len(self.missing):,} of {total:,} listed images are missing"
            remedy = "If they are elsewhere, pass root=; skip_bad=True leaves them out"
            found.append(Assumption(f"{what}, first {self.missing[0]}", remedy, BAD_ROWS))
        if self.faults:
            what = f"{len(self.faults):,} of {total:,} images have bad annotations"
            remedy = "skip_bad=True leaves them out"
            found.append(Assumption(f"{what}, first {self.faults[0]}", remedy, BAD_ROWS))
        return found


def _dataset(
    tree: Tree, entry: CacheEntry, stamps: Sequence[Stamp], spare: Collection[str]
) -> Dataset:
    stored, about = dict(entry.columns), entry.notes

    def files(prefix: str) -> tuple[Column, Column]:
        names = [name for name in ("path", "place") if prefix + name in stored]
        return tree.images({name: stored.pop(prefix + name) for name in names})

    images, paths = files("")
    columns = {"image": images} | (
        {"segmentation": files("mask_")[0]} if "mask_path" in stored else {}
    )
    roles = {name: _LISTS[name][2] for name in stored if name in _LISTS and _LISTS[name][2]}
    if "keypoints" in roles:
        roles["keypoints"] = Keypoints(about["flip"])
    ds = from_columns(
        columns | stored,
        keys=("image", None),
        classes={k: names for k, names in about["classes"].items() if k in columns | stored},
        spare=(*_SPARE, *spare),
        paths=paths,
        watched=stamps,
        info=Info(category_ids=about["category_ids"]),
    )
    masks = {"segmentation": "mask"} if "segmentation" in columns else {}
    return assuming(annotated(ds, roles | masks), about["assumptions"])


def indexed(
    tree: Tree,
    source: str,
    identity: Any,
    inputs: Sequence[str],
    samples: Callable[[About], Iterable[Sample]],
    spare: Collection[str] = (),
) -> Dataset:
    """The dataset of these samples, which are gone through again only if any of `inputs` changes.

    `source` is the path in the tree that they are read from, and `identity` the options.
    """

    def build(writer: ShardWriter, watched: list[Stamp]) -> Json:
        about, checker = About(), _Checker(tree, source)
        good = filter(checker.is_good, samples(about))
        while some := list(itertools.islice(good, _CHUNK_ROWS)):
            writer.append(_chunk(tree, some, about))
        about.assumptions += checker.assumptions(writer.rows)
        if not writer.rows:
            reasons = " ".join(str(it) for it in about.assumptions if it.arguments == BAD_ROWS)
            raise DataError(f"{tree.shown(source)}: {reasons or 'there are no images'}")
        watched += tree.folder_stamps(sorted(checker.folders))  # a missing image may turn up
        return dataclasses.asdict(about)

    entry = cached("objects", (source, identity), tree.stamps, build, tree.state(inputs))
    own = [tree.member(source).stamp] if tree.is_file(source) else []
    return _dataset(tree, entry, [*tree.stamps, *own], spare)


def wanted(columns: str | Sequence[str] | None) -> list[str]:
    """The argument `columns` of `load`, as a list."""
    return [columns] if isinstance(columns, str) else list(columns or ())
