"""Layouts, which map columns to path patterns: their validation, and joining files into rows."""

import collections
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.formats.layouts import naming

# For each column, the patterns of its files. The first that matches a file decides its fields.
Layout = dict[str, list[str]]

TEXT_COLUMNS = ("caption", "boxes")  # the files of any other column are images
RESERVED = ("label", "split", "path", "size", "box_labels")

_TOKEN = re.compile(
    r"(?P<brace>\{\{|\}\})|\{split=(?P<split>[^{}]+)\}"
    r"|\{(?P<field>[^\W\d]\w*)(?::(?P<depth>[1-9]|\*))?\}"
    r"|(?P<any>(?<![^/])\*\*(?:/|$))|(?P<star>\*+)|(?P<plain>[^{}*]+)|(?P<stray>.)"
)
# Paths are matched all at once, each behind a NUL, which no path contains.
_NAME = r"[^/\0]+"


def escaped(text: str) -> str:
    """Escape the braces in text, so that a pattern matches them literally."""
    return text.replace("{", "{{").replace("}", "}}")


class Matches(NamedTuple):
    """The indices of the matching paths in a list, and each field's value for each of them."""

    indices: np.ndarray
    fields: dict[str, np.ndarray]

    def keys(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        return list(zip(*(self.fields[name].tolist() for name in names), strict=True))


class Pattern:
    """One path pattern, such as "{split}/{label}/*.jpg"."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: list[str] = []
        self.split: str | None = None  # the split of all its files, if it has no field for that
        regex = "".join(map(self._translated, _TOKEN.finditer(text.removeprefix("./"))))
        # Every path gives one match, whose last group says whether the pattern fitted.
        self.regex = re.compile(rf"\0(?:{regex}(?=(\0))|)")
        self.strict = rf"\0{regex}\0"
        if self.split is None and "split" not in self.fields:
            # A literal folder such as "train" or "val_images" may name the split.
            splits = [k for k in text.split("/")[:-1] if "{" not in k and naming.is_split(k)]
            self.split = naming.split_names(splits[-1:])[splits[-1]] if splits else None

    def _translated(self, token: re.Match[str]) -> str:
        if token["stray"]:
            raise ConfigError(
                f"layout has {self.text!r}, in which {token[0]!r} is not part of a field such as "
                "{label}. Write a brace that is part of a name twice."
            )
        if token["split"]:
            self.split = token["split"]
            return ""
        if name := token["field"]:
            if name in self.fields:
                return f"(?P={name})"
            self.fields.append(name)
            if not token["depth"]:
                return f"(?P<{name}>{_NAME})"
            more = "*" if token["depth"] == "*" else f"{{{int(token['depth']) - 1}}}"
            return f"(?P<{name}>{_NAME}(?:/{_NAME}){more})"
        if token["any"]:
            return f"(?:{_NAME}/)*" if token[0].endswith("/") else r"[^\0]+"
        if token["star"]:
            return r"[^/\0]*"
        return re.escape(token[0][0] if token["brace"] else token[0])

    @property
    def has_class_folders(self) -> bool:
        return re.search(r"(^|/|\})\{label(:.)?\}/", self.text) is not None

    def is_among(self, listed: str) -> bool:
        """Return whether the pattern matches any path in `listed`, where NULs enclose each."""
        return re.search(self.strict, listed) is not None

    def matches(self, paths: Sequence[str], is_free: np.ndarray | None = None) -> Matches:
        """Match the paths, or only those for which the mask `is_free` is true."""
        found = self.regex.findall("\0" + "\0".join(paths) + "\0")[: len(paths)]
        cells = np.array(found, object).reshape(len(paths), len(self.fields) + 1)
        is_match = cells[:, -1] == np.array("\0", object)
        indices = np.flatnonzero(is_match if is_free is None else is_match & is_free)
        fields = {name: cells[indices, k] for k, name in enumerate(self.fields)}
        if self.split is not None:
            fields["split"] = np.full(len(indices), self.split, object)
        return Matches(indices, fields)


def checked(layout: Any) -> Layout:
    """Validate the `layout` argument of `load`, and give each column a list of patterns."""
    given = layout if isinstance(layout, Mapping) else {"image": layout}
    if "image" not in given:
        raise ConfigError(f"layout needs a pattern for 'image', but has only {list(given)}")
    made: Layout = {}
    for column, texts in given.items():
        texts = [texts] if isinstance(texts, str) else texts
        if not isinstance(texts, list | tuple) or not all(isinstance(t, str) for t in texts):
            raise ConfigError(f"layout needs a pattern or a list of them, not {texts!r:.80}")
        if not isinstance(column, str) or column in RESERVED:
            raise ConfigError(
                f"layout cannot have a column {column!r}. A class is the field {{label}} of the "
                "image's pattern, and a mask is the column 'segmentation'."
            )
        if not texts:
            raise ConfigError(f"layout has no pattern for {column!r}")
        for text in texts:
            if not text or text.startswith("/") or "\\" in text or ".." in text.split("/"):
                raise ConfigError(
                    f"layout has {text!r}, but a pattern is a path below the source, with '/'"
                )
            if clash := set(Pattern(text).fields) & {*given, "path", "size"}:
                raise ConfigError(f"layout has the field {{{min(clash)}}}, which names a column")
        made[column] = list(texts)
    return made


def shown(layout: Layout) -> dict[str, str | list[str]]:
    """Return a layout as a user would write it, with single patterns not in lists."""
    return {column: texts[0] if len(texts) == 1 else texts for column, texts in layout.items()}


def argument(layout: Layout) -> str:
    """Format a layout as a `layout=` argument that a user can paste."""
    return f"layout={shown(layout)['image'] if len(layout) == 1 else shown(layout)!r}"


class Pairing(NamedTuple):
    """The rows that a layout makes of some files, in order."""

    images: np.ndarray  # each row's path
    fields: dict[str, np.ndarray]  # with "" where a row's pattern lacks the field
    partners: dict[str, list[list[str]]]  # for each other column, each row's files
    unused: list[str]  # the files that are in no row


def _first_matches(
    patterns: Sequence[Pattern], paths: Sequence[str], is_free: np.ndarray
) -> list[Matches]:
    """Give each free path to the first pattern that matches it, and clear it in `is_free`."""
    found = []
    for pattern in patterns:
        found.append(pattern.matches(paths, is_free))
        is_free[found[-1].indices] = False
    return found


def _name_splits(images: Sequence[Matches], others: Sequence[Matches]) -> None:
    """Turn what `{split}` matched into the split's name, which is "train" for "seg_train"."""
    for some in (images, others):
        matched = [matches for matches in some if "split" in matches.fields]
        values = {value for matches in matched for value in matches.fields["split"].tolist()}
        names = {k: v.replace("/", "_") for k, v in naming.split_names(values).items()}
        if some is images:
            known = list(names.values())
        else:  # masks may say "val" where their images say "validation"
            names = {
                k: k if k in known else naming.find_split(v, known) or v for k, v in names.items()
            }
        if any(k != v for k, v in names.items()):
            for it in matched:
                it.fields["split"] = np.array([*map(names.get, it.fields["split"])], object)


def _joined(rows: Matches, candidates: Sequence[Matches], paths: Sequence[str]) -> list[list[str]]:
    """Return, for each row, the files of a column that match it on the shared fields."""
    found: list[list[str]] = [[] for _ in rows.indices]
    for matches in candidates:
        shared = [name for name in rows.fields if name in matches.fields]
        if not set(shared) - {"split"}:
            continue
        by_key = collections.defaultdict(list)
        for key, index in zip(matches.keys(shared), matches.indices.tolist(), strict=True):
            by_key[key].append(paths[index])
        for files, key in zip(found, rows.keys(shared), strict=True):
            files += by_key.get(key, ())
    return found


def _check_shared_fields(patterns: Mapping[str, Sequence[Pattern]]) -> None:
    own = {name for pattern in patterns["image"] for name in pattern.fields} - {"split"}
    for column in patterns.keys() - {"image"}:
        for pattern in patterns[column]:
            if own.isdisjoint(pattern.fields):
                raise ConfigError(
                    f"layout has {pattern.text!r} for {column!r}, which shares no field with the "
                    "pattern of 'image'. Write {id} in both, where the files' names agree."
                )


def paired(
    layout: Layout, images: Sequence[str], others: Sequence[str], keeps_order: bool = False
) -> Pairing:
    """Join files into rows. Without `keeps_order`, `images` must be sorted by folder and name."""
    patterns = {column: [*map(Pattern, texts)] for column, texts in layout.items()}
    _check_shared_fields(patterns)
    files = {column: others if column in TEXT_COLUMNS else images for column in layout}
    is_free = np.ones(len(images), bool)
    candidates = {}
    for column in layout:
        if column == "image":
            continue
        is_left = np.ones(len(files[column]), bool)
        candidates[column] = _first_matches(patterns[column], files[column], is_left)
        if files[column] is images:
            is_free &= is_left
    own = _first_matches(patterns["image"], images, is_free)
    _name_splits(own, [matches for some in candidates.values() for matches in some])

    indices = np.concatenate([matches.indices for matches in own])
    paths = np.array(images, object)[indices]
    fields = {
        name: np.concatenate(
            [it.fields.get(name, np.full(len(it.indices), "", object)) for it in own]
        )
        for name in dict.fromkeys(name for matches in own for name in matches.fields)
    }
    # Rows go by class folder, then by stem if they are annotated, and then as they were listed.
    order = np.argsort(indices, kind="stable").tolist()
    if not keeps_order and layout.keys() & {"segmentation", "boxes"}:
        order.sort(key=[posixpath.splitext(path)[0] for path in paths].__getitem__)
    if not keeps_order and any(pattern.has_class_folders for pattern in patterns["image"]):
        order.sort(key=fields["label"].tolist().__getitem__)
    partners = {}
    used: set[str] = set()
    for column, some in candidates.items():
        found = [row for matches in own for row in _joined(matches, some, files[column])]
        partners[column] = [found[row] for row in order]
        used.update(path for row in found for path in row)
    spare_images = np.delete(np.array(images, object), indices).tolist()
    unused = [path for path in (*spare_images, *others) if path not in used]
    rows = np.array(order, np.int64)
    return Pairing(paths[rows], {k: v[rows] for k, v in fields.items()}, partners, unused)
