"""A result's memory: the parts of its peak, and the nodes and tensors at that peak."""

from collections.abc import Iterator

from onnxlab.report.runs import memory as memory_report
from onnxlab.schema.results import Result
from onnxlab_dashboards.view import Panel


def peak_panels(result: Result) -> Iterator[Panel]:
    return (Panel.of("memory-peak", each) for each in memory_report.peak_sections(result))


def memory_panels(result: Result) -> Iterator[Panel]:
    table, notes = memory_report.parts_table(result), memory_report.notes([result])
    if table or notes:
        yield Panel("memory", "Memory", [table or [], notes])
    yield from peak_panels(result)
