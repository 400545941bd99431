"""Tracking of geometric transforms, so that masks, boxes and keypoints follow their image."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageArrays, address_of
from pixfeed.kernels.codes import Border, Limits
from pixfeed.ops.base import RowKeys
from pixfeed.ops.instructions import Call, Instruction

_MATRIX = ("yy", "yx", "y0", "xy", "xx", "x0", "wy", "wx", "w1")
# A stage is one op's coordinate map for one image: (y, x) goes to (yy y + yx x + y0,
# xy y + xx x + x0), in an output of this height and width. Perspective divides both by
# wy y + wx x + w1 + 1. A height of 0 marks an op that was not applied to the image.
STAGE = np.dtype(
    [(name, "f8") for name in _MATRIX]
    + [(name, "i8") for name in ("height", "width", "border")]
    + [(name, "f8") for name in Limits._fields]
    + [("by_centre", "i8")]  # whether a box is dropped once its centre is outside
)


class Route:
    """The linked geometry of a list of instructions.

    They must be unfused, because fusing would hide the steps at which boxes are clipped.
    """

    def __init__(self, instructions: list[Instruction]) -> None:
        from pixfeed.kernels.core.records import Packed
        from pixfeed.ops.linking import flattened, link_geometry

        steps = flattened(instructions)
        self.linked = Packed([link_geometry(steps)])
        self.blank = np.zeros(len(steps), STAGE)
        for stage, step in zip(self.blank, steps, strict=True):
            params = step.params if isinstance(step, Call) else None
            moves = getattr(params, "moves", ())
            stage["border"] = moves[0].border if moves else Border.CONSTANT
            if isinstance(params, Limits):
                for name, least in params._asdict().items():
                    stage[name] = least


def _matrices(stages: np.ndarray) -> np.ndarray:
    """Return the 3 x 3 matrix of each stage, which acts on (y, x, 1)."""
    matrices = np.stack([stages[name] for name in _MATRIX], axis=1).reshape(-1, 3, 3)
    matrices[:, 2, 2] += 1
    return matrices


def projected(matrix: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map points by one 3 x 3 matrix, or each row of points by its own matrix. Returns (x, y)."""
    rows = matrix if matrix.ndim == 2 else np.moveaxis(matrix, 0, -1)[..., None]
    down, right, depth = (by_y * y + by_x * x + shift for by_y, by_x, shift in rows)
    return right / depth, down / depth


