"""Datasets on the Hugging Face Hub, fetched by its own client into its own cache."""

import collections
import contextlib
import dataclasses
import functools
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from pixfeed.base import files, presence, urls
from pixfeed.base.errors import (
    ConfigError,
    DataError,
    DownloadError,
    PixfeedError,
    require,
    suggest,
)
from pixfeed.base.hashing import digest
from pixfeed.base.home import writable_home
from pixfeed.base.lazy import cached_property
from pixfeed.base.progress import progress
from pixfeed.base.threads import ordered_map
from pixfeed.data.derived_columns import Recoded
from pixfeed.formats import registry
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import parquet
from pixfeed.formats.rows import (
    ClassNames,
    Contents,
    Rows,
    Split,
    Splits,
    class_names_of,
    joined_names,
    parts_of,
    together,
)
from pixfeed.formats.tables.labels import usual_label
from pixfeed.remote.download import Object
from pixfeed.remote.mirror import folder_above, glob_matches

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/]+))?/?")
_COUNTED = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}.*")  # as `push_to_hub` names them
_SHARDS = (".parquet", ".arrow", ".tar", ".tfrecord")
_CONVERTED = "refs/convert/parquet"  # the Hub's own copy, as CONFIG/SPLIT/0000.parquet
_TRANSFERS = 8
_MOST_STRAYS = 10  # this many images beside shards are taken to be previews


def is_repository(source: Any) -> bool:
    """Return whether `source` names a whole Hub repository. Paths inside one go to fsspec."""
    return isinstance(source, str) and _ADDRESS.fullmatch(source) is not None


