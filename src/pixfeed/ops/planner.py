"""The planner, which splits a chain into compiled programs and steps that run in Python."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageArrays, ImageRefs, Images, as_image_refs, sizes_of
from pixfeed.data.spec import Lists, Spec, looks_channels_first
from pixfeed.ops.base import RowKeys, SaltedSteps, Transform
from pixfeed.ops.instructions import Branch, Instruction, fuse
from pixfeed.ops.program import Program
from pixfeed.ops.scenes import Route, Scene

_UNIT_SCALE_LIMIT = 8  # noise and bright spots take floats a little past 1


class Scaling(Transform):
    """A transform that needs to know the value of white, such as 1 or 255."""

    @property
    def assumes_white_is_one(self) -> bool:
        """Whether float input is assumed to run from 0 to 1, because no argument gives a scale."""
        return True


class LayoutChange(Transform):
    """The marker for ChannelsFirst, which the planner moves to the end of its compiled run."""


class Interpreted(Transform):
    """A transform that may have to run in Python."""

    has_known_output = False  # whether `output` is still valid when it runs in Python

    def run_in_python(
        self, images: ImageArrays, spec: Spec, row_keys: RowKeys, salt: int, scene: Scene | None
    ) -> ImageArrays:
        """Transform the images, and record any geometric change in `scene`.

        `scene` is None if the images have no masks, boxes or keypoints.
        """
        raise NotImplementedError


def _layout_last(steps: SaltedSteps) -> SaltedSteps:
    return tuple(sorted(steps, key=lambda step: isinstance(step[0], LayoutChange)))


def compiled_output(steps: SaltedSteps, spec: Spec) -> Spec:
    """Return the output spec of compiled steps. Raises ConfigError if one rejects its input."""
    for transform, _ in _layout_last(steps):
        if not spec.is_image:
            name = type(transform).__name__
            raise ConfigError(f"{name} needs height x width x channel images, but these are {spec}")
        if spec.planar and not transform.takes_planes:
            raise ConfigError(
                f"{type(transform).__name__} needs height x width x channel images, but these "
                f"are channels-first, {spec}. Make ChannelsFirst the last transform."
            )
        spec = transform.output(spec)
    return spec


def _check_declarations(transform: Transform, own: list[Instruction], spec: Spec) -> None:
    """Raise if a transform disagrees with its ops, which would silently give wrong pixels."""
    if any(instruction.is_random for instruction in own) and not transform.is_random:
        raise TypeError(f"{transform} samples but is not marked random, so it would share a seed")
    if own and not isinstance(own[0], Branch):
        transform.check_input(own[0].call().op, spec)


def instructions(steps: SaltedSteps, spec: Spec) -> list[Instruction]:
    """Return the fused kernel calls for steps that `compiled_output` has accepted."""
    calls = []
    for transform, salt in _layout_last(steps):
        own = transform.instructions(spec, salt)
        _check_declarations(transform, own, spec)
        calls += own
        spec = transform.output(spec)
    return fuse(calls)


def route(steps: SaltedSteps, spec: Spec) -> list[Instruction]:
    """Return the unfused instructions that masks, boxes and keypoints follow through the steps."""
    moves = []
    for transform, salt in _layout_last(steps):
        moves += transform.route(spec, salt)
        spec = transform.output(spec)
    return moves


def infer_spec(images: ImageArrays, before: Spec | None) -> Spec:
    """Infer the spec of the images that a user's function returned."""
    if isinstance(images, Lists):
        return images.spec
    shape, dtype = images[0].shape, images[0].dtype
    if len(shape) != 3:
        return Spec(shape, dtype)
    if before is not None and before.is_image:
        channels = before.channels
        planar = shape[0] == channels and (before.planar or shape[2] not in (1, 3, 4, channels))
        is_0_to_255 = before.is_0_to_255 and dtype == before.dtype
    else:
        planar, is_0_to_255 = looks_channels_first(shape), False
    spec = Spec((*shape[1:], shape[0]) if planar else shape, dtype, planar, is_0_to_255)
    return spec if isinstance(images, np.ndarray) else spec.sized(None, None)


@functools.lru_cache(maxsize=1024)
def program_for(steps: SaltedSteps, spec: Spec) -> Program:
    check = functools.partial(compiled_output, steps)
    check(spec)
    return Program(instructions(steps, spec), spec, check)


@functools.lru_cache(maxsize=1024)
def route_for(steps: SaltedSteps, spec: Spec) -> Route:
    return Route(route(steps, spec))


def materialize(images: Images, space: Workspace | None = None) -> ImageArrays:
    """Decode or copy images that are held by reference into new arrays. Arrays pass through."""
    if not isinstance(images, ImageRefs):
        return images
    row_keys = RowKeys(0, np.zeros(len(images), np.int64))
    return program_for((), images.spec).run(images, row_keys, space or Workspace())


