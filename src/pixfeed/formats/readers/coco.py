"""COCO's JSON files of instances, keypoints and captions, alone or in a dataset's folder."""

import collections
import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.schema import BAD_ROWS, Assumption
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, may_hold, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.folder_splits import is_annotation_folder
from pixfeed.formats.objects import coco_json, index
from pixfeed.formats.objects.coco_json import Annotation
from pixfeed.formats.objects.finding import ImageFolder, checked_root, stem_of
from pixfeed.formats.objects.index import About, Sample
from pixfeed.formats.registry import Splits
from pixfeed.ops import outlines
from pixfeed.store.reading import blaming

# How the files of each task begin. Any other file is taken for one of instances.
_PREFIXES = {"instances": "instances_", "keypoints": "person_keypoints_", "captions": "captions_"}
_OWN_NAMES = (*_PREFIXES.values(), "image_info_")
_OTHER_TASKS = ("panoptic_", "stuff_", "densepose_")
_SAMPLED_BYTES, _MOST_FILES = 1 << 18, 32


class _Request(NamedTuple):
    path: str
    captions: str | None  # a second file, whose captions are wanted too
    root: str | None
    split: str
    needs_masks: bool


def _is_coco(member: Member, alone: bool) -> bool:
    """By both ends of the file. Among other files, it must be seen to have boxes or captions."""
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
    """Those at the top, in a folder of annotations, or in each split's folder."""
    for folder in tree.unwrapped(top):
        names = tree.entries(folder).folders
        inner = [k for k in names if is_annotation_folder(k) or naming.split_in(k)[0]]
        has_classes = any(
            k not in inner and not naming.is_image_folder(k) and k != "data" for k in names
        )
        places = [*([] if has_classes else [folder]), *(posixpath.join(folder, k) for k in inner)]
        paths = [
            posixpath.join(place, name)
            for place in places[:_MOST_FILES]
            for name in tree.entries(place).files
            if name.lower().endswith(".json") and not name.startswith(_OTHER_TASKS)
        ]
        if found := [path for path in paths[:_MOST_FILES] if _is_coco(tree.member(path), False)]:
            return found
    return []


def _task_of(path: str) -> str:
    name = posixpath.basename(path)
    return next((task for task, start in _PREFIXES.items() if name.startswith(start)), "instances")


def _ending(path: str) -> str:
    """What a file's name has after its task, such as "val2017"."""
    return re.sub(f"^({'|'.join(_OWN_NAMES)})", "", stem_of(path))


def _sibling(tree: Tree, path: str, task: str) -> str:
    other = posixpath.join(posixpath.dirname(path), f"{_PREFIXES[task]}{_ending(path)}.json")
    if not tree.is_file(other):
        raise ConfigError(
            f"there are no {task} beside {tree.shown(path)}: no file {stem_of(other)}"
        )
    return other


def _by_split(paths: Sequence[str]) -> dict[str, str]:
    def split_of(path: str) -> str:
        ending = re.sub(r"20\d\d$", "", _ending(path))
        word = naming.split_in(ending)[0] or naming.split_in(path.split("/")[-2])[0]
        return ending if ending == "test-dev" else word or naming.DEFAULT_SPLIT

    uses = collections.Counter(map(split_of, paths))
    return {split_of(path) if uses[split_of(path)] == 1 else _ending(path): path for path in paths}


def _name_of(image: dict[str, Any]) -> str:
    return str(image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:]))


def _describe(whole: dict[str, Any], objects: Sequence[Annotation], about: About) -> None:
    categories = sorted(whole.get("categories") or (), key=lambda category: int(category["id"]))
    names = {
        int(category["id"]): str(category.get("name", category["id"])) for category in categories
    }
    used = {it.category for it in objects if it.category is not None}
    names = names or {number: str(number) for number in sorted(used)}
    about.category_ids, about.classes["box_labels"] = list(names), list(names.values())
    about.keypoints = max(
        (len(it.keypoints) for it in objects if it.keypoints is not None), default=0
    )
    skeletons = {tuple(it["keypoints"]) for it in categories if it.get("keypoints")}
    pairs = {tuple(coco_json.mirror_pairs(skeleton)) for skeleton in skeletons}
    if len(pairs) == 1:
        about.flip = [pair for pair in pairs.pop() if max(pair) < about.keypoints] or None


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


def _mask_fault(own: Sequence[Annotation], size: tuple[int, int]) -> str | None:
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