class _Repository:
    def __init__(
        self, address: str, revision: str | None, token: Any, endpoint: str | None
    ) -> None:
        self.hub = require("huggingface_hub", "hf://", "'pixfeed[hub]'")
        self.address = address
        self.name, named = _ADDRESS.findall(address)[0]
        self.revision = unquote(named) or revision
        urls.keep_secret({"token": token})
        token = token.strip() if isinstance(token, str) else token
        self.api = self.hub.HfApi(endpoint=endpoint, token=token)
        self.is_offline = urls.offline() or self.hub.constants.HF_HUB_OFFLINE
        self.commit: str | None = None  # known after the first file, and kept for all the others

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except PixfeedError:
            raise
        except Exception as error:  # the client and its HTTP library have many of their own
            reason = " ".join(urls.redact(error).split())[:400]
            hint = "If it is private or gated, set HF_TOKEN or pass token=."
            raise DownloadError(f"cannot fetch {self.address}: {reason} {hint}") from error

    @cached_property
    def files(self) -> dict[str, Object | None]:
        """Each file's size and version. Offline, only the names of those in the cache."""
        found: dict[str, Object | None]
        with self._explaining():
            if self.is_offline:
                root = self._cached_snapshot()
                paths = (path for path in root.rglob("*") if path.is_file())
                found = dict.fromkeys(path.relative_to(root).as_posix() for path in paths)
            else:
                tree = self.api.list_repo_tree(
                    self.name, recursive=True, repo_type="dataset", revision=self.revision
                )
                found = {it.path: Object(it.size, it.blob_id) for it in tree if hasattr(it, "size")}
        return {k: found[k] for k in sorted(filter(naming.is_visible, found), key=naming.natural)}

    def _cached_snapshot(self) -> Path:
        for repository in self.hub.scan_cache_dir(self.hub.constants.HF_HUB_CACHE).repos:
            if (repository.repo_type, repository.repo_id) != ("dataset", self.name):
                continue
            for revision in repository.revisions:
                if (self.revision or "main") in (revision.commit_hash, *revision.refs):
                    return Path(revision.snapshot_path)
        raise DownloadError(f"{self.address} is not cached, and downloads are turned off")

    def _file(self, name: str) -> Path:
        with self._explaining():
            path = self.api.hf_hub_download(
                self.name,
                name,
                repo_type="dataset",
                revision=self.commit or self.revision,
                local_files_only=self.is_offline,
            )
        return Path(path)

    def fetch(self, names: Sequence[str]) -> tuple[Path, list[Path]]:
        """Download these files, and return the snapshot's folder and their paths in it."""
        paths = [self._file(names[0])]
        root = paths[0].parents[names[0].count("/")]
        self.commit = root.name
        with progress("Downloading", len(names) - 1) as advance:
            for path in ordered_map(self._file, names[1:], _TRANSFERS):
                paths.append(path)
                advance(1)
        return root, paths

    def file_named(self, cell: str) -> str:
        """Fetch the file that a table's cell names, which must be in this repository."""
        name = re.sub(rf"^hf://datasets/{re.escape(self.name)}(@(refs/\w+/\w+|[^/]+))?/", "", cell)
        if name not in self.files:
            raise DataError(
                f"{self.address} names the image {cell!r:.200}, which is not among its files"
            )
        return str(self.fetch([name])[1][0])

    def view(self, names: Sequence[str]) -> Path:
        """Make a folder of links to only these files, as the client's may hold others too."""
        paths = self.fetch(names)[1]
        entry = f"remote/hub-{digest(paths)}"
        presence.use(entry)
        folder = writable_home() / entry / self.name
        with files.locked(writable_home() / entry), files.writing(folder):
            for name, path in zip(names, paths, strict=True):
                if not (link := folder / name).exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.unlink(missing_ok=True)
                    try:
                        link.symlink_to(path)
                    except OSError:  # Windows allows links only in its developer mode
                        os.replace(shutil.copyfile(path, link.with_name(f".{link.name}")), link)
            note = {"mirror": str(writable_home() / entry / "files"), "url": self.address}
            files.write_json(writable_home() / f"{entry}.json", note)
        return Path(folder)

    def web_folder(self, name: str) -> tuple[str, dict[str, Any]]:
        """Return the base URL of the commit that has this file, and the request options."""
        where = {"repo_type": "dataset", "endpoint": self.api.endpoint}
        with self._explaining():
            url = self.hub.hf_hub_url(self.name, name, revision=self.revision, **where)
            commit = self.hub.get_hf_file_metadata(url, token=self.api.token).commit_hash
            folder = self.hub.hf_hub_url(self.name, "", revision=commit or self.revision, **where)
            return folder, {"headers": self.hub.utils.build_hf_headers(token=self.api.token)}

    def configs(self) -> dict[str, dict[str, Any]]:
        if self.revision == _CONVERTED:
            pairs = {tuple(name.split("/")[:2]) for name in self.files if name.count("/") == 2}
            configs: dict[str, dict[str, Any]] = {}
            for name, split in sorted(pairs):
                config = configs.setdefault(name, {"config_name": name, "data_files": {}})
                config["data_files"][split] = f"{name}/{split}/*"
            return configs
        with self._blaming_card():
            return {str(it["config_name"]): it for it in self._card.get("configs") or []}

    @contextlib.contextmanager
    def _blaming_card(self) -> Iterator[None]:
        try:
            yield
        except PixfeedError:
            raise
        except Exception as error:  # YAML fails in many ways
            raise DataError(
                f"the header of {self.address}/README.md is damaged ({error})"
            ) from error

    @cached_property
    def _card(self) -> dict[str, Any]:
        if "README.md" not in self.files or self.revision == _CONVERTED:
            return {}
        _, (path,) = self.fetch(["README.md"])
        return self.hub.metadata_load(path) or {}

    def declared_classes(self, config: str) -> dict[str, list[str]]:
        """Return the class names that the dataset card declares for each column of a config."""
        with self._blaming_card():
            infos = self._card.get("dataset_info") or []
            infos = [infos] if isinstance(infos, dict) else infos
            own = [it for it in infos if str(it.get("config_name", config)) == config]
            if not own:
                return {}
            found = {}
            for feature in own[0].get("features") or []:
                if isinstance(dtype := feature.get("dtype"), dict) and "class_label" in dtype:
                    names = dtype["class_label"].get("names") or []
                    if not isinstance(names, list):
                        names = [names[k] for k in sorted(names, key=int)]
                    found[feature["name"]] = [str(name) for name in names]
            return found


def _config(repository: _Repository, wanted: str | None) -> dict[str, Any]:
    configs = repository.configs()
    if wanted is None:
        marked = [name for name, it in configs.items() if it.get("default") or name == "default"]
        if len(configs) > 1 and not marked:
            raise ConfigError(
                f"{repository.address} has several configs; choose with config=: {list(configs)}"
            )
        return configs[(marked or list(configs))[0]] if configs else {}
    if wanted not in (configs or ["default"]):
        raise ConfigError(
            f"{repository.address} has no config {wanted!r}, only {list(configs)}."
            f"{suggest(wanted, configs)}"
        )
    return configs.get(wanted, {})


