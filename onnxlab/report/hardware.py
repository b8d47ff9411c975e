"""What a host is, and what it was measured to attain."""

from collections.abc import Iterator, Sequence

from onnxlab.report.listings import confinement_level, plain_table
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.table import Row, Table
from onnxlab.schema.calibration import Measured, SuiteResult, Survey
from onnxlab.schema.document import Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.results import RuntimeInfo
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import ABSENT, counted, figure, local_time, printable, span

_NOT_YET = "A worker measures this when it is idle after joining, or on `onnxlab hosts calibrate`."


def _size(kb: int) -> str:
    return f"{kb / 1024:g} MiB" if kb >= 1024 else f"{kb} KiB"


def hardware(host: HostProfile) -> str:
    parts = [host.cpu, host.arch + (" (emulated)" if host.emulated else "")]
    return ", ".join([*parts, *(gpu.name for gpu in host.gpus)])


def facts(profile: HostProfile) -> Iterator[tuple[str, str]]:
    yield "CPU", f"{profile.cpu} ({profile.microarchitecture}, {profile.arch})"
    yield "instructions", ", ".join(profile.instruction_sets)
    cores = f"{counted(profile.physical_cores, 'core')}, " if profile.physical_cores else ""
    quota = "" if profile.cpu_quota is None else f", under a quota of {profile.cpu_quota:g}"
    yield (
        "cores",
        f"{cores}{counted(profile.logical_cpus, 'CPU')}; {profile.usable_cpus} usable{quota}",
    )
    yield "caches", ", ".join(f"L{c.level} {c.count} x {_size(c.size_kb)}" for c in profile.caches)
    yield (
        "memory",
        f"{profile.memory_mb / 1024:.1f} GiB" + ", a cgroup's limit" * profile.memory_limited,
    )
    yield "governor", ", ".join(filter(None, [profile.governor, profile.power_mode]))
    for gpu in profile.gpus:
        yield "GPU", f"{gpu.name}, {gpu.memory_mb / 1024:.0f} GiB, driver {gpu.driver or 'unknown'}"
    yield "system", profile.system + ", emulated" * profile.emulated
    yield "confinement", confinement_level(profile, explained=True)
    yield "pool", profile.pool


def profile_section(name: str, profile: HostProfile, runtimes: Sequence[RuntimeInfo]) -> Section:
    rows = [[key, value] for key, value in facts(profile)]
    for each in runtimes:
        said = each.error or f"onnxruntime {each.version}: {', '.join(each.providers)}"
        rows.append([f"runtime {each.name}", said])
    return Section(printable(name), [plain_table(["part", "is"], rows)])


def _subject(host: str, measured: Measured) -> list[str]:
    runtime = "" if measured.runtime == "default" else f" ({measured.runtime})"
    return [printable(host), printable(f"{measured.provider}{runtime}"), measured.version]


def _remarks(said: list[tuple[str, Notice]]) -> list[Line]:
    lines = (line(f"{where}: {note.message} {note.hint}", "warning") for where, note in said)
    return list(dict.fromkeys(lines))


def calibration_section(surveys: Sequence[tuple[str, Survey]]) -> Section:
    found = [(host, each) for host, survey in surveys for each in survey.calibrations]
    rows = [
        Row(
            [
                *_subject(host, each),
                *(str(peaks.threads), figure(peaks.fp32_gmacs), figure(peaks.int8_gmacs)),
                figure(peaks.gb_per_s(0) if peaks.bandwidth[1:] else None),
                figure(peaks.bandwidth[-1].gb_per_s if peaks.bandwidth else None),
                Valued(f"{each.noise_pct:.1f}%", each.noise_pct, "%")
                if each.noise_pct is not None and peaks is each.peaks[-1]
                else ABSENT,
                local_time(each.at),
            ]
        )
        for host, each in found
        for peaks in each.peaks
    ]
    header = ["host", "provider", "onnxruntime", "threads", "fp32 GMAC/s", "int8 GMAC/s"]
    header += ["cache GB/s", "memory GB/s", "noise", "measured"]
    legend = "Peaks are the best that any generated kernel did. Noise is the spread of its timings."
    lines = _remarks([(f"{host}, {c.provider}", w) for host, c in found for w in c.warnings])
    lines.append(line(legend if found else _NOT_YET, "quiet"))
    return Section(
        "Calibration", [*[Table(header, rows, frozenset({0, 1, 2, 9}))] * bool(rows), lines]
    )


def _time(result: SuiteResult | None) -> str:
    if result is None or result.p50_ms is None:
        return "failed" if result else ABSENT
    bounds = result.p50_low_ms, result.p50_high_ms
    return Valued(f"{figure(result.p50_ms)} ({span(*bounds)})", result.p50_ms, "ms", bounds)


def suite_section(surveys: Sequence[tuple[str, Survey]]) -> Section:
    workloads = list(dict.fromkeys(r.workload for _, survey in surveys for r in survey.suite))
    rows, said = [], []
    for host, survey in surveys:
        for subject in dict.fromkeys(result.subject for result in survey.suite):
            own = {r.workload: r for r in survey.suite if r.subject == subject}
            first = next(iter(own.values()))
            times = (_time(own.get(workload)) for workload in workloads)
            rows.append(Row([*_subject(host, first), str(first.threads), *times]))
            said += [(f"{host}, {r.provider}", w) for r in own.values() for w in r.warnings]
    header = ["host", "provider", "onnxruntime", "threads", *map(printable, workloads)]
    legend = "p50 in ms, with its 95% interval. Hosts were measured apart, not interleaved."
    lines = [*_remarks(said), line(legend if rows else _NOT_YET, "quiet")]
    return Section(
        "Reference suite", [*[Table(header, rows, frozenset({0, 1, 2}))] * bool(rows), lines]
    )


def survey_sections(hosts: Sequence[HostInfo]) -> list[Section]:
    surveys = [(host.name, host.survey) for host in hosts if host.survey]
    return [calibration_section(surveys), suite_section(surveys)]


def tips_section(tips: Sequence[Notice]) -> Section:
    lines = [line(f"{tip.message} {tip.hint}", "warning") for tip in tips]
    return Section("To make it quieter", [lines or [line("Nothing was found.")]])
