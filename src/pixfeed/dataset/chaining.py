"""Builds the nodes for `Dataset.map`, and refuses transforms that would misalign columns."""

import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.data.roles import Keypoints
from pixfeed.data.schema import Schema
from pixfeed.dataset import access, following, lookalikes
from pixfeed.dataset.annotations import check_sizes
from pixfeed.dataset.nodes import Node, Renaming, Request
from pixfeed.dataset.row_nodes import with_box_format, with_row_function
from pixfeed.dataset.transform_nodes import Batched, Mapped, maps_in, refuse_stale_geometry
from pixfeed.ops.base import RowKeys, SaltedSteps, Transform, with_salts
from pixfeed.ops.boxes import BoxFormat, RecordCrop
from pixfeed.ops.choices import Views, inner_salt, is_for_one_image
from pixfeed.ops.planner import Chain, Scaling, infer_spec, materialize
from pixfeed.ops.rows import ApplyRow
from pixfeed.ops.scales import OnGrid
from pixfeed.ops.source_geometry import RecordGeometry
from pixfeed.ops.user import BatchTransform

_SAMPLE_BYTES, _SAMPLE_PARTS = 1 << 26, 16
_PAIRS_SAMPLED = 5


def transformed(
    node: Node, schema: Schema, transforms: Sequence[Transform], seed: int | None
) -> tuple[Node, Schema]:
    """Return the node and schema after `transforms`. Consecutive plain ones become one chain."""
    if transforms and (fused := node.fused_with(transforms[0], seed)):
        node, transforms = fused, transforms[1:]
    # Neither changes what the other sees, but only a chain can record its geometry.
    records = [step for step in transforms[-2:] if isinstance(step, RecordGeometry)]
    if len(transforms) > 1 and isinstance(transforms[-2], BoxFormat) and records:
        transforms = [*transforms[:-2], transforms[-1], transforms[-2]]
    for plain, run in itertools.groupby(transforms, is_for_one_image):
        if plain:
            node, schema = _with_chain(node, schema, tuple(run), seed)
            continue
        for transform in run:
            if isinstance(transform, Views):
                node, schema = _with_views(node, schema, transform, seed)
            elif isinstance(transform, RecordCrop):
                node, schema = _with_crop_record(node, schema, transform)
            elif isinstance(transform, ApplyRow):
                node, schema = with_row_function(node, schema, transform, seed)
            elif isinstance(transform, BoxFormat):
                node, schema = with_box_format(node, schema, transform)
            elif isinstance(transform, BatchTransform):
                node, schema = _with_batch_transform(node, schema, transform, seed)
            else:
                name = _column_to_transform(schema, getattr(transform, "column", None))
                steps = {name: with_salts((transform,), node.next_salt)}
                if name == schema.image_key:
                    node, schema = _without_unmovable(node, schema, [transform])
                next_salt = node.next_salt + 1 if transform.is_random else node.next_salt
                node = _mapped(node, schema, steps, seed, next_salt)
    return node, schema


def _column_to_transform(schema: Schema, column: str | None = None) -> str:
    name = column or schema.image_key
    if name not in schema.names:
        raise ConfigError(f"there is no column {name!r} to transform, only {list(schema.names)}")
    return name


def _without_unmovable(
    node: Node, schema: Schema, transforms: Sequence[Transform]
) -> tuple[Node, Schema]:
    """Drop spare columns that the transforms cannot move. Refuse any that are in the batches."""
    if mover := next((step for step in transforms if step.acts_on_roles), None):
        node, schema = lookalikes.settled(node, schema, type(mover).__name__)
    if mover := next((step for step in transforms if step.is_geometric), None):
        refuse_stale_geometry(node, schema, type(mover).__name__)
    lost = set()
    for name, role in schema.roles.items():
        spec = node.specs.get(name)
        if role == "keypoints" and spec is not None and spec.shape[1] == 1:
            role = Keypoints(flip=())  # a single keypoint has no mirror partner
        for transform in transforms:
            if not transform.carries(role):
                if name in schema.names:
                    transform.refuse_role(name, role)
                lost.add(name)
    return following.without(node, schema, lost)


