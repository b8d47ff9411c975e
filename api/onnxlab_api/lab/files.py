"""Which project has which of the store's files.

A file enters and leaves the store only inside a write transaction. As those take turns on all
replicas, retention cannot remove one between its arrival and its row.
"""

from collections.abc import Collection, Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError
from onnxlab.model.manifest import FileRef
from onnxlab_api.lab.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import FileRow, Json, ModelRow, RunRow


class RemovedError(NotFoundError):
    """The lab had the files, and no longer does."""


def record(lab: Lab, project_id: int, refs: Collection[FileRef]) -> None:
    """Give files to a project. Those that were held enter the store."""
    for ref in refs:
        if not lab.store.path(ref.sha256).exists():
            lab.store.flush(lab.store.find(ref))  # Slow, so not while other writers wait.
    with lab.database.write() as session:
        for ref in refs:
            if not lab.store.path(ref.sha256).exists():
                lab.store.keep(lab.store.find(ref), ref)
            session.merge(FileRow(project_id=project_id, used_at=now(session), **ref.model_dump()))


def held(lab: Lab, session: Session, project_id: int, hashes: Iterable[str]) -> list[FileRow]:
    query = select(FileRow).where(FileRow.project_id == project_id, FileRow.sha256.in_([*hashes]))
    return [row for row in session.scalars(query) if lab.store.path(row.sha256).exists()]


def use(lab: Lab, session: Session, project_id: int, hashes: Iterable[str]) -> dict[str, int]:
    """The sizes of those that the project has. Their retention starts anew."""
    rows = held(lab, session, project_id, hashes)
    for row in rows:
        row.used_at = now(session)
    return {row.sha256: row.size for row in rows}


def missing(lab: Lab, project_id: int, hashes: list[str]) -> list[str]:
    """The others count as used, so they are still there when the caller goes on to need them."""
    with lab.database.write() as session:
        sizes = use(lab, session, project_id, hashes)
    return [sha256 for sha256 in dict.fromkeys(hashes) if sha256 not in sizes]


def of_model(manifest: Json) -> set[str]:
    return {ref["sha256"] for ref in manifest["files"].values()}


def of_samples(sample_set: Json | None) -> set[str]:
    files = sample_set["files"] if sample_set else {}
    return {ref["sha256"] for kind in ("inputs", "expected") for ref in files.get(kind, [])}


def of_run(run: RunRow) -> set[str]:
    models = (run.model, *(rival.model for rival in run.rivals))
    return of_samples(run.real_samples).union(*(of_model(each.manifest) for each in models))


def _removed(model: ModelRow) -> RemovedError:
    message = f"The lab no longer has the files of {model.file_name}."
    hint = "It removes those that go unused for ONNXLAB_KEEP_FILES_DAYS. Upload them again."
    return RemovedError("files_removed", message, hint)


def use_model(lab: Lab, session: Session, model: ModelRow, samples: Json | None = None) -> None:
    hashes = of_model(model.manifest) | of_samples(samples)
    if use(lab, session, model.project_id, hashes).keys() != hashes:
        raise _removed(model)


def require_recorded(session: Session, model: ModelRow) -> None:
    if not all(session.get(FileRow, (model.project_id, each)) for each in of_model(model.manifest)):
        raise _removed(model)
