"""Datasets on the Hugging Face Hub, fetched by its own client into its own cache."""

import collections
import contextlib
import fnmatch
import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from pixfeed.base import checks, urls
from pixfeed.base.errors import (
    ConfigError,
    DataError,
    DownloadError,
    PixfeedError,
    require,
    suggest,
)
from pixfeed.base.lazy import cached_property
from pixfeed.base.progress import progress
from pixfeed.base.threads import ordered_map
from pixfeed.dataset.build import concat
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats import registry
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import parquet
from pixfeed.formats.registry import Splits

if TYPE_CHECKING:
    from pixfeed.transfer.servers import Object

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/]+))?/?")
_COUNTED = re.compile(r"data/(\w+)-\d{5}-of-\d{5}.*")  # as `push_to_hub` names them
_SHARDS = (".parquet", ".arrow", ".tar", ".tfrecord")
_CONVERTED = "refs/convert/parquet"  # the Hub's own copy, as CONFIG/SPLIT/0000.parquet
_TRANSFERS = 8


def is_repository(source: Any) -> bool:
    """An address with a path inside the repository is an ordinary URL, for fsspec."""
    return isinstance(source, str) and _ADDRESS.fullmatch(source) is not None


class _Repository:
    def __init__(
        self, address: str, revision: str | None, token: Any, endpoint: str | None
    ) -> None:
        self.hub = require("huggingface_hub", "hf://", "'pixfeed[hub]'")
        self.address, (self.name, named) = address, _ADDRESS.findall(address)[0]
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
    def files(self) -> dict[str, "Object | None"]:
        """Each file's size and version. Offline, only the names of those in the cache."""
        from pixfeed.transfer.servers import Object

        found: dict[str, Object | None]
        with self._explaining():
            if not self.is_offline:
                tree = self.api.list_repo_tree(
                    self.name, recursive=True, repo_type="dataset", revision=self.revision
                )
                found = {it.path: Object(it.size, it.blob_id) for it in tree if hasattr(it, "size")}
            else:
                root = Path(self._cached_snapshot())
                paths = (path for path in root.rglob("*") if path.is_file())
                found = dict.fromkeys(path.relative_to(root).as_posix() for path in paths)
        return {k: found[k] for k in sorted(filter(naming.is_visible, found), key=naming.natural)}

    def _cached_snapshot(self) -> str:
        found = self.hub.scan_cache_dir(self.hub.constants.HF_HUB_CACHE).repos
        for repository in (
            it for it in found if (it.repo_type, it.repo_id) == ("dataset", self.name)
        ):
            for revision in repository.revisions:
                if (self.revision or "main") in (revision.commit_hash, *revision.refs):
                    return str(revision.snapshot_path)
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
        """The folder that stands for the repository, and these files in it."""
        paths = [self._file(names[0])]
        root = paths[0].parents[names[0].count("/")]
        self.commit = root.name
        with progress("Downloading", len(names) - 1) as advance:
            for path in ordered_map(self._file, names[1:], _TRANSFERS):
                paths.append(path)
                advance(1)
        return root, paths

    def web_folder(self, name: str) -> tuple[str, dict[str, Any]]:
        """Where the files of one commit lie, found by asking about one of them."""
        where = {"repo_type": "dataset", "endpoint": self.api.endpoint}
        with self._explaining():
            url = self.hub.hf_hub_url(self.name, name, revision=self.revision, **where)
            commit = self.hub.get_hf_file_metadata(url, token=self.api.token).commit_hash
            folder = self.hub.hf_hub_url(self.name, "", revision=commit or self.revision, **where)
            return folder, {"headers": self.hub.utils.build_hf_headers(token=self.api.token)}

    def configs(self) -> dict[str, dict[str, Any]]:
        if self.revision == _CONVERTED:
            pairs = {tuple(name.split("/")[:2]) for name in self.files if name.count("/") == 2}
            return {
                config: {"data_files": {s: f"{c}/{s}/*" for c, s in sorted(pairs) if c == config}}
                for config, _ in sorted(pairs)
            }
        if "README.md" not in self.files:
            return {}
        readme = self.fetch(["README.md"])[1][0]
        try:
            listed = (self.hub.metadata_load(readme) or {}).get("configs") or []
            return {str(config["config_name"]): config for config in listed}
        except Exception as error:  # YAML fails in many ways
            raise DataError(
                f"the header of {self.address}/README.md is damaged ({error})"
            ) from error


def _config(repository: _Repository, wanted: str | None) -> dict[str, Any]:
    configs = repository.configs()
    if wanted is None:
        marked = [
            name for name, config in configs.items() if config.get("default") or name == "default"
        ]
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
    """A config's `data_files`, in any of its forms, as the patterns of each split."""
    if isinstance(data_files, list) and all(isinstance(item, dict) for item in data_files):
        data_files = {item["split"]: item["path"] for item in data_files}
    named = data_files if isinstance(data_files, dict) else {naming.DEFAULT_SPLIT: data_files}
    return {split: [some] if isinstance(some, str) else list(some) for split, some in named.items()}


