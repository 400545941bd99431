"""Spatter: drops of water, shaded by their distance to an edge, or blots of mud."""

from typing import NamedTuple

from pixfeed.kernels.codes import Border
from pixfeed.kernels.core.compiler import Array, f32, i32, i64, internal, u64
from pixfeed.kernels.core.memory import empty_floats, recast, zero_bytes
from pixfeed.kernels.core.op import BYTES_ONLY, GREY_OR_RGB, op
from pixfeed.kernels.core.records import Floats
from pixfeed.kernels.images import filters
from pixfeed.kernels.images.crops import round_even
from pixfeed.kernels.images.filters import SPARE, blurred, empty_offsets, to_floats, to_image
from pixfeed.kernels.images.noise import normals

_WEAK, _EDGE = 1, 2
_LOW_THRESHOLD, _HIGH_THRESHOLD = 50, 150  # of Canny
_TAN_22_5, _TAN_67_5 = 0.41421356, 2.41421356  # the limits of horizontal and vertical gradients
_SOBEL_X = -1, 0, 1, -2, 0, 2, -1, 0, 1
_SOBEL_Y = -1, -2, -1, 0, 0, 0, 1, 2, 1
_EMBOSS = -2, -1, 0, -1, 1, 1, 0, 1, 2
_DIAGONAL_COST, _KNIGHT_COST = 1.4, 2.1969  # OpenCV's chamfer weights
_MAX_DISTANCE = 20
_DISTANCES = _MAX_DISTANCE + 1
_MUD_THRESHOLD = 0.8
# A grey image takes the luma of each colour.
_MUD_RGB, _MUD_GREY = (63.0, 42.0, 20.0), (45.8, 0.0, 0.0)
_WATER_RED, _WATER_GREEN_BLUE, _WATER_GREY = 175.0, 238, 219.2


@internal(allocates=True)
def _three_by_three(
    plane: Array, height: int, width: int, taps: tuple[int, ...], border: Border
) -> Array:
    offsets, weights = empty_offsets(9), empty_floats(9)
    for k in range(9):
        offsets[k], weights[k] = k // 3 * (width + 2) + k % 3, taps[k]
    source = filters.padded(plane, (height, width, 1), 1, 1, border)
    return filters.weighted_sum(source, width + 2, offsets, weights, height, width)


