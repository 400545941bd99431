"""The Dataset class: a lazy, immutable mapping from row number to example."""

import dataclasses
import itertools
import numbers
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from pixfeed.base import checks
from pixfeed.base.cores import cpu_count
from pixfeed.base.errors import ConfigError, DataError, SlotError, UnknownKeyError, suggest, warn
from pixfeed.base.hashing import digest, key_of
from pixfeed.base.memory import Workspace
from pixfeed.dataset import arrays, selection, sweeping
from pixfeed.dataset.columns import Column
from pixfeed.dataset.info import Info
from pixfeed.dataset.mapped import Layer, stacked
from pixfeed.dataset.nodes import Node, Renaming, Request, Shuffle, Take, Values
from pixfeed.ops.base import Transform
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import chain_of

Example = dict[str, Any]
Classes = Mapping[str, tuple[str, ...]]

_TABLED_SHUFFLE = 1 << 20


class Dataset:
    """Rows of named columns. Get one from `load` or `from_arrays`; every method gives a view."""

    def __init__(self, layer: Layer, info: Info, classes: Classes) -> None:
        self._layer, self._node, self._info, self._classes = layer, layer.node, info, classes

    def __reduce__(self) -> tuple[Any, ...]:
        # With the nodes listed from the leaves up, pickle never has to descend a deep tree.
        return _unpickled, (self._node.tree(), self._layer, self._info, self._classes)

    def __len__(self) -> int:
        return self._node.length

    def __repr__(self) -> str:
        name = f"{self._info.name!r}, " if self._info.name else ""
        columns = ", ".join(f"{name}: {spec or '?'}" for name, spec in self.columns.items())
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return f"Dataset({name}{len(self)} rows, {columns}{classes})"

    @property
    def columns(self) -> dict[str, Spec | None]:
        """Each column's `shape` and `dtype`; None where a user's function decides them."""
        return {name: self._node.specs[name] for name in self._layer.names}

    @property
    def info(self) -> Info:
        """Description, version, homepage, licence, citation and `supervised_keys`."""
        return dataclasses.replace(self._info, supervised_keys=self._layer.keys)

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, or None if the source gives none."""
        return self.classes_of(self._layer.keys[1] or "")

    def classes_of(self, name: str) -> list[str] | None:
        """The class names of any label column, such as CIFAR-100's "coarse_label"."""
        return list(self._classes[name]) if name in self._classes else None

    @property
    def indices(self) -> np.ndarray:
        """This view's rows in the source or concatenation that it was taken from."""
        return self._node.base_rows(np.arange(len(self)))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Example: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "Dataset": ...
    def __getitem__(self, key: Any) -> "Example | Dataset":
        """One example for an integer; a view for a slice, row numbers or a mask."""
        if isinstance(key, slice):
            return self._over(Take(self._node, range(len(self))[key]))
        whole = isinstance(key, numbers.Integral) or getattr(key, "ndim", None) == 0
        if not whole or np.asarray(key).dtype.kind not in "iuO":
            return self._over(Take(self._node, selection.rows_of(key, len(self))))
        if getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)():
            self._warn_of_repeats()
        return self._example(int(key))

    def __getitems__(self, rows: Sequence[int]) -> list[Example]:
        """What torch's DataLoader calls for each batch."""
        self._warn_of_repeats()
        return [self._example(row) for row in rows]

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def read(self) -> dict[str, np.ndarray]:
        """Every column as one array."""
        return self._read(self._layer.names)

    def column(self, name: str) -> np.ndarray:
        """One column as an array, without reading the others. File sources also have "path"."""
        return self._read(self._known(name))[name]

    def map(
        self, *transforms: Transform | Sequence[Transform], seed: int | None = None
    ) -> "Dataset":
        """Transform the images. A Loader draws afresh each epoch, unless `seed` fixes the draws."""
        seed = None if seed is None else checks.seed(seed)
        count = len(self.classes or ())
        chain = [step.for_classes(count) for step in chain_of("map", transforms)]
        return Dataset(self._layer.mapped(chain, seed), self._info, self._classes)

    def shuffled(self, seed: int = 0) -> "Dataset":
        """The rows in one fixed random order."""
        order = Shuffle(len(self), key_of("shuffled", checks.seed(seed)))
        small = len(self) <= _TABLED_SHUFFLE
        return self._over(Take(self._node, order.at(np.arange(len(self))) if small else order))

    def split(
        self, *fractions_or_counts: float, seed: int = 0, shuffle: bool = True, stratify: Any = None
    ) -> list["Dataset"]:
        """Disjoint parts; one number alone gives that part and the rest.

        `stratify` (True for the label, a column's name, or an array) keeps groups in proportion.
        """
        ends = selection.cut_points(fractions_or_counts, len(self))
        seed, shuffle = checks.seed(seed), checks.flag("shuffle", shuffle)
        if stratify is None or stratify is False:
            ordered = self.shuffled(seed) if shuffle else self
            return [ordered[a:b] for a, b in itertools.pairwise([0, *ends])]
        if stratify is True or isinstance(stratify, str):
            stratify = self._labels("stratify") if stratify is True else self.column(stratify)
        if np.shape(stratify) != (len(self),):
            raise ConfigError(
                f"stratify has shape {np.shape(stratify)}; there are {len(self)} rows"
            )
        order = (
            selection.permutation(len(self), "shuffled", seed) if shuffle else np.arange(len(self))
        )
        return [self[rows] for rows in selection.stratified(order, np.asarray(stratify), ends)]

    def shard(self, rank: int, count: int) -> "Dataset":
        """The `rank`-th of `count` contiguous parts, whose sizes differ by at most one."""
        count = checks.integer("count", count, 1)
        rank = checks.integer("rank", rank, 0, count - 1)
        return self[rank * len(self) // count : (rank + 1) * len(self) // count]

    def per_class(self, k: int, seed: int = 0) -> "Dataset":
        """`k` random rows of each class that occurs, in row order."""
        k, labels = checks.integer("k", k, 0), self._labels("per_class")
        order = selection.permutation(len(self), "per_class", checks.seed(seed))
        order = order[labels[order] != -1]
        ranks, sizes = selection.ranks_in_group(labels[order])
        if len(order) and sizes.min() < k:
            label = labels[order[sizes.argmin()]]
            raise ConfigError(f"k is {k}, but class {label} has only {sizes.min()} rows")
        return self[np.sort(order[ranks < k])]

    def with_columns(self, **columns: Any) -> "Dataset":
        """Add or replace columns, each an array with a row per example."""
        image, label = self._layer.keys
        label = label or ("label" if "label" in columns else None)
        made: dict[str, Column] = {}
        for name, values in columns.items():
            made[name] = arrays.column_of(name, values)
            if len(made[name]) != len(self):
                raise ConfigError(f"{name} has {len(made[name])} rows; the dataset has {len(self)}")
            if name in (image, "label"):
                made[name] = (
                    arrays.as_image(name, made[name])
                    if name == image
                    else arrays.as_label(made[name])
                )
        node = Renaming(self._node, {name: name for name in self._node.specs} | made)
        names = tuple(dict.fromkeys([*self._layer.names, *made]))
        layer = self._layer._replace(node=node, names=names, keys=(image, label))
        return Dataset(layer, self._info, self._classes)

    def with_classes(self, names: Sequence[str] | None) -> "Dataset":
        """Name the labels anew, or forget their names. Their numbers stay."""
        label = self._layer.keys[1]
        if label is None or isinstance(names, str):
            raise ConfigError("with_classes needs a label column and a list of names")
        classes = {key: value for key, value in self._classes.items() if key != label}
        if names is not None:
            classes[label] = tuple(map(str, names))
        return Dataset(self._layer, self._info, classes)

    def with_info(self, **fields: Any) -> "Dataset":
        """Change fields of `info`; `supervised_keys=(image, label)` chooses other columns."""
        for field in fields:
            checks.choice("a field of info", field, [f.name for f in dataclasses.fields(Info)])
        image, label = checks.pair(
            "supervised_keys", fields.pop("supervised_keys", self._layer.keys)
        )
        if (image, label) != self._layer.keys:
            self._known(image, *([] if label is None else [label]))
        layer = self._layer._replace(keys=(image, label))
        return Dataset(layer, dataclasses.replace(self._info, **fields), self._classes)

    def select(self, *names: str) -> "Dataset":
        """Only these columns, in this order."""
        if not names:
            raise ConfigError("select needs the name of at least one column")
        image, label = self._layer.keys
        keys = image, label if label in names else None
        layer = self._layer._replace(names=self._known(*dict.fromkeys(names)), keys=keys)
        return Dataset(layer, self._info, self._classes)

    def rename(self, **old_to_new: str) -> "Dataset":
        """Rename columns. Transforms and `as_tuple` keep following them."""
        self._known(*old_to_new)

        def new(name: Any) -> Any:
            return old_to_new.get(name, name)

        layer = self._layer
        names = tuple(map(new, layer.names))
        if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
            raise ConfigError(f"rename must leave distinct names, but gives {list(names)}")
        hidden = [name for name in self._node.specs if name not in layer.names]
        order = [*hidden, *layer.names]
        node = Renaming(self._node, {new(name): name for name in order})
        keys = new(layer.keys[0]), new(layer.keys[1])
        classes = {new(name): self._classes[name] for name in order if name in self._classes}
        renamed = Layer(node, names, keys, tuple(map(new, layer.views)), new(layer.target))
        return Dataset(renamed, self._info, classes)

    def in_tfds_order(self, split: str = "train", keys: Sequence[Any] | None = None) -> "Dataset":
        """The order in which TFDS stores a split: by the MD5 of its name and each row's key.

        Keys are the row numbers unless given.
        """
        if keys is not None and len(keys) != len(self):
            raise ConfigError(f"keys has {len(keys)} values, but there are {len(self)} rows")
        return self[selection.tfds_order(split, range(len(self)) if keys is None else keys)]

    def to_ray(self) -> Any:
        """A `ray.data.Dataset` whose tasks each read a slice of this one, in order."""
        from pixfeed.dataset.ray import to_ray

        return to_ray(self)

    # What follows is shared with the layers above, but is not public.

    def _over(self, node: Node) -> "Dataset":
        return Dataset(Layer(node, *self._layer[1:]), self._info, self._classes)

    def _known(self, *names: str) -> tuple[str, ...]:
        for name in names:
            if not isinstance(name, str) or name not in self._node.specs:
                known = list(self._layer.names)
                raise UnknownKeyError(f"no column {name!r}, only {known}.{suggest(name, known)}")
        return names

    def _labels(self, purpose: str) -> np.ndarray:
        name = self._layer.keys[1]
        labels = None if name is None else self.column(name)
        if labels is None or labels.ndim != 1:
            raise ConfigError(f"{purpose} needs one label per row, but this is {self}")
        return labels

    def _failure(self, error: SlotError, rows: np.ndarray, name: str = "") -> DataError:
        row = int(rows[error.slot])
        origin = self._node.origin(row)
        return DataError(f"{name or f'row {row}'}{origin and f' ({origin})'}: {error.reason}")

    def _values(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        try:
            return self._node.fetch(rows, names, request)
        except SlotError as error:
            raise self._failure(error, rows) from error.__cause__

    def _batch(
        self, rows: np.ndarray, names: Sequence[str], request: Request | None = None
    ) -> dict[str, np.ndarray]:
        request = request or Request(Workspace())
        try:
            return stacked(self._node.fetch(rows, names, request), request)
        except SlotError as error:
            raise self._failure(error, rows) from error.__cause__

    def _example(self, row: int) -> Example:
        batch = self._batch(selection.rows_of([row], len(self)), self._layer.names)
        return {
            k: v[0].item() if v.dtype.kind == "U" and v.ndim == 1 else v[0]
            for k, v in batch.items()
        }

    def _read(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        has_images = any(spec is None or spec.is_image for spec in map(self._node.specs.get, names))
        self._check_files(has_images)
        size = len(self) * sweeping.row_bytes(self._node, names)
        if size <= sweeping.CHUNK_BYTES or not has_images:
            return self._batch(np.arange(len(self)), names)
        first = self._batch(np.arange(1), names)
        whole = {k: np.empty((len(self), *v.shape[1:]), v.dtype) for k, v in first.items()}
        texts = [name for name in names if first[name].dtype.kind == "U"]
        others = [name for name in names if name not in texts]

        def fill(rows: np.ndarray, space: Workspace) -> None:
            # With row 0 in front, a chunk of another size fails like any other mixed batch.
            for name, values in self._batch(np.append(0, rows), others, Request(space)).items():
                whole[name][rows[0] : rows[-1] + 1] = values[1:]

        for _ in sweeping.sweep(self._node, names, fill, cpu_count()):
            pass
        return whole | self._batch(np.arange(len(self)), texts)

    def _check_files(self, images_too: bool = True) -> None:
        for stamp in self._node.files():
            stamp.check()
        for column, rows in self._node.loose_columns() if images_too else ():
            column.check_rows(rows)

    def _fingerprint(self) -> str:
        return digest(len(self), sorted(self._layer.names), self._node.fingerprint())

    def _warn_of_repeats(self) -> None:
        if self._node.redraws:
            warn(
                "outside a pixfeed Loader, random transforms draw the same for a row every time, "
                "so each epoch of this DataLoader repeats them. Use pf.Loader(framework='torch'), "
                "or pass seed= to map() if that is what you want."
            )


def _unpickled(_: list[Node], layer: Layer, info: Info, classes: Classes) -> Dataset:
    return Dataset(layer, info, classes)
