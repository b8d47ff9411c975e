"""Does the lab's part for one job on this machine: admits it, measures it, and makes its run."""

import shutil
import sys
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from onnxlab.client.settings import ReleaseSettings, read_settings
from onnxlab.errors import InputError
from onnxlab.gate.decision import decide
from onnxlab.inputs.loops.whisper import sampled_model
from onnxlab.inputs.samples.finding import SamplePaths, data_beside, found_samples
from onnxlab.inputs.samples.loading import load_samples
from onnxlab.jobs.calibration.store import CalibrationStore
from onnxlab.jobs.job import measure_job
from onnxlab.jobs.kinds import KINDS, JobFacts, admit, job_request, require_price
from onnxlab.jobs.run_document import JobRecord, assemble_run
from onnxlab.model.bundle import Bundle
from onnxlab.model.protos import signature
from onnxlab.model.reading import read_proto
from onnxlab.report.writers import bug_reports
from onnxlab.runtimes.measuring_host import Host, this_host
from onnxlab.runtimes.releases import ReleaseFolder
from onnxlab.schema.manifest import FileRef, file_ref
from onnxlab.schema.results import Measurement, Progress, ReferenceSide
from onnxlab.schema.runs import Kind, ReferenceVersion
from onnxlab.schema.samples import LocalSamples, SampleSet
from onnxlab.schema.spec import Spec
from onnxlab.schema.tokens import DEFAULT_PROJECT
from onnxlab.scripting.arguments import Report
from onnxlab.scripting.shown import ShownLocalRun
from onnxlab.timing.progress import Observer
from onnxlab.verify.quality.scorers import OwnMetric


@dataclass(frozen=True)
class LocalRequest:
    """A call of one of the Python functions that measure, with its models and samples as files."""

    kind: Kind
    bundle: Bundle
    references: dict[ReferenceSide, Bundle]
    spec: Spec
    samples: SamplePaths
    own_metrics: Mapping[str, OwnMetric]
    test_data: bool
    """Whether to feed the test data beside the model, if no samples are given."""


class _ScriptObserver(Observer):
    """Passes progress to the caller's function, and keeps the job's files by hash in a folder."""

    def __init__(self, report: Report | None, folder: Path | None) -> None:
        self._report, self._folder, self._has_waited = report, folder, False

    def progress(self, progress: Progress) -> None:
        if self._report:
            self._report(progress)

    def waiting_for_host(self, progress: Progress) -> None:
        if not (self._report or self._has_waited):  # Else the script would seem to hang.
            print(f"onnxlab is {progress.stage}.", file=sys.stderr)
        self._has_waited = True
        self.progress(progress)

    def keep(self, path: Path) -> FileRef | None:
        if not self._folder:
            return None
        shutil.copyfile(path, self._folder / (ref := file_ref(path)).sha256)
        return ref


def run_here(
    request: LocalRequest, scratch: Path, report: Report | None, files_to: Path | None
) -> ShownLocalRun:
    """Measure a request on this machine, and return the run that a lab would have made of it."""
    created_at, bundle, references = datetime.now(UTC), request.bundle, request.references
    host = _host()
    same_model = {side: each.manifest.id == bundle.manifest.id for side, each in references.items()}
    facts = JobFacts(request.kind, request.spec, host.profile, host.runtime_infos, same_model)
    observer = _ScriptObserver(report, scratch if files_to else None)
    with ExitStack() as stack:
        samples, sample_set = _admit(request, stack)
        if files_to and request.kind == "bisect":
            bug_reports.require_free(files_to)
        elif files_to:
            files_to.mkdir(parents=True, exist_ok=True)
        asked, own = job_request(facts), request.own_metrics
        room = read_settings(ReleaseSettings).release_bytes(own_machine=True)
        releases = ReleaseFolder.of_worker(_worker_folder(), room)
        measurement = measure_job(bundle, asked, host, observer, samples, references, own, releases)
    if files_to:
        _write_variants(measurement, scratch, files_to)
    run = assemble_run(
        ShownLocalRun,
        [JobRecord.finished(measurement, uuid.uuid4().hex, host.name)],
        id=uuid.uuid4().hex[:16],
        kind=request.kind,
        state="done",
        model=bundle.manifest.ref,
        created_at=created_at,
        ended_at=datetime.now(UTC),
        project=DEFAULT_PROJECT,
        rivals=[
            ReferenceVersion(side=side, model=each.manifest.ref)
            for side, each in references.items()
        ],
        spec=request.spec,
        real_samples=sample_set,
    )
    if files_to:
        bug_reports.unpack(run, files_to, lambda _, ref: (scratch / ref.sha256).open("rb"))
    if KINDS[request.kind].gated:
        run.gate = decide(run)
        run.outcome = run.gate.outcome
    return run


def _admit(request: LocalRequest, stack: ExitStack) -> tuple[LocalSamples | None, SampleSet | None]:
    """Refuse what a lab would refuse, and return the real samples' files and their summary."""
    model, spec = read_proto(request.bundle.graph_path), request.spec
    admit(request.kind, spec, signature(model))
    require_price(request.kind, spec, [])
    given, named = request.samples, bool(request.samples)
    if beside := data_beside(request.bundle, spec, given.inputs) if request.test_data else []:
        given = replace(given, inputs=beside, beside_model=True)
    if not given:
        return None, None
    try:
        files = stack.enter_context(found_samples(given, request.bundle))
        return files, load_samples(
            files, sampled_model(request.bundle.manifest, model), spec
        ).summary
    except InputError as error:
        if named:
            raise
        print(f"The test data beside the model is not used. {error.message}", file=sys.stderr)
        return None, None


def _worker_folder() -> Path:
    return read_settings(ReleaseSettings).home / "worker"


def _host() -> Host:
    """Return this machine, with the runtimes and calibrations that are kept in ONNXLAB_HOME."""
    if not (folder := _worker_folder()).is_dir():
        return this_host()
    host = this_host(folder=folder)
    return replace(host, calibrations=CalibrationStore(host, folder).read().calibrations)


def _write_variants(measurement: Measurement, kept: Path, folder: Path) -> None:
    """Copy the variants' files, which were kept under their hashes, to their own names."""
    for manifest in filter(None, (variant.manifest for variant in measurement.variants)):
        for name, ref in manifest.files.items():
            (path := folder / (manifest.name or "") / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(kept / ref.sha256, path)
