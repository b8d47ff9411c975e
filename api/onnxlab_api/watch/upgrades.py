"""Compares every baseline on two runtimes, before an upgrade.

An upgrade check is not stored. Each of its comparisons has an idempotency key that is made of the
request's, so a repeated request finds the runs that exist, and queues those that had no room.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import Iterator, Sequence

from sqlalchemy import select

from onnxlab.errors import BusyError, InputError, OnnxlabError, UnreachableError
from onnxlab.report.lab.upgrade import conclude
from onnxlab.schema.document import Notice
from onnxlab.schema.names import Baselines, NameInfo
from onnxlab.schema.runs import OPEN_STATES, NewComparison
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.upgrades import NewUpgrade, Upgrade, UpgradeEntry
from onnxlab_api.context import Lab
from onnxlab_api.gate import names
from onnxlab_api.gate.service import submit_comparison
from onnxlab_api.runs.service import get_run, wait_for_run
from onnxlab_db.tables import RunRow
from onnxlab_db.text_search import starts_with_hash

_QUEUING_S = 30
"""One request queues for this long, so that it is answered before a client or a proxy gives up."""


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _chosen(lab: Lab, project_id: int, wanted: list[str]) -> Iterator[NameInfo]:
    yield from (names.get_name(lab, project_id, name) for name in wanted)
    after = None if wanted else ""
    while after is not None:
        page = names.list_names(lab, project_id, 200, after)
        yield from page.names
        after = page.next


class _Check:
    """One request's view of an upgrade check."""

    def __init__(self, lab: Lab, project_id: int, new: NewUpgrade, key: str) -> None:
        self._lab, self._project_id, self._new, self._key = lab, project_id, new, key
        self._runtimes = new.runtimes()
        self._key_prefix = _hash("upgrade", key) + _hash(new.model_dump(mode="json"))
        earlier = self._earlier_runs()
        self._run_ids = {run.idempotency_key: run.id for run in earlier}
        self._fills_queue = any(run.state in OPEN_STATES for run in earlier)
        self._queue_until = time.monotonic() + _QUEUING_S
        self._queue_full: Notice | None = None

    def _earlier_runs(self) -> Sequence[RunRow]:
        """Return the runs that requests with this key have made."""
        query = select(RunRow).filter_by(project_id=self._project_id)
        query = query.where(starts_with_hash(RunRow.idempotency_key, _hash("upgrade", self._key)))
        with self._lab.database.read() as session:
            found = session.scalars(query).all()
        if not all(str(run.idempotency_key).startswith(self._key_prefix) for run in found):
            message = "This Idempotency-Key was used for another upgrade check."
            raise InputError("idempotency_key_reused", message, "Give each new check a new key.")
        return found

    def _comparison(self, info: NameInfo, branch: Baselines) -> NewComparison:
        new, baseline = self._new, branch.baseline
        spec = branch.spec.model_dump(mode="json")
        spec |= {"runtimes": self._runtimes, "priority": "sweep"}
        spec |= {"on": new.on, "advisory": []} if new.on else {}
        spec |= {"effort": "normal"} if branch.spec.effort == "quick" else {}  # It decides nothing.
        spec |= new.model_dump(include={"effort", "threshold_pct"}, exclude_none=True)
        samples = info.real_samples
        if not samples and (fed := get_run(self._lab, self._project_id, baseline.run).real_samples):
            samples = fed.files
        return NewComparison(
            model=baseline.model.id,
            file_name=baseline.model.file_name,
            spec=parse_spec(spec),
            real_samples=samples,
        )

    def _queue(self, entry: UpgradeEntry, info: NameInfo, branch: Baselines, key: str) -> None:
        try:
            comparison = self._comparison(info, branch)
            entry.run = submit_comparison(self._lab, self._project_id, comparison, key)
            self._run_ids[key], self._fills_queue = entry.run.id, True
        except BusyError as error:
            entry.pending, self._queue_full = True, Notice.of(error)
        except UnreachableError:
            raise
        except OnnxlabError as error:
            if error.code == "no_such_target" and self._new.on and not self._run_ids:
                raise
            entry.error = Notice.of(error)

    def _entry(self, info: NameInfo, branch: Baselines) -> UpgradeEntry:
        entry = UpgradeEntry(
            name=info.name, target_branch=branch.target_branch, version=branch.baseline
        )
        key, old = self._key_prefix + _hash(info.name, branch.target_branch), self._runtimes[0]
        if key in self._run_ids:
            entry.run = get_run(self._lab, self._project_id, self._run_ids[key])
        elif old not in (branch.spec.runtimes or [old]) and not self._new.names:
            message = f"Skipped, as its policy does not use the runtime {old}."
            hint = f"--name {info.name} compares it anyway."
            entry.skipped, entry.error = True, Notice(code="skipped", message=message, hint=hint)
        elif self._queue_full or (self._run_ids and time.monotonic() > self._queue_until):
            entry.pending = True
        else:
            self._queue(entry, info, branch, key)
        return entry

    def _entries(self) -> Iterator[UpgradeEntry]:
        chosen = [*_chosen(self._lab, self._project_id, self._new.names)]  # Before any is queued.
        for info in chosen:
            if self._new.names and not info.baselines:
                hint = "A check on its target branch makes one."
                none = Notice(code="no_baseline", message="It has no baseline.", hint=hint)
                yield UpgradeEntry(name=info.name, target_branch=None, error=none)
            yield from (self._entry(info, branch) for branch in info.baselines)

    def advance(self) -> Upgrade:
        """Queue the comparisons that are missing, as far as there is room, and say how it stands.

        A full queue is waited out only as long as it holds runs of this check.
        """
        entries = [*self._entries()]
        if self._queue_full and not self._fills_queue:
            for entry in (each for each in entries if each.pending):
                entry.pending, entry.error = False, self._queue_full
        return conclude(self._key, self._runtimes[0], self._runtimes[1], entries)


async def check(lab: Lab, project_id: int, new: NewUpgrade, key: str, wait_s: float) -> Upgrade:
    """Start or continue an upgrade check. Return it once it has ended, or after `wait_s`."""
    deadline = time.monotonic() + wait_s
    while True:
        upgrade = await asyncio.to_thread(lambda: _Check(lab, project_id, new, key).advance())
        if upgrade.outcome or time.monotonic() >= deadline:
            return upgrade
        for run in (each for each in upgrade.runs if not each.ended):
            await wait_for_run(lab, project_id, run.id, deadline - time.monotonic())
