"""Datasets known by name, and their downloads. `register` adds one of your own."""

from pixfeed.catalog.entry import Entry, Layout, entries, get, register
from pixfeed.catalog.locating import fetch, holds, verify
from pixfeed.remote.download import File

__all__ = ["Entry", "File", "Layout", "entries", "fetch", "get", "holds", "register", "verify"]
