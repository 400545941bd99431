"""Nodes that transform values, and how `Dataset.map` stacks them."""

import contextlib
import functools
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, warn
from pixfeed.base.hashing import key_of
from pixfeed.base.memory import Workspace
from pixfeed.dataset.access import read_rows, stacked
from pixfeed.dataset.nodes import Gathering, Node, Renaming, Request, Values
from pixfeed.dataset.schema import Schema
from pixfeed.ops.base import Draws, Salted, Transform, with_salts
from pixfeed.ops.choices import Views, inner_salt
from pixfeed.ops.image_refs import ImageRefs
from pixfeed.ops.planner import Chain, infer_spec
from pixfeed.ops.sharing import run_together
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import BatchTransform

_PLAINLY_PAST_ONE = 8  # standardised images stay below this
_PLACE_WORDS = re.compile(r"box|landmark|point|joint|polygon|corner|coord|segment", re.IGNORECASE)


@functools.lru_cache
def map_key(seed: int) -> int:
    """The key of the draws that a seed fixes."""
    return key_of("map", seed)


class _Drawing(Node):
    def _keyed_by(self, seed: int | None, is_random: bool, salts: int) -> None:
        self.seed, self.key, self.salts = seed, map_key(seed or 0), salts
        self.is_random = is_random
        self.redraws |= is_random and seed is None

    def _draws(self, rows: np.ndarray, request: Request) -> Draws:
        return request.draws if request.draws and self.seed is None else Draws(self.key, rows)


class Mapped(_Drawing):
    """A chain of transforms for each of some columns."""

    def __init__(
        self, parent: Node, steps: Mapping[str, Salted], seed: int | None, salts: int
    ) -> None:
        is_random = any(step.is_random for chain in steps.values() for step, _ in chain)
        # Two maps in a row become one chain, so that they fuse, unless their draws differ in kind.
        if isinstance(parent, Mapped) and (
            parent.seed == seed or not (is_random and parent.is_random)
        ):
            earlier = {name: chain.steps for name, chain in parent.chains.items()}
            steps = earlier | {name: earlier.get(name, ()) + more for name, more in steps.items()}
            seed, is_random = seed if is_random else parent.seed, is_random or parent.is_random
            parent = parent.parents[0]
        self._inherit(parent)
        self._keyed_by(seed, is_random, salts)
        self.chains: dict[str, Chain] = {name: Chain(chain) for name, chain in steps.items()}
        made = {name: chain.output(parent.specs[name]) for name, chain in self.chains.items()}
        self.specs = parent.specs | made

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        parent = self.parents[0]
        values = yield parent, rows, names, request
        draws = self._draws(rows, request)
        done = self._views(values, draws, request.space) if len(self.chains) > 1 else {}
        for name, chain in self.chains.items():
            if name in values and name not in done:
                values[name] = chain.run(values[name], parent.specs[name], draws, request.space)
        return values | done

    def _views(self, values: Values, draws: Draws, space: Workspace) -> Values:
        """Those columns that are made from the very same files."""
        refs = next((values[name] for name in self.chains if name in values), None)
        if not isinstance(refs, ImageRefs) or refs.spec.is_fixed:
            return {}
        chains = {name: chain for name, chain in self.chains.items() if values.get(name) is refs}
        programs = {
            k: found for k, chain in chains.items() if (found := chain.only_program(refs.spec))
        }
        made = run_together([*programs.values()], refs, draws, space) if len(programs) > 1 else None
        return dict(zip(programs, made, strict=True)) if made else {}


class Batched(_Drawing):
    """One transform that needs the whole batch. It may add columns that were not asked for."""

    def __init__(
        self, parent: Node, schema: Schema, transform: BatchTransform, seed: int | None
    ) -> None:
        self._inherit(parent)
        self.transform, self.salt, self.per_batch = transform, parent.salts, True
        self._keyed_by(seed, transform.is_random, self.salt + transform.is_random)
        self.names, self.keys = schema.names, schema.keys
        self.made = transform.outputs({name: self.specs[name] for name in self.names}, self.keys)
        self.specs = self.specs | self.made

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        parent = self.parents[0]
        if self.made.keys().isdisjoint(names):
            return (yield parent, rows, names, request)
        if request.draws is None:
            name = type(self.transform).__name__
            raise ConfigError(f"{name} depends on the batch, so it works only in a Loader")
        wanted = list(dict.fromkeys([*self.names, *(n for n in names if n in parent.specs)]))
        batch = stacked((yield parent, rows, wanted, request), request.space)
        spec = parent.specs[self.keys[0]] or infer_spec(batch[self.keys[0]], None)
        batch = self.transform.apply_batch(
            batch, spec, self.keys, self._draws(rows, request), self.salt
        )
        return {name: value for name, value in batch.items() if name in names or name not in wanted}


