"""Nodes that change several columns of a row together."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.text import is_text, text_array
from pixfeed.data.image_refs import Images, as_image_refs
from pixfeed.data.roles import PER_OBJECT, from_corners, name_of
from pixfeed.data.schema import Schema
from pixfeed.data.spec import Lists, as_lists, list_spec, looks_channels_first
from pixfeed.dataset import access, following, lookalikes
from pixfeed.dataset.annotations import Annotated, check_sizes, per_object
from pixfeed.dataset.nodes import Gathering, Node, Request
from pixfeed.dataset.transform_nodes import RandomNode, refuse_stale_geometry
from pixfeed.ops.base import RowKeys
from pixfeed.ops.boxes import BoxFormat
from pixfeed.ops.planner import infer_spec, materialize
from pixfeed.ops.rows import ApplyRow, Row
from pixfeed.ops.user import stack_if_alike

_ROWS_TRIED = 8


def _as_rows(values: Mapping[str, Images], count: int, space: Workspace) -> list[Row]:
    columns = {name: materialize(column, space) for name, column in values.items()}
    columns |= {k: it.tolist() for k, it in columns.items() if is_text(it)}  # type: ignore[union-attr]
    return [{name: column[slot] for name, column in columns.items()} for slot in range(count)]


class RowMapped(RandomNode):
    """A node that applies a user's function to whole rows. Only object lists keep a known spec."""

    hides_geometry = "ApplyRow"

    def __init__(self, parent: Node, schema: Schema, step: ApplyRow, seed: int | None) -> None:
        self._inherit(parent)
        self.step, self.names = step, schema.names
        self._keyed_by(seed, step.is_random)
        roles = schema.shown_roles
        self.lists = {k for k in self.names if (spec := parent.specs[k]) and spec.is_list}
        self.lists |= set(per_object(roles))
        self.pictures = {schema.image_key, *(k for k, it in roles.items() if it == "image")}
        examples = self._examples()
        self.made = dict.fromkeys([*self.names, *(examples[0] if examples else ())])
        self.specs = parent.specs | self.made
        self.added_objects = self._per_box(examples, following.boxes_among(roles))
        self.lists |= set(self.added_objects)
        for name in self.added_objects:
            self.specs[name] = as_lists([row[name] for row in examples]).spec
        for name, role in roles.items():
            if name_of(role) == "instance_masks":
                self.specs[name] = list_spec((None, None), np.uint8)
            elif name_of(role) in PER_OBJECT:
                self.specs[name] = parent.specs[name]

    def _examples(self) -> list[Row]:
        """Run the function on a few rows. A failure is reported later, when its row is read."""
        examples = []
        space = Workspace()
        for rows in access.sample_rows(self.parents[0], _ROWS_TRIED)[:, None]:
            with contextlib.suppress(SlotError):
                values = self.parents[0].fetch(rows, self.names, Request(space))
                (row,) = _as_rows(values, 1, space)
                examples.append(self.step.apply_row(row, RowKeys(self.key, rows), 0, self.salt))
        return examples

    def _per_box(self, examples: Sequence[Row], boxes: str | None) -> list[str]:
        """Return the added columns whose length always equals the number of boxes."""

        def lengths(name: str) -> list[int]:
            values: list[Any] = [row.get(name) for row in examples]
            is_sized = all(isinstance(it, list) or getattr(it, "ndim", 0) for it in values)
            return [*map(len, values)] if is_sized else []

        if boxes is None or len(set(lengths(boxes))) < 2:
            return []
        added = [name for name in self.made if name not in self.names]
        return [name for name in added if lengths(name) == lengths(boxes)]

    def _column(self, name: str, rows: Sequence[Row]) -> Images:
        values = [row[name] for row in rows]
        try:
            if name in self.lists:
                lists, spec = as_lists(values), self.specs[name]
                if spec is not None and not any(map(len, lists)) and spec.dtype.kind != "U":
                    return Lists((row.astype(spec.dtype) for row in lists), spec)  # [] has no dtype
                return lists
            if all(isinstance(value, str) for value in values):
                return text_array(values)
            arrays = [self.step.checked_array(value, slot) for slot, value in enumerate(values)]
            if name in self.pictures:
                arrays = [*map(np.atleast_3d, arrays)]
                spec = infer_spec(arrays, self.parents[0].specs[name])
                images = stack_if_alike(arrays, spec.planar)
                return as_image_refs(images, spec) if spec.planar else images
            if all(array.ndim == 2 for array in arrays):  # masks, whose sizes may differ
                return arrays
            return stack_if_alike(arrays, looks_channels_first(arrays[0].shape))
        except SlotError as error:
            raise SlotError(error.slot, f"in {name!r}, {error.reason}") from None

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        others = [name for name in names if name not in self.made]
        if len(others) == len(names):
            return (yield self.parents[0], rows, names, request)
        values = yield self.parents[0], rows, [*self.names, *others], request
        if not len(rows):
            return {name: values.get(name, np.empty(0)) for name in names}
        row_keys = self._row_keys(rows, request)
        given = {name: values[name] for name in self.names}
        made = [
            self.step.apply_row(row, row_keys, slot, self.salt)
            for slot, row in enumerate(_as_rows(given, len(rows), request.space))
        ]
        for slot, row in enumerate(made):
            if differing := row.keys() ^ self.made.keys():
                name = differing.pop()
                raise SlotError(slot, f"ApplyRow gives {name!r} for some rows and not for others")
            request.space.charge(sum(getattr(value, "nbytes", 0) for value in row.values()))
        return {
            name: values[name] if name in others else self._column(name, made) for name in names
        }


