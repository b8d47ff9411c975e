"""Looks for the smallest part of a model that still shows a slowdown, by measuring parts of it."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from onnxlab.errors import MeasureError
from onnxlab.explain.kernel_groups import KernelGroup, total_ms
from onnxlab.inspection.analysis import ModelFiles
from onnxlab.jobs.bisection.bug_report import write_archive
from onnxlab.jobs.bisection.comparing import Comparer, afresh, share_of, step_of
from onnxlab.jobs.bisection.constants import cannot_cut
from onnxlab.jobs.bisection.cutting import Cut, CutModel, outermost
from onnxlab.jobs.bisection.kernels import slowed_groups
from onnxlab.jobs.explaining import ProfiledChange
from onnxlab.jobs.profiling import ProfiledModel
from onnxlab.model.bundle import open_bundle
from onnxlab.model.graph import Graph, Node
from onnxlab.model.working_copy import with_outputs, write_edited
from onnxlab.probe.values import read_values, write_values
from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.schema.bisection import Bisection, BugReport, Step
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.spec import Effort
from onnxlab.timing.context import Cell
from onnxlab.timing.pilot import Pilot

T = TypeVar("T")
_SECONDS: dict[Effort, float] = {"quick": 60, "normal": 240, "thorough": 1800}
"""No more cuts are started after this time."""
_MOST_SEEDS = 3
_FEW_NODES = 6
_SEED_SHARE = 0.25
"""A kernel that lost less than this share of what the worst one did cannot stand for the rest."""
_SHOWN_SHARE = 0.5
"""A cut must lose this share of what the model did in percent, and its seed's kernels did in ms."""

Shows = Callable[[T, frozenset[T]], bool]
"""Measures whether some units, which were grown from the given one, show the slowdown."""


def smallest_showing(
    seeds: Sequence[T], nearest_first: Callable[[T], list[T]], shows: Shows[T]
) -> frozenset[T] | None:
    """Return few units that show the slowdown, or None if not even all of them do.

    Each seed is tried alone. Failing that, the first one gets more and more of its neighbours, and
    then gives up again those that it does not need.
    """
    for seed in seeds:
        if shows(seed, frozenset([seed])):
            return frozenset([seed])
    seed, *others = nearest_first(seeds[0])
    size = 2
    while not (others and shows(seed, frozenset([seed, *others[:size]]))):
        if size >= len(others):
            return None
        size *= 4
    kept = others[:size]
    while size > 1:
        size = (min(size, len(kept)) + 1) // 2
        for start in reversed(range(0, len(kept), size)):
            rest = kept[:start] + kept[start + size :]
            if rest and shows(seed, frozenset([seed, *rest])):
                kept = rest
    return frozenset([seed, *kept])


Unit = frozenset[Node]
"""The nodes of the main graph that one group of kernels stands for. They are cut out together."""


def _unit(group: KernelGroup) -> Unit:
    nodes = (node for kernel in group.candidate for node in kernel.recorded.origin.nodes)
    beside = (kernel.recorded.origin.beside for kernel in group.candidate)
    return frozenset(map(outermost, [*nodes] or filter(None, beside)))


def _nearest_first(graph: Graph, units: list[Unit], seed: Unit) -> list[Unit]:
    """Return the units by their distance from the seed. A node with no kernel is a unit too."""
    unit_of = {node: unit for unit in (*units, seed) for node in unit}
    reached = dict.fromkeys(sorted(seed, key=lambda node: node.position))
    for node in (waiting := [*reached]):
        for near in map(outermost, (*node.predecessors(), *node.successors())):
            if near not in reached and near.role != "constant":
                reached[near] = None
                waiting.append(near)
    everything = (*reached, *(node for node in graph.main if node.role != "constant"))
    return [*dict.fromkeys([seed, *(unit_of.get(node, frozenset([node])) for node in everything)])]


class _Shown(NamedTuple):
    cut: CutModel
    step: Step


