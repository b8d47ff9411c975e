"""Turns a recording into the profile that is stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from onnxlab.explain.modules import module_of, module_paths
from onnxlab.explain.recording import Ran, Recording
from onnxlab.explain.roofline import MOST_CREDIBLE_SHARE, against_roofs
from onnxlab.model.ir_graph import Node
from onnxlab.providers.names import CPU
from onnxlab.schema.calibration import Peaks
from onnxlab.schema.document import Notice
from onnxlab.schema.inspection import MOST_NODES_LISTED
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
_BEATEN = Notice(
    code="calibration_beaten",
    message="Some kernels did more than the calibration says the host can, so they have no bound.",
    hint="They may skip work, as on a mask; or the host was busy when it was calibrated.",
)


def _kernel(
    recording: Recording, ran: Ran, modules: dict[Node, str], total: float | None
) -> Kernel:
    timed, origin, restored = ran.timed, ran.origin, recording.marks.restored
    call, places = next(iter(timed.calls)), origin.nodes or [*filter(None, [origin.beside])]
    return Kernel(
        name=restored(timed.identity.name),
        operator=COMPILED if ran.compiled else ran.operator,
        provider=ran.provider,
        origin="inserted" if origin.inserted else "file" if origin.nodes else "unknown",
        nodes=[node.label for node in origin.nodes],
        optimized_node=ran.optimized_node,
        beside=origin.beside.label if origin.inserted and origin.beside else None,
        module="" if ran.compiled else module_of([modules[place] for place in places]),
        inside=restored(timed.parent.identity.name) if timed.parent else None,
        calls=timed.calls.total() / len(timed.self_us),
        self_ms=ran.ms,
        share=ran.ms / total if total and ran.ms is not None else None,
        dtype=call.inputs[0].dtype if call.inputs else None,
        input_shapes=[list(each.shape) for each in call.inputs],
        output_shapes=[list(each.shape) for each in call.outputs],
        macs=ran.work.macs if ran.work else None,
        bytes=ran.work.bytes if ran.work else None,
    )


def _parts(kernels: list[Kernel], names: Callable[[Kernel], Iterable[str]]) -> list[Part]:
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


def _paths(kernel: Kernel) -> list[str]:
    parts = kernel.module.split("/") if kernel.module else []
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def _partitions(recording: Recording) -> Iterator[Partition]:
    """onnxruntime lists a node that is not compiled as a partition of its own."""
    merged: dict[object, tuple[str, list[str]]] = {}
    listed = recording.partitions or [
        (ran.provider, [ran.timed.identity.name]) for ran in recording.kernels
    ]
    for number, (provider, names) in enumerate(listed):
        compiled = recording.timed == "partitions" and provider != CPU
        merged.setdefault(number if compiled else provider, (provider, []))[1].extend(names)
    for provider, names in merged.values() if merged.keys() != {CPU} else ():
        nodes = [*map(recording.marks.restored, names[:MOST_NODES_LISTED])]
        yield Partition(provider=provider, nodes=nodes, node_count=len(names))


def _add_bounds(pairs: list[tuple[Ran, Kernel]], peaks: Peaks) -> Iterator[Notice]:
    weights = sum(min(r.work.weight_bytes, r.work.footprint) for r, _ in pairs if r.work)
    beaten = False
    for ran, kernel in pairs:
        if ran.work and ran.ms is not None:
            found = against_roofs(ran.work, ran.ms, kernel.calls, peaks, weights)
            if found and found[1] <= MOST_CREDIBLE_SHARE:
                kernel.bound, kernel.peak_share = found
            beaten |= bool(found and not kernel.bound)
    if beaten:
        yield _BEATEN


def build_profile(recording: Recording, peaks: Peaks | None) -> Profile:
    ran, modules = recording.kernels, module_paths(recording.marks.graph)
    total = None if recording.timed == "launches" else sum(each.ms or 0 for each in ran)
    pairs = [(each, _kernel(recording, each, modules, total)) for each in ran]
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
        operators=_parts(kernels, _operator),
        modules=_parts(kernels, _paths),
        partitions=list(_partitions(recording)),
        file_nodes=len(recording.marks.graph.running_nodes),
        peaks=peaks,
        notes=notes,
    )
