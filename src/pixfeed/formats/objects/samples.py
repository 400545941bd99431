"""Checks a reader's annotations against their images, and stores them in the cache."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.codecs import image_files
from pixfeed.codecs.image_files import Header
from pixfeed.data import outlines
from pixfeed.data.columns import Column
from pixfeed.data.roles import Keypoints, Outlines, Role
from pixfeed.data.schema import Assumption
from pixfeed.data.spec import Lists, list_spec
from pixfeed.dataset.annotations import box_fault, look_normalised
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.left_out import LeftOut, LeftOutError, listing_each
from pixfeed.formats.objects.alignment import Aligner, Size
from pixfeed.formats.rows import ClassNames, Rows, Split
from pixfeed.kernels.codes import FINE, Outline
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
_CHUNK_ROWS = 2048
_HEADER_READS = (1 << 12, 1 << 17)  # the bytes of each successive read for a JPEG header
_FARTHEST_CORNER = 4  # in sides of the image. The time to fill a polygon grows with its edges


class Sample(NamedTuple):
    """One image and its annotations. A sample with a `fault`, or with no `image`, is bad.

    `location` names the row in messages. `values` has its list columns, where "instance_masks" has
    the parts of each object's outline.
    """

    location: str
    image: str | None
    id: str | int
    values: Mapping[str, Any]
    size: Size | None = None  # the image size that the annotations state
    fault: str | None = None
    mask: str | None = None  # the path of its class map


class SplitFacts:
    """The facts that hold for a whole split, which a reader sets before its first sample.

    With `names_only`, only the class names are wanted, so no image is read.
    """

    def __init__(self, tree: Tree, exif: bool, names_only: bool = False) -> None:
        self.tree, self.exif, self.names_only = tree, exif, names_only
        self.columns = ["boxes", "box_labels"]
        self.names: ClassNames | None = None  # what "box_labels" stands for, if it has names
        self.keypoints = 0
        self.flip: list[tuple[int, int]] | None = None  # None if the keypoints' pairs are not known
        self.needs_masks = False  # whether a bad outline makes its row bad
        self.assumptions: list[str] = []
        self.left_out: list[LeftOut] = []
        self._last: tuple[str, Header] | None = None

    def header(self, path: str) -> Header:
        if self._last is None or self._last[0] != path:
            member = self.tree.member(path)
            head = b""
            found = None
            with member.open() as file:
                for count in _HEADER_READS:
                    head += file.read(count)
                    if found := image_files.jpeg_header(head):
                        break
            self._last = path, found or image_files.header(member.read())
        return self._last[1]

    def size(self, path: str | None) -> Size:
        """Return an image's decoded height and width, for scaling normalised coordinates."""
        return (1, 1) if self.names_only or path is None else self.header(path).size(self.exif)


Samples = Callable[[SplitFacts], Iterable[Sample]]


def _without_far_corners(objects: Sequence[Sequence[outlines.Part]], size: Size) -> Sequence[Any]:
    def is_far(kind: Outline, values: bytes) -> bool:
        reach = np.abs(np.frombuffer(values, np.int32)).max(initial=0) / FINE
        return kind == Outline.POLYGON and reach > (_FARTHEST_CORNER + 1) * max(size)

    whole = b"".join(
        values for parts in objects for kind, values in parts if kind == Outline.POLYGON
    )
    if not is_far(Outline.POLYGON, whole):
        return objects
    return [[(Outline.BAD, b"") if is_far(*part) else part for part in parts] for parts in objects]


