"""Calibrates this host, profiles models, and checks the mapping and the roofline.

    python benchmarks/profiles.py MODEL...

ResNet-50 is always added. Each model is profiled at the level `all`, on one thread and on all.
"""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import planted
from common import print_host

from onnxlab.inspection.analysis import ModelFiles, analyse, node_costs
from onnxlab.jobs.calibration.peaks import calibrate
from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import Bundle, open_bundle
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.schema.inspection import NodeCost
from onnxlab.schema.job_request import resolve_request
from onnxlab.schema.profiles import Kernel, Profile
from onnxlab.schema.results import Result
from onnxlab.schema.spec import Spec
from onnxlab.timing.progress import Observer

HOT_SHARE = 0.01


def _agrees(kernel: Kernel, nodes: list[NodeCost]) -> bool:
    """Up to padding: a kernel may add channels, and skips the terms beyond the image's edge."""
    macs, chief, most = sum(node.macs for node in nodes), nodes[0], 1.001
    if "Conv" in kernel.operator and macs:
        most *= max(1, math.prod(kernel.input_shapes[0]) / math.prod(chief.input_shapes[0]))
        most *= max(1, math.prod(kernel.output_shapes[0]) / math.prod(chief.output_shapes[0]))
        return macs / 3 <= kernel.macs <= macs * most
    return kernel.macs == macs


def confirmed_share(bundle: Bundle, result: Result, profile: Profile) -> float | None:
    """A check of the mapping: a kernel's MACs follow from its own shapes, and its nodes' from the
    file. Gives the share of the time, among kernels that multiply, for which they agree."""
    spec = Spec(shapes={name: [shape] for name, shape in result.shapes.items() if shape})
    costs = {each.node: each for each in node_costs(analyse(ModelFiles.of(bundle), spec))}
    pairs = [(k, [costs[node] for node in k.nodes]) for k in profile.kernels if k.macs]
    known = [(k, nodes) for k, nodes in pairs if all(node.macs is not None for node in nodes)]
    agreed = sum(kernel.self_ms for kernel, nodes in known if nodes and _agrees(kernel, nodes))
    return agreed / total if (total := sum(kernel.self_ms for kernel, _ in known)) else None


def report(host: Host, path: Path) -> None:
    bundle, threads = open_bundle(path), sorted({1, host.profile.default_threads})
    spec = Spec(providers="cpu", levels="all", threads=threads, effort="quick", profile=True)
    found = measure_job(bundle, resolve_request(spec, host.profile, host.runtime_infos), host)
    profiles = [found.profiles[result.id] for result in found.results]
    kernels = [kernel for profile in profiles for kernel in profile.kernels]
    confirmed = confirmed_share(bundle, found.results[0], profiles[0])
    cells = [
        f"{path.parent.name}/{path.name}",
        f"{min(profile.mapped_share for profile in profiles):.1%}",
        "-" if confirmed is None else f"{confirmed:.1%}",
        f"{max(kernel.peak_share or 0 for kernel in kernels):.0%}",
        sum(note.code == "calibration_beaten" for each in profiles for note in each.notes),
        sum(kernel.share >= HOT_SHARE and not kernel.bound for kernel in kernels),
        f"{profiles[0].overhead_pct:+.0f}%",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*")
    print_host()
    host = this_host()
    calibration = calibrate(host, "default", "cpu", Observer())
    print(f"Calibration took {calibration.seconds:.1f} s.")
    header = "Model", "Mapped", "MACs agree", "Highest of peak", "Profiles past 110%"
    print(f"| {' | '.join(header)} | Hot kernels with no bound | Overhead |\n|{'---|' * 7}")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(planted.with_weights("resnet50"), resnet := Path(folder, "resnet50.onnx"))
        for path in (resnet, *parser.parse_args().models):
            report(replace(host, calibrations=[calibration]), path)


if __name__ == "__main__":
    main()
