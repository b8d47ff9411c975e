"""Reads the bug report that a bisection wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlab.errors import NotFoundError
from onnxlab_api.context import Lab
from onnxlab_api.models import files
from onnxlab_api.runs import service

_AGAIN = "Bisect the model again."


@contextmanager
def archive(lab: Lab, project_id: int, run_id: str, job_id: str) -> Iterator[Path]:
    """Verify a job's bug report, and yield the path at which it can be read."""
    jobs = service.get_run(lab, project_id, run_id).jobs
    found = next((job.bisection for job in jobs if job.id == job_id), None)
    if not (found and found.bug_report and (ref := found.bug_report.archive)):
        message = f"The run {run_id} has no bug report from a job {job_id!r}."
        raise NotFoundError("unknown_file", message, "Only a bisection that found one has it.")
    with lab.database.read() as session:
        if not files.recorded(session, project_id, [ref.sha256]):
            hint = f"Files are removed after ONNXLAB_KEEP_FILES_DAYS. {_AGAIN}"
            raise files.RemovedError("files_removed", "The lab no longer has the bug report.", hint)
    with lab.store.holding([ref.sha256]):
        files.verify(lab, {ref.sha256: "the bug report"}, _AGAIN)
        yield lab.store.path(ref.sha256)
