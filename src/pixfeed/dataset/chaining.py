"""How `Dataset.map` stacks its nodes, and what it refuses."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.data.roles import Keypoints
from pixfeed.data.schema import Schema
from pixfeed.dataset import access, following, lookalikes
from pixfeed.dataset.nodes import Node, Renaming, Request
from pixfeed.dataset.transform_nodes import Batched, Mapped
from pixfeed.ops.base import Draws, Salted, Transform, with_salts
from pixfeed.ops.boxes import RecordCrop
from pixfeed.ops.choices import Views, inner_salt
from pixfeed.ops.planner import Chain, Scaling, infer_spec, materialize
from pixfeed.ops.user import BatchTransform

_SAMPLE_BYTES, _SAMPLE_PARTS = 1 << 26, 16


def transformed(
    node: Node, schema: Schema, transforms: Sequence[Transform], seed: int | None
) -> tuple[Node, Schema]:
    """What `Dataset.map` makes. Each run of plain transforms becomes one chain."""
    for plain, run in itertools.groupby(transforms, _is_plain):
        if plain:
            node, schema = _chained(node, schema, tuple(run), seed)
            continue
        for transform in run:
            if isinstance(transform, Views):
                node, schema = _viewed(node, schema, transform, seed)
            elif isinstance(transform, RecordCrop):
                node, schema = _recorded(node, schema, transform)
            elif isinstance(transform, BatchTransform):
                node, schema = _batched(node, schema, transform, seed)
            else:
                name = _shown(schema, getattr(transform, "column", None))
                steps = {name: with_salts((transform,), node.salts)}
                if name == schema.image_key:
                    node, schema = _without_uncarried(node, schema, [transform])
                node = _mapped(node, schema, steps, seed, node.salts + transform.is_random)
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
    lost = set()
    for name, role in schema.roles.items():
        spec = node.specs.get(name)
        if role == "keypoints" and spec is not None and spec.shape[1] == 1:
            role = Keypoints(flip=())  # a single keypoint has none to change places with
        for transform in (transform for transform in transforms if not transform.carries(role)):
            if name in schema.names:
                transform.refuse_role(name, role)
            lost.add(name)
    if not lost:
        return node, schema
    kept = [name for name in node.specs if name not in lost]
    return Renaming(node, {name: name for name in kept}), schema.renamed({}, kept)


def _mapped(
    node: Node, schema: Schema, chains: Mapping[str, Salted], seed: int | None, salts: int
) -> Node:
    """Each picture's chain, and with it all that lies on that picture."""
    steps, followers, watched = dict(chains), {}, {}
    groups = following.by_picture(schema.roles, schema.image_key, node.specs)
    for picture, chain in chains.items():
        _check_scale(node, picture, Chain(chain))
        roles = groups.get(picture, {})
        for transform, _ in chain:
            if transform.needs_boxes and not following.boxes_among(roles):
                name = type(transform).__name__
                raise ConfigError(f"{name} needs a column with the role 'boxes'; see with_roles()")
        seconds = [(transform.for_second_image(), salt) for transform, salt in chain]
        if shared := tuple((step, salt) for step, salt in seconds if step is not None):
            steps |= {name: shared for name, role in roles.items() if role == "image"}
        if roles and any(transform.acts_on_roles for transform, _ in chain):
            followers[picture] = roles
        if not all(transform.is_compiled for transform, _ in chain):
            watched[picture] = _needing_its_size(node, schema, picture)
    return Mapped(node, steps, seed, salts, followers, watched=watched)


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
    own = with_salts(transforms, node.salts)
    steps = {_shown(schema): own}
    for name in schema.views:
        if name in schema.names and name not in steps:
            steps[name] = tuple((transform, inner_salt(salt, name)) for transform, salt in own)
    node, schema = _without_uncarried(node, schema, transforms)
    salts = node.salts + sum(step.is_random for step in transforms)
    return _mapped(node, schema, steps, seed, salts), schema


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

    steps = {name: with_salts(chain, inner_salt(node.salts, name)) for name, chain in views.chains}
    schema = schema.replace(
        names=tuple(spread(schema.names)),
        spare=tuple(spread(schema.spare)),
        roles={new: schema.roles[old] for new, old in spread(schema.roles).items()},
        classes={new: schema.classes[old] for new, old in spread(schema.classes).items()},
        image_key=image if image in names else names[0],
        views=names,
    )
    sources = spread(node.specs) | spread(copies)
    return _mapped(Renaming(node, sources), schema, steps, seed, node.salts + 1), schema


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
        raise ConfigError(
            f"RecordCrop would replace the column {min(taken)!r}; choose another name"
        )
    made = Mapped(node, dict.fromkeys(pictures, ()), None, node.salts, crops=crops)
    for other in (other for other in made.tree() if isinstance(other, Mapped)):
        for step, _ in (step for chain in other.chains.values() for step in chain.steps):
            if step.is_geometric and (other is not made or not step.carries("boxes")):
                raise ConfigError(
                    f"RecordCrop cannot see through {type(step).__name__}. Put it in the same "
                    "map() as all the crops, resizes, pads and flips before it."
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
            chain.check_scale(images, infer_spec(images, spec), Draws(0, rows))


def _is_plain(transform: Transform) -> bool:
    special = isinstance(transform, Views | BatchTransform | RecordCrop)
    return not special and getattr(transform, "column", None) is None
