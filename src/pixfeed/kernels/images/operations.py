"""Pillow's operations at a random strength, from which most published policies are built."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Filter, OperationCode, Range, Rounding, Scale
from pixfeed.kernels.core.compiler import Array, entry, f32, i32, internal, u8
from pixfeed.kernels.core.memory import empty_floats, recast
from pixfeed.kernels.core.op import BYTES_ONLY, GREY_OR_RGB, Geometry, Matrix, op
from pixfeed.kernels.core.random import below, part, uniform, within
from pixfeed.kernels.core.records import Bytes
from pixfeed.kernels.images import augment, color
from pixfeed.kernels.images.augment import Policy
from pixfeed.kernels.images.crops import round_even
from pixfeed.kernels.images.smooth_warp import smoothly_moved
from pixfeed.kernels.images.warp import inverted
from pixfeed.kernels.images.weights import resolved_filter

_SOLARIZE_ADD_THRESHOLD = 128
_AUGMIX_MAX_DEPTH = 3
_AUGMIX_TOP_LEVEL = 9  # AugMix has ten magnitude bins
_FLOOR_TOLERANCE = 1e-9  # so that a product just below a whole number is not rounded down
_LEAST_GAMMA = 1e-300  # keeps a sum of samples above zero


class Applied(NamedTuple):
    which: int  # an OperationCode
    scale: tuple[Scale, ...]  # exactly one
    level: float
    chance: float
    noise: float  # the deviation of the level; infinity is uniform from 0 up to it
    most: float
    filter: Filter
    fill: Bytes


@internal()
def _normal(key: int, n: int) -> float:
    radius = math.sqrt(-2 * math.log(1 - uniform(key, n)))
    return radius * math.cos(2 * math.pi * uniform(key, n + 1))


@internal()
def sample_operation(
    params: Applied, level: float, height: int, width: int, key: int
) -> tuple[int, float]:
    """Sample an operation's code and amount. The code is IDENTITY if the operation is skipped."""
    if uniform(key, 0) >= params.chance:
        return OperationCode.IDENTITY.value, 0.0
    if math.isinf(params.noise):
        level *= uniform(key, 2)
    elif params.noise:
        level += params.noise * _normal(key, 2)
    scale = params.scale[0]
    reach = scale.span * min(max(level, 0.0), params.most)
    if scale.relative:
        reach *= width if params.which == OperationCode.TRANSLATE_X.value else height
    if scale.rounding == Rounding.DOWN:
        reach = math.floor(reach + _FLOOR_TOLERANCE)
    elif scale.rounding == Rounding.EVEN:
        reach = round_even(reach)
    if scale.signed and below(key, 1, 2):
        reach = -reach
    return params.which, max(scale.start + scale.gain * reach, scale.least)


@internal(allocates=True)
def _warped(image: Array, matrix: Matrix, kind: Filter, fill: Array, key: int, out: Array) -> Array:
    if kind == Filter.NEAREST:
        return augment.moved(image, matrix, fill, out)
    is_cubic = resolved_filter(kind, part(key, 0)) == Filter.BICUBIC
    return smoothly_moved(image, matrix, is_cubic, fill, out)


@internal(allocates=True)
def _operate(
    image: Array, which: int, amount: float, kind: Filter, fill: Array, key: int, out: Array
) -> Array:
    if OperationCode.IDENTITY < which <= OperationCode.ROTATE:
        matrix = augment.reading(which, amount, image.shape[0], image.shape[1])
        return _warped(image, matrix, kind, fill, key, out)
    if which == OperationCode.INVERT:
        return color.solarized(image, 0.0, out)
    if which != OperationCode.SOLARIZE_ADD:
        amount = min(amount, 8.0) if which == OperationCode.POSTERIZE else amount
        return augment.operate(image, which, amount, fill, out)
    result, added = color.like(image, out), u8(min(amount, 128.0))
    source, target = recast(image, u8), recast(result, u8)
    for k in range(len(source)):
        target[k] = source[k] + (added if source[k] < _SOLARIZE_ADD_THRESHOLD else u8(0))
    return result


