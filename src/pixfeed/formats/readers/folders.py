"""Image files in folders, loose or in tar and zip files."""

import collections
import contextlib
import errno
import functools
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import DataError
from pixfeed.base.progress import progress
from pixfeed.base.stamps import Stamp
from pixfeed.base.system import absolute
from pixfeed.codecs import image_files, other_kinds
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.derived import PathColumn, RunColumn
from pixfeed.dataset.encoded import EncodedColumn, LooseFiles
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.classes import as_exported
from pixfeed.formats.containers.archives import Listing, encode_names
from pixfeed.formats.containers.source import Source, visible_entries
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.class_folders import Arrangement, Surroundings, arrange
from pixfeed.formats.layouts.folder_splits import is_annotation_folder
from pixfeed.formats.registry import Splits
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

_FILES_LOOKED_AT = 50
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl", ".parquet"}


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


def walk(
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
        yield from walk(root, watched, name, (*above, real))


def class_folders(folder: Path, depth: int) -> list[str]:
    """Those of a split that is not being loaded. One with files but no image is no class."""
    inner = [entry for entry in visible_entries(folder) if entry.is_dir()]
    if [entry.name for entry in inner] == [folder.name]:
        return class_folders(folder / folder.name, depth)
    if depth > 1:
        return [f"{e.name}/{name}" for e in inner for name in class_folders(Path(e), depth - 1)]

    def is_class(path: str) -> bool:
        files = (name for name in walk(path, []) if not name.endswith("/"))
        some = list(itertools.islice(files, _FILES_LOOKED_AT))
        return not some or any(
            _is_image(f"{path}/{name}") or name.endswith(".npy") for name in some
        )

    names = [entry.name for entry in inner if is_class(entry.path)]
    has_no_classes = any(map(naming.is_image_folder, names)) and all(
        naming.is_image_folder(name) or is_annotation_folder(name) for name in names
    )
    return [] if has_no_classes else names


def _notes(layout: Arrangement, others: Sequence[str]) -> Json:
    others = [name for name in others if not naming.is_note(os.path.basename(name))]
    assumptions = list(layout.assumptions)
    if others:
        kinds = collections.Counter(
            os.path.splitext(name)[1].lower() or "no suffix" for name in others
        )
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(8))
        what = f"passed over {len(others)} files that are not images it can read ({counts})"
        remedy = f"If one such as {min(others)} lists labels or splits, load that file"
        assumptions.append(Assumption(what, remedy if kinds.keys() & _TABLE_SUFFIXES else ""))
    return {"splits": layout.splits, "classes": layout.classes, "assumptions": assumptions}


def _listed(
    root: str, names: Iterable[str], counts: Callable[[str], bool]
) -> tuple[list[str], list[str], list[str]]:
    """The images, the other files, and the folders with nothing in them."""
    images: list[str] = []
    others: list[str] = []
    empty: dict[str, None] = {}
    with progress("Listing files", None) as advance:
        for count, name in enumerate(names, 1):
            empty.pop(name[: name.rstrip("/").rfind("/") + 1], None)
            if name.endswith("/"):
                empty[name] = None
            else:
                (images if counts(f"{root}/{name}") else others).append(name)
            if count % 1000 == 0:
                advance(1000)
    return images, others, list(empty)


def loose_index(
    source: Source, class_depth: int | None, suffix: str = ""
) -> tuple[str, CacheEntry]:
    """The root, and the files' names and labels. With `suffix`, those files are the images."""
    chosen = [] if source.folder else [file.path for file in source.files]
    root = absolute(source.folder or os.path.commonpath([os.path.dirname(path) for path in chosen]))
    # Loading root/val alone must number its classes as root/train does.
    own = source.folder
    if own is not None and own.name == own.parent.name:
        own = own.parent
    siblings = [path for path in naming.siblings(own) if path.is_dir()] if own else []

    def build(writer: ShardWriter, watched: list[Stamp]) -> Json:
        found = walk(root, watched) if source.folder else (os.path.relpath(p, root) for p in chosen)
        images, others, empty = _listed(
            root, found, lambda path: path.endswith(suffix) if suffix else _is_image(path, watched)
        )
        if not images:
            raise DataError(
                f"{source.name} holds no images that pixfeed can read{_hint(root, others)}"
            )
        beside = {path.name: class_folders(path, class_depth or 1) for path in siblings}
        around = Surroundings(empty, own.name if own and siblings else naming.DEFAULT_SPLIT, beside)
        layout = arrange(images, around, class_depth)
        rows = np.arange(len(layout.order))
        for start, stop in layout.splits.values() if source.keeps_order else ():
            rows[start:stop] = start + np.argsort(layout.order[start:stop])
        names = encode_names(images)[layout.order[rows]]
        writer.append({"name": names, "label": layout.labels[rows]})
        return _notes(layout, others)

    identity = root, chosen, class_depth, suffix, source.whole, source.keeps_order
    return root, cached("folder", identity, [*map(Stamp.of, siblings)], build)


