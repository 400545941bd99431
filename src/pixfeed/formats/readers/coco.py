"""Reads COCO JSON files of instances, keypoints and captions, alone or in a dataset's folder."""

import collections
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.formats.containers.image_finder import ImageFinder
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, checked_root, may_hold, stem_of, tree_of
from pixfeed.formats.layouts import evidence, naming
from pixfeed.formats.left_out import listing_each
from pixfeed.formats.objects import coco_json
from pixfeed.formats.objects.coco_json import Annotation
from pixfeed.formats.objects.samples import Objects, Sample, SplitFacts
from pixfeed.formats.objects.sidecars import stated_size
from pixfeed.formats.rows import ClassNames, Split, Splits
from pixfeed.kernels.codes import Outline
from pixfeed.store.reading import naming_file

# The file name prefix of each task. Any other file is assumed to hold instances.
_PREFIXES = {"instances": "instances_", "keypoints": "person_keypoints_", "captions": "captions_"}
_OWN_NAMES = (*_PREFIXES.values(), "image_info_")
_OTHER_TASKS = ("panoptic_", "stuff_", "densepose_")
_SAMPLED_BYTES, _MOST_FILES = 1 << 18, 32


class _CocoSplit(NamedTuple):
    path: str
    captions: str | None  # a second file, whose captions are wanted too
    root: str | None
    split: str
    needs_masks: bool

    def samples(self, facts: SplitFacts) -> Iterator[Sample]:
        with naming_file(facts.tree.shown(self.path)):
            yield from _samples(self, facts)


def _is_coco(member: Member, alone: bool) -> bool:
    """Detect COCO from both ends of a file. Unless `alone`, it must show boxes or captions."""
    with member.open() as file:
        ends = file.read(_SAMPLED_BYTES)
        if member.inflated < 0:
            file.seek(max(member.size - _SAMPLED_BYTES, 0))
            ends += file.read()
    keys = set(re.findall(rb'"(\w+)"\s*:', ends.replace(b"\0", b"")))
    has_images = bool(keys & {b"file_name", b"coco_url"})
    if member.name.startswith(_OWN_NAMES) or alone:
        return has_images and bool(keys & {b"images", b"annotations", b"categories"})
    return has_images and b"image_id" in keys and bool(keys & {b"bbox", b"caption"})


def _files(tree: Tree, top: str) -> list[str]:
    """Find COCO files at the top level, in an annotations folder, or in each split's folder."""
    for folder in tree.unwrapped(top):
        folders = [folder] + [
            posixpath.join(folder, name)
            for name in tree.entries(folder).folders
            if evidence.says("truth", evidence.words_of(name)) or naming.split_in(name)[0]
        ]
        paths = [
            posixpath.join(folder_path, name)
            for folder_path in folders[:_MOST_FILES]
            for name in tree.entries(folder_path).files
            if name.lower().endswith(".json") and not name.startswith(_OTHER_TASKS)
        ]
        if found := [path for path in paths[:_MOST_FILES] if _is_coco(tree.member(path), False)]:
            return found
    return []


def _task_of(path: str) -> str:
    name = posixpath.basename(path)
    return next((task for task, start in _PREFIXES.items() if name.startswith(start)), "instances")


def _name_suffix(path: str) -> str:
    """Return the part of a file's name after its task prefix, such as "val2017"."""
    return re.sub(f"^({'|'.join(_OWN_NAMES)})", "", stem_of(path))


def _sibling(tree: Tree, path: str, task: str) -> str:
    other = posixpath.join(posixpath.dirname(path), f"{_PREFIXES[task]}{_name_suffix(path)}.json")
    if not tree.is_file(other):
        raise ConfigError(
            f"there are no {task} beside {tree.shown(path)}: no file {stem_of(other)}"
        )
    return other


