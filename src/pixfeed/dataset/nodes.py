"""The node tree behind a dataset. Leaves hold columns, and other nodes remap rows or names.

A program may stack thousands of views, so nothing here recurses.
"""

import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pixfeed.base.errors import SlotError, at_slots
from pixfeed.base.hashing import digest
from pixfeed.base.memory import Workspace
from pixfeed.base.stamps import Stamp
from pixfeed.base.text import is_text
from pixfeed.data.columns import Column, MappedColumn
from pixfeed.data.image_refs import ImageRefs, Images, as_image_refs, merge
from pixfeed.data.ragged import joined_text
from pixfeed.data.spec import UNKNOWN_BYTES, Lists, Spec, as_lists
from pixfeed.ops.base import RowKeys, Transform
from pixfeed.ops.planner import materialize
from pixfeed.ops.user import stack_if_alike


def by_part(starts: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Group rows by the concatenated part that holds them.

    Yields each part's number, the batch slots of its rows, and their indices within the part.
    """
    owners = np.searchsorted(starts, rows, "right") - 1
    order = np.argsort(owners, kind="stable")
    for slots in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        owner = int(owners[slots[0]]) if len(slots) else 0
        yield owner, slots, rows[slots] - starts[owner]


def in_slots(
    name: str, spec: Spec | None, parts: list[tuple[np.ndarray, dict[str, Images]]], count: int
) -> Images:
    """Merge one column of a batch that was read in parts. Each part comes with its batch slots."""
    if spec is not None and spec.is_image:
        return merge([(slots, as_image_refs(values[name], spec)) for slots, values in parts], count)
    order = np.argsort(np.concatenate([slots for slots, _ in parts]))
    made = [materialize(values[name]) for _, values in parts]
    if all(map(is_text, made)):
        return np.asarray(joined_text([*map(np.asarray, made)])[order])
    if spec is not None and spec.is_fixed:
        return np.asarray(np.concatenate(made)[order])
    items = [item for part in made for item in part]
    items = [items[k] for k in order]
    if isinstance(made[0], Lists):
        if spec is None:
            return as_lists(items)
        if spec.dtype.kind == "U":
            return Lists(items, spec)
        return Lists((item.astype(spec.dtype, copy=False) for item in items), spec)
    return stack_if_alike(items) if spec is None else items


def slice_rows(values: Images, slots: slice) -> Images:
    if isinstance(values, ImageRefs):
        return values.take(slots)
    return Lists(values[slots], values.spec) if isinstance(values, Lists) else values[slots]


T = TypeVar("T")
Values = dict[str, Images]
Specs = dict[str, Spec | None]  # None after a user's function


class Request(NamedTuple):
    """The context of a read: the workspace for results and, in a loader, the random keys."""

    space: Workspace
    row_keys: RowKeys | None = None
    original: bool = False  # the files' own bytes, even where decoded pixels are cached
    ticket: Any = None  # in a loader of streamed shards, the job's position in the read order


class Cut(NamedTuple):
    """A view that may be one rank's shard: `shard(number, parts)`, or `ds[number::parts]`."""

    number: int
    parts: int
    is_slice: bool = False


# A node yields (parent, rows, names, request) for what it needs, is sent those values, and
# returns its own.
Gathering = Generator[tuple["Node", np.ndarray, Sequence[str], Request], Values, Values]


def _memoized(method: Callable[..., T]) -> Callable[..., T]:
    """Cache a method's results outside the node, so that copies and pickles do not carry them."""
    known: weakref.WeakKeyDictionary[Node, dict[Any, T]] = weakref.WeakKeyDictionary()

    @functools.wraps(method)
    def call(node: "Node", *arguments: Any) -> T:
        while isinstance(node, Take):  # same result as its parent, and often short-lived
            node = node.parents[0]
        found = known.get(node) or known.setdefault(node, {})
        if arguments not in found:
            found[arguments] = method(node, *arguments)
        return found[arguments]

    return call


class Node:
    """A table whose rows are read by index. The defaults pass one parent's rows through."""

    length: int
    specs: Specs
    parents: tuple["Node", ...] = ()
    next_salt = 0  # how many random transforms are at or below it
    redraws = False  # whether any of them has no seed
    per_batch = False  # whether any transform depends on the batch
    is_foreign = False  # whether any rows come from another library's dataset
    is_streamed = False  # whether any rows are fetched only when they are read
    hides_geometry = ""  # the public name of a node that moves pixels in an unknown way
    tile_starts: np.ndarray | None = None  # in a node of tiles, each image's first tile
    shard_rows: Sequence[int] | None = None  # in a sharded leaf, the rows in each shard
    # For each dataset that was joined to make this one, the cuts that its rows went through.
    cuts: frozenset[frozenset[Cut]] = frozenset([frozenset()])

    def _inherit(self, *parents: "Node") -> None:
        self.parents = parents
        self.length, self.specs, self.cuts = parents[0].length, parents[0].specs, parents[0].cuts
        for parent in parents:
            self.next_salt = max(self.next_salt, parent.next_salt)
            self.redraws |= parent.redraws
            self.per_batch |= parent.per_batch
            self.is_foreign |= parent.is_foreign
            self.is_streamed |= parent.is_streamed

    def note_cut(self, cut: Cut) -> None:
        """Record how this new view was taken, so that a loader does not shard it again."""
        self.cuts = frozenset(earlier | {cut} for earlier in self.cuts)

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        """Run this node's step of `fetch`, yielding a request for each parent that it needs."""
        raise NotImplementedError

    def route(self, rows: np.ndarray) -> list[tuple["Node", np.ndarray]]:
        """Return the parents that hold these rows, each with the rows' indices in it."""
        return [(parent, rows) for parent in self.parents]

    def fused_with(self, transform: Transform, seed: int | None) -> "Node | None":
        """Return one node that does the work of this node and then `transform`, or None."""
        return None

    def own_columns(self) -> Sequence[Column]:
        return ()

    def own_stamps(self) -> Sequence[Stamp]:
        return [stamp for column in self.own_columns() for stamp in column.stamps()]

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        return parents[0] if parents else digest(self.length)

    def own_origin(self, row: int) -> str:
        return ""

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        """Read some columns at in-range rows. Raises SlotError if a row fails."""
        stack = [self.gather(rows, names, request)]
        reply: Any = None
        while True:
            try:
                top = stack[-1]
                need = top.throw(reply) if isinstance(reply, SlotError) else top.send(reply)
                stack.append(need[0].gather(*need[1:]))
                reply = None
            except StopIteration as finished:
                stack.pop()
                if not stack:
                    return finished.value  # type: ignore[no-any-return]
                reply = finished.value
            except SlotError as error:
                stack.pop()
                if not stack:
                    reply = None  # avoids a reference cycle between the error and this frame
                    raise
                reply = error

    def tree(self) -> list["Node"]:
        """List each node at or below this one once, with parents before their children."""
        ordered: dict[Node, None] = {}
        stack: list[tuple[Node, bool]] = [(self, False)]
        while stack:
            node, parents_done = stack.pop()
            if parents_done:
                ordered[node] = None
            elif node not in ordered:
                stack += [(node, True), *((parent, False) for parent in reversed(node.parents))]
        return list(ordered)

    def descend(self, rows: np.ndarray) -> Iterator[tuple["Node", np.ndarray]]:
        """Yield each node that these rows pass through, top down, with the rows' indices in it."""
        stack: list[tuple[Node, np.ndarray]] = [(self, rows)]
        while stack:
            yield (step := stack.pop())
            stack += reversed(step[0].route(step[1]))

    def origin(self, row: int) -> str:
        """Describe where a row comes from, for error messages."""
        *_, (leaf, rows) = self.descend(np.array([row]))
        return leaf.own_origin(int(rows[0]))

    def loose_columns(self) -> Iterator[tuple[Column, np.ndarray]]:
        """Yield each column with a file per row, and the rows of it that this node uses."""
        if self._has_file_per_row():
            for node, rows in self.descend(np.arange(self.length)):
                for column in node.own_columns():
                    if column.has_file_per_row:
                        yield column, rows

    @_memoized
    def _has_file_per_row(self) -> bool:
        return any(column.has_file_per_row for n in self.tree() for column in n.own_columns())

    @_memoized
    def files(self) -> tuple[Stamp, ...]:
        """Return the stamps of the files that must not change, without duplicates."""
        return tuple(dict.fromkeys(stamp for node in self.tree() for stamp in node.own_stamps()))

    @_memoized
    def unread_files(self) -> tuple[Stamp, ...]:
        """Return the files that reading does not check, such as the sources of a cached copy."""
        columns = (column for node in self.tree() for column in node.own_columns())
        read = {stamp for c in columns if isinstance(c, MappedColumn) for stamp in c.stamps()}
        return tuple(stamp for stamp in self.files() if stamp not in read)

    @_memoized
    def is_fixed(self, names: tuple[str, ...]) -> bool:
        """Return whether these columns have known shapes that are the same in every row."""
        return all(spec and spec.is_fixed for spec in map(self.specs.get, names))

    @_memoized
    def weight(self, names: tuple[str, ...]) -> tuple[int, bool]:
        """Return a row's peak size in bytes over all stages, and whether that is an estimate."""
        stages = [[node.specs[n] for n in names if n in node.specs] for node in self.tree()]
        most = max(sum(s.nbytes if s else UNKNOWN_BYTES for s in specs) for specs in stages)
        return most, not all(spec and spec.is_fixed for specs in stages for spec in specs)

    def fingerprint(self) -> str:
        """Return a hash of the rows and their order, which is the same on every machine."""
        found: dict[Node, str] = {}
        for node in self.tree():
            found[node] = node.own_fingerprint([found[parent] for parent in node.parents])
        return found[self]


class Leaf(Node):
    """A node with no parent, which reads its values itself."""

    def read(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        raise NotImplementedError

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        start = time.perf_counter()
        values = self.read(rows, names, request)
        request.space.reading += time.perf_counter() - start
        return values
        yield  # makes this a generator that needs nothing


def _read_column(name: str, column: Column, rows: np.ndarray, request: Request) -> Images:
    try:
        return column.take(rows, request.space)
    except SlotError as error:
        paths = column.file_names()
        if paths is None or name == "image":  # the row's origin names the image's file
            raise
        reason = f"in {name!r} ({paths.values(rows[[error.slot]])[0]}), {error.reason}"
        raise SlotError(error.slot, reason) from error.__cause__


class StreamedLeaf(Leaf):
    """The loader's interface to a leaf whose shards are fetched only when they are read.

    Any one leaf answers for all the leaves below `top`.
    """

    is_streamed = True

    def prefetcher(self, top: Node, sampler: Any, shuffle: bool, world_size: int) -> Any:
        """Return a shard prefetcher for this order. Raises ConfigError if shards cannot fit."""
        raise NotImplementedError

    def refuse_scattered(self, top: Node, why: str, remedy: str) -> None:
        """Refuse an order that reads from all shards at once, unless they all fit."""
        raise NotImplementedError


def streamed_leaf(top: Node) -> StreamedLeaf | None:
    nodes = top.tree() if top.is_streamed else ()
    return next((node for node in nodes if isinstance(node, StreamedLeaf)), None)


class ColumnSource(Leaf):
    """A leaf of equal-length columns. It goes stale if any `watched` file changes, too."""

    def __init__(self, columns: Mapping[str, Column], watched: Sequence[Stamp] = ()) -> None:
        self.columns, self.watched = dict(columns), list(watched)
        self.originals: dict[str, Column] = {}
        self.length = len(next(iter(columns.values())))
        self.specs = {name: column.spec for name, column in columns.items()}

    def read(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        columns = self.columns | self.originals if request.original else self.columns
        return {name: _read_column(name, columns[name], rows, request) for name in names}

    def own_columns(self) -> Sequence[Column]:
        return list(self.columns.values())

    def own_stamps(self) -> Sequence[Stamp]:
        return [*self.watched, *super().own_stamps()]

    def own_origin(self, row: int) -> str:
        paths = self.columns.get("path")
        if paths is None or paths.spec.is_image:
            return ""
        return f"{paths.values(np.array([row]))[0]}, row {row} of the source"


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
    """A selection of the parent's rows. A view of a view becomes one node where that is cheap."""

    def __init__(self, parent: Node, rows: range | np.ndarray | Shuffle) -> None:
        cuts = parent.cuts
        if isinstance(parent, Take):
            inner = parent.rows
            if isinstance(rows, np.ndarray):
                rows, parent = parent.lookup(rows), parent.parents[0]
            elif isinstance(rows, range) and not isinstance(inner, Shuffle):
                stop = None if rows.stop < 0 else rows.stop
                kept = slice(rows.start, stop, rows.step) if rows else slice(0)
                parent, rows = parent.parents[0], inner[kept]
        self._inherit(parent)
        self.cuts = cuts
        self.rows: range | np.ndarray | Shuffle = rows
        self.length = rows.size if isinstance(rows, Shuffle) else len(rows)

    def lookup(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.rows, range):
            steps = rows if self.rows.step == 1 else rows * self.rows.step
            found: np.ndarray = steps + self.rows.start
            return found
        return self.rows.at(rows) if isinstance(self.rows, Shuffle) else self.rows[rows]

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        return (yield self.parents[0], self.lookup(rows), names, request)

    def fetch(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        """Read straight from the parent, which saves a generator's overhead on small reads."""
        return Node.fetch(self.parents[0], self.lookup(rows), names, request)

    def route(self, rows: np.ndarray) -> list[tuple[Node, np.ndarray]]:
        return [(self.parents[0], self.lookup(rows))]

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        rows: Any = self.rows
        if isinstance(rows, range):
            rows = rows.start, len(rows), rows.step
        rows = rows.astype("<i8") if isinstance(rows, np.ndarray) else tuple(rows)
        return digest(parents[0], rows)


class Concat(Node):
    """The concatenation of its parents. `specs` holds the columns that they share."""

    def __init__(self, parents: Sequence[Node], specs: Specs) -> None:
        self._inherit(*parents)
        self.cuts = frozenset(cuts for parent in parents for cuts in parent.cuts)
        self.starts = np.cumsum([0, *(parent.length for parent in parents)])
        self.length, self.specs = int(self.starts[-1]), specs

    def route(self, rows: np.ndarray) -> list[tuple[Node, np.ndarray]]:
        return [(self.parents[number], own) for number, _, own in by_part(self.starts, rows)]

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        parts: list[tuple[np.ndarray, Values]] = []
        for number, slots, own in by_part(self.starts, rows):
            row_keys = request.row_keys.take(slots) if request.row_keys else None
            with at_slots(slots):
                values = yield self.parents[number], own, names, request._replace(row_keys=row_keys)
            parts.append((slots, values))
        if len(parts) == 1:
            return parts[0][1]
        return {name: in_slots(name, self.specs[name], parts, len(rows)) for name in names}

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        return digest(*parents)


class Renaming(Node):
    """A node that renames or adds columns. Each source is a parent's column name, or a column."""

    def __init__(self, parent: Node, sources: Mapping[str, str | Column]) -> None:
        if isinstance(parent, Renaming):
            older = parent.sources
            sources = {n: older[s] if isinstance(s, str) else s for n, s in sources.items()}
            parent = parent.parents[0]
        self._inherit(parent)
        self.sources: dict[str, str | Column] = dict(sources)
        self.specs = {
            name: parent.specs[source] if isinstance(source, str) else source.spec
            for name, source in sources.items()
        }

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        sources = [self.sources[name] for name in names]
        wanted = list(dict.fromkeys(s for s in sources if isinstance(s, str)))
        found = yield self.parents[0], rows, wanted, request
        values = {name: value for name, value in found.items() if name not in wanted}
        for k, (name, source) in enumerate(zip(names, sources, strict=True)):
            if isinstance(source, str):
                value = found[source]
            else:
                value = _read_column(name, source, rows, request)
            shared = source in sources[:k] and not isinstance(value, ImageRefs)
            values[name] = value.copy() if shared else value  # type: ignore[union-attr]
        return values

    def own_columns(self) -> Sequence[Column]:
        return [source for source in self.sources.values() if not isinstance(source, str)]
