"""Makes datasets from arrays, from columns, and from other datasets."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.stamps import Stamp
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import SizeColumn
from pixfeed.data.schema import Info, Keys, LoaderHints, Schema
from pixfeed.data.spec import Spec, common_shape
from pixfeed.dataset import arrays
from pixfeed.dataset.class_matching import common_category_ids, with_common_classes
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.many_parts import MANY, ManyParts
from pixfeed.dataset.nodes import ColumnSource, Concat, Specs


def from_columns(
    columns: Mapping[str, Column],
    *,
    keys: Keys | None = None,
    classes: Mapping[str, Sequence[str] | None] | None = None,
    spare: Collection[str] = (),
    paths: Column | None = None,
    watched: Sequence[Stamp] = (),
    info: Info | None = None,
    shard_rows: Sequence[int] | None = None,
    originals: Mapping[str, Column] | None = None,
    sizes: Callable[[Column], Column] = SizeColumn,
) -> Dataset:
    """Create a dataset from columns of equal length, adding the hidden "path" and "size".

    `originals` are the files of columns whose pixels were decoded into the cache.
    """
    columns = dict(columns)
    names = tuple(name for name in columns if name not in spare)
    image, label = keys or arrays.supervised_keys({name: columns[name].spec for name in names})
    if image in columns and keys is None:
        columns[image] = arrays.as_image(image, columns[image])
    if label == "label" and keys is None:
        columns[label] = arrays.as_label(columns[label])
    if paths is None and image in columns:
        paths = columns[image].file_names()
    hidden = {} if paths is None else {"path": paths}
    if image in columns and columns[image].spec.is_image:
        hidden["size"] = sizes(columns[image])
    schema = Schema(
        names,
        image,
        label,
        spare=tuple(name for name in columns if name in spare),
        classes={name: tuple(found) for name, found in (classes or {}).items() if found},
    )
    table = ColumnSource(hidden | columns, watched)
    table.shard_rows, table.originals = shard_rows, dict(originals or {})
    return Dataset(table, schema, info or Info())


def from_arrays(**columns: Any) -> Dataset:
    """Create a dataset from in-memory or memory-mapped arrays, without copying them.

    Images have the shape (rows, height, width, channels), or (rows, height, width) if greyscale.
    The image and the label are the columns named "image" and "label", or else those with another
    common name, such as `x` and `y`.

    Args:
        columns: For each name, an array, `pf.files`, or a list of strings or of arrays. All must
            have the same length.

    >>> pf.from_arrays(image=np.zeros((5, 28, 28), "uint8"), label=[0, 1, 2, 1, 0])
    Dataset(5 rows, image: uint8[28, 28, 1], label: int64)
    """
    if not columns:
        raise ConfigError("from_arrays needs at least one column, such as image=array")
    made = {name: arrays.column_of(name, values) for name, values in columns.items()}
    arrays.check_lengths(made, ConfigError)
    return from_columns(made)


def dataset_list(name: str, datasets: Any) -> list[Dataset]:
    is_list = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
    parts = list(datasets) if is_list else []
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ConfigError(f"{name} must be a list of one or more pixfeed datasets")
    return parts


def common_spec(specs: Sequence[Spec | None]) -> Spec | None:
    """Return a spec that covers all of these. Raises ValueError if there is none."""
    known = [spec for spec in specs if spec is not None]
    if len(known) < len(specs):
        return None
    first = known[0]
    if all(spec == first for spec in known):
        return first
    if all(spec.is_image for spec in known):
        if len({spec.sized(None, None) for spec in known}) == 1:
            return first.sized(None, None)
    elif len({(len(spec.shape), spec.dtype.kind == "U", spec.is_list) for spec in known}) == 1:
        shape = common_shape(spec.shape for spec in known)
        if None not in shape or not any(spec.is_fixed for spec in known):
            return first.replace(shape=shape, dtype=np.result_type(*(spec.dtype for spec in known)))
    raise ValueError


def joined(parts: Sequence[Dataset], names: Sequence[str]) -> Dataset:
    """Concatenate the columns `names` of each part, with their classes matched by name."""
    parts, unmatched = with_common_classes(parts, names)
    first = parts[0]
    specs: Specs = {}
    for name in first.node.specs:
        if name not in unmatched and all(name in part.node.specs for part in parts):
            found = [part.node.specs[name] for part in parts]
            try:
                specs[name] = common_spec(found)
            except ValueError:
                if name in names:
                    listed = " and ".join(dict.fromkeys(map(str, found)))
                    raise ConfigError(f"the datasets disagree on {name!r}: {listed}") from None
    spare = tuple(name for name in first.schema.spare if name in specs)
    classes = {
        name: known
        for part in parts
        for name, known in part.schema.classes.items()
        if name in names or name in spare
    }
    for name in names:
        if len(roles := {part.schema.roles.get(name) for part in parts}) > 1:
            listed = " and ".join(sorted(map(str, roles)))
            raise ConfigError(f"the datasets disagree on the role of {name!r}: {listed}")
    schema = first.schema.replace(
        names=tuple(names),
        label_key=first.schema.label_key if first.schema.label_key in names else None,
        spare=spare,
        left_behind=tuple(name for part in parts for name in part.schema.left_behind),
        assumptions=tuple(dict.fromkeys(a for part in parts for a in part.assumptions)),
        classes=classes,
        roles={name: role for name, role in first.schema.roles.items() if name in specs},
    )
    hints = first.hints if len(parts) == 1 else LoaderHints()
    info = dataclasses.replace(first.info, category_ids=common_category_ids(parts))
    node = (ManyParts if len(parts) > MANY else Concat)([part.node for part in parts], specs)
    return Dataset(node, schema, info, hints)


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Concatenate datasets that have the same columns. Their images may differ in size.

    Classes are matched by name: the first dataset keeps its numbers, and new names are appended.

    >>> len(pf.concat([ds, ds[:2]]))
    10
    """
    parts = dataset_list("datasets", datasets)
    names = parts[0].schema.names
    for number, part in enumerate(parts):
        if set(part.schema.names) != set(names):
            raise ConfigError(
                f"datasets[{number}] has the columns {list(part.schema.names)}, but datasets[0] "
                f"has {list(names)}. Use select() or rename() to make them agree."
            )
    return joined(parts, names)
