"""Transforms of a whole row, which may move pixels and annotations together."""

import copy
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.data.roles import PER_OBJECT, Role, name_of, with_roles_call
from pixfeed.ops.base import RowKeys
from pixfeed.ops.user import Calling

Row = dict[str, Any]
# Three extra keypoints, whose orientation shows whether the image was mirrored.
_TRIANGLE = np.array([[0, 0], [1, 0], [0, 1]], np.float32)


@dataclass(frozen=True)
class ApplyRow(Calling):
    """Call `fn(row)` on each row, given as a dict of its columns. It runs in Python, with the GIL.

    `fn` returns a dict of the columns that it changes or adds. It may move pixels and annotations
    together, and change the image's size. If `fn` takes a second argument, or one named `rng`, it
    is passed a seeded NumPy generator. `map` also calls `fn` on a few rows, to find out which
    columns it adds.

    >>> ds.map(T.ApplyRow(lambda row: {"top": row["image"][0]}))[0]["top"].shape
    (32, 3)
    """

    fn: Callable[..., Any]
    # Whether it moves only the columns that have a role. A user's function sees all of them.
    needs_roles: ClassVar[bool] = False

    def for_columns(self, image: str, roles: Mapping[str, Role]) -> "ApplyRow":
        """Return the transform, bound to the name of the image column and the other roles."""
        return self

    def apply_row(self, row: Row, row_keys: RowKeys, slot: int, salt: int) -> Row:
        result = self._call(dict(row), row_keys, slot, salt)
        if not isinstance(result, Mapping):
            raise SlotError(slot, f"{self._name} must return a dict, not {type(result).__name__}")
        return row | dict(result)


class _Pipeline:
    """A row function that runs an Albumentations `Compose`.

    Each thread has its own copy, because seeding a shared one would be a race.
    """

    __name__ = "from_albumentations"

    def __init__(self, compose: Any, image: str, roles: Mapping[str, Role]) -> None:
        self.compose, self.image, self.roles = compose, image, dict(roles)
        self._local = threading.local()
        for kind in ("boxes", "keypoints", "instance_masks"):
            if len(names := self._named(kind)) > 1:
                raise ConfigError(f"from_albumentations takes one column of {kind}, not {names}")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Pipeline, (self.compose, self.image, self.roles)

    def _named(self, *kinds: str) -> list[str]:
        return [name for name, role in self.roles.items() if name_of(role) in kinds]

    def _targets(self) -> dict[str, str]:
        """Map each mask and second image to its name in Albumentations.

        The first mask is named "mask", because some transforms look only at that name.
        """
        targets = {name: f"_{name}" for name in self._named("image", "mask")}
        return targets | dict.fromkeys(self._named("mask")[:1], "mask")

    def _own_compose(self) -> Any:
        """Return this thread's Compose: the user's steps and box filters, in pixfeed's formats."""
        if not hasattr(self._local, "compose"):
            import albumentations

            given = copy.deepcopy(self.compose)
            boxes = points = None
            if self._named("boxes"):
                theirs = given.processors.get("bboxes")
                boxes = theirs.params if theirs else albumentations.BboxParams("pascal_voc")
                boxes.format = "pascal_voc"
                boxes.label_fields = ["numbers"]
                boxes.clip = True
            if self._named("keypoints"):
                points = albumentations.KeypointParams("xy", remove_invisible=False)
            extra = {key: name_of(self.roles[name]) for name, key in self._targets().items()}
            self._local.compose = albumentations.Compose(
                given.transforms, boxes, points, extra, given.p
            )
        return self._local.compose

    def _keypoints(self, name: str, before: np.ndarray, moved: Any, size: Any) -> np.ndarray:
        """Convert keypoints back from Albumentations, and swap left and right if mirrored."""
        moved = np.asarray(moved, np.float32)
        points = before.copy()
        if len(moved) != before[..., 0].size + len(_TRIANGLE):
            raise ValueError(f"it copied or removed some of {name!r}, as a reflecting border does")
        points[..., :2] = moved[3:].reshape(*before.shape[:2], 2) + 0.5
        points[..., 2] *= ((points[..., :2] >= 0) & (points[..., :2] <= size)).all(axis=2)
        if np.linalg.det(moved[1:3] - moved[0]) < 0 and points.shape[1] > 1:
            if (pairs := getattr(self.roles[name], "flip", None)) is None:
                call = with_roles_call(name, "pf.Keypoints(flip=[(0, 1)])")
                raise ValueError(f"it mirrored {name!r}, so list the pairs that swap: {call}")
            for first, second in pairs:
                points[:, [first, second]] = points[:, [second, first]]
        return points

    def __call__(self, row: Row, rng: np.random.Generator) -> Row:
        compose = self._own_compose()
        image = row[self.image]
        targets = self._targets()
        compose.set_random_seed(int(rng.integers(2**32)))
        size: Any = np.array(image.shape[1::-1])
        given = {"image": image} | {key: row[name] for name, key in targets.items()}
        for name in self._named("boxes"):
            boxes = row[name].clip(0, np.tile(size, 2))
            numbers = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
            given |= {"bboxes": boxes[numbers], "numbers": numbers.tolist()}
        for name in self._named("keypoints"):  # Albumentations counts from the pixels' centres
            points = row[name][..., :2].reshape(-1, 2) - 0.5
            given["keypoints"] = np.vstack([size / 2 + _TRIANGLE * size / 4, points])
        for name in self._named("instance_masks"):  # an extra blank mask keeps the stack non-empty
            blank = np.zeros((1, *image.shape[:2]), np.uint8)
            given["masks"] = np.concatenate([row[name].reshape(-1, *blank.shape[1:]), blank])
        made = compose(**given)

        result: Row = {self.image: np.asarray(made["image"])}
        result |= {name: np.asarray(made[key]) for name, key in targets.items()}
        shape = result[self.image].shape
        size = shape[:0:-1] if hasattr(made["image"], "permute") else shape[1::-1]  # a tensor
        for name in self._named("keypoints"):
            result[name] = self._keypoints(name, row[name], made["keypoints"], size)
        for name in self._named("instance_masks"):
            result[name] = np.asarray(made["masks"])[:-1]
        for name in self._named("boxes"):
            kept = np.array(made["numbers"], np.int64)
            for other in self._named(*PER_OBJECT):
                values = (row | result)[other]
                result[other] = (
                    values[kept] if hasattr(values, "shape") else [values[k] for k in kept]
                )
            result[name] = np.asarray(made["bboxes"], np.float32).reshape(-1, 4)
        return result


class _Albumentations(ApplyRow):
    needs_roles = True

    def for_columns(self, image: str, roles: Mapping[str, Role]) -> ApplyRow:
        return ApplyRow(_Pipeline(self.fn, image, roles))


def from_albumentations(compose: Any) -> ApplyRow:
    """Wrap an Albumentations `Compose` as a transform of the image, masks, boxes and keypoints.

    Its randomness follows the loader's seed, with any number of threads. Filters in its
    `bbox_params`, such as `min_visibility`, are kept. The box format and label fields are replaced
    by pixfeed's.
    """
    if not (hasattr(compose, "processors") and hasattr(compose, "set_random_seed")):
        raise ConfigError(
            f"from_albumentations takes a Compose of Albumentations 2, not {compose!r:.80}"
        )
    return _Albumentations(compose)
