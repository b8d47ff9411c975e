"""Turns a recording into the profile that is stored, with totals by operator and by module."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from onnxlab.explain.recording import RecordedKernel, Recording
from onnxlab.explain.work import MAX_CREDIBLE_SHARE, roofline_bound
from onnxlab.model.graph import Graph, Node
from onnxlab.model.protos import text
from onnxlab.providers.catalog import CPU
from onnxlab.schema.calibration import Peaks
from onnxlab.schema.document import Notice
from onnxlab.schema.inspection import MAX_NODES_LISTED
from onnxlab.schema.profiles import COMPILED, Kernel, Part, Partition, Profile

_LIMITS = {
    "partitions": Notice(
        code="no_node_times",
        message="This provider compiles its nodes into partitions, which have only one time each.",
        hint="Its own tools can look inside. A profile on cpu shows where the work lies.",
    ),
    "launches": Notice(
        code="no_node_times",
        message="On this provider the profiler sees only how long a kernel takes to launch, so "
        "those times are withheld.",
        hint="The device's own profiler, such as Nsight Systems, times the kernels.",
    ),
}
_NO_PEAKS = Notice(
    code="not_calibrated",
    message="This host has no calibration for this runtime, so there is no roofline.",
    hint="Run `onnxlab doctor` on it, or `onnxlab hosts calibrate HOST`.",
)
_FASTER_THAN_PEAK = Notice(
    code="calibration_beaten",
    message="Some kernels beat the host's calibrated peak, so what limits them is not shown.",
    hint="They may skip work, as on a mask; or the host was busy when it was calibrated.",
)
_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")


def _kernel(
    recording: Recording, recorded: RecordedKernel, modules: dict[Node, str], total: float | None
) -> Kernel:
    timed, origin, restored = recorded.timed, recorded.origin, recording.marks.restored
    call, places = next(iter(timed.calls)), origin.nodes or [*filter(None, [origin.beside])]
    return Kernel(
        name=restored(timed.identity.name),
        operator=COMPILED if recorded.compiled else recorded.operator,
        provider=recorded.provider,
        origin="inserted" if origin.inserted else "file" if origin.nodes else "unknown",
        nodes=[node.label for node in origin.nodes],
        optimized_node=recorded.optimized_node,
        beside=origin.beside.label if origin.inserted and origin.beside else None,
        module="" if recorded.compiled else module_of([modules[place] for place in places]),
        inside=restored(timed.parent.identity.name) if timed.parent else None,
        calls=timed.calls.total() / len(timed.self_us),
        self_ms=recorded.ms,
        share=recorded.ms / total if total and recorded.ms is not None else None,
        dtype=call.inputs[0].dtype if call.inputs else None,
        input_shapes=[list(each.shape) for each in call.inputs],
        output_shapes=[list(each.shape) for each in call.outputs],
        macs=recorded.work.macs if recorded.work else None,
        bytes=recorded.work.bytes if recorded.work else None,
    )


def _totals(kernels: list[Kernel], names: Callable[[Kernel], Iterable[str]]) -> list[Part]:
    """Add the kernels' times up under each name that `names` gives them, the largest first."""
    groups = defaultdict(list)
    for kernel in kernels:
        for name in names(kernel) if kernel.share is not None else ():
            groups[name].append(kernel)
    parts = (
        Part(
            name=name,
            kernels=len(some),
            self_ms=sum(each.self_ms or 0 for each in some),
            share=sum(each.share or 0 for each in some),
        )
        for name, some in groups.items()
    )
    return sorted(parts, key=lambda part: (-part.self_ms, len(part.name)))


def _operator(kernel: Kernel) -> list[str]:
    return [f"{kernel.operator} (inserted)" if kernel.origin == "inserted" else kernel.operator]


def _enclosing_modules(kernel: Kernel) -> list[str]:
    parts = kernel.module.split("/") if kernel.module else []
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def _partitions(recording: Recording) -> Iterator[Partition]:
    """Yield which nodes each provider runs, unless the CPU runs them all.

    onnxruntime lists a node that is not compiled as a partition of its own, so those are merged.
    """
    merged: dict[object, tuple[str, list[str]]] = {}
    listed = recording.partitions or [
        (recorded.provider, [recorded.timed.identity.name]) for recorded in recording.kernels
    ]
    for number, (provider, names) in enumerate(listed):
        compiled = recording.timed == "partitions" and provider != CPU
        merged.setdefault(number if compiled else provider, (provider, []))[1].extend(names)
    for provider, names in merged.values() if merged.keys() != {CPU} else ():
        nodes = [*map(recording.marks.restored, names[:MAX_NODES_LISTED])]
        yield Partition(provider=provider, nodes=nodes, node_count=len(names))


