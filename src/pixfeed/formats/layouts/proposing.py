"""Inference of a layout from a source's files: their splits, classes and partner files.

If the files are ambiguous, the error gives the argument to pass for each interpretation.
"""

import collections
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pixfeed.base.errors import ConfigError, DataError, PixfeedError, some_of
from pixfeed.formats.layouts import evidence, naming, patterns, split_finding
from pixfeed.formats.layouts.partners import Folder, FolderContents, Group, Link, spread
from pixfeed.formats.layouts.patterns import Layout, Pattern, escaped

_MOST_STRAYS, _SHARE_OF_STRAYS = 10, 0.01
_GROUPS_SHOWN, _NAMES_SAMPLED = 10, 200
_AS_CLASSES = "To take each folder as a class", "class_depth=1"
_WITHOUT_LABELS = "To take all images, with no labels", "class_depth=0"


def are_few(strays: int, rows: int) -> bool:
    """Return whether `strays` extra files are few enough, next to `rows` rows, to ignore."""
    return strays <= max(_MOST_STRAYS, _SHARE_OF_STRAYS * rows) and 2 * strays <= rows


def _groups(files: FolderContents) -> list[str]:
    """Return lines of text that count the files by the shape of their paths."""
    folders = {*files.images, *files.others}
    names = collections.defaultdict(set)
    for folder in folders:
        for level, name in enumerate(folder):
            names[level].add(name)
    counts: collections.Counter[str] = collections.Counter()
    for folder in folders:
        shape = [k if len(names[level]) <= _GROUPS_SHOWN else "*" for level, k in enumerate(folder)]
        for name in (*files.images.get(folder, ()), *files.others.get(folder, ())):
            if not naming.is_note(name):
                counts["/".join([*shape, "*" + posixpath.splitext(name)[1]])] += 1
    common = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_GROUPS_SHOWN]
    return [f"{count:>9,}  {shape}" for shape, count in sorted(common)]


def unclear(
    files: FolderContents,
    reason: str,
    *advice: tuple[str, str | Layout],
    error: type[PixfeedError] = DataError,
) -> PixfeedError:
    """Build the error for ambiguous files. Each `advice` is a meaning and what to pass for it."""
    lines = [
        f"{meaning}, pass {choice if isinstance(choice, str) else patterns.argument(choice)}"
        for meaning, choice in dict(advice).items()
    ]
    return error("\n".join([f"{files.name}: {reason}. It holds:", *_groups(files), *lines]))


def unexplained(files: FolderContents, layout: Layout, strays: Sequence[str]) -> PixfeedError:
    return unclear(
        files,
        f"{len(strays):,} files fit no layout together with the others, such as {strays[0]}",
        ("To leave them out", layout),
        *([_AS_CLASSES] if any(files.images) else []),
        _WITHOUT_LABELS,
    )


def known_layouts(files: FolderContents) -> Iterator[tuple[str, Layout]]:
    """Yield the name and layout of each entry of known.toml whose folders exist."""
    common = posixpath.commonprefix(list(files.images))
    listed = "".join(f"\0{'/'.join(folder)}/" for folder in files.images) + "\0"
    for depth in range(len(common) + 1):
        root = "".join(f"{name}/" for name in common[:depth])
        for row in evidence.known()["layouts"]:
            layout = {
                column: [escaped(root) + text for text in texts]
                for column, texts in patterns.checked(row["columns"]).items()
            }
            folders = (Pattern(f"{posixpath.dirname(texts[0])}/") for texts in layout.values())
            if all(f"\0{root}{need}/" in listed for need in row.get("needs", ())) and all(
                folder.is_among(listed) for folder in folders
            ):
                yield row["name"], layout


class _Levels(NamedTuple):
    """The meaning of the path levels of one image folder. All other levels are constant."""

    split: str | None
    split_levels: tuple[int, ...]
    rest: tuple[int, ...]  # the levels of its class and of any deeper folders