def _scale_of(node: Node, image: str, second: str) -> Fraction:
    """Return a second image's size relative to the main image, by majority over a few rows.

    Every row is checked against the scale when it is read, so a bad row can be skipped here.
    """
    if node.per_batch:
        return Fraction(1)
    found = collections.Counter[Fraction]()
    for row in access.sample_rows(node, _PAIRS_SAMPLED)[:, None]:
        try:
            values = node.fetch(row, [image, second], Request(Workspace()))
            main, own = (
                check_sizes(values, k, {}, node.specs)[0].tolist() for k in (image, second)
            )
        except SlotError:
            continue
        scale = Fraction(own[0], main[0])
        if scale == Fraction(own[1], main[1]) and 1 in (scale.numerator, scale.denominator):
            found[scale] += 1
    return found.most_common(1)[0][0] if found else Fraction(1)


def _on_grid(chain: SaltedSteps, scale: Fraction, cell: int) -> SaltedSteps:
    """Adapt a chain to an image at `scale`, where a grid cell is `cell` main-image pixels."""
    own = int(scale * cell)
    return tuple((OnGrid(it, cell, own) if it.is_geometric else it, salt) for it, salt in chain)


def _mapped(
    node: Node, schema: Schema, chains: Mapping[str, SaltedSteps], seed: int | None, next_salt: int
) -> Node:
    """Return a node that applies each image's chain to it and to the columns aligned with it."""
    steps = dict(chains)
    followers, watched = {}, {}
    scales: dict[str, Fraction] = {}
    groups = following.by_image(schema.roles, schema.image_key, node.specs)
    for image, chain in chains.items():
        _check_scale(node, image, Chain(chain))
        roles = groups.get(image, {})
        for transform, _ in chain:
            if transform.needs_boxes and not following.boxes_among(roles):
                transform.refuse("needs a column with the role 'boxes'; see with_roles()")
            if transform.needs_mask and not following.mask_among(roles):
                transform.refuse("needs a column with the role 'mask'; see with_roles()")
        seconds = [(transform.for_second_image(), salt) for transform, salt in chain]
        if shared := tuple((step, salt) for step, salt in seconds if step is not None):
            steps |= {name: shared for name, role in roles.items() if role == "image"}
        if roles and any(transform.acts_on_roles for transform, _ in chain):
            followers[image] = roles
            own = {k: _scale_of(node, image, k) for k, role in roles.items() if role == "image"}
            if set(own.values()) - {1}:
                cell = math.lcm(*(scale.denominator for scale in own.values()))
                steps[image] = _on_grid(chain, Fraction(1), cell)
                steps |= {name: _on_grid(shared, scale, cell) for name, scale in own.items()}
                scales |= own
        if not all(transform.is_compiled for transform, _ in chain):
            watched[image] = _needing_its_size(node, schema, image)
    return Mapped(node, steps, seed, next_salt, followers, watched=watched, scales=scales)


def _needing_its_size(node: Node, schema: Schema, image: str, guess: bool = True) -> set[str]:
    """Return the columns that would be misaligned if a user's function resized this image."""
    roles = following.by_image(schema.roles, schema.image_key, node.specs).get(image, {})
    names = {name for name, role in roles.items() if role != "objects"}
    if guess and image == schema.image_key:
        names.update(lookalikes.named_as_annotations(node, schema))
    return names


def _with_chain(
    node: Node, schema: Schema, transforms: tuple[Transform, ...], seed: int | None
) -> tuple[Node, Schema]:
    own = with_salts(transforms, node.next_salt)
    steps = {_column_to_transform(schema): own}
    for name in schema.views:
        if name in schema.names and name not in steps:
            steps[name] = tuple((transform, inner_salt(salt, name)) for transform, salt in own)
    node, schema = _without_unmovable(node, schema, transforms)
    next_salt = node.next_salt + sum(step.is_random for step in transforms)
    return _mapped(node, schema, steps, seed, next_salt), schema