def _patterns(data_files: Any) -> dict[str, list[str]]:
    """Convert a config's `data_files`, in any of its forms, to the patterns of each split."""
    if isinstance(data_files, list) and all(isinstance(item, dict) for item in data_files):
        data_files = {item["split"]: item["path"] for item in data_files}
    named = data_files if isinstance(data_files, dict) else {naming.DEFAULT_SPLIT: data_files}
    return {split: [some] if isinstance(some, str) else list(some) for split, some in named.items()}


class _Files(NamedTuple):
    """The files of a split, and the folder that its patterns start from."""

    names: list[str]
    top: str
    shares_table: bool = False  # whether its table also lists other splits, by their folders


def _without_companions(names: list[str]) -> list[str]:
    """Drop the checksums, indexes and previews that a pattern matched beside the shards."""
    kinds = collections.Counter(name[name.rindex(".") :] for name in names if _is_shard(name))
    if not kinds or sum(map(naming.looks_like_image, names)) > max(kinds.total(), _MOST_STRAYS):
        return names
    return [name for name in names if name.endswith(kinds.most_common(1)[0][0])]


def _is_metadata(name: str) -> bool:
    return re.fullmatch(r"metadata\.(csv|jsonl|parquet)", posixpath.basename(name)) is not None


def _is_shard(name: str) -> bool:
    return name.endswith(_SHARDS) and not _is_metadata(name)


def _matched(names: Sequence[str], patterns: Sequence[str]) -> _Files:
    matches = (name for pattern in patterns for name in names if glob_matches(name, pattern))
    found = list(dict.fromkeys(matches))
    parts = posixpath.commonpath([*map(folder_above, patterns)]).split("/")
    # In train/cat/*, "cat" is a class though it is the only one.
    depth = max(
        (k + 1 for k, part in enumerate(parts) if naming.is_split(part)), default=len(parts)
    )
    top = "/".join(parts[:depth])
    # A table of metadata counts though no pattern names it, unless it is about other images too.
    others = set(filter(naming.looks_like_image, names)) - set(found)
    has_own = any(_is_metadata(name) and name.startswith(top) for name in names)
    has_images = any(map(naming.looks_like_image, found))
    for table in filter(_is_metadata, names if has_images else ()):
        folder = table.removesuffix(posixpath.basename(table))
        if table.startswith(top) and not any(other.startswith(folder) for other in others):
            found.append(table)
        elif not has_own and top.startswith(folder) and naming.is_split(top.removeprefix(folder)):
            return _Files([*found, table], folder.rstrip("/"), shares_table=True)
    return _Files(_without_companions(list(dict.fromkeys(found))), top)


def _split_files(repository: _Repository, config: dict[str, Any]) -> tuple[str, dict[str, _Files]]:
    """Return the config's folder and each split's files, or no splits if they are unknown."""
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    names = [name for name in repository.files if name.startswith(folder)]
    if config.get("data_files"):
        return folder, {
            split: _matched(names, [folder + pattern.removeprefix("./") for pattern in patterns])
            for split, patterns in _patterns(config["data_files"]).items()
        }
    counted = collections.defaultdict(list)
    for name in filter(_is_shard, names):
        if found := _COUNTED.fullmatch(name.removeprefix(folder)):
            counted[found[1]].append(name)
    names = _without_companions(names)
    if not counted and not all(map(_is_shard, names)):
        return folder, {}
    splits = counted or naming.paths_by_split(names)
    return folder, {split: _Files(some, folder) for split, some in splits.items()}


def _with_classes(rows: Rows, declared: Mapping[str, list[str]], label_column: Any) -> Rows:
    """Apply the card's class names, where the files have only numbers or some of the names."""
    label = label_column if isinstance(label_column, str) else usual_label(declared)
    classes = {
        name: names for name, names in declared.items() if name in rows.columns and name != "label"
    }
    rows = rows.replace(classes=classes | {k: it for k, it in rows.classes.items() if it})
    names = declared.get(label or "")
    own = rows.names.get("label")
    if names is None or "label" not in rows.columns or rows.classes.get("label"):
        return rows
    if own is None:
        return rows.replace(classes={**rows.classes, "label": names})
    if not set(own.names) <= set(names):
        return rows
    column = Recoded(rows.columns["label"], [*map(names.index, own.names)])
    declared_names = ClassNames(names, "declared", as_vector=own.as_vector)
    return rows.replace(
        columns=rows.columns | {"label": column}, names={**rows.names, "label": declared_names}
    )


