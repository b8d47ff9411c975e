"""Variants become models of the project."""

from onnxlab.results import Measurement
from onnxlab_api.lab.context import Lab


def register(lab: Lab, project_id: int, measurement: Measurement) -> None:
    pass
