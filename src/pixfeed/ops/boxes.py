"""Transforms that filter, convert or depend on bounding boxes, and the record of a crop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.data import roles
from pixfeed.data.image_refs import ImageArrays
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Limits
from pixfeed.ops.base import AlsoForSecondImages, Geometric, Random, RowKeys, Transform
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.planner import Interpreted
from pixfeed.ops.scenes import Scene
from pixfeed.ops.windows import cut_out


@dataclass(frozen=True)
class DropBoxes(AlsoForSecondImages):
    """Drop boxes that have become too small, with their labels, keypoints and instance masks.

    Put it after the crops and resizes: boxes are measured at this point in the chain.

    Args:
        min_size: The minimum width and height, in pixels.
        min_area: The minimum area, in pixels.
        min_visibility: The minimum fraction of a box, from 0 to 1, that earlier crops left visible.

    >>> found = ds[:1].with_columns(boxes=[[[0, 0, 2, 9], [5, 5, 9, 9]]]).with_roles(boxes="boxes")
    >>> len(found.map(T.DropBoxes(4))[0]["boxes"])
    1
    """

    min_size: float = 1.0
    min_area: float = 1.0
    min_visibility: float = 0.0
    acts_on_roles = True
    needs_boxes = True
    takes_planes = True

    def __post_init__(self) -> None:
        self._check("min_size", checks.number, 0)
        self._check("min_area", checks.number, 0)
        self._check("min_visibility", checks.number, 0, 1)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return []

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images.carrying import drop_boxes

        return [Call(drop_boxes, Limits(self.min_size, self.min_area, self.min_visibility))]


@dataclass(frozen=True)
class RandomIoUCrop(Random, Geometric, Interpreted):
    """Take a random crop that overlaps a box, as in SSD and torchvision's `RandomIoUCrop`.

    Boxes whose centres fall outside the crop are dropped. The dataset must have a boxes column.

    Args:
        min_scale: The smallest fraction of each side to keep.
        max_scale: The largest fraction of each side to keep.
        min_aspect_ratio: The smallest width / height of the crop.
        max_aspect_ratio: The largest width / height of the crop.
        sampler_options: IoU thresholds, of which one is sampled per image. At least one box must
            overlap the crop by that much. A threshold of 1 or more leaves the image uncropped.
        trials: The number of crops to try before sampling another threshold.

    >>> found = ds[:1].with_columns(boxes=[[[8, 8, 24, 24]]]).with_roles(boxes="boxes")
    >>> len(found.map(T.RandomIoUCrop())[0]["boxes"])
    1
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    trials: int = 40
    needs_boxes = True
    is_compiled = False  # the crop depends on the current boxes, so it is chosen in Python

    def __post_init__(self) -> None:
        checks.interval("min_scale and max_scale", (self.min_scale, self.max_scale), 0, 1)
        ratios = self.min_aspect_ratio, self.max_aspect_ratio
        checks.interval("min_aspect_ratio and max_aspect_ratio", ratios, 0, 1000)
        checks.integer("trials", self.trials, 1, 1000)
        options = np.ravel(self.sampler_options).tolist()
        self._set(sampler_options=tuple(checks.number("sampler_options", v, 0) for v in options))
        if not options:
            raise ConfigError("sampler_options must have at least one overlap")

    def run_in_python(
        self, images: ImageArrays, spec: Spec, row_keys: RowKeys, salt: int, scene: Scene | None
    ) -> ImageArrays:
        from pixfeed.kernels.images.crops import by_overlap
        from pixfeed.kernels.order import step_keys

        assert scene is not None and scene.first_boxes is not None
        ranges = self.min_scale, self.max_scale, self.min_aspect_ratio, self.max_aspect_ratio
        rule = np.array(ranges, np.float64), np.array(self.sampler_options), self.trials
        keys = step_keys(row_keys.counters, row_keys.key, salt).tolist()
        rows = zip(scene.sizes.tolist(), *scene.boxes(scene.first_boxes), keys, strict=True)
        crops = [by_overlap(h, w, boxes[kept], key, *rule) for (h, w), boxes, kept, key in rows]
        scene.crop(np.array(crops, np.int64))
        return cut_out(images, crops, spec.planar)


@dataclass(frozen=True)
class BoxFormat(Transform):
    """Convert boxes to the format that a model expects. Put it after all geometric transforms.

    Args:
        format: "xyxy" (two corners), "xywh" (top left corner and size) or "cxcywh" (centre and
            size).
        normalized: Divide by the image's width and height, measured before any padding by the
            Loader.

    >>> found = ds[:1].with_columns(boxes=[[[0, 0, 16, 8]]]).with_roles(boxes="boxes")
    >>> found.map(T.BoxFormat("cxcywh", normalized=True))[0]["boxes"].tolist()
    [[0.25, 0.125, 0.5, 0.25]]
    """

    format: roles.BoxFormat
    normalized: bool = False

    def __post_init__(self) -> None:
        checks.choice("format", self.format, get_args(roles.BoxFormat))
        checks.flag("normalized", self.normalized)


@dataclass(frozen=True)
class RecordCrop(Transform):
    """Add a column with the region of the source that the output shows, for SDXL conditioning.

    Each row is float32 (top, left, height, width). `select("size", ...)` adds the source's size.

    Args:
        units: "source" measures in the source image's pixels. "output" measures in output pixels,
            as if the whole source had been resized before cropping.

    >>> ds.map(T.Crop(2, 4, 10, 20), T.Resize(5), T.RecordCrop())[0]["crop"].tolist()
    [2.0, 4.0, 10.0, 20.0]
    """

    column_name: str = "crop"
    units: Literal["source", "output"] = "source"
    values: ClassVar[int] = 4  # the length of each row of the column

    def __post_init__(self) -> None:
        checks.choice("units", self.units, ("source", "output"))

    def of(self, scene: Scene) -> np.ndarray:
        crops = scene.crops()
        if self.units == "output":
            crops *= np.tile(scene.sizes / crops[:, 2:], 2)
        return crops.round(3).astype(np.float32) + 0  # the sum turns -0.0 into 0.0
