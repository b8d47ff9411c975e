"""Reads the tables of a FlatBuffer by slot number, checking every offset against the file."""

import mmap
import struct
from dataclasses import dataclass
from typing import Any

from onnxlab.model.recognition import DamagedError


def _read(data: mmap.mmap, code: str, at: int) -> tuple[Any, ...]:
    if not 0 <= at <= len(data) - struct.calcsize(f"<{code}"):
        raise DamagedError
    return struct.unpack_from(f"<{code}", data, at)


def _follow(data: mmap.mmap, at: int) -> int:
    return at + int(_read(data, "I", at)[0])


@dataclass(frozen=True)
class Table:
    """One table of a FlatBuffer. An absent field reads as zero or as empty.

    A slot is a field's number in the schema, and a code is a type as `struct` writes it.
    """

    data: mmap.mmap
    at: int

    @classmethod
    def root(cls, data: mmap.mmap) -> "Table":
        return cls(data, _follow(data, 0))

    def _place(self, slot: int) -> int:
        directory = self.at - _read(self.data, "i", self.at)[0]
        entry = 4 + 2 * slot
        if entry >= _read(self.data, "H", directory)[0]:
            return 0
        offset: int = _read(self.data, "H", directory + entry)[0]
        return offset and self.at + offset

    def _vector(self, reference: int, item_bytes: int) -> range:
        if not reference:
            return range(0)
        at = _follow(self.data, reference)
        end = at + 4 + _read(self.data, "I", at)[0] * item_bytes
        if end > len(self.data):
            raise DamagedError
        return range(at + 4, end, item_bytes)

    def _bytes(self, reference: int) -> bytes:
        span = self._vector(reference, 1)
        return self.data[span.start : span.stop]

    def has(self, slot: int) -> bool:
        return bool(self._place(slot))

    def span(self, slot: int, item_bytes: int = 1) -> range:
        """Return the positions of a vector's items in the file."""
        return self._vector(self._place(slot), item_bytes)

    def number(self, slot: int, code: str) -> Any:
        return _read(self.data, code, at)[0] if (at := self._place(slot)) else 0

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        span = self.span(slot, struct.calcsize(code))
        return _read(self.data, f"{len(span)}{code}", span.start)

    def blob(self, slot: int) -> bytes:
        return self._bytes(self._place(slot))

    def blobs(self, slot: int) -> list[bytes]:
        return [self._bytes(at) for at in self.span(slot, 4)]

    def text(self, slot: int) -> str:
        return self.blob(slot).decode(errors="replace")

    def texts(self, slot: int) -> list[str]:
        return [blob.decode(errors="replace") for blob in self.blobs(slot)]

    def table(self, slot: int) -> "Table":
        if not (at := self._place(slot)):
            raise DamagedError
        return Table(self.data, _follow(self.data, at))

    def tables(self, slot: int) -> list["Table"]:
        return [Table(self.data, _follow(self.data, at)) for at in self.span(slot, 4)]
