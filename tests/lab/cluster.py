"""A whole lab of real processes: PostgreSQL, Redis, servers and workers."""

import contextlib
import json
import subprocess

import httpx
import psutil

from tests.processes import ONNXLAB, environment, eventually, probes
from tests.servers import Postgres, Redis, free_port

QUICK = {"effort": "quick", "levels": "all", "threads": 1}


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
            self.process = subprocess.Popen(
                self._command, env=self._env, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def running(self):
        assert self.process.poll() is None, self.log.read_text()
        return True

    def probes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return probes(self.process.pid)
        return []


class Cluster(contextlib.ExitStack):
    """`variables` are the servers' settings, such as ONNXLAB_LEASE_S."""

    def __init__(self, folder, **variables):
        super().__init__()
        self.folder, self._variables = folder, variables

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

    def _program(self, *arguments, **options):
        program = Program(*arguments, **options)
        self.callback(program.kill)
        return program

    def add_server(self, name):
        port = free_port()
        server = self._program(self.folder / name, ["serve", "--port", port], self.settings)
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
        eventually(lambda: worker.running() and "Joined" in worker.log.read_text(), timeout_s)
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
