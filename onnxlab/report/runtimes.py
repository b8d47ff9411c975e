"""What `onnxlab runtime` says about a host's runtimes."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.report.outline import Line, Section
from onnxlab.report.table import Row, Table
from onnxlab.schema.document import Document
from onnxlab.schema.results import RuntimeInfo
from onnxlab.schema.wording import ABSENT, printable


class RuntimeList(Document):
    runtimes: list[RuntimeInfo]


def _remarks(info: RuntimeInfo) -> Iterator[Line]:
    if info.error:
        yield Line(f"does not start. {info.error}", "error")
    for provider, reason in info.broken_providers.items():
        yield Line(f"{provider} is unavailable. {reason}", "warning")
    if info.custom_ops:
        yield Line(f"custom operators from {listing(info.custom_ops)}.")
    if info.emulated:
        yield Line("emulated, so its timings say nothing about real hardware.", "warning")


def _row(info: RuntimeInfo) -> Row:
    cells = (info.name, info.version, info.python, ", ".join(info.providers))
    return Row([printable(cell or ABSENT) for cell in cells], "error" if info.error else "plain")


def describe_runtimes(infos: list[RuntimeInfo]) -> Section:
    rows = [*map(_row, infos)]
    table = Table(["name", "onnxruntime", "Python", "providers"], rows, frozenset(range(4)))
    remarks = [
        Line(printable(f"{info.name}: {line.text}"), line.tone)
        for info in infos
        for line in _remarks(info)
    ]
    return Section("Runtimes", [table, remarks] if remarks else [table])
