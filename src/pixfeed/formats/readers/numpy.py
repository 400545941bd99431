"""NumPy's .npy and .npz. Pickled arrays are never loaded."""

import collections
import functools
import re
from collections.abc import Callable, Sequence

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.codecs import npy
from pixfeed.dataset.columns import MappedColumn
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers import archives
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.named_arrays import Choice, Stored, holds_images, splits_of
from pixfeed.formats.registry import Splits

_IMAGE_WORD = re.compile(r"(?<![a-z])(images?|imgs?|data|x)(?![a-z])", re.IGNORECASE)
_MOST_BANDS = 16
_LABEL_WORDS = ("labels", "label", "y", "Y", "targets")
_LABEL_WORD = re.compile(r"(?<![a-z])(labels?|y|targets?)(?![a-z])", re.IGNORECASE)


def is_npy(head: bytes) -> bool:
    return head.startswith(npy.MAGIC)


def _is_npz(head: bytes) -> bool:
    return archives.is_zip(head) and b".npy" in head[30:160]


def stored(member: Member) -> Stored:
    """An array's header; its data is decompressed, if need be, only when it is opened."""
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


def detect(source: Source) -> bool:
    loose = {member.name: stored(member) for member in source.having(is_npy)}
    containers = [*map(_in_npz, source.having(_is_npz)), *([loose] if loose else [])]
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
    choice = Choice(image_key, label_key, shape, channels_first)
    splits = splits_of([*containers, *groups.items()], choice, source.name)
    stacks = [next(iter(group.values())).shape for group in groups.values() if len(group) == 1]
    is_doubtful = len(stacks) > 1 and all(len(s) == 3 and s[0] <= _MOST_BANDS for s in stacks)
    if not is_doubtful:
        return splits
    doubt = Assumption(
        f"each .npy file of {list(stacks[0])} is taken for {stacks[0][0]} grey images",
        "If it is one image, pass format='array_files', channels_first=True; if not, 'numpy'",
        ("format", "shape"),
    )
    return {name: functools.partial(_doubting, opener, doubt) for name, opener in splits.items()}


def _doubting(opener: Callable[[], Dataset], doubt: Assumption) -> Dataset:
    return assuming(opener(), [doubt])
