"""Plants regressions in real models. Each edit returns the names of the nodes at its place."""

import random
from pathlib import Path

import numpy as np
import onnx
from common import LIGHT_MODELS
from onnx import helper, numpy_helper

FLOAT = onnx.TensorProto.FLOAT


def with_weights(name: str, seed: int = 0) -> onnx.ModelProto:
    """One of the onnx package's graphs, whose weights are all alike, with random ones."""
    model, rng = onnx.load(LIGHT_MODELS / f"light_{name}.onnx"), np.random.default_rng(seed)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = numpy_helper.to_array(stored.pop(node.input[0]))
        values = rng.normal(0, 1, shape) / np.sqrt(np.prod(shape[1:]) if shape[1:].size else 10)
        values = abs(values) + 1 if node.output[0] in variances else values
        stored[node.output[0]] = numpy_helper.from_array(values.astype("float32"), node.output[0])
        graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    tensors = [onnx.TensorProto.FromString(t.SerializeToString()) for t in stored.values()]
    fed = [each for each in graph.input if each.name in used and each.name not in stored]
    nodes, outputs = list(graph.node), list(graph.output)
    graph = helper.make_graph(nodes, name, fed, outputs, [t for t in tensors if t.name in used])
    return helper.make_model(graph, ir_version=7, opset_imports=model.opset_import)


