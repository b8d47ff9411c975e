"""Reads ONNX's three text formats."""

from pathlib import Path

import onnx
from google.protobuf import json_format, text_format

from onnxlab.errors import InputError, TooLargeError

MAX_MIB = {"JSON": 256, "onnxtxt": 256, "textproto": 32}
"""The largest file in each format. protobuf's text parser takes about 100 bytes of memory for each
byte of a long string."""


def _parse(text: str, form: str) -> onnx.ModelProto:
    if form == "onnxtxt":
        return onnx.parser.parse_model(text)
    model = onnx.ModelProto()
    (json_format if form == "JSON" else text_format).Parse(text, model)
    return model


def read_text_model(path: Path, form: str, name: str) -> onnx.ModelProto:
    if path.stat().st_size > MAX_MIB[form] * 2**20:
        message = f"{name} is over the limit of {MAX_MIB[form]} MiB for a model in {form} form."
        raise TooLargeError("text_too_large", message, "Save the model as binary, with onnx.save.")
    try:
        return _parse(path.read_text(encoding="utf-8-sig"), form)
    # onnx's parser reports a number out of range as IndexError, and other slips as RuntimeError.
    except (
        onnx.parser.ParseError,
        json_format.ParseError,
        text_format.ParseError,
        IndexError,
        RuntimeError,
        ValueError,
    ) as error:
        detail = error.args[0]
        reason = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
        reason = " ".join(line.strip()[:200] for line in reason.splitlines()[:4]).rstrip(".")
        message = f"{name} is not an ONNX model in {form} form, or is cut short: {reason}."
        hint = "Correct the text, which must be UTF-8, or give the binary .onnx file."
        raise InputError("bad_text_model", message, hint) from error
