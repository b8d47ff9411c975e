"""Builds a model's variants, and enters them beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxlab.measure.cells import Order, Setting
from onnxlab.measure.entrant import Entrant
from onnxlab.measure.progress import Observer
from onnxlab.variants.documents import Variant


@dataclass(frozen=True)
class Built:
    variant: Variant
    entrant: Entrant | None
    """It has not flown, and is fed what the original is."""


def build_variants(
    original: Entrant, settings: Sequence[Setting], order: Order, observer: Observer
) -> list[Built]:
    return []
