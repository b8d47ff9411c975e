"""The lab's API, as the commands and `onnxlab.Lab` use it."""

import contextlib
import json
import math
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from httpx import BaseTransport

from onnxlab.client.connection import Connection, D, patiently
from onnxlab.errors import OnnxlabError
from onnxlab.model.bundle import Bundle
from onnxlab.schema.document import Document
from onnxlab.schema.hosts import HostInfo, HostList
from onnxlab.schema.listed_results import ResultPage
from onnxlab.schema.manifest import FileHashes, ModelRef
from onnxlab.schema.names import NameInfo, NameList, NewName, RemovedName, VersionPage, name_in_path
from onnxlab.schema.run_filter import RunFilter
from onnxlab.schema.runs import NewRun, Run, RunPage
from onnxlab.schema.samples import LocalSamples, SampleFiles
from onnxlab.schema.series import ScheduleList, SeriesHistory, SeriesPage
from onnxlab.schema.spec import Spec
from onnxlab.schema.upgrades import NewUpgrade, Upgrade

T = TypeVar("T")
P = TypeVar("P", HostList, NameList, ScheduleList)
A = TypeVar("A", ResultPage, RunPage, SeriesHistory, SeriesPage, VersionPage)
_OUTAGE_TOLERATED_S = 60
_FIRST_CONTACT_S = 5
"""Until the lab has answered once, the URL may just be wrong."""
_CLAIM_S = 0.5
"""An idle host claims a job within this time, so its place in the queue would be no news."""


def path(*parts: str) -> str:
    """Join a route's parts, which may hold any character, into its path."""
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def name_path(name: str, *rest: str) -> str:
    """Return the path of a name's route."""
    return path("names", name_in_path(name), *rest)


