"""`Dataset.cache`: a pack in the cache folder, named by all that decides its rows."""

import contextlib
import shutil

from pixfeed.base import files
from pixfeed.base.errors import ConfigError, DataError, warn
from pixfeed.base.home import home, writable_home
from pixfeed.dataset import arrays
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.nodes import Renaming
from pixfeed.packing.pack import pack
from pixfeed.packing.plans import plan_name
from pixfeed.store.reading import Store


def _stored(ds: Dataset) -> Dataset:
    plan = plan_name(ds, "cache")
    name = f"cache/dataset-{plan}"
    with contextlib.suppress(DataError):
        return Store(home() / name).dataset()
    folder = writable_home() / name
    with files.locked(folder.with_name(f"{folder.name}-maker")):
        with contextlib.suppress(DataError):
            return Store(folder).dataset()
        if plan != plan_name(ds, "cache"):
            warn(f"this dataset cannot be recognised again, so no later run will reuse {folder}")
        shutil.rmtree(folder, ignore_errors=True)  # it is damaged
        pack(ds, folder, codec="raw")
    return Store(folder).dataset()


def cached_rows(ds: Dataset) -> Dataset:
    if ds.node.redraws:
        raise ConfigError(
            "cache() would freeze one epoch's draws of the random transforms before it. Put "
            "them after it, or pass seed= to map()."
        )
    # The result keeps the schema, and with it the record of what was left behind.
    stored = _stored(derived(ds, ds.node, ds.schema.replace(left_behind=()))).node
    paths = (
        {"path": arrays.column_of("path", ds.column("path").tolist())}
        if "path" in ds.node.specs and len(ds)
        else {}
    )
    node = Renaming(stored, {name: name for name in stored.specs} | paths)
    node.salts = ds.node.salts  # so that later transforms draw as they would without the cache
    node.cuts = ds.node.cuts
    return derived(ds, node)
