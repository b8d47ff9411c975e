"""The report on memory: the parts of the peak, what changed, the nodes at the peak, and growth."""

from collections.abc import Iterator

from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.results.providers import runtimes_differ
from onnxlab.report.runs.profile import fastest_profiled, label_url
from onnxlab.report.runs.verdict import side_name
from onnxlab.report.sections import Line, Part, Section, notice_line, small_print
from onnxlab.report.table import Cell, Row, Table
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.loops import GENERATING
from onnxlab.schema.memory import (
    INFERENCE,
    ActivationPeak,
    Memory,
    MemoryGrowth,
    changes_mb,
    parts_mb,
)
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Run
from onnxlab.schema.wording import counted, figure, shortened, size_text

CSV_COLUMNS = {f"memory_{name}": name for name in Memory.model_fields if name.endswith("_mb")}
MEANINGS = {
    "runtime": "Python and onnxruntime",
    "weights": "what the loaded session keeps",
    "loading": "what loading adds to the peak beyond that",
    "inputs": "the tensors that are fed",
    "activations": "the most that one inference has allocated at once",
    "arena": "what running keeps beyond that",
    INFERENCE: "what running adds",
    "other": "what is left",
}
_EXPLAINED = ("weights", "loading", "activations", "arena", INFERENCE)
_NOTABLE_SHARE = 0.1
_RESOLUTION_MB = 1


def csv_columns(memory: Memory | None) -> dict[str, float | None]:
    return {column: getattr(memory, name, None) for column, name in CSV_COLUMNS.items()}


def _mib(value: float | None, *, bar: float | None = None) -> Cell:
    """Return MiB with one decimal, since resident memory is not known more closely."""
    if value is None:
        return NO_NUMBER
    return Cell(f"{value:,.1f}", value, numeric=True, unit="MiB", bar=bar)


def _name(run: Run, result: Result, among: list[Result]) -> str:
    label = result.config.label(runtime=runtimes_differ(among))
    label += f", {result.scenario}" * (result.loop in GENERATING)
    return f"{side_name(run, result.side)}: {label}" if result.side else label


def _is_split(memory: Memory) -> bool:
    return memory.other_mb is not None


def _peaked_in_loading(result: Result) -> bool:
    loading, peak = result.memory and result.memory.load_peak_mb, result.peak_memory_mb
    return bool(loading and peak and loading >= peak)


def notes(results: list[Result]) -> list[Line]:
    """Say what is withheld, and why."""
    found = (note for each in results if each.memory for note in each.memory.notes)
    return [*dict.fromkeys(notice_line(note, "quiet") for note in found)]


def parts_table(result: Result) -> Table | None:
    """Return one result's parts, a row each, or None if its peak is not split."""
    if not (result.memory and _is_split(result.memory) and (peak := result.peak_memory_mb)):
        return None
    (parts,) = parts_mb(result.memory)
    rows: list[Row] = [
        [name, _mib(size, bar=size and size / peak), MEANINGS[name]] for name, size in parts.items()
    ]
    when = "reached while loading" if _peaked_in_loading(result) else "reached while running"
    return Table(["part", "MiB", "what it is"], [*rows, ["peak", _mib(peak), when]])


def _splits(run: Run, results: list[Result]) -> list[Part]:
    split = [(r, r.memory) for r in results if r.memory and _is_split(r.memory)]
    if not split:
        return []
    parts = parts_mb(*(memory for _, memory in split))
    rows: list[Row] = [
        [
            _name(run, result, results),
            _mib(result.peak_memory_mb),
            *map(_mib, own.values()),
            "loading" if _peaked_in_loading(result) else "running",
        ]
        for (result, _), own in zip(split, parts, strict=True)
    ]
    legend = "; ".join(f"{name}: {MEANINGS[name]}" for name in parts[0] if name in _EXPLAINED)
    table = Table(["MiB", "peak", *parts[0], "peak while"], rows)
    return [table, small_print(f"{legend.capitalize()}.")]


def what_changed(base: Result, candidate: Result) -> str:
    """Name the parts that account for a change of the peak, such as `weights +12.0 MiB`."""
    changes = changes_mb(base.memory, candidate.memory) if base.memory and candidate.memory else {}
    least = max(_RESOLUTION_MB, _NOTABLE_SHARE * abs(sum(changes.values())))
    return ", ".join(f"{name} {mb:+,.1f} MiB" for name, mb in changes.items() if abs(mb) >= least)


def _changes(run: Run, results: list[Result]) -> Iterator[Line]:
    by_id = {result.id: result for result in results}
    for each in run.comparisons:
        base, candidate = by_id.get(each.base or ""), by_id.get(each.candidate)
        changed = each.metric == "peak_memory" and each.verdict in ("slower", "faster")
        if changed and base and candidate and (parts := what_changed(base, candidate)):
            text = f"{candidate.config.label(runtime=runtimes_differ(results))}: "
            text += (
                f"the highest round's peak is {figure(candidate.peak_memory_mb)} MiB, against the "
            )
            text += f"{side_name(run, base.side)}'s {figure(base.peak_memory_mb)}: {parts}."
            yield Line(text, "warning" if each.verdict == "slower" else "plain")


