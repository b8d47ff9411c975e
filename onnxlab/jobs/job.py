"""Measures one job from start to end. A worker's job process and a script run the same code."""

import pkgutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.host.resources import free_memory_bytes
from onnxlab.jobs.kinds import method_of
from onnxlab.model.bundle import Bundle
from onnxlab.runtimes import engines
from onnxlab.runtimes.forking import ForkServers
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.runtimes.releases import ReleaseFolder, ReleaseInstaller, ReleaseSource
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.results import Measurement, Progress, ReferenceSide
from onnxlab.schema.samples import LocalSamples
from onnxlab.timing.context import JobContext
from onnxlab.timing.host_lock import host_lock
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import USABLE_MEMORY_SHARE

if TYPE_CHECKING:
    from onnxlab.verify.quality.scorers import OwnMetric


@dataclass(frozen=True)
class JobToMeasure:
    """A job request with the files that it is about, and the host that is to measure it."""

    bundle: Bundle
    request: JobRequest
    host: Host
    samples: LocalSamples | None
    references: Mapping[ReferenceSide, Bundle]
    release_folder: ReleaseFolder | None = None
    """Where releases of onnxruntime may be installed. None if the host does not allow that."""

    def installer(self) -> ReleaseInstaller | None:
        """Return what installs the job's releases, if it needs any and the host allows it."""
        asked, folder = self.request.bisection, self.release_folder
        if not (folder and asked and asked.good and asked.bad):
            return None
        return ReleaseInstaller(folder, asked.good, asked.bad)

    @property
    def bundles(self) -> list[Bundle]:
        return [self.bundle, *self.references.values()]


def measure_job(
    bundle: Bundle,
    request: JobRequest,
    host: Host,
    observer: Observer | None = None,
    samples: LocalSamples | None = None,
    references: Mapping[ReferenceSide, Bundle] = {},
    own_metrics: Mapping[str, "OwnMetric"] = {},
    release_folder: ReleaseFolder | None = None,
) -> Measurement:
    """Measure a job in this process, once no other measurement runs on the machine.

    `references` are the other models of a comparison. A cell that cannot be measured becomes a
    result that says why. An OnnxlabError is raised only if there are no cells to speak of, as when
    no inputs can be planned.
    """
    observer = observer or Observer()
    with (
        host_lock(observer, request.wait_s),
        tempfile.TemporaryDirectory(prefix="onnxlab-") as folder,
    ):
        job = JobToMeasure(bundle, request, host, samples, references, release_folder)
        return measure_in(Path(folder), job, observer, own_metrics, job.installer())


def measure_in(
    folder: Path,
    job: JobToMeasure,
    observer: Observer,
    own_metrics: Mapping[str, "OwnMetric"] = {},
    releases: ReleaseSource | None = None,
) -> Measurement:
    """Measure a job in a folder. The caller holds the host's lock, and will delete the folder."""
    request, host = job.request, job.host
    memory_bytes = int(free_memory_bytes() * USABLE_MEMORY_SHARE)
    if request.memory_mb:
        memory_bytes = min(memory_bytes, request.memory_mb * 2**20)
    files = [path for each in job.bundles for path in each.paths.values()]
    # A probe that starts in one model's subfolder may be given a copy of another model to load.
    sandbox = Sandbox(host.confinement.method, reads=tuple(files), writes=(folder,))
    with ExitStack() as afterwards:
        if host.engines_folder:
            host.engines_folder.mkdir(parents=True, exist_ok=True)
            engines.trim(host.engines_folder)
            afterwards.callback(engines.seal, host.engines_folder)
        bounds = ProbeBounds(
            folder,
            request.timeout_s,
            memory_bytes,
            observer.checkpoint,
            sandbox,
            host.engines_folder or folder,  # So that the rounds find what the pilot compiled.
        )
        forks = afterwards.enter_context(ForkServers(bounds))
        forks.warm_up(host.runtimes[host.working[0]])  # The one that plans the inputs.
        # A worker imports this module too, and should not pay for the code that reads graphs.
        from onnxlab.jobs.running_job import RunningJob

        context = JobContext(host, job.bundle.graph_path, bounds, forks=forks)
        observer.progress(Progress(stage="planning inputs"))
        running = RunningJob(
            context,
            request,
            job.bundle,
            job.references,
            job.samples,
            observer,
            own_metrics,
            releases,
        )
        measurement: Measurement = pkgutil.resolve_name(method_of(request).measure)(running)
        return measurement
