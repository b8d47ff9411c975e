"""What must be known of a graph to collect its files, and a way to learn that without onnx.

The light client has no onnx. It sends the files that `rough_outline` finds, and the lab then reads
and checks them like any upload. The numbers here are those of fields in onnx.proto and ort.fbs.
"""

import mmap
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onnxlab.errors import InputError
from onnxlab.installation import how_to_add
from onnxlab.model import other_formats
from onnxlab.model.flatbuffer import Table
from onnxlab.model.recognition import DamagedError, diagnose, text_format_of
from onnxlab.model.wire import field_at, spans, varint
from onnxlab.probe.ort_format import is_ort_format
from onnxlab.schema.model_paths import inside_path
from onnxlab.schema.signature import Declared, Signature

Locate = Callable[[Collection[str]], dict[str, Path]]
"""Takes the paths of the external data that a graph names, and returns the files of those that
exist."""

_INTEGER_TYPES = {2, 3, 4, 5, 6, 7, 12, 13, 21, 22, 25, 26}
# Searching is far quicker than stepping through every node and attribute.
_LOCATION = re.compile(rb"\x6a[\x80-\xff]?[\0-\x7f]\x0a\x08location(?=\x12)")
_ENGINE = re.compile(rb"\x0a\x10ep_cache_context(?=\x22)")
_LONGEST_PATH_BYTES = 4096


class Outline(NamedTuple):
    """A graph's file, the files that it names, and what it takes and gives."""

    path: Path
    weights: dict[str, Path]
    """Where its external data lies, by the paths that the graph gives."""
    inputs: Signature
    outputs: list[Declared]


def _named_files(data: mmap.mmap) -> Iterator[str]:
    """Yield the paths of external data and of engines. The lab refuses those that are left out."""
    for found in (*_LOCATION.finditer(data), *_ENGINE.finditer(data)):
        _, start, end = field_at(data, found.end())
        if end - start <= _LONGEST_PATH_BYTES:
            with suppress(ValueError):
                yield inside_path(data[start:end].decode())


def _rough_input(name: str, element_type: int, rank: int) -> Declared:
    return Declared(name, "int" if element_type in _INTEGER_TYPES else "other", [None] * rank)


def _onnx_inputs(data: mmap.mmap) -> Iterator[Declared]:
    def text(message: range, *numbers: int) -> str:
        return b"".join(data[s.start : s.stop] for s in spans(data, message, *numbers)).decode()

    if not (graphs := list(spans(data, range(len(data)), 7))):
        raise DamagedError
    weights = {text(tensor, 8) for tensor in spans(data, graphs[0], 5)}
    for value in spans(data, graphs[0], 11):
        if (name := text(value, 1)) not in weights:
            element_type = sum(varint(data, each.start)[0] for each in spans(data, value, 2, 1, 1))
            yield _rough_input(name, element_type, len(list(spans(data, value, 2, 1, 2, 1))))


def _ort_inputs(data: mmap.mmap) -> Iterator[Declared]:
    graph = Table.root(data).table(1).table(7)
    names = graph.texts(5)
    for value in graph.tables(1):
        if value.text(0) in names and value.has(2) and value.table(2).number(1, "B") == 1:
            tensor = value.table(2).table(2)
            rank = len(tensor.table(1).tables(0)) if tensor.has(1) else 0
            yield _rough_input(value.text(0), tensor.number(0, "i"), rank)


def rough_outline(path: Path, name: str, locate: Locate) -> Outline:
    """Outline a binary model without parsing it.

    Its inputs say only whether they are integers and how many axes they have, which is enough to
    tell a decoder. It lists no outputs.
    """
    head = other_formats.read_head(path)
    if other := other_formats.by_magic(head):
        raise other.refusal(name)
    if form := text_format_of(head):
        message = f"{name} looks like a model in {form} form, which takes the package onnx to read."
        hint = f"{how_to_add('onnx')} A binary .onnx file needs neither."
        raise InputError("not_installed", message, hint)
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            inputs = list(_ort_inputs(data) if is_ort_format(path) else _onnx_inputs(data))
            named = set(_named_files(data))
    except (DamagedError, IndexError, UnicodeDecodeError) as error:
        raise diagnose(path, name, head) from error
    return Outline(path, locate(named), inputs, [])
