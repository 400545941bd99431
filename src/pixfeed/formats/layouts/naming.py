"""What file names say: splits, shards, and which files are not data."""

import collections
import re
from collections.abc import Iterable, Sequence

from pixfeed.base.errors import DataError
from pixfeed.formats.containers.members import Member

DEFAULT_SPLIT = "train"
SPLIT_NAMES = (
    "train",
    "training",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "test",
    "testing",
    "extra",
)
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm",
    ".pgm", ".pbm", ".avif",
)  # fmt: skip

_SYSTEM_NAMES = (
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "icon\r",
    "__pycache__",
    "lost+found",
)
_SYNONYMS = ({"train", "training"}, {"val", "valid", "validation"}, {"test", "testing"})
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)}|t10k)(?![a-z])", re.IGNORECASE)
_SHARD = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")
_WNID = re.compile(r"n\d{8}")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def looks_like_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def are_wnids(classes: Sequence[str] | None) -> bool:
    return bool(classes) and all(map(_WNID.fullmatch, classes or ()))


def stem(name: str) -> str:
    return re.sub(r"(\.(tar|tgz|zip|gz|bz2|xz|npy|npz|csv|tsv|txt|bin))+$", "", name, flags=re.I)


def split_in(name: str) -> tuple[str | None, str]:
    """The split that a name mentions, and the name without it."""
    found = list(_SPLIT_WORD.finditer(name))
    if not found:
        return None, name
    word = found[-1][1].lower()
    rest = name[: found[-1].start()].rstrip("_-./") + "_" + name[found[-1].end() :].lstrip("_-./")
    return "test" if word == "t10k" else word, rest.strip("_")


def find_split(wanted: str, known: Iterable[str]) -> str | None:
    """`wanted` or its synonym: "val", "valid" and "validation" find each other."""
    known = list(known)
    alike = next((group for group in _SYNONYMS if wanted in group), {wanted})
    return (
        wanted if wanted in known else next((name for name in known if name.lower() in alike), None)
    )


def natural(name: str) -> list[str | int]:
    """A sort key under which part2 comes before part10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", name))]


def by_split(members: Iterable[Member]) -> dict[str, list[Member]]:
    """Shards under the split in their names, in order."""
    groups = collections.defaultdict(list)
    for member in sorted(members, key=lambda member: natural(member.path)):
        groups[split_in(member.name)[0] or DEFAULT_SPLIT].append(member)
    return dict(groups)


def check_shards(members: Sequence[Member]) -> None:
    """Refuse a set of NAME-00003-of-00008 files with some missing."""
    sets: dict[tuple[str, str, int], dict[int, Member]] = collections.defaultdict(dict)
    for member in members:
        if found := _SHARD.fullmatch(member.name):
            suffix = found[4].rpartition(".")[2] if "." in found[4] else ""
            sets[found[1], suffix, int(found[3])][int(found[2])] = member
    for (prefix, _, total), present in sets.items():
        if len(present) < total:
            first = int(total in present)  # some count from 1
            absent = next(k for k in range(first, total + first) if k not in present)
            some = next(iter(present.values()))
            name = f"{prefix}{absent:0{len(_SHARD.findall(some.name)[0][1])}}"
            raise DataError(
                f"{total - len(present)} of {total} shards are missing beside {some.path}, first "
                f"{name}-of-{_SHARD.findall(some.name)[0][2]}. To read only some, "
                "pass a list of files."
            )
