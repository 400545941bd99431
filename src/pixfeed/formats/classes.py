"""Renumbers labels to match a list of class names, or the note saved with an export."""

import functools
import json
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from pixfeed.base import checks, files
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.text import is_text
from pixfeed.data.derived_columns import Recoded
from pixfeed.data.spec import Lists, list_spec
from pixfeed.dataset.build import from_arrays
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Rows
from pixfeed.store.reading import naming_file

# Saved beside exported class folders, with the label and the original class name of each.
_NOTE = ".classes.json"
_UNLABELLED = "unlabelled"
_LONGEST_NAME = 50


@functools.cache
def wnids() -> tuple[str, ...]:
    """Return ImageNet's 1,000 WordNet ids, in the order that pretrained models use."""
    return tuple(resources.files(__package__).joinpath("wnids.txt").read_text().split())


def class_list(classes: str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(classes, str):
        checks.choice("classes (if not a list of names)", classes, ("imagenet",))
        return wnids()
    names = tuple(map(str, classes)) if checks.is_sequence(classes) else ()
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"classes must be a list of distinct names, not {classes!r:.200}")
    return names


def _boxes_renumbered(ds: Dataset, classes: Sequence[str], where: str) -> Dataset:
    if (old := ds.classes_of("box_labels")) == list(classes):
        return ds
    rows = ds.column("box_labels")
    objects = from_arrays(label=np.concatenate(rows)).with_classes(old)
    labels = renumbered(objects, classes, where).column("label")
    rows = np.split(labels, np.cumsum([len(row) for row in rows[:-1]], dtype=np.int64))
    ids = dict(zip(old or (), ds.info.category_ids, strict=False))
    ds = ds.with_columns(box_labels=Lists(rows, list_spec((), np.int64)))
    ds = ds.with_roles(box_labels="objects")
    ds = ds.with_info(category_ids=[ids.get(name, -1) for name in classes if ids])
    named = {**ds.schema.classes, "box_labels": tuple(classes)}
    return derived(ds, ds.node, ds.schema.replace(classes=named))


def renumbered(ds: Dataset, classes: Sequence[str], where: str) -> Dataset:
    """Renumber a dataset's labels to match `classes`.

    Labels that have names are matched by name. Other labels keep their numbers and gain names.
    """
    key, old = ds.info.supervised_keys[1], ds.classes
    if key is None and "box_labels" in ds.roles:
        return _boxes_renumbered(ds, classes, where)
    if key is None or old == list(classes):
        return ds
    labels = ds.column(key)
    if getattr(labels, "ndim", 1) == 2 and old is not None:  # a multi-hot vector
        if lacking := set(old) - set(classes):
            raise ConfigError(f"classes lacks {min(lacking)!r}, which {where} has")
        vectors = np.zeros((len(labels), len(classes)), labels.dtype)
        vectors[:, [classes.index(name) for name in old]] = labels
        return ds.with_columns(**{key: vectors}).with_classes(classes)
    if isinstance(labels, list):
        raise ConfigError(f"classes needs one label for each row, but {where} has lists")
    if is_text(labels):
        texts, labels = np.unique(labels, return_inverse=True)
        old = texts.tolist()
    known = len(classes if old is None else old)
    if labels.dtype.kind not in "iu" or (
        labels.size and not -1 <= labels.min() <= labels.max() < known
    ):
        row = int(np.argmax((labels < -1) | (labels >= known)))
        raise DataError(
            f"{where}: row {row} has the label {labels.flat[row]}, but there are {known} classes"
        )
    if old is not None:
        numbers = {name: k for k, name in enumerate(classes)}
        for label in np.unique(labels[labels >= 0]).tolist():
            if old[label] not in numbers:
                raise ConfigError(f"classes lacks {old[label]!r}, which {where} has")
        table = np.array([*(numbers.get(name, -1) for name in old), -1])
        ds = ds.with_columns(**{key: table[labels]})
    return ds.with_classes(classes)


def _is_safe_folder_name(name: str) -> bool:
    special = (
        naming.is_hidden(name) or name.lower() in naming.SPLIT_NAMES or naming.is_image_folder(name)
    )
    plain = re.fullmatch(r"[\w(][\w ,'()+.-]*", name) and len(name) <= _LONGEST_NAME
    return bool(plain) and not special and name != _UNLABELLED


def write_class_folders(
    folder: Path, classes: Sequence[str] | None, labels: np.ndarray
) -> list[str]:
    """Choose a folder name for each label, with -1 last, and record the choice in `folder`.

    Other tools number folders in sorted order, so names that would sort otherwise get a number.
    """
    count = len(classes) if classes else int(labels.max()) + 1
    numbers = [f"{label:0{len(str(count - 1))}}" for label in range(count)]
    names = list(classes or numbers)
    distinct = len({name.casefold() for name in names}) == count
    if names != sorted(names) or not distinct or not all(map(_is_safe_folder_name, names)):
        tidy = (re.sub(r"[^\w-]", "_", name)[:_LONGEST_NAME] for name in names)
        names = [f"{number}_{name}" for number, name in zip(numbers, tidy, strict=True)]
    files.write_json(folder / _NOTE, {"folders": names, "classes": list(classes or numbers)})
    if labels.min() < 0:
        names.append(_UNLABELLED if names else "")
    return names


def as_exported(rows: Rows, folder: Path | None) -> Rows:
    """Restore the labels and class names that `write_class_folders` recorded, if there are any."""
    if folder is None or "label" not in rows.names or not (folder / _NOTE).is_file():
        return rows
    with naming_file(folder / _NOTE):
        note = json.loads((folder / _NOTE).read_bytes())
        numbers = {_UNLABELLED: -1} | {name: k for k, name in enumerate(note["folders"])}
        labels = Recoded(rows.columns["label"], [numbers[k] for k in rows.names["label"].names])
        return rows.replace(
            columns=rows.columns | {"label": labels}, classes={"label": note["classes"]}, names={}
        )