def with_row_function(
    node: Node, schema: Schema, step: ApplyRow, seed: int | None
) -> tuple[Node, Schema]:
    """Add a row function. Annotations it does not see are dropped, since it may move the image."""
    if node.per_batch:
        raise ConfigError("ApplyRow must come before the transforms that need a whole batch")
    mover = "from_albumentations" if step.needs_roles else "ApplyRow"
    if step.needs_roles:
        refuse_stale_geometry(node, schema, mover)
    node, schema = lookalikes.settled(node, schema, mover, strict=step.needs_roles)
    node, schema = following.without(node, schema, schema.roles.keys() - set(schema.names))
    made = RowMapped(node, schema, step.for_columns(schema.image_key, schema.roles), seed)
    schema = schema.replace(roles={**schema.roles, **dict.fromkeys(made.added_objects, "objects")})
    checked = Annotated(made, schema.roles, list(schema.roles), schema.image_key)
    return checked, schema.showing(list(made.made))


class Reboxed(Node):
    """A node that converts boxes to a model's format. `images` maps box columns to their image."""

    def __init__(self, parent: Node, step: BoxFormat, images: Mapping[str, str]) -> None:
        self._inherit(parent)
        self.step, self.pictures = step, dict(images)

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        wanted = [name for name in names if name in self.pictures and len(rows)]
        needs = [*names, *(self.pictures[name] for name in wanted if self.step.normalized)]
        values = yield self.parents[0], rows, list(dict.fromkeys(needs)), request
        for name in wanted:
            boxes: Any = values[name]
            made = [from_corners(row, self.step.format) for row in boxes]
            if self.step.normalized:
                sizes = check_sizes(values, self.pictures[name], {}, self.specs).astype(np.float32)
                made = [*map(np.divide, made, np.tile(sizes[:, ::-1], 2))]
            values[name] = Lists(made, boxes.spec)
        return {name: it for name, it in values.items() if name in names or name not in needs}


def with_box_format(node: Node, schema: Schema, step: BoxFormat) -> tuple[Node, Schema]:
    """Convert the boxes and remove their role, so that a later geometric transform is refused."""
    groups = following.by_image(schema.shown_roles, schema.image_key, node.specs)
    images = {k: image for image, roles in groups.items() for k in roles if roles[k] == "boxes"}
    if not images:
        raise ConfigError("BoxFormat needs a column with the role 'boxes'; see with_roles()")
    roles = {name: role for name, role in schema.roles.items() if name not in images}
    return Reboxed(node, step, images), schema.replace(roles=roles)


class FilteredObjects(Node):
    """A node that drops the objects that `keeps` rejects from every per-object column."""

    def __init__(self, parent: Node, schema: Schema, keeps: Callable[[Row], Any]) -> None:
        self._inherit(parent)
        own = following.aligned_with(schema.image_key, schema.roles, parent.specs)
        self.keeps, self.lists = keeps, per_object(own)
        # Instance masks are slow to rasterise, so spare ones are left out.
        self.seen = [k for k in self.lists if k in schema.names or own[k] != "instance_masks"]
        if not self.seen:
            raise ConfigError(
                "there are no objects to filter: no column has a role such as 'boxes'"
            )

    def _keep_mask(self, objects: Row, slot: int) -> np.ndarray:
        objects = {
            k: np.array(it, str) if isinstance(it, list) else it for k, it in objects.items()
        }
        try:
            keeps = as_numpy(self.keeps(objects))
        except Exception as error:
            reason = f"the function of filter_objects raised {type(error).__name__}: {error}"
            raise SlotError(slot, reason) from error
        count = len(objects[self.seen[0]])
        if keeps.shape != (count,) or (count and keeps.dtype != bool):
            found = f"{keeps.dtype}{list(keeps.shape)}"
            raise SlotError(
                slot, f"filter_objects needs a boolean for each of {count} objects, not {found}"
            )
        return keeps.astype(bool)

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        wanted = [name for name in names if name in self.lists]
        needs = list(dict.fromkeys([*names, *self.seen])) if wanted else names
        values: Any = yield self.parents[0], rows, needs, request
        if wanted:
            objects = _as_rows({k: values[k] for k in self.seen}, len(rows), request.space)
            keeps = [*map(self._keep_mask, objects, range(len(rows)))]
            for name in wanted:
                values[name] = Lists(map(following.kept, values[name], keeps), values[name].spec)
        return {name: it for name, it in values.items() if name in names or name not in needs}
