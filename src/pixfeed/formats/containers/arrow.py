"""Batched reading of Parquet files, and of the Arrow files of Hugging Face's `save_to_disk`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.formats.containers.members import Member

BATCH_ROWS = 64  # few, since a row may hold an image


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def is_arrow(member: Member) -> bool:
    return member.name.endswith(".arrow") and member.head.startswith(b"\xff\xff\xff\xff")


@contextlib.contextmanager
def _opened(member: Member) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    with member.plain().open() as file:
        try:
            if is_arrow(member):
                yield pyarrow.ipc.open_stream(file)
            else:
                yield parquet.ParquetFile(
                    file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
        except pyarrow.ArrowNotImplementedError as error:
            raise DataError(f"{member.path} has what this pyarrow cannot read ({error})") from error
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise DataError(f"{member.path} is truncated or damaged ({error})") from error


def schema_of(member: Member) -> Any:
    with _opened(member) as file:
        return file.schema if is_arrow(member) else file.schema_arrow


def batches(member: Member, columns: Sequence[str] | None, rows: int = BATCH_ROWS) -> Iterator[Any]:
    if missing := set(columns or ()) - set(schema_of(member).names):
        raise DataError(f"{member.path} lacks the column {min(missing)!r}")
    size = 0
    with _opened(member) as file:
        for batch in file if is_arrow(member) else file.iter_batches(rows, columns=columns):
            size += batch.nbytes
            limits.check_expansion(member.path, member.size, size)
            for start in range(0, len(batch), rows):
                yield (batch.select(columns) if columns else batch).slice(start, rows)
