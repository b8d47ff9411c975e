"""Finds what in a model will stop it from loading or slow it down, and says what to do about it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import onnx

from onnxlab.errors import listing
from onnxlab.inspection import patterns
from onnxlab.inspection.analysis import Analysis, stored_tensors
from onnxlab.inspection.compatibility import OLDEST_OPSET, RECENT, RELEASES, oldest_release
from onnxlab.inspection.weights import count_denormals
from onnxlab.model.domains import ML, STANDARD
from onnxlab.model.graph import Graph, Node, Value
from onnxlab.model.operators import has_macs, is_runtime_only
from onnxlab.model.protos import element_count, signature
from onnxlab.model.recognition import PROTOBUF_LIMIT_BYTES
from onnxlab.schema.inspection import MAX_NODES_LISTED, Finding
from onnxlab.schema.wording import counted

_MIN_NODES = 8
"""A pattern of fewer nodes than this is not worth a finding, whatever its share."""
_SHAPE_NODE_SHARE = 0.1
_REARRANGING_SHARE = 0.2
_DENORMAL_SHARE = 0.001
_NEAR_LIMIT_SHARE = 0.75
_SEVERITIES = ("error", "warning", "note")


def _finding(
    code: str,
    severity: Literal["error", "warning", "note"],
    message: str,
    advice: str,
    nodes: Sequence[Node] = (),
) -> Finding:
    labels = [node.label for node in nodes[:MAX_NODES_LISTED]]
    return Finding(
        code=code,
        severity=severity,
        message=message,
        advice=advice,
        nodes=labels,
        node_count=len(nodes),
    )


def _operator_counts(nodes: Sequence[Node]) -> str:
    """Return the commonest operators of some nodes, as in `3 Conv, 1 Relu`."""
    counts = Counter(node.operator for node in nodes).most_common()
    return listing((f"{count:,} {operator}" for operator, count in counts), most=4)


def _readers(graph: Graph, values: set[Value]) -> list[Node]:
    return [node for node in graph.nodes if not values.isdisjoint(node.inputs)]


def _versions(graph: Graph) -> Iterator[Finding]:
    ir_version, opset = graph.model.ir_version, graph.opsets.get(STANDARD, OLDEST_OPSET)
    has = f"IR version {ir_version} and opset {opset}"
    needed = oldest_release(ir_version, graph.opsets)
    if needed is None or RELEASES.index(needed) >= RELEASES.index(RECENT):
        limit = RELEASES[RELEASES.index(needed) - 1] if needed else RELEASES[-1]
        stops = f"{limit.version} stops at IR version {limit.ir_version} and opset {limit.opset}"
        if (ml_opset := graph.opsets.get(ML, 0)) > limit.ml_opset:
            has, stops = f"{ML} {ml_opset}", f"{limit.version} stops at {limit.ml_opset}"
        advice = (
            "Export it with a lower opset and IR version, or upgrade onnxruntime where it runs."
        )
        if needed:
            message = f"With {has}, the model needs onnxruntime {needed.version} or newer: {stops}."
            yield _finding("needs_new_runtime", "note", message, advice)
        else:
            message = f"With {has}, the model is too new for every known onnxruntime: {stops}."
            yield _finding("no_runtime", "error", message, advice)
    if opset < OLDEST_OPSET:
        message = f"The model has opset {opset}, and onnxruntime supports {OLDEST_OPSET} and newer."
        advice = "Export it again, or raise the opset with onnx.version_converter."
        yield _finding("old_opset", "warning", message, advice)


def _operators(graph: Graph) -> Iterator[Finding]:
    not_calls = [node for node in graph.nodes if node.category != "function"]
    if nodes := [node for node in not_calls if node.category == "custom"]:
        message = (
            "The model has operators that neither ONNX nor onnxruntime defines: "
            f"{_operator_counts(nodes)}."
        )
        advice = (
            "The model loads only with the library or provider that implements them. Export it "
            "with standard operators, or with these as functions."
        )
        yield _finding("custom_operators", "error", message, advice, nodes)
    if nodes := [node for node in not_calls if is_runtime_only(node.domain, node.op_type)]:
        message = f"The model has operators of onnxruntime's own: {_operator_counts(nodes)}."
        advice = "For other runtimes and NPU compilers, use the model from before it was optimized."
        yield _finding("runtime_operators", "note", message, advice, nodes)
    if nodes := [node for node in not_calls if node.category == "control flow"]:
        message = (
            f"The model has control flow ({_operator_counts(nodes)}), which rules out CUDA graphs "
            "and most NPUs and can make the time depend on the data."
        )
        advice = (
            "Export each branch, or one step of a loop, as its own model, and drive it from code."
        )
        yield _finding("control_flow", "note", message, advice, nodes)


def _patterns(graph: Graph) -> Iterator[Finding]:
    shape_nodes = patterns.shape_nodes(graph)
    # A weight's Transpose is folded at load, and a size's Unsqueeze is counted with the shapes.
    left_out = set(shape_nodes)
    data_nodes = [n for n in graph.nodes if n.role != "constant" and n not in left_out]
    data_count = len(data_nodes)
    if len(shape_nodes) >= max(_MIN_NODES, _SHAPE_NODE_SHARE * (data_count + len(shape_nodes))):
        message = (
            f"{len(shape_nodes):,} nodes only compute shapes ({_operator_counts(shape_nodes)}). "
            "Accelerators leave such nodes to the CPU, which splits the graph."
        )
        advice = "Fold them away by saving the model as onnxruntime's basic level optimizes it."
        if any(each.has_free_axes for each in signature(graph.model)):
            advice = (
                "If the sizes are fixed in use, set them (python -m onnxruntime.tools."
                "make_dynamic_shape_fixed), and constant folding removes these nodes."
            )
        yield _finding("shape_plumbing", "note", message, advice, shape_nodes)
    moving, twice = patterns.rearranging(data_nodes), patterns.transposed_twice(data_nodes)
    many = len(moving) >= max(_MIN_NODES, _REARRANGING_SHARE * data_count)
    if many or twice:
        message = f"{counted(len(twice), 'Transpose')} directly after another could be merged."
        if many:
            message = (
                f"{len(moving):,} of the {data_count:,} nodes that work on data only rearrange it "
                f"({_operator_counts(moving)})."
            )
        message += " On an NPU each can be a copy of the whole tensor."
        advice = "Keep one layout throughout, such as NCHW, and merge neighbouring rearrangements."
        yield _finding("layout_churn", "note", message, advice, moving if many else twice)
    if nodes := patterns.foldable_batch_norms(graph):
        message = (
            f"{counted(len(nodes), 'BatchNormalization')} could be folded into the layer before. "
            "onnxruntime mostly does so at load, but quantizers and other compilers may not."
        )
        advice = "Export in evaluation mode with constant folding on."
        yield _finding("unfolded_batch_norm", "note", message, advice, nodes)


def _weights_as_inputs(graph: Graph) -> Iterator[Finding]:
    """Report weights that are also listed as inputs.

    IR version 3 demands that, and onnxruntime then still takes them as constants.
    """
    weights = {value for value in graph.main.inputs if value.is_initializer()}
    if weights and graph.model.ir_version >= 4:
        message = (
            f"The model's inputs include {counted(len(weights), 'weight')}. A caller could replace "
            "them, so onnxruntime cannot fold or fuse them."
        )
        advice = "Remove them from graph.input, or export with keep_initializers_as_inputs=False."
        yield _finding("weights_as_inputs", "warning", message, advice, _readers(graph, weights))


def _denormals(analysis: Analysis) -> Iterator[Finding]:
    found = {}
    for value, tensor in stored_tensors(analysis.graph):
        wide = tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
        if wide and element_count(tensor) > 1 and analysis.weights.is_readable(tensor):
            count = sum(map(count_denormals, analysis.weights.pieces(tensor)))
            if count >= _DENORMAL_SHARE * element_count(tensor):
                found[value] = count
    if found:
        names = dict.fromkeys(value.name for value in found)
        message = (
            f"The model has {counted(sum(found.values()), 'denormal weight')} in "
            f"{listing(names, most=3)}. Many CPUs multiply those far more slowly."
        )
        advice = "Set them to zero in the file, or set session.set_denormal_as_zero to 1."
        nodes = _readers(analysis.graph, set(found))
        yield _finding("denormal_weights", "warning", message, advice, nodes)


def _float16(analysis: Analysis) -> Iterator[Finding]:
    nodes = [
        node
        for node, (visit, *_) in analysis.visits.items()
        if has_macs(node.category)
        and any(each.dtype == onnx.TensorProto.FLOAT16 for each in visit.inputs[:2])
    ]
    if nodes:
        message = (
            f"The model multiplies in float16 ({_operator_counts(nodes)}). Most x86 CPUs have no "
            "float16 arithmetic, and there onnxruntime casts to float32 and back around such nodes."
        )
        advice = (
            "Use the float32 or an int8 model on such CPUs, and keep this one for GPUs and NPUs."
        )
        yield _finding("float16_on_cpu", "note", message, advice, nodes)


def _file_size(analysis: Analysis) -> Iterator[Finding]:
    share = analysis.files.graph_path.stat().st_size / PROTOBUF_LIMIT_BYTES
    if share >= _NEAR_LIMIT_SHARE:
        message = (
            f"The file is at {int(share * 100)}% of the 2 GiB that it can hold. A tool that adds "
            "to it cannot save it, and one that parses it holds the weights twice."
        )
        advice = "Save it with onnx.save(model, path, save_as_external_data=True)."
        yield _finding("near_size_limit", "warning", message, advice)


def findings(analysis: Analysis) -> list[Finding]:
    """Return all the findings on a model, the gravest first."""
    graph = analysis.graph
    found = [*_versions(graph), *_operators(graph), *_patterns(graph), *_weights_as_inputs(graph)]
    found += [*_denormals(analysis), *_float16(analysis), *_file_size(analysis)]
    return sorted(found, key=lambda finding: _SEVERITIES.index(finding.severity))
