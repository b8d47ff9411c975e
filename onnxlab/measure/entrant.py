"""One model in a job: its cells, their pilot, and their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx

from onnxlab.document import Notice
from onnxlab.errors import TooLargeError
from onnxlab.inputs.plan import Scenario
from onnxlab.measure import engines
from onnxlab.measure.caveats import ALREADY_OPTIMIZED
from onnxlab.measure.cells import Setting
from onnxlab.measure.feeds import FeedSource
from onnxlab.measure.pace import Budget
from onnxlab.measure.pilot import Pilot
from onnxlab.measure.precision import model_arithmetic
from onnxlab.measure.progress import Observer
from onnxlab.measure.recorder import Subject
from onnxlab.measure.rig import Cell, unfailed
from onnxlab.measure.summary import summarize
from onnxlab.model.bundle import Bundle
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.probe.values import write_values
from onnxlab.results import Result, Side
from onnxlab.spec import VariantKind


@dataclass(frozen=True, eq=False)
class Entrant:
    bundle: Bundle
    model: onnx.ModelProto
    feeds: FeedSource
    settings: Sequence[Setting]
    side: Side | None = None
    variant: VariantKind | None = None
    keeps_outputs: bool = False
    """Whether its pilot leaves them at each cell's `outputs_path`."""

    @cached_property
    def groups(self) -> list[list[Cell]]:
        """For each scenario, a cell for each setting."""
        return [self._cells_for(*each) for each in enumerate(self.feeds.plan.scenarios)]

    @property
    def cells(self) -> list[Cell]:
        return [cell for group in self.groups for cell in group]

    @property
    def subjects(self) -> dict[Cell, Subject]:
        return dict.fromkeys(self.cells, Subject(self.feeds.rig, self.bundle))

    def _cells_for(self, number: int, scenario: Scenario) -> list[Cell]:
        rig, count = self.feeds.rig, len(self.feeds.expected)
        path = rig.bounds.folder / f"feeds-{self.side or self.variant or 'model'}-{number}"
        cells = [Cell(each, scenario, rig.model_path, path, count) for each in self.settings]
        try:
            write_values(path, made := self.feeds.make(number))
        except TooLargeError as error:
            for cell in cells:
                cell.error = error
            return cells
        for cell in cells:
            if cell.setting.provider == "tensorrt":
                profile = engines.shape_profile(self.model.graph, made)
                options = profile | cell.setting.provider_options
                cell.setting = cell.setting.model_copy(update={"provider_options": options})
        return cells

    def fly(self, budget: Budget, observer: Observer) -> None:
        for cell in unfailed(self.cells):
            with cell.may_fail():
                engines.refuse_foreign_engines(self.model, cell.setting.provider)
        pilot = Pilot(
            rig=self.feeds.rig,
            bundle=self.bundle,
            graph=self.model.graph,
            arithmetic=model_arithmetic(self.model),
            expected=self.feeds.expected,
            budget=budget,
            observer=observer,
            keeps_outputs=self.keeps_outputs,
        )
        for group in self.groups:
            pilot.fly(group)

    def results(self, disturbances: Sequence[Notice] = ()) -> dict[Cell, Result]:
        warnings = [*disturbances, *self.feeds.plan.warnings]
        if is_ort_format(self.feeds.rig.model_path):
            warnings.append(ALREADY_OPTIMIZED)
        results = {}
        for cell in self.cells:
            result = summarize(cell, self.bundle.manifest.id, self.feeds.rig.host)
            results[cell] = self.feeds.annotate(result)
            result.side, result.variant = self.side, self.variant
            result.warnings += [] if cell.error else warnings
        return results
