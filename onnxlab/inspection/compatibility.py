"""Which releases of onnxruntime accept a model's IR version and opset."""

from typing import NamedTuple


class Release(NamedTuple):
    version: str
    ir_version: int
    opset: int


RELEASES = (
    Release("1.23", 11, 23),
    Release("1.24", 13, 25),
    Release("1.25", 13, 26),
    Release("1.32", 14, 28),
)
"""The highest that each accepts; a release that is not listed is like the one before it."""
OLDEST_OPSET = 7


def oldest_release(ir_version: int, opset: int) -> Release | None:
    fitting = (r for r in RELEASES if ir_version <= r.ir_version and opset <= r.opset)
    return next(fitting, None)
