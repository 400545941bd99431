"""The Dataset class: a lazy, immutable mapping from row number to example."""

import copy
import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, UnknownKeyError, printable, suggest
from pixfeed.base.hashing import digest, key_of
from pixfeed.base.text import is_text
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import SizeColumn
from pixfeed.data.roles import Role
from pixfeed.data.schema import Assumption, Info, LoaderHints, Schema
from pixfeed.data.spec import Spec
from pixfeed.dataset import access, annotations, arrays, caching, class_editing, repeats, splitting
from pixfeed.dataset.callers import callers_request
from pixfeed.dataset.chaining import transformed
from pixfeed.dataset.labels import has_class, labels_of
from pixfeed.dataset.lookalikes import refuse_left_behind, with_object_lists
from pixfeed.dataset.nodes import Concat, Cut, Node, Renaming, Shuffle, Take
from pixfeed.dataset.row_nodes import FilteredObjects
from pixfeed.ops.base import Transform
from pixfeed.ops.user import chain_of

Example = dict[str, Any]
_NO_HINTS = LoaderHints()
# A shuffle of up to this many rows is kept as a table, which is faster to look up.
_TABLED_SHUFFLE = 1 << 20


class Dataset:
    """A lazy, immutable dataset of rows with named columns.

    Create one with `load` or `from_arrays`. Indexing with an integer returns one example, as a
    dict. Slicing, and methods such as `map` and `split`, return a new view and leave the original
    unchanged.

    The constructor, and the attributes `node`, `schema` and `hints`, are internal.

    >>> ds[0]["image"].shape, len(ds[2:5])
    ((32, 32, 3), 3)
    """

    def __init__(
        self, node: Node, schema: Schema, info: Info, hints: LoaderHints = _NO_HINTS
    ) -> None:
        self.node, self.schema, self._info, self.hints = node, schema, info, hints

    def __reduce__(self) -> tuple[Any, ...]:
        # With the nodes listed from the leaves up, pickle never has to descend a deep tree.
        return _unpickled, (type(self), self.node.tree(), self.schema, self._info, self.hints)

    def __len__(self) -> int:
        return self.node.length

    def __repr__(self) -> str:
        roles = {name: f" as {role}" for name, role in self.roles.items()}
        parts = [repr(self._info.name)] if self._info.name else []
        parts.append(f"{len(self)} rows")
        parts += [f"{k}: {spec or '?'}{roles.get(k, '')}" for k, spec in self.columns.items()]
        if self.classes:
            parts.append(f"{len(self.classes)} classes")
        if self.schema.spare:
            parts.append(f"spare: {list(self.schema.spare)}")
        if self.assumptions:
            parts.append(f"assumed: {[assumption.what for assumption in self.assumptions]}")
        return printable(f"Dataset({', '.join(parts)})")

    @property
    def columns(self) -> dict[str, Spec | None]:
        """The spec of each column in the batches, with its `kind`, `shape` and `dtype`.

        The spec is None if the column is the output of a user's function.
        """
        return {name: self.node.specs[name] for name in self.schema.names}

    @property
    def spare(self) -> dict[str, Spec | None]:
        """The specs of the source's other columns, which batches leave out.

        Read one with `column`, or put it in the batches with `select`.
        """
        return {name: self.node.specs[name] for name in self.schema.spare}

    @property
    def assumptions(self) -> list[Assumption]:
        """The assumptions that `load` made about the data, including anything that it left out.

        Each has `what`, a description, and `remedy`, which says how to override it.
        """
        return list(self.schema.assumptions)

    @property
    def layout(self) -> dict[str, str | list[str]] | None:
        """The path patterns that matched the dataset's files, or None if a manifest lists them."""
        return copy.deepcopy(dict(self.schema.layout)) if self.schema.layout else None

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each column that has one: a name such as "mask", or an options object."""
        return self.schema.shown_roles

    @property
    def info(self) -> Info:
        """The dataset's description, version, homepage, licence, citation and `supervised_keys`."""
        return dataclasses.replace(self._info, supervised_keys=self.schema.keys)

    @property
    def classes(self) -> list[str] | None:
        """The class names in label order, or None if the classes have no names.

        A dataset with no label column returns the class names of its boxes or its mask.
        """
        if self.schema.label_key:
            return self.classes_of(self.schema.label_key) or None
        roles = self.roles
        for name in ("box_labels", *roles):
            if name in roles and (names := self.classes_of(name)):
                return names
        return None

    def classes_of(self, name: str) -> list[str] | None:
        """Return the class names of a column, such as CIFAR-100's "coarse_label", or None.

        >>> ds.classes_of("label")
        ['cat', 'dog']
        """
        return list(self.schema.classes[name]) if name in self.schema.classes else None

    @property
    def indices(self) -> np.ndarray:
        """The index of each row in the source or concatenation that this view was taken from."""
        steps = self.node.descend(np.arange(len(self)))
        return next(rows for node, rows in steps if isinstance(node, Concat) or not node.parents)

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Example: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "Dataset": ...
    def __getitem__(self, key: Any) -> "Example | Dataset":
        """Return one example for an integer, or a view for a slice, indices or a boolean mask."""
        if isinstance(key, slice):
            part = self._take(range(len(self))[key])
            # `ds[rank::world_size]` may be a rank's shard, but `ds[::2]` names no rank.
            if key.start is not None and (key.step or 1) > 1 and 0 <= key.start < key.step:
                part.node.note_cut(Cut(int(key.start), int(key.step), is_slice=True))
            return part
        is_scalar = isinstance(key, numbers.Integral) or getattr(key, "ndim", None) == 0
        if not is_scalar or np.asarray(key).dtype.kind not in "iuO":
            return self._take(splitting.rows_of(key, len(self)))
        return self._example(int(key))

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def read(self) -> dict[str, Any]:
        """Read the whole dataset into memory, as a dict with one array for each column.

        A column whose rows vary in length, such as boxes, is a list. Images must all be one size.

        >>> ds.read()["image"].shape
        (8, 32, 32, 3)
        """
        return access.read_all(self.node, self.schema.names)

    def column(self, name: str) -> Any:
        """Read one column for all rows, as `read` would, without reading the other columns.

        Args:
            name: A column in `columns` or `spare`, "size" (the height and width of each source
                image) or, if the images are files, "path".

        >>> ds.column("size")[0].tolist()
        [32, 32]
        """
        return access.read_all(self.node, self._known(name))[name]

    def map(
        self, *transforms: Transform | Sequence[Transform], seed: int | None = None
    ) -> "Dataset":
        """Return a view that applies transforms to the images as they are read.

        Columns with a role, such as masks and boxes, are kept aligned with the image.

        Args:
            transforms: Transforms, or lists of them, applied in order.
            seed: Gives each row the same random parameters in every epoch. By default, a loader
                samples new ones each epoch.

        >>> ds.map(T.CenterCrop(24))[0]["image"].shape
        (24, 24, 3)
        """
        seed = None if seed is None else checks.seed(seed)
        label = self.node.specs.get(self.schema.label_key or "")
        is_vector = label is not None and len(label.shape) == 1 and label.is_fixed
        count = label.shape[0] if label and is_vector else len(self.classes or ())
        chain = [step.for_classes(count) for step in chain_of("map", transforms)]
        return derived(self, *transformed(self.node, self.schema, chain, seed))

    def with_columns(self, **columns: Any) -> "Dataset":
        """Return a view with columns added or replaced. A replaced column keeps its role.

        Args:
            columns: For each name, an array, `pf.files`, or a list of strings or of arrays, with
                one entry per row.

        >>> ds[:2].with_columns(note=["a cat", "a dog"])[1]["note"]
        'a dog'
        """
        image, label = self.schema.keys
        made: dict[str, Column] = {}
        for name, values in columns.items():
            column = arrays.column_of(name, values)
            if len(column) != len(self):
                raise ConfigError(f"{name} has {len(column)} rows; the dataset has {len(self)}")
            if name == image:
                column = arrays.as_image(name, column)
            made[name] = arrays.as_label(column) if name == "label" else column
        schema = self.schema.showing([*made]).replace(
            label_key=label or ("label" if "label" in made else None),
            left_behind=tuple(name for name in self.schema.left_behind if name not in made),
        )
        if image in made and "size" not in (*schema.names, *schema.spare):
            made["size"] = SizeColumn(made[image])
        node = Renaming(self.node, {name: name for name in self.node.specs} | made)
        if image in made:
            annotations.check_new_images(self.node, node, schema, made)
        return derived(self, annotations.with_inherited_roles(node, schema, made), schema)

    def with_roles(self, **roles: Role | None) -> "Dataset":
        """Declare columns as masks, boxes and so on, so that transforms move them with the image.

        Args:
            roles: For each column, "image", "mask", "boxes", "keypoints", "instance_masks",
                "objects" (one value per box), or a `Mask`, `Boxes` or `Keypoints` with options.
                None makes transforms leave the column unchanged.

        >>> ds.with_columns(seg=np.zeros((8, 32, 32), "u1")).with_roles(seg="mask").roles
        {'seg': 'mask'}
        """
        self._known(*roles)
        if roles.get(self.schema.image_key) not in (None, "image"):
            raise ConfigError(f"{self.schema.image_key!r} is the image, and can have no other role")
        others = {name: role for name, role in roles.items() if name != self.schema.image_key}
        refuse_left_behind(self.schema, (name for name in others if others[name] is not None))
        ds = annotated(self, others)
        annotations.check_objects(ds.node, ds.schema.roles, others)
        return ds

    def with_classes(self, names: Sequence[str] | None) -> "Dataset":
        """Set the class names of the label column, without changing the labels.

        Args:
            names: The class names in label order, or None to remove them.

        >>> ds.with_classes(["no", "yes"]).classes
        ['no', 'yes']
        """
        label = self.schema.label_key
        if label is None or isinstance(names, str):
            raise ConfigError("with_classes needs a label column and a list of names")
        classes = {key: value for key, value in self.schema.classes.items() if key != label}
        if names is not None:
            classes[label] = tuple(map(str, names))
        return derived(self, self.node, self.schema.replace(classes=classes))

    def keep_classes(self, names: Sequence[str | int] | str | int) -> "Dataset":
        """Keep only the given classes, renumbered from 0 in the order given.

        Rows with another label and boxes of another class are dropped. In a mask, pixels of other
        classes are set to the mask's fill value, which is usually 255.

        Args:
            names: Class names, or class numbers.

        >>> ds.keep_classes(["dog"]).column("label").tolist()
        [0, 0, 0, 0]
        """
        names = [names] if isinstance(names, str | int | np.integer) else list(names)
        return self._edited(class_editing.keeping(self.node, self.schema, names))

    def remap_classes(self, mapping: Mapping[Any, str | int | None]) -> "Dataset":
        """Rename, merge or drop classes in labels, boxes and masks.

        Args:
            mapping: Maps old names or numbers to new names, or to new numbers. None drops a class,
                as `keep_classes` does. Classes that are not listed keep their name, or their
                number.

        >>> ds.remap_classes({"cat": "pet", "dog": "pet"}).classes
        ['pet']
        """
        return self._edited(class_editing.remapping(self.node, self.schema, mapping))

    def _edited(self, edits: Mapping[str, class_editing.Edit]) -> "Dataset":
        return Dataset(*class_editing.edited(self.node, self.schema, self._info, edits), self.hints)

    def filter_objects(self, fn: Callable[[dict[str, np.ndarray]], Any]) -> "Dataset":
        """Drop objects, each with its box, label, keypoints and instance mask. No row is dropped.

        Args:
            fn: Takes a dict of one row's per-object columns, and returns a boolean array that is
                True for the objects to keep.

        >>> found = ds[:1].with_columns(boxes=[[[0, 0, 2, 9], [5, 5, 9, 9]]])
        >>> found = found.with_roles(boxes="boxes")
        >>> found.filter_objects(lambda objects: objects["boxes"][:, 0] > 0)[0]["boxes"].tolist()
        [[5.0, 5.0, 9.0, 9.0]]
        """
        if not callable(fn):
            raise ConfigError(f"fn must be callable, not {fn!r}")
        node, schema = with_object_lists(self.node, self.schema)
        return derived(self, FilteredObjects(node, schema, fn), schema)

    def with_info(self, **fields: Any) -> "Dataset":
        """Return a view with some fields of `info` changed.

        Args:
            fields: New values, such as `name="pets"`. Pass `supervised_keys=(image, label)` to
                choose which columns are the image and the label.

        >>> ds.with_info(name="pets").info.name
        'pets'
        """
        for field in fields:
            checks.choice("a field of info", field, [f.name for f in dataclasses.fields(Info)])
        keys = fields.pop("supervised_keys", self.schema.keys)
        image, label = checks.pair("supervised_keys", keys)
        if (image, label) != self.schema.keys:
            self._known(image, *([] if label is None else [label]))
        node = self.node
        schema = self.schema.replace(image_key=image, label_key=label)
        if image != self.schema.image_key and "size" not in (*schema.names, *schema.spare):
            node = Renaming(node, {name: name for name in node.specs if name != "size"})
        return Dataset(node, schema, dataclasses.replace(self._info, **fields), self.hints)

    def select(self, *names: str) -> "Dataset":
        """Keep only the given columns, in the order given. Spare columns can be selected too.

        >>> ds.select("label")
        Dataset(8 rows, label: int64, 2 classes)
        """
        if not names:
            raise ConfigError("select needs the name of at least one column")
        names = self._known(*dict.fromkeys(names))
        refuse_left_behind(self.schema, names)
        label = self.schema.label_key if self.schema.label_key in names else None
        return derived(self, self.node, self.schema.replace(names=names, label_key=label, spare=()))

    def rename(self, **old_to_new: str) -> "Dataset":
        """Rename columns, as in `rename(old="new")`. Transforms and `as_tuple` use the new names.

        >>> ds.rename(image="x").info.supervised_keys
        ('x', 'label')
        """
        self._known(*old_to_new)
        for name in self.schema.roles:  # "image2.boxes" goes with "image2"
            view, dot, rest = name.partition(".")
            if dot and view in old_to_new:
                old_to_new.setdefault(name, f"{old_to_new[view]}.{rest}")
        names = [old_to_new.get(name, name) for name in self.schema.names]
        if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
            raise ConfigError(f"rename must leave distinct names, but gives {names}")
        hidden = [name for name in self.node.specs if name not in self.schema.names]
        sources = {old_to_new.get(name, name): name for name in (*hidden, *self.schema.names)}
        schema = self.schema.renamed(old_to_new, [*sources.values()])
        return derived(self, Renaming(self.node, sources), schema)

    def shuffled(self, seed: int = 0) -> Self:
        """Return a view with the rows in one fixed random order, which depends on `seed`.

        To reshuffle every epoch, give the `Loader` `shuffle=True` instead.

        >>> ds.shuffled(1).indices.tolist()
        [1, 5, 0, 7, 2, 3, 6, 4]
        """
        order = Shuffle(len(self), key_of("shuffled", checks.seed(seed)))
        return self._take(order.at(np.arange(len(self))) if len(self) <= _TABLED_SHUFFLE else order)

    def split(
        self,
        *fractions_or_counts: float,
        seed: int = 0,
        shuffle: bool = True,
        stratify: Any = None,
        groups: Any = None,
    ) -> list[Self]:
        """Split the rows into disjoint parts, such as train and validation.

        Rows that share an image, as when a table lists a file twice, stay in the same part.

        Args:
            fractions_or_counts: The size of each part, as fractions or as row counts. A single
                number returns two parts: that one and the rest.
            shuffle: Whether to assign rows at random. False takes them in their current order.
            stratify: Values whose proportions every part keeps: True for the label, a column name,
                or an array. A row with several boxes or tags counts as its rarest class.
            groups: A column name or an array. Rows with the same value, such as a patient id, stay
                in the same part, so the sizes are approximate.

        >>> [len(part) for part in ds.split(0.75, stratify=True)]
        [6, 2]
        """
        ends = splitting.cut_points(fractions_or_counts, len(self))
        seed, shuffle = checks.seed(seed), checks.flag("shuffle", shuffle)
        firsts = repeats.first_rows(self.node, self.schema.image_key)
        if firsts is None and groups is None and (stratify is None or stratify is False):
            ordered = self.shuffled(seed) if shuffle else self
            return [ordered._take(range(a, b)) for a, b in itertools.pairwise([0, *ends])]
        order = (
            splitting.permutation(len(self), "shuffled", seed) if shuffle else np.arange(len(self))
        )
        return [self._take(rows) for rows in self._parts(order, ends, stratify, groups, firsts)]

    def folds(
        self, k: int, stratify: Any = None, groups: Any = None, seed: int = 0
    ) -> list[tuple[Self, Self]]:
        """Return `k` (train, validation) pairs for k-fold cross-validation.

        Each row is in exactly one validation part. Every part keeps the dataset's row order.

        Args:
            k: The number of folds, from 2 to the number of rows.
            stratify: Values whose proportions every fold keeps, as in `split`.
            groups: Rows with the same value stay in the same fold, as in `split`.

        >>> [(len(train), len(validation)) for train, validation in ds.folds(2, stratify=True)]
        [(4, 4), (4, 4)]
        """
        k = checks.integer("k", k, 2, max(len(self), 2))
        order = splitting.permutation(len(self), "folds", checks.seed(seed))
        ends = [len(self) * (number + 1) // k for number in range(k)]
        firsts = repeats.first_rows(self.node, self.schema.image_key)
        parts = map(np.sort, self._parts(order, ends, stratify, groups, firsts))
        return [
            (self._take(np.delete(np.arange(len(self)), rows)), self._take(rows)) for rows in parts
        ]

    def shard(self, rank: int, count: int) -> Self:
        """Return part `rank` of `count` contiguous parts, whose sizes differ by at most one.

        >>> ds.shard(1, 2).indices.tolist()
        [4, 5, 6, 7]
        """
        count = checks.integer("count", count, 1)
        rank = checks.integer("rank", rank, 0, count - 1)
        part = self._take(range(rank * len(self) // count, (rank + 1) * len(self) // count))
        part.node.note_cut(Cut(rank, count))
        return part

    def per_class(self, k: int, seed: int = 0) -> Self:
        """Sample `k` random rows from each class that occurs, keeping the dataset's row order.

        Unlabelled rows are left out. Raises `ConfigError` if a class has fewer than `k` rows.

        >>> len(ds.per_class(3))
        6
        """
        k, labels = checks.integer("k", k, 0), labels_of(self, "per_class")
        order = splitting.permutation(len(self), "per_class", checks.seed(seed))
        order = order[has_class(self, labels)[order]]
        ranks, sizes = splitting.ranks_in_group(labels[order])
        if len(order) and sizes.min() < k:
            label = labels[order[sizes.argmin()]]
            raise ConfigError(f"k is {k}, but class {label} has only {sizes.min()} rows")
        return self._take(np.sort(order[ranks < k]))

    def in_tfds_order(self, split: str = "train", keys: Sequence[Any] | None = None) -> Self:
        """Return the rows in the order in which TensorFlow Datasets (TFDS) stores a split.

        Args:
            split: The TFDS split name. Rows are sorted by the MD5 hash of this name and their key.
            keys: Each row's TFDS example key. The default is the row's index.

        >>> ds.in_tfds_order().indices.tolist()
        [6, 5, 4, 0, 3, 1, 7, 2]
        """
        if keys is not None and len(keys) != len(self):
            raise ConfigError(f"keys has {len(keys)} values, but there are {len(self)} rows")
        order = splitting.tfds_order(split, range(len(self)) if keys is None else keys)
        return self._take(splitting.rows_of(order, len(self)))

    def cache(self) -> "Dataset":
        """Apply the transforms so far once, and store the raw pixels in the cache directory.

        Returns a dataset that reads the stored rows. Later runs reuse them as long as the source
        files and the transforms are unchanged. Random transforms before `cache` need a seed.

        >>> ds.map(T.Resize(16)).cache()[0]["image"].shape
        (16, 16, 3)
        """
        node, schema = repeats.recorded(self.node, self.schema)
        everything = derived(self, node, schema.showing(schema.spare))
        return derived(self, caching.cached_node(everything), schema)

    def to_ray(self) -> Any:
        """Convert to a `ray.data.Dataset`, whose tasks each read one slice, in row order."""
        from pixfeed.dataset.ray import to_ray

        return to_ray(self)

    def _take(self, rows: range | np.ndarray | Shuffle) -> Self:
        return type(self)(Take(self.node, rows), self.schema, self._info, self.hints)

    def _known(self, *names: str) -> tuple[str, ...]:
        for name in names:
            if not isinstance(name, str) or name not in self.node.specs:
                known = [*self.schema.names, *self.schema.spare]
                raise UnknownKeyError(f"no column {name!r}, only {known}.{suggest(name, known)}")
        return names

    def _for_each_row(self, argument: str, value: Any) -> np.ndarray:
        """Return one value per row, given True (for the label), a column name or an array."""
        if value is True:
            return labels_of(self, argument)
        if isinstance(value, str):
            value = access.read_all(self.node, self._known(value))[value]
        if isinstance(value, list) and value and not np.isscalar(value[0]):
            raise ConfigError(f"{argument} needs one value for each row, not a list")
        if np.shape(value) != (len(self),):
            raise ConfigError(f"{argument} has shape {np.shape(value)}; there are {len(self)} rows")
        return np.asarray(value)

    def _strata(self, stratify: Any) -> np.ndarray:
        """Return each row's stratum. A row with several boxes or tags takes its rarest class."""
        if stratify is True and self.schema.label_key is None and "box_labels" in self.node.specs:
            stratify = "box_labels"
        name: Any = self.schema.label_key if stratify is True else stratify
        spec = self.node.specs.get(name) if isinstance(name, str) else None
        if spec is None or len(spec.shape) != 1:
            return self._for_each_row("stratify", stratify)
        rows = access.read_all(self.node, [name])[name]
        return splitting.rarest_classes(rows if spec.is_list else [*map(np.flatnonzero, rows)])

    def _parts(
        self,
        order: np.ndarray,
        ends: Sequence[int],
        stratify: Any,
        groups: Any,
        firsts: np.ndarray | None,
    ) -> list[np.ndarray]:
        strata = None if stratify is None or stratify is False else self._strata(stratify)
        if groups is not None:
            groups = self._for_each_row("groups", groups)
            groups = groups if firsts is None else splitting.joined_groups(groups, firsts)
            return splitting.grouped(order, groups, strata, ends)
        if firsts is not None:
            parts = splitting.by_image(order, firsts, strata, ends)
            wanted = np.diff([0, *ends])
            if all(len(part) or not count for part, count in zip(parts, wanted, strict=True)):
                return parts
            too_few = "the dataset has only {} different images"
            return splitting.grouped(order, firsts, strata, ends, too_few)
        if strata is None:
            return np.split(order, ends[:-1])
        return splitting.stratified(order, strata, ends)

    def _example(self, row: int) -> Example:
        rows = splitting.rows_of([row], len(self))
        request = callers_request(self.node, rows)
        batch = access.read_rows(self.node, rows, self.schema.names, request)
        return {k: v.item() if is_text(v) and v.ndim == 1 else v[0] for k, v in batch.items()}


def _unpickled(kind: type[Dataset], nodes: list[Node], *rest: Any) -> Dataset:
    return kind(nodes[-1], *rest)


def derived(ds: Dataset, node: Node, schema: Schema | None = None) -> Dataset:
    """Return a dataset over another node, with the info and hints of `ds`."""
    return Dataset(node, schema or ds.schema, ds._info, ds.hints)


def assuming(ds: Dataset, assumptions: Iterable[Sequence[Any]]) -> Dataset:
    """Add assumptions to a dataset. They may be plain lists, as read back from the cache."""
    more = [Assumption(*cells) for cells in assumptions]
    everything = tuple(dict.fromkeys([*ds.schema.assumptions, *more]))
    return derived(ds, ds.node, ds.schema.replace(assumptions=everything))


def annotated(ds: Dataset, roles: Mapping[str, Any]) -> Dataset:
    """Set roles as `with_roles` does, but check each row only when it is read."""
    return derived(ds, *annotations.with_roles(ds.node, ds.schema, roles)) if roles else ds


def fingerprint(ds: Dataset) -> str:
    """Return a hash that identifies the dataset's rows and columns in a loader's state."""
    return digest(len(ds), sorted(ds.schema.names), ds.node.fingerprint())
