"""How `Dataset.map` stacks its nodes, and what it refuses."""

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
from pixfeed.dataset.transform_nodes import Batched, Mapped, refuse_stale_geometry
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
    """What `Dataset.map` makes. Each run of plain transforms becomes one chain."""
    if transforms and (fused := node.fused_with(transforms[0], seed)):
        node, transforms = fused, transforms[1:]
    # Neither changes what the other sees, but only a chain can record its geometry.
    records = [step for step in transforms[-2:] if isinstance(step, RecordGeometry)]
    if len(transforms) > 1 and isinstance(transforms[-2], BoxFormat) and records:
        transforms = [*transforms[:-2], transforms[-1], transforms[-2]]
    for plain, run in itertools.groupby(transforms, is_for_one_image):
        if plain:
            node, schema = _chained(node, schema, tuple(run), seed)
            continue
        for transform in run:
            if isinstance(transform, Views):
                node, schema = _viewed(node, schema, transform, seed)
            elif isinstance(transform, RecordCrop):
                node, schema = _recorded(node, schema, transform)
            elif isinstance(transform, ApplyRow):
                node, schema = with_row_function(node, schema, transform, seed)
            elif isinstance(transform, BoxFormat):
                node, schema = with_box_format(node, schema, transform)
            elif isinstance(transform, BatchTransform):
                node, schema = _batched(node, schema, transform, seed)
            else:
                name = _shown(schema, getattr(transform, "column", None))
                steps = {name: with_salts((transform,), node.next_salt)}
                if name == schema.image_key:
                    node, schema = _without_uncarried(node, schema, [transform])
                node = _mapped(node, schema, steps, seed, node.next_salt + transform.is_random)
    return node, schema


def _shown(schema: Schema, column: str | None = None) -> str:
    name = column or schema.image_key
    if name not in schema.names:
        raise ConfigError(f"there is no column {name!r} to transform, only {list(schema.names)}")
    return name


def _without_uncarried(
    node: Node, schema: Schema, transforms: Sequence[Transform]
) -> tuple[Node, Schema]:
    """A column that cannot follow is refused if it is in the batches, and otherwise goes."""
    if mover := next((step for step in transforms if step.acts_on_roles), None):
        node, schema = lookalikes.settled(node, schema, type(mover).__name__)
    if mover := next((step for step in transforms if step.is_geometric), None):
        refuse_stale_geometry(node, schema, type(mover).__name__)
    lost = set()
    for name, role in schema.roles.items():
        spec = node.specs.get(name)
        if role == "keypoints" and spec is not None and spec.shape[1] == 1:
            role = Keypoints(flip=())  # a single keypoint has none to change places with
        for transform in (transform for transform in transforms if not transform.carries(role)):
            if name in schema.names:
                transform.refuse_role(name, role)
            lost.add(name)
    return following.without(node, schema, lost)


def _scale_of(node: Node, picture: str, second: str) -> Fraction:
    """A second picture's sides over the main one's, as most of a few rows have them.

    Every row is checked against it when it is read, so a bad one may be passed over here.
    """
    found = collections.Counter[Fraction]()
    for row in () if node.per_batch else access.sample_rows(node, _PAIRS_SAMPLED)[:, None]:
        try:
            values = node.fetch(row, [picture, second], Request(Workspace()))
            main, own = (
                check_sizes(values, k, {}, node.specs)[0].tolist() for k in (picture, second)
            )
        except SlotError:
            continue
        scale = Fraction(own[0], main[0])
        if scale == Fraction(own[1], main[1]) and 1 in (scale.numerator, scale.denominator):
            found[scale] += 1
    return found.most_common(1)[0][0] if found else Fraction(1)


def _on_grid(chain: SaltedSteps, scale: Fraction, cell: int) -> SaltedSteps:
    """The chain for a picture at this scale, where the main one has `cell` pixels to a cell."""
    own = int(scale * cell)
    return tuple((OnGrid(it, cell, own) if it.is_geometric else it, salt) for it, salt in chain)


def _mapped(
    node: Node, schema: Schema, chains: Mapping[str, SaltedSteps], seed: int | None, next_salt: int
) -> Node:
    """Each picture's chain, and with it all that lies on that picture."""
    steps, followers, watched, scales = dict(chains), {}, {}, dict[str, Fraction]()
    groups = following.by_picture(schema.roles, schema.image_key, node.specs)
    for picture, chain in chains.items():
        _check_scale(node, picture, Chain(chain))
        roles = groups.get(picture, {})
        for transform, _ in chain:
            if transform.needs_boxes and not following.boxes_among(roles):
                transform.refuse("needs a column with the role 'boxes'; see with_roles()")
            if transform.needs_mask and not following.mask_among(roles):
                transform.refuse("needs a column with the role 'mask'; see with_roles()")
        seconds = [(transform.for_second_image(), salt) for transform, salt in chain]
        if shared := tuple((step, salt) for step, salt in seconds if step is not None):
            steps |= {name: shared for name, role in roles.items() if role == "image"}
        if roles and any(transform.acts_on_roles for transform, _ in chain):
            followers[picture] = roles
            own = {k: _scale_of(node, picture, k) for k, role in roles.items() if role == "image"}
            if set(own.values()) - {1}:
                cell = math.lcm(*(scale.denominator for scale in own.values()))
                steps[picture] = _on_grid(chain, Fraction(1), cell)
                steps |= {name: _on_grid(shared, scale, cell) for name, scale in own.items()}
                scales |= own
        if not all(transform.is_compiled for transform, _ in chain):
            watched[picture] = _needing_its_size(node, schema, picture)
    return Mapped(node, steps, seed, next_salt, followers, watched=watched, scales=scales)


