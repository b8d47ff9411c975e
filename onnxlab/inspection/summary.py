"""Sums a whole model up in one document: its parameters, operators, MACs and findings."""

from collections import Counter, defaultdict
from dataclasses import replace

from onnxlab.inspection.analysis import (
    Analysis,
    ModelFiles,
    analyse,
    gc_paused,
    node_cost,
    node_macs,
    stored_tensors,
)
from onnxlab.inspection.compatibility import oldest_release
from onnxlab.inspection.findings import findings
from onnxlab.inspection.shapes.tensor_info import NotKnownError
from onnxlab.model.graph import Graph, Node, Value
from onnxlab.model.protos import (
    byte_count,
    declared_outputs,
    dtype_name,
    element_count,
    signature,
    text,
)
from onnxlab.probe.ort_format import is_ort_format
from onnxlab.schema.inspection import MAX_NODES_LISTED, Inspection, Stored, Uncounted
from onnxlab.schema.signature import Declared
from onnxlab.schema.spec import Spec

_HEAVIEST_LISTED = 5


def _packed_weights(graph: Graph) -> dict[Value, tuple[str, int]]:
    """Return the real type and count of the weights that MatMulNBits keeps several to a byte."""
    packed = {}
    for node in graph.nodes:
        if node.op_type == "MatMulNBits" and (weight := node.input(1)):
            sizes = {each.name: each.i for each in node.proto.attribute}
            packed[weight] = f"uint{sizes.get('bits', 4)}", sizes.get("K", 0) * sizes.get("N", 0)
    return packed


def _parameters(graph: Graph) -> dict[str, Stored]:
    packed = _packed_weights(graph)
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for value, tensor in stored_tensors(graph):
        dtype, count = packed.get(value) or (dtype_name(tensor.data_type), element_count(tensor))
        counts[dtype] += count
        sizes[dtype] += byte_count(tensor)
    return {
        dtype: Stored(parameters=counts[dtype], bytes=size) for dtype, size in sizes.most_common()
    }


def _count_macs(analysis: Analysis) -> tuple[Counter[Node], list[Uncounted]]:
    """Return the MACs of each node that has some, and the nodes whose MACs are not known."""
    macs: Counter[Node] = Counter()
    missing: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in analysis.visits:
        try:
            if count := node_macs(analysis, node):
                macs[node] = count
        except NotKnownError as error:
            missing[node.operator, str(error)].append(node.label)
    return macs, [
        Uncounted(operator=op, reason=why, nodes=labels[:MAX_NODES_LISTED], node_count=len(labels))
        for (op, why), labels in missing.items()
    ]


def _readable(value: Declared) -> Declared:
    """Return a declaration with its names as text, even if they are not UTF-8."""
    shape = value.shape and [
        text(dim) if isinstance(dim, str | bytes) else dim for dim in value.shape
    ]
    return replace(value, name=text(value.name), shape=shape)


def summarize(analysis: Analysis) -> Inspection:
    graph, files, model = analysis.graph, analysis.files, analysis.graph.model
    release = oldest_release(model.ir_version, graph.opsets)
    ort_format, by_type = is_ort_format(files.graph_path), _parameters(graph)
    macs, uncounted = _count_macs(analysis)
    by_operator: Counter[str] = Counter()
    for node, count in macs.items():
        by_operator[node.operator] += count
    return Inspection(
        model=files.id,
        file_name=files.graph,
        file_format="ort" if ort_format else "onnx",
        size_bytes=sum(path.stat().st_size for path in files.paths.values()),
        ir_version=model.ir_version,
        opsets=graph.opsets,
        oldest_onnxruntime=release.version if release and not ort_format else None,
        producer=text(model.producer_name),
        producer_version=text(model.producer_version),
        domain=text(model.domain),
        model_version=model.model_version,
        description=text(model.doc_string),
        metadata={text(entry.key): text(entry.value) for entry in model.metadata_props},
        inputs=[_readable(each) for each in signature(model)],
        outputs=[_readable(each) for each in declared_outputs(model)],
        nodes=len(graph.nodes),
        operators=dict(Counter(node.operator for node in graph.nodes).most_common()),
        categories=dict(Counter(node.category for node in graph.nodes).most_common()),
        parameters=sum(each.parameters for each in by_type.values()),
        parameter_bytes=sum(each.bytes for each in by_type.values()),
        parameters_by_type=by_type,
        macs=macs.total(),
        macs_is_lower_bound=bool(uncounted),
        macs_by_operator=dict(by_operator.most_common()),
        heaviest_nodes=[
            node_cost(analysis, node) for node, _ in macs.most_common(_HEAVIEST_LISTED)
        ],
        uncounted=uncounted,
        counted_at=analysis.counted_at,
        findings=findings(analysis),
    )


@gc_paused()
def inspect_model(files: ModelFiles, spec: Spec | None = None) -> Inspection:
    """Analyse a model and sum it up. Of the spec, only `dims`, `shapes` and `values` matter."""
    return summarize(analyse(files, spec))
