"""Recognizes onnxruntime's own format by its bytes, for the probe and the library alike."""

from __future__ import annotations

import re
from pathlib import Path

# The mark follows a small offset. An ONNX file has its producer's name there, such as ORTModule.
ORT_START = re.compile(rb".{3}\0ORTM", re.DOTALL)


def is_ort_format(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(ORT_START.match(file.read(8)))
