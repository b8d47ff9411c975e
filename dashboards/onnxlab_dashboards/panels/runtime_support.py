"""Which of the lab's runtimes can load a model."""

from collections.abc import Sequence

from onnxlab.inspection.compatibility import RELEASES
from onnxlab.report.cells import href
from onnxlab.report.lab.listings import NO_HOSTS
from onnxlab.report.table import Cell, Table
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.inspection import Inspection
from onnxlab.schema.latest_results import LatestResult
from onnxlab.schema.runtimes import RuntimeInfo


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())


def _from_the_file(model: Inspection, runtime: RuntimeInfo) -> Cell:
    """Predict from a model's file whether a runtime loads it.

    A host's custom operators, or a release newer than any that is known, may prove the prediction
    wrong.
    """
    own, oldest = _release(runtime.version), model.oldest_onnxruntime
    errors = [finding for finding in model.findings if finding.severity == "error"]
    if runtime.error:
        return Cell("no", note=runtime.error, tone="error")
    if errors:
        return Cell("probably not", note=errors[0].message, tone="warning")
    if oldest and own >= _release(oldest):
        return Cell("probably", note="It accepts the IR version and opset, and has not been tried.")
    if oldest and oldest != RELEASES[0].version:
        return Cell("no", note=f"The model needs onnxruntime {oldest} or newer.", tone="error")
    return Cell("not known", note="Run the model to find out.", tone="quiet")


def _whether_it_loads(
    model: Inspection | None, runtime: RuntimeInfo, tried: list[LatestResult]
) -> Cell:
    ran = [each for each in tried if each.latency_ms]
    if ran:
        providers = ", ".join(sorted({each.provider for each in ran}))
        url = href("results", min(ran, key=lambda each: each.p50_ms).result)
        return Cell("yes", url=url, note=f"It ran on {providers}.", tone="best")
    if failed := next((each for each in tried if each.error), None):
        note = failed.error.message if failed.error else ""
        return Cell("it failed", url=href("results", failed.result), note=note, tone="error")
    return _from_the_file(model, runtime) if model else Cell("not known", tone="quiet")


def runtime_support_table(
    model: Inspection | None, hosts: Sequence[HostInfo], results: Sequence[LatestResult]
) -> Table:
    rows = []
    for host in hosts:
        for runtime in host.runtimes:
            own = host.pool, runtime.name, runtime.version
            tried = [each for each in results if (each.pool, each.runtime, each.version) == own]
            about = Cell(runtime.name, note=f"onnxruntime {runtime.version or 'missing'}")
            place = Cell(host.name, url=href("hosts", host.id))
            rows.append([place, about, _whether_it_loads(model, runtime, tried)])
    empty = NO_HOSTS
    return Table(["host", "runtime", "loads it"], rows, empty=empty, most_rows=12)
