"""A model's nodes as CSV, one to a row."""

import csv
import io
from collections.abc import Iterable

from onnxlab.inspection.documents import NodeCost
from onnxlab.report.inspection import shape_in_brackets
from onnxlab.report.spreadsheet import inert


def nodes_to_csv(nodes: Iterable[NodeCost]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(NodeCost.model_fields), lineterminator="\n")
    writer.writeheader()
    for node in nodes:
        row = {column: getattr(node, column) for column in NodeCost.model_fields}
        for column in ("input_shapes", "output_shapes"):
            row[column] = " ".join(map(shape_in_brackets, row[column]))
        writer.writerow({column: inert(value) for column, value in row.items()})
    return text.getvalue()
