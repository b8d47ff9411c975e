"""Parses a binary ONNX file without the data of its large tensors.

protobuf parses only whole messages, so the file is first copied without that data, field by field.
"""

import mmap
import sys
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from onnxlab.model.recognition import PROTOBUF_LIMIT_BYTES, DamagedError
from onnxlab.model.wire import after_short_nodes, encoded, field_at

KEPT_BYTES = 64 * 1024
"""A tensor with no more data than this keeps it."""

_MAX_DEPTH = 100
_TENSOR = onnx.TensorProto.DESCRIPTOR
_VARINT_DATA = {"int32_data", "int64_data", "uint64_data"}
_DATA = {"raw_data", "float_data", "double_data", *_VARINT_DATA}
# Written element by element: walking a forest's million thresholds would take seconds.
_LISTS = {"floats", "ints", "strings", "string_data", *_DATA}
_MARK = "onnxlab.left_out"


class LeftOut(NamedTuple):
    """The place in the graph's file of a tensor's data that was not read."""

    field: str
    offset: int
    length: int

    @property
    def varints(self) -> bool:
        return self.field in _VARINT_DATA


def left_out(tensor: onnx.TensorProto) -> LeftOut | None:
    """Return where a tensor's data lies if the reader left it out, and else None."""
    for entry in tensor.external_data:
        if entry.key == _MARK:
            field, offset, length = entry.value.split()
            return LeftOut(field, int(offset), int(length))
    return None


def has_data(tensor: onnx.TensorProto) -> bool:
    """Return whether `onnx.numpy_helper.to_array` can read a tensor with no file."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return False
    typed = (getattr(tensor, name) for name in (*_DATA, "string_data") if name != "raw_data")
    return tensor.HasField("raw_data") or any(typed) or 0 in tensor.dims


def left_out_field(place: LeftOut) -> bytes:
    """Return the encoded field that records in a tensor where its data lies.

    The field is an entry of `external_data`. `data_location` is left alone, so nothing takes the
    entry for an external file.
    """
    entry = onnx.StringStringEntryProto(key=_MARK, value=" ".join(map(str, place)))
    field: bytes = onnx.TensorProto(external_data=[entry]).SerializeToString()
    return field


def _without_large_data(data: mmap.mmap, start: int, end: int, message: Any, depth: int) -> bytes:
    """Copy the message in `data[start:end]`, without the data of any large tensor in it."""
    if depth > _MAX_DEPTH:
        raise DamagedError("nested too deeply")
    fields = message.fields_by_number
    pieces, at, copied, marked = [], start, start, False
    while (at := after_short_nodes(data, at, end)) < end:
        key, first, last = field_at(data, at)
        field = fields.get(key >> 3)
        large = field and last - first > KEPT_BYTES and last <= end
        if large and field.message_type:
            inner = _without_large_data(data, first, last, field.message_type, depth + 1)
            pieces += [data[copied:at], encoded(key), encoded(len(inner)), inner]
            copied = last
        elif large and message is _TENSOR and field.name in _DATA and not marked:
            pieces += [data[copied:at], left_out_field(LeftOut(field.name, first, last - first))]
            copied, marked = last, True
            # The kernel maps the pages round each one that is read, and counts them as ours.
            if sys.platform != "win32":
                data.madvise(mmap.MADV_DONTNEED)
        elif field and field.name in _LISTS and last > first:
            return data[start:end]
        at = last
    if at > end:
        raise DamagedError("a field runs past the end of its message")
    return b"".join([*pieces, data[copied:end]])


def read_skeleton(path: Path) -> onnx.ModelProto:
    """Parse a binary model without its large tensors' data. Raises DamagedError.

    The result is for reading only: saved again, it would lack the weights that were left out.
    """
    size = path.stat().st_size
    if size > PROTOBUF_LIMIT_BYTES:
        raise DamagedError("larger than a protobuf can be")
    try:
        if size <= KEPT_BYTES:
            return onnx.load_model_from_string(path.read_bytes())
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            light = _without_large_data(data, 0, size, onnx.ModelProto.DESCRIPTOR, 0)
        return onnx.load_model_from_string(light)
    except (DecodeError, IndexError) as error:  # The latter, if the file ends inside a field.
        raise DamagedError from error
