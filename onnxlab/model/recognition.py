"""Tells a model's format by how its file starts, since people name files anything."""

import re
from pathlib import Path

from onnxlab.errors import InputError, TooLargeError
from onnxlab.model import other_formats
from onnxlab.probe.ort_format import ORT_START

PROTOBUF_LIMIT_BYTES = 2**31 - 1
# The IR version, then the key of one of the fields that may follow it.
_BINARY_START = re.compile(rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_WHAT_IS_TAKEN = "Give an .onnx or .ort file, a model in a text format, a folder, or a zip or tar."
_COMMENTS = rb"(?:\s|#[^\n]*\n)*+"
MODEL_FIELDS = (
    *("ir_version", "opset_import", "producer_name", "producer_version", "domain", "model_version"),
    *("doc_string", "graph", "metadata_props", "training_info", "functions", "configuration"),
)
_FIELD = b"(?:%s)" % "|".join(MODEL_FIELDS).encode()
_STARTS = {
    "JSON": rb'\s*\{\s*"',
    "onnxtxt": _COMMENTS + rb"(?:<%s%s\s*:|\w+\s*\([^\0]*?\)\s*=>)" % (_COMMENTS, _FIELD),
    "textproto": _COMMENTS + _FIELD + rb"\s*[:{<]",
}


class DamagedError(Exception):
    """A binary file breaks the rules of its format, or lacks something that is required."""


def text_format_of(head: bytes) -> str | None:
    """Return the text format of a file that starts with these bytes, or None."""
    if re.search(rb"[\0-\x08\x0e-\x1f]", head[:128]):  # A protobuf may start with white space.
        return None
    return next((form for form, start in _STARTS.items() if re.match(start, head)), None)


def starts_like_a_model(head: bytes) -> bool:
    is_text = text_format_of(head) and re.search(rb"ir_version|irVersion", head)
    return bool(is_text or ORT_START.match(head) or _BINARY_START.match(head))


def _cut_short(name: str, path: Path) -> InputError:
    message = f"{name} is truncated or damaged: its {path.stat().st_size:,} bytes"
    hint = f"{other_formats.DOWNLOAD_AGAIN} Compare its size with the original's."
    return InputError("damaged_model", f"{message} are not a whole model.", hint)


def diagnose(path: Path, name: str, head: bytes) -> InputError:
    """Return the error for a file that did not parse as a model."""
    if other := other_formats.other_protobuf(head):
        return other.refusal(name)
    if not starts_like_a_model(head):
        start = repr(head[:24])[1:]
        message = f"{name} is not an ONNX model, or is damaged: it starts with {start}."
        return InputError("not_a_model", message, _WHAT_IS_TAKEN)
    if path.stat().st_size > PROTOBUF_LIMIT_BYTES:
        message = f"{name} is over 2 GB, which is more than one ONNX file can hold."
        hint = "Save it with onnx.save(model, path, save_as_external_data=True)."
        return TooLargeError("graph_too_large", message, hint)
    return _cut_short(name, path)
