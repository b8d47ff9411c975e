"""What load scenarios find."""

from onnxlab.document import Document


class LoadResults(Document):
    pass
