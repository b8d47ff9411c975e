"""A lab's hosts and runs, and why a job waits, in plain text."""

from onnxlab.report.outline import Line, Section
from onnxlab.report.table import Row, Table
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.hosts import HostInfo, HostList
from onnxlab.schema.results import Progress
from onnxlab.schema.runs import RunPage, Waiting
from onnxlab.schema.wording import ABSENT, local_time, printable


def waiting_text(waiting: Waiting) -> str:
    until = f" (gives up at {local_time(waiting.deadline)})" if waiting.deadline else ""
    return waiting.message + until


def plain_table(header: list[str], rows: list[list[str]]) -> Table:
    printed = [Row([printable(cell or ABSENT) for cell in row]) for row in rows]
    return Table(header, printed, frozenset(range(len(header))))


def confinement_level(profile: HostProfile, *, explained: bool = False) -> str:
    found = profile.confinement
    if not explained:
        return found.level if found else "none"
    if not found:
        return "none. Upgrade its worker."
    return (
        f"full, by {found.method}"
        if found.level == "full"
        else " ".join([f"{found.level}.", *found.gaps])
    )


def _host_cells(host: HostInfo) -> list[str]:
    profile = host.profile
    return [
        host.name,
        host.state,
        host.run or "",
        profile.arch + (" (emulated)" if profile.emulated else ""),
        profile.cpu,
        ", ".join(gpu.name for gpu in profile.gpus),
        "; ".join(f"{r.name} {r.version}: {', '.join(r.providers)}" for r in host.runtimes),
        ", ".join(f"{key}={value}" for key, value in host.labels.items()),
        confinement_level(profile),
        host.pool,
        local_time(host.last_seen_at),
    ]


def hosts_section(found: HostList) -> Section:
    header = ["name", "state", "run", "arch", "cpu", "gpu", "runtimes", "labels", "confinement"]
    header += ["pool", "seen"]
    notes = [] if found.hosts else [Line("No host has joined. Start one with `onnxlab worker`.")]
    return Section(
        "Hosts", [plain_table(header, [*map(_host_cells, found.hosts)]), *filter(None, [notes])]
    )


def runs_section(page: RunPage, *, filtered: bool = False) -> Section:
    rows = [
        [
            run.id,
            run.kind,
            run.state,
            run.outcome or "nothing measured" * run.nothing_measured,
            run.name or "",
            run.model.file_name,
            local_time(run.created_at),
            local_time(run.ended_at),
        ]
        for run in page.runs
    ]
    notes = [Line(f"For older ones: --before {page.next}", "quiet")] if page.next else []
    none = "There are no runs. Start one with `onnxlab bench MODEL`."
    notes += [] if rows else [Line("No run matches." if filtered else none)]
    header = ["id", "kind", "state", "outcome", "name", "model", "submitted", "ended"]
    return Section("Runs", [plain_table(header, rows), *filter(None, [notes])])


def time_left(progress: Progress) -> str:
    return "" if progress.eta_s is None else f", about {progress.eta_s:.0f} s left"
