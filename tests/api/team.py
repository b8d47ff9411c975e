"""A lab whose CI jobs and hosts a test drives step by step. It calls the lab's own functions on a
database in memory, since a history over HTTP would take seconds."""

import contextlib
import dataclasses
import sqlite3
import uuid
from datetime import timedelta

from sqlalchemy import select, update

from onnxlab.errors import ConflictError
from onnxlab.schema.protocol import PROTOCOL_VERSION, Enrolment
from onnxlab.schema.runs import NewCheck
from onnxlab_api.access import permissions
from onnxlab_api.access.keys import Keys
from onnxlab_api.context import Lab, Periods
from onnxlab_api.gate import service as gate_service
from onnxlab_api.hosts import enrolment as hosts
from onnxlab_api.runs import attempts
from onnxlab_db.database import Database, now
from onnxlab_db.migrate import upgrade
from onnxlab_db.store import Store
from onnxlab_db.tables import JobRow, RunRow, VersionRow
from onnxlab_db.tables.alerts import AlertRow
from onnxlab_workers.broker import Sender
from tests.api.gates import Behaviour, new_model, scripted_measurement

MODELS = 60


@dataclasses.dataclass(frozen=True)
class Check:
    """What the lab holds of one."""

    run: str
    commit: str
    landed: bool
    recheck: bool
    approved: bool
    is_baseline: bool
    outcome: str | None


class TeamLab:
    def __init__(self, folder, host, measurement):
        upgrade(database := Database("sqlite://"))
        store, periods = Store(folder, 2**20), Periods(timedelta(days=1))
        keys = Keys(folder / "keys")
        self.lab = Lab(database, store, Sender("memory://"), keys, periods=periods)
        self.caller, self.measurement = permissions.operator(self.lab), measurement
        self.hosts = [uuid.uuid4().hex for _ in range(2)]
        for each in self.hosts:
            about = {"name": each, "profile": host.profile, "runtimes": host.runtime_infos}
            enrolment = Enrolment(protocol=PROTOCOL_VERSION, host_id=each, **about)
            hosts.enrol(self.lab, self.caller, enrolment)
        self._models = [new_model(self.lab) for _ in range(MODELS)]
        with database.read_without_snapshot() as session:
            self._live = session.connection().connection.driver_connection
        self._saved = {}
        self.remember("empty", lambda: None)

    def remember(self, name, steps):
        """Take the steps with which many histories begin once, and restore their result later."""
        if name not in self._saved:
            steps()
            self._saved[name] = sqlite3.connect(":memory:")
            self._live.backup(self._saved[name])
        self._saved[name].backup(self._live)

    def start_over(self):
        self._saved["empty"].backup(self._live)
        self.behaviours, self.running = {}, {}
        for each in self.hosts:
            self.lab.broker.reset_queue(each)

    def model(self, ms):
        self.behaviours[model := self._models[len(self.behaviours)]] = Behaviour(ms)
        return model

    def submit(self, **fields):
        return gate_service.submit_check(self.lab, self.caller, NewCheck(name="net", **fields)).id

    def _all(self, query):
        with self.lab.database.read() as session:
            return session.execute(query).all()

    def queued(self):
        """The ids of the jobs that wait, the oldest first."""
        query = select(JobRow.id).filter_by(state="queued").join(JobRow.run).join(RunRow.version)
        return [job for (job,) in self._all(query.order_by(VersionRow.id))]

    def start(self, job):
        """Whether an idle host got it."""
        for host in self.hosts:
            if host not in self.running:
                try:
                    self.running[host] = attempts.claim(self.lab, job, host)
                except ConflictError:
                    continue
                return True
        return False

    def finish(self, host, spread):
        """Returns the id of the run."""
        taken = self.running.pop(host)
        found = scripted_measurement(
            self.measurement, taken.model_dump(), self.behaviours, host, spread
        )
        with contextlib.suppress(ConflictError):  # Its run was cancelled meanwhile.
            attempts.complete(self.lab, taken.attempt_id, taken.lease, found)
        return taken.run_id

    def let_time_pass(self):
        """Every recheck that is planned falls due."""
        planned = update(VersionRow).where(VersionRow.recheck_due_at.is_not(None))
        with self.lab.database.write() as session:
            session.execute(planned.values(recheck_due_at=now(session)))
        gate_service.queue_rechecks(self.lab)

    def checks(self):
        row = VersionRow
        columns = (row.run_id, row.commit, row.landed, row.recheck_of_id.is_not(None), row.approved)
        query = select(*columns, row.is_baseline, RunRow.gate["outcome"].as_string()).join(row.run)
        return [Check(*each) for each in self._all(query.order_by(row.id))]

    def alerts(self):
        return self._all(select(AlertRow.state, AlertRow.document))
