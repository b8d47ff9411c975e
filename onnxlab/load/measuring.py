"""Runs a job's load scenarios."""

from onnxlab.measure.cells import Order
from onnxlab.measure.entrant import Entrant
from onnxlab.measure.progress import Observer
from onnxlab.measure.rig import Cell
from onnxlab.results import Result


def measure_load(
    entrant: Entrant, results: dict[Cell, Result], order: Order, observer: Observer
) -> None:
    pass
