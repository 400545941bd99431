"""Text files as people save them: any usual encoding and line ending."""

import codecs
import re
from collections.abc import Iterator

from pixfeed.formats.containers.members import Member


def decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif data[1:8:2] == bytes(4) or data[0:8:2] == bytes(4):
        text = data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    else:
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")  # what Excel writes as plain "CSV"
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def text_of(member: Member) -> str:
    return decode(member.plain().read())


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
