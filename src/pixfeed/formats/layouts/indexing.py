"""Indexing of a source: its files are listed, joined into rows by a layout, and cached."""

import collections
import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.progress import progress
from pixfeed.base.system import absolute
from pixfeed.codecs import other_kinds
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.archives import is_archive
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, tree_of
from pixfeed.formats.layouts import naming, partners, patterns, proposing, split_finding
from pixfeed.formats.layouts.partners import Folder, FolderContents
from pixfeed.formats.layouts.patterns import Layout, Pairing, Pattern
from pixfeed.formats.left_out import LeftOut, listing_each
from pixfeed.store.cache import CacheEntry
from pixfeed.store.writing import Json, ShardWriter

_MULTI_FILE_COLUMNS = ("instance_masks",)  # the columns that take any number of files for a row
_ANNOTATIONS = (".txt", ".xml", ".json", ".mat")
_FEW_FILES = 10
_NEVER_IMAGES = (".txt", ".caption", ".json", ".xml", ".csv", ".mat", ".npy")
_EXAMPLES = 3


class LayoutOptions(NamedTuple):
    layout: Layout | None = None
    class_depth: int | None = None
    suffix: str = ""  # if given, the images are the files with this suffix
    below: str = ""  # if given, only this folder of the source is read


class FoundFiles(NamedTuple):
    """A source's files, both by folder and as paths relative to its top folder."""

    files: FolderContents
    images: list[str]
    others: list[str]
    empty_folders: list[str]


def place_of(source: Source) -> tuple[Tree, str]:
    """Return a source's tree, and the folder that layout patterns are relative to."""
    has_images = any(naming.looks_like_image(file.name) for file in source.files)
    if source.folder is None and source.files and (has_images or not source.archives):
        folders = [os.path.dirname(file.path) for file in source.files]
        return Tree(source.encoding), absolute(os.path.commonpath(folders))
    return tree_of(source)


def _names(source: Source, tree: Tree, top: str) -> Iterator[tuple[str, Sequence[str], bool]]:
    """Yield each folder's relative path, its file names, and whether it has no subfolders."""
    if source.folder is None and not tree.stamps:
        by_folder = collections.defaultdict(list)
        for file in source.files:
            by_folder[posixpath.dirname(file.path)[len(top) :].strip("/")].append(file.name)
        yield from ((folder, sorted(names), False) for folder, names in by_folder.items())
        return
    with progress("Listing files", None) as advance:
        for folder, (names, inner) in tree.walk(top):
            yield folder[len(top) :].strip("/"), names, not inner
            advance(len(names))


def _listed(source: Source, tree: Tree, top: str, suffix: str) -> FoundFiles:
    """List a source's files. A damaged file named as an image counts, so that it is reported."""
    images: dict[Folder, list[str]] = {}
    others: dict[Folder, list[str]] = {}
    empty = []
    for path, names, is_leaf in sorted(_names(source, tree, top)):
        folder = tuple(filter(None, path.split("/")))
        found = [name for name in names if name.lower().endswith(suffix or naming.IMAGE_SUFFIXES)]
        if len(found) < len(names):
            rest = sorted(set(names) - set(found))
            unnamed = {
                name
                for name in rest
                if not suffix and not name.lower().endswith(_NEVER_IMAGES)
                and tree.is_image(posixpath.join(top, path, name))
            }  # fmt: skip
            found = sorted([*found, *unnamed])
            if rest := [name for name in rest if name not in unnamed]:
                others[folder] = rest
        if found:
            images[folder] = found
        if is_leaf and not names and path:
            empty.append(path)

    def paths(by_folder: dict[Folder, list[str]]) -> list[str]:
        prefixes = {folder: "".join(f"{name}/" for name in folder) for folder in by_folder}
        return [prefix + name for folder, prefix in prefixes.items() for name in by_folder[folder]]

    archive = naming.stem(source.archives[0].name) if tree.stamps else ""
    files = FolderContents(
        images, others, lambda path: tree.member(posixpath.join(top, path)), source.name, archive
    )
    listed = paths(images)
    if source.keeps_order and source.folder is None and not tree.stamps:
        known = set(listed)
        given = (file.path[len(top) :].lstrip("/") for file in source.files)
        listed = [path for path in given if path in known]
    return FoundFiles(files, listed, paths(others), empty)


