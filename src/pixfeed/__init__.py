"""Fast, repeatable image datasets for any framework."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from pixfeed.base.version import __version__ as __version__

# Names are imported on first use, so that `import pixfeed` and `pixfeed --help` are instant.
if TYPE_CHECKING:
    from pixfeed import catalog, federated, formats, recipes, shift, transforms
    from pixfeed.base.errors import (
        ConfigError,
        DataError,
        DownloadError,
        PixfeedError,
        PixfeedWarning,
    )
    from pixfeed.dataset.build import concat, from_arrays
    from pixfeed.dataset.dataset import Dataset
    from pixfeed.dataset.foreign import from_indexable
    from pixfeed.dataset.info import Info
    from pixfeed.dataset.sampling import Mix, Weighted, mix, weighted
    from pixfeed.loader.loader import Loader
    from pixfeed.loading import load, splits
    from pixfeed.store.packing import pack

_HOMES = {
    "base.errors": "ConfigError DataError DownloadError PixfeedError PixfeedWarning",
    "dataset.build": "concat from_arrays",
    "dataset.dataset": "Dataset",
    "dataset.foreign": "from_indexable",
    "dataset.info": "Info",
    "dataset.sampling": "Mix Weighted mix weighted",
    "loader.loader": "Loader",
    "loading": "load splits",
    "store.packing": "pack",
}

__all__ = [
    "ConfigError", "DataError", "Dataset", "DownloadError", "Info", "Loader", "Mix",
    "PixfeedError", "PixfeedWarning", "Weighted", "catalog", "concat", "federated", "formats",
    "from_arrays", "from_indexable", "load", "mix", "pack", "recipes", "shift", "splits",
    "transforms", "weighted",
]  # fmt: skip


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'pixfeed' has no attribute {name!r}")
        if os.name != "posix":
            raise ImportError("pixfeed needs a POSIX system; on Windows, use WSL")
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"pixfeed.{home}"), name)
                return globals()[name]
        return importlib.import_module(f"pixfeed.{name}")
