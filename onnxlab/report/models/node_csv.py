"""A model's nodes, or a profile's kernels, as CSV: one to a row."""

from collections.abc import Iterable

from onnxlab.report.models.inspection import shape_in_brackets
from onnxlab.report.writers.csv_text import rows_to_csv
from onnxlab.schema.document import Document
from onnxlab.schema.inspection import NodeCost
from onnxlab.schema.profiles import Kernel


def _field(item: Document, column: str) -> object:
    value = getattr(item, column)
    if column in ("input_shapes", "output_shapes"):
        value = [*map(shape_in_brackets, value)]
    return " ".join(value) if isinstance(value, list) else value


def _to_csv(columns: list[str], items: Iterable[Document]) -> str:
    return rows_to_csv([columns, *([_field(item, each) for each in columns] for item in items)])


def nodes_to_csv(nodes: Iterable[NodeCost]) -> str:
    return _to_csv(list(NodeCost.model_fields), nodes)


def kernels_to_csv(kernels: Iterable[Kernel]) -> str:
    return _to_csv(list(Kernel.model_fields), kernels)