def _why_no_images(source: Source, listing: FoundFiles) -> DataError:
    for path in listing.others[:50]:
        if naming.is_note(posixpath.basename(path)):
            continue
        try:
            member = listing.files.member(path)
        except DataError:
            continue
        if member.length == 0:
            return DataError(f"{member.path} is empty")
        if is_archive(member) and "/" in path:
            return DataError(
                f"{source.name} holds no images itself; if they are in {member.path}, load that"
            )
        kind = other_kinds.kind_of(member.head)
        if path.endswith((".xlsx", ".ods")):
            kind = "a spreadsheet; save it as CSV"
        if kind is not None:
            return DataError(f"{source.name} holds no images that pixfeed reads: {path} is {kind}")
    return DataError(
        f"{source.name} holds no images in a format that pixfeed knows. If it should, pass format= "
        "to see what is wrong; pf.formats.names() lists them, and raw records also need shape=."
    )


class _Indexer:
    def __init__(self, source: Source, tree: Tree, top: str, options: LayoutOptions) -> None:
        self.source, self.tree, self.top, self.options = source, tree, top, options
        self.listing = _listed(source, tree, top, options.suffix)
        self.assumptions: list[tuple[str, str]] = []
        self.links: list[partners.Link] = []
        if not self.listing.images:
            raise _why_no_images(source, self.listing)

    def paired(self, layout: Layout) -> Pairing:
        return patterns.paired(
            layout, self.listing.images, self.listing.others, self.source.keeps_order
        )

    def _known(self) -> tuple[Layout, Pairing] | None:
        for name, layout in proposing.known_layouts(self.listing.files):
            rows = self.paired(layout)
            are_joined = (
                max(map(len, found), default=0) >= (2 if column in _MULTI_FILE_COLUMNS else 1)
                for column, found in rows.partners.items()
            )
            if len(rows.images) and all(are_joined):
                what = f"the layout is that of {name}"
                self.assumptions.append((what, "Pass layout= for another"))
                return layout, rows
        return None

    def _detected(self) -> tuple[Layout, Pairing]:
        files, depth = self.listing.files, self.options.class_depth
        if depth is None and (known := self._known()):
            return known
        if depth is None and not self.options.suffix:
            self.links = partners.links_among(files)
        layout = proposing.propose(files, self.links, depth)
        rows = self.paired(layout)
        for column in patterns.TEXT_COLUMNS:  # a few are notes, or strays among class folders
            count = sum(map(bool, rows.partners.get(column, ())))
            if count and proposing.are_few(count, len(rows.images) - count):
                plainer = self._without(column, layout)
                if column == "caption" or any("{label" in text for text in plainer["image"]):
                    layout, rows = plainer, self.paired(plainer)
        strays = self._strays(layout, rows)
        if depth is None and strays and not proposing.are_few(len(strays), len(rows.images)):
            is_listed = split_finding.of_lists(rows.images.tolist(), rows.unused, files.member)
            if not is_listed:
                raise proposing.unexplained(files, layout, strays)
        return layout, rows

    def _without(self, column: str, layout: Layout) -> Layout:
        """Return the layout without one column. Without annotations, folders may be classes."""
        others = [link for link in self.links if link.column != column]
        if column in patterns.TEXT_COLUMNS and len(others) < len(self.links):
            with contextlib.suppress(DataError):
                return proposing.propose(self.listing.files, others, None)
        return {name: texts for name, texts in layout.items() if name != column}

    def _strays(self, layout: Layout, rows: Pairing) -> list[str]:
        """Return the images that are in no row, and the annotations that have no image."""
        files, others = self.listing.files, set(self.listing.others)
        strays = {path for path in rows.unused if path not in others}
        texts = [k for k in rows.unused if k in others and not _is_auxiliary(k)]
        for pattern in layout.get("boxes", ()):
            strays.update(texts[k] for k in Pattern(pattern).matches(texts).indices)
        if len(layout) == 1:
            for path in texts:  # folders that hold only annotations
                *folder, name = path.split("/")
                if (
                    name.endswith(_ANNOTATIONS)
                    and tuple(folder) not in files.images
                    and len(files.others[tuple(folder)]) > _FEW_FILES
                ):
                    strays.add(path)
        rivals = proposing.other_masks(files, self.links) if strays else set()
        return sorted(path for path in strays if posixpath.dirname(path) not in rivals)

    def _count_unused(self, unused: Sequence[str]) -> None:
        if unused := [path for path in unused if not _is_auxiliary(path)]:
            suffixes = (posixpath.splitext(path)[1].lower() or "no suffix" for path in unused)
            kinds = collections.Counter(suffixes)
            counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(8))
            what = f"passed over {len(unused):,} files ({counts}), such as {min(unused)}"
            has_tables = any(naming.is_table(path) or path.endswith(".txt") for path in unused)
            advice = "If one lists labels or splits, load that file" if has_tables else ""
            self.assumptions.append((what, advice))

    def _splits(self, rows: Pairing) -> dict[str, split_finding.Listed]:
        lists = [] if "split" in rows.fields else rows.unused
        if listed := split_finding.of_lists(rows.images.tolist(), lists, self.listing.files.member):
            is_unlisted = np.ones(len(rows.images), bool)
            for own in listed.values():
                is_unlisted[own.rows] = False
                rows.unused.remove(own.path)
            rows.unused.extend(rows.images[is_unlisted])
            return listed
        names, numbers = _numbered(rows, "split")
        found = collections.defaultdict[str, list[int]](list)
        for number, name in enumerate(names):
            found[name or naming.DEFAULT_SPLIT] += np.flatnonzero(numbers == number).tolist()
        return {split: split_finding.Listed("", own, []) for split, own in found.items()}

    def _unreadable(self, layout: Layout) -> Pairing:
        """Return the rows that images in unsupported formats, such as HEIC, would make."""
        unread = [path for path in self.listing.others if other_kinds.is_named_as_image(path)]
        stems = {posixpath.splitext(path)[0] for path in self.listing.images} if unread else set()
        unread = [path for path in unread if posixpath.splitext(path)[0] not in stems]
        return patterns.paired({"image": layout["image"]}, unread, [])

    def _complete(self, layout: Layout, rows: Pairing, own: split_finding.Listed) -> list[str]:
        """Return a split's columns, and drop its rows that lack exactly one file for each."""
        columns = []
        total = len(own.rows)
        for column, found in rows.partners.items():
            if not any(found[row] for row in own.rows) and any(found):
                continue  # as in a test set with no labels
            columns.append(column)
            is_yolo = column == "boxes" and all(text.endswith(".txt") for text in layout[column])
            for problem, count in (("no", 0), ("more than one", 2)):
                bad = {row for row in own.rows if min(len(found[row]), 2) == count}
                if problem == "no" and is_yolo and 2 * len(bad) <= total:
                    continue  # YOLO gives an image with no object no file
                if bad and (problem == "no" or column not in _MULTI_FILE_COLUMNS):
                    reason = self._why_dropped(layout, rows, column, problem, sorted(bad), total)
                    own.left_out.append(reason)
                    own.rows[:] = [row for row in own.rows if row not in bad]
        return columns

    def _why_dropped(
        self, layout: Layout, rows: Pairing, column: str, problem: str, bad: list[int], total: int
    ) -> LeftOut:
        examples = []
        for row in bad[:_EXAMPLES]:
            files = " and ".join(rows.partners[column][row][:2])
            examples.append(f"{rows.images[row]} ({files})" if files else rows.images[row])
        summary = (
            f"{len(bad):,} of {total:,} images have {problem} file for {column!r} "
            f"by {' or '.join(layout[column])}, such as {', '.join(examples)}"
        )
        if not self.options.layout:
            others = self._without(column, layout)
            kept = self.paired(others).images.tolist()  # the column's files must not become rows
            if not any(len(Pattern(text).matches(kept).indices) for text in layout[column]):
                summary += f". To go without it, pass {patterns.argument(others)}"
        cases = (f"{rows.images[k]} has {problem} file for {column!r}" for k in bad)
        return listing_each(summary, cases)

    def build(self, writer: ShardWriter) -> Json:
        """Write the files of all splits end to end, and return each column's row range."""
        layout = self.options.layout
        layout, rows = (layout, self.paired(layout)) if layout else self._detected()
        if not len(rows.images):
            reason = f"no image matches {' or '.join(layout['image'])}"
            raise proposing.unclear(self.listing.files, reason, error=ConfigError)
        classes, labels = _numbered(rows, "label")
        spare = [name for name in rows.fields if name not in ("label", "split")]
        unread = self._unreadable(layout)
        placeholders = [f"{folder}/_._" for folder in self.listing.empty_folders]
        empty = patterns.paired({"image": layout["image"]}, placeholders, [])
        has_class_folders = any(Pattern(text).has_class_folders for text in layout["image"])

        top = posixpath.join(self.top, "")

        def append(paths: Sequence[str], numbers: Any, **cells: Any) -> list[int]:
            """Write some files. The columns of text that `cells` does not give are blank."""
            in_tree = [top + path for path in paths]
            chunk = self.tree.located(in_tree) | {"number": np.asarray(numbers, np.int64)}
            blank = np.full(len(paths), "", object)
            chunk |= {f"field_{k}": blank for k in spare}
            if "boxes" in layout:
                chunk["in_tree"] = np.array(in_tree, object)
            if "caption" in layout:
                chunk["text"] = blank
            writer.append(chunk | cells)
            return [writer.rows - len(paths), writer.rows]

        splits: dict[str, Json] = {}
        for split, own in sorted(
            self._splits(rows).items(), key=lambda it: (it[0].lower() != "train", it[0])
        ):
            lost = _in_split(unread, split)
            if len(lost):
                kind = other_kinds.kind_of(self.listing.files.member(unread.images[lost[0]]).head)
                summary = f"{len(lost):,} images cannot be read, first {unread.images[lost[0]]}"
                if kind:
                    summary += f": it is {kind}"
                cases = (f"{unread.images[k]}: pixfeed cannot read this kind of file" for k in lost)
                own.left_out.append(listing_each(summary, cases))
            present = {classes[k] for k in np.unique(labels[own.rows]).tolist()}
            if "label" in unread.fields:
                present.update(unread.fields["label"][lost])
            if has_class_folders and any(present):
                present.update(empty.fields["label"][_in_split(empty, split)])
            columns = self._complete(layout, rows, own)
            indices = np.array(own.rows, np.int64)
            cells = {f"field_{k}": rows.fields[k][indices] for k in spare}
            if "caption" in columns:
                paths = (rows.partners["caption"][row][0] for row in own.rows)
                texts = [text_files.text_of(self.listing.files.member(k)).strip() for k in paths]
                cells["text"] = np.array(texts, object)
            runs = {"image": append(rows.images[indices].tolist(), labels[indices], **cells)}
            for column in columns:
                found = [rows.partners[column][row] for row in own.rows]
                owners = np.repeat(np.arange(len(found)), [len(some) for some in found])
                runs[column] = append([path for some in found for path in some], owners)
            splits[split] = {
                "runs": runs,
                "classes": sorted(present - {""}),
                "left_out": own.left_out,
            }
        if self.options.layout is None:
            self._count_unused(sorted(set(rows.unused) - set(unread.images)))
        return {
            "layout": layout, "classes": classes, "spare": spare, "splits": splits,
            "assumptions": self.assumptions,
        }  # fmt: skip