class _Planner:
    def __init__(
        self, files: FolderContents, links: Sequence[Link], class_depth: int | None
    ) -> None:
        self.files, self.class_depth = files, class_depth
        self.depth = 1 if class_depth is None else class_depth
        self.is_paired = any(link.column != "caption" for link in links)
        self.links: dict[Folder, list[Link]] = {folder: [] for folder in files.images}
        found = [(link, link.folders(files)) for link in links]
        for link, folders in found:
            for folder in folders:
                self.links[folder].append(link)
        for link, folders in found:
            for folder, partner_folder in folders.items():
                if partner_folder != folder and not link.partner.is_text:
                    self.links.pop(partner_folder, None)
        # A folder such as "images", beside "masks", says what its files are and is no class.
        roles = {
            name
            for link in links
            for name in (link.image.folder[level] for level in link.replaced)
            if not naming.split_in(name)[0] and (self.is_paired or naming.is_image_folder(name))
        }
        # So does one that only holds further folders, as in train/images/cat.
        above = {name for folder in files.images for name in folder[:-1]}
        roles |= set(filter(naming.is_image_folder, above)) - {f[-1] for f in files.images if f}
        # A few images above all the folders, such as the figures of a README, are strays.
        while len(self.links) > 1 and (top := min(self.links)) == max(self.links)[: len(top)]:
            if not are_few(self.count([top]), self.count([*self.links]) - self.count([top])):
                break
            del self.links[top]
        self.levels_of = self._classify_levels(roles)
        self.has_links = bool(links)

    def _classify_levels(self, roles: set[str]) -> dict[Folder, _Levels]:
        levels = {f: [k for k, name in enumerate(f) if name not in roles] for f in self.links}
        visible = {folder: tuple(folder[k] for k in levels[folder]) for folder in levels}
        skip = split_finding.wrappers(list(visible.values()), self.files.archive)
        if self.depth > 1:  # a class's name may start with a folder that all share
            skip = min(skip, max(0, min(map(len, visible.values())) - self.depth))
        splits = split_finding.of_folders([names[skip:] for names in visible.values()])
        levels_of = {}
        for folder, names in visible.items():
            own = levels[folder][skip:]
            if split := splits.get(names[skip:]):
                taken = tuple(own[k] for k in split.levels)
                rest = tuple(k for k in own if k not in taken)
                levels_of[folder] = _Levels(split.name, taken, rest)
            elif not splits:  # otherwise these images are outside the splits, and are strays
                levels_of[folder] = _Levels(None, (), tuple(own))
        return levels_of

    def count(self, folders: Sequence[Folder]) -> int:
        return sum(len(self.files.images[folder]) for folder in folders)

    def class_of(self, folder: Folder) -> str | None:
        rest = self.levels_of[folder].rest
        is_deep_enough = 0 < self.depth <= len(rest)
        return "/".join(folder[k] for k in rest[: self.depth]) if is_deep_enough else None

    def _rows_of_split(self, folders: list[Folder]) -> tuple[list[Folder], bool]:
        """Return the folders that hold a split's rows, and whether they are named for classes."""
        if self.is_paired:
            folders = [it for it in folders if self.links[it]] or folders
            classed = [it for it in folders if self.class_of(it)] if self._has_classes else []
            return classed or folders, bool(classed)
        names = {folder: self.class_of(folder) for folder in folders}
        plain = [folder for folder, name in names.items() if naming.is_image_folder(name or "")]
        if plain and (self.class_depth is None or len(plain) == len(folders)):
            return plain, False
        loose = [folder for folder in folders if names[folder] is None]
        classed = [folder for folder in folders if names[folder] is not None]
        is_subfolder = len(classed) == 1 and self.count(classed) < self.count(loose)
        if not classed or (is_subfolder and self.class_depth is None):
            return loose, False
        return classed, True

    @property
    def _has_classes(self) -> bool:
        """Whether folders of pairs are classes. Numbered ones tend to be patients or samples."""
        linked = [folder for folder in self.levels_of if self.links[folder]]
        names = {self.class_of(folder) for folder in linked}
        if len(names) < 2 or not all(k and re.fullmatch(r"\D+|n\d{8}\D*", k) for k in names):
            return False
        link = self.links[linked[0]][0]
        level = self.levels_of[linked[0]].rest[0]
        is_above_both = link.partner.folder == link.image.folder or level < link.replaced.start
        is_above_both |= link.partner.extension == ".xml"  # ImageNet's two trees are alike
        return is_above_both and self.count(linked) > len(linked)

    def _template(self, folder: Folder, has_classes: bool, is_mixed: bool) -> tuple[Folder, str]:
        """Return a folder's path with fields in it, and the pattern for what is below it."""
        template = list(map(escaped, folder))
        rest = self.levels_of[folder].rest
        if has_classes:
            for level in rest[: self.depth]:
                template[level] = ""
            template[rest[0]] = "{label}" if self.depth == 1 else f"{{label:{self.depth}}}"
            rest = rest[self.depth :]
        elif rest and naming.is_image_folder(folder[rest[0]]) and self.depth:
            rest = rest[1:]
        is_trailing = not rest or rest[0] == len(folder) - len(rest)
        if is_mixed and is_trailing:  # the depth varies, so one wildcard covers all deeper folders
            for level in rest:
                template[level] = ""
            return tuple(template), "{id:*}" if self.has_links else "**/*"
        for number, level in enumerate(rest, 1):
            field = "{folder}" if number == 1 else f"{{folder{number}}}"
            template[level] = field if self.has_links else "*"
        return tuple(template), "{id}" if self.has_links else "*"

    def _patterns(self, folder: Folder, template: Folder, id: str) -> Iterator[tuple[str, str]]:
        """Yield each column of a folder's rows with its pattern."""

        def path(folders: Folder | None, group: Group) -> str:
            name = group.name_pattern.replace("{id}", id) if self.has_links else id
            return "/".join(filter(None, [*(folders or ()), name]))

        for link in self.links[folder]:
            yield "image", path(template, link.image)
            yield link.column, path(link.partner_folder(folder, template), link.partner)
        if not self.links[folder]:
            yield "image", path(template, Group(folder))

    def layout(self) -> Layout:
        by_split = collections.defaultdict(list)
        for folder, levels in self.levels_of.items():
            by_split[levels.split].append(folder)
        chosen = {split: self._rows_of_split(folders) for split, folders in by_split.items()}
        # The same patterns are made twice: with the splits' own folders, and with "{split}".
        spelled: dict[tuple[str, str], None] = {}
        general = {split: dict[tuple[str, str], None]() for split in chosen}
        for split, (folders, has_classes) in chosen.items():
            depths = {len(self.levels_of[folder].rest) for folder in folders}
            is_mixed = len(depths) > 1 or (not self.has_links and max(depths) > self.depth)
            shapes = {}
            for folder in folders:
                shape = self._template(folder, has_classes, is_mixed)
                shapes[shape, tuple(self.links[folder])] = folder
            for ((template, id), _), folder in shapes.items():
                for column, text in self._patterns(folder, template, id):
                    spelled[column, _in_split(text, split)] = None
                template = _with_split_field(template, self.levels_of[folder].split_levels)
                general[split] |= dict.fromkeys(self._patterns(folder, template, id))
        first, *others = general.values()
        is_general = bool(others) and all(other == first for other in others)
        is_general = is_general and all("{split" in text for _, text in first)
        layout = collections.defaultdict(list)
        for column, text in first if is_general else spelled:
            layout[column].append(text)
        return dict(layout)

    def check_classes(self, layout: Layout) -> None:
        """Raise DataError if the class folders may be splits, or have classes of their own."""
        names = {folder: name for folder in self.levels_of if (name := self.class_of(folder))}
        classes = set(names.values())
        is_split = any(it.split for it in self.levels_of.values())
        flat = {it.split: f for f, it in self.levels_of.items() if it.split and not it.rest}
        if beside := sorted(classes & flat.keys()):
            outer = "/".join(map(escaped, flat[beside[0]][:-1])) + "/{label}/*"
            kept = [text for text in layout["image"] if "{label}" in text]
            with_outer = ["{split=train}" + outer.lstrip("/"), *kept]
            raise unclear(
                self.files,
                f"{beside[0]!r} is a class in the splits' folders, and is also next to them",
                ("To train on the outer ones", {"image": with_outer}),
                ("To leave them out", {"image": kept}),
            )
        # Split words that may be classes: "train" among several, and "valid" next to "invalid".
        split_words = set(naming.SPLIT_NAMES)
        if len(classes) > 2:
            split_words.remove("train")
        if "invalid" in map(str.lower, classes):
            split_words.remove("valid")
        odd = [folder for folder, name in names.items() if name.lower() in split_words]
        if odd and not is_split and len(classes) > 1:
            own = "/".join([*map(escaped, odd[0]), "**/*"])
            rest = [_in_split(text, naming.DEFAULT_SPLIT) for text in layout["image"]]
            raise unclear(
                self.files,
                f"the folder {names[odd[0]]!r} is next to the classes, but is named as a split",
                ("If it is a split with no labels", {"image": [own, *rest]}),
                _AS_CLASSES,
            )
        inner = collections.defaultdict(set)
        for folder, name in names.items():
            below = (folder[level] for level in self.levels_of[folder].rest[1:])
            inner[name].add(next((k for k in below if not naming.is_image_folder(k)), ""))
        several = [name for name in sorted(inner) if len(inner[name]) > 1]
        if several and all("" not in some for some in inner.values()):
            lower = [text.replace("{label}/**/", "*/{label}/**/") for text in layout["image"]]
            example = f"{several[0]}/{min(inner[several[0]])}"
            raise unclear(
                self.files,
                f"the class folders have folders of their own, as in {example}",
                ("If the upper folders are the classes", layout),
                ("If the lower ones are", {"image": lower}),
                ("If both together are", "class_depth=2"),
            )


