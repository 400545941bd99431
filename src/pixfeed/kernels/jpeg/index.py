"""Checkpoints of the entropy decoder, which let it start in the middle of an unmodified JPEG.

An index is an array of int64: a checksum, the MCUs between checkpoints, the number of known
checkpoints, and then the checkpoints. Each holds a bit position in the unstuffed scan and three DC
values. Checkpoints are recorded as far as decoding has gone.

The checksum covers the other cells and the whole file. So an index that is half written, damaged or
for another file is ignored, and threads and processes need no lock.
"""

from pixfeed.kernels.codes import IndexSlot
from pixfeed.kernels.core.compiler import Array, i32, i64, internal, u8, u64
from pixfeed.kernels.core.memory import address, recast, zero_bytes
from pixfeed.kernels.core.random import bits
from pixfeed.kernels.core.records import reader_of
from pixfeed.kernels.core.simd import bitcast, constant, lane, load, splat
from pixfeed.kernels.core.system import read_at, write_at

_CHECKSUM, STRIDE, KNOWN, _FIRST = range(4)
_DC_BITS, _POSITION_BITS = 12, 28
_DC_MASK, _DC_ZERO = (1 << _DC_BITS) - 1, 1 << _DC_BITS - 1
_SHARE_OF_FILE = 34  # the file is at least this many times larger than its index

_slot_at = reader_of(IndexSlot)
# Arbitrary odd numbers, by which each lane's key advances.
_key_steps = constant(
    u64, [0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB, 0x2545F4914F6CDD1D]
)


@internal()
def _hash(data: Array, seed: int) -> int:
    """Hash bytes to detect accidents, not attacks. Each word has its own key, so order matters."""
    whole, key, total = len(data) // 32 * 32, _key_steps(), splat(0, u64, 4)
    for at in range(0, whole, 32):
        words = bitcast(load(data, at, 32), u64)
        mixed = words ^ key
        total += (mixed & 0xFFFFFFFF) * (mixed >> 32) + words
        key += _key_steps()
    result = bits(seed, len(data))
    for k in range(4):
        result = bits(result, i64(lane(total, k)))
    for at in range(whole, len(data)):
        result = bits(result, i64(data[at]))
    return int(result)


@internal(allocates=True)
def _checksum(cells: Array, file_hash: int) -> int:
    return _hash(recast(cells[STRIDE : _FIRST + cells[KNOWN]], u8), file_hash)


@internal(allocates=True)
def opened(slot: int, file: Array, units: int) -> tuple[Array, int]:
    """Return the index stored at an IndexSlot, or an empty one, and the file's hash.

    If there is no slot, or it is too small, the index has no room for checkpoints.
    """
    size = min(_slot_at(slot).size, len(file) // _SHARE_OF_FILE) if slot else 0
    room = size // 8 - _FIRST if 8 * len(file) < 1 << _POSITION_BITS else 0
    if room < 2:
        cells = recast(zero_bytes(8 * _FIRST), i64)
        cells[STRIDE] = units
        return cells, 0
    stride = (units - 1) // room + 1
    room = (units - 1) // stride + 1
    cells, file_hash = recast(zero_bytes(8 * (_FIRST + room)), i64), _hash(file, 0)
    read_at(i32(_slot_at(slot).descriptor), address(cells), 8 * len(cells), _slot_at(slot).offset)
    is_valid = cells[STRIDE] == stride and 0 <= cells[KNOWN] <= room
    if not (is_valid and cells[_CHECKSUM] == _checksum(cells, file_hash)):
        cells[STRIDE], cells[KNOWN] = stride, 0
    return cells, file_hash


@internal(allocates=True)
def save(cells: Array, file_hash: int, slot: int) -> None:
    """Write the index to its slot. A failed write, as to a pack, only makes later epochs slower."""
    cells[_CHECKSUM] = _checksum(cells, file_hash)
    size = 8 * (_FIRST + cells[KNOWN])
    write_at(i32(_slot_at(slot).descriptor), address(cells), size, _slot_at(slot).offset)


@internal(inline=True)
def next_unknown(cells: Array) -> int:
    """Return the MCU of the next checkpoint to record, or -1 if there is no room for it."""
    return int(cells[KNOWN] * cells[STRIDE]) if _FIRST + cells[KNOWN] < len(cells) else -1


@internal()
def learn(cells: Array, position: int, dc: Array) -> None:
    packed = position
    for c in range(3):
        if not 0 <= dc[c] + _DC_ZERO <= _DC_MASK:  # only in a damaged file
            return
        packed = packed << _DC_BITS | dc[c] + _DC_ZERO
    cells[_FIRST + cells[KNOWN]] = packed
    cells[KNOWN] += 1


@internal()
def recall(cells: Array, number: int, dc: Array) -> int:
    """Fill `dc` from a known checkpoint, and return its bit position."""
    packed = cells[_FIRST + number]
    for c in range(3):
        dc[c] = (packed >> (2 - c) * _DC_BITS & _DC_MASK) - _DC_ZERO
    return int(packed >> 3 * _DC_BITS & (1 << _POSITION_BITS) - 1)
