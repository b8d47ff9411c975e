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
    """The tool that built it, with its version and its settings."""
    shapes: dict[str, list[int]] = Field(default_factory=dict)
    """The shapes to which inputs were fixed."""
    calibration_samples: int = 0
    """On how many samples a static quantization was calibrated."""


class Variant(Document):
    """Another form of a model, which a job built or tried to build."""

    kind: VariantKind
    """Which form it is."""
    state: Literal["built", "skipped", "failed"] = "built"
    """`skipped` means that the form does not apply to the model, or came out the same."""
    model: ModelRef | None = None
    """The model that was built. Null if none was, and `error` then says why."""
    recipe: Recipe | None = None
    """How it was built."""
    manifest: Manifest | None = None
    """Its files. Null if they were not kept."""
    judged_on: JudgedOn | None = None
    """The inputs on which its outputs were held against the original's."""
    warnings: list[Notice] = Field(default_factory=list)
    """What a reader must know before using it."""
    error: Notice | None = None
    """Why it was not built."""


def not_kept(why: Notice) -> Notice:
    message = f"It cannot be downloaded, since the lab did not take it. {why.message}"
    return Notice(code="variant_not_kept", message=message, hint=why.hint)


class Lineage(Document):
    """Where a model came from, if the lab built it."""

    original: ModelRef
    """The model that it was built from."""
    kind: VariantKind
    """Which form of the original it is."""
    recipe: Recipe
    """How it was built."""
    run: str
    """The id of the first run that built it."""
    real_samples: str | None = None
    """The id of the input samples that it was calibrated on."""
