"""A result's profile page: its kernels, operators, modules, roofline and optimization levels."""

from collections.abc import Iterator

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.runs import profile as profile_report
from onnxlab.report.runs.profile import label_url, node_url, optimized_node_url, shares_table
from onnxlab.report.sections import small_print
from onnxlab.report.table import Cell, Row, Table
from onnxlab.schema.profiles import Kernel, Profile
from onnxlab.schema.wording import ABSENT, figure
from onnxlab_dashboards import charts
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.view import Chart, Link, Links, Panel

_ON_THE_ROOFLINE = 300
_FILES = {
    "trace.json": "Trace for Perfetto",
    "optimized.onnx": "Optimized graph",
    "optimized.data": "Its weights",
}


def _node(kernel: Kernel, url: str) -> Cell:
    fused = ", ".join(kernel.nodes[1:4]) + (", ..." if kernel.nodes[4:] else "")
    whole = " ".join(kernel.nodes) or profile_report.origin_text(kernel)
    return Cell(profile_report.origin_text(kernel), whole, url, fused and f"with {fused}")


def kernels_table(result_id: str, profile: Profile, most: int = 15) -> Table:
    """Return every kernel, with more about each than a run's report has room for."""
    top = max((each.share or 0 for each in profile.kernels), default=0)
    rows: list[Row] = [
        [
            _node(each, node_url(result_id, profile, number)),
            Cell(each.operator, url=optimized_node_url(result_id, profile, number)),
            each.provider,
            cells.number(each.self_ms),
            cells.percentage(each.share, bar=(each.share or 0) / top if top else 0),
            cells.count(each.calls),
            each.bound or ABSENT,
            cells.percentage(each.peak_share, 0),
            f"{each.dtype or ''} {profile_report.shapes_text(each.input_shapes[:1])}",
            profile_report.shapes_text(each.output_shapes[:1]),
        ]
        for number, each in enumerate(profile.kernels)
    ]
    return Table(profile_report.KERNEL_HEADER, rows, empty="No kernel ran.", most_rows=most)


def _roofline(result_id: str, profile: Profile) -> Chart | None:
    """Plot kernels under the host's measured peaks. None if either of the two is missing."""
    by_bound: dict[str, list[Dot]] = {"compute": [], "memory": [], "overhead": []}
    for number, each in enumerate(profile.kernels[:_ON_THE_ROOFLINE]):
        if each.bound and each.macs and each.bytes and each.self_ms:
            label = (
                f"{profile_report.origin_text(each)} ({each.operator})\n{figure(each.self_ms)} ms, "
            )
            label += f"{each.peak_share:.0%} of the peak"
            dot = Dot(each.macs / each.bytes, each.macs / each.self_ms / 1e6, label=label)
            by_bound[each.bound].append(dot._replace(url=node_url(result_id, profile, number)))
    xs = [float(dot.x) for dots in by_bound.values() for dot in dots]
    if not (xs and (peaks := profile.peaks) and peaks.bandwidth):
        return None
    speeds = {"cache": peaks.gb_per_s(0), "memory": peaks.bandwidth[-1].gb_per_s}
    roofs = {"fp32": peaks.fp32_gmacs}
    if any("int8" in (each.dtype or "") or "Quant" in each.operator for each in profile.kernels):
        roofs["int8"] = peaks.int8_gmacs
    top = max(filter(None, roofs.values()), default=1)
    left, right = min(*xs, top / speeds["cache"]) / 3, max(*xs, top / speeds["memory"]) * 3
    lines = {
        f"{name}, {figure(speed)} GB/s": [Dot(left, left * speed), Dot(top / speed, top)]
        for name, speed in speeds.items()
    }
    lines |= {
        f"{name}, {figure(roof)} GMAC/s": [Dot(roof / speeds["cache"], roof), Dot(right, roof)]
        for name, roof in roofs.items()
        if roof
    }
    traces = [charts.trace(name, dots, n, "lines") for n, (name, dots) in enumerate(lines.items())]
    for trace in traces:
        trace["line"]["color"] = "--quiet"
    bounds = enumerate(by_bound.items())
    traces += [charts.trace(f"{name}-bound", dots, n) for n, (name, dots) in bounds if dots]
    x, y = (charts.log_axis(t) for t in ("MACs for each byte", "GMAC/s"))
    about = "Each kernel that multiplies, under what this host was measured to attain."
    return Chart(about, charts.figure(traces, x, y))


def _levels(result_id: str, profile: Profile) -> Table:
    rows = []
    for effect in profile.levels:
        lead = [Cell(effect.level), cells.count(effect.nodes)]
        found = [(profile_report.rewrite_text(each), each.example) for each in effect.rewrites]
        for what, place in found or [("nothing", "")]:
            rows.append([*lead, Cell(what), Cell(place or ABSENT, url=label_url(result_id, place))])
    empty = "This provider, or this file's format, does not show what the levels did."
    return Table(["level", "nodes after it", "what it did", "such as"], rows, empty=empty)


def profile_panels(result_id: str, profile: Profile) -> Iterator[Panel]:
    files = [
        Link(_FILES[name], href("api", "v1", "results", result_id, "profile", name))
        for name in profile.files
    ]
    legend = [*profile_report.legend(profile, profile.kernel_count)]
    yield Panel("kernels", "Kernels", [kernels_table(result_id, profile), legend, Links(files)])
    if profile.partitions:
        table = profile_report.partitions_table(result_id, profile, most_nodes=5)
        yield Panel("partitions", "Partitions", [table])
    if profile.timed == "kernels":
        operators = shares_table("operator", profile.operators, "No kernel took any time.")
        yield Panel("operators", "By operator", [operators], half=True)
        unnamed = "The file's names do not say which module a node belongs to."
        main = profile_report.with_the_rest(profile, profile_report.main_modules(profile.modules))
        modules = shares_table("module", sorted(main, key=lambda each: -each.share), unnamed)
        yield Panel("modules", "By module", [modules], half=True)
        none = "A roofline needs a calibrated host, and kernels that multiply in fp32 or int8."
        yield Panel("roofline", "Roofline", [_roofline(result_id, profile) or small_print(none)])
    counted = small_print(f"The file has {profile.file_nodes:,} nodes.") if profile.levels else []
    yield Panel("levels", "What each level did", [counted, _levels(result_id, profile)])
