"""What a profile says of each node in the graph viewer: a colour, and notes for its sidebar."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from onnxlab.explain.documents import Kernel, Profile
from onnxlab.providers import CPU
from onnxlab.report.wording import figure
from onnxlab_dashboards.view import Legend

Graph = Literal["uploaded", "optimized"]
Colour = Literal["time", "provider", "operator"]

_SHARES = (0.01, 0.03, 0.1, 0.25)
_FILLS = {
    "0": ("#eef0f3", "#000"),
    "1": ("#fde3b3", "#000"),
    "2": ("#f6a94a", "#000"),
    "3": ("#b8480f", "#fff"),
    "4": ("#6b1408", "#fff"),
    "cpu": ("#c3ddf7", "#000"),
    "device": ("#0b4f40", "#fff"),
}
"""With the colour of the text. They differ in lightness, so they can be told apart without hue.
The legend's swatches in onnxlab.css have the same."""
_UNCOLOURED = """
.graph-node .node-item-type path { fill: #fff !important; stroke-dasharray: 3 2; }
.graph-node .node-item-type text { fill: #000 !important; }
"""


def kernels_by_node(profile: Profile, graph: Graph) -> dict[str, list[Kernel]]:
    """In the uploaded graph, every node of a fusion has the whole kernel. An If, Loop or Scan
    has its own first, and then those of its bodies, since the viewer starts with them closed."""
    by_name = {kernel.name: kernel for kernel in profile.kernels}
    held = [(kernel, kernel) for kernel in profile.kernels]
    found = defaultdict(list)
    while held:
        for holder, kernel in held:
            for node in holder.nodes if graph == "uploaded" else [holder.name]:
                found[node].append(kernel)
        held = [(by_name[holder.inside], each) for holder, each in held if holder.inside in by_name]
    return found


def _share(kernels: list[Kernel]) -> float | None:
    shares = [each.share for each in kernels if each.share is not None]
    return sum(shares) if shares else None


def notes(by_node: Mapping[str, list[Kernel]]) -> dict[str, dict[str, str]]:
    def about(kernels: list[Kernel]) -> dict[str, str]:
        first, share = kernels[0], _share(kernels)
        said = {"ran as": f"{first.operator} on {first.provider}"}
        if share is not None:
            ms = sum(each.self_ms or 0 for each in kernels)
            whose = f", for {len(first.nodes)} fused nodes" if first.nodes[1:] else ""
            whose += ", with its bodies" * any(each.inside == first.name for each in kernels)
            said["time"] = f"{figure(ms)} ms ({share:.1%}){whose}"
        if first.bound:
            said["bound by"] = f"{first.bound}, at {first.peak_share:.0%} of the peak"
        return said

    return {node: about(kernels) for node, kernels in by_node.items()}


def _fill(kernels: list[Kernel], colour: Colour) -> str | None:
    if colour == "provider":
        return "cpu" if kernels[0].provider == CPU else "device"
    share = _share(kernels)
    return None if share is None else str(bisect_right(_SHARES, share))


def _selector(node: str) -> str:
    """Netron gives a node this id. A name may hold any character."""
    return "#node-name-" + "".join(c if c.isalnum() else f"\\{ord(c):06x}" for c in node)


def stylesheet(by_node: Mapping[str, list[Kernel]], colour: Colour) -> str:
    rules = [_UNCOLOURED]
    for node, kernels in by_node.items():
        if fill := _fill(kernels, colour):
            title, (ground, ink) = f"{_selector(node)}.graph-node .node-item-type", _FILLS[fill]
            rules.append(f"{title} path {{ fill: {ground} !important; stroke-dasharray: none; }}")
            rules.append(f"{title} text {{ fill: {ink} !important; }}")
    return "\n".join(rules)


def legend(profile: Profile, colour: Colour) -> Legend:
    if colour == "provider":
        providers = sorted({each.provider for each in profile.kernels})
        entries = {"node-cpu" if name == CPU else "node-device": name for name in providers}
        return Legend(entries | {"node-none": "folded, removed or not run"})
    labels = [f"under {_SHARES[0]:.0%} of the time", *(f"{n:.0%} or more" for n in _SHARES)]
    entries = {f"node-{number}": label for number, label in enumerate(labels)}
    return Legend(entries | {"node-none": "folded, removed, not run or not timed"})