def _with_split_field(template: Folder, levels: tuple[int, ...]) -> Folder:
    """Put "{split}" at the split's levels: one folder, one twice, or corruption and severity."""
    names = [template[level] for level in levels]
    fields = ["{split}"] * len(levels) if len(set(names)) == 1 else ["{split:2}", ""]
    return tuple(dict(zip(levels, fields, strict=False)).get(k, v) for k, v in enumerate(template))


def _in_split(text: str, split: str | None) -> str:
    """Prefix a pattern with its split, unless its folders already name that split."""
    return text if split in (None, Pattern(text).split) else f"{{split={split}}}{text}"


def _split_in_name(folder: Folder, name: str) -> tuple[str, str, str] | None:
    """Return the split word in a file name, between patterns for the text on each side."""
    stem = posixpath.splitext(name)[0]
    word = None if folder and stem.startswith(folder[-1]) else naming.split_in(stem)[0]
    found = word and re.search(rf"(?i)(^|.)({word})(?![a-z])(.|$)", stem)
    if not found:
        return None
    before, after = (re.sub(r"[^\W_]", "", mark) for mark in (found[1], found[3]))
    head = "{head}" + escaped(before) if found[1] else ""
    tail = escaped(after) + "{id}" if found[3] else ""
    return head, found[2], tail


