"""Lookup of a catalogue split's files: in `data_dir`, in the cache, or by download."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pixfeed.base import checks, files, urls
from pixfeed.base.errors import ConfigError, DataError, DownloadError
from pixfeed.base.home import home, in_home
from pixfeed.catalog.entry import Entry, Layout, get
from pixfeed.formats.layouts import naming
from pixfeed.remote import download
from pixfeed.remote.download import File
from pixfeed.remote.mirror import Objects, Remote, whole_copy


class Located(NamedTuple):
    format: str | None
    paths: list[str]


def _layouts(entry: Entry, split: str) -> list[Layout]:
    """List the layouts to try, with unpacked forms before the archives that they come from."""
    layouts = [it for it in entry.layouts if split in it.splits]
    own = Layout(entry.format, entry.splits)
    packed = any(name.endswith((".gz", ".tgz", ".lzma", ".tar")) for name in entry.splits[split])
    layouts = [*layouts, own] if packed and not entry.manual else [own, *layouts]
    tfds = (entry.name if entry.tfds is None else entry.tfds).format(split=split)
    if tfds:
        layouts.append(Layout("tfds", {split: [f"{tfds}/*/dataset_info.json"]}))
    return layouts


def _search_folders(entry: Entry) -> list[str]:
    """List the folders to search, subfolders first: MNIST and its variants share file names."""
    own = [entry.folder, *entry.folders, *(f"{entry.folder}/{sub}" for sub in entry.folders)]
    return [*own, *(f"datasets/{sub}" for sub in own), "", "datasets"]


def _on_disk(
    entry: Entry, split: str, root: Path, layouts: list[Layout], folders: list[str] | None = None
) -> Located | None:
    for layout in layouts:
        for subfolder in folders or _search_folders(entry):
            base = glob.escape(str(root / subfolder))
            matches = [
                sorted(glob.glob(f"{base}/{p}"), key=naming.natural) for p in layout.splits[split]
            ]
            if all(matches):
                if layout.format == "tfds":
                    return Located("tfds", [os.path.dirname(matches[0][-1])])
                return Located(layout.format, [path for some in matches for path in some])
    return None


def _on_server(
    entry: Entry, split: str, url: str, options: dict[str, Any] | None
) -> Located | None:
    remote = Remote(url, options)
    layouts = _layouts(entry, split)
    if urls.offline():
        return _on_disk(entry, split, whole_copy(url, in_home(remote.relative)), layouts)
    for layout in layouts:
        for subfolder in _search_folders(entry):
            patterns = [f"{subfolder}/{pattern}".lstrip("/") for pattern in layout.splits[split]]
            objects: Objects = {}
            for pattern in patterns:
                if not (found := remote.matching(pattern)):
                    break
                objects |= found
            else:
                if layout.format == "tfds":
                    found = remote.walk(os.path.dirname(max(objects, key=naming.natural)))
                    other = [name for name in entry.splits if name != split]
                    objects = {
                        k: v for k, v in found.items() if not any(f"-{s}." in k for s in other)
                    }
                for name in (f"{subfolder}/{name}".lstrip("/") for name in entry.optional):
                    if extra := remote.find(name):
                        objects[name] = extra
                local = remote.fetch(objects)
                for pattern in patterns:
                    remote.forget(pattern, objects)
                return _on_disk(entry, split, local, [layout], [subfolder])
    if remote.denied is not None:
        raise remote.absent(entry.splits[split][0])
    return None


def _download(entry: Entry, name: str) -> Path:
    file = entry.files.get(name, File())
    mirrors = [base.strip().rstrip("/") for base in os.environ.get("PIXFEED_MIRROR", "").split(",")]
    sources = [f"{base}/{entry.folder}/{name}" for base in mirrors if base] or file.urls
    return download.download(f"datasets/{entry.folder}/{name}", file, sources, entry.manual)


def _downloaded(entry: Entry, split: str) -> Located:
    """Download the entry's own files or, if that fails, those of a layout with checksums."""
    failures: list[DownloadError] = []
    for layout in (Layout(entry.format, entry.splits), *entry.layouts):
        names = layout.splits.get(split, ())
        if not failures or (names and all(entry.files.get(name, File()).sha256 for name in names)):
            try:
                return Located(layout.format, [str(_download(entry, name)) for name in names])
            except DownloadError as error:
                failures.append(error)
    raise failures[0]


