"""Holds onnxruntime's outputs against PyTorch's."""

from typing import Any, NamedTuple

import onnx

from onnxlab.document import Notice
from onnxlab.export.documents import SizeCheck
from onnxlab.inputs.plan import Scenario
from onnxlab.measure.cells import Setting
from onnxlab.measure.pace import TimeBudget
from onnxlab.measure.pilot import Pilot
from onnxlab.measure.precision import model_arithmetic
from onnxlab.measure.progress import Observer
from onnxlab.measure.rig import Cell, Rig
from onnxlab.model.bundle import Bundle
from onnxlab.probe.values import write_values


class Case(NamedTuple):
    check: SizeCheck
    feed: dict[str, Any]
    expected: dict[str, Any]


def check_case(
    rig: Rig,
    bundle: Bundle,
    model: onnx.ModelProto,
    setting: Setting,
    budget: TimeBudget,
    case: Case,
) -> Cell:
    """Fills in the case's check, and gives a cell that is ready for its rounds."""
    cell = Cell(setting, Scenario(name="default", inputs=[]), rig.model_path, rig.bounds.folder)
    cell.feeds_path /= f"feeds-{cell.id}"
    write_values(cell.feeds_path, [case.feed])
    pilot = Pilot(
        rig=rig,
        bundle=bundle,
        graph=model.graph,
        arithmetic=model_arithmetic(model),
        expected=[case.expected],
        budget=budget,
        observer=Observer(),
    )
    pilot.fly([cell])
    if cell.error:
        case.check.error = Notice.of(cell.error)
    else:
        case.check.outputs = cell.outputs
    return cell
