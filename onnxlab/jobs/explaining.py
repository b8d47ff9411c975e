"""Adds profiles and the causes of changes to a job's results, once its timing is over.

Nothing that goes wrong here may cost the job its figures.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

import onnx

from onnxlab.explain import advice
from onnxlab.explain.causes import Attribution
from onnxlab.explain.comparable_graph import ComparableGraph
from onnxlab.explain.kernel_groups import KernelGroup, compared_kernels
from onnxlab.explain.perfetto import write_trace
from onnxlab.explain.profile import build_profile
from onnxlab.explain.recording import Recording
from onnxlab.explain.regions import GraphDifference
from onnxlab.explain.rewrites import level_effects
from onnxlab.inspection.analysis import ModelFiles
from onnxlab.jobs.failures import failure_as_notice
from onnxlab.jobs.profiling import OPTIMIZED, ProfiledModel, longest_stage, record, shares_of_graphs
from onnxlab.model.graph import Graph
from onnxlab.probe.values import read_values
from onnxlab.runtimes.measuring_host import Host
from onnxlab.schema.calibration import Peaks
from onnxlab.schema.config import AXES, LEVELS, Config, Level
from onnxlab.schema.document import Notice
from onnxlab.schema.profiles import Cause, Profile, ProfileFile
from onnxlab.schema.results import Comparison, Measurement, Progress, Result
from onnxlab.schema.spec import BENCH_LEVELS
from onnxlab.schema.wording import figure
from onnxlab.timing.context import Cell
from onnxlab.timing.loops.workload import stage_shares
from onnxlab.timing.progress import Observer

_NOTABLE_SHARE = 0.1
_OBVIOUS_PCT = 25
"""A change this large stands out of a short profile's noise."""


def _disturbances(recordings: Iterable[Recording], lead: str) -> list[Notice]:
    found = {notice.code: notice for each in recordings for notice in each.disturbances}
    return [n.model_copy(update={"message": f"{lead} {n.message}"}) for n in found.values()]


class _Change(NamedTuple):
    """A change of latency, in a whole call or in one of its stages."""

    stage: str | None
    base_ms: float
    candidate_ms: float

    @property
    def ms(self) -> float:
        return self.candidate_ms - self.base_ms

    @property
    def as_cause(self) -> Cause:
        message = f"The stage {self.stage} takes {figure(self.candidate_ms)} ms, "
        message += f"not {figure(self.base_ms)}."
        return Cause(kind="stage", message=message, change_ms=self.ms)


def _stage_changes(cells: list[Cell], whole: _Change) -> list[_Change]:
    """Return the stages that account for a notable part of a change, the largest part first."""
    before, after = map(stage_shares, cells)
    changes = (
        _Change(name, whole.base_ms * before.get(name, 0), whole.candidate_ms * after.get(name, 0))
        for name in {**before, **after}
        if before and after
    )
    notable = (each for each in changes if abs(each.ms) >= _NOTABLE_SHARE * abs(whole.ms))
    return sorted(notable, key=lambda each: -each.ms / whole.ms)


def _peaks_for(host: Host, config: Config) -> Peaks | None:
    """Return the peaks that apply to a configuration. Only the first kind of GPU is calibrated."""
    number, gpus = config.used_gpu, host.profile.gpus
    if number and number < len(gpus) and gpus[number].kind != gpus[0].kind:
        return None
    return host.peaks(config.runtime, config.provider, config.threads)


def _config_changes(base: Result, candidate: Result) -> str | None:
    """Return a sentence for each axis on which two results differ, or None if on none."""

    def axis_text(result: Result, key: str) -> str:
        runtime = f"{result.runtime.name} (onnxruntime {result.runtime.version})"
        return runtime if key == "runtime" else str(getattr(result, key))

    pairs = (
        (axis.noun, axis_text(base, axis.field), axis_text(candidate, axis.field)) for axis in AXES
    )
    return (
        " ".join(f"The {name} is {new}, not {old}." for name, old, new in pairs if old != new)
        or None
    )


class ProfiledChange(NamedTuple):
    """The kernels behind a comparison's causes, and what was profiled of its candidate."""

    groups: list[KernelGroup]
    subject: ProfiledModel
    cell: Cell


