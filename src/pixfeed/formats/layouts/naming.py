"""Rules for file names: which split or shard they name, and which files are not data."""

import collections
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pixfeed.base.errors import DataError
from pixfeed.formats.containers.members import Member

DEFAULT_SPLIT = "train"
SPLIT_NAMES = (
    "train", "training", "val", "valid", "validation", "dev", "eval", "evaluation", "test",
    "testing", "extra",
)  # fmt: skip
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm",
    ".pgm", ".pbm", ".avif",
)  # fmt: skip

# What programs write in a cell that has no value.
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
INDEX = "pixfeed-index.json"  # what `pixfeed index` writes beside the shards

_SYSTEM_NAMES = {
    "thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r",
    "__pycache__", "lost+found", INDEX,
}  # fmt: skip
# Files that come with datasets and say nothing of their rows, labels or splits.
_NOTES = re.compile(
    r"(read_?me|licen[cs]e|copying|citation|changelog|authors|notice|attribution)\b.*"
    r"|.*\.(md|rst|pdf|html?|url|bib|py|sh|ipynb|log|md5|sha\d+)|(md5|sha\d+)sums?(\.txt)?"
    r"|.*submission.*\.csv|\d+_stats\.json|dataset[-_](infos|metadata)\.json"
    r"|noisy_image(nette|woof)\.csv|(wnids|words|n\d{8}_boxes)\.txt",
    re.IGNORECASE,
)
# The nearer synonyms come first. The wider ones are the Hugging Face Hub's.
_SYNONYMS = (
    {"train", "training"},
    {"val", "valid", "validation"},
    {"test", "testing"},
    {"val", "valid", "validation", "dev"},
    {"test", "testing", "eval", "evaluation"},
)
_CLASS_LIST = re.compile(r".*\.(names|labels)|(classes|class_names|labels|labelmap)\.txt")
_IMAGE_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)([-_]\d+)?|img_align_celeba", re.IGNORECASE)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z]([a-z]|$))")  # as in trainLabels and trainA
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)}|t10k)(?![a-z])", re.IGNORECASE)
_FILLER = re.compile(r"\d{3,}|set|data|images?|imgs?", re.IGNORECASE)
_SHARD = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")
_WNID = re.compile(r"n\d{8}")


def is_visible(path: str) -> bool:
    """Return whether no part of a relative path is hidden."""
    return not any(map(is_hidden, path.split("/")))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def visible(names: Iterable[str]) -> list[str]:
    """Return the names that are not hidden, sorted. `is_hidden` is inlined for speed."""
    return sorted([k for k in names if k[0] != "." and k.lower() not in _SYSTEM_NAMES])


def is_note(name: str) -> bool:
    """Return whether a file is a README, a licence or the like, and so is not data."""
    return _NOTES.fullmatch(name) is not None


def is_class_list(name: str) -> bool:
    return _CLASS_LIST.fullmatch(name) is not None


def is_table(name: str) -> bool:
    return re.search(r"\.(csv|tsv|jsonl|ndjson|parquet)(\.gz)?$", name, re.IGNORECASE) is not None


def is_image_folder(name: str) -> bool:
    """Return whether a folder has a generic name such as "images", and so is not a class."""
    return _IMAGE_FOLDER.fullmatch(name) is not None


def looks_like_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def are_wnids(classes: Sequence[str] | None) -> bool:
    return bool(classes) and all(map(_WNID.fullmatch, classes or ()))


def stem(name: str) -> str:
    return re.sub(
        r"(\.(tar|tgz|zip|gz|bz2|xz|npy|npz|csv|tsv|jsonl|parquet|txt|bin))+$", "", name, flags=re.I
    )


def split_in(name: str) -> tuple[str | None, str]:
    """Return the split word in a name, or None, and the name without that word."""
    spaced = name if _SPLIT_WORD.search(name) else _WORD_START.sub("_", name)
    found = list(_SPLIT_WORD.finditer(spaced))
    if not found:
        return None, name
    word, (start, end) = found[-1][1].lower(), found[-1].span()
    rest = spaced[:start].rstrip("_-./") + "_" + spaced[end:].lstrip("_-./")
    return "test" if word == "t10k" else word, rest.strip("_")


def is_split(name: str) -> bool:
    """Return whether a folder's name is a split word, alone or with filler such as "images"."""
    word, rest = split_in(name)
    return word is not None and (not rest or _FILLER.fullmatch(rest) is not None)


def split_names(names: Iterable[str]) -> dict[str, str]:
    """Map names to splits. "seg_train" gives "train", unless another name also has that word."""
    words = {name: split_in(name)[0] for name in names}
    uses = collections.Counter(words.values())
    return {
        name: word if word and uses[word] == 1 and name.lower() != word else name
        for name, word in words.items()
    }


def siblings(path: Path) -> list[Path]:
    """Return the paths next to `path` whose names differ from its name only in the split.

    One file name may have an extra prefix, as the tables of Open Images do.
    """
    word, rest = split_in(path.name)
    if word is None:
        return []

    def is_alike(name: str) -> bool:
        other, other_rest = split_in(name)
        shorter, longer = sorted([other_rest, rest], key=len)
        has_prefix = len(stem(shorter)) > 8 and longer.endswith(shorter)
        return other not in (None, word) and (other_rest == rest or (has_prefix and path.is_file()))

    try:
        names = [name for name in os.listdir(path.parent) if not looks_like_image(name)]
    except OSError:  # a folder above the dataset may be closed to this user
        return []
    return [path.with_name(name) for name in sorted(names) if is_alike(name)]


