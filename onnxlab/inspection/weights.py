"""Reads stored tensors a piece at a time, wherever their data lies, and takes their statistics."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from onnxlab.errors import InputError
from onnxlab.model.external_data import extent
from onnxlab.model.protos import byte_count, element_bits, element_count, text
from onnxlab.model.skeleton import has_data, left_out
from onnxlab.schema.inspection import Statistics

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
    """Decode packed integers. protobuf does so for each piece, once that is cut where a number ends
    and is given the field's key."""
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
    """Reads the data of a model's tensors, whether inline, left out by the reader or external."""

    def __init__(self, graph: Path, files: Mapping[str, Path]) -> None:
        """`files` says where each external file lies, by the path that the graph has for it."""
        self._graph = graph
        self._files = files

    def is_readable(self, tensor: TensorProto) -> bool:
        """Return whether a tensor holds numbers, and the model says where they are."""
        stored = (
            tensor.data_location == TensorProto.EXTERNAL or left_out(tensor) or has_data(tensor)
        )
        return bool(stored and element_bits(tensor.data_type))

    def pieces(self, tensor: TensorProto) -> Iterator[Any]:
        """Yield the elements of a readable tensor, as flat arrays of a few megabytes."""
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


def count_denormals(piece: Any) -> int:
    """Count the denormal float32 and float64 values.

    Narrower types have none, as they are widened to float32 for arithmetic, where their tiny values
    are normal.
    """
    if piece.dtype not in (np.float32, np.float64):
        return 0
    with np.errstate(invalid="ignore"):
        tiny = np.count_nonzero(np.abs(piece) < np.finfo(piece.dtype).smallest_normal)
        return int(tiny and tiny - np.count_nonzero(piece == 0))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def tensor_statistics(pieces: Iterable[Any]) -> Statistics:
    """Return the statistics of a tensor that arrives in pieces."""
    count = zeros = denormals = not_finite = 0
    low, high, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for piece in pieces:
        denormals += count_denormals(piece)
        with np.errstate(all="ignore"):
            wide = piece.astype(np.float64)
            wide = wide[np.isfinite(wide)]
            not_finite += piece.size - wide.size
            if not wide.size:
                continue
            zeros += wide.size - int(np.count_nonzero(wide))
            low, high = min(low, wide.min()), max(high, wide.max())
            # Merged by means: a running sum of squares loses a small spread round a large mean.
            shift, share = wide.mean() - mean, wide.size / (count + wide.size)
            squares += wide.var() * wide.size + shift * shift * count * share
            mean, count = mean + shift * share, count + wide.size
    return Statistics(
        min=_finite(low),
        max=_finite(high),
        mean=_finite(mean) if count else None,
        std=_finite(math.sqrt(squares / count)) if count else None,
        zeros=zeros,
        denormals=denormals,
        not_finite=not_finite,
    )
