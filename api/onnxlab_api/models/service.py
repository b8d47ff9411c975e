"""Validates uploaded files as a model, stores that model, and finds it again."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError, listing
from onnxlab.model.sandbox import TIME_LIMIT_S
from onnxlab.schema.manifest import FileRef, Manifest, ModelRef, file_ref
from onnxlab.schema.signature import Signature, stored_signature
from onnxlab.schema.variants import Lineage
from onnxlab_api.context import Lab
from onnxlab_api.models import files, parsers
from onnxlab_api.runs import locks
from onnxlab_db.database import now
from onnxlab_db.store import HeldFile
from onnxlab_db.tables import FileNameRow, Json, ModelRow

Files = list[tuple[str, FileRef]]
"""Uploaded files, each with the name under which it was sent."""

_SLOWEST_UNPACKING_BYTES_PER_S = 5 * 2**20


class ModelInfo(ModelRef):
    """A stored model, and the state of its files."""

    kept: bool
    """Whether retention always spares the model's files."""
    has_files: bool
    """False once retention has removed the files, or one has been found damaged. Uploading the
    model again brings them back."""
    origin: Lineage | None = None
    """For a variant that the lab built: from which model, and how."""


def _lookup(session: Session, project_id: int, model_id: str) -> ModelRow | None:
    return session.scalar(select(ModelRow).filter_by(project_id=project_id, digest=model_id))


def find_model(session: Session, project_id: int, model_id: str) -> ModelRow:
    if row := _lookup(session, project_id, model_id):
        return row
    raise NotFoundError("unknown_model", f"There is no model {model_id!r}.", "Upload it first.")


def info(lab: Lab, session: Session, row: ModelRow) -> ModelInfo:
    """Return a model's row as a document."""
    hashes = files.of_model(row.manifest)
    has_files = len(files.held(lab, session, row.project_id, hashes)) == len(hashes)
    reference = Manifest.model_validate(row.manifest).ref
    return ModelInfo(**dict(reference), kept=row.kept, has_files=has_files, origin=row.origin)


def get_model(lab: Lab, project_id: int, model_id: str) -> ModelInfo:
    with lab.database.read() as session:
        return info(lab, session, find_model(session, project_id, model_id))


def get_layout(lab: Lab, project_id: int, model_id: str) -> tuple[Manifest, Signature]:
    """Return a model's files and inputs, as they were recorded when it was uploaded."""
    with lab.database.read() as session:
        row = find_model(session, project_id, model_id)
        return Manifest.model_validate(row.manifest), stored_signature(row.signature)


def set_kept(lab: Lab, project_id: int, model_id: str, *, kept: bool) -> ModelInfo:
    """Exempt a model's files from retention, or end that exemption."""
    with lab.database.write() as session:
        row = find_model(session, project_id, model_id)
        if kept:
            files.use_model(lab, session, row)
        row.kept = kept
        return info(lab, session, row)


def open_model(lab: Lab, project_id: int, model_id: str) -> Manifest:
    """Return a model's manifest, and restart the retention of its files.

    Whatever reads the files must verify them first.
    """
    with lab.database.write(locks.of_project(project_id)) as session:
        row = find_model(session, project_id, model_id)
        files.use_model(lab, session, row)
        return Manifest.model_validate(row.manifest)


def add_model(lab: Lab, project_id: int, manifest: Manifest) -> ModelRef:
    """Validate uploaded files as a model. Files that its graph does not use are left out of it."""
    with lab.database.write(locks.of_project(project_id)) as session:
        held = files.use(lab, session, project_id, (ref.sha256 for ref in manifest.files.values()))
    if absent := [path for path, ref in manifest.files.items() if held.get(ref.sha256) != ref.size]:
        message = f"The lab has no file with the hash and size given for: {listing(absent)}."
        raise InputError("files_not_uploaded", message, "Send each with PUT /api/v1/files/SHA256.")
    if _is_known(lab, project_id, manifest):
        _record_file_name(lab, project_id, manifest)
        return manifest.ref
    data = [(path, ref) for path, ref in manifest.files.items() if path != manifest.graph]
    graph = [(manifest.graph, manifest.files[manifest.graph])]
    with lab.store.holding(names := files.model_names(manifest.model_dump())):
        files.verify(lab, names)
        return add_uploaded(lab, project_id, graph, data, manifest.name)


