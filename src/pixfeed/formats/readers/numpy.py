"""Reads NumPy's .npy and .npz files. Pickled arrays are never loaded."""

import collections
import functools
import math
import re
from collections.abc import Callable, Sequence

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.codecs import npy
from pixfeed.data.columns import MappedColumn
from pixfeed.data.derived_columns import Recoded
from pixfeed.formats.containers import archives, text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.named_arrays import ArraySelection, Stored, holds_images, splits_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Rows, Splits

_IMAGE_WORD = re.compile(r"(?<![a-z])(images?|imgs?|data|x)(?![a-z])", re.IGNORECASE)
_SMALL_IMAGENET = re.compile(r"(train_data_batch_\d+|val_data)\.npz")
_IMAGENET_CLASSES = 1000
_LABEL_WORDS = ("labels", "label", "y", "Y", "targets")
_LABEL_WORD = re.compile(r"(?<![a-z])(labels?|y|targets?)(?![a-z])", re.IGNORECASE)


def is_npy(head: bytes) -> bool:
    return head.startswith(npy.MAGIC)


def _is_npz(head: bytes) -> bool:
    return archives.is_zip(head) and b".npy" in head[30:160]


def stored(member: Member) -> Stored:
    """Read an array's header. Compressed data is unpacked only when the array is opened."""
    if member.inflated < 0:
        member = member.plain()
    with member.open() as file:
        header = npy.read_header(file, member.path, member.length)

    def open_column() -> MappedColumn:
        plain = member.plain()
        if plain.size != member.length:
            raise DataError(f"{member.path} is damaged: it is not as long as its archive says")
        extent = plain.extent(header.offset, header.shape[0])
        return MappedColumn([extent], header.shape[1:], header.dtype, header.strides)

    return Stored(member, header.shape, header.dtype, open_column)


def _in_npz(member: Member) -> dict[str, Stored]:
    archive = member.plain()
    found = [archives.member_of(archive, *item[:5]) for item in archives.contents(archive)]
    return {m.path.rpartition("::")[2][:-4]: stored(m) for m in found if m.name.endswith(".npy")}


def _labels_beside(source: Source, images: Member) -> Member | None:
    guesses = (_IMAGE_WORD.sub(word, images.name) for word in _LABEL_WORDS)
    return next(filter(None, (source.named(g) for g in guesses if g != images.name)), None)


def _counted_from_one(read: Callable[[], list[Rows]], names: Sequence[str]) -> list[Rows]:
    parts = read()
    for part in parts:
        labels = part.columns["label"].values()
        if not 1 <= labels.min() <= labels.max() <= len(names):
            raise DataError(
                f"{part.watched[0].path} is named as ImageNet32 is, but its labels are not 1 to "
                "1000. Pass shape="
            )
        part.columns["label"] = Recoded(part.columns["label"], range(-1, len(names)))
    return [part.replace(classes={"label": names}) for part in parts]


def _small_imagenet(
    source: Source, containers: Sequence[tuple[str, dict[str, Stored]]]
) -> Splits | None:
    """Read ImageNet32 or ImageNet64: channels-first rows, and 1-based labels in devkit order."""
    if not containers or not all(
        _SMALL_IMAGENET.fullmatch(name) and {"data", "labels"} <= found.keys()
        for name, found in containers
    ):
        return None
    if len(shape := containers[0][1]["data"].shape) != 2:
        return None
    side = math.isqrt(shape[1] // 3)
    names = [str(id) for id in range(1, _IMAGENET_CLASSES + 1)]
    if table := source.named("map_clsloc.txt"):
        rows = (line.split() for _, line in text_files.lines(table))
        wnids = {cells[1]: cells[0] for cells in rows if len(cells) > 1}
        names = [wnids.get(id, id) for id in names]
    wanted = [(name, {key: found[key] for key in ("data", "labels")}) for name, found in containers]
    choice = ArraySelection(shape=(side, side, 3), channels_first=True)
    splits = splits_of(wanted, choice, source.name)
    return {k: functools.partial(_counted_from_one, read, names) for k, read in splits.items()}


def detect(source: Source) -> bool:
    loose = {member.name: stored(member) for member in source.having(is_npy)}
    containers = [*map(_in_npz, source.having(_is_npz))]
    if loose:
        containers.append(loose)
    return any(holds_images(source, found) for found in containers)


def read(
    source: Source,
    *,
    labels: PathLike | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Sequence[int] | None = None,
    channels_first: bool = False,
) -> Splits:
    containers = [(member.name, _in_npz(member)) for member in source.having(_is_npz)]
    if shape is None and (small := _small_imagenet(source, containers)):
        return small
    loose = source.having(is_npy)
    # Files pair up when their names differ only in the word for what they hold.
    groups: dict[str, dict[str, Stored]] = collections.defaultdict(dict)
    for member in loose:
        array = stored(member)
        if len(array.shape) >= 3 or (len(array.shape) == 2 and shape) or len(loose) == 1:
            if _LABEL_WORD.search(member.name) and len(loose) > 1:
                continue
            groups[member.name][image_key or "image"] = array
            partner = Member.of(labels) if labels is not None else _labels_beside(source, member)
            if partner is not None:
                groups[member.name][label_key or "label"] = stored(partner)
    if len(groups) == 1 and len(loose) > 1:  # one dataset: any other array may be a column of it
        (group,) = groups.values()
        used = {array.member.path for array in group.values()}
        group |= {naming.stem(m.name): stored(m) for m in loose if m.path not in used}
    choice = ArraySelection(image_key, label_key, shape, channels_first)
    return splits_of([*containers, *groups.items()], choice, source.name)
