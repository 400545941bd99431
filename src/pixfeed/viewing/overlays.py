"""Draws masks, boxes and keypoints on a picture, in a colour for each class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pixfeed.data.roles import Role, fill_of, name_of
from pixfeed.viewing.sheets import channels_last, colour_of, drawable, fitted

_NAMED_WIDTH = 24  # pixels; a narrower box has no room for its class


class Painter:
    """Remembers in `legend` the classes that it has drawn."""

    def __init__(self, size: int, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has the class names of some columns, and under "" those of all the others."""
        self.size, self.names, self.legend = size, names, dict[int, str]()
        self.has_annotations = False

    def _class(self, column: str, number: int) -> tuple[tuple[int, ...], str]:
        names = self.names.get(column) or self.names.get("") or ()
        self.legend[number] = names[number] if 0 <= number < len(names) else str(number)
        return colour_of(number), self.legend[number]

    def _tint(self, picture: Image.Image, where: np.ndarray, colour: tuple[int, ...]) -> None:
        cover = Image.fromarray(where.astype(np.uint8) * 128)
        picture.paste(colour, mask=cover.resize(picture.size, Image.Resampling.NEAREST))

    def _box(
        self, picture: Image.Image, box: np.ndarray, colour: tuple[int, ...], text: str
    ) -> None:
        draw, corners = ImageDraw.Draw(picture), np.sort(box.reshape(2, 2), axis=0)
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
        """`view` starts the names of this image's own columns, if it is one of several views."""
        picture = fitted(image, self.size)
        scale = self.size / max(channels_last(image).shape[:2])
        labels, scores = columns.get(f"{view}box_labels"), columns.get(f"{view}scores")
        for name, role in roles.items():
            values, kind = np.asarray(columns[name]), name_of(role)
            self.has_annotations |= kind != "image"
            if kind == "mask" and values.ndim == 2:
                for number in np.setdiff1d(values, (0, fill_of(role))).tolist():
                    self._tint(picture, values == number, self._class(name, int(number))[0])
            elif kind in ("boxes", "keypoints", "instance_masks") and values.ndim > 1:
                for number, entry in enumerate(values[: columns.get(f"{name}_length")]):
                    colour, text = colour_of(number), ""
                    if labels is not None and number < len(labels):
                        if isinstance(label := labels[number], str):
                            known = {it: k for k, it in self.legend.items()}
                            self.legend[code := known.get(label, len(known))] = label
                            colour, text = colour_of(code), label
                        else:
                            colour, text = self._class(f"{view}box_labels", int(label))
                    if kind == "instance_masks":  # neighbours of one class must be told apart
                        self._tint(picture, entry > 0.5, colour_of(number))
                    elif kind == "boxes" and entry.shape == (4,) and np.isfinite(entry).all():
                        text += "" if scores is None else f" {scores[number]:.2f}"
                        self._box(picture, entry * scale, colour, text.strip())
                    elif kind == "keypoints" and entry.shape[1:] == (3,):
                        for x, y in entry[entry[:, 2] > 0, :2] * scale:
                            ImageDraw.Draw(picture).ellipse((x - 2, y - 2, x + 2, y + 2), colour)
        return np.asarray(picture)