def _with_splits_in_names(files: FolderContents, layout: Layout) -> Layout:
    """Add splits to a layout if the file names give them, as in cat/train_7.jpg."""
    folders = spread(list(files.images), 16)
    named = [(f, k) for f in folders for k in spread(files.images[f], _NAMES_SAMPLED)]
    sampled = [form[1].lower() for pair in named if (form := _split_in_name(*pair))]
    if len(set(sampled)) < 2 or 5 * len(sampled) < len(named):
        return layout
    forms = collections.Counter(
        _split_in_name(f, k) for f, names in files.images.items() for k in names
    )
    unnamed = forms.pop(None, 0)

    def in_form(text: str, before: str, word: str, after: str) -> str:
        name, prefix = before + word + after, f"{{split={word.lower()}}}"
        if "{id}" in text:
            return prefix + text.replace("{id}", name)
        name = re.sub(r"\{head\}|\{id\}", "*", name) + ("" if after else ".*")
        return prefix + text.removesuffix("*") + name

    split = {
        column: [in_form(text, *form) for form in sorted(filter(None, forms)) for text in texts]
        for column, texts in layout.items()
    }
    if not are_few(unnamed, forms.total()):
        raise unclear(
            files,
            f"some files are named for the splits {some_of(sorted(set(sampled)), 4)}, "
            f"but {unnamed:,} are not",
            ("To leave those out", split),
            ("To take all as one split", layout),
        )
    return split


