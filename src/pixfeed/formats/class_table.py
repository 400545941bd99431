"""Numbers classes consistently across all splits of a source."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pixfeed.base.errors import ConfigError, DataError, some_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import ClassNames

_PLACEHOLDERS = (
    "unknown", "unlabeled", "unlabelled", "nolabel", "no_label", "none", "dummy", "all", "data",
    "?", "-1",
)  # fmt: skip
_WHOLE_NUMBER = re.compile(r"[0-9]+")
UNLISTED = -2  # the number of a name that the `classes` argument lacks


class ClassTable(NamedTuple):
    """The classes of a source, and the number of each name that one of its splits uses."""

    names: list[str]
    numbers: list[int]
    ids: list[int]  # the source's own id for each class, if it has those
    is_by_value: bool = False
    assumptions: Sequence[str] = ()


def _normalized(name: str) -> str:
    """Normalise Unicode. macOS saves "é" as two characters, and Word writes no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def in_order(names: Iterable[str]) -> list[str]:
    """Sort distinct names by value if all are whole numbers, and otherwise by code point."""
    found = sorted(set(names))
    return sorted(found, key=int) if all(map(_WHOLE_NUMBER.fullmatch, found)) else found


def is_placeholder(name: str, split: str) -> bool:
    """Return whether a split's only folder or label is a placeholder, such as "unknown"."""
    repeats_split = name == split or naming.split_in(name)[0] not in (None, "train")
    return repeats_split or name.lower() in _PLACEHOLDERS or naming.is_image_folder(name)


def outsiders(classes: Mapping[str, Collection[str]]) -> set[str]:
    """Find the splits whose class names must not shift the numbering of the other splits.

    Such a split shares no class name with the others. In addition, it either has a single class (a
    dummy folder) or is not named like a split (a stray folder).
    """
    found = set()
    for split, own in classes.items():
        others = {name: set(some) for name, some in classes.items() if name != split and some}
        if not own or any(not some.isdisjoint(own) for some in others.values()):
            continue
        word = naming.split_in(split)[0]
        real = [some for name, some in others.items() if naming.split_in(name)[0]]
        is_training = word is not None and word.startswith("train")
        is_dummy = len(own) == 1 and not is_training and any(len(some) > 1 for some in real)
        if is_dummy or (word is None and real):
            found.add(split)
    return found


def _null_names(names: ClassNames) -> set[str]:
    """Return the typed names that mean "no value". Among codes such as "EU", "NA" is a class."""
    if names.origin != "typed":
        return set()
    are_codes = all(re.fullmatch("[A-Z]{2}", name) for name in names.names) and len(names.names) > 1
    return set() if are_codes else set(naming.NO_VALUE).intersection(names.names)


def _spelling_key(name: str) -> str:
    """Return a key that all spellings of one typed name share.

    "a" and "A" stay distinct, as do "C++" and "C".
    """
    if len(name) == 1:
        return name
    plain = unicodedata.normalize("NFKC", name).strip(" .,;:'\"\0")
    return re.sub(r"[\s_-]+", " ", plain.casefold()) or name


def _spellings(splits: Mapping[str, Sequence[str]], where: str) -> dict[str, str]:
    """Map each name to its spelling in the first split that has it.

    Raises DataError if one split spells a name in two ways.
    """
    chosen: dict[str, str] = {}
    for split, names in splits.items():
        own: dict[str, str] = {}
        for name in names:
            if (twin := own.setdefault(_spelling_key(name), name)) != name:
                kept = in_order({_spelling_key(k): k for k in sorted(names)}.values())
                raise DataError(
                    f"{where}: {twin!r} and {name!r} in {split!r} look like one class. Pass "
                    "classes= with the names to keep, and other spellings join them: "
                    f"classes={kept!r:.2000}. A list with both keeps them apart."
                )
        chosen = own | chosen
    return {name: chosen[_spelling_key(name)] for names in splits.values() for name in names}


