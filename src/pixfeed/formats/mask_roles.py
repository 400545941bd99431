"""Detects which extra image columns are masks, and how mask values map to class ids."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.codecs import masks
from pixfeed.codecs.masks import MaskForm, Palette
from pixfeed.data.columns import spaced_rows
from pixfeed.data.image_refs import ImageRefs
from pixfeed.data.roles import MaskFiles, Role
from pixfeed.data.spec import Spec
from pixfeed.dataset.nodes import Node, Request
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.layouts import evidence

_MASKS_SAMPLED, _PAIRS_SAMPLED = 24, 3
_WIDER_SAMPLES = (1, 16, 256)  # tried while all sampled masks are blank, as with rare defects
_TABLE_NAME = re.compile(r"(?i).*(label|class|colou?r|palette).*\.(txt|csv|tsv)")
_RGB = re.compile(r"(?<![\w.])(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?![\w.])(?![\s,;]+\d)")
_HEX = re.compile(r"#([0-9a-fA-F]{6})\b")
_LARGEST_TABLE = 1 << 18


def _table_in(member: Member) -> Palette | None:
    """Parse a CVAT or CamVid colour table, which has a name and a colour on each line."""
    lines = [line for _, line in text_files.lines(member) if line[0] != "#" or _HEX.match(line)]
    colours = []
    names: list[str] = []
    ids = []
    for number, line in enumerate(lines):
        if (found := _RGB.search(line) or _HEX.search(line)) is None:
            if number:  # only the first line may be a header
                return None
            continue
        levels = [*map(int, found.groups())] if found.re is _RGB else bytes.fromhex(found[1])
        if max(levels) > 255:
            return None
        cells = re.split(r"\s*[,;:\t]\s*", f"{line[: found.start()]},{line[found.end() :]}")
        cells = [cell for cell in (cell.strip(" \"'()[]") for cell in cells) if cell]
        colours.append(int.from_bytes(bytes(levels)))
        names.append(next((cell for cell in cells if not cell.isdigit()), str(len(names))))
        if cells and cells[0].isdigit():
            ids.append(int(cells[0]))
    if len(set(ids)) < len(colours):
        ids = list(range(len(colours)))
    by_id = dict(zip(ids, names, strict=True))
    named = tuple(by_id.get(k, str(k)) for k in range(min(max(ids, default=0) + 1, 1 << 16)))
    return Palette(tuple(colours), tuple(ids), named) if len(colours) > 1 else None


def palette_in(tree: Tree, folders: Sequence[str]) -> Palette | None:
    """Return the first colour table found in these folders, or None."""
    for folder in folders:
        for name in filter(_TABLE_NAME.fullmatch, tree.entries(folder).files):
            member = tree.member(posixpath.join(folder, name))
            if member.length < _LARGEST_TABLE and (found := _table_in(member)):
                return found
    return None


def _colour(given: Any) -> int:
    from PIL import ImageColor

    levels: Any
    try:
        levels = ImageColor.getrgb(given)[:3] if isinstance(given, str) else np.resize(given, 3)
    except ValueError:
        levels = ()
    if len(levels) != 3 or np.size(given) not in (1, 3):
        raise ConfigError(f"palette has {given!r}, which is not a colour such as (128, 0, 0)")
    return int.from_bytes(bytes(checks.integer("a level in palette", k, 0, 255) for k in levels))


def checked_palette(palette: Any, encoding: str | None) -> MaskForm | None:
    """Validate the `palette` argument of `load`, and return how masks are to be read."""
    if palette is None:
        return None
    if palette is False:
        return MaskForm("ids", "uint16")
    if isinstance(palette, str | os.PathLike):
        if (found := _table_in(Member.of(os.path.expanduser(palette), encoding))) is None:
            raise DataError(f"{palette} does not have a name and a colour on each line")
        return masks.by_colour(found)
    if (not isinstance(palette, Mapping) and not checks.is_sequence(palette)) or not len(palette):
        raise ConfigError(f"palette must be a list or a dict of colours, not {palette!r:.80}")
    pairs = list(palette.items() if isinstance(palette, Mapping) else enumerate(palette))
    if isinstance(pairs[0][0], tuple) or str(pairs[0][0]).startswith("#"):
        pairs = [(name, colour) for colour, name in pairs]
    names = tuple(dict.fromkeys(name for name, _ in pairs if isinstance(name, str)))
    ids = [
        names.index(k) if k in names else checks.integer("an id in palette", k, 0, 65_535)
        for k, _ in pairs
    ]
    colours = tuple(_colour(colour) for _, colour in pairs)
    if len(set(colours)) < len(colours):
        raise ConfigError("palette has one colour twice")
    return masks.by_colour(Palette(colours, tuple(ids), names))


def _sample(node: Node | list[bytes], name: str, count: int) -> list[bytes]:
    """Sample the files of a column. A stream gives its first rows, to fetch only one shard."""
    if isinstance(node, list):
        return node[:: len(node) // count + 1]
    last = min(node.length, count) if node.is_streamed else node.length
    files = []
    for row in spaced_rows(last, count)[:, None]:
        try:
            refs = node.fetch(row, [name], Request(Workspace()))[name]
            files.append((refs.file(0) if isinstance(refs, ImageRefs) else None) or b"")
        except SlotError:  # reported when the row is read
            files.append(b"")
    return files


def _is_named_as_mask(name: str) -> bool:
    return evidence.names_masks(name) or name == "y"


def _role_of_files(node: Node, image: str, name: str) -> Role | None:
    samples = (map(evidence.look_at, _sample(node, key, _PAIRS_SAMPLED)) for key in (image, name))
    pairs = [(first, second) for first, second in zip(*samples, strict=True) if first and second]
    if len(pairs) < min(node.length, _PAIRS_SAMPLED):
        return None
    if (scale := evidence.scale_between(pairs)) is None:
        return None
    is_grey_on_colour = all(own.has_one_band and not other.has_one_band for other, own in pairs)
    if _is_named_as_mask(name) and is_grey_on_colour and scale == 1:
        return "mask"
    verdict = evidence.verdict(["image"], evidence.words_of(name), pairs)
    if verdict is None or verdict.kind == "unclear":
        return None
    return "mask" if verdict.kind == "mask" and scale == 1 else "image"


def _role_of_arrays(name: str, spec: Spec, image: Spec) -> Role | None:
    has_its_size = image.is_fixed and spec.shape[:2] == image.shape[:2]
    if not has_its_size or spec.is_list or len(spec.shape) > 3:
        return None
    if _is_named_as_mask(name) and spec.dtype.kind in "iub" and spec.shape[2:] in ((), (1,)):
        return "mask" if spec.dtype != np.int8 else None  # int8 cannot hold the padding, 255
    if spec.is_image and spec.dtype == image.dtype and not _is_named_as_mask(name):
        return "image"
    return None


def found_roles(node: Node, image: str, settled: Sequence[str]) -> dict[str, Role]:
    """Detect masks and second images among the other columns, from their names or content."""
    roles = {}
    image_spec = node.specs.get(image)
    for name, spec in node.specs.items():
        if image_spec is None or spec is None or name in (image, *settled) or len(spec.shape) < 2:
            continue
        if spec.is_image and not spec.is_fixed:
            role = _role_of_files(node, image, name)
        else:
            role = _role_of_arrays(name, spec, image_spec)
        if role:
            roles[name] = role
    return roles


def mask_role(
    nodes: Sequence[Node | list[bytes]],
    name: str,
    given: MaskForm | None,
    beside: Palette | None = None,
    keeps_values: bool = False,
) -> MaskFiles:
    """Decide how to read mask files: as `given`, or else from a sample of these splits."""
    if given is not None:
        return MaskFiles(given)
    count = max(_MASKS_SAMPLED // len(nodes), 2)
    is_streamed = isinstance(nodes[0], Node) and nodes[0].is_streamed
    for wider in _WIDER_SAMPLES:
        sampled = (_sample(node, name, count * wider) for node in nodes[:_MASKS_SAMPLED])
        files = list(dict.fromkeys(file for some in sampled for file in some if file))
        if is_streamed or not all(map(masks.is_blank, files)):
            break
    return MaskFiles(masks.form_of(files, beside, keeps_values))


def class_names(roles: Mapping[str, Role]) -> dict[str, Sequence[str]]:
    """Return the class names of each mask column whose palette has names."""
    palettes = {
        name: role.form.palette for name, role in roles.items() if isinstance(role, MaskFiles)
    }
    return {name: palette.names for name, palette in palettes.items() if palette and palette.names}