class _Config:
    """One config of a repository. The options that chose it are taken out of `options`."""

    def __init__(self, address: str, options: dict[str, Any]) -> None:
        given = options.pop("storage_options", None) or {}
        token = options.pop("token", given.get("token"))
        revision = options.pop("revision", None)
        self.repository = _Repository(address, revision, token, given.get("endpoint"))
        config = _config(self.repository, options.pop("config", None))
        self.folder, self.splits = _split_files(self.repository, config)
        self.classes = self.repository.declared_classes(str(config.get("config_name", "default")))
        self.options = options

    def _source(self, split: str, encoding: str | None) -> Source:
        repository = self.repository
        names, top, _ = self.splits[split]
        if not names:
            raise DataError(f"{repository.address} has no files for its split {split!r}")
        root = repository.view(names)
        source = Source.at([root / name for name in names], encoding)
        if all(map(naming.is_table, names)) and not parquet.detect(source):  # they only name images
            root = repository.view([*names, *filter(naming.looks_like_image, repository.files)])
            source = Source.at([root / name for name in names], encoding)
        elif not all(name.endswith(_SHARDS) for name in names):
            return Source.at(root / top, encoding)
        if repository.is_offline:  # a download may have stopped half way
            naming.check_shards(source.files)
        return dataclasses.replace(source, fetch=repository.file_named)

    def declared(self, read: Callable[[], Contents]) -> Contents:
        contents = read()
        label = self.options.get("label_column", self.options.get("label_key"))
        parts = parts_of(contents) if self.classes else []
        return [_with_classes(rows, self.classes, label) for rows in parts] or contents

    def split(self, name: str, format: str | None, encoding: str | None) -> Split:
        @functools.cache
        def found() -> Splits:
            return registry.read(self._source(name, encoding), format, self.options)

        def class_names() -> Mapping[str, ClassNames]:
            if usual_label(self.classes):  # the card has them all, so nothing need be fetched
                return {}
            return joined_names([Rows({}, names=class_names_of(read)) for read in found().values()])

        def read() -> Contents:
            if self.splits[name].shares_table:
                folder = self.splits[name].names[0].removeprefix(self.splits[name].top).strip("/")
                if own := naming.find_split(folder.split("/")[0].lower(), found()):
                    return found()[own]()
            return together([read() for read in found().values()])

        return Split(functools.partial(self.declared, read), class_names)


def on_the_web(
    address: str, options: dict[str, Any]
) -> tuple[str, dict[str, Any], dict[str, dict[str, Object | None]], list[str] | None]:
    """Return what streaming needs: the commit's URL and options, the shards and the classes."""
    config = _Config(address, options)
    repository = config.repository
    listed = [name for some in config.splits.values() for name in some.names]
    if not listed or not all(name.endswith(_SHARDS) for name in listed):
        raise ConfigError(
            f"{address} has no Parquet, WebDataset or TFRecord shards to stream. The Hub's own "
            f"Parquet copy of it is at {address.partition('@')[0]}@{_CONVERTED}."
        )
    shards = {
        split: {k: repository.files[k] for k in some.names} for split, some in config.splits.items()
    }
    label = options.get("label_column", options.get("label_key", usual_label(config.classes)))
    classes = config.classes.get(label) if isinstance(label, str) else None
    return *repository.web_folder(listed[0]), shards, classes


def read(address: str, format: str | None, options: dict[str, Any], encoding: str | None) -> Splits:
    """Find the splits. Where the card or the shards' names give them, none is fetched yet."""
    config = _Config(address, dict(options))
    if config.splits:
        return {name: config.split(name, format, encoding) for name in config.splits}
    if not (names := [name for name in config.repository.files if name.startswith(config.folder)]):
        raise DataError(f"{address} has no files")
    source = Source.at(config.repository.view(names) / config.folder, encoding)
    return {
        name: Split(functools.partial(config.declared, it), functools.partial(class_names_of, it))
        for name, it in registry.read(source, format, config.options).items()
    }
