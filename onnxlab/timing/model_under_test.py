"""One model in a job: its cells, their pilot runs, and their results."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from onnxlab.errors import TooLargeError
from onnxlab.model.bundle import Bundle
from onnxlab.model.protos import declared_outputs
from onnxlab.probe.ort_format import is_ort_format
from onnxlab.probe.values import write_values
from onnxlab.providers.catalog import provider_named
from onnxlab.runtimes import engines
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.schema.results import Result, Side
from onnxlab.schema.spec import VariantKind
from onnxlab.timing.caveats import ALREADY_OPTIMIZED
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.feeding.feeds import Feeds
from onnxlab.timing.pace import TimeBudget
from onnxlab.timing.pilot import Pilot
from onnxlab.timing.progress import Observer
from onnxlab.timing.summary import summarize


@dataclass(frozen=True, eq=False)
class ModelUnderTest:
    """A model with its feeds, and a cell for each configuration and scenario."""

    bundle: Bundle
    model: onnx.ModelProto
    feeds: Feeds
    configs: Sequence[Config]
    side: Side | None = None
    variant: VariantKind | None = None
    keeps_outputs: bool = False
    """Whether the pilot leaves each cell's outputs at its `outputs_path`, to measure drift by."""
    _id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def context(self) -> JobContext:
        """The context that the model is measured in, which names its own working copy."""
        return self.feeds.context

    @cached_property
    def cells_by_scenario(self) -> list[list[Cell]]:
        """For each of the plan's scenarios, the cells in the order of `configs`."""
        return [self._new_cells(n, self.configs) for n in range(len(self.feeds.plan.scenarios))]

    @property
    def cells(self) -> list[Cell]:
        return [cell for cells in self.cells_by_scenario for cell in cells]

    def run_pilot(self, budget: TimeBudget, observer: Observer) -> None:
        """Give every cell its pilot run, after which it is ready for the rounds or has failed."""
        self._pilot(self.cells_by_scenario, budget, observer)

    def add_cells(
        self, scenario: int, configs: Sequence[Config], budget: TimeBudget, observer: Observer
    ) -> list[Cell]:
        """Add cells for more configurations to a scenario, and give them their pilot run."""
        cells = self._new_cells(scenario, configs)
        self.cells_by_scenario[scenario] += cells
        self._pilot([cells], budget, observer)
        return cells

    def result(self, cell: Cell, disturbances: Sequence[Notice] = ()) -> Result:
        """Return a cell's result from its rounds so far, with every warning that applies to it."""
        result = self.feeds.annotate(summarize(cell, self.bundle.manifest.id, self.context.host))
        result.side, result.variant = self.side, self.variant
        if not cell.error:
            result.warnings += [*disturbances, *self.feeds.plan.warnings]
            result.warnings += filter(None, [cell.scenario.degenerate])
            result.warnings += [ALREADY_OPTIMIZED] * is_ort_format(self.context.model_path)
        return result

    def results(self, disturbances: Sequence[Notice] = ()) -> dict[Cell, Result]:
        return {cell: self.result(cell, disturbances) for cell in self.cells}

    def _new_cells(self, number: int, configs: Sequence[Config]) -> list[Cell]:
        """Make the cells of one scenario, and write the file of feeds that they share."""
        context, count = self.context, len(self.feeds.expected)
        scenario = self.feeds.plan.scenarios[number]
        path = context.bounds.folder / f"feeds-{self._id}-{number}"
        declared = {each.name: each for each in declared_outputs(self.model)}
        cells = [
            Cell(each, scenario, context.model_path, path, count, declared) for each in configs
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

    def _pilot(self, by_scenario: list[list[Cell]], budget: TimeBudget, observer: Observer) -> None:
        pilot = Pilot(
            context=self.context,
            bundle=self.bundle,
            model=self.model,
            expected=self.feeds.expected,
            budget=budget,
            observer=observer,
            keeps_outputs=self.keeps_outputs,
        )
        for cells in by_scenario:
            for cell in unfailed(cells):
                with cell.may_fail():
                    engines.refuse_foreign_engines(self.model, cell.config.provider)
            pilot.run(cells)
