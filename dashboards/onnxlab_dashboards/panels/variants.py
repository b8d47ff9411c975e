"""A run's variants, with their charts and downloads."""

from onnxlab.runs import Job, Run
from onnxlab_dashboards.view import Panel


def panels(run: Run, job: Job, key: str) -> list[Panel]:
    return []
