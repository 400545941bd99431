"""What a column is to the image, which decides how transforms treat it."""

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
    """The role "mask", with options.

    Args:
        fill: The id that padding takes.

    >>> ds.with_columns(seg=np.zeros((8, 32, 32), "u1")).with_roles(seg=pf.Mask(fill=0)).roles
    {'seg': Mask(fill=0)}
    """

    name: ClassVar[RoleName] = "mask"
    fill: int = 255

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", checks.integer("fill", self.fill))


@dataclass(frozen=True)
class Boxes:
    """The role "boxes", for a column stored in another form. Batches hold x1, y1, x2, y2.

    Args:
        format: "xyxy", "xywh" (a corner and the size) or "cxcywh" (the centre and the size).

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
    """The role "keypoints", with options.

    Args:
        flip: The pairs of keypoints that change places in a mirror, such as the two eyes. Pass
            `[]` if none do. While they are not given, flips are refused.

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
    """The role "instance_masks", for a column that is stored as `ops.outlines` says."""

    name: ClassVar[RoleName] = "instance_masks"
    format: Literal["outlines"] = "outlines"


@dataclass(frozen=True)
class MaskFiles:
    """The role "mask", for files whose values become class ids as `form` says."""

    name: ClassVar[RoleName] = "mask"
    form: MaskForm


Role = RoleName | Mask | Boxes | Keypoints | Outlines | MaskFiles
_WITH_OPTIONS = {kind.name: kind for kind in (Mask, Boxes, Keypoints, Outlines)}


def as_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    """Convert (n, 4) boxes in a BoxFormat to x1, y1, x2, y2."""
    if format == "xyxy":
        return boxes
    place, size = boxes[:, :2], boxes[:, 2:]
    first = place - size / 2 if format == "cxcywh" else place
    return np.hstack([first, first + size])


def from_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    """The inverse of `as_corners`."""
    if format == "xyxy":
        return boxes
    first, last = boxes[:, :2], boxes[:, 2:]
    return np.hstack([(first + last) / 2 if format == "cxcywh" else first, last - first])


def name_of(role: Role) -> RoleName:
    return role if isinstance(role, str) else role.name


def as_served(role: Role) -> Role:
    """The role that a column has once it has been converted from the form that it is stored in."""
    if isinstance(role, MaskFiles) and role.form.dtype != "uint8":
        return Mask(fill=0)  # among so many ids, 255 is an object's
    return role.name if isinstance(role, Boxes | Outlines | MaskFiles) else role


def checked(column: str, role: Any) -> Role:
    """The role, as its bare name if it has no option but the default."""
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
    """The value that pads a column with this role."""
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
