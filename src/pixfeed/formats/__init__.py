"""The file formats that `load` reads. Use `register` to add your own."""

from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.registry import names, register
from pixfeed.formats.rows import Splits

__all__ = ["Member", "Source", "Splits", "names", "register"]
