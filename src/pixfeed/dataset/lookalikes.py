"""Finds columns that have no role but look like annotations, before a transform moves pixels.

Such a column gets its role if the data is unambiguous. Otherwise the transform is refused.
"""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.data.roles import Mask, Role, with_roles_call
from pixfeed.data.schema import Schema
from pixfeed.data.spec import Spec
from pixfeed.dataset import access, following
from pixfeed.dataset.annotations import per_object, with_roles
from pixfeed.dataset.nodes import Node, Request
from pixfeed.ops.planner import materialize

Kind = Literal["mask", "image", "geometry", "coordinate", "list"]

_MASK_WORD = re.compile(r"\w*(mask|segmentation|segmap|trimap)s?|segs?")
_GEOMETRY_WORD = re.compile(
    r"(b|bounding)?box(es)?|xyxy|xywh|bbs?|rects?|rois?|kps|heatmaps?"
    r"|(landmark|keypoint|kpt|point|joint|polygon|corner|coord|coordinate|segment|segmentation)s?"
)
_OBJECT_WORD = re.compile(
    r"labels|class(es)?|categor(y|ies)|ids?|names?|areas?|scores?|(is)?crowd|difficult|count"
)
_TARGET_WORD = re.compile(r"(label|annotation|target)s?|gt|y")
# The x of a name such as "xmin", "x1" or "nose_x".
_X = re.compile(r"(?:(?<![a-z])|(?<=\bc)|(?<=_c))x(?=[_ ]?(min|max|center|centre|\d)?$)")
_FEW_IDS = 64  # a column with more distinct values may be an image rather than a mask
_MASKS_SAMPLED, _EMPTY_MASKS_SAMPLED, _LISTS_SAMPLED = 16, 2048, 256
_MIN_MAP_SIDE = 16  # a smaller array is not taken for an image or a dense map

# What each kind looks like, and the roles to offer for it.
_ADVICE: dict[Kind, tuple[str, str]] = {
    "mask": ("a mask", '"mask" for class ids, "instance_masks", or "image" for any other values'),
    "image": ("a second image or a mask", '"image", "mask" for class ids, or "instance_masks"'),
    "geometry": (
        "boxes or points",
        '"boxes" for x1, y1, x2, y2, pf.Boxes("xywh"), pf.Boxes("cxcywh") or "keypoints"',
    ),
    "coordinate": ("coordinates", ""),
    "list": ("a value for each box", '"objects"'),
}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def _has_word(name: str, word: re.Pattern[str]) -> bool:
    return any(map(word.fullmatch, _words(name)))


def _kind_by_name(name: str, spec: Spec | None) -> Kind | None:
    if spec is not None and (not spec.shape or spec.dtype.kind in "SU"):
        return None
    if _has_word(name, _MASK_WORD) and (spec is None or len(spec.shape) > 1):
        return "mask"
    is_attribute = _OBJECT_WORD.fullmatch(_words(name)[-1]) or "label" in _words(name)[1:]
    return "geometry" if _has_word(name, _GEOMETRY_WORD) and not is_attribute else None


def _kind_by_shape(spec: Spec | None, image: Spec | None) -> Kind | None:
    if spec is None or len(spec.shape) not in (2, 3) or spec.dtype.kind in "SU":
        return None
    shape = spec.shape
    sides = image.shape[:2] if image else None
    if sides in (shape[:2], shape[-2:]) or (None, None) in (shape[:2], shape[-2:]):
        return "image"
    if spec.is_list and sides and shape[1] == sides[1]:
        return "image"
    if spec.is_image and shape[2] <= 4 and all(not n or n >= _MIN_MAP_SIDE for n in shape[:2]):
        return "image"
    if shape[-1] in (2, 3, 4) or (spec.is_list and shape[1:] in ((5,), (6,))):
        return "geometry"
    # A map at another resolution is roughly square, as a sequence of embeddings is not.
    is_map = len(shape) == 2 and spec.is_fixed and min(shape) >= max(_MIN_MAP_SIDE, max(shape) / 2)
    return "image" if is_map else None


def _coordinates(scalars: Iterable[str]) -> list[str]:
    """Return the names that form coordinate pairs, such as "xmin" and "ymin"."""
    names = {name.lower(): name for name in scalars}
    pairs = [(x, _X.sub("y", x)) for x in names if _X.search(x)]
    pairs += [(k, k.removesuffix("left") + "top") for k in names if k.endswith("left")]
    return [names[name] for x, y in pairs if y in names for name in (x, y)]


def _without_role(node: Node, schema: Schema) -> dict[str, Spec | None]:
    images = following.by_image(schema.roles, schema.image_key, node.specs)
    settled = {schema.image_key, schema.target, *schema.views, *images, *schema.roles}
    settled |= {*schema.left_alone, *schema.left_behind, "size", "path"}
    return {name: spec for name, spec in node.specs.items() if name not in settled}


def named_as_annotations(node: Node, schema: Schema) -> list[str]:
    """Return the columns with no role whose names suggest masks, boxes or points."""
    return [name for name, spec in _without_role(node, schema).items() if _kind_by_name(name, spec)]


def suspects(node: Node, schema: Schema) -> dict[str, Kind]:
    """Return the columns with no role whose names or shapes suggest annotations, by kind."""
    specs = _without_role(node, schema)
    found: dict[str, Kind] = {}
    has_boxes = following.boxes_among(schema.roles) in node.specs
    for name, spec in specs.items():
        if kind := _kind_by_name(name, spec) or _kind_by_shape(spec, node.specs[schema.image_key]):
            found[name] = kind
        elif has_boxes and spec is not None and spec.shape and not spec.is_image:
            found[name] = "list"
    scalars = (k for k, spec in specs.items() if spec and not spec.shape and spec.dtype.kind != "U")
    return found | dict.fromkeys(_coordinates(scalars), "coordinate")