def _needing_its_size(node: Node, schema: Schema, picture: str, guess: bool = True) -> set[str]:
    """The columns that would no longer line up if a user's function resized this picture."""
    roles = following.by_picture(schema.roles, schema.image_key, node.specs).get(picture, {})
    names = {name for name, role in roles.items() if role != "objects"}
    if guess and picture == schema.image_key:
        names.update(lookalikes.named_as_annotations(node, schema))
    return names


def _chained(
    node: Node, schema: Schema, transforms: tuple[Transform, ...], seed: int | None
) -> tuple[Node, Schema]:
    own = with_salts(transforms, node.next_salt)
    steps = {_shown(schema): own}
    for name in schema.views:
        if name in schema.names and name not in steps:
            steps[name] = tuple((transform, inner_salt(salt, name)) for transform, salt in own)
    node, schema = _without_uncarried(node, schema, transforms)
    next_salt = node.next_salt + sum(step.is_random for step in transforms)
    return _mapped(node, schema, steps, seed, next_salt), schema


def _viewed(node: Node, schema: Schema, views: Views, seed: int | None) -> tuple[Node, Schema]:
    image, names = _shown(schema), tuple(name for name, _ in views.chains)
    if taken := set(names) & set(schema.names) - {image}:
        raise ConfigError(f"Views would replace the column {taken.pop()!r}; choose another name")
    inner = [step for _, chain in views.chains for step in chain]
    node, schema = _without_uncarried(node, schema, inner)
    copies = {image: list(names)}
    for name in following.by_picture(schema.roles, image, node.specs).get(image, {}):
        bare = name.removeprefix(f"{image}.")
        copies[name] = [name if view == image else f"{view}.{bare}" for view in names]

    def spread(columns: Iterable[str]) -> dict[str, str]:
        """Each new name, with the column that it comes from."""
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


def _batched(
    node: Node, schema: Schema, transform: BatchTransform, seed: int | None
) -> tuple[Node, Schema]:
    _shown(schema)
    if transform.target is not None or transform.is_geometric:  # annotations cannot follow
        node, schema = lookalikes.settled(node, schema, type(transform).__name__)
        for name, role in schema.shown_roles.items():
            transform.refuse_role(name, role)
    sees_all = getattr(transform, "columns", False)
    watched = _needing_its_size(node, schema, schema.image_key, guess=not sees_all)
    batched = Batched(node, schema, transform, seed, watched)
    schema = schema.showing([*batched.made]).replace(target=transform.target or schema.target)
    dropped = [_shown(schema, name) for name in getattr(transform, "drop", ())]
    return batched, schema.replace(names=tuple(k for k in schema.names if k not in dropped))


def _recorded(node: Node, schema: Schema, record: RecordCrop) -> tuple[Node, Schema]:
    pictures = [name for name in schema.views if name in schema.names] or [_shown(schema)]
    crops = {
        record.column_name if name == schema.image_key else f"{name}.{record.column_name}": (
            name,
            record,
        )
        for name in pictures
    }
    if taken := crops.keys() & {*schema.names, *schema.spare}:
        record.refuse(f"would replace the column {min(taken)!r}; choose another name")
    made = Mapped(node, dict.fromkeys(pictures, ()), None, node.next_salt, crops=crops)
    for other in made.tree():
        if other.hides_geometry:
            record.refuse(f"cannot see through {other.hides_geometry}, which may move pixels")
        for chain in other.chains.values() if isinstance(other, Mapped) else ():
            for step, _ in chain.steps:
                if step.is_geometric and (other is not made or not step.carries("boxes")):
                    record.refuse(
                        f"cannot see through {type(step).__name__}. Put it in the same map() as "
                        "all the crops, resizes, pads and flips before it."
                    )
    return made, schema.showing([*crops])


def _check_scale(node: Node, name: str, chain: Chain) -> None:
    """Floats are taken to run from 0 to 1, but arrays are often saved from 0 to 255."""
    spec = node.specs[name]
    if spec is None or not chain.assumes_scale(spec):
        return
    earlier = (other.chains.get(name) for other in node.tree() if isinstance(other, Mapped))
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
