"""Reads folders and archives of images by their layout: classes, masks, captions or pairs."""

import functools
import itertools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import Recoded
from pixfeed.data.image_columns import EncodedColumn
from pixfeed.data.mask_columns import MaskStacks
from pixfeed.data.roles import Role
from pixfeed.data.schema import Assumption
from pixfeed.formats import mask_roles
from pixfeed.formats.classes import as_exported
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.layouts import evidence, indexing, naming, patterns
from pixfeed.formats.objects import sidecars
from pixfeed.formats.objects.samples import Objects, Sample, SplitFacts
from pixfeed.formats.rows import ClassNames, Contents, Rows, Split, Splits, parts_of

_FILES_LOOKED_AT = 50


class FolderIndex:
    """The cached index of a source's files, from which the rows of each split are built."""

    def __init__(
        self, source: Source, options: indexing.LayoutOptions, exif: bool | None = None
    ) -> None:
        self.source, self.options = source, options
        self.tree, self.top, entry = indexing.indexed(source, options)
        self.columns, self.notes = entry.columns, entry.notes
        # By default EXIF is ignored for ImageNet, as in published results.
        is_imagenet = naming.are_wnids(list(filter(None, self.notes["classes"])))
        self.exif = False if exif is None and is_imagenet else exif

    def _stored_columns(self, split: str, column: str) -> dict[str, Column]:
        start, stop = self.notes["splits"][split]["runs"][column]
        return {name: whole.between(start, stop) for name, whole in self.columns.items()}

    def _objects(self, split: str) -> Objects | None:
        if "boxes" not in self.notes["splits"][split]["runs"]:
            return None
        images = self._stored_columns(split, "image")["in_tree"].values().tolist()
        run = self._stored_columns(split, "boxes")
        files = dict(
            zip(run["number"].values().tolist(), run["in_tree"].values().tolist(), strict=True)
        )

        def samples(facts: SplitFacts) -> Iterator[Sample]:
            pairs = [
                sidecars.Pair(self.tree.shown(path), path, files.get(row))
                for row, path in enumerate(images)
            ]
            return sidecars.samples(pairs, self.top, facts)

        return Objects(self.tree, self.top, digest(images, list(files.items())), samples, self.exif)

    def class_names(self, split: str) -> dict[str, ClassNames]:
        names = self._label_names(split)
        if objects := self._objects(split):
            names |= objects.class_names()
        return names

    def _label_names(self, split: str) -> dict[str, ClassNames]:
        names = self.notes["splits"][split]["classes"]
        is_chosen = self.options.class_depth is not None
        return {"label": ClassNames(names, "chosen" if is_chosen else "folders")} if names else {}

    def _partner(self, split: str, column: str, rows: int) -> tuple[Column, Role | None]:
        run = self._stored_columns(split, column)
        if column == "caption":
            return self._stored_columns(split, "image")["text"], None
        files = self.tree.images(run)[0]
        if column == "instance_masks":
            return MaskStacks(files, run["number"], rows), "instance_masks"
        return files, "mask" if column == "segmentation" else "image"

    def rows(self, split: str, decoded: Callable[[EncodedColumn], Column] | None = None) -> Rows:
        notes = self.notes
        own = notes["splits"][split]
        run = self._stored_columns(split, "image")
        images, paths = self.tree.images(run)
        images.exif = self.exif is not False
        columns: dict[str, Column] = {"image": decoded(images) if decoded else images}
        has_classes = any(notes["classes"])
        if has_classes or notes["layout"].keys() <= {"image", "caption"}:
            numbers = {name: number for number, name in enumerate(own["classes"])}
            labels = [numbers.get(name, -1) for name in notes["classes"]]
            columns["label"] = Recoded(run["number"], labels)
        roles: dict[str, Role] = {}
        for column in own["runs"]:
            if column in ("image", "boxes"):
                continue
            columns[column], role = self._partner(split, column, len(images))
            if role:
                roles[column] = role
        names = self._label_names(split)
        if has_classes and not names:
            names = {"label": ClassNames([], "folders")}
        rows = Rows(
            columns | {name: run[f"field_{name}"] for name in notes["spare"]},
            keys=("image", "label" if "label" in columns else None),
            names=names,
            roles=roles,
            spare=notes["spare"],
            paths=paths,
            watched=self.tree.stamps,
            layout=patterns.shown(notes["layout"]),
            assumptions=[Assumption(*cells) for cells in notes["assumptions"]],
            left_out=own["left_out"],
        )
        if "segmentation" in columns:
            inner = filter(naming.is_split, self.tree.entries(self.top).folders[:8])
            folders = [*self.tree.unwrapped(self.top)]
            folders += [posixpath.join(self.top, name) for name in inner]
            masks = [
                self._partner(other, "segmentation", 0)[0]
                for other, about in notes["splits"].items()
                if other != split and "segmentation" in about["runs"]
            ]
            palette = mask_roles.palette_in(self.tree, folders)
            rows = rows.replace(palette=palette, other_masks=lambda _: masks)
        if objects := self._objects(split):
            rows = rows.joined_by(objects.rows())
        return as_exported(rows, self.source.folder)

    def splits(self, decoded: Callable[[EncodedColumn], Column] | None = None) -> dict[str, Split]:
        return {
            split: Split(
                functools.partial(self.rows, split, decoded),
                functools.partial(self.class_names, split),
            )
            for split in self.notes["splits"]
        }


