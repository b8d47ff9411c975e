"""Which releases of onnxruntime accept a model's IR version and opsets."""

from collections.abc import Mapping
from typing import NamedTuple

from onnxlab.model.domains import ML, STANDARD


class Release(NamedTuple):
    """A release of onnxruntime, with the highest IR version and opsets that it accepts."""

    version: str
    ir_version: int
    opset: int
    ml_opset: int


RELEASES = (
    Release("1.6", 7, 13, 2),
    Release("1.8", 7, 14, 2),
    Release("1.9", 8, 15, 2),
    Release("1.11", 8, 16, 3),
    Release("1.12", 8, 17, 3),
    Release("1.14", 8, 18, 3),
    Release("1.15", 9, 19, 3),
    Release("1.17", 9, 20, 4),
    Release("1.18", 10, 21, 5),
    Release("1.21", 10, 22, 5),
    Release("1.23", 11, 23, 5),
    Release("1.24", 13, 25, 5),
    Release("1.25", 13, 26, 5),
    Release("1.32", 14, 28, 5),
)
"""A release that is not listed accepts what the one before it does. None before the first was
tried."""
RECENT = next(release for release in RELEASES if release.version == "1.24")
"""A model that needs this release or a later one gets a note."""
OLDEST_OPSET = 7


def oldest_release(ir_version: int, opsets: Mapping[str, int]) -> Release | None:
    """Return the first release that accepts these versions, or None if no known one does."""
    opset, ml_opset = opsets.get(STANDARD, 0), opsets.get(ML, 0)
    for release in RELEASES:
        if (
            ir_version <= release.ir_version
            and opset <= release.opset
            and ml_opset <= release.ml_opset
        ):
            return release
    return None
