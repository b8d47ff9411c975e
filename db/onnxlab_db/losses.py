"""Files that a backup lacks, in the words by which their owners know them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab_db.tables import FileRow, ModelRow, NameRow, ProjectRow, RunRow


class Loss(NamedTuple):
    sha256: str
    fault: str
    """Such as "damaged" or "missing"."""
    project: str
    uses: list[str]
    """What the project knows it as. Empty for a file of a profile, or one that nothing uses."""


def _uses(session: Session) -> Iterator[tuple[int, str, str]]:
    """Each is a project, a hash and what the file is there. The database may have an older schema,
    so this reads only columns that the first one had."""
    models = select(ModelRow.project_id, ModelRow.digest, ModelRow.manifest)
    for project_id, digest, manifest in session.execute(models):
        for name, ref in manifest["files"].items():
            yield project_id, ref["sha256"], f"{name} of the model {digest}"
    for table in (NameRow, RunRow):
        query = select(table.project_id, table.real_samples).execution_options(yield_per=200)
        for project_id, samples in session.execute(query):
            if samples:
                files = samples["files"] if table is RunRow else samples
                for ref in (*files["inputs"], *files["expected"]):
                    yield project_id, ref["sha256"], f"the sample {ref['name']}"


def describe(session: Session, faults: Mapping[str, str]) -> list[Loss]:
    """A loss for each project that has one of these files. `faults` is by hash."""
    if not faults:
        return []
    uses: dict[tuple[int, str], set[str]] = defaultdict(set)
    for project_id, sha256, use in _uses(session):
        if sha256 in faults:
            uses[project_id, sha256].add(use)
    owners = select(FileRow.sha256, ProjectRow.id, ProjectRow.name).join_from(FileRow, ProjectRow)
    return sorted(
        Loss(sha256, faults[sha256], project, sorted(uses[project_id, sha256]))
        for sha256, project_id, project in session.execute(owners)
        if sha256 in faults
    )
