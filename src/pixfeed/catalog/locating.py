"""Finds the files of a catalogue entry's split: in `data_dir`, in the cache, or by download."""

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
    """Unpacked forms come before the archive that they may have been unpacked from."""
    layouts = [it for it in entry.layouts if split in it.splits]
    own = Layout(entry.format, entry.splits)
    packed = any(name.endswith((".gz", ".tgz", ".lzma", ".tar")) for name in entry.splits[split])
    layouts = [*layouts, own] if packed and not entry.manual else [own, *layouts]
    tfds = (entry.name if entry.tfds is None else entry.tfds).format(split=split)
    return layouts + [Layout("tfds", {split: [f"{tfds}/*/dataset_info.json"]})] * bool(tfds)


def _places(entry: Entry) -> list[str]:
    """Subfolders before the folder itself: MNIST and its kin share their file names."""
    own = [entry.folder, *entry.folders, *(f"{entry.folder}/{sub}" for sub in entry.folders)]
    return [*own, *(f"datasets/{sub}" for sub in own), "", "datasets"]


def _on_disk(
    entry: Entry, split: str, root: Path, layouts: list[Layout], places: list[str] | None = None
) -> Located | None:
    for layout in layouts:
        for place in places or _places(entry):
            base = glob.escape(str(root / place))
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
    remote, layouts = Remote(url, options), _layouts(entry, split)
    if urls.offline():
        return _on_disk(entry, split, whole_copy(url, in_home(remote.relative)), layouts)
    for layout in layouts:
        for place in _places(entry):
            objects: Objects = {}
            for pattern in layout.splits[split]:
                if not (found := remote.matching(f"{place}/{pattern}".lstrip("/"))):
                    break
                objects |= found
            else:
                if layout.format == "tfds":
                    found = remote.walk(os.path.dirname(max(objects, key=naming.natural)))
                    other = [name for name in entry.splits if name != split]
                    objects = {
                        k: v for k, v in found.items() if not any(f"-{s}." in k for s in other)
                    }
                for name in (f"{place}/{name}".lstrip("/") for name in entry.optional):
                    objects |= {name: extra} if (extra := remote.find(name)) else {}
                local = remote.fetch(objects)
                for pattern in layout.splits[split]:
                    remote.forget(f"{place}/{pattern}".lstrip("/"), objects)
                return _on_disk(entry, split, local, [layout], [place])
    if remote.denied is not None:
        raise remote.absent(entry.splits[split][0])
    return None


def _download(entry: Entry, name: str) -> Path:
    file = entry.files.get(name, File())
    mirrors = [base.strip().rstrip("/") for base in os.environ.get("PIXFEED_MIRROR", "").split(",")]
    sources = [f"{base}/{entry.folder}/{name}" for base in mirrors if base] or file.urls
    return download.download(f"datasets/{entry.folder}/{name}", file, sources, entry.manual)


def _downloaded(entry: Entry, split: str) -> Located:
    """The entry's own files or, failing those, another layout's that has checksums."""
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
        by_hand = (
            _layouts(entry, split)
            if entry.manual
            else [it for it in entry.layouts if split in it.splits]
        )
        found = _on_disk(entry, split, home() / "datasets" / entry.folder, by_hand)
        return found or _downloaded(entry, split)
    if urls.is_url(data_dir):
        found = _on_server(entry, split, str(data_dir), options)
    else:
        found = _on_disk(
            entry, split, Path(data_dir).expanduser().absolute(), _layouts(entry, split)
        )
    if found is None:
        remedy = (
            f"{entry.manual}, and put them there"
            if entry.manual
            else "Leave data_dir out to download them"
        )
        raise DataError(
            f"data_dir {urls.redact(data_dir)} lacks the {split!r} split of {entry.name}: looked "
            f"for {', '.join(entry.splits[split])} (or an unpacked form) there and in "
            f"{', '.join([entry.folder, *entry.folders])}. {remedy}."
        )
    return found


def folder_for(entry: Entry, name: str, splits: Sequence[str]) -> Path:
    """The `data_dir` for a catalogue name that is also a local path.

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
    """Download what a split needs, or all splits, into the cache. Gives the files.

    Args:
        name: Its name.
        split: The name of a split.
    """
    entry = get(name)
    if split is not None:
        split = naming.find_split(split, entry.splits) or checks.choice(
            "split", split, entry.splits
        )
    wanted = [
        path for s in ([split] if split else entry.splits) for path in locate(entry, s, None).paths
    ]
    return [Path(path) for path in dict.fromkeys(wanted)]


def verify(name: str, data_dir: files.PathLike | None = None) -> Iterator[tuple[Path, str]]:
    """Each of an entry's files that is present, with "ok", "no checksum is known", or its fault.

    Args:
        name: Its name.
        data_dir: Where the dataset's files already lie; nothing is then downloaded.
    """
    entry = get(name)
    root = Path(data_dir).expanduser() if data_dir else in_home(f"datasets/{entry.folder}")
    for file, known in entry.files.items():
        if path := next(
            (p for place in _places(entry) if (p := root / place / file).is_file()), None
        ):
            checked = "ok" if known.sha256 or known.md5 else "no checksum is known"
            yield path, download.mismatch(path, known) or checked


def holds(name: str, split: str, data_dir: files.PathLike | None) -> bool:
    """Whether a local folder has what a split needs, in any layout.

    Args:
        name: Its name.
        split: The name of a split.
        data_dir: Where the dataset's files already lie; nothing is then downloaded.
    """
    entry = get(name)
    layouts = _layouts(entry, checks.choice("split", split, entry.splits))
    return data_dir is not None and bool(
        _on_disk(entry, split, Path(data_dir).expanduser(), layouts)
    )
