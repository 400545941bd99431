"""Dataset shift: the common corruptions, suites of shifted test sets, and their metrics."""

import importlib
from typing import TYPE_CHECKING, Any

from pixfeed.base.corruptions import CORRUPTIONS
from pixfeed.shift.transform import Corrupt, corrupt

# `pixfeed.transforms` imports this package for Corrupt, and must not pay for the formats.
if TYPE_CHECKING:
    from pixfeed.shift.evaluation import evaluate
    from pixfeed.shift.export import write
    from pixfeed.shift.report import Report
    from pixfeed.shift.suites import Suite, suite
else:

    def __getattr__(name: str) -> Any:
        homes = {"evaluate": "evaluation", "write": "export", "Report": "report"}
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{homes.get(name, 'suites')}"), name)


__all__ = ["CORRUPTIONS", "Corrupt", "Report", "Suite", "corrupt", "evaluate", "suite", "write"]