def _hint(root: str, others: Sequence[str]) -> str:
    for name in others[:_FILES_LOOKED_AT]:
        with contextlib.suppress(OSError), open(os.path.join(root, name), "rb") as file:
            if kind := other_kinds.kind_of(file.read(other_kinds.HEAD_BYTES)):
                return f": {name} is {kind}"
    return ""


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


def _archive_index(listing: Listing, class_depth: int | None) -> CacheEntry:
    def build(writer: ShardWriter, _: list[Stamp]) -> Json:
        columns = {name: column.values() for name, column in listing.entry.columns.items()}
        # `tar -u` appends a file's new version, and extracting leaves that one.
        latest = {
            key: row
            for row, key in enumerate(
                zip(columns["place"][:, 0].tolist(), columns["name"].tolist(), strict=True)
            )
        }
        columns = {name: values[sorted(latest.values())] for name, values in columns.items()}
        keep = columns["is_image"]
        found, places = columns["name"][keep].tolist(), columns["place"][keep]
        if not found:
            raise DataError(f"{listing.archives[0].path} holds no images that pixfeed can read")
        prefixes = _archive_prefixes(listing, found, places[:, 0])
        paths = [prefixes[k] + name for k, name in zip(places[:, 0].tolist(), found, strict=True)]
        layout = arrange(
            paths, Surroundings(archive=naming.stem(listing.archives[0].name)), class_depth
        )
        order = layout.order
        writer.append(
            {"name": encode_names(found)[order], "label": layout.labels, "place": places[order]}
        )
        return _notes(layout, columns["name"][~keep].tolist())

    return cached(
        "archive", ([a.path for a in listing.archives], class_depth), listing.stamps, build
    )


def dataset(source: Source, root: str | Listing, index: CacheEntry, split: str) -> Dataset:
    part = {
        name: index.columns[name].between(*index.notes["splits"][split]) for name in index.columns
    }
    images: EncodedColumn
    paths: Column
    if isinstance(root, Listing):
        images, paths = root.images(part["place"]), root.paths(part["place"], part["name"])
    else:
        paths = PathColumn(RunColumn([posixpath.join(root, "")], [len(part["name"])]), part["name"])
        images = LooseFiles(paths)
    classes = index.notes["classes"]
    images.exif = not naming.are_wnids(classes)
    columns = {"image": images, "label": part["label"]}
    ds = from_columns(columns, classes={"label": classes}, paths=paths, watched=index.watched)
    return as_exported(assuming(ds, index.notes["assumptions"]), source.folder)


def _has_loose_images(source: Source) -> bool:
    if source.folder is None:
        return not source.is_in_archive and any(_is_image(file.path) for file in source.files)
    found = walk(str(source.folder), [])
    return any(not name.endswith("/") and _is_image(f"{source.folder}/{name}") for name in found)


def detect(source: Source) -> bool:
    if _has_loose_images(source):
        return True
    return bool(source.archives) and bool(source.listing.entry.columns["is_image"].values().any())


def checked_depth(class_depth: int | None) -> int | None:
    return None if class_depth is None else checks.integer("class_depth", class_depth, 0)


def read(source: Source, *, class_depth: int | None = None) -> Splits:
    class_depth = checked_depth(class_depth)
    root: str | Listing
    if source.archives and not _has_loose_images(source):
        if source.whole:
            naming.check_shards(source.archives)
        root, index = source.listing, _archive_index(source.listing, class_depth)
    else:
        root, index = loose_index(source, class_depth)
    return {s: functools.partial(dataset, source, root, index, s) for s in index.notes["splits"]}
