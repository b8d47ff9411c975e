"""An export from start to end: convert, check, time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from onnxlab.export import cases, conversion
from onnxlab.export.axes import Axis, locate
from onnxlab.export.cases import Case
from onnxlab.export.source import as_input_error, load_source
from onnxlab.export.source_names import FACTORY_HINT
from onnxlab.export.timing import time_beside_pytorch
from onnxlab.host.resources import free_memory_bytes
from onnxlab.model.bundle import Bundle, disk_errors_as_refusals, open_bundle
from onnxlab.model.protos import declared_outputs, signature, standard_opset
from onnxlab.model.reading import read_proto
from onnxlab.probe.values import write_values
from onnxlab.providers.catalog import CPU
from onnxlab.runtimes.definitions import DEFAULT_RUNTIME
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.schema.export import Export, TimedFramework
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.results import Progress
from onnxlab.schema.spec import Effort, Limits
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.host_lock import host_lock
from onnxlab.timing.pace import BUDGETS, TimeBudget
from onnxlab.timing.pilot import Pilot
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import USABLE_MEMORY_SHARE


@dataclass(frozen=True)
class ExportRequest:
    """What `onnxlab export` was asked to do."""

    source: str
    """A .pt2 archive or a factory."""
    path: Path
    """Where the ONNX model goes."""
    opset: int | None = None
    axes: Sequence[Axis] = ()
    threads: int | None = None
    effort: Effort = "normal"
    timed: bool = True


def _convert(request: ExportRequest, observer: Observer) -> tuple[list[Case], str]:
    """Write the ONNX model. Return the cases to check it on, and how PyTorch runs the module."""
    observer.progress(Progress(stage=f"loading {request.source}"))
    source = load_source(request.source)
    axes = locate(request.axes, {name: tensor.dim() for name, tensor in source.tensors.items()})
    with as_input_error("bad_example", "The model fails on its example in PyTorch", FACTORY_HINT):
        example = cases.case_of(source, source.tensors)
    observer.progress(Progress(stage="converting"))
    with disk_errors_as_refusals():
        request.path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".onnxlab-", dir=request.path.parent) as scratch:
            draft = Path(scratch) / request.path.name
            program = conversion.convert(source, [*example.expected], axes, request.opset, draft)
            for file in Path(scratch).iterdir():
                file.replace(request.path.with_name(file.name))
    to_check = [example, *cases.other_cases(source, program, axes)]
    return to_check, "exported program" if source.program else "eager"


def _check_case(
    context: JobContext,
    bundle: Bundle,
    model: onnx.ModelProto,
    config: Config,
    budget: TimeBudget,
    case: Case,
) -> Cell:
    """Check onnxruntime's outputs against PyTorch's in a pilot run, and return that run's cell."""
    folder = context.bounds.folder
    cell = Cell(config, Scenario(name="default", inputs=[]), context.model_path, folder)
    cell.feeds_path = folder / f"feeds-{cell.id}"
    write_values(cell.feeds_path, [case.feed])
    Pilot(context, bundle, model, [case.expected], budget, Observer()).run([cell])
    if cell.error:
        case.check.error = Notice.of(cell.error)
    else:
        case.check.outputs = cell.outputs
    return cell


def export_model(request: ExportRequest, observer: Observer) -> Export:
    """Export a model, check its outputs and, if they are right, time it beside PyTorch."""
    to_check, mode = _convert(request, observer)
    bundle, host, budget = open_bundle(request.path), this_host(), BUDGETS[request.effort]
    model = read_proto(bundle.graph_path)
    found = Export(
        source=request.source,
        path=str(request.path),
        model=bundle.manifest.ref,
        opset=standard_opset(model),
        inputs=signature(model),
        outputs=declared_outputs(model),
        checks=[case.check for case in to_check],
    )
    threads = request.threads or host.profile.default_threads
    config = Config(runtime=DEFAULT_RUNTIME, provider=CPU, level="all", threads=threads)
    with host_lock(observer), TemporaryDirectory(prefix="onnxlab-") as folder:
        memory_bytes = int(free_memory_bytes() * USABLE_MEMORY_SHARE)
        bounds = ProbeBounds(Path(folder), Limits().timeout_s, memory_bytes, observer.checkpoint)
        context = JobContext(host, bundle.graph_path, bounds)
        observer.progress(Progress(stage="checking the outputs"))
        runnable = (case for case in to_check if not case.check.error)
        cells = [_check_case(context, bundle, model, config, budget, case) for case in runnable]
        if request.timed and not found.exit_status:
            pytorch = TimedFramework(id="pytorch", version=str(torch.__version__), mode=mode)
            found.timing = time_beside_pytorch(
                context, request.source, pytorch, cells[0], budget, observer
            )
    return found
