"""Which project has which of the store's files, and whether they are whole.

A file enters and leaves the store only inside a write transaction, and one that removes it runs
alone on all replicas. So retention cannot remove a file between its arrival and its row.

Whatever reads a stored file verifies it first. That is slow, so it is done outside transactions.
A damaged file is set aside and keeps its row, by which every replica tells it from a removed one.
A bucket is too slow to ask within each transaction, so what it has lost is noted in the rows.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from onnxlab.errors import FILES_DAMAGED, NotFoundError, listing
from onnxlab.schema.manifest import FileRef
from onnxlab.schema.samples import stored_refs
from onnxlab_api.context import Lab
from onnxlab_api.models import quotas
from onnxlab_api.runs import locks
from onnxlab_db.database import now
from onnxlab_db.store import ChangedFileError, FileFaultError, UnmarkedStoreError
from onnxlab_db.tables import FileRow, Json, ModelRow, ReferenceRow, RunRow

log = logging.getLogger(__name__)

Names = Mapping[str, str]
"""The words by which a message names each file, by the file's hash."""

_UPLOAD_AGAIN = (
    "Upload the same file again, which mends the store: with `onnxlab bench`, in a form, or with "
    "PUT /api/v1/files/SHA256."
)


class RemovedError(NotFoundError):
    """The lab once had the files, and no longer does."""


def check_store(lab: Lab) -> None:
    """Raise unless the store can be used now. A lab that has no files yet marks it as its own."""
    try:
        lab.store.check()
    except UnmarkedStoreError:
        with lab.database.read_without_snapshot() as session:
            has_files = session.scalar(select(FileRow.sha256).limit(1))
        # Another replica may just have marked it, and recorded the first file.
        lab.store.check() if has_files else lab.store.mark()


def _take_out_of_use(lab: Lab, sha256: str, fault: FileFaultError) -> None:
    """Make a fault known to every replica, unless the file has been mended meanwhile."""
    version = fault.version if isinstance(fault, ChangedFileError) else None
    if version:
        fields = {"event": "file_damaged", "sha256": sha256}
        log.error("A stored file is damaged, and is set aside", extra={"fields": fields})
        with lab.database.write():
            lab.store.set_aside(sha256, version)
    if lab.store.remote:
        in_use = FileRow.sha256 == sha256, FileRow.fault.is_(None)
        with lab.database.read() as session:
            if not session.scalar(select(FileRow.sha256).where(*in_use).limit(1)):
                return
        with lab.database.write() as session:
            if lab.store.version(sha256) == version:
                session.execute(update(FileRow).where(*in_use).values(fault=str(fault)))


def _take_back_into_use(lab: Lab, hashes: Collection[str]) -> None:
    with lab.database.read_without_snapshot() as session:
        lost = select(FileRow.sha256).where(FileRow.fault.is_not(None))
        mended = set(session.scalars(lost.where(FileRow.sha256.in_([*hashes]))))
    if mended:
        with lab.database.write() as session:
            session.execute(update(FileRow).where(FileRow.sha256.in_(mended)).values(fault=None))


def _faults(lab: Lab, hashes: Iterable[str], read: Callable[[str], None]) -> dict[str, str]:
    """Read stored files through, and say what is wrong with each that is not whole."""

    def fault_of(sha256: str) -> FileFaultError | None:
        try:
            read(sha256)
        except FileFaultError as fault:
            return fault
        return None

    wanted, faults = list(dict.fromkeys(hashes)), {}
    for sha256, fault in zip(wanted, lab.store.each(fault_of, wanted), strict=True):
        if fault:
            faults[sha256] = str(fault)
            _take_out_of_use(lab, sha256, fault)
    return faults


def _damaged(names: Names, faults: Mapping[str, str], hint: str = _UPLOAD_AGAIN) -> RemovedError:
    said = (f"{names[sha256]} (SHA-256 {sha256}) is {fault}" for sha256, fault in faults.items())
    return RemovedError(FILES_DAMAGED, f"In the lab's store, {listing(said, 3)}.", hint)


def verify(lab: Lab, names: Names, hint: str = _UPLOAD_AGAIN) -> None:
    """Raise unless these files are whole at their paths. Do not call this within a transaction.

    To go on and read them, call it within `lab.store.holding`.
    """
    if faults := _faults(lab, names, lab.store.fetch):
        raise _damaged(names, faults, hint)


def record(lab: Lab, project_id: int, refs: Collection[FileRef], *, measured: bool = False) -> None:
    """Give files to a project. Newly uploaded ones enter the store, or mend its copy.

    `measured` files belong to a measurement, so they are kept even if the project's share is full.
    """
    store, sizes = lab.store, {ref.sha256: ref.size for ref in refs}
    places = {ref.sha256: store.find(ref) for ref in refs}
    arrived = {sha256: path for sha256, path in places.items() if path != store.path(sha256)}

    def require_room(session: Session) -> None:
        known = sum(row.size for row in recorded(session, project_id, sizes))
        if not measured and (new := sum(sizes.values()) - known) > 0:
            quotas.share_of(lab, session, project_id, arrived=new).require(new)

    if store.remote and arrived:
        check_store(lab)
        with lab.database.read() as session:
            require_room(session)  # What is staged stays in a bucket, even if it is then refused.
    needed = _faults(lab, arrived, store.verify)
    store.each(lambda sha256: store.stage(sha256, arrived[sha256]), needed)
    with lab.database.write(locks.STORE, locks.of_project(project_id)) as session:
        require_room(session)
        store.keep(arrived, needed)
        for ref in refs:
            session.merge(FileRow(project_id=project_id, used_at=now(session), **ref.model_dump()))
    _take_back_into_use(lab, arrived)


