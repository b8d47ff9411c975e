"""The report on a model's variants: their speed against their size and output error."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnxlab.errors import listing
from onnxlab.gate.quality import quality_text
from onnxlab.providers.catalog import CPU
from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.results import drift, paired, quality
from onnxlab.report.results.providers import runtimes_differ, stand_in_suffix
from onnxlab.report.results.remarks import remarks
from onnxlab.report.runs import profile
from onnxlab.report.runs.generation import same_tokens
from onnxlab.report.sections import Line, Part, Section, notice_line
from onnxlab.report.table import Cell, Row, Table, Tone, toned
from onnxlab.schema.outputs import FLOAT32_TOLERANCE
from onnxlab.schema.quality import Quality, deciding
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.variants import HOLD_OUT_FROM, Variant
from onnxlab.schema.wording import ABSENT, counted


@dataclass(frozen=True)
class MeasuredVariant:
    """A result of the original model or of a variant, with the size of that model."""

    result: Result
    p50_ms: float
    size_bytes: int
    comparison: Comparison | None

    @property
    def name(self) -> str:
        return self.result.variant or "original"

    @property
    def quality(self) -> Quality | None:
        return deciding(self.result.quality)

    @property
    def unchanged(self) -> bool:
        """Whether its outputs are the original's, but for rounding."""
        drift, quality = self.result.drift, self.quality
        close = drift is not None and drift.size <= FLOAT32_TOLERANCE
        return close and (quality is None or quality.planned or quality.equivalent)

    @property
    def doubtful(self) -> bool:
        """Whether its outputs are wrong, or nothing shows that it keeps the original's quality."""
        kept = self.unchanged or (self.quality is not None and self.quality.likely_within)
        return self.result.wrong or not (kept or self.result.variant is None)


def _configuration_name(result: Result, results: list[Result]) -> str:
    text = result.config.label(runtime=runtimes_differ(results), copies=True)
    text += stand_in_suffix(result)
    return text + f", {result.scenario}" * (result.scenario != "default")


def _benchmarked(run: Run, job: Job) -> list[Result]:
    """Return a job's results, unless it is a tuning's, whose own report covers them."""
    return [] if job.tuning else [each for each in run.results if each.job == job.id]


def by_configuration(run: Run, job: Job) -> dict[str, list[MeasuredVariant]]:
    """Return the original's and the variants' results, by configuration and scenario."""
    results = _benchmarked(run, job)
    sizes = {each.kind: each.model.size_bytes for each in job.variants if each.model}
    compared = {
        each.candidate: each
        for each in run.comparisons
        if each.against == "base" and each.metric == "latency_p50"
    }
    found = defaultdict(list)
    for result in results:
        if result.latency_ms:
            size = sizes.get(result.variant, 0) if result.variant else run.model.size_bytes
            entry = MeasuredVariant(result, result.latency_ms.p50, size, compared.get(result.id))
            found[_configuration_name(result, results)].append(entry)
    return {name: some for name, some in found.items() if any(e.result.variant for e in some)}


def _row(entry: MeasuredVariant, original_bytes: int) -> Row:
    result, compared, size = entry.result, entry.comparison, cells.size(entry.size_bytes)
    error = Cell(ABSENT)
    if result.variant:
        share = entry.size_bytes / original_bytes
        extra = {"% of the original": share * 100}
        size = replace(size, text=f"{size.text} ({share:.0%})", extra_columns=extra)
        error = drift.error_cell(result.drift)
    row: Row = [
        Cell(entry.name, url=href("results", result.id)),
        cells.number(entry.p50_ms),
        paired.quotient(compared),
        *cells.change_and_interval(compared),
        compared.verdict if compared else ABSENT,
        size,
        "WRONG outputs" if result.wrong else error,
        quality.summary_cell(entry.quality),
        same_tokens(result.generation if result.variant else None),
    ]
    tone: Tone = "best" if compared and compared.verdict == "faster" else "plain"
    return toned(row, "error" if result.wrong else "warning" if entry.doubtful else tone)


def table(run: Run, entries: list[MeasuredVariant]) -> Table:
    """Return the original and its variants in one configuration, with every column."""
    header = ["", "p50 ms", "paired ms", "change", "interval", "verdict", "size", "output error"]
    rows = (_row(each, run.model.size_bytes) for each in entries)
    optional = ["quality", "same tokens"]
    return Table([*header, *optional], rows, corner="variant").without_empty_columns(optional)


def trade_off(name: str, change_pct: float, kept: Quality | None) -> str:
    """Say what a variant gains and what it keeps, as in `int8-dynamic: 2.9 times as fast, ...`."""
    times = 100 / (100 + change_pct)
    text = f"{name}: {times:.{1 if times >= 2 else 2}f} times as fast"
    return f"{text}, {quality_text(kept)}" if kept else text


def headline(configuration: str, entries: list[MeasuredVariant]) -> Line:
    """Say which variant is fastest among those whose outputs can be trusted."""
    judged = [(each, each.comparison) for each in entries if each.comparison]
    if not judged:
        return Line(f"{configuration}: the original could not be measured.", "warning")
    if all(compared.change_low_pct is None for _, compared in judged):
        return Line(f"{configuration}: one round gives no interval, so any change may be noise.")
    faster = [(c.change_pct or 0, each) for each, c in judged if c.verdict == "faster"]
    if sound := [pair for pair in faster if not pair[1].doubtful]:
        change, best = min(sound, key=lambda pair: pair[0])
        text = trade_off(best.name, change, None if best.unchanged else best.quality)
        text += f"{', with the same outputs' * best.unchanged}, on {configuration}."
        unsure = not best.unchanged and best.quality and best.quality.verdict != "within"
        return Line(text + " More samples would make that certain." * bool(unsure), "best")
    if judged_faster := [(c, each) for c, each in faster if each.quality and not each.result.wrong]:
        change, best = min(judged_faster, key=lambda pair: pair[0])
        assert best.quality
        why = "It loses too much" if best.quality.verdict == "worse" else "That does not approve it"
        text = f"{trade_off(best.name, change, best.quality)}, on {configuration}."
        return Line(f"{text} {why}, and no faster variant is shown to be good enough.", "warning")
    if faster:
        text = "only variants whose outputs are far off, wrong or unchecked are faster"
        return Line(f"{configuration}: {text}.", "warning")
    return Line(f"{configuration}: no variant is shown to be faster than the original.")


