"""Recognizes the files that people mistake for an ONNX model, by their first bytes or entries."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from onnxlab.errors import InputError

HEAD_BYTES = 64 * 1024
DOWNLOAD_AGAIN = "Download or copy it again."


class OtherFormat(NamedTuple):
    """A kind of file that is not an ONNX model, with the error that it gets."""

    code: str
    what: str
    hint: str

    def refusal(self, name: str) -> InputError:
        return InputError(self.code, f"{name} is {self.what}.", self.hint)


def _other(what: str, hint: str) -> OtherFormat:
    return OtherFormat("other_format", f"{what}, not an ONNX model", hint)


_FROM_TORCH = "Export the model to ONNX on your own machine: see `onnxlab export --help`."
_FROM_PT2 = "Turn it into ONNX on your own machine, with `onnxlab export FILE.pt2`."
_FROM_TENSORFLOW = "Convert it with tf2onnx: python -m tf2onnx.convert {} --output model.onnx"
_FROM_WEIGHTS = "Export the model that it belongs to, with torch.onnx.export or optimum-cli."
_FROM_SOURCE = "Give the ONNX model that it was made from, or export the original model to ONNX."
_FROM_KERAS = 'Load it in Keras and call model.export("model.onnx", format="onnx").'

_CHECKPOINT = _other("a PyTorch checkpoint", _FROM_TORCH)
_SAVED_MODEL = _other("a TensorFlow SavedModel", _FROM_TENSORFLOW.format("--saved-model FOLDER"))
_GRAPH_DEF = _other(
    "a TensorFlow GraphDef", _FROM_TENSORFLOW.format("--graphdef FILE --inputs IN --outputs OUT")
)

# What a failed download or checkout leaves in place of any file, a weights file included.
_PLACEHOLDERS = {
    rb"version https://git-lfs\.": OtherFormat(
        "lfs_pointer",
        "a Git LFS pointer, not the file that it stands for",
        "Run `git lfs pull`. In CI, turn on LFS in the checkout step.",
    ),
    # `(?>(...)*)` means `(...)*+`, which Python before 3.11.5 (Debian 12's) can match wrongly.
    rb"(?i:\s*(?>(<!--.*?-->\s*|<\?xml[^>]*>\s*)*)<(!doctype html|html|head|body))": OtherFormat(
        "web_page",
        "a web page (HTML) that was saved in place of the download",
        "Download it by the link to the raw file (on Hugging Face, /resolve/ and not /blob/), "
        "signing in if the site asks you to.",
    ),
    rb"(<\?xml[^>]*>\s*)?<Error><Code>": OtherFormat(
        "web_page",
        "a server's error page that was saved in place of the download",
        "Check that the link has not expired, and download it again.",
    ),
}

# No binary ONNX file starts like any of these.
_BY_MAGIC = _PLACEHOLDERS | {
    rb"\Z": OtherFormat("empty_file", "empty (0 bytes)", "Export, download or copy it again."),
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46": _CHECKPOINT,
    rb'.{4}\0{4}\{\s*"': _other("a safetensors file of weights", _FROM_WEIGHTS),
    rb"\x80[\x02-\x05]": _other(
        "a Python pickle",
        "Export the model to ONNX: with torch.onnx.export, or for scikit-learn with skl2onnx.",
    ),
    rb"GGUF|lmgg|tjgg|fmgg": _other("a GGUF or GGML model for llama.cpp", _FROM_SOURCE),
    rb".{3}\0TFL3": _other("a TensorFlow Lite model", _FROM_TENSORFLOW.format("--tflite FILE")),
    rb"\x89HDF\r\n": _other("an HDF5 file, as Keras and TensorFlow save", _FROM_KERAS),
    rb"\s*(?>(#[^\n]*\n\s*)*)node\s*\{": _GRAPH_DEF,
    rb"saved_model_schema_version": _SAVED_MODEL,
    rb".{3}\0ET\d\d": _other("a PyTorch program for ExecuTorch", _FROM_TORCH),
    rb"[fp]trt": _other("a TensorRT engine", _FROM_SOURCE),
    rb"(<\?xml[^>]*>\s*)?<net\s": _other("an OpenVINO IR", _FROM_SOURCE),
    rb"\x93NUMPY": _other("a NumPy array", "Give the model itself."),
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": OtherFormat(
        "unsupported_archive",
        "a 7z, RAR or Zstandard archive, which onnxlab does not open",
        "Unpack it, or pack the model as zip or tar.gz.",
    ),
    rb"\xff\xfe.\0|\xfe\xff\0": OtherFormat(
        "not_a_model",
        "UTF-16 text",
        "Save a text model as UTF-8. Copy a binary one again, without a shell's redirection.",
    ),
}

# Protobufs have no magic number, so these count only once a file has failed to parse as ONNX.
_PROTOBUFS = {
    rb"\x08\x01\x12": _SAVED_MODEL,
    rb"\x0a.*?\x12.(Placeholder|Const|NoOp|VariableV2|VarHandleOp)": _GRAPH_DEF,
}

# Formats that are zip or tar archives, by a member that each has.
_BY_MEMBER = {
    r"[^/\n]+/archive_format|([^/\n]+/)?serialized_exported_program\.json": _other(
        "a PyTorch exported program (.pt2)", _FROM_PT2
    ),
    r"[^/\n]+/constants\.pkl": _other("a PyTorch TorchScript archive", _FROM_TORCH),
    r"[^/\n]+/data\.pkl|storages": _CHECKPOINT,
    r"model\.weights\.h5": _other("a Keras model, as TensorFlow saves", _FROM_KERAS),
}


def read_head(path: Path) -> bytes:
    """Return the first bytes of a file, without a byte order mark."""
    with path.open("rb") as file:
        return file.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")


def _first_match(formats: dict[bytes, OtherFormat], head: bytes) -> OtherFormat | None:
    return next(
        (other for start, other in formats.items() if re.match(start, head, re.DOTALL)), None
    )


def placeholder(head: bytes) -> OtherFormat | None:
    """Recognize what a failed download or checkout leaves in place of a file."""
    return _first_match(_PLACEHOLDERS, head)


def by_magic(head: bytes) -> OtherFormat | None:
    """Recognize a format by first bytes that no binary ONNX file has."""
    return _first_match(_BY_MAGIC, head)


def other_protobuf(head: bytes) -> OtherFormat | None:
    """Recognize TensorFlow's protobufs. Use this only on a file that failed to parse as ONNX."""
    return _first_match(_PROTOBUFS, head)


def by_members(names: Iterable[str]) -> OtherFormat | None:
    """Recognize a format that is a zip or tar archive, by the names of its entries."""
    lines = "\n".join(names)
    found = (other for name, other in _BY_MEMBER.items() if re.search(f"(?m)^({name})$", lines))
    return next(found, None)
