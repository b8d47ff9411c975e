"""The nodes and weights near a model's input or output, by which it is known under another name."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import onnx

from onnxlab.model.graph import all_nodes

_DEPTH = 32

Features = dict[Hashable, float]
"""Each counts half as much for every node between it and the input or output."""


class Surroundings:
    def __init__(self, model: onnx.ModelProto, *, of_inputs: bool) -> None:
        self._of_inputs = of_inputs
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._next: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in all_nodes(model):
            if node.op_type == "Constant" and node.attribute and node.output:
                self._weights[node.output[0]] = node.attribute[0].t
            for slot, name in enumerate(node.input if of_inputs else node.output):
                self._next[name].append((node, slot))

    def _of_node(self, node: onnx.NodeProto, slot: int) -> Iterator[Hashable]:
        yield node.op_type, slot
        for name in filter(self._weights.__contains__, node.input):
            yield name
            yield tuple(self._weights[name].dims)
            yield hash(self._weights[name].raw_data)

    def features(self, name: str) -> Features:
        found: Features = {}
        front, seen = [name], {name, ""}
        for depth in range(_DEPTH):
            reached = [step for each in front for step in self._next.get(each, ())]
            for node, slot in reached:
                for feature in self._of_node(node, slot):
                    found.setdefault(feature, 0.5**depth)
            onward = (n for node, _ in reached for n in (node.input, node.output)[self._of_inputs])
            seen.update(front := [each for each in dict.fromkeys(onward) if each not in seen])
        return found


def distance(ours: Features, theirs: Features) -> float:
    """From 0 for the same features to 1 for none in common."""
    both = [(ours.get(each, 0), theirs.get(each, 0)) for each in ours | theirs]
    return 1 - sum(map(min, both)) / sum(map(max, both)) if both else 0