def add_uploaded(
    lab: Lab, project_id: int, model: Files, data: Files, name: str | None = None
) -> ModelRef:
    """Make a model of a form's files. Only those that it consists of enter the store.

    `name` is what it is called if it turns out to have several graphs.
    """
    if not model:
        hint = "Send -F model=@model.onnx."
        raise InputError("no_model", "The form needs a file in the field 'model'.", hint)
    if known := _sent_before(lab, project_id, model, data):
        return known
    kept = {  # An earlier model of the same form has put these into the store.
        ref.sha256: path
        for path, ref in (*model, *data)
        if isinstance(ref, HeldFile) and not ref.path.exists()
    }
    with lab.store.scratch() as scratch, lab.store.holding(kept):
        files.verify(lab, kept)
        found = _validate(lab, project_id, model, data, scratch)
        refs = {lab.store.find(ref).resolve(): ref for _, ref in (*model, *data)}
        paths = {each: Path(path) for each, path in found["files"].items()}
        refs = {path: refs.get(path) or _written(path, scratch) for path in set(paths.values())}
        named = {each: refs[path] for each, path in paths.items()}
        manifest = Manifest.of(found["graph"], named, found["parts"], name or found["name"])
        files.record(lab, project_id, refs.values())
    _record_model(lab, project_id, manifest, found["signature"])
    _record_file_name(lab, project_id, manifest)
    return manifest.ref


def _written(path: Path, scratch: Path) -> FileRef:
    """Hash a file that the sandbox unpacked or converted."""
    return HeldFile(path=path, **file_ref(parsers.require_made(path, scratch)).model_dump())


def _sent_before(lab: Lab, project_id: int, model: Files, data: Files) -> ModelRef | None:
    """Return the model if the upload is one file that the lab has. This starts no sandbox."""
    (name, ref), *others = (*model, *data)
    try:
        manifest = Manifest(graph=name, files={name: ref})
    except ValidationError:
        return None
    if others or not _is_known(lab, project_id, manifest):
        return None
    files.record(lab, project_id, [ref])
    _record_file_name(lab, project_id, manifest)
    return manifest.ref


def _validate(lab: Lab, project_id: int, model: Files, data: Files, scratch: Path) -> Any:
    def places(sent: Files) -> list[tuple[str, str]]:
        return list(dict.fromkeys((name, str(lab.store.find(ref))) for name, ref in sent))

    sent = {"model": places(model), "data": places(data)}
    return parsers.parse(
        lab,
        project_id,
        "onnxlab.model.validate:validate",
        sent | {"scratch": str(scratch), "max_bytes": lab.store.max_file_bytes},
        [path for each in sent.values() for _, path in each],
        scratch,
        TIME_LIMIT_S + sum(ref.size for _, ref in model) // _SLOWEST_UNPACKING_BYTES_PER_S,
    )


def _is_known(lab: Lab, project_id: int, manifest: Manifest) -> bool:
    with lab.database.read() as session:
        return _lookup(session, project_id, manifest.id) is not None


def _record_file_name(lab: Lab, project_id: int, manifest: Manifest) -> None:
    """Remember a further file name of a model, so that a search finds it by each."""
    with lab.database.write(locks.of_project(project_id)) as session:
        row, name = find_model(session, project_id, manifest.id), manifest.ref.file_name
        if name != row.file_name and not session.get(FileNameRow, (row.id, name)):
            session.add(FileNameRow(model_id=row.id, file_name=name, created_at=now(session)))


def _record_model(lab: Lab, project_id: int, manifest: Manifest, signature: list[Json]) -> None:
    with lab.database.write(locks.of_project(project_id)) as session:
        if not _lookup(session, project_id, manifest.id):
            row = ModelRow(
                project_id=project_id,
                digest=manifest.id,
                file_name=manifest.ref.file_name,
                size_bytes=manifest.size_bytes,
                manifest=manifest.model_dump(),
                signature=signature,
                created_at=now(session),
            )
            session.add(row)
