"""A whole lab of real processes: PostgreSQL, Redis, servers and workers.

It is set up as one that other machines join: with tokens, and TLS from its own CA throughout.
"""

import contextlib
import json
import ssl
import subprocess

import httpx
import psutil

from tests.processes import ONNXLAB, PATIENCE_S, PATIENT, environment, eventually, onnxlab, probes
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
        """Return what the program has printed since it last started."""
        return self.log.read_bytes()[self._log_start :].decode()

    def await_words(self, words):
        eventually(lambda: self.running() and words in self.said())

    def spare(self):
        """Return the pid of a worker's newest job process, or None."""
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(self.process.pid).children()
            for child in sorted(children, key=psutil.Process.create_time, reverse=True):
                if "onnxlab.jobs.job_process" in child.cmdline():
                    return child.pid
        return None

    def probes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return probes(self.process.pid)
        return []


class Cluster(contextlib.ExitStack):
    """PostgreSQL, Redis and one server, to which tests add workers and more servers.

    `variables` are the servers' settings, such as ONNXLAB_LEASE_S."""

    def __init__(self, folder, command=(ONNXLAB,), **variables):
        super().__init__()
        self.folder, self._server_command, self._variables = folder, command, variables
        self._programs = []

    def __enter__(self):
        with contextlib.ExitStack() as failing:
            failing.callback(self.close)
            self.postgres = self.enter_context(Postgres())
            self.folder.mkdir(parents=True, exist_ok=True)
            self.ca_file, self._redis_certificate = (
                self.folder / "ca.pem",
                self.folder / "redis.pem",
            )
            self.settings = {
                "ONNXLAB_DATABASE_URL": self.postgres.new_database(),
                "ONNXLAB_KEYS": str(self.folder / "keys"),
                "ONNXLAB_STORE": str(self.folder / "store"),
                **self._variables,
            }
            self.beside_server("ca", "--output", self.ca_file, "--redis", self._redis_certificate)
            self.tls = ssl.create_default_context(cafile=self.ca_file)
            self.redis = self.add_redis()
            self.settings["ONNXLAB_BROKER_URL"] = self.redis.url
            self.settings["ONNXLAB_CA_FILE"] = str(self.ca_file)
            self.token = self.beside_server("token", "create", "--role", "admin").strip()
            self.server = self.add_server("server")
            self.url = self.server.url
            self.api = self.enter_context(self.client(self.server))
            self.worker_token = self.api.post("/tokens", json={"role": "worker"}).json()["token"]
            failing.pop_all()
        return self

    def beside_server(self, *arguments):
        """Run a command with the server's home and settings, and return what it printed."""
        done = onnxlab(self.folder / "server", *arguments, **self.settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def add_redis(self):
        return self.enter_context(Redis(self._redis_certificate, self.ca_file))

    def client(self, server):
        options = {"headers": {"Authorization": f"Bearer {self.token}"}, "verify": self.tls}
        return httpx.Client(
            base_url=f"{server.url}/api/v1", timeout=2 * PATIENCE_S, trust_env=False, **options
        )

    def _program(self, home, arguments, variables, command):
        program = Program(home, arguments, variables | {_MARK: str(self.folder)}, command)
        self.callback(program.kill)
        self._programs.append(program)
        return program

    def descendants(self):
        """Whatever the servers and workers have started and is still there, orphaned or not,
        but for the one process that a living worker keeps ready for its next job."""
        own = {program.process.pid for program in self._programs}
        own |= {program.spare() for program in self._programs}
        return [
            process
            for process in psutil.process_iter(["name"])
            if process.info["name"].startswith(("python", "onnxlab"))
            and process.pid not in own
            and _mark(process) == str(self.folder)
        ]

    def add_server(self, name, port=None):
        port = port or free_port()
        arguments = ["serve", "--host", "0.0.0.0", "--port", port]
        server = self._program(self.folder / name, arguments, self.settings, self._server_command)
        server.url = f"https://127.0.0.1:{port}"
        self.await_server(server)
        return server

    def await_server(self, server):
        def answers():
            with contextlib.suppress(httpx.TransportError):
                reply = httpx.get(f"{server.url}/healthz", verify=self.tls, **PATIENT)
                return reply.is_success

        eventually(lambda: server.running() and answers())

    def add_worker(self, name, *arguments, command=(ONNXLAB,), **variables):
        """Start a worker in `folder / name`, with its own host lock as on another machine."""
        home = self.folder / name
        joining = {"ONNXLAB_URL": self.url, "ONNXLAB_TOKEN": self.worker_token}
        variables = joining | {"ONNXLAB_HOST_LOCK": str(home / "lock")} | variables
        worker = self._program(home, ["worker", "--name", name, *arguments], variables, command)
        worker.await_words("Joined")
        return worker

    def submit(self, model, **spec):
        files = {"model": (model.name, model.read_bytes())}
        reply = self.api.post("/runs", files=files, data={"spec": json.dumps(QUICK | spec)})
        assert reply.status_code == 202, reply.text
        return reply.json()

    def get(self, run, wait=0):
        return self.api.get(f"/runs/{run['id']}", params={"wait": wait}).raise_for_status().json()

    def ended(self, run, wait=PATIENCE_S):
        found = self.get(run, wait)
        assert found["ended_at"], found
        return found