def _with_views(node: Node, schema: Schema, views: Views, seed: int | None) -> tuple[Node, Schema]:
    image = _column_to_transform(schema)
    names = tuple(name for name, _ in views.chains)
    if taken := set(names) & set(schema.names) - {image}:
        raise ConfigError(f"Views would replace the column {taken.pop()!r}; choose another name")
    inner = [step for _, chain in views.chains for step in chain]
    node, schema = _without_unmovable(node, schema, inner)
    copies = {image: list(names)}
    for name in following.aligned_with(image, schema.roles, node.specs):
        bare = name.removeprefix(f"{image}.")
        copies[name] = [name if view == image else f"{view}.{bare}" for view in names]

    def spread(columns: Iterable[str]) -> dict[str, str]:
        """Map each new column name to the column that it is copied from."""
        return {new: old for old in columns for new in copies.get(old, [old])}

    steps = {
        name: with_salts(chain, inner_salt(node.next_salt, name)) for name, chain in views.chains
    }
    schema = schema.replace(
        names=tuple(spread(schema.names)),
        spare=tuple(spread(schema.spare)),
        roles={new: schema.roles[old] for new, old in spread(schema.roles).items()},
        classes={new: schema.classes[old] for new, old in spread(schema.classes).items()},
        image_key=image if image in names else names[0],
        views=names,
    )
    sources = spread(node.specs) | spread(copies)
    return _mapped(Renaming(node, sources), schema, steps, seed, node.next_salt + 1), schema


def _with_batch_transform(
    node: Node, schema: Schema, transform: BatchTransform, seed: int | None
) -> tuple[Node, Schema]:
    _column_to_transform(schema)
    if transform.target is not None or transform.is_geometric:  # annotations cannot follow
        node, schema = lookalikes.settled(node, schema, type(transform).__name__)
        for name, role in schema.shown_roles.items():
            transform.refuse_role(name, role)
    sees_all = getattr(transform, "columns", False)
    watched = _needing_its_size(node, schema, schema.image_key, guess=not sees_all)
    batched = Batched(node, schema, transform, seed, watched)
    schema = schema.showing([*batched.made]).replace(target=transform.target or schema.target)
    dropped = [_column_to_transform(schema, name) for name in getattr(transform, "drop", ())]
    return batched, schema.replace(names=tuple(k for k in schema.names if k not in dropped))


def _with_crop_record(node: Node, schema: Schema, record: RecordCrop) -> tuple[Node, Schema]:
    views = [name for name in schema.views if name in schema.names]
    images = views or [_column_to_transform(schema)]
    crops = {}
    for name in images:
        prefix = "" if name == schema.image_key else f"{name}."
        crops[prefix + record.column_name] = name, record
    if taken := crops.keys() & {*schema.names, *schema.spare}:
        record.refuse(f"would replace the column {min(taken)!r}; choose another name")
    made = Mapped(node, dict.fromkeys(images, ()), None, node.next_salt, crops=crops)
    for other in made.tree():
        if other.hides_geometry:
            record.refuse(f"cannot see through {other.hides_geometry}, which may move pixels")
        if not isinstance(other, Mapped):
            continue
        for chain in other.chains.values():
            for step, _ in chain.steps:
                if step.is_geometric and (other is not made or not step.carries("boxes")):
                    record.refuse(
                        f"cannot see through {type(step).__name__}. Put it in the same map() as "
                        "all the crops, resizes, pads and flips before it."
                    )
    return made, schema.showing([*crops])


def _check_scale(node: Node, name: str, chain: Chain) -> None:
    """Check a sample of float images, which must be in [0, 1] but are often saved in [0, 255]."""
    spec = node.specs[name]
    if spec is None or not chain.assumes_scale(spec):
        return
    earlier = (other.chains.get(name) for other in maps_in(node))
    if any(isinstance(step, Scaling) for it in earlier if it for step, _ in it.steps):
        return
    while isinstance(node, Batched):  # mixing keeps the scale, and works only in a Loader
        node = node.parents[0]
    if node.per_batch:
        return
    sample = access.sample_rows(node, max(_SAMPLE_BYTES // node.weight((name,))[0], _SAMPLE_PARTS))
    for rows in filter(len, np.array_split(sample, _SAMPLE_PARTS)):
        try:
            images = materialize(node.fetch(rows, [name], Request(Workspace()))[name])
        except SlotError:  # a bad row is reported when it is read
            continue
        with access.naming_rows(node, rows):
            chain.check_scale(images, infer_spec(images, spec), RowKeys(0, rows))
