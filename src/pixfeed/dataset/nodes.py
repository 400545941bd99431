"""The tree behind a dataset: a table at each leaf, and above it nodes that remap rows or names."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.files import Stamp
from pixfeed.base.hashing import digest
from pixfeed.dataset.columns import Column
from pixfeed.ops.base import Allocate, Draws
from pixfeed.ops.pixels import Images, Pixels, merge, refer
from pixfeed.ops.planner import materialize
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import gathered

T = TypeVar("T")
Values = dict[str, Images]
Specs = dict[str, Spec | None]  # None after a user's function


class Request(NamedTuple):
    """What a loader adds to a read: this epoch's draws, and where results should go."""

    draws: Draws | None = None
    allocate: Allocate = np.empty
    original: bool = False  # the files' own bytes, even where decoded pixels are cached


def _remembered(method: Callable[..., T]) -> Callable[..., T]:
    """Results are kept outside the node, so that its copies and pickles do not carry them."""
    known: weakref.WeakKeyDictionary[Node, dict[Any, T]] = weakref.WeakKeyDictionary()

    @functools.wraps(method)
    def call(node: "Node", *arguments: Any) -> T:
        while isinstance(node, Take):  # it has what its parent has, and is often short-lived
            node = node.parents[0]
        found = known.setdefault(node, {})
        if arguments not in found:
            found[arguments] = method(node, *arguments)
        return found[arguments]

    return call


class Node:
    """Rows by number. The defaults suit a node with one parent whose rows it keeps."""

    length: int
    specs: Specs
    parents: tuple["Node", ...] = ()
    salts = 0  # how many random transforms lie at or below it
    redraws = False  # whether any of them has no seed
    per_batch = False  # whether any transform depends on the batch
    client = ""  # set for a federated client, whose loaders draw apart from others' and run inline

    def _inherit(self, *parents: "Node") -> None:
        self.parents = parents
        self.length, self.specs = parents[0].length, parents[0].specs
        self.client = parents[0].client if len(parents) == 1 else ""
        for parent in parents:
            self.salts = max(self.salts, parent.salts)
            self.redraws |= parent.redraws
            self.per_batch |= parent.per_batch

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        """Valid rows of some columns. A failure at one row is a SlotError."""
        raise NotImplementedError

    def base_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.parents[0].base_rows(rows) if self.parents else rows

    def origin(self, row: int) -> str:
        """Where a row comes from, for messages."""
        return self.parents[0].origin(row) if self.parents else ""

    def stamps(self) -> Iterator[Stamp]:
        for parent in self.parents:
            yield from parent.stamps()

    @_remembered
    def files(self) -> tuple[Stamp, ...]:
        """`stamps`, each once."""
        return tuple(dict.fromkeys(self.stamps()))

    @_remembered
    def is_fixed(self, names: tuple[str, ...]) -> bool:
        """Whether the shapes of these columns are known, and the same in every row."""
        return all(spec and spec.is_fixed for spec in map(self.specs.get, names))

    @_remembered
    def weight(self, names: tuple[str, ...]) -> int:
        """The most bytes that a row of these columns has, here or below."""
        specs = [self.specs[name] for name in names if name in self.specs]
        own = sum(spec.nbytes if spec else 1 << 14 for spec in specs)
        return max([own, *(parent.weight(names) for parent in self.parents[:4])])

    def fingerprint(self) -> str:
        """Stands for which rows come in which order, and for nothing about this machine."""
        return self.parents[0].fingerprint() if self.parents else digest(self.length)


class Table(Node):
    """Columns of equal length. `watched` are further files whose change makes it stale."""

    def __init__(self, columns: Mapping[str, Column], watched: Sequence[Stamp] = ()) -> None:
        self.columns, self.watched = dict(columns), list(watched)
        self.originals: dict[str, Column] = {}
        self.length = len(next(iter(columns.values())))
        self.specs = {name: column.spec for name, column in columns.items()}

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        columns = self.columns | self.originals if request.original else self.columns
        return {name: columns[name].take(rows) for name in names}

    def origin(self, row: int) -> str:
        paths = self.columns.get("path")
        if paths is None or paths.spec.is_image:
            return ""
        return f"{paths.values(np.array([row]))[0]}, row {row} of the source"

    def stamps(self) -> Iterator[Stamp]:
        yield from self.watched
        for column in self.columns.values():
            yield from column.stamps()


class Shuffle(NamedTuple):
    """A permutation of range(size) that is computed row by row."""

    size: int
    key: int

    def at(self, positions: np.ndarray) -> np.ndarray:
        from pixfeed.kernels.order import permute

        rows = np.empty(len(positions), np.int64)
        permute(positions, self.size, self.key, rows)
        return rows


