"""An export from start to end: convert, check, time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from onnxlab.export import conversion, sizes
from onnxlab.export.axes import Axis, locate
from onnxlab.export.checking import Case, check_case
from onnxlab.export.naming import FACTORY_HINT
from onnxlab.export.source import blaming, load_source
from onnxlab.export.timing import race
from onnxlab.host.allowance import free_memory_bytes
from onnxlab.model.bundle import disk_errors_as_refusals, open_bundle
from onnxlab.model.graph import declared_outputs, signature, standard_opset
from onnxlab.model.load import load_graph
from onnxlab.providers.names import CPU
from onnxlab.runtimes.definitions import DEFAULT_RUNTIME
from onnxlab.runtimes.installed import this_host
from onnxlab.runtimes.probe_process import Bounds
from onnxlab.schema.config import Config
from onnxlab.schema.export import Export, Racer
from onnxlab.schema.results import Progress
from onnxlab.schema.spec import Effort, Limits
from onnxlab.timing.context import JobContext
from onnxlab.timing.host_lock import host_lock
from onnxlab.timing.pace import BUDGETS
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import USABLE_MEMORY_SHARE


@dataclass(frozen=True)
class Wish:
    source: str
    path: Path
    opset: int | None = None
    axes: Sequence[Axis] = ()
    threads: int | None = None
    effort: Effort = "normal"
    timed: bool = True


def _write(wish: Wish, observer: Observer) -> tuple[list[Case], str]:
    """The cases to check, and the words for how PyTorch runs it."""
    observer.progress(Progress(stage=f"loading {wish.source}"))
    source = load_source(wish.source)
    axes = locate(wish.axes, {name: tensor.dim() for name, tensor in source.tensors.items()})
    with blaming("bad_example", "The model fails on its example in PyTorch", FACTORY_HINT):
        example = sizes.case_of(source, source.tensors)
    observer.progress(Progress(stage="converting"))
    with disk_errors_as_refusals():
        wish.path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".onnxlab-", dir=wish.path.parent) as scratch:
            draft = Path(scratch) / wish.path.name
            program = conversion.convert(source, [*example.expected], axes, wish.opset, draft)
            for file in Path(scratch).iterdir():
                file.replace(wish.path.with_name(file.name))
    cases = [example, *sizes.other_cases(source, program, axes)]
    return cases, "exported program" if source.program else "eager"


def export_model(wish: Wish, observer: Observer) -> Export:
    cases, mode = _write(wish, observer)
    bundle, host, budget = open_bundle(wish.path), this_host(), BUDGETS[wish.effort]
    model = load_graph(bundle.graph_path)
    found = Export(
        source=wish.source,
        path=str(wish.path),
        model=bundle.manifest.ref,
        opset=standard_opset(model),
        inputs=signature(model),
        outputs=declared_outputs(model),
        checks=[case.check for case in cases],
    )
    threads = wish.threads or host.profile.default_threads
    config = Config(runtime=DEFAULT_RUNTIME, provider=CPU, level="all", threads=threads)
    with host_lock(observer), TemporaryDirectory(prefix="onnxlab-") as folder:
        memory_bytes = int(free_memory_bytes() * USABLE_MEMORY_SHARE)
        bounds = Bounds(Path(folder), Limits().timeout_s, memory_bytes, observer.checkpoint)
        context = JobContext(host, bundle.graph_path, bounds)
        observer.progress(Progress(stage="checking the outputs"))
        runnable = (case for case in cases if not case.check.error)
        cells = [check_case(context, bundle, model, config, budget, case) for case in runnable]
        if wish.timed and not found.exit_status:
            pytorch = Racer(id="pytorch", version=str(torch.__version__), mode=mode)
            found.timing = race(context, wish.source, pytorch, cells[0], budget, observer)
    return found
