"""Contact sheets: a labelled grid of images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pixfeed.base.files import PathLike, atomic_write

_CELL, _CAPTION, _GAP, _LETTER = 112, 16, 4, 5  # pixels


def viewable(images: np.ndarray, planar: bool) -> np.ndarray:
    """Bytes as they are, floats in 0..1 scaled, and anything else stretched over 0..255."""
    images = np.moveaxis(images, 1, -1) if planar else images
    if images.dtype == np.uint8:
        return images
    values = np.nan_to_num(images.astype(np.float32))
    low, high = values.min(axis=(0, 1, 2)), values.max(axis=(0, 1, 2))
    if low.min() >= -0.25 and high.max() <= 1.25:
        return np.asarray(np.rint(values.clip(0, 1) * 255), np.uint8)
    return np.asarray(np.rint((values - low) / np.maximum(high - low, 1e-12) * 255), np.uint8)


def _fitted(caption: str, cell: int) -> str:
    lines = (line[: cell // _LETTER] for line in caption.split("\n"))
    return "\n".join(lines).encode("utf-8", "replace").decode()


def sheet_of(
    images: Sequence[np.ndarray], captions: Sequence[str], columns: int, cell: int = _CELL
) -> Image.Image:
    columns, lines = min(columns, len(images)), 1 + max(text.count("\n") for text in captions)
    across, down = cell + _GAP, cell + lines * _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (columns * across + _GAP, -(-len(images) // columns) * down + _GAP), "white"
    )
    draw = ImageDraw.Draw(sheet)
    for k, (image, caption) in enumerate(zip(images, captions, strict=True)):
        picture = Image.fromarray(
            np.ascontiguousarray(image[..., :3] if image.shape[2] >= 3 else image[..., 0])
        )
        scale = cell / max(picture.size)
        size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
        x, y = _GAP + k % columns * across, _GAP + k // columns * down
        sheet.paste(
            picture.resize(
                size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
            ),
            (x, y),
        )
        draw.text((x, y + cell + 2), _fitted(caption, cell), fill="black")
    return sheet


def save_sheet(path: PathLike, sheet: Image.Image) -> None:
    with atomic_write(path) as file:
        sheet.save(file, "PNG")
