"""File formats, a module each. `register` adds one of your own."""

from pixfeed.formats.members import Member
from pixfeed.formats.registry import Splits, names, register
from pixfeed.formats.source import Source

__all__ = ["Member", "Source", "Splits", "names", "register"]
