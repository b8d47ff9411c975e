"""The tests' own SeaweedFS, a real S3-compatible store, on loopback and with no telemetry."""

import contextlib
import json
import secrets
from pathlib import Path

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.deployment.programs import program
from tests.processes import PATIENT, eventually
from tests.servers import Server, free_port

BUCKET = "lab"
_ONCE = {"max_retries": 0}


class Seaweed(Server):
    """It has one bucket. Given a file of `onnxlab ca --redis`, it has a port for TLS too."""

    kill_signal = "SIGKILL"

    def __init__(self, certificate=None):
        super().__init__()
        self.key_id, self.password = f"KEY{secrets.token_hex(8)}", secrets.token_hex(20)
        self.url, self.certificate = f"http://127.0.0.1:{self.port}", certificate
        self._ports = {"s3.port": self.port}
        names = [
            f"{part}.port{end}" for part in ("master", "volume", "filer") for end in ("", ".grpc")
        ]
        for name in (*names, "s3.port.grpc", *["s3.port.https"] * bool(certificate)):
            while (port := free_port()) in self._ports.values():
                pass
            self._ports[name] = port
        self.tls_url = f"https://127.0.0.1:{self._ports.get('s3.port.https')}"
        login = {"accessKey": self.key_id, "secretKey": self.password}
        user = {"name": "lab", "credentials": [login], "actions": ["Admin"]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def __exit__(self, *more):
        super().__exit__(*more)
        for port in self._ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                left.unlink()

    def command(self):
        options = self._ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 20,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": self.folder / "filer.sock",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": self.folder / "users.json",
        }
        if self.certificate:
            options |= {"s3.cert.file": self.certificate, "s3.key.file": self.certificate}
        return [program("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]

    def _ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(httpx.TransportError, BaseError, OSError):
            self.add_bucket(BUCKET)
            for _ in range(3):  # A new server takes one write, and may hold the next for 15 s.
                self.objects("").put("ready", b"ready" * 1000)
            return len(self.objects("").get("ready").bytes()) == 5000
        return False

    def _filer(self, method, path):
        url = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{path}"
        return httpx.request(method, url, verify=False, **PATIENT)

    def add_bucket(self, name):
        self._filer("POST", f"{name}/")

    def remove_bucket(self, name):
        eventually(lambda: self._filer("DELETE", f"{name}?recursive=true").is_success)

    def objects(self, prefix, bucket=BUCKET):
        """Return a client of the test's own, with which to look behind a lab's back."""
        return S3Store(
            bucket,
            prefix=prefix or None,
            endpoint=self.url,
            access_key_id=self.key_id,
            secret_access_key=self.password,
            client_options={"allow_http": True},
            retry_config=_ONCE,
        )

    def variables(self, prefix, bucket=BUCKET):
        """Return the environment of a lab that keeps its files here."""
        return {
            "ONNXLAB_STORE": f"s3://{bucket}/{prefix}",
            "ONNXLAB_S3_ENDPOINT": self.url,
            "ONNXLAB_S3_ACCESS_KEY_ID": self.key_id,
            "ONNXLAB_S3_SECRET_ACCESS_KEY": self.password,
        }
