"""The lab's API, as the commands use it."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from onnxlab.connection import Connection
from onnxlab.errors import OnnxlabError, UnreachableError
from onnxlab.hosts import HostInfo, HostList
from onnxlab.model.bundle import Bundle
from onnxlab.model.manifest import FileHashes
from onnxlab.runs import ModelRef, NewRun, Run, RunPage
from onnxlab.samples.documents import LocalSamples
from onnxlab.spec import Spec

_OUTAGE_TOLERATED_S = 60


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


class Client:
    def __init__(self, url: str, token: str | None = None, ca_file: Path | None = None) -> None:
        self._lab = Connection(url, token, ca_file)

    def _send_missing(self, paths: dict[str, Path]) -> None:
        missing = self._lab.ask(FileHashes, "POST", "/files/missing", FileHashes(sha256=[*paths]))
        for sha256 in missing.sha256:
            with paths[sha256].open("rb") as file:
                self._lab.send("PUT", f"/files/{sha256}", content=file)

    def upload(self, bundle: Bundle) -> ModelRef:
        """Sends only the files that the lab lacks."""
        files = bundle.manifest.files
        self._send_missing({ref.sha256: bundle.folder / path for path, ref in files.items()})
        return self._lab.ask(ModelRef, "POST", "/models", bundle.manifest)

    def submit(self, model: ModelRef, spec: Spec, samples: LocalSamples | None = None) -> Run:
        new = NewRun(model=model.id, file_name=model.file_name, spec=spec)
        if samples:
            self._send_missing(samples.paths)
            new.real_samples = samples.files
        return self._lab.ask(Run, "POST", "/runs", new)

    def get(self, run_id: str, wait_s: float = 0) -> Run:
        return self._lab.ask(Run, "GET", _path("runs", run_id), params={"wait": wait_s})

    def runs(self, limit: int, before: str | None) -> RunPage:
        params = {"limit": limit} | ({"before": before} if before else {})
        return self._lab.ask(RunPage, "GET", "/runs", params=params)

    def cancel(self, run_id: str) -> Run:
        return self._lab.ask(Run, "POST", _path("runs", run_id, "cancel"), timeout=10)

    def hosts(self) -> HostList:
        return self._lab.ask(HostList, "GET", "/hosts")

    def change_host(self, host: str, action: str) -> HostInfo:
        return self._lab.ask(HostInfo, "POST", _path("hosts", host, action))

    def remove_host(self, host: str) -> None:
        self._lab.send("DELETE", _path("hosts", host))

    def follow(self, run: Run, every_s: float, report: Callable[[Run], None]) -> Run:
        """Wait for a run to end, through a restart of the server. Ctrl-C cancels the run."""
        last_answer = time.monotonic()
        try:
            while not run.ended:
                report(run)
                try:
                    run, last_answer = self.get(run.id, every_s), time.monotonic()
                except UnreachableError:
                    if time.monotonic() - last_answer > _OUTAGE_TOLERATED_S:
                        raise
                    time.sleep(1)
        except KeyboardInterrupt:
            with contextlib.suppress(OnnxlabError):
                self.cancel(run.id)
            raise
        return run
