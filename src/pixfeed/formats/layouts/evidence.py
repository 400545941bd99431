"""Heuristics that tell, from names and content, how two groups of files are related."""

import functools
import io
import re
import tomllib
from collections.abc import Collection, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import yolo_text

_LARGEST_SIDE, _THUMBNAIL_SIDE = 256, 8
_MOST_IDS = 32  # a mask has no more values than this, unless they number its objects
_SAME_SCENE = 0.7  # the least correlation of two thumbnails
_SIGNS_OF_BOXES = {".xml": rb"<annotation[\s>]", ".json": rb'"(shapes|imagePath)"\s*:'}
_NUMBER = re.compile(r"[-+]?\d[\d.eE+-]*")


@functools.cache
def known() -> dict[str, Any]:
    """Load the words and layouts of known.toml."""
    return tomllib.loads(resources.files(__package__).joinpath("known.toml").read_text("utf-8"))


@functools.lru_cache(4096)
def words_of(text: str) -> tuple[str, ...]:
    """Split a name such as "gtFine_labelIds" or "trainannot" into lower-case words."""
    hints = {word for kind in ("image", "mask", "truth") for word in known()["words"][kind]}
    words: list[str] = []
    for run in re.findall(r"[^\W\d_]+", text):
        if run.lower() in hints:
            words.append(run.lower())
            continue
        for word in re.sub(r"(?<=[a-z])(?=[A-Z])", " ", run).lower().split():
            splits = (k for k in naming.SPLIT_NAMES if word.removeprefix(k) in hints - {word})
            split = next(splits, "")
            words += filter(None, [split, word.removeprefix(split)])
    return tuple(words)


def says(kind: str, words: Collection[str]) -> bool:
    """Return whether any of the words is in the list `kind` of known.toml."""
    return not set(known()["words"][kind]).isdisjoint(words)


def names_masks(name: str) -> bool:
    """Return whether the name of a column or folder suggests masks."""
    return says("mask", words_of(name)) or says("truth", words_of(name))


def is_informative(word: str) -> bool:
    """Return whether a word names a file's role, such as "image", "mask" or "depth"."""
    return any(says(kind, [word]) for kind in ("image", "mask", "truth", "second"))


class Look(NamedTuple):
    """Statistics of one image file that hint at its role."""

    size: tuple[int, int]
    has_one_band: bool
    is_mask: bool  # a few values in large areas
    is_photograph: bool
    is_drawing: bool  # black and white, but for soft edges
    is_smooth: bool  # unlike noise, so that its thumbnail says what it shows
    thumbnail: np.ndarray  # of unit length, or all zero for a blank image


