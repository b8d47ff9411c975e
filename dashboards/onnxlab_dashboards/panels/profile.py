"""Where a result's time went."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxlab.report import profile as worded
from onnxlab.report.outline import Section
from onnxlab.schema.profiles import Kernel, Part, Profile
from onnxlab.schema.wording import ABSENT, figure, percentage
from onnxlab_dashboards import charts, view
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.sheets import parts_of, said
from onnxlab_dashboards.view import Cell, Chart, Link, Links, Panel, Sheet, href

_ON_THE_ROOFLINE = 300
_FILES = {
    "trace.json": "Trace for Perfetto",
    "optimized.onnx": "Optimized graph",
    "optimized.data": "Its weights",
}


def node_url(result_id: str, profile: Profile, number: int) -> str:
    """Where a kernel, by its place in the profile, is selected in the uploaded graph. One that the
    file lacks is shown in the graph as it ran."""
    if not profile.kernels[number].nodes and (url := _ran_url(result_id, profile, number)):
        return url
    return href("results", result_id, "graph", kernel=number)


def _ran_url(result_id: str, profile: Profile, number: int) -> str:
    """Empty if the provider saves no optimized graph."""
    url = href("results", result_id, "graph", graph="optimized", kernel=number)
    return url if "optimized.onnx" in profile.files else ""


def _node(kernel: Kernel, url: str) -> Cell:
    fused = ", ".join(kernel.nodes[1:4]) + (", ..." if kernel.nodes[4:] else "")
    whole = " ".join(kernel.nodes) or worded.origin_text(kernel)
    return Cell(worded.origin_text(kernel), whole, url, fused and f"with {fused}")


def summary_parts(result_id: str, profile: Profile, section: Section) -> list[view.Part]:
    """A report's section on the profile, with each kernel's row linked to its node."""
    kernels, *rest = parts_of(section)
    assert isinstance(kernels, Sheet)
    rows = [
        [replace(node, url=node_url(result_id, profile, number)), *others]
        for number, (node, *others) in enumerate(kernels.rows)
    ]
    return [replace(kernels, rows=rows), *rest]


def kernels_sheet(result_id: str, profile: Profile, most: int = 15) -> Sheet:
    top = max((each.share or 0 for each in profile.kernels), default=0)
    rows = [
        [
            _node(each, node_url(result_id, profile, number)),
            Cell(each.operator, url=_ran_url(result_id, profile, number)),
            *(Cell(each.provider), cells.number(each.self_ms)),
            *(cells.share(each.share, top), Cell(f"{each.calls:g}", each.calls)),
            Cell(each.bound or ABSENT),
            Cell(percentage(each.peak_share, 0)),
            Cell(f"{each.dtype or ''} {worded.shapes_text(each.input_shapes[:1])}"),
            Cell(worded.shapes_text(each.output_shapes[:1])),
        ]
        for number, each in enumerate(profile.kernels)
    ]
    header = ["node", "kernel", "provider", "ms", "share", "calls", "bound", "of peak", "in", "out"]
    return Sheet(header, rows, frozenset({3, 4, 5, 7}), "No kernel ran.", most)


def _parts(name: str, parts: Sequence[Part], empty: str) -> Sheet:
    rows = [
        [Cell(p.name), Cell(str(p.kernels)), cells.number(p.self_ms), cells.share(p.share)]
        for p in parts
    ]
    return Sheet([name, "kernels", "ms", "share"], rows, frozenset({1, 2, 3}), empty, most=10)


def roofline(result_id: str, profile: Profile) -> Chart | None:
    by_bound: dict[str, list[Dot]] = {"compute": [], "memory": [], "overhead": []}
    for number, each in enumerate(profile.kernels[:_ON_THE_ROOFLINE]):
        if each.bound and each.macs and each.bytes and each.self_ms:
            label = f"{worded.origin_text(each)} ({each.operator})\n{figure(each.self_ms)} ms, "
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
    traces = [charts.dots(name, dots, n, "lines") for n, (name, dots) in enumerate(lines.items())]
    for trace in traces:
        trace["line"]["color"] = "--quiet"
    bounds = enumerate(by_bound.items())
    traces += [charts.dots(f"{name}-bound", dots, n) for n, (name, dots) in bounds if dots]
    x, y = (charts.log_axis(t) for t in ("MACs for each byte", "GMAC/s"))
    about = "Each kernel that multiplies, under what this host was measured to attain."
    return Chart(about, charts.figure(traces, x, y))


def _file_node(result_id: str, label: str, text: str = "") -> Cell:
    url = href("results", result_id, "graph", node=label) if label else ""
    return Cell(text or label or ABSENT, url=url)


def _levels(result_id: str, profile: Profile) -> Sheet:
    rows = []
    for effect in profile.levels:
        lead = [Cell(effect.level), Cell(f"{effect.nodes:,}")]
        found = [(worded.rewrite_text(each), each.example) for each in effect.rewrites]
        for what, place in found or [("nothing", "")]:
            rows.append([*lead, Cell(what), _file_node(result_id, place)])
    empty = "This provider, or this file's format, does not show what the levels did."
    return Sheet(["level", "nodes after it", "what it did", "such as"], rows, frozenset({1}), empty)


def profile_panels(result_id: str, profile: Profile) -> Iterator[Panel]:
    files = [
        Link(_FILES[name], href("api", "v1", "results", result_id, "profile", name))
        for name in profile.files
    ]
    legend = [*worded.legend(profile, profile.kernel_count)]
    yield Panel("kernels", "Kernels", [kernels_sheet(result_id, profile), legend, Links(files)])
    if profile.partitions:
        rows = [
            [
                Cell(each.provider),
                Cell(f"{each.node_count:,}"),
                _file_node(result_id, "".join(each.nodes[:1]), ", ".join(each.nodes[:5])),
            ]
            for each in profile.partitions
        ]
        sheet = Sheet(["provider", "nodes", "starting with"], rows, frozenset({1}))
        yield Panel("partitions", "Partitions", [sheet])
    if profile.timed == "kernels":
        operators = _parts("operator", profile.operators, "No kernel took any time.")
        yield Panel("operators", "By operator", [operators], half=True)
        unnamed = "The file's names do not say which module a node belongs to."
        telling = worded.with_the_rest(profile, worded.telling_modules(profile.modules))
        modules = _parts("module", sorted(telling, key=lambda each: -each.share), unnamed)
        yield Panel("modules", "By module", [modules], half=True)
        none = "It takes a calibrated host, and kernels that multiply in fp32 or int8."
        yield Panel("roofline", "Roofline", [roofline(result_id, profile) or said(none)])
    counted = said(f"The file has {profile.file_nodes:,} nodes.") if profile.levels else []
    yield Panel("levels", "What each level did", [counted, _levels(result_id, profile)])
