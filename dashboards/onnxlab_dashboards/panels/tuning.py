"""A tuning on one host: its finalists, and their Pareto front."""

from collections.abc import Iterator
from dataclasses import replace

from onnxlab.jobs.tuning.recommendation import memory_mb
from onnxlab.report import tuning as worded
from onnxlab.report.tuning import Entry, name_of
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.tuning import RULED_OUT, Tuning
from onnxlab.schema.wording import figure
from onnxlab_dashboards import charts
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.sheets import panel_of, parts_of
from onnxlab_dashboards.view import Chart, Panel, Sheet, href


def _role(entry: Entry, tuning: Tuning) -> str:
    if entry.result.id == tuning.winner:
        return "the winner"
    if entry.result.id == tuning.defaults:
        return "the defaults"
    return "on the front" if entry.finalist.on_front else "others"


def _front(found: list[Entry], tuning: Tuning) -> Chart:
    per_item = len({each.finalist.batch for each in found}) > 1
    dots: dict[str, list[Dot]] = {}
    for each in found:
        result, batch = each.result, each.finalist.batch if per_item else 1
        memory, latency = memory_mb(result), result.latency_ms
        if latency and memory and each.finalist.fitness != "wrong":
            label = (
                f"{name_of(each.finalist)}\n{figure(latency.p50)} ms ({cells.interval(latency)})"
            )
            label += f"\n{figure(memory)} MiB\n{each.finalist.why}"
            low, high = (ms and ms / batch for ms in (latency.p50_low, latency.p50_high))
            dot = Dot(memory, latency.p50 / batch, low, high, label, href("results", result.id))
            dots.setdefault(_role(each, tuning), []).append(dot)
    traces = [charts.dots(name, some, number) for number, (name, some) in enumerate(dots.items())]
    traces[0]["marker"] |= {"size": 14}
    traces.reverse()  # The winner on top.
    y = charts.axis("p50 ms for an item" if per_item else "p50 ms", rangemode="tozero")
    about = "The finalists' time against their memory, with 95% intervals. Lower left is better."
    return Chart(about, charts.figure(traces, charts.axis("peak MiB"), y))


def _linked(sheet: Sheet, found: list[Entry]) -> Sheet:
    rows = [
        [replace(name, url=href("results", each.result.id)), *rest]
        for (name, *rest), each in zip(sheet.rows, found, strict=True)
    ]
    return replace(sheet, rows=rows)


def panels(run: Run, job: Job, key: str) -> Iterator[Panel]:
    if not job.tuning:
        return
    found, (finalists, *others) = worded.entries(run, job.tuning), worded.sections(run, job)
    parts = [_linked(p, found) if isinstance(p, Sheet) else p for p in parts_of(finalists)]
    yield Panel(f"{key}-finalists", finalists.title, parts)
    if sum(each.finalist.fitness not in RULED_OUT for each in found) > 1:
        yield Panel(f"{key}-front", "The Pareto front", [_front(found, job.tuning)])
    for number, section in enumerate(others):
        yield panel_of(f"{key}-search{number}", section)