def _by_split(paths: Sequence[str]) -> dict[str, str]:
    def split_of(path: str) -> str:
        ending = re.sub(r"20\d\d$", "", _name_suffix(path))
        word = naming.split_in(ending)[0] or naming.split_in(path.split("/")[-2])[0]
        return ending if ending == "test-dev" else word or naming.DEFAULT_SPLIT

    uses = collections.Counter(map(split_of, paths))
    return {
        split_of(path) if uses[split_of(path)] == 1 else _name_suffix(path): path for path in paths
    }


def _name_of(image: dict[str, Any]) -> str:
    return str(image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:]))


def _names(categories: Sequence[Any]) -> ClassNames:
    names = {int(it["id"]): str(it.get("name", it["id"])) for it in categories}
    has_names = any("name" in category for category in categories)
    return ClassNames(
        [names[id] for id in sorted(names)], "declared" if has_names else "chosen", sorted(names)
    )


def _flip(categories: Sequence[Any], keypoints: int) -> list[tuple[int, int]] | None:
    skeletons = {tuple(it["keypoints"][:keypoints]) for it in categories if it.get("keypoints")}
    pairs = {tuple(coco_json.mirror_pairs(skeleton)) for skeleton in skeletons}
    if len(pairs) != 1:
        return None
    return list(pairs.pop()) or None


def _object_values(
    own: Sequence[Annotation], labels: dict[int, int], keypoints: int
) -> dict[str, Any]:
    values: dict[str, Any] = {
        "boxes": [it.box for it in own],
        "box_labels": [labels[it.category] for it in own],
        "iscrowd": [it.iscrowd for it in own],
        "category_ids": [it.category for it in own],
        "area": [it.area for it in own],
    }
    if keypoints:
        values["keypoints"] = np.zeros((len(own), keypoints, 3), np.float32)
        for points, it in zip(values["keypoints"], own, strict=True):
            if it.keypoints is not None:
                points[: len(it.keypoints)] = it.keypoints
    return values


def _fault(own: Sequence[Annotation], labels: dict[int, int]) -> str | None:
    for it in own:
        if it.fault or it.category not in labels:
            unknown = f"its category {it.category} is not among the categories"
            return f"annotation {it.id}: {it.fault or unknown}"
    return None


def _mask_fault(own: Sequence[Annotation], size: tuple[int, int] | None) -> str | None:
    for it in own:
        if it.mask_fault or it.runs_size not in (None, size):
            other = f"its runs are of size {it.runs_size}, but the image is {size}"
            return f"annotation {it.id}: {it.mask_fault or other}"
    return None


def _by_image(annotations: Sequence[Annotation]) -> dict[str, list[Annotation]]:
    found = collections.defaultdict(list)
    for it in annotations:
        found[str(it.image_id)].append(it)
    return found


