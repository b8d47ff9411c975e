"""Makes a copy of a model for a graph viewer, with a name and a profile's notes on every node."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx

from onnxlab.inspection.analysis import ModelFiles
from onnxlab.model.graph import Body, Graph
from onnxlab.model.protos import all_tensors, byte_count, text
from onnxlab.model.reading import read_proto
from onnxlab.model.skeleton import has_data
from onnxlab.schema.profiles import GraphBody

MAX_WEIGHT_BYTES = 128 * 2**20
"""The most weights that the copy holds, since a browser has to download them. The smallest tensors
go in first."""


def _fill_weights(model: onnx.ModelProto, files: ModelFiles) -> None:
    weights, room = files.weights(), MAX_WEIGHT_BYTES
    for tensor in sorted(all_tensors(model), key=byte_count):
        if has_data(tensor):
            continue
        if (room := room - byte_count(tensor)) >= 0 and weights.is_readable(tensor):
            values = np.concatenate([*weights.pieces(tensor)]).reshape(tensor.dims)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        else:
            tensor.ClearField("external_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL


def bodies_of(files: ModelFiles) -> list[GraphBody]:
    """Describe a model's subgraphs and functions, numbered in the file's order from 1."""
    graph = Graph(read_proto(files.graph_path))
    if not graph.bodies[1:]:
        return []
    computing = {node.label for node in graph.inlined.running_nodes if node.role == "data"}
    holders: dict[Body, list[str]] = defaultdict(list)
    for node in graph.nodes:
        for body in filter(None, [*node.bodies.values(), graph.called(node)]):
            holders[body].append(node.label)
    return [
        GraphBody(
            number=number,
            is_function=body.owner is None,
            holders=holders[body],
            nodes=[node.label for node in body],
            computes=any(node.label in computing or graph.called(node) for node in body),
        )
        for number, body in enumerate(graph.bodies[1:], 1)
    ]


def drawable(
    files: ModelFiles, notes: Mapping[str, Mapping[str, str]], titles: Mapping[int, str]
) -> onnx.ModelProto:
    """Return the copy for the viewer.

    `notes` are keyed by the nodes' labels, and become their metadata. `titles` are keyed by the
    subgraphs' numbers, and replace their names, which the viewer shows on them.
    """
    graph = Graph(model := read_proto(files.graph_path))
    for number, title in titles.items():
        body = graph.bodies[number].proto
        body.metadata_props.add(key="name in the file", value=text(body.name))
        body.name = title
    for node in graph.nodes:
        node.proto.name = node.label
        for key, value in notes.get(node.label, {}).items():
            node.proto.metadata_props.add(key=key, value=value)
    # An optimized graph has operators that onnx does not know. It is drawn with the shapes it has.
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    _fill_weights(model, files)
    return model