def _occurrences(names: Iterable[str]) -> list[tuple[str, int]]:
    """Pair each name with its count so far, since names may repeat: ImageNet has two cranes."""
    seen: collections.Counter[str] = collections.Counter()
    found = []
    for name in names:
        found.append((name, seen[name]))
        seen[name] += 1
    return found


def _ids(splits: Iterable[ClassNames], names: Sequence[str]) -> list[int]:
    """Return each class's id in the source, taken from the first split that has the class."""
    ids: dict[tuple[str, int], int] = {}
    for own in splits:
        ids = dict(zip(_occurrences(map(_normalized, own.names)), own.ids, strict=False)) | ids
    return [ids.get(key, -1) for key in _occurrences(map(_normalized, names))] if ids else []


def given(own: ClassNames, classes: Sequence[str], where: str) -> ClassTable:
    """Build the class table for the `classes` argument. A name that it lacks gets `UNLISTED`."""
    numbers = {_normalized(name): number for number, name in enumerate(classes)}
    spelled = {_spelling_key(name): number for name, number in numbers.items()}
    nulls = _null_names(own)
    found = []
    for name in own.names:
        number = numbers.get(_normalized(name), UNLISTED)
        if number == UNLISTED and own.origin == "typed":
            number = spelled.get(_spelling_key(_normalized(name)), UNLISTED)
        found.append(-1 if number == UNLISTED and name in nulls else number)
    if found == [UNLISTED] and is_placeholder(own.names[0], where):
        found = [-1]
    return ClassTable(list(classes), found, _ids([own], classes))


def numbered(splits: Mapping[str, ClassNames], split: str, where: str) -> ClassTable:
    """Build the class table for `split`. Every one of `splits` gets the same class numbers."""
    order = sorted(
        splits, key=lambda name: (not (naming.split_in(name)[0] or "").startswith("train"), name)
    )
    nulls = set.intersection(
        *(_null_names(it) | (set(naming.NO_VALUE) - set(it.names)) for it in splits.values())
    )
    names = {k: [_normalized(name) for name in splits[k].names if name not in nulls] for k in order}
    spellings = _spellings({k: names[k] for k in order if splits[k].origin == "typed"}, where)
    names = {k: [spellings.get(name, name) for name in own] for k, own in names.items()}
    declared = [k for k in order if splits[k].origin == "declared"]
    apart = outsiders(names) - {k for k in order if splits[k].origin in ("declared", "chosen")}

    keys = list(dict.fromkeys(key for k in declared for key in _occurrences(names[k])))
    used = {name for k in order if k not in apart for name in names[k]}
    undeclared = used - {name for name, _ in keys}
    keys += [(name, 0) for name in in_order(undeclared)]
    assumptions = [
        f"{name!r} is taken for {kept!r}" for name, kept in spellings.items() if name != kept
    ]
    own, as_read = names[split], splits[split].names
    if split in apart and len(own) == 1 and is_placeholder(own[0], split):
        return ClassTable([name for name, _ in keys], [-1] * len(as_read), [], not declared)
    if split in apart:
        if splits[split].origin == "folders":
            raise ConfigError(
                f"{where}: {split!r} has only the folders {some_of(own, 3)}, which no other split "
                "has. If they are classes, pass class_depth=1; if not, pass class_depth=0."
            )
        keys += [(name, 0) for name in in_order(own)]
        assumptions.append(f"no other split has {some_of(own, 3)}, numbered last")
    positions = {key: number for number, key in enumerate(keys)}
    classes = [name for name, _ in keys]
    ids = _ids([splits[k] for k in (split, *order)], classes)
    own_keys = _occurrences(own) if split in declared else [(name, 0) for name in own]
    numbers = (positions[key] for key in own_keys)
    assumptions += [f"{name!r} is taken for no label" for name in as_read if name in nulls]
    with_nulls = [-1 if name in nulls else next(numbers) for name in as_read]
    return ClassTable(classes, with_nulls, ids, not declared, assumptions)
