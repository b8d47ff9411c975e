"""Holds onnxruntime's outputs against PyTorch's."""

from typing import Any, NamedTuple

import onnx

from onnxlab.model.bundle import Bundle
from onnxlab.probe.values import write_values
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.schema.export import SizeCheck
from onnxlab.schema.input_plan import Scenario
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.pace import TimeBudget
from onnxlab.timing.pilot import Pilot
from onnxlab.timing.progress import Observer
from onnxlab.verify.precision import model_arithmetic


class Case(NamedTuple):
    check: SizeCheck
    feed: dict[str, Any]
    expected: dict[str, Any]


def check_case(
    context: JobContext,
    bundle: Bundle,
    model: onnx.ModelProto,
    config: Config,
    budget: TimeBudget,
    case: Case,
) -> Cell:
    """Fills in the case's check, and gives a cell that is ready for its rounds."""
    cell = Cell(
        config, Scenario(name="default", inputs=[]), context.model_path, context.bounds.folder
    )
    cell.feeds_path /= f"feeds-{cell.id}"
    write_values(cell.feeds_path, [case.feed])
    pilot = Pilot(
        context=context,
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
