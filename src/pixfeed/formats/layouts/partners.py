"""Detection of partner files, such as the mask or caption of each image, from samples."""

import bisect
import collections
import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pixfeed.base.errors import DataError
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import evidence, naming, patterns

T = TypeVar("T")
Folder = tuple[str, ...]  # the parts of a relative path

_LEAST_SHARE = 0.2  # the fraction of all images below which partners are a coincidence
_MOST_JOINED = 3  # images that one mask may join into a row
_FOLDERS_OF_A_SHAPE, _MOST_FOLDERS, _NEIGHBOURS = 6, 48, 10
_NAMES_SAMPLED, _IDS_TRIED, _PAIRS_READ = 48, 8, 3
_MOST_GROUPS = 12  # that are tried in one folder
_PREFIX = re.compile(r"^[^\W\d_]+(?:[-_. ]|(?=\d))")
_SUFFIX_START = re.compile(r"[-_. ](?=[^\W\d_]|\d[^\W\d_])|(?<=\d)(?=[^\W\d_])")


class FolderContents(NamedTuple):
    """The names in each folder, sorted, and a way to open a file by its path."""

    images: Mapping[Folder, Sequence[str]]
    others: Mapping[Folder, Sequence[str]]
    member: Callable[[str], Member]
    name: str  # of the source, for messages
    archive: str = ""  # the name of its archive, which the top folder may repeat


class Group(NamedTuple):
    """The files of a folder whose names are an id between a prefix and a suffix."""

    folder: Folder
    prefix: str = ""
    suffix: str = ""
    extension: str = ""  # "" matches any image extension
    has_id: bool = True  # if not, it is one file, and the folder stands for the row

    @property
    def is_text(self) -> bool:
        return bool(self.extension) and not naming.looks_like_image(self.extension)

    @property
    def name_pattern(self) -> str:
        before, after = patterns.escaped(self.prefix), patterns.escaped(self.suffix)
        return f"{before}{'{id}' if self.has_id else ''}{after}{self.extension or '.*'}"

    def __str__(self) -> str:
        return "/".join([*self.folder, self.name_pattern.replace("{id}", "*")])

    def id_of(self, name: str) -> str | None:
        stem, extension = posixpath.splitext(name)
        rest = stem[len(self.prefix) : len(stem) - len(self.suffix)]
        fits = self.prefix + rest + self.suffix == stem and self.extension in ("", extension)
        return rest if fits and bool(rest) == self.has_id else None


def _differing(first: Folder, second: Folder) -> tuple[int, Folder, Folder]:
    """Return the first level at which two paths differ, and the differing part of each."""
    start = len(posixpath.commonprefix([first, second]))
    end = len(posixpath.commonprefix([first[start:][::-1], second[start:][::-1]]))
    return start, first[start : len(first) - end], second[start : len(second) - end]


def _split_of(group: Group) -> str | None:
    words = evidence.words_of("/".join(group.folder))
    return next((word for word in reversed(words) if word in naming.SPLIT_NAMES), None)


def _differing_words(first: Group, second: Group) -> tuple[list[str], list[str]]:
    _, old, new = _differing(first.folder, second.folder)
    own = evidence.words_of(" ".join([*old, first.prefix, first.suffix]))
    other = evidence.words_of(" ".join([*new, second.prefix, second.suffix]))
    return [word for word in own if word not in other], [word for word in other if word not in own]


