"""What the loops' workloads share: several sessions in one probe, and the times of stages."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx

from onnxlab.model.bundle import Bundle
from onnxlab.model.layouts import DECODER
from onnxlab.model.reading import read_proto
from onnxlab.probe.values import write_values
from onnxlab.providers.catalog import provider_named
from onnxlab.runtimes.placement import binding_request
from onnxlab.runtimes.probe_process import Probe, UnavailableError
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.loops import Figure, RealTime, StageTime
from onnxlab.schema.metrics import LAB_METRICS, Estimate
from onnxlab.schema.results import Result
from onnxlab.stats import figures
from onnxlab.stats.intervals import geometric_mean
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.workloads import SessionCall, open_session


def figure_of(estimate: Estimate) -> Figure:
    return Figure(p50=estimate.value, low=estimate.low, high=estimate.high)


def over_rounds(values: Iterable[float]) -> Figure:
    """Return the figure of which each round gives one value."""
    return figure_of(geometric_mean([*values], figures.P50_CONFIDENCE))


def real_time_of(result: Result) -> RealTime | None:
    factor = LAB_METRICS["real_time"].read(result)
    return RealTime(factor=figure_of(factor)) if factor else None


def graphs_of(bundle: Bundle, entry: onnx.ModelProto) -> dict[str, onnx.ModelProto]:
    """Return a generative model's graphs by their roles."""
    parts = bundle.manifest.parts
    return {role: read_proto(bundle.folder / parts[role]) for role in parts} or {DECODER: entry}


@dataclass(frozen=True)
class LoopCall(SessionCall):
    """One call of a loop, whose sessions all live in one probe."""

    parts: Mapping[str, str]
    """The manifest's. Empty for a model of one graph."""

    def arguments(self, cell: Cell) -> dict[str, Any]:
        """Return the arguments of the probe's loop, apart from its sessions and its feeds."""
        raise NotImplementedError

    def config_of(self, part: str, cell: Cell) -> Config:
        return cell.config

    @property
    def is_one_run(self) -> bool:
        """Whether a call runs the model's one session once, so that it can be profiled as it is."""
        return False

    def device(self, cell: Cell) -> tuple[str, int]:
        """Return where a decoder's caches are kept."""
        config = cell.config
        return provider_named(config.provider).tensor_device or "cpu", config.used_gpu or 0

    def load(self, context: JobContext, cell: Cell, probe: Probe, **extras: Any) -> dict[str, Any]:
        if binding_request(cell.config):
            message = "A loop runs neither with a CUDA graph nor without copies to the host."
            hint = "Measure it with --copies included, and no graph capture."
            raise UnavailableError("copies_unavoidable", message, hint)
        files = {part: cell.model_path.parent / name for part, name in self.parts.items()}
        first, *others = (
            open_session(
                context,
                cell,
                probe,
                self.config_of(part, cell),
                part=part,
                model=str(path),
                **extras,
            )
            for part, path in (files or {DECODER: cell.model_path}).items()
        )
        self.feed(context, cell, probe)
        return first | {"load_ns": sum(each["load_ns"] for each in (first, *others))}

    def feed(self, context: JobContext, cell: Cell, probe: Probe) -> None:
        loop = {"kind": cell.scenario.loop_kind, **self.arguments(cell)}
        probe.ask("feed", path=str(cell.feeds_path), loop=loop)

    def add_figures(self, cell: Cell, result: Result, siblings: Sequence[Cell]) -> None:
        result.real_time = real_time_of(result)
        for name, share in stage_shares(cell).items():
            per_round = figures.stage_medians_ms(cell.rounds, name)
            result.stages.append(StageTime(name=name, ms=over_rounds(per_round), share=share))


def stage_shares(cell: Cell) -> dict[str, float]:
    """Return each stage's share of a call. It is taken block by block, where drift cancels."""
    blocks = [each for one in figures.usable_blocks(cell.rounds) for each in one if each.stages_ns]
    times = [block.stages_ns or {} for block in blocks]
    return {
        name: statistics.fmean(each[name] / sum(each.values()) for each in times)
        for name in (times[0] if times else ())
    }


class LoopTrials:
    """Runs loops in the reference configuration, in one probe, to see which tokens they choose."""

    def __init__(self, context: JobContext, probe: Probe) -> None:
        self._context, self._probe, self._is_loaded = context, probe, False

    def outputs(
        self, workload: LoopCall, scenario: Scenario, feeds: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Return the outputs for each feed. Raises a MeasureError."""
        context, path = self._context, self._context.bounds.folder / "trial"
        cell = Cell(context.reference_config, scenario, context.model_path, path, len(feeds))
        cell.workload, cell.is_reference = workload, True
        write_values(path, feeds)
        if self._is_loaded:
            workload.feed(context, cell, self._probe)
        else:
            workload.wait_until_started(context, cell, self._probe)
            context.load(self._probe, cell)
            self._is_loaded = True
        return context.run_once(self._probe, cell).outputs


@contextmanager
def loop_trials(context: JobContext) -> Iterator[LoopTrials]:
    with context.start_probe(context.reference) as probe:
        yield LoopTrials(context, probe)
