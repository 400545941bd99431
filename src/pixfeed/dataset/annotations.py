"""Converts columns to the shape and dtype that their roles require, and checks them."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.data import outlines
from pixfeed.data.image_refs import ImageRefs, Images, as_image_refs, sizes_of
from pixfeed.data.roles import (
    PER_OBJECT,
    Boxes,
    Keypoints,
    MaskFiles,
    Outlines,
    Role,
    as_corners,
    as_served,
    checked,
    name_of,
    with_roles_call,
)
from pixfeed.data.schema import Schema
from pixfeed.data.spec import Lists, Spec, as_lists, list_spec
from pixfeed.dataset import access
from pixfeed.dataset.following import Roles, aligned_with, by_image
from pixfeed.dataset.nodes import Gathering, Node, Request, Specs, Values
from pixfeed.ops import decoding
from pixfeed.ops.planner import infer_spec, materialize

# The shapes that one row may have, with None for any length, and the same in words.
_SHAPES: dict[str, tuple[list[tuple[int | None, ...]], str]] = {
    "image": ([(None, None), (None, None, None)], "(height, width, channels)"),
    "mask": ([(None, None), (None, None, None)], "(height, width) whole numbers"),
    "boxes": ([(None, 4)], "(n, 4)"),
    "keypoints": ([(None, None, 3)], "(n, k, 3): x, y and visibility"),
    "instance_masks": ([(None, None, None)], "(n, height, width)"),
}
_MASKS = ("mask", "instance_masks")
_SIZES_SAMPLED = 16
_WHOLE_SIDE = 1.01  # the largest normalised coordinate, with room for rounding


def _fits(shape: tuple[Any, ...], dtype: np.dtype, role: str) -> bool:
    if role == "objects":
        return len(shape) > 0
    if dtype.kind not in ("iub" if role == "mask" else "iubf"):
        return False
    return any(
        len(shape) == len(wanted)
        and all(
            None in (side, fixed) or side == fixed
            for side, fixed in zip(shape, wanted, strict=True)
        )
        for wanted in _SHAPES[role][0]
    )


def _misfit(name: str, found: object, role: str) -> str:
    wanted = _SHAPES[role][1] if role in _SHAPES else "an entry for each box"
    return f"{name!r} is {found}, but the role {role!r} needs {wanted}"


def _spec_for(name: str, spec: Spec | None, given: Role) -> Spec | None:
    role = name_of(given)
    if spec is None:
        return None
    if isinstance(given, Outlines):
        return list_spec((None, None), np.uint8)
    has_no_entries = spec.is_list and len(spec.shape) == 1  # perhaps: all rows may be []
    if not has_no_entries and not _fits(spec.shape, spec.dtype, role):
        raise ConfigError(f"in row 0 and all the others, {_misfit(name, spec, role)}")
    if role in ("image", "mask"):
        sides = (None, None) if spec.is_list else spec.shape[:2]
        channels = (spec.shape[2:] or (1,)) if role == "image" else ()
        dtype = np.dtype(np.uint8) if spec.dtype == bool else spec.dtype
        dtype = np.dtype(given.form.dtype) if isinstance(given, MaskFiles) else dtype
        return spec.replace(shape=(*sides, *channels), dtype=dtype, is_list=False)
    if role == "boxes":
        return list_spec((4,), np.float32)
    if role == "keypoints":
        return list_spec((None if has_no_entries else spec.shape[1], 3), np.float32)
    if role == "instance_masks":
        return list_spec(spec.shape[1:] or (None, None), np.uint8)
    return list_spec(spec.shape[1:], spec.dtype)


def box_fault(boxes: np.ndarray) -> str | None:
    """Describe the first invalid x1, y1, x2, y2 box, or return None if all are valid."""
    is_good = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1) & np.isfinite(boxes).all(axis=1)
    if is_good.all():
        return None
    box = boxes[is_good.argmin()]
    fault = "is inverted" if np.isfinite(box).all() else "is NaN or infinite"
    return f"box {is_good.argmin()} {fault}: its corners are {np.round(box.tolist(), 2).tolist()}"


def look_normalised(boxes: np.ndarray) -> bool:
    """Return whether boxes seem to be fractions of the image size rather than pixels."""
    return bool(boxes.size and boxes.max() <= _WHOLE_SIDE and (boxes % 1).any())


@contextlib.contextmanager
def _in_column(name: str, slot: int) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise SlotError(slot, f"in {name!r}, {error}") from error.__cause__


def _mask(name: str, values: Images, slot: int, role: Role, space: Workspace) -> np.ndarray:
    file = values.file(slot) if isinstance(values, ImageRefs) else None
    with _in_column(name, slot):
        if not isinstance(values, ImageRefs):
            ids = np.asarray(values[slot])
        elif file is None:
            ids = materialize(values.take([slot]), space)[0]
        elif isinstance(role, MaskFiles):
            ids = decoding.stored_values(file, bool(values[slot].exif))
        else:
            ids = decoding.class_ids(file, bool(values[slot].exif))
        if isinstance(role, MaskFiles):
            ids = role.form.ids(np.atleast_3d(ids), file or b"")
        if ids.ndim == 3 and ids.shape[2] > 1 and (ids[..., 1:3] != ids[..., :1]).any():
            raise DataError("the mask is in colours. Save it as class ids, or with a palette.")
    if not _fits(ids.shape, ids.dtype, "mask"):
        raise SlotError(slot, _misfit(name, f"{ids.dtype}{list(ids.shape)}", "mask"))
    return np.array(ids[..., 0] if ids.ndim == 3 else ids, np.uint8 if ids.dtype == bool else None)


def _objects(name: str, rows: Sequence[Any], role: Role, spec: Spec | None) -> Lists:
    kind = name_of(role)
    made = []
    if kind == "objects":
        return as_lists(rows) if spec is None else Lists(map(_plain_row, rows), spec)
    for slot, row in enumerate(map(np.asarray, rows)):
        if not row.size and not _fits(row.shape, row.dtype, kind):
            row = np.empty([side or 0 for side in (spec.shape if spec else _SHAPES[kind][0][0])])
        if not _fits(row.shape, row.dtype, kind):
            raise SlotError(slot, _misfit(name, f"{row.dtype}{list(row.shape)}", kind))
        pairs = role.flip if isinstance(role, Keypoints) else None
        if pairs and len(row) and np.max(pairs) >= row.shape[1]:
            raise SlotError(slot, f"{name!r} has {row.shape[1]} keypoints, too few for {role}")
        row = (row != 0).astype(np.uint8) if kind == "instance_masks" else row.astype(np.float32)
        made.append(as_corners(row, role.format) if isinstance(role, Boxes) else row)
    if kind == "boxes" and made and box_fault(np.concatenate(made)):
        slot, fault = next((k, found) for k, row in enumerate(made) if (found := box_fault(row)))
        hint = ". If they are a corner and a size, use pf.Boxes('xywh')" if role == "boxes" else ""
        raise SlotError(slot, f"in {name!r}, {fault}{hint}")
    return Lists(made, spec) if spec else as_lists(made)


def _plain_row(row: Any) -> Any:
    return row.tolist() if isinstance(row, np.ndarray) and row.dtype.kind in "UO" else row


def _conformed(
    name: str, values: Images, role: Role, spec: Spec | None, space: Workspace
) -> Images:
    if name_of(role) == "mask":
        masks = [_mask(name, values, slot, role, space) for slot in range(len(values))]
        if spec is not None and spec.is_fixed:
            return np.array(masks, spec.dtype).reshape(len(masks), *spec.shape)
        return masks
    if isinstance(role, Outlines):
        stacks = Lists((), list_spec((None, None), np.uint8))
        for slot, codes in enumerate(materialize(values, space)):
            with _in_column(name, slot):
                stacks.append(outlines.to_masks(codes))
            space.charge(stacks[-1].nbytes)
        return stacks
    if name_of(role) != "image":
        return _objects(name, list(materialize(values, space)), role, spec)
    if isinstance(values, ImageRefs) or spec is None:
        return values
    images = [np.atleast_3d(image).astype(spec.dtype, copy=False) for image in values]
    refs = as_image_refs(images, spec)
    return ImageRefs(refs.table, spec, refs.owner)


def check_counts(values: Values, names: Sequence[str]) -> None:
    for name in names[1:]:
        for slot, (first, other) in enumerate(zip(values[names[0]], values[name], strict=True)):  # type: ignore[arg-type]
            if len(first) != len(other):
                counts = f"{name!r} has {len(other)} entries, but {names[0]!r} has {len(first)}"
                raise SlotError(slot, f"{counts}; each needs one for every object")


def check_sizes(
    values: Values,
    image: str,
    roles: Roles,
    specs: Specs,
    scales: Mapping[str, Fraction] | None = None,
) -> np.ndarray:
    """Return the images' sizes, and check that their masks and second images match.

    `scales` gives the relative size of each second image that is at another scale.
    """

    def sizes(name: str) -> np.ndarray:
        column, spec = values[name], specs[name]
        if spec is None and not isinstance(column, ImageRefs):
            spec = infer_spec(column, None)
        return sizes_of(column, bool(spec and spec.planar))

    wanted = sizes(image)
    for name in roles:
        if name not in values:
            continue
        if name_of(roles[name]) in ("image", "mask"):
            found = sizes(name)
        elif name_of(roles[name]) == "instance_masks":
            rows = zip(materialize(values[name]), wanted, strict=True)
            found = np.array([row.shape[1:] if len(row) else size for row, size in rows])
        else:
            continue
        scale = (scales or {}).get(name, Fraction(1))
        differs = (found * scale.denominator != wanted * scale.numerator).any(axis=1)
        if differs.any():
            slot = int(differs.argmax())
            its, images = (" x ".join(map(str, size[slot])) for size in (found, wanted))
            hint = ""
            if (found[slot] == wanted[slot, ::-1]).all():
                hint = ". If it ignores the image's EXIF rotation, load with exif=False"
            elif name_of(roles[name]) == "image" and scales is not None:
                hint = ". One must be a whole multiple of the other, the same in every row"
            raise SlotError(slot, f"{name!r} is of size {its}, but the image is {images}{hint}")
    return wanted


class Annotated(Node):
    """A node that converts the `new` columns to fit their roles. `roles` covers all columns."""

    are_inherited = False  # whether the new roles come from columns that `with_columns` replaced

    def __init__(
        self, parent: Node, roles: Mapping[str, Role], new: Sequence[str], image: str
    ) -> None:
        self._inherit(parent)
        self.groups = by_image(roles, image, parent.specs)
        self.roles, self.new = dict(roles), list(new)
        made = {name: _spec_for(name, parent.specs[name], roles[name]) for name in new}
        self.specs = parent.specs | made

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        values = yield self.parents[0], rows, names, request
        for name in self.new:
            if name in values:
                role, spec = self.roles[name], self.specs[name]
                values[name] = _conformed(name, values[name], role, spec, request.space)
        for image, group in self.groups.items():
            present = {name: role for name, role in group.items() if name in values}
            check_counts(values, per_object(present))
            # A second image may have any size, until a transform would move both.
            masks = {name: role for name, role in present.items() if name_of(role) in _MASKS}
            if masks and image in values and len(rows):
                check_sizes(values, image, masks, self.specs)
        return values


def with_roles(node: Node, schema: Schema, roles: Mapping[str, Any]) -> tuple[Node, Schema]:
    """Give columns these roles. Each row is checked only when it is read."""
    if not roles:
        return node, schema
    new = {name: checked(name, role) for name, role in roles.items() if role is not None}
    stored = {name: role for name, role in schema.roles.items() if name not in roles} | new
    inherited: list[str] = []
    if isinstance(node, Annotated) and node.are_inherited:  # a role that is given overrides them
        inherited = [name for name in node.new if name not in roles]
        node = node.parents[0]
    given = {name: as_served(role) for name, role in stored.items()}
    return Annotated(node, stored, [*inherited, *new], schema.image_key), schema.replace(
        roles=given,
        left_alone=tuple(k for k in dict.fromkeys([*schema.left_alone, *roles]) if k not in new),
        left_behind=tuple(name for name in schema.left_behind if name not in roles),
    )


def with_inherited_roles(node: Node, schema: Schema, replaced: Collection[str]) -> Node:
    """Convert replacement columns to fit the roles of the columns that they replace."""
    kept = [name for name in replaced if name in schema.roles]
    if not kept:
        return node
    try:
        made = Annotated(node, schema.roles, kept, schema.image_key)
        for name in kept:
            if schema.roles[name] == "boxes":
                _refuse_normalised(node, name)
    except (ConfigError, DataError) as error:
        raise type(error)(
            f"{str(error).rstrip('.')}. A replaced column keeps its role; to drop that, first "
            f"call {with_roles_call(kept, 'None')}."
        ) from None
    made.are_inherited = True
    return made


def check_new_images(old: Node, new: Node, schema: Schema, replaced: Collection[str]) -> None:
    """Refuse replacement images of another size, unless their annotations are replaced too."""
    image = schema.image_key
    roles = aligned_with(image, schema.shown_roles, old.specs)
    staying = [name for name, role in roles.items() if role != "objects" and name not in replaced]
    rows = access.sample_rows(old, _SIZES_SAMPLED)
    if not staying or not len(rows) or old.per_batch:
        return
    with access.naming_rows(new, rows):
        before, after = (
            check_sizes(node.fetch(rows, [image], Request(Workspace())), image, {}, node.specs)
            for node in (old, new)
        )
    if (differs := (before != after).any(axis=1)).any():
        slot = differs.argmax()
        raise ConfigError(
            f"in row {rows[slot]} the new image is {tuple(after[slot].tolist())}, but "
            f"{staying[0]!r} is for one of {tuple(before[slot].tolist())}. Replace both in one "
            f"call, or first call {with_roles_call(staying, 'None')}."
        )


def per_object(roles: Mapping[str, Role]) -> list[str]:
    return [name for name, role in roles.items() if name_of(role) in PER_OBJECT]


def check_objects(node: Node, roles: Roles, new: Collection[str]) -> None:
    """Read all the per-object columns. They are small, so a bad row is cheap to find early."""
    heavy = {name for name, role in roles.items() if role == "instance_masks" and name not in new}
    lists = [name for name in per_object(roles) if node.specs.get(name) and name not in heavy]
    if node.is_foreign or node.is_streamed or not set(lists) & set(new):
        return
    for rows in access.chunks(node, lists):
        access.read_rows(node, rows, lists)
    for name in lists:
        if roles[name] == "boxes" and name in new:
            _refuse_normalised(node, name)


def _refuse_normalised(node: Node, name: str) -> None:
    first = None
    for rows in access.chunks(node, [name]):
        found = access.read_rows(node, rows, [name])[name]
        boxes = np.concatenate([np.ravel(row) for row in found])
        if boxes.size and boxes.max() > _WHOLE_SIDE:
            return
        if first is None and look_normalised(boxes):
            first = next(row for row, some in zip(rows, found, strict=True) if len(some))
    if first is not None:
        raise DataError(
            f"row {first} and all the others: the boxes in {name!r} look normalised, from 0 to "
            "1, but must be in pixels. Multiply them by the sides in ds.column('size')."
        )
