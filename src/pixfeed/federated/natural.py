"""Loading of datasets that come with their own clients."""

import os
from typing import Any

from pixfeed.base import urls
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.catalog import entry as catalog
from pixfeed.catalog.locating import folder_for, locate
from pixfeed.data.columns import MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns
from pixfeed.federated import sqlite
from pixfeed.federated.clients import Clients, grouped
from pixfeed.formats.classes import class_list
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.loading import pick_split
from pixfeed.remote.mirror import fetch_url


def _from_file(member: Member, split: str | None, any_name: bool = False) -> Clients:
    entry = sqlite.converted(member)
    known = list(entry.notes["splits"])
    if any_name and len(known) == 1:
        split = None
    about = entry.notes["splits"][pick_split(split, known, member.path)]
    rows = about["start"], about["start"] + sum(about["sizes"].values())
    # Images come first, then the label, then the other columns.
    names = sorted(
        entry.columns, key=lambda name: (len(entry.columns[name].spec.shape) < 2, name != "label")
    )
    columns = {name: entry.columns[name].between(*rows) for name in names}
    ds = from_columns(
        columns, paths=RunColumn([member.path], [rows[1] - rows[0]]), watched=entry.watched
    )
    for column in ds.node.own_columns():
        if isinstance(column, MappedColumn):
            column.prefers_copy = True
    return grouped(ds, list(about["sizes"]), list(about["sizes"].values()), range(len(ds)))


def splits(source: str) -> list[str]:
    """List the splits of a catalogue entry or of one database."""
    if entry := catalog.find(source):
        return list(entry.splits)
    (file,) = Source.at(fetch_url(source, None, None) if urls.is_url(source) else source).files
    return sorted(sqlite.converted(file).notes["splits"], key=lambda split: "train" not in split)


def load(
    source: PathLike,
    split: str | None = None,
    *,
    data_dir: PathLike | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Clients:
    """Load the clients of "fed_cifar100", "fed_emnist", or an SQLite file, folder or URL.

    TensorFlow Federated's files (also .lzma) and FedJAX's are converted once, into the cache.

    Args:
        data_dir: The folder that holds a catalogue dataset's files; nothing is then downloaded.
        storage_options: Passed to fsspec, for a URL.
    """
    if isinstance(source, str) and (entry := catalog.find(source)):
        if entry.format != "federated":
            raise ConfigError(
                f"{entry.name} has no clients of its own; load it and use partition()"
            )
        if f"all_{split}" in entry.splits:
            split = f"all_{split}"
        split = pick_split(split, list(entry.splits), entry.name)
        if data_dir is None and os.path.exists(source):
            data_dir = folder_for(entry, source, [split])
        path = locate(entry, split, data_dir, storage_options).paths[0]
        clients = _from_file(Member.of(path), split, any_name=True)
        ds = clients._dataset.with_info(**entry.about)
        if entry.classes is not None:
            classes = class_list(entry.classes)
            ds = ds.with_classes(classes[:10] if split.startswith("digits") else classes)
        return clients._but(dataset=ds)
    if data_dir is not None or not (urls.is_url(source) or os.path.exists(source)):
        raise ConfigError(
            f"{urls.redact(source)} is not a file, "
            f"or a catalogue name for data_dir.{catalog.suggest_name(str(source))}"
        )
    found = Source.at(
        fetch_url(str(source), None, storage_options) if urls.is_url(source) else source
    )
    files = found.having(sqlite.is_sqlite) if found.folder else list(found.files)
    if not files:
        raise DataError(f"{found.name} holds no SQLite database")
    if len(files) == 1:
        return _from_file(files[0], split, any_name=naming.split_in(files[0].name)[0] is None)
    groups = naming.by_split(files)
    files = groups[pick_split(split, list(groups), found.name)]
    if len(files) > 1:
        raise ConfigError(
            f"{found.name} holds several databases; choose one of {[f.name for f in files]}"
        )
    return _from_file(files[0], split)