def _samples(request: _CocoSplit, facts: SplitFacts) -> Iterator[Sample]:
    tree = facts.tree
    if facts.names_only:
        facts.names = _names(coco_json.categories_in(tree.member(request.path)))
        return
    name = tree.shown(request.path)
    whole = coco_json.parse(tree.member(request.path))
    images = whole["images"]
    annotations = whole.get("annotations") or []
    objects = [it for it in annotations if it.caption is None]
    if request.captions is not None:
        annotations = coco_json.parse(tree.member(request.captions)).get("annotations") or []
    captions = _by_image([it for it in annotations if it.caption is not None])
    categories = whole.get("categories") or [
        {"id": id} for id in {it.category for it in objects} - {None}
    ]
    facts.names, facts.needs_masks = _names(categories), request.needs_masks
    facts.keypoints = max(
        (len(it.keypoints) for it in objects if it.keypoints is not None), default=0
    )
    facts.flip = _flip(categories, facts.keypoints)
    has_outlines = any(it.parts for it in objects)
    facts.columns = []
    if objects or not captions:
        facts.columns += ["boxes", "box_labels", "iscrowd", "category_ids", "area"]
    if facts.keypoints:
        facts.columns.append("keypoints")
    if has_outlines:
        facts.columns.append("instance_masks")
    if captions:
        facts.columns.append("captions")
    labels = {category: label for label, category in enumerate(facts.names.ids)}
    by_image = _by_image(objects)
    ids = [coco_json.plain_id(image["id"]) for image in images]
    if repeats := len(ids) - len(set(map(str, ids))):
        raise DataError(f"{name}: {repeats} images repeat the id of another")
    if strays := by_image.keys() - set(map(str, ids)):
        summary = (
            f"in {name}, {len(strays):,} images such as {min(strays)} have annotations but "
            "are not listed"
        )
        each = (f"in {name}, image {k} has annotations but is not listed" for k in sorted(strays))
        facts.left_out.append(listing_each(summary, each))
    if request.needs_masks and has_outlines and (bare := sum(not it.parts for it in objects)):
        facts.assumptions.append(f"{bare:,} objects have no outline, so empty masks")
    has_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
    files = [_name_of(image) for image in images]
    finder = ImageFinder(tree, posixpath.dirname(request.path), request.root, request.split, files)
    for row, (image, id, file) in enumerate(zip(images, ids, files, strict=True)):
        own = by_image.get(str(id), [])
        path = finder.find(file)
        size = stated_size(image.get("height"), image.get("width"))
        fault = _fault(own, labels)
        values = {} if fault else _object_values(own, labels, facts.keypoints)
        if has_outlines and path and not fault:
            size = size or next((it.runs_size for it in own if it.runs_size), None)
            bad = _mask_fault(own, size)
            values["instance_masks"] = [((Outline.BAD, b""),) if bad else it.parts for it in own]
            fault = bad if request.needs_masks else None
        values["captions"] = [it.caption for it in captions.get(str(id), ())]
        location = f"{name}, images[{row}] ({file})"
        yield Sample(location, path, id if has_numbers else str(id), values, size, fault)


def _named_files(source: Source) -> list[str]:
    """Return the source's paths if it consists only of JSON files, or else an empty list."""
    are_json = source.folder is None and all(f.name.lower().endswith(".json") for f in source.files)
    return [file.path for file in source.files] if are_json else []


def detect(source: Source) -> bool:
    if not may_hold(source, ".json"):
        return False
    if _named_files(source):
        return all(_is_coco(file, True) for file in source.files)
    return bool(source.folder or source.archives) and bool(_files(*tree_of(source)))


def read(
    source: Source,
    *,
    task: str | None = None,
    root: PathLike | None = None,
    columns: Sequence[str] = (),
    exif: bool | None = None,
) -> Splits:
    tree, top = tree_of(source, root := checked_root(root))
    checks.choice("task", task, (None, *_PREFIXES))
    if not (paths := _named_files(source) or _files(tree, top)):
        raise DataError(f"{source.name} holds no JSON file in COCO's form")
    tasks = {_task_of(path) for path in paths}
    if task is None and "keypoints" in columns and "keypoints" in tasks:
        task = "keypoints"
    main = task if task in tasks else next(kind for kind in _PREFIXES if kind in tasks)

    def objects(split: str, path: str) -> Objects:
        if task not in (None, main) and posixpath.basename(path).startswith(_OWN_NAMES):
            path = _sibling(tree, path, str(task))
        needs_captions = "captions" in columns and _task_of(path) != "captions"
        captions = _sibling(tree, path, "captions") if needs_captions else None
        request = _CocoSplit(path, captions, root, split, "instance_masks" in columns)
        return Objects(tree, path, tuple(request), request.samples, exif)

    def as_split(split: str, path: str) -> Split:
        return Split(
            lambda: objects(split, path).rows(), lambda: objects(split, path).class_names()
        )

    found = _by_split([path for path in paths if _task_of(path) == main])
    return {split: as_split(split, path) for split, path in found.items()}