def _node(result: Result, name: str, *, linked: bool) -> Cell:
    return Cell(shortened(name), name, label_url(result.id, name) if linked else "")


def _peak_legend(peak: ActivationPeak) -> Iterator[str]:
    if peak.graph:
        yield f"This is of one run of {peak.graph}."
    if peak.sample:
        yield f"This is of sample {peak.sample}, which needs the most."
    if peak.source == "shapes":
        yield (
            "This onnxruntime does not report allocations. The sizes are sums of the tensors that "
            "are alive, with no scratch and no buffer that is kept for reuse."
        )
    elif peak.unnamed_bytes >= _NOTABLE_SHARE * peak.kernels[0].bytes > 0:
        yield (
            f"The other {size_text(peak.unnamed_bytes)} are buffers that onnxruntime keeps for a "
            "later tensor, or that the profiler does not list, such as a loop's results."
        )


def peak_parts(result: Result, peak: ActivationPeak, most: int | None = None) -> list[Part]:
    """Return the nodes at the activations' peak, and the `most` largest tensors that are alive."""
    top, linked = peak.kernels[0], not peak.graph
    text = f"The activations peak at {size_text(top.bytes)}, in {shortened(top.node)} "
    text += f"({top.operator}): {size_text(peak.tensor_bytes)} in "
    text += counted(peak.tensor_count, "tensor")
    text += f", and {size_text(top.scratch_bytes)} of scratch." if top.scratch_bytes else "."
    tensors: list[Row] = [
        [
            Cell(shortened(each.name), each.name),
            cells.size(each.bytes),
            f"{each.dtype} {shape_text(each.shape)}",
            _node(result, each.made_by, linked=False),
            _node(result, each.needed_by, linked=False) if each.needed_by else "an output",
        ]
        for each in peak.tensors[:most]
    ]
    kernels: list[Row] = [
        [_node(result, e.node, linked=linked and e.in_file), e.operator, cells.size(e.bytes)]
        for e in peak.kernels
    ]
    return [
        [Line(text)],
        Table(["alive there", "size", "shape", "made by", "needed until"], tensors)
        if tensors
        else [],
        Table(["nearest the peak", "kernel", "activations"], kernels),
        small_print(*_peak_legend(peak)),
    ]


def peak_sections(result: Result) -> list[Section]:
    """Return the section on one result's nodes at the peak, with every tensor that it lists."""
    peak = result.memory and result.memory.at_peak
    return [Section("Memory at the peak", peak_parts(result, peak))] if peak else []


def _peaks(run: Run, results: list[Result]) -> Iterator[Section]:
    """Yield the peaks of the results whose profiles are shown, or else the highest peak."""
    named = {r.id: (r, r.memory.at_peak) for r in results if r.memory and r.memory.at_peak}
    profiled = [named[each.id] for each, _ in fastest_profiled(results) if each.id in named]
    highest = sorted(named.values(), key=lambda pair: -pair[1].kernels[0].bytes)
    for result, peak in profiled or highest[:1]:
        title = f"Memory at the peak: {_name(run, result, results)}"
        yield Section(title, peak_parts(result, peak, most=5))


def sections(run: Run, results: list[Result]) -> list[Section]:
    """Report on a group's memory. A comparison does so only if a peak has changed."""
    # A generation's peak is its prefill's, so a benchmark does not repeat it for the steps.
    own = [each for each in results if run.rivals or each.loop != "decode"]
    changes, splits = [*_changes(run, own)], [*_splits(run, own), notes(own)]
    shown = bool(changes) if run.rivals else any(splits)
    found = [Section("Memory", [changes, *splits], folded=not changes)] if shown else []
    return [*found, *_peaks(run, results)]


def _per_call(size: float) -> str:
    if abs(size) < 10:  # A fast model's leak can be less than a byte.
        return f"{size:.2f} B" if size else "0 B"
    return "-" * (size < 0) + size_text(abs(round(size)))


def growth_line(found: MemoryGrowth, windows: int) -> Line:
    """Say whether the memory went on growing in a sustained run."""
    rate, low, high = found.bytes_per_call, found.bytes_per_call_low, found.bytes_per_call_high
    if rate is None or low is None or high is None:
        text = f"{counted(windows, 'window')} are too few to tell whether its memory grows."
        return Line(f"{text} Let it run longer.", "warning")
    pace = f"{_per_call(rate)} a call ({_per_call(low)} to {_per_call(high)})"
    subject = f"The process's {found.measure} memory"
    if found.verdict == "growing":
        text = f"{subject} GROWS by {pace}, which made {figure(found.growth_mb)} MiB after the "
        return Line(f"{text}first third of the run.", "error")
    if found.verdict == "inconclusive":
        text = f"{subject} changed by {found.growth_mb:+,.2f} MiB after the first third of the "
        text += f"run, at {pace}. Only a longer run can tell a slow warm-up from a leak."
        return Line(text, "warning")
    text = f"{subject} is steady: {pace}."
    if found.warm_up_mb >= _RESOLUTION_MB:
        text += f" It warmed up by {figure(found.warm_up_mb)} MiB."
    if found.largest_step_mb >= _RESOLUTION_MB:
        text += f" It took one later step of {figure(found.largest_step_mb)} MiB."
    return Line(text)
