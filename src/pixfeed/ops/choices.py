"""Transforms that contain other transforms: random choices and multiple views."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, at_slots
from pixfeed.base.hashing import key_of
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageArrays
from pixfeed.data.roles import Role
from pixfeed.data.spec import Spec
from pixfeed.ops import planner
from pixfeed.ops.base import Random, RowKeys, SaltedSteps, Transform, with_salts
from pixfeed.ops.boxes import BoxFormat, RecordCrop
from pixfeed.ops.instructions import Branch, Instruction
from pixfeed.ops.rows import ApplyRow
from pixfeed.ops.scenes import Scene
from pixfeed.ops.user import BatchTransform, chain_of, stack_if_alike


def inner_salt(salt: int, branch: int | str) -> int:
    """Return the first salt of a nested chain."""
    return key_of("nested", salt, branch) % 2**48


def is_for_one_image(transform: Transform) -> bool:
    """Return whether a transform fits in a per-image chain, or needs its own dataset node."""
    has_own_node = isinstance(transform, Views | BatchTransform | RecordCrop | ApplyRow | BoxFormat)
    return not has_own_node and getattr(transform, "column", None) is None


def _per_image(name: str, transforms: Any) -> tuple[Transform, ...]:
    chain = chain_of(name, transforms)
    for transform in chain:
        if not is_for_one_image(transform):
            raise ConfigError(f"{name} cannot hold {type(transform).__name__}: put it after {name}")
    return chain


@dataclass(frozen=True)
class _Skipped(Transform):
    """A no-op that stands in for a transform, so that later ones keep their salts."""

    was_random: bool
    takes_planes = True

    @property
    def is_random(self) -> bool:
        return self.was_random

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return []


@dataclass(frozen=True, init=False)
class OneOf(Random, planner.Interpreted):
    """Apply one randomly chosen option to each image.

    All options must give the same dtype, channel count and layout. Their sizes may differ.

    Args:
        options: Each is a transform or a list of transforms. A single list is taken as the list of
            options.
        weights: The relative probability of each option. By default all are equally likely.

    >>> augmented = ds.map(T.OneOf(T.Solarize(), T.Cutout(8)))
    """

    options: tuple[tuple[Transform, ...], ...]
    weights: tuple[float, ...]

    def __init__(
        self, *options: Transform | Sequence[Transform], weights: Sequence[float] | None = None
    ) -> None:
        if len(options) == 1 and isinstance(options[0], list | tuple):
            options = tuple(options[0])
        if not options:
            raise ConfigError("OneOf needs at least one option")
        if weights is None:
            weights = [1] * len(options)
        self._set(
            options=tuple(_per_image(type(self).__name__, option) for option in options),
            weights=tuple(checks.weights("weights", weights, len(options), "options").tolist()),
        )

    @property
    def _steps(self) -> list[Transform]:
        return [step for option in self.options for step in option]

    @property
    def is_compiled(self) -> bool:
        return all(step.is_compiled for step in self._steps)

    @property
    def is_geometric(self) -> bool:
        return any(step.is_geometric for step in self._steps)

    @property
    def acts_on_roles(self) -> bool:
        return any(step.acts_on_roles for step in self._steps)

    @property
    def needs_boxes(self) -> bool:
        return any(step.needs_boxes for step in self._steps)

    @property
    def needs_mask(self) -> bool:
        return any(step.needs_mask for step in self._steps)

    def carries(self, role: Role) -> bool:
        return all(step.carries(role) for step in self._steps)

    def refuse_role(self, column: str, role: Role) -> NoReturn:
        culprit: Transform = next(step for step in self._steps if not step.carries(role))
        culprit.refuse_role(column, role)

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        arms = tuple(planner.route(arm, spec) for arm in self._arms(salt))
        return [Branch(self.weights, arms, salt)] if any(arms) else []

    def for_second_image(self) -> Transform | None:
        other = copy.copy(self)
        other._set(
            options=tuple(
                tuple(step.for_second_image() or _Skipped(step.is_random) for step in option)
                for option in self.options
            )
        )
        return other

    def _arms(self, salt: int) -> list[SaltedSteps]:
        return [with_salts(option, inner_salt(salt, k)) for k, option in enumerate(self.options)]

    def output(self, spec: Spec) -> Spec:
        first, *others = (planner.compiled_output(arm, spec) for arm in self._arms(0))
        for other in others:
            if other.sized(None, None) != first.sized(None, None):
                self.refuse(f"would give some images as {first} and others as {other}")
        return first if all(other == first for other in others) else first.sized(None, None)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        arms = tuple(planner.instructions(arm, spec) for arm in self._arms(salt))
        return [Branch(self.weights, arms, salt)]

    def run_in_python(
        self, images: ImageArrays, spec: Spec, row_keys: RowKeys, salt: int, scene: Scene | None
    ) -> ImageArrays:
        from pixfeed.kernels.order import branch_uniforms

        chances = branch_uniforms(row_keys.counters, row_keys.key, salt)
        picks = np.searchsorted(np.cumsum(self.weights)[:-1], chances, side="right")
        results = list(images)
        for k, arm in enumerate(self._arms(salt)):
            slots = np.flatnonzero(picks == k)
            some = images[slots] if isinstance(images, np.ndarray) else [images[s] for s in slots]
            part = None if scene is None else scene.take(slots)
            with at_slots(slots):
                made = planner.Chain(arm).run(some, spec, row_keys.take(slots), Workspace(), part)
            if scene and part:
                scene.put(slots, part)
            for slot, image in zip(slots, made, strict=True):
                results[slot] = image
        return stack_if_alike(results, spec.planar)


class Maybe(OneOf):
    """Apply the transforms in order, all of them or none, with probability `p` per image.

    >>> augmented = ds.map(T.Maybe(0.2, T.Solarize()))
    """

    def __init__(self, p: float, *transforms: Transform | Sequence[Transform]) -> None:
        p = checks.number("p", p, 0, 1)
        super().__init__(chain_of("Maybe", transforms), (), weights=(p, 1 - p))

    def __repr__(self) -> str:
        return f"Maybe({', '.join(map(repr, (self.weights[0], *self.options[0])))})"


@dataclass(frozen=True, init=False)
class Views(Random, Transform):
    """Make several augmented views of each image: `Views(image=[...], image2=[...])`.

    Each keyword names an output column and gives its transforms. The image is read once, and each
    chain samples its own random parameters. Transforms after `Views` apply to every view.

    Each view gets its own masks, boxes and keypoints, in columns such as "image2.boxes". A view
    with the name of the image column keeps their original names.

    >>> list(ds.map(T.Views(small=T.RandomCrop(16), whole=T.RandomFlip())).columns)
    ['small', 'whole', 'label']
    """

    chains: tuple[tuple[str, tuple[Transform, ...]], ...]

    def __init__(self, **chains: Transform | Sequence[Transform]) -> None:
        if not chains:
            raise ConfigError("Views needs at least one column, such as image=[...]")
        self._set(chains=tuple((name, _per_image("Views", c)) for name, c in chains.items()))