def _chosen_links(files: FolderContents, links: Sequence[Link]) -> list[Link]:
    """Choose among competing links.

    Of several kinds of mask, the one in a folder named "masks" wins. VOC or LabelMe files win over
    YOLO files, which are a conversion of them without the class names.
    """
    boxes = [link for link in links if link.column == "boxes"]
    named = {link.image for link in boxes if link.partner.extension != ".txt"}
    converted = {it for it in boxes if it.partner.extension == ".txt" and it.image in named}
    links = [link for link in links if link not in converted]
    masks = collections.defaultdict(list)
    for link in links:
        if link.column == "segmentation":
            masks[link.image].append(link)
    for rivals in masks.values():
        if len(rivals) == 1:
            continue
        others = [link for link in links if link not in rivals]
        plain = [link for link in rivals if "masks" in map(str.lower, link.partner.folder)]
        if len(plain) != 1:
            advice = (
                (f"For those in {link.partner}", _Planner(files, [*others, link], None).layout())
                for link in rivals
            )
            raise unclear(files, "its images have several kinds of mask", *advice)
        links = [*others, *plain]
    return links


def other_masks(files: FolderContents, links: Sequence[Link]) -> set[str]:
    """Return the folders of the masks that were found but not chosen."""
    rivals = set(links) - set(_chosen_links(files, links))
    return {"/".join(folder) for link in rivals for folder in link.folders(files).values()}


def propose(files: FolderContents, links: Sequence[Link], class_depth: int | None) -> Layout:
    """Return the layout that the folder names and the links between files suggest."""
    chosen = _chosen_links(files, [link for link in links if link.column])
    planner = _Planner(files, chosen, class_depth)
    layout = planner.layout()
    if planner.depth > 1 and not any("{label" in text for text in layout["image"]):
        folder, names = next(iter(files.images.items()))
        raise ConfigError(
            f"class_depth={class_depth}, but no image is that deep, as in "
            f"{'/'.join([*folder, names[0]])}"
        )
    if link := next((link for link in links if not link.is_certain), None):
        raise unclear(
            files,
            f"the files in {link.partner} may be partners of those in {link.image}, or a class",
            ("If they are partners", layout),
            _AS_CLASSES if link.image.folder != link.partner.folder else _WITHOUT_LABELS,
        )
    if class_depth is None and not planner.is_paired:
        planner.check_classes(layout)
    if not any(levels.split for levels in planner.levels_of.values()):
        layout = _with_splits_in_names(files, layout)
    link = next((link for link in links if not link.column), None)
    if link and len(layout) == 1 and not any("{label" in text for text in layout["image"]):
        raise unclear(
            files,
            f"the files in {link.partner} belong to the images, but are not annotations in a "
            "format that pixfeed reads",
            ("To take the images alone", layout),
        )
    return layout
