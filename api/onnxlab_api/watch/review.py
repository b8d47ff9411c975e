"""Decides what a baseline's new point means for its series.

The point may raise the suspicion of a step, confirm or dismiss one, or show a return to an earlier
level. Each metric is reviewed apart. Only a window of the latest points is read, however long the
series is.
"""

import math
import statistics
from bisect import bisect_left
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.gate.cells import is_no_slower
from onnxlab.schema.metrics import COMPARED_METRICS, TRACKED_METRICS
from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison
from onnxlab.schema.series import UNSETTLED, SetupChange
from onnxlab.schema.spec import Spec
from onnxlab.schema.wording import figure
from onnxlab.stats import change_points as stats
from onnxlab_api.watch import alerting, exact_steps, identity, runtime_changes, wording
from onnxlab_api.watch.new_versions import NewVersion, comparison_at, was_accepted
from onnxlab_api.watch.reading import SLACK, changes_at, usable_points
from onnxlab_db.database import now
from onnxlab_db.tables.series import ChangePointRow, PointRow, RuntimeChangeRow

PAUSE = timedelta(minutes=10)
"""The wait before a fresh run, so that it does not fall in the same slow spell of the host."""


def _set_figures(change: ChangePointRow, source: stats.Step | Comparison) -> None:
    change.change_pct, change.interleaved = source.change_pct, isinstance(source, Comparison)
    change.change_low_pct, change.change_high_pct = source.change_low_pct, source.change_high_pct
    if isinstance(source, Comparison):
        change.base_value, change.candidate_value = source.base_value, source.candidate_value
    else:
        change.base_value, change.candidate_value = source.before, source.after


def _dumped(changes: list[SetupChange]) -> list[dict[str, str]]:
    return [change.model_dump() for change in changes]


def _exceeds(step: stats.Step, highs_pct: list[float], floor_pct: float) -> bool:
    """Return whether a step is a slowdown beyond the upper ends of some measured changes."""
    explained_pct = 100 * math.prod(1 + each / 100 for each in (*highs_pct, floor_pct)) - 100
    return step.change_low_pct > max(explained_pct, 0)


def apply_runtime_verdict(
    session: Session, change: RuntimeChangeRow, compared: Comparison
) -> list[ChangePointRow]:
    """Record the step that a comparison of two onnxruntimes found. Return it if it is a slowdown.

    Earlier slowdowns that the new version makes up for are resolved.
    """
    for earlier in runtime_changes.undone_by(session, change, compared.threshold_pct):
        if step := earlier.change_point:
            alerting.adopt_acceptance(step)
            if step.state == "alerted":
                why = f"onnxruntime {change.after} is no slower than {earlier.before} was."
                alerting.resolve(session, step, why)
    if compared.verdict == "same":
        return []
    query = select(ChangePointRow).filter_by(state="suspected", direction=compared.verdict)
    query = query.filter_by(metric=LATENCY).where(
        ChangePointRow.series_id.in_(identity.cell_series_ids(session, change.series))
    )
    explained = [compared.change_high_pct or 0], compared.threshold_pct
    for suspicion in session.scalars(query.filter_by(base_version_id=None)).all():
        if suspicion.step and not _exceeds(stats.Step(**suspicion.step), *explained):
            session.delete(suspicion)  # It is this very step.
    step = ChangePointRow(series=change.series, point=change.point, direction=compared.verdict)
    step.state, step.divides = "recorded", True
    step.changed = _dumped([runtime_changes.event_of(change)])
    _set_figures(step, compared)
    session.add(step)
    change.change_point = step
    return [step] if compared.verdict == "slower" else []


def floor_pct(spec: Spec, metric: ComparedMetric) -> float:
    """Return the smallest step in a metric that counts under a spec."""
    usual_pct = COMPARED_METRICS[metric].usual_threshold_pct(spec.threshold_pct)
    return spec.max_increase_pct.get(metric, usual_pct)