def _first_unscaled(images: ImageArrays) -> int | None:
    """Return the index of the first image that is neither from 0 to 1 nor standardised."""
    if isinstance(images, np.ndarray) and images.max() <= _UNIT_SCALE_LIMIT:
        return None
    for slot, image in enumerate(images):
        is_bright = (image > _UNIT_SCALE_LIMIT).any()
        if is_bright and not (image.min() < 0 and np.abs(image).mean() < _UNIT_SCALE_LIMIT):
            return slot
    return None


class Chain:
    """A sequence of salted transforms, grouped into compiled runs and Python runs."""

    def __init__(self, steps: SaltedSteps) -> None:
        self.steps = steps
        self._runs = [
            (compiled, tuple(run))
            for compiled, run in itertools.groupby(steps, lambda step: step[0].is_compiled)
        ]
        # Cached here too, since hashing the steps would dominate a small batch's overhead.
        self._programs: dict[tuple[int, Spec], Program] = {}

    def __reduce__(self) -> tuple[Callable[..., "Chain"], tuple[Any, ...]]:
        return Chain, (self.steps,)

    def output(self, spec: Spec | None) -> Spec | None:
        """Validate the chain and return its output spec, or None if a user's function hides it."""
        for compiled, run in self._runs:
            is_known = compiled or all(getattr(it, "has_known_output", False) for it, _ in run)
            spec = compiled_output(run, spec) if is_known and spec else None
        return spec

    @cached_property
    def _first_scaling(self) -> tuple[int, SaltedSteps, Scaling] | None:
        """The first Scaling step, as (index of its run, earlier steps of that run, the step)."""
        for number, (_, run) in enumerate(self._runs):
            for index, (step, _) in enumerate(run):
                if isinstance(step, Scaling):
                    return number, run[:index], step
        return None

    def assumes_scale(self, spec: Spec, number: int = 0) -> bool:
        """Return whether run `number` assumes, unverified, that its floats run from 0 to 1."""
        if self._first_scaling is None or self._first_scaling[0] != number:
            return False
        _, before, step = self._first_scaling
        if spec.dtype == np.uint8 or not step.assumes_white_is_one:
            return False
        step_input = compiled_output(before, spec)
        return step_input.dtype.kind == "f" and not step_input.is_0_to_255

    def check_scale(self, images: ImageArrays, spec: Spec, row_keys: RowKeys) -> None:
        """Raise SlotError if pixel values contradict the range that `assumes_scale` reports."""
        assert self._first_scaling is not None
        _, before, step = self._first_scaling
        if before and _first_unscaled(images) is not None:  # those steps may scale them down
            images = program_for(before, spec).run(
                as_image_refs(images, spec), row_keys, Workspace()
            )
        if (slot := _first_unscaled(images)) is not None:
            top = np.nanmax(images[slot])
            raise SlotError(
                slot,
                f"{type(step).__name__} takes floats to run from 0 to 1, but this image reaches "
                f"{top:g}. Say which value is white, by putting "
                f"T.ToFloat(max_value={255 if top < 256 else 65535}) before it. With max_value=1 "
                "the values stay as they are.",
            )

    def only_program(self, spec: Spec) -> Program | None:
        """Return the chain's single program, or None unless the whole chain is compiled."""
        is_compiled = len(self._runs) == 1 and self._runs[0][0]
        return self._program(0, spec) if is_compiled else None

    def _program(self, number: int, spec: Spec) -> Program:
        if (program := self._programs.get((number, spec))) is None:
            program = self._programs[number, spec] = program_for(self._runs[number][1], spec)
        return program

    def run(
        self,
        images: Images,
        spec: Spec | None,
        row_keys: RowKeys,
        space: Workspace,
        scene: Scene | None = None,
    ) -> ImageArrays:
        is_checked = spec is not None  # `map` cannot check the output of a user's function
        for number, (compiled, run) in enumerate(self._runs):
            if not len(images) and not (compiled and spec):
                break
            if isinstance(images, ImageRefs):
                spec = images.spec
            elif spec is None:
                spec = infer_spec(images, None)
            if compiled:
                program = self._program(number, spec)
                if not is_checked and self.assumes_scale(spec, number):
                    self.check_scale(materialize(images, space), spec, row_keys)
                images = program.run(as_image_refs(images, spec), row_keys, space)
                if scene is not None:
                    scene.follow(route_for(run, spec), row_keys)
                spec = program.result
                continue
            is_checked = False
            for transform, salt in run:
                assert isinstance(transform, Interpreted)
                images = transform.run_in_python(
                    materialize(images, space), spec, row_keys, salt, scene
                )
                space.charge(sum(getattr(image, "nbytes", 0) for image in images))
                spec = infer_spec(images, spec)
                if scene is not None and spec.is_image:
                    scene.check(sizes_of(images, spec.planar), transform)
        return materialize(images, space)
