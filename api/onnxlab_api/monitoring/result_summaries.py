"""Caches what a Prometheus scrape needs of each result, since parsing is most of its time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.config import AXIS_FIELDS
from onnxlab_db.tables import AttemptRow, JobRow, Json, ResultRow, RunRow

CELL_LABELS = (*(field for field in AXIS_FIELDS if field != "runtime"), "scenario")
_ATTEMPTS_AT_ONCE = 200


class ResultSummary(NamedTuple):
    """The labels and the latency of one result."""

    plain: bool
    """False for a reference, a variant, an emulator or custom options. No label tells those from a
    plain measurement, whose series they would distort."""
    labels: tuple[str, ...]
    """The result's runtime, and then its values of `CELL_LABELS`."""
    latency_ms: Json | None
    """None if the result failed or its outputs were wrong."""


def _summary(result: Json, runtime: str, spec: Json, *, emulated_host: bool) -> ResultSummary:
    other_model = result["side"] not in (None, "candidate") or result["variant"]
    options = spec["provider_options"] or spec["session_options"]
    wrong = (result["outputs"] or {}).get("verdict") == "mismatch"
    return ResultSummary(
        plain=not (other_model or options or emulated_host or result["emulated"]),
        # A result that was stored before an optional axis was added lacks its key.
        labels=(runtime, *(str(result.get(key) or "") for key in CELL_LABELS)),
        latency_ms=None if wrong else result["latency_ms"],
    )


def _read(session: Session, attempts: Sequence[str]) -> dict[str, list[ResultSummary]]:
    emulated = AttemptRow.environment[("host", "emulated")].as_boolean()
    query = select(AttemptRow.id, ResultRow.document, ResultRow.runtime, RunRow.spec, emulated)
    query = query.join(ResultRow.attempt).join(AttemptRow.job).join(JobRow.run)
    query = query.where(ResultRow.attempt_id.in_(attempts)).order_by(ResultRow.position)
    found: dict[str, list[ResultSummary]] = {attempt: [] for attempt in attempts}
    for attempt, result, runtime, spec, emulated_host in session.execute(query):
        found[attempt].append(_summary(result, runtime, spec, emulated_host=emulated_host))
    return found


class ResultSummaries:
    """The summaries that each project's last scrape used. An ended attempt's never go stale."""

    def __init__(self) -> None:
        self._by_project: dict[int, dict[str, list[ResultSummary]]] = {}

    def of(
        self, session: Session, project_id: int, attempts: Sequence[str]
    ) -> Iterator[list[ResultSummary]]:
        """Yield each attempt's summaries. Those yielded replace all that the project had cached."""
        kept = self._by_project.get(project_id, {})
        taken = self._by_project[project_id] = {}
        for start in range(0, len(attempts), _ATTEMPTS_AT_ONCE):
            some = attempts[start : start + _ATTEMPTS_AT_ONCE]
            taken |= {each: kept[each] for each in some if each in kept}
            if missing := [each for each in some if each not in taken]:
                taken |= _read(session, missing)
            yield from (taken[each] for each in some)