class Link(NamedTuple):
    """A group of images and a group with one file for each. It applies to all similar folders."""

    image: Group
    partner: Group
    column: str  # "" for annotations in a format that pixfeed does not read
    is_certain: bool = True  # if not, the partners may as well be another class

    @property
    def replaced(self) -> range:
        """The path levels at which the image folder differs from the partner folder."""
        start, old, _ = _differing(self.image.folder, self.partner.folder)
        return range(start, start + len(old))

    def partner_folder(self, folder: Folder, spelled: Folder | None = None) -> Folder | None:
        """Return the folder that would hold the partners of a folder's images, or None.

        If `spelled` gives `folder` as a pattern, the result is a pattern too.
        """
        start, old, new = _differing(self.image.folder, self.partner.folder)
        spelled = folder if spelled is None else spelled
        if not old and not new:
            return spelled
        if folder[start : start + len(old)] != old or (
            not old and len(folder) != len(self.image.folder)
        ):
            return None
        written = new if spelled is folder else tuple(map(patterns.escaped, new))
        return spelled[:start] + written + spelled[start + len(old) :]

    def folders(self, files: FolderContents) -> dict[Folder, Folder]:
        """Map each image folder that has such partners to the folder that holds them."""
        among = files.others if self.partner.is_text else files.images
        found = {folder: self.partner_folder(folder) for folder in files.images}
        return {
            folder: other
            for folder, other in found.items()
            if other is not None
            and any(self.partner.id_of(k) is not None for k in among.get(other, ()))
        }


