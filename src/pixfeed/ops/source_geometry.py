"""Recording of each image's geometry, and mapping of predictions back to the source image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import BoxFormat, as_corners
from pixfeed.ops.boxes import RecordCrop
from pixfeed.ops.scenes import Scene, projected

# The parts of a row of the geometry column.
_MATRIX, _SOURCE_SIZE, _OUTPUT_SIZE = slice(0, 9), slice(9, 11), slice(11, 13)


@dataclass(frozen=True)
class RecordGeometry(RecordCrop):
    """Add a column that lets `pf.to_source` undo the crops, resizes and warps before it.

    Each row has 13 floats: the 3 x 3 matrix from source (y, x, 1) to output coordinates, the
    source's height and width, and the output's height and width.

    >>> ds.map(T.Resize(16), T.RecordGeometry())[0]["geometry"][9:].tolist()
    [32.0, 32.0, 16.0, 16.0]
    """

    column_name: str = "geometry"
    units: ClassVar[str] = "source"  # type: ignore[misc]
    values: ClassVar[int] = 13

    def of(self, scene: Scene) -> np.ndarray:
        parts = scene.matrices().reshape(-1, 9), scene.first_sizes, scene.sizes
        return np.hstack(parts, dtype=np.float32)


def _boxes(boxes: np.ndarray, geometry: np.ndarray, format: str, normalized: bool) -> np.ndarray:
    if boxes.size and boxes.shape[-1] != 4:
        raise ConfigError(f"boxes must be (n, 4) for each row, not {boxes.shape}")
    corners = as_corners(boxes.reshape(-1, 4).astype(np.float64), format)
    if normalized:
        corners *= np.tile(geometry[_OUTPUT_SIZE][::-1], 2)
    back = np.linalg.inv(geometry[_MATRIX].reshape(3, 3))
    x, y = projected(back, corners[:, [0, 2, 0, 2]], corners[:, [1, 1, 3, 3]])
    around = np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)
    return np.asarray(around.clip(0, np.tile(geometry[_SOURCE_SIZE][::-1], 2)), np.float32)


def _keypoints(points: np.ndarray, geometry: np.ndarray, flip: Any, normalized: bool) -> np.ndarray:
    if not points.size:
        return points.astype(np.float32)
    if points.shape[-1] < 2:
        raise ConfigError(f"keypoints must end in x and y, but a row's are {points.shape}")
    points = points.astype(np.float32)
    matrix = geometry[_MATRIX].reshape(3, 3)
    if normalized:
        points[..., :2] *= geometry[_OUTPUT_SIZE][::-1]
    points[..., 0], points[..., 1] = projected(
        np.linalg.inv(matrix), points[..., 0], points[..., 1]
    )
    if np.linalg.det(matrix) < 0 and points.ndim > 1 and points.shape[-2] > 1:
        if flip is None:
            raise ConfigError(
                "an image was mirrored, so pass flip= the pairs of keypoints that swap, "
                "or flip=[] if none do"
            )
        for first, second in flip:
            points[..., [first, second], :] = points[..., [second, first], :]
    return points


def _mask(mask: np.ndarray, geometry: np.ndarray, padded: tuple[int, ...], fill: Any) -> np.ndarray:
    height, width = geometry[_SOURCE_SIZE].astype(int).tolist()
    out_height, out_width = geometry[_OUTPUT_SIZE].astype(int).tolist()
    if mask.shape[-2:] not in ((out_height, out_width), padded):
        raise ConfigError(
            "masks must end in the height and width of the batch's image, "
            f"{(out_height, out_width)}, but a row's is {mask.shape}. Resize the model's output "
            "to that first."
        )
    rows, columns = np.ogrid[:height, :width]
    x, y = projected(geometry[_MATRIX].reshape(3, 3), columns + 0.5, rows + 0.5)
    result = mask[..., y.clip(0, out_height - 1).astype(int), x.clip(0, out_width - 1).astype(int)]
    result[..., (x < 0) | (x > out_width) | (y < 0) | (y > out_height)] = fill
    return np.asarray(result)


def to_source(
    batch: Mapping[str, Any],
    *,
    boxes: Any = None,
    keypoints: Any = None,
    masks: Any = None,
    format: BoxFormat = "xyxy",
    normalized: bool = False,
    flip: Any = None,
    fill: float = 0,
) -> list[np.ndarray]:
    """Map predictions back to the coordinates of the source images. Returns an array per row.

    Pass exactly one of `boxes`, `keypoints` and `masks`.

    Args:
        batch: A batch with the "geometry" column that `T.RecordGeometry` adds.
        boxes: An (n, 4) array per row. The result is x1, y1, x2, y2, clipped to the source image.
        keypoints: An array per row, whose last axis is x, y and any further values.
        masks: A (height, width) or (n, height, width) array per row. It is resampled by nearest
            neighbour.
        format: The format of `boxes`: "xyxy", "xywh" or "cxcywh".
        normalized: Whether coordinates are fractions of the image's sides, before any padding.
        flip: The pairs of keypoint indices that swap, needed if an image was mirrored.
        fill: The mask value for the parts of the source that were cropped away.

    >>> batch = pf.Loader(ds.map(T.Resize(16), T.RecordGeometry()), 1).peek()
    >>> pf.to_source(batch, boxes=[[[0, 0, 8, 4]]])[0].tolist()
    [[0.0, 0.0, 16.0, 8.0]]
    """
    given = [values for values in (boxes, keypoints, masks) if values is not None]
    if len(given) != 1:
        raise ConfigError("to_source takes exactly one of boxes=, keypoints= and masks=")
    if not isinstance(batch, Mapping) or "geometry" not in batch:
        raise ConfigError("the batch has no 'geometry'. End the transforms with T.RecordGeometry()")
    checks.choice("format", format, get_args(BoxFormat))
    geometries = np.atleast_2d(as_numpy(batch["geometry"]).astype(np.float64))
    if len(given[0]) != len(geometries):
        raise ConfigError(f"there are {len(given[0])} predictions for {len(geometries)} rows")
    predictions = [as_numpy(row) for row in given[0]]
    rows = zip(predictions, geometries, strict=True)
    if boxes is not None:
        values = np.concatenate([row.ravel() for row in predictions])
        if not normalized and (values % 1).any() and np.abs(values).max() <= 1:
            raise ConfigError(
                "boxes are all between 0 and 1, so they are not in pixels. Pass normalized=True, "
                'and format="cxcywh" if they are centres and sizes.'
            )
        return [_boxes(*row, format, normalized) for row in rows]
    if keypoints is not None:
        return [_keypoints(*row, flip, normalized) for row in rows]
    padded = tuple(geometries[:, _OUTPUT_SIZE].max(axis=0).astype(int).tolist())
    return [_mask(*row, padded, fill) for row in rows]
