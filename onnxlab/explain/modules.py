"""The module of the source model that each node came from, as far as exporters leave a trace."""

import posixpath
import re

from onnxlab.explain.wiring import Wiring
from onnxlab.inspection.sites import Site, text

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")


def _from_dots(path: str) -> str:
    """A number stays with its list: `layer.0`."""
    return re.sub(r"\.(?!\d)", "/", path)


def _own(site: Site) -> str:
    for entry in site.node.metadata_props:
        # Every module that holds the node, outermost first, and then the node itself.
        if entry.key == _TORCH_SCOPES and (scopes := re.findall(r"'([^']+)'", entry.value)[:-1]):
            return _from_dots(scopes[-1])
    # TensorFlow joins the names of nodes that it merged with semicolons.
    return site.label.partition(";")[0].strip("/").rpartition("/")[0]


def _of_weights(wiring: Wiring, site: Site) -> str:
    names = (text(tensor.name) for tensor in wiring.weights(wiring.given(site)))
    return next((_from_dots(n.rpartition(".")[0]) for n in names if _DOTTED.fullmatch(n)), "")


def module_paths(wiring: Wiring) -> dict[Site, str]:
    """Parts are joined by slashes. A node with no trace of its own has none."""
    own = {site: _own(site) for site in wiring.sites}
    if 2 * sum(map(bool, own.values())) >= len(own):
        return own
    return {site: path or _of_weights(wiring, site) for site, path in own.items()}


def module_of(paths: list[str]) -> str:
    """Of a kernel, from those of its nodes: the chief one's, or else what the others share."""
    known = [path.strip("/") for path in paths if path]
    return (paths[0] or posixpath.commonpath(known)) if known else ""
