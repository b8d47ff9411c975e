"""The cells that several pages share."""

from datetime import datetime

from onnxlab.errors import OnnxlabError, listing
from onnxlab.providers.names import provider_named
from onnxlab.report.outline import Line
from onnxlab.report.providers import options_text
from onnxlab.report.table import Tone
from onnxlab.report.verdict import short_commit
from onnxlab.runtimes.sessions import OWN_THREADS, has_own_threads
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.latest_results import ModelEntry, Standing
from onnxlab.schema.names import Origin, commit_url
from onnxlab.schema.results import DISTURBANCES, THROTTLING, Latency
from onnxlab.schema.runs import RunSummary
from onnxlab.schema.series import Conditions
from onnxlab.schema.wording import ABSENT, counted, figure, local_time, percentage
from onnxlab_dashboards.view import Cell, href

TONES: dict[str, Tone] = {
    **dict.fromkeys(["pass", "done", "faster", "idle", "delivered"], "best"),
    **dict.fromkeys(["fail", "failed", "error", "slower", "open", "offline"], "error"),
    **dict.fromkeys(["undecided", "inconclusive", "acknowledged", "draining"], "warning"),
    **dict.fromkeys(["cancelled", "resolved", "accepted", "drained"], "quiet"),
}
_OUTCOMES = {"pass": "passed", "fail": "failed the gate", "error": "not measured"}
_MOST_SHAPES = 2


def word(text: str, note: str = "") -> Cell:
    return Cell(text.replace("_", " "), note=note, tone=TONES.get(text, "plain"))


def number(value: float | None, note: str = "") -> Cell:
    return Cell(figure(value), value, note=note)


def share(value: float | None, of_most: float = 1) -> Cell:
    if value is None:
        return Cell(ABSENT)
    return Cell(percentage(value), bar=value / of_most if of_most else 0)


def when(moment: datetime | None, url: str = "") -> Cell:
    return Cell(local_time(moment)[:16], moment.isoformat() if moment else None, url)


def problem(notice: Notice | OnnxlabError, tone: Tone = "error") -> list[Line]:
    return [Line(f"{notice.message} {notice.hint}".strip(), tone)]


def interval(latency: Latency) -> str:
    if latency.p50_low is None:
        return "no interval"
    return f"{figure(latency.p50_low)} to {figure(latency.p50_high)}"


def run_state(run: RunSummary) -> Cell:
    if run.outcome and run.state == "done":
        return Cell(_OUTCOMES.get(run.outcome, run.outcome), tone=TONES[run.outcome])
    return Cell("nothing measured", tone="error") if run.nothing_measured else word(run.state)


def commit(origin: Origin) -> Cell:
    url = commit_url(origin.repository, origin.commit) or ""
    return Cell(short_commit(origin.commit or ABSENT), origin.commit, url)


def short_id(model_id: str) -> str:
    return model_id.removeprefix("sha256:")[:8]


def model_id(id_: str, name: str | None) -> Cell:
    """A link to the model, as a version of `name`."""
    return Cell(short_id(id_), id_, href("models", id_, name=name))


def model_label(entry: ModelEntry) -> str:
    if version := entry.version:
        return f"{version.name} at {short_commit(version.commit or short_id(entry.id))}"
    return f"{entry.file_name} ({short_id(entry.id)})"


def model_url(entry: ModelEntry, *tab: str) -> str:
    """Where several names share the model, the address says which of them is meant."""
    name = entry.version.name if entry.version and entry.other_names else None
    return href("models", entry.id, *tab, name=name)


def model(entry: ModelEntry) -> Cell:
    name, note = entry.file_name, short_id(entry.id)
    if version := entry.version:
        name, note = version.name, short_commit(version.commit or note)
        note += f", baseline of {version.target_branch}" if entry.baseline else ", not the baseline"
        note += ", failed its check" * (version.outcome == "fail" and not version.accepted)
        note += f", the same file as {listing(entry.other_names, 3)}" if entry.other_names else ""
    return Cell(name, url=model_url(entry), note=note)


def setting(of: Conditions) -> str:
    runtime = "" if of.runtime == "default" else f" ({of.runtime})"
    pinned = provider_named(of.provider).pinned_options(of.threads).items()
    options = dict(each for each in of.provider_options.items() if each not in pinned)
    threads = counted(of.threads, "thread") + " pinned" * has_own_threads(of.session_options)
    options |= {k: v for k, v in of.session_options.items() if k not in OWN_THREADS}
    short = {key.rpartition(".")[2]: value for key, value in options.items()}
    return f"{of.provider} {of.level}{runtime}, {threads} {options_text(short)}".strip()


def inputs(of: Conditions) -> Cell:
    shapes = [*dict.fromkeys(map(shape_text, of.shapes.values()))]
    text = ", ".join(shapes[:_MOST_SHAPES]) + ", ..." * bool(shapes[_MOST_SHAPES:])
    notes = [
        "" if of.scenario == "default" else of.scenario,
        "real samples" if of.real_samples else "",
        "without host copies" if of.copies == "excluded" else "",
    ]
    return Cell(text or "no inputs", note=", ".join(filter(None, notes)))


def flags(standing: Standing) -> list[str]:
    """What a reader must know before trusting its figure."""
    codes = set(standing.warnings)
    found = {
        "WRONG outputs": standing.outputs == "mismatch",
        "outputs not checked": standing.outputs in ("inconclusive", "unstable"),
        "throttled": codes & THROTTLING,
        "disturbed": codes & DISTURBANCES,
        "noisy": "noisy" in codes,
        "partly on the CPU": "partial_placement" in codes,
    }
    return [flag for flag, holds in found.items() if holds]
