"""Reads results' full profiles, and the files that go with them."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError, listing
from onnxlab.schema.profiles import Profile, ProfileFile
from onnxlab_api.context import Lab
from onnxlab_api.models import files
from onnxlab_api.models.service import find_model
from onnxlab_db.tables import AttemptRow, JobRow, ResultRow, RunRow


def _profile(session: Session, project_id: int, result_id: str) -> Profile:
    result = session.get(ResultRow, result_id)
    if result and result.attempt.job.run.project_id == project_id and result.profile:
        return Profile.model_validate_json(zlib.decompress(result.profile))
    message = f"There is no profile of a result {result_id!r}."
    raise NotFoundError(
        "unknown_result", message, "Measure with --profile, or set `profile` in the spec."
    )


def get_profile(lab: Lab, project_id: int, result_id: str) -> Profile:
    with lab.database.read() as session:
        return _profile(session, project_id, result_id)


def latest_profiled(lab: Lab, project_id: int, model_id: str) -> str | None:
    """Return the id of a model's fastest result in the last of its runs that took profiles."""
    query = select(ResultRow.id).join(ResultRow.attempt).join(AttemptRow.job).join(JobRow.run)
    query = query.where(ResultRow.profile.is_not(None))
    query = query.where(ResultRow.document["model"].as_string() == model_id)
    query = query.order_by(RunRow.created_at.desc(), ResultRow.p50_ms).limit(1)
    with lab.database.read() as session:
        own = find_model(session, project_id, model_id).id
        return session.scalar(query.where(RunRow.model_id == own))


@contextmanager
def profile_file(lab: Lab, project_id: int, result_id: str, name: ProfileFile) -> Iterator[Path]:
    """Verify one of a profile's files, and yield the path at which it can be read."""
    with lab.database.read() as session:
        listed = _profile(session, project_id, result_id).files
        if name not in listed:
            hint = f"It has: {listing(listed)}. A compiled graph cannot be saved."
            raise NotFoundError("unknown_file", f"The profile has no {name}.", hint)
        sha256 = listed[name].sha256
        if not files.recorded(session, project_id, [sha256]):
            hint = "Files are removed after ONNXLAB_KEEP_FILES_DAYS. Profile the model again."
            raise files.RemovedError("files_removed", f"The lab no longer has {name}.", hint)
    with lab.store.holding([sha256]):
        files.verify(lab, {sha256: f"the profile's {name}"}, "Profile the model again.")
        yield lab.store.path(sha256)
