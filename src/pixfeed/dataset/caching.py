"""Implements `Dataset.cache`: raw pixels stored under a hash of all that determines them."""

import contextlib
import shutil
from pathlib import Path

from pixfeed.base import files, presence
from pixfeed.base.errors import ConfigError, DataError, warn
from pixfeed.base.home import home, writable_home
from pixfeed.base.progress import progress
from pixfeed.base.threads import cpu_count
from pixfeed.data.derived_columns import SizeColumn
from pixfeed.dataset import access, annotations, arrays
from pixfeed.dataset.access import View
from pixfeed.dataset.encoding import Encoder
from pixfeed.dataset.nodes import ColumnSource, Node
from pixfeed.dataset.plan_names import plan_name
from pixfeed.store.reading import Store
from pixfeed.store.writing import MANIFEST, ShardWriter


def _write(ds: View, folder: Path) -> None:
    """Write the store, with the manifest last so that an interrupted write cannot be opened."""
    shutil.rmtree(folder, ignore_errors=True)
    encoder = Encoder.choose(ds, "raw", None, 100, records=False)
    with files.writing(folder), progress("Caching", len(ds)) as advance:
        folder.mkdir(parents=True)
        with ShardWriter(folder) as writer:
            for rows, chunk in encoder.chunks(range(len(ds)), cpu_count()):
                writer.append(chunk)
                advance(len(rows))
            files.write_json(folder / MANIFEST, encoder.manifest([writer.finish()]))


def _opened(ds: View, folder: Path) -> Node:
    store = Store(folder)
    image = ds.schema.image_key
    columns = store.columns()
    if image in columns and columns[image].spec.is_image:
        columns.setdefault("size", SizeColumn(columns[image]))
    if "path" in ds.node.specs and len(ds):
        paths = access.read_all(ds.node, ["path"])["path"]
        columns["path"] = arrays.column_of("path", paths.tolist())
    table = ColumnSource(columns)
    # Later transforms must get the same random parameters as without the cache.
    table.next_salt, table.cuts = ds.node.next_salt, ds.node.cuts
    return annotations.with_roles(table, ds.schema.replace(roles={}), store.roles())[0]


def cached_node(ds: View) -> Node:
    """Return a node that reads the dataset's columns from the cache, writing them if needed."""
    if ds.node.redraws:
        raise ConfigError(
            "cache() would freeze one epoch's random parameters for the transforms before it. Put "
            "them after it, or pass seed= to map()."
        )
    access.check_files(ds.node)
    plan = plan_name(ds, "cache")
    presence.use(name := f"cache/dataset-{plan}")
    with contextlib.suppress(DataError):
        return _opened(ds, home() / name)
    folder = writable_home() / name
    with files.locked(folder):
        with contextlib.suppress(DataError):
            return _opened(ds, folder)
        if plan != plan_name(ds, "cache"):
            warn(f"this dataset cannot be recognised again, so no later run will reuse {folder}")
        _write(ds, folder)
    return _opened(ds, folder)
