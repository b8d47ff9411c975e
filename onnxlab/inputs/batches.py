"""The axes along which a model's inputs hold several items."""

from collections.abc import Collection
from typing import NamedTuple

import onnx

from onnxlab.inputs.dataflow import Dataflow
from onnxlab.inputs.plan import Scenario
from onnxlab.inputs.survey import Axis, survey
from onnxlab.model.graph import signature


class BatchAxes(NamedTuple):
    axes: Collection[Axis]

    @classmethod
    def of(cls, model: onnx.ModelProto, scenario: Scenario) -> "BatchAxes":
        ranks = {each.name: len(each.shape) for each in scenario.inputs}
        symbols = survey(Dataflow(model), signature(model), ranks).symbols
        axes = (axis for symbol in symbols if symbol.role == "batch" for axis in symbol.axes)
        return cls([axis for axis in axes if axis.input in scenario.shapes])

    def size(self, scenario: Scenario) -> int:
        sizes = (scenario.shapes[axis.input][axis.position] for axis in self.axes)
        return max(1, *sizes) if self.axes else 1

    def resized(self, scenario: Scenario, size: int) -> dict[str, list[int]]:
        shapes = {name: list(shape) for name, shape in scenario.shapes.items()}
        for axis in self.axes:
            shapes[axis.input][axis.position] = size
        return shapes
