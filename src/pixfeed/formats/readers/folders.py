"""Image files in folders, loose or in tar and zip files. `layout` finds the splits and classes."""

import collections
import errno
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pixfeed.base.errors import DataError, warn
from pixfeed.base.progress import progress
from pixfeed.base.stamps import Stamp
from pixfeed.codecs import image_files
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.derived import PathColumn, RunColumn
from pixfeed.dataset.encoded import EncodedColumn, LooseFiles
from pixfeed.formats.classes import as_exported
from pixfeed.formats.containers.archives import Listing, encode_names
from pixfeed.formats.containers.source import Source, visible_entries
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.class_folders import Arrangement, arrange
from pixfeed.formats.registry import Splits
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter


def _is_image(path: str, watched: list[Stamp] | None = None) -> bool:
    """A file named as an image counts even if it is damaged, so that it is reported, not lost."""
    if naming.looks_like_image(path):
        return True
    try:
        with open(path, "rb") as file:
            return image_files.sniff(file.read(image_files.SNIFF_BYTES)) is not None
    except (FileNotFoundError, IsADirectoryError):  # a broken link
        return False
    except PermissionError:  # the listing is made again once that changes
        if watched is not None:
            watched.append(Stamp.of(path))
        return False
    except OSError as error:
        if error.errno == errno.ELOOP:
            return False
        raise DataError(f"cannot read {path}: {error.strerror}") from error


def _walk(
    root: str, watched: list[Stamp], below: str = "", above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Visible files, and folders with a closing "/". Links are followed, but not in circles."""
    folder = os.path.join(root, below)
    if (real := os.path.realpath(folder)) in above:
        return
    watched.append(Stamp.of(folder))
    inner = []
    for entry in visible_entries(folder):
        if entry.is_dir():
            inner.append(f"{below}{entry.name}/")
        elif entry.is_file() or entry.is_symlink():
            yield below + entry.name
    for name in sorted(inner):
        yield name
        yield from _walk(root, watched, name, (*above, real))


def _sibling_splits(folder: Path | None) -> list[Path]:
    """Loading root/val alone must number its classes as root/train does."""
    if folder is None or folder.name.lower() not in naming.SPLIT_NAMES:
        return []
    beside = (folder.with_name(n) for name in naming.SPLIT_NAMES for n in (name, name.title()))
    return [path for path in beside if path != folder and path.is_dir()]


def _notes(layout: Arrangement, others: Sequence[str]) -> Json:
    kinds = collections.Counter(os.path.splitext(name)[1].lower() or "no suffix" for name in others)
    warnings = []
    if others:
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(8))
        warnings.append(f"{len(others)} files that are not images it can read ({counts})")
    if layout.strays:
        warnings.append(
            f"{len(layout.strays)} images in no class folder, such as {layout.strays[0]}"
        )
    return {"splits": layout.splits, "classes": layout.classes, "passed_over": warnings}


def _loose_index(source: Source) -> tuple[str, CacheEntry]:
    chosen = [] if source.folder else [file.path for file in source.files]
    root = str(source.folder or os.path.commonpath([os.path.dirname(path) for path in chosen]))
    siblings = _sibling_splits(source.folder)

    def build(writer: ShardWriter, watched: list[Stamp]) -> Json:
        found = (
            _walk(root, watched) if source.folder else (os.path.relpath(p, root) for p in chosen)
        )
        images, folders, others = list[str](), list[str](), list[str]()
        with progress("Listing files", None) as advance:
            for count, name in enumerate(found, 1):
                is_folder = name.endswith("/")
                (
                    folders
                    if is_folder
                    else images
                    if _is_image(f"{root}/{name}", watched)
                    else others
                ).append(name)
                if count % 1000 == 0:
                    advance(1000)
        if not images:
            raise DataError(f"{source.name} holds no images that pixfeed can read")
        more = [path.name for sibling in siblings for path in Source.at(sibling).subfolders]
        layout = arrange(images, folders, more)
        writer.append({"name": encode_names(images)[layout.order], "label": layout.labels})
        return _notes(layout, others)

    return root, cached("folder", (root, chosen), [*map(Stamp.of, siblings)], build)


def _archive_prefixes(listing: Listing, found: list[str], owners: np.ndarray) -> list[str]:
    """Among several archives, one named for a split or a class stands for such a folder."""
    stems = [naming.stem(archive.name) for archive in listing.archives]
    shards = len({re.sub(r"\d+", "", stem) for stem in stems}) == 1 and not naming.are_wnids(stems)
    firsts = dict(zip(owners[::-1].tolist(), found[::-1], strict=True))
    prefixes = []
    for number, stem in enumerate(stems):
        split, first = naming.split_in(stem)[0], firsts.get(number, "")
        if len(stems) == 1 or any(part.lower() in naming.SPLIT_NAMES for part in first.split("/")):
            prefixes.append("")
        else:
            prefixes.append(f"{split}/" if split else "" if shards or "/" in first else f"{stem}/")
    return prefixes


def _archive_index(listing: Listing) -> CacheEntry:
    def build(writer: ShardWriter, _: list[Stamp]) -> Json:
        columns = {name: column.values() for name, column in listing.entry.columns.items()}
        keep = columns["is_image"]
        found, places = columns["name"][keep].tolist(), columns["place"][keep]
        if not found:
            raise DataError(f"{listing.archives[0].path} holds no images that pixfeed can read")
        prefixes = _archive_prefixes(listing, found, places[:, 0])
        paths = [prefixes[k] + name for k, name in zip(places[:, 0].tolist(), found, strict=True)]
        layout = arrange(paths, wrapper=naming.stem(listing.archives[0].name))
        order = layout.order
        writer.append(
            {"name": encode_names(found)[order], "label": layout.labels, "place": places[order]}
        )
        return _notes(layout, columns["name"][~keep].tolist())

    return cached("archive", [a.path for a in listing.archives], listing.stamps, build)


def _dataset(source: Source, root: str | Listing, index: CacheEntry, split: str) -> Dataset:
    for what in index.notes["passed_over"]:
        warn(f"{source.name}: pixfeed passed over {what}")
    part = {
        name: index.columns[name].between(*index.notes["splits"][split]) for name in index.columns
    }
    images: EncodedColumn
    paths: Column
    if isinstance(root, Listing):
        images, paths = root.images(part["place"]), root.paths(part["place"], part["name"])
    else:
        paths = PathColumn(RunColumn([os.path.join(root, "")], [len(part["name"])]), part["name"])
        images = LooseFiles(paths)
    classes = index.notes["classes"]
    images.exif = not naming.are_wnids(classes)
    columns = {"image": images, "label": part["label"]}
    ds = from_columns(columns, classes={"label": classes}, paths=paths, watched=index.watched)
    return as_exported(ds, source.folder)


def _has_loose_images(source: Source) -> bool:
    if source.folder is None:
        return not source.is_in_archive and any(_is_image(file.path) for file in source.files)
    found = _walk(str(source.folder), [])
    return any(not name.endswith("/") and _is_image(f"{source.folder}/{name}") for name in found)


def detect(source: Source) -> bool:
    if _has_loose_images(source):
        return True
    return bool(source.archives) and bool(source.listing.entry.columns["is_image"].values().any())


def read(source: Source) -> Splits:
    root: str | Listing
    if source.archives and not _has_loose_images(source):
        if source.whole:
            naming.check_shards(source.archives)
        root, index = source.listing, _archive_index(source.listing)
    else:
        root, index = _loose_index(source)
    return {s: functools.partial(_dataset, source, root, index, s) for s in index.notes["splits"]}
