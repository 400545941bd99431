"""Matplotlib figures that need no display and touch no global state."""

from typing import Any

from pixfeed.base.errors import ConfigError, require
from pixfeed.base.files import PathLike, atomic_write


def new_figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "Plotting").Figure((width, height), layout="constrained")


def literal(text: str) -> str:
    """A user's text, which Matplotlib would take for mathematics between dollar signs."""
    return text.replace("$", r"\$")


def saved(figure: Any, path: PathLike | None) -> Any:
    """The figure, also written to `path` in the format that its suffix names."""
    if path is not None:
        kind = str(path).rpartition(".")[2].lower()
        if kind not in figure.canvas.get_supported_filetypes():
            raise ConfigError(f"path must end in .png, .pdf or .svg, not be {path}")
        with atomic_write(path) as file:
            figure.savefig(file, format=kind, dpi=110)
    return figure
