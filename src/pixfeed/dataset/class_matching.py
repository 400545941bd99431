"""Matches classes by name, so that datasets that are concatenated share one list of classes."""

import collections
import dataclasses
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from pixfeed.base.errors import ConfigError, some_of
from pixfeed.data.roles import fill_of, name_of
from pixfeed.dataset.class_editing import Renumbered, Renumbering
from pixfeed.dataset.dataset import Dataset

Names = tuple[str, ...]


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _keys(names: Names) -> list[tuple[str, int]]:
    """Pair each name with its count so far, since names can repeat, as ImageNet's "crane" does."""
    seen: collections.Counter[str] = collections.Counter()
    keys = []
    for name in map(_normalised, names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _ambiguity(lists: Sequence[Names]) -> str | None:
    """Return the reason why the classes cannot be matched by name, or None if they can."""
    counts = [collections.Counter(map(_normalised, names)) for names in lists]
    times: dict[str, int] = {}
    for name, count in (item for own in counts for item in own.items()):
        if times.setdefault(name, count) != count:
            return f"one has several classes named {name!r}"
    spellings = collections.defaultdict(list)
    for name in times:
        spellings[name.casefold()].append(name)
    for twins in spellings.values():
        if len(twins) > 1 and not any(all(name in own for name in twins) for own in counts):
            return f"{twins[0]!r} and {twins[1]!r} may or may not be one class"
    linked, rest = set(counts[0]), counts[1:]
    while sharing := [own for own in rest if not linked.isdisjoint(own)]:
        rest = [own for own in rest if linked.isdisjoint(own)]
        linked.update(*sharing)
    if rest:
        one, other = some_of(lists[0], 3), some_of(list(rest[0]), 3)
        return f"no name is both in [{one}] and in [{other}]"
    return None


def _refusal(column: str, reason: str, is_label: bool) -> ConfigError:
    remedy = (
        "If a number means the same in all, give each dataset one list, with_classes(names), or "
        "none, with_classes(None)"
        if is_label
        else "If the column is not needed, leave it out with select()"
    )
    return ConfigError(
        f"the datasets' classes for {column!r} cannot be matched by name: {reason}. {remedy}. "
        "If they are different classes, load each dataset with classes= the list of them all."
    )


def _renumbering(ds: Dataset, column: str, numbers: list[int], count: int) -> Renumbering | None:
    """Return the column's renumbering, or None if none is needed. Raises ValueError on failure."""
    spec, role = ds.node.specs[column], ds.schema.roles.get(column)
    is_vector = spec is not None and role is None and spec.shape == (len(numbers),)
    if spec is not None and spec.dtype.kind == "U":
        return None
    if spec is not None and is_vector:
        return Renumbering(np.array(numbers), count, spec.replace(shape=(count,)), True)
    if numbers == list(range(len(numbers))):
        return None
    if spec is None or spec.is_image:
        raise ValueError("it holds pixels, or what a function of yours returns, and no class ids")
    if role is not None and name_of(role) == "mask":
        if max(numbers) > np.iinfo(spec.dtype).max or len(numbers) <= fill_of(role) < count:
            raise ValueError(f"{count} classes and the padding's id do not fit in this mask")
    elif spec.dtype.kind != "f":
        spec = spec.replace(dtype=np.dtype(np.int64))
    return Renumbering(np.array(numbers), count, spec, False)


def _matched(parts: Sequence[Dataset], column: str, lists: Sequence[Names]) -> list[Dataset]:
    """Give one column the same classes in all parts. Raises ValueError if they cannot match."""
    if reason := _ambiguity(lists):
        raise ValueError(reason)
    spelling: dict[tuple[str, int], str] = {}
    for names in lists:
        for key, name in zip(_keys(names), names, strict=True):
            spelling.setdefault(key, name)
    merged = tuple(spelling.values())
    new_numbers = {key: k for k, key in enumerate(spelling)}
    matched = list(parts)
    for k, part in enumerate(parts):
        if (old := part.schema.classes.get(column, merged)) == merged:
            continue
        numbers = [new_numbers[key] for key in _keys(old)]
        schema = part.schema
        columns = [column]
        if column == schema.label_key and schema.target in part.node.specs:
            columns.append(schema.target or "")
        changes = {c: it for c in columns if (it := _renumbering(part, c, numbers, len(merged)))}
        ids = part.info.category_ids
        if column == "box_labels" and ids:
            by_number = dict(zip(numbers, ids, strict=False))
            ids = tuple(by_number.get(number, -1) for number in range(len(merged)))
        elif column == schema.label_key and "box_labels" not in schema.classes:
            ids = tuple(numbers[label] for label in ids)
        info = dataclasses.replace(part.info, category_ids=ids)
        node = Renumbered(part.node, changes) if changes else part.node
        schema = schema.replace(classes={**schema.classes, column: merged})
        matched[k] = Dataset(node, schema, info, part.hints)
    return matched


def with_common_classes(
    parts: Sequence[Dataset], needed: Collection[str]
) -> tuple[Sequence[Dataset], list[str]]:
    """Return the parts with one class numbering, and the columns that could not be matched.

    The first part with names keeps its numbers, and new names are appended. A part with no names
    is untouched. It is a ConfigError if one of the `needed` columns cannot be matched.
    """
    unmatched = []
    for column in dict.fromkeys(name for part in parts for name in part.schema.classes):
        lists = list(dict.fromkeys(filter(None, (p.schema.classes.get(column) for p in parts))))
        if len(lists) > 1 and all(column in part.node.specs for part in parts):
            try:
                parts = _matched(parts, column, lists)
            except ValueError as error:
                if column in needed:
                    is_label = column == parts[0].schema.label_key
                    raise _refusal(column, str(error), is_label) from None
                unmatched.append(column)
    return parts, unmatched


def common_category_ids(parts: Sequence[Dataset]) -> tuple[int, ...]:
    """Return `info.category_ids` for parts that share one class numbering."""
    found = list(dict.fromkeys(part.info.category_ids for part in parts))
    if "box_labels" in parts[0].schema.classes:  # each class's id, from the first that has one
        known = zip(*filter(None, found), strict=False)
        return tuple(next((k for k in ids if k != -1), -1) for ids in known)
    if len(found) == 1:
        return found[0]
    return tuple(sorted(set().union(*found))) if all(found) else ()
