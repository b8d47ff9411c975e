"""How pages name models, commits, configurations, inputs and states."""

from onnxlab.errors import listing
from onnxlab.providers.catalog import provider_named
from onnxlab.report.cells import href
from onnxlab.report.results.providers import options_text
from onnxlab.report.runs.kinds import report_of
from onnxlab.report.runs.verdict import short_commit
from onnxlab.report.table import Cell, Tone
from onnxlab.runtimes.sessions import AUTOMATIC_THREADS, has_automatic_threads
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.latest_results import LatestResult, ModelEntry
from onnxlab.schema.names import commit_url
from onnxlab.schema.results import DISTURBANCES, THROTTLING, Latency
from onnxlab.schema.runs import RunSummary
from onnxlab.schema.series import Conditions
from onnxlab.schema.wording import ABSENT, counted, figure

TONES: dict[str, Tone] = {
    **dict.fromkeys(["pass", "done", "faster", "idle", "delivered"], "best"),
    **dict.fromkeys(["fail", "failed", "error", "slower", "open", "offline"], "error"),
    **dict.fromkeys(["undecided", "inconclusive", "acknowledged", "draining"], "warning"),
    **dict.fromkeys(["cancelled", "resolved", "accepted", "drained"], "quiet"),
}
_MAX_SHAPES = 2


def state(text: str, note: str = "") -> Cell:
    """Return a state, an outcome or a verdict, in its colour."""
    return Cell(text.replace("_", " "), note=note, tone=TONES.get(text, "plain"))


def interval_text(low: float | None, high: float | None) -> str:
    return "no interval" if low is None else f"{figure(low)} to {figure(high)}"


def p50_text(latency: Latency) -> str:
    return f"{figure(latency.p50)} ms ({interval_text(latency.p50_low, latency.p50_high)})"


def run_state(run: RunSummary) -> Cell:
    """Return a run's outcome if it has one, and else its state."""
    if run.outcome and run.state == "done":
        words = {"pass": "passed", "fail": report_of(run.kind).failure, "error": "not measured"}
        return Cell(words.get(run.outcome, run.outcome), tone=TONES[run.outcome])
    return Cell("nothing measured", tone="error") if run.nothing_measured else state(run.state)


def commit(sha: str | None, repository: str | None) -> Cell:
    """Return a commit's short hash, linked to its page if the repository is known."""
    return Cell(short_commit(sha or ABSENT), sha, commit_url(repository, sha) or "")


def short_id(model_id: str) -> str:
    return model_id.removeprefix("sha256:")[:8]


def model_id(id_: str, name: str | None) -> Cell:
    """Return a model's short id, linked to its page as a version of `name`."""
    return Cell(short_id(id_), id_, href("models", id_, name=name))


def model_label(entry: ModelEntry) -> str:
    if version := entry.version:
        return f"{version.name} at {short_commit(version.commit or short_id(entry.id))}"
    return f"{entry.file_name} ({short_id(entry.id)})"


def model_url(entry: ModelEntry, *tab: str) -> str:
    """Return a model's page. If several names share the model, the URL says which is meant."""
    name = entry.version.name if entry.version and entry.other_names else None
    return href("models", entry.id, *tab, name=name)


def model(entry: ModelEntry) -> Cell:
    """Return a model's name, with a note on which version it is."""
    name, note = entry.file_name, short_id(entry.id)
    if version := entry.version:
        name, note = version.name, short_commit(version.commit or note)
        note += f", baseline of {version.target_branch}" if entry.baseline else ", not the baseline"
        note += ", failed its check" * (version.outcome == "fail" and not version.accepted)
        note += f", the same file as {listing(entry.other_names, 3)}" if entry.other_names else ""
    return Cell(name, url=model_url(entry), note=note)


def configuration(of: Config) -> str:
    """Name a configuration with the options that a user or a tuning chose."""
    is_pinned = has_automatic_threads(of.session_options)
    label = of.label(runtime=of.runtime != "default", threads=not is_pinned)
    label += f", {counted(of.threads, 'thread')} pinned" * is_pinned
    implied = provider_named(of.provider).pinned_options(of.threads).items()
    options = dict(each for each in of.provider_options.items() if each not in implied)
    options |= {k: v for k, v in of.session_options.items() if k not in AUTOMATIC_THREADS}
    short = {key.rpartition(".")[2]: value for key, value in options.items()}
    return f"{label} {options_text(short)}".strip()


def inputs(of: Conditions) -> Cell:
    """Return the first input shapes, with a note on the scenario, real samples and host copies."""
    shapes = [*dict.fromkeys(map(shape_text, of.shapes.values()))]
    text = ", ".join(shapes[:_MAX_SHAPES]) + ", ..." * bool(shapes[_MAX_SHAPES:])
    notes = [
        "" if of.scenario == "default" else of.scenario,
        "real samples" if of.real_samples else "",
        "without host copies" if of.copies == "excluded" else "",
    ]
    return Cell(text or "no inputs", note=", ".join(filter(None, notes)))


def caveats(latest: LatestResult) -> list[str]:
    """Return what a reader must know before trusting a result's figure."""
    codes = set(latest.warnings)
    found = {
        "WRONG outputs": latest.outputs == "mismatch",
        "outputs not checked": latest.outputs in ("inconclusive", "unstable"),
        "throttled": codes & THROTTLING,
        "disturbed": codes & DISTURBANCES,
        "noisy": "noisy" in codes,
        "partly on the CPU": "partial_placement" in codes,
    }
    return [caveat for caveat, holds in found.items() if holds]
