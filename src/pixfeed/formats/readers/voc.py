"""Reads Pascal VOC: an XML file of boxes for each image, class maps, and each split's id list."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.formats import class_table, mask_roles
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.image_finder import ImageFinder
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, checked_root, may_hold, stem_of, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import sidecars
from pixfeed.formats.objects.samples import Objects, Sample, SplitFacts
from pixfeed.formats.objects.sidecars import Pair
from pixfeed.formats.rows import Rows, Split, Splits

_LISTS = {"boxes": "ImageSets/Main", "segmentation": "ImageSets/Segmentation"}
_MASKS = ("SegmentationClass", "SegmentationClassAug")  # the second has the masks of SBD
_OF_ONE_CLASS = re.compile(r".+_(train|val|trainval|test)")


class _Folders(NamedTuple):
    top: str
    xmls: str | None
    masks: Sequence[str]


def _xmls(tree: Tree, folder: str | None) -> list[str]:
    names = tree.entries(folder).files if folder else ()
    return [posixpath.join(str(folder), name) for name in names if name.lower().endswith(".xml")]


def _has_xmls(tree: Tree, folder: str) -> bool:
    starts = (tree.member(path).head.replace(b"\0", b"") for path in _xmls(tree, folder)[:4])
    return any(re.search(rb"<annotation[\s>]", start) for start in starts)


def _folders(tree: Tree, top: str) -> _Folders | None:
    inner = tree.folder_named(top, lambda name: name.lower() == "annotations")
    candidates = [inner] if inner else []
    if len(tree.entries(top).folders) <= 1:  # more subfolders than that are likely classes
        candidates.append(top)
    xmls = next((folder for folder in candidates if _has_xmls(tree, folder)), None)
    masks = [posixpath.join(top, name) for name in _MASKS if name in tree.entries(top).folders]
    return _Folders(top, xmls, masks) if xmls or masks else None


def _by_split(tree: Tree, top: str) -> dict[str, _Folders]:
    """Return the folders of each split, or those of the whole dataset under the key ""."""
    for folder in tree.unwrapped(top):
        if found := _folders(tree, folder):
            return {"": found}
        names = naming.split_names(k for k in tree.entries(folder).folders if naming.split_in(k)[0])
        each = {split: _folders(tree, posixpath.join(folder, k)) for k, split in names.items()}
        if each and all(each.values()):
            return {split: own for split, own in each.items() if own}
    return {}


class _VocSplit(NamedTuple):
    tree: Tree
    folders: _Folders
    listed: str | None  # the file of its ids
    by_masks: bool
    root: str | None
    exif: bool | None

    def _ids(self) -> list[str]:
        tree, folders = self.tree, self.folders
        if self.listed is not None:  # a line may be the paths of an image and of its mask
            cells = (line.split()[0] for _, line in text_files.lines(tree.member(self.listed)))
            return [stem_of(cell) if naming.looks_like_image(cell) else cell for cell in cells]
        if self.by_masks:
            masks = filter(naming.looks_like_image, tree.below(folders.masks[0]))
            return sorted(map(stem_of, masks))
        folder = tree.folder_named(folders.top, naming.is_image_folder) or folders.top
        images = filter(naming.looks_like_image, tree.entries(folder).files)
        return sorted(set(map(stem_of, (*_xmls(tree, folders.xmls), *images))))

    def samples(self, facts: SplitFacts) -> Iterator[Sample]:
        """Return the samples. Every XML file is read, so that all splits get the same classes."""
        tree = self.tree
        top, xmls, mask_folders = self.folders
        records = {path: sidecars.record_of(tree, path) for path in _xmls(tree, xmls)}
        is_official = re.search(r"VOC20\d\d$", top) is not None
        facts.names = sidecars.class_names(
            records.values(), sidecars.listed_classes(tree, [top]), is_official
        )
        if facts.names_only:
            return iter(())
        ids = self._ids()
        by_id = {stem_of(path): path for path in records}
        finder = ImageFinder(tree, top, self.root, posixpath.basename(top), ids)
        masks = [
            next(filter(tree.is_file, (f"{it}/{name}.png" for it in mask_folders)), None)
            for name in ids
        ]
        if records and not self.by_masks:
            facts.columns += ["difficult", "truncated"]
        else:
            facts.columns = []
        if self.by_masks or all(masks):
            facts.columns.append("segmentation")
        is_unlabelled = stem_of(self.listed or "") == "test"
        pairs = []
        for name, mask in zip(ids, masks, strict=True):
            xml = None if self.by_masks else by_id.get(name)
            fault = None
            if self.by_masks and mask is None:
                fault = f"there is no mask {tree.shown(mask_folders[0])}/{name}.png"
            elif not self.by_masks and xml is None and not is_unlabelled:
                fault = "it has no XML file"
            image = finder.find(name) or (finder.find(records[xml].image) if xml else None)
            pairs.append(Pair(f"{tree.shown(self.listed or top)}, {name}", image, xml, mask, fault))
        return sidecars.named_samples(facts, pairs, records)

    def objects(self) -> Objects:
        source = self.listed or self.folders.top
        return Objects(self.tree, source, (self.by_masks, self.root), self.samples, self.exif)

    def rows(self) -> Rows:
        if self.by_masks and not self.folders.masks:
            raise ConfigError(f"{self.tree.shown(self.folders.top)} has no folder {_MASKS[0]}")
        objects = self.objects()
        rows = objects.rows()
        if "segmentation" not in rows.columns:
            return rows
        palette = mask_roles.palette_in(self.tree, [self.folders.top])
        boxes = objects.class_names()["box_labels"]
        names = boxes.names if boxes.origin == "declared" else class_table.in_order(boxes.names)
        if palette:
            names = palette.names
        elif names:
            names = ["background", *names]
        return rows.replace(
            classes={"segmentation": names}, palette=palette, keeps_mask_values=True
        )


def _named_list(source: Source) -> str | None:
    """Return the source's path if it is a single split's id list, or else None."""
    path = source.files[0].path if source.folder is None and len(source.files) == 1 else ""
    return path if posixpath.dirname(path).endswith(tuple(_LISTS.values())) else None


def _find_folders(source: Source, root: str | None) -> tuple[Tree, dict[str, _Folders]]:
    tree, top = tree_of(source, root)
    if _named_list(source):
        top = posixpath.dirname(posixpath.dirname(top))
    is_whole = source.folder or source.archives or _named_list(source)
    return tree, _by_split(tree, top) if is_whole else {}


def _is_plain_layout(tree: Tree, folders: _Folders) -> bool:
    """Return whether there are only XML files named like their images, which a layout pairs."""
    if folders.masks or "ImageSets" in tree.entries(folders.top).folders:
        return False
    ids = [stem_of(path) for path in _xmls(tree, folders.xmls)[:16]]
    return any(map(ImageFinder(tree, folders.top, folders.top, "", ids).find, ids))


def detect(source: Source, task: str | None = None, root: PathLike | None = None) -> bool:
    if not may_hold(source, ".xml", ".txt"):
        return False
    tree, found = _find_folders(source, None)
    first = next(iter(found.values()), None)
    return first is not None and bool(task or root or not _is_plain_layout(tree, first))


def read(
    source: Source,
    *,
    task: str | None = None,
    root: PathLike | None = None,
    columns: Sequence[str] = (),
    exif: bool | None = None,
) -> Splits:
    tree, found = _find_folders(source, root := checked_root(root))
    if not found:
        raise DataError(f"{source.name} holds no XML files of Pascal VOC, and no {_MASKS[0]}")
    first = next(iter(found.values()))
    named_list = _named_list(source)
    implied = first.xmls is None or "Segmentation/" in (named_list or "")
    implied |= "segmentation" in columns and tree.is_folder(f"{first.top}/{_LISTS['segmentation']}")
    task = checks.choice("task", task or ("segmentation" if implied else "boxes"), _LISTS)
    folder = posixpath.join(first.top, _LISTS[task])
    names = [stem_of(name) for name in tree.entries(folder).files if name.endswith(".txt")]
    names = [name for name in names if not _OF_ONE_CLASS.fullmatch(name)]
    if named_list:
        names = [stem_of(named_list)]
    names.sort(key=lambda name: (name != "train", name != "val", name != "trainval"))
    lists = {name: posixpath.join(folder, f"{name}.txt") for name in names}
    if named_list and not tree.is_file(lists[names[0]]):
        raise ConfigError(f"task={task!r} needs {lists[names[0]]}, which does not exist")

    def as_split(folders: _Folders, listed: str | None = None) -> Split:
        split = _VocSplit(tree, folders, listed, task == "segmentation", root, exif)
        return Split(split.rows, split.objects().class_names)

    if "" not in found or not lists:
        return {k or naming.DEFAULT_SPLIT: as_split(folders) for k, folders in found.items()}
    if list(lists) == ["default"]:
        return {naming.DEFAULT_SPLIT: as_split(first, lists["default"])}
    return {name: as_split(first, path) for name, path in lists.items()}
