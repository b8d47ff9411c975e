"""The commands for trusts, and the Action with no token, on a real lab with a real worker."""

import json
import subprocess
import sys

import pytest

from tests.cli.runner import github_api, run_action
from tests.issuers import GITHUB_PUSH, job_issuer
from tests.processes import onnxlab, server
from tests.receivers import Certificate


@pytest.fixture
def issuer(tmp_path):
    """An issuer with a private CA, as a company's own server has."""
    certificate = Certificate(tmp_path)
    with job_issuer(certificate.context) as found:
        found.ca_file = str(certificate.path)
        yield found


def test_the_action_needs_no_token_once_its_repository_is_trusted(
    tmp_path, issuer, dense, monkeypatch
):
    home = tmp_path / "home"
    admin = onnxlab(home, "token", "create", "--role", "admin").stdout.strip()
    terms = ("github", "acme/models", "--repository-id", 74, "--issuer", issuer.url)
    assert "those of main may move baselines" in onnxlab(home, "trust", "add", *terms).stdout

    with server(home, ONNXLAB_OIDC_CA_FILE=issuer.ca_file) as lab, github_api() as github:

        def act(**inputs):
            inputs |= {"url": lab.url, "model": str(dense), "name": "net"}
            inputs["args"] = "--effort quick --threads 1 --level all"
            with monkeypatch.context() as job:
                runner = {"SSL_CERT_FILE": issuer.ca_file} | issuer.github_variables
                for name, value in runner.items():
                    job.setenv(name, value)
                return run_action(tmp_path, github.url, {}, inputs)

        def command(*words):
            return onnxlab(home, *words, ONNXLAB_URL=lab.url, ONNXLAB_TOKEN=admin)

        first = act()
        assert (first.status, first.outputs["outcome"]) == (0, "undecided"), first.log
        assert first.outputs["run"] in command("names").stdout  # As the baseline.
        assert "onnxlab_" not in first.log

        elsewhere = act(project="vision")
        assert elsewhere.status == 2
        assert "trusted by default, and not by vision" in elsewhere.summary

        issuer.job = GITHUB_PUSH | {"repository_id": "75"}
        other = act()
        assert (other.status, "does not trust the repository" in other.summary) == (2, True)

        (trust,) = json.loads(command("trust", "list", "--format", "json").stdout)["trusts"]
        assert "acme/models" in command("trust", "remove", trust["id"]).stdout
        refused = command("trust", "add", *terms, "--claims", "environment")
        assert (refused.returncode, "--claims" in refused.stderr) == (2, True)


def test_a_server_imports_nothing_of_openid_connect_until_it_is_used():
    script = (
        "import sys, onnxlab_api.app, onnxlab_cli.server.serving, onnxlab_dashboards.site;"
        "print({'authlib', 'joserfc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
