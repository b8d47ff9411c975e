"""A model's nodes, or a profile's kernels, as CSV: one to a row."""

import csv
import io
from collections.abc import Iterable

from onnxlab.document import Document
from onnxlab.explain.documents import Kernel
from onnxlab.inspection.documents import NodeCost
from onnxlab.report.inspection import shape_in_brackets
from onnxlab.report.spreadsheet import inert


def _to_csv(columns: list[str], items: Iterable[Document]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for item in items:
        row = {column: getattr(item, column) for column in columns}
        for column in ("input_shapes", "output_shapes"):
            row[column] = [*map(shape_in_brackets, row[column])]
        writer.writerow(
            {k: inert(" ".join(v) if isinstance(v, list) else v) for k, v in row.items()}
        )
    return text.getvalue()


def nodes_to_csv(nodes: Iterable[NodeCost]) -> str:
    return _to_csv(list(NodeCost.model_fields), nodes)


def kernels_to_csv(kernels: Iterable[Kernel]) -> str:
    return _to_csv(list(Kernel.model_fields), kernels)
