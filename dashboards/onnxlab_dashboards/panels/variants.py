"""A run's variants, with their charts and downloads, and a model's place among its own."""

from collections.abc import Iterator
from dataclasses import replace

from onnxlab.report import variants as worded
from onnxlab.report.variants import Entry
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.variants import Lineage, Recipe
from onnxlab.schema.wording import ABSENT, counted, figure, size_text
from onnxlab_api.models.registration import ModelInfo
from onnxlab_dashboards import charts
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.sheets import said
from onnxlab_dashboards.view import Cell, Chart, Facts, Figure, Panel, Part, Sheet, href

_MOST_CHARTED = 4


def download(model_id: str, text: str = "Download") -> Cell:
    return Cell(text, url=href("api", "v1", "models", model_id, "download"))


def _recipe(recipe: Recipe) -> str:
    parts = [recipe.tool, *(f"{name}={shape_text(s)}" for name, s in recipe.shapes.items())]
    if recipe.calibration_samples:
        parts.append(f"calibrated on {counted(recipe.calibration_samples, 'sample')}")
    return "; ".join(parts)


def _sheet(run: Run, entries: list[Entry]) -> Sheet:
    rows = []
    for entry in entries:
        row = worded.row(entry, run.model.size_bytes)
        name, *rest = (Cell(text, tone=row.tone) for text in row.cells)
        rows.append([replace(name, url=href("results", entry.result.id)), *rest])
    return Sheet(["variant", *worded.HEADER[1:]], rows, frozenset({1, 2, 3, 4, 6}))


def _scatter(entries: list[Entry], places: dict[str, float], x: Figure) -> Figure:
    traces = []
    for number, entry in enumerate(entries):
        latency, drift = entry.result.latency_ms, entry.result.drift
        if latency and entry.name in places and not entry.result.wrong:
            label = f"{entry.name}\n{figure(latency.p50)} ms ({cells.interval(latency)})"
            label += f"\n{size_text(entry.size_bytes)}"
            label += f"\noutput error: {worded.error_text(drift)}" if entry.result.variant else ""
            bounds, url = (latency.p50_low, latency.p50_high), href("results", entry.result.id)
            dot = Dot(places[entry.name], latency.p50, *bounds, label, url)
            traces.append(charts.dots(entry.name, [dot], number))
    drawn = charts.figure(traces, x, charts.axis("p50 ms", rangemode="tozero"))
    drawn["layout"]["showlegend"] = True
    return drawn


def _charts(setting: str, entries: list[Entry], key: str) -> Iterator[Panel]:
    unit, scale = ("MiB", 2**20) if max(e.size_bytes for e in entries) >= 2**20 else ("KiB", 2**10)
    sizes = {each.name: each.size_bytes / scale for each in entries}
    by_size = _scatter(entries, sizes, charts.axis(f"size, {unit}", rangemode="tozero"))
    drifts = {each.name: each.result.drift for each in entries}
    errors = {name: d.error for name, d in drifts.items() if d and d.error is not None}
    by_error = _scatter(entries, errors | {"original": 0}, charts.axis("output error"))
    about = "Median latency with 95% intervals. Nearer the lower left is better."
    yield Panel(f"{key}-size", f"Speed against size: {setting}", [Chart(about, by_size)], True)
    about += " An error that no number can say is left out."
    yield Panel(f"{key}-error", f"Speed against error: {setting}", [Chart(about, by_error)], True)


def _files(job: Job) -> list[Sheet]:
    rows = [
        [
            Cell(each.model.file_name, url=href("models", each.model.id)),
            *(Cell(_recipe(each.recipe)), download(each.model.id)),
        ]
        for each in job.variants
        if each.manifest and each.model and each.recipe
    ]
    return [Sheet(["model", "built with", ""], rows)] if rows else []


def panels(run: Run, job: Job, key: str) -> list[Panel]:
    if not job.variants:
        return []
    found = worded.contests(run, job)
    parts: list[Part] = []
    for setting, entries in found.items():
        parts += [[worded.headline(setting, entries)], _sheet(run, entries)]
    parts += filter(None, [[*worded.notes(run, job), *worded.legend(found)], *_files(job)])
    drawn = (
        panel
        for number, (setting, entries) in enumerate([*found.items()][:_MOST_CHARTED], 1)
        for panel in _charts(setting, entries, f"{key}-variants{number}")
    )
    return [Panel(f"{key}-variants", worded.title(run, job), parts), *drawn]


def origin_panel(origin: Lineage) -> Panel:
    facts = {
        "Variant": Cell(origin.kind),
        "Of": Cell(origin.original.file_name, url=href("models", origin.original.id)),
        "Built in": Cell(f"run {origin.run}", url=href("runs", origin.run)),
    }
    how = f"Built with {_recipe(origin.recipe)}."
    check = "That run says how far its outputs are from the original's. The output checks on this "
    check += "page hold it only against itself."
    return Panel("origin", "Origin", [Facts(facts), said(how, check)])


def family_panel(variants: list[ModelInfo]) -> Panel:
    rows = [
        [
            Cell(origin.kind, url=href("models", each.id), note=cells.short_id(each.id)),
            Cell(size_text(each.size_bytes), each.size_bytes),
            Cell(_recipe(origin.recipe) or ABSENT),
            Cell(origin.run, url=href("runs", origin.run)),
            download(each.id) if each.has_files else Cell("files removed", tone="quiet"),
        ]
        for each in variants
        if (origin := each.origin)
    ]
    header = ["variant", "size", "built with", "run", ""]
    return Panel("variants", "Variants", [Sheet(header, rows, frozenset({1}), most=10)])
