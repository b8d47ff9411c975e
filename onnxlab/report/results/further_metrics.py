"""The metrics that reports have no column made for, and therefore list after their others."""

from onnxlab.report import cells
from onnxlab.report.table import Cell
from onnxlab.schema.metrics import METRICS, Metric
from onnxlab.schema.results import Figures

_LAID_OUT = {"p50", "p99", "time per item", "throughput", "CPU time", "load time", "peak memory"}
_LAID_OUT |= {"energy per item", "cost", "file size"}
FURTHER_METRICS = [metric for metric in METRICS if metric.label not in _LAID_OUT]
"""A new row of `METRICS` lands here, so it is shown with no change to any report."""


def heading(metric: Metric) -> str:
    return f"{metric.label} {metric.unit}".strip()


def title(metric: Metric) -> str:
    """Return its label with a capital letter, unless it is a symbol such as `p50`."""
    label = metric.label
    return label if label[-1].isdigit() else label[0].upper() + label[1:]


def value(metric: Metric, of: Figures | None) -> float | None:
    """Return a result's figure for a metric, or None if there is no result or no figure."""
    estimate = metric.read(of) if of else None
    return estimate.value if estimate else None


def cell(metric: Metric, of: Figures | None) -> Cell:
    return cells.number(value(metric, of))
