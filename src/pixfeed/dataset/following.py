"""Finds the image that each annotation belongs to, and moves annotations with their image."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.memory import Workspace
from pixfeed.data.roles import PER_OBJECT, Role, fill_of, name_of
from pixfeed.data.schema import Schema
from pixfeed.data.spec import Lists, Spec
from pixfeed.dataset.nodes import Node, Renaming, Specs, Values
from pixfeed.ops.scenes import Scene

Roles = Mapping[str, Role]


def by_image(roles: Roles, image: str, specs: Specs) -> dict[str, dict[str, Role]]:
    """Group roles by image. A column belongs to `image` unless it is named "other_image.name"."""
    groups: dict[str, dict[str, Role]] = {}
    for name, role in roles.items():
        prefix = name.partition(".")[0]
        spec = specs.get(prefix)
        is_view = prefix != name and prefix in specs and prefix not in roles
        if name in specs:
            owner = prefix if is_view and (spec is None or spec.is_image) else image
            groups.setdefault(owner, {})[name] = role
    return groups


def aligned_with(image: str, roles: Roles, specs: Specs) -> dict[str, Role]:
    """Return the roles of the columns that belong to the main image."""
    return by_image(roles, image, specs).get(image, {})


def boxes_among(roles: Roles) -> str | None:
    """Return the first column of boxes, which decides which objects are dropped."""
    return next((name for name, role in roles.items() if name_of(role) == "boxes"), None)


def mask_among(roles: Roles) -> str | None:
    """Return the first column of masks, which a class-aware crop reads."""
    return next((name for name, role in roles.items() if name_of(role) == "mask"), None)


def without(node: Node, schema: Schema, lost: Collection[str]) -> tuple[Node, Schema]:
    """Drop spare columns that cannot move with the image, so that they cannot be selected."""
    if not lost:
        return node, schema
    names = [name for name in node.specs if name not in lost]
    return Renaming(node, {name: name for name in names}), schema.renamed({}, names)


def spec_after(name: str, role: Role, spec: Spec | None, image: Spec | None) -> Spec | None:
    """Return a column's spec once the image that it belongs to has the spec `image`."""
    sides = image.shape[:2] if image else (None, None)
    if spec is not None and name_of(role) == "mask":
        if np.array(fill_of(role)).astype(spec.dtype) != fill_of(role):
            raise ConfigError(
                f"{name!r} is {spec}, which cannot hold the fill {fill_of(role)}. "
                f"Choose another, with with_roles({name}=pf.Mask(fill=...))."
            )
        return spec.replace(shape=sides)
    if spec is not None and name_of(role) == "instance_masks":
        return spec.replace(shape=(None, *sides))
    return spec


def kept(row: Any, keeps: np.ndarray) -> Any:
    if b"\0" not in keeps.tobytes():  # for a few objects, far quicker than all()
        return row
    return row[keeps] if isinstance(row, np.ndarray) else [row[k] for k in np.flatnonzero(keeps)]


def carried(scene: Scene, roles: Roles, values: Values, specs: Specs, space: Workspace) -> Values:
    """Move the annotations in `values` through the geometry that the scene has recorded."""
    made: Values = {}
    moved, keeps = scene.boxes(scene.first_boxes) if scene.first_boxes else ([], [])
    for name, role in roles.items():
        column: Any = values.get(name)
        kind = name_of(role)
        if column is not None and kind == "mask":
            made[name] = scene.masks(column, fill_of(role), space)
        elif column is not None and kind in PER_OBJECT:
            rows: Sequence[Any] = column
            if kind == "boxes":
                rows = moved if name == boxes_among(roles) else scene.boxes(rows)[0]
            rows = [*map(kept, rows, keeps)] if keeps else rows
            if kind == "keypoints":
                rows = scene.keypoints(rows, getattr(role, "flip", ()))
            elif kind == "instance_masks":
                rows = scene.instance_masks(rows, space)
            made[name] = Lists(rows, specs[name] or column.spec)
    return made
