"""Plans a job's inputs."""

from dataclasses import replace

import onnx

from onnxlab.inputs.overrides import Given
from onnxlab.inputs.plan import InputPlan
from onnxlab.inputs.planner import plan_inputs
from onnxlab.measure.rig import Rig
from onnxlab.model.bundle import Bundle


def plan_job(
    rig: Rig, bundle: Bundle, model: onnx.ModelProto, points: list[Given]
) -> tuple[InputPlan, Rig]:
    """The plan, and the rig to measure it on."""
    return plan_inputs(model, points), replace(rig)
