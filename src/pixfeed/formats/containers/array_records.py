"""ArrayRecord files, whose records are compressed in groups and so are copied out once."""

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError, require
from pixfeed.codecs import records
from pixfeed.formats.containers.members import Member, require_room
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_RECORDS_AT_ONCE = 256


def as_tfrecord(member: Member) -> Member:
    """The same records as a TFRecord file in the cache."""

    def build(writer: ShardWriter, _: object) -> None:
        module = require(
            "array_record.python.array_record_module",
            "Reading ArrayRecord",
            "'pixfeed[array-record]'",
        )
        require_room(member, writer.folder)
        writer.append({"bytes": np.empty(0, np.uint8)})
        reader = module.ArrayRecordReader(member.path)
        try:
            if not reader.ok():
                reader.close()  # which raises the reason
            for start in range(0, count := reader.num_records(), _RECORDS_AT_ONCE):
                some = reader.read(start, min(start + _RECORDS_AT_ONCE, count))
                writer.append(
                    {"bytes": np.frombuffer(b"".join(map(records.frame, some)), np.uint8)}
                )
                limits.check_expansion(member.path, member.size, writer.rows)
            reader.close()
        except RuntimeError as error:
            raise DataError(f"{member.path} is truncated or damaged ({error})") from error

    ((stamp, offset, size),) = (
        cached("array_record", 0, member.stamps, build).mapped("bytes").extents
    )
    return Member(member.path, stamp, offset, size, origins=tuple(member.stamps))
