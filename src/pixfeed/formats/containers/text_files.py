"""Reading of text in UTF-8, UTF-16 with a BOM or a given encoding, with any line ending."""

import codecs
import functools
import io
import re
from collections.abc import Generator, Iterator

import webencodings

from pixfeed.base import limits
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.formats.containers.members import Member

_BLOCK = 1 << 16


def checked_encoding(encoding: object) -> str | None:
    """Validate the `encoding` argument of `load`, and return its canonical name."""
    try:
        return None if encoding is None else codecs.lookup(encoding).name  # type: ignore[arg-type]
    except (LookupError, TypeError):
        raise ConfigError(f"encoding={encoding!r} is not one that Python knows") from None


def not_text(where: str, encoding: str | None, error: Exception) -> DataError:
    return DataError(
        f"{where} is not {encoding or 'UTF-8'} text ({error}). Pass encoding= to say what it is, "
        "such as encoding='cp1252' for what Windows saves in Western languages."
    )


def _codec(encoding: str | None) -> webencodings.Encoding:
    return webencodings.Encoding(encoding or "utf-8", codecs.lookup(encoding or "utf-8"))


def decoded(data: bytes, where: str, encoding: str | None = None) -> str:
    try:
        return str(webencodings.decode(data, _codec(encoding), errors="strict")[0])
    except UnicodeError as error:
        raise not_text(where, encoding, error) from None


def text_of(member: Member) -> str:
    """Read a file's text, with every line ending turned into "\\n"."""
    is_compressed = member.name.endswith((".gz", ".bz2", ".xz"))
    data = (member.plain() if is_compressed else member).read()
    text = decoded(data, member.path, member.encoding)
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def lines(member: Member) -> Iterator[tuple[int, str]]:
    """Yield the 1-based number and the stripped text of each line that is not blank."""
    for number, line in enumerate(text_of(member).split("\n"), 1):
        if line := line.strip():
            yield number, line


def pieces(member: Member, block: int = _BLOCK) -> Iterator[str]:
    """Yield the text of a file of any size in pieces, with "\\n" for line ends."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    size = 0
    with member.open(unwrap=True) as file:
        blocks = iter(functools.partial(file.read, block), b"")
        try:
            for piece in webencodings.iter_decode(blocks, _codec(member.encoding), "strict")[0]:
                size += len(piece)
                limits.check_expansion(member.path, member.size, size)
                yield newlines.decode(piece)
        except UnicodeError as error:
            raise not_text(member.path, member.encoding, error) from None


def runs_of_lines(member: Member, block: int = _BLOCK) -> Generator[str, None, None]:
    """Yield the text of a file of any size in pieces that end at a line break."""
    rest = ""
    count = 0
    for piece in pieces(member, block):
        lines, newline, after = piece.rpartition("\n")
        if newline:
            yield rest + lines + newline
            rest = ""
        rest += after
        count += piece.count("\n")
        if len(rest) > limits.MAX_LINE:
            raise DataError(
                f"{member.path}, line {count + 1}: it is past the limit of {limits.MAX_LINE:,} "
                "characters in a line"
            )
    if rest:
        yield rest + "\n"


def each_line(member: Member) -> Generator[str, None, None]:
    for run in runs_of_lines(member):
        yield from io.StringIO(run)


def whole_number(text: str) -> int | None:
    """Parse an integer, also in forms such as +3, 3.0, 3,00 and 3.000e+00, or return None."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[0-9]{1,15}([.,]0+)?", text):
        return int(re.split(r"[.,]", text)[0])
    if re.fullmatch(r"[+-]?[0-9](\.[0-9]+)?[eE]\+?0?[0-9]", text) and float(text).is_integer():
        return int(float(text))
    return None
