"""Nodes that transform values, and how `Dataset.map` stacks them."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError, warn
from pixfeed.base.hashing import key_of
from pixfeed.dataset.nodes import Gathering, Node, Renaming, Request, Values
from pixfeed.ops.base import Draws, Salted, Transform, with_salts
from pixfeed.ops.choices import Views, inner_salt
from pixfeed.ops.planner import Chain, infer_spec, materialize
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import BatchTransform

Keys = tuple[str, str | None]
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
        for name, chain in self.chains.items():
            if name in values:
                values[name] = chain.run(values[name], parent.specs[name], draws, request.space)
        return values


class Batched(_Drawing):
    """One transform that needs the whole batch. It may add columns that were not asked for."""

    def __init__(self, layer: "Layer", transform: BatchTransform, seed: int | None) -> None:
        self._inherit(layer.node)
        self.transform, self.salt, self.per_batch = transform, layer.node.salts, True
        self._keyed_by(seed, transform.is_random, self.salt + transform.is_random)
        self.names, self.keys = layer.names, layer.keys
        self.made = transform.outputs({name: self.specs[name] for name in layer.names}, layer.keys)
        self.specs = self.specs | self.made

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        parent = self.parents[0]
        if self.made.keys().isdisjoint(names):
            return (yield parent, rows, names, request)
        if request.draws is None:
            name = type(self.transform).__name__
            raise ConfigError(f"{name} depends on the batch, so it works only in a Loader")
        wanted = list(dict.fromkeys([*self.names, *(n for n in names if n in parent.specs)]))
        batch = stacked((yield parent, rows, wanted, request), request)
        spec = parent.specs[self.keys[0]] or infer_spec(batch[self.keys[0]], None)
        batch = self.transform.apply_batch(
            batch, spec, self.keys, self._draws(rows, request), self.salt
        )
        return {name: value for name, value in batch.items() if name in names or name not in wanted}


def stacked(values: Values, request: Request) -> dict[str, np.ndarray]:
    """Every column as one array."""
    arrays = {}
    for name, value in values.items():
        made = materialize(value, request.space)
        if isinstance(made, list):
            first = made[0].shape
            if odd := next((slot for slot, image in enumerate(made) if image.shape != first), 0):
                raise SlotError(
                    odd,
                    f"its {name} has shape {made[odd].shape}, but the one before has {first}. "
                    "Give images one size, with .map(T.Resize(256), T.CenterCrop(224)) or "
                    ".map(T.RandomResizedCrop(224))",
                )
            made = np.stack(made)
        arrays[name] = made
    return arrays


class Layer(NamedTuple):
    """A node with the columns that are shown, the supervised keys, and the views of the image."""

    node: Node
    names: tuple[str, ...]
    keys: Keys
    views: tuple[str, ...] = ()
    target: str | None = None  # the column of class weights that mixing has made from the label

    @property
    def training_keys(self) -> Keys:
        """The image, and what a model should predict for it."""
        return (self.keys[0], self.target) if self.target in self.names else self.keys

    def mapped(self, transforms: Sequence[Transform], seed: int | None) -> "Layer":
        layer = self
        for plain, run in itertools.groupby(transforms, _is_plain):
            if plain:
                layer = layer._chained(tuple(run), seed)
                continue
            for transform in run:
                if isinstance(transform, Views):
                    layer = layer._viewed(transform, seed)
                elif isinstance(transform, BatchTransform):
                    layer._image()
                    node = Batched(layer, transform, seed)
                    layer = layer._replace(
                        node=node,
                        names=(*dict.fromkeys([*layer.names, *node.made]),),
                        target=transform.target or layer.target,
                    )
                else:
                    layer = layer._chained((transform,), seed, getattr(transform, "column", None))
        return layer

    def _image(self, column: str | None = None) -> str:
        name = column or self.keys[0]
        if name not in self.names:
            raise ConfigError(f"there is no column {name!r} to transform, only {list(self.names)}")
        return name

    def _chained(
        self, transforms: tuple[Transform, ...], seed: int | None, column: str | None = None
    ) -> "Layer":
        first = self.node.salts
        steps = {self._image(column): with_salts(transforms, first)}
        if column is None:
            others = [name for name in self.views if name in self.names and name not in steps]
            for name in others:
                steps[name] = tuple((t, inner_salt(s, name)) for t, s in steps[self.keys[0]])
            self._warn_of_stragglers(transforms)
        salts = first + sum(transform.is_random for transform in transforms)
        return self._replace(node=Mapped(self.node, steps, seed, salts))

    def _viewed(self, views: Views, seed: int | None) -> "Layer":
        image, salt = self._image(), self.node.salts
        names = tuple(name for name, _ in views.chains)
        if taken := set(names) & set(self.names) - {image}:
            raise ConfigError(
                f"Views would replace the column {taken.pop()!r}; choose another name"
            )
        self._warn_of_stragglers([step for _, chain in views.chains for step in chain])
        kept = {name: name for name in self.node.specs if name != image}
        copies = Renaming(self.node, kept | dict.fromkeys(names, image))
        steps = {name: with_salts(chain, inner_salt(salt, name)) for name, chain in views.chains}
        shown = tuple(n for name in self.names for n in (names if name == image else (name,)))
        keys = (image if image in names else names[0], self.keys[1])
        return Layer(Mapped(copies, steps, seed, salt + 1), shown, keys, names, self.target)

    def _warn_of_stragglers(self, transforms: Sequence[Transform]) -> None:
        moving = next((t for t in transforms if t.is_geometric), None)
        image = self.node.specs[self.keys[0]]
        for name in self.names if moving else ():
            spec = self.node.specs[name]
            if name not in (self.keys[0], *self.views) and _lies_on_image(name, spec, image):
                warn(
                    f"{type(moving).__name__} moves the pixels of {self.keys[0]!r} but leaves "
                    f"{name!r} untouched, so the two will no longer line up. If you do not need "
                    "it, drop it with select()."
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
