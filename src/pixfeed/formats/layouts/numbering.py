"""Numbers the classes of several splits alike, without letting a placeholder shift them."""

from collections.abc import Collection, Mapping

from pixfeed.formats.layouts import naming

_PLACEHOLDERS = (
    "unknown", "unlabeled", "unlabelled", "nolabel", "no_label", "none", "dummy", "all", "data",
    "?", "-1",
)  # fmt: skip


def is_placeholder(name: str, split: str = "") -> bool:
    """Whether a split's only folder or label plainly names no class."""
    repeats_split = name == split or naming.split_in(name)[0] not in (None, "train")
    return repeats_split or name.lower() in _PLACEHOLDERS or naming.is_image_folder(name)


def unlabelled(classes: Mapping[str, Collection[str]]) -> set[str]:
    """The splits whose names are not classes, though other splits have some.

    Such a split shares no name with the others. It also has only one, as a dummy folder is, or is
    itself no split by name, as a stray folder is.
    """
    found = set()
    for split, own in classes.items():
        others = {name: some for name, some in classes.items() if name != split and some}
        if not own or any(name in some for some in others.values() for name in own):
            continue
        word = naming.split_in(split)[0]
        real = [some for name, some in others.items() if naming.split_in(name)[0]]
        is_training = word is not None and word.startswith("train")
        is_dummy = len(own) == 1 and not is_training and any(len(some) > 1 for some in real)
        if is_dummy or (word is None and real):
            found.add(split)
    return found


def class_names(classes: Mapping[str, Collection[str]]) -> list[str]:
    """Those of all labelled splits, sorted by code point."""
    skipped = unlabelled(classes)
    return sorted({name for split, own in classes.items() if split not in skipped for name in own})
