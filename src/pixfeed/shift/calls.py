"""The kernel call for each corruption, with parameters from its table. This imports Numba."""

import functools
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.codecs import image_files
from pixfeed.kernels.corrupt import blur, compression, digital, noise, severity, spatter, weather
from pixfeed.ops.erasing import normal_quantiles
from pixfeed.ops.instructions import Call
from pixfeed.shift.tables import KINDS
from pixfeed.shift.transform import FAMILIES, SMALL_SIDE, Corrupt

_OPS = {
    "gaussian_noise": noise.gaussian_noise,
    "shot_noise": noise.shot_noise,
    "impulse_noise": noise.impulse_noise,
    "speckle_noise": noise.speckle_noise,
    "defocus_blur": blur.defocus_blur,
    "glass_blur": blur.glass_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": blur.zoom_blur,
    "gaussian_blur": blur.gaussian_blur,
    "snow": weather.snow,
    "frost": weather.frost,
    "fog": weather.fog,
    "brightness": digital.brightness,
    "contrast": digital.contrast,
    "elastic_transform": digital.elastic_transform,
    "pixelate": digital.pixelate,
    "saturate": digital.saturate,
    "jpeg_compression": compression.jpeg_compression,
    "spatter": spatter.spatter,
}
ANY_CORRUPTION = severity.corrupt
FINAL_SAVE = Call(compression.jpeg_compression, compression.Compression(quality=85))

_FROST_IMAGES = 5


@functools.cache
def frost_picture(number: int, family: str, channels: int) -> np.ndarray:
    from pixfeed import catalog

    image = image_files.decode(catalog.fetch("frost")[number].read_bytes(), channels, exif=False)
    return np.ascontiguousarray(image[2::5, 2::5] if family == "cifar" else image)


def _record(name: str, row: tuple[float, ...], level: int, family: str, channels: int) -> Any:
    """Build a kernel's parameters from one row of a severity table.

    Arrays are given as functions, so that nothing is downloaded until an image is processed.
    """
    fields: dict[str, Any] = dict(zip(KINDS[name].limits, row, strict=True))
    if name == "shot_noise":  # so that fractions interpolate the variance
        fields = {"variance": 1 / fields["photons"]}
    elif name == "snow":
        fields["strength"] = min(level, 1)
    elif name == "frost":
        fields["pictures"] = tuple(
            weather.Picture(functools.partial(frost_picture, number, family, channels))
            for number in range(_FROST_IMAGES)
        )
    if "normals" in _OPS[name].params.__annotations__:
        fields["normals"] = normal_quantiles
    return _OPS[name].params(**fields)


def call_for(name: str, transform: Corrupt, channels: int, salt: int) -> Call:
    """Build the kernel call for one of a transform's corruptions. A `value` replaces every row."""
    severities = checks.pair("severity", 1 if transform.severity is None else transform.severity)
    value = None if transform.value is None else tuple(np.ravel(transform.value).tolist())
    # The tables for small images and for large ones.
    families = (transform.family, transform.family) if transform.family else FAMILIES
    rows = [
        _record(name, value or row, level, family, channels)
        for family in families
        for level, row in enumerate(KINDS[name].rows(family))
    ]
    floats = list(_OPS[name].params.__annotations__.values()).count(float)
    params = severity.Severity(_OPS[name].kernel, severities, SMALL_SIDE, rows, floats)
    return Call(ANY_CORRUPTION, params, salt)
