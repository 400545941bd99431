"""The Dataset class: a lazy, immutable mapping from row number to example."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, UnknownKeyError, printable, suggest
from pixfeed.base.hashing import digest
from pixfeed.base.text import is_text
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import SizeColumn
from pixfeed.data.roles import Role
from pixfeed.data.schema import Assumption, Info, LoaderHints, Schema
from pixfeed.data.spec import Spec
from pixfeed.dataset import access, annotations, arrays, caching, class_editing, repeats, splitting
from pixfeed.dataset.callers import callers_request
from pixfeed.dataset.chaining import transformed
from pixfeed.dataset.lookalikes import refuse_left_behind, with_object_lists
from pixfeed.dataset.nodes import Node, Renaming, Shuffle, Take
from pixfeed.dataset.row_nodes import FilteredObjects
from pixfeed.dataset.row_views import RowViews
from pixfeed.ops.base import Transform
from pixfeed.ops.user import chain_of

Example = dict[str, Any]
_NO_HINTS = LoaderHints()


class Dataset(RowViews):
    """Rows of named columns. Get one from `load` or `from_arrays`; every method gives a view.

    Its constructor, and the attributes `node`, `schema` and `hints`, are for pixfeed's own use.

    >>> ds[0]["image"].shape, len(ds[2:5])
    ((32, 32, 3), 3)
    """

    def __init__(
        self, node: Node, schema: Schema, info: Info, hints: LoaderHints = _NO_HINTS
    ) -> None:
        self.node, self.schema, self._info, self.hints = node, schema, info, hints

    def __reduce__(self) -> tuple[Any, ...]:
        # With the nodes listed from the leaves up, pickle never has to descend a deep tree.
        return _unpickled, (self.node.tree(), self.schema, self._info, self.hints)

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
        """Each column's `kind`, `shape` and `dtype`; None where a user's function decides them."""
        return {name: self.node.specs[name] for name in self.schema.names}

    @property
    def spare(self) -> dict[str, Spec | None]:
        """The source's other columns, which `column` reads and `select` puts in the batches."""
        return {name: self.node.specs[name] for name in self.schema.spare}

    @property
    def assumptions(self) -> list[Assumption]:
        """What `load` decided from evidence, or left out. Each has a `what` and a `remedy`."""
        return list(self.schema.assumptions)

    @property
    def layout(self) -> dict[str, str | list[str]] | None:
        """The path patterns that its files were found by, or None if a manifest lists them."""
        return copy.deepcopy(dict(self.schema.layout)) if self.schema.layout else None

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each column that has one: its name, or an object if it has options."""
        return self.schema.shown_roles

    @property
    def info(self) -> Info:
        """Description, version, homepage, licence, citation and `supervised_keys`."""
        return dataclasses.replace(self._info, supervised_keys=self.schema.keys)

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, or None. With no label, those of the boxes or of the mask."""
        keys = [self.schema.label_key] if self.schema.label_key else ["box_labels", *self.roles]
        shown = (key for key in keys if key == self.schema.label_key or key in self.roles)
        return next(filter(None, map(self.classes_of, shown)), None)

    def classes_of(self, name: str) -> list[str] | None:
        """The class names of any label column, such as CIFAR-100's "coarse_label".

        Args:
            name: The column.

        >>> ds.classes_of("label")
        ['cat', 'dog']
        """
        return list(self.schema.classes[name]) if name in self.schema.classes else None

    @property
    def indices(self) -> np.ndarray:
        """This view's rows in the source or concatenation that it was taken from."""
        return self.node.base_rows(np.arange(len(self)))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Example: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "Dataset": ...
    def __getitem__(self, key: Any) -> "Example | Dataset":
        """One example for an integer; a view for a slice, row numbers or a mask."""
        if isinstance(key, slice):
            part = self._take(range(len(self))[key])
            part.node.note_slice(key)
            return part
        whole = isinstance(key, numbers.Integral) or getattr(key, "ndim", None) == 0
        if not whole or np.asarray(key).dtype.kind not in "iuO":
            return self._take(splitting.rows_of(key, len(self)))
        return self._example(int(key))

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def read(self) -> dict[str, Any]:
        """Every column as one array, or for a list column a list.

        >>> ds.read()["image"].shape
        (8, 32, 32, 3)
        """
        return access.read_all(self.node, self.schema.names)

    def column(self, name: str) -> Any:
        """One column as `read` gives it, without reading the others.

        Args:
            name: A column of the batches, a spare one, "size" (each source image's height and
                width) or, for files, "path".

        >>> ds.column("size")[0].tolist()
        [32, 32]
        """
        return access.read_all(self.node, self._known(name))[name]

    def map(
        self, *transforms: Transform | Sequence[Transform], seed: int | None = None
    ) -> "Dataset":
        """Transform the images. A loader draws afresh each epoch, unless `seed` fixes the draws.

        Args:
            transforms: Transforms, or lists of them, in order.
            seed: Fixes the draws.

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
        """Add or replace columns. One that is replaced keeps its role.

        Args:
            columns: For each name an array, `pf.files`, or a list of strings or of arrays.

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
        """Say what columns are to the image, so that transforms keep them in line with it.

        Args:
            roles: For each column a role, or None to have transforms leave it alone.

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
        """Name the labels anew, or forget their names. Their numbers stay.

        Args:
            names: A name for each label, or None.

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
        """Only these classes, numbered from 0 in this order.

        Rows with another label and boxes of another class are dropped. In a mask, other classes
        get its fill, which is usually 255.

        Args:
            names: The classes' names, or their numbers.

        >>> ds.keep_classes(["dog"]).column("label").tolist()
        [0, 0, 0, 0]
        """
        names = [names] if isinstance(names, str | int | np.integer) else list(names)
        return self._edited(class_editing.keeping(self.node, self.schema, names))

    def remap_classes(self, mapping: Mapping[Any, str | int | None]) -> "Dataset":
        """Rename, merge or drop classes, in labels, boxes and masks.

        Args:
            mapping: From names or numbers to new names, or to new numbers. None drops a class, as
                `keep_classes` does. Classes that it leaves out keep their name, or their number.

        >>> ds.remap_classes({"cat": "pet", "dog": "pet"}).classes
        ['pet']
        """
        return self._edited(class_editing.remapping(self.node, self.schema, mapping))

    def _edited(self, edits: Mapping[str, class_editing.Edit]) -> "Dataset":
        return Dataset(*class_editing.edited(self.node, self.schema, self._info, edits), self.hints)

    def filter_objects(self, fn: Callable[[dict[str, np.ndarray]], Any]) -> "Dataset":
        """Drop objects, each with its box, label, keypoints and instance mask. All rows stay.

        Args:
            fn: Takes a dict of a row's per-object columns, and returns True for each to keep.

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
        """Change fields of `info`; `supervised_keys=(image, label)` chooses other columns.

        Args:
            fields: The fields to change.

        >>> ds.with_info(name="pets").info.name
        'pets'
        """
        for field in fields:
            checks.choice("a field of info", field, [f.name for f in dataclasses.fields(Info)])
        keys = fields.pop("supervised_keys", self.schema.keys)
        image, label = checks.pair("supervised_keys", keys)
        if (image, label) != self.schema.keys:
            self._known(image, *([] if label is None else [label]))
        node, schema = self.node, self.schema.replace(image_key=image, label_key=label)
        if image != self.schema.image_key and "size" not in (*schema.names, *schema.spare):
            node = Renaming(node, {name: name for name in node.specs if name != "size"})
        return Dataset(node, schema, dataclasses.replace(self._info, **fields), self.hints)

    def select(self, *names: str) -> "Dataset":
        """Only these columns, in this order.

        Args:
            names: Columns, spare ones included.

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
        """Rename columns. Transforms and `as_tuple` keep following them.

        Args:
            old_to_new: The new name for each old one.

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

    def cache(self) -> "Dataset":
        """The same rows, with the transforms so far done once into the cache, as raw pixels.

        Later runs reuse it while the files and the transforms stay the same. Random transforms
        need a seed.

        >>> ds.map(T.Resize(16)).cache()[0]["image"].shape
        (16, 16, 3)
        """
        node, schema = repeats.recorded(self.node, self.schema)
        everything = derived(self, node, schema.showing(schema.spare))
        return derived(self, caching.cached_node(everything), schema)

    def to_ray(self) -> Any:
        """A `ray.data.Dataset` whose tasks each read a slice of this one, in order."""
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

    def _example(self, row: int) -> Example:
        rows = splitting.rows_of([row], len(self))
        request = callers_request(self.node, rows)
        batch = access.read_rows(self.node, rows, self.schema.names, request)
        return {k: v.item() if is_text(v) and v.ndim == 1 else v[0] for k, v in batch.items()}


def _unpickled(nodes: list[Node], schema: Schema, info: Info, hints: LoaderHints) -> Dataset:
    return Dataset(nodes[-1], schema, info, hints)


def derived(ds: Dataset, node: Node, schema: Schema | None = None) -> Dataset:
    """A dataset over another node, with the description and hints of `ds`."""
    return Dataset(node, schema or ds.schema, ds._info, ds.hints)


def assuming(ds: Dataset, assumptions: Iterable[Sequence[Any]]) -> Dataset:
    """With more assumptions, which may be the plain lists that the cache's notes give back."""
    more = [Assumption(*cells) for cells in assumptions]
    everything = tuple(dict.fromkeys([*ds.schema.assumptions, *more]))
    return derived(ds, ds.node, ds.schema.replace(assumptions=everything))


def annotated(ds: Dataset, roles: Mapping[str, Any]) -> Dataset:
    """`with_roles` for a reader: each row is checked only when it is read."""
    return derived(ds, *annotations.with_roles(ds.node, ds.schema, roles)) if roles else ds


def fingerprint(ds: Dataset) -> str:
    """Stands for its rows and columns in a loader's state."""
    return digest(len(ds), sorted(ds.schema.names), ds.node.fingerprint())