def _samples(tree: Tree, request: _Request, about: About) -> Iterator[Sample]:
    name, whole = tree.shown(request.path), coco_json.parse(tree.member(request.path))
    images, everything = whole["images"], whole.get("annotations") or []
    objects = [it for it in everything if it.caption is None]
    if request.captions is not None:
        everything = coco_json.parse(tree.member(request.captions)).get("annotations") or []
    captions = _by_image([it for it in everything if it.caption is not None])
    _describe(whole, objects, about)
    labels = {category: label for label, category in enumerate(about.category_ids)}
    by_image, ids = _by_image(objects), {str(image["id"]) for image in images}
    if len(ids) < len(images):
        raise DataError(f"{name}: {len(images) - len(ids)} images repeat the id of another")
    if strays := by_image.keys() - ids:
        what = f"in {name}, {len(strays):,} images such as {min(strays)} have annotations"
        what += " but are not listed"
        about.assumptions.append(Assumption(what, "skip_bad=True leaves them out", BAD_ROWS))
    has_masks, bad_masks = any(it.parts for it in objects), []
    if request.needs_masks and has_masks and (bare := sum(not it.parts for it in objects)):
        about.assumptions.append(Assumption(f"{bare:,} objects have no outline, so empty masks"))
    has_numbers = all(isinstance(image["id"], int) and abs(image["id"]) < 2**63 for image in images)
    names = [_name_of(image) for image in images]
    folder = ImageFolder(tree, posixpath.dirname(request.path), request.root, request.split, names)
    for row, (image, file) in enumerate(zip(images, names, strict=True)):
        own, path = by_image.get(str(image["id"]), []), folder.find(file)
        place, fault = f"{name}, images[{row}] ({file})", _fault(own, labels)
        is_sized = image.get("height") and image.get("width")
        size = (int(image["height"]), int(image["width"])) if is_sized else None
        values: dict[str, Any] = {}
        if (objects or not captions) and not fault:
            values = _object_values(own, labels, about.keypoints)
        if has_masks and path and not fault:
            size = size or index.size_of(tree, path)
            if bad := _mask_fault(own, size):
                bad_masks.append(f"{place}, {bad}")
            values["instance_masks"] = outlines.coded(*size, [it.parts for it in own])
            fault = bad if request.needs_masks else None
        if captions:
            values["captions"] = [it.caption for it in captions.get(str(image["id"]), ())]
        values["image_id"] = image["id"] if has_numbers else str(image["id"])
        yield Sample(place, path, values, size=size, fault=fault)
    if bad_masks and not request.needs_masks:
        what = f"{len(bad_masks):,} images have instance masks that cannot be read"
        about.assumptions.append(Assumption(f"{what}, first {bad_masks[0]}"))


def _dataset(tree: Tree, request: _Request) -> Dataset:
    inputs = [request.path, *filter(None, [request.captions])]
    with blaming(tree.shown(request.path)):
        samples = functools.partial(_samples, tree, request)
        return index.indexed(tree, request.path, tuple(request), inputs, samples)


def _chosen(source: Source) -> list[str]:
    """The JSON files that were named one by one."""
    are_json = source.folder is None and all(f.name.lower().endswith(".json") for f in source.files)
    return [file.path for file in source.files] if are_json else []


def detect(source: Source) -> bool:
    if not may_hold(source, ".json"):
        return False
    if _chosen(source):
        return all(_is_coco(file, True) for file in source.files)
    return bool(source.folder or source.archives) and bool(_files(*tree_of(source)))


def read(
    source: Source,
    *,
    task: str | None = None,
    root: PathLike | None = None,
    columns: str | Sequence[str] | None = None,
) -> Splits:
    (tree, top), wanted = tree_of(source), index.wanted(columns)
    checks.choice("task", task, (None, *_PREFIXES))
    if not (paths := _chosen(source) or _files(tree, top)):
        raise DataError(f"{source.name} holds no JSON file in COCO's form")
    tasks = {_task_of(path) for path in paths}
    if task is None and "keypoints" in wanted and "keypoints" in tasks:
        task = "keypoints"
    main = task if task in tasks else next(kind for kind in _PREFIXES if kind in tasks)

    def opened(split: str, path: str) -> Dataset:
        if task not in (None, main) and posixpath.basename(path).startswith(_OWN_NAMES):
            path = _sibling(tree, path, str(task))
        needs_captions = "captions" in wanted and _task_of(path) != "captions"
        captions = _sibling(tree, path, "captions") if needs_captions else None
        request = _Request(path, captions, checked_root(root), split, "instance_masks" in wanted)
        return _dataset(tree, request)

    found = _by_split([path for path in paths if _task_of(path) == main])
    return {split: functools.partial(opened, split, path) for split, path in found.items()}