def locate(
    entry: Entry, split: str, data_dir: files.PathLike | None, options: dict[str, Any] | None = None
) -> Located:
    if data_dir is None:
        with_split = [it for it in entry.layouts if split in it.splits]
        layouts = _layouts(entry, split) if entry.manual else with_split
        found = _on_disk(entry, split, home() / "datasets" / entry.folder, layouts)
        return found or _downloaded(entry, split)
    if urls.is_url(data_dir):
        found = _on_server(entry, split, str(data_dir), options)
    else:
        root = Path(data_dir).expanduser().absolute()
        found = _on_disk(entry, split, root, _layouts(entry, split))
    if found is None:
        remedy = "Leave data_dir out to download them"
        if entry.manual:
            remedy = f"{entry.manual}, and put them there"
        raise DataError(
            f"data_dir {urls.redact(data_dir)} lacks the {split!r} split of {entry.name}: looked "
            f"for {', '.join(entry.splits[split])} (or an unpacked form) there and in "
            f"{', '.join([entry.folder, *entry.folders])}. {remedy}."
        )
    return found


def folder_for(entry: Entry, name: str, splits: Sequence[str]) -> Path:
    """Return the `data_dir` for a catalogue name that is also a local path.

    Raises ConfigError unless the path holds the entry's files for one of these splits.
    """
    folder = Path(name).absolute()
    for split in splits:
        if entry.splits[split] and _on_disk(entry, split, folder, _layouts(entry, split)):
            return folder
    lacking = f"its {splits[0]!r} split" if len(splits) == 1 else "its files"
    raise ConfigError(
        f"{name!r} is both a dataset in the catalogue and the path {folder}, which does not hold "
        f'{lacking}. Write "./{name}" for the path. For the catalogue\'s, pass format="catalog" '
        f'to pf.load, or write "{name}:*" anywhere.'
    )


def fetch(name: str, split: str | None = None) -> list[Path]:
    """Download a split's files into the cache, or by default every split's. Return their paths."""
    entry = get(name)
    if split is not None:
        split = naming.find_split(split, entry.splits) or split
        checks.choice("split", split, entry.splits)
    splits = [split] if split else entry.splits
    wanted = [path for one in splits for path in locate(entry, one, None).paths]
    return [Path(path) for path in dict.fromkeys(wanted)]


def verify(name: str, data_dir: files.PathLike | None = None) -> Iterator[tuple[Path, str]]:
    """Check the files of an entry that are present against their checksums.

    Yields each path with "ok", "no checksum is known", or a description of the mismatch.

    Args:
        data_dir: The folder to check; by default the entry's folder in the cache.
    """
    entry = get(name)
    root = Path(data_dir).expanduser() if data_dir else in_home(f"datasets/{entry.folder}")
    for file, known in entry.files.items():
        candidates = (root / subfolder / file for subfolder in _search_folders(entry))
        if path := next(filter(Path.is_file, candidates), None):
            has_checksum = known.sha256 or known.md5 or known.crc32c
            checked = "ok" if has_checksum else "no checksum is known"
            yield path, download.mismatch(path, known) or checked


def holds(name: str, split: str, data_dir: files.PathLike | None) -> bool:
    """Check whether a local folder has the files that a split needs, in any layout."""
    entry = get(name)
    layouts = _layouts(entry, checks.choice("split", split, entry.splits))
    if data_dir is None:
        return False
    return _on_disk(entry, split, Path(data_dir).expanduser(), layouts) is not None
