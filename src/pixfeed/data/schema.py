"""A dataset's schema (column names, roles and classes), its info, and its loader hints."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pixfeed.data.roles import Role, name_of

# The names of the image and of the label.
Keys = tuple[str, str | None]

_WHOLE_NUMBER = re.compile(r"[-+]?\d+")


class Assumption(NamedTuple):
    """An assumption that a reader made about the data, or a note of something it left out.

    `what` describes it, and `remedy` says how to override it.
    """

    what: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.what}. {self.remedy}." if self.remedy else f"{self.what}."


@dataclass(frozen=True)
class Schema:
    """The names, roles and classes of a dataset's columns.

    A node may hold more columns than are named here, such as "path", for `ds.column`.
    """

    names: tuple[str, ...]  # the columns of a batch
    image_key: str = "image"
    label_key: str | None = None
    spare: tuple[str, ...] = ()  # columns of the source that are in no batch until selected
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    left_alone: tuple[str, ...] = ()  # the columns whose role is None
    left_behind: tuple[str, ...] = ()  # likely annotations, in no batch, whose image has moved
    views: tuple[str, ...] = ()  # the columns that `Views` has made from the image
    target: str | None = None  # the column of class weights that mixing has made from the label
    assumptions: tuple[Assumption, ...] = ()
    layout: Mapping[str, Any] | None = None  # the patterns by which its files were found
    # Whether a reader numbered the classes by their names' values, and no user or store gave them.
    numbered_by_value: bool = False
    is_from_tfds: bool = False  # then a split string must give exactly the rows that TFDS gives

    @property
    def keys(self) -> Keys:
        return self.image_key, self.label_key

    @property
    def training_keys(self) -> Keys:
        """The names of the image and of the column that a model should predict."""
        if self.target in self.names:
            return self.image_key, self.target
        masks = [name for name, role in self.shown_roles.items() if name_of(role) == "mask"]
        return (self.image_key, masks[0]) if len(masks) == 1 and not self.label_key else self.keys

    @property
    def shown_roles(self) -> dict[str, Role]:
        return {name: self.roles[name] for name in self.names if name in self.roles}

    def renumbering_advice(self) -> str:
        """Say how to get the class numbers that version 0.2 gave, or "" if they are the same."""
        if not self.numbered_by_value:
            return ""
        for names in self.classes.values():
            if all(map(_WHOLE_NUMBER.fullmatch, names)) and list(names) != sorted(names):
                return (
                    "Version 0.2 numbered these classes in text order, and they are now numbered "
                    f"by value. For the old numbers, load the data with classes={sorted(names)}"
                )
        return ""

    def replace(self, **changes: Any) -> "Schema":
        return dataclasses.replace(self, **changes)

    def showing(self, names: Sequence[str]) -> "Schema":
        """Return the schema with these columns in the batches too."""
        spare = tuple(name for name in self.spare if name not in names)
        return self.replace(names=tuple(dict.fromkeys([*self.names, *names])), spare=spare)

    def renamed(self, old_to_new: Mapping[str, str], kept: Sequence[str]) -> "Schema":
        """Rename columns. `kept` lists the old names that a renamed column does not overwrite."""

        def new(name: Any) -> Any:
            return old_to_new.get(name, name)

        return self.replace(
            names=tuple(map(new, self.names)),
            image_key=new(self.image_key),
            label_key=new(self.label_key),
            spare=tuple(new(name) for name in self.spare if name in kept),
            classes={new(name): names for name, names in self.classes.items() if name in kept},
            roles={new(name): role for name, role in self.roles.items() if name in kept},
            left_alone=tuple(new(name) for name in self.left_alone if name in kept),
            left_behind=tuple(new(name) for name in self.left_behind if name in kept),
            views=tuple(map(new, self.views)),
            target=new(self.target),
        )


class LoaderHints(NamedTuple):
    """A dataset's hints to any loader. Views of the dataset keep them."""

    scope: str = ""  # mixed into the seed, so that sibling datasets get different random numbers
    inline: bool = False  # whether it is too small to be worth starting threads


@dataclass(frozen=True)
class Info:
    """A dataset's metadata.

    `supervised_keys` names the image column and the label column, which is None if there is none.
    `category_ids` holds the source's own id for each box class or, for a natural distribution
    shift, the classes to score on.
    """

    name: str = ""
    description: str = ""
    version: str = ""
    homepage: str = ""
    license: str = ""
    citation: str = ""
    supervised_keys: tuple[str, str | None] = ("image", "label")
    category_ids: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "category_ids", tuple(self.category_ids))  # JSON gives a list