def look_at(file: bytes) -> Look | None:
    """Measure an image file. An unreadable one gives None, and is reported when it is loaded."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(file)) as image:
            size, is_jpeg = image.size, image.format == "JPEG"
            has_palette = image.mode in ("P", "1") and image.format != "GIF"
            image.draft(None, (_LARGEST_SIDE, _LARGEST_SIDE))
            small = tuple(min(side, _LARGEST_SIDE) for side in image.size)
            pixels = np.atleast_3d(np.asarray(image.resize(small, Image.Resampling.NEAREST)))  # type: ignore[arg-type]
    except Exception:  # Pillow fails in many ways
        return None
    level = np.nan_to_num(pixels.astype(np.float64)) @ (256.0 ** np.arange(pixels.shape[2]))
    is_black, is_white = (pixels < 32).all(axis=2), (pixels > 223).all(axis=2)
    extreme = np.mean(is_black | is_white)
    if is_jpeg and extreme > 0.95:
        level = (pixels[..., 0] > 127).astype(np.float64)  # black and white, but for JPEG's ringing
    values, counts = np.unique(level, return_counts=True)
    is_flat = level[:, 1:] == level[:, :-1]
    in_front = is_flat[level[:, 1:] != values[counts.argmax()]]
    has_areas = in_front.size > 0 and in_front.mean() >= 0.5
    has_one_band = pixels.shape[2] == 1
    has_small_ids = has_one_band and len(values) > 1 and level.max() <= _MOST_IDS
    has_few_values = len(values) <= _MOST_IDS or pixels.dtype.itemsize > 1
    is_mask = has_few_values and (has_areas or has_small_ids or has_palette)
    is_photograph = len(values) > _MOST_IDS and not has_areas

    grey = np.nan_to_num(pixels[..., :3].mean(axis=2)).astype(np.float32)
    is_smooth = np.abs(np.diff(grey.ravel(), prepend=grey[0, 0])).mean() < grey.std() / 2
    reduced = Image.fromarray(grey).resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
    thumbnail = np.asarray(reduced).ravel()
    thumbnail = thumbnail - thumbnail.mean()
    thumbnail /= np.linalg.norm(thumbnail) if thumbnail.any() else 1
    is_drawing = bool(extreme > 0.9 and is_black.any() and is_white.any())
    return Look(size, has_one_band, bool(is_mask), is_photograph, is_drawing, is_smooth, thumbnail)


Pairs = Sequence[tuple[Look, Look]]


def scale_between(pairs: Pairs) -> float | None:
    """Return the size ratio of the first image to the second, if all pairs share one."""
    sides = np.array([[first.size, second.size] for first, second in pairs]).reshape(-1, 2, 2)
    if not len(sides):
        return None
    scale = sides[:, 0].max() / sides[:, 1].max()
    error = np.abs(sides[:, 0] - scale * sides[:, 1]) / max(scale, 1)
    return float(scale) if (error < 1).all() else None


def _show_one_scene(pairs: Pairs) -> bool:
    """Return whether each file resembles its partner, but is no copy, and not the others."""
    if len(pairs) < 2 or not all(look.is_photograph for pair in pairs for look in pair):
        return False
    firsts, seconds = (np.array([pair[k].thumbnail for pair in pairs]) for k in (0, 1))
    alike = firsts @ seconds.T
    own, others = alike.diagonal(), alike[~np.eye(len(pairs), dtype=bool)]
    is_copy = np.array_equal(firsts, seconds)
    return bool(own.min() > max(_SAME_SCENE, others.mean() + 0.3)) and not is_copy


def _show_other_scenes(pairs: Pairs) -> bool:
    """Return whether the files are photographs that mostly differ from their partners."""
    looks = [look for pair in pairs for look in pair]
    if len(pairs) < 2 or not all(look.is_photograph and look.is_smooth for look in looks):
        return False
    return bool(np.mean([first.thumbnail @ second.thumbnail for first, second in pairs]) < 0.5)


class Verdict(NamedTuple):
    """The role of one group of image files relative to another."""

    kind: str  # "mask", "image" for a second image, or "unclear"
    by_name: bool


def verdict(own: Collection[str], other: Collection[str], pairs: Pairs) -> Verdict | None:
    """Return the role of the second file of each pair, or None if it is unrelated to the first.

    `own` are the words that only the first path has, and `other` those that only the second has.
    """
    scale = scale_between(pairs)
    are_masks = any(second.is_mask for _, second in pairs)
    are_photographs = any(second.is_photograph for _, second in pairs)
    is_smaller = scale is not None and scale > 1
    is_larger = scale is not None and scale < 1

    def is_named(kind: str) -> bool:
        pairs_of_words = known()["words"][kind]
        if is_smaller:
            pairs_of_words = pairs_of_words + [pair[::-1] for pair in pairs_of_words]
        return not is_larger and any(a in own and b in other for a, b in pairs_of_words)

    if says("mask", own) or (says("truth", own) and not is_smaller):
        return None
    if says("second", other) and says("image", own) and not are_masks and not is_larger:
        return Verdict("image", True)
    if says("mask", other) and (says("image", own) or not are_photographs):
        return Verdict("mask", True)
    if says("truth", other) and not are_photographs:
        is_plain_folder = any(map(naming.is_image_folder, own)) or not own
        if are_masks or is_plain_folder or all(second.has_one_band for _, second in pairs):
            return Verdict("mask", True)
    if is_named("pairs") and _show_other_scenes(pairs):
        return Verdict("unclear", False)
    if is_named("pairs") or (says("truth", other) and says("image", own) and not is_larger):
        return Verdict("image", True)
    is_blank_or_mask = all(second.is_mask or not second.thumbnail.any() for _, second in pairs)
    if are_masks and is_blank_or_mask and scale and not any(first.is_mask for first, _ in pairs):
        are_drawings = all(first.is_drawing for first, _ in pairs)  # as two letters' folders are
        return Verdict("unclear" if are_drawings else "mask", says("second", other))
    if is_smaller and len(pairs) > 1 and not _show_other_scenes(pairs):
        return Verdict("image", False)
    if is_larger or not _show_one_scene(pairs):
        return None
    if is_named("scene_pairs") or says("truth", other) or says("second", other):
        return Verdict("image", True)
    return Verdict("unclear", False)


def column_of_texts(members: Sequence[Member]) -> str | None:
    """Return the column that per-image text files fill: "boxes", "caption" or None."""
    suffix = members[0].name.lower()
    heads = [member.head.replace(b"\0", b"") for member in members]
    for ending, sign in _SIGNS_OF_BOXES.items():
        if suffix.endswith(ending) and any(re.search(sign, head) for head in heads):
            return "boxes"
    if not suffix.endswith((".txt", ".caption")):
        return None
    try:
        lines = [line for member in members for _, line in text_files.lines(member)]
    except DataError:  # reading them as captions names the file, and the remedy
        return "caption"
    if any(map(yolo_text.is_line, lines)) or (not lines and "/labels/" in members[0].path):
        return "boxes"
    for line in lines:
        cells = re.split(r"[\s,;]+", line)
        numbers = sum(1 for cell in cells if _NUMBER.fullmatch(cell))
        if numbers < 2 or 2 * numbers <= len(cells):
            return "caption"
    return None  # they are coordinates
