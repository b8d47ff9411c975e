"""Opens and closes alerts directly, as a watch does."""

from sqlalchemy import select

from onnxlab.schema.alerts import NewAlert
from onnxlab_api.alerts import lifecycle
from onnxlab_db.tables import NameRow, ProjectRow

SLOWER = {
    "rule": "step",
    "title": "detector is slower",
    "message": "It takes 12.0% longer.",
    "change_pct": 12,
    "change_low_pct": 10.5,
    "change_high_pct": 13.5,
    "base_ms": 10,
    "candidate_ms": 11.2,
    "host": "rack-1",
    "hardware": "Xeon 8488C",
    "commit": "0123abc",
    "repository": "https://git.example/team/models",
}


def name_row(session, name="detector", project="default"):
    owner = session.scalars(select(ProjectRow).filter_by(name=project)).one()
    row = session.scalar(select(NameRow).filter_by(name=name, project_id=owner.id))
    session.add(row := row or NameRow(project=owner, name=name, policy={}))
    session.flush()
    return row


def raise_alert(lab, cause="step", name="detector", project="default", **fields):
    with lab.database.write() as session:
        new = NewAlert(cause=cause, **SLOWER | fields)
        return lifecycle.open_alert(session, name_row(session, name, project), new).id


def resolve(lab, cause="step"):
    with lab.database.write() as session:
        lifecycle.resolve_alert(session, name_row(session), cause, "Latency is back.")
