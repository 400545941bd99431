"""Reads the output of EDM's and StyleGAN's dataset tools: images, with labels in dataset.json."""

import json
import posixpath
import re

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Rows, Splits
from pixfeed.store.reading import naming_file
from pixfeed.store.writing import Json, ShardWriter


def _manifest(source: Source) -> tuple[Tree, str] | None:
    if source.is_in_archive or not (source.folder or source.archives):
        return None
    tree, top = tree_of(source)
    path = posixpath.join(top, "dataset.json")
    start = rb'\s*\{\s*"labels"\s*:\s*(null|\[\s*\[)'
    if tree.is_file(path) and re.match(start, tree.member(path).head):
        return tree, path
    return None


def _rows(tree: Tree, path: str) -> Rows:
    top = posixpath.dirname(path)

    def build(writer: ShardWriter) -> Json:
        with naming_file(tree.shown(path)):
            listed = dict(json.loads(text_files.text_of(tree.member(path)))["labels"] or ())
            images = sorted(filter(naming.looks_like_image, tree.below(top)))
            names = [image[len(top) :].lstrip("/") for image in images]
            if not images or (listed and listed.keys() != set(names)):
                odd = min(listed.keys() ^ set(names), default="any image")
                raise DataError(f"{tree.shown(path)} and the files beside it disagree on {odd}")
            labels = np.array([listed.get(name, -1) for name in names])
            labels = labels.astype(np.int64 if labels.ndim == 1 else np.float32)
            writer.append(tree.located(images) | {"label": labels})
        return {}

    stored = tree.cached("edm", path, build).columns
    images, paths = tree.images(stored)
    columns = {"image": images, "label": stored["label"]}
    return Rows(columns, ("image", "label"), paths=paths, watched=tree.stamps)


def detect(source: Source) -> bool:
    return _manifest(source) is not None


def read(source: Source) -> Splits:
    if (found := _manifest(source)) is None:
        raise DataError(f"{source.name} has no dataset.json with labels")
    return {naming.DEFAULT_SPLIT: lambda: _rows(*found)}