@dataclass
class _Trials:
    """Cuts parts out of a model, and compares the two releases on each."""

    comparer: Comparer
    subject: ProfiledModel
    cell: Cell
    """One run of the subject's graph on the later release."""
    configs: list[Config]
    step: Step
    lost_ms: dict[Unit, float]
    deadline: float
    measured: int = 0
    last_shown: _Shown | None = None
    obstacle: str = ""
    """Why the first part that could not be measured could not."""
    _known: dict[Cut, bool] = field(default_factory=dict)

    def shows(self, seed: Unit, units: frozenset[Unit]) -> bool:
        cut = Cut.around(self.subject.marks.graph, [node for unit in units for node in unit])
        if cut not in self._known and time.monotonic() < self.deadline:
            self._known[cut] = False
            with tempfile.TemporaryDirectory(dir=self.comparer.context.bounds.folder) as folder:
                try:
                    self._known[cut] = self._try(cut, Path(folder), self.lost_ms.get(seed, 0))
                except MeasureError as error:
                    self.obstacle = self.obstacle or error.message
        return self._known.get(cut, False)

    def _border(self, cut: Cut, folder: Path) -> dict[str, Any]:
        """Return the values that flow into and out of a cut when the whole model runs."""
        feed, context = read_values(self.cell.feeds_path)[0], self.subject.context
        names = [value.name for value in (*cut.inputs, *cut.outputs) if value.name not in feed]

        def edit(model: onnx.ModelProto) -> onnx.ModelProto:
            return with_outputs(Graph(model).inlined.model, names)

        path = write_edited(self.subject.bundle, context.model_path, folder / "whole", edit)
        config = Config(runtime=self.configs[1].runtime, provider=CPU, level="disable", threads=1)
        write_values(feeds_path := folder / "first-feed", [feed])
        cell = Cell(config, self.cell.scenario, path, feeds_path)
        with context.probe(cell) as probe:
            context.load(probe, cell)
            outputs = context.run_once(probe, cell).outputs[0]
        shutil.rmtree(folder / "whole")
        return {**feed, **outputs}

    def _try(self, cut: Cut, folder: Path, lost_ms: float) -> bool:
        cut.require_shareable()
        built = cut.build(self._border(cut, folder), ModelFiles.of(self.subject.bundle).weights())
        onnx.save(built.model, path := folder / "model.onnx")
        random = np.random.default_rng(0)
        write_values(feeds := folder / "feeds", [{e.name: e.draw(random) for e in built.inputs}])
        cells = [Cell(each, Scenario(name="cut", inputs=[]), path, feeds) for each in self.configs]
        comparer, context = self.comparer, replace(self.comparer.context, model_path=path)
        context = replace(context, reference=self.configs[1].runtime)
        Pilot(
            context, open_bundle(path), built.model, [{}], comparer.budget, comparer.observer
        ).run(cells)
        _raise_any_error(cells)
        before, after = map(afresh, cells)
        least_pct = share_of(self.step, _SHOWN_SHARE, self.step.threshold_pct)
        stage = f"measuring a cut of {sum(built.operators.values())} nodes"
        comparer.until_decided(stage, [[(before, after)]], least_pct)
        _raise_any_error([before, after])
        self.measured += 1
        step = step_of([self.step.before, self.step.after], (before, after), least_pct)
        if shown := step.verdict == "slower" and step.change_ms >= _SHOWN_SHARE * lost_ms:
            self.last_shown = _Shown(built, step)
        return shown


def _raise_any_error(cells: list[Cell]) -> None:
    for cell in cells:
        if cell.error:
            raise cannot_cut(f"With random weights it does not run. {cell.error.message}")


def _drop_single_nodes(trials: _Trials, seed: Unit, units: frozenset[Unit]) -> None:
    """Try a small cut without each of its nodes, since one kernel may stand for several."""
    nodes = sorted({node for unit in units for node in unit}, key=lambda node: node.position)
    kept = [n for n in nodes if n.role == "data" and not n.op_type.endswith("uantizeLinear")]
    for node in [*kept] if len(kept) <= _FEW_NODES else ():
        rest = [each for each in kept if each is not node]
        if rest and trials.shows(seed, frozenset([frozenset(rest)])):
            kept = rest


def _for_any_graph(config: Config) -> Config:
    """Return a configuration without its shape profile, which names the whole model's inputs."""
    named = provider_named(config.provider).shape_profile.keys
    options = {key: value for key, value in config.provider_options.items() if key not in named}
    return config.model_copy(update={"provider_options": options})


def add_bug_report(
    found: Bisection,
    comparer: Comparer,
    profiled: ProfiledChange,
    configs: list[Config],
    effort: Effort,
) -> None:
    """Add a bug report on the largest slowdown, or raise a MeasureError that says why not.

    `configs` are those of that slowdown's two releases.
    """
    subject, cell, step = profiled.subject, profiled.cell, found.slowdowns[0].step
    if not subject.editable:
        raise cannot_cut("An .ort file cannot be cut. Bisect the .onnx file that it came from.")
    if cell.scenario.loop:
        subject, cell = subject.single_call(cell, None)
    graph, slowed = subject.marks.graph, slowed_groups(profiled.groups, step)
    slowest = sorted(profiled.groups, key=lambda group: -(total_ms(group.candidate) or 0))
    lost_ms = {_unit(group): min(group.change_ms or 0, step.change_ms) for group in slowed[::-1]}
    units = [*dict.fromkeys(filter(None, map(_unit, slowest)))]
    least_ms = _SEED_SHARE * max(lost_ms.values(), default=0)
    chief = (unit for unit in map(_unit, slowed) if unit and lost_ms[unit] >= least_ms)
    seeds = [*dict.fromkeys(chief)][:_MOST_SEEDS] or units[:1]
    if not seeds:
        raise cannot_cut("The profile's kernels could not be traced to the model's nodes.")
    deadline = time.monotonic() + _SECONDS[effort]
    configs = [*map(_for_any_graph, configs)]
    trials = _Trials(comparer, subject, cell, configs, step, lost_ms, deadline)
    if kept := smallest_showing(seeds, partial(_nearest_first, graph, units), trials.shows):
        _drop_single_nodes(trials, next(seed for seed in seeds if seed in kept), kept)
    found.cuts_tried = trials.measured
    if not trials.last_shown:
        why = f"No part of the model that was measured ({trials.measured}) shows the slowdown "
        why += "with random weights and inputs. "
        why += "The time was up. " * (time.monotonic() > deadline)
        raise cannot_cut(f"{why * bool(trials.measured)}{trials.obstacle}".strip())
    cut, shown = trials.last_shown
    path = comparer.context.bounds.folder / "bug-report.zip"
    write_archive(path, cut, shown, step, configs, comparer.context.host)
    found.bug_report = BugReport(
        operators=cut.operators,
        model_nodes=len(graph.running_nodes),
        step=shown,
        remains=cut.remains,
        archive=comparer.observer.keep(path),
    )
