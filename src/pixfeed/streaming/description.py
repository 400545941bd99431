"""Describes a streamed dataset's columns, which must be known before any shard is read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.data import roles
from pixfeed.data.schema import Assumption, Info, Schema
from pixfeed.data.spec import Spec
from pixfeed.dataset.build import common_spec
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Specs
from pixfeed.formats.class_table import in_order
from pixfeed.store.writing import Json


class Description(NamedTuple):
    """The columns and metadata of a shard or a split.

    `has_own_classes` is true if the class names are only those that occur in its rows.
    """

    specs: Specs
    schema: Schema
    info: Info
    has_own_classes: bool = False

    @classmethod
    def of(cls, ds: Dataset, has_own_classes: bool = False) -> "Description":
        return cls(dict(ds.node.specs), ds.schema, ds.info, has_own_classes)

    @property
    def classes(self) -> Sequence[str] | None:
        return self.schema.classes.get(self.schema.label_key or "")

    def with_classes(self, classes: Sequence[str]) -> "Description":
        """Return the description that holds once each shard is renumbered to `classes`."""
        label = self.schema.label_key
        if label is None or (spec := self.specs[label]) is None or self.classes == tuple(classes):
            return self
        if spec.shape and self.classes:
            spec = spec.replace(shape=(len(classes),))
        elif self.classes or spec.dtype.kind == "U":
            spec = Spec((), np.dtype(np.int64))
        schema = self.schema.replace(classes={**self.schema.classes, label: tuple(classes)})
        return self._replace(specs=self.specs | {label: spec}, schema=schema)

    def to_json(self) -> Json:
        """Serialize all but `info`, which the indexed formats do not have."""
        specs = {k: v.to_json() for k, v in self.specs.items() if v}
        fields = ("names", "image_key", "label_key", "spare", "classes")
        schema = {name: getattr(self.schema, name) for name in fields}
        schema["assumptions"] = [[*it, []] for it in self.schema.assumptions]  # the third is unused
        schema["roles"] = {name: roles.to_json(role) for name, role in self.schema.roles.items()}
        return {"specs": specs, "has_own_classes": self.has_own_classes, **schema}

    @classmethod
    def from_json(cls, saved: Json) -> "Description":
        specs: Specs = {name: Spec.from_json(spec) for name, spec in saved["specs"].items()}
        schema = Schema(
            tuple(saved["names"]),
            saved["image_key"],
            saved["label_key"],
            tuple(saved["spare"]),
            {name: tuple(names) for name, names in saved["classes"].items()},
            {
                name: role
                for name, it in saved.get("roles", {}).items()
                if (role := roles.from_json(name, it))
            },
            assumptions=tuple(Assumption(what, remedy) for what, remedy, _ in saved["assumptions"]),
        )
        return cls(specs, schema, Info(), saved["has_own_classes"])


def merged(parts: Sequence[tuple[str, Description]]) -> Description:
    """Merge the descriptions of named shards, dropping spare columns that they disagree on."""
    if has_own := any(part.has_own_classes for _, part in parts):
        names = in_order(name for _, part in parts for name in part.classes or ())
        parts = [(where, part.with_classes(names)) for where, part in parts]
    first = parts[0][1]
    specs = dict(first.specs)
    left_out: set[str] = set()
    for where, part in parts[1:]:
        left_out |= part.specs.keys() - specs.keys()
        for name in list(specs):
            try:
                specs[name] = common_spec([specs[name], part.specs[name]])
            except (KeyError, ValueError):
                if name in first.schema.names:
                    raise DataError(
                        f"{where} has {part.specs.get(name) or 'nothing'} for {name!r}, but "
                        f"{parts[0][0]} has {first.specs[name]}"
                    ) from None
                left_out.add(name)
                del specs[name]
    assumptions = first.schema.assumptions
    if left_out:
        what = f"the shards disagree on the spare columns {sorted(left_out)}, which are left out"
        assumptions = (*assumptions, Assumption(what))
    spare = tuple(name for name in first.schema.spare if name in specs)
    schema = first.schema.replace(spare=spare, assumptions=assumptions)
    return Description(specs, schema, first.info, has_own)
