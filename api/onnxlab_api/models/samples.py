"""Stores real input samples, and checks them against their model before a run is queued."""

from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError, choices_hint, listing
from onnxlab.schema.preprocessing import parse_preprocessing
from onnxlab.schema.runs import NewRun
from onnxlab.schema.samples import SampleFile, SampleFiles, SampleSet
from onnxlab.schema.wording import printable
from onnxlab_api.context import Lab
from onnxlab_api.models import files, parsers, service
from onnxlab_api.runs import locks
from onnxlab_db.tables import DataSetRow


def add_uploaded(
    lab: Lab, project_id: int, sent: Mapping[str, service.Files], preprocess: bytes = b""
) -> SampleFiles | None:
    """Store the sample files among a form's files, and return them. Return None if it has none."""

    def listed(field: str) -> list[SampleFile]:
        return [SampleFile(name=name, **ref.model_dump()) for name, ref in sent.get(field, ())]

    def single(field: str) -> SampleFile | None:
        if len(found := listed(field)) > 1:
            message = f"The form has {len(found)} files as `{field}`."
            raise InputError("invalid_request", message, "Send one.")
        return found[0] if found else None

    found = SampleFiles(
        inputs=listed("inputs"),
        expected=listed("expected"),
        labels=single("labels"),
        tokenizer=single("tokenizer"),
        preprocess=parse_preprocessing(preprocess.decode(errors="replace").strip()),
    )
    found.require_inputs()
    if not found.refs:
        return None
    fields = ("inputs", "expected", "labels", "tokenizer")
    files.record(lab, project_id, [ref for field in fields for _, ref in sent.get(field, ())])
    return found


def require_uploaded(lab: Lab, project_id: int, refs: dict[str, SampleFile]) -> None:
    with lab.database.write(locks.of_project(project_id)) as session:
        files.use(lab, session, project_id, refs)
        known = {row.sha256 for row in files.recorded(session, project_id, refs)}
    if absent := [ref.name for sha256, ref in refs.items() if sha256 not in known]:
        message = f"The lab has no file with the hash of: {listing(absent)}."
        raise InputError("files_not_uploaded", message, "Send each with PUT /api/v1/files/SHA256.")
    files.verify(lab, {sha256: f"the sample {ref.name}" for sha256, ref in refs.items()})


def inputs_only(lab: Lab, project_id: int, given: SampleFiles | None) -> SampleFiles | None:
    """Return the files without expected outputs, since another version may give other outputs."""
    given = given or SampleFiles()
    given.require_inputs()
    inputs = [each for each in given.inputs if not each.is_result]
    kept = given.model_copy(update={"inputs": inputs, "expected": [], "beside_model": False})
    require_uploaded(lab, project_id, kept.refs)
    return kept if kept.inputs else None


def find_data_set(session: Session, project_id: int, name: str) -> DataSetRow:
    if row := session.get(DataSetRow, (project_id, printable(name))):
        return row
    known = session.scalars(select(DataSetRow.name).filter_by(project_id=project_id)).all()
    hint = choices_hint(name, known, "data sets") if known else "`onnxlab datasets add` stores one."
    raise NotFoundError("unknown_data_set", f"The project has no data set {name!r}.", hint)


def files_for(lab: Lab, project_id: int, new: NewRun) -> SampleFiles | None:
    """Return a request's own sample files, or else those of its data set."""
    if new.real_samples or not new.spec.dataset:
        return new.real_samples
    with lab.database.read() as session:
        return SampleFiles(**find_data_set(session, project_id, new.spec.dataset).files)


def validate(lab: Lab, project_id: int, new: NewRun) -> SampleSet | None:
    """Read a new run's samples in the sandbox, and refuse those that do not fit its model."""
    if not (given := files_for(lab, project_id, new)) or not (refs := given.refs):
        return None
    given.require_inputs()
    manifest = service.open_model(lab, project_id, new.model)
    graph = manifest.files[manifest.graph].sha256
    arguments = {
        "manifest": manifest.model_dump(),
        "graph_path": str(lab.store.path(graph)),
        "files": given.model_dump(),
        "paths": {sha256: str(lab.store.path(sha256)) for sha256 in refs},
        "spec": new.spec.model_dump(),
    }
    reads = map(lab.store.path, (graph, *refs))
    with lab.store.holding([graph, *refs]):
        files.verify(lab, {graph: manifest.graph})
        require_uploaded(lab, project_id, refs)
        found = parsers.parse(
            lab, project_id, "onnxlab.inputs.samples.loading:validate", arguments, reads
        )
    return SampleSet.model_validate(found)