@internal(allocates=True)
def _edges(plane: Array, height: int, width: int) -> Array:
    """Find edges as OpenCV's Canny does. The result has a margin of two pixels."""
    across = _three_by_three(plane, height, width, _SOBEL_X, Border.EDGE)
    down = _three_by_three(plane, height, width, _SOBEL_Y, Border.EDGE)
    pitch = width + 4
    size = recast(zero_bytes(4 * pitch * (height + 4)), f32)
    marks = zero_bytes(pitch * (height + 4))
    for y in range(height):
        for x in range(width):
            gx, gy = across[u64(y * width + x)], down[u64(y * width + x)]
            size[u64((y + 2) * pitch + x + 2)] = abs(gx) + abs(gy)
    stack, top = empty_offsets(height * width), 0
    for y in range(height):
        for x in range(width):
            at = (y + 2) * pitch + x + 2
            here = size[u64(at)]
            if here <= _LOW_THRESHOLD:
                continue
            gx, gy = across[u64(y * width + x)], down[u64(y * width + x)]
            if abs(gy) < _TAN_22_5 * abs(gx):
                peak = here > size[u64(at - 1)] and here >= size[u64(at + 1)]
            elif abs(gy) > _TAN_67_5 * abs(gx):
                peak = here > size[u64(at - pitch)] and here >= size[u64(at + pitch)]
            else:
                step = pitch - 1 if (gx < 0) != (gy < 0) else pitch + 1
                peak = here > size[u64(at - step)] and here > size[u64(at + step)]
            if peak:
                marks[u64(at)] = _EDGE if here > _HIGH_THRESHOLD else _WEAK
                stack[top] = at
                top += here > _HIGH_THRESHOLD  # pushes strong edges without a branch
    while top:
        top -= 1
        centre = stack[top]
        for k in range(9):
            at = centre + (k // 3 - 1) * pitch + k % 3 - 1
            if marks[u64(at)] == _WEAK:
                marks[u64(at)], stack[top], top = _EDGE, at, top + 1
    return marks


@internal(allocates=True)
def _distances(marks: Array, height: int, width: int) -> Array:
    """Return the 5 x 5 chamfer distance to the nearest edge, capped at _MAX_DISTANCE."""
    pitch, far = width + 4, empty_floats(len(marks))
    for k in range(len(marks)):
        far[k] = 0 if marks[k] == _EDGE else _MAX_DISTANCE
    for way in (1, -1):
        for row in range(height):
            start = ((row if way > 0 else height - 1 - row) + 2) * pitch + 2
            near, further = start - way * pitch, start - 2 * way * pitch
            line, one, two = far[start : start + width], far[near - 2 :], far[further - 1 :]
            for x in range(width):
                knight = min(min(one[x], one[x + 4]), min(two[x], two[x + 2])) + f32(_KNIGHT_COST)
                diagonal = min(one[x + 1], one[x + 3]) + f32(_DIAGONAL_COST)
                line[x] = min(min(line[x], one[x + 2] + f32(1)), min(knight, diagonal))
            last = f32(_MAX_DISTANCE)
            for k in range(width):
                x = u64(k if way > 0 else width - 1 - k)
                last = line[x] if line[x] < last + f32(1) else last + f32(1)
                line[x] = last
    result = empty_floats(height * width + SPARE)
    for y in range(height):
        for x in range(width):
            result[u64(y * width + x)] = far[u64((y + 2) * pitch + x + 2)]
    return result


@internal(allocates=True)
def _shading(drops: Array, height: int, width: int) -> Array:
    count, box = height * width, (1, 1, 1, 1, 1, 1, 1, 1, 1)
    far = _distances(_edges(drops, height, width), height, width)
    far = _three_by_three(far, height, width, box, Border.MIRROR)
    counts, table = recast(zero_bytes(8 * _DISTANCES), i64), empty_floats(_DISTANCES)
    for k in range(count):
        far[k] = i32(far[k] * f32(1 / 9) + f32(1e-5))
        counts[u64(i32(far[k]))] += 1
    total, lowest = 0, 0
    for level in range(_DISTANCES):
        lowest, total = lowest or counts[level], total + counts[level]
        table[level] = (
            round_even(255 * (total - lowest) / (count - lowest)) if count > lowest else level
        )
    for k in range(count):
        far[k] = table[u64(i32(far[k]))]
    relief = _three_by_three(far, height, width, _EMBOSS, Border.MIRROR)
    for k in range(count):
        relief[k] = min(max(relief[k], f32(0)), f32(255))
    return _three_by_three(relief, height, width, box, Border.MIRROR)


class Spatter(NamedTuple):
    mean: float
    deviation: float
    sigma: float
    threshold: float
    strength: float  # of water, and for mud, a second sigma
    mud: float  # 0.5 or more selects mud, and less selects water
    normals: Floats


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def spatter(image: Array, params: Spatter, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    count, plane, is_mud = height * width, (height, width, 1), params.mud >= 0.5
    layer = blurred(
        normals(count, params.mean, params.deviation, key, params.normals), plane, params.sigma
    )
    values, threshold = to_floats(image, 1.0), f32(params.threshold)
    if is_mud:
        for k in range(count):
            layer[k] = layer[k] > threshold
        layer = blurred(layer, plane, params.strength)
        tint = _MUD_RGB if depth == 3 else _MUD_GREY
        for k in range(count):
            if layer[k] < f32(_MUD_THRESHOLD):
                continue
            for c in range(depth):
                values[u64(k * depth + c)] += layer[k] * (f32(tint[c]) - values[u64(k * depth + c)])
        return to_image(values, 1.0, 0.0, image, out)
    for k in range(count):
        layer[k] = i32(layer[k] * f32(255)) & 255 if layer[k] >= threshold else 0
    shade, most = _shading(layer, height, width), 1
    for k in range(count):
        wet = i32(layer[k]) * i32(shade[k] * f32(1 / 9) + f32(0.5))
        layer[k], most = wet, max(most, wet)
    gain = params.strength / most
    red = _WATER_RED if depth == 3 else _WATER_GREY
    gains = red * gain, _WATER_GREEN_BLUE * gain, _WATER_GREEN_BLUE * gain
    filters.add_plane(layer[:count], gains, values[: image.size])
    return to_image(values, 1.0, 0.0, image, out)
