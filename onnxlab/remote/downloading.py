"""Fetches models' files and bug reports from a lab."""

import hashlib
import tempfile
from io import BytesIO
from pathlib import Path

from onnxlab.errors import InputError, UnreachableError
from onnxlab.remote.client import Client, path
from onnxlab.report.runs.bisection import bug_report_path
from onnxlab.report.writers.bug_reports import unpack
from onnxlab.schema.manifest import FileRef
from onnxlab.schema.model_paths import inside_path
from onnxlab.schema.runs import Job, Run


def fetch(client: Client, model_id: str, ref: FileRef, target: Path) -> None:
    """Write one file of a model. `target` is replaced only by a file that is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    route, digest = path("models", model_id, "files", ref.sha256), hashlib.sha256()
    with tempfile.TemporaryDirectory(prefix=".onnxlab-", dir=target.parent) as scratch:
        partial = Path(scratch) / "partial"
        with client.lab.stream("GET", route) as reply, partial.open("wb") as file:
            for chunk in reply.iter_bytes(2**20):
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != ref.sha256:
            message = f"{target.name} arrived damaged from the lab."
            raise UnreachableError("damaged_download", message, "Try again.")
        partial.replace(target)


def _inside(name: str | None) -> str:
    try:
        return inside_path(name) if name else ""
    except ValueError as error:
        raise InputError("unwritable_file", f"A variant cannot be written: {error}.") from error


def write_variants(client: Client, run: Run, folder: Path) -> None:
    """Write the variants that a run built.

    If its jobs built unlike ones, those of each go to a subfolder that is named by the job's id.
    """
    built = {job.id: [each.manifest for each in job.variants if each.manifest] for job in run.jobs}
    alike = len({frozenset(each.id for each in own) for own in built.values() if own}) == 1
    wanted = {
        folder / ("" if alike else job_id) / _inside(manifest.name) / name: (manifest, ref)
        for job_id, manifests in built.items()
        for manifest in manifests
        for name, ref in manifest.files.items()
    }
    for target, (manifest, ref) in wanted.items():
        fetch(client, manifest.id, ref, target)


def write_bug_reports(client: Client, run: Run, folder: Path) -> list[Path]:
    """Write the bug reports of a bisection, and return their folders."""

    def fetched(job: Job, _ref: FileRef) -> BytesIO:
        return BytesIO(client.lab.send("GET", path(*bug_report_path(run, job))))

    return unpack(run, folder, fetched)
