"""The preprocessing that TFDS applies to two of VTAB's datasets before it stores them."""

import math

import numpy as np

from pixfeed import transforms as T
from pixfeed.codecs import image_files
from pixfeed.dataset.build import from_arrays

_SUN_PIXELS = 120_000
_EYE_RADIUS = 300
_KEPT_RADIUS = 270


def _apply(image: np.ndarray, transform: T.Transform) -> np.ndarray:
    return np.asarray(from_arrays(image=image[None]).map(transform)[0]["image"])


def _scaled(image: np.ndarray, factor: float) -> np.ndarray:
    size = [max(round(side * factor), 1) for side in image.shape[:2]]
    return _apply(image, T.Resize(size, "tf_bilinear"))


def _as_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    return image_files.decode(image_files.encode(image, "JPEG", quality=quality), 3, False)


def sun397(image: np.ndarray) -> np.ndarray:
    """Shrink the image to at most about 120,000 pixels, and re-encode it as a JPEG."""
    factor = math.sqrt(_SUN_PIXELS / (image.shape[0] * image.shape[1]))
    return _as_jpeg(_scaled(image, factor) if factor < 1 else image, 95)


def retina(image: np.ndarray) -> np.ndarray:
    """Apply Ben Graham's method: scale the eye, subtract the local mean, and cut out a disc."""
    sums = image[len(image) // 2].sum(axis=1)
    radius = np.count_nonzero(sums > sums.mean() / 10) / 2
    image = _scaled(image, _EYE_RADIUS / (radius if radius >= 1 else len(image) / 2))
    detail = 4 * (image.astype(np.int16) - _apply(image, T.GaussianBlur(61, 10))) + 128
    y, x = (np.arange(side) - side // 2 for side in image.shape[:2])
    detail[np.hypot(y[:, None], x) > _KEPT_RADIUS] = 128
    rows, columns = ((offsets >= -_KEPT_RADIUS) & (offsets < _KEPT_RADIUS) for offsets in (y, x))
    return _as_jpeg(detail[rows][:, columns].clip(0, 255).astype(np.uint8), 72)


AS_TFDS_STORES = {"sun397": sun397, "diabetic_retinopathy": retina}
