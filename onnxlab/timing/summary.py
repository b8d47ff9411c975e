"""Turns measured cells into results, and ranks them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

import onnxlab
from onnxlab.providers.catalog import provider_named
from onnxlab.runtimes.measuring_host import Host
from onnxlab.runtimes.probe_process import UnavailableError
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.results import (
    METHOD_VERSION,
    Comparison,
    Environment,
    Evidence,
    Measurement,
    Placement,
    Result,
)
from onnxlab.schema.runtimes import RuntimeId
from onnxlab.schema.throughput import items_per_s
from onnxlab.schema.timings import RawTimings
from onnxlab.stats import figures
from onnxlab.stats.verdicts import compare_pairs
from onnxlab.timing import cpu_usage, gpu_usage
from onnxlab.timing.caveats import caveats
from onnxlab.timing.context import Cell, unfailed
from onnxlab.timing.memory_split import split_memory


def _device(cell: Cell, host: Host) -> str | None:
    number, gpus = cell.config.used_gpu, host.profile.gpus
    if number is not None and number < len(gpus):
        return gpus[number].name
    option = provider_named(cell.config.provider).device_option
    found = host.runtimes[cell.config.runtime].info.devices.get(cell.config.provider)
    return found or cell.device or cell.config.provider_options.get(option)


def summarize(cell: Cell, model_id: str, host: Host) -> Result:
    """Return a cell's result: its figures and warnings, or the error that it failed with."""
    runtime = host.runtimes.get(cell.config.runtime)
    simulated = any(host.simulates(cell.config.runtime, each) for each in cell.providers)
    result = Result(
        id=cell.id,
        state="ok",
        model=model_id,
        host=host.name,
        runtime=RuntimeId(
            name=cell.config.runtime, version=runtime.info.version if runtime else ""
        ),
        **cell.config.model_dump(exclude={"runtime"}),
        emulated=simulated or host.profile.emulated or bool(runtime and runtime.info.emulated),
        simulated=simulated,
        scenario=cell.scenario.name,
        shapes=cell.scenario.shapes,
        batch=cell.scenario.batch,
        loop=cell.scenario.loop_kind,
        sound_ms=cell.scenario.sound and cell.scenario.sound.ms,
    )
    if cell.error:
        result.state = "unavailable" if isinstance(cell.error, UnavailableError) else "failed"
        result.error = Notice.of(cell.error)
        # The input planner's error says more: what was tried, which flags help, and that made-up
        # bytes may crash a decoder.
        if (failure := cell.scenario.failure) and (
            cell.error.code == "run_failed"
            or (cell.error.code, failure.code) == ("crashed", "encoded_input")
        ):
            result.error = failure
        return result

    rounds = cell.rounds
    blocks = [block for each in rounds for block in each.blocks]
    result.latency_ms = latency = figures.latency(rounds)
    result.sample_p50_ms = figures.feed_latencies_ms(rounds) if cell.feeds > 1 else None
    result.items_per_s = items_per_s(result.batch, result.sample_p50_ms or [latency.p50])
    result.throughput_per_s = 1000 / latency.mean
    figures.fill_round_metrics(result, rounds)
    result.first_inference_ms = statistics.median(each.first_inference_ns for each in rounds) / 1e6
    result.device, result.build = _device(cell, host), cell.build
    if on_gpu := [each.gpu for each in rounds if each.gpu]:
        result.gpu = gpu_usage.over_rounds(on_gpu)
    if on_cpu := [each.cpu for each in rounds if each.cpu]:
        result.cpu = cpu_usage.over_rounds(on_cpu)
    result.cpu_ms = statistics.fmean(t.cpu_ns for t in figures.unfiltered_timings(rounds)) / 1e6
    result.base_memory_mb = statistics.median(each.base_memory_bytes for each in rounds) / 2**20
    result.memory = split_memory(cell)
    result.placement = [
        Placement(provider=provider, nodes=nodes, share=nodes / sum(cell.nodes.values()))
        for provider, nodes in cell.nodes.items()
    ]
    result.outputs = cell.outputs
    result.evidence = evidence = Evidence(
        rounds=len(rounds),
        blocks=len(blocks),
        dropped_blocks=sum(not block.kept for block in blocks),
        tail_samples=sum(len(each.tail.latencies_ns) for each in rounds if each.tail),
        builds=len({each.build for each in rounds} - {None}) or None,
        interleaved=cell.interleaved,
    )
    unfiltered = figures.too_disturbed_to_filter(rounds)
    result.warnings += caveats(result, latency, evidence, host.profile, unfiltered=unfiltered)
    return result


def rankable_groups(cells: list[Cell], results: dict[Cell, Result]) -> list[list[Cell]]:
    """Split a scenario's cells into groups whose timings mean the same, and so can be ranked.

    Simulated devices are in none: each simulator is slow in a way of its own.
    """
    alike = defaultdict(list)
    for cell in cells:
        if not results[cell].simulated:
            alike[results[cell].treatment].append(cell)
    return list(alike.values())


def fastest_correct(cells: list[Cell], threshold_pct: float) -> Cell | None:
    """Return the fastest of the cells whose outputs are not wrong.

    That is the one with the lowest p50, unless the paired times show another to be faster than it.
    """
    correct = {cell.id: cell for cell in unfailed(cells) if cell.outputs.verdict != "mismatch"}
    if not correct:
        return None
    lowest = min(correct.values(), key=lambda cell: figures.latency(cell.rounds).p50)
    others = compare_with(lowest, [*correct.values()], threshold_pct)
    faster = [each for each in others if each.verdict == "faster"]
    return correct[min(faster, key=lambda c: c.change_pct or 0).candidate] if faster else lowest


def compare_with(base: Cell, cells: list[Cell], threshold_pct: float) -> Iterator[Comparison]:
    """Compare the latency of each other cell that ran with that of `base`."""
    for cell in unfailed(cells):
        if cell is not base:
            pairs = figures.pairs_ms(base.rounds, cell.rounds)
            yield compare_pairs(base.id, cell.id, pairs, figures.RATIO_CONFIDENCE, threshold_pct)


def measurement_of(
    host: Host, plan: InputPlan, results: dict[Cell, Result], comparisons: list[Comparison]
) -> Measurement:
    """Gather a job's results, with their raw timings and the environment that they came from."""
    return Measurement(
        environment=Environment(
            onnxlab=onnxlab.__version__,
            method_version=METHOD_VERSION,
            host=host.profile,
            runtimes=host.runtime_infos,
        ),
        inputs=plan,
        results=list(results.values()),
        comparisons=comparisons,
        samples={cell.id: RawTimings(rounds=cell.rounds) for cell in unfailed(list(results))},
    )