@entry()
def _geometry(height: int, width: int, params: Applied, key: int) -> Geometry:
    which, amount = sample_operation(params, params.level, height, width, key)
    return augment.geometry_of(which, amount, height, width)


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True, geometry=_geometry)
def operation(image: Array, params: Applied, key: int, out: Array) -> Array:
    which, amount = sample_operation(params, params.level, image.shape[0], image.shape[1], key)
    return _operate(image, which, amount, params.filter, params.fill, key, out)


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True, geometry=augment.policy_geometry)
def smooth_policy(image: Array, params: Policy, key: int, out: Array) -> Array:
    """Apply `augment.policy` with a filter other than nearest."""
    which, amount = augment.sample_operation(image.shape[0], image.shape[1], params, key)
    if params.moves_only and which > OperationCode.ROTATE:
        return image
    return _operate(image, which, amount, params.filter, params.fill, part(key, params.turn), out)


class AugMixParams(NamedTuple):
    operations: tuple[Applied, ...]
    severity: int
    width: int
    depth: int  # or 0 for a random depth
    alpha: float


@internal()
def _gamma(alpha: float, key: int) -> float:
    """Sample Gamma(alpha) by Marsaglia and Tsang's method for alpha + 1, scaled back to alpha."""
    d, n = alpha + 2 / 3, 1
    while True:
        x = _normal(key, n)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(1 - uniform(key, n + 2)) < x * x / 2 + d - d * v + d * math.log(v):
            return max(float(d * v * (1 - uniform(key, 0)) ** (1 / alpha)), _LEAST_GAMMA)
        n += 3


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def augmix(image: Array, params: AugMixParams, key: int, out: Array) -> Array:
    own, others = _gamma(params.alpha, part(key, 0)), _gamma(params.alpha, part(key, 1))
    share, chains = own / (own + others), 0.0
    for k in range(params.width):
        chains += _gamma(params.alpha, part(key, 2 + 2 * k))
    source, total = recast(image, u8), empty_floats(image.size)
    for n in range(len(total)):
        total[n] = f32(source[n]) * f32(share)
    for k in range(params.width):
        chain, changed = part(key, 3 + 2 * k), image
        for turn in range(params.depth or 1 + below(chain, 0, _AUGMIX_MAX_DEPTH)):
            one = params.operations[below(chain, 1 + 2 * turn, len(params.operations))]
            level = below(chain, 2 + 2 * turn, params.severity) / _AUGMIX_TOP_LEVEL
            step_key = part(chain, turn)
            which, amount = sample_operation(one, level, image.shape[0], image.shape[1], step_key)
            changed = _operate(changed, which, amount, one.filter, one.fill, step_key, out[:0])
        weight = f32((1 - share) * _gamma(params.alpha, part(key, 2 + 2 * k)) / chains)
        values = recast(changed, u8)
        for n in range(len(total)):
            total[n] += f32(values[n]) * weight
    result = color.like(image, out)
    target = recast(result, u8)
    for n in range(len(total)):
        target[n] = i32(min(total[n], f32(255)))
    return result


class AffineParams(NamedTuple):
    """The ranges of torchvision's RandomAffine. Shifts are fractions of the image's sides."""

    degrees: Range
    right: Range
    down: Range
    scale: Range
    shear_x: Range
    shear_y: Range
    filter: Filter
    fill: Bytes


@internal()
def _affine_reading(height: int, width: int, params: AffineParams, key: int) -> Matrix:
    angle, scale = math.radians(within(key, 0, params.degrees)), within(key, 1, params.scale)
    right = round_even(within(key, 2, params.right) * width)
    down = round_even(within(key, 3, params.down) * height)
    lean = math.radians(within(key, 4, params.shear_x))
    slope = math.radians(within(key, 5, params.shear_y))
    # The forward map rotates, shears and scales about the centre, and then shifts.
    xx, yx = math.cos(angle - slope) / math.cos(slope), math.sin(angle - slope) / math.cos(slope)
    xy, yy = -xx * math.tan(lean) - math.sin(angle), -yx * math.tan(lean) + math.cos(angle)
    xx, xy, yx, yy, cx, cy = xx * scale, xy * scale, yx * scale, yy * scale, width / 2, height / 2
    return inverted((xx, xy, cx + right - xx * cx - xy * cy, yx, yy, cy + down - yx * cx - yy * cy))


@entry()
def _affine_geometry(height: int, width: int, params: AffineParams, key: int) -> Geometry:
    xx, xy, x0, yx, yy, y0 = inverted(_affine_reading(height, width, params, key))
    return (yy, yx, y0, xy, xx, x0), height, width


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True, geometry=_affine_geometry)
def affine(image: Array, params: AffineParams, key: int, out: Array) -> Array:
    matrix = _affine_reading(image.shape[0], image.shape[1], params, key)
    return _warped(image, matrix, params.filter, params.fill, key, out)
