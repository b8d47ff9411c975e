"""A model that a worker made from another."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import Manifest, ModelRef
from onnxlab.schema.spec import VariantKind

HOLD_OUT_FROM = 8
"""With this many samples, every fourth is kept out of the calibration."""

JudgedOn = Literal["synthetic", "partly_synthetic", "calibration_samples", "samples"]


class Recipe(Document):
    """How a variant was built."""

    tool: str
    """With its version and its settings."""
    shapes: dict[str, list[int]] = Field(default_factory=dict)
    """The inputs that were fixed."""
    calibration_samples: int = 0


class Variant(Document):
    kind: VariantKind
    state: Literal["built", "skipped", "failed"] = "built"
    """`skipped`: it does not apply to the model, or came out the same."""
    model: ModelRef | None = None
    """Null if it was not built, and `error` then says why."""
    recipe: Recipe | None = None
    manifest: Manifest | None = None
    """Null if its files were not kept."""
    judged_on: JudgedOn | None = None
    """The inputs on which its outputs were held against the original's."""
    warnings: list[Notice] = Field(default_factory=list)
    error: Notice | None = None


def not_kept(why: Notice) -> Notice:
    message = f"It cannot be downloaded, since the lab did not take it. {why.message}"
    return Notice(code="variant_not_kept", message=message, hint=why.hint)


class Lineage(Document):
    """Where a model came from, if the lab built it."""

    original: ModelRef
    kind: VariantKind
    recipe: Recipe
    run: str
    """The first that built it."""
    real_samples: str | None = None
    """The id of those that it was calibrated on."""
