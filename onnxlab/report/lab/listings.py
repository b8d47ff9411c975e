"""The lists of a lab's hosts and runs, and the state of a job in words."""

from onnxlab.report.sections import Section, listing_section, listing_table
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.hosts import HostInfo, HostList
from onnxlab.schema.results import Progress
from onnxlab.schema.runs import Job, RunPage, Waiting
from onnxlab.schema.wording import local_time

NO_HOSTS = "No host has joined. Start one with `onnxlab worker`."


def waiting_text(waiting: Waiting) -> str:
    """Say why a job has not started, and when it gives up."""
    until = f" (gives up at {local_time(waiting.deadline)})" if waiting.deadline else ""
    return waiting.message + until


def job_progress(job: Job) -> Progress:
    """Say how far a job has got, and on which host, whatever its state."""
    if job.waiting:
        # A command's own worker is still starting when its run is queued, and needs no help.
        hint = "" if job.waiting.cause == "no_host" else job.waiting.hint
        return Progress(stage=". ".join(filter(None, [waiting_text(job.waiting), hint])))
    if job.state != "running":
        return Progress(stage=f"{job.host or 'a job'}: {job.state}", fraction=1)
    progress = job.progress or Progress(stage="starting")
    return progress.model_copy(update={"stage": f"{job.host}: {progress.stage}"})


def confinement_level(profile: HostProfile, *, explained: bool = False) -> str:
    """Say how well a host confines its probes. `explained` adds the method, or what is lacking."""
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


def _host_row(host: HostInfo) -> list[str]:
    profile = host.profile
    return [
        host.name,
        host.state,
        host.run or "",
        profile.arch + (" (emulated)" if profile.emulated else ""),
        profile.cpu,
        ", ".join(gpu.name for gpu in profile.gpus),
        "; ".join(f"{r.name} {r.version}: {', '.join(r.provider_labels)}" for r in host.runtimes),
        ", ".join(f"{key}={value}" for key, value in host.labels.items()),
        confinement_level(profile),
        host.pool,
        local_time(host.last_seen_at),
    ]


def hosts_section(found: HostList) -> Section:
    header = ["name", "state", "run", "arch", "cpu", "gpu", "runtimes", "labels", "confinement"]
    header += ["pool", "seen"]
    return listing_section("Hosts", listing_table(header, map(_host_row, found.hosts), NO_HOSTS))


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
    none = "There are no runs. Start one with `onnxlab bench MODEL`."
    header = ["id", "kind", "state", "outcome", "name", "model", "submitted", "ended"]
    table = listing_table(header, rows, "No run matches." if filtered else none)
    return listing_section("Runs", table, page.next)


def time_left(progress: Progress) -> str:
    """Return words such as ", about 30 s left", or nothing if there is no estimate."""
    return "" if progress.eta_s is None else f", about {progress.eta_s:.0f} s left"
