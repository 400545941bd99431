"""What a dataset says about itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Info:
    """A dataset's description.

    `supervised_keys` names its image and label (None if it has none).
    """

    name: str = ""
    description: str = ""
    version: str = ""
    homepage: str = ""
    license: str = ""
    citation: str = ""
    supervised_keys: tuple[str, str | None] = ("image", "label")

    @property
    def licence(self) -> str:
        """The same as `license`."""
        return self.license
