"""Makes datasets from arrays, from columns, and from other datasets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, warn
from pixfeed.base.stamps import Stamp
from pixfeed.dataset import arrays
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.info import Info
from pixfeed.dataset.mapped import Keys, Layer
from pixfeed.dataset.nodes import Concat, Specs, Table
from pixfeed.ops.spec import Spec


def from_columns(
    columns: Mapping[str, Column],
    *,
    keys: Keys | None = None,
    classes: Mapping[str, Sequence[str] | None] | None = None,
    paths: Column | None = None,
    watched: Sequence[Stamp] = (),
    info: Info | None = None,
) -> Dataset:
    """A dataset over columns of equal length. `paths` becomes the hidden column "path"."""
    columns = dict(columns)
    image, label = keys or arrays.supervised_keys({k: v.spec for k, v in columns.items()})
    if image in columns and keys is None:
        columns[image] = arrays.as_image(image, columns[image])
    if label == "label" and keys is None:
        columns[label] = arrays.as_label(columns[label])
    table = Table(columns if paths is None else {"path": paths} | columns, watched)
    named = {name: tuple(names) for name, names in (classes or {}).items() if names}
    return Dataset(Layer(table, tuple(columns), (image, label)), info or Info(), named)


def from_arrays(**columns: Any) -> Dataset:
    """A dataset over arrays in memory or memory-mapped, which are not copied.

    Images are rows x height x width x channels, or without the last axis if grey. The image and
    the label are the columns named so, or else those with another usual name such as `x` and `y`.
    """
    if not columns:
        raise ConfigError("from_arrays needs at least one column, such as image=array")
    made = {name: arrays.column_of(name, values) for name, values in columns.items()}
    arrays.check_lengths(made, ConfigError)
    return from_columns(made)


def dataset_list(name: str, datasets: Any) -> list[Dataset]:
    parts = (
        list(datasets)
        if isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
        else []
    )
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ConfigError(f"{name} must be a list of one or more pixfeed datasets")
    return parts


def _common_spec(specs: Sequence[Spec | None]) -> Spec | None:
    """What covers all of these; raises ValueError if nothing does."""
    known = [spec for spec in specs if spec is not None]
    if len(known) < len(specs):
        return None
    first = known[0]
    if all(spec == first for spec in known):
        return first
    if all(spec.is_image for spec in known):
        if len({spec.sized(None, None) for spec in known}) == 1:
            return first.sized(None, None)
    elif len({(spec.shape, spec.dtype.kind == "U") for spec in known}) == 1:
        return first.replace(dtype=np.result_type(*(spec.dtype for spec in known)))
    raise ValueError


def joined(parts: Sequence[Dataset], names: Sequence[str]) -> Dataset:
    """The columns `names` of each part, end to end."""
    first, specs = parts[0], Specs()
    for name in first._node.specs:
        if all(name in part._node.specs for part in parts):
            found = [part._node.specs[name] for part in parts]
            try:
                specs[name] = _common_spec(found)
            except ValueError:
                if name in names:
                    listed = " and ".join(dict.fromkeys(map(str, found)))
                    raise ConfigError(f"the datasets disagree on {name!r}: {listed}") from None
    classes = {}
    for name in names:
        lists = {part._classes[name] for part in parts if name in part._classes}
        if len(lists) > 1:
            warn(f"the datasets have different classes for {name!r}, so the names are dropped")
        elif lists:
            classes[name] = lists.pop()
    image, label = first._layer.keys
    node = Concat([part._node for part in parts], specs)
    keys = image, label if label in names else None
    layer = first._layer._replace(node=node, names=tuple(names), keys=keys)
    return Dataset(layer, first._info, classes)


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The datasets end to end. They must have the same columns; images may differ in size."""
    parts = dataset_list("datasets", datasets)
    names = parts[0]._layer.names
    for number, part in enumerate(parts):
        if set(part._layer.names) != set(names):
            raise ConfigError(
                f"datasets[{number}] has the columns {list(part._layer.names)}, but datasets[0] "
                f"has {list(names)}. Use select() or rename() to make them agree."
            )
    return joined(parts, names)
