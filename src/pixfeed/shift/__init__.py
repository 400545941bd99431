"""Dataset shift: the common corruptions, suites of shifted test sets, and their metrics."""

from pixfeed.base import lazy

# Lazy, since `pixfeed.transforms` takes Corrupt from here and should not load the formats too.
__getattr__, __dir__, __all__ = lazy.exports(__name__)
