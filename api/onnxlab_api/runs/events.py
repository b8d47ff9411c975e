"""Logs what happens to a run, with its id as a field, once that is committed."""

import logging

from sqlalchemy import event
from sqlalchemy.orm import object_session

from onnxlab_db.tables import RunRow

log = logging.getLogger(__name__)


def record(run: RunRow, name: str, level: int = logging.INFO, **fields: object) -> None:
    fields = {"event": name, "run_id": run.id, "project": run.project.name, **fields}

    def write(_: object) -> None:
        log.log(level, "Run %s", name.replace("_", " "), extra={"fields": fields})

    event.listen(object_session(run), "after_commit", write, once=True)
