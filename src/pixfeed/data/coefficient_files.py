"""Converts JPEGs to files of DCT coefficients, and those to a format that Pillow reads."""

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.jpeg_tags import COEFFICIENT_TAG
from pixfeed.codecs import image_files


def from_jpeg(file: bytes) -> bytes | None:
    """Convert a JPEG losslessly to a coefficient file, or return None if only Pillow decodes it."""
    from pixfeed.kernels.jpeg import coefficients, progressive, transcode

    header = image_files.jpeg_header(file)
    if header is None:
        return None
    readers = progressive.READER.address, coefficients.READER.address
    packed = transcode.to_coefficients(np.frombuffer(file, np.uint8).copy(), readers, header[1])
    # Values that overflow in the inverse DCT show only when it is run.
    return packed.tobytes() if packed.size and transcode.to_pixels(packed, readers).size else None


def for_pillow(file: bytes, exif: bool) -> bytes:
    """Convert a coefficient file to PPM, with EXIF rotation if `exif`. Others pass through."""
    if not file.startswith(COEFFICIENT_TAG):
        return file
    from PIL import Image

    from pixfeed.kernels.jpeg import coefficients, transcode

    readers = 0, coefficients.READER.address
    pixels = transcode.to_pixels(np.frombuffer(file, np.uint8).copy(), readers)
    if not pixels.size:
        raise DataError("its coefficients are damaged; pack it again")
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    upright = image_files.upright(image, image_files.header(file).orientation if exif else 1)
    return image_files.encode(np.atleast_3d(np.asarray(upright)), "PPM")
