"""A resize that lets a JPEG decode at 1/2, 1/4 or 1/8. It crops where it would at full size."""

from pixfeed.kernels.core.compiler import Array, entry
from pixfeed.kernels.core.op import BYTES_ONLY, Box, op
from pixfeed.kernels.images import resample
from pixfeed.kernels.images.resample import Resample, reduced_resample


@entry()
def _factor(height: int, width: int, params: Resample, key: int) -> int:
    """The largest that leaves the crop as large as the output."""
    (_, _, h, w), tall, wide = resample.crop_and_size(height, width, params, key)
    factor = 1
    while factor < 8 and tall and h >= 2 * factor * tall and w >= 2 * factor * wide:
        factor *= 2
    return factor


@entry()
def _footprint(height: int, width: int, params: Resample, key: int) -> Box:
    """A reduced pixel that the filter only touches reaches further."""
    top, left, bottom, right = resample.footprint(height, width, params, key)
    more = _factor(height, width, params, key)
    return (
        max(top - more, 0),
        max(left - more, 0),
        min(bottom + more, height),
        min(right + more, width),
    )


@entry()
def _from_reduced(image: Array, params: Resample, key: int, out: Array) -> Array:
    factor = _factor(image.shape[0], image.shape[1], params, key)
    return reduced_resample(image, factor, params, key, out)


@op(
    dtypes=BYTES_ONLY,
    draws=True,
    footprint=_footprint,
    geometry=resample.geometry,
    reduced=(_factor, _from_reduced),
)
def resample_reducing(image: Array, params: Resample, key: int, out: Array) -> Array:
    return reduced_resample(image, 1, params, key, out)
