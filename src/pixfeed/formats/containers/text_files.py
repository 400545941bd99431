"""Text files as people save them: any usual encoding and line ending."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

from pixfeed.base.errors import ConfigError, DataError, warn
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers.members import Member

GUESSED = "cp1252"  # what Excel writes as plain "CSV"; nearly any bytes are valid in it
_USUAL = ("utf_8", "utf_16", GUESSED, "utf_16_le", "utf_16_be")
_SAMPLE_BYTES = 1 << 24
_REMEDY = "Save it as UTF-8 or, for a table, pass encoding=."


def encoding_of(data: bytes, name: str, encoding: str | None = None) -> str:
    """The codec for these bytes: `encoding` if they are valid in it, or else a usual one."""
    import charset_normalizer

    if encoding is not None:
        try:
            encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        except (LookupError, TypeError):
            raise ConfigError(f"encoding={encoding!r} is not one that Python knows") from None
    allowed = [*_USUAL] if encoding is None else [encoding]
    # Its own ranking puts cp1252 above valid UTF-8 where a text has many symbols.
    matches = sorted(
        charset_normalizer.from_bytes(
            data, cp_isolation=allowed, threshold=1.0, preemptive_behaviour=False
        ),
        key=lambda match: (
            "\0" in str(match).rstrip("\0"),
            "utf_8" not in match.could_be_from_charset,
            GUESSED not in match.could_be_from_charset,
        ),
    )
    if not matches:
        raise DataError(f"{name} is not {encoding or 'UTF-8, UTF-16 or cp1252'} text. {_REMEDY}")
    return encoding or ("utf_8" if data.isascii() and b"\0" not in data else matches[0].encoding)


@contextlib.contextmanager
def opened(member: Member, encoding: str | None = None) -> Iterator[IO[str]]:
    """The file as text, with "\\n" for any line ending. Its `encoding` says how it was read."""
    with member.plain().open() as file:
        sample = file.read(_SAMPLE_BYTES)
        if file.read(1):  # cut it after a line's end, which takes two bytes in UTF-16
            sample = sample[: (end := sample.rfind(b"\n", 0, -1) + 1) + (sample[end] == 0)]
        codec = encoding_of(sample, member.path, encoding)
        del sample
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, codec)
        except UnicodeError as error:
            raise DataError(f"{member.path} is not all {codec} ({error}). {_REMEDY}") from error


def doubts(member: Member, codec: str, encoding: str | None) -> list[Sequence[Any]]:
    """The assumption behind reading a table in this codec, if there is one."""
    what = f"{member.name} is not UTF-8, and was read as {GUESSED}"
    is_guess = encoding is None and codec == GUESSED
    return (
        [Assumption(what, "Pass encoding= to say which it is", ("encoding",))] if is_guess else []
    )


def _tidy(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def text_of(member: Member) -> str:
    data = member.plain().read()
    codec = encoding_of(data, member.path)
    if codec == GUESSED:
        warn(f"{member.path} is not UTF-8, and was read as {GUESSED}. {_REMEDY}")
    return _tidy(data.decode(codec))


def caption_of(member: Member) -> str:
    """One of very many short texts, for nearly all of which `text_of` would be too slow."""
    with contextlib.suppress(UnicodeError):
        if "\0" not in (text := member.read().decode()):
            return _tidy(text)
    return text_of(member)


def lines(member: Member) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(text_of(member).split("\n"), 1):
        if line := line.strip():
            yield number, line


def whole_number(text: str) -> int | None:
    """3, also as a spreadsheet or NumPy may write it: +3, 3.0, 3,00, 3.000e+00."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[0-9]{1,15}([.,]0+)?", text):
        return int(re.split(r"[.,]", text)[0])
    if re.fullmatch(r"[+-]?[0-9](\.[0-9]+)?[eE]\+?0?[0-9]", text) and float(text).is_integer():
        return int(float(text))
    return None