def review_point(
    session: Session, point: PointRow, spec: Spec, base_id: int | None, *, search: bool
) -> list[ChangePointRow]:
    """Take in a baseline's point, and return the steps up that are now confirmed.

    `base_id` is the version with which a watch run compared the point. Without `search`, no new
    step is looked for in a metric that has noise.
    """
    tracked = [key for key in TRACKED_METRICS if key in (point.figures or {})]
    exact = [key for key in tracked if TRACKED_METRICS[key].of_model]
    confirmed = [
        c for k in exact for c in exact_steps.review(session, point, k, floor_pct(spec, k))
    ]
    if point.flaw:
        return confirmed
    earlier = usable_points(session, point.series_id, stats.WINDOW - 1)
    point.usable = True
    if new := NewVersion.between(session, earlier[-1], point) if earlier else None:
        point.events = [*new.changed, *point.events]
    series_ids = identity.cell_series_ids(session, point.series)
    noisy = [] if point.backfilled else [key for key in tracked if key not in exact]
    for key in (LATENCY, *noisy):
        own = [
            p for p in earlier if key == LATENCY or (key in (p.figures or {}) and not p.backfilled)
        ]
        one = _Review(session, [*own, point], series_ids, key, floor_pct(spec, key))
        confirmed += one.run(new, base_id, search=search)
    return confirmed


