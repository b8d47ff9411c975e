"""Parses a binary ONNX file."""

from pathlib import Path

import onnx


def read_skeleton(path: Path) -> onnx.ModelProto:
    """Raises protobuf's DecodeError if the file is not one."""
    return onnx.load(path, format="protobuf", load_external_data=False)
