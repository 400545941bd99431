"""All image transforms. The usual import is `from pixfeed import transforms as T`."""

from pixfeed.base import lazy

# The names are listed in transforms.pyi. Each is imported on first use, for a quick start.
__getattr__, __dir__, __all__ = lazy.exports(__name__)
