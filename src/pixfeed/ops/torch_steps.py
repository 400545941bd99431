"""Support for calling torchvision's v2 transforms, which ignore NumPy arrays, on arrays."""

import inspect
import re
import sys
from typing import Any

import numpy as np

# Functions and transforms that make a tensor or a Pillow image from an array.
_CONVERTS = re.compile(r"to_?(pil_?)?image|tensor|from_?(numpy|array)", re.IGNORECASE)
_MOVES = re.compile("Flip|Crop|Resize|Rotat|Affine|Pad|Perspective|Elastic|Zoom|Scale|Size|Aug")


def is_v2(fn: Any) -> bool:
    v2 = sys.modules.get("torchvision.transforms.v2")
    return v2 is not None and isinstance(fn, v2.Transform)


def _kind(step: Any) -> str:
    """Return the class name of one of torchvision's own transforms, or "" for anything else."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.") else ""


def _steps(fn: Any) -> list[Any]:
    if _kind(fn) == "Compose":
        return [step for inner in fn.transforms for step in _steps(inner)]
    return [fn]


def _needs_tensor(step: Any) -> bool:
    """Return whether a step would ignore an array. A Lambda's function is given the array."""
    if _kind(step) and hasattr(step, "transforms"):
        return all(map(_needs_tensor, step.transforms[:1]))
    return is_v2(step) and _kind(step) != "Lambda" and not _CONVERTS.search(_kind(step))


def moves_pixels(fn: Any) -> bool:
    """Guess from its class names whether a torchvision transform is geometric."""
    inner = getattr(fn, "transforms", ()) if _kind(fn) else ()
    return bool(_MOVES.search(_kind(fn))) or any(map(moves_pixels, inner))


def call_v2(transform: Any, value: Any, planar: bool) -> Any:
    """Call a transform on an image or a batch, converting to a tensor for steps that need one."""
    torch = sys.modules["torch"]
    for step in _steps(transform):
        if not (isinstance(value, np.ndarray) and _needs_tensor(step)):
            value = step(value)
        elif value.ndim == 2:
            value = step(torch.from_numpy(value.copy())[None]).squeeze(0).numpy()
        elif planar:
            value = step(torch.from_numpy(value.copy())).numpy()
        else:
            planes = torch.from_numpy(value.copy()).movedim(-1, -3)
            value = step(planes).movedim(-3, -1).contiguous().numpy()
    return value


def gives_arrays_to_v2(fn: Any) -> bool:
    """Return whether `fn` seems to call a v2 transform without converting its array first."""
    v2 = sys.modules.get("torchvision.transforms.v2")
    owner = getattr(fn, "__self__", fn)
    function = fn if inspect.isroutine(fn) else type(fn).__call__
    function = getattr(function, "__func__", function)
    if v2 is None or not inspect.isfunction(function):
        return False
    if any(map(_CONVERTS.search, function.__code__.co_names)):
        return False
    reached = inspect.getclosurevars(function)
    named = [*reached.nonlocals.values(), *reached.globals.values(), *(function.__defaults__ or ())]
    named += [owner, *getattr(owner, "__dict__", {}).values()]
    steps = [_steps(value)[0] for value in named if is_v2(value)]
    return all(map(_needs_tensor, steps)) if steps else any(value is v2 for value in named)
