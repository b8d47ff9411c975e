"""Steps through the fields of a protobuf file without parsing them."""

import mmap
from collections.abc import Iterator

from onnxlab.model.recognition import DamagedError

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    byte = data[at]
    value, shift = byte & 0x7F, 0
    while byte > 0x7F:
        at, shift = at + 1, shift + 7
        if shift > 63:
            raise DamagedError("a number does not end")
        byte = data[at]
        value |= (byte & 0x7F) << shift
    return value, at + 1


def encoded(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + encoded(value >> 7)


def field_at(data: mmap.mmap, at: int) -> tuple[int, int, int]:
    """Return the key of the field at `at`, and where its value starts and ends."""
    key, start = varint(data, at)
    kind = key & 7
    if key < 8 or kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
        raise DamagedError("not a protobuf field")
    if kind in _FIXED_BYTES:
        return key, start, start + _FIXED_BYTES[kind]
    value, after = varint(data, start)
    return (key, start, after) if kind == _VARINT else (key, after, after + value)


def after_short_nodes(data: mmap.mmap, at: int, end: int) -> int:
    """Skip a run of small nodes, and return where it ends.

    Most of a large graph is field 1 with a length of one or two bytes, so that has this fast path.
    """
    while at < end and data[at] == 0x0A:
        if (low := data[at + 1]) < 0x80:
            at += 2 + low
        elif (high := data[at + 2]) < 0x80:
            at += 3 + (low & 0x7F | high << 7)
        else:
            break
    return at


def spans(data: mmap.mmap, message: range, *numbers: int) -> Iterator[range]:
    """Yield where the values lie that a path of field numbers leads to from a message."""
    at = message.start
    while at < message.stop:
        key, start, at = field_at(data, at)
        if at > message.stop:
            raise DamagedError("a field runs past the end of its message")
        if key >> 3 == numbers[0]:
            value = range(start, at)
            yield from spans(data, value, *numbers[1:]) if numbers[1:] else [value]
