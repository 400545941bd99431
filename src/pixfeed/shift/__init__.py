"""Dataset shift: the common corruptions, suites of shifted test sets, and their metrics."""

import lazy_loader

# Lazy, since `pixfeed.transforms` takes Corrupt from here and should not load the formats too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
