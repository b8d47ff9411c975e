"""A lab with tokens and TLS, as real processes."""

import json
import re
import subprocess

import psutil

from tests.processes import QUICK, onnxlab, started


def certificate(folder):
    """For the name localhost only, which the local worker does not use."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=lab"]
    command += ["-addext", "subjectAltName=DNS:localhost", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return {"ONNXLAB_TLS_CERT": str(cert), "ONNXLAB_TLS_KEY": str(key)}


def test_a_lab_beyond_loopback_speaks_tls_needs_tokens_and_keeps_its_worker(tmp_path, dense):
    home, tls = tmp_path / "lab", certificate(tmp_path)
    with started(home, "up", "--host", "0.0.0.0", "--port", 0, **tls) as lab:
        port = re.search(r"https://127.0.0.1:(\d+)", lab.stdout.readline())[1]
        assert "onnxlab token create --role admin" in lab.stdout.readline()
        remote = {"ONNXLAB_URL": f"https://localhost:{port}"}
        remote["ONNXLAB_CA_FILE"] = tls["ONNXLAB_TLS_CERT"]
        refused = onnxlab(tmp_path, "token", "create", "--role", "admin", **remote)
        assert (refused.returncode, "Set ONNXLAB_TOKEN" in refused.stderr) == (2, True)

        remote["ONNXLAB_TOKEN"] = onnxlab(home, "token", "create", "--role", "admin").stdout
        creation = ["token", "create", "--role", "submitter", "--project", "vision"]
        remote["ONNXLAB_TOKEN"] = onnxlab(tmp_path, *creation, **remote).stdout
        run = json.loads(
            onnxlab(tmp_path, "bench", dense, *QUICK, "--format=json", **remote).stdout
        )
        assert (run["project"], run["results"][0]["state"]) == ("vision", "ok")
        (worker,) = psutil.Process(lab.pid).children()
        assert worker.environ()["ONNXLAB_TOKEN"] not in " ".join(worker.cmdline())
    assert onnxlab(home, "runs").returncode == 0


def test_revoking_the_last_admin_token_says_how_to_get_another(tmp_path):
    for _ in range(2):
        onnxlab(tmp_path, "token", "create", "--role", "admin")
    listed = json.loads(onnxlab(tmp_path, "token", "list", "--format", "json").stdout)["tokens"]
    first, last = (onnxlab(tmp_path, "token", "revoke", each["id"]).stderr for each in listed)
    assert not first
    assert "onnxlab token create --role admin --project default" in last