def recorded(session: Session, project_id: int, hashes: Iterable[str]) -> list[FileRow]:
    """Return the rows of those files that the project has on record, whole or not."""
    query = select(FileRow).where(FileRow.project_id == project_id, FileRow.sha256.in_([*hashes]))
    return list(session.scalars(query))


def _is_there(lab: Lab, row: FileRow) -> bool:
    return not row.fault and lab.store.may_have(row.sha256)


def held(lab: Lab, session: Session, project_id: int, hashes: Iterable[str]) -> list[FileRow]:
    """Return the rows of those files that the project has and that are in the store."""
    rows = recorded(session, project_id, hashes)
    return [row for row in rows if _is_there(lab, row)]


def use(lab: Lab, session: Session, project_id: int, hashes: Iterable[str]) -> dict[str, int]:
    """Restart the retention of those files that the project has, and return their sizes."""
    rows = held(lab, session, project_id, hashes)
    for row in rows:
        row.used_at = now(session)
    return {row.sha256: row.size for row in rows}


def missing(lab: Lab, project_id: int, hashes: list[str]) -> list[str]:
    """Return the hashes of which the project has no whole copy.

    The other files count as used, so they are still there when the caller goes on to need them.
    """
    check_store(lab)  # Before the caller sends what could not be kept.
    with lab.database.write(locks.of_project(project_id)) as session:
        present = use(lab, session, project_id, hashes)
    whole = present.keys() - _faults(lab, present, lab.store.verify)
    return [sha256 for sha256 in dict.fromkeys(hashes) if sha256 not in whole]


def room_for(lab: Lab, project_id: int, sha256: str | None = None) -> quotas.Share:
    """Return the share that limits an upload. A file that the project has takes no more room."""
    with lab.database.read() as session:
        if sha256 and recorded(session, project_id, [sha256]):
            return quotas.UNLIMITED
        return quotas.share_of(lab, session, project_id)


def check_room(lab: Lab, project_id: int, size: int) -> None:
    """Refuse an upload of this size in advance, unless it may be one that mends a damaged file."""
    with lab.database.read() as session:
        alike = select(FileRow).filter_by(project_id=project_id, size=size)
        if all(_is_there(lab, row) for row in session.scalars(alike).all()):
            quotas.share_of(lab, session, project_id).require(size)


def of_model(manifest: Json) -> set[str]:
    """Return the hashes of a model's files."""
    return set(model_names(manifest))


def of_samples(sample_set: Json | None) -> set[str]:
    """Return the hashes of a sample set's files."""
    return set(_sample_names(sample_set))


def of_run(run: RunRow) -> set[str]:
    """Return the hashes of all the files that a run needs."""
    return set(run_names(run))


def model_names(manifest: Json) -> dict[str, str]:
    """Return the names of a model's files, by hash."""
    return {ref["sha256"]: name for name, ref in manifest["files"].items()}


def _reference_names(reference: ReferenceRow) -> dict[str, str]:
    """Name a reference's files with their version, as most are named like the candidate's."""
    whose = "the base model"
    if version := reference.version:
        whose = f"commit {version.commit}" if version.commit else f"the run {version.run_id}"
        whose = f"the earlier version from {whose}"
    return {
        key: f"{name} of {whose}" for key, name in model_names(reference.model.manifest).items()
    }


def _sample_names(sample_set: Json | None) -> dict[str, str]:
    refs = stored_refs(sample_set["files"] if sample_set else {})
    return {ref["sha256"]: f"the sample {ref['name']}" for ref in refs}


def run_names(run: RunRow) -> dict[str, str]:
    """Return the names of all the files that a run needs, by hash."""
    names = _sample_names(run.real_samples)
    for reference in run.rivals:
        names |= _reference_names(reference)
    return names | model_names(run.model.manifest)


def _removed(model: ModelRow) -> RemovedError:
    message = f"The lab no longer has the files of {model.file_name}."
    hint = "Unused files are pruned, or removed after ONNXLAB_KEEP_FILES_DAYS. Upload them again."
    return RemovedError("files_removed", message, hint)


def _require(lab: Lab, session: Session, model: ModelRow, names: Names) -> None:
    """Raise if files are absent. No file is read, so only damage that was found before counts."""
    if absent := sorted(names.keys() - use(lab, session, model.project_id, names)):
        noted = {row.sha256: row.fault for row in recorded(session, model.project_id, absent)}
        if len(noted) < len(absent):
            raise _removed(model)
        raise _damaged(names, {key: noted[key] or lab.store.why_absent(key) for key in absent})


def use_model(lab: Lab, session: Session, model: ModelRow, samples: Json | None = None) -> None:
    """Require a model's files and samples to be in the store, and restart their retention."""
    _require(lab, session, model, model_names(model.manifest) | _sample_names(samples))


def use_reference(lab: Lab, session: Session, reference: ReferenceRow) -> None:
    """Do as `use_model` does, for a model that a run is compared with."""
    _require(lab, session, reference.model, _reference_names(reference))


def are_recorded(session: Session, model: ModelRow) -> bool:
    """Return whether retention has removed none of a model's files."""
    return all(session.get(FileRow, (model.project_id, each)) for each in of_model(model.manifest))


def require_recorded(session: Session, model: ModelRow) -> None:
    if not are_recorded(session, model):
        raise _removed(model)
