"""The module of the source model that each node came from, as far as exporters leave a trace."""

import posixpath
import re

from onnxlab.model.graph import text
from onnxlab.model.ir_graph import Graph, Node

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")


def _from_dots(path: str) -> str:
    """A number stays with its list: `layer.0`."""
    return re.sub(r"\.(?!\d)", "/", path)


def _own(node: Node) -> str:
    for entry in node.proto.metadata_props:
        # Every module that holds the node, outermost first, and then the node itself.
        if entry.key == _TORCH_SCOPES and (scopes := re.findall(r"'([^']+)'", entry.value)[:-1]):
            return _from_dots(scopes[-1])
    # TensorFlow joins the names of nodes that it merged with semicolons.
    return node.label.partition(";")[0].strip("/").rpartition("/")[0]


def _of_weights(node: Node) -> str:
    names = (text(tensor.name) for tensor in node.weights())
    return next((_from_dots(n.rpartition(".")[0]) for n in names if _DOTTED.fullmatch(n)), "")


def module_paths(graph: Graph) -> dict[Node, str]:
    """Parts are joined by slashes. A node with no trace of its own has none."""
    own = {node: _own(node) for node in graph.running_nodes}
    if 2 * sum(map(bool, own.values())) >= len(own):
        return own
    return {node: path or _of_weights(node) for node, path in own.items()}


def module_of(paths: list[str]) -> str:
    """Of a kernel, from those of its nodes: the chief one's, or else what the others share."""
    known = [path.strip("/") for path in paths if path]
    return (paths[0] or posixpath.commonpath(known)) if known else ""
