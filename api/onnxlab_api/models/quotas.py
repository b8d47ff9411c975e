"""Each project's share of the store.

Unless a setting fixes it, a project may use whatever is free, but one that has more than an equal
part of the disk must leave the last fifth to the others. A lone project has the whole disk.
A bucket has no size to divide, so only the setting limits a share of one.
"""

import shutil
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError, TooLargeError
from onnxlab.schema.wording import size_text
from onnxlab_api.context import Lab
from onnxlab_db.tables import FileRow, ProjectRow

_KEPT_FREE = 0.2


@dataclass(frozen=True)
class Share:
    """How much of the store a project uses, and how much it may. None means no limit."""

    project: str = ""
    stored_bytes: int = 0
    most_bytes: int | None = None

    def require(self, size: int, overhead: int = 0) -> None:
        """Raise unless `size` bytes fit. `overhead` is how many of them may not be stored."""
        if self.most_bytes is None or size - overhead <= self.left_bytes:
            return
        message = (
            f"The project {self.project} has {size_text(self.left_bytes)} left of its share of the "
            f"store, {size_text(self.most_bytes)}, and this needs {size_text(size)}."
        )
        hint = (
            f"Its admin can free room with `onnxlab projects prune {self.project} --unused 30d`, "
            "and a lab admin can set a larger ONNXLAB_PROJECT_STORE_MB."
        )
        raise TooLargeError("share_full", message, hint)

    @property
    def left_bytes(self) -> int:
        return max(0, (self.most_bytes or 0) - self.stored_bytes)


UNLIMITED = Share()


def stored_bytes(session: Session, project_id: int) -> int:
    query = select(func.sum(FileRow.size)).filter_by(project_id=project_id)
    return int(session.scalar(query) or 0)


def share_of(lab: Lab, session: Session, project_id: int, arrived: int = 0) -> Share:
    """Return a project's share. `arrived` bytes are on the disk, but not yet the project's."""
    names = dict(session.execute(select(ProjectRow.id, ProjectRow.name)).all())
    if project_id not in names:
        raise NotFoundError("unknown_project", "The project has just been removed.")
    if lab.project_store_bytes is None and (len(names) == 1 or lab.store.remote):
        return UNLIMITED
    stored, disk = stored_bytes(session, project_id), shutil.disk_usage(lab.store.folder)
    spare = disk.free + arrived - round(disk.total * _KEPT_FREE)
    most = lab.project_store_bytes or max(disk.total // len(names), stored + spare)
    return Share(names[project_id], stored, most)