def _matches(name: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatch.fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatch.fnmatchcase(name, pattern)


def _split_files(
    repository: _Repository, config: dict[str, Any]
) -> tuple[str, dict[str, list[str]]]:
    """The config's folder, and each split's files. No split means that a reader must find them."""
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    names = [name for name in repository.files if name.startswith(folder)]
    if config.get("data_files"):
        return folder, {
            split: list(
                dict.fromkeys(
                    n for p in patterns for n in names if _matches(n, folder + p.removeprefix("./"))
                )
            )
            for split, patterns in _patterns(config["data_files"]).items()
        }
    suffix = next((suffix for suffix in _SHARDS if any(n.endswith(suffix) for n in names)), None)
    if suffix is None or any(
        map(naming.looks_like_image, (n for n in names if "/" in n and not n.startswith("assets/")))
    ):
        return folder, {}
    shards = [name for name in names if name.endswith(suffix)]
    counted = collections.defaultdict(list)
    for name in shards:
        if found := _COUNTED.fullmatch(name.removeprefix(folder)):
            counted[found[1]].append(name)
    return folder, counted or naming.paths_by_split(shards)


def _from_shards(
    repository: _Repository,
    files: dict[str, list[str]],
    split: str,
    format: str | None,
    options: dict[str, Any],
) -> Dataset:
    def members(name: str) -> list[Member]:
        if not files[name]:
            raise DataError(f"{repository.address} has no files for its split {name!r}")
        return [Member.of(path) for path in repository.fetch(files[name])[1]]

    shards = members(split)
    source = Source(f"{repository.address} ({split})", tuple(shards), whole=False)
    if repository.is_offline:  # a download may have stopped half way
        naming.check_shards(shards)
    if format in (None, "parquet") and parquet.detect(source):
        own = {name: value for name, value in options.items() if name not in ("columns", "dtype")}
        for name in own:
            checks.choice(
                "an option for Parquet",
                name,
                ("image_key", "label_key", "label_column", "label_separator"),
            )
        chosen = parquet.Options(
            own.get("image_key"),
            own.get("label_column", own.get("label_key")),
            own.get("label_separator"),
        )
        return parquet.dataset(
            shards, split, chosen, lambda: {k: members(k) for k in files if k != split}
        )
    parts = [opener() for opener in registry.read(source, format, options).values()]
    return parts[0] if len(parts) == 1 else concat(parts)


def _opened(address: str, options: dict[str, Any]) -> tuple[_Repository, str, dict[str, list[str]]]:
    """The repository and its `_split_files`. The options that chose them are taken out."""
    given = options.pop("storage_options", None) or {}
    token, revision = options.pop("token", given.get("token")), options.pop("revision", None)
    repository = _Repository(address, revision, token, given.get("endpoint"))
    return repository, *_split_files(repository, _config(repository, options.pop("config", None)))


def on_the_web(
    address: str, options: dict[str, Any]
) -> tuple[str, dict[str, Any], dict[str, dict[str, "Object | None"]]]:
    """For streaming: the current commit's URL, the options that open it, each split's shards."""
    repository, _, files = _opened(address, options)
    listed = [name for some in files.values() for name in some]
    if not listed or not all(name.endswith(_SHARDS) for name in listed):
        raise ConfigError(
            f"{address} has no Parquet, WebDataset or TFRecord shards to stream. The Hub's own "
            f"Parquet copy of it is at {address.partition('@')[0]}@{_CONVERTED}."
        )
    shards = {split: {k: repository.files[k] for k in names} for split, names in files.items()}
    return *repository.web_folder(listed[0]), shards


def read(address: str, format: str | None, options: dict[str, Any]) -> Splits:
    """Shards are fetched only for the split that is opened. Image files are all fetched."""
    options = dict(options)
    repository, folder, files = _opened(address, options)
    listed = [name for some in files.values() for name in some]
    if files and all(name.endswith(_SHARDS) for name in listed):
        return {
            s: functools.partial(_from_shards, repository, files, s, format, options) for s in files
        }
    names = listed or [name for name in repository.files if name.startswith(folder)]
    if not names:
        raise DataError(f"{address} has no files")
    tables = [
        name for name in repository.files if name.startswith(folder) and naming.is_table(name)
    ]
    root, _ = repository.fetch(list(dict.fromkeys([*names, *tables])))
    if not files:
        return registry.read(Source.at(root / folder), format, options)
    tops = {
        split: root / posixpath.commonpath([posixpath.dirname(n) for n in some] or [""])
        for split, some in files.items()
    }
    return {
        s: functools.partial(_from_folder, top, [root / n for n in files[s]], format, options)
        for s, top in tops.items()
    }


def _from_folder(
    top: Path, paths: list[Path], format: str | None, options: dict[str, Any]
) -> Dataset:
    """The rows of a folder that a config's patterns name."""
    if naming.split_in(top.parent.name)[0] and not naming.split_in(top.name)[0]:
        top = top.parent  # the split has only one class
    parts = [opener() for opener in registry.read(Source.at(top), format, options).values()]
    ds = parts[0] if len(parts) == 1 else concat(parts)
    if not all(naming.looks_like_image(path.name) or naming.is_table(path.name) for path in paths):
        return ds
    is_named = np.isin(ds.column("path"), [str(path) for path in paths])
    return ds if is_named.all() else ds[is_named]
