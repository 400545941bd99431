"""Fast, repeatable image datasets for any framework."""

from pixfeed.base import lazy
from pixfeed.base.version import __version__ as __version__

# The public names are listed in __init__.pyi. Each is imported on first use, so that
# `import pixfeed` and `pixfeed --help` are instant.
__getattr__, __dir__, __all__ = lazy.exports(__name__)
