"""Lazy imports of public names, and cached properties."""

import contextlib
import functools
import gc
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

_EXPORT = re.compile(r"^from (\.[\w.]*) import (\w+) as \2$", re.MULTILINE)

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """A `cached_property` without Python 3.11's lock, which a forked child may find held."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            super().__init__(func)
            self.lock = contextlib.nullcontext()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector.

    Importing and compiling create many long-lived objects, which it would scan again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def exports(module_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Build a module's lazy `__getattr__`, `__dir__` and `__all__` from its `.pyi` stub."""
    own = sys.modules[module_name]
    stub = Path(f"{own.__file__}i").read_text("utf-8")
    modules = {name: module for module, name in _EXPORT.findall(stub)}

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        is_module = modules[name] == "."
        with collector_paused():
            module = importlib.import_module(
                f".{name}" if is_module else modules[name], own.__package__
            )
        setattr(own, name, module if is_module else getattr(module, name))
        return getattr(own, name)

    return find, lambda: sorted(modules), sorted(modules)