class Client:
    """The lab's REST API. Requests that are safe to repeat wait out a restart of the server."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        ca_file: Path | None = None,
        transport: BaseTransport | None = None,
    ) -> None:
        self.lab = Connection(url, token, ca_file, transport)
        self._patience_s = _FIRST_CONTACT_S

    def patiently(self, call: Callable[[], T]) -> T:
        """Make a request that is safe to repeat, and repeat it while the lab restarts."""
        answer, self._patience_s = patiently(call, self._patience_s), _OUTAGE_TOLERATED_S
        return answer

    def _post(self, reply: type[D], path: str, body: Document, **options: Any) -> D:
        return self.patiently(lambda: self.lab.ask(reply, "POST", path, body, **options))

    def _put(self, sha256: str, source: Path) -> None:
        with source.open("rb") as file:
            self.lab.send("PUT", f"/files/{sha256}", content=file)

    def _send_missing(self, paths: dict[str, Path]) -> None:
        missing = self._post(FileHashes, "/files/missing", FileHashes(sha256=[*paths])).sha256
        if missing:  # httpx would send a whole file before it read the refusal.
            largest = {"upload_bytes": max(paths[sha256].stat().st_size for sha256 in missing)}
            self.patiently(lambda: self.lab.send("GET", "/room", params=largest))
        for sha256 in missing:
            self.patiently(partial(self._put, sha256, paths[sha256]))

    def require_submitter(self) -> None:
        """Raise the lab's refusal, unless it can be reached and lets this token submit."""
        self._send_missing({})

    def upload(self, bundle: Bundle) -> ModelRef:
        """Upload the files of a model that the lab lacks, and register the model."""
        files = bundle.manifest.files
        self._send_missing({ref.sha256: bundle.folder / name for name, ref in files.items()})
        return self._post(ModelRef, "/models", bundle.manifest)

    def upload_samples(self, samples: LocalSamples) -> SampleFiles:
        self._send_missing(samples.paths)
        return samples.files

    def start(self, route: str, new: NewRun) -> Run:
        return self._post(Run, route, new, headers={"Idempotency-Key": uuid.uuid4().hex})

    def submit(self, model: ModelRef, spec: Spec) -> Run:
        return self.start("/runs", NewRun(model=model.id, file_name=model.file_name, spec=spec))

    def advance_upgrade(self, new: NewUpgrade, key: str) -> Upgrade:
        """Start an upgrade check, or go on with the one that was started with this key."""
        return self._post(Upgrade, "/upgrade-checks", new, headers={"Idempotency-Key": key})

    def name_as_sent(self, name: str) -> Any:
        """Return a name as plain data, for a policy that is to be sent back.

        Reading it as a document would drop the keys that are new to this client.
        """
        return json.loads(self.lab.send("GET", name_path(name)))

    def get(self, run_id: str, wait_s: float = 0) -> Run:
        return self.lab.ask(Run, "GET", path("runs", run_id), params={"wait": wait_s})

    def runs(self, limit: int, before: str | None, wanted: RunFilter) -> RunPage:
        params = wanted.model_dump(mode="json", exclude_defaults=True)
        params |= {"limit": limit} | ({"before": before} if before else {})
        return self.lab.ask(RunPage, "GET", "/runs", params=params)

    def cancel(self, run_id: str) -> Run:
        return self.lab.ask(Run, "POST", path("runs", run_id, "cancel"), timeout=10)

    def _pages(self, kind: type[P], route: str, **params: Any) -> Iterator[P]:
        after: str | None = ""
        while after is not None:
            params |= {"limit": 200, "after": after}
            yield (page := self.lab.ask(kind, "GET", route, params=params))
            after = page.next

    def pages_by_age(self, kind: type[A], route: str, /, **params: Any) -> Iterator[A]:
        """Yield the pages of a list that has the newest first."""
        while True:
            yield (page := self.patiently(partial(self.lab.ask, kind, "GET", route, params=params)))
            if page.next is None:
                return
            params["before"] = page.next

    def hosts(self) -> HostList:
        return HostList(hosts=[h for page in self._pages(HostList, "/hosts") for h in page.hosts])

    def names(self, *, archived: bool = False) -> NameList:
        pages = self._pages(NameList, "/names", archived=archived)
        return NameList(names=[each for page in pages for each in page.names])

    def rename(self, name: str, new: str) -> NameInfo:
        return self.lab.ask(NameInfo, "POST", name_path(name, "rename"), NewName(name=new))

    def archive(self, name: str) -> NameInfo:
        return self.lab.ask(NameInfo, "PUT", name_path(name, "archive"))

    def restore(self, name: str) -> NameInfo:
        return self.lab.ask(NameInfo, "DELETE", name_path(name, "archive"))

    def remove_name(self, name: str, confirmation: str) -> RemovedName:
        params = {"confirm": confirmation}
        return self.lab.ask(RemovedName, "DELETE", name_path(name), params=params)

    def schedules(self) -> ScheduleList:
        pages = self._pages(ScheduleList, "/watches")
        return ScheduleList(schedules=[each for page in pages for each in page.schedules])

    def change_host(self, host: str, action: str) -> HostInfo:
        return self.lab.ask(HostInfo, "POST", path("hosts", host, action))

    def remove_host(self, host: str) -> None:
        self.lab.send("DELETE", path("hosts", host))

    def wait(
        self,
        run: Run,
        every_s: float,
        report: Callable[[Run], None],
        timeout_s: float | None = None,
    ) -> Run:
        """Wait through a restart of the server, until a run has ended or the time is up."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while not run.ended and (left_s := deadline - time.monotonic()) > 0:
            report(run)
            run = self.patiently(partial(self.get, run.id, min(every_s, left_s)))
        return run

    def follow(self, run: Run, every_s: float, report: Callable[[Run], None]) -> Run:
        """Wait for a run that the caller has submitted. Ctrl-C cancels it."""
        try:
            if any(job.waiting and job.waiting.cause == "queue" for job in run.jobs):
                run = self.patiently(partial(self.get, run.id, _CLAIM_S))
            run = self.wait(run, every_s, report)
        except KeyboardInterrupt:
            from onnxlab.report.runs.tuning import unfinished_search
            from onnxlab.report.writers.notebook import sections_to_plain

            with contextlib.suppress(OnnxlabError):
                run = self.cancel(run.id)
                print(f"Run {run.id} is {run.state}.", file=sys.stderr)
                if searches := [each for job in run.jobs for each in unfinished_search(job)]:
                    print(sections_to_plain(searches), file=sys.stderr)
            raise
        return run
