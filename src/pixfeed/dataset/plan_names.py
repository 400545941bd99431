"""Hashes a packing run, so that only identical work can resume it.

If the work cannot be hashed reliably, the name is random and the run starts again.
"""

import hashlib
import pickle
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterator
from typing import Any

from pixfeed.base.errors import PixfeedError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.stamps import Stamp
from pixfeed.base.version import __version__
from pixfeed.data.columns import spaced_rows
from pixfeed.dataset.access import View
from pixfeed.dataset.nodes import Node, Request
from pixfeed.ops.planner import materialize

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _is_user_module(module_name: str | None) -> bool:
    """Return whether a module is code that the user may edit between two runs."""
    top = (module_name or "__main__").partition(".")[0]
    if top == "pixfeed" or top in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return file is None or not file.startswith(_INSTALLED)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class _Hasher(pickle.Pickler):
    """A pickler that hashes its output, and all the user's code and globals that it reaches."""

    def __init__(self, nodes: list[Node]) -> None:
        self.state = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.state.update), protocol=5)
        self.fast = True  # no memo, which would depend on which objects happen to be shared
        self._numbers = {id(node): number for number, node in enumerate(nodes)}
        self._seen: set[Any] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):  # their order differs from process to process
            return repr(sorted(map(repr, value)))
        return self._numbers.get(id(value))

    def _reached(self, scope: dict[str, Any], names: list[str]) -> Iterator[Any]:
        """Yield the values of these names, also as attributes of the user's own modules."""
        for name in names:
            value = scope.get(name)
            if isinstance(value, types.ModuleType) and _is_user_module(value.__name__):
                if (value, *names) not in self._seen:
                    self._seen.add((value, *names))
                    yield from self._reached(vars(value), names)
            elif name in scope:
                yield value

    def _code(self, value: Any) -> tuple[Any, ...]:
        if value in self._seen:
            return (value.__qualname__,)
        self._seen.add(value)
        if isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
            return value.__bases__, own
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        names = list(dict.fromkeys(_names_in(value.__code__)))
        # A module may also be imported inside the function, and so not be among its globals.
        scope = {name: sys.modules[name] for name in names if name in sys.modules}
        reached = list(self._reached(scope | value.__globals__, names))
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, reached

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Stamp):
            return tuple, (list(value),)
        if hasattr(type(value), "get_call_template"):  # Numba's pickles have a random id
            return tuple, ([value.py_func],)
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names),)
        if isinstance(value, types.ModuleType) and not _is_user_module(value.__name__):
            library = sys.modules.get(value.__name__.partition(".")[0])
            return tuple, ((value.__name__, str(getattr(library, "__version__", ""))),)
        if isinstance(value, types.FunctionType | type) and _is_user_module(value.__module__):
            return tuple, ([self._code(value)],)
        return NotImplemented


def plan_name(ds: View, *settings: Any) -> str:
    """Return a name that is equal for two runs only if they would write the same data."""
    nodes = ds.node.tree()
    hasher = _Hasher(nodes)
    try:
        if ds.node.is_foreign:
            raise ValueError("another library's files cannot be watched")
        hasher.dump((__version__, settings, ds, [(type(n), vars(n)) for n in nodes]))
    except Exception:  # pickling fails in many ways
        return uuid.uuid4().hex[:20]
    for column, rows in ds.node.loose_columns():
        hasher.state.update(column.row_states(rows).tobytes())
    # A function may also depend on a file or an environment variable. A sample may show it.
    for row in spaced_rows(len(ds))[:, None]:
        try:
            for values in ds.node.fetch(row, ds.schema.names, Request(Workspace())).values():
                first = materialize(values)[0]
                hasher.state.update(
                    repr(first).encode() if isinstance(first, str | list) else first.tobytes()
                )
        except (SlotError, PixfeedError):  # reported later, when the row is written
            hasher.state.update(b"bad")
    return hasher.state.hexdigest()[:20]
