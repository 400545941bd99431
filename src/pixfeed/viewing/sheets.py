"""Contact sheets: a labelled grid of images."""

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from pixfeed.base.files import PathLike, atomic_write
from pixfeed.data.spec import looks_channels_first

_CELL, _LINE, _GAP, _LETTER, _SWATCH = 112, 16, 4, 5, 10  # pixels
_GOLDEN_RATIO = 0.618  # as a step of hue, it keeps neighbouring classes far apart


def colour_of(number: int) -> tuple[int, ...]:
    hue = number * _GOLDEN_RATIO % 1
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.9, 1))


def _viewable(image: np.ndarray) -> np.ndarray:
    """Convert an image to uint8: floats from 0 to 1 are scaled, and other values are stretched."""
    if image.dtype == np.uint8:
        return image
    values = np.nan_to_num(image.astype(np.float32))
    low, high = values.min(axis=(0, 1)), values.max(axis=(0, 1))
    if low.min() >= -0.25 and high.max() <= 1.25:
        return np.asarray(np.rint(values.clip(0, 1) * 255), np.uint8)
    return np.asarray(np.rint((values - low) / np.maximum(high - low, 1e-12) * 255), np.uint8)


def channels_last(image: np.ndarray) -> np.ndarray:
    image = np.atleast_3d(image)
    return np.moveaxis(image, 0, -1) if looks_channels_first(image.shape) else image


def fitted(image: np.ndarray, side: int) -> Image.Image:
    """Convert any image to an RGB Pillow image whose long side is `side`."""
    pixels = _viewable(channels_last(image))
    tile = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    scale = side / max(tile.size)
    size = max(1, round(tile.width * scale)), max(1, round(tile.height * scale))
    how = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return tile.convert("RGB").resize(size, how)


def drawable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()  # file names need not be valid Unicode


def sheet_of(
    images: Sequence[np.ndarray], captions: Sequence[str], columns: int, cell: int = _CELL
) -> Image.Image:
    columns = min(columns, len(images))
    lines = 1 + max(text.count("\n") for text in captions)
    across, down = cell + _GAP, cell + lines * _LINE + _GAP
    size = columns * across + _GAP, -(-len(images) // columns) * down + _GAP
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        x, y = _GAP + number % columns * across, _GAP + number // columns * down
        sheet.paste(fitted(image, cell), (x, y))
        text = "\n".join(line[: cell // _LETTER] for line in caption.split("\n"))
        draw.text((x, y + cell + 2), drawable(text), fill="black")
    return sheet


def with_legend(sheet: Image.Image, names: Mapping[int, str]) -> Image.Image:
    """Return the sheet with each class's colour and name added below it."""
    measure = ImageDraw.Draw(sheet)
    positions = {}
    x, y = _GAP, sheet.height
    for number, name in sorted(names.items()):
        width = _SWATCH + _GAP + round(measure.textlength(drawable(name).replace("\n", " ")))
        if x > _GAP and x + width > sheet.width:
            x, y = _GAP, y + _LINE
        positions[number] = x, y
        x += width + 3 * _GAP
    whole = Image.new("RGB", (sheet.width, y + _LINE + _GAP), "white")
    whole.paste(sheet)
    draw = ImageDraw.Draw(whole)
    for number, (x, y) in positions.items():
        draw.rectangle((x, y + 2, x + _SWATCH, y + 2 + _SWATCH), colour_of(number))
        draw.text((x + _SWATCH + _GAP, y + 1), drawable(names[number]).replace("\n", " "), "black")
    return whole


def save_sheet(path: PathLike, sheet: Image.Image) -> None:
    with atomic_write(path) as file:
        sheet.save(file, "PNG")
