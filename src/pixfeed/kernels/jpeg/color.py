"""From decoded planes to RGB: chroma upsampling and the YCbCr matrix, rounded as libjpeg does."""

from pixfeed.kernels.core.compiler import Array, i16, i32, internal, u8, u64
from pixfeed.kernels.core.lanes import alternator, store_rgb_bytes
from pixfeed.kernels.core.memory import copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.core.simd import Vec, cast, load, maximum, minimum, store

# Planes need this many spare bytes at their end: whole vectors are read.
SPARE = 64

_alternate = alternator(16)


@internal(inline=True)
def _scaled(values: Vec, factor: int) -> Vec:
    """values * factor / 65536, rounded, in the form that fits 16-bit multiplies."""
    return (cast((cast(values + values, i32) * factor) >> 16, i16) + 1) >> 1


@internal(inline=True)
def _clipped(values: Vec) -> Vec:
    return cast(minimum(maximum(values, 0), 255), u8)


@internal(inline=True)
def _store_rgb(target: Array, at: int, luma: Vec, cb: Vec, cr: Vec) -> None:
    """JFIF's factors, times 65536, less whole parts that are added apart: 1.402 is 1 + 26345."""
    y, cb, cr = cast(luma, i16), cast(cb, i16) - 128, cast(cr, i16) - 128
    shade = cast((cast(cb, i32) * -22554 + cast(cr, i32) * 18734 + 32768) >> 16, i16)
    red, green = _clipped(y + cr + _scaled(cr, 26345)), _clipped(y - cr + shade)
    store_rgb_bytes(target, at, red, green, _clipped(y + cb + cb + _scaled(cb, -14942)))


@internal()
def _convert_row(
    planes: Array, luma: int, chroma: Array, cb: int, cr: int, count: int, target: Array, at: int
) -> None:
    """`count` pixels, or 16 if that is more."""
    x = 0
    while x < count:
        x = max(min(x, count - 16), 0)
        y = load(planes, luma + x, 16)
        blue = load(chroma, cb + x, 16)
        red = load(chroma, cr + x, 16)
        _store_rgb(target, at + 3 * x, y, blue, red)
        x += 16


@internal()
def _upsample(
    planes: Array, near: int, far: int, count: int, wide: int, biases: tuple[int, int],
    sums: Array, line: Array, at: int,
) -> None:  # fmt: skip
    """One full-size line from `count` samples of the two nearest chroma rows."""
    for k in range(0, count, 16):
        total = cast(load(planes, near + k, 16), i16) * 3 + cast(load(planes, far + k, 16), i16)
        store(sums, k + 1, total)
    sums[0], sums[u64(count + 1)] = sums[1], sums[u64(count)]
    for k in range(0, count, 16):
        centre = load(sums, k + 1, 16)
        if wide == 1:
            store(line, at + k, cast((centre + biases[0]) >> 2, u8))
        elif biases[0] < 0:  # libjpeg only repeats the samples of a very narrow image
            store(line, at + 2 * k, cast(_alternate(centre >> 2, centre >> 2), u8))
        else:
            even = (centre * 3 + load(sums, k, 16) + biases[0]) >> 4
            odd = (centre * 3 + load(sums, k + 2, 16) + biases[1]) >> 4
            store(line, at + 2 * k, cast(_alternate(even, odd), u8))


@internal(allocates=True)
def to_pixels(
    planes: Array, components: int, sampling: tuple[int, int], held: Box, box: Box, image: Array
) -> None:
    """Write the (top, left, bottom, right) `box` of `image`.

    `planes` holds the (top, left, height, width) area `held`: luma, then each chroma plane.
    """
    height, width, depth = image.shape
    (tall, wide), (top, left, bottom, right) = sampling, box
    pitch, count = held[3], right - left
    chroma_pitch, luma_size = pitch // wide, held[2] * pitch
    chroma_size = luma_size // (tall * wide)
    samples = min(chroma_pitch, (width + wide - 1) // wide - held[1] // wide)
    narrow = wide == 2 and width <= 4
    span = pitch + SPARE
    sums, line = recast(empty_bytes(2 * span), i16), empty_bytes(2 * span)
    short = empty_bytes(48)
    for y in range(top, bottom):
        luma, to = (y - held[0]) * pitch + left - held[1], (y * width + left) * depth
        if depth == 1:
            copy_bytes(planes, luma, image, to, count)
            continue
        chroma, cb, cr = planes, luma_size + luma, 2 * luma_size + luma
        if components == 1:
            chroma, cb, cr = line, 0, 0
            if y == top:
                for k in range(span):
                    line[k] = 128
        elif tall * wide > 1:
            near = far = y // tall
            if tall == 2 and not narrow:
                far = min(max(near + 2 * (y & 1) - 1, 0), (height - 1) // 2)
            biases = (1 + (y & 1), 0) if wide == 1 else (8, 7) if tall == 2 else (4, 8)
            for c in range(2):
                start = luma_size + c * chroma_size - held[0] // tall * chroma_pitch
                _upsample(
                    planes, start + near * chroma_pitch, start + far * chroma_pitch, samples, wide,
                    (-1, -1) if narrow else biases, sums, line, c * span,
                )  # fmt: skip
            chroma, cb, cr = line, left - held[1], span + left - held[1]
        if count >= 16:
            _convert_row(planes, luma, chroma, cb, cr, count, recast(image, u8), to)
        else:
            _convert_row(planes, luma, chroma, cb, cr, count, short, 0)
            copy_bytes(short, 0, image, to, 3 * count)