def _by_row(flat: np.ndarray, rows: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Split a concatenated array back into parts as long as `rows`."""
    ends = itertools.accumulate(map(len, rows), initial=0)
    return [flat[start:stop] for start, stop in itertools.pairwise(ends)]


class Scene:
    """The geometric stages that each image of a batch has passed through so far.

    `sizes` and `boxes` are those of the source images. `mask` is the source masks and their fill
    value, given only if a transform needs to look at them.
    """

    def __init__(
        self,
        sizes: np.ndarray,
        boxes: Sequence[np.ndarray] | None = None,
        mask: tuple[ImageArrays, int] | None = None,
    ) -> None:
        self.first_mask = mask
        self.first_boxes = boxes
        self.first_sizes = sizes
        self.sizes = sizes.copy()
        self.stages = np.zeros((len(sizes), 0), STAGE)

    def follow(self, route: Route, row_keys: RowKeys) -> None:
        """Append the stages that `route` produces with these random keys."""
        from pixfeed.kernels.images.carrying import trace

        stages = np.tile(route.blank, (len(self.sizes), 1))
        trace(route.linked.address, self.sizes, *row_keys, stages)
        self.stages = np.hstack([self.stages, stages])

    def crop(self, boxes: np.ndarray, by_centre: bool = True) -> None:
        """Append a crop per image, given as (top, left, height, width).

        With `by_centre`, boxes whose centres fall outside the crop are dropped.
        """
        stages = np.zeros(len(boxes), STAGE)
        stages["yy"] = stages["xx"] = 1
        stages["border"] = Border.CONSTANT
        stages["y0"], stages["x0"] = -boxes[:, :2].T
        stages["height"], stages["width"] = boxes[:, 2:].T
        stages["by_centre"] = (boxes[:, 2:] != self.sizes).any(axis=1) & by_centre
        self.sizes = boxes[:, 2:].copy()
        self.stages = np.hstack([self.stages, stages[:, None]])

    def take(self, slots: np.ndarray) -> "Scene":
        boxes = mask = None
        if self.first_boxes is not None:
            boxes = [self.first_boxes[slot] for slot in slots]
        if self.first_mask is not None:
            masks, fill = self.first_mask
            mask = [masks[slot] for slot in slots], fill
        part = Scene(self.first_sizes[slots], boxes, mask)
        part.sizes, part.stages = self.sizes[slots], self.stages[slots]
        return part

    def put(self, slots: np.ndarray, part: "Scene") -> None:
        """Write back a part that was made by `take`, with any stages that it has gained."""
        more = max(part.stages.shape[1] - self.stages.shape[1], 0)
        self.stages = np.hstack([self.stages, np.zeros((len(self.sizes), more), STAGE)])
        self.stages[slots, : part.stages.shape[1]] = part.stages
        self.sizes[slots] = part.sizes

    def check(self, sizes: np.ndarray, culprit: object) -> None:
        """Raise SlotError if a user's function changed a size, which annotations cannot follow."""
        if len(changed := np.flatnonzero((sizes != self.sizes).any(axis=1))):
            slot = int(changed[0])
            change = f"{tuple(self.sizes[slot].tolist())} to {tuple(sizes[slot].tolist())}"
            raise SlotError(
                slot,
                f"{type(culprit).__name__} changed the image from {change}, which its masks, boxes "
                "and keypoints cannot follow. Use pixfeed's own transforms to move pixels. If a "
                "column is not aligned with the image, give it the role None with with_roles() "
                "first.",
            )

    def _reached(self, rows: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, per stage, the indices of the objects that it applies to, and their stages."""
        owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        for stage in self.stages[owners].T:
            own = np.flatnonzero(stage["height"])
            if len(own):
                yield own, stage[own]

    def boxes(self, rows: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each row's transformed boxes, and a boolean array per row of those to keep."""
        from pixfeed.kernels.images.carrying import move_boxes

        boxes = np.concatenate(rows, dtype=np.float64)
        counts = np.array([len(row) for row in rows], np.int64)
        kept = np.ones(len(boxes), bool)
        move_boxes(np.ascontiguousarray(self.stages), counts, boxes.reshape(-1), kept)
        return _by_row(boxes.astype(np.float32), rows), _by_row(kept, rows)

    def keypoints(self, rows: Sequence[np.ndarray], pairs: Sequence[Any]) -> list[np.ndarray]:
        """Return each row's transformed keypoints. `pairs` swap where an image is mirrored."""
        if not (filled := [row for row in rows if len(row)]):
            return list(rows)
        if len({row.shape[1] for row in filled}) > 1:
            parts = (self.take(np.array([slot])) for slot in range(len(rows)))
            return [part.keypoints([row], pairs)[0] for part, row in zip(parts, rows, strict=True)]
        points = np.concatenate(filled, dtype=np.float64)
        swapped = np.arange(points.shape[1])
        for first, second in pairs:
            swapped[[first, second]] = second, first
        for own, stage in self._reached(rows):
            matrices = _matrices(stage)
            x, y = projected(matrices, points[own, :, 0], points[own, :, 1])
            width, height = stage["width"][:, None], stage["height"][:, None]
            is_inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
            points[own] = np.stack([x, y, np.where(is_inside, points[own, :, 2], 0)], axis=2)
            mirrored = own[np.linalg.det(matrices) < 0]
            points[mirrored] = points[mirrored][:, swapped]
        return _by_row(points.astype(np.float32), rows)

    def matrices(self) -> np.ndarray:
        """Return each image's 3 x 3 matrix from source coordinates to output coordinates."""
        whole = np.tile(np.eye(3), (len(self.sizes), 1, 1))
        for stage in self.stages.T:
            own = np.flatnonzero(stage["height"])
            whole[own] = _matrices(stage[own]) @ whole[own]
        return whole

    def crops(self) -> np.ndarray:
        """Return the (top, left, height, width) of the source region that each output covers."""
        y, x = self.sizes[:, :1] * [[0.0, 0, 1, 1]], self.sizes[:, 1:] * [[0.0, 1, 0, 1]]
        x, y = projected(np.linalg.inv(self.matrices()), x, y)
        return np.stack([y.min(1), x.min(1), np.ptp(y, axis=1), np.ptp(x, axis=1)], axis=1)

    def _carry(self, stacks: Any, results: Any, repeats: bool, fill: int) -> None:
        """Warp each image's stack of 2-D masks from `stacks` into `results`."""
        from pixfeed.kernels.images.carrying import carry_planes

        dtype = results[0].dtype
        table = np.empty((len(stacks), 6), np.int64)
        table[:, 0] = _addresses(stacks)
        table[:, 1] = 1 if isinstance(stacks, np.ndarray) else [len(stack) for stack in stacks]
        table[:, 2:4] = self.first_sizes
        table[:, 4] = _addresses(results)
        table[:, 5] = self.sizes.prod(axis=1) * dtype.itemsize
        carry_planes(table, self.stages, repeats, np.array([fill], dtype).view(np.uint8))

    def masks(self, masks: ImageArrays, fill: int, space: Workspace) -> ImageArrays:
        """Return the transformed masks. Each input mask must have its source image's size."""
        dtype = masks[0].dtype
        if isinstance(masks, np.ndarray):
            stacks: Any = np.ascontiguousarray(masks)
        else:
            stacks = [np.ascontiguousarray(mask, dtype)[None] for mask in masks]
        made: ImageArrays
        if (self.sizes == self.sizes[0]).all():
            made = space.allocate((len(masks), *self.sizes[0].tolist()), dtype)
        else:
            made = [np.empty(size, dtype) for size in self.sizes.tolist()]
            space.charge(sum(mask.nbytes for mask in made))
        self._carry(stacks, made, True, fill)
        return made

    def instance_masks(self, rows: Sequence[np.ndarray], space: Workspace) -> list[np.ndarray]:
        stacks = [np.ascontiguousarray(row) for row in rows]
        space.charge(int(self.sizes.prod(axis=1) @ [len(row) for row in rows]))
        sizes = zip(rows, self.sizes.tolist(), strict=True)
        made = [np.empty((len(row), *size), np.uint8) for row, size in sizes]
        self._carry(stacks, made, False, 0)
        return made


def _addresses(arrays: ImageArrays) -> Any:
    if isinstance(arrays, np.ndarray):
        return address_of(arrays) + arrays[0].nbytes * np.arange(len(arrays))
    return [address_of(array) for array in arrays]