def checked(layout: Any, class_depth: int | None, suffix: str = "") -> indexing.LayoutOptions:
    if layout is not None and class_depth is not None:
        raise ConfigError("layout says where the classes are, so it takes no class_depth")
    return indexing.LayoutOptions(
        None if layout is None else patterns.checked(layout),
        None if class_depth is None else checks.integer("class_depth", class_depth, 0),
        suffix,
    )


def only(source: Source) -> Rows:
    """Return the rows of a source that has one split."""
    index = FolderIndex(source, indexing.LayoutOptions())
    return index.rows(next(iter(index.notes["splits"])))


def split_in(source: Source, tree: Tree, folder: str) -> Split | None:
    """Return one folder of a source as a split, or None if it holds no images."""
    some = itertools.islice(tree.below(folder), _FILES_LOOKED_AT)
    if not any(map(naming.looks_like_image, some)):
        return None

    @functools.cache
    def only_split() -> Split:
        index = FolderIndex(source, indexing.LayoutOptions(below=folder))
        return next(iter(index.splits().values()))

    def read() -> Contents:  # its layout holds for its own folder, and not for the source
        return [rows.replace(layout=None) for rows in parts_of(only_split()())]

    return Split(read, lambda: only_split().class_names())


def _holds_images(tree: Tree, paths: Any) -> bool:
    return any(naming.looks_like_image(path) or tree.is_image(path) for path in paths)


def class_names(source: Source) -> Mapping[str, ClassNames] | None:
    """Return the names of plain class folders without listing all files, or else None."""
    if source.folder is None or source.has_images or len(source.subfolders) < 2:
        return None
    if any(map(evidence.is_informative, (path.name.lower() for path in source.subfolders))):
        return None
    tree = Tree()
    names = []
    for path in source.subfolders:
        some = list(itertools.islice(tree.below(path.as_posix()), _FILES_LOOKED_AT))
        if not some or _holds_images(tree, some) or some[0].endswith(".npy"):
            names.append(path.name)
    return {"label": ClassNames(names, "folders")}


def detect(source: Source) -> bool:
    if source.is_in_archive or not (source.folder or source.files):
        return False
    tree, top = indexing.place_of(source)
    is_list = source.folder is None and not tree.stamps
    paths = [file.path for file in source.files] if is_list else tree.below(top)
    return source.has_images or _holds_images(tree, paths)


def read(
    source: Source, *, layout: Any = None, class_depth: int | None = None, exif: bool | None = None
) -> Splits:
    if source.whole:
        naming.check_shards(source.archives)
    return FolderIndex(source, checked(layout, class_depth), exif).splits()
