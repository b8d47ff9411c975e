"""Finds the patterns in how a graph's nodes are connected that cost time."""

from onnxlab.model.graph import Graph, Node

_SIZE_ARITHMETIC = {
    *("Gather", "Slice", "Split", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Transpose", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Floor", "Ceil", "Min", "Max", "ReduceProd"),
    *("Equal", "Less", "Greater", "Not", "Where", "ConstantOfShape", "Identity"),
}
_RESHAPING = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_ABSORB_BATCH_NORM = {"Conv", "ConvTranspose", "Gemm"}


def shape_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that read shapes or do arithmetic on them.

    A node that builds a tensor from sizes, such as Range or Expand, is not one, nor what follows.
    """
    found: set[Node | None] = set()
    for node in (node for body in graph.bodies for node in body if node.role == "shape"):
        on_sizes = all(value.producer() in found for value in node.varying_inputs())
        if node.operator in ("Shape", "Size") or (on_sizes and node.operator in _SIZE_ARITHMETIC):
            found.add(node)
    return [node for node in graph.nodes if node in found]


def rearranging(data_nodes: list[Node]) -> list[Node]:
    """Return the nodes that only give their data another shape or order."""
    return [node for node in data_nodes if node.operator in _RESHAPING]


def transposed_twice(data_nodes: list[Node]) -> list[Node]:
    """Return each Transpose that directly follows another."""
    transposes = (node for node in data_nodes if node.operator == "Transpose")
    return [node for node in transposes if _sole_source(node, {"Transpose"})]


def foldable_batch_norms(graph: Graph) -> list[Node]:
    """Return the BatchNormalizations that could be folded into the layer before them.

    One that follows an activation or a sum, as in DenseNet, has nothing to fold into.
    """
    return [
        node
        for node in graph.nodes
        if node.operator == "BatchNormalization"
        and (source := _sole_source(node, _ABSORB_BATCH_NORM))
        and _has_constant_weights(source)
        and _has_constant_weights(node)
    ]


def _has_constant_weights(node: Node) -> bool:
    return all(value.is_constant for value in node.inputs[1:] if value)


def _sole_source(node: Node, operators: set[str]) -> Node | None:
    """Return the producer of the first input, if it is of those types and has no other reader."""
    if not (value := node.input(0)) or len([*value.uses()]) > 1 or value.is_graph_output():
        return None
    source = value.producer()
    return (
        source if source and source.graph is node.graph and source.operator in operators else None
    )
