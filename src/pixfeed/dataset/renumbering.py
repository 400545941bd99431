"""The node that renumbers classes in labels, boxes, masks and vectors of class weights."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.hashing import digest
from pixfeed.data.spec import Lists, Spec
from pixfeed.dataset.nodes import Gathering, Node, Request
from pixfeed.ops.planner import materialize


@dataclasses.dataclass(frozen=True)
class Renumbering:
    """A renumbering of one column, in which class k becomes `numbers[k]` of `count` classes."""

    numbers: np.ndarray
    count: int
    spec: Spec  # of the result
    is_vector: bool  # whether a row has an entry for each class, rather than class numbers

    def of(self, values: np.ndarray) -> np.ndarray:
        """Renumber values. Those that name no class, such as -1 or a mask's 255, are unchanged."""
        if self.is_vector:
            vectors = np.zeros((len(values), self.count), values.dtype)
            kept = np.flatnonzero(self.numbers >= 0)
            # Merged classes add their weights up, but tags stay 0 or 1.
            is_tags = values.dtype.kind != "f" or not (values % 1).any()
            merge = np.maximum if is_tags and values.min(initial=0) >= 0 else np.add
            merge.at(vectors.T, self.numbers[kept], values.T[kept])
            return vectors
        result = values.astype(self.spec.dtype)
        is_class = (result >= 0) & (result < len(self.numbers))
        result[is_class] = self.numbers[result[is_class].astype(np.intp)]
        return result

    def check(self, name: str, values: Sequence[np.ndarray] | np.ndarray) -> None:
        """Raise SlotError if an out-of-range value would be mistaken for an appended class."""
        known = len(self.numbers)
        if self.is_vector or known >= self.count:
            return
        blocks = [values] if isinstance(values, np.ndarray) else values
        if any(((block >= known) & (block < self.count)).any() for block in blocks):
            for slot, row in enumerate(map(np.asarray, values)):
                if (strays := row[(row >= known) & (row < self.count)]).size:
                    raise SlotError(slot, f"{name!r} holds {strays[0]}, but has {known} classes")


class Renumbered(Node):
    """A node that renumbers the classes of some of its parent's columns."""

    def __init__(self, parent: Node, changes: Mapping[str, Renumbering]) -> None:
        self._inherit(parent)
        self.changes = dict(changes)
        self.specs = parent.specs | {name: change.spec for name, change in changes.items()}

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        values = yield self.parents[0], rows, names, request
        for name in self.changes.keys() & values.keys():
            change, old = self.changes[name], materialize(values[name], request.space)
            change.check(name, old)
            if isinstance(old, np.ndarray):
                values[name] = change.of(old)
            else:
                new = [change.of(row) for row in old]
                values[name] = Lists(new, change.spec) if isinstance(old, Lists) else new
        return values

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        changes = sorted((name, it.numbers.tolist()) for name, it in self.changes.items())
        return digest(parents[0], changes)