def _mask_role(node: Node, schema: Schema, name: str) -> Role | None:
    """Return a mask role if a column is named as a mask or target and holds per-pixel class ids."""
    spec = node.specs[name]
    is_named = _has_word(name, _MASK_WORD)
    if spec is None or spec.shape[2:] not in ((), (1,), (3,)) or spec.dtype == np.int8:
        return None
    if not (is_named or name == schema.label_key or _has_word(name, _TARGET_WORD)):
        return None
    ids: set[int] = set()
    try:
        trial, _ = with_roles(node, schema, {name: "mask"})
        # Where objects are rare, the first sample may show only the background.
        samples = (access.sample_rows(node, k) for k in (_MASKS_SAMPLED, _EMPTY_MASKS_SAMPLED))
        for tried, row in enumerate(np.concatenate([*samples])[:, None]):
            if tried >= _MASKS_SAMPLED and any(ids):
                break
            values = trial.fetch(row, [schema.image_key, name], Request(Workspace()))
            ids.update(np.unique(materialize(values[name])[0]).tolist())
    except (ConfigError, SlotError):  # it has another size, or holds colours or floats
        return None
    if len(ids) > _FEW_IDS and (255 in ids or not is_named):  # more like an image, or a matte
        return None
    return Mask(fill=0) if 255 in ids and ids <= {0, 255} else "mask"


def _is_per_box(node: Node, schema: Schema, name: str) -> bool | None:
    """Return whether a column has an entry for each box, or None if a sample is inconclusive."""
    names = [following.boxes_among(schema.roles) or "", name]
    try:
        values = node.fetch(access.sample_rows(node, _LISTS_SAMPLED), names, Request(Workspace()))
    except (ConfigError, SlotError):
        return None
    boxes, entries = (np.array([*map(len, materialize(values[key]))]) for key in names)
    if (boxes != entries).any():
        return None if (boxes == entries)[boxes > 0].sum() > (boxes > 0).sum() / 2 else False
    return True if len(set(boxes)) > 1 or _has_word(name, _OBJECT_WORD) else None


def _refusal(mover: str, image: str, names: list[str], kind: Kind) -> ConfigError:
    looks, roles = _ADVICE[kind]
    advice = f"say what it is with {with_roles_call(names[0], '...')}: {roles}"
    if kind == "coordinate":
        advice = (
            "join them into one column with with_columns(), give that a role, and leave the "
            f"old ones behind with {with_roles_call(names, 'None')}"
        )
    return ConfigError(
        f"{mover} moves the pixels of {image!r}, and would leave behind {names[0]!r}, which looks "
        f"like {looks} but has no role. Before that, {advice}. If it is not aligned with the "
        f"image, say {with_roles_call(names, 'None')}."
    )


def settled(node: Node, schema: Schema, mover: str, strict: bool = True) -> tuple[Node, Schema]:
    """Assign the roles that are certain. If `strict`, refuse any other suspect in the batches.

    A suspect that is in no batch is marked as left behind, so that selecting it is refused.
    """
    roles: dict[str, Role | None] = {}
    ambiguous: dict[str, Kind] = {}
    for name, kind in suspects(node, schema).items():
        if kind in ("mask", "image") and (role := _mask_role(node, schema, name)):
            roles[name] = role
        elif kind == "list" and (is_per_box := _is_per_box(node, schema, name)) is not None:
            roles[name] = "objects" if is_per_box else None
        else:
            ambiguous[name] = kind
    shown = [name for name in ambiguous if name in schema.names]
    if shown and strict:
        raise _refusal(mover, schema.image_key, shown, ambiguous[shown[0]])
    unseen = [name for name in ambiguous if name not in shown]
    return with_roles(node, schema.replace(left_behind=(*schema.left_behind, *unseen)), roles)


def with_object_lists(node: Node, schema: Schema) -> tuple[Node, Schema]:
    """Give the role "objects" to lists with an entry for each box, before objects are dropped."""
    roles: dict[str, Role | None] = {}
    kinds = suspects(node, schema)
    geometry = [name for name in schema.names if kinds.get(name) == "geometry"]
    if geometry and per_object(schema.roles):
        raise ConfigError(
            f"{geometry[0]!r} looks like boxes or points but has no role, so it would keep the "
            "objects that other columns drop. Drop objects before BoxFormat, or give it a role "
            f"with {with_roles_call(geometry[0], '...')}."
        )
    for name, kind in kinds.items():
        if kind != "list":
            continue
        if (is_per_box := _is_per_box(node, schema, name)) is None and name in schema.names:
            if_so, if_not = with_roles_call(name, '"objects"'), with_roles_call(name, "None")
            raise ConfigError(f"does {name!r} have a value for each box? Say {if_so} or {if_not}")
        if is_per_box:
            roles[name] = "objects"
    return with_roles(node, schema, roles)


def refuse_left_behind(schema: Schema, names: Iterable[str]) -> None:
    if stale := [name for name in names if name in schema.left_behind]:
        raise ConfigError(
            f"{stale[0]!r} looks like an annotation, but had no role when a transform moved the "
            f"pixels of {schema.image_key!r}, so the two no longer line up. Give it a role with "
            f"with_roles() before map(), or take it as it is with {with_roles_call(stale, 'None')}."
        )