@dataclass(frozen=True)
class Explainer:
    """Profiles the cells of one job, and finds the causes of the changes between them."""

    measurement: Measurement
    results: Mapping[Cell, Result]
    subjects: Mapping[Cell, ProfiledModel]
    observer: Observer
    profiled: dict[str, ProfiledChange] = field(default_factory=dict)
    """By the id of the candidate, for each comparison that has been explained."""
    _graphs: dict[object, Graph | None] = field(default_factory=dict)
    _differences: dict[object, GraphDifference] = field(default_factory=dict)

    def _graph_at(
        self, subject: ProfiledModel, cell: Cell, level: Level, known: Graph | None = None
    ) -> Graph | None:
        """Return a cell's optimized graph at a level. If it is `known`, no session is opened."""
        config = cell.config.model_copy(update={"level": level})
        key = subject, config.runtime, config.provider, level
        if key not in self._graphs:
            self._graphs[key] = known or subject.optimize(cell, config)
        return self._graphs[key]

    def _add_levels(
        self, subject: ProfiledModel, cell: Cell, recording: Recording, profile: Profile
    ) -> None:
        """Add to a profile what each level, up to the cell's own, did to the graph."""
        own = cell.config.level
        if recording.optimized and subject.editable:
            lower = [level for level in BENCH_LEVELS if LEVELS.index(level) < LEVELS.index(own)]
            graphs = {level: self._graph_at(subject, cell, level) for level in lower}
            graphs[own] = self._graph_at(subject, cell, own, recording.optimized)
            found = {level: graph for level, graph in graphs.items() if graph}
            profile.levels = level_effects(recording.marks, found)

    def _keep_files(self, recording: Recording, folder: Path, profile: Profile) -> None:
        """Hand the trace and the optimized graph, under the file's names, to the observer."""
        write_trace(recording, folder / "trace.json")
        if (path := folder / OPTIMIZED).exists():
            recording.marks.restore(model := onnx.load(path, load_external_data=False))
            path.write_bytes(model.SerializeToString())
        for name in get_args(ProfileFile):
            if (path := folder / name).exists() and (ref := self.observer.keep(path)):
                profile.files[name] = ref

    def _profile(self, cell: Cell, result: Result) -> None:
        stage, feeds = longest_stage(cell), cell.feeds
        whole = self.subjects[cell]
        subject, cell = whole.as_profiled(cell, stage)
        ((recording, folder),), config = record((subject, cell)), cell.config
        peaks = _peaks_for(subject.context.host, config)
        profile = build_profile(recording, None if result.emulated else peaks)
        profile.warnings = _disturbances([recording], "This profile was disturbed.")
        profile.of_other_graph = subject.bundle.graph_path != whole.bundle.graph_path
        if result.loop and not cell.scenario.loop:
            message = f"The profile is of one run of {subject.bundle.manifest.graph}"
            message += f", in the stage that takes longest: {stage}." if stage else "."
            profile.notes.append(Notice(code="one_stage", message=message))
        if feeds > 1:
            message = f"The profile is of the first of the {feeds} samples."
            profile.notes.append(Notice(code="first_sample", message=message))
        with failure_as_notice(profile.notes.append, "levels_unknown", "The levels are not shown."):
            self._add_levels(subject, cell, recording, profile)
        with failure_as_notice(profile.notes.append, "files_not_kept", "Not every file was kept."):
            self._keep_files(recording, folder, profile)
        shutil.rmtree(folder)
        self.measurement.profiles[result.id], result.profile = profile, profile.abridged()
        self._advise(result, advice.on_casts(recording))

    def _advise(self, result: Result, notices: Iterator[Notice]) -> None:
        result.advice += [n for n in notices if all(n.code != old.code for old in result.advice)]

    def profile_all(self) -> None:
        """Profile each cell that was measured."""
        measured = {cell: result for cell, result in self.results.items() if not cell.error}
        for number, (cell, result) in enumerate(measured.items(), 1):
            self.observer.intermission()
            self.observer.progress(
                Progress(stage=f"profiling {number} of {len(measured)}", fraction=1)
            )
            with failure_as_notice(
                result.warnings.append, "profile_failed", "There is no profile."
            ):
                self._profile(cell, result)

    def _difference(self, pairs: list[tuple[ProfiledModel, Cell]]) -> GraphDifference:
        def comparable(subject: ProfiledModel, cell: Cell) -> ComparableGraph:
            call = subject.single_call(cell, None)[1] if cell.scenario.loop else cell
            weights, feed = ModelFiles.of(subject.bundle).weights(), read_values(call.feeds_path)[0]
            return ComparableGraph.on_feed(subject.marks.graph, weights, feed)

        if (key := tuple(cell.feeds_path for _, cell in pairs)) not in self._differences:
            self._differences[key] = GraphDifference(*(comparable(*pair) for pair in pairs))
        return self._differences[key]

    def _find_causes(self, comparison: Comparison, cells: list[Cell], whole: _Change) -> None:
        """Of a call with stages, name those that changed, and the nodes in the first of them."""
        stages = _stage_changes(cells, whole)
        comparison.causes = [each.as_cause for each in stages]
        if not any(map(stage_shares, cells)):
            comparison.causes = self._causes_in_graph(comparison, cells, whole)
        elif stages and all(stages[0].stage in shares_of_graphs(cell) for cell in cells):
            within = self._causes_in_graph(comparison, cells, stages[0])
            for cause in within:
                cause.message = f"In the stage {stages[0].stage}: {cause.message}"
            comparison.causes[:1] = within or comparison.causes[:1]

    def _causes_in_graph(
        self, comparison: Comparison, cells: list[Cell], change: _Change
    ) -> list[Cause]:
        pairs = [self.subjects[cell].as_profiled(cell, change.stage) for cell in cells]
        together = all(cell.interleaved for cell in cells)
        obvious = abs(100 * change.ms / change.base_ms) > _OBVIOUS_PCT
        if together:
            recorded = record(*pairs, briefly=obvious, for_causes=True)
        else:
            recorded = [record(pair, for_causes=True)[0] for pair in pairs]
        found, results = self._difference(pairs), [self.results[cell] for cell in cells]
        # One factor for both, from the host's speed while profiling to its speed while timing. It
        # also takes out the profiler's own time, where that is more than the gaps between kernels.
        spans = [max(r.plain_ms, sum(k.ms or 0 for k in r.kernels)) for r, _ in recorded]
        scale = (change.base_ms + change.candidate_ms) / sum(spans)
        sides = zip(recorded, ("base", "candidate"), strict=True)
        attribution = Attribution(
            found, *(compared_kernels(found, r.kernels, side, scale) for (r, _), side in sides)
        )
        self.profiled[comparison.candidate] = ProfiledChange(attribution.groups, *pairs[1])
        inputs = comparison.inputs_differ
        causes = attribution.causes(change.ms, _config_changes(*results), inputs)
        lead = "The profiles behind its causes were disturbed."
        comparison.warnings = _disturbances((r for r, _ in recorded), lead)
        for cause in causes:
            cause.disturbed = bool(comparison.warnings)
        if not inputs:  # A model that does more work can be slower in any precision.
            slower = int(change.ms > 0)
            self._advise(
                results[slower], advice.on_int8(attribution, ("base", "candidate")[slower])
            )
        for (recording, folder), result in zip(recorded, results, strict=True):
            self._advise(result, advice.on_casts(recording))
            shutil.rmtree(folder)
        return causes

    def explain(self, comparison: Comparison) -> None:
        """Give a comparison its causes.

        A benchmark compares one model with itself, so there the configuration is the whole cause.
        """
        cells = [
            next(c for c in self.results if c.id == each)
            for each in (comparison.base, comparison.candidate)
        ]
        base, candidate = (self.results[cell] for cell in cells)
        assert comparison.base_value
        assert comparison.candidate_value
        change_ms = comparison.candidate_value - comparison.base_value
        if comparison.against is None:
            message = _config_changes(base, candidate) or "Its settings differ."
            comparison.causes = [Cause(kind="environment", message=message, change_ms=change_ms)]
        else:
            self.observer.progress(Progress(stage="finding the causes", fraction=1))
            with failure_as_notice(
                comparison.notes.append, "causes_unknown", "Its causes are not known."
            ):
                whole = _Change(None, comparison.base_value, comparison.candidate_value)
                self._find_causes(comparison, cells, whole)
        comparison.change_ms = change_ms
        comparison.unexplained_ms = change_ms - sum(c.change_ms or 0 for c in comparison.causes)


def explain_job(
    measurement: Measurement,
    results: Mapping[Cell, Result],
    subjects: Mapping[Cell, ProfiledModel],
    observer: Observer,
    *,
    profile: bool,
) -> None:
    """Profile every cell if `profile` is set, and explain each change of median latency."""
    explainer = Explainer(measurement, results, subjects, observer)
    if profile:
        explainer.profile_all()
    for comparison in measurement.comparisons:
        if comparison.metric == "latency_p50" and comparison.verdict in ("slower", "faster"):
            explainer.explain(comparison)
