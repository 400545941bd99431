"""A concatenation of many parts that reads a batch in one step, rather than part by part."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.lazy import cached_property
from pixfeed.base.stamps import Stamp
from pixfeed.data.columns import Column, InMemory
from pixfeed.data.image_refs import ImageRefs, Images
from pixfeed.data.spec import Spec
from pixfeed.dataset.nodes import ColumnSource, Concat, Gathering, Node, Renaming, Request, Take
from pixfeed.dataset.transform_nodes import Mapped

MANY = 4  # more parts than this are read in one step
_MOST_FILES = 16  # of one part, since each read checks them all
_MOST_ROWS = 1 << 25  # each takes eight bytes for each column


class _Addresses(NamedTuple):
    """The memory address of every row of one column, and the files that are mapped there."""

    rows: InMemory
    spec: Spec
    stamps: Sequence[Sequence[Stamp]]  # for each part

    def take(self, rows: np.ndarray, starts: np.ndarray) -> Images:
        addresses, storage, owner = self.rows
        if any(self.stamps):
            parts = np.flatnonzero(np.bincount(np.searchsorted(starts, rows, "right") - 1))
            for stamp in {stamp for part in parts.tolist() for stamp in self.stamps[part]}:
                stamp.check()  # reading a map whose file has shrunk would kill the process
        if self.spec.is_image:
            return ImageRefs.of_pixels(addresses[rows], self.spec, owner, storage)
        as_bytes = Spec((1, self.spec.nbytes, 1), np.dtype(np.uint8))
        values = ImageRefs.of_pixels(addresses[rows], as_bytes, owner).copied().owner[0]
        return np.asarray(values.view(self.spec.dtype).reshape(len(rows), *self.spec.shape))


def column_behind(node: Node, name: str) -> tuple[Column, np.ndarray] | None:
    """Return the column that a node serves unchanged as `name`, and the rows of it that it uses."""
    rows = np.arange(node.length)
    source = name
    while isinstance(node, Take | Renaming):
        if isinstance(node, Take):
            rows = node.lookup(rows)
        elif isinstance(found := node.sources[source], str):
            source = found
        else:
            return found, rows
        node = node.parents[0]
    return (node.columns[source], rows) if isinstance(node, ColumnSource) else None


def _transforms_of(node: Node) -> Any:
    """Return a key that is equal for nodes with the same transforms, or None if unknown."""
    if not isinstance(node, Mapped) or (node.is_random and node.seed is not None):
        return None  # seeded random parameters depend on the row's index within its part
    steps = {name: chain.steps for name, chain in node.chains.items()}
    if not all(step.is_compiled for chain in steps.values() for step, _ in chain):
        return None
    specs = node.parents[0].specs
    if None in specs.values():  # what users' functions return may differ from part to part
        return None
    return steps, node.followers, node.crops, node.scales, specs


class ManyParts(Concat):
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _transformed_together(self) -> Mapped | None:
        """If all parts end in the same transforms, return a node that applies them just once."""
        first = _transforms_of(self.parents[0])
        if first is None or any(_transforms_of(part) != first for part in self.parents):
            return None
        together: Any = copy.copy(self.parents[0])
        inner = [part.parents[0] for part in self.parents]
        together.parents = (ManyParts(inner, inner[0].specs),)
        return together  # type: ignore[no-any-return]

    @cached_property
    def _addresses(self) -> dict[str, _Addresses | None]:
        return {}

    def _find_addresses(self, name: str) -> _Addresses | None:
        spec = self.specs[name]
        locations, stamps = [], []
        if spec is None or not spec.is_fixed or not spec.nbytes or self.length > _MOST_ROWS:
            return None
        for part in self.parents:
            found = column_behind(part, name)
            if found is None or found[0].spec != spec:
                return None
            column, rows = found
            location = column.in_memory(rows)
            if location is None or len(column.stamps()) > _MOST_FILES:
                return None
            locations.append(location)
            stamps.append(column.stamps())
        if len({location.storage for location in locations}) > 1:
            return None
        addresses = np.concatenate([location.addresses for location in locations])
        owners = [location.owner for location in locations]
        return _Addresses(InMemory(addresses, locations[0].storage, owners), spec, stamps)

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        together = self._transformed_together
        if together is not None and (request.row_keys or not together.is_random):
            return (yield together, rows, names, request)
        values = {}
        if len(rows) > MANY and not request.original:
            for name in names:
                if name not in self._addresses:
                    self._addresses[name] = self._find_addresses(name)
                if addresses := self._addresses[name]:
                    values[name] = addresses.take(rows, self.starts)
        if rest := [name for name in names if name not in values]:
            values |= yield from super().gather(rows, rest, request)
        return values
