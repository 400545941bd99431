"""Column roles, such as "mask" and "boxes", which decide how transforms treat a column."""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.codecs.masks import MaskForm

RoleName = Literal["image", "mask", "boxes", "keypoints", "instance_masks", "objects"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
# The roles that have an entry for each object in the image.
PER_OBJECT = ("boxes", "keypoints", "instance_masks", "objects")


@dataclass(frozen=True)
class Mask:
    """The "mask" role with options, for `Dataset.with_roles`.

    Args:
        fill: The class id for pixels that a transform adds, such as padding. It is usually the
            loss's ignore index.

    >>> ds.with_columns(seg=np.zeros((8, 32, 32), "u1")).with_roles(seg=pf.Mask(fill=0)).roles
    {'seg': Mask(fill=0)}
    """

    name: ClassVar[RoleName] = "mask"
    fill: int = 255

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", checks.integer("fill", self.fill))


@dataclass(frozen=True)
class Boxes:
    """The "boxes" role for a column in another box format. Batches always hold x1, y1, x2, y2.

    Args:
        format: How the column stores boxes, in pixels: "xyxy" (two corners), "xywh" (the top-left
            corner and the size) or "cxcywh" (the centre and the size).

    >>> found = ds[:1].with_columns(boxes=[[[1, 2, 10, 20]]]).with_roles(boxes=pf.Boxes("xywh"))
    >>> found[0]["boxes"].tolist()
    [[1.0, 2.0, 11.0, 22.0]]
    """

    name: ClassVar[RoleName] = "boxes"
    format: BoxFormat = "xyxy"

    def __post_init__(self) -> None:
        checks.choice("format", self.format, get_args(BoxFormat))


@dataclass(frozen=True)
class Keypoints:
    """The "keypoints" role with options, for `Dataset.with_roles`.

    Args:
        flip: The pairs of keypoint indices that swap when the image is mirrored, such as the left
            and right eye. Pass `[]` if none do. With the default, None, flips raise an error.

    >>> pf.Keypoints(flip=[(1, 2)])
    Keypoints(flip=((1, 2),))
    """

    name: ClassVar[RoleName] = "keypoints"
    flip: Sequence[tuple[int, int]] | None = None

    def __post_init__(self) -> None:
        if self.flip is None:
            return
        if not all(checks.is_sequence(pair) and len(pair) == 2 for pair in self.flip):
            raise ConfigError(f"flip must be pairs such as [(1, 2)], not {self.flip!r}")
        pairs = tuple(tuple(checks.integer("flip", k, 0) for k in pair) for pair in self.flip)
        object.__setattr__(self, "flip", pairs)


@dataclass(frozen=True)
class Outlines:
    """The "instance_masks" role, for a column in the compact encoding of `data.outlines`."""

    name: ClassVar[RoleName] = "instance_masks"
    format: Literal["outlines"] = "outlines"


@dataclass(frozen=True)
class MaskFiles:
    """The "mask" role, for files whose values `form` converts to class ids."""

    name: ClassVar[RoleName] = "mask"
    form: MaskForm


Role = RoleName | Mask | Boxes | Keypoints | Outlines | MaskFiles
_WITH_OPTIONS = {kind.name: kind for kind in (Mask, Boxes, Keypoints, Outlines)}


def as_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    """Convert (n, 4) boxes in a BoxFormat to x1, y1, x2, y2."""
    if format == "xyxy":
        return boxes
    point, size = boxes[:, :2], boxes[:, 2:]
    first = point - size / 2 if format == "cxcywh" else point
    return np.hstack([first, first + size])


def from_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    """Convert (n, 4) boxes from x1, y1, x2, y2 to a BoxFormat."""
    if format == "xyxy":
        return boxes
    first, last = boxes[:, :2], boxes[:, 2:]
    return np.hstack([(first + last) / 2 if format == "cxcywh" else first, last - first])


def name_of(role: Role) -> RoleName:
    return role if isinstance(role, str) else role.name


def as_served(role: Role) -> Role:
    """Return the role that a column has once it is converted from its stored form."""
    if isinstance(role, MaskFiles) and role.form.dtype != "uint8":
        return Mask(fill=0)  # with more than 8 bits, 255 is a real id
    return role.name if isinstance(role, Boxes | Outlines | MaskFiles) else role


def checked(column: str, role: Any) -> Role:
    """Validate a role, and reduce it to its name if all its options are the defaults."""
    if isinstance(role, Outlines | MaskFiles):
        return role
    if isinstance(role, Mask | Boxes | Keypoints):
        return role.name if role == type(role)() else role
    checks.choice(f"the role of {column!r}", role, get_args(RoleName))
    return role  # type: ignore[no-any-return]


def with_roles_call(columns: str | Sequence[str], role: str) -> str:
    """Spell out the call that gives these columns a role, for an error's advice."""
    names = [columns] if isinstance(columns, str) else columns
    if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        return f"with_roles({', '.join(f'{name}={role}' for name in names)})"
    return f"with_roles(**{{{', '.join(f'{name!r}: {role}' for name in names)}}})"


def fill_of(role: Role) -> int:
    """Return the value that pads a column with this role."""
    mask = Mask() if role == "mask" else role
    return mask.fill if isinstance(mask, Mask) else 0


def to_json(role: Role | None) -> dict[str, Any]:
    if role is None:
        return {"role": None}
    return {"role": name_of(role)} | ({} if isinstance(role, str) else vars(role))


def from_json(column: str, about: dict[str, Any]) -> Role | None:
    if about["role"] is None:
        return None
    options = {key: value for key, value in about.items() if key != "role"}
    return checked(column, _WITH_OPTIONS[about["role"]](**options) if options else about["role"])
