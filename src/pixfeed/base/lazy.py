"""Lets a package import each of its public names only when that is first used."""

import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_EXPORT = re.compile(r"^from (\.[\w.]*) import (\w+) as \2$", re.MULTILINE)


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Its `__getattr__`, `__dir__` and `__all__`, from the `__init__.pyi` that editors read."""
    own = sys.modules[package]
    stub = Path(f"{own.__file__}i").read_text("utf-8")
    places = {name: place for place, name in _EXPORT.findall(stub)}

    def find(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        is_module = places[name] == "."
        module = importlib.import_module(f".{name}" if is_module else places[name], package)
        setattr(own, name, module if is_module else getattr(module, name))
        return getattr(own, name)

    return find, lambda: sorted(places), sorted(places)
