"""A repository whose scripted host can be made slower, upgraded or broken."""

from datetime import timedelta

from sqlalchemy import select

from onnxlab.schema.document import Notice
from onnxlab.schema.metrics import Estimate
from onnxlab.schema.profiles import Cause
from onnxlab.schema.runtimes import RuntimeId, is_kept, split_kept_name
from onnxlab.stats.verdicts import comparison_of
from onnxlab_api.access import permissions
from onnxlab_api.runs import attempts
from onnxlab_api.watch import remeasuring
from onnxlab_db.tables.series import ChangePointRow, RuntimeChangeRow, ScheduleRow
from tests.api.gates import Repository

HISTORY = 4
"""In place of the product's least, which would take three times the runs."""


class Watched(Repository):
    def __init__(self, lab, api, worker):
        super().__init__(lab, api, worker)
        self.project_id = permissions.operator(lab).project_id
        worker.measurement = worker.measurement.model_copy(update={"samples": {}})
        self.slowdown, self.runtime, self.kernel = {}, "1.0", "Linux 6.1"
        self.broken, self.vanished, self.warning = set(), set(), None
        self.factors = {}
        """By a version of onnxruntime, how much longer it takes."""
        self.bias = 1
        """How much longer the same model takes when it is interleaved."""
        self.alter = lambda measurement: None

    def _measurement(self, assignment, worker, spread):
        """`slowdown`, `broken` and `vanished` go by level."""
        found = super()._measurement(assignment, worker, spread)
        found.environment.host.system = self.kernel
        found.environment.runtimes[0].version = self.runtime
        found.results = [each for each in found.results if each.level not in self.vanished]
        for result in found.results:
            if result.level in self.broken:
                result.state, result.latency_ms, result.outputs = "failed", None, None
                result.error = Notice(code="load_failed", message="The driver is too old.")
            elif result.latency_ms:
                result.latency_ms.p50 *= self.slowdown.get(result.level, 1)
                result.latency_ms.p50 *= self.factors.get(self.runtime, 1)
                result.latency_ms.p50 *= self.bias if assignment["order"]["contest"] else 1
                result.warnings += [Notice(code=self.warning, message="")] if self.warning else []
        contest = assignment["order"]["contest"]
        old = contest and contest["rivals"].get("base", {}).get("runtime")
        if old and is_kept(old):
            self._put_base_on(old, found, spread)
        self.alter(found)
        return found

    def _put_base_on(self, runtime, found, spread):
        version = split_kept_name(runtime)[1]
        ratio = self.factors.get(self.runtime, 1) / self.factors.get(version, 1)
        results = {result.id: result for result in found.results}
        scripted, found.comparisons = found.comparisons, []
        for each in scripted:
            base, candidate = results[each.base], results[each.candidate]
            base.runtime = RuntimeId(name=runtime, version=version)
            if base.latency_ms:
                base.latency_ms.p50 /= ratio
                estimate = Estimate(ratio, ratio / (1 + spread), ratio * (1 + spread))
                new = comparison_of(base.id, candidate.id, estimate, 6, 0.99, each.threshold_pct)
                new.base_value, new.candidate_value = base.latency_ms.p50, candidate.latency_ms.p50
                new.against, new.change_ms = "base", new.candidate_value - new.base_value
                new.causes = [Cause(kind="environment", message="Conv is slower.", change_ms=0.05)]
                found.comparisons.append(new)

    def upgrade(self, version, factor, kept=True):
        """Restarts the worker on an onnxruntime that takes `factor` times the first one's time."""
        previous = self.runtime if kept else None
        self.worker.enrolment["runtimes"][0] |= {"version": version, "previous": previous}
        self.runtime, self.factors[version] = version, factor
        self.worker.enrol()

    def watch(self, times=1, worker=None):
        """Without HTTP, since a history takes many runs."""
        worker = worker or self.worker
        for _ in range(times):
            for run in remeasuring.measure_now(self.lab, self.project_id, "net").runs:
                job = attempts.claim(self.lab, run.jobs[0].id, worker.id)
                outcome = self._measurement(job.model_dump(), worker, 0.005)
                attempts.complete(self.lab, job.attempt_id, job.lease, outcome)

    def settled(self, model=1, **fields):
        """Gives the name a baseline, with just enough history of watch runs."""
        run = self.check(model, **fields)
        self.watch(HISTORY)
        return run

    def checked(self):
        """Likewise, with a history of checks."""
        model = self.model(1)
        return [self.check(model) for _ in range(HISTORY)][-1]

    def series(self, timing="alone"):
        found = self.api.get("/names/net/series").raise_for_status().json()["series"]
        return [each for each in found if each["timing"] == timing]

    def history(self, index=0, timing="alone", **params):
        route = f"/names/net/series/{self.series(timing)[index]['id']}"
        return self.api.get(route, params=params).raise_for_status().json()

    def steps(self, index=0, timing="alone"):
        changes = self.history(index, timing)["change_points"]
        return [(each["direction"], each["state"]) for each in reversed(changes)]

    def alerts(self):
        """Those of watches, the oldest first."""
        found = reversed(self.api.get("/alerts").json()["alerts"])
        return [alert for alert in found if alert["cause"].startswith("watch:")]

    def open_runs(self):
        runs = self.api.get("/runs").json()["runs"]
        return [self.get(run) for run in runs if run["state"] == "queued"]

    def elapse(self, **time):
        """Brings forward whatever is due, and does the server's periodic task."""
        with self.lab.database.write() as session:
            for table in (ScheduleRow, ChangePointRow, RuntimeChangeRow):
                for row in session.scalars(select(table).where(table.due_at.is_not(None))):
                    row.due_at -= timedelta(**time)
        remeasuring.queue_due(self.lab)
        return self.open_runs()