def _inputs_judged_on(variant: Variant, samples: int, *, all_timed: bool) -> tuple[str, Tone]:
    used = variant.recipe.calibration_samples if variant.recipe and all_timed else 0
    if variant.judged_on == "synthetic":
        text = "judged on synthetic inputs only, which say little about accuracy on real data."
        return f"{text} Give samples with --inputs.", "warning"
    if variant.judged_on == "calibration_samples":
        text = "judged on the very samples that it was calibrated on, which flatters it."
        return f"{text} With {HOLD_OUT_FROM} or more, some are held out.", "warning"
    text = f"judged on {counted(samples, 'real sample')}"
    text += f", {samples - used} of them held out of the calibration" if used else ""
    if variant.judged_on == "partly_synthetic":
        return f"{text}, with synthetic values for the inputs that they lack.", "warning"
    return f"{text}.", "quiet"


def notes(run: Run, job: Job) -> Iterator[Line]:
    """Say on which inputs the errors were judged, and what was not built or not measured."""
    samples = len(run.real_samples.samples) if run.real_samples else 0
    judged, all_timed = defaultdict(list), not (run.real_samples and run.real_samples.total)
    own = [each for each in run.results if each.job == job.id]
    compared = {each.variant for each in own if each.drift}
    for variant in (each for each in job.variants if each.kind in compared):
        judged[_inputs_judged_on(variant, samples, all_timed=all_timed)].append(variant.kind)
    for (text, tone), kinds in judged.items():
        whose = f" of {', '.join(kinds)}" if len(judged) > 1 else ""
        yield Line(f"The output error{whose} was {text}", tone)
    if any(each.variant == "float16" and each.provider == CPU and each.drift for each in own):
        yield Line(
            "float16: the CPU provider computes most operators in float32, so the error on a GPU "
            "can be far larger than here, up to overflow.",
            "warning",
        )
    results = _benchmarked(run, job)
    original = [each for each in results if not each.variant]
    said = {text for result in original for text in remarks([result], name_runtime=False)}
    for variant in job.variants:
        if error := variant.error:
            failed = variant.state == "failed"
            text = f"{variant.kind} {'failed' if failed else 'was skipped'}. {error.message}"
            yield Line(f"{text} {error.hint}", "error" if failed else "plain")
        for warning in variant.warnings:
            yield notice_line(warning, "warning", about=variant.kind)
        its = (each for each in results if each.variant == variant.kind)
        for remark in dict.fromkeys(r for each in its for r in remarks([each], name_runtime=False)):
            if remark not in said:
                yield Line(f"{variant.kind}, {remark.text}", remark.tone)


def legend(found: dict[str, list[MeasuredVariant]]) -> Iterator[Line]:
    comparisons = [each.comparison for entries in found.values() for each in entries]
    yield from (Line(text, "quiet") for text in paired.legend(comparisons))
    if any(comparisons):
        yield Line(
            "Changes are in latency, against the original measured in the same rounds and "
            "configuration, with 99% intervals. The output error is the worst element's "
            "difference from the original, relative to its size plus the output's typical size.",
            "quiet",
        )


def _in_float(nodes: list[str]) -> str:
    return listing(nodes) if len(", ".join(nodes)) <= 30 else counted(len(nodes), "node")


def mixed_precision(job: Job) -> Iterator[Part]:
    """Yield what the search for mixed precision chose, and the forms that it tried."""
    for variant in (each for each in job.variants if each.candidates):
        if variant.recipe and (nodes := variant.recipe.float_nodes):
            count = counted(len(nodes), "node")
            yield [Line(f"{variant.kind} leaves {count} in float: {listing(nodes, 8)}.")]
        rows = (
            toned(
                [
                    each.scheme,
                    _in_float(each.float_nodes),
                    cells.change(each.change_pct),
                    quality.summary_cell(each.quality),
                ],
                "plain" if each.chosen else "quiet",
            )
            for each in variant.candidates
        )
        yield Table(["tried", "in float", "rough change", "quality in the search"], rows)
        text = (
            "These figures only steered the search. The form that was chosen is measured afresh, "
        )
        yield [Line(f"{text}on samples that the search never saw.", "quiet")]


def title(run: Run, job: Job) -> str:
    return f"Variants of {run.model.file_name} on {job.host}"


def sections(run: Run, job: Job) -> list[Section]:
    if not job.variants:
        return []
    found = by_configuration(run, job)
    parts: list[Part] = []
    for configuration, entries in found.items():
        parts += [[headline(configuration, entries)], table(run, entries).without_empty_columns()]
    closing = [*legend(found)]
    if kept := [each.kind for each in job.variants if each.manifest]:
        kind = "KIND" if kept[1:] else kept[0]
        closing.append(Line(f"To get one: onnxlab download {run.id} --variant {kind}", "quiet"))
    parts += [[*notes(run, job)], *mixed_precision(job), closing]
    profiles = (
        section
        for variant in job.variants
        for section in profile.of_results(
            run.id,
            [e.result for entries in found.values() for e in entries if e.name == variant.kind],
        )
    )
    return [Section(title(run, job), parts), *profiles]
