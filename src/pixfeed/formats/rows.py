"""A reader's output for each split: lazy columns, with labels not yet numbered."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pixfeed.base.stamps import Stamp
from pixfeed.codecs.masks import Palette
from pixfeed.data.columns import Column
from pixfeed.data.image_columns import EncodedColumn
from pixfeed.data.roles import Role
from pixfeed.data.schema import Assumption, Info, Keys
from pixfeed.dataset.annotations import Annotated
from pixfeed.dataset.build import concat
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import ColumnSource, Renaming, Take
from pixfeed.formats.left_out import LeftOut


class ClassNames(NamedTuple):
    """The class names of one split, which `assemble` numbers together with the other splits'.

    The label column holds indices into `names`, or -1: one for each row, or a list for each row.

    `origin` says how far the names can be trusted. A "declared" list, such as COCO's categories,
    keeps its order. Names of "folders" are sorted, and may turn out to be placeholders unless the
    user has "chosen" them. Names that were "typed" into cells or annotation files are sorted too,
    and are checked for different spellings of one name.
    """

    names: Sequence[str]
    origin: Literal["declared", "folders", "chosen", "typed"] = "typed"
    ids: Sequence[int] = ()  # the source's own id for each name, for `info.category_ids`
    as_vector: bool = False  # whether each row's list becomes a multi-hot vector


@dataclass
class Rows:
    """One split, or one part of it, as it was read."""

    columns: dict[str, Column]
    keys: Keys | None = None  # the image and the label; by default they are found by name
    classes: Mapping[str, Sequence[str] | None] = field(default_factory=dict)  # numbered already
    names: Mapping[str, ClassNames] = field(default_factory=dict)  # not yet numbered
    roles: Mapping[str, Role] = field(default_factory=dict)
    spare: Collection[str] = ()
    paths: Column | None = None
    watched: Sequence[Stamp] = ()  # further files whose change makes the open dataset stale
    info: Info = field(default_factory=Info)
    shard_rows: Sequence[int] | None = None
    layout: Mapping[str, Any] | None = None
    assumptions: Sequence[Assumption] = ()
    left_out: Sequence[LeftOut] = ()  # why rows are missing, which is an error without `skip_bad`
    picked: np.ndarray | None = None  # the rows to keep, in order; None keeps all
    is_from_tfds: bool = False
    left_alone: Sequence[str] = ()  # the columns whose role is None
    incomplete: Collection[str] = ()  # columns of images that some rows lack, and that get no role
    # If False, `assemble` detects masks and second images, and decides how to read mask files.
    are_roles_final: bool = False
    palette: Palette | None = None  # a table of the masks' colours that came with the files
    # Returns a column's masks in the other splits, so that all splits are read the same way.
    other_masks: Callable[[str], Iterable[Column | list[bytes]]] = lambda name: ()
    keeps_mask_values: bool = False  # whether 255 is a value like any other, as in Pascal VOC

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())) if self.picked is None else self.picked)

    def replace(self, **changes: Any) -> "Rows":
        return dataclasses.replace(self, **changes)

    def joined_by(self, other: "Rows") -> "Rows":
        """Return these rows with the extra columns that another reader found for their images."""
        extra = {name: it for name, it in other.columns.items() if name not in self.columns}
        return self.replace(
            columns=self.columns | extra,
            names={**self.names, **other.names},
            roles={**self.roles, **other.roles},
            spare=[*self.spare, *other.spare],
            assumptions=[*self.assumptions, *other.assumptions],
            left_out=[*self.left_out, *other.left_out],
            picked=other.picked,
        )

    @classmethod
    def of(cls, ds: Dataset) -> "Rows | None":
        """Unpack a dataset of image files. Returns None if it was transformed or joined."""
        node: Any = ds.node
        picked, roles = None, {}
        if isinstance(node, Take) and isinstance(node.rows, np.ndarray):
            picked, node = node.rows, node.parents[0]
        if isinstance(node, Annotated):
            roles, node = node.roles, node.parents[0]
        table = node.parents[0] if isinstance(node, Renaming) else node
        if not isinstance(table, ColumnSource) or table.originals:
            return None
        sources = node.sources if isinstance(node, Renaming) else table.columns
        columns = {k: table.columns[v] if isinstance(v, str) else v for k, v in sources.items()}
        if not isinstance(columns.get(ds.schema.image_key), EncodedColumn):
            return None
        return cls(
            {name: columns[name] for name in (*ds.schema.names, *ds.schema.spare)},
            keys=ds.schema.keys,
            classes=ds.schema.classes,
            roles={**ds.schema.roles, **roles},
            spare=ds.schema.spare,
            paths=columns.get("path"),
            watched=table.watched,
            info=ds.info,
            shard_rows=table.shard_rows,
            layout=ds.layout,
            assumptions=ds.assumptions,
            picked=picked,
            is_from_tfds=ds.schema.is_from_tfds,
            left_alone=ds.schema.left_alone,
            are_roles_final=True,
        )


# The parts in a list are concatenated. A custom format returns a Dataset.
Contents = Rows | list[Rows] | Dataset


@dataclass(frozen=True)
class Split:
    """A function that reads a split, with a cheaper one that gives only its class names."""

    read: Callable[[], Contents]
    class_names: Callable[[], Mapping[str, ClassNames]]

    def __call__(self) -> Contents:
        return self.read()


# Each split's name, and a function that reads it. Only the splits asked for are read.
Splits = Mapping[str, Callable[[], Contents]]


class NamedSplits(dict[str, Callable[[], Contents]]):
    """A dict of splits with an optional `default`, which `load` uses if no split is named."""

    default: str | None = None


def parts_of(contents: Contents) -> list[Rows]:
    """Return the parts of a split, or an empty list for a dataset that cannot be unpacked."""
    found = Rows.of(contents) if isinstance(contents, Dataset) else contents
    if found is None:
        return []
    return found if isinstance(found, list) else [found]


def together(splits: Sequence[Contents]) -> Contents:
    """Concatenate several splits."""
    if all(parts := [*map(parts_of, splits)]):
        return [part for some in parts for part in some]
    return splits[0] if len(splits) == 1 else concat(splits)  # type: ignore[arg-type]


def joined_names(parts: Sequence[Rows]) -> dict[str, ClassNames]:
    """Merge the class names of all parts of a split, for each column that has them."""
    joined: dict[str, ClassNames] = {}
    for column, own in (item for part in parts for item in part.names.items()):
        first = joined.setdefault(column, own)
        if list(own.names) != list(first.names):
            ids = dict(zip([*own.names, *first.names], [*own.ids, *first.ids], strict=False))
            names = list(dict.fromkeys([*first.names, *own.names]))
            merged_ids = [ids[name] for name in names] if own.ids and first.ids else []
            joined[column] = first._replace(names=names, ids=merged_ids)
    return joined


def class_names_of(read: Callable[[], Contents]) -> Mapping[str, ClassNames]:
    """Return a split's class names, without reading its rows if possible."""
    return read.class_names() if isinstance(read, Split) else joined_names(parts_of(read()))
