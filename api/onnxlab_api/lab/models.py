"""Files become a model once they have passed validation."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError, listing
from onnxlab.model.manifest import FileRef, Manifest
from onnxlab.model.sandbox import call_limited
from onnxlab.runs import ModelRef
from onnxlab_api.lab.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import FileRow, ModelRow


def record_files(lab: Lab, project_id: int, refs: Iterable[FileRef]) -> None:
    with lab.database.write() as session:
        for ref in refs:
            row = FileRow(project_id=project_id, created_at=now(session), **ref.model_dump())
            session.merge(row)


def _held_sizes(lab: Lab, project_id: int, hashes: list[str]) -> dict[str, int]:
    query = select(FileRow).where(FileRow.project_id == project_id, FileRow.sha256.in_(hashes))
    with lab.database.read() as session:
        rows = session.scalars(query)
        return {row.sha256: row.size for row in rows if lab.store.path(row.sha256).exists()}


def missing_files(lab: Lab, project_id: int, hashes: list[str]) -> list[str]:
    held = _held_sizes(lab, project_id, hashes)
    return [sha256 for sha256 in dict.fromkeys(hashes) if sha256 not in held]


def _lookup(session: Session, project_id: int, model_id: str) -> ModelRow | None:
    return session.scalar(select(ModelRow).filter_by(project_id=project_id, digest=model_id))


def find_model(session: Session, project_id: int, model_id: str) -> ModelRow:
    if row := _lookup(session, project_id, model_id):
        return row
    raise NotFoundError("unknown_model", f"There is no model {model_id!r}.", "Upload it first.")


def add_model(lab: Lab, project_id: int, manifest: Manifest) -> ModelRef:
    """Validate uploaded files as a model. Files that its graph does not use are left out of it."""
    held = _held_sizes(lab, project_id, [ref.sha256 for ref in manifest.files.values()])
    if absent := [path for path, ref in manifest.files.items() if held.get(ref.sha256) != ref.size]:
        message = f"The lab has no file with the hash and size given for: {listing(absent)}."
        raise InputError("files_not_uploaded", message, "Send each with PUT /api/v1/files/SHA256.")
    with lab.database.read() as session:
        known = _lookup(session, project_id, manifest.id)
    if not known:
        manifest = _validate_and_store(lab, project_id, manifest)
    return ModelRef(id=manifest.id, file_name=manifest.graph, size_bytes=manifest.size_bytes)


def add_uploaded(
    lab: Lab, project_id: int, model: list[tuple[str, FileRef]], data: list[tuple[str, FileRef]]
) -> ModelRef:
    """Make a model of a form's files: each is a name and a place in the store."""
    if len(model) != 1:
        hint = "Send -F model=@model.onnx."
        raise InputError("no_model", "The form needs one file in the field 'model'.", hint)
    ((name, ref),) = model
    record_files(lab, project_id, [ref, *(each for _, each in data)])
    name = name.rpartition("/")[2]
    return add_model(lab, project_id, Manifest(graph=name, files={**dict(data), name: ref}))


def _validate_and_store(lab: Lab, project_id: int, offered: Manifest) -> Manifest:
    found = call_limited(
        "onnxlab.model.validate:validate",
        graph_path=str(lab.store.path(offered.files[offered.graph].sha256)),
        sizes={path: ref.size for path, ref in offered.files.items()},
    )
    files = {path: offered.files[path] for path in (offered.graph, *found["needed"])}
    manifest = Manifest(graph=offered.graph, files=files)
    with lab.database.write() as session:
        if not _lookup(session, project_id, manifest.id):
            row = ModelRow(
                project_id=project_id,
                digest=manifest.id,
                size_bytes=manifest.size_bytes,
                manifest=manifest.model_dump(),
                signature=found["signature"],
                created_at=now(session),
            )
            session.add(row)
    return manifest
