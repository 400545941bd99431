"""Shrinks images by powers of two, either in the JPEG decoder or by repeated halving."""

from typing import NamedTuple

from pixfeed.kernels.codes import Filter
from pixfeed.kernels.core.compiler import Array, entry
from pixfeed.kernels.core.op import BYTES_ONLY, Box, Geometry, op
from pixfeed.kernels.images import resample
from pixfeed.kernels.images.resample import ResampleParams, reduced_resample

_MAX_FACTOR = 8  # a JPEG block becomes one pixel


@entry()
def _factor(height: int, width: int, params: ResampleParams, key: int) -> int:
    """Return the largest reduction that leaves the crop at least as large as the output."""
    (_, _, h, w), tall, wide = resample.crop_and_size(height, width, params, key)
    factor = 1
    while factor < _MAX_FACTOR and tall and h >= 2 * factor * tall and w >= 2 * factor * wide:
        factor *= 2
    return factor


@entry()
def _footprint(height: int, width: int, params: ResampleParams, key: int) -> Box:
    """Return the resize's footprint, widened by one reduced pixel on each side."""
    top, left, bottom, right = resample.footprint(height, width, params, key)
    more = _factor(height, width, params, key)
    return (
        max(top - more, 0),
        max(left - more, 0),
        min(bottom + more, height),
        min(right + more, width),
    )


@entry()
def _from_reduced(image: Array, params: ResampleParams, key: int, out: Array) -> Array:
    factor = _factor(image.shape[0], image.shape[1], params, key)
    return reduced_resample(image, factor, params, key, out)


@op(
    dtypes=BYTES_ONLY,
    is_random=True,
    footprint=_footprint,
    geometry=resample.geometry,
    reduced=(_factor, _from_reduced),
)
def resample_reducing(image: Array, params: ResampleParams, key: int, out: Array) -> Array:
    return reduced_resample(image, 1, params, key, out)


class HalveParams(NamedTuple):
    side: int


@entry()
def _halved_geometry(height: int, width: int, params: HalveParams, key: int) -> Geometry:
    tall, wide = height, width
    while min(tall, wide) >= 2 * params.side:
        tall, wide = tall // 2, wide // 2
    return (tall / height, 0.0, 0.0, 0.0, wide / width, 0.0), tall, wide


@op(dtypes=BYTES_ONLY, geometry=_halved_geometry)
def halve(image: Array, params: HalveParams, key: int, out: Array) -> Array:
    while min(image.shape[0], image.shape[1]) >= 2 * params.side:
        image = resample.resized(
            image, image.shape[0] // 2, image.shape[1] // 2, Filter.BOX, out[:0]
        )
    return image
