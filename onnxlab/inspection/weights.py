"""Reads stored tensors a piece at a time, wherever their data lies."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from onnxlab.errors import InputError
from onnxlab.model.external_data import extent
from onnxlab.model.graph import (
    byte_count,
    element_bits,
    element_count,
    text,
)
from onnxlab.model.skeleton import has_data, left_out

# Holds whole elements of every width, the packed 6-bit ones too.
_PIECE_BYTES = 3 * 2**20


def _read(path: Path, offset: int, length: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, length, _PIECE_BYTES):
            wanted = min(_PIECE_BYTES, length - start)
            if len(piece := file.read(wanted)) < wanted:
                raise ValueError("their file is cut short")
            yield piece


def _decoded(part: TensorProto, count: int) -> Any:
    part.dims.append(count)
    return onnx.numpy_helper.to_array(part)


def _from_raw(pieces: Iterator[bytes], tensor: TensorProto) -> Iterator[Any]:
    left, bits = element_count(tensor), element_bits(tensor.data_type)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    for piece in pieces:
        count = min(left, len(piece) * 8 // bits)
        left -= count
        if bits >= 8:
            yield np.frombuffer(piece, dtype, count)
        else:
            yield _decoded(TensorProto(data_type=tensor.data_type, raw_data=piece), count)


def _from_varints(pieces: Iterator[bytes], tensor: TensorProto, field: str) -> Iterator[Any]:
    """protobuf decodes each piece, cut where a number ends and given the field's key."""
    left, bits, rest = element_count(tensor), element_bits(tensor.data_type), b""
    key = bytes([TensorProto.DESCRIPTOR.fields_by_name[field].number << 3 | 2])
    for piece in pieces:
        joined = rest + piece
        whole = joined.rstrip(bytes(range(0x80, 0x100)))
        rest = joined[len(whole) :]
        part = TensorProto.FromString(key + TensorProto(raw_data=whole).SerializeToString()[1:])
        part.data_type = tensor.data_type
        count = min(left, len(getattr(part, field)) * max(1, 8 // bits))
        left -= count
        yield _decoded(part, count)


class Weights:
    def __init__(self, graph: Path, files: Mapping[str, Path]) -> None:
        """`files` says where each external file lies, by the path that the graph has for it."""
        self._graph = graph
        self._files = files

    def readable(self, tensor: TensorProto) -> bool:
        """Whether it holds numbers, and the model says where they are."""
        stored = (
            tensor.data_location == TensorProto.EXTERNAL or left_out(tensor) or has_data(tensor)
        )
        return bool(stored and element_bits(tensor.data_type))

    def pieces(self, tensor: TensorProto) -> Iterator[Any]:
        """The elements of a readable tensor, as flat arrays of a few megabytes."""
        try:
            yield from self._pieces(tensor)
        except ValueError as error:
            message = f"The weights of {text(tensor.name)!r} cannot be read: {error}."
            raise InputError("bad_weights", message, "Export or copy the model again.") from error

    def _pieces(self, tensor: TensorProto) -> Iterator[Any]:
        if tensor.data_location == TensorProto.EXTERNAL:
            path, offset, _ = extent(tensor)
            yield from _from_raw(_read(self._files[path], offset, byte_count(tensor)), tensor)
        elif place := left_out(tensor):
            data = _read(self._graph, place.offset, place.length)
            yield from (
                _from_varints(data, tensor, place.field)
                if place.varints
                else _from_raw(data, tensor)
            )
        else:
            yield onnx.numpy_helper.to_array(tensor).ravel()