class Editor:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        self.graph = self.model.graph
        self.graph.ClearField("value_info")
        self._rng, self._made = np.random.default_rng(1), 0
        for number, node in enumerate(self.graph.node):
            node.name = node.name or f"node{number}"

    def nth(self, op_type: str, number: int) -> onnx.NodeProto:
        return [node for node in self.graph.node if node.op_type == op_type][number]

    def users(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        return [each for each in self.graph.node if node.output[0] in each.input]

    def tensor(self, name: str) -> onnx.TensorProto | None:
        return next((each for each in self.graph.initializer if each.name == name), None)

    def weight(self, *shape: int, fan_in: int) -> str:
        self._made += 1
        values = self._rng.normal(0, 0.3 / fan_in**0.5, shape).astype("float32")
        self.graph.initializer.append(numpy_helper.from_array(values, f"planted_w{self._made}"))
        return f"planted_w{self._made}"

    def after(self, node: onnx.NodeProto, *steps: tuple) -> list[str]:
        """Each step is an operator, further inputs and attributes. `...` is the first's input."""
        start = current = node.output[0]
        users, new = self.users(node), []
        for op_type, others, attributes in steps:
            self._made += 1
            inputs = [current, *(start if each is ... else each for each in others)]
            current = f"planted{self._made}"
            new.append(helper.make_node(op_type, inputs, [current], current, **attributes))
        for user in users:
            user.input[:] = [current if name == start else name for name in user.input]
        place = list(self.graph.node).index(node) + 1
        for each in reversed(new):
            self.graph.node.insert(place, each)
        return [each.name for each in new]

    def repeat(self, node: onnx.NodeProto, axis: int, factor: int) -> None:
        """Widens each of a node's weights that has the axis."""
        for tensor in filter(None, map(self.tensor, node.input)):
            values = numpy_helper.to_array(tensor)
            if -values.ndim <= axis < values.ndim and values.size > 1:
                wider = np.repeat(values, factor, axis) * self._rng.uniform(0.9, 1)
                tensor.CopyFrom(numpy_helper.from_array(wider.astype(values.dtype), tensor.name))

    def rename(self) -> dict[str, str]:
        """Every node, tensor and weight gets a meaningless name. Returns the nodes' new ones."""
        graph, ends = self.graph, [*self.graph.input, *self.graph.output]
        names = [t.name for t in graph.initializer] + [o for n in graph.node for o in n.output]
        names = [name for name in names if name and name not in {each.name for each in ends}]
        shuffled = random.Random(0).sample(range(len(names)), len(names))
        values = dict(zip(names, map(str, shuffled), strict=True))
        numbers = random.Random(1).sample(range(len(graph.node)), len(graph.node))
        nodes = {node.name: f"op{number}" for node, number in zip(graph.node, numbers, strict=True)}
        for tensor in graph.initializer:
            tensor.name = values.get(tensor.name, tensor.name)
        for node in graph.node:
            node.name = nodes[node.name]
            node.input[:] = [values.get(name, name) for name in node.input]
            node.output[:] = [values.get(name, name) for name in node.output]
        return nodes

    def retrain(self) -> None:
        for tensor in self.graph.initializer:
            values = numpy_helper.to_array(tensor)
            if values.dtype == np.float32 and values.size > 8:
                values = values * self._rng.uniform(0.98, 1.02, values.shape).astype("float32")
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

    def save(self, path: Path) -> Path:
        onnx.save(self.model, path)
        return path


def wider(edit: Editor, op_type: str, number: int, factor: int) -> list[str]:
    """From one layer to the next of its kind, through the nodes between."""
    first, out_axis = edit.nth(op_type, number), 0 if op_type == "Conv" else -1
    place, front = {first.name: first}, edit.users(first)
    edit.repeat(first, out_axis, factor)
    for node in front:
        if node.name not in place:
            place[node.name] = node
            if node.op_type == op_type:
                edit.repeat(node, 1 if op_type == "Conv" else -2, factor)
            else:
                edit.repeat(node, out_axis, factor)
                front += edit.users(node)
    return list(place)


def conv_block(edit: Editor, number: int, channels: int, inner: int) -> list[str]:
    """A residual block after a Relu."""
    same = {"pads": [1] * 4, "kernel_shape": [3, 3]}
    return edit.after(
        edit.nth("Relu", number),
        ("Conv", [edit.weight(inner, channels, 3, 3, fan_in=9 * channels)], same),
        ("Relu", [], {}),
        ("Conv", [edit.weight(channels, inner, 3, 3, fan_in=9 * inner)], same),
        ("Add", [...], {}),
        ("Relu", [], {}),
    )


def dense_block(edit: Editor, name: str, width: int, inner: int) -> list[str]:
    return edit.after(
        next(node for node in edit.graph.node if node.name == name),
        ("MatMul", [edit.weight(width, inner, fan_in=width)], {}),
        ("Relu", [], {}),
        ("MatMul", [edit.weight(inner, width, fan_in=inner)], {}),
        ("Add", [...], {}),
    )


def broken_fusion(edit: Editor, op_types: list[str], numbers: slice) -> list[str]:
    """A pattern's inner tensor gets a second use, as when a hook exports it. Nothing is added.
    The place is those nodes, and what is within two steps of them."""
    place = [node for node in edit.graph.node if node.op_type in op_types][numbers]
    edit.graph.output.extend(helper.make_tensor_value_info(n.output[0], FLOAT, None) for n in place)
    for _ in range(2):
        wires = {name for node in place for name in (*node.input, *node.output)}
        wires -= {tensor.name for tensor in edit.graph.initializer}
        place = [node for node in edit.graph.node if wires & {*node.input, *node.output}]
    return [node.name for node in place]


def _after_each(edit: Editor, op_type: str, numbers: range, *steps: tuple) -> list[str]:
    nodes = [edit.nth(op_type, number) for number in numbers]
    return [name for node in nodes for name in edit.after(node, *steps)]


def transposes(edit: Editor, op_type: str, numbers: range, perm: list[int]) -> list[str]:
    """Pairs round a node that onnxruntime cannot move them through, or it would cancel them."""
    there, back = (("Transpose", [], {"perm": p}) for p in (perm, np.argsort(perm).tolist()))
    return _after_each(edit, op_type, numbers, there, ("LpNormalization", [], {"axis": -1}), back)


def casts(edit: Editor, op_type: str, numbers: range) -> list[str]:
    """Through float64, as when a constant has the wrong type."""
    edit.graph.initializer.append(numpy_helper.from_array(np.array(1.001), "planted_factor"))
    there, back = (("Cast", [], {"to": to}) for to in (onnx.TensorProto.DOUBLE, FLOAT))
    return _after_each(edit, op_type, numbers, there, ("Mul", ["planted_factor"], {}), back)