def _named_for_split(path: Path) -> Path | None:
    """Return the path or its parent, whichever is named for a split, or None."""
    candidates = [path.parent] if path.name == path.parent.name else [path, path.parent]
    return next((named for named in candidates if split_in(named.name)[0]), None)


def split_of_path(path: str) -> str | None:
    named = _named_for_split(Path(path))
    return named.name if named else None


def splits_beside(path: Path) -> dict[str, tuple[Path, bool]]:
    """Find the other splits next to a file or folder that is one split.

    Each name maps to the split's path, and to whether it is stored in the same way as `path`.
    """
    named = _named_for_split(path) if path.exists() else None
    if named is None:
        return {}
    if named == path:
        return {it.name: (it, True) for it in siblings(path) if it.is_dir() == path.is_dir()}
    found = {}
    for folder in filter(Path.is_dir, siblings(named)):
        word, other = split_in(named.name)[0], split_in(folder.name)[0]
        names = path.name, path.name.replace(str(word), str(other))
        alike = next(filter(Path.exists, (folder / name for name in names)), None)
        if alike or not path.is_dir() or path.name == named.name:
            found[folder.name] = alike or folder, alike is not None
    return found


def find_split(wanted: str, known: Iterable[str]) -> str | None:
    """Find `wanted` or a synonym in `known`: "val", "valid" and "validation" all match."""
    known = list(known)
    if wanted in known:
        return wanted
    for alike in ({wanted}, *(group for group in _SYNONYMS if wanted in group)):
        if found := [name for name in known if name.lower() in alike]:
            return found[0]
    return None


def are_synonyms(first: str, second: str) -> bool:
    """Return whether two words name the same split, as "val" and "validation" do."""
    return any({first, second} <= group for group in _SYNONYMS[:3])


def natural(name: str) -> list[str | int]:
    """Return a sort key under which part2 comes before part10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", name))]


def _base_name(path: str) -> str:
    return os.path.basename(path.rpartition("::")[2])


def _shard_name(path: str) -> str:
    """Return the part of a file name that all shards of a split share."""
    name = _base_name(path)
    if numbered := _SHARD.fullmatch(name):
        return re.sub(r"\.(tfrecords?|array_record)\W*$|[-_.]+$", "", numbered[1])
    return re.sub(r"[-_.]*\d*(\.[A-Za-z]\w*)*(-\d+)?$", "", name)


def _splits_by_name(paths: Sequence[str]) -> dict[str, str]:
    words = {_shard_name(path): split_in(_base_name(path))[0] for path in paths}
    # The Hub's NAME-00003-of-00008 takes any name for a split.
    counted = {_shard_name(path) for path in paths if _SHARD.fullmatch(_base_name(path))}
    uses = collections.Counter(words.values())
    if len(words) == 1 or not (any(words.values()) or len(counted) > 1):
        return {name: word or DEFAULT_SPLIT for name, word in words.items()}
    splits = {}
    for name, word in words.items():
        has_namesake = uses[word] > 1 and (name in counted or word in words)
        is_variant = name in counted and name.startswith(f"{word}_")  # such as test_hard
        splits[name] = word if word and not (has_namesake or is_variant) else name or "unnamed"
    return splits


def paths_by_split(paths: Iterable[str]) -> dict[str, list[str]]:
    """Group sorted shard paths by the split in their names, or else in their folders' names."""
    folders = {path: Path(path).parent.name for path in sorted(paths, key=natural)}
    by_folder, by_name = split_names(folders.values()), _splits_by_name(list(folders))
    folders_name_splits = len(by_folder) > 1 and any(split_in(name)[0] for name in by_folder)
    groups = collections.defaultdict(list)
    for path, folder in folders.items():
        if folders_name_splits and not split_in(_base_name(path))[0]:
            groups[by_folder[folder]].append(path)
        else:
            groups[by_name[_shard_name(path)]].append(path)
    return dict(groups)


def by_split(members: Iterable[Member], keeps_order: bool = False) -> dict[str, list[Member]]:
    members = list(members)
    found = collections.defaultdict(list)
    for member in members:  # a list may name a file twice
        found[member.path].append(member)
    groups = paths_by_split(found)
    if keeps_order:
        chosen = {split: set(paths) for split, paths in groups.items()}
        return {split: [it for it in members if it.path in own] for split, own in chosen.items()}
    return {
        split: [member for path in paths for member in found[path]]
        for split, paths in groups.items()
    }


def check_shards(members: Sequence[Member]) -> None:
    """Raise DataError if a set of NAME-00003-of-00008 files is incomplete."""
    sets: dict[tuple[str, str, int], dict[int, Member]] = collections.defaultdict(dict)
    for member in members:
        if found := _SHARD.fullmatch(member.name):
            suffix = found[4].rpartition(".")[2] if "." in found[4] else ""
            sets[found[1], suffix, int(found[3])][int(found[2])] = member
    for (prefix, _, total), present in sets.items():
        if len(present) < total:
            first = 1 if total in present else 0  # some count from 1
            absent = next(k for k in range(first, total + first) if k not in present)
            some = next(iter(present.values()))
            _, number, count, _ = _SHARD.findall(some.name)[0]
            raise DataError(
                f"{total - len(present)} of {total} shards are missing beside {some.path}, first "
                f"{prefix}{absent:0{len(number)}}-of-{count}. To read only some, "
                "pass a list of files."
            )