class _Builder:
    """A single pass that checks the samples and writes them to the cache."""

    def __init__(self, facts: SplitFacts, aligner: Aligner) -> None:
        self.facts, self.aligner = facts, aligner
        self.missing: list[str] = []
        self.faults: dict[int, str] = {}
        self.rows = 0
        self.first_normalised = ""
        self.has_pixels = False

    def _values(self, sample: Sample, image: str) -> Mapping[str, Any]:
        """Return a sample's values, aligned with its image. Raises ValueError if they are bad."""
        values, facts = sample.values, self.facts
        boxes = np.array(values.get("boxes", ()), np.float32).reshape(-1, 4)
        if fault := sample.fault or box_fault(boxes):
            raise ValueError(fault)
        if look_normalised(boxes):
            self.first_normalised = self.first_normalised or sample.location
        else:
            self.has_pixels |= bool(boxes.max(initial=0) > 1)
        size = sample.size or (1, 1)
        if "instance_masks" in facts.columns or (sample.size and len(boxes)):
            with contextlib.suppress(DataError):  # a damaged image is reported when it is read
                if sample.size:
                    values = self.aligner.align(values, sample.size, facts.header(image))
                size = facts.size(image)
        if "instance_masks" not in facts.columns:
            return values
        objects = _without_far_corners(values.get("instance_masks", ()), size)
        if facts.needs_masks and objects is not values.get("instance_masks", objects):
            raise ValueError("a polygon has a corner far outside the image")
        return {**values, "instance_masks": outlines.coded(*size, objects)}

    def _checked(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield checked samples. A bad one stays, emptied, so it can be left out by row number."""
        for sample in samples:
            if sample.image is None:
                self.missing.append(sample.location)
                continue
            try:
                yield sample._replace(values=self._values(sample, sample.image))
            except ValueError as error:
                self.faults[self.rows] = f"{sample.location}: {error}"
                yield sample._replace(values={"instance_masks": outlines.coded(1, 1, [])})
            self.rows += 1

    def _chunk(self, samples: Sequence[Sample]) -> dict[str, Part]:
        facts = self.facts
        chunk: dict[str, Part] = dict(facts.tree.located([str(sample.image) for sample in samples]))
        if "segmentation" in facts.columns:
            masks = facts.tree.located([str(sample.mask or sample.image) for sample in samples])
            chunk |= {f"mask_{name}": values for name, values in masks.items()}
        for name in facts.columns:
            if name not in _LISTS:
                continue
            entry, dtype, _ = _LISTS[name]
            entry = (facts.keypoints, *entry) if name == "keypoints" else entry
            rows = [sample.values.get(name, []) for sample in samples]
            if dtype is not str:
                rows = [np.asarray(row, dtype).reshape(len(row), *entry) for row in rows]
            chunk[name] = Lists(rows, list_spec(entry, dtype))
        ids = [sample.id for sample in samples]
        return chunk | {"image_id": np.array(ids, object if isinstance(ids[0], str) else np.int64)}

    def write(self, samples: Iterable[Sample], writer: ShardWriter) -> None:
        checked = self._checked(samples)
        while some := list(itertools.islice(checked, _CHUNK_ROWS)):
            writer.append(self._chunk(some))

    def notes(self, where: str) -> Json:
        if self.first_normalised and not self.has_pixels:
            raise DataError(
                f"{self.first_normalised}, and all the others: the boxes look normalised, from 0 "
                "to 1, but must be in pixels. For a table, pass normalized=True."
            )
        facts = self.facts
        total = self.rows + len(self.missing)
        if self.missing:
            summary = (
                f"{len(self.missing):,} of {total:,} listed images are missing, first "
                f"{self.missing[0]}. If they are elsewhere, pass root="
            )
            cases = (f"{location}: the image is missing" for location in self.missing)
            facts.left_out.append(listing_each(summary, cases))
        if faults := list(self.faults.values()):
            summary = f"{len(faults):,} of {total:,} images have bad annotations, first {faults[0]}"
            facts.left_out.append(listing_each(summary, faults))
        if not self.rows:
            raise LeftOutError.of(where, facts.left_out or [["there are no images"] * 2])
        return {
            "names": facts.names,
            "flip": facts.flip,
            "said": [*facts.assumptions, *sorted(self.aligner.findings)],
            "left_out": facts.left_out,
            "bad": list(self.faults),
        }


class Objects(NamedTuple):
    """One split's annotations. `identity` has everything but files that `samples` depends on."""

    tree: Tree
    source: str  # the path that they are read from
    identity: Any
    samples: Samples
    exif: bool | None = None
    spare: Collection[str] = ()

    def _build(self, writer: ShardWriter) -> Json:
        aligner = Aligner(self.exif is not False)
        for is_last in (False, True):
            builder = _Builder(SplitFacts(self.tree, aligner.exif), aligner)
            builder.write(self.samples(builder.facts), writer)
            if is_last or not aligner.is_stale:
                break
            writer.restart()
        return builder.notes(self.tree.shown(self.source))

    def rows(self) -> Rows:
        identity = self.source, self.identity, self.exif is False
        entry = self.tree.cached("objects", identity, self._build)
        stored, notes, tree = dict(entry.columns), entry.notes, self.tree

        def files(prefix: str) -> tuple[Column, Column]:
            names = [name for name in ("path", "place") if prefix + name in stored]
            return tree.images({name: stored.pop(prefix + name) for name in names})

        images, paths = files("")
        masks = {"segmentation": files("mask_")[0]} if "mask_path" in stored else {}
        roles: dict[str, Any] = {name: _LISTS[name][2] for name in stored if name in _LISTS}
        if "keypoints" in roles:
            roles["keypoints"] = Keypoints(notes["flip"])
        roles |= dict.fromkeys(masks, "mask")
        names = {}
        if notes["names"] and "box_labels" in stored:
            names["box_labels"] = ClassNames(*notes["names"])
        watched = list(tree.stamps)
        if tree.is_file(self.source):
            watched.append(tree.member(self.source).stamp)
        return Rows(
            {"image": images} | masks | stored,
            keys=("image", None),
            names=names,
            roles={name: role for name, role in roles.items() if role},
            spare=(*_SPARE, *self.spare),
            paths=paths,
            watched=watched,
            assumptions=[*map(Assumption, notes["said"])],
            left_out=notes["left_out"],
            picked=np.delete(np.arange(len(images)), notes["bad"]) if notes["bad"] else None,
        )

    def class_names(self) -> dict[str, ClassNames]:
        """Return the class names, which a reader sets before it yields its first sample."""

        def build(writer: ShardWriter) -> Json:
            facts = SplitFacts(self.tree, True, names_only=True)
            next(iter(self.samples(facts)), None)
            return {"names": facts.names}

        names = self.tree.cached("names", (self.source, self.identity), build).notes["names"]
        return {"box_labels": ClassNames(*names)} if names else {}

    def as_split(self) -> Split:
        return Split(self.rows, self.class_names)
