"""A whole lab of real processes: PostgreSQL, Redis, servers and workers."""

import contextlib
import json
import subprocess

import httpx
import psutil

from tests.processes import ONNXLAB, environment, eventually, probes
from tests.servers import Postgres, Redis, free_port

QUICK = {"effort": "quick", "levels": "all", "threads": 1}
# It marks all that a cluster's programs start: probes inherit only a few variables, LC_ among them.
_MARK = "LC_TEST_CLUSTER"


def _mark(process):
    with contextlib.suppress(psutil.Error):
        return process.environ().get(_MARK)


class Program:
    """One `onnxlab` process, which can be killed and started again."""

    def __init__(self, home, arguments, variables, command=(ONNXLAB,)):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.log = home, home / f"{arguments[0]}.log"
        self._command = [*command, *map(str, arguments)]
        self._env = environment(home, **variables)
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self._command, env=self._env, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.kill()

    def running(self):
        assert self.process.poll() is None, self.log.read_text()
        return True

    def said(self):
        """Since it last started."""
        return self.log.read_bytes()[self._log_start :].decode()

    def await_words(self, words, timeout_s=90):
        eventually(lambda: self.running() and words in self.said(), timeout_s)

    def probes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return probes(self.process.pid)
        return []


class Cluster(contextlib.ExitStack):
    """`variables` are the servers' settings, such as ONNXLAB_LEASE_S."""

    def __init__(self, folder, command=(ONNXLAB,), **variables):
        super().__init__()
        self.folder, self._server_command, self._variables = folder, command, variables
        self._programs = []

    def __enter__(self):
        with contextlib.ExitStack() as failing:
            failing.callback(self.close)
            self.postgres = self.enter_context(Postgres())
            self.redis = self.enter_context(Redis())
            self.settings = {
                "ONNXLAB_DATABASE_URL": self.postgres.new_database(),
                "ONNXLAB_BROKER_URL": self.redis.url,
                "ONNXLAB_STORE": str(self.folder / "store"),
                **self._variables,
            }
            self.server = self.add_server("server")
            self.url = self.server.url
            self.api = self.enter_context(self.client(self.server))
            failing.pop_all()
        return self

    def client(self, server):
        return httpx.Client(base_url=f"{server.url}/api/v1", timeout=150, trust_env=False)

    def _program(self, home, arguments, variables, command):
        program = Program(home, arguments, variables | {_MARK: str(self.folder)}, command)
        self.callback(program.kill)
        self._programs.append(program)
        return program

    def descendants(self):
        """Whatever the servers and workers have started and is still there, orphaned or not."""
        own = {program.process.pid for program in self._programs}
        return [
            process
            for process in psutil.process_iter(["name"])
            if process.info["name"].startswith(("python", "onnxlab"))
            and process.pid not in own
            and _mark(process) == str(self.folder)
        ]

    def add_server(self, name):
        port = free_port()
        arguments = ["serve", "--port", port]
        server = self._program(self.folder / name, arguments, self.settings, self._server_command)
        server.url = f"http://127.0.0.1:{port}"
        self.await_server(server)
        return server

    def await_server(self, server):
        def answers():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{server.url}/healthz", trust_env=False).is_success

        eventually(lambda: server.running() and answers())

    def add_worker(self, name, *arguments, command=(ONNXLAB,), timeout_s=90, **variables):
        """Its home is `folder / name`. It has a host lock of its own, as another machine would."""
        home = self.folder / name
        variables = {"ONNXLAB_URL": self.url, "ONNXLAB_HOST_LOCK": str(home / "lock")} | variables
        worker = self._program(home, ["worker", "--name", name, *arguments], variables, command)
        worker.await_words("Joined", timeout_s)
        return worker

    def submit(self, model, **spec):
        files = {"model": (model.name, model.read_bytes())}
        reply = self.api.post("/runs", files=files, data={"spec": json.dumps(QUICK | spec)})
        assert reply.status_code == 202, reply.text
        return reply.json()

    def get(self, run, wait=0):
        return self.api.get(f"/runs/{run['id']}", params={"wait": wait}).raise_for_status().json()

    def ended(self, run, wait=120):
        found = self.get(run, wait)
        assert found["ended_at"], found
        return found
