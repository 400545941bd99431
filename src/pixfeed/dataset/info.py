"""What a dataset says about itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Info:
    """A dataset's description.

    `supervised_keys` names its image and label (None if it has none). `category_ids` has the
    source's own id for each class of box, or the classes that a natural shift is scored on.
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
