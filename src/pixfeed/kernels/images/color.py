"""Colour operations on grey or RGB uint8 images, rounded as Pillow rounds them."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Range
from pixfeed.kernels.core.compiler import Array, f32, i8, i16, i32, i64, internal, u8, u64
from pixfeed.kernels.core.lanes import PIXELS, load_pixels, store_pixels, store_rgb_bytes
from pixfeed.kernels.core.memory import canvas, copy_bytes, empty_bytes, recast, zero_bytes
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    NoParams,
    op,
)
from pixfeed.kernels.core.random import below, within
from pixfeed.kernels.core.simd import (
    Vec,
    bitcast,
    cast,
    constant,
    equal_bits,
    floor,
    if_less,
    join,
    lane,
    load,
    maximum,
    minimum,
    pack,
    pair_dot,
    pick_bytes,
    shuffler,
    splat,
    store,
)
from pixfeed.kernels.images.values import MAGNITUDE_MASK, clip_to_bytes

# The BT.601 luma weights of Pillow and libjpeg, in 16-bit fixed point.
LUMA_RED, LUMA_GREEN, LUMA_BLUE = 19595, 38470, 7471
ROUNDING = 1 << 15  # a half
_SMOOTH_TOTAL = 13  # Pillow's SMOOTH filter weighs the centre 5 and each neighbour 1
_SIXTH = 1 / 6
_STEP_BYTES = 3 * PIXELS


@internal(inline=True)
def luma(flat: Array, at: int) -> int:
    red, green, blue = i32(flat[u64(at)]), i32(flat[u64(at + 1)]), i32(flat[u64(at + 2)])
    return int((red * LUMA_RED + green * LUMA_GREEN + blue * LUMA_BLUE + ROUNDING) >> 16)


# Each half of a vector holds four RGB pixels. These make pairs of int16 of them, r g and g b.
_red_green, _green_blue = (
    shuffler(
        32 if byte % 2 else half + 3 * pixel + first + byte // 2  # lane 32 is a zero
        for half in (0, 16)
        for pixel in range(4)
        for byte in range(4)
    )
    for first in (0, 1)
)
# Green's weight is shared between the pairs, since all of it would not fit 16 bits.
_first_weights = constant(i16, [LUMA_RED, LUMA_GREEN // 2] * 8)
_second_weights = constant(i16, [LUMA_GREEN // 2, LUMA_BLUE] * 8)
_sixteen_bytes = shuffler([*range(8), *range(16, 24)])


@internal(inline=True)
def _eight_lumas(flat: Array, at: int, gap: int) -> Vec:
    """Return the `luma` of the four pixels at byte `at`, and of the four `gap` bytes further."""
    pixels, zero = join(load(flat, at, 16), load(flat, at + gap, 16)), splat(0, u8, 32)
    total = pair_dot(bitcast(_red_green(pixels, zero), i16), _first_weights())
    total += pair_dot(bitcast(_green_blue(pixels, zero), i16), _second_weights())
    return (total + ROUNDING) >> 16


@internal(inline=True)
def _blend(base: int, value: int, factor: float) -> int:
    mixed = f32(base) + f32(factor) * (f32(value) - f32(base))
    return int(i32(min(max(mixed, f32(0)), f32(255))))


@internal(inline=True)
def _blended(bases: Vec, values: Vec, factor: float) -> Vec:
    """Apply `_blend` to int32 vectors."""
    base = cast(bases, f32)
    return cast(minimum(maximum(base + (cast(values, f32) - base) * factor, 0.0), 255.0), i32)


@internal(inline=True)
def _lumas(red: Vec, green: Vec, blue: Vec) -> Vec:
    return red * LUMA_RED + green * LUMA_GREEN + blue * LUMA_BLUE + ROUNDING >> 16


@internal(allocates=True)
def like(image: Array, out: Array) -> Array:
    return canvas(out, image.shape[0], image.shape[1], image.shape[2])


@internal(allocates=True)
def _apply_table(image: Array, table: Array, out: Array) -> Array:
    """Map an image through a lookup table that has 256 entries for each channel."""
    result, depth = like(image, out), image.shape[2]
    source, target = recast(image, u8), recast(result, u8)
    for c in range(depth):
        for k in range(c, len(source), depth):
            target[u64(k)] = table[u64(256 * c + source[u64(k)])]
    return result


@internal(inline=True)
def _from_table(levels: Vec, table: Array) -> Vec:
    """Look 32 bytes up in a table of 256, of which a shuffle reaches 16 at a time."""
    low, high, result = levels & 15, bitcast(levels >> 4, i8), levels
    for start in range(0, 256, 16):
        some = load(table, start, 16)
        picked = bitcast(pick_bytes(join(some, some), low), i8)
        result = bitcast(if_less(high, start // 16, bitcast(result, i8), picked), u8)
    return result


@internal(allocates=True)
def _toward(image: Array, base: int, factor: float, out: Array) -> Array:
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    whole = len(source) // 32 * 32
    for k in range(0, whole, 32):
        store(target, k, clip_to_bytes((cast(load(source, k, 32), f32) - base) * factor + base))
    for k in range(whole, len(source)):
        target[k] = _blend(base, source[k], factor)
    return result


@internal(allocates=True)
def brightness(image: Array, factor: float, out: Array) -> Array:
    return _toward(image, 0, factor, out)


@internal(allocates=True)
def contrast(image: Array, factor: float, out: Array) -> Array:
    flat, count = recast(image, u8), image.shape[0] * image.shape[1]
    total = 0
    if image.shape[2] == 1:
        for k in range(count):
            total += i64(flat[k])
    else:
        sums = splat(0, i64, PIXELS)
        for at in range(0, len(flat), _STEP_BYTES):
            red, green, blue = load_pixels(flat, at)
            sums += cast(_lumas(red, green, blue), i64)
        for k in range(PIXELS):
            total += lane(sums, k)
    return _toward(image, int(total / count + 0.5), factor, out)


@internal(allocates=True)
def saturation(image: Array, factor: float, out: Array) -> Array:
    if image.shape[2] == 1:
        return image
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    for at in range(0, len(source), _STEP_BYTES):
        red, green, blue = load_pixels(source, at)
        grey = _lumas(red, green, blue)
        red, green = _blended(grey, red, factor), _blended(grey, green, factor)
        store_pixels(target, at, red, green, _blended(grey, blue, factor))
    return result


@internal(inline=True)
def to_hsv(flat: Array, at: int) -> tuple[Vec, Vec, Vec]:
    """Load pixels and return their hue (1 to 7, in sixths of a circle), chroma and value."""
    red, green, blue = load_pixels(flat, at)
    r, g, b = cast(red, f32), cast(green, f32), cast(blue, f32)
    top = maximum(r, maximum(g, b))
    span = top - minimum(r, minimum(g, b))
    not_red = if_less(g, top, r - g + span * 4.0, b - r + span * 2.0)
    return if_less(r, top, not_red, g - b + span * 6.0) / maximum(span, 1.0), span, top


@internal(inline=True)
def _channel(angle: Vec, span: Vec, top: Vec) -> Vec:
    turns = if_less(angle, 12.0, if_less(angle, 6.0, 0.0, 6.0), if_less(angle, 18.0, 12.0, 18.0))
    angle = angle - turns
    dip = minimum(maximum(minimum(angle, 4.0 - angle), 0.0), 1.0)
    return cast(top - span * dip + 0.5, i32)


@internal(inline=True)
def store_hsv(flat: Array, at: int, sector: Vec, span: Vec, top: Vec) -> None:
    """Store pixels as RGB, inverting `to_hsv`. Hues may range from 0 to 18."""
    red, green = _channel(sector + 5.0, span, top), _channel(sector + 3.0, span, top)
    store_pixels(flat, at, red, green, _channel(sector + 1.0, span, top))


@internal(allocates=True)
def hue(image: Array, turn: float, out: Array) -> Array:
    """Shift the hue by a fraction of the colour circle, as torchvision does for tensors."""
    if image.shape[2] == 1:
        return image
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    shift = f32(6 * (turn % 1.0))
    for at in range(0, len(source), _STEP_BYTES):
        sector, span, top = to_hsv(source, at)
        store_hsv(target, at, sector + shift, span, top)
    return result


@internal(allocates=True)
def sharpness(image: Array, factor: float, out: Array) -> Array:
    """Blend with a 3 x 3 smoothing that leaves the border alone."""
    height, width, depth = image.shape
    result, pitch = like(image, out), width * depth
    source, target = recast(image, u8), recast(result, u8)
    copy_bytes(source, 0, target, 0, len(source))
    for y in range(1, height - 1):
        for k in range(y * pitch + depth, (y + 1) * pitch - depth):
            total = 4 * i32(source[u64(k)])
            for at in (k - pitch, k, k + pitch):
                total += (
                    i32(source[u64(at - depth)])
                    + i32(source[u64(at)])
                    + i32(source[u64(at + depth)])
                )
            smooth = i32(f32(total) / f32(_SMOOTH_TOTAL) + f32(0.5))
            target[u64(k)] = _blend(smooth, source[u64(k)], factor)
    return result


@internal(allocates=True)
def posterize(image: Array, bits: int, out: Array) -> Array:
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    for k in range(len(source)):
        target[k] = source[k] & (0xFF00 >> bits)
    return result


@internal(allocates=True)
def solarized(image: Array, threshold: float, out: Array) -> Array:
    result, least = like(image, out), math.ceil(threshold)
    source, target = recast(image, u8), recast(result, u8)
    whole = len(source) // 32 * 32 if least < 256 else 0
    for k in range(0, whole, 32):
        values = load(source, k, 32)
        store(target, k, if_less(values, least, values, 255 - values))
    for k in range(whole, len(source)):
        target[k] = 255 - source[k] if source[k] >= least else i64(source[k])
    return result


@internal(allocates=True)
def stretched(image: Array, equalize: bool, out: Array) -> Array:
    """Stretch each channel's range to 0..255 or, with `equalize`, equalize its histogram."""
    depth, flat = image.shape[2], recast(image, u8)
    table = empty_bytes(256 * depth)
    for c in range(depth):
        counts, low, high = recast(zero_bytes(8 * 256), i64), 0, 255
        for k in range(c, len(flat), depth):
            counts[flat[u64(k)]] += 1
        while counts[low] == 0:
            low += 1
        while counts[high] == 0:
            high -= 1
        step = (len(flat) // depth - counts[high]) // 255
        scale, total = 255.0 / max(high - low, 1), step // 2
        for level in range(256):
            if low == high or (equalize and step == 0):
                table[256 * c + level] = level
            elif equalize:
                table[256 * c + level] = min(total // step, 255)
            else:
                table[256 * c + level] = min(max(int(level * scale + -low * scale), 0), 255)
            total += counts[level]
    return _apply_table(image, table, out)


class Jitter(NamedTuple):
    brightness: Range
    contrast: Range
    saturation: Range
    hue: Range


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def jitter(image: Array, params: Jitter, key: int, out: Array) -> Array:
    """Adjust brightness, contrast, saturation and hue, in a random order."""
    ranges = params.brightness, params.contrast, params.saturation, params.hue
    order, nothing = empty_bytes(4), out[:0]
    for k in range(4):
        order[k] = k
        j = below(key, 4 + k, k + 1)
        order[k], order[j] = order[j], order[k]
    for k in range(4):
        which, target = i64(order[k]), out if k == 3 else nothing
        amount = within(key, which, ranges[which])
        if which == 0 and amount != 1:
            image = brightness(image, amount, target)
        elif which == 1 and amount != 1:
            image = contrast(image, amount, target)
        elif which == 2 and amount != 1:
            image = saturation(image, amount, target)
        elif which == 3 and amount != 0:
            image = hue(image, amount, target)
    return image


@internal(inline=True)
def _abs(values: Vec) -> Vec:
    return bitcast(bitcast(values, i32) & MAGNITUDE_MASK, f32)


@internal(inline=True)
def _dipped(dip: Vec, span: Vec, top: Vec) -> Vec:
    """Return the brightest channel minus `dip` times the chroma, with `dip` clipped to 0..1."""
    return cast(top - span * minimum(maximum(dip, 0.0), 1.0), i32)


@internal(inline=True)
def _repeats(flat: Array, at: int) -> bool:
    """Return whether the pixels at `at` equal those of the previous `load_pixels` step."""
    same: int = equal_bits(load(flat, at, 64), load(flat, at - _STEP_BYTES, 64))
    return same == -1


class Hsv(NamedTuple):
    hue: Range
    saturation: Range
    value: Range


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def scale_hsv(image: Array, params: Hsv, key: int, out: Array) -> Array:
    """Shift the hue and scale the saturation and value, clipping both at their maximum."""
    gain = f32(within(key, 2, params.value))
    if image.shape[2] == 1:
        return brightness(image, gain, out)
    shift = f32(6 * (within(key, 0, params.hue) % 1.0))
    richer = within(key, 1, params.saturation)
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    for at in range(0, len(source), _STEP_BYTES):
        if 0 < at <= len(source) - 64 and _repeats(source, at):  # as a letterbox's border does
            store(target, at, load(target, at - _STEP_BYTES, _STEP_BYTES))
            continue
        sector, span, top = to_hsv(source, at)
        share, top = minimum(span * richer / maximum(top, 1.0), 1.0), minimum(top * gain, 255.0)
        turns = (sector + shift) * _SIXTH
        sector, span, top = (turns - floor(turns)) * 6.0 - 3.0, share * top, top + 0.5
        red = _dipped(2.0 - _abs(sector), span, top)
        green = _dipped(_abs(sector + 1.0) - 1.0, span, top)
        store_pixels(target, at, red, green, _dipped(_abs(sector - 1.0) - 1.0, span, top))
    return result


class Gamma(NamedTuple):
    gamma: Range
    gain: float


@op(dtypes=BYTES_ONLY, is_random=True)
def gamma(image: Array, params: Gamma, key: int, out: Array) -> Array:
    """Adjust gamma with the lookup table that torchvision builds for a Pillow image."""
    power, table = within(key, 0, params.gamma), empty_bytes(256)
    for level in range(256):
        table[level] = min(int((256 - 1e-3) * params.gain * (level / 255) ** power), 255)
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    whole = len(source) // 64 * 64
    for k in range(0, whole, 64):
        first, second = load(source, k, 32), load(source, k + 32, 32)
        store(target, k, _from_table(first, table))
        store(target, k + 32, _from_table(second, table))
    for k in range(whole, len(source)):
        target[k] = table[source[k]]
    return result


class GrayscaleParams(NamedTuple):
    channels: int  # of the result


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def grayscale(image: Array, params: GrayscaleParams, key: int, out: Array) -> Array:
    channels = params.channels
    result = canvas(out, image.shape[0], image.shape[1], channels)
    source, target = recast(image, u8), recast(result, u8)
    if image.shape[2] == 1:
        for k in range(len(target)):
            target[k] = source[u64(k // channels)]
        return result
    count = len(source) // 3
    whole = max(count - 2, 0) // 16 * 16  # the last load reads 4 bytes past its pixels
    for k in range(0, whole, 16):
        shorts = pack(_eight_lumas(source, 3 * k, 24), _eight_lumas(source, 3 * k + 12, 24))
        greys = _sixteen_bytes(pack(shorts, shorts))
        if channels == 1:
            store(target, k, greys)
        else:
            store_rgb_bytes(target, 3 * k, greys, greys, greys)
    for k in range(whole, count):
        for c in range(channels):
            target[channels * k + c] = luma(source, 3 * k)
    return result


class SolarizeParams(NamedTuple):
    threshold: float


@op(dtypes=BYTES_ONLY)
def solarize(image: Array, params: SolarizeParams, key: int, out: Array) -> Array:
    return solarized(image, params.threshold, out)


@op(dtypes=BYTES_ONLY)
def binarize(image: Array, params: NoParams, key: int, out: Array) -> Array:
    result = like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    for k in range(len(source)):
        target[k] = 255 if source[k] else 0
    return result


@op(is_random=True, dtypes=BYTES_ONLY)
def shuffle_channels(image: Array, params: NoParams, key: int, out: Array) -> Array:
    result, depth = like(image, out), image.shape[2]
    source, target = recast(image, u8), recast(result, u8)
    order = recast(empty_bytes(8 * depth), i64)
    for c in range(depth):
        order[c], other = c, below(key, c, c + 1)
        order[c], order[other] = order[other], order[c]
    for k in range(0, len(source), depth):
        for c in range(depth):
            target[u64(k + c)] = source[u64(k + order[c])]
    return result
