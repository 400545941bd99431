"""Catalogue entries, and the registry that holds them."""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib import resources
from typing import Any

from pixfeed.base.errors import ConfigError, UnknownKeyError, suggest
from pixfeed.ops.corruption_names import GROUPS, LEVELS
from pixfeed.remote.download import File

SplitFiles = Mapping[str, Sequence[str]]
_FILES = ("entries", "objects", "transfer")


@dataclass(frozen=True)
class Layout:
    """One way in which a dataset is stored on disk: a format, and each split's paths or globs."""

    format: str | None
    splits: SplitFiles


@dataclass(frozen=True)
class Entry:
    """A dataset that `load` knows by name.

    Args:
        splits: For each split, the names of the `files` to download. They are read with `format`
            and `options`.
        manual: Instructions for getting a dataset that cannot be downloaded.
        optional: Files that are read if they are present.
        folders: Subfolders of `data_dir` to search too.
        layouts: Other forms of the dataset to look for in `data_dir`, such as an unpacked one.
        tfds: The TFDS folder to look for in `data_dir`; by default the entry's name.
        own_classes: Score the dataset only on those of `classes` that it has, which
            `info.category_ids` then lists.
    """

    name: str
    splits: SplitFiles
    files: Mapping[str, File] = field(default_factory=dict)
    _: KW_ONLY
    format: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    classes: str | Sequence[str] | None = None
    aliases: Sequence[str] = ()
    description: str = ""
    version: str = ""
    homepage: str = ""
    license: str = ""
    citation: str = ""
    manual: str = ""
    optional: Sequence[str] = ()
    folders: Sequence[str] = ()
    layouts: Sequence[Layout] = ()
    tfds: str | None = None
    own_classes: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise ConfigError(f"name must be a word, or two joined by '/', not {self.name!r}")
        if not self.splits or any(isinstance(files, str) for files in self.splits.values()):
            raise ConfigError("splits must map each split's name to a list of file names")
        for name in (*self.files, *(name for files in self.splits.values() for name in files)):
            if "/" in name or name.startswith("."):
                raise ConfigError(f"files must have plain names, not {name!r}")

    @property
    def folder(self) -> str:
        """The name of the entry's folder, in the cache and on a mirror."""
        return self.name.partition("/")[0]

    @property
    def about(self) -> dict[str, str]:
        """The descriptive fields that go into `Dataset.info`."""
        fields = ("name", "description", "version", "homepage", "license", "citation")
        return {name: getattr(self, name) for name in fields}


def _expanded(splits: SplitFiles) -> SplitFiles:
    """Expand the split "{type}_{level}" into one split for each corruption and severity."""
    if "{type}_{level}" not in splits:
        return splits
    return {
        f"{name}_{level}": [
            p.format(type=name, level=level, group=group) for p in splits["{type}_{level}"]
        ]
        for group, names in GROUPS.items()
        for name in names
        for level in LEVELS
    }


def _read(file_name: str) -> dict[str, Entry]:
    text = resources.files(__package__).joinpath(f"{file_name}.toml").read_text("utf-8")
    everything = tomllib.loads(text)
    table = {}
    for name, own in everything.items():
        about = dict(everything.get(own.get("like"), {}) | own)  # a variant sets only what differs
        about.pop("like", None)
        about["aliases"] = own.get("aliases", ())
        files = {file: File(**known) for file, known in about.pop("files", {}).items()}
        layouts = [Layout(it["format"], _expanded(it["splits"])) for it in about.pop("layouts", ())]
        table[name] = Entry(name, _expanded(about.pop("splits")), files, layouts=layouts, **about)
    return table


@functools.cache
def _built_in() -> dict[str, Entry]:
    return {name: entry for file in _FILES for name, entry in _read(file).items()}


@functools.cache
def _table() -> dict[str, Entry]:
    return dict(_built_in())


def _is_built_in(entry: Entry) -> bool:
    return _built_in().get(entry.name) is entry


def entries() -> list[Entry]:
    """Return every catalogue entry, with the built-in ones first."""
    return list(_table().values())


def find(name: str) -> Entry | None:
    """Look up an entry by name or alias, ignoring case, "-", "_" and TFDS's ":version" suffix."""

    def plain(text: str) -> str:
        return re.sub(r"[-_]|:[\d.*]+$", "", text.lower())

    found = [e for e in entries() if plain(name) in map(plain, (e.name, *e.aliases))]
    return min(found, key=_is_built_in, default=None)


def find_splits(name: str) -> tuple[Entry | None, dict[str, str]]:
    """Return the entry that `load` means by a name, and the entry's own name for each split.

    As in TFDS, "cifar10_c/fog_3" is a dataset whose one split is "test".
    """
    if (entry := find(name)) is not None:
        return entry, {split: split for split in entry.splits}
    parent, _, config = name.removesuffix(":*").partition("/")
    entry = find(parent)
    if entry is not None and config in entry.splits and config[-1].isdigit():
        return entry, {"test": config}
    return None, {}


def suggest_name(name: str) -> str:
    return suggest(name, [known for e in entries() for known in (e.name, *e.aliases)])


def get(name: str) -> Entry:
    """Return the entry with this name or alias, or raise KeyError.

    >>> list(pf.catalog.get("mnist").splits)
    ['train', 'test']
    """
    if (entry := find(str(name))) is None:
        raise UnknownKeyError(
            f"the catalogue has no {name!r}.{suggest_name(name)} See `pixfeed list`."
        )
    return entry


def register(entry: Entry, *, replace: bool = False) -> None:
    """Make `load(entry.name)` work in this process, overriding any built-in entry of that name.

    Args:
        replace: Allow replacing an entry that was registered earlier.

    >>> pf.catalog.register(pf.catalog.Entry("birds", {"train": ["birds.zip"]}))
    """
    if not isinstance(entry, Entry):
        raise ConfigError(f"entry must be a pixfeed.catalog.Entry, not {entry!r}")
    for name in (entry.name, *entry.aliases):
        taken = find(name)
        if taken and not _is_built_in(taken) and not (replace and taken.name == entry.name):
            raise ConfigError(f"name {name!r} is taken by {taken.name!r}; pass replace=True")
    _table()[entry.name] = entry
