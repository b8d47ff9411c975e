"""Projects own files, models and runs."""

from sqlalchemy import select

from onnxlab_api.lab.context import Lab
from onnxlab_db.tables import DEFAULT_PROJECT, ProjectRow


def default_project(lab: Lab) -> int:
    with lab.database.read() as session:
        return session.scalars(select(ProjectRow.id).filter_by(name=DEFAULT_PROJECT)).one()
