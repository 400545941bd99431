"""Perspective maps, as 3 x 3 matrices that act on (y, x, 1) and are stored row by row."""

from pixfeed.kernels.core.compiler import internal
from pixfeed.kernels.core.op import Matrix
from pixfeed.kernels.core.random import below

Projection = tuple[float, float, float, float, float, float, float, float, float]


@internal(inline=True)
def of_affine(matrix: Matrix) -> Projection:
    a, b, c, d, e, f = matrix
    return a, b, c, d, e, f, 0.0, 0.0, 1.0


@internal(inline=True)
def shift(down: float, right: float) -> Projection:
    return of_affine((1.0, 0.0, down, 0.0, 1.0, right))


@internal()
def then(first: Projection, second: Projection) -> Projection:
    a, b, c, d, e, f, g, h, i = first
    j, k, m, n, p, q, r, s, t = second
    return (
        j * a + k * d + m * g, j * b + k * e + m * h, j * c + k * f + m * i,
        n * a + p * d + q * g, n * b + p * e + q * h, n * c + p * f + q * i,
        r * a + s * d + t * g, r * b + s * e + t * h, r * c + s * f + t * i,
    )  # fmt: skip


@internal()
def inverse(projection: Projection) -> Projection:
    a, b, c, d, e, f, g, h, i = projection
    size = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    return (
        (e * i - f * h) / size, (c * h - b * i) / size, (b * f - c * e) / size,
        (f * g - d * i) / size, (a * i - c * g) / size, (c * d - a * f) / size,
        (d * h - e * g) / size, (b * g - a * h) / size, (a * e - b * d) / size,
    )  # fmt: skip


@internal()
def with_random_corners(height: int, width: int, distortion: float, key: int) -> Projection:
    """Move each corner inwards by a random number of pixels, as torchvision does."""
    bottom, right = height - 1, width - 1
    rows, columns = int(distortion * (height // 2)) + 1, int(distortion * (width // 2)) + 1
    y0, x0 = below(key, 0, rows), below(key, 1, columns)  # clockwise from the top left
    y1, x1 = below(key, 2, rows), right - below(key, 3, columns)
    y2, x2 = bottom - below(key, 4, rows), right - below(key, 5, columns)
    y3, x3 = bottom - below(key, 6, rows), below(key, 7, columns)
    # Heckbert's map from the unit square. Corners that fold over each other have none.
    across, down = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
    area = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
    if area >= 0 or bottom == 0 or right == 0:
        return shift(0.0, 0.0)
    by_x = (across * (y3 - y2) - (x3 - x2) * down) / area
    by_y = ((x1 - x2) * down - across * (y1 - y2)) / area
    if min(by_x, by_y, by_x + by_y) <= -1:
        return shift(0.0, 0.0)
    return (
        (y3 - y0 + by_y * y3) / bottom, (y1 - y0 + by_x * y1) / right, float(y0),
        (x3 - x0 + by_y * x3) / bottom, (x1 - x0 + by_x * x1) / right, float(x0),
        by_y / bottom, by_x / right, 1.0,
    )  # fmt: skip