class _Review:
    """The review of one metric at the last of `points`. Steps under `floor_pct` are ignored."""

    def __init__(
        self,
        session: Session,
        points: list[PointRow],
        series_ids: list[int],
        metric: ComparedMetric,
        floor_pct: float,
    ) -> None:
        self._session, self._metric, self._floor_pct = session, metric, floor_pct
        self._points, self._point = points, points[-1]
        self._ids = [each.id for each in points]
        self._figures = [identity.figure_at(each, metric) for each in points]
        own, *self._other_series = series_ids
        self._changes = self._changes_of(own)
        self._other_timing_changes = [c for s in self._other_series for c in self._changes_of(s)]
        """The change points of the same cell in its other timing."""
        # Two onnxruntimes are compared for their latency. The other metrics have the series alone.
        series = self._point.series
        self._runtime_changes = (
            runtime_changes.of_cell(session, series) if metric == LATENCY else []
        )

    def _changes_of(self, series_id: int) -> list[ChangePointRow]:
        query = select(ChangePointRow).filter_by(series_id=series_id, metric=self._metric)
        query = query.where(ChangePointRow.direction != "stopped")
        recent = query.where(ChangePointRow.point_id >= self._ids[0], ChangePointRow.divides)
        unsettled = query.where(ChangePointRow.state.in_(UNSETTLED))
        return [*dict.fromkeys([*self._session.scalars(unsettled), *self._session.scalars(recent)])]

    def run(
        self, new: NewVersion | None, base_id: int | None, *, search: bool
    ) -> list[ChangePointRow]:
        if new:
            self._note_new_version(new)
        comparison, confirmed = comparison_at(self._point, self._metric), []
        for change in [*self._changes, *self._other_timing_changes]:
            alerting.adopt_acceptance(change)
            if comparison and base_id and change.base_version_id == base_id:
                confirmed += self._apply_comparison(change, comparison)
            elif not change.base_version_id and change in self._changes:
                self._look_for_return(change)
        if search:
            confirmed += self._search()
        threshold_pct = stats.threshold_pct(self._history())
        identity.note_sensitivity(self._point.series, self._metric, threshold_pct, len(self._ids))
        return [change for change in confirmed if change.direction == "slower"]

    def _index(self, change: ChangePointRow) -> int:
        return bisect_left(self._ids, change.point.id)

    def _dividing(self) -> list[ChangePointRow]:
        return [each for each in (*self._changes, *self._other_timing_changes) if each.divides]

    def _history(self) -> stats.History:
        """Return the series split at its known steps, also those that the other timing found."""
        cuts = {*map(self._index, self._dividing())} - {0, len(self._points)}
        metric = COMPARED_METRICS[self._metric]
        floor_pct = metric.threshold_at(self._floor_pct, self._figures[max(cuts, default=0)])
        peaks = ((each.figures or {})[self._metric] for each in self._points)
        ranges = (100 * (each["value"] / (each["low"] or each["value"]) - 1) for each in peaks)
        ranges_pct = [*ranges] if metric.worst_round_counts else []
        return stats.History(self._figures, sorted(cuts), floor_pct, ranges_pct)

    def _find_step(self) -> tuple[stats.Step | None, int]:
        """Return the step away from the present level, if any, and where its old level starts.

        A level that starts with a new model or onnxruntime must not hide a slowdown that came with
        it, as from a driver. That slowed both sides of the comparison, so only the series shows it.
        """
        history = self._history()
        measured = [each for each in self._dividing() if self._index(each) == history.start]
        if measured and all(each.interleaved for each in measured):
            step = stats.find_step(whole := replace(history, cuts=history.cuts[:-1]))
            highs_pct = [each.change_high_pct or 0 for each in measured]
            near = step and abs(step.first - history.start) <= SLACK
            if step and near and _exceeds(step, highs_pct, history.floor_pct):
                if all(each.runtime_change for each in measured):
                    return step, whole.start
                # Several checks can lie between two points, so the model may explain more. And it
                # has been judged, so it must not be compared again.
                changed = changes_at(self._session, self._points, step.first)
                if any(each.kind not in ("model", "runtime") for each in changed):
                    return step, step.first
        return stats.find_step(history), history.start

    def _suspicion(self) -> ChangePointRow | None:
        """Return the step that the search suspects. One that a check measured divides already."""
        return next((c for c in self._changes if c.state == "suspected" and not c.divides), None)

    def _add(self, first: int, **fields: object) -> ChangePointRow:
        change = ChangePointRow(series=self._point.series, point=self._points[first], **fields)
        change.metric = self._metric
        self._session.add(change)
        self._changes.append(change)
        return change

    def _start_level(self, first: int, **fields: object) -> ChangePointRow:
        if suspicion := self._suspicion():
            suspicion.state, suspicion.due_at = "dismissed", None
            if suspicion.direction == fields["direction"]:  # It is this very step.
                self._session.delete(suspicion)
        return self._add(first, divides=True, **fields)

    def _note_new_version(self, new: NewVersion) -> None:
        """Record the step that a new model's check has measured, if any."""
        for change in (*self._changes, *self._other_timing_changes):
            if change.state == "alerted" and change.base_version_id:
                change.due_at, change.tries = now(self._session), 0
        if not (steps := new.steps(self._metric)):
            return
        unjudged = [(check, step) for check, step in steps if self._is_unjudged(check, step)]
        check, step = max(unjudged or steps, key=lambda each: abs(each[1].change_pct or 0))
        fields: dict[str, object] = {"direction": step.verdict, "changed": new.changed}
        fields["state"] = "accepted" if step.verdict == "slower" and not unjudged else "recorded"
        if unjudged and not self._other_timing_has_passed(check):
            # Its check did not wait for this verdict, so a comparison that does must confirm it.
            fields |= {"state": "suspected", "base_version": new.previous}
            fields["due_at"] = now(self._session)
        _set_figures(self._start_level(-1, **fields, note="A check measured it."), step)

    def _is_unjudged(self, check: PointRow, step: Comparison) -> bool:
        """Return whether a check found an increase that neither a gate nor a person has judged."""
        is_free = self._metric != LATENCY and step.verdict == "slower" and not step.limited
        return is_free and not was_accepted(self._session, check.version)

    def _other_timing_has_passed(self, check: PointRow) -> bool:
        """Return whether the cell's other series has already met the version of that check."""
        latest = (p for each in self._other_series for p in usable_points(self._session, each, 1))
        return any(each.version_id >= check.version_id for each in latest)

    def _confirm(self, change: ChangePointRow) -> list[ChangePointRow]:
        change.state, change.divides, change.due_at = "recorded", True, None
        return [change]

    def _apply_comparison(
        self, change: ChangePointRow, comparison: Comparison
    ) -> list[ChangePointRow]:
        """Judge a change point by a comparison of the baseline with a version from before it."""
        if change.state == "alerted":
            change.due_at = None
            if self._metric == LATENCY and comparison.verdict in ("same", "faster"):
                alerting.resolve(self._session, change, "The model is as fast as it was.")
            elif self._metric != LATENCY and is_no_slower(comparison):
                why = f"{wording.figure_name(self._metric)} is back at its earlier level."
                alerting.resolve(self._session, change, why)
        if change.state != "suspected" or not change.base_version:
            return []
        if change.divides:  # A check measured it, so the series has nothing to add.
            if comparison.verdict == change.direction:
                return self._confirm(change)
            change.state, change.due_at = "dismissed", None
            return []
        others = [each for each in change.changed if each["kind"] != "model"]
        if comparison.verdict == change.direction:
            model = identity.model_change(change.base_version, self._point.version)
            change.changed = [*_dumped(model), *others]
            _set_figures(change, comparison)
            return self._confirm(change)
        if comparison.verdict != "inconclusive":
            change.changed, change.finding, change.note = others, "model_cleared", ""
        change.base_version, change.base_version_id, change.tries = None, None, 0
        return []

    def _look_for_return(self, change: ChangePointRow) -> None:
        """Resolve a step once the series is back at its earlier level.

        A level that comes and goes with no cause is the host's drift. Such a step stops dividing
        the series, so that the threshold learns from it.
        """
        unexplained = change.state == "recorded" and change.divides and not change.changed
        if not (change.step and (change.state == "alerted" or unexplained)):
            return
        step, since = stats.Step(**change.step), self._figures[self._index(change) :]
        if not (back := stats.points_since_return(step, since)):
            return
        first = len(self._points) - back
        changed = _dumped(changes_at(self._session, self._points, first))
        if changed and not step.slower:
            return
        level = math.exp(statistics.median(map(math.log, since[-back:])))
        change.divides = bool(changed or change.changed)
        if not any(other.divides and self._index(other) == first for other in self._changes):
            direction = "faster" if step.slower else "slower"
            note = "It is back at an earlier level."
            undoing = self._start_level(
                first, direction=direction, state="recorded", changed=changed, note=note
            )
            undoing.divides = change.divides
            undoing.change_pct = (level / step.after - 1) * 100
            undoing.base_value, undoing.candidate_value = step.after, level
        unit = COMPARED_METRICS[self._metric].unit
        why = f"{wording.figure_name(self._metric)} is back at {figure(level)} {unit}"
        why += f", from {figure(step.after)} {unit}."
        alerting.resolve(self._session, change, why)

    def _locate(self, change: ChangePointRow, step: stats.Step) -> None:
        model = [each for each in change.changed if each["kind"] == "model"]
        found = changes_at(self._session, self._points, step.first)
        found = [each for each in found if each.kind != "model"]
        for event in [*found]:
            if known := runtime_changes.for_event(self._runtime_changes, event, self._point.id):
                change.note = wording.runtime_comparison(known)
                if known.comparison:  # Its part is known, and this step is not that part.
                    found.remove(event)
        change.changed = [*model, *_dumped(found)]
        change.point, change.step = self._points[step.first], step._asdict()
        _set_figures(change, step)

    def _suspect(self, step: stats.Step, start: int) -> None:
        # From the middle of the old level, since several small steps can look like one.
        base = self._points[(start + step.first) // 2].version
        model = _dumped(identity.model_change(base, self._point.version))
        change = self._add(
            step.first,
            direction="slower" if step.slower else "faster",
            state="suspected",
            note="",
            changed=model,
            base_version=base if model else None,
            due_at=now(self._session) + (timedelta() if model else PAUSE),
        )
        self._locate(change, step)

    def _search(self) -> list[ChangePointRow]:
        change = self._suspicion()
        if change and change.base_version:
            return []
        found, start = self._find_step()
        if change and change.step:
            outcome = stats.judge_suspicion(stats.Step(**change.step), found)
            if found and outcome != "dismissed":
                self._locate(change, found)
                change.due_at = now(self._session) + PAUSE
                if any(each.due_at for each in self._runtime_changes):
                    change.tries = 0  # The comparison may yet explain it, so it waits for that.
                    return []
                return self._confirm(change) if outcome == "confirmed" else []
            change.state, change.due_at = "dismissed", None
        if found:
            self._suspect(found, start)
        return []
