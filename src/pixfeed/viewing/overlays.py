"""Overlays of masks, boxes and keypoints on an image, in a colour for each class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pixfeed.data.roles import Role, fill_of, name_of
from pixfeed.viewing.sheets import channels_last, colour_of, drawable, fitted

_NAMED_WIDTH = 24  # pixels; a narrower box has no room for its class


class Painter:
    """A painter of annotated tiles, which collects the classes that it draws for a legend.

    `names` maps columns to their class names. The key "" serves all other columns.
    """

    def __init__(self, size: int, names: Mapping[str, Sequence[str]]) -> None:
        self.size, self.names = size, names
        self._drawn_classes: dict[int, list[str]] = {}
        self.has_annotations = False

    def legend(self) -> dict[int, str]:
        """Return the text for each colour. Columns with different class lists can share one."""
        return {number: " / ".join(names) for number, names in self._drawn_classes.items()}

    def _class(self, column: str, label: Any) -> tuple[tuple[int, ...], str]:
        """Add a class, given by name or number, to the legend. Return its colour and name."""
        names = list(self.names.get(column) or self.names.get("") or ())
        if not isinstance(label, str):
            number = int(label)
            name = names[number] if 0 <= number < len(names) else str(number)
        elif label in names:
            number, name = names.index(label), label
        else:
            known = {it: k for k, some in self._drawn_classes.items() for it in some}
            unused = max(len(names), max(self._drawn_classes, default=-1) + 1)
            number, name = known.get(label, unused), label
        if name not in self._drawn_classes.setdefault(number, []):
            self._drawn_classes[number].append(name)
        return colour_of(number), name

    def _tint(self, tile: Image.Image, where: np.ndarray, colour: tuple[int, ...]) -> None:
        cover = Image.fromarray(where.astype(np.uint8) * 128)
        tile.paste(colour, mask=cover.resize(tile.size, Image.Resampling.NEAREST))

    def _box(self, tile: Image.Image, box: np.ndarray, colour: tuple[int, ...], text: str) -> None:
        draw = ImageDraw.Draw(tile)
        corners = np.sort(box.reshape(2, 2), axis=0)
        draw.rectangle(corners.ravel().tolist(), outline=colour, width=2)
        if np.ptp(corners[:, 0]) > _NAMED_WIDTH:
            draw.text(corners[0] + (3, 1), drawable(text), "white", stroke_width=1, stroke_fill=0)

    def drawn(
        self,
        image: np.ndarray,
        columns: Mapping[str, Any],
        roles: Mapping[str, Role],
        view: str = "",
    ) -> np.ndarray:
        """Return the image as a tile with its annotations drawn on it.

        `view` is the prefix of this image's own columns, if it is one of several views.
        """
        tile = fitted(image, self.size)
        scale = self.size / max(channels_last(image).shape[:2])
        labels, scores = columns.get(f"{view}box_labels"), columns.get(f"{view}scores")
        for name, role in roles.items():
            values = np.asarray(columns[name])
            kind = name_of(role)
            self.has_annotations |= kind != "image"
            if kind == "mask" and values.ndim == 2:
                for number in np.setdiff1d(values, (0, fill_of(role))).tolist():
                    self._tint(tile, values == number, self._class(name, int(number))[0])
            elif kind in ("boxes", "keypoints", "instance_masks") and values.ndim > 1:
                for number, entry in enumerate(values[: columns.get(f"{name}_length")]):
                    colour, text = colour_of(number), ""
                    if labels is not None and number < len(labels):
                        colour, text = self._class(f"{view}box_labels", labels[number])
                    if kind == "instance_masks":  # neighbours of one class must be told apart
                        self._tint(tile, entry > 0.5, colour_of(number))
                    elif kind == "boxes" and entry.shape == (4,) and np.isfinite(entry).all():
                        if scores is not None:
                            text += f" {scores[number]:.2f}"
                        self._box(tile, entry * scale, colour, text.strip())
                    elif kind == "keypoints" and entry.shape[1:] == (3,):
                        for x, y in entry[entry[:, 2] > 0, :2] * scale:
                            ImageDraw.Draw(tile).ellipse((x - 2, y - 2, x + 2, y + 2), colour)
        return np.asarray(tile)
