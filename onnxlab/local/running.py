"""Plays the lab's part for one job on this machine, from the order to the run document."""

import os
import shutil
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.gate.decision import decide
from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.samples.finding import data_beside, find_samples
from onnxlab.inputs.samples.loading import load_samples
from onnxlab.inputs.size_limit import check_size
from onnxlab.jobs.calibration.logbook import Logbook
from onnxlab.jobs.job import measure_job
from onnxlab.local.shown import ShownRun
from onnxlab.model.bundle import Bundle
from onnxlab.model.graph import signature
from onnxlab.model.load import load_graph
from onnxlab.runtimes.installed import Host, this_host
from onnxlab.schema.job_request import Contest, Order, Terms, resolve
from onnxlab.schema.manifest import FileRef, file_ref
from onnxlab.schema.results import Measurement, Progress, RivalSide
from onnxlab.schema.runs import Job, Kind, Rival, old_runtime, refuse_unsuited
from onnxlab.schema.samples import LocalSamples, SampleSet
from onnxlab.schema.spec import Spec
from onnxlab.timing.progress import Observer

Report = Callable[[Progress], object]


@dataclass(frozen=True)
class Request:
    kind: Kind
    bundle: Bundle
    base: Bundle | None
    spec: Spec
    inputs: list[Path]
    expected: list[Path]
    test_data: bool
    """Whether the samples beside the model stand in for none."""


class _Watcher(Observer):
    def __init__(self, report: Report | None, folder: Path | None) -> None:
        self._report, self._folder, self._waited = report, folder, False

    def progress(self, progress: Progress) -> None:
        if self._report:
            self._report(progress)
        elif progress.stage.startswith("waiting") and not self._waited:
            self._waited = True
            print(f"onnxlab is {progress.stage}.", file=sys.stderr)

    def keep(self, path: Path) -> FileRef | None:
        if not self._folder:
            return None
        shutil.copyfile(path, self._folder / (ref := file_ref(path)).sha256)
        return ref


def _host() -> Host:
    """With the runtimes and calibrations that the commands left in ONNXLAB_HOME."""
    folder = Path(os.environ.get("ONNXLAB_HOME") or "~/.onnxlab").expanduser().resolve() / "worker"
    if not folder.is_dir():
        return this_host()
    host = this_host(folder=folder)
    return replace(host, calibrations=Logbook(host, folder).read().calibrations)


def _admit(request: Request) -> tuple[LocalSamples | None, SampleSet | None]:
    """Refuses what a lab would refuse at submission."""
    refuse_unsuited(request.kind, spec := request.spec)
    model = load_graph(request.bundle.graph_path)
    for given in sweep(declared := signature(model), spec.dims, spec.shapes, spec.values):
        check_size(declared, given)
    beside = data_beside(request.bundle, spec, request.inputs) if request.test_data else []
    if not (named := bool(request.inputs or request.expected)) and not beside:
        return None, None
    try:
        local = find_samples(request.inputs or beside, request.expected, beside_model=bool(beside))
        return local, load_samples(local, model, spec).summary
    except InputError as error:
        if named:
            raise
        print(f"The test data beside the model is not used. {error.message}", file=sys.stderr)
        return None, None


def _order(request: Request, host: Host) -> Order:
    spec, contest = request.spec, None
    if request.base:
        same = request.base.manifest.id == request.bundle.manifest.id
        runtime = old_runtime(request.kind, spec) if same else None
        contest = Contest(
            rivals={"base": Terms(threshold_pct=spec.threshold_pct, runtime=runtime)},
            needs_p99=any(budget.p99_ms for budget in spec.budgets),
        )
    return resolve(spec, host.profile, host.runtime_infos, contest)


def _lay_out(found: Measurement, kept: Path, folder: Path) -> None:
    for manifest in filter(None, (variant.manifest for variant in found.variants)):
        for name, ref in manifest.files.items():
            shutil.copyfile(kept / ref.sha256, folder / name)


def _document(
    request: Request, host: Host, found: Measurement, samples: SampleSet | None, start: datetime
) -> ShownRun:
    job = Job(
        id=uuid.uuid4().hex,
        state="done",
        pool=host.profile.pool,
        host=host.name,
        attempts=1,
        progress=None,
        **{key: value for key, value in found if key in Job.model_fields},
    )
    return ShownRun(
        id=uuid.uuid4().hex[:16],
        kind=request.kind,
        state="done",
        model=request.bundle.manifest.ref,
        created_at=start,
        ended_at=datetime.now(UTC),
        project="default",
        rivals=[Rival(side="base", model=request.base.manifest.ref)] if request.base else [],
        spec=request.spec,
        real_samples=samples,
        jobs=[job],
        results=[result.model_copy(update={"job": job.id}) for result in found.results],
        comparisons=sorted(
            found.comparisons, key=lambda c: (c.metric != "latency_p50", c.against != "base")
        ),
    )


def run_here(
    request: Request, scratch: Path, report: Report | None, variants_to: Path | None
) -> ShownRun:
    start, (samples, summary), host = datetime.now(UTC), _admit(request), _host()
    if variants_to:
        variants_to.mkdir(parents=True, exist_ok=True)
    watcher = _Watcher(report, scratch if variants_to else None)
    rivals: dict[RivalSide, Bundle] = {"base": request.base} if request.base else {}
    found = measure_job(request.bundle, _order(request, host), host, watcher, samples, rivals)
    if variants_to:
        _lay_out(found, scratch, variants_to)
    run = _document(request, host, found, summary, start)
    if request.base:
        run.gate = decide(run)
        run.outcome = run.gate.outcome
    return run