def _is_auxiliary(path: str) -> bool:
    """Return whether a file is a note or a list of classes, and so belongs to no row."""
    name = posixpath.basename(path)
    return naming.is_note(name) or naming.is_class_list(name) or name.endswith((".cache", ".data"))


def _in_split(rows: Pairing, split: str) -> np.ndarray:
    if "split" not in rows.fields:
        return np.arange(len(rows.images))
    return np.flatnonzero([split in (k, naming.split_in(k)[0]) for k in rows.fields["split"]])


def _numbered(rows: Pairing, field: str) -> tuple[list[str], np.ndarray]:
    """Return a field's sorted distinct values, and the index of each row's among them."""
    texts = rows.fields[field].tolist() if field in rows.fields else [""] * len(rows.images)
    names = sorted(set(texts))
    indices = {name: index for index, name in enumerate(names)}
    return names, np.fromiter(map(indices.__getitem__, texts), np.int64, len(texts))


def indexed(source: Source, options: LayoutOptions) -> tuple[Tree, str, CacheEntry]:
    """Return a source's tree, its top folder, and the cache entry of its rows."""
    tree, top = place_of(source)
    top = options.below or top
    chosen = [] if source.folder else [file.path for file in source.files]
    identity = top, chosen, source.keeps_order, options
    entry = tree.cached(
        "layout", identity, lambda writer: _Indexer(source, tree, top, options).build(writer)
    )
    return tree, top, entry
