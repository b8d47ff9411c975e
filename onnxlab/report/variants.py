"""What a report says of variants: speed against size and output error."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from onnxlab.providers.names import CPU
from onnxlab.report import paired, profile
from onnxlab.report.outline import Line, Section, filled, line
from onnxlab.report.remarks import remarks
from onnxlab.report.table import Row, Table, Tone
from onnxlab.schema import wording
from onnxlab.schema.results import Comparison, Drift, Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.values import Valued
from onnxlab.schema.variants import HOLD_OUT_FROM, Variant
from onnxlab.schema.wording import ABSENT, counted, figure, printable, shortened, size_text

LARGE_ERROR = 0.1
"""Past this, an output is not even right to its first digit."""
HEADER = ["", "p50 ms", "paired ms", "change", "interval", "verdict", "size", "output error"]


@dataclass(frozen=True)
class Entry:
    """One measured cell of the original or of a variant."""

    result: Result
    p50_ms: float
    size_bytes: int
    comparison: Comparison | None

    @property
    def name(self) -> str:
        return self.result.variant or "original"

    @property
    def doubtful(self) -> bool:
        drift = self.result.drift
        far = not drift or drift.error is None or drift.error > LARGE_ERROR
        return self.result.wrong or (far and self.result.variant is not None)


def _setting(result: Result, results: list[Result]) -> str:
    text = result.config.label(runtime=wording.runtimes_tell_apart(results))
    text += ", without host copies" * (result.copies == "excluded")
    text += ", EMULATED" * result.emulated
    return printable(text + f", {result.scenario}" * (result.scenario != "default"))


def contests(run: Run, job: Job) -> dict[str, list[Entry]]:
    """By setting and scenario, the original and then its variants. A tuning has its own report."""
    results = [each for each in run.results if each.job == job.id and run.kind == "bench"]
    sizes = {each.kind: each.model.size_bytes for each in job.variants if each.model}
    compared = {each.candidate: each for each in run.comparisons if each.against == "base"}
    found = defaultdict(list)
    for result in results:
        if result.latency_ms:
            size = sizes.get(result.variant, 0) if result.variant else run.model.size_bytes
            entry = Entry(result, result.latency_ms.p50, size, compared.get(result.id))
            found[_setting(result, results)].append(entry)
    return {name: some for name, some in found.items() if any(e.result.variant for e in some)}


def error_text(drift: Drift | None) -> str:
    if drift is None:
        return "not compared"
    if drift.error == 0:
        return Valued("none", 0)
    text = printable(f"{drift.note or f'{drift.error:.2g}'} ({shortened(drift.output, 24)})")
    return Valued(text, drift.note or drift.error, more={"in": drift.output})


def row(entry: Entry, original_bytes: int) -> Row:
    compared, size = entry.comparison, size_text(entry.size_bytes)
    speed = [ABSENT] * 4
    if compared:
        speed = [paired.quotient(compared), wording.change(compared.change_pct)]
        speed += [wording.change_interval(compared), compared.verdict]
    error = ABSENT
    if entry.result.variant:
        share = entry.size_bytes / original_bytes
        more = {"% of the original": share * 100}
        size = Valued(f"{size} ({share:.0%})", entry.size_bytes, "bytes", more=more)
        error = error_text(entry.result.drift)
    tone: Tone = "best" if compared and compared.verdict == "faster" else "plain"
    tone = "error" if entry.result.wrong else "warning" if entry.doubtful else tone
    error = "WRONG outputs" if entry.result.wrong else error
    return Row([entry.name, figure(entry.p50_ms), *speed, size, error], tone)


def headline(setting: str, entries: list[Entry]) -> Line:
    judged = [(each, each.comparison) for each in entries if each.comparison]
    if not judged:
        return line(f"{setting}: the original could not be measured.", "warning")
    if all(compared.change_low_pct is None for _, compared in judged):
        return line(f"{setting}: one round gives no interval, so any change may be noise.")
    faster = [(c.change_pct or 0, each) for each, c in judged if c.verdict == "faster"]
    if sound := [pair for pair in faster if not pair[1].doubtful]:
        change, best = min(sound, key=lambda pair: pair[0])
        text = f"{best.name} takes {-change:.0f}% less time than the original"
        return line(f"{setting}: {text}; output error: {error_text(best.result.drift)}.", "best")
    if faster:
        text = "only variants whose outputs are far off, wrong or unchecked are faster"
        return line(f"{setting}: {text}.", "warning")
    return line(f"{setting}: no variant is shown to be faster than the original.")


def _judged(variant: Variant, samples: int) -> tuple[str, Tone]:
    used = variant.recipe.calibration_samples if variant.recipe else 0
    if variant.judged_on == "synthetic":
        text = "judged on synthetic inputs only, which say little about accuracy on real data."
        return f"{text} Give samples with --inputs.", "warning"
    if variant.judged_on == "calibration_samples":
        text = "judged on the very samples that it was calibrated on, which flatters it."
        return f"{text} With {HOLD_OUT_FROM} or more, a quarter is held out.", "warning"
    text = f"judged on {counted(samples, 'real sample')}"
    text += f", {samples - used} of them held out of the calibration" if used else ""
    if variant.judged_on == "partly_synthetic":
        return f"{text}, with synthetic values for the inputs that they lack.", "warning"
    return f"{text}.", "quiet"


def notes(run: Run, job: Job) -> Iterator[Line]:
    """What the errors rest on, and what was not built or not measured."""
    samples = len(run.real_samples.samples) if run.real_samples else 0
    judged = defaultdict(list)
    own = [each for each in run.results if each.job == job.id]
    compared = {each.variant for each in own if each.drift}
    for variant in (each for each in job.variants if each.kind in compared):
        judged[_judged(variant, samples)].append(variant.kind)
    for (text, tone), kinds in judged.items():
        whose = f" of {', '.join(kinds)}" if len(judged) > 1 else ""
        yield line(f"The output error{whose} was {text}", tone)
    if any(each.variant == "float16" and each.provider == CPU and each.drift for each in own):
        yield line(
            "float16: the CPU provider computes most operators in float32, so the error on a GPU "
            "can be far larger than here, up to overflow.",
            "warning",
        )
    results = own if run.kind == "bench" else []
    original = [each for each in results if not each.variant]
    said = {text for result in original for text in remarks([result], name_runtime=False)}
    for variant in job.variants:
        if error := variant.error:
            failed = variant.state == "failed"
            text = f"{variant.kind} {'failed' if failed else 'was skipped'}. {error.message}"
            yield line(f"{text} {error.hint}", "error" if failed else "plain")
        for warning in variant.warnings:
            yield line(f"{variant.kind}: {warning.message} {warning.hint}", "warning")
        its = (each for each in results if each.variant == variant.kind)
        for remark in dict.fromkeys(r for each in its for r in remarks([each], name_runtime=False)):
            if remark not in said:
                yield line(f"{variant.kind}, {remark.text}", remark.tone)


def legend(found: dict[str, list[Entry]]) -> Iterator[Line]:
    comparisons = [each.comparison for entries in found.values() for each in entries]
    yield from (line(text, "quiet") for text in paired.legend(comparisons))
    if any(comparisons):
        yield line(
            "Changes are in latency, against the original measured in the same rounds and "
            "setting, with 99% intervals. The output error is the worst element's difference from "
            "the original, relative to its size plus the output's typical size.",
            "quiet",
        )


def title(run: Run, job: Job) -> str:
    return printable(f"Variants of {run.model.file_name} on {job.host}")


def sections(run: Run, job: Job) -> list[Section]:
    if not job.variants:
        return []
    found = contests(run, job)
    parts: list[list[Line] | Table] = []
    for setting, entries in found.items():
        rows = [row(each, run.model.size_bytes) for each in entries]
        parts += [[headline(setting, entries)], filled(Table(HEADER, rows, frozenset({0, 5, 7})))]
    closing = [*legend(found)]
    if kept := [each.kind for each in job.variants if each.manifest]:
        kind = "KIND" if kept[1:] else kept[0]
        closing.append(line(f"To get one: onnxlab download {run.id} --variant {kind}", "quiet"))
    parts += filter(None, [[*notes(run, job)], closing])
    profiles = (
        section
        for variant in job.variants
        for section in profile.of_results(
            run.id,
            [e.result for entries in found.values() for e in entries if e.name == variant.kind],
        )
    )
    return [Section(title(run, job), parts), *profiles]
