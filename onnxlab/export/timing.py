"""Times PyTorch beside onnxruntime, in the rounds of a benchmark."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Probe
from onnxlab.schema.export import ExportTiming, TimedFramework
from onnxlab.schema.results import Progress
from onnxlab.schema.spec import Spec
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.pace import TimeBudget
from onnxlab.timing.pilot import measure_pace
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import run_rounds
from onnxlab.timing.stopping import FixedRounds
from onnxlab.timing.summary import compare_with, summarize
from onnxlab.timing.workloads import Workload


class _TorchProbe(Probe):
    start = ("-P", "-m", "onnxlab.export.torch_probe")


@dataclass(frozen=True)
class TorchCall(Workload):
    """One call of a PyTorch module on its example inputs."""

    source: str
    """The archive or the factory, as the user named it."""

    def start_probe(self, context: JobContext, cell: Cell) -> Probe:
        return _TorchProbe(Path(sys.executable), context.bounds)

    def wait_until_started(self, context: JobContext, cell: Cell, probe: Probe) -> None:
        probe.ask("memory", START_TIMEOUT_S)

    def load(self, context: JobContext, cell: Cell, probe: Probe, **extras: Any) -> dict[str, Any]:
        # The command sets this variable for numpy's sake, and some builds of PyTorch would obey it.
        environment = {k: v for k, v in os.environ.items() if k != "OPENBLAS_NUM_THREADS"}
        place: dict[str, Any] = {"environment": environment, "folder": str(Path.cwd())}
        return probe.ask("load", source=self.source, threads=cell.config.threads, **place)


def time_beside_pytorch(
    context: JobContext,
    source: str,
    pytorch: TimedFramework,
    exported: Cell,
    budget: TimeBudget,
    observer: Observer,
) -> ExportTiming:
    """Time the module and its export interleaved. `exported` has had its pilot run."""
    host, config = context.host, exported.config
    module = Cell(config, exported.scenario, exported.model_path, exported.feeds_path)
    module.workload, module.nodes, module.outputs = TorchCall(source), {}, exported.outputs
    module.id, exported.id = "pytorch", "onnxruntime"
    observer.progress(Progress(stage="trying PyTorch"))
    with module.may_fail(), context.probe(module) as probe:
        load_s = context.load(probe, module)["load_ns"] / 1e9
        first_s = sum(context.time(probe, module)["latencies_ns"]) / 1e9
        measure_pace(context, probe, module, load_s + first_s, budget)

    disturbances = run_rounds(context, FixedRounds([module, exported], budget.rounds), observer)

    version = host.runtimes[config.runtime].info.version
    onnxruntime = TimedFramework(id="onnxruntime", version=version, mode=f"level {config.level}")
    for framework, cell in ((pytorch, module), (onnxruntime, exported)):
        result = summarize(cell, "", host)
        framework.latency_ms, framework.evidence = result.latency_ms, result.evidence
        framework.warnings, framework.error = [*result.warnings, *disturbances], result.error
    comparisons = compare_with(module, [exported], Spec().threshold_pct)
    return ExportTiming(
        cpu=host.profile.cpu,
        threads=config.threads,
        contenders=[pytorch, onnxruntime],
        comparison=None if module.error else next(comparisons, None),
    )