def _add_bounds(pairs: list[tuple[RecordedKernel, Kernel]], peaks: Peaks) -> Iterator[Notice]:
    """Say what limits each kernel, and yield a note if any was faster than the host's peak."""
    weights = sum(min(r.work.weight_bytes, r.work.footprint) for r, _ in pairs if r.work)
    beaten = False
    for recorded, kernel in pairs:
        if recorded.work and recorded.ms is not None:
            found = roofline_bound(recorded.work, recorded.ms, kernel.calls, peaks, weights)
            if found and found[1] <= MAX_CREDIBLE_SHARE:
                kernel.bound, kernel.peak_share = found
            beaten |= bool(found and not kernel.bound)
    if beaten:
        yield _FASTER_THAN_PEAK


def build_profile(recording: Recording, peaks: Peaks | None) -> Profile:
    """Build the profile of a recording. Without the host's `peaks`, it has no roofline."""
    recorded, modules = recording.kernels, module_paths(recording.marks.graph)
    total = None if recording.timed == "launches" else sum(each.ms or 0 for each in recorded)
    pairs = [(each, _kernel(recording, each, modules, total)) for each in recorded]
    kernels = sorted((kernel for _, kernel in pairs), key=lambda each: -(each.self_ms or 0))
    if recording.timed != "kernels":
        notes, peaks = [_LIMITS[recording.timed]], None
    else:
        notes = [*_add_bounds(pairs, peaks)] if peaks else [_NO_PEAKS]

    def share(*origins: str) -> float | None:
        return sum(k.share or 0 for k in kernels if k.origin in origins) if total else None

    return Profile(
        timed=recording.timed,
        inferences=len(recording.inferences),
        profiled_ms=recording.profiled_ms,
        plain_ms=recording.plain_ms,
        overhead_pct=(recording.profiled_ms / recording.plain_ms - 1) * 100,
        call_overhead_us=recording.call_overhead_ms * 1000,
        kernel_ms=total,
        mapped_share=share("file", "inserted"),
        inserted_share=share("inserted"),
        kernel_count=len(kernels),
        kernels=kernels,
        operators=_totals(kernels, _operator),
        modules=_totals(kernels, _enclosing_modules),
        partitions=list(_partitions(recording)),
        file_nodes=len(recording.marks.graph.running_nodes),
        peaks=peaks,
        notes=notes,
    )


def _from_dots(path: str) -> str:
    """Turn a dotted path into one with slashes. A number stays with its list, as in `layer.0`."""
    return re.sub(r"\.(?!\d)", "/", path)


def _own_module(node: Node) -> str:
    for entry in node.proto.metadata_props:
        # Every module that holds the node, outermost first, and then the node itself.
        if entry.key == _TORCH_SCOPES and (scopes := re.findall(r"'([^']+)'", entry.value)[:-1]):
            return _from_dots(scopes[-1])
    # TensorFlow joins the names of nodes that it merged with semicolons.
    return node.label.partition(";")[0].strip("/").rpartition("/")[0]


def _module_of_weights(node: Node) -> str:
    names = (text(tensor.name) for tensor in node.weights())
    return next((_from_dots(n.rpartition(".")[0]) for n in names if _DOTTED.fullmatch(n)), "")


def module_paths(graph: Graph) -> dict[Node, str]:
    """Return the module of the source model that each node came from, as far as the exporter says.

    A path's parts are joined by slashes. The path is empty for a node that has no trace of its
    module.
    """
    own = {node: _own_module(node) for node in graph.running_nodes}
    if 2 * sum(map(bool, own.values())) >= len(own):
        return own
    return {node: path or _module_of_weights(node) for node, path in own.items()}


def module_of(paths: list[str]) -> str:
    """Return a kernel's module: that of its main node, or else what its other nodes share."""
    known = [path.strip("/") for path in paths if path]
    return (paths[0] or posixpath.commonpath(known)) if known else ""