def spread(items: Sequence[T], count: int, run: int = 1) -> list[T]:
    """Sample about `count` items evenly, in runs of `run`, since partners are often adjacent."""
    if len(items) <= count:
        return list(items)
    starts = {k * (len(items) - run) // (count // run - 1) for k in range(count // run)}
    return [items[k] for k in sorted({start + k for start in starts for k in range(run)})]


def _groups_among(folder: Folder, names: Sequence[str], is_text: bool) -> list[Group]:
    """Return the groups that a folder's names may form, the simplest first."""
    counts: collections.Counter[Group] = collections.Counter()
    has_several_kinds = len({posixpath.splitext(name)[1] for name in names}) > 1
    for stem, extension in map(posixpath.splitext, names):
        prefixes = {"", *_PREFIX.findall(stem)}
        suffixes = {"", *[stem[found.start() :] for found in _SUFFIX_START.finditer(stem)][-3:]}
        extensions = [] if is_text else [""]
        if is_text or has_several_kinds:
            extensions.append(extension)
        groups = [Group(folder, a, b, c) for a in prefixes for b in suffixes for c in extensions]
        counts.update(group for group in groups if group.id_of(stem + extension))
        if len(names) <= _IDS_TRIED and folder and not any(map(str.isdigit, stem)):
            counts[Group(folder, stem, "", extensions[0], has_id=False)] = len(names)
    least = 1 if len(names) <= _IDS_TRIED else len(names) // 8 + 1
    common = [it for it in counts if counts[it] >= least and (it.extension or not is_text)]
    common.sort(key=lambda it: (not it.has_id, len(it.prefix + it.suffix), it.extension, it))
    return common[:_MOST_GROUPS]


class _Match(NamedTuple):
    """A group of images whose ids are those of a possible partner."""

    group: Group
    files: list[tuple[str, str]]  # the paths of a few images and of their partners
    distance: int
    words: tuple[list[str], list[str]]  # that only the image's path has, and only the partner's

    @property
    def is_named_as_image(self) -> bool:
        return evidence.says("image", self.words[0])


class _Search:
    def __init__(self, files: FolderContents) -> None:
        self.files = files
        self.look_at = functools.cache(self._look_at)
        self.groups = functools.cache(self._groups)
        self.alike: dict[tuple[Folder, Folder], list[Folder]] = collections.defaultdict(list)
        for folder in files.images:
            for level in range(len(folder)):
                self.alike[folder[:level], folder[level + 1 :]].append(folder)

    def _look_at(self, path: str) -> evidence.Look | None:
        try:
            return evidence.look_at(self.files.member(path).read())
        except DataError:  # it is reported when its row is read
            return None

    def _groups(self, folder: Folder, is_text: bool) -> dict[Group, list[str]]:
        """Map each possible group of a folder to the sampled names that belong to it."""
        among = (self.files.others if is_text else self.files.images).get(folder, ())
        names = [k for k in spread(among, _NAMES_SAMPLED, 8) if not (is_text and naming.is_note(k))]
        groups = _groups_among(folder, names, is_text)
        return {group: [k for k in names if group.id_of(k) is not None] for group in groups}

    def neighbours(self, folder: Folder) -> list[Folder]:
        """Return the image folders that a folder of partners most likely belongs to."""
        found = {folder, folder[:-1], *spread(list(self.files.images), _MOST_FOLDERS)}
        for level in range(len(folder)):
            found.update(spread(self.alike[folder[:level], folder[level + 1 :]], _MOST_FOLDERS))

        def remoteness(other: Folder) -> tuple[bool, bool, int, Folder]:
            _, old, new = _differing(other, folder)
            is_named = evidence.says("image", evidence.words_of("/".join(old)))
            return other != folder, not is_named, max(len(old), len(new)), other

        return sorted(filter(self.files.images.__contains__, found), key=remoteness)[:_NEIGHBOURS]

    def _file(self, group: Group, id: str, other_than: str) -> str | None:
        """Return the path of a group's file with this id, or None."""
        names = (self.files.others if group.is_text else self.files.images)[group.folder]
        at = bisect.bisect_left(names, f"{group.prefix}{id}{group.suffix}.")
        paths = ("/".join([*group.folder, k]) for k in names[at : at + 4] if group.id_of(k) == id)
        return next((path for path in paths if path != other_than), None)

    def _shared(self, group: Group, other: Group) -> list[tuple[str, str]]:
        """Pair sampled files of two groups by id. The result is empty if most have no match."""
        names = spread(self.groups(group.folder, group.is_text)[group], _IDS_TRIED)
        pairs = []
        for tried, name in enumerate(names, 1):
            path = "/".join([*group.folder, name])
            if match := self._file(other, str(group.id_of(name)), path):
                pairs.append((path, match))
            elif 2 * (tried - len(pairs)) > len(names):
                return []
        return pairs

    def matches(self, partner: Group, neighbours: Sequence[Folder]) -> Iterator[_Match]:
        if not partner.has_id:
            neighbours = [folder for folder in neighbours if folder == partner.folder]
        for folder in neighbours:
            taken: set[str] = set()
            for group in self.groups(folder, False):
                if group == partner or group.has_id != partner.has_id:
                    continue
                splits = {_split_of(group), _split_of(partner)}
                # Where only the extension tells them apart, each group needs its own.
                is_beside = group[:3] == partner[:3] and not partner.is_text
                is_within = is_beside and not (group.extension and partner.extension)
                if is_within or len(splits - {None}) > 1:
                    continue
                pairs = [pair[::-1] for pair in self._shared(partner, group)]
                if len(splits) > 1:  # the masks of all splits may share one folder
                    pairs = pairs or self._shared(group, partner)
                if pairs and taken.isdisjoint(image for image, _ in pairs):
                    taken.update(image for image, _ in pairs)
                    _, old, new = _differing(folder, partner.folder)
                    some = spread(pairs, _IDS_TRIED if partner.is_text else _PAIRS_READ)
                    words = _differing_words(group, partner)
                    yield _Match(group, some, max(len(old), len(new)), words)

    def looks(self, match: _Match) -> evidence.Pairs:
        found = [(self.look_at(first), self.look_at(second)) for first, second in match.files]
        return [(first, second) for first, second in found if first and second]

    def text_links(self, partner: Group, matches: list[_Match]) -> Iterator[Link]:
        for nearest in _nearest(matches):
            named = [match for match in nearest if match.is_named_as_image]
            if len(chosen := named or nearest) == 1:
                texts = [self.files.member(path) for _, path in chosen[0].files]
                yield Link(chosen[0].group, partner, evidence.column_of_texts(texts) or "")

    def image_links(self, partner: Group, matches: list[_Match]) -> Iterator[Link]:
        verdicts = {}
        for match in matches:
            if verdict := evidence.verdict(*match.words, self.looks(match)):
                verdicts[match.group] = verdict
        matches = [match for match in matches if match.group in verdicts]
        if all(verdict.kind == "image" for verdict in verdicts.values()):
            # Of several scales, all belong to the largest.
            scales = [evidence.scale_between(self.looks(match)) or 1 for match in matches]
            matches = [it for it, k in zip(matches, scales, strict=True) if k > 0.95 * max(scales)]
        for nearest in _nearest(matches):
            nearest.sort(key=lambda match: not match.is_named_as_image)
            image, *joined = (match.group for match in nearest)
            verdict = verdicts[image]
            if verdict.kind == "mask" and len(nearest) <= _MOST_JOINED:
                # Masks that were saved at another scale are kept as a second image.
                fits = evidence.scale_between(self.looks(nearest[0])) in (None, 1)
                yield Link(image, partner, "segmentation" if fits else _column_name(image, partner))
                yield from (Link(image, other, _column_name(image, other)) for other in joined)
            elif verdict.kind == "mask" and verdict.by_name:
                yield Link(image, partner, "segmentation", is_certain=False)
            elif verdict.kind != "mask" and (verdict.by_name or not joined):
                yield Link(image, partner, _column_name(image, partner), verdict.kind == "image")


def _nearest(matches: Sequence[_Match]) -> Iterator[list[_Match]]:
    """Yield, for each split, the matches whose folders are nearest to the partner's."""
    for split in dict.fromkeys(_split_of(match.group) for match in matches):
        own = [match for match in matches if _split_of(match.group) == split]
        least = min(match.distance for match in own)
        yield sorted(match for match in own if match.distance == least)


def _column_name(image: Group, partner: Group) -> str:
    """Name a second image's column by the words that only its path has, such as "depth"."""
    _, old, new = _differing(image.folder, partner.folder)
    own = re.findall(r"[^\W_]+", " ".join([*old, image.prefix, image.suffix]).lower())
    words = re.findall(r"[^\W_]+", " ".join([*new, partner.prefix, partner.suffix]).lower())
    name = "_".join(dict.fromkeys(k for k in words if k not in own and k not in naming.SPLIT_NAMES))
    taken = (*patterns.RESERVED, *patterns.TEXT_COLUMNS, "image", "segmentation", "id", "folder")
    return name if name.isidentifier() and name not in taken else "second_image"


def _samples_of_each_shape(folders: Mapping[Folder, Sequence[str]]) -> list[Folder]:
    """Sample a few folders for each combination of depth, split, role word and extension."""
    shapes = collections.defaultdict(list)
    for folder, names in folders.items():
        words = evidence.words_of("/".join(folder))
        telling = tuple(k for k in words if k in naming.SPLIT_NAMES or evidence.is_informative(k))
        shapes[len(folder), telling, posixpath.splitext(names[-1])[1]].append(folder)
    samples = [spread(some, _FOLDERS_OF_A_SHAPE, 2) for some in shapes.values()]
    ranked = sorted((rank, folder) for some in samples for rank, folder in enumerate(some))
    return [folder for _, folder in ranked[:_MOST_FOLDERS]]


def links_among(files: FolderContents) -> list[Link]:
    """Find the groups of files that belong to images, by their names and their content."""
    search = _Search(files)
    links: list[Link] = []
    explained: set[Group] = set()  # the partners of the links so far, in all their folders
    for is_text in (False, True):
        for folder in _samples_of_each_shape(files.others if is_text else files.images):
            groups = search.groups(folder, is_text)
            neighbours = search.neighbours(folder)
            for group, names in groups.items():
                taken = {name for it in groups.keys() & explained for name in groups[it]}
                if 2 * len(taken.intersection(names)) > len(names):
                    continue
                found = search.matches(group, neighbours)
                matches = [match for match in found if match.group not in explained]
                for link in (search.text_links if is_text else search.image_links)(group, matches):
                    links.append(link)
                    folders = link.folders(files).values()
                    explained.update(link.partner._replace(folder=it) for it in folders)
    links = [link for link in links if link.image not in explained or not link.is_certain]
    return [link for link in links if not _is_chance(link, files)]


def _is_chance(link: Link, files: FolderContents) -> bool:
    """Return whether a link only comes from a few files that happen to share their names."""
    partner = link.partner
    words = evidence.words_of(f"{partner.prefix} {partner.suffix}")
    if partner.is_text or partner.folder != link.image.folder or evidence.says("mask", words):
        return False
    names = (name for folder in link.folders(files).values() for name in files.images[folder])
    count = sum(partner.id_of(name) is not None for name in names)
    return count < _LEAST_SHARE * sum(map(len, files.images.values()))
