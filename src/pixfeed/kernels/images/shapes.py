"""Renders the synthetic `shapes` dataset: one antialiased figure on a plain background."""

import math

from pixfeed.kernels.core.compiler import Array, entry, f32, i32, internal, u8
from pixfeed.kernels.core.memory import recast
from pixfeed.kernels.core.random import between, bits
from pixfeed.kernels.core.simd import Vec, maximum, minimum
from pixfeed.kernels.images.warp import ramp, store_rgb

_KEY = 0x5AA9E5  # arbitrary, but changing it changes the dataset
_SIDE = 32
_FIGURES = 10
_ROOT_HALF = math.sqrt(0.5)


@internal(inline=True)
def _abs(v: Vec) -> Vec:
    return maximum(v, 0.0 - v)


@internal(inline=True)
def _distance(figure: int, x: Vec, y: Vec) -> Vec:
    """Estimate how far outside the figure a point is, in units of the figure's radius."""
    ax, ay, square = _abs(x), _abs(y), x * x + y * y
    if figure == 0:  # circle
        return (square - 0.81) * 0.55
    if figure == 1:  # square
        return maximum(ax, ay) - 0.75
    if figure == 2:  # triangle
        return maximum(ax * 0.866 - y * 0.5, y) - 0.55
    if figure == 3:  # cross
        return maximum(maximum(ax, ay) - 1.0, minimum(ax, ay) - 0.28)
    if figure == 4:  # ring
        return maximum((square - 1.0) * 0.5, (0.36 - square) * 0.83)
    if figure == 5:  # frame
        return _abs(maximum(ax, ay) - 0.65) - 0.17
    if figure == 6:  # bar
        return maximum(ax - 1.0, ay - 0.3)
    if figure == 7:  # crescent
        return maximum((square - 1.0) * 0.5, (0.5 - square + x * 0.9) * 0.6)
    if figure == 8:  # star
        return minimum(ax * 0.28 + ay * 0.96, ax * 0.96 + ay * 0.28) - 0.32
    return maximum((ax - ay) * _ROOT_HALF - 0.05, ay - 0.8)  # hourglass


@internal(inline=True)
def _colour(key: int, first: int, low: float, high: float) -> tuple[float, float, float]:
    red, green = between(key, first, low, high), between(key, first + 1, low, high)
    return red, green, between(key, first + 2, low, high)


@entry()
def render(rows: Array, images: Array) -> None:
    """Fill images[i], a 32 x 32 x 3 uint8 array, with the figure of rows[i]."""
    flat = recast(images, u8)
    for i in range(len(rows)):
        key = bits(_KEY, rows[i])
        radius, angle = between(key, 0, 8, 12), between(key, 1, 0, 2 * math.pi)
        cy, cx = between(key, 2, 12.5, 18.5), between(key, 3, 12.5, 18.5)
        cos, sin = f32(math.cos(angle) / radius), f32(math.sin(angle) / radius)
        background, ink = _colour(key, 4, 0, 80), _colour(key, 7, 100, 255)
        for y in range(_SIDE):
            for x in range(0, _SIDE, 8):
                dx, dy = ramp() + (x - cx), f32(y - cy)
                far = _distance(i32(rows[i] % _FIGURES), dx * cos + dy * sin, dy * cos - dx * sin)
                cover = minimum(maximum(0.5 - far * radius, 0.0), 1.0)
                store_rgb(
                    flat,
                    ((i * _SIDE + y) * _SIDE + x) * 3,
                    cover * (ink[0] - background[0]) + background[0],
                    cover * (ink[1] - background[1]) + background[1],
                    cover * (ink[2] - background[2]) + background[2],
                )
