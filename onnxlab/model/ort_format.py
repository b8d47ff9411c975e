"""Rebuilds an ONNX graph, for reading only, from onnxruntime's own format.

The numbers passed to a table are the slots of its fields in onnxruntime's schema, ort.fbs.
"""

import mmap
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

import onnx
from onnx import AttributeProto

from onnxlab.model.flatbuffer import Table
from onnxlab.model.protos import all_nodes, subgraphs
from onnxlab.model.recognition import DamagedError
from onnxlab.model.skeleton import KEPT_BYTES, LeftOut, left_out_field

_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_DIM_VALUE, _DIM_PARAM = 1, 2


def _tensor(table: Table) -> onnx.TensorProto:
    tensor = onnx.TensorProto(
        name=table.text(0),
        dims=table.numbers(2, "q"),
        data_type=table.number(3, "i"),
        string_data=table.blobs(5),
    )
    if len(span := table.span(4)) > KEPT_BYTES:
        tensor.MergeFromString(left_out_field(LeftOut("raw_data", span.start, len(span))))
    elif span:
        tensor.raw_data = table.blob(4)
    return tensor


def _sparse_tensor(table: Table) -> onnx.SparseTensorProto:
    values, indices = _tensor(table.table(0)), _tensor(table.table(1))
    return onnx.SparseTensorProto(values=values, indices=indices, dims=table.numbers(2, "q"))


def _dim(table: Table) -> onnx.TensorShapeProto.Dimension:
    dim = onnx.TensorShapeProto.Dimension()
    kind = table.table(0).number(0, "b") if table.has(0) else None
    if kind == _DIM_VALUE:
        dim.dim_value = table.table(0).number(1, "q")
    elif kind == _DIM_PARAM:
        dim.dim_param = table.table(0).text(2)
    return dim


def _type(table: Table) -> onnx.TypeProto:
    type_, kind = onnx.TypeProto(), table.number(1, "B")
    if kind == _SEQUENCE:
        type_.sequence_type.elem_type.CopyFrom(_type(table.table(2).table(0)))
    elif kind == _MAP:
        type_.map_type.key_type = table.table(2).number(0, "i")
        type_.map_type.value_type.CopyFrom(_type(table.table(2).table(1)))
    elif kind == _TENSOR:
        tensor = table.table(2)
        type_.tensor_type.elem_type = tensor.number(0, "i")
        if tensor.has(1):
            dims = map(_dim, tensor.table(1).tables(0))
            type_.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))
    return type_


def _attribute(table: Table) -> AttributeProto:
    attribute = AttributeProto(
        name=table.text(0),
        type=table.number(2, "i"),
        floats=table.numbers(8, "f"),
        ints=table.numbers(9, "q"),
        strings=table.blobs(10),
        tensors=map(_tensor, table.tables(11)),
        graphs=map(_graph, table.tables(12)),
    )
    match attribute.type:
        case AttributeProto.FLOAT:
            attribute.f = table.number(3, "f")
        case AttributeProto.INT:
            attribute.i = table.number(4, "q")
        case AttributeProto.STRING:
            attribute.s = table.blob(5)
        case AttributeProto.TENSOR:
            attribute.t.CopyFrom(_tensor(table.table(6)))
        case AttributeProto.GRAPH:
            attribute.g.CopyFrom(_graph(table.table(7), attribute.name))
    return attribute


def _node(table: Table) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=table.text(0),
        domain=table.text(2),
        op_type=table.text(5),
        input=table.texts(8),
        output=table.texts(9),
        attribute=map(_attribute, table.tables(10)),
    )


def _values_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        made = {name for inner in graph.node for name in inner.output}
        made |= {value.name for value in graph.input} | {t.name for t in graph.initializer}
        yield from (n for inner in graph.node for n in _values_read(inner) if n not in made)


def _in_running_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Sort nodes. The file has them in order of creation, so a fused one follows its consumers."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = {
        at: [makers[name] for name in _values_read(node) if name in makers]
        for at, node in enumerate(nodes)
    }
    return [nodes[at] for at in TopologicalSorter(needs).static_order()]


def _graph(table: Table, name: str = "main") -> onnx.GraphProto:
    values = {
        each.text(0): onnx.ValueInfoProto(name=each.text(0), type=_type(each.table(2)))
        for each in table.tables(1)
        if each.has(2)
    }
    nodes = _in_running_order([_node(each) for each in table.tables(2)])
    inputs, outputs = table.texts(5), table.texts(6)
    inner = dict.fromkeys(output for node in nodes for output in node.output)
    for output in outputs:
        inner.pop(output, None)
    return onnx.GraphProto(
        name=name,
        node=nodes,
        initializer=map(_tensor, table.tables(0)),
        sparse_initializer=map(_sparse_tensor, table.tables(7)),
        input=[values.get(each) or onnx.ValueInfoProto(name=each) for each in inputs],
        output=[values.get(each) or onnx.ValueInfoProto(name=each) for each in outputs],
        value_info=[values[each] for each in inner if each in values],
    )


def _model(table: Table) -> onnx.ModelProto:
    model = onnx.ModelProto(
        ir_version=table.number(0, "q"),
        producer_name=table.text(2),
        producer_version=table.text(3),
        domain=table.text(4),
        doc_string=table.text(6),
        graph=_graph(table.table(7)),
    )
    # onnxruntime writes the largest int64 for a model that has no version.
    if (version := table.number(5, "q")) != 2**63 - 1:
        model.model_version = version
    # It also lists every domain that it knows, at its newest version.
    used = {"", *(node.domain for node in all_nodes(model))}
    for opset in table.tables(1):
        if opset.text(0) in used:
            model.opset_import.add(domain=opset.text(0), version=opset.number(1, "q"))
    for entry in table.tables(9):
        model.metadata_props.add(key=entry.text(0), value=entry.text(1))
    return model


def read_ort_format(path: Path) -> onnx.ModelProto:
    """Read an .ort file, without the data of large tensors. Raises DamagedError."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        session = Table.root(data)
        session.span(0)  # The writer's version ends the file, so a cut shows here.
        try:
            return _model(session.table(1))
        except (ValueError, RecursionError) as error:
            raise DamagedError from error
