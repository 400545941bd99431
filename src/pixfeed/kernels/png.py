"""The steps of PNG decoding that follow decompression: unfiltering and alpha compositing.

A filter predicts each byte from its neighbours to the left and above.
"""

from pixfeed.kernels.core.compiler import Array, entry, i16, internal, u8, u16
from pixfeed.kernels.core.memory import copy_bytes, zero_bytes
from pixfeed.kernels.core.simd import (
    Vec,
    cast,
    if_less,
    lane,
    load,
    maximum,
    minimum,
    shuffler,
    splat,
    store,
)

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
# A pixel is loaded and stored as a vector of 8 bytes, so both buffers need this many more.
SPARE = 32
# Shuffles of four RGBA pixels: one repeats each alpha in its pixel's lanes, one drops the alphas.
_ALPHAS = shuffler(k // 4 * 4 + 3 for k in range(16))
_COLOURS = shuffler(min(k, 11) // 3 * 4 + min(k, 11) % 3 for k in range(16))


@internal(inline=True)
def _pixel(line: Array, at: int) -> Vec:
    return cast(load(line, at, 8), i16)


@internal(inline=True)
def _abs(values: Vec) -> Vec:
    return maximum(values, 0 - values)


@internal(inline=True)
def _paeth(left: Vec, above: Vec, corner: Vec) -> Vec:
    """Return whichever of the three neighbours is nearest to left + above - corner."""
    from_left, from_above = _abs(above - corner), _abs(left - corner)
    from_corner = _abs(left + (above - corner - corner))
    other = if_less(from_corner, from_above, corner, above)
    return if_less(minimum(from_above, from_corner), from_left, other, left)


@internal()
def _unfilter_line(
    kind: int, source: Array, start: int, upper: Array, over: int, target: Array, at: int,
    length: int, depth: int,
) -> None:  # fmt: skip
    left = corner = splat(0, i16, 8)
    if kind == _NONE:
        copy_bytes(source, start, target, at, length)
    elif kind == _UP:
        for k in range(0, length, 32):
            store(target, at + k, load(source, start + k, 32) + load(upper, over + k, 32))
    elif kind == _SUB:
        for k in range(0, length, depth):
            left = (left + _pixel(source, start + k)) & 255
            store(target, at + k, cast(left, u8))
    elif kind == _AVERAGE:
        for k in range(0, length, depth):
            left = (_pixel(source, start + k) + ((left + _pixel(upper, over + k)) >> 1)) & 255
            store(target, at + k, cast(left, u8))
    else:
        for k in range(0, length, depth):
            above = _pixel(upper, over + k)
            left, corner = (_pixel(source, start + k) + _paeth(left, above, corner)) & 255, above
            store(target, at + k, cast(left, u8))


@entry()
def unfilter(
    filtered: Array, pitch: int, depth: int, rows: int, length: int, pixels: Array
) -> bool:
    """Undo the filters of the first `length` bytes of the first `rows` lines.

    A full line has `pitch` bytes. Returns False if any line has an unknown filter type.
    """
    for start in range(0, len(filtered) - SPARE, pitch + 1):
        if filtered[start] > _PAETH:
            return False
    nothing = zero_bytes(length + SPARE)
    for y in range(rows):
        start, at = y * (pitch + 1), y * pitch
        upper, over = (pixels, at - pitch) if y else (nothing, 0)
        _unfilter_line(filtered[start], filtered, start + 1, upper, over, pixels, at, length, depth)
    return True


@entry()
def composite(
    layer: Array, width: int, top: int, left: int, bottom: int, right: int, background: Array,
    rgb: Array,
) -> int:  # fmt: skip
    """Blend a part of an RGBA `layer` over a background colour, rounding as Pillow does.

    `background` is that colour as four RGBA pixels. The RGB result goes to `rgb`, which needs SPARE
    extra bytes. Returns the darkest value written.
    """
    under, darkest = cast(load(background, 0, 16), u16), splat(255, u8, 16)
    level = 255
    for y in range(top, bottom):
        at, end = y * width + left, y * width + right
        while at + 4 <= end:
            over = cast(load(layer, 4 * at, 16), u16)
            alpha = _ALPHAS(over)
            mixed = over * alpha + under * (255 - alpha) + 128
            colours = _COLOURS(cast((mixed + (mixed >> 8)) >> 8, u8))
            darkest = minimum(darkest, colours)
            store(rgb, 3 * at, colours)
            at += 4
        for last in range(at, end):
            cover = int(layer[4 * last + 3])
            for band in range(3):
                mix = int(layer[4 * last + band]) * cover + int(background[band]) * (255 - cover)
                mix += 128
                value = (mix + (mix >> 8)) >> 8  # divides by 255
                rgb[3 * last + band] = value
                level = min(level, value)
    for k in range(12):
        level = min(level, int(lane(darkest, k)))
    return level
