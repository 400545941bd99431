"""Moves the last transforms to an accelerator, so that uint8 is transferred instead of floats."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pixfeed.data.spec import Spec
from pixfeed.dataset.nodes import Concat, Node, Renaming, Take
from pixfeed.dataset.transform_nodes import Mapped
from pixfeed.ops.base import SaltedSteps
from pixfeed.ops.instructions import Convert
from pixfeed.ops.planner import Chain, instructions
from pixfeed.ops.values import Cast, ChannelsFirst, Normalize, ToFloat

_MOST_VIEWS = 16  # between the loader and the transforms


class Finish(NamedTuple):
    """The conversions that a device applies to a batch of channels-last uint8 images."""

    conversions: tuple[Convert, ...]
    result: Spec

    def apply(
        self, images: Any, cast: Callable[[Any, str], Any], constant: Callable[[np.ndarray], Any]
    ) -> Any:
        """Convert images with the same operations as the CPU kernel, so that both round alike.

        Args:
            images: A framework's array, already transposed if the result is channels-first.
            cast: Converts such an array to the named dtype.
            constant: Moves a NumPy array to the images' device.
        """
        images = cast(images, "float32")
        shape = (-1, 1, 1) if self.result.planar else (-1,)
        for step in self.conversions:
            if step.scale != 1:
                images = images * float(np.float32(step.scale))
            if step.normalizes:
                mean, gain = np.array([step.mean, np.reciprocal(step.std)], np.float32)
                images = (images - constant(mean.reshape(shape))) * constant(gain.reshape(shape))
        return cast(images, self.result.dtype.name)


def _tail_start(steps: SaltedSteps, spec: Spec | None) -> int | None:
    """Return the index of the trailing transforms that only convert uint8 to floats, or None."""
    start = len(steps)
    while start and type(steps[start - 1][0]) in (ToFloat, Normalize, Cast, ChannelsFirst):
        start -= 1
    before, after = Chain(steps[:start]).output(spec), Chain(steps).output(spec)
    if before is None or after is None or before.dtype != np.uint8 or before.planar:
        return None
    casts = [step.dtype for step, _ in steps[start:] if isinstance(step, Cast)]
    return start if after.dtype != np.uint8 and "uint8" not in casts else None


def _without_tails(node: Mapped) -> tuple[Node, dict[str, Finish]]:
    finishes = {}
    shorter = copy.copy(node)
    shorter.chains, shorter.specs = dict(node.chains), dict(node.specs)
    for name, chain in node.chains.items():
        source, result = node.parents[0].specs[name], node.specs[name]
        if result is None or (start := _tail_start(chain.steps, source)) is None:
            continue
        shorter.chains[name] = Chain(chain.steps[:start])
        shorter.specs[name] = spec = shorter.chains[name].output(source)
        assert spec is not None
        calls = instructions(chain.steps[start:], spec)
        finishes[name] = Finish(tuple(it for it in calls if isinstance(it, Convert)), result)
    return shorter, finishes


def split(node: Node, depth: int = _MOST_VIEWS) -> tuple[Node, dict[str, Finish]]:
    """Return the node without its trailing conversions, and those conversions for each column."""
    if isinstance(node, Mapped):
        return _without_tails(node)
    if not depth or not isinstance(node, Take | Renaming | Concat):
        return node, {}
    parents, found = zip(*(split(parent, depth - 1) for parent in node.parents), strict=True)
    if not found[0] or any(finishes != found[0] for finishes in found):
        return node, {}
    sources = node.sources if isinstance(node, Renaming) else {name: name for name in node.specs}
    kept = {k: source for k, source in sources.items() if source in found[0]}
    shorter = copy.copy(node)
    shorter.parents = parents
    shorter.specs = node.specs | {k: parents[0].specs[source] for k, source in kept.items()}
    return shorter, {name: found[0][source] for name, source in kept.items()}
