"""Compares a runtime's new onnxruntime with its previous one, which the host has kept.

A series sees a small step late or never on a host whose speed wanders. An interleaved comparison
has the old version as its control, so it needs no history and does not mind the host.
"""

import math
from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.results import Comparison
from onnxlab.schema.runs import Run
from onnxlab.schema.runtimes import kept_name
from onnxlab.schema.series import Conditions, SetupChange
from onnxlab.schema.spec import Spec
from onnxlab_api.runs.placement import known_hosts
from onnxlab_api.watch import identity
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow
from onnxlab_db.tables.series import PointRow, RuntimeChangeRow, SeriesRow


def of_cell(session: Session, series: SeriesRow) -> Sequence[RuntimeChangeRow]:
    """Return the changes of onnxruntime under a series in either timing, the oldest first."""
    ids = identity.cell_series_ids(session, series)
    query = select(RuntimeChangeRow).where(RuntimeChangeRow.series_id.in_(ids))
    return session.scalars(query.order_by(RuntimeChangeRow.id)).all()


def event_of(change: RuntimeChangeRow) -> SetupChange:
    return SetupChange(kind="runtime", before=change.before, after=change.after)


def for_event(
    changes: Sequence[RuntimeChangeRow], event: SetupChange, point_id: int
) -> RuntimeChangeRow | None:
    """Return the change that stands for an event which had happened by a point."""
    alike = (c for c in reversed(changes) if event_of(c) == event and c.point_id <= point_id)
    return next(alike, None)


def comparison_of(change: RuntimeChangeRow) -> Comparison | None:
    return Comparison.model_validate(change.comparison) if change.comparison else None


def host_with_both(session: Session, change: RuntimeChangeRow) -> HostRow | None:
    """Return a host of the series' pool that has both versions, and an available one if any is."""
    series = change.series
    wanted = series.configuration["runtime"], change.before, change.after
    hosts = [
        host
        for host in known_hosts(session)
        if host.row.pool == series.pool and host.serves(series.name.project_id)
        if any((r["name"], r.get("previous"), r["version"]) == wanted for r in host.row.runtimes)
    ]
    return max(hosts, key=lambda host: host.available).row if hosts else None


def give_up(change: RuntimeChangeRow, why: str = "") -> None:
    """Leave a change of onnxruntime to the series, by default for want of a host."""
    change.due_at = None
    change.problem = why or f"No host of the pool has kept {change.before} beside {change.after}."


def note_event(session: Session, point: PointRow) -> None:
    """Ask for a comparison if a point is the first on another version of onnxruntime."""
    events = (SetupChange(**each) for each in point.events)
    event = next((each for each in events if each.kind == "runtime"), None)
    if event is None or point.flaw == "emulated":
        return
    # The other timing's series meets the same event, and so do the hosts of a pool one by one.
    tried = [each for each in of_cell(session, point.series) if each.due_at or each.run_id]
    if tried and event_of(tried[-1]) == event:
        return
    change = RuntimeChangeRow(series=point.series, point=point, due_at=now(session))
    change.before, change.after = event.before, event.after
    session.add(change)
    if not host_with_both(session, change):
        give_up(change)


def spec_for(watched: Spec, changes: Sequence[RuntimeChangeRow], host: HostRow) -> Spec:
    """Return the spec that compares the two versions in the cells of `changes`, which are alike."""
    name = changes[0].series.configuration["runtime"]
    providers = [*dict.fromkeys(each.series.configuration["provider"] for each in changes)]
    options = watched.provider_options
    own = {
        "runtimes": [kept_name(name, changes[0].before), name],
        "providers": providers,
        "provider_options": {key: options[key] for key in providers if key in options},
        "on": [f"name={host.name},pool={host.pool}"],
        "advisory": [],
        "budgets": [],
        "max_increase_pct": {},
    }
    return watched.model_copy(update=own)


def _outcome(run: Run, series: SeriesRow) -> Comparison | str:
    """Return a run's comparison of a series' cell, or why it has none."""
    conditions = Conditions(**series.configuration)
    on_either = {"runtime": conditions.runtime}
    own = [
        r
        for r in run.results
        if identity.conditions_of(r).model_copy(update=on_either) == conditions
    ]
    ids = {result.id for result in own if result.side == "candidate"}
    if any(result.wrong for result in own if result.id in ids):
        return "The outputs are wrong on the new version."
    found = (c for c in run.comparisons if c.candidate in ids and c.metric == "latency_p50")
    errors = [*(job.error for job in run.jobs), *(result.error for result in own)]
    otherwise = (
        "The run was cancelled." if run.state == "cancelled" else "The cell was not measured."
    )
    return next(found, None) or next((each.message for each in errors if each), otherwise)


def read_verdicts(session: Session, run: Run) -> Iterator[tuple[RuntimeChangeRow, Comparison]]:
    """Store what an ended run says of the changes that waited for it, and yield those decided."""
    for change in session.scalars(select(RuntimeChangeRow).filter_by(run_id=run.id)).all():
        outcome = _outcome(run, change.series)
        if isinstance(outcome, Comparison) and outcome.verdict != "inconclusive":
            change.comparison, change.problem, change.due_at = outcome.model_dump(), "", None
            yield change, outcome
        elif isinstance(outcome, Comparison):
            change.problem = "The comparison was inconclusive."
        elif run.state in ("done", "cancelled"):  # Another try would end alike.
            give_up(change, outcome)
        else:
            change.problem = outcome


def undone_by(
    session: Session, latest: RuntimeChangeRow, floor_pct: float
) -> Iterator[RuntimeChangeRow]:
    """Yield the earlier changes since which onnxruntime is no slower, now that `latest` is known.

    The comparisons must form a chain, in which each starts from the version that the last ended on.
    They must also undo half of a step, or noise would undo one that is just over the threshold.
    """
    version, ratios = latest.after, []
    for change in reversed([c for c in of_cell(session, latest.series) if c.id <= latest.id]):
        if not (comparison := comparison_of(change)) or change.after != version:
            continue
        version = change.before
        ratios.append(1 + (comparison.change_pct or 0) / 100)
        most = min(1 + floor_pct / 100, math.sqrt(ratios[-1]))
        if version == latest.after or math.prod(ratios) <= most:
            yield change
