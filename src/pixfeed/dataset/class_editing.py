"""Keeps, merges and renames classes, in labels, boxes and masks alike."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError, suggest
from pixfeed.base.hashing import digest
from pixfeed.data.roles import fill_of, name_of
from pixfeed.data.schema import Info, Schema
from pixfeed.data.spec import Lists, Spec
from pixfeed.dataset import access, lookalikes
from pixfeed.dataset.nodes import Gathering, Node, Request, Take
from pixfeed.dataset.row_nodes import FilteredObjects
from pixfeed.ops.planner import materialize

Class = str | int
_DROPPED = -1
_MOST_UNNAMED = 1 << 16  # the number of classes assumed when they have no names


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


class Edit(NamedTuple):
    """An edit of one column: each old class's new number, and the new names if it has names."""

    numbers: np.ndarray
    names: tuple[str, ...] | None


def _is_number(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _columns(
    node: Node, schema: Schema, wanted: Sequence[Class]
) -> dict[str, Sequence[str] | None]:
    """Return the columns that hold the `wanted` classes, each with its class names."""
    masks = [name for name, role in schema.roles.items() if name_of(role) == "mask"]
    usual = [k for k in (schema.label_key, "box_labels", *masks) if k and k in node.specs]
    named = {k: names for k, names in schema.classes.items() if k in node.specs}
    if wanted and all(map(_is_number, wanted)):
        usual += [k for k in named if k not in usual and schema.roles.get(k) == "objects"]
        shown = [name for name in usual if name in schema.names and name in named]
        main = named[shown[0]] if shown else None
        if others := [name for name in shown if named[name] != main]:
            raise ConfigError(
                f"{shown[0]!r} and {others[0]!r} number their classes differently, so give names"
            )
        columns = {name: main for name in usual if named.get(name) == main}
        count = len(main) if main else _MOST_UNNAMED
        for number in wanted:
            if not columns or not 0 <= int(number) < count:
                raise ConfigError(f"there is no class {number}")
        return columns  # type: ignore[return-value]
    known = [name for names in named.values() for name in names]
    for key in wanted:
        if key not in known:
            raise ConfigError(f"there is no class {key!r}.{suggest(key, known)}")
    return {k: names for k, names in named.items() if not set(names).isdisjoint(wanted)}


def keeping(node: Node, schema: Schema, wanted: Sequence[Class]) -> dict[str, Edit]:
    if not wanted or len(set(wanted)) < len(wanted):
        raise ConfigError(f"names must list each class to keep once, not {wanted!r:.80}")
    edits = {}
    new_numbers = {key: number for number, key in enumerate(wanted)}
    for column, old in _columns(node, schema, wanted).items():
        keys: Sequence[Class] = range(len(old) if old else _MOST_UNNAMED)
        keys = keys if _is_number(wanted[0]) else old or ()
        names = tuple(key if isinstance(key, str) else old[key] for key in wanted) if old else None
        edits[column] = Edit(np.array([new_numbers.get(k, _DROPPED) for k in keys]), names)
    return edits


def _renamed(old: Sequence[str], mapping: Mapping[Class, Any]) -> Edit:
    new = [mapping.get(name, mapping.get(number, name)) for number, name in enumerate(old)]
    new_numbers = {name: k for k, name in enumerate(dict.fromkeys(filter(None, new)))}
    return Edit(np.array([new_numbers.get(name, _DROPPED) for name in new]), tuple(new_numbers))


def _moved(old: Sequence[str] | None, mapping: Mapping[Class, Any], ignored: int | None) -> Edit:
    """Map classes to new numbers. Each number takes the name of the first class that gets it."""
    keys: Sequence[Class] = old or range(max(map(int, mapping)) + 1)
    new = [mapping.get(key, mapping.get(number, number)) for number, key in enumerate(keys)]
    numbers = np.array([_DROPPED if it in (None, ignored) else it for it in new])
    if not old:
        return Edit(numbers, None)
    firsts = dict(zip(numbers[::-1].tolist(), old[::-1], strict=True))
    return Edit(numbers, tuple(firsts.get(k, str(k)) for k in range(numbers.max() + 1)))


def remapping(node: Node, schema: Schema, mapping: Mapping[Class, Any]) -> dict[str, Edit]:
    if not isinstance(mapping, Mapping) or not mapping:
        raise ConfigError(f"mapping must be a dict from old classes to new, not {mapping!r:.80}")
    targets = [value for value in mapping.values() if value is not None]
    are_names = all(isinstance(value, str) and value for value in targets)
    if not are_names and not all(_is_number(value) and value >= -1 for value in targets):
        raise ConfigError("mapping must lead to names or to numbers, or to None to drop a class")
    edits = {}
    for column, old in _columns(node, schema, list(mapping)).items():
        if are_names and targets and old is None:
            raise ConfigError(f"the classes of {column!r} have no names, so map them to numbers")
        role = schema.roles.get(column, "objects")
        ignored = fill_of(role) if name_of(role) == "mask" and fill_of(role) else None
        edits[column] = (
            _renamed(old, mapping) if old and are_names else _moved(old, mapping, ignored)
        )
    return edits


def _renumbering(node: Node, schema: Schema, column: str, edit: Edit) -> Renumbering:
    spec, role = node.specs[column], schema.roles.get(column)
    numbers = edit.numbers
    count = len(edit.names) if edit.names else int(numbers.max()) + 1
    if spec is None or spec.is_image or spec.dtype.kind not in "iubf":
        raise ConfigError(f"edit the classes of {column!r} before any function of your own")
    if role is None and len(spec.shape) == 1 and spec.is_fixed:
        numbers = np.append(numbers, np.arange(len(numbers), spec.shape[0]))[: spec.shape[0]]
        count = max(count, int(numbers.max()) + 1)
        return Renumbering(numbers, count, spec.replace(shape=(count,)), is_vector=True)
    if role is not None and name_of(role) == "mask":
        if count - 1 > np.iinfo(spec.dtype).max:
            raise ConfigError(f"{column!r} is {spec}, which cannot hold class {count - 1}")
        numbers = np.where(numbers == _DROPPED, fill_of(role), numbers)
    else:
        spec = spec.replace(dtype=np.dtype(np.int64))
    return Renumbering(numbers, count if edit.names else len(numbers), spec, is_vector=False)


def _has_class(column: str, objects: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.asarray(objects[column] != _DROPPED)


def _category_ids(info: Info, schema: Schema, edits: Mapping[str, Edit]) -> tuple[int, ...]:
    """Return `info.category_ids` after the edits.

    With boxes, they are the source's id for each class. Otherwise they list the classes to score.
    """
    if "box_labels" in edits and info.category_ids:
        numbers, ids = edits["box_labels"].numbers, np.array(info.category_ids)
        olds = (ids[numbers[: len(ids)] == new] for new in range(numbers.max() + 1))
        return tuple(int(old[0]) if len(old) == 1 else -1 for old in olds)
    if schema.label_key in edits and "box_labels" not in schema.classes:
        numbers = edits[schema.label_key or ""].numbers
        return tuple(sorted({int(numbers[k]) for k in info.category_ids} - {_DROPPED}))
    return info.category_ids


def edited(
    node: Node, schema: Schema, info: Info, edits: Mapping[str, Edit]
) -> tuple[Node, Schema, Info]:
    """Apply the edits. A dropped class loses its rows and objects, and becomes a mask's fill."""
    dropping = [column for column, edit in edits.items() if _DROPPED in edit.numbers]
    if dropping:
        node, schema = lookalikes.with_object_lists(node, schema)
    changes = {column: _renumbering(node, schema, column, it) for column, it in edits.items()}
    node = Renumbered(node, changes)
    for column in dropping:
        if schema.roles.get(column) == "objects":
            node = FilteredObjects(node, schema, functools.partial(_has_class, column))
        elif column == schema.label_key and not changes[column].spec.shape:
            node = Take(node, np.flatnonzero(access.read_all(node, [column])[column] != _DROPPED))
    classes = {**schema.classes, **{k: edit.names for k, edit in edits.items() if edit.names}}
    info = dataclasses.replace(info, category_ids=_category_ids(info, schema, edits))
    return node, schema.replace(classes=classes, numbered_by_value=False), info