def transformed(
    node: Node, schema: Schema, transforms: Sequence[Transform], seed: int | None
) -> tuple[Node, Schema]:
    """What `Dataset.map` makes. Each run of plain transforms becomes one chain."""
    for plain, run in itertools.groupby(transforms, _is_plain):
        if plain:
            node = _chained(node, schema, tuple(run), seed)
            continue
        for transform in run:
            if isinstance(transform, Views):
                node, schema = _viewed(node, schema, transform, seed)
            elif isinstance(transform, BatchTransform):
                node, schema = _batched(node, schema, transform, seed)
            else:
                name = _shown(schema, getattr(transform, "column", None))
                steps = {name: with_salts((transform,), node.salts)}
                node = Mapped(node, steps, seed, node.salts + transform.is_random)
    return node, schema


def _shown(schema: Schema, column: str | None = None) -> str:
    name = column or schema.image_key
    if name not in schema.names:
        raise ConfigError(f"there is no column {name!r} to transform, only {list(schema.names)}")
    return name


def _chained(
    node: Node, schema: Schema, transforms: tuple[Transform, ...], seed: int | None
) -> Node:
    own = with_salts(transforms, node.salts)
    steps = {_shown(schema): own}
    for name in schema.views:
        if name in schema.names and name not in steps:
            steps[name] = tuple((transform, inner_salt(salt, name)) for transform, salt in own)
    for name, role in schema.shown_roles.items():
        carried = [(transform.for_role(name, role), salt) for transform, salt in own]
        if chain := tuple((step, salt) for step, salt in carried if step is not None):
            steps[name] = chain
    _warn_of_stragglers(node, schema, transforms)
    _warn_of_scale(node, schema.image_key, transforms)
    return Mapped(node, steps, seed, node.salts + sum(step.is_random for step in transforms))


def _viewed(node: Node, schema: Schema, views: Views, seed: int | None) -> tuple[Node, Schema]:
    image, names = _shown(schema), tuple(name for name, _ in views.chains)
    if taken := set(names) & set(schema.names) - {image}:
        raise ConfigError(f"Views would replace the column {taken.pop()!r}; choose another name")
    inner = [step for _, chain in views.chains for step in chain]
    for name, role in schema.shown_roles.items():
        if any(step.is_geometric for step in inner):
            views.refuse_role(name, role)
    _warn_of_stragglers(node, schema, inner)
    kept = {name: name for name in node.specs if name != image}
    copies = Renaming(node, kept | dict.fromkeys(names, image))
    steps = {name: with_salts(chain, inner_salt(node.salts, name)) for name, chain in views.chains}
    at = schema.names.index(image)
    schema = schema.replace(
        names=(*schema.names[:at], *names, *schema.names[at + 1 :]),
        image_key=image if image in names else names[0],
        views=names,
    )
    return Mapped(copies, steps, seed, node.salts + 1), schema


def _batched(
    node: Node, schema: Schema, transform: BatchTransform, seed: int | None
) -> tuple[Node, Schema]:
    _shown(schema)
    if transform.target is not None:  # it blends rows, which their annotations cannot follow
        for name, role in schema.shown_roles.items():
            transform.refuse_role(name, role)
    batched = Batched(node, schema, transform, seed)
    return batched, schema.showing([*batched.made]).replace(
        target=transform.target or schema.target
    )


def _warn_of_stragglers(node: Node, schema: Schema, transforms: Sequence[Transform]) -> None:
    moving = next((transform for transform in transforms if transform.is_geometric), None)
    if moving is None:
        return
    image, followers = (
        node.specs[schema.image_key],
        (schema.image_key, *schema.views, *schema.roles),
    )
    for name in schema.names:
        if name not in followers and _lies_on_image(name, node.specs[name], image):
            warn(
                f"{type(moving).__name__} moves the pixels of {schema.image_key!r} but leaves "
                f"{name!r} untouched, so the two will no longer line up. If you do not need "
                "it, drop it with select()."
            )


def _warn_of_scale(node: Node, name: str, transforms: Sequence[Transform]) -> None:
    """Floats are taken to run from 0 to 1, but arrays are often saved from 0 to 255."""
    spec = node.specs[name]
    if spec is None or spec.dtype.kind != "f" or spec.is_0_to_255 or not node.length:
        return
    scaling = next((step for step in transforms if getattr(step, "scales", False)), None)
    if scaling is None or any(isinstance(other, _Drawing) for other in node.tree()):
        return
    with contextlib.suppress(DataError):  # it is reported when the row is read
        top = read_rows(node, np.arange(1), [name])[name].max()
        if top > _PLAINLY_PAST_ONE:
            warn(
                f"{type(scaling).__name__} takes floats to run from 0 to 1, but row 0 of {name!r} "
                f"reaches {top:g}. If they run to 255, put T.Cast('uint8') before it."
            )


def _lies_on_image(name: str, spec: Spec | None, image: Spec | None) -> bool:
    """Whether a column looks like a mask, a second picture, boxes or points."""
    if spec is not None and (not spec.shape or spec.dtype.kind == "U"):
        return False
    if _PLACE_WORDS.search(name):
        return True
    if spec is None or len(spec.shape) not in (2, 3):
        return False
    like_the_image = not spec.is_fixed or (image is not None and spec.shape[:2] == image.shape[:2])
    return like_the_image or spec.shape[-1] in (2, 3, 4) or min(spec.shape[:2]) >= 16


def _is_plain(transform: Transform) -> bool:
    special = isinstance(transform, Views | BatchTransform)
    return not special and getattr(transform, "column", None) is None