class Take(Node):
    """Some of the parent's rows. A view of a view becomes one node wherever that is cheap."""

    def __init__(self, parent: Node, rows: range | np.ndarray | Shuffle) -> None:
        client = parent.client
        if isinstance(parent, Take):
            inner = parent.rows
            if isinstance(rows, np.ndarray):
                rows, parent = parent.lookup(rows), parent.parents[0]
            elif isinstance(rows, range) and not isinstance(inner, Shuffle):
                stop = None if rows.stop < 0 else rows.stop
                kept = slice(rows.start, stop, rows.step) if rows else slice(0)
                parent, rows = parent.parents[0], inner[kept]
        self._inherit(parent)
        self.client = client
        self.rows: range | np.ndarray | Shuffle = rows
        self.length = rows.size if isinstance(rows, Shuffle) else len(rows)

    def lookup(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.rows, range):
            steps = rows if self.rows.step == 1 else rows * self.rows.step
            return np.asarray(steps + self.rows.start)
        return self.rows.at(rows) if isinstance(self.rows, Shuffle) else self.rows[rows]

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        return self.parents[0].fetch(self.lookup(rows), names, request)

    def base_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.parents[0].base_rows(self.lookup(rows))

    def origin(self, row: int) -> str:
        return self.parents[0].origin(int(self.lookup(np.array([row]))[0]))

    def fingerprint(self) -> str:
        rows: Any = self.rows
        if isinstance(rows, range):
            rows = rows.start, len(rows), rows.step
        rows = rows.astype("<i8") if isinstance(rows, np.ndarray) else tuple(rows)
        return digest(self.parents[0].fingerprint(), rows)


class Concat(Node):
    """Its parents end to end. `specs` holds the columns that they share."""

    def __init__(self, parents: Sequence[Node], specs: Specs) -> None:
        self._inherit(*parents)
        self.starts = np.cumsum([0, *(parent.length for parent in parents)])
        self.length, self.specs = int(self.starts[-1]), specs

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        owners = np.searchsorted(self.starts, rows, "right") - 1
        parts: list[tuple[np.ndarray, Values]] = []
        for owner in np.flatnonzero(np.bincount(owners, minlength=1)).tolist() or [0]:
            slots = np.flatnonzero(owners == owner)
            its = request._replace(draws=request.draws and request.draws.take(slots))
            try:
                values = self.parents[owner].fetch(rows[slots] - self.starts[owner], names, its)
            except SlotError as error:
                raise SlotError(int(slots[error.slot]), error.reason) from error.__cause__
            parts.append((slots, values))
        if len(parts) == 1:
            return parts[0][1]
        return {name: self._joined(name, parts, len(rows)) for name in names}

    def _joined(self, name: str, parts: list[tuple[np.ndarray, Values]], count: int) -> Images:
        spec = self.specs[name]
        if spec is not None and spec.is_image:
            return merge([(slots, refer(values[name], spec)) for slots, values in parts], count)
        order = np.argsort(np.concatenate([slots for slots, _ in parts]))
        made = [materialize(values[name]) for _, values in parts]
        if spec is not None:
            return np.asarray(np.concatenate(made)[order])
        items = [item for part in made for item in part]
        return gathered([items[k] for k in order])

    def base_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def origin(self, row: int) -> str:
        owner = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.parents[owner].origin(row - int(self.starts[owner]))

    def fingerprint(self) -> str:
        return digest(*(parent.fingerprint() for parent in self.parents))


class Columns(Node):
    """The parent's rows under other names. A source is a column of the parent, or a new one."""

    def __init__(self, parent: Node, sources: Mapping[str, str | Column]) -> None:
        if isinstance(parent, Columns):
            older = parent.sources
            sources = {n: older[s] if isinstance(s, str) else s for n, s in sources.items()}
            parent = parent.parents[0]
        self._inherit(parent)
        self.sources: dict[str, str | Column] = dict(sources)
        self.specs = {
            name: parent.specs[source] if isinstance(source, str) else source.spec
            for name, source in sources.items()
        }

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        sources = [self.sources[name] for name in names]
        wanted = list(dict.fromkeys(s for s in sources if isinstance(s, str)))
        found = self.parents[0].fetch(rows, wanted, request)
        values = {name: value for name, value in found.items() if name not in wanted}
        for k, (name, source) in enumerate(zip(names, sources, strict=True)):
            value = found[source] if isinstance(source, str) else source.take(rows)
            shared = source in sources[:k] and not isinstance(value, Pixels)
            values[name] = value.copy() if shared else value  # type: ignore[union-attr]
        return values

    def stamps(self) -> Iterator[Stamp]:
        yield from super().stamps()
        for source in self.sources.values():
            yield from () if isinstance(source, str) else source.stamps()
