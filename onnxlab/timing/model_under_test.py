"""One model in a job: its cells, their pilot, and their results."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from onnxlab.errors import TooLargeError
from onnxlab.jobs.profiling import Subject
from onnxlab.model.bundle import Bundle
from onnxlab.model.graph import declared_outputs
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.probe.values import write_values
from onnxlab.providers.names import provider_named
from onnxlab.runtimes import engines
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.schema.results import Result, Side
from onnxlab.schema.spec import VariantKind
from onnxlab.timing.caveats import ALREADY_OPTIMIZED
from onnxlab.timing.context import Cell, unfailed
from onnxlab.timing.feeding.feeds import Feeds
from onnxlab.timing.pace import TimeBudget
from onnxlab.timing.pilot import Pilot
from onnxlab.timing.progress import Observer
from onnxlab.timing.summary import summarize
from onnxlab.verify.precision import model_arithmetic


@dataclass(frozen=True, eq=False)
class ModelUnderTest:
    bundle: Bundle
    model: onnx.ModelProto
    feeds: Feeds
    settings: Sequence[Config]
    side: Side | None = None
    variant: VariantKind | None = None
    keeps_outputs: bool = False
    """Whether its pilot leaves them at each cell's `outputs_path`."""
    _id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def groups(self) -> list[list[Cell]]:
        """For each scenario, a cell for each setting."""
        return [self._cells_for(n, self.settings) for n in range(len(self.feeds.plan.scenarios))]

    @property
    def cells(self) -> list[Cell]:
        return [cell for group in self.groups for cell in group]

    @property
    def subjects(self) -> dict[Cell, Subject]:
        return dict.fromkeys(self.cells, Subject(self.feeds.context, self.bundle))

    def _cells_for(self, number: int, settings: Sequence[Config]) -> list[Cell]:
        context, count = self.feeds.context, len(self.feeds.expected)
        scenario = self.feeds.plan.scenarios[number]
        path = context.bounds.folder / f"feeds-{self._id}-{number}"
        declared = {each.name: each for each in declared_outputs(self.model)}
        cells = [
            Cell(each, scenario, context.model_path, path, count, declared) for each in settings
        ]
        if not cells:
            return []
        try:
            write_values(path, made := self.feeds.make(number))
        except TooLargeError as error:
            for cell in cells:
                cell.error = error
            return cells
        for cell in cells:
            if keys := provider_named(cell.config.provider).shape_profile.keys:
                profile = engines.shape_profile(keys, self.model.graph, made)
                options = profile | cell.config.provider_options
                cell.config = cell.config.model_copy(update={"provider_options": options})
        return cells

    def _fly(self, groups: list[list[Cell]], budget: TimeBudget, observer: Observer) -> None:
        pilot = Pilot(
            context=self.feeds.context,
            bundle=self.bundle,
            graph=self.model.graph,
            arithmetic=model_arithmetic(self.model),
            expected=self.feeds.expected,
            budget=budget,
            observer=observer,
            keeps_outputs=self.keeps_outputs,
        )
        for group in groups:
            for cell in unfailed(group):
                with cell.may_fail():
                    engines.refuse_foreign_engines(self.model, cell.config.provider)
            pilot.fly(group)

    def fly(self, budget: TimeBudget, observer: Observer) -> None:
        self._fly(self.groups, budget, observer)

    def enter(
        self, scenario: int, settings: Sequence[Config], budget: TimeBudget, observer: Observer
    ) -> list[Cell]:
        """Further cells, piloted."""
        cells = self._cells_for(scenario, settings)
        self.groups[scenario] += cells
        self._fly([cells], budget, observer)
        return cells

    def result(self, cell: Cell, disturbances: Sequence[Notice] = ()) -> Result:
        result = self.feeds.annotate(
            summarize(cell, self.bundle.manifest.id, self.feeds.context.host)
        )
        result.side, result.variant = self.side, self.variant
        if not cell.error:
            result.warnings += [*disturbances, *self.feeds.plan.warnings]
            result.warnings += filter(None, [cell.scenario.degenerate])
            result.warnings += [ALREADY_OPTIMIZED] * is_ort_format(self.feeds.context.model_path)
        return result

    def results(self, disturbances: Sequence[Notice] = ()) -> dict[Cell, Result]:
        return {cell: self.result(cell, disturbances) for cell in self.cells}
