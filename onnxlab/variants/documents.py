"""A model that a worker made from another."""

from onnxlab.document import Document, Notice
from onnxlab.model.manifest import ModelRef
from onnxlab.spec import VariantKind


class Variant(Document):
    kind: VariantKind
    model: ModelRef | None = None
    """Null if it was not built, and `error` then says why."""
    error: Notice | None = None
