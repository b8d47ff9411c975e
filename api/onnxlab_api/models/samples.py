"""Stores real input samples, and checks them against their model before a run is queued."""

from onnxlab.errors import InputError, listing
from onnxlab.schema.runs import NewRun
from onnxlab.schema.samples import SampleFile, SampleFiles, SampleSet
from onnxlab_api.context import Lab
from onnxlab_api.models import files, parsers, service
from onnxlab_api.runs import locks


def add_uploaded(
    lab: Lab, project_id: int, inputs: service.Files, expected: service.Files
) -> SampleFiles | None:
    """Store a form's sample files, and return them. Return None if it has none."""
    if not inputs and not expected:
        return None
    files.record(lab, project_id, [ref for _, ref in (*inputs, *expected)])
    return SampleFiles(
        inputs=[SampleFile(name=name, **ref.model_dump()) for name, ref in inputs],
        expected=[SampleFile(name=name, **ref.model_dump()) for name, ref in expected],
    )


def _require_uploaded(lab: Lab, project_id: int, refs: dict[str, SampleFile]) -> None:
    with lab.database.write(locks.of_project(project_id)) as session:
        files.use(lab, session, project_id, refs)
        known = {row.sha256 for row in files.recorded(session, project_id, refs)}
    if absent := [ref.name for sha256, ref in refs.items() if sha256 not in known]:
        message = f"The lab has no file with the hash of: {listing(absent)}."
        raise InputError("files_not_uploaded", message, "Send each with PUT /api/v1/files/SHA256.")
    files.verify(lab, {sha256: f"the sample {ref.name}" for sha256, ref in refs.items()})


def inputs_only(lab: Lab, project_id: int, given: SampleFiles | None) -> SampleFiles | None:
    """Return the input files alone, for a policy: the next version may give other outputs."""
    kept = SampleFiles(inputs=[f for f in given.inputs if not f.is_result] if given else [])
    _require_uploaded(lab, project_id, kept.refs)
    return kept if kept.inputs else None


def validate(lab: Lab, project_id: int, new: NewRun) -> SampleSet | None:
    """Read a new run's samples in the sandbox, and refuse those that do not fit its model."""
    if not new.real_samples or not (refs := new.real_samples.refs):
        return None
    manifest = service.open_model(lab, project_id, new.model)
    graph = manifest.files[manifest.graph].sha256
    files.verify(lab, {graph: manifest.graph})
    _require_uploaded(lab, project_id, refs)
    arguments = {
        "graph_path": str(lab.store.path(graph)),
        "files": new.real_samples.model_dump(),
        "paths": {sha256: str(lab.store.path(sha256)) for sha256 in refs},
        "spec": new.spec.model_dump(),
    }
    reads = map(lab.store.path, (graph, *refs))
    found = parsers.parse(
        lab, project_id, "onnxlab.inputs.samples.loading:validate", arguments, reads
    )
    return SampleSet.model_validate(found)
