"""A model's nodes as plain objects, each with a name that addresses it alone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import onnx

STANDARD = "ai.onnx"


def text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {text(each.domain) or STANDARD: each.version for each in imports}


def qualified(domain: str, op_type: str) -> str:
    return op_type if domain in ("", STANDARD) else f"{domain}.{op_type}"


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


@dataclass(slots=True, eq=False)
class Site:
    """A node where the file has it. One in a loop or a function may run many times."""

    label: str
    """The node's name, or `Type#position` if it has none or shares it."""
    node: onnx.NodeProto
    domain: str
    op_type: str
    operator: str
    """The type, led by its domain unless that is the standard one."""
    inputs: list[str]
    outputs: list[str]
    home: "Body"
    bodies: dict[str, "Body"] = field(default_factory=dict)


@dataclass(eq=False)
class Body:
    """The main graph, a subgraph or a function."""

    proto: onnx.GraphProto | onnx.FunctionProto
    opsets: dict[str, int]
    owner: Site | None = None
    """The node that holds it, if it is a subgraph."""
    sites: list[Site] = field(default_factory=list)

    @property
    def initializers(self) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
        if isinstance(self.proto, onnx.FunctionProto):
            return {}
        dense = {tensor.name: tensor for tensor in self.proto.initializer}
        return dense | {tensor.values.name: tensor for tensor in self.proto.sparse_initializer}


class Layout:
    """All the bodies and sites of a model, in the order of the file."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.sites: list[Site] = []
        self.bodies: list[Body] = []
        self.main = self._read(model.graph, opset_versions(model.opset_import), None)
        self._functions = {
            (qualified(text(each.domain), text(each.name)), each.overload): self._read(
                each, self.main.opsets | opset_versions(each.opset_import), None
            )
            for each in model.functions
        }
        uses = Counter(site.label for site in self.sites)
        for position, site in enumerate(self.sites):
            if not site.label or uses[site.label] > 1:
                site.label = f"{site.op_type}#{position}"

    def called(self, site: Site) -> Body | None:
        """The function of the model that a node calls."""
        return self._functions.get((site.operator, site.node.overload)) if self._functions else None

    def _read(
        self,
        proto: onnx.GraphProto | onnx.FunctionProto,
        opsets: dict[str, int],
        owner: Site | None,
    ) -> Body:
        body = Body(proto, opsets, owner)
        self.bodies.append(body)
        for node in proto.node:
            domain, op_type = text(node.domain) or STANDARD, text(node.op_type)
            operator = qualified(domain, op_type)
            inputs, outputs = node.input[:], node.output[:]
            site = Site(text(node.name), node, domain, op_type, operator, inputs, outputs, body)
            self.sites.append(site)
            body.sites.append(site)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    site.bodies[attribute.name] = self._read(attribute.g, opsets, site)
        return body
